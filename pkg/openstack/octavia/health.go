package octavia

import (
	"context"
	"net/http"

	"github.com/moorline/moorline/pkg/openstack"
)

// Health is one object in the status tree of a load balancer. Each kind fills its own children.
type Health struct {
	ID              string `json:"id"`
	Name            string `json:"name"`
	Status          Status `json:"provisioning_status"`
	OperatingStatus string `json:"operating_status"`

	Listeners []Health `json:"listeners"`
	Pools     []Health `json:"pools"`
	Members   []Health `json:"members"`
	// Monitor is nil, or has no ID, for a pool without one.
	Monitor *Health `json:"health_monitor"`

	// Type is a monitor's; Address and Port are a member's.
	Type    string `json:"type"`
	Address string `json:"address"`
	Port    int    `json:"protocol_port"`
}

// Health reads the status of a load balancer and all of its children in one request.
func (c *Client) Health(ctx context.Context, id string) (Health, error) {
	type statuses struct {
		LoadBalancer Health `json:"loadbalancer"`
	}
	tree, err := openstack.Fetch[statuses](ctx, c.api,
		loadBalancers().request("status", http.MethodGet, id, "statuses"), "statuses")
	return tree.LoadBalancer, err
}
