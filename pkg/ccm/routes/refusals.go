package routes

import (
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	minBackoff = 30 * time.Second
	maxBackoff = 5 * time.Minute
	// limitAge is how long a limit is taken to stay as it is.
	limitAge = 2 * time.Minute
)

var (
	errRouterFull  = errors.New("the router has as many routes as Neutron allows")
	errPortFull    = errors.New("the port has as many address pairs as Neutron allows")
	errSharedRange = errors.New("several Nodes have this pod range")
)

// refusals holds what Neutron has lately refused. The framework would otherwise have every
// refused write sent again each ten seconds.
type refusals struct {
	routes backoff[neutron.Route]
	// subnets are those that the router does not reach.
	subnets backoff[string]
	// These are keyed by port ID.
	pairs, tags, releases backoff[string]
	// atomicCalls is keyed by router ID.
	atomicCalls backoff[string]

	routeLimit, pairLimit limit
}

// ofPairs returns the reason not to give a port count address pairs.
func (r *refusals) ofPairs(portID string, count int) error {
	if err := r.pairLimit.err(count); err != nil {
		return err
	}
	return r.pairs.err(portID)
}

// backoff repeats a refusal for a time that doubles with each one. It is safe for concurrent use.
type backoff[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]refusal
}

type refusal struct {
	err     error
	pause   time.Duration
	retryAt time.Time
}

// record takes the outcome of a write. Outages and lost races are no refusals: the next try may succeed.
func (b *backoff[K]) record(key K, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch openstack.KindOf(err) {
	case openstack.Invalid, openstack.Forbidden, openstack.Conflict, openstack.Quota, openstack.NotFound:
		if b.byKey == nil {
			b.byKey = map[K]refusal{}
		}
		maps.DeleteFunc(b.byKey, func(_ K, old refusal) bool { return time.Since(old.retryAt) > maxBackoff })
		pause := min(max(2*b.byKey[key].pause, minBackoff), maxBackoff)
		b.byKey[key] = refusal{err: err, pause: pause, retryAt: time.Now().Add(pause)}
	default:
		if err == nil {
			delete(b.byKey, key)
		}
	}
}

func (b *backoff[K]) err(key K) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last := b.byKey[key]; time.Now().Before(last.retryAt) {
		return last.err
	}
	return nil
}

// limit is a maximum that the cloud does not publish, learnt from a refusal. It is safe for concurrent use.
type limit struct {
	mu        sync.Mutex
	tooMany   int
	refusal   error
	refusedAt time.Time
}

func (l *limit) record(tooMany int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tooMany, l.refusal, l.refusedAt = tooMany, err, time.Now()
}

// err returns the refusal that a list of count items would get.
func (l *limit) err(count int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if count >= l.tooMany && time.Since(l.refusedAt) < limitAge {
		return l.refusal
	}
	return nil
}
