package securitygroup

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// enforce removes our rules that are too wide, and looks at all other groups of the Nodes. Groups
// only add up, so one wide rule of the operator's undoes our narrow ones.
func (p *planner) enforce(subnets, podRanges []netip.Prefix, nodesKnown bool) {
	groups := p.ownGroups()
	for _, id := range p.NodeGroups {
		groups = append(groups, p.seen.Others[id])
	}
	for _, group := range groups {
		adopted := p.adoptedUntil(group)
		for _, rule := range group.Rules {
			from, byAddress := sourceOf(rule)
			// A former node port serves for as long as the members have not moved.
			formerPort := byAddress && !strings.HasPrefix(rule.Description, model.VIPRule) &&
				rule.PortMin != p.HealthCheckNodePort && !model.Covers(subnets, from)
			if (p.opensNodePort(rule) || formerPort) && p.owns(rule, adopted) && !p.forProxy(from) &&
				!model.Covers(p.Exposure.Ranges, from) {
				p.narrow(p.deleteRule(group, rule))
			}
		}
	}
	backends := p.Backends
	if !nodesKnown {
		// The members that stay can show a leak, though never that there is none.
		backends = slices.DeleteFunc(slices.Clone(p.KeptMembers), func(member model.Backend) bool {
			return p.seen.Ports[member.PortID].ID == ""
		})
		if len(backends) == 0 {
			return
		}
		subnets, _ = memberSubnets(model.Access{Backends: backends})
	}
	p.Leak = p.findLeak(backends, slices.Concat(p.Exposure.Ranges, subnets, podRanges))
	if p.Enforced = nodesKnown && p.Leak == ""; p.Leak != "" {
		p.Notices = append(p.Notices,
			model.Warning("SecurityGroupTooWide", "Security groups cannot enforce the source ranges: %s.", p.Leak))
	}
}

func (p *planner) narrow(step model.Step) {
	same := func(other model.Step) bool { return other.Key == step.Key }
	p.Open, p.Close = slices.DeleteFunc(p.Open, same), slices.DeleteFunc(p.Close, same)
	p.Narrow = append(p.Narrow, step.Restricting(model.Resets))
}

// findLeak takes the allowed ranges and the Nodes' own groups as the cluster's traffic.
func (p *planner) findLeak(backends []model.Backend, allowed []netip.Prefix) string {
	onNodes := sets.New[string]()
	for _, backend := range backends {
		port := p.seen.Ports[backend.PortID]
		if !port.Secured() {
			return fmt.Sprintf("port %s of Node %s has port security off; turn it on", port.ID, backend.Node)
		}
		onNodes.Insert(port.SecurityGroups...)
	}
	groups := p.ownGroups()
	for _, group := range groups {
		onNodes.Insert(group.ID)
	}
	for _, id := range sets.List(onNodes) {
		if slices.ContainsFunc(p.ownGroups(), func(own neutron.SecurityGroup) bool { return own.ID == id }) {
			continue
		}
		if group, read := p.seen.Others[id]; read && group.ID == "" {
			return fmt.Sprintf("the Nodes have group %s, which this project cannot read; "+
				"have it shared with the project, or take it off the Nodes", id)
		}
		groups = append(groups, p.seen.Others[id])
	}
	for _, group := range groups {
		adopted := p.adoptedUntil(group)
		for _, rule := range group.Rules {
			from, byAddress := sourceOf(rule)
			ours := byAddress && model.Covers(allowed, from) || onNodes.Has(rule.RemoteGroupID)
			switch {
			case ours || !p.opensNodePort(rule) || p.owns(rule, adopted):
			case p.ToPods:
				return fmt.Sprintf("rule %s of group %s opens a target port to others; narrow or delete it, "+
					"or give this Service a target port that no other Service has", rule.ID, group.Name)
			default:
				return fmt.Sprintf("rule %s of group %s opens a node port to others; narrow or delete it",
					rule.ID, group.Name)
			}
		}
	}
	return ""
}

// opensNodePort reports whether the rule lets anybody reach one of the Service's node ports.
func (p *planner) opensNodePort(rule neutron.Rule) bool {
	protocol := protocolOf(rule)
	covers := func(port model.AccessPort) bool {
		return port.NodePort != 0 && (protocol == "" || strings.EqualFold(protocol, string(port.Protocol))) &&
			(rule.PortMin == 0 || rule.PortMin <= port.NodePort && port.NodePort <= rule.PortMax)
	}
	return rule.Direction == "ingress" && slices.ContainsFunc(p.Ports, covers) &&
		hasFamily(p.Access, rule.EtherType != "IPv6")
}
