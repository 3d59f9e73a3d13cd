package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// forSwap marks the step that unbinds an address to make room for another.
const forSwap = "swap"

// ownsFloatingIP reports whether the address was allocated for this Service. Any other is
// borrowed, and is never released.
func (p planner) ownsFloatingIP(ip neutron.FloatingIP) bool {
	want := p.want
	stamp, stamped := ownership.ParseStamp(ip.Description)
	forService := stamped && stamp.Kind == ownership.Service
	if forService && stamp.UID == want.Owner.UID || p.outlivesBalancer(ip, stamp) {
		return true
	}
	for _, lb := range want.Uses() {
		carries := lb == want.Target || lb == want.Outgoing && want.Moving()
		switch claim := lb.Claim; {
		case claim.NeedsConsent():
			return false
		case forService && claim.Joined() && stamp.UID == claim.Former.UID,
			claim.Owns && claim.Marked && belongsTo(ip, lb) && carries && !want.Deleting,
			!stamped && claim.Adopting && claim.Owns && ip.PortID == lb.VIPPortID &&
				want.DescribesFloatingIP(ip.Description):
			return true
		}
	}
	// Its load balancer was deleted before either could be adopted.
	if ip.PortID != "" || !want.DescribesFloatingIP(ip.Description) {
		return false
	}
	if stamped {
		return want.Adopt && forService && ip.ID == want.Record.FloatingIPID
	}
	published := slices.ContainsFunc(want.Record.Addresses, func(address netip.Addr) bool {
		return isAddress(ip, address)
	})
	return !want.Record.Exists() && published && !isAddress(ip, model.AskedFloatingIP(want.Settings))
}

// outlivesBalancer reports whether the Service's address was left to its load balancer, which somebody has
// deleted since. It is then for a Service that stays to use again, or for the last to release.
func (p planner) outlivesBalancer(ip neutron.FloatingIP, stamp ownership.Stamp) bool {
	publishes := func(d *model.Desired) bool { return d.Record.FloatingIPID == ip.ID }
	stays := func(d *model.Desired) bool { return publishes(d) && !d.Deleting }
	found := p.want.Found
	return stamp.Kind == ownership.LoadBalancer && stamp.ClusterID == p.want.Cluster.ID && ip.PortID == "" &&
		found.NamedMissing && found.Named == stamp.UID && publishes(p.want) &&
		(stays(p.want) || !slices.ContainsFunc(p.Desired, stays))
}

func isAddress(ip neutron.FloatingIP, address netip.Addr) bool { return ip.Address == address.String() }

// belongsTo reports whether the address was left to a shared load balancer by its owner.
func belongsTo(ip neutron.FloatingIP, lb *model.Use) bool {
	stamp, _ := ownership.ParseStamp(ip.Description)
	return stamp.Kind == ownership.LoadBalancer && stamp.UID == lb.ID
}

// holderOf says who else has the address, or returns "" if binding it takes it from nobody.
func (p planner) holderOf(ip neutron.FloatingIP) string {
	stamp, stamped := ownership.ParseStamp(ip.Description)
	onOldOne := func(old *model.Use) bool { return old.VIPPortID == ip.PortID && old.Claim.Owns && !old.Shared() }
	claimed := stamped && !p.ownsFloatingIP(ip) && !belongsTo(ip, p.lb) &&
		(stamp.Kind != ownership.Service || stamp.ClusterID != p.want.Cluster.ID || p.Request.IsLive(stamp.UID))
	switch {
	case p.want.Moving() && p.want.Outgoing.Claim.Owns && p.want.Outgoing.Floating.ID == ip.ID:
	case claimed:
		return fmt.Sprintf("it is described as %q", ip.Description)
	case ip.PortID != "" && !slices.ContainsFunc(p.want.Leftovers, onOldOne):
		return "it is bound to port " + ip.PortID
	}
	return ""
}

// formerAddresses are those that the Service had and can have again, the one that it published first.
func (p planner) formerAddresses() []neutron.FloatingIP {
	var found []neutron.FloatingIP
	for _, ip := range p.want.FloatingIPs {
		last := ip.ID == p.want.Record.FloatingIPID && !p.want.Record.Guest
		switch {
		case p.holderOf(ip) != "":
		case last || ip.PortID != "" || belongsTo(ip, p.lb):
			found = slices.Insert(found, 0, ip)
		case p.ownsFloatingIP(ip):
			found = append(found, ip)
		}
	}
	return found
}

func (p planner) isWanted(ip neutron.FloatingIP) bool {
	if asked := p.want.Floating.Address; asked.IsValid() {
		return isAddress(ip, asked)
	}
	return !p.want.Floating.Misplaced.Has(ip.ID)
}

