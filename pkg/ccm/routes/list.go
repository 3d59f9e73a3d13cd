package routes

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// ListRoutes returns only routes that are ours, each named by its next hop. The framework
// deletes those marked as blackholes and creates what it does not find. So a route that needs
// a new next hop or lacks its address pair is left out, and CreateRoute mends it in place.
func (r *Routes) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readAt) > routerAge {
		if err := r.readRouter(ctx); err != nil {
			return nil, err
		}
	}
	r.forgetRemoved()
	c := r.cluster()
	ours, err := r.ours(ctx, c, r.router.Routes)
	if err != nil {
		return nil, err
	}
	ports, err := r.nodePorts(ctx, c.nodes, portAge)
	if err != nil {
		return nil, err
	}

	var listed []*cloudprovider.Route
	for _, route := range r.router.Routes {
		if !ours[route] {
			r.reportOverlap(c, route)
			continue
		}
		entry := &cloudprovider.Route{Name: route.NextHop.String(), DestinationCIDR: route.Destination.String()}
		node := c.byRange[route.Destination]
		switch judge(route, node, ours, ports) {
		case sound:
			entry.TargetNode = types.NodeName(node.Name)
		case unwanted:
			entry.Blackhole = true
		case mendable:
			continue
		}
		listed = append(listed, entry)
	}
	return listed, nil
}

type verdict int

const (
	sound verdict = iota
	mendable
	unwanted
)

// judge takes a route of ours and the Node, if any, whose pod range it is for.
func judge(route neutron.Route, node *v1.Node, ours map[neutron.Route]bool, ports map[string][]neutron.Port) verdict {
	if node == nil {
		return unwanted
	}
	hop, known := nextHop(node, route.Destination)
	switch {
	case !known:
		// A Node that reports no address just now is no reason to cut off its pods.
		return sound
	case hop == route.NextHop &&
		slices.ContainsFunc(ports[node.Name], func(p neutron.Port) bool { return lacksPair(p, route) }):
		return mendable
	case hop == route.NextHop:
		return sound
	case ours[neutron.Route{Destination: route.Destination, NextHop: hop}]:
		return unwanted
	}
	return mendable
}

// reportOverlap warns the Nodes whose traffic someone else's route may take. A wider route,
// such as a default one, loses to ours and does no harm.
func (r *Routes) reportOverlap(c cluster, foreign neutron.Route) {
	if !r.inRange(foreign.Destination) {
		return
	}
	for bits := range foreign.Destination.Bits() + 1 {
		podRange, _ := foreign.Destination.Addr().Prefix(bits)
		if node := c.byRange[podRange]; node != nil {
			r.events.Warn(node, reasonOverlap,
				"Router %s sends %s, in this Node's pod range %s, to %s, which is not a Node of this cluster. "+
					"That route is left alone: remove it, or give clusters that share a router separate ranges",
				r.routerID, foreign.Destination, podRange, foreign.NextHop)
		}
	}
}
