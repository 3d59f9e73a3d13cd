package fakecloud

import (
	"net/http"
	"net/netip"
	"slices"
)

// Net is a Neutron network.
type Net struct {
	Meta
	Name                string   `json:"name"`
	Status              string   `json:"status"`
	AdminStateUp        bool     `json:"admin_state_up"`
	External            bool     `json:"router:external"`
	Shared              bool     `json:"shared"`
	PortSecurityEnabled bool     `json:"port_security_enabled"`
	Subnets             []string `json:"subnets"`
}

// Subnet is a Neutron subnet.
type Subnet struct {
	Meta
	Name            string   `json:"name"`
	NetworkID       string   `json:"network_id"`
	IPVersion       int      `json:"ip_version"`
	CIDR            string   `json:"cidr"`
	GatewayIP       string   `json:"gateway_ip"`
	IPv6AddressMode Nullable `json:"ipv6_address_mode"`

	prefix netip.Prefix
	// last is where allocation goes on, so that a released address does not come back by luck.
	last  netip.Addr
	taken map[netip.Addr]bool
}

func networks() neutronKind[Net] {
	return neutronKind[Net]{path: "networks", singular: "network", title: "Network", table: func(s *State) *Table[Net] {
		return &s.Networks
	}}
}

func subnets() neutronKind[Subnet] {
	return neutronKind[Subnet]{
		path: "subnets", singular: "subnet", title: "Subnet",
		table: func(s *State) *Table[Subnet] { return &s.Subnets },
	}
}

func networkRoutes() []route {
	return slices.Concat(networks().routes(), subnets().routes(), []route{
		on("POST networks", http.StatusCreated, (*call).createNetwork),
		on("DELETE networks/*", http.StatusNoContent, networks().change((*call).deleteNetwork)),
		on("POST subnets", http.StatusCreated, (*call).createSubnet),
	})
}

// NetworkSpec describes a network for AddNetwork.
type NetworkSpec struct {
	Name string
	// CIDRs has one range for each subnet.
	CIDRs []string
	// External makes it a source of floating IPs. Any other is joined to the router, unless Isolated.
	External, Isolated bool
}

// AddNetwork adds a network that the demo project can use.
func (c *Cloud) AddNetwork(spec NetworkSpec) Net {
	defer c.lock()()
	network := c.addNetwork(c.newID(), ProjectID, spec.Name, spec.External)
	for _, cidr := range spec.CIDRs {
		subnet := c.addSubnet(network, c.newID(), spec.Name+"-"+cidr, netip.MustParsePrefix(cidr))
		if !spec.External && !spec.Isolated {
			c.joinRouter(c.state.Routers.mustGet(RouterID), subnet)
		}
	}
	return *deepCopy(network)
}

// AddSubnet adds a subnet to a network.
func (c *Cloud) AddSubnet(networkID, name, cidr string, tags ...string) Subnet {
	defer c.lock()()
	subnet := c.addSubnet(c.state.Networks.mustGet(networkID), c.newID(), name, netip.MustParsePrefix(cidr))
	subnet.Tags = orEmpty(tags)
	return *deepCopy(subnet)
}

func (c *Cloud) addNetwork(id, project, name string, external bool) *Net {
	seenBy := project
	if external {
		project, seenBy = serviceProjectID, everyone
	}
	return c.state.Networks.add(c.now, id, seenBy, &Net{
		Meta: c.newMeta(id, project), Name: name, Status: statusActive, AdminStateUp: true,
		External: external, PortSecurityEnabled: true, Subnets: []string{},
	})
}

func (c *Cloud) addSubnet(network *Net, id, name string, prefix netip.Prefix) *Subnet {
	gateway := prefix.Addr().Next()
	subnet := &Subnet{
		Meta: c.newMeta(id, network.ProjectID), Name: name, NetworkID: network.ID, IPVersion: ipVersion(gateway),
		CIDR: prefix.String(), GatewayIP: gateway.String(), prefix: prefix, last: gateway, taken: map[netip.Addr]bool{},
	}
	if gateway.Is6() {
		subnet.IPv6AddressMode = "dhcpv6-stateful"
	}
	network.Subnets = append(network.Subnets, id)
	return c.state.Subnets.add(c.now, id, c.state.Networks.byID[network.ID].project, subnet)
}

func ipVersion(address netip.Addr) int {
	if address.Is4() {
		return 4
	}
	return 6
}

// free returns the wanted address, or else the next unused one, without taking it.
func (s *Subnet) free(wanted string) (string, error) {
	if wanted != "" {
		address, err := netip.ParseAddr(wanted)
		if err != nil || !s.prefix.Contains(address) {
			return "", neutronError(http.StatusBadRequest, "InvalidIpForSubnet",
				"IP address %s is not a valid IP for the specified subnet.", wanted)
		}
		if s.taken[address] {
			return "", neutronError(http.StatusConflict, "IpAddressAlreadyAllocated",
				"IP address %s already allocated in subnet %s", wanted, s.ID)
		}
		return address.String(), nil
	}
	for range len(s.taken) + 1 {
		if s.last = s.last.Next(); !s.prefix.Contains(s.last.Next()) {
			s.last = s.prefix.Addr().Next().Next()
		}
		if !s.taken[s.last] {
			return s.last.String(), nil
		}
	}
	return "", neutronError(http.StatusConflict, "IpAddressGenerationFailure",
		"No more IP addresses available on network %s.", s.NetworkID)
}

func (s *Subnet) contains(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && s.prefix.Contains(address)
}

func (c *Cloud) markTaken(addresses []FixedIP, taken bool) {
	for _, fixed := range addresses {
		subnet, address := c.state.Subnets.Get(fixed.SubnetID), netip.MustParseAddr(fixed.IPAddress)
		if subnet != nil && taken {
			subnet.taken[address] = true
		} else if subnet != nil {
			delete(subnet.taken, address)
		}
	}
}

// subnetHolding finds the network's subnet for an address, or nil.
func (c *Cloud) subnetHolding(networkID, address string) *Subnet {
	return c.state.Subnets.Find(func(s *Subnet) bool { return s.NetworkID == networkID && s.contains(address) })
}

func (r *call) createNetwork() (any, error) {
	wanted := Net{PortSecurityEnabled: true}
	if _, err := r.decode("network", &wanted, "name description admin_state_up port_security_enabled"); err != nil {
		return nil, err
	}
	network := r.addNetwork(r.newID(), r.who.projectID, wanted.Name, false)
	network.Description, network.PortSecurityEnabled = wanted.Description, wanted.PortSecurityEnabled
	return object{"network": network}, nil
}

func (r *call) deleteNetwork(network *Net) error {
	if r.state.Ports.Find(func(p *Port) bool { return p.NetworkID == network.ID }) != nil {
		return neutronError(http.StatusConflict, "NetworkInUse", "Unable to complete operation on network %s. "+
			"There are one or more ports still in use on the network.", network.ID)
	}
	for _, id := range network.Subnets {
		r.state.Subnets.remove(r.now, id)
	}
	r.state.Networks.remove(r.now, network.ID)
	return nil
}

func (r *call) createSubnet() (any, error) {
	var wanted Subnet
	if _, err := r.decode("subnet", &wanted,
		"name description network_id cidr ip_version enable_dhcp ipv6_address_mode ipv6_ra_mode"); err != nil {
		return nil, err
	}
	network, err := networks().find(r, wanted.NetworkID)
	if err != nil {
		return nil, err
	}
	prefix, err := netip.ParsePrefix(wanted.CIDR)
	if err != nil {
		return nil, invalid("Invalid input for cidr. Reason: '%s' is not a valid IP subnet.", wanted.CIDR)
	}
	return object{"subnet": r.addSubnet(network, r.newID(), wanted.Name, prefix.Masked())}, nil
}
