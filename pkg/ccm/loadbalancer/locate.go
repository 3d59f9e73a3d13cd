package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// locate finds the load balancers that the Service uses or names, and picks the one to serve it.
func (p *pass) locate(ctx context.Context) error {
	found, err := p.findByMarkOrID(ctx)
	if err != nil {
		return err
	}
	if p.namedIsMissing && p.published.Guest && p.published.LoadBalancerID == p.settings.LoadBalancerID {
		if found, err = p.followOwner(ctx, found); err != nil {
			return err
		}
	}
	byName := len(found) == 0 && (len(p.published.Addresses) > 0 || len(p.service.Status.LoadBalancer.Ingress) > 0)
	if byName {
		if found, err = p.findByName(ctx); err != nil {
			return err
		}
	}
	all := make([]*model.Balancer, len(found))
	for i, lb := range found {
		all[i] = &model.Balancer{LoadBalancer: lb, Claim: p.id.Claim(lb, p.want.Adopt)}
	}
	if err := p.readBoundFloatingIPs(ctx, all); err != nil {
		return err
	}
	if byName {
		if all = slices.DeleteFunc(all, func(lb *model.Balancer) bool { return !p.pointsAt(lb) }); len(all) > 1 {
			return fmt.Errorf("load balancers %s and %s both have this Service's name and address; "+
				"set %s to the right one",
				all[0].ID, all[1].ID, annotation.LoadBalancerID)
		}
	}
	p.have.Target = p.choose(all)
	p.have.Leftovers = slices.DeleteFunc(all, func(lb *model.Balancer) bool { return lb == p.have.Target })
	return nil
}

// findByMarkOrID reads each load balancer that it knows of singly, because a list may lag.
func (p *pass) findByMarkOrID(ctx context.Context) ([]octavia.LoadBalancer, error) {
	listed, err := p.source.loadBalancers(ctx, octavia.Filter{Tag: p.id.Owner.Tag()})
	if err != nil {
		return nil, err
	}
	named := p.settings.LoadBalancerID
	ids := []string{named, p.memory.createdID}
	for _, lb := range listed {
		ids = append(ids, lb.ID)
	}
	slices.Sort(ids)
	identity, err := p.options.Client.Identity(ctx)
	if err != nil {
		return nil, err
	}
	var found []octavia.LoadBalancer
	for _, id := range slices.Compact(ids) {
		if id == "" {
			continue
		}
		lb, exists, err := p.read(ctx, id)
		if openstack.KindOf(err) == openstack.Forbidden && id == named && p.mayNameAStranger(listed) {
			err = nil
		}
		if err != nil {
			return nil, fmt.Errorf("read load balancer %s: %w", id, err)
		}
		exists = exists && lb.ProjectID == identity.ProjectID
		if exists && (id == named || slices.Contains(lb.Tags, p.id.Owner.Tag())) {
			found = append(found, lb)
		}
		p.namedIsMissing = p.namedIsMissing || id == named && !exists
	}
	return found, nil
}

// mayNameAStranger decides whether a 403, Octavia's answer about another project's load balancer,
// means that the annotation is wrong. For the one that serves the Service, the login may be.
func (p *pass) mayNameAStranger(own []octavia.LoadBalancer) bool {
	named := p.settings.LoadBalancerID
	serves := len(p.service.Status.LoadBalancer.Ingress) > 0 &&
		(!p.published.Recorded || p.published.LoadBalancerID == named)
	return !serves && !slices.ContainsFunc(own, func(lb octavia.LoadBalancer) bool { return lb.ID == named })
}

// followOwner adds the load balancer that an owner in this cluster has rebuilt behind the
// floating IP that its guest published.
func (p *pass) followOwner(ctx context.Context, found []octavia.LoadBalancer) ([]octavia.LoadBalancer, error) {
	if p.published.FloatingIPID == "" {
		return found, nil
	}
	ip, err := p.neutron.GetFloatingIP(ctx, p.published.FloatingIPID)
	if err != nil || ip.PortID == "" {
		return found, openstack.IgnoreNotFound(err)
	}
	ours, err := p.source.loadBalancers(ctx, octavia.Filter{Tag: p.options.Cluster.Tag()})
	for _, lb := range ours {
		if lb.VIPPortID == ip.PortID {
			p.settings.LoadBalancerID, p.namedIsMissing = lb.ID, false
			if !slices.ContainsFunc(found, func(known octavia.LoadBalancer) bool { return known.ID == lb.ID }) {
				found = append(found, lb)
			}
		}
	}
	return found, err
}

// read spares the request if this pass has just polled that load balancer.
func (p *pass) read(ctx context.Context, id string) (octavia.LoadBalancer, bool, error) {
	if p.polled != nil && p.polled.ID == id {
		return *p.polled, true, nil
	}
	return p.source.loadBalancer(ctx, id)
}

func (p *pass) findByName(ctx context.Context) ([]octavia.LoadBalancer, error) {
	var found []octavia.LoadBalancer
	for _, name := range []string{p.id.Name(), p.id.LegacyName()} {
		named, err := p.source.loadBalancers(ctx, octavia.Filter{Name: name})
		if err != nil {
			return nil, err
		}
		found = append(found, named...)
	}
	return found, nil
}

// pointsAt reports whether the Service was published with an address of the load balancer.
// A name alone could be another cluster's; the legacy name, though, is made from the UID.
func (p *pass) pointsAt(lb *model.Balancer) bool {
	published := func(address netip.Addr) bool {
		return address == lb.VIPAddress || lb.Floating != nil && address.String() == lb.Floating.Address
	}
	return lb.Claim.Owns && lb.Status != octavia.PendingDelete &&
		(lb.Name == p.id.LegacyName() || slices.ContainsFunc(p.published.Addresses, published))
}

// choose prefers the load balancer that the user names, and else the best of the Service's own.
func (p *pass) choose(all []*model.Balancer) *model.Balancer {
	var own []*model.Balancer
	for _, lb := range all {
		ours := lb.Claim.Owns && lb.Claim.Marked
		if !ours && lb.ID == p.settings.LoadBalancerID {
			return lb
		}
		if lb.Claim.Owns && lb.Status != octavia.PendingDelete {
			own = append(own, lb)
		}
	}
	if len(own) == 0 {
		return nil
	}
	return slices.MaxFunc(own, func(a, b *model.Balancer) int {
		return cmp.Or(slices.Compare(p.merits(a), p.merits(b)), b.CreatedAt.Compare(a.CreatedAt.Time),
			cmp.Compare(b.ID, a.ID))
	})
}

// merits rank a successor above the load balancer that it replaces, even when it failed and
// must be deleted first. Between equals, the one that clients use stays.
func (p *pass) merits(lb *model.Balancer) []int {
	score := func(merit bool) int {
		if merit {
			return 1
		}
		return 0
	}
	failed := lb.Status == octavia.Error
	outgoing := p.failedInService(lb) || p.outgrown(lb)
	return []int{score(!outgoing), score(!failed), score(lb.Floating != nil), score(lb.ID == p.settings.LoadBalancerID)}
}
