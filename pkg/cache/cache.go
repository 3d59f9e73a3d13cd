// Package cache keeps the answers of slow reads. It starts no goroutines and holds no lock during a read.
//
// Each caller passes the maxAge that it accepts:
//
//   - Zero asks for a read that begins after the call.
//   - Otherwise age counts from the end of a read, and an answer is also accepted for twice as long as its
//     read took. Without that, a loop over many keys would repeat a slow read for each of them.
//
// Callers that miss the same key share one read. Values are shared too, so nobody may change one.
package cache

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// failureAge is the longest that a quick failure answers later callers. A slow one does for as
	// long as it took, so that a time-out is not waited for again at once.
	failureAge = 2 * time.Second
	// idleAge is how long a key is kept that nobody asks for.
	idleAge = time.Hour
)

// Cache holds values by key. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	read func(context.Context, []K) (map[K]V, error)

	mu      sync.Mutex
	entries map[K]*entry[V]
	// reads counts the reads that have begun.
	reads   uint64
	sweptAt time.Time
}

// NewBatched returns a Cache whose read takes many keys at once. A key that read leaves out is cached as absent.
func NewBatched[K comparable, V any](read func(ctx context.Context, keys []K) (map[K]V, error)) *Cache[K, V] {
	return &Cache[K, V]{read: read, entries: map[K]*entry[V]{}}
}

// New returns a Cache that reads one key at a time.
func New[K comparable, V any](read func(ctx context.Context, key K) (V, error)) *Cache[K, V] {
	return NewBatched(func(ctx context.Context, keys []K) (map[K]V, error) {
		values := make(map[K]V, len(keys))
		for _, key := range keys {
			value, err := read(ctx, key)
			if err != nil {
				return nil, err
			}
			values[key] = value
		}
		return values, nil
	})
}

// Get returns the value of key, which is the zero value if it is absent.
func (c *Cache[K, V]) Get(ctx context.Context, key K, maxAge time.Duration) (V, error) {
	return c.GetAhead(ctx, key, maxAge, nil)
}

// GetAhead is Get for a caller that knows which keys will be asked for next. If it must read, the
// same read covers those of next() that are at least half way to maxAge.
func (c *Cache[K, V]) GetAhead(ctx context.Context, key K, maxAge time.Duration, next func() []K) (V, error) {
	values, err := c.load(ctx, []K{key}, maxAge, next)
	return values[key], err
}

// GetAll returns the values of keys, leaving out the absent. If it must read, the same read covers
// the keys that are half way to maxAge, so that they keep expiring together.
func (c *Cache[K, V]) GetAll(ctx context.Context, keys []K, maxAge time.Duration) (map[K]V, error) {
	return c.load(ctx, keys, maxAge, func() []K { return keys })
}

// Peek returns the cached value of key, however old, and never reads.
func (c *Cache[K, V]) Peek(key K) (value V, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil {
		return e.value, e.found
	}
	return value, false
}

// Keys returns the keys that are cached or being read, in no order.
func (c *Cache[K, V]) Keys() []K {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.entries))
}

// Set stores a value that the caller has just written or read. A read that is under way does not undo it.
func (c *Cache[K, V]) Set(key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sweep()
	now := time.Now()
	c.entries[key] = &entry[V]{value: value, found: true, success: outcome{ended: now}, usedAt: now}
}

// Update replaces the cached value of key, if there is one, and keeps its age. edit is also applied to
// the result of a read that is under way. It must return a copy, and must not call the Cache.
func (c *Cache[K, V]) Update(key K, edit func(V) V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	if e == nil {
		return
	}
	if e.found {
		e.value = edit(e.value)
	}
	if e.reading != nil {
		e.edits = append(e.edits, edit)
	}
}

// Forget drops key, and the result of a read of it that is under way.
func (c *Cache[K, V]) Forget(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, key)
}

func (c *Cache[K, V]) sweep() {
	if time.Since(c.sweptAt) < idleAge {
		return
	}
	c.sweptAt = time.Now()
	maps.DeleteFunc(c.entries, func(_ K, e *entry[V]) bool {
		return e.reading == nil && time.Since(e.usedAt) > idleAge
	})
}

// Value caches one value, such as a whole list.
type Value[V any] struct{ cache *Cache[struct{}, V] }

// NewValue returns a Value that calls read on a miss.
func NewValue[V any](read func(context.Context) (V, error)) *Value[V] {
	return &Value[V]{New(func(ctx context.Context, _ struct{}) (V, error) { return read(ctx) })}
}

// Get is Cache.Get.
func (v *Value[V]) Get(ctx context.Context, maxAge time.Duration) (V, error) {
	return v.cache.Get(ctx, struct{}{}, maxAge)
}

// Peek is Cache.Peek.
func (v *Value[V]) Peek() (value V, found bool) { return v.cache.Peek(struct{}{}) }

// Set is Cache.Set.
func (v *Value[V]) Set(value V) { v.cache.Set(struct{}{}, value) }

// Update is Cache.Update.
func (v *Value[V]) Update(edit func(V) V) { v.cache.Update(struct{}{}, edit) }

// Forget is Cache.Forget.
func (v *Value[V]) Forget() { v.cache.Forget(struct{}{}) }
