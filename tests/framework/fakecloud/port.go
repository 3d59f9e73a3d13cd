package fakecloud

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Port is a Neutron port.
type Port struct {
	Meta
	Name                string        `json:"name"`
	NetworkID           string        `json:"network_id"`
	MACAddress          string        `json:"mac_address"`
	AdminStateUp        bool          `json:"admin_state_up"`
	Status              string        `json:"status"`
	DeviceID            string        `json:"device_id"`
	DeviceOwner         string        `json:"device_owner"`
	FixedIPs            []FixedIP     `json:"fixed_ips"`
	AllowedAddressPairs []AddressPair `json:"allowed_address_pairs"`
	SecurityGroups      []string      `json:"security_groups"`
	PortSecurityEnabled bool          `json:"port_security_enabled"`
	TrunkDetails        *TrunkDetails `json:"trunk_details,omitempty"`

	// madeByNova says that the port goes when it leaves its server.
	madeByNova bool
}

// FixedIP is an address of a port.
type FixedIP struct {
	SubnetID  string `json:"subnet_id"`
	IPAddress string `json:"ip_address"`
}

// AddressPair is an extra address or range that a port may send from.
type AddressPair struct {
	IPAddress  string `json:"ip_address"`
	MACAddress string `json:"mac_address"`
}

func ports() neutronKind[Port] {
	return neutronKind[Port]{
		path: "ports", singular: "port", title: "Port", table: func(s *State) *Table[Port] { return &s.Ports },
		filters: map[string]func(*Port, []string) bool{"fixed_ips": func(port *Port, values []string) bool {
			return slices.ContainsFunc(port.FixedIPs, func(fixed FixedIP) bool {
				return passes(values, "ip_address=", fixed.IPAddress) && passes(values, "subnet_id=", fixed.SubnetID)
			})
		}},
	}
}

// passes reports whether the filter values either say nothing about the key or allow the value.
func passes(values []string, key, value string) bool {
	return slices.Contains(values, key+value) ||
		!slices.ContainsFunc(values, func(v string) bool { return strings.HasPrefix(v, key) })
}

func portRoutes() []route {
	return slices.Concat(ports().routes(), trunkRoutes(), []route{
		on("POST ports", http.StatusCreated, (*call).createPort),
		on("PUT ports/*", http.StatusOK, ports().change((*call).updatePort)),
		on("DELETE ports/*", http.StatusNoContent, ports().change(func(r *call, port *Port) error {
			if port.DeviceOwner == routerInterface {
				return neutronError(http.StatusConflict, "ServicePortInUse", "Port %s cannot be deleted directly "+
					"via the port API: has device owner %s.", port.ID, port.DeviceOwner)
			}
			r.removePort(port)
			return nil
		})),
	})
}

const portAttributes = "name description admin_state_up device_id device_owner fixed_ips allowed_address_pairs " +
	"security_groups port_security_enabled binding:vnic_type"

// newPort returns a port that has no address yet and is not stored.
func (c *Cloud) newPort(project, networkID string) *Port {
	random := c.random.Uint32()
	port := &Port{
		Meta: c.newMeta(c.newID(), project), NetworkID: networkID, AdminStateUp: true, Status: statusDown,
		MACAddress:          fmt.Sprintf("fa:16:3e:%02x:%02x:%02x", random>>16&0xff, random>>8&0xff, random&0xff),
		AllowedAddressPairs: []AddressPair{}, SecurityGroups: []string{}, PortSecurityEnabled: true,
	}
	port.RevisionNumber = 1
	if network := c.state.Networks.Get(networkID); network != nil {
		port.PortSecurityEnabled = network.PortSecurityEnabled
	}
	return port
}

// addPort completes the port's addresses and stores it. Nil addresses mean one of each family.
func (c *Cloud) addPort(port *Port) error {
	if err := c.checkNeutronQuota(Ports, c.state.Ports.oneMore(port.ProjectID)); err != nil {
		return err
	}
	if port.FixedIPs == nil {
		port.FixedIPs = []FixedIP{}
		seen := map[int]bool{}
		for _, id := range c.state.Networks.mustGet(port.NetworkID).Subnets {
			if family := c.state.Subnets.mustGet(id).IPVersion; !seen[family] {
				seen[family], port.FixedIPs = true, append(port.FixedIPs, FixedIP{SubnetID: id})
			}
		}
	}
	if err := c.completeAddresses(port, nil); err != nil {
		return err
	}
	c.markTaken(port.FixedIPs, true)
	c.state.Ports.add(c.now, port.ID, port.ProjectID, port)
	return nil
}

