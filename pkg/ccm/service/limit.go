package service

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// holdReason is what kept a reconcile from writing, and a metric label.
type holdReason string

const (
	heldByPause         holdReason = "paused"
	heldByObserveOnly   holdReason = "observe_only"
	heldByDeletionLimit holdReason = "deletion_limit"
)

// deletionLimit bounds the harm of a wrong configuration or a wrong view of the cloud. It counts
// Services and not steps: to stop a replacement halfway would lengthen its gap.
type deletionLimit struct {
	limit  int
	window time.Duration

	mu    sync.Mutex
	taken []time.Time
}

func newDeletionLimit(policy Policy) *deletionLimit {
	return &deletionLimit{limit: policy.DeletionLimit, window: cmp.Or(policy.DriftInterval, time.Minute)}
}

func (l *deletionLimit) take() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.taken = slices.DeleteFunc(l.taken, func(at time.Time) bool { return time.Since(at) >= l.window })
	if len(l.taken) >= l.limit {
		return false
	}
	l.taken = append(l.taken, time.Now())
	return true
}

// allow is asked before each write. A change of Nodes wakes every Service, so it vouches for changes
// of members only.
func (m *member) allow(step model.Step) bool {
	switch job := m.job; {
	case m.policy.ObserveOnly:
		return false
	case !step.Destructive, job.cause&loadbalancer.Edited != 0,
		job.cause&loadbalancer.NodesChanged != 0 && step.Op.WritesMembers():
		return true
	}
	m.job.mayDelete = m.job.mayDelete || m.deletions.take()
	return m.job.mayDelete
}

// held explains what stopped the steps, and says when to look again.
func (m *member) held(steps []model.Step) (holdReason, model.Notice, time.Duration) {
	what := describeSteps(steps, len(steps))
	if m.policy.ObserveOnly {
		notice := model.Normal(reasonHeld, "Not applied because of --observe-only: %s", what)
		return heldByObserveOnly, notice, maxRetryDelay
	}
	notice := model.Warning(reasonHeld,
		"Held by --drift-deletion-limit=%d per %s, since no change in the cluster asked for it: %s. "+
			"Any edit of the Service lets it through", m.deletions.limit, m.deletions.window, what)
	return heldByDeletionLimit, notice, m.deletions.window
}
