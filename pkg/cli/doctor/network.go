package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// topology is what the project can see of the network.
type topology struct {
	client   *neutron.Client
	networks []neutron.Network
	subnets  []neutron.Subnet
}

func checkNetworks(ctx context.Context, named func(string) check, cloud *openstack.Client, cfg *config.Config) {
	t := topology{client: neutron.New(cloud)}
	var err error
	if t.networks, err = t.client.ListNetworks(ctx,
		neutron.NetworkFilter{}); named("subnets").failed("networks", err) {
		return
	}
	if t.subnets, err = t.client.ListSubnets(ctx, neutron.SubnetFilter{}); named("subnets").failed("subnets", err) {
		return
	}
	for _, name := range slices.Concat(cfg.Networking.PublicNetworkNames, cfg.Networking.InternalNetworkNames) {
		if !slices.ContainsFunc(t.networks, func(n neutron.Network) bool { return n.Name == name }) {
			named("subnets").add(Warning, "Give one name a line, as `openstack network list` shows it.",
				"[Networking] names the network %q, which the project does not see", name)
		}
	}
	if lb := cfg.LoadBalancer; lb.Enabled {
		t.checkPlacement(named("subnets"), "[LoadBalancer]", lb.LoadBalancerClass)
		if lb.SubnetID == "" && lb.NetworkID == "" {
			named("subnets").ok("load balancers go on the Nodes' subnet")
		}
		if !lb.Internal {
			external := t.checkExternal(named("external network"), "[LoadBalancer]", lb.LoadBalancerClass)
			t.checkGateway(ctx, named("router"), lb.SubnetID, external)
		}
		for _, name := range slices.Sorted(maps.Keys(cfg.LoadBalancerClasses)) {
			class, header := cfg.LoadBalancerClasses[name], fmt.Sprintf("[LoadBalancerClass %q]", name)
			t.checkPlacement(named("subnets"), header, class)
			if class.FloatingNetworkID != "" || class.FloatingSubnetID != "" {
				class.FloatingNetworkID = cmp.Or(class.FloatingNetworkID, lb.FloatingNetworkID)
				t.checkExternal(named("external network"), header, class)
			}
		}
		t.checkNodeGroup(ctx, named("security group"), lb.NodeSecurityGroup)
	}
	t.checkRouter(ctx, named("router"), cfg.Route.RouterID)
}

func (t topology) network(id string) (neutron.Network, bool) {
	i := slices.IndexFunc(t.networks, func(n neutron.Network) bool { return n.ID == id })
	if i < 0 {
		return neutron.Network{}, false
	}
	return t.networks[i], true
}

func (t topology) subnet(id string) (neutron.Subnet, bool) {
	i := slices.IndexFunc(t.subnets, func(s neutron.Subnet) bool { return s.ID == id })
	if i < 0 {
		return neutron.Subnet{}, false
	}
	return t.subnets[i], true
}

// subnetFix knows the two usual mistakes: a name, or a network's ID, where a subnet's ID belongs.
func (t topology) subnetFix(given string) string {
	for _, s := range t.subnets {
		if s.Name == given || s.NetworkID == given {
			return fmt.Sprintf("Write a subnet's ID, such as %s for %s.", s.ID, s.Name)
		}
	}
	return "Take the ID from `openstack subnet list`."
}

func (t topology) checkPlacement(c check, header string, class config.LoadBalancerClass) {
	for _, setting := range []struct{ key, id string }{
		{"subnet-id", class.SubnetID}, {"member-subnet-id", class.MemberSubnetID},
	} {
		switch subnet, found := t.subnet(setting.id); {
		case setting.id == "":
		case !found:
			c.add(Error, t.subnetFix(setting.id), "%s %s: the project sees no subnet %q",
				header, setting.key, setting.id)
		case setting.key == "subnet-id" && class.NetworkID != "" && subnet.NetworkID != class.NetworkID:
			c.add(Error, "Remove network-id: the subnet is enough.",
				"%s subnet-id is not on the network in network-id", header)
		default:
			c.ok("%s %s is %s (%s)", header, setting.key, subnet.Name, subnet.CIDR)
		}
	}
	if network, found := t.network(class.NetworkID); found {
		c.ok("%s network-id is %s", header, network.Name)
	} else if class.NetworkID != "" {
		c.add(Error, "Take the ID from `openstack network list`.", "%s network-id: the project sees no network %q",
			header, class.NetworkID)
	}
}

