package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	maxAttempts = 3
	firstPause  = 250 * time.Millisecond
	// patience is how long one call waits for a service in all. Past it the caller's queue
	// does the waiting, and the worker is free.
	patience = 10 * time.Second
	// outageCatalogAge is how old a catalog must be for an outage to make us look whether the
	// service has moved.
	outageCatalogAge = 5 * time.Minute
)

func (c *call) run(ctx context.Context) error {
	s, err := c.account.sessionFor(ctx, c.Service)
	if err != nil {
		return err
	}
	if c.gate.inOutage() && time.Since(s.obtained) >= outageCatalogAge {
		s = c.account.renew(ctx, s)
	}
	giveUp := time.Now().Add(patience)
	loggedInAgain := false
	for attempt := 1; ; attempt++ {
		if !s.has(c.Service) {
			return c.account.missing(s, c.Service)
		}
		if err := c.awaitTurn(ctx, giveUp); err != nil {
			return err
		}
		failure := c.exchange(ctx, s)
		if failure != nil && ctx.Err() != nil {
			// The caller left, which says nothing about the service.
			return failure
		}
		if failure != nil && failure.Kind == Unauthorized && !loggedInAgain {
			// Only the refusal of a new token counts against the service.
			loggedInAgain = true
			if s, err = c.account.session(ctx, s); err != nil {
				return err
			}
			continue
		}
		c.gate.record(c.Op, c.Method+" "+c.Path, failure)
		if failure == nil {
			return nil
		}
		if failure.Kind == Throttled {
			throttled.WithLabelValues(string(c.Service), "cloud").Inc()
		}
		if attempt >= maxAttempts || !c.mayRepeat(failure) || !sleep(ctx, wait.Jitter(firstPause<<(attempt-1), 0.5)) {
			return failure
		}
	}
}

// mayRepeat leaves out time-outs: the cloud may still be working on the first request.
func (c *call) mayRepeat(failure *Error) bool {
	if failure.Kind == Throttled || failure.unsent {
		return true
	}
	return failure.Kind == Unavailable && c.Method != http.MethodPost && !failure.timedOut && !tooLarge(failure)
}

func tooLarge(err error) bool {
	_, is := errors.AsType[*http.MaxBytesError](err)
	return is
}

// awaitTurn passes the service's gate, our own rate limit and, last, the fence on writes.
func (c *call) awaitTurn(ctx context.Context, giveUp time.Time) error {
	for {
		delay, cause := c.gate.admit(c.Op)
		if delay == 0 {
			break
		}
		throttled.WithLabelValues(string(c.Service), "backoff").Inc()
		if delay > time.Until(giveUp) || !sleep(ctx, delay) {
			return cause
		}
	}
	reservation := c.account.limiter.Reserve()
	if delay := reservation.Delay(); delay > 0 {
		throttled.WithLabelValues(string(c.Service), "rate_limit").Inc()
		if !sleep(ctx, delay) {
			reservation.Cancel()
			return fmt.Errorf("%s %s: waiting for the rate limit: %w", c.Service, c.Op, ctx.Err())
		}
	}
	if c.mayWrite != nil {
		return c.mayWrite()
	}
	return nil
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
