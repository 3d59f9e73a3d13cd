package build

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// selection is the Service's Nodes as backends.
type selection struct {
	// primary are of the Service's first family. both adds those of the second, if any port needs them.
	primary, both []model.Backend
	// subnetID is set when member-subnet-id names the subnet.
	subnetID string
}

func (b builder) backends() selection {
	if b.Scope == model.RestrictionsOnly {
		return selection{}
	}
	s, cfg, families := b.Settings, b.config.LoadBalancer, b.Families()
	named := cmp.Or(s.Annotated.MemberSubnetID, s.Class.MemberSubnetID, cfg.MemberSubnetID)
	id := cmp.Or(named, cfg.SubnetID, s.Annotated.SubnetID, s.Class.SubnetID)
	subnet := b.seen.Subnets[id]
	switch {
	case named != "" && subnet.ID == "":
		b.limit(model.RestrictionsOnly, "member-subnet-id: the project cannot see a subnet %s; %s",
			id, b.correctID("member-subnet-id", id))
		return selection{}
	case model.FamilyOf(subnet.CIDR.Addr()) != families[0]:
		subnet = neutron.Subnet{}
	}
	chosen := selection{primary: b.backendsOf(families[0], subnet)}
	if chosen.both = chosen.primary; named != "" {
		chosen.subnetID = subnet.ID
	}
	if len(chosen.primary) == 0 {
		b.explainNoBackends()
		return chosen
	}
	// A second address is known to exist only once it has been read back.
	if b.Target != nil && len(families) > 1 && b.Exposure.DualStack() &&
		slices.ContainsFunc(b.Object.Spec.Ports, b.needsBothFamilies) {
		chosen.both = slices.Concat(chosen.primary, b.backendsOf(families[1], neutron.Subnet{}))
	}
	return chosen
}

func memberAddresses(balancers ...*model.Use) sets.Set[netip.Addr] {
	addresses := sets.New[netip.Addr]()
	for _, lb := range balancers {
		for _, pool := range lb.OwnPools {
			for _, member := range pool.Members {
				addresses.Insert(member.Address)
			}
		}
	}
	return addresses
}

// presentMembers gives the Nodes that are in the Service's pools now.
func (b builder) presentMembers() (backends []model.Backend) {
	members := memberAddresses(b.Target)
	for _, node := range b.seen.Nodes {
		for _, fixed := range node.FixedIPs {
			if members.Has(fixed.Address) {
				backends = append(backends, model.Backend{
					Node: node.Name, Address: fixed.Address, PortID: fixed.PortID,
					Subnet: b.seen.Subnets[fixed.SubnetID].CIDR,
				})
			}
		}
	}
	return backends
}

// whyNoBackends names the first test that no Node passes.
func (b builder) whyNoBackends() string {
	addressed := slices.DeleteFunc(slices.Clone(b.seen.Nodes), func(node model.Node) bool {
		return !slices.ContainsFunc(node.Addresses, func(a netip.Addr) bool {
			return model.FamilyOf(a) == b.Families()[0]
		})
	})
	selector := b.Settings.NodeSelector
	switch {
	case len(b.seen.Nodes) == 0:
		return "no Node has an address yet; `kubectl get nodes -o wide` shows whether any is initialised"
	case len(addressed) == 0:
		return fmt.Sprintf("no Node has an %s address; change spec.ipFamilies, or give the Nodes one", b.Families()[0])
	case !slices.ContainsFunc(addressed, func(node model.Node) bool { return selector.Matches(node.Labels) }):
		return fmt.Sprintf("no Node with an %s address matches the node selector %q; label one, "+
			"or change node-selector",
			b.Families()[0], selector)
	}
	return fmt.Sprintf("every Node that could be a member is being deleted or has the label %s; "+
		"add a Node, or remove the label from one",
		v1.LabelNodeExcludeBalancers)
}

func (b builder) explainNoBackends() {
	why := b.whyNoBackends()
	if b.Target == nil {
		b.limit(model.MembersOnly, "%s", why)
	} else {
		b.notify(model.Warning("UnAvailableLoadBalancer", "The members are left as they are, because %s", why))
	}
}