// checkExternal returns the external network if there is no doubt which is used.
func (t topology) checkExternal(c check, header string, class config.LoadBalancerClass) (id string) {
	var choices []string
	external := slices.DeleteFunc(slices.Clone(t.networks), func(n neutron.Network) bool { return !n.External })
	for _, n := range external {
		choices = append(choices, fmt.Sprintf("%s (%s)", n.ID, n.Name))
	}
	fix := "Set floating-network-id to one of: " + strings.Join(choices, ", ") + "."
	chosen, found := t.network(class.FloatingNetworkID)
	switch {
	case len(external) == 0:
		c.add(Error, "Set [LoadBalancer] internal-lb=true, or ask the cloud's operator for one.",
			"the project sees no external network, so Services get no public address")
		return ""
	case class.FloatingNetworkID == "" && len(external) > 1:
		c.add(Warning, fix, "%s floating-network-id is not set, and there are %d external networks",
			header, len(external))
		return ""
	case class.FloatingNetworkID == "":
		chosen = external[0]
	case !found || !chosen.External:
		c.add(Error, fix, "%s floating-network-id: %q is not the ID of an external network",
			header, class.FloatingNetworkID)
		return ""
	}
	if class.FloatingSubnetID != "" && !slices.Contains(chosen.SubnetIDs, class.FloatingSubnetID) {
		c.add(Error, "Remove it, or write one of: "+strings.Join(chosen.SubnetIDs, ", ")+".",
			"%s floating-subnet-id is not a subnet of %s", header, chosen.Name)
	} else {
		c.ok("%s takes floating IPs from %s", header, chosen.Name)
	}
	return chosen.ID
}

// checkGateway looks for the router without which Neutron binds no floating IP.
func (t topology) checkGateway(ctx context.Context, c check, subnetID, externalID string) {
	subnet, found := t.subnet(subnetID)
	if !found || externalID == "" || !subnet.CIDR.Addr().Is4() {
		return
	}
	ports, err := t.client.ListPorts(ctx, neutron.PortFilter{NetworkID: subnet.NetworkID})
	if c.failed("the routers of "+subnet.Name, err) {
		return
	}
	for _, port := range ports {
		onSubnet := slices.ContainsFunc(port.FixedIPs, func(ip neutron.FixedIP) bool {
			return ip.SubnetID == subnet.ID
		})
		isInterface := strings.HasPrefix(port.DeviceOwner, "network:router_interface") ||
			port.DeviceOwner == "network:ha_router_replicated_interface"
		if !onSubnet || !isInterface {
			continue
		}
		gateway, err := t.client.GatewayNetwork(ctx, port.DeviceID)
		if c.failed("router "+port.DeviceID, err) {
			return
		}
		if gateway == externalID {
			c.ok("router %s joins %s to the external network", port.DeviceID, subnet.Name)
			return
		}
	}
	c.add(Warning, "Add the subnet to a router whose gateway is on that network, "+
		"unless another project's router joins them.",
		"no router that the project sees joins %s to the external network, and floating IPs need one", subnet.Name)
}

func (t topology) checkRouter(ctx context.Context, c check, id string) {
	if id == "" {
		return
	}
	switch router, err := t.client.GetRouter(ctx, id); {
	case openstack.IsNotFound(err):
		c.add(Error, "Take the ID from `openstack router list`, or remove the key if the pod network needs no routes.",
			"[Route] router-id: the project sees no router %q", id)
	case !c.failed("[Route] router-id", err):
		c.ok("pod routes go on %s, which has %d", router.Name, len(router.Routes))
	}
}

func (t topology) checkNodeGroup(ctx context.Context, c check, id string) {
	if id == "" {
		return
	}
	switch group, err := t.client.GetSecurityGroup(ctx, id); {
	case openstack.IsNotFound(err):
		c.add(Error, "Take the ID from `openstack security group list`.",
			"[LoadBalancer] node-security-group: the project sees no group %q", id)
	case !c.failed("node-security-group", err):
		c.ok("node ports are opened in %s", group.Name)
	}
}
