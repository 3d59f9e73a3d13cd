package openstack

import (
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// outageThreshold is how many failures in a row open a circuit breaker. One request's
	// retries stay below it.
	outageThreshold = maxAttempts + 2
	// maxBreakerWait is how long one call waits for a breaker in all. Beyond that the call fails,
	// so that the caller's queue does the waiting and its worker is free.
	maxBreakerWait = 10 * time.Second
)

func withCircuitBreakers(breakers map[Service]*circuitBreaker) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return layer(func(c *call, request *http.Request) (*http.Response, error) {
			ctx, breaker := request.Context(), breakers[c.Service]
			for delay, cause := breaker.admit(c.Op); delay > 0; delay, cause = breaker.admit(c.Op) {
				throttled.WithLabelValues(string(c.Service), reasonBackoff).Inc()
				if c.breakerWait += delay; c.breakerWait > maxBreakerWait || !sleep(ctx, delay) {
					return nil, cause.asHeldBack()
				}
			}
			response, err := next.RoundTrip(request)
			switch failure := c.failureOf(err); {
			case c.documentHidden(err):
				breaker.allowProbe()
			case err == nil || ctx.Err() == nil && c.showsHealth(failure):
				breaker.record(c.Op, c.Method+" "+c.Path, failure)
			}
			return response, err
		})
	}
}

// showsHealth reports whether a failure tells if the service as a whole is up.
func (c *call) showsHealth(failure *Error) bool {
	if failure == nil || failure.Kind == Throttled {
		return false
	}
	return !c.Probe || failure.unsent || !failure.timedOut && failure.Status != http.StatusInternalServerError
}

// circuitBreaker slows the requests to a service that is down to one probe at a time, however
// many callers there are. The first answer closes it again.
type circuitBreaker struct {
	mu       sync.Mutex
	failures int
	// lastTarget is the request that failed last.
	lastTarget string
	nextProbe  deadline
	// backoff advances with each probe, so that many callers failing at once do not lengthen it.
	backoff wait.Backoff
	// retryAfter holds the operations that the service told to wait. The others go on.
	retryAfter map[string]deadline
}

// deadline is the end of a back-off, with the failure that caused it.
type deadline struct {
	until time.Time
	cause *Error
}

func newCircuitBreaker() *circuitBreaker {
	return &circuitBreaker{backoff: outageBackoff(), retryAfter: map[string]deadline{}}
}

// admit returns zero if the operation may go now, or else how long it must wait and why.
func (b *circuitBreaker) admit(op string) (time.Duration, *Error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, next := range []deadline{b.retryAfter[op], b.nextProbe} {
		if delay := time.Until(next.until); delay > 0 {
			return delay, next.cause
		}
	}
	if b.failures >= outageThreshold {
		b.nextProbe.until = time.Now().Add(b.backoff.Step())
	}
	return 0, nil
}

// allowProbe lets the next request go at once, after a probe that proved nothing.
func (b *circuitBreaker) allowProbe() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.nextProbe.until = time.Time{}
}

// record takes the outcome of an attempt; failure is nil for a success.
func (b *circuitBreaker) record(op, target string, failure *Error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if failure == nil || failure.Kind != Unavailable && failure.Kind != Unauthorized {
		b.failures, b.lastTarget, b.nextProbe, b.backoff = 0, "", deadline{}, outageBackoff()
		return
	}
	if failure.retryAfter > 0 {
		b.retryAfter[op] = deadline{time.Now().Add(failure.retryAfter), failure}
	}
	// One broken resource that always answers 500 must not shut out the rest.
	if failure.Status != http.StatusInternalServerError || target != b.lastTarget {
		b.failures++
	}
	b.lastTarget, b.nextProbe.cause = target, failure
}

func (b *circuitBreaker) isOpen() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failures >= outageThreshold
}
