package neutron

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/openstack"
)

// Port is a network interface.
type Port struct {
	Standard
	Name           string    `json:"name"`
	NetworkID      string    `json:"network_id"`
	DeviceID       string    `json:"device_id"`
	DeviceOwner    string    `json:"device_owner"`
	Status         string    `json:"status"`
	MAC            string    `json:"mac_address"`
	FixedIPs       []FixedIP `json:"fixed_ips"`
	SecurityGroups []string  `json:"security_groups"`
	// PortSecurity is nil on a cloud without that extension; see Secured.
	PortSecurity *bool         `json:"port_security_enabled"`
	AddressPairs []AddressPair `json:"allowed_address_pairs"`
	Trunk        *Trunk        `json:"trunk_details"`
}

// Secured reports whether security groups and address pairs apply to the port.
func (p Port) Secured() bool { return p.PortSecurity == nil || *p.PortSecurity }

// Addresses returns the port's fixed addresses.
func (p Port) Addresses() []netip.Addr {
	var addresses []netip.Addr
	for _, fixed := range p.FixedIPs {
		if ip, err := netip.ParseAddr(fixed.Address); err == nil {
			addresses = append(addresses, ip)
		}
	}
	return addresses
}

// Holds reports whether ip is one of the port's fixed addresses.
func (p Port) Holds(ip netip.Addr) bool {
	return slices.ContainsFunc(p.FixedIPs, func(fixed FixedIP) bool {
		parsed, err := netip.ParseAddr(fixed.Address)
		return err == nil && parsed == ip
	})
}

// FixedIP is an address of a port.
type FixedIP struct {
	SubnetID string `json:"subnet_id,omitempty"`
	Address  string `json:"ip_address,omitempty"`
}

// AddressPair lets a port send from a further address or CIDR.
type AddressPair struct {
	Address string `json:"ip_address"`
	MAC     string `json:"mac_address,omitempty"`
}

// Trunk lists the subports of a parent port.
type Trunk struct {
	ID       string    `json:"trunk_id"`
	Subports []Subport `json:"sub_ports"`
}

// Subport is a port that reaches a server through a trunk.
type Subport struct {
	PortID string `json:"port_id"`
}

// PortFilter narrows a list of ports.
type PortFilter struct {
	Filter
	DeviceIDs []string
	NetworkID string
	Address   string
	// SecurityGroupIDs matches a port that has any of them.
	SecurityGroupIDs []string
}

// ListPorts returns the ports that match.
func (c *Client) ListPorts(ctx context.Context, f PortFilter) ([]Port, error) {
	s := newSearch[Port](f.Filter)
	s.oneOf("device_id", f.DeviceIDs, func(p Port) string { return p.DeviceID })
	s.equal("network_id", f.NetworkID, func(p Port) string { return p.NetworkID })
	s.anyOf("security_groups", f.SecurityGroupIDs, func(p Port) []string { return p.SecurityGroups })
	if f.Address != "" {
		s.where("fixed_ips", "ip_address="+f.Address, func(p Port) bool {
			return slices.ContainsFunc(p.FixedIPs, func(ip FixedIP) bool { return ip.Address == f.Address })
		})
	}
	return s.run(ctx, c, Ports())
}

// ListPortsHolding returns the ports, on any network, that hold one of the addresses.
func (c *Client) ListPortsHolding(ctx context.Context, addresses []netip.Addr) ([]Port, error) {
	var found []Port
	// These values are longer than the IDs that valuesPerRequest is sized for.
	for some := range slices.Chunk(addresses, valuesPerRequest/2) {
		request := Ports().request("list", http.MethodGet)
		request.Query = url.Values{}
		for _, address := range some {
			request.Query.Add("fixed_ips", "ip_address="+address.String())
		}
		ports, err := openstack.ListWhere(ctx, c.api, request, "ports", func(p Port) bool {
			return slices.ContainsFunc(some, p.Holds) &&
				!slices.ContainsFunc(found, func(seen Port) bool { return seen.ID == p.ID })
		})
		if err != nil {
			return nil, err
		}
		found = append(found, ports...)
	}
	return found, nil
}

// ListPortsTagged returns the project's ports that have a tag with the prefix. Neutron has no such
// filter, so every port is listed, and only its ID, tags and fixed addresses are read.
func (c *Client) ListPortsTagged(ctx context.Context, prefix string) ([]Port, error) {
	login, err := c.api.Identity(ctx)
	if err != nil {
		return nil, err
	}
	request := Ports().request("list", http.MethodGet)
	request.Query = url.Values{"project_id": {login.ProjectID}, "fields": {"id", "tags", "fixed_ips"}}
	return openstack.ListWhere(ctx, c.api, request, "ports", func(p Port) bool {
		return slices.ContainsFunc(p.Tags, func(tag string) bool { return strings.HasPrefix(tag, prefix) })
	})
}

// GetPort reads one port.
func (c *Client) GetPort(ctx context.Context, id string) (Port, error) {
	return get[Port](ctx, c, Ports(), id)
}

// NewPort describes a port to create. With nil SecurityGroups it gets the project's default group.
type NewPort struct {
	Name           string    `json:"name,omitempty"`
	Description    string    `json:"description,omitempty"`
	NetworkID      string    `json:"network_id"`
	FixedIPs       []FixedIP `json:"fixed_ips,omitempty"`
	SecurityGroups []string  `json:"security_groups,omitzero"`
}

// CreatePort makes a port.
func (c *Client) CreatePort(ctx context.Context, port NewPort) (Port, error) {
	return create[Port](ctx, c, Ports(), port)
}

// PortChange replaces each list that is not nil.
type PortChange struct {
	SecurityGroups []string      `json:"security_groups,omitzero"`
	AddressPairs   []AddressPair `json:"allowed_address_pairs,omitzero"`
}

// UpdatePort fails as Stale if the port has changed since it was read at that revision.
func (c *Client) UpdatePort(ctx context.Context, id string, revision int, change PortChange) (Port, error) {
	return update[Port](ctx, c, Ports(), id, revision, change)
}

// DeletePort deletes a port, even one that a server uses.
func (c *Client) DeletePort(ctx context.Context, id string) error { return c.remove(ctx, Ports(), id) }
