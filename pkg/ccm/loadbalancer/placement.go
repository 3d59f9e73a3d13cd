package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// vipLevels are the sources of the VIP's subnet and network, the strongest first.
func (p *pass) vipLevels() []config.LoadBalancerClass {
	if p.settings.Internal {
		return []config.LoadBalancerClass{p.settings.Annotated, p.settings.Class, p.config.LoadBalancerClass}
	}
	return []config.LoadBalancerClass{p.settings.Class, p.settings.Annotated, p.config.LoadBalancerClass}
}

// memberSubnet is zero when each Node is to be reached on its own subnet.
func (p *pass) memberSubnet(ctx context.Context) (subnet neutron.Subnet, explicit bool, err error) {
	s := p.settings
	named := cmp.Or(s.Annotated.MemberSubnetID, s.Class.MemberSubnetID, p.config.MemberSubnetID)
	id := cmp.Or(named, p.config.SubnetID, s.Annotated.SubnetID, s.Class.SubnetID)
	if id == "" {
		return subnet, false, nil
	}
	if subnet, err = p.subnets.get(ctx, id); err != nil || familyOf(subnet.CIDR.Addr()) != p.families()[0] {
		return neutron.Subnet{}, false, err
	}
	return subnet, named != "", nil
}

// place resolves where a new load balancer goes.
func (p *pass) place(ctx context.Context) error {
	s, at := p.settings, model.Placement{Provider: p.config.Provider, PortID: p.settings.PortID}
	if p.features.Flavors {
		at.FlavorID = s.FlavorID
	}
	if p.features.Zones {
		at.Zone = s.Zone
	}
	if family := p.families()[0]; s.LoadBalancerIP.IsValid() && familyOf(s.LoadBalancerIP) == family &&
		(s.Internal || family == v1.IPv6Protocol) {
		at.Address = s.LoadBalancerIP
	}
	p.want.Placement = at
	if at.PortID != "" {
		return nil
	}
	subnet, err := p.vipSubnet(ctx, &at)
	if err != nil {
		return err
	}
	plain := at
	if p.inputs.Exposure.DualStack {
		second, err := p.subnetOfFamily(ctx, cmp.Or(at.NetworkID, subnet.NetworkID), p.families()[1], netip.Addr{})
		if err != nil {
			return err
		}
		at.SecondSubnetID = second.ID
	}
	// A load balancer that was published by its own address gets that back if it is still free.
	if last := p.published; last.Recorded && !last.Guest && last.FloatingIPID == "" && !at.Address.IsValid() &&
		p.have.Target == nil {
		if i := slices.IndexFunc(last.Addresses, subnet.CIDR.Contains); i >= 0 {
			plain, at.Address = at, last.Addresses[i]
		}
	}
	p.want.Placement = at
	if plain != at {
		p.want.Fallback = &plain
	}
	return nil
}

// vipSubnet fills in the network and the subnet. It returns zero when Octavia is left to pick
// an IPv4 subnet that has room.
func (p *pass) vipSubnet(ctx context.Context, at *model.Placement) (subnet neutron.Subnet, err error) {
	levels, family := p.vipLevels(), p.families()[0]
	networkLevel := slices.IndexFunc(levels, func(level config.LoadBalancerClass) bool { return level.NetworkID != "" })
	subnetLevel := slices.IndexFunc(levels, func(level config.LoadBalancerClass) bool { return level.SubnetID != "" })
	network := ""
	if networkLevel >= 0 {
		network, at.NetworkID = levels[networkLevel].NetworkID, levels[networkLevel].NetworkID
	}
	if subnetLevel >= 0 {
		if subnet, err = p.subnets.get(ctx, levels[subnetLevel].SubnetID); err != nil {
			return subnet, err
		}
		// Of a subnet and a network that contradict each other, the stronger source wins.
		switch {
		case network != "" && network != subnet.NetworkID && networkLevel < subnetLevel:
			subnet = neutron.Subnet{}
		case familyOf(subnet.CIDR.Addr()) != family:
			network, subnet = subnet.NetworkID, neutron.Subnet{}
		}
	}
	switch {
	case subnet.ID != "":
	case network == "":
		i := slices.IndexFunc(p.inputs.Backends, func(backend model.Backend) bool { return backend.SubnetID != "" })
		if i < 0 {
			return subnet, errors.New("no Node's address is on a port of its server, so the subnet is unknown; " +
				"set subnet-id")
		}
		subnet, err = p.subnets.get(ctx, p.inputs.Backends[i].SubnetID)
	case family == v1.IPv4Protocol && network == at.NetworkID && !p.inputs.Exposure.DualStack:
		return subnet, nil
	default:
		if subnet, err = p.subnetOfFamily(ctx, network, family, at.Address); err == nil && subnet.ID == "" {
			err = fmt.Errorf("network %s has no %s subnet", network, family)
		}
	}
	at.SubnetID = subnet.ID
	if at.NetworkID != "" && (subnetLevel < 0 || subnetLevel != networkLevel) {
		at.NetworkID = subnet.NetworkID
	}
	return subnet, err
}

