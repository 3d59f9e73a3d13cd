package plan

import (
	"net/netip"
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// ownsFloatingIP reports whether the address was allocated for this Service. Any other is
// borrowed, and is never released.
func (p *planner) ownsFloatingIP(ip neutron.FloatingIP) bool {
	want := p.want
	stamp, stamped := ownership.ParseStamp(ip.Description)
	if stamped && stamp.Kind == ownership.Service && stamp.UID == want.Owner.UID {
		return true
	}
	for _, lb := range p.have.All() {
		claim := lb.Claim
		if stamped && claim.Joined() && stamp.Kind == ownership.Service && stamp.UID == claim.Former.UID {
			return true
		}
		if !stamped && claim.Adopting && claim.Owns && ip.PortID == lb.VIPPortID &&
			want.DescribesFloatingIP(ip.Description) {
			return true
		}
	}
	// Its load balancer was deleted before either could be adopted.
	if ip.PortID != "" || !want.DescribesFloatingIP(ip.Description) {
		return false
	}
	if stamped {
		return want.Adopt && stamp.Kind == ownership.Service && ip.ID == want.Published.FloatingIPID
	}
	return !want.Published.Recorded && p.wasPublished(ip) && !isAddress(ip, want.Floating.Address)
}

func (p *planner) wasPublished(ip neutron.FloatingIP) bool {
	return slices.ContainsFunc(p.want.Published.Addresses, func(address netip.Addr) bool {
		return isAddress(ip, address)
	})
}

func isAddress(ip neutron.FloatingIP, address netip.Addr) bool { return ip.Address == address.String() }

// claimedByOther reports whether another owner's mark is on the address, and may still count.
func (p *planner) claimedByOther(ip neutron.FloatingIP) bool {
	stamp, stamped := ownership.ParseStamp(ip.Description)
	if !stamped || p.ownsFloatingIP(ip) {
		return false
	}
	return stamp.Kind != ownership.Service || stamp.ClusterID != p.want.Cluster.ID || p.want.IsLive(stamp.UID)
}

// movable reports whether binding the address takes it from nobody else.
func (p *planner) movable(ip neutron.FloatingIP) bool {
	onOldOne := func(old *model.Balancer) bool { return old.VIPPortID == ip.PortID && old.Claim.Owns && !old.Shared() }
	return !p.claimedByOther(ip) && (ip.PortID == "" || slices.ContainsFunc(p.have.Leftovers, onOldOne))
}

// candidates are the addresses that the Service had, the one that it published first.
func (p *planner) candidates() []neutron.FloatingIP {
	var found []neutron.FloatingIP
	for _, ip := range p.have.FloatingIPs {
		last := ip.ID == p.want.Published.FloatingIPID && !p.want.Published.Guest
		switch {
		case !p.movable(ip):
		case last || ip.PortID != "":
			found = slices.Insert(found, 0, ip)
		case p.ownsFloatingIP(ip):
			found = append(found, ip)
		}
	}
	return found
}

// NeedsNewFloatingIP reports whether Ensure would allocate one, so that its source must be known.
func NeedsNewFloatingIP(want model.Desired, have model.Observed) bool {
	lb := have.Target
	p := planner{want: want, have: have, lb: lb}
	if want.Floating.Internal || want.Frozen || want.Sealed ||
		lb != nil && (!lb.Claim.Owns && !p.inherits() || lb.Claim.Restored || !lb.VIP4().IsValid()) {
		return false
	}
	if want.Floating.Address.IsValid() {
		return !slices.ContainsFunc(have.FloatingIPs, func(ip neutron.FloatingIP) bool {
			return isAddress(ip, want.Floating.Address)
		})
	}
	return (lb == nil || lb.Floating == nil) && len(p.candidates()) == 0
}

func (p *planner) withdraw() {
	lb := p.lb
	if !p.want.Floating.Internal || lb.Floating == nil || p.want.Frozen || !lb.Claim.Joined() {
		return
	}
	switch {
	case !lb.Claim.Owns:
		p.want.Sealed = true
		p.problem("the Service is still public: it borrows load balancer %s, which has a floating IP; "+
			"stop sharing it first", lb.ID)
	case len(lb.OtherUsers()) > 0:
		p.want.Sealed = true
		p.problem("the Service is still public: other Services share load balancer %s and its floating IP; "+
			"move them away first", lb.ID)
	case p.ownsFloatingIP(*lb.Floating) && !p.want.Floating.Keep:
		p.Withdraw = append(p.Withdraw, release(*lb.Floating, model.Gap))
	default:
		p.Withdraw = append(p.Withdraw, p.unbind(*lb.Floating))
	}
}

func (p *planner) expose() {
	lb := p.lb
	switch {
	case p.want.Sealed:
		p.Serves = len(lb.Own) > 0 && (lb.Floating != nil || p.want.Floating.Internal || !lb.VIP4().IsValid())
	case p.want.Floating.Internal:
		p.Serves = true
	case !lb.VIP4().IsValid():
		p.Serves = true
		p.Notices = append(p.Notices, model.Normal("LoadBalancerFloatingIPSkipped",
			"There are no floating IPs for IPv6, so the load balancer's own address is published"))
	case lb.Claim.Owns:
		p.bind()
	case lb.Floating != nil:
		p.Serves = true
	default:
		p.rebindBequeathed()
	}
}

// rebindBequeathed repairs the address of a shared load balancer that has no owner left to do it.
func (p *planner) rebindBequeathed() {
	for _, ip := range p.have.FloatingIPs {
		if ip.PortID == "" && isBequeathed(ip, p.lb) {
			p.Expose = append(p.Expose,
				seamless(UpdateFloatingIP{IP: ip, Change: p.binding(ip)}, "bind floating IP %s", ip.Address))
			return
		}
	}
	if p.inherits() {
		p.bind()
		return
	}
	p.problem("shared load balancer %s has no floating IP, and only its owner or its last user may give it one",
		p.lb.ID)
}

// inherits reports whether a guest must find an address itself: the load balancer has none, and
// nobody is left on it who could give it one, or whom one would expose.
func (p *planner) inherits() bool {
	return p.lb.Floating == nil && p.lb.Claim.Marked && p.isLastUser(p.lb)
}

func isBequeathed(ip neutron.FloatingIP, lb *model.Balancer) bool {
	stamp, _ := ownership.ParseStamp(ip.Description)
	return stamp.Kind == ownership.LoadBalancer && stamp.UID == lb.ID
}

// bind keeps the address that the Service has, unless it names another that can be had.
func (p *planner) bind() {
	bound, asked := p.lb.Floating, p.want.Floating.Address
	p.Serves = bound != nil
	if asked.IsValid() && (bound == nil || !isAddress(*bound, asked)) && p.bindAsked(asked) {
		return
	}
	if bound != nil {
		return
	}
	if candidates := p.candidates(); len(candidates) > 0 {
		ip := candidates[0]
		step := seamless(UpdateFloatingIP{IP: ip, Change: p.binding(ip)}, "bind floating IP %s", ip.Address)
		if ip.PortID != "" {
			step = removal(model.Resets, step.Action, "move floating IP %s to the new load balancer", ip.Address)
		}
		p.Expose = append(p.Expose, chained(FloatingChain+"previous/", false, step)...)
		return
	}
	switch {
	case asked.IsValid():
	case p.want.Floating.NetworkID == "":
		p.Serves = true
		p.warn("LoadBalancerForcedInternal", "The project sees no external network, "+
			"so the load balancer's own address is published; set floating-network-id")
	default:
		spec := p.newFloatingIP()
		spec.PortID, spec.FixedAddress = p.lb.VIPPortID, p.fixedAddress()
		p.Expose = append(p.Expose,
			seamless(AllocateFloatingIP{Spec: spec, SubnetIDs: p.want.Floating.SubnetIDs}, "allocate a floating IP"))
	}
}

// bindAsked secures the new address before it lets go of the old. It reports whether the
// address is at hand, so that no other need be bound meanwhile.
func (p *planner) bindAsked(asked netip.Addr) bool {
	i := slices.IndexFunc(p.have.FloatingIPs, func(ip neutron.FloatingIP) bool { return isAddress(ip, asked) })
	if i < 0 {
		if p.want.Floating.NetworkID == "" {
			p.problem("floating IP %s is not in the project, and there is no external network to allocate it from",
				asked)
			return false
		}
		spec := p.newFloatingIP()
		spec.Address = asked.String()
		step := seamless(AllocateFloatingIP{Spec: spec, SubnetIDs: p.want.Floating.SubnetIDs},
			"allocate floating IP %s, which is not in the project", asked)
		p.Expose = append(p.Expose, chained(FloatingChain+"asked/", true, step)...)
		return false
	}
	ip := p.have.FloatingIPs[i]
	if !p.movable(ip) {
		p.problem("floating IP %s is in use by something else", asked)
		return false
	}
	action := UpdateFloatingIP{IP: ip, Change: p.binding(ip), Undo: p.lb.Floating}
	var steps []model.Step
	if old := p.lb.Floating; old != nil {
		steps = append(steps, p.unbind(*old))
	}
	p.Expose = append(p.Expose,
		chained(FloatingChain, false, append(steps, seamless(action, "bind floating IP %s", asked))...)...)
	return true
}

func (p *planner) newFloatingIP() neutron.NewFloatingIP {
	return neutron.NewFloatingIP{
		NetworkID: p.want.Floating.NetworkID, Description: p.want.FloatingDescription(p.want.Floating.Keep),
	}
}

func (p *planner) fixedAddress() string {
	if vip := p.lb.VIP4(); vip.IsValid() {
		return vip.String()
	}
	return ""
}

func (p *planner) binding(ip neutron.FloatingIP) neutron.FloatingIPChange {
	return neutron.FloatingIPChange{
		PortID: p.lb.VIPPortID, FixedAddress: p.fixedAddress(), Description: p.freshStamp(ip),
	}
}

// freshStamp is the description that an address of ours should get, or nil if it needs none.
func (p *planner) freshStamp(ip neutron.FloatingIP) *string {
	if description := p.want.FloatingDescription(p.want.Floating.Keep); p.ownsFloatingIP(ip) &&
		ip.Description != description {
		return &description
	}
	return nil
}

func (p *planner) restamp(ip neutron.FloatingIP) []model.Step {
	description := p.freshStamp(ip)
	if description == nil || len(p.Withdraw) > 0 {
		return nil
	}
	return []model.Step{describe(ip, *description, "mark floating IP %s")}
}

func describe(ip neutron.FloatingIP, description, summary string) model.Step {
	change := neutron.FloatingIPChange{PortID: ip.PortID, FixedAddress: ip.FixedAddress, Description: &description}
	return seamless(UpdateFloatingIP{IP: ip, Change: change}, summary, ip.Address)
}

func (p *planner) unbind(ip neutron.FloatingIP) model.Step {
	action := UpdateFloatingIP{IP: ip, Change: neutron.FloatingIPChange{Description: p.freshStamp(ip)}}
	return removal(model.Gap, action, "unbind floating IP %s", ip.Address)
}

func release(ip neutron.FloatingIP, class model.Class) model.Step {
	return removal(class, ReleaseFloatingIP{ID: ip.ID}, "release floating IP %s", ip.Address)
}
