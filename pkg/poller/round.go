package poller

import (
	"context"
	"time"

	"k8s.io/klog/v2"
)

const (
	// slowList is how long, in intervals, a list may take before one waiter tries its own read.
	slowList = 2
	// slowListPause is how long, in intervals, waiters read for themselves after a slow list.
	slowListPause = 60
)

// round is one shared list. It starts after its last waiter has joined, so nobody gets an answer
// that is older than the question.
type round[T any] struct {
	waiters int
	due     time.Time
	sooner  chan struct{}
	cancel  context.CancelFunc
	// overdue tells one waiter that the list is slow.
	overdue chan struct{}
	done    chan struct{}
	// page is nil if the waiters must read for themselves.
	page *Page[T]
}

func (p *Poller[T]) join(ctx context.Context, due time.Time) *round[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.open
	if r == nil {
		// The round outlives the waiter that opened it.
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		r = &round[T]{
			due: due, cancel: cancel,
			sooner: make(chan struct{}, 1), overdue: make(chan struct{}, 1), done: make(chan struct{}),
		}
		p.open = r
		go p.run(ctx, r, p.listing)
	}
	r.waiters++
	if due.Before(r.due) {
		r.due = due
		select {
		case r.sooner <- struct{}{}:
		default:
		}
	}
	return r
}

func (p *Poller[T]) leave(r *round[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.waiters--; r.waiters == 0 {
		r.cancel()
		if p.open == r {
			p.open = nil
		}
	}
}

func (p *Poller[T]) run(ctx context.Context, r, previous *round[T]) {
	defer close(r.done)
	defer r.cancel()
	if previous != nil {
		select {
		case <-previous.done:
		case <-ctx.Done():
			return
		}
	}
	waiters, list := p.awaitStart(ctx, r)
	if !list {
		return
	}
	interval, started := p.options.Interval, time.Now()
	slow := time.AfterFunc(slowList*interval, func() { r.overdue <- struct{}{} })
	page, err := p.options.List(ctx, waiters)
	slow.Stop()
	if err == nil {
		r.page = &page
	} else {
		klog.FromContext(ctx).V(4).Info("The shared list failed, so each waiter reads for itself", "err", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().After(p.skipListsUntil) {
		p.nextList = time.Now().Add(min(max(interval, 2*time.Since(started)), maxBackoff*interval))
	}
	p.listing = nil
}

// awaitStart closes the round when it is due. It returns its size, and whether a list is worthwhile.
func (p *Poller[T]) awaitStart(ctx context.Context, r *round[T]) (waiters int, list bool) {
	for {
		p.mu.Lock()
		delay, waiters := max(time.Until(r.due), time.Until(p.nextList)), r.waiters
		list := waiters > 1 && time.Now().After(p.skipListsUntil)
		if delay <= 0 && waiters > 0 {
			p.open = nil
			if list {
				p.listing = r
			}
		}
		p.mu.Unlock()
		if delay <= 0 {
			return waiters, list
		}
		select {
		case <-time.After(delay):
		case <-r.sooner:
		case <-ctx.Done():
			return 0, false
		}
	}
}

// race runs one waiter's own read against a slow list, and gives up on lists if the read wins
// clearly. Where every request is slow, as under a rate limit, more requests would only do harm.
func (p *Poller[T]) race(ctx context.Context, r *round[T], alone func(context.Context) error) error {
	started := time.Now()
	err := alone(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listing == r && ctx.Err() == nil && time.Since(started) < slowList*p.options.Interval {
		klog.FromContext(ctx).V(2).Info("The shared list is slow, so each waiter reads for itself for a while")
		p.skipListsUntil = time.Now().Add(slowListPause * p.options.Interval)
		r.cancel()
	}
	return err
}
