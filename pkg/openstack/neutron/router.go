package neutron

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/moorline/moorline/pkg/openstack"
)

// Router joins subnets.
type Router struct {
	Standard
	Name   string  `json:"name"`
	Routes []Route `json:"routes"`
}

// Route is a static route of a router.
type Route struct {
	Destination netip.Prefix `json:"destination"`
	NextHop     netip.Addr   `json:"nexthop"`
}

func routers() Resource { return Resource{"routers", "router", "routers", "router"} }

// GetRouter reads one router.
func (c *Client) GetRouter(ctx context.Context, id string) (Router, error) {
	return get[Router](ctx, c, routers(), id)
}

// SetRoutes replaces all routes. It fails as Stale if the router has changed since it was read
// at that revision.
func (c *Client) SetRoutes(ctx context.Context, id string, revision int, routes []Route) (Router, error) {
	return update[Router](ctx, c, routers(), id, revision, openstack.Wrap("routes", append([]Route{}, routes...)))
}

// AddRoutes adds routes and leaves the others alone. It needs the extension extraroute-atomic.
func (c *Client) AddRoutes(ctx context.Context, id string, routes []Route) (Router, error) {
	return c.editRoutes(ctx, id, "add_extraroutes", routes)
}

// RemoveRoutes is the reverse of AddRoutes.
func (c *Client) RemoveRoutes(ctx context.Context, id string, routes []Route) (Router, error) {
	return c.editRoutes(ctx, id, "remove_extraroutes", routes)
}

func (c *Client) editRoutes(ctx context.Context, id, action string, routes []Route) (Router, error) {
	request := routers().request("update", http.MethodPut, id, action)
	request.Body = openstack.Wrap("router", openstack.Wrap("routes", routes))
	return openstack.Fetch[Router](ctx, c.api, request, "router")
}
