package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	// freeAttempts is how often one write may be made without effect before it is spaced out.
	freeAttempts = 3
	// floatingRounds covers allocating an address, swapping it in and releasing the old one.
	floatingRounds = 4
	busyPatience   = 3 * time.Minute
)

var (
	errChanged  = errors.New("a change that somebody else is making")
	errNoEffect = errors.New("the cloud accepts this and then does not keep it, or puts the part in ERROR; " +
		"it is tried again with growing pauses")
	errUnplanned = errors.New("the step has no action that can be applied")
)

// runner applies the steps of one pass, up to the first write that makes Octavia busy.
type runner struct {
	*pass
	// stopped is set when no further step may be applied in this pass.
	stopped bool
	// skipped are the chains in which a step was refused.
	skipped []string
	// unsafe is set when such a step was not optional.
	unsafe bool
}

func (p *pass) applyEnsure(ctx context.Context) error {
	defer func() { p.notify(p.plan.Notices...) }()
	run := runner{pass: p}
	if err := run.applyAndReplan(ctx, func() []model.Step { return p.plan.Withdraw }); err != nil || run.stopped {
		return err
	}
	if p.plan.Busy != nil && (p.have.Target == nil || p.have.Target.Status.Pending()) {
		p.awaitLoadBalancer(p.plan.Busy.ID, p.plan.Busy.Status)
		return nil
	}
	if p.pausesBeforeCreating() || !p.takeTurn() {
		return nil
	}
	if err := run.applyGroups(ctx, slices.Concat(p.groups.Open, p.groups.Narrow)); err != nil || run.stopped {
		return err
	}
	if err := run.apply(ctx, slices.Concat(p.plan.Marks, p.plan.Build)); err != nil || run.stopped {
		return err
	}
	if err := run.applyGroups(ctx, p.groups.Close); err != nil || run.stopped || run.unsafe {
		return err
	}
	return run.finish(ctx)
}

// finish gives a load balancer that is right its address, and then tidies up.
func (r *runner) finish(ctx context.Context) error {
	if err := r.applyAndReplan(ctx, func() []model.Step { return r.plan.Expose }); err != nil || r.stopped {
		return err
	}
	if r.plan.Serves {
		r.publish()
	}
	if err := r.apply(ctx, r.plan.Retire); err != nil || r.stopped {
		return err
	}
	switch {
	case r.plan.Busy != nil:
		r.awaitLoadBalancer(r.plan.Busy.ID, r.plan.Busy.Status)
	case len(r.plan.Problems)+len(r.problems) == 0:
		r.settle()
		if r.plan.Blocked != "" {
			r.memory.wait, r.result.Waiting, r.result.RetryAfter = nil, r.plan.Blocked, blockedPoll
		}
	}
	return nil
}

