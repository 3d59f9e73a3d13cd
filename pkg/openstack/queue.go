package openstack

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// maxThrottledWait is how long requests wait for an operation that is refused every time. It
// outlasts a limit that is counted by the minute. Beyond it they fail, so that users see why.
const maxThrottledWait = 90 * time.Second

// waiter is a request in a queue. After a 429 it returns to its old place.
type waiter struct {
	service  Service
	op       string
	write    bool
	priority Priority
	arrived  time.Time
	// deadline is the caller's, or zero.
	deadline time.Time

	// done gets nil when the request may be sent, or the reason why it will not be.
	done chan error
	sent time.Time
}

// queue holds the requests that wait for one service. The rateLimiter's lock guards it.
type queue struct {
	service Service
	waiting [priorities][]*waiter
	turn    int
	rate    adaptiveRate
	// refusals has the operations whose last answer was 429.
	refusals map[string]*refusal
}

// refusal is an unbroken run of 429s for one operation.
type refusal struct {
	deadline
	first, last time.Time
	// backoff applies where the service sends no Retry-After.
	backoff wait.Backoff
}

func newQueue(service Service, ceiling float64) *queue {
	return &queue{service: service, rate: adaptiveRate{ceiling: ceiling}, refusals: map[string]*refusal{}}
}

func (q *queue) add(w *waiter) {
	w.done = make(chan error, 1)
	if q.failIfHopeless(w) {
		return
	}
	line := q.waiting[w.priority]
	at := sort.Search(len(line), func(i int) bool { return line[i].arrived.After(w.arrived) })
	q.waiting[w.priority] = slices.Insert(line, at, w)
}

func (q *queue) remove(w *waiter) {
	if at := slices.Index(q.waiting[w.priority], w); at >= 0 {
		q.waiting[w.priority] = slices.Delete(q.waiting[w.priority], at, at+1)
	}
}

// failIfHopeless ends the wait of a request whose operation is refused for longer than it can wait.
func (q *queue) failIfHopeless(w *waiter) bool {
	r := q.refusals[w.op]
	if r == nil || !r.until.After(time.Now()) {
		return false
	}
	if r.until.Sub(r.first) <= maxThrottledWait && (w.deadline.IsZero() || w.deadline.After(r.until)) {
		return false
	}
	w.done <- r.cause
	return true
}

// order is the order in which the priorities are served in this turn.
func (q *queue) order() [priorities]Priority {
	switch q.turn % 10 {
	case 0:
		return [...]Priority{Polling, InProgress, NewWork}
	case 5:
		return [...]Priority{NewWork, InProgress, Polling}
	default:
		return [...]Priority{InProgress, NewWork, Polling}
	}
}

// next returns the request that goes next and the time from which it may, or nil if none waits.
func (q *queue) next(now time.Time) (first *waiter, ready time.Time) {
	for _, priority := range q.order() {
		for _, w := range q.waiting[priority] {
			at := q.rate.readyAt(w.write)
			if r := q.refusals[w.op]; r != nil && r.until.After(at) {
				at = r.until
			}
			if !at.After(now) {
				return w, now
			}
			if first == nil || at.Before(ready) {
				first, ready = w, at
			}
		}
	}
	return first, ready
}

func (q *queue) reasonToWait(w *waiter) string {
	if r := q.refusals[w.op]; r != nil && r.until.After(time.Now()) {
		return reasonBackoff
	}
	return reasonRateLimit
}

func (q *queue) release(w *waiter, now time.Time) {
	q.remove(w)
	q.turn++
	if q.rate.limited() {
		q.exportRate(now)
	}
	q.rate.sending(now, w.write)
	w.sent = now
	w.done <- nil
}

func (q *queue) accepted(w *waiter) {
	q.rate.accepted(w.sent)
	if r := q.refusals[w.op]; r != nil && w.sent.After(r.last) {
		delete(q.refusals, w.op)
	}
}

func (q *queue) refused(w *waiter, cause *Error) {
	now := time.Now()
	r := q.refusals[w.op]
	if r == nil || now.Sub(r.until) > maxThrottledWait {
		r = &refusal{first: now, backoff: outageBackoff()}
		q.refusals[w.op] = r
	}
	// Requests that were in flight together count as one refusal.
	if w.sent.After(r.last) {
		r.deadline, r.last = deadline{now.Add(cmp.Or(cause.retryAfter, r.backoff.Step())), cause}, now
	}
	q.rate.refused(now, w.sent, w.write, r.until.Sub(r.last))
	q.exportRate(now)
	for priority := range q.waiting {
		q.waiting[priority] = slices.DeleteFunc(q.waiting[priority], q.failIfHopeless)
	}
}

func (q *queue) exportRate(now time.Time) {
	rateLimit.WithLabelValues(string(q.service)).Set(q.rate.at(now))
}
