package neutron

import "context"

// FloatingIP is a public address.
type FloatingIP struct {
	Standard
	Address   string `json:"floating_ip_address"`
	NetworkID string `json:"floating_network_id"`
	// PortID and FixedAddress are empty while it is unbound.
	PortID       string `json:"port_id"`
	FixedAddress string `json:"fixed_ip_address"`
	Status       string `json:"status"`
	QoSPolicyID  string `json:"qos_policy_id"`
}

// FloatingIPFilter narrows a list of floating IPs.
type FloatingIPFilter struct {
	Filter
	PortIDs []string
	Address string
}

// ListFloatingIPs returns the floating IPs that match.
func (c *Client) ListFloatingIPs(ctx context.Context, f FloatingIPFilter) ([]FloatingIP, error) {
	s := newSearch[FloatingIP](f.Filter)
	s.oneOf("port_id", f.PortIDs, func(ip FloatingIP) string { return ip.PortID })
	s.equal("floating_ip_address", f.Address, func(ip FloatingIP) string { return ip.Address })
	return s.run(ctx, c, FloatingIPs())
}

// GetFloatingIP reads one floating IP.
func (c *Client) GetFloatingIP(ctx context.Context, id string) (FloatingIP, error) {
	return get[FloatingIP](ctx, c, FloatingIPs(), id)
}

// NewFloatingIP describes an address to allocate.
type NewFloatingIP struct {
	NetworkID    string `json:"floating_network_id"`
	SubnetID     string `json:"subnet_id,omitempty"`
	Address      string `json:"floating_ip_address,omitempty"`
	PortID       string `json:"port_id,omitempty"`
	FixedAddress string `json:"fixed_ip_address,omitempty"`
	Description  string `json:"description,omitempty"`
}

// CreateFloatingIP allocates an address.
func (c *Client) CreateFloatingIP(ctx context.Context, ip NewFloatingIP) (FloatingIP, error) {
	return create[FloatingIP](ctx, c, FloatingIPs(), ip)
}

// FloatingIPChange is a floating IP's whole binding, and a new description if that is not nil.
// The port is always sent, because Neutron may unbind on an update that leaves it out.
type FloatingIPChange struct {
	// PortID is empty to unbind.
	PortID       string
	FixedAddress string
	Description  *string
	// QoSPolicyID is the policy that the address has. Neutron drops one that an update leaves out.
	QoSPolicyID string
}

// UpdateFloatingIP fails as Stale if the address has changed since it was read at that revision.
func (c *Client) UpdateFloatingIP(
	ctx context.Context, id string, revision int, change FloatingIPChange,
) (FloatingIP, error) {
	body := struct {
		PortID       *string `json:"port_id"`
		FixedAddress string  `json:"fixed_ip_address,omitempty"`
		Description  *string `json:"description,omitempty"`
		QoSPolicyID  string  `json:"qos_policy_id,omitempty"`
	}{Description: change.Description, QoSPolicyID: change.QoSPolicyID}
	if change.PortID != "" {
		body.PortID, body.FixedAddress = &change.PortID, change.FixedAddress
	}
	return update[FloatingIP](ctx, c, FloatingIPs(), id, revision, body)
}

// DeleteFloatingIP releases an address for good.
func (c *Client) DeleteFloatingIP(ctx context.Context, id string) error {
	return c.remove(ctx, FloatingIPs(), id)
}
