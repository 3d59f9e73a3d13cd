package openstack

import (
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	maxAttempts    = 3
	maxOutagePause = 15 * time.Second
)

// outageBackoff spaces the requests to a service that keeps failing.
func outageBackoff() wait.Backoff {
	return wait.Backoff{Duration: time.Second, Factor: 2, Cap: maxOutagePause, Steps: math.MaxInt}
}

// withRetries repeats what is safe to repeat. A 429 is repeated by the rate limiter.
func withRetries(next http.RoundTripper) http.RoundTripper {
	return layer(func(c *call, request *http.Request) (*http.Response, error) {
		backoff := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: maxAttempts - 1}
		// unknownOutcome is the failure of a write that may have taken effect.
		var unknownOutcome error
		for {
			response, err := next.RoundTrip(request)
			if kind := KindOf(err); unknownOutcome != nil && (kind == Throttled || kind == Fenced) {
				// These kinds would tell the caller that nothing happened.
				return nil, unknownOutcome
			}
			if backoff.Steps == 0 || !c.mayRetry(err) || !sleep(request.Context(), backoff.Step()) {
				return response, err
			}
			if c.Method != http.MethodGet && !c.failureOf(err).unsent {
				unknownOutcome = err
			}
		}
	})
}

// mayRetry leaves out time-outs: the cloud may still be working on the first request.
func (c *call) mayRetry(err error) bool {
	failure := c.failureOf(err)
	if failure == nil || failure.Kind != Unavailable || failure.heldBack || c.documentHidden(err) {
		return false
	}
	if failure.unsent {
		return true
	}
	return c.Method != http.MethodPost && !failure.timedOut && !errors.Is(err, errTooLarge) &&
		(!c.Probe || failure.Status == 0)
}

// sleep returns false if the context ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
