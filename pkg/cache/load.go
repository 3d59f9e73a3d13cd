package cache

import (
	"context"
	"slices"
	"time"
)

type entry[V any] struct {
	value   V
	found   bool
	success outcome
	// err is that of the last read, and failure describes that read.
	err     error
	failure outcome
	usedAt  time.Time

	// reading is closed when the read that is under way ends. It is nil if there is none.
	reading chan struct{}
	edits   []func(V) V
}

// outcome describes a read that has ended. The zero value satisfies nobody.
type outcome struct {
	number uint64
	ended  time.Time
	// minAge is the age up to which every caller with a maxAge accepts it.
	minAge time.Duration
}

// call is the moment at which a caller asked. Ages are judged against it, so that an answer does
// not expire while the caller waits for another.
type call struct {
	at          time.Time
	readsBefore uint64
}

func (c call) accepts(o outcome, maxAge time.Duration) bool {
	return o.number > c.readsBefore || maxAge > 0 && !o.ended.IsZero() && c.at.Sub(o.ended) < max(maxAge, o.minAge)
}

func (c *Cache[K, V]) load(ctx context.Context, keys []K, maxAge time.Duration, next func() []K) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	c.mu.Lock()
	defer c.mu.Unlock()
	asked := call{at: time.Now(), readsBefore: c.reads}
	var ahead []K
	for {
		var missing, unread []K
		var reading chan struct{}
		for _, key := range keys {
			e := c.use(key, asked.at)
			switch {
			case asked.accepts(e.success, maxAge):
				if e.found {
					values[key] = e.value
				}
			case e.err != nil && asked.accepts(e.failure, min(maxAge, failureAge)):
				return nil, e.err
			case e.reading != nil:
				missing, reading = append(missing, key), e.reading
			default:
				missing, unread = append(missing, key), append(unread, key)
			}
		}
		keys = missing

		switch {
		case len(missing) == 0:
			return values, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case len(unread) == 0:
			c.unlocked(func() {
				select {
				case <-reading:
				case <-ctx.Done():
				}
			})
		case next != nil:
			c.unlocked(func() { ahead, next = next(), nil })
		default:
			if err := c.fill(ctx, slices.Concat(unread, c.ageing(ahead, asked, maxAge))); err != nil {
				return nil, err
			}
		}
	}
}

func (c *Cache[K, V]) unlocked(f func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	f()
}

func (c *Cache[K, V]) use(key K, now time.Time) *entry[V] {
	e := c.entries[key]
	if e == nil {
		e = &entry[V]{}
		c.entries[key] = e
	}
	e.usedAt = now
	return e
}

// ageing returns those of keys that are at least half way to expiry and that nobody is reading.
func (c *Cache[K, V]) ageing(keys []K, asked call, maxAge time.Duration) []K {
	return slices.DeleteFunc(slices.Clone(keys), func(key K) bool {
		e := c.use(key, asked.at)
		halved := e.success
		halved.minAge /= 2
		return e.reading != nil || asked.accepts(halved, maxAge/2)
	})
}

// fill reads keys, without the lock, and stores the outcome. It stores it in the entries that it began
// with, so Set and Forget overrule it by taking an entry out of the map.
func (c *Cache[K, V]) fill(ctx context.Context, keys []K) error {
	c.sweep()
	c.reads++
	number, began, done := c.reads, time.Now(), make(chan struct{})
	claimed := map[K]*entry[V]{}
	var distinct []K
	for _, key := range keys {
		if claimed[key] == nil {
			claimed[key], distinct = c.use(key, began), append(distinct, key)
			claimed[key].reading = done
		}
	}
	defer func() {
		for _, e := range claimed {
			e.reading, e.edits = nil, nil
		}
		close(done)
	}()

	var values map[K]V
	var err error
	c.unlocked(func() { values, err = c.read(ctx, distinct) })
	if err != nil && ctx.Err() != nil {
		return err // This caller left, which says nothing about the source. One that waits takes over.
	}
	ended := time.Now()
	took := ended.Sub(began)
	for key, e := range claimed {
		if e.err = err; err != nil {
			e.failure = outcome{number: number, ended: ended, minAge: took}
			continue
		}
		e.success = outcome{number: number, ended: ended, minAge: 2 * took}
		if e.value, e.found = values[key]; e.found {
			for _, edit := range e.edits {
				e.value = edit(e.value)
			}
		}
	}
	return err
}
