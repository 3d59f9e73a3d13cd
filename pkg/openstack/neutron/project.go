package neutron

import (
	"context"
	"net/http"

	"github.com/moorline/moorline/pkg/openstack"
)

// Quotas returns the project's use of the quotas that Moorline draws on.
func (c *Client) Quotas(ctx context.Context) ([]openstack.Usage, error) {
	identity, err := c.api.Identity(ctx)
	if err != nil {
		return nil, err
	}
	type detail struct {
		Limit    int `json:"limit"`
		Used     int `json:"used"`
		Reserved int `json:"reserved"`
	}
	request := Resource{path: "quotas", op: "network_quota"}.request("get", http.MethodGet,
		identity.ProjectID, "details")
	details, err := openstack.Fetch[map[string]detail](ctx, c.api, request, "quota")
	var usage []openstack.Usage
	for _, quota := range []struct{ key, name string }{
		{"floatingip", "floating IPs"}, {"port", "ports"}, {"security_group", "security groups"},
		{"security_group_rule", "security group rules"},
	} {
		if d, ok := details[quota.key]; ok {
			usage = append(usage, openstack.Usage{Resource: quota.name, Used: d.Used + d.Reserved, Limit: d.Limit})
		}
	}
	return usage, err
}

// GatewayNetwork returns the ID of the external network that a router leads to, or "" for none.
func (c *Client) GatewayNetwork(ctx context.Context, routerID string) (string, error) {
	type router struct {
		Gateway struct {
			NetworkID string `json:"network_id"`
		} `json:"external_gateway_info"`
	}
	found, err := get[router](ctx, c, routers(), routerID)
	return found.Gateway.NetworkID, err
}
