// Package poller lets everyone who waits on one kind of resource share one list.
package poller

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// gatherFraction of an interval is how long a first read waits for others to join it.
	gatherFraction = 40
	// maxBackoff is the longest pause, in intervals, between two reads of one resource.
	maxBackoff = 10
)

// Page is the result of one shared list.
type Page[T any] struct {
	Items []T
	// Complete is true if Items holds every resource. Otherwise a missing one may still exist.
	Complete bool
}

// Options say how to read one kind of resource.
type Options[T any] struct {
	// Interval is the least time between two lists.
	Interval time.Duration
	// List reads the resources that are most likely awaited, for that many waiters.
	List func(ctx context.Context, waiters int) (Page[T], error)
	// Get reads one resource. It serves a lone waiter, and all of them if the list fails, is slow
	// or lacks the resource.
	Get func(ctx context.Context, id string) (T, error)
	ID  func(T) string
}

// Poller merges concurrent reads. It has goroutines only while someone waits.
type Poller[T any] struct {
	options Options[T]

	mu sync.Mutex
	// open is the round that can still be joined, and listing the one whose list is under way.
	open, listing *round[T]
	// nextList spaces the lists out. Until skipListsUntil there are none, since the last was slow.
	nextList, skipListsUntil time.Time
	watches                  map[watch]bool
}

type watch struct{ key, id string }

// New returns a Poller. It makes no request.
func New[T any](options Options[T]) *Poller[T] {
	return &Poller[T]{options: options, watches: map[watch]bool{}}
}

// Soon is the delay for a first read: just long enough for a burst of callers to share it.
func (p *Poller[T]) Soon() time.Duration { return p.options.Interval / gatherFraction }

// Backoff is the delay before the next read of something that has been awaited for so long. It
// grows, so that a slow cloud is not asked more often than a quick one.
func (p *Poller[T]) Backoff(waited time.Duration) time.Duration {
	return min(max(waited/2, p.options.Interval/2), maxBackoff*p.options.Interval)
}

// Get reads one resource after delay, or sooner if another waiter's list shows it. The read
// always starts after the call.
func (p *Poller[T]) Get(ctx context.Context, id string, delay time.Duration) (item T, err error) {
	err = p.Read(ctx, delay,
		func(page Page[T]) (ok bool) {
			item, ok = p.Find(page, id)
			return ok
		},
		func(ctx context.Context) (err error) {
			item, err = p.options.Get(ctx, id)
			return err
		})
	return item, err
}

// Find returns the page's item with this ID.
func (p *Poller[T]) Find(page Page[T], id string) (item T, ok bool) {
	if i := slices.IndexFunc(page.Items, func(item T) bool { return p.options.ID(item) == id }); i >= 0 {
		return page.Items[i], true
	}
	return item, false
}

// Read is Get for any question. It offers each shared page to fromPage, which must not change it,
// until one is accepted. If none is by the end of delay, it calls alone.
func (p *Poller[T]) Read(
	ctx context.Context, delay time.Duration, fromPage func(Page[T]) bool, alone func(context.Context) error,
) error {
	due := time.Now().Add(delay)
	for {
		r := p.join(ctx, due)
		select {
		case <-r.done:
		case <-r.overdue:
			defer p.leave(r)
			return p.race(ctx, r, alone)
		case <-ctx.Done():
			p.leave(r)
			return ctx.Err()
		}
		if r.page != nil && fromPage(*r.page) {
			return nil
		}
		if !time.Now().Before(due) {
			return alone(ctx)
		}
	}
}

// Watch returns at once, and polls a resource until busy says false or a read fails. Then it calls
// done, unless ctx has ended. It does nothing while a watch with the same key and ID is running, so
// done should only make the key's owner look again, as by adding the key to a work queue.
func (p *Poller[T]) Watch(ctx context.Context, key, id string, busy func(T) bool, done func(T, error)) {
	w := watch{key, id}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watches[w] {
		return
	}
	p.watches[w] = true
	go func() {
		item, err := p.await(ctx, id, busy)
		p.mu.Lock()
		delete(p.watches, w)
		p.mu.Unlock()
		if ctx.Err() == nil {
			done(item, err)
		}
	}()
}

func (p *Poller[T]) await(ctx context.Context, id string, busy func(T) bool) (T, error) {
	for started := time.Now(); ; {
		if item, err := p.Get(ctx, id, p.Backoff(time.Since(started))); err != nil || !busy(item) {
			return item, err
		}
	}
}