// nextAddress returns the floating IP to bind, or nil if one is to be allocated, or why neither can be done.
func (p planner) nextAddress() (*neutron.FloatingIP, error) {
	floating, candidates := p.want.Floating, p.want.FloatingIPs
	if !floating.Address.IsValid() {
		candidates = p.formerAddresses()
	}
	i := slices.IndexFunc(candidates, p.isWanted)
	switch {
	case i >= 0 && p.holderOf(candidates[i]) != "":
		return nil, fmt.Errorf("floating IP %s is in use: %s; free it there, or ask for another address",
			floating.Address, p.holderOf(candidates[i]))
	case i >= 0 && floating.Unreachable.Has(candidates[i].ID):
		return nil, fmt.Errorf("floating IP %s cannot be bound: no router joins the load balancer's network "+
			"to network %s; add one, or ask for another address",
			candidates[i].Address, candidates[i].NetworkID)
	case i >= 0:
		return &candidates[i], nil
	case floating.Err != nil:
		return nil, floating.Err
	case floating.NetworkID == "" && floating.Address.IsValid():
		return nil, errors.New("floating IP " + floating.Address.String() +
			" is not in the project, and there is no external network to allocate it from; " +
			"correct the address, or set floating-network-id")
	}
	return nil, nil //nolint:nilnil // A new address is needed.
}

// expose gives the Service its address, and reports whether there is one to publish.
func (p planner) expose() bool {
	lb, want := p.lb, p.want
	republishes := want.Record.LoadBalancerID == lb.ID
	if attach := p.Groups.Attach; !p.blocked(attach) || len(p.Groups.Unattached) == len(want.Access.Backends) {
		p.needed = append(p.needed, attach)
	}
	for _, rules := range p.Groups.Rules {
		p.needed = append(p.needed, rules...)
	}
	p.needed = slices.DeleteFunc(p.needed, func(key model.Key) bool { _, planned := p.index[key]; return !planned })
	slices.SortFunc(p.needed, func(a, b model.Key) int { return p.index[a] - p.index[b] })
	complete := len(p.needed) == 0 && want.Scope == model.Everything && (!p.noExposure || len(lb.Own) > 0)
	// The load balancer that the Service is leaving stays until every port serves on this one.
	complete = complete && (republishes || !p.incomplete || len(want.Leftovers) == 0)

	hasAddress := true
	switch {
	case want.Moving() && !p.mayMove():
		hasAddress = false
	case want.Settings.Internal:
		hasAddress = lb.Floating == nil || !p.mayUnbind()
	case !lb.VIP4().IsValid():
		p.notify(model.Normal("LoadBalancerFloatingIPSkipped",
			"There are no floating IPs for IPv6, so the load balancer's own address is published"))
	case want.Settings.RestrictionError != nil,
		!republishes && want.Scope != model.Everything,
		p.noExposure && (p.Closed == "" || !republishes):
		hasAddress = lb.Floating != nil
	case lb.Claim.Owns && !want.Moving() && want.Record.FloatingIPID == "" && p.wouldExposeOthers():
		hasAddress = false
	case lb.Claim.Owns || lb.Floating == nil && p.inherits():
		hasAddress = p.bind()
	case lb.Floating == nil && want.Floating.Skipped.Reason != "":
		p.notify(want.Floating.Skipped)
	case lb.Floating == nil:
		hasAddress = false
		p.problem("shared load balancer %s has no floating IP, and only its owner, %s, "+
			"or its last user may give it one; make the owner public, or this Service internal",
			lb.ID, lb.DescribeOwner())
	}
	// A Service that serves already does not wait for a refused edit to hear of a new address.
	published := want.Record.Addresses
	return hasAddress &&
		(complete || republishes && len(published) > 0 && !slices.Contains(published, p.addresses()[0]))
}

// inherits reports whether a guest must see to the address itself, since no owner is left to do it.
func (p planner) inherits() bool {
	return p.lb.Claim.Marked && p.isLastUser() ||
		slices.ContainsFunc(p.want.FloatingIPs, func(ip neutron.FloatingIP) bool {
			return ip.PortID == "" && belongsTo(ip, p.lb)
		})
}

// bind keeps the address that the Service has, unless it asks for another that can be had. If that
// fails with none bound, the former one comes back. It reports whether the address is final.
func (p planner) bind() bool {
	bound := p.lb.Floating
	if bound != nil && p.isWanted(*bound) {
		return true
	}
	if skipped := p.want.Floating.Skipped; skipped.Reason != "" && len(p.formerAddresses()) == 0 &&
		!p.want.Floating.Address.IsValid() {
		p.notify(skipped)
		return true
	}
	if p.acquire(bound) {
		return false
	}
	if bound != nil {
		return true
	}
	for _, ip := range p.formerAddresses() {
		if !p.blocked(p.bindAddress(ip)) {
			break
		}
	}
	return false
}

