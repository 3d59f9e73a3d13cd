package fakecloud

import (
	"net/http"
	"slices"
)

// FloatingIP is a public address.
type FloatingIP struct {
	Meta
	Address   string   `json:"floating_ip_address"`
	NetworkID string   `json:"floating_network_id"`
	RouterID  Nullable `json:"router_id"`
	PortID    Nullable `json:"port_id"`
	FixedIP   Nullable `json:"fixed_ip_address"`
	Status    string   `json:"status"`
	// QoSPolicyID is lost in any update that does not repeat it.
	QoSPolicyID Nullable `json:"qos_policy_id,omitempty"`
	// SubnetID can be asked for, but Neutron never shows it.
	SubnetID string `json:"-"`
}

type floatingIPRequest struct {
	NetworkID   string `json:"floating_network_id"`
	SubnetID    string `json:"subnet_id"`
	Address     string `json:"floating_ip_address"`
	PortID      string `json:"port_id"`
	FixedIP     string `json:"fixed_ip_address"`
	Description string `json:"description"`
	QoSPolicyID string `json:"qos_policy_id"`
}

func floatingIPRoutes() []route {
	ips := neutronKind[FloatingIP]{
		path: "floatingips", singular: "floatingip", title: "Floating IP",
		table: func(s *State) *Table[FloatingIP] { return &s.FloatingIPs },
	}
	return append(ips.routes(),
		on("POST floatingips", http.StatusCreated, (*call).createFloatingIP),
		on("PUT floatingips/*", http.StatusOK, ips.change((*call).updateFloatingIP)),
		on("DELETE floatingips/*", http.StatusNoContent, ips.change(func(r *call, ip *FloatingIP) error {
			r.unbind(ip)
			r.markTaken([]FixedIP{{ip.SubnetID, ip.Address}}, false)
			r.state.FloatingIPs.remove(r.now, ip.ID)
			return nil
		})))
}

// AddFloatingIP reserves a public address for the demo project, bound to the port if one is given.
func (c *Cloud) AddFloatingIP(description, portID string) FloatingIP {
	defer c.lock()()
	r := &call{Cloud: c, who: c.accounts[0]}
	return *deepCopy(
		must(r.addFloatingIP(floatingIPRequest{NetworkID: PublicNetworkID, PortID: portID, Description: description})))
}

func (r *call) createFloatingIP() (any, error) {
	var wanted floatingIPRequest
	allowed := "floating_network_id subnet_id floating_ip_address port_id fixed_ip_address description project_id " +
		"tenant_id dns_name dns_domain"
	if _, err := r.decode("floatingip", &wanted, allowed); err != nil {
		return nil, err
	}
	if wanted.Address != "" && !r.who.admin && !r.outside {
		return nil, neutronError(http.StatusForbidden, "PolicyNotAuthorized",
			"(rule:create_floatingip and rule:create_floatingip:floating_ip_address) is disallowed by policy")
	}
	ip, err := r.addFloatingIP(wanted)
	return object{"floatingip": ip}, err
}

func (r *call) addFloatingIP(wanted floatingIPRequest) (*FloatingIP, error) {
	network, err := networks().find(r, wanted.NetworkID)
	if err != nil {
		return nil, err
	}
	if !network.External {
		return nil, neutronError(http.StatusBadRequest, "BadRequest",
			"Bad floatingip request: Network %s is not a valid external network.", network.ID)
	}
	if err := r.checkNeutronQuota(FloatingIPs, r.state.FloatingIPs.oneMore(r.who.projectID)); err != nil {
		return nil, err
	}
	ip := &FloatingIP{Meta: r.newMeta(r.newID(), r.who.projectID), NetworkID: network.ID, Status: statusDown}
	ip.Description = wanted.Description
	err = invalid("Invalid input for operation: Failed to create port on network %s, "+
		"because fixed_ips included invalid subnet %s.", network.ID, wanted.SubnetID)
	for _, id := range network.Subnets {
		subnet := r.state.Subnets.mustGet(id)
		if err != nil && subnet.IPVersion == 4 && (wanted.SubnetID == "" || wanted.SubnetID == id) {
			ip.SubnetID = id
			ip.Address, err = subnet.free(wanted.Address)
		}
	}
	if err != nil {
		return nil, err
	}
	if wanted.PortID != "" {
		if err := r.bind(ip, wanted); err != nil {
			return nil, err
		}
	}
	r.markTaken([]FixedIP{{ip.SubnetID, ip.Address}}, true)
	r.state.FloatingIPs.add(r.now, ip.ID, ip.ProjectID, ip)
	r.refreshServerOfPort(string(ip.PortID))
	return ip, nil
}