func (c *Cloud) completeAddresses(port *Port, held []FixedIP) error {
	for i, fixed := range port.FixedIPs {
		subnet := cmp.Or(c.state.Subnets.Get(fixed.SubnetID), c.subnetHolding(port.NetworkID, fixed.IPAddress))
		if subnet == nil || subnet.NetworkID != port.NetworkID {
			return invalid("Invalid input for operation: Failed to create port on network %s, "+
				"because fixed_ips included invalid subnet %s.", port.NetworkID, fixed.SubnetID)
		}
		if fixed.SubnetID = subnet.ID; !slices.Contains(held, fixed) {
			var err error
			if fixed.IPAddress, err = subnet.free(fixed.IPAddress); err != nil {
				return err
			}
		}
		port.FixedIPs[i] = fixed
	}
	return nil
}

func (r *call) createPort() (any, error) {
	port := r.newPort(r.who.projectID, "")
	given, err := r.decode("port", port, portAttributes+" network_id mac_address project_id tenant_id tags")
	if err != nil {
		return nil, err
	}
	// Neutron accepts tags here, and keeps them only in a bulk create.
	port.Tags = []string{}
	network, err := networks().find(r, port.NetworkID)
	if err != nil {
		return nil, err
	}
	if !given.has("port_security_enabled") {
		port.PortSecurityEnabled = network.PortSecurityEnabled
	}
	if !given.has("security_groups") {
		r.useDefaultGroup(port)
	}
	if err := r.checkPort(port); err != nil {
		return nil, err
	}
	return object{"port": port}, r.addPort(port)
}

func (c *Cloud) useDefaultGroup(port *Port) {
	group := c.state.SecurityGroups.Find(func(g *SecurityGroup) bool {
		return g.ProjectID == port.ProjectID && g.Name == defaultGroupName
	})
	if port.PortSecurityEnabled && group != nil {
		port.SecurityGroups = []string{group.ID}
	}
}

func (r *call) updatePort(port *Port) error {
	edited := *deepCopy(port)
	given, err := r.decode("port", &edited, portAttributes)
	if err != nil {
		return err
	}
	checked := edited
	if !given.has("security_groups") {
		checked.SecurityGroups = nil
	}
	if err := r.checkPort(&checked); err != nil {
		return err
	}
	if err := r.completeAddresses(&edited, port.FixedIPs); err != nil {
		return err
	}
	r.markTaken(port.FixedIPs, false)
	r.markTaken(edited.FixedIPs, true)
	*port = edited
	r.revise(&port.Meta)
	r.refreshServer(port.DeviceID)
	return nil
}

// checkPort validates groups and address pairs, and fills in the pairs' MAC addresses.
func (r *call) checkPort(port *Port) error {
	for i, id := range port.SecurityGroups {
		if slices.Contains(port.SecurityGroups[:i], id) {
			return invalid("Invalid input for security_groups. Reason: Duplicate items in the list: '%s'.", id)
		}
		if _, err := securityGroups().find(r, id); err != nil {
			return err
		}
	}
	if err := r.checkStatefulness(port.SecurityGroups); err != nil {
		return err
	}
	if !port.PortSecurityEnabled && len(port.SecurityGroups) > 0 {
		return neutronError(http.StatusBadRequest, "PortSecurityAndIPRequiredForSecurityGroups",
			"Port security must be enabled and port must have an IP address in order to use security groups.")
	}
	pairs := port.AllowedAddressPairs
	if !port.PortSecurityEnabled && len(pairs) > 0 {
		return neutronError(http.StatusConflict, "AddressPairAndPortSecurityRequired",
			"Port Security must be enabled in order to have allowed address pairs on a port.")
	}
	if r.options.exceeds(AddressPairs, func() int { return len(pairs) }) {
		return neutronError(http.StatusBadRequest, "AllowedAddressPairExhausted",
			"The number of allowed address pair exceeds the maximum %d.", r.options.limit(AddressPairs))
	}
	for i := range pairs {
		pairs[i].MACAddress = cmp.Or(pairs[i].MACAddress, port.MACAddress)
		if _, err := parseRange(pairs[i].IPAddress); err != nil {
			return err
		}
		if slices.Contains(pairs[:i], pairs[i]) {
			return neutronError(http.StatusBadRequest, "DuplicateAddressPairInRequest", "Request contains duplicate "+
				"address pair: mac_address %s ip_address %s.", pairs[i].MACAddress, pairs[i].IPAddress)
		}
	}
	return nil
}

// parseRange reads a CIDR, or an address as a range of one.
func parseRange(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, invalid("Invalid input: '%s' is not a valid IP subnet.", text)
	}
	return prefix, nil
}

func (c *Cloud) removePort(port *Port) {
	for _, ip := range c.state.FloatingIPs.Where(func(ip *FloatingIP) bool { return string(ip.PortID) == port.ID }) {
		c.unbind(ip)
	}
	c.markTaken(port.FixedIPs, false)
	c.state.Ports.remove(c.now, port.ID)
	c.refreshServer(port.DeviceID)
}
