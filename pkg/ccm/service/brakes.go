package service

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
)

// brake is what kept a pass from writing, and a metric label.
type brake string

const (
	brakePaused        brake = "paused"
	brakeObserveOnly   brake = "observe_only"
	brakeDeletionLimit brake = "deletion_limit"
)

// deletionBudget bounds the harm of a wrong configuration or a wrong view of the cloud. It
// counts load balancers and not steps: to stop a replacement halfway would lengthen its gap.
type deletionBudget struct {
	limit  int
	window time.Duration

	mu    sync.Mutex
	taken []time.Time
}

func newDeletionBudget(policy Policy) *deletionBudget {
	return &deletionBudget{limit: policy.DeletionLimit, window: cmp.Or(policy.DriftInterval, time.Minute)}
}

func (b *deletionBudget) take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken = slices.DeleteFunc(b.taken, func(at time.Time) bool { return time.Since(at) >= b.window })
	if len(b.taken) >= b.limit {
		return false
	}
	b.taken = append(b.taken, time.Now())
	return true
}

// allow is asked before each write of the pass. A change of Nodes wakes every Service, so it
// vouches for changes of members only.
func (p *pass) allow(step model.Step) bool {
	switch {
	case p.policy.ObserveOnly:
		return false
	case !step.Destructive, p.job.cause == causeEdit, p.job.cause == causeNodes && followsNodes(step):
		return true
	}
	p.job.mayDelete = p.job.mayDelete || p.deletions.take()
	return p.job.mayDelete
}

func followsNodes(step model.Step) bool {
	switch step.Action.(type) {
	case plan.SetMembers, plan.DeleteMember:
		return true
	}
	// The step takes a security group off a Node's port.
	return step.Action.Resource() == "port"
}

// held explains which brake stopped the steps, and says when to look again.
func (p *pass) held(steps []model.Step) (brake, model.Notice, time.Duration) {
	what := describeSteps(steps, len(steps))
	if p.policy.ObserveOnly {
		return brakeObserveOnly, model.Normal(reasonHeld, "Not applied because of --observe-only: %s",
			what), maxRetryDelay
	}
	notice := model.Warning(reasonHeld,
		"Held by --drift-deletion-limit=%d per %s, since no change in the cluster asked for it: %s. "+
			"Any edit of the Service lets it through",
		p.deletions.limit, p.deletions.window, what)
	return brakeDeletionLimit, notice, p.deletions.window
}
