package loadbalancer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	// carryLimit bounds how old the members of a pool may be between the writes of one edit.
	carryLimit = time.Minute
	// manyPools is where carrying them is worth its memory.
	manyPools = 4
	// childPatience is how long a child may stay pending under an ACTIVE load balancer.
	childPatience = 2 * time.Minute
)

// errTorn means that two reads disagree, because of a write between them or a lagging list.
var errTorn = errors.New("the lists of Octavia to agree with one another")

// carry holds the pools of the last pass, so that an edit of n writes does not read every
// pool n times. What is about to be written, or called settled, is always read afresh.
type carry struct {
	pools []*model.Pool
	since time.Time
}

func (p *pass) readBoundFloatingIPs(ctx context.Context, all []*model.Balancer) error {
	portIDs := []string{}
	for _, lb := range all {
		if lb.VIPPortID != "" {
			portIDs = append(portIDs, lb.VIPPortID)
		}
	}
	bound, err := p.source.floatingIPs(ctx, portIDs)
	p.have.FloatingIPs = bound
	p.attachFloatingIPs(all)
	return err
}

// attachFloatingIPs prefers the published address, should a port have one from each of
// several external networks.
func (p *pass) attachFloatingIPs(all []*model.Balancer) {
	for _, lb := range all {
		lb.Floating = nil
		for _, ip := range p.have.FloatingIPs {
			if ip.PortID != "" && ip.PortID == lb.VIPPortID &&
				(lb.Floating == nil || ip.ID == p.published.FloatingIPID) {
				lb.Floating = &ip
			}
		}
	}
}

// noteFloatingIP records what Neutron has just said of an address.
func (p *pass) noteFloatingIP(ip neutron.FloatingIP) {
	p.dropFloatingIP(ip.ID)
	p.have.FloatingIPs = append(p.have.FloatingIPs, ip)
	p.attachFloatingIPs(p.have.All())
}

func (p *pass) dropFloatingIP(id string) {
	p.have.FloatingIPs = slices.DeleteFunc(slices.Clone(p.have.FloatingIPs), func(ip neutron.FloatingIP) bool {
		return ip.ID == id
	})
	p.attachFloatingIPs(p.have.All())
}

// readLooseFloatingIPs looks for the addresses that the Service marked, names or published,
// wherever they are now. Exact filters keep the cost apart from the project's size.
func (p *pass) readLooseFloatingIPs(ctx context.Context) error {
	identity, err := p.options.Client.Identity(ctx)
	if err != nil {
		return err
	}
	known := func(match func(neutron.FloatingIP) bool) bool { return slices.ContainsFunc(p.have.FloatingIPs, match) }
	// By ID first: it is the one read that cannot lag.
	for _, id := range slices.Compact([]string{p.published.FloatingIPID, p.memory.allocatedID}) {
		if id == "" || known(func(ip neutron.FloatingIP) bool { return ip.ID == id }) {
			continue
		}
		ip, err := p.neutron.GetFloatingIP(ctx, id)
		if err == nil && ip.ProjectID == identity.ProjectID {
			p.noteFloatingIP(ip)
		} else if kind := openstack.KindOf(err); err != nil && kind != openstack.NotFound && kind != openstack.Invalid {
			return err
		}
	}
	for _, filter := range p.looseFilters() {
		if filter.Address != "" && known(func(ip neutron.FloatingIP) bool { return ip.Address == filter.Address }) {
			continue
		}
		filter.ProjectID = identity.ProjectID
		ips, err := p.listFloatingIPs(ctx, filter)
		if err != nil {
			return err
		}
		for _, ip := range ips {
			if !known(func(other neutron.FloatingIP) bool { return other.ID == ip.ID }) {
				p.noteFloatingIP(ip)
			}
		}
	}
	return nil
}

func (p *pass) looseFilters() []neutron.FloatingIPFilter {
	keep := p.want.Floating.Keep
	filters := []neutron.FloatingIPFilter{{Filter: neutron.Filter{Description: p.id.FloatingDescription(keep)}}}
	if p.deleting || p.published.Recorded {
		filters = append(filters,
			neutron.FloatingIPFilter{Filter: neutron.Filter{Description: p.id.FloatingDescription(!keep)}})
	}
	if asked := p.want.Floating.Address; asked.IsValid() {
		filters = append(filters, neutron.FloatingIPFilter{Address: asked.String()})
	}
	for _, address := range p.published.Addresses {
		if address.Is4() && !p.published.Recorded {
			filters = append(filters, neutron.FloatingIPFilter{Address: address.String()})
		}
	}
	return filters
}

