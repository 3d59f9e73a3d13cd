package build

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// uses judges the load balancers that were found for the Service.
func (b builder) uses() []*model.Use {
	var all, named []*model.Use
	for _, lb := range b.Found.Balancers {
		switch use := b.use(lb); {
		case !b.Found.ByName, !lb.Group().IsZero():
			all = append(all, use)
		case b.pointsAt(use):
			named = append(named, use)
		}
	}
	if len(named) > 1 {
		b.limit(model.RestrictionsOnly, "load balancers %s and %s both have this Service's name and address; "+
			"set %s to the right one", named[0].ID, named[1].ID, annotation.LoadBalancerID)
		return all
	}
	return append(all, named...)
}

// chooseTarget picks the load balancer that is to serve the Service. Its group, or the replacement of a
// load balancer that it borrows, may yet lead to another.
func (b builder) chooseTarget() {
	b.BuiltFor = b.fixedSettingsHash()
	b.Target = b.best()
	lb := b.Target
	if lb == nil || b.Deleting || lb.Busy() || b.Invalid != nil {
		return
	}
	if b.isOutgoing(lb) {
		b.Target, b.Outgoing = nil, lb
	} else if b.replaceable(lb) && (b.cannotRestrict(lb) || b.failedInService(lb) && b.Settings.ReplaceOnError) {
		b.Target = nil
	}
}

func (b builder) findLeftovers() {
	for _, lb := range b.all {
		if lb == b.Target || !lb.Claim.Joined() {
			continue
		}
		b.Leftovers = append(b.Leftovers, lb)
		if b.Target != nil && b.Target.PairedWith(lb.Balancer) && (b.Outgoing == nil || lb.Floating != nil) {
			b.Outgoing = lb
		}
	}
	if !slices.Contains(b.Leftovers, b.Outgoing) || b.Target != nil && !b.Target.PairedWith(b.Outgoing.Balancer) {
		b.Outgoing = nil
	}
	for _, ip := range b.seen.FloatingIPs {
		if b.concerns(ip) {
			b.FloatingIPs = append(b.FloatingIPs, ip)
		}
	}
}

func (b builder) use(lb *model.Balancer) *model.Use {
	use := model.UseOf(lb, b.Claim(lb.LoadBalancer, b.Adopt))
	use.Claim.Unproven = b.needsEvidence(use) && !b.servedThisCluster(use)
	use.Features = model.FeaturesOf(lb.Provider, b.seen.Version)
	use.Features.OwnVIPGroups = len(lb.VIPGroupIDs) > 0
	use.Features.Ranges = use.Features.Ranges && !use.Features.OwnVIPGroups
	// Where the version is hidden, ranges that are in force show what this Octavia can do.
	if b.seen.VersionAssumed && lb.Status != octavia.Error &&
		slices.ContainsFunc(use.Own, func(l octavia.Listener) bool { return len(l.AllowedCIDRs) > 0 }) {
		use.Features.DualStackRanges = true
	}
	use.Exposure = model.Expose(b.Settings.SourceRanges, lb.Families())
	// A port can have one floating IP from each external network. The published one counts.
	for _, ip := range b.seen.FloatingIPs {
		if ip.PortID != "" && ip.PortID == lb.VIPPortID && (use.Floating == nil || ip.ID == b.Record.FloatingIPID) {
			use.Floating = &ip
		}
	}
	return use
}

// needsEvidence is true for a load balancer that may be a live cluster's. The adopt annotation alone
// does not settle that, since it is copied with a manifest.
func (b builder) needsEvidence(lb *model.Use) bool {
	if !b.Settings.Adopt {
		return lb.Claim.Adopting
	}
	consent := b.AdoptedByOperator || slices.Contains(lb.Tags, ownership.Tag(model.ShareWithKey, b.Owner.Namespace))
	return (lb.Claim.Adopting || lb.Claim.Former.UID != "") && !lb.Abandoned && !consent
}

// servedThisCluster looks for evidence that cloud-provider-openstack made the listeners for this
// very Service. Two clusters can have the same name, and a manifest can be copied with its annotations.
func (b builder) servedThisCluster(lb *model.Use) bool {
	marked := func(listener octavia.Listener) bool { return slices.Contains(listener.Tags, b.Owner.Tag()) }
	if lb.Name == b.LegacyName() || slices.ContainsFunc(lb.Own, marked) ||
		lb.Claim.Owns && slices.ContainsFunc(b.seen.FloatingIPs, func(ip neutron.FloatingIP) bool {
			return ip.PortID == lb.VIPPortID && b.Owner.Owns(ip.Description)
		}) {
		return true
	}
	empty := !lb.Busy()
	for _, pool := range lb.OwnPools {
		for _, member := range pool.Members {
			if empty = false; b.isNode(member.Address, cmp.Or(member.SubnetID, lb.VIPSubnetID)) {
				return true
			}
		}
	}
	// A copy is younger than the load balancer whose ID it has.
	created := b.Object.CreationTimestamp
	return empty && !created.IsZero() && !lb.CreatedAt.Before(created.Time)
}

