package plan

import (
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// Delete plans for a Service that no longer wants a load balancer.
func Delete(want model.Desired, have model.Observed) Plan {
	p := planner{want: want, have: have}
	p.strays(true, true)
	for _, lb := range have.All() {
		p.leave(lb)
	}
	return p.Plan
}

// retire lets go of what the target has taken over from, once the target serves.
func (p *planner) retire() {
	if !p.Serves || len(p.Expose) > 0 {
		return
	}
	// Where the operator put an address of their own in place of ours, ours is kept for the
	// day that they take theirs away.
	bound := p.lb.Floating
	replaced := bound == nil || !p.lb.Claim.Owns || isAddress(*bound, p.want.Floating.Address) ||
		p.ownsFloatingIP(*bound)
	p.strays(replaced && !p.want.Floating.Keep && len(p.Problems) == 0, false)
	for _, old := range p.have.Leftovers {
		p.leave(old)
	}
}

// strays deals with the Service's addresses that are on none of its load balancers.
func (p *planner) strays(unwanted, final bool) {
	for _, ip := range p.have.FloatingIPs {
		placed := slices.ContainsFunc(p.have.All(), func(lb *model.Balancer) bool {
			return ip.PortID != "" && lb.VIPPortID == ip.PortID
		})
		switch {
		case placed || slices.ContainsFunc(p.have.All(), func(lb *model.Balancer) bool { return p.owesGuests(ip, lb) }):
		case final && ip.PortID == "" &&
			slices.ContainsFunc(p.have.All(), func(lb *model.Balancer) bool { return p.takesAlong(ip, lb) }):
			p.Retire = append(p.Retire, release(ip, model.Seamless))
		case !p.ownsFloatingIP(ip):
		case ip.PortID != "":
			p.warn("LoadBalancerFloatingIPMoved", "Somebody bound floating IP %s to port %s. It is left there, "+
				"and is no longer this Service's", ip.Address, ip.PortID)
			p.Retire = append(p.Retire, p.keep(ip))
		case final && p.keeps(ip):
			p.Retire = append(p.Retire, p.keep(ip))
		case unwanted:
			p.Retire = append(p.Retire, release(ip, model.Seamless))
		}
	}
}

// owesGuests reports whether an address that somebody unbound is one that the guests publish too.
func (p *planner) owesGuests(ip neutron.FloatingIP, lb *model.Balancer) bool {
	return ip.PortID == "" && ip.ID == p.want.Published.FloatingIPID && p.ownsFloatingIP(ip) &&
		lb.ID == p.want.Published.LoadBalancerID && lb.Claim.Joined() && lb.Floating == nil &&
		len(lb.OtherUsers()) > 0 && !p.isLastUser(lb)
}

// takesAlong reports whether the address was handed to a load balancer that is about to go.
func (p *planner) takesAlong(ip neutron.FloatingIP, lb *model.Balancer) bool {
	return isBequeathed(ip, lb) && !p.keeps(ip) && lb.Claim.Joined() && !lb.Status.Pending() && p.isLastUser(lb)
}

// handBack gives the guests their unbound address. While the Service's listeners are stuck on the
// load balancer it is not bound, which would expose them; a guest does that after the repair.
func (p *planner) handBack(lb *model.Balancer) {
	for _, ip := range p.have.FloatingIPs {
		if !p.owesGuests(ip, lb) {
			continue
		}
		change := neutron.FloatingIPChange{Description: new(p.want.BequeathedDescription(lb.ID))}
		if p.keeps(ip) {
			change.Description = new(p.want.KeptDescription())
		}
		if lb.Status != octavia.Error {
			change.PortID, change.FixedAddress = lb.VIPPortID, lb.VIP4().String()
		}
		p.Retire = append(p.Retire, seamless(UpdateFloatingIP{IP: ip, Change: change},
			"hand floating IP %s to the shared load balancer", ip.Address))
	}
}

// keeps goes by the address too, because a Service that is gone no longer has annotations.
func (p *planner) keeps(ip neutron.FloatingIP) bool {
	return p.want.Floating.Keep || ownership.Kept(ip.Description)
}

// keep takes every controller's mark off an address, so that no later Service releases it.
func (p *planner) keep(ip neutron.FloatingIP) model.Step {
	return describe(ip, p.want.KeptDescription(), "remove the mark from floating IP %s")
}

func (p *planner) leave(lb *model.Balancer) {
	switch {
	case !lb.Claim.Joined():
	case lb.Status.Pending():
		p.Busy = &lb.LoadBalancer
	case p.isLastUser(lb):
		p.demolish(lb)
	default:
		p.vacate(lb)
	}
}

func (p *planner) isLastUser(lb *model.Balancer) bool {
	others, foreign := lb.OtherUsers(), lb.Foreign
	if lb.Status == octavia.Error {
		// Services that went while it was in ERROR could not take their marks with them.
		foreign = slices.DeleteFunc(slices.Clone(foreign), func(listener octavia.Listener) bool {
			users := ownership.Owners(listener.Tags, ownership.Service)
			gone := len(users) > 0 && slices.Contains(listener.Tags, p.want.Cluster.Tag()) &&
				!p.want.IsLive(users[0].UID)
			if gone {
				others = without(others, func(tag string) bool { return slices.Contains(listener.Tags, tag) })
			}
			return gone
		})
	}
	// A Service that is gone, and has no listener, may have left its tags: it uses nothing.
	for _, user := range ownership.Owners(others, ownership.Service) {
		if gone := (model.Identity{Owner: user, Cluster: p.want.Cluster}); !p.want.IsLive(user.UID) {
			others = without(others, func(tag string) bool { return tag == user.Tag() || tag == gone.Name() })
		}
	}
	madeByCluster := len(ownership.Values(lb.Tags, model.OwnerKey)) > 0 &&
		slices.Contains(lb.Tags, p.want.Cluster.Tag())
	return len(others)+len(foreign) == 0 && (lb.Claim.Owns || madeByCluster)
}

func (p *planner) demolish(lb *model.Balancer) {
	if ip := lb.Floating; ip != nil {
		switch ours := p.ownsFloatingIP(*ip) || isBequeathed(*ip, lb); {
		case ours && p.keeps(*ip):
			change := neutron.FloatingIPChange{Description: new(p.want.KeptDescription())}
			p.Retire = append(p.Retire, removal(model.Gap, UpdateFloatingIP{IP: *ip, Change: change},
				"unbind and keep floating IP %s", ip.Address))
		case ours:
			p.Retire = append(p.Retire, release(*ip, model.Gap))
		default:
			p.Retire = append(p.Retire, p.unbind(*ip))
		}
	}
	// One in ERROR refuses every write to its children, and a user that is gone may have left pools.
	cascade := p.want.Cascade || lb.Status == octavia.Error || len(lb.OtherUsers()) > 0
	if !cascade {
		p.dismantle(lb)
	}
	action := DeleteLoadBalancer{Target: Target{LoadBalancerID: lb.ID}, Seen: lb.Tags, Cascade: cascade}
	p.Retire = append(p.Retire, removal(model.Resets, action, "delete load balancer %s", lb.ID))
}

// dismantle deletes the Service's monitors, pools and listeners, in that order.
func (p *planner) dismantle(lb *model.Balancer) {
	for _, pool := range lb.OwnPools {
		steps := dropPool(lb, pool, model.Resets)
		if len(steps) == 1 && !p.want.Cascade {
			p.Retire = append(p.Retire, dropMonitor(lb, pool)...)
		}
		p.Retire = append(p.Retire, steps...)
	}
	for _, listener := range lb.Own {
		p.Retire = append(p.Retire, closePort(lb, listener, false)...)
	}
}

// vacate leaves a load balancer that others still use.
func (p *planner) vacate(lb *model.Balancer) {
	if ip := lb.Floating; ip != nil && p.ownsFloatingIP(*ip) {
		if p.keeps(*ip) {
			p.Retire = append(p.Retire, p.keep(*ip))
		} else {
			p.Retire = append(p.Retire,
				describe(*ip, p.want.BequeathedDescription(lb.ID), "hand floating IP %s to the shared load balancer"))
		}
	}
	if lb.Status == octavia.Error {
		p.handBack(lb)
		p.warn("LoadBalancerListenersLeft", "Load balancer %s is in ERROR and others use it, "+
			"so this Service's listeners cannot be removed from it", lb.ID)
		return
	}
	if lb.Claim.Owns && len(lb.OtherUsers()) == 0 {
		ids := make([]string, len(lb.Foreign))
		for i, listener := range lb.Foreign {
			ids[i] = listener.ID
		}
		p.warn("LoadBalancerKept", "Load balancer %s is not deleted, because it has listeners that were "+
			"made by hand: %s", lb.ID, strings.Join(ids, ", "))
	}
	p.dismantle(lb)
	p.handBack(lb)
	tags := tagsOfOthers(lb)
	if lb.Claim.Owns {
		tags = withOwnership(tags, p.want.Identity)
	}
	action := MarkLoadBalancer{Target{LoadBalancerID: lb.ID}, lb.Tags, octavia.LoadBalancerUpdate{Tags: tags}}
	p.Retire = append(p.Retire, seamless(action, "remove the Service's marks from load balancer %s", lb.ID))
}
