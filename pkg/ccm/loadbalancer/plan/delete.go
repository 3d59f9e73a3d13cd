package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/securitygroup"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// delete needs nothing of the Service but its identity, so bad annotations never block it.
func (p planner) delete() {
	p.looseFloatingIPs(true)
	var leaving []model.Key
	for _, lb := range p.want.Uses() {
		// Only its children can show whether a load balancer with the Service's name is its own.
		if lb.Claim.Unproven && lb.Busy() {
			p.on(lb).awaitLoadBalancer()
		}
		leaving = append(leaving, p.on(lb).leave())
	}
	if p.Wait.For != "" || p.awaitLists(cmp.Or(p.want.Found.Unanswered, p.want.Found.Inherited)) {
		return
	}
	p.Groups = securitygroup.For(p.Request, p.want.Access, p.Input.Groups)
	p.cleanUpAll(p.Groups.Close, leaving)
	p.deleteCertificates(p.unblocked(leaving...))
	if !slices.ContainsFunc(p.steps, func(step model.Step) bool { return step.Service == p.want.Owner.UID }) {
		p.unpublish()
	}
}

// retire lets go of what the target has taken over from, now that the target serves.
func (p planner) retire() {
	// Where the operator put an address of their own in place of ours, ours is kept for the
	// day that they take theirs away.
	floating, bound := p.want.Floating, p.lb.Floating
	replaced := bound == nil || !p.lb.Claim.Owns || isAddress(*bound, floating.Address) || p.ownsFloatingIP(*bound)
	if p.want.Scope == model.Everything {
		p.looseFloatingIPs(replaced && !floating.Keep && !floating.Retain && len(p.Problems) == 0)
	}
	for _, old := range p.want.Leftovers {
		if old != p.want.Outgoing || p.drained() {
			p.on(old).leave()
		}
	}
}

// looseFloatingIPs deals with the Service's addresses that are on none of its load balancers.
func (p planner) looseFloatingIPs(unwanted bool) {
	final := p.want.Deleting
	for _, ip := range p.want.FloatingIPs {
		onAny := func(test func(planner, neutron.FloatingIP) bool) bool {
			return slices.ContainsFunc(p.want.Uses(), func(lb *model.Use) bool { return test(p.on(lb), ip) })
		}
		switch {
		case onAny(planner.isBound) || onAny(planner.owesGuests):
		case final && onAny(planner.takesAlong):
			p.cleanUp(p.release(ip, model.Seamless))
		case !p.ownsFloatingIP(ip):
		case ip.PortID != "":
			p.notify(model.Warning("LoadBalancerFloatingIPMoved", "Somebody bound floating IP %s to port %s. "+
				"It is left there, and is no longer this Service's", ip.Address, ip.PortID))
			p.cleanUp(p.unmark(ip))
		case final && p.keeps(ip):
			p.cleanUp(p.unmark(ip))
		case unwanted:
			p.cleanUp(p.release(ip, model.Seamless))
		}
	}
}

func (p planner) isBound(ip neutron.FloatingIP) bool {
	return ip.PortID != "" && ip.PortID == p.lb.VIPPortID
}

// owesGuests reports whether an address that somebody unbound is one that public guests publish too.
func (p planner) owesGuests(ip neutron.FloatingIP) bool {
	lb, record := p.lb, p.want.Record
	return ip.PortID == "" && ip.ID == record.FloatingIPID && lb.ID == record.LoadBalancerID && lb.Floating == nil &&
		lb.Claim.Joined() && p.ownsFloatingIP(ip) && !p.mayUnbind() && !p.isLastUser()
}

// takesAlong reports whether an unbound address was left to a load balancer that is about to go.
func (p planner) takesAlong(ip neutron.FloatingIP) bool {
	return ip.PortID == "" && belongsTo(ip, p.lb) && !p.keeps(ip) && p.lb.Claim.Joined() && !p.lb.Busy() &&
		p.isLastUser()
}

// keeps goes by the address too, because a Service that is gone no longer has annotations.
func (p planner) keeps(ip neutron.FloatingIP) bool {
	return p.want.Floating.Keep || ownership.Kept(ip.Description)
}

// unmark takes every controller's mark off an address, so that no later Service releases it.
func (p planner) unmark(ip neutron.FloatingIP) model.Step {
	return p.describe(ip, p.want.KeptDescription(), "remove the mark from floating IP %s")
}

