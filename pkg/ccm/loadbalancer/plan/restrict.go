package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

func closedTag() string { return ownership.Tag(model.ClosedKey, "true") }

// restrict makes sure that nobody whom the Service excludes can reach it on this load balancer,
// whatever else is wrong with it. Each means has a fallback for when the cloud refuses it: narrow
// the ranges or unbind the address, then close the listener, then delete it.
func (p planner) restrict() {
	lb := p.lb
	unenforced := p.unenforceable(lb.Features, lb.Exposure)
	reason := cmp.Or(p.unreadable(), p.withdraw(), unenforced)
	if lb == p.want.Target {
		p.noExposure = reason != "" || p.reliesOnUnknownGroups(lb.Features, lb.Exposure)
	}
	if lb.Busy() {
		return
	}
	if lb.Status == octavia.Error {
		p.restrictFailed(reason)
		return
	}
	for _, listener := range lb.Own {
		if trialOf(listener) != "" {
			continue
		}
		why, narrow := reason, model.Key{}
		if why == "" && p.tooWide(listener) {
			if narrow = p.narrow(listener); p.refused(narrow) {
				why = fmt.Sprintf("Octavia refuses the source ranges for port %s", model.SlotOf(listener))
			}
		}
		switch {
		case why != "":
			p.close(listener)
			p.explainClosed(why)
		case slices.Contains(listener.Tags, closedTag()) && !p.reliesOnUnknownGroups(lb.Features, lb.Exposure):
			p.reopen(listener, narrow)
		}
	}
	if unenforced != "" && p.Closed != "" {
		p.notify(model.Warning("LoadBalancerSourceRangesIgnored", "The ports are closed, because %s", unenforced))
	}
}

func (p planner) explainClosed(why string) {
	p.Closed = cmp.Or(p.Closed, why)
	p.notify(model.Warning("LoadBalancerClosed",
		"The Service is closed to all clients and keeps its address, because %s. It opens again once that is mended",
		why))
}

func (p planner) unreadable() string {
	if err := p.want.Settings.RestrictionError; err != nil {
		return fmt.Sprintf("it is unclear who may connect: %v", err)
	}
	return ""
}

// unenforceable says why the source ranges cannot be had exactly, or returns "".
func (p planner) unenforceable(features model.Features, exposure model.Exposure) string {
	leak := p.Groups.Leak
	if slices.ContainsFunc(keysOf(p.Groups.Narrow), p.refused) {
		leak = "Neutron refuses to delete a security group rule that is too wide; delete it by hand"
	}
	obstacle := features.RangeObstacle(exposure, leak)
	if obstacle == "" {
		return ""
	}
	return "its source ranges cannot be enforced: " + obstacle
}

func (p planner) reliesOnUnknownGroups(features model.Features, exposure model.Exposure) bool {
	return exposure.Restricted && !features.Proxies && !p.Groups.Enforced
}

// withdraw takes the floating IP away from an internal Service. It says why the Service is or will
// be reachable from outside all the same, or returns "".
func (p planner) withdraw() string {
	lb := p.lb
	if !p.want.Settings.Internal {
		return ""
	}
	const shared = "it is internal, and shares load balancer %s with a public Service; " +
		"give it a load balancer of its own, or make the others internal too"
	switch {
	case lb.Floating == nil && !slices.ContainsFunc(p.neighbours(), p.willExpose):
		return ""
	case lb.Floating == nil || !p.mayUnbind():
		return fmt.Sprintf(shared, lb.ID)
	case p.refused(p.add(p.unbind(*lb.Floating).Restricting(model.Gap))):
		return "it is internal, and Neutron refuses to unbind floating IP " + lb.Floating.Address
	}
	return ""
}

// willExpose reports whether another user is going to bind a floating IP to the load balancer. One that
// was internal is refused instead.
func (p planner) willExpose(other *model.Desired) bool {
	_, owned := p.lb.Owner()
	hadAddress, isNew := other.Record.FloatingIPID != "", other.Record.LoadBalancerID != p.lb.ID
	return !other.Settings.Internal && !other.Deleting &&
		(other.Target.Claim.Owns && (hadAddress || isNew) || !owned && hadAddress)
}

