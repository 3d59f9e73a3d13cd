package loadbalancer

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// Ensure does what can be done now to give the Service its load balancer.
func (e *Engine) Ensure(ctx context.Context, request Request) (Result, error) {
	p := e.newPass(request)
	return p.conclude(p.ensure(ctx))
}

// Delete does what can be done now to remove all that the Service has in the cloud.
func (e *Engine) Delete(ctx context.Context, request Request) (Result, error) {
	p := e.newPass(request)
	p.deleting, p.memory.access = true, nil
	e.adoptions.release(request.Service.UID)
	return p.conclude(p.delete(ctx))
}

func (p *pass) ensure(ctx context.Context) error {
	if waiting, err := p.stillWaiting(ctx); waiting || err != nil {
		return err
	}
	err := p.prepare(ctx)
	if p.access != nil {
		p.memory.access = p.access
	}
	lb := p.have.Target
	if lb != nil {
		p.adoptions.observe(p.service.UID, lb)
	}
	if err != nil {
		return err
	}
	err = p.applyEnsure(ctx)
	if lb == nil || lb.Status == octavia.Active && p.result.Waiting == "" && err == nil {
		p.adoptions.release(p.service.UID)
	}
	return err
}

func (p *pass) delete(ctx context.Context) (err error) {
	if waiting, err := p.stillWaiting(ctx); waiting || err != nil {
		return err
	}
	if err := p.prepareDelete(ctx); err != nil {
		return err
	}
	p.notify(p.plan.Notices...)
	run := runner{pass: p}
	if err := run.apply(ctx, p.plan.Retire); err != nil || run.stopped {
		return err
	}
	if p.plan.Busy != nil {
		p.awaitLoadBalancer(p.plan.Busy.ID, p.plan.Busy.Status)
		return nil
	}
	if p.doubts(max(p.doubtAfterNoAnswer(), p.doubtAfterStart())) {
		return nil
	}
	if p.groups, err = p.firewall.Plan(ctx, *p.access); err != nil {
		return err
	}
	if err := run.applyGroups(ctx, slices.Concat(p.groups.Open, p.groups.Close)); err != nil || run.stopped ||
		len(p.problems) > 0 {
		return err
	}
	p.unpublish()
	return nil
}

// conclude turns the end of a pass into its result, and leaves a memory for the next.
func (p *pass) conclude(err error) (Result, error) {
	if errors.Is(err, errTorn) || errors.Is(err, errChildPending) {
		p.awaitAgreement(err.Error())
		err = nil
	}
	if p.result.Waiting == "" {
		p.memory.carried = carry{}
		if err == nil || IsInvalid(err) {
			p.memory.wait = nil
		}
	}
	if err == nil && p.result.Waiting == "" {
		err = p.complaint()
	}
	if IsInvalid(err) && !p.deleting && p.memory.settled == nil && len(p.result.Held) == 0 {
		p.settle()
	}
	if wait := p.memory.wait; wait != nil && p.result.Waiting != "" {
		wait.notices, wait.needsEndpoints = p.result.Notices, p.result.NeedsEndpoints
	}
	p.memories.store(p.service.UID, p.memory, false)
	return p.result, err
}

// complaint is everything that the pass could not do.
func (p *pass) complaint() error {
	if p.deleting {
		return errors.Join(p.problems...)
	}
	problems := slices.Concat(p.plan.Problems, p.problems)
	if len(problems) == 0 && p.invalid != nil {
		return invalidError{p.invalid}
	}
	return errors.Join(append([]error{p.invalid}, problems...)...)
}

// Plan gives the steps that Ensure would take, and writes nothing.
func (e *Engine) Plan(ctx context.Context, request Request) (Preview, error) {
	p := e.newPass(request)
	p.memory.carried = carry{}
	return p.preview(p.prepare(ctx), p.steps)
}

// PlanDelete gives the steps that Delete would take, and writes nothing.
func (e *Engine) PlanDelete(ctx context.Context, request Request) (Preview, error) {
	p := e.newPass(request)
	err := p.prepareDelete(ctx)
	if err == nil {
		p.groups, err = e.firewall.Plan(ctx, *p.access)
	}
	return p.preview(err, func() []model.Step { return slices.Concat(p.plan.Retire, p.groups.Open, p.groups.Close) })
}

func (p *pass) preview(err error, steps func() []model.Step) (Preview, error) {
	if errors.Is(err, errTorn) || errors.Is(err, errChildPending) {
		return Preview{Notices: p.result.Notices, Waiting: err.Error()}, nil
	}
	if err != nil {
		return Preview{Notices: p.result.Notices}, err
	}
	p.notify(p.plan.Notices...)
	preview := Preview{Steps: steps(), Notices: p.result.Notices, Waiting: p.plan.Blocked}
	if busy := p.plan.Busy; busy != nil {
		preview.Waiting = waitingFor(busy.ID, busy.Status)
	}
	return preview, p.complaint()
}

// Lookup describes the load balancer that serves the Service. It is nil if there is none.
func (e *Engine) Lookup(ctx context.Context, service *v1.Service) (*Summary, error) {
	p := e.newPass(Request{Service: service})
	if err := p.readVersion(ctx); err != nil {
		return nil, err
	}
	if err := p.locate(ctx); err != nil {
		return nil, err
	}
	lb := p.have.Target
	if lb == nil || !lb.Claim.Joined() && !lb.Claim.Restored {
		return nil, nil //nolint:nilnil // No load balancer is an answer, not a failure.
	}
	p.hold()
	summary := Summary{
		ID: lb.ID, Name: lb.Name, Provider: lb.Provider, Role: roleOf(lb.Claim), Status: p.status(lb),
		ProvisioningStatus: string(lb.Status), OperatingStatus: lb.OperatingStatus,
	}
	for _, vip := range lb.VIPs() {
		summary.VIPs = append(summary.VIPs, vip.String())
	}
	if lb.Floating != nil {
		summary.FloatingIP = lb.Floating.Address
	}
	return &summary, nil
}

func roleOf(claim model.Claim) string {
	switch {
	case claim.Restored:
		return "restored"
	case !claim.Marked:
		return "adoptable"
	case claim.Owns:
		return "owner"
	}
	return "guest"
}
