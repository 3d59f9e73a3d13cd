package servercache

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// retention is the age at which an entry is dropped. Callers get at most half of it, so that
// nothing is dropped between their load and their peek.
const retention = time.Hour

// shelf caches values that are read many at a time. A key that fetch leaves out is cached as
// the zero value. Values are replaced, never changed, so callers may keep them.
type shelf[V any] struct {
	fetch func(ctx context.Context, keys []string) (map[string]V, error)
	gate  *gate

	mu      sync.RWMutex
	entries map[string]entry[V]
}

type entry[V any] struct {
	value  V
	readAt time.Time
}

func newShelf[V any](fetch func(context.Context, []string) (map[string]V, error)) *shelf[V] {
	return &shelf[V]{fetch: fetch, gate: newGate(), entries: map[string]entry[V]{}}
}

// load makes sure that keys were read within maxAge. If that takes a read, the keys named by
// companions, which may be nil, are brought up to date by the same one.
func (s *shelf[V]) load(ctx context.Context, keys []string, maxAge time.Duration, companions func() []string) error {
	maxAge = min(maxAge, retention/2)
	oldest := oldestAccepted(maxAge)
	needed := func() bool { return len(s.olderThan(oldest, keys)) > 0 }
	return s.gate.pass(ctx, needed, func() error {
		wanted := keys
		if companions != nil {
			wanted = slices.Concat(keys, companions())
		}
		// Taking along what is half way to stale keeps entries in step, and so in few reads.
		stale := s.olderThan(oldest.Add(maxAge/2), wanted)
		slices.Sort(stale)
		stale = slices.Compact(stale)
		began := time.Now()
		values, err := s.fetch(ctx, stale)
		if err == nil {
			s.store(stale, values, began)
		}
		return err
	})
}

func (s *shelf[V]) olderThan(oldest time.Time, keys []string) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var stale []string
	for _, key := range keys {
		if !s.entries[key].readAt.After(oldest) {
			stale = append(stale, key)
		}
	}
	return stale
}

func (s *shelf[V]) store(keys []string, values map[string]V, readAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.entries, func(_ string, e entry[V]) bool { return readAt.Sub(e.readAt) > retention })
	for _, key := range keys {
		s.entries[key] = entry[V]{value: values[key], readAt: readAt}
	}
}

// peek returns what is cached for key, however old.
func (s *shelf[V]) peek(key string) V {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entries[key].value
}

func (s *shelf[V]) one(ctx context.Context, key string, maxAge time.Duration) (V, error) {
	err := s.load(ctx, []string{key}, maxAge, nil)
	return s.peek(key), err
}

// replace offers the value of likelyKey to edit, and then every other, until edit returns a
// replacement. The age stays as it was.
func (s *shelf[V]) replace(likelyKey string, edit func(V) (V, bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	offer := func(key string) bool {
		value, replaced := edit(s.entries[key].value)
		if replaced {
			s.entries[key] = entry[V]{value: value, readAt: s.entries[key].readAt}
		}
		return replaced
	}
	if offer(likelyKey) {
		return
	}
	for key := range s.entries {
		if offer(key) {
			return
		}
	}
}