func (p planner) release(ip neutron.FloatingIP, class model.Class) model.Step {
	return model.NewStep(p.floatingKey(model.ReleaseFloatingIP, ip.Address), model.DeleteFloatingIPAction{IP: ip},
		"release floating IP %s", ip.Address).Removing(class)
}

// leave returns the step after which the Service no longer uses the load balancer.
func (p planner) leave() model.Key {
	switch lb := p.lb; {
	case !lb.Claim.Joined():
	case lb.Busy():
		p.awaitLoadBalancer()
	case p.losesEvidence():
		p.markLoadBalancer(p.markChildren())
		p.Wait = Wait{For: "load balancer " + lb.ID + " to be marked", LoadBalancerID: lb.ID}
	case p.isLastUser():
		return p.deleteLoadBalancer()
	default:
		return p.leaveShared()
	}
	return model.Key{}
}

// losesEvidence reports whether leaving piece by piece would delete the members that prove an
// unmarked load balancer to be this cluster's.
func (p planner) losesEvidence() bool {
	atOnce := p.isLastUser() && p.cascades()
	return p.lb.Claim.Adopting && p.lb.Status != octavia.Error && !atOnce
}

// cascades is always true for one in ERROR, which refuses every write to its children, and where a
// user that is gone may have left pools.
func (p planner) cascades() bool {
	return p.Request.Config.LoadBalancer.CascadeDelete || p.lb.Status == octavia.Error || len(p.lb.OtherUsers()) > 0
}

func (p planner) isLastUser() bool {
	lb := p.lb
	others, foreign := lb.OtherUsers(), lb.Foreign
	foreign = slices.DeleteFunc(slices.Clone(foreign), func(listener octavia.Listener) bool {
		users := ownership.Owners(listener.Tags, ownership.Service)
		if len(users) == 0 || !slices.Contains(listener.Tags, p.want.Cluster.Tag()) || !p.isGone(users[0].UID) {
			return false
		}
		// Services that went while it was in ERROR could not take their marks with them. Those that go
		// together leave one by one, and a dry run shows how that ends.
		goesAlong := lb.Status == octavia.Error || p.Request.DryRun && p.plansFor(users[0].UID)
		if goesAlong {
			others = without(others, func(tag string) bool { return slices.Contains(listener.Tags, tag) })
		}
		return goesAlong
	})
	// A Service that is gone, and has no listener, may have left its tags: it uses nothing.
	for _, user := range ownership.Owners(others, ownership.Service) {
		// With this tag it may be another cluster's, whose Services we cannot see.
		mayBeForeign := slices.Contains(lb.Tags, ownership.Tag(model.ShareWithKey, user.Namespace)) &&
			!p.plansFor(user.UID)
		if gone := (model.Identity{Owner: user, Cluster: p.want.Cluster}); p.isGone(user.UID) && !mayBeForeign {
			others = without(others, func(tag string) bool { return tag == user.Tag() || tag == gone.Name() })
		}
	}
	return len(others)+len(foreign) == 0 && (lb.Claim.Owns || p.madeByCluster())
}

func (p planner) plansFor(uid string) bool {
	return slices.ContainsFunc(p.Desired, func(other *model.Desired) bool { return other.Owner.UID == uid })
}

// isGone counts a Service that is being deleted, unless it is paused.
func (p planner) isGone(uid string) bool {
	if i := slices.IndexFunc(p.Desired, func(other *model.Desired) bool { return other.Owner.UID == uid }); i >= 0 {
		return p.Desired[i].Deleting && !p.Desired[i].Paused
	}
	return !p.Request.IsLive(uid)
}

func (p planner) deleteLoadBalancer() model.Key {
	lb := p.lb
	// Of several Services that go together, the senior one deletes it, and with it the address.
	if key, planned := p.deleting[lb.ID]; planned {
		if !p.Request.DryRun {
			p.Wait = Wait{For: "the deletion of load balancer " + lb.ID, Delay: longestDelay}
		}
		return key
	}
	after := p.unblocked(p.keys(model.ReleaseFloatingIP)...)
	if ip := lb.Floating; ip != nil {
		after = append(after, p.takeAddressAway(*ip))
	}
	cascade := p.cascades()
	if !cascade {
		after = append(after, p.deleteChildren()...)
	}
	action := model.DeleteLoadBalancerAction{Seen: lb.Tags, Cascade: cascade}
	p.deleting[lb.ID] = p.add(p.step(model.DeleteLoadBalancer, lb.ID, action, "delete load balancer %s", lb.ID).
		Removing(model.Resets), after...)
	return p.deleting[lb.ID]
}

