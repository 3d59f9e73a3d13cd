package neutron

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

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

// Holds reports whether ip is one of the port's fixed addresses.
func (p Port) Holds(ip netip.Addr) bool {
	return slices.ContainsFunc(p.FixedIPs, func(fixed FixedIP) bool {
		parsed, err := netip.ParseAddr(fixed.Address)
		return err == nil && parsed == ip
	})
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
