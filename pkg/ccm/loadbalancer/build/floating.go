package build

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// floatingIP works out which floating IPs would do, and where a new one comes from.
func (b builder) floatingIP(vipNetworkID string) {
	f := &b.Floating
	f.Address, f.Misplaced, f.Unreachable = model.AskedFloatingIP(b.Settings), sets.New[string](), sets.New[string]()
	level, own := b.floatingLevel()
	if own {
		f.SubnetHash = ownership.Hash(level.FloatingSubnetID, level.FloatingSubnet, level.FloatingSubnetTags)
	}
	var asked []string
	for _, name := range []string{
		"class", "floating-network-id", "floating-subnet-id", "floating-subnet", "floating-subnet-tags",
	} {
		asked = append(asked, b.Object.Annotations["loadbalancer.openstack.org/"+name])
	}
	f.SourceHash = ownership.Hash(asked...)
	switch {
	case b.Settings.Internal:
	case !b.Settings.FloatingPlacementIsKnown():
		f.Err = errors.New("no floating IP is allocated until the setting for its network or subnet is valid")
	default:
		f.Err = b.floatingSource(vipNetworkID)
		for _, ip := range b.FloatingIPs {
			accepted := ip.ID == b.Record.FloatingIPID && f.SourceHash == b.Record.FloatingSource
			if !f.Address.IsValid() && !accepted && b.misplaced(ip) {
				f.Misplaced.Insert(ip.ID)
			}
			if b.unreachable(vipNetworkID, ip.NetworkID) {
				f.Unreachable.Insert(ip.ID)
			}
		}
		b.explainHiddenSubnet()
	}
	// Neither cloud-provider-openstack nor format 1 moved an address, so nobody expects to lose it.
	inherited := b.adopting() || b.Record.Format == 1
	if b.adopting() && b.Settings.Internal && len(b.FloatingIPs) > 0 || inherited && len(f.Misplaced) > 0 {
		b.retainAddress()
	}
}

// floatingLevel is the first of class, annotations and cloud.conf that says anything about
// the floating subnet. It alone then counts.
func (b builder) floatingLevel() (level config.LoadBalancerClass, own bool) {
	for _, level := range []config.LoadBalancerClass{b.Settings.Class, b.Settings.Annotated} {
		if level.FloatingSubnetID+level.FloatingSubnet+level.FloatingSubnetTags != "" {
			return level, true
		}
	}
	return b.config.LoadBalancer.LoadBalancerClass, false
}

func (b builder) namedFloatingNetwork() string {
	return cmp.Or(b.Settings.Class.FloatingNetworkID, b.Settings.Annotated.FloatingNetworkID)
}

func (b builder) externalNetwork(match func(model.Network) bool) model.Network {
	if i := slices.IndexFunc(b.seen.External.Items, match); i >= 0 {
		return b.seen.External.Items[i]
	}
	return model.Network{}
}

func withID(id string) func(model.Network) bool {
	return func(network model.Network) bool { return network.ID == id }
}

func withSubnet(id string) func(model.Network) bool {
	return func(network model.Network) bool { return slices.Contains(network.SubnetIDs, id) }
}

// mayHaveIPv4 counts a subnet that the project cannot see as one.
func mayHaveIPv4(network model.Network) bool {
	return len(network.Subnets) < len(network.SubnetIDs) ||
		slices.ContainsFunc(network.Subnets, func(subnet neutron.Subnet) bool { return subnet.CIDR.Addr().Is4() })
}

// unreachable needs proof: with no router in sight, the network may be somebody else's and routed.
func (b builder) unreachable(vipNetworkID, externalID string) bool {
	gateways := b.seen.Gateways[vipNetworkID]
	return len(gateways) > 0 && !slices.Contains(gateways, externalID)
}

// floatingSource fills in the network and the subnets. A failed search is an error: taken for
// "no network", it would publish the private address as a success.
func (b builder) floatingSource(vipNetworkID string) error {
	f, external, named := &b.Floating, b.seen.External, b.namedFloatingNetwork()
	level, _ := b.floatingLevel()
	id := named
	if id == "" && !b.Settings.Asks("floating-network-id") {
		id = b.config.LoadBalancer.FloatingNetworkID
	}
	if !external.Read {
		if id == "" || level.FloatingSubnetID == "" && level.FloatingSubnet+level.FloatingSubnetTags != "" {
			if external.Err != nil {
				b.notify(model.Warning("LoadBalancerExternalNetworkSearchFailed",
					"The external network could not be looked up; setting floating-network-id avoids the search"))
			}
			return cmp.Or(external.Err, errors.New("the external networks have not been read"))
		}
		return b.floatingSubnets(model.Network{Network: neutron.Network{Standard: neutron.Standard{ID: id}}})
	}
	if b.externalNetwork(withID(vipNetworkID)).ID != "" && !f.Address.IsValid() &&
		cmp.Or(named, vipNetworkID) == vipNetworkID {
		f.Skipped = model.Normal("LoadBalancerFloatingIPSkipped",
			"The load balancer is on external network %s, so its own address is published", vipNetworkID)
		return nil
	}
	network := b.externalNetwork(withID(id))
	if id == "" {
		var err error
		if network, err = b.detectExternalNetwork(vipNetworkID); err != nil {
			return err
		}
	}
	switch {
	case network.ID == "" && id != "":
		return fmt.Errorf("floating-network-id: the project cannot see an external network %s; %s",
			id, b.correctID("floating-network-id", id))
	case network.ID == "":
		f.Skipped = model.Warning("LoadBalancerForcedInternal", "The project sees no external network, "+
			"so the load balancer's own address is published; set floating-network-id")
		return nil
	case level.FloatingSubnetID != "" && !withSubnet(level.FloatingSubnetID)(network):
		return fmt.Errorf("floating-subnet-id: external network %s has no subnet %s; %s",
			network.ID, level.FloatingSubnetID, b.correctID("floating-subnet-id", level.FloatingSubnetID))
	case named != "" && b.unreachable(vipNetworkID, network.ID):
		return fmt.Errorf("floating-network-id: no router joins network %s to %s; "+
			"add one, or name the external network of its router", vipNetworkID, network.ID)
	case b.seen.FloatingQuotaFull:
		return errors.New("the project's quota of floating IPs is used up; release one, or ask for a higher quota")
	}
	return b.floatingSubnets(network)
}

