package servercache

import (
	"context"
	"time"
)

// failureMemory is how long a failed read answers for those that follow it. Without it, a
// pass over every Node during an outage would repeat the same read once for each.
const failureMemory = 2 * time.Second

// gate lets one read through at a time. Readers that the cache can serve never come to it.
type gate struct {
	turn     chan struct{}
	failure  error
	failedAt time.Time
}

func newGate() *gate {
	return &gate{turn: make(chan struct{}, 1)}
}

// pass runs read in its turn, unless an earlier turn has since made it needless.
func (g *gate) pass(ctx context.Context, needed func() bool, read func() error) error {
	if !needed() {
		return nil
	}
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !needed() {
		return nil
	}
	if g.failure != nil && time.Since(g.failedAt) < failureMemory {
		return g.failure
	}
	err := read()
	if ctx.Err() == nil {
		g.failure, g.failedAt = err, time.Now()
	}
	return err
}

// oldestAccepted returns the time after which a read must have begun to satisfy maxAge.
func oldestAccepted(maxAge time.Duration) time.Time {
	return time.Now().Add(-maxAge)
}
