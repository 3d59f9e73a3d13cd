package build

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// vipLevels are the sources of the VIP's subnet and network, the strongest first.
func (b builder) vipLevels() []config.LoadBalancerClass {
	s, defaults := b.Settings, b.config.LoadBalancer.LoadBalancerClass
	if s.Internal {
		return []config.LoadBalancerClass{s.Annotated, s.Class, defaults}
	}
	return []config.LoadBalancerClass{s.Class, s.Annotated, defaults}
}

// place works out where a new load balancer goes. Whatever dooms it is found here, before any write.
func (b builder) place(backends []model.Backend) vipLocation {
	s, family := b.Settings, b.Families()[0]
	at := model.Placement{Provider: s.Provider, PortID: s.PortID}
	if offered := b.seen.Providers; offered.Read && s.Provider != "" && !slices.Contains(offered.Items, s.Provider) {
		key := "lb-provider in cloud.conf"
		if s.Has(annotation.Provider) {
			key = annotation.Provider
		}
		b.limit(model.MembersOnly, "%s: Octavia has no provider %q; this cloud offers %s",
			key, s.Provider, strings.Join(offered.Items, ", "))
	}
	if b.Features.Flavors {
		at.FlavorID = s.FlavorID
		b.checkOffer("flavor-id", "flavor", at.FlavorID, b.seen.Flavors)
	}
	if b.Features.Zones {
		at.Zone = s.Zone
		b.checkOffer("availability-zone", "zone", at.Zone, b.seen.Zones)
	}
	if asked := s.LoadBalancerIP; asked.IsValid() && model.FamilyOf(asked) == family && (s.Internal || asked.Is6()) {
		at.Address = asked
	}
	if at.PortID != "" {
		if !b.Features.Proxies {
			b.reject("port-id: the provider ovn makes its own port; " +
				"remove the annotation, and name the address with spec.loadBalancerIP")
		} else if exists, read := b.seen.VIPPorts[at.PortID]; read && !exists {
			b.limit(model.MembersOnly, "port-id: the project has no port %s; correct the ID, or remove the annotation",
				at.PortID)
		}
		b.Placements = []model.Placement{at}
		return vipLocation{}
	}
	if subnetID, networkID := b.ownVIPPlacement(); b.Outgoing != nil && subnetID+networkID == "" {
		at.SubnetID = b.Outgoing.VIPSubnetID
		b.Placements = []model.Placement{at}
		return vipLocation{b.Outgoing.VIPNetworkID, b.seen.Subnets[at.SubnetID]}
	}
	subnet, err := b.vipSubnet(&at, backends)
	if err != nil {
		b.limit(model.MembersOnly, "%w", err)
		return vipLocation{}
	}
	vip := vipLocation{cmp.Or(at.NetworkID, subnet.NetworkID), subnet}
	b.Placements = []model.Placement{at}
	prefer := func(variant string) {
		b.Placements[0].Variant = variant
		b.Placements = slices.Insert(b.Placements, 0, at)
	}
	if b.Exposure.DualStack() {
		at.SecondSubnetID = b.subnetOfFamily(vip.networkID, b.Families()[1], netip.Addr{}).ID
		if at.SecondSubnetID != "" {
			prefer("single-stack")
		}
	}
	// A load balancer that was published by its own address gets that back if it is still free.
	if last := b.Record; last.Exists() && !last.Guest && last.FloatingIPID == "" && !at.Address.IsValid() {
		if i := slices.IndexFunc(last.Addresses, subnet.CIDR.Contains); i >= 0 {
			at.Address = last.Addresses[i]
			prefer("new address")
		}
	}
	return vip
}

func (b builder) checkOffer(setting, noun, asked string, offers model.Listing[octavia.Offer]) {
	if asked == "" || !offers.Read {
		return
	}
	var names []string
	for _, offer := range offers.Items {
		if offer.Enabled {
			names = append(names, cmp.Or(offer.ID, offer.Name))
		}
	}
	if !slices.Contains(names, asked) {
		b.limit(model.MembersOnly, "%s: Octavia has no %s %q; this cloud offers %s", setting, noun, asked,
			cmp.Or(strings.Join(names, ", "), "none"))
	}
}