// takeAddressAway releases an address of ours. If that fails, or the address is to be kept, it is
// unbound, which also stamps it so that a later attempt finds it.
func (p planner) takeAddressAway(ip neutron.FloatingIP) model.Key {
	step := p.unbind(ip)
	switch ours := p.ownsFloatingIP(ip) || belongsTo(ip, p.lb); {
	case ours && p.keeps(ip):
		step = p.updateFloatingIP(model.UnbindFloatingIP, ip,
			neutron.FloatingIPChange{Description: new(p.want.KeptDescription())},
			"unbind and keep floating IP %s").Removing(model.Gap)
	case ours:
		if release := p.release(ip, model.Gap); p.cleanUp(release) && !p.blocked(release.Key) {
			return release.Key
		}
		step = p.updateFloatingIP(model.UnbindFloatingIP, ip,
			neutron.FloatingIPChange{Description: new(p.want.FloatingDescription(false))},
			"unbind floating IP %s").Removing(model.Gap)
	}
	p.cleanUp(step)
	return step.Key
}

// deleteChildren deletes the Service's pools before its listeners.
func (p planner) deleteChildren() []model.Key {
	var pools, all []model.Key
	for _, pool := range p.lb.OwnPools {
		pools = append(pools, p.deletePool(pool, model.Resets))
	}
	for _, listener := range p.lb.Own {
		all = append(all, p.removePort(listener, false, pools))
	}
	return append(all, pools...)
}

// leaveShared leaves a load balancer that others still use.
func (p planner) leaveShared() model.Key {
	lb := p.lb
	var after []model.Key
	if ip := lb.Floating; ip != nil && p.ownsFloatingIP(*ip) {
		step := p.describe(*ip, p.want.SharedDescription(lb.ID), "hand floating IP %s to the shared load balancer")
		if p.keeps(*ip) {
			step = p.unmark(*ip)
		}
		p.cleanUp(step)
		after = append(after, step.Key)
	}
	if lb.Status == octavia.Error {
		p.handBack(nil)
		p.notify(model.Warning("LoadBalancerListenersLeft", "Load balancer %s is in ERROR and others use it, "+
			"so this Service's listeners cannot be removed from it. Once it is repaired, "+
			"`kubectl openstack gc --delete` removes them", lb.ID))
		return model.Key{}
	}
	if lb.Claim.Owns && len(lb.OtherUsers()) == 0 {
		ids := make([]string, len(lb.Foreign))
		for i, listener := range lb.Foreign {
			ids[i] = listener.ID
		}
		p.notify(model.Warning("LoadBalancerKept", "Load balancer %s is not deleted, because it has listeners "+
			"that were made by hand: %s. Once they are gone, `kubectl openstack gc --delete` deletes it",
			lb.ID, strings.Join(ids, ", ")))
	}
	children := p.deleteChildren()
	after = slices.Concat(after, children, p.handBack(children))
	tags := lb.TagsOfOthers()
	if lb.Claim.Owns {
		tags = withOwnership(tags, p.want.Identity)
	}
	action := model.UpdateLoadBalancerAction{Seen: lb.Tags, Change: octavia.LoadBalancerUpdate{Tags: tags}}
	step := p.step(model.TagLoadBalancer, lb.ID, action, "remove the Service's marks from load balancer %s", lb.ID)
	return p.add(step, after...)
}

// handBack gives the guests their unbound address.
func (p planner) handBack(after []model.Key) []model.Key {
	var keys []model.Key
	for _, ip := range p.want.FloatingIPs {
		if !p.owesGuests(ip) {
			continue
		}
		change := neutron.FloatingIPChange{Description: new(p.want.SharedDescription(p.lb.ID))}
		if p.keeps(ip) {
			change.Description = new(p.want.KeptDescription())
		}
		// While the Service's listeners are stuck on the load balancer, binding it would expose them.
		if p.lb.Status != octavia.Error {
			change.PortID, change.FixedAddress = p.lb.VIPPortID, p.fixedAddress()
		}
		step := p.updateFloatingIP(model.BindFloatingIP, ip, change, "hand floating IP %s to the shared load balancer")
		p.cleanUp(step, after...)
		keys = append(keys, step.Key)
	}
	return keys
}
