// Package expectations remembers creates that a list may not show yet. An API with no idempotency
// token goes on with a request whose sender has given up, and its lists may lag behind its writes.
// A caller that trusted such a list would create a duplicate, or leak what it was told to delete.
package expectations

import (
	"maps"
	"sync"
	"time"
)

// Expectation is a recent create. The zero value means that there was none, so a list can be trusted.
type Expectation struct {
	// ID is what was created: read it by ID if a list lacks it. It is empty if the outcome is unknown.
	ID string
	// Sent is when the request began.
	Sent time.Time
	// Expires is the time from which a list shows whatever the request made.
	Expires time.Time
}

// OutcomeUnknown reports whether the create got no answer. Until it expires, a list that lacks the
// resource is no reason to create it again, or to call it gone.
func (e Expectation) OutcomeUnknown() bool { return e.ID == "" && !e.Expires.IsZero() }

// Store holds the latest create for each key. It is safe for concurrent use.
type Store[K comparable] struct {
	lag     time.Duration
	started time.Time

	mu      sync.Mutex
	entries map[K]Expectation
}

// New returns a Store for lists that show a create at most lag after its request has ended.
func New[K comparable](lag time.Duration) *Store[K] {
	return &Store[K]{lag: lag, started: time.Now(), entries: map[K]Expectation{}}
}

// Expect records a create that began at sent and has just ended. Pass an empty id if it got no
// answer. Do not record a create that was refused.
func (s *Store[K]) Expect(key K, id string, sent time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.entries, func(_ K, e Expectation) bool { return e.expired() })
	s.entries[key] = Expectation{ID: id, Sent: sent, Expires: time.Now().Add(s.lag)}
}

// Get returns the key's expectation, or the zero value. Call it before listing: an expectation that
// expires during a slow list still applies to that list.
func (s *Store[K]) Get(key K) Expectation {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[key]; !e.expired() {
		return e
	}
	return Expectation{}
}

// Forget drops the key's expectation.
func (s *Store[K]) Forget(key K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.entries, key)
}

// ForgetID drops the expectation of a resource that has been deleted.
func (s *Store[K]) ForgetID(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.entries, func(_ K, e Expectation) bool { return e.ID == id && id != "" })
}

// Inherited stands for whatever the previous process sent just before it died. Its outcome is
// unknown for half of lag after New, since the restart itself has taken time. Then it is zero.
func (s *Store[K]) Inherited() Expectation {
	if e := (Expectation{Sent: s.started, Expires: s.started.Add(s.lag / 2)}); !e.expired() {
		return e
	}
	return Expectation{}
}

func (e Expectation) expired() bool { return !time.Now().Before(e.Expires) }
