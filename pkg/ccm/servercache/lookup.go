package servercache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/moorline/moorline/pkg/openstack"
)

// The framework takes Nodes one at a time, so a read by ID that hangs or fails holds up every other
// Node. These limits keep the servers of a broken cell out of the way of the rest.
const (
	// minTimeout bounds the first try of a read. Retries have no bound but the client's.
	minTimeout = 5 * time.Second
	// backgroundPeriod is how long after a failed first try all reads go to the background.
	backgroundPeriod = 10 * time.Second
	firstTrySlots    = 16

	retrySlots = 4
	// retryPause keeps the slot of a failed retry taken, which allows one such failure a second.
	retryPause = retrySlots * time.Second
	minBackoff = 5 * time.Second
	maxBackoff = 5 * time.Minute

	// absentInterval paces the reads of servers that Nova has already called "not found".
	absentInterval  = 10 * time.Second
	absentRetention = 24 * time.Hour
)

// ErrPending means that a server is being read in the background. A later call gets the answer.
var ErrPending = errors.New("waiting for Nova")

// lookups schedules the reads of single servers.
type lookups struct {
	firstTries, retries chan struct{}
	absentReads         *rate.Limiter

	mu              sync.Mutex
	queued          map[string]bool
	failures        map[string]failure
	backgroundUntil time.Time
	// latency is how long the last answer took.
	latency time.Duration
}

type failure struct {
	err     error
	backoff time.Duration
	retryAt time.Time
}

func newLookups() lookups {
	return lookups{
		firstTries: make(chan struct{}, firstTrySlots), retries: make(chan struct{}, retrySlots),
		absentReads: rate.NewLimiter(rate.Every(absentInterval), 3),
		queued:      map[string]bool{}, failures: map[string]failure{},
	}
}

// lookUp returns a server as read by ID within maxAge. The caller waits for a read only if it is
// likely to succeed.
func (s *servers) lookUp(ctx context.Context, id string, maxAge time.Duration) (Server, error) {
	s.mu.RLock()
	server, absentAt := s.byID[id], s.absent[id]
	s.mu.RUnlock()
	// As in package cache, age counts from the end of the read.
	oldest := time.Now().Add(-maxAge - s.lookups.lastLatency())
	switch {
	case maxAge == 0:
		return s.firstTry(ctx, id)
	case server.ReadAt.After(oldest):
		return server, nil
	case !absentAt.IsZero() && !s.lookups.tried(id) && (absentAt.After(oldest) || !s.lookups.absentReads.Allow()):
		return Server{}, errNoServer(id)
	}
	if err := s.deferRead(ctx, id); err != nil {
		return Server{}, err
	}
	return s.firstTry(ctx, id)
}

// deferRead returns nil if the caller should read the server now. Otherwise it queues a read, if one
// is due, and returns what to answer meanwhile.
func (s *servers) deferRead(ctx context.Context, id string) error {
	l := &s.lookups
	l.mu.Lock()
	defer l.mu.Unlock()
	last, failed := l.failures[id]
	switch {
	case l.queued[id]:
	case failed && !time.Now().Before(last.retryAt):
		l.enqueue(ctx, id, l.retries, func() {
			if _, err := s.read(ctx, ctx, id); err != nil && !errors.Is(err, ErrNoServer) {
				select {
				case <-time.After(retryPause):
				case <-ctx.Done():
				}
			}
		})
	case !failed && time.Now().Before(l.backgroundUntil):
		l.enqueue(ctx, id, l.firstTries, func() { _, _ = s.firstTry(ctx, id) }) // It records the outcome.
	case !failed:
		return nil
	}
	if failed {
		return last.err
	}
	return fmt.Errorf("%w to describe server %s", ErrPending, id)
}

func (l *lookups) enqueue(ctx context.Context, id string, slots chan struct{}, read func()) {
	l.queued[id] = true
	go func() {
		select {
		case slots <- struct{}{}:
			read()
			<-slots
		case <-ctx.Done():
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.queued, id)
	}()
}

func (s *servers) firstTry(ctx context.Context, id string) (Server, error) {
	bounded, cancel := context.WithTimeout(ctx, max(minTimeout, 4*s.lookups.lastLatency()))
	defer cancel()
	return s.read(ctx, bounded, id)
}

// read asks Nova within bounded, and records the outcome unless the caller, ctx, has left.
func (s *servers) read(ctx, bounded context.Context, id string) (Server, error) {
	began := time.Now()
	full, err := s.nova.ProbeServer(bounded, id)
	if err != nil && !openstack.IsNotFound(err) {
		err = fmt.Errorf("reading server %s: %w", id, err)
		if ctx.Err() == nil {
			s.lookups.failed(id, err)
		}
		return Server{}, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookups.answered(id)
	s.lookups.setLatency(time.Since(began))
	if err != nil {
		s.remove(id)
		s.absent[id] = began
		return Server{}, errNoServer(id)
	}
	if !s.absent[id].IsZero() {
		clear(s.absent) // Nova was wrong about this server, and so perhaps about the others.
	}
	server := newServer(full, began)
	s.put(server)
	return server, nil
}

func (l *lookups) failed(id string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last, again := l.failures[id]
	if !again {
		l.backgroundUntil = time.Now().Add(backgroundPeriod)
	}
	backoff := min(max(2*last.backoff, minBackoff), maxBackoff)
	l.failures[id] = failure{err: err, backoff: backoff, retryAt: time.Now().Add(backoff)}
}

func (l *lookups) answered(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.failures, id)
}

// tried reports whether the last read of the server failed, or one is queued.
func (l *lookups) tried(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, failed := l.failures[id]
	return failed || l.queued[id]
}

func (l *lookups) backingOff(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queued[id] || time.Now().Before(l.failures[id].retryAt)
}

// forget drops the failures whose retry was due before the given time.
func (l *lookups) forget(before time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.failures, func(_ string, f failure) bool { return f.retryAt.Before(before) })
}

func (l *lookups) setLatency(latency time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latency = latency
}

func (l *lookups) lastLatency() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latency
}