// needsBothFamilies reports whether a port needs members of each family. A proxy reaches
// members of either, whereas packets are forwarded within their own.
func (b builder) needsBothFamilies(port v1.ServicePort) bool {
	return !b.Features.Proxies || protocolOf(port) != v1.ProtocolTCP
}

// backendsOf gives the selected Nodes that have an address of the family. The chosen subnet may be zero.
func (b builder) backendsOf(family v1.IPFamily, chosen neutron.Subnet) []model.Backend {
	backends, taken := make([]model.Backend, 0, len(b.seen.Nodes)), make(map[netip.Addr]int, len(b.seen.Nodes))
	hosts := b.hosts()
	for _, node := range b.seen.Nodes {
		first := slices.IndexFunc(node.Addresses, func(a netip.Addr) bool { return model.FamilyOf(a) == family })
		if first < 0 || (node.Excluded || !b.Settings.NodeSelector.Matches(node.Labels)) && !hosts.Has(node.Name) {
			continue
		}
		backend := backendOf(node, node.Addresses[first], chosen.ID)
		subnet := b.seen.Subnets[backend.SubnetID]
		backend.SubnetID, backend.Subnet = subnet.ID, subnet.CIDR
		// A Node that is not cleaned up yet may have the address of its successor.
		if i, duplicate := taken[backend.Address]; !duplicate {
			taken[backend.Address], backends = len(backends), append(backends, backend)
		} else if backend.PortID != "" && backends[i].PortID == "" {
			backends[i] = backend
		}
	}
	return backends
}

// backendOf takes the Node's address on the chosen subnet, even one that the kubelet hides.
// A Node that has none there is reached at its first address, through that subnet's router.
func backendOf(node model.Node, first netip.Addr, subnetID string) model.Backend {
	best, bestRank := model.Backend{Node: node.Name, Address: first, SubnetID: subnetID, Down: node.NotReady}, 0
	best.Unidentified = node.Unidentified
	for _, fixed := range node.FixedIPs {
		rank := 0
		if fixed.SubnetID == subnetID {
			rank += 2
		}
		if fixed.Address == first || rank > 0 && slices.Contains(node.Addresses, fixed.Address) {
			rank++
		}
		if rank > bestRank {
			best.Address, best.PortID, best.Secured, bestRank = fixed.Address, fixed.PortID, fixed.Secured, rank
			best.SubnetID = cmp.Or(subnetID, fixed.SubnetID)
		}
	}
	return best
}

// skipUnusableNodes keeps one Node from having every batch of members refused, or from opening a
// restricted port to everyone.
func (b builder) skipUnusableNodes(vipSubnet neutron.Subnet) {
	why := func(backend model.Backend) string {
		switch {
		case backend.Address.IsLinkLocalUnicast():
			return "its address is link-local"
		case b.Features.Proxies:
		case backend.SubnetID == "" && !vipSubnet.CIDR.Contains(backend.Address):
			return "its address is on no subnet that this project can see, and the provider ovn needs one"
		case backend.PortID == "" && b.Exposure.Restricted:
			return "its address is on no port of this project, so no security group can enforce the source ranges"
		}
		return ""
	}
	var skipped []model.Backend
	for _, backend := range b.Access.Backends {
		if why(backend) != "" {
			skipped = append(skipped, backend)
		}
	}
	if len(skipped) == 0 {
		return
	}
	for _, listener := range b.Listeners {
		for i, backend := range listener.Backends {
			listener.Backends[i].Unusable = backend.Unusable || why(backend) != ""
			listener.Backends[i].Unguarded = b.Access.ReliesOnGroups() && backend.PortID == "" && !backend.Unidentified
		}
	}
	more := ""
	if len(skipped) > 1 {
		more = fmt.Sprintf(" Nodes left out in all: %d.", len(skipped))
	}
	b.notify(model.Warning("LoadBalancerNodeSkipped", "Node %s is not added as a member, because %s. "+
		"Label it %s to silence this.%s", skipped[0].Node, why(skipped[0]), v1.LabelNodeExcludeBalancers, more))
}
