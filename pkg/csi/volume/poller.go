package volume

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

const (
	// minPage and maxPage bound the shared read. What is being waited for changed a moment ago,
	// so it is on the first page by time of change however large the project is.
	minPage = 100
	maxPage = 1000
	// gatherFraction of an interval is how long a first read waits for others to join it.
	gatherFraction = 40
	// slowestPolls is the longest pause, in intervals, between two looks at one thing.
	slowestPolls = 10
)

// poller lets all the operations that want to read one kind of resource share a list. It has a
// goroutine only while someone waits.
type poller[T any] struct {
	interval time.Duration
	list     func(context.Context, cinder.PageRequest) (cinder.Page[T], error)
	get      func(context.Context, string) (T, error)
	id       func(T) string

	mu sync.Mutex
	// open is the round that can still be joined, and reading the one whose list is under way.
	open, reading *round[T]
	notBefore     time.Time
}

// round is one shared read. It starts after its last member has joined, so no one is given an
// answer older than its question.
type round[T any] struct {
	members int
	due     time.Time
	sooner  chan struct{}
	abandon context.CancelFunc
	done    chan struct{}
	// page is nil if the members must read for themselves.
	page *cinder.Page[T]
}

// look reads one resource when the operation's next look is due.
func (p *poller[T]) look(ctx context.Context, op *operation, id string) (T, error) {
	var found T
	shared, err := p.share(ctx, op, func(page cinder.Page[T]) (ok bool) {
		found, ok = p.find(page, id)
		return ok
	})
	if shared || err != nil {
		return found, err
	}
	return p.get(ctx, id)
}

// lookDeleted is look for a resource that Cinder has agreed to delete. Only then is it enough
// that a whole, unfiltered list lacks it.
func (p *poller[T]) lookDeleted(ctx context.Context, op *operation, id string) (found T, exists bool, err error) {
	shared, err := p.share(ctx, op, func(page cinder.Page[T]) bool {
		found, exists = p.find(page, id)
		return exists || page.Next == ""
	})
	if shared || err != nil {
		return found, exists, err
	}
	found, err = p.get(ctx, id)
	return found, err == nil, openstack.IgnoreNotFound(err)
}

func (p *poller[T]) find(page cinder.Page[T], id string) (found T, ok bool) {
	if i := slices.IndexFunc(page.Items, func(item T) bool { return p.id(item) == id }); i >= 0 {
		return page.Items[i], true
	}
	return found, false
}

// share offers each shared page to answers until it accepts one. It returns false once the
// operation's look is due and no page has answered.
func (p *poller[T]) share(ctx context.Context, op *operation, answers func(cinder.Page[T]) bool) (bool, error) {
	due := time.Now().Add(p.pause(op))
	for {
		r := p.join(ctx, due)
		select {
		case <-r.done:
		case <-ctx.Done():
			p.leave(r)
			return false, ctx.Err()
		}
		if r.page != nil && answers(*r.page) {
			return true, nil
		}
		if !time.Now().Before(due) {
			return false, nil
		}
	}
}

// rest waits until the operation's next look is due, for one that cannot share a read.
func (p *poller[T]) rest(ctx context.Context, op *operation) error {
	select {
	case <-time.After(p.pause(op)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// pause grows with the operation's age, so a slow cloud is not asked more often than a quick one.
func (p *poller[T]) pause(op *operation) time.Duration {
	if op.awaiting == "" {
		return p.interval / gatherFraction
	}
	return min(max(time.Since(op.started)/2, p.interval/2), slowestPolls*p.interval)
}

func (p *poller[T]) join(ctx context.Context, due time.Time) *round[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.open
	if r == nil {
		// The round outlives the member that opened it.
		ctx, abandon := context.WithCancel(context.WithoutCancel(ctx))
		r = &round[T]{due: due, sooner: make(chan struct{}, 1), done: make(chan struct{}), abandon: abandon}
		p.open = r
		go p.run(ctx, r, p.reading)
	}
	r.members++
	if due.Before(r.due) {
		r.due = due
		select {
		case r.sooner <- struct{}{}:
		default:
		}
	}
	return r
}

func (p *poller[T]) leave(r *round[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.members--; r.members == 0 {
		r.abandon()
		if p.open == r {
			p.open = nil
		}
	}
}

func (p *poller[T]) run(ctx context.Context, r, previous *round[T]) {
	defer close(r.done)
	defer r.abandon()
	if previous != nil {
		select {
		case <-previous.done:
		case <-ctx.Done():
			return
		}
	}
	members := p.awaitStart(ctx, r)
	if members < 2 {
		return
	}
	started := time.Now()
	page, err := p.list(ctx, cinder.PageRequest{RecentFirst: true, Limit: min(max(2*members, minPage), maxPage)})
	if err == nil {
		r.page = &page
	} else {
		klog.FromContext(ctx).V(4).Info("The shared read failed, so each operation reads for itself", "err", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notBefore = time.Now().Add(min(max(p.interval, 2*time.Since(started)), slowestPolls*p.interval))
	if p.reading == r {
		p.reading = nil
	}
}

// awaitStart closes the round when it is due and returns its size, or zero if it was abandoned.
func (p *poller[T]) awaitStart(ctx context.Context, r *round[T]) int {
	for {
		p.mu.Lock()
		delay, members := max(time.Until(r.due), time.Until(p.notBefore)), r.members
		if delay <= 0 && members > 0 {
			p.open = nil
			if members > 1 {
				p.reading = r
			}
		}
		p.mu.Unlock()
		if delay <= 0 {
			return members
		}
		select {
		case <-time.After(delay):
		case <-r.sooner:
		case <-ctx.Done():
			return 0
		}
	}
}
