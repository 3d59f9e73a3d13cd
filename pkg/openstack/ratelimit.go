package openstack

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// maxThrottledAttempts ends a request that keeps being refused while others of its kind pass.
const maxThrottledAttempts = 10

// withRateLimit makes each request wait for its turn, and sends it again after a 429.
func withRateLimit(limiter *rateLimiter) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return layer(func(c *call, request *http.Request) (*http.Response, error) {
			w := &waiter{
				service: c.Service, op: c.Op, write: c.Method != http.MethodGet, priority: priorityOf(request),
				arrived: time.Now(),
			}
			w.deadline, _ = request.Context().Deadline()
			for attempt := 1; ; attempt++ {
				if err := limiter.wait(request.Context(), w); err != nil {
					return nil, err
				}
				response, err := next.RoundTrip(request)
				if KindOf(err) != Throttled {
					limiter.accepted(w)
					return response, err
				}
				limiter.refused(w, c.failureOf(err))
				if attempt == maxThrottledAttempts {
					return nil, err
				}
			}
		})
	}
}

// rateLimiter keeps to the configured rate over all services, which take turns, and to the rate
// that each service accepts.
type rateLimiter struct {
	mu    sync.Mutex
	total *rate.Limiter
	// queues has one entry for each service. The one that was served last is at the end.
	queues []*queue
	timer  *time.Timer
}

func newRateLimiter(perSecond, burst int) *rateLimiter {
	l := &rateLimiter{total: rate.NewLimiter(rate.Limit(perSecond), burst)}
	for _, service := range services() {
		l.queues = append(l.queues, newQueue(service, float64(perSecond)))
	}
	return l
}

func (l *rateLimiter) queueOf(w *waiter) *queue {
	return l.queues[slices.IndexFunc(l.queues, func(q *queue) bool { return q.service == w.service })]
}

// wait returns nil when the request may be sent. Its errors have the kind Throttled, which tells
// the caller that nothing took effect.
func (l *rateLimiter) wait(ctx context.Context, w *waiter) error {
	l.mu.Lock()
	q := l.queueOf(w)
	q.add(w)
	l.dispatch()
	if len(w.done) == 0 {
		throttled.WithLabelValues(string(w.service), q.reasonToWait(w)).Inc()
	}
	l.mu.Unlock()

	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	q.remove(w)
	limit := "[Global] rate-limit"
	if q.reasonToWait(w) == reasonBackoff || q.rate.limited() {
		limit = "the cloud's rate limit (HTTP 429)"
	}
	return &Error{Kind: Throttled, Service: w.service, Op: w.op, cause: ctx.Err(),
		Message: "not sent, as it was still held back by " + limit + ": " + ctx.Err().Error()}
}

func (l *rateLimiter) accepted(w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queueOf(w).accepted(w)
}

func (l *rateLimiter) refused(w *waiter, refusal *Error) {
	throttled.WithLabelValues(string(w.service), reasonCloud).Inc()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queueOf(w).refused(w, refusal)
}

// dispatch releases every request whose turn has come, and sets the timer for the next.
func (l *rateLimiter) dispatch() {
	for {
		now := time.Now()
		next, ready := l.next(now)
		switch {
		case next == nil:
			return
		case ready.After(now):
			l.dispatchAfter(ready.Sub(now))
			return
		case !l.total.AllowN(now, 1):
			l.dispatchAfter(seconds((1-l.total.TokensAt(now))/float64(l.total.Limit())) + time.Nanosecond)
			return
		}
		q := l.queueOf(next)
		q.release(next, now)
		l.queues = append(slices.DeleteFunc(l.queues, func(other *queue) bool { return other == q }), q)
	}
}

// next returns the request that goes next and the time from which it may, or nil if none waits.
func (l *rateLimiter) next(now time.Time) (first *waiter, ready time.Time) {
	for _, q := range l.queues {
		if w, at := q.next(now); w != nil && (first == nil || at.Before(ready)) {
			first, ready = w, at
		}
	}
	return first, ready
}

func (l *rateLimiter) dispatchAfter(delay time.Duration) {
	if l.timer != nil {
		l.timer.Stop()
	}
	l.timer = time.AfterFunc(delay, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.dispatch()
	})
}

func seconds(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }
