package servercache

import (
	"context"
	"net/netip"
	"slices"
	"sync"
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

// floatingIPs are those bound to one server's ports.
type floatingIPs struct {
	bound []neutron.FloatingIP
	// unlisted is set when Neutron has no floating IPs, or does not show them to the project.
	unlisted bool
}

// Addresses returns a server's addresses, port by port. They come from Neutron, because Nova
// does not count a new port or floating IP as a change to the server. Nova's list supplies
// only what Neutron hides from the project.
//
// If that takes a request, the same one covers the servers that companions names. It may be nil.
func (inv *Cache) Addresses(
	ctx context.Context, server Server, maxAge time.Duration, companions func() []string,
) ([]Address, error) {
	if companions != nil {
		companions = sync.OnceValue(companions)
	}
	if err := inv.ports.load(ctx, []string{server.ID}, maxAge, companions); err != nil {
		return nil, err
	}
	if err := inv.floating.load(ctx, []string{server.ID}, maxAge, companions); err != nil {
		return nil, err
	}
	all, floating := inv.ports.peek(server.ID), inv.floating.peek(server.ID)
	ports := inv.considered(all)
	tagged := slices.ContainsFunc(ports, inv.tagged)
	if floating.unlisted && server.hasFloatingIP() || !tagged && len(server.beyond(all)) > 0 {
		var err error
		if server, err = inv.servers.confirm(ctx, server.ID, maxAge); err != nil {
			return nil, err
		}
	}

	var addresses []Address
	for _, port := range ports {
		network, err := inv.networkName(ctx, server, port)
		if err != nil {
			return nil, err
		}
		for _, fixed := range port.FixedIPs {
			if ip, err := netip.ParseAddr(fixed.Address); err == nil {
				active := port.Status == "ACTIVE" && port.DeviceID == server.ID
				addresses = append(addresses, Address{IP: ip, Network: network, OnActivePort: active})
			}
		}
		for _, ip := range floating.on(port, server) {
			addresses = append(addresses, Address{IP: ip, Network: network, Floating: true})
		}
	}
	if !tagged {
		addresses = append(addresses, server.beyond(all)...)
	}
	return addresses, nil
}

func (s Server) hasFloatingIP() bool {
	return slices.ContainsFunc(s.addresses, func(address novaAddress) bool { return address.Floating })
}

// beyond returns the addresses that Nova lists on interfaces other than ports. Those have
// been detached since, or belong to another project.
func (s Server) beyond(ports []neutron.Port) []Address {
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

func (f floatingIPs) on(port neutron.Port, server Server) []netip.Addr {
	var ips []netip.Addr
	for _, bound := range f.bound {
		if ip, err := netip.ParseAddr(bound.Address); err == nil && bound.PortID == port.ID {
			ips = append(ips, ip)
		}
	}
	for _, address := range server.addresses {
		if f.unlisted && address.Floating && address.isOn(port) {
			ips = append(ips, address.IP)
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return ips
}

func (inv *Cache) networkName(ctx context.Context, server Server, port neutron.Port) (string, error) {
	// By address, not by MAC: a subport often has the MAC of its parent.
	index := slices.IndexFunc(server.addresses, func(address novaAddress) bool { return port.Holds(address.IP) })
	switch {
	case index >= 0:
		return server.addresses[index].Network, nil
	case len(port.FixedIPs) == 0:
		return "", nil
	}
	return inv.networkNames.one(ctx, port.NetworkID, retention)
}

func (inv *Cache) fetchNetworkNames(ctx context.Context, ids []string) (map[string]string, error) {
	networks, err := inv.neutron.ListNetworks(ctx, neutron.NetworkFilter{Filter: neutron.Filter{IDs: ids}})
	if err != nil && !hidden(err) {
		return nil, err
	}
	names := map[string]string{}
	for _, network := range networks {
		names[network.ID] = network.Name
	}
	return names, nil
}

func (inv *Cache) fetchFloatingIPs(ctx context.Context, serverIDs []string) (map[string]floatingIPs, error) {
	if err := inv.ports.load(ctx, serverIDs, retention, nil); err != nil {
		return nil, err
	}
	portIDs, serverOf := []string{}, map[string]string{}
	for _, server := range serverIDs {
		for _, port := range inv.ports.peek(server) {
			portIDs, serverOf[port.ID] = append(portIDs, port.ID), server
		}
	}
	bound, err := inv.neutron.ListFloatingIPs(ctx, neutron.FloatingIPFilter{PortIDs: portIDs})
	if err != nil && !hidden(err) {
		return nil, err
	}
	byServer := map[string]floatingIPs{}
	for _, server := range serverIDs {
		byServer[server] = floatingIPs{unlisted: err != nil}
	}
	for _, ip := range bound {
		server := serverOf[ip.PortID]
		byServer[server] = floatingIPs{bound: append(byServer[server].bound, ip)}
	}
	return byServer, nil
}
