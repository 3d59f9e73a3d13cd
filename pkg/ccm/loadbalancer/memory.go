package loadbalancer

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// memory is what one pass over a Service leaves for the next. A stored one is never changed.
type memory struct {
	inputs fingerprint
	// nodesChanged compares them with those of the pass before.
	nodesChanged bool
	// createdID is a new load balancer and allocatedID a new floating IP, which a lagging list
	// may not show yet.
	createdID, allocatedID string
	// maybeCreated is when a request for one of those, or for a security group, got no answer.
	maybeCreated time.Time
	// access is what the security groups were last asked for.
	access  *model.Access
	settled *settlement
	wait    *wait

	carried carry
	// pendingSince is when a child was first seen pending, busySince when a write was first
	// turned away as too early.
	pendingSince, busySince time.Time
	// attempts counts the writes since the Service last settled, by summary.
	attempts map[string]backoff
	rebuilds backoff
	// undo and refused are kept by chain, until the Service is edited.
	undo    map[string]octavia.NewListener
	refused map[string]refusal
}

// refusal is the cloud's answer to a change that had to be undone.
type refusal struct {
	err error
	at  time.Time
}

// backoff spaces out something that keeps having to be done again.
type backoff struct {
	count int
	last  time.Time
}

func (b backoff) next() backoff { return backoff{b.count + 1, time.Now()} }

// remaining is the pause still to go. The first few times are free.
func (b backoff) remaining(free int) time.Duration {
	const first, longest, doublings = 10 * time.Second, 10 * time.Minute, 6
	if b.count <= free {
		return 0
	}
	return max(0, min(first<<min(b.count-free-1, doublings), longest)-time.Since(b.last))
}

type memories struct {
	mutex sync.Mutex
	byUID map[types.UID]*memory
}

func (m *memories) peek(uid types.UID) *memory {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.byUID[uid]
}

// recall gives a copy to work on, without what new inputs make obsolete.
func (m *memories) recall(uid types.UID, inputs fingerprint) *memory {
	var next memory
	if last := m.peek(uid); last != nil {
		next = *last
	}
	if next.inputs.service != inputs.service {
		next.rebuilds, next.refused = backoff{}, nil
	}
	if next.inputs != inputs {
		next.attempts = nil
	}
	next.attempts, next.undo, next.refused = cloned(next.attempts), cloned(next.undo), cloned(next.refused)
	next.nodesChanged = next.inputs.nodes != inputs.nodes
	next.inputs, next.settled = inputs, nil
	return &next
}

func cloned[V any](original map[string]V) map[string]V {
	if original == nil {
		return map[string]V{}
	}
	return maps.Clone(original)
}

// store with onlyFirst yields to a pass that has run meanwhile.
func (m *memories) store(uid types.UID, next *memory, onlyFirst bool) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.byUID == nil {
		m.byUID = map[types.UID]*memory{}
	}
	if !onlyFirst || m.byUID[uid] == nil {
		m.byUID[uid] = next
	}
}

func (m *memories) forget(uid types.UID) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	delete(m.byUID, uid)
}
