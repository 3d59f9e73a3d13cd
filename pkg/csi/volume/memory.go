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

// sentPolls is how long, in poll intervals, a create may take to show in a list. Cinder has no
// idempotency token, and goes on with a request whose sender has given up.
const sentPolls = 20

// sentCreate is a create that may have taken effect. It has no ID if the reply was lost.
type sentCreate struct {
	began, at time.Time
	id        string
}

// sendCreate sends a create and remembers it under key, unless Cinder clearly turned it down.
func (s *Service) sendCreate(key string, send func() (id string, err error)) error {
	began := time.Now()
	id, err := send()
	s.sent.forgetWhere(func(k string, sent sentCreate) bool { return k == key || !s.recent(sent) })
	if kind := openstack.KindOf(err); kind == openstack.Unavailable ||
		kind == openstack.Unknown && !errors.Is(err, cinder.ErrTooOld) {
		s.sent.set(key, sentCreate{began: began, at: time.Now(), id: id})
	}
	return err
}

// sentID returns the ID of what was just created under key, which a list may not show yet.
func (s *Service) sentID(key string) string {
	if sent := s.sent.get(key); s.recent(sent) {
		return sent.id
	}
	return ""
}

// mayYetAppear reports whether a create under key went unanswered and could still take effect.
func (s *Service) mayYetAppear(op *operation, key string) bool {
	if sent := s.sent.get(key); !s.recent(sent) || sent.id != "" {
		return false
	}
	op.awaiting = "the outcome of an earlier request to create it"
	return true
}

// restartPolls is how long, in poll intervals, lists may lack what the process before this one made.
// It is less than sentPolls, since the restart has taken time.
const restartPolls = 10

// twinMayYetAppear reports whether a list that shows one namesake may still hide a newer one. That
// takes two creates, of which a process before this one sent the first.
func (s *Service) twinMayYetAppear(op *operation, key string, listed time.Time) bool {
	listed = listed.Add(-s.skew())
	if sent := s.sent.get(key); s.recent(sent) {
		// Cinder's timestamps have whole seconds.
		return listed.Add(time.Second).Before(sent.began) && s.mayYetAppear(op, key)
	}
	// An earlier process may have sent the second too, if it could not yet see the first.
	poll := s.options.PollInterval
	if time.Since(s.started) >= restartPolls*poll || time.Since(listed) >= sentPolls*poll || !listed.Before(s.started) {
		return false
	}
	op.awaiting = "Cinder's list to show all that was made before the driver started"
	return true
}

// justStarted reports whether the operation began while lists could lack an earlier process's work.
func (s *Service) justStarted(op *operation) bool {
	return op.started.Sub(s.started) < sentPolls*s.options.PollInterval
}

func (s *Service) recent(sent sentCreate) bool {
	return time.Since(sent.at) < sentPolls*s.options.PollInterval
}