// readChildren lists listeners and pools, and checks the lists against the load balancer's own
// account of them: an item missing from a list would otherwise be created twice.
func (p *pass) readChildren(ctx context.Context, lb *model.Balancer) error {
	if lb.Status.Pending() || lb.Claim.Restored {
		return nil
	}
	var listeners []octavia.Listener
	var pools []octavia.Pool
	if len(lb.Listeners)+len(lb.Pools) > 0 {
		var err error
		if listeners, pools, err = p.source.children(ctx, lb.ID); err != nil {
			return err
		}
	}
	if !accountsFor(lb.Listeners, listeners, func(l octavia.Listener) string { return l.ID }) ||
		!accountsFor(lb.Pools, pools, func(pool octavia.Pool) string { return pool.ID }) {
		return errTorn
	}
	lb.Sort(listeners, pools)
	return nil
}

func accountsFor[T any](refs octavia.Refs, items []T, id func(T) string) bool {
	listed := make(map[string]bool, len(items))
	for _, item := range items {
		listed[id(item)] = true
	}
	return len(listed) == len(refs) && !slices.ContainsFunc(refs, func(ref octavia.Ref) bool { return !listed[ref.ID] })
}

func memberID(member octavia.Member) string { return member.ID }

// readPools fills in members and monitors, from the last pass where that is allowed.
func (p *pass) readPools(ctx context.Context, lb *model.Balancer, carried carry) error {
	p.borrowedPools = nil
	for _, pool := range lb.OwnPools {
		i := slices.IndexFunc(carried.pools, func(old *model.Pool) bool {
			return old.ID == pool.ID && old.MonitorID == pool.MonitorID &&
				accountsFor(pool.Pool.Members, old.Members, memberID)
		})
		if i >= 0 && time.Since(carried.since) < carryLimit {
			pool.Members, pool.Monitor = carried.pools[i].Members, carried.pools[i].Monitor
			p.borrowedPools = append(p.borrowedPools, pool)
		} else if err := p.readPool(ctx, pool); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) readPool(ctx context.Context, pool *model.Pool) (err error) {
	pool.Members, pool.Monitor = nil, nil
	if len(pool.Pool.Members) > 0 {
		pool.Members, err = p.octavia.Members(ctx, pool.ID)
	}
	if err == nil && pool.MonitorID != "" {
		var monitor octavia.Monitor
		monitor, err = p.source.monitor(ctx, pool.MonitorID)
		pool.Monitor = &monitor
	}
	if openstack.IsNotFound(err) || err == nil && !accountsFor(pool.Pool.Members, pool.Members, memberID) {
		return errTorn
	}
	return err
}

// awaitChildren reports whether OVN is still at work on a child, though it calls the load
// balancer ACTIVE. One that it has forgotten is planned for as if it had failed. An amphora's
// children are never at work by then, whatever their status says.
func (p *pass) awaitChildren(lb *model.Balancer) bool {
	var pending []*octavia.Status
	note := func(status *octavia.Status) {
		if status.Pending() && !p.features.Proxies {
			pending = append(pending, status)
		}
	}
	// After a write to a monitor, Zed's provider leaves its listener and often its pool
	// PENDING_UPDATE. Real work on either keeps the load balancer or a member pending too.
	noteParent := func(status *octavia.Status) {
		if *status != octavia.PendingUpdate {
			note(status)
		}
	}
	for i := range lb.Own {
		noteParent(&lb.Own[i].Status)
	}
	for _, pool := range lb.OwnPools {
		noteParent(&pool.Status)
		for i := range pool.Members {
			note(&pool.Members[i].Status)
		}
		// It also never makes a monitor that came in the load balancer's own request. Making an
		// adopted one now could take members out of service.
		if pool.Monitor != nil && slices.Contains(pool.Monitor.Tags, p.id.Owner.Tag()) {
			note(&pool.Monitor.Status)
		}
	}
	if len(pending) == 0 {
		p.memory.pendingSince = time.Time{}
		return false
	}
	if p.memory.pendingSince.IsZero() {
		p.memory.pendingSince = time.Now()
	}
	if time.Since(p.memory.pendingSince) < childPatience {
		return true
	}
	p.notify(model.Warning("LoadBalancerStuck",
		"Parts of load balancer %s have been pending for more than %s, and are written again", lb.ID, childPatience))
	for _, status := range pending {
		*status = octavia.Error
	}
	return false
}