// subnetOfFamily prefers the subnet that holds the address, and is zero if there is none.
func (p *pass) subnetOfFamily(
	ctx context.Context, networkID string, family v1.IPFamily, address netip.Addr,
) (neutron.Subnet, error) {
	subnets, err := p.subnets.ofNetwork(ctx, networkID)
	var found neutron.Subnet
	for _, subnet := range subnets {
		if familyOf(subnet.CIDR.Addr()) == family && (found.ID == "" || subnet.CIDR.Contains(address)) {
			found = subnet
		}
	}
	return found, err
}

// floatingLevel is the first of class, annotations and configuration that says anything about
// the floating subnet. It alone then counts.
func (p *pass) floatingLevel() (level config.LoadBalancerClass, fromService bool) {
	for _, level := range []config.LoadBalancerClass{p.settings.Class, p.settings.Annotated} {
		if level.FloatingSubnetID+level.FloatingSubnet+level.FloatingSubnetTags != "" {
			return level, true
		}
	}
	return p.config.LoadBalancerClass, false
}

// placeFloatingIP resolves where a new floating IP comes from. A failed lookup is an error:
// taken for "no network", it would publish the private address as a success.
func (p *pass) placeFloatingIP(ctx context.Context) (err error) {
	network := cmp.Or(p.settings.Class.FloatingNetworkID, p.settings.Annotated.FloatingNetworkID)
	if network == "" && !p.settings.Asks("floating-network-id") {
		network = p.config.FloatingNetworkID
	}
	level, _ := p.floatingLevel()
	if network == "" {
		if network, err = p.detectExternalNetwork(ctx, level.FloatingSubnetID); err != nil {
			p.notify(model.Warning("LoadBalancerExternalNetworkSearchFailed",
				"The external network could not be looked up; setting floating-network-id avoids the search"))
			return err
		}
	}
	floating := &p.want.Floating
	floating.NetworkID, floating.SubnetIDs = network, nil
	if level.FloatingSubnetID != "" {
		floating.SubnetIDs = []string{level.FloatingSubnetID}
		return nil
	}
	if network == "" || floating.Address.IsValid() || level.FloatingSubnet+level.FloatingSubnetTags == "" {
		return nil
	}
	filter, err := annotation.ParseSubnetFilter(level.FloatingSubnet, level.FloatingSubnetTags)
	if err != nil {
		return err
	}
	subnets, err := p.subnets.ofNetwork(ctx, network)
	for _, subnet := range subnets {
		if subnet.CIDR.Addr().Is4() && filter.Matches(subnet.Name, subnet.Tags) {
			floating.SubnetIDs = append(floating.SubnetIDs, subnet.ID)
		}
	}
	if err == nil && len(floating.SubnetIDs) == 0 {
		err = fmt.Errorf("no IPv4 subnet of network %s matches floating-subnet %q and floating-subnet-tags %q",
			network, level.FloatingSubnet, level.FloatingSubnetTags)
	}
	return err
}

// detectExternalNetwork takes the network of the given subnet, or else the first that has an
// IPv4 subnet or one that the project cannot see.
func (p *pass) detectExternalNetwork(ctx context.Context, subnetID string) (string, error) {
	networks, err := p.neutron.ListNetworks(ctx, neutron.NetworkFilter{OnlyExternal: true})
	if err != nil {
		return "", err
	}
	if i := slices.IndexFunc(networks,
		func(network neutron.Network) bool { return slices.Contains(network.SubnetIDs, subnetID) }); i >= 0 {
		return networks[i].ID, nil
	}
	for _, network := range networks {
		visible, err := p.subnets.ofNetwork(ctx, network.ID)
		if err != nil {
			return "", err
		}
		if len(visible) < len(network.SubnetIDs) ||
			slices.ContainsFunc(visible, func(subnet neutron.Subnet) bool { return subnet.CIDR.Addr().Is4() }) {
			return network.ID, nil
		}
	}
	return "", nil
}