// wouldExposeOthers refuses a first floating IP unless every other user is known to be public.
func (p planner) wouldExposeOthers() bool {
	if p.lb.Floating != nil || p.want.Floating.Skipped.Reason != "" {
		return false
	}
	for _, user := range p.lb.Users() {
		public := func(other *model.Desired) bool { return other.Owner == user && !other.Settings.Internal }
		if user != p.want.Owner && !slices.ContainsFunc(p.neighbours(), public) {
			p.problem("the Service gets no floating IP, because that would expose Service %s, "+
				"which shares its internal "+
				"load balancer; make both public, or give one of them a load balancer of its own", user)
			return true
		}
	}
	return false
}

// mayUnbind reports whether the floating IP serves no public Service.
func (p planner) mayUnbind() bool {
	others := p.lb.OtherUsers()
	for _, other := range p.neighbours() {
		if other.Settings.Internal && !other.Paused {
			others = without(others, other.Target.Claim.IsTag)
		}
	}
	return len(others) == 0 && (p.lb.Claim.Owns || p.madeByCluster())
}

// restrictFailed does what is left for a load balancer in ERROR, whose listeners take no write.
func (p planner) restrictFailed(reason string) {
	lb := p.lb
	open := func(listener octavia.Listener) bool { return listener.Enabled && (reason != "" || p.tooWide(listener)) }
	if !slices.ContainsFunc(lb.Own, open) || !lb.Claim.Owns || lb.Shared() {
		return
	}
	if lb.Floating != nil {
		p.add(p.unbind(*lb.Floating).Restricting(model.Gap))
	}
	if p.want.Record.FloatingIPID != "" {
		p.explainClosed("load balancer " + lb.ID +
			" is in ERROR and cannot be restricted, so its floating IP is unbound")
	}
}

// admitted gives the clients that a listener lets in.
func (p planner) admitted(listener octavia.Listener) []netip.Prefix {
	if len(listener.AllowedCIDRs) == 0 {
		return p.lb.Exposure.Everyone
	}
	var prefixes []netip.Prefix
	for _, cidr := range listener.AllowedCIDRs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

func (p planner) tooWide(listener octavia.Listener) bool {
	return p.lb.Features.Ranges && p.lb.Exposure.Restricted &&
		!model.Covers(p.lb.Exposure.Ranges, p.admitted(listener)...)
}

// allowedCIDRs is nil for a Service with no ranges, since some load balancers refuse the field.
func (p planner) allowedCIDRs() []string {
	if !p.lb.Features.Ranges || !p.lb.Exposure.Restricted {
		return nil
	}
	var cidrs []string
	for _, prefix := range p.lb.Exposure.Ranges {
		cidrs = append(cidrs, prefix.String())
	}
	return cidrs
}

// narrow writes nothing but the ranges, so that no other setting can have them refused.
func (p planner) narrow(listener octavia.Listener) model.Key {
	slot := model.SlotOf(listener).String()
	action := model.UpdateListenerAction{
		ID: listener.ID, Change: octavia.ListenerSettings{AllowedCIDRs: p.allowedCIDRs()},
	}
	return p.add(p.step(model.NarrowListener, slot, action, "narrow the source ranges of listener %s", slot).
		Restricting(model.Resets))
}

// close leaves alone a listener that the operator has disabled, so that we never enable it.
func (p planner) close(listener octavia.Listener) {
	if !listener.Enabled {
		return
	}
	slot := model.SlotOf(listener).String()
	action := model.EnableListenerAction{ID: listener.ID, Tags: with(listener.Tags, closedTag())}
	if p.refused(p.add(p.step(model.CloseListener, slot, action, "close listener %s", slot).Restricting(model.Gap))) {
		p.add(p.deleteListener(listener).Restricting(model.Gap))
	}
}

func (p planner) reopen(listener octavia.Listener, narrow model.Key) {
	slot := model.SlotOf(listener).String()
	tags := without(listener.Tags, func(tag string) bool { return tag == closedTag() })
	step := p.step(model.OpenListener, slot, model.EnableListenerAction{ID: listener.ID, Enabled: true, Tags: tags},
		"open listener %s again", slot)
	step.Priority = model.Restores
	// An internal Service opens only once its floating IP is gone.
	p.add(step, slices.Concat(keysOf(p.Groups.Narrow), p.keys(model.UnbindFloatingIP), []model.Key{narrow})...)
}
