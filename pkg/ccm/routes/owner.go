package routes

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// holderAge is how long a listing takes a next hop to stay on the same port. A write reads afresh.
const holderAge = time.Minute

// ours returns those of routes that we may remove. A route cannot carry a mark, so one is ours if it
// lies in the cluster's range and leads to one of our Nodes, to a port that we claimed for it, or to
// no port at all.
func (r *Routes) ours(
	ctx context.Context, o *observed, routes []neutron.Route, maxAge time.Duration,
) (map[neutron.Route]bool, error) {
	ours := map[neutron.Route]bool{}
	var others []neutron.Route
	for _, route := range routes {
		switch {
		case !r.inRange(route.Destination):
		case o.addresses[route.NextHop] || r.seen[route]:
			ours[route], r.seen[route] = true, true
		default:
			others = append(others, route)
		}
	}
	if len(others) == 0 {
		return ours, nil
	}

	holders, err := r.portsAtNextHops(ctx, others, maxAge)
	if err != nil {
		return nil, err
	}
	servers := map[string]bool{}
	for _, node := range o.nodes {
		servers[r.servers.CachedID(node)] = true
	}
	delete(servers, "")
	for _, route := range others {
		ours[route] = !slices.ContainsFunc(holders[route.NextHop], func(port neutron.Port) bool {
			return !servers[port.DeviceID] && !r.claims.has(port, o.tag(route.Destination))
		})
	}
	return ours, nil
}

// forgetRemoved keeps a route that someone adds again later from counting as ours.
func (r *Routes) forgetRemoved(router neutron.Router) {
	present := make(map[neutron.Route]bool, len(router.Routes))
	for _, route := range router.Routes {
		present[route] = true
	}
	maps.DeleteFunc(r.seen, func(route neutron.Route, _ bool) bool { return !present[route] })
}

// portsAtNextHops returns the ports that hold the next hops of routes. Private ranges repeat, so
// ports on networks that the router does not touch are left out.
func (r *Routes) portsAtNextHops(
	ctx context.Context, routes []neutron.Route, maxAge time.Duration,
) (map[netip.Addr][]neutron.Port, error) {
	hops := make([]netip.Addr, len(routes))
	for index, route := range routes {
		hops[index] = route.NextHop
	}
	holders, err := r.holders.GetAll(ctx, hops, maxAge)
	if err != nil || len(holders) == 0 {
		return nil, err
	}
	interfaces, err := r.interfaces.Get(ctx, maxAge)
	if err != nil || len(interfaces) == 0 {
		return holders, err // With the router's interfaces hidden, any port may be the one.
	}
	for hop, ports := range holders {
		holders[hop] = slices.DeleteFunc(slices.Clone(ports), func(port neutron.Port) bool {
			return !slices.ContainsFunc(interfaces, func(own neutron.Port) bool {
				return own.NetworkID == port.NetworkID
			})
		})
	}
	return holders, nil
}

func (r *Routes) readHolders(ctx context.Context, hops []netip.Addr) (map[netip.Addr][]neutron.Port, error) {
	ports, err := r.neutron.ListPortsHolding(ctx, hops)
	if err != nil {
		return nil, fmt.Errorf("looking for the ports of next hops: %w", err)
	}
	holders := map[netip.Addr][]neutron.Port{}
	for _, port := range ports {
		for _, ip := range port.Addresses() {
			holders[ip] = append(holders[ip], port)
		}
	}
	return holders, nil
}
