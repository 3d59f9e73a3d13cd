package securitygroup

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// reliesOnGroups reports whether the nodes' groups are what keeps the Service's clients out.
func reliesOnGroups(access model.Access) bool { return access.Restricted && access.KeepsClientAddress }

// checkEnforcement looks at all groups of the nodes, since groups only add up: one wide rule
// of the operator's undoes our narrow ones.
func (p *planner) checkEnforcement(subnets []netip.Prefix) {
	leak := p.findLeak(slices.Concat(p.access.SourceRanges, subnets, privateRanges()))
	p.EnforcesRanges = leak == ""
	if leak != "" {
		p.Notices = append(p.Notices,
			model.Warning("SecurityGroupTooWide", "Security groups cannot enforce the source ranges: %s.", leak))
	}
}

// narrowFirst moves the removal of rules that admit others from Close to Narrow.
func (p *planner) narrowFirst(subnets []netip.Prefix) {
	allowed := slices.Concat(p.access.SourceRanges, subnets)
	p.Close = slices.DeleteFunc(p.Close, func(step model.Step) bool {
		removal, ofRule := step.Action.(deleteRule)
		tooWide := ofRule && p.admitsOthers(removal.rule, allowed)
		if tooWide {
			p.Narrow = append(p.Narrow, step)
		}
		return tooWide
	})
}

// privateRanges are the cloud's own networks, which nodes commonly admit.
func privateRanges() []netip.Prefix {
	return []netip.Prefix{
		netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("172.16.0.0/12"),
		netip.MustParsePrefix("192.168.0.0/16"), netip.MustParsePrefix("fc00::/7"),
	}
}

func (p *planner) findLeak(allowed []netip.Prefix) string {
	groups := sets.New[string]()
	for _, port := range p.backendPorts() {
		if !port.Secured() {
			return fmt.Sprintf("port %s has port security off", port.ID)
		}
		groups.Insert(port.SecurityGroups...)
	}
	for _, id := range sets.List(groups) {
		group, visible := p.seen.others[id]
		if !visible {
			return fmt.Sprintf("the nodes have group %s, which this project cannot read", id)
		}
		adopted := p.adoptedUntil(group)
		for _, rule := range group.Rules {
			// The plan removes our own rules that are too wide.
			if p.admitsOthers(rule, allowed) && !p.owns(rule, adopted) {
				return fmt.Sprintf("rule %s of group %s opens a node port to others; narrow or delete it",
					rule.ID, group.Name)
			}
		}
	}
	return ""
}

func (p *planner) admitsOthers(rule neutron.Rule, allowed []netip.Prefix) bool {
	from, byAddress := sourceOf(rule)
	protocol := protocolOf(rule)
	coversPort := func(port model.AccessPort) bool {
		return port.NodePort != 0 && (protocol == "" || protocol == port.Protocol) &&
			(rule.PortMin == 0 || rule.PortMin <= port.NodePort && port.NodePort <= rule.PortMax)
	}
	coversSource := func(a netip.Prefix) bool { return a.Bits() <= from.Bits() && a.Contains(from.Addr()) }
	sameFamily := func(b model.Backend) bool { return b.Address.Is4() == from.Addr().Is4() }
	return byAddress && slices.ContainsFunc(p.access.Ports, coversPort) &&
		!slices.ContainsFunc(allowed, coversSource) && slices.ContainsFunc(p.access.Backends, sameFamily)
}
