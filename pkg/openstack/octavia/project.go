package octavia

import (
	"context"
	"net/http"

	"github.com/moorline/moorline/pkg/openstack"
)

// Providers names the providers that the cloud has enabled.
func (c *Client) Providers(ctx context.Context) ([]string, error) {
	type provider struct {
		Name string `json:"name"`
	}
	request := collection{path: "lbaas/providers", op: "loadbalancer_provider"}.request("list", http.MethodGet)
	providers, err := openstack.Fetch[[]provider](ctx, c.api, request, "providers")
	var names []string
	for _, p := range providers {
		names = append(names, p.Name)
	}
	return names, err
}

// Offer is a flavor or an availability zone. A zone has no ID.
type Offer struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Enabled bool   `json:"enabled"`
}

// Flavors lists the cloud's load balancer flavors. It needs API version 2.6.
func (c *Client) Flavors(ctx context.Context) ([]Offer, error) {
	request := collection{path: "lbaas/flavors", op: "loadbalancer_flavor"}.request("list", http.MethodGet)
	return openstack.List[Offer](ctx, c.api, request, "flavors")
}

// Zones lists Octavia's availability zones. It needs API version 2.14.
func (c *Client) Zones(ctx context.Context) ([]Offer, error) {
	request := collection{path: "lbaas/availabilityzones", op: "loadbalancer_zone"}.request("list", http.MethodGet)
	return openstack.Fetch[[]Offer](ctx, c.api, request, "availability_zones")
}

// Quotas returns the project's use of its quotas. Octavia gives only the limits, so what has
// one is counted.
func (c *Client) Quotas(ctx context.Context) ([]openstack.Usage, error) {
	identity, err := c.api.Identity(ctx)
	if err != nil {
		return nil, err
	}
	limits, err := get[map[string]*int](ctx, c,
		collection{path: "lbaas/quotas", key: "quota", op: "loadbalancer_quota"}, identity.ProjectID)
	if err != nil {
		return nil, err
	}
	balancers, err := c.LoadBalancers(ctx, Filter{})
	if err != nil {
		return nil, err
	}
	allPools, err := c.Pools(ctx, "")
	if err != nil {
		return nil, err
	}
	var listenerCount, memberCount, monitorCount int
	for _, lb := range balancers {
		listenerCount += len(lb.Listeners)
	}
	for _, pool := range allPools {
		memberCount += len(pool.Members)
		if pool.MonitorID != "" {
			monitorCount++
		}
	}
	usage := func(key, name string, used int) openstack.Usage {
		if limit := limits[key]; limit != nil {
			return openstack.Usage{Resource: name, Used: used, Limit: *limit}
		}
		return openstack.Usage{Resource: name, Used: used, Limit: -1}
	}
	return []openstack.Usage{
		usage("load_balancer", "load balancers", len(balancers)), usage("listener", "listeners", listenerCount),
		usage("pool", "pools", len(allPools)), usage("member", "members", memberCount),
		usage("health_monitor", "health monitors", monitorCount),
	}, nil
}
