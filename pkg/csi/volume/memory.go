package volume

import (
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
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

// unseenPolls is how long, in poll intervals, a create may take to show in a list. Cinder has no
// idempotency token, and goes on with a request whose sender has given up.
const unseenPolls = 20

// sendCreate sends a create and remembers it under key, unless Cinder clearly turned it down.
func (s *Service) sendCreate(key string, send func() error) error {
	err := send()
	s.unseen.forgetWhere(func(_ string, sent time.Time) bool { return !s.recent(sent) })
	if kind := openstack.KindOf(err); kind == openstack.Unavailable || kind == openstack.Unknown && !errors.Is(err, cinder.ErrTooOld) {
		s.unseen.set(key, time.Now())
	}
	return err
}

// mayYetAppear reports whether a create that was sent under key could still take effect.
func (s *Service) mayYetAppear(op *operation, key string) bool {
	if !s.recent(s.unseen.get(key)) {
		return false
	}
	op.awaiting = "the outcome of an earlier request to create it"
	return true
}

func (s *Service) recent(sent time.Time) bool {
	return time.Since(sent) < unseenPolls*s.options.PollInterval
}
