package openstack

import (
	"net/http"
	"sync"
	"time"
)

// skew is how far one service's clock is ahead of ours.
type skew struct {
	mu    sync.Mutex
	known bool
	ahead time.Duration
}

// note keeps the highest lower bound that the last reply allows. A Date has whole seconds, so going by
// the last alone would make the service's clock jump back and forth.
func (s *skew) note(date, sent time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	least, most := time.Until(date), date.Add(time.Second).Sub(sent)
	if !s.known || s.ahead < least || s.ahead > most {
		s.known, s.ahead = true, least
	}
}

func withSkew(skews map[Service]*skew) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return layer(func(c *call, request *http.Request) (*http.Response, error) {
			sent := time.Now()
			response, err := next.RoundTrip(request)
			if err != nil {
				return nil, err
			}
			if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
				skews[c.Service].note(date, sent)
			}
			return response, nil
		})
	}
}

// Skew is how far the service's clock is ahead of ours. It errs low: after the first reply by up to a
// second plus the time in transit, and by less after more.
func (c *Client) Skew(service Service) time.Duration {
	s := c.skews[service]
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ahead
}
