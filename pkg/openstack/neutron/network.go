package neutron

import (
	"context"
	"net/netip"
)

// Network is a layer 2 network.
type Network struct {
	Standard
	Name     string `json:"name"`
	External bool   `json:"router:external"`
	// SubnetIDs also lists subnets that the project may not read.
	SubnetIDs []string `json:"subnets"`
}

// Subnet is an address range of a network.
type Subnet struct {
	Standard
	Name      string       `json:"name"`
	NetworkID string       `json:"network_id"`
	CIDR      netip.Prefix `json:"cidr"`
}

func networks() Resource { return Resource{"networks", "network", "networks", "network"} }
func subnets() Resource  { return Resource{"subnets", "subnet", "subnets", "subnet"} }

// NetworkFilter narrows a list of networks.
type NetworkFilter struct {
	Filter
	Name         string
	OnlyExternal bool
}

// ListNetworks returns the networks that match.
func (c *Client) ListNetworks(ctx context.Context, f NetworkFilter) ([]Network, error) {
	s := newSearch[Network](f.Filter)
	s.equal("name", f.Name, func(n Network) string { return n.Name })
	if f.OnlyExternal {
		s.where("router:external", "true", func(n Network) bool { return n.External })
	}
	return s.run(ctx, c, networks())
}

// SubnetFilter narrows a list of subnets.
type SubnetFilter struct {
	Filter
	NetworkID string
}

// ListSubnets returns the subnets that match.
func (c *Client) ListSubnets(ctx context.Context, f SubnetFilter) ([]Subnet, error) {
	s := newSearch[Subnet](f.Filter)
	s.equal("network_id", f.NetworkID, func(subnet Subnet) string { return subnet.NetworkID })
	return s.run(ctx, c, subnets())
}

// GetSubnet reads one subnet.
func (c *Client) GetSubnet(ctx context.Context, id string) (Subnet, error) {
	return get[Subnet](ctx, c, subnets(), id)
}
