package openstack

import (
	"net/http"
	"testing"
	"time"
)

func TestCloudsClockRunsSteadilyAndFollowsAStep(t *testing.T) {
	withStub(t, func(t *testing.T, s *stub) {
		for _, ahead := range []time.Duration{90300 * time.Millisecond, -time.Hour, 0} {
			s.serve(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Date", time.Now().Add(ahead).UTC().Format(http.TimeFormat))
				answer(http.StatusOK, `{}`)(w, r)
			})
			last := ahead - time.Second
			for range 20 {
				time.Sleep(370 * time.Millisecond)
				s.mustGet(t)
				skew := s.Skew(Network)
				if skew < last || skew > ahead {
					t.Fatalf("the skew went from %s to %s, and is really %s", last, skew, ahead)
				}
				last = skew
			}
			if ahead-last > 100*time.Millisecond {
				t.Errorf("the skew is %s after 20 replies, and is really %s", last, ahead)
			}
		}
	})
}
