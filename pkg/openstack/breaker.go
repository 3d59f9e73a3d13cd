package openstack

import (
	"net/http"
	"sync"
	"time"
)

const (
	// outageThreshold is how many failures in a row make an outage. One request's retries
	// stay below it.
	outageThreshold = maxAttempts + 2
	maxOutagePause  = 15 * time.Second
)

// gate slows requests to a service that is down or overloaded to one probe at a time, however
// many callers there are. The first answer opens it again.
type gate struct {
	mu       sync.Mutex
	failures int
	// probes sets the pause, so that many callers failing at once do not lengthen it.
	probes int
	// lastTarget is the request that failed last.
	lastTarget string
	outage     hold
	// asked holds the operations that the service told to wait. The others go on.
	asked map[string]hold
}

type hold struct {
	until time.Time
	cause *Error
}

// admit returns zero if the operation may go now, or else how long it must wait and why.
func (g *gate) admit(op string) (time.Duration, *Error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, held := range []hold{g.asked[op], g.outage} {
		if wait := time.Until(held.until); wait > 0 {
			return wait, held.cause
		}
	}
	if g.failures >= outageThreshold {
		g.outage.until = time.Now().Add(outagePause(g.probes))
		g.probes++
	}
	return 0, nil
}

// record takes the outcome of an exchange; failure is nil for a success.
func (g *gate) record(op, target string, failure *Error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if failure == nil || failure.Kind != Unavailable && failure.Kind != Throttled && failure.Kind != Unauthorized {
		g.failures, g.probes, g.lastTarget, g.outage = 0, 0, "", hold{}
		return
	}
	if failure.retryAfter > 0 {
		if g.asked == nil {
			g.asked = map[string]hold{}
		}
		g.asked[op] = hold{time.Now().Add(failure.retryAfter), failure}
	}
	// One broken resource that always answers 500 must not shut out the rest.
	if failure.Status != http.StatusInternalServerError || target != g.lastTarget {
		g.failures++
	}
	g.lastTarget, g.outage.cause = target, failure
}

func (g *gate) inOutage() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.failures >= outageThreshold
}

// outagePause doubles from one second.
func outagePause(failures int) time.Duration {
	return min(time.Second<<min(failures, 10), maxOutagePause)
}
