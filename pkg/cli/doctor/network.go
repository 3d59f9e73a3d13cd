package doctor

import (
	"context"
	"slices"

	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// topology is what the project can see of the network.
type topology struct {
	client   *neutron.Client
	networks []neutron.Network
	subnets  []neutron.Subnet
}

func checkNetworks(ctx context.Context, named func(string) check, s *installation.Installation, hasOctavia bool) {
	t, cfg := topology{client: neutron.New(s.Cloud())}, s.Manager.Config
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
	if hasOctavia {
		checkNewService(ctx, named, s, t)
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

// checkGateway looks for the router without which Neutron binds no floating IP.
func (t topology) checkGateway(ctx context.Context, c check, subnetID, externalID string) {
	subnet, found := t.subnet(subnetID)
	if !found || externalID == "" || !subnet.CIDR.Addr().Is4() {
		return
	}
	gateways, err := t.client.GatewayNetworks(ctx, subnet.NetworkID)
	if c.failed("the routers of "+subnet.Name, err) {
		return
	}
	if slices.Contains(gateways, externalID) {
		c.ok("a router joins %s to the external network", subnet.Name)
		return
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