// isNode reports whether an address, as reached from a subnet, is one of the cluster's Nodes. Another
// network may use the same addresses.
func (b builder) isNode(address netip.Addr, subnetID string) bool {
	subnet, cfg := b.seen.Subnets[subnetID], b.config.LoadBalancer
	ours := subnetID == cfg.SubnetID || subnetID == cfg.MemberSubnetID
	routed := subnet.ID != "" && !subnet.CIDR.Contains(address)
	return slices.ContainsFunc(b.seen.Nodes, func(node model.Node) bool {
		return node.Has(address) && (ours || routed ||
			slices.ContainsFunc(node.FixedIPs, func(fixed model.FixedIP) bool { return fixed.SubnetID == subnetID }))
	})
}

// pointsAt reports whether the Service was published with an address of the load balancer. The
// legacy name needs none, since it is made from the UID.
func (b builder) pointsAt(lb *model.Use) bool {
	published := func(address netip.Addr) bool {
		return address == lb.VIPAddress || lb.Floating != nil && address.String() == lb.Floating.Address
	}
	return lb.Claim.Owns && lb.Status != octavia.PendingDelete &&
		(lb.Name == b.LegacyName() || slices.ContainsFunc(b.Record.Addresses, published))
}

// best prefers the load balancer that the user names, and else the best of the Service's own.
func (b builder) best() *model.Use {
	var own []*model.Use
	for _, lb := range b.all {
		if ours := lb.Claim.Owns && lb.Claim.Marked; !ours && b.names(lb) {
			return lb
		}
		if lb.Claim.Owns && lb.Status != octavia.PendingDelete && !b.leavesToGroup(lb) && !b.isObsolete(lb) {
			own = append(own, lb)
		}
	}
	if len(own) == 0 {
		return nil
	}
	return slices.MaxFunc(own, func(x, y *model.Use) int {
		return cmp.Or(cmp.Compare(b.rank(x), b.rank(y)), y.CreatedAt.Compare(x.CreatedAt.Time), cmp.Compare(y.ID, x.ID))
	})
}

// names also follows an ID from git to the load balancer that has replaced that one.
func (b builder) names(lb *model.Use) bool {
	named := lb.ID == b.Found.Named || b.namesReplaced() && lb.Claim.Marked && lb.ID == b.Record.LoadBalancerID
	// A guest that names a group stays where it is until the group has a load balancer.
	stays := lb.Claim.Joined() && lb.Group().IsZero() && b.Record.Group == ""
	return named && (!b.IgnoresID() || lb.Claim.Owns || lb.Claim.NeedsConsent() || stays)
}

func (b builder) namesReplaced() bool {
	return b.Found.NamedMissing && b.Found.Named == b.Record.FirstID
}

// rank puts a successor above the load balancer that it replaces, even when it failed and must be
// deleted first. Between equals, the one that clients use stays.
func (b builder) rank(lb *model.Use) int {
	outgoing := b.isOutgoing(lb) || b.failedInService(lb) || b.cannotRestrict(lb) && b.replaceable(lb)
	return rankOf(!outgoing, lb.Status != octavia.Error, lb.Floating != nil, lb.ID == b.Found.Named)
}

// replaceable needs the floating IP to stay, and the VIP not to be tied to one port.
func (b builder) replaceable(lb *model.Use) bool {
	return lb.Irreplaceable(b.Record) == "" && !b.Settings.Internal && b.Settings.PortID == "" &&
		b.Families()[0] == v1.IPv4Protocol
}

func (b builder) failedInService(lb *model.Use) bool {
	return lb.Status == octavia.Error && lb.Served(b.Record)
}

// cannotRestrict reports whether a dual-stack load balancer has been given source ranges that only
// a single-stack one can enforce.
func (b builder) cannotRestrict(lb *model.Use) bool {
	return lb.Exposure.DualStack() && lb.Exposure.Restricted && lb.Features.Ranges && !lb.Features.DualStackRanges &&
		!b.seen.VersionAssumed && lb.Served(b.Record) &&
		len(model.Expose(b.Settings.SourceRanges, b.Families()[:1]).Ranges) > 0
}

// concerns picks the few floating IPs that matter to the Service out of the project's.
func (b builder) concerns(ip neutron.FloatingIP) bool {
	address, _ := netip.ParseAddr(ip.Address)
	mentions := func(id string) bool { return id != "" && strings.Contains(ip.Description, id) }
	return ip.ID == b.Record.FloatingIPID || mentions(b.Owner.UID) || address == model.AskedFloatingIP(b.Settings) ||
		slices.Contains(b.Record.Addresses, address) || slices.ContainsFunc(b.Uses(), func(lb *model.Use) bool {
		return ip.PortID != "" && ip.PortID == lb.VIPPortID || mentions(lb.ID) || mentions(lb.Claim.Former.UID)
	})
}