// detectExternalNetwork narrows the choice by the floating subnet and by the routers. It returns zero
// if the project sees no external network.
func (b builder) detectExternalNetwork(vipNetworkID string) (model.Network, error) {
	level, _ := b.floatingLevel()
	networks := slices.DeleteFunc(slices.Clone(b.seen.External.Items), func(n model.Network) bool {
		return !mayHaveIPv4(n)
	})
	for _, fits := range []func(model.Network) bool{
		withSubnet(level.FloatingSubnetID),
		func(network model.Network) bool {
			return level.FloatingSubnet+level.FloatingSubnetTags != "" &&
				slices.ContainsFunc(network.Subnets, func(subnet neutron.Subnet) bool { return chooses(level, subnet) })
		},
		func(network model.Network) bool { return slices.Contains(b.seen.Gateways[vipNetworkID], network.ID) },
	} {
		if slices.ContainsFunc(networks, fits) {
			networks = slices.DeleteFunc(networks, func(network model.Network) bool { return !fits(network) })
		}
	}
	if len(networks) == 0 {
		return model.Network{}, nil
	}
	if len(networks) > 1 {
		return model.Network{}, fmt.Errorf("external networks %s and %s both fit; set floating-network-id",
			networks[0].ID, networks[1].ID)
	}
	return networks[0], nil
}

func (b builder) floatingSubnets(network model.Network) error {
	f := &b.Floating
	switch level, _ := b.floatingLevel(); {
	case level.FloatingSubnetID != "":
		f.SubnetIDs = []string{level.FloatingSubnetID}
	case !f.Address.IsValid() && level.FloatingSubnet+level.FloatingSubnetTags != "":
		for _, subnet := range network.Subnets {
			if subnet.CIDR.Addr().Is4() && chooses(level, subnet) {
				f.SubnetIDs = append(f.SubnetIDs, subnet.ID)
			}
		}
		if len(f.SubnetIDs) == 0 {
			return fmt.Errorf("no IPv4 subnet of network %s matches floating-subnet %q and floating-subnet-tags %q; "+
				"correct them or, if the cloud hides these subnets, use floating-subnet-id",
				network.ID, level.FloatingSubnet, level.FloatingSubnetTags)
		}
	}
	f.NetworkID = network.ID
	return nil
}

func chooses(level config.LoadBalancerClass, subnet neutron.Subnet) bool {
	if level.FloatingSubnetID != "" {
		return subnet.ID == level.FloatingSubnetID
	}
	filter, err := annotation.ParseSubnetFilter(level.FloatingSubnet, level.FloatingSubnetTags)
	return err == nil && filter.Matches(subnet.Name, subnet.Tags)
}

// misplaced reports whether the address is known to be from elsewhere than the Service itself
// names. A changed default in cloud.conf moves no address.
func (b builder) misplaced(ip neutron.FloatingIP) bool {
	if named := b.namedFloatingNetwork(); named != "" && named != ip.NetworkID {
		return true
	}
	level, own := b.floatingLevel()
	if !own {
		return false
	}
	if home := b.externalNetwork(withSubnet(level.FloatingSubnetID)); home.ID != "" && home.ID != ip.NetworkID {
		return true
	}
	visible := b.externalNetwork(withID(ip.NetworkID)).Subnets
	if subnet, known := subnetHolding(visible, ip); known {
		return !chooses(level, subnet)
	}
	return slices.ContainsFunc(visible, func(subnet neutron.Subnet) bool { return chooses(level, subnet) })
}

func subnetHolding(subnets []neutron.Subnet, ip neutron.FloatingIP) (neutron.Subnet, bool) {
	address, _ := netip.ParseAddr(ip.Address)
	for _, subnet := range subnets {
		if subnet.CIDR.Contains(address) {
			return subnet, true
		}
	}
	return neutron.Subnet{}, false
}

// explainHiddenSubnet covers the edit that moves nothing. Most clouds hide the subnets of an external
// network, so the address may well be from the subnet that the Service now names.
func (b builder) explainHiddenSubnet() {
	f := &b.Floating
	if b.Target == nil || b.Target.Floating == nil || b.Target.Floating.ID != b.Record.FloatingIPID {
		return
	}
	ip, asked := *b.Target.Floating, f.SubnetHash
	_, known := subnetHolding(b.externalNetwork(withID(ip.NetworkID)).Subnets, ip)
	if known && asked != "" && !f.Misplaced.Has(ip.ID) {
		return
	}
	if f.SubnetHash = b.Record.FloatingSubnet; asked != "" && asked != f.SubnetHash && !f.Address.IsValid() &&
		!f.Misplaced.Has(ip.ID) && b.Target.Claim.Owns {
		b.notify(model.Warning("LoadBalancerSettingFixed", "Floating IP %s stays, because the cloud does not show "+
			"whether it is from the subnet now asked for. To move, name an address with %s",
			ip.Address, annotation.FloatingIP))
	}
}
