package neutron

import (
	"context"
	"slices"
	"strings"
)

// GatewayNetworks returns the IDs of the external networks that routers join a network to.
func (c *Client) GatewayNetworks(ctx context.Context, networkID string) ([]string, error) {
	type router struct {
		Standard
		Gateway struct {
			NetworkID string `json:"network_id"`
		} `json:"external_gateway_info"`
	}
	all, err := newSearch[router](Filter{}).run(ctx, c, routers())
	if err != nil {
		return nil, err
	}
	gatewayOf, ids := map[string]string{}, []string{}
	for _, r := range all {
		if r.Gateway.NetworkID != "" {
			gatewayOf[r.ID], ids = r.Gateway.NetworkID, append(ids, r.ID)
		}
	}
	ports, err := c.ListPorts(ctx, PortFilter{DeviceIDs: ids, NetworkID: networkID})
	var found []string
	for _, port := range ports {
		if !strings.HasSuffix(port.DeviceOwner, "router_gateway") {
			found = append(found, gatewayOf[port.DeviceID])
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(found))), err
}
