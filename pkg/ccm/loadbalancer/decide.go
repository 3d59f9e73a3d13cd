package loadbalancer

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// errChildPending means that the provider is still at work under an ACTIVE load balancer.
var errChildPending = errors.New("the parts of the load balancer to become ACTIVE")

// prepare does all the reading and planning of a pass that has the cloud to itself.
func (p *pass) prepare(ctx context.Context) (err error) {
	if err := p.resolve(ctx); err != nil {
		return err
	}
	if p.access != nil {
		if p.groups, err = p.firewall.Plan(ctx, *p.access); err != nil {
			return err
		}
	}
	return p.decide(ctx)
}

// decide follows resolve and the plan for the security groups.
func (p *pass) decide(ctx context.Context) error {
	lb := p.have.Target
	if lb != nil && (lb.Status.Pending() || lb.Claim.Restored) {
		return p.replan(ctx)
	}
	p.notify(p.groups.Notices...)
	if err := p.wish(ctx); err != nil {
		return err
	}
	if p.want.Frozen {
		p.groups.Narrow, p.groups.Close = nil, nil
	}
	for _, old := range p.have.Leftovers {
		if err := p.readChildren(ctx, old); err != nil {
			return err
		}
	}
	if _, shared := p.source.(*snapshot); !shared && p.mayHaveLooseFloatingIP() {
		if err := p.readLooseFloatingIPs(ctx); err != nil {
			return err
		}
	}
	if lb == nil || lb.Status != octavia.Active {
		return p.replan(ctx)
	}
	if err := p.readPools(ctx, lb, p.memory.carried); err != nil {
		return err
	}
	return p.planOnFreshPools(ctx)
}

func (p *pass) mayHaveLooseFloatingIP() bool {
	lb, asked := p.have.Target, p.want.Floating.Address
	if lb == nil || lb.Floating == nil || len(p.have.Leftovers) > 0 {
		return true
	}
	ip := lb.Floating
	return ip.ID != p.published.FloatingIPID || lb.Claim.Owns && !p.id.Owner.Owns(ip.Description) ||
		asked.IsValid() && asked.String() != ip.Address
}

// planOnFreshPools plans, and rereads each pool known only from an earlier pass if the next
// write is to it, or if no write is left.
func (p *pass) planOnFreshPools(ctx context.Context) error {
	for {
		if p.awaitChildren(p.have.Target) {
			return errChildPending
		}
		if err := p.replan(ctx); err != nil {
			return err
		}
		stale := slices.Clone(p.borrowedPools)
		if steps := slices.Concat(p.plan.Marks, p.plan.Build); len(steps) > 0 {
			next, _ := steps[0].Action.(plan.Write)
			stale = slices.DeleteFunc(stale, func(pool *model.Pool) bool {
				return next == nil || pool.ID != next.On().PoolID
			})
		}
		if len(stale) == 0 {
			return nil
		}
		for _, pool := range stale {
			if err := p.readPool(ctx, pool); err != nil {
				return err
			}
		}
		p.borrowedPools = slices.DeleteFunc(p.borrowedPools, func(pool *model.Pool) bool {
			return slices.Contains(stale, pool)
		})
	}
}

func (p *pass) replan(ctx context.Context) error {
	if p.deleting {
		p.plan = plan.Delete(p.want, p.have)
		return nil
	}
	lb := p.have.Target
	usable := lb == nil && slices.Contains(p.families(), v1.IPv4Protocol) || lb != nil && lb.Status == octavia.Active
	if usable && p.want.Floating.NetworkID == "" && plan.NeedsNewFloatingIP(p.want, p.have) {
		if err := p.placeFloatingIP(ctx); err != nil {
			return err
		}
	}
	p.plan = plan.Ensure(p.want, p.have)
	return nil
}

// prepareDelete needs nothing of the Service but its identity, so bad annotations never block it.
func (p *pass) prepareDelete(ctx context.Context) (err error) {
	p.deleting, p.result.Notices = true, nil
	if err := p.readVersion(ctx); err != nil {
		return err
	}
	if err := p.locate(ctx); err != nil {
		return err
	}
	access := model.Access{Owner: p.id.Owner, Gone: true}
	for _, lb := range p.have.All() {
		if err := p.readChildren(ctx, lb); err != nil {
			return err
		}
		if lb.Claim.Joined() && lb.Claim.Former.UID != "" {
			access.FormerUID = lb.Claim.Former.UID
		}
	}
	p.access = &access
	if err := p.readLooseFloatingIPs(ctx); err != nil {
		return err
	}
	return p.replan(ctx)
}

// steps are all that the pass would apply, in order.
func (p *pass) steps() []model.Step {
	return slices.Concat(p.plan.Withdraw, p.groups.Open, p.groups.Narrow, p.plan.Marks, p.plan.Build, p.groups.Close,
		p.plan.Expose, p.plan.Retire)
}