// acquire secures the wanted address before it lets go of the bound one. It reports whether that is under way.
func (p planner) acquire(bound *neutron.FloatingIP) bool {
	ip, err := p.nextAddress()
	if err != nil {
		p.Problems = append(p.Problems, err)
		return false
	}
	var after []model.Key
	if ip == nil {
		if p.awaitLists(p.want.Found.Unanswered) {
			return true
		}
		direct := bound == nil && !p.want.Floating.Address.IsValid()
		after = []model.Key{p.allocate(direct)}
		if direct || p.blocked(after...) {
			return !p.blocked(after...)
		}
		// This one stands in for the new address in a dry run.
		ip = &neutron.FloatingIP{Address: after[0].Target}
	}
	if bound != nil {
		if err := p.undone(p.floatingKey(model.BindFloatingIP, ip.Address)); err != nil {
			p.problem("floating IP %s was put back, because binding %s failed: %w", bound.Address, ip.Address, err)
			return false
		}
		step := p.unbind(*bound)
		step.Detail = forSwap
		after = []model.Key{p.add(step, after...)}
	}
	return !p.blocked(p.bindAddress(*ip, after...))
}

// beforeExposure are the steps without which the load balancer gets no first address.
func (p planner) beforeExposure() []model.Key {
	if p.lb.ID != "" && p.want.Record.LoadBalancerID == p.lb.ID {
		return nil
	}
	return p.needed
}

func (p planner) floatingKey(op model.Op, address string) model.Key {
	return model.Key{Service: p.want.Owner.UID, Op: op, Target: address}
}

func (p planner) allocate(bound bool) model.Key {
	floating := p.want.Floating
	action := model.CreateFloatingIPAction{SubnetIDs: floating.SubnetIDs, Spec: neutron.NewFloatingIP{
		NetworkID: floating.NetworkID, Description: p.want.FloatingDescription(floating.Keep),
	}}
	key, summary := p.floatingKey(model.AllocateFloatingIP, "(new)"), "allocate a floating IP"
	if floating.Address.IsValid() {
		key.Target, action.Spec.Address = floating.Address.String(), floating.Address.String()
		summary = "allocate floating IP " + key.Target +
			", which is not in the project and by default takes an administrator"
	}
	var after []model.Key
	if bound {
		action.Spec.PortID, action.Spec.FixedAddress, after = p.lb.VIPPortID, p.fixedAddress(), p.beforeExposure()
	}
	return p.add(model.NewStep(key, action, "%s", summary), after...)
}

func (p planner) fixedAddress() string {
	if vip := p.lb.VIP4(); vip.IsValid() {
		return vip.String()
	}
	return ""
}

func (p planner) updateFloatingIP(
	op model.Op, ip neutron.FloatingIP, change neutron.FloatingIPChange, summary string,
) model.Step {
	change.QoSPolicyID = ip.QoSPolicyID
	return model.NewStep(p.floatingKey(op, ip.Address), model.UpdateFloatingIPAction{IP: ip, Change: change},
		summary, ip.Address)
}

func (p planner) bindAddress(ip neutron.FloatingIP, after ...model.Key) model.Key {
	change := neutron.FloatingIPChange{
		PortID: p.lb.VIPPortID, FixedAddress: p.fixedAddress(), Description: p.newStamp(ip),
	}
	step := p.updateFloatingIP(model.BindFloatingIP, ip, change, "bind floating IP %s")
	if ip.PortID != "" {
		step = p.updateFloatingIP(model.BindFloatingIP, ip, change, "move floating IP %s to the new load balancer").
			Removing(model.Resets)
	}
	return p.add(step, slices.Concat(after, p.beforeExposure())...)
}

func (p planner) unbind(ip neutron.FloatingIP) model.Step {
	change := neutron.FloatingIPChange{Description: p.newStamp(ip)}
	return p.updateFloatingIP(model.UnbindFloatingIP, ip, change, "unbind floating IP %s").Removing(model.Gap)
}

func (p planner) describe(ip neutron.FloatingIP, description, summary string) model.Step {
	change := neutron.FloatingIPChange{PortID: ip.PortID, FixedAddress: ip.FixedAddress, Description: &description}
	return p.updateFloatingIP(model.DescribeFloatingIP, ip, change, summary)
}

// newStamp is the description that an address of ours should get, or nil if it needs none.
func (p planner) newStamp(ip neutron.FloatingIP) *string {
	// A Service that is gone has no annotations, so the address then says whether it is to be kept.
	keep := p.want.Floating.Keep || p.want.Deleting && ownership.Kept(ip.Description)
	if description := p.want.FloatingDescription(keep); p.ownsFloatingIP(ip) && ip.Description != description {
		return &description
	}
	return nil
}

// markFloatingIP stamps an adopted address, and brings an earlier format up to date.
func (p planner) markFloatingIP() []model.Key {
	ip := p.lb.Floating
	if ip == nil {
		return nil
	}
	if unbind := p.floatingKey(model.UnbindFloatingIP, ip.Address); len(p.unblocked(unbind)) > 0 {
		return []model.Key{unbind}
	}
	description := p.newStamp(*ip)
	if belongsTo(*ip, p.lb) && ip.Description[len(ip.Description)-1] == ']' {
		description = new(p.want.SharedDescription(p.lb.ID))
	}
	if description == nil {
		return nil
	}
	return []model.Key{p.add(p.describe(*ip, *description, "mark floating IP %s"))}
}
