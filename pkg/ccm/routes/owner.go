package routes

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// strangerAge is how long a next hop is taken to stay on someone else's port.
const strangerAge = time.Minute

// cluster is the Nodes as routes see them.
type cluster struct {
	nodes     []*v1.Node
	byRange   map[netip.Prefix]*v1.Node
	addresses map[netip.Addr]bool
}

func (r *Routes) cluster() cluster {
	nodes, _ := r.nodes.List(labels.Everything()) // A lister reads memory and cannot fail.
	c := cluster{nodes: nodes, byRange: map[netip.Prefix]*v1.Node{}, addresses: map[netip.Addr]bool{}}
	for _, node := range nodes {
		for _, text := range node.Spec.PodCIDRs {
			if podRange, err := netip.ParsePrefix(text); err == nil {
				c.byRange[podRange] = node
			}
		}
		for _, ip := range internalIPs(node) {
			c.addresses[ip] = true
		}
	}
	return c
}

// ours returns those of routes that we may remove. Routes carry no mark, so one is ours if it
// lies in the cluster's range and leads to one of our Nodes or to no port at all.
func (r *Routes) ours(ctx context.Context, c cluster, routes []neutron.Route) (map[neutron.Route]bool, error) {
	ours := map[neutron.Route]bool{}
	var doubtful []neutron.Route
	for _, route := range routes {
		_, stranger := r.strangers.Get(route.NextHop)
		switch {
		case !r.inRange(route.Destination):
		case c.addresses[route.NextHop] || r.known[route]:
			ours[route], r.known[route] = true, true
		case !stranger:
			doubtful = append(doubtful, route)
		}
	}
	if len(doubtful) == 0 {
		return ours, nil
	}

	holders, err := r.portsAtNextHops(ctx, doubtful)
	if err != nil {
		return nil, err
	}
	servers := map[string]bool{}
	for _, node := range c.nodes {
		servers[r.inventory.CachedID(node)] = true
	}
	delete(servers, "")
	for _, route := range doubtful {
		if slices.ContainsFunc(holders[route.NextHop],
			func(port neutron.Port) bool { return !servers[port.DeviceID] }) {
			r.strangers.Set(route.NextHop, struct{}{}, strangerAge)
		} else {
			ours[route] = true
		}
	}
	return ours, nil
}

// forgetRemoved keeps a route that someone puts back later from passing for ours.
func (r *Routes) forgetRemoved() {
	present := make(map[neutron.Route]bool, len(r.router.Routes))
	for _, route := range r.router.Routes {
		present[route] = true
	}
	maps.DeleteFunc(r.known, func(route neutron.Route, _ bool) bool { return !present[route] })
}

// portsAtNextHops asks Neutron, never a cache, which ports hold the next hops. Private ranges
// repeat, so ports on networks that the router does not touch are left out.
func (r *Routes) portsAtNextHops(ctx context.Context, routes []neutron.Route) (map[netip.Addr][]neutron.Port, error) {
	hops := make([]netip.Addr, len(routes))
	for index, route := range routes {
		hops[index] = route.NextHop
	}
	slices.SortFunc(hops, netip.Addr.Compare)
	ports, err := r.neutron.ListPortsHolding(ctx, slices.Compact(hops))
	var interfaces []neutron.Port
	if err == nil && len(ports) > 0 {
		interfaces, err = r.neutron.ListPorts(ctx, neutron.PortFilter{DeviceIDs: []string{r.routerID}})
	}
	if err != nil {
		return nil, fmt.Errorf("looking for the ports of next hops: %w", err)
	}

	holders := map[netip.Addr][]neutron.Port{}
	for _, port := range ports {
		connected := slices.ContainsFunc(interfaces, func(own neutron.Port) bool {
			return own.NetworkID == port.NetworkID
		})
		// The interfaces of another project's router are hidden, and then any port may be the one.
		if !connected && len(interfaces) > 0 {
			continue
		}
		for _, fixed := range port.FixedIPs {
			if ip, err := netip.ParseAddr(fixed.Address); err == nil {
				holders[ip] = append(holders[ip], port)
			}
		}
	}
	return holders, nil
}
