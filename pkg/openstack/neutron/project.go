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