// vipSubnet fills in the network and the subnet. It returns zero when Octavia is left to pick
// an IPv4 subnet that has room.
func (b builder) vipSubnet(at *model.Placement, backends []model.Backend) (subnet neutron.Subnet, err error) {
	levels, family := b.vipLevels(), b.Families()[0]
	networkLevel := slices.IndexFunc(levels, func(level config.LoadBalancerClass) bool { return level.NetworkID != "" })
	subnetLevel := slices.IndexFunc(levels, func(level config.LoadBalancerClass) bool { return level.SubnetID != "" })
	network := ""
	if networkLevel >= 0 {
		network, at.NetworkID = levels[networkLevel].NetworkID, levels[networkLevel].NetworkID
	}
	if subnetLevel >= 0 {
		subnet = b.seen.Subnets[levels[subnetLevel].SubnetID]
		// Of a subnet and a network that contradict each other, the stronger source wins.
		switch {
		case network != "" && network != subnet.NetworkID && networkLevel < subnetLevel:
			subnet = neutron.Subnet{}
		case subnet.ID == "":
			return subnet, b.missingSubnet(levels[subnetLevel].SubnetID)
		case networkLevel == subnetLevel && network != subnet.NetworkID:
			return subnet, fmt.Errorf("subnet-id %s is not on network-id %s; remove network-id, "+
				"since the subnet is enough",
				subnet.ID, network)
		case model.FamilyOf(subnet.CIDR.Addr()) != family:
			network, subnet = subnet.NetworkID, neutron.Subnet{}
		}
	}
	switch {
	case subnet.ID != "":
	case network == "":
		if subnet = b.seen.Subnets[commonestSubnet(backends)]; subnet.ID == "" {
			return subnet, errors.New("no Node's address is on a port of its server, so the subnet is unknown; " +
				"set subnet-id")
		}
	case b.seen.Networks[network].ID == "":
		return subnet, fmt.Errorf("network-id: the project cannot see a network %s; %s",
			network, b.correctID("network-id", network))
	case family == v1.IPv4Protocol && network == at.NetworkID && !b.Exposure.DualStack():
		return subnet, nil
	default:
		if subnet = b.subnetOfFamily(network, family, at.Address); subnet.ID == "" {
			return subnet, fmt.Errorf("network %s has no %s subnet that the project can see; "+
				"change spec.ipFamilies, or name another network with network-id", network, family)
		}
	}
	at.SubnetID = subnet.ID
	if at.NetworkID != "" && subnetLevel != networkLevel {
		at.NetworkID = subnet.NetworkID
	}
	return subnet, nil
}

func commonestSubnet(backends []model.Backend) (commonest string) {
	counts := map[string]int{}
	for _, backend := range backends {
		if id := backend.SubnetID; id != "" {
			if counts[id]++; counts[id] > counts[commonest] {
				commonest = id
			}
		}
	}
	return commonest
}

// missingSubnet explains the common case: most clouds hide the subnets of an external network.
func (b builder) missingSubnet(id string) error {
	if network := b.externalNetwork(withSubnet(id)); network.ID != "" {
		return fmt.Errorf("subnet-id: subnet %s of external network %s is hidden from the project; "+
			"use floating-subnet-id for a floating IP from it, or network-id for an address on that network",
			id, network.ID)
	}
	return fmt.Errorf("subnet-id: the project cannot see a subnet %s; %s", id, b.correctID("subnet-id", id))
}

// subnetOfFamily prefers the subnet that holds the address, then one of the Nodes'. It is zero if there is none.
func (b builder) subnetOfFamily(networkID string, family v1.IPFamily, address netip.Addr) (found neutron.Subnet) {
	for _, subnet := range b.seen.Networks[networkID].Subnets {
		_, inUse := b.seen.Subnets[subnet.ID]
		if model.FamilyOf(subnet.CIDR.Addr()) == family &&
			(found.ID == "" || subnet.CIDR.Contains(address) || inUse && !found.CIDR.Contains(address)) {
			found = subnet
		}
	}
	return found
}
