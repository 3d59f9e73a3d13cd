package volume

import (
	"maps"
	"sync"
)

// syncMap is a map for concurrent use. Its zero value is empty.
type syncMap[V any] struct {
	mu      sync.Mutex
	entries map[string]V
}

func (m *syncMap[V]) get(key string) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[key]
}

func (m *syncMap[V]) set(key string, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[string]V{}
	}
	m.entries[key] = value
}

func (m *syncMap[V]) delete(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
}

func (m *syncMap[V]) deleteWhere(matches func(key string, value V) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.entries, matches)
}

// find returns a value that matches, or the zero value.
func (m *syncMap[V]) find(matches func(V) bool) (found V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, value := range m.entries {
		if matches(value) {
			return value
		}
	}
	return found
}