// applyAndReplan is for floating IPs. Neutron's answer to each write is the new state, so the
// plan can be renewed without a read.
func (r *runner) applyAndReplan(ctx context.Context, phase func() []model.Step) error {
	for range floatingRounds {
		applied := len(r.result.Applied)
		steps := phase()
		// One address at a time: an allocation changes what the later steps should be.
		if i := slices.IndexFunc(steps, r.isAllocation); i >= 0 {
			steps = steps[:i+1]
		}
		skipped := len(r.skipped)
		if err := r.apply(ctx, steps); err != nil || r.stopped ||
			len(r.result.Applied) == applied && len(r.skipped) == skipped {
			return err
		}
		if err := r.replan(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) isAllocation(step model.Step) bool {
	_, allocates := step.Action.(plan.AllocateFloatingIP)
	return allocates && !r.isSkipped(step)
}

func (r *runner) isSkipped(step model.Step) bool {
	return slices.ContainsFunc(r.skipped, func(chain string) bool { return strings.HasPrefix(step.Chain, chain) })
}

func (r *runner) allowed(step model.Step, rest []model.Step) bool {
	if r.request.Allow != nil && !r.request.Allow(step) {
		r.stopped, r.result.Held = true, rest
	}
	return !r.stopped
}

func (r *runner) done(ctx context.Context, step model.Step) {
	klog.FromContext(ctx).V(4).Info("Wrote to the cloud", "step", step.Summary, "class", step.Class)
	r.result.Applied = append(r.result.Applied, step)
}

func (r *runner) applyGroups(ctx context.Context, steps []model.Step) error {
	for i, step := range steps {
		if !r.allowed(step, steps[i:]) {
			return nil
		}
		if err := r.firewall.Apply(ctx, step); err != nil {
			if step.Action.Resource() == "security group" && !step.Destructive {
				r.noteDoubt(err)
			}
			return fmt.Errorf("%s: %w", step.Summary, err)
		}
		r.done(ctx, step)
	}
	return nil
}

func (r *runner) apply(ctx context.Context, steps []model.Step) error {
	for i, step := range steps {
		if r.isSkipped(step) {
			continue
		}
		write, onOctavia := step.Action.(plan.Write)
		if onOctavia && r.memory.attempts[step.Summary].remaining(freeAttempts) > 0 {
			r.refuse(step, errNoEffect)
			continue
		}
		if !r.allowed(step, steps[i:]) {
			return nil
		}
		err := r.perform(ctx, step)
		switch kind := openstack.KindOf(err); {
		case err == nil:
			r.done(ctx, step)
			if onOctavia {
				r.wrote(step, write.On(), i == len(steps)-1)
				return nil
			}
		case kind == openstack.Busy && onOctavia && r.yield(write.On().LoadBalancerID):
			return nil
		case kind == openstack.Stale || errors.Is(err, errChanged):
			r.stopped = true
			r.awaitAgreement(errChanged.Error())
			return nil
		case isRefusal(err) || kind == openstack.Busy:
			r.refuse(step, err)
		default:
			return fmt.Errorf("%s: %w", step.Summary, err)
		}
	}
	return nil
}

// yield waits for somebody else's write to end. It declines when a load balancer that is ACTIVE
// whenever we look has been turning us away for long.
func (r *runner) yield(loadBalancerID string) bool {
	if r.memory.busySince.IsZero() {
		r.memory.busySince = time.Now()
	}
	waited := time.Since(r.memory.busySince)
	if waited > busyPatience {
		return false
	}
	r.stopped = true
	r.awaitLoadBalancer(loadBalancerID, octavia.PendingUpdate)
	r.result.RetryAfter = pollAfter(waited)
	return true
}

// isRefusal reports whether the cloud has said no, as opposed to not having answered.
func isRefusal(err error) bool {
	return slices.Contains([]openstack.Kind{
		openstack.Invalid, openstack.Forbidden, openstack.Quota, openstack.Conflict, openstack.NotFound,
		openstack.NoService,
	}, openstack.KindOf(err))
}

// refuse lets the steps that do not depend on this one go on: a bad certificate on one port
// must not keep another's members from following the nodes.
func (r *runner) refuse(step model.Step, err error) {
	r.skipped, r.unsafe = append(r.skipped, step.Chain), r.unsafe || !step.Optional
	if update, ok := step.Action.(plan.UpdatePool); ok && update.Change.Algorithm != "" &&
		openstack.KindOf(err) == openstack.Invalid {
		r.notify(model.Warning("LoadBalancerLbMethodUnknown",
			"The provider refuses the method %s, so the pools keep theirs", update.Change.Algorithm))
		return
	}
	r.problems = append(r.problems, fmt.Errorf("%s: %w", step.Summary, err))
}

// wrote ends the pass after a write that Octavia now has to carry out.
func (r *runner) wrote(step model.Step, on plan.Target, last bool) {
	r.stopped, r.memory.wait, r.memory.busySince = true, nil, time.Time{}
	id, status := on.LoadBalancerID, octavia.PendingUpdate
	switch action := step.Action.(type) {
	case plan.CreateLoadBalancer:
		id, status = r.memory.createdID, octavia.PendingCreate
		clear(r.memory.attempts)
	case plan.DeleteLoadBalancer:
		status, last = octavia.PendingDelete, false
		if action.Failed {
			r.memory.rebuilds = r.memory.rebuilds.next()
		}
	}
	r.memory.attempts[step.Summary] = r.memory.attempts[step.Summary].next()
	r.awaitLoadBalancer(id, status).last = last && !r.deleting

	if len(r.borrowedPools) == 0 {
		r.memory.carried.since = time.Now()
	}
	r.memory.carried.pools = nil
	if lb := r.have.Target; lb != nil && len(lb.OwnPools) >= manyPools && !last && !r.deleting {
		r.memory.carried.pools = slices.DeleteFunc(slices.Clone(lb.OwnPools), func(pool *model.Pool) bool {
			return pool.ID == on.PoolID
		})
	}
}
