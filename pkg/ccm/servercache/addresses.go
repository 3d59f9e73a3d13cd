package servercache

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// Address is an IP address of a server.
type Address struct {
	IP netip.Addr
	// Network is the name of the network of the port that it belongs or is bound to.
	Network  string
	Floating bool
	// OnActivePort is set for a fixed address of an ACTIVE port that is not a trunk subport.
	OnActivePort bool
}

// sharedPortsAge lets a read of interfaces use a list of ports that another caller has just made.
const sharedPortsAge = time.Second

// interfaces are one server's ports and floating IPs. They are cached as one value, so that a slow
// list of the one cannot expire the other.
type interfaces struct {
	ports       []neutron.Port
	floatingIPs []neutron.FloatingIP
	// floatingIPsHidden is set when Neutron has no floating IPs, or does not show them to the project.
	floatingIPsHidden bool
}

// Addresses returns a server's addresses, port by port. They come from Neutron, because Nova
// does not count a new port or floating IP as a change to the server. Nova's list supplies
// only what Neutron hides from the project.
//
// If that takes a request, the same one covers the servers that next names.
func (c *Cache) Addresses(
	ctx context.Context, server Server, maxAge time.Duration, next func() []string,
) ([]Address, error) {
	all, err := c.interfaces.GetAhead(ctx, server.ID, maxAge, next)
	if err != nil {
		return nil, err
	}
	ports := c.selected(all.ports)
	tagged := slices.ContainsFunc(ports, c.tagged)
	if all.floatingIPsHidden && server.hasFloatingIP() || !tagged && len(server.addressesNotOn(all.ports)) > 0 {
		if server, err = c.servers.lookUp(ctx, server.ID, maxAge); err != nil {
			return nil, err
		}
	}

	var addresses []Address
	for _, port := range ports {
		network, err := c.networkName(ctx, server, port)
		if err != nil {
			return nil, err
		}
		for _, fixed := range port.FixedIPs {
			if ip, err := netip.ParseAddr(fixed.Address); err == nil {
				active := port.Status == "ACTIVE" && port.DeviceID == server.ID
				addresses = append(addresses, Address{IP: ip, Network: network, OnActivePort: active})
			}
		}
		for _, ip := range all.floatingOn(port, server) {
			addresses = append(addresses, Address{IP: ip, Network: network, Floating: true})
		}
	}
	if !tagged {
		addresses = append(addresses, server.addressesNotOn(all.ports)...)
	}
	return addresses, nil
}

func (s Server) hasFloatingIP() bool {
	return slices.ContainsFunc(s.addresses, func(address novaAddress) bool { return address.Floating })
}

// addressesNotOn returns the addresses that Nova lists and none of ports has. Their ports were
// detached since, or belong to another project.
func (s Server) addressesNotOn(ports []neutron.Port) []Address {
	var addresses []Address
	for _, address := range s.addresses {
		if !slices.ContainsFunc(ports, address.isOn) {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses
}

func (a novaAddress) isOn(port neutron.Port) bool {
	return a.mac == port.MAC || port.Holds(a.IP)
}

func (i interfaces) floatingOn(port neutron.Port, server Server) []netip.Addr {
	var ips []netip.Addr
	for _, bound := range i.floatingIPs {
		if ip, err := netip.ParseAddr(bound.Address); err == nil && bound.PortID == port.ID {
			ips = append(ips, ip)
		}
	}
	for _, address := range server.addresses {
		if i.floatingIPsHidden && address.Floating && address.isOn(port) {
			ips = append(ips, address.IP)
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return ips
}

func (c *Cache) networkName(ctx context.Context, server Server, port neutron.Port) (string, error) {
	// Nova's list is matched by address, because a subport often has the MAC of its parent. Two
	// networks can have the same address, and then only Neutron knows which is the port's.
	var names []string
	for _, address := range server.addresses {
		if port.Holds(address.IP) && !slices.Contains(names, address.Network) {
			names = append(names, address.Network)
		}
	}
	switch {
	case len(names) == 1:
		return names[0], nil
	case len(port.FixedIPs) == 0:
		return "", nil
	}
	return c.networkNames.Get(ctx, port.NetworkID, retention)
}

func (c *Cache) readNetworkNames(ctx context.Context, ids []string) (map[string]string, error) {
	networks, err := c.neutron.ListNetworks(ctx, neutron.NetworkFilter{Filter: neutron.Filter{IDs: ids}})
	if err != nil && !hidden(err) {
		return nil, err
	}
	names := map[string]string{}
	for _, network := range networks {
		names[network.ID] = network.Name
	}
	return names, nil
}

func (c *Cache) readInterfaces(ctx context.Context, serverIDs []string) (map[string]interfaces, error) {
	ports, err := c.ports.GetAll(ctx, serverIDs, sharedPortsAge)
	if err != nil {
		return nil, err
	}
	portIDs, serverOf := []string{}, map[string]string{}
	for _, server := range serverIDs {
		for _, port := range ports[server] {
			portIDs, serverOf[port.ID] = append(portIDs, port.ID), server
		}
	}
	bound, err := c.neutron.ListFloatingIPs(ctx, neutron.FloatingIPFilter{PortIDs: portIDs})
	if err != nil && !hidden(err) {
		return nil, err
	}
	floatingIPs := map[string][]neutron.FloatingIP{}
	for _, ip := range bound {
		floatingIPs[serverOf[ip.PortID]] = append(floatingIPs[serverOf[ip.PortID]], ip)
	}
	byServer := make(map[string]interfaces, len(serverIDs))
	for _, server := range serverIDs {
		byServer[server] = interfaces{ports[server], floatingIPs[server], err != nil}
	}
	return byServer, nil
}
