// Package batch merges concurrent changes to one object into one write.
package batch

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Flush applies items, in the order they arrived, to the object named by key. It returns one
// error for each item, or nil if all succeeded. Its context carries the values of the first
// caller and ends when every caller has given up.
type Flush[K comparable, T any] func(ctx context.Context, key K, items []T) []error

// Fail is the result of a Flush whose n items all ended in err, which may be nil.
func Fail(n int, err error) []error {
	return slices.Repeat([]error{err}, n)
}

// Merger collects items by key and flushes them together. Flushes of one key never overlap;
// different keys do not wait for each other. It runs no goroutine while it has no work.
type Merger[K comparable, T any] struct {
	window time.Duration
	flush  Flush[K, T]

	mu sync.Mutex
	// waiting has an entry, possibly empty, for every key whose goroutine is running.
	waiting map[K][]call[T]
}

type call[T any] struct {
	ctx    context.Context //nolint:containedctx // The call is queued on behalf of a blocked caller.
	item   T
	result chan error
}

// New returns a Merger that gathers items for window before each flush.
func New[K comparable, T any](window time.Duration, flush Flush[K, T]) *Merger[K, T] {
	return &Merger[K, T]{window: window, flush: flush, waiting: map[K][]call[T]{}}
}

// Do adds item to the next flush of key and returns its outcome. If ctx ends first, the item
// is dropped unless its flush has begun.
func (m *Merger[K, T]) Do(ctx context.Context, key K, item T) error {
	result := make(chan error, 1)
	m.mu.Lock()
	queue, running := m.waiting[key]
	m.waiting[key] = append(queue, call[T]{ctx: ctx, item: item, result: result})
	m.mu.Unlock()
	if !running {
		go m.drain(key)
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *Merger[K, T]) drain(key K) {
	for first := m.peek(key); first != nil; first = m.peek(key) {
		select {
		case <-time.After(m.window):
		case <-first.Done():
		}
		if calls := m.take(key); len(calls) > 0 {
			m.run(key, calls)
		}
	}
}

// peek returns the context of the oldest waiting call. With none, it retires the key.
func (m *Merger[K, T]) peek(key K) context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.waiting[key]) == 0 {
		delete(m.waiting, key)
		return nil
	}
	return m.waiting[key][0].ctx
}

func (m *Merger[K, T]) take(key K) []call[T] {
	m.mu.Lock()
	defer m.mu.Unlock()
	calls := m.waiting[key]
	m.waiting[key] = nil
	return slices.DeleteFunc(calls, func(c call[T]) bool { return c.ctx.Err() != nil })
}

func (m *Merger[K, T]) run(key K, calls []call[T]) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(calls[0].ctx))
	defer cancel()
	go func() {
		for _, c := range calls {
			select {
			case <-c.ctx.Done():
			case <-ctx.Done():
			}
		}
		cancel()
	}()

	items := make([]T, len(calls))
	for i, c := range calls {
		items[i] = c.item
	}
	errs := m.flush(ctx, key, items)
	if errs == nil {
		errs = Fail(len(calls), nil)
	}
	for i, c := range calls {
		c.result <- errs[i]
	}
}