func (r *call) updateFloatingIP(ip *FloatingIP) error {
	wanted := floatingIPRequest{Description: ip.Description}
	given, err := r.decode("floatingip", &wanted, "port_id fixed_ip_address description qos_policy_id")
	if err != nil {
		return err
	}
	previousPort := string(ip.PortID)
	switch {
	case wanted.PortID != "":
		if err := r.bind(ip, wanted); err != nil {
			return err
		}
	case given.has("port_id") || len(given) == 0:
		r.unbind(ip)
	}
	ip.Description, ip.QoSPolicyID = wanted.Description, Nullable(wanted.QoSPolicyID)
	r.revise(&ip.Meta)
	r.refreshServerOfPort(previousPort)
	r.refreshServerOfPort(wanted.PortID)
	return nil
}

// bind moves an address that is bound elsewhere without complaint, as Neutron does.
func (r *call) bind(ip *FloatingIP, wanted floatingIPRequest) error {
	port, err := ports().find(r, wanted.PortID)
	if err != nil {
		return err
	}
	candidates := slices.DeleteFunc(slices.Clone(port.FixedIPs), func(fixed FixedIP) bool {
		return r.state.Subnets.mustGet(fixed.SubnetID).IPVersion != 4 ||
			wanted.FixedIP != "" && wanted.FixedIP != fixed.IPAddress
	})
	if len(candidates) != 1 {
		return neutronError(http.StatusBadRequest, "BadRequest",
			"Bad floatingip request: Port %s must have exactly one matching fixed IPv4 address.", port.ID)
	}
	fixed := candidates[0]
	router := r.state.Routers.Find(func(router *Router) bool {
		return router.Gateway != nil && router.Gateway.NetworkID == ip.NetworkID &&
			slices.ContainsFunc(router.subnets, func(s *Subnet) bool { return s.ID == fixed.SubnetID })
	})
	if router == nil {
		return neutronError(http.StatusNotFound, "ExternalGatewayForFloatingIPNotFound",
			"External network %s is not reachable from subnet %s.  Therefore, cannot associate Port %s with a "+
				"Floating IP.", ip.NetworkID, fixed.SubnetID, port.ID)
	}
	rival := r.state.FloatingIPs.Find(func(other *FloatingIP) bool {
		return other.ID != ip.ID && other.NetworkID == ip.NetworkID && string(other.PortID) == port.ID &&
			string(other.FixedIP) == fixed.IPAddress
	})
	if rival != nil {
		return neutronError(http.StatusConflict, "FloatingIPPortAlreadyAssociated",
			"Cannot associate floating IP %s (%s) with port %s using fixed IP %s, as that fixed IP already has a "+
				"floating IP on external network %s.",
			ip.Address, ip.ID, port.ID, fixed.IPAddress, ip.NetworkID)
	}
	ip.PortID, ip.FixedIP, ip.RouterID, ip.Status = Nullable(port.ID), Nullable(fixed.IPAddress),
		Nullable(router.ID), statusActive
	return nil
}

func (c *Cloud) unbind(ip *FloatingIP) {
	portID := string(ip.PortID)
	ip.PortID, ip.FixedIP, ip.RouterID, ip.Status = "", "", "", statusDown
	c.refreshServerOfPort(portID)
}
