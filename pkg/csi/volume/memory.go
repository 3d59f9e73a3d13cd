package volume

import (
	"maps"
	"sync"
)

// memory is what one call leaves for the next call about the same thing.
type memory[V any] struct {
	mu      sync.Mutex
	entries map[string]V
}

func (m *memory[V]) get(key string) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[key]
}

func (m *memory[V]) set(key string, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[string]V{}
	}
	m.entries[key] = value
}

func (m *memory[V]) forget(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
}

func (m *memory[V]) forgetWhere(matches func(key string, value V) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.entries, matches)
}
