package routes

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// tagsPerListing bounds how long new routes wait while the ports of inherited ones are tagged.
const tagsPerListing = 100

// ListRoutes returns only routes that are ours, each named by its next hop. The framework
// deletes those marked as blackholes and creates what it does not find. So a route that needs
// a new next hop or lacks its address pair is left out, and CreateRoute repairs it in place.
//
// It is the framework's only periodic call, so it also brings the claims on ports up to date.
func (r *Routes) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	o, err := r.observe(ctx)
	if err != nil {
		return nil, err
	}
	r.forgetRemoved(o.router)
	ours, err := r.ours(ctx, o, o.router.Routes, holderAge)
	if err != nil {
		return nil, err
	}

	var listed []*cloudprovider.Route
	var claims []claim
	for _, route := range o.router.Routes {
		if !ours[route] {
			r.reportOverlap(o, route)
			continue
		}
		entry := &cloudprovider.Route{Name: route.NextHop.String(), DestinationCIDR: route.Destination.String()}
		node := o.target(route)
		if node != nil {
			for _, port := range o.portsHolding(node, route.NextHop) {
				claims = append(claims, claim{port, route.Destination})
			}
		}
		switch r.judge(o, ours, route, node) {
		case inSync:
			entry.TargetNode = types.NodeName(node.Name)
		case unwanted:
			entry.Blackhole = true
		case needsRepair:
			continue
		}
		listed = append(listed, entry)
	}
	r.loadClaims(ctx, o)
	r.claim(ctx, o, claims, tagsPerListing)
	r.release(ctx, o)
	return listed, nil
}

// target returns the Node whose pod range the route is for, or nil. If several have that range, it is
// the one that the route leads to.
func (o *observed) target(route neutron.Route) *v1.Node {
	nodes := o.byRange[route.Destination]
	if len(nodes) == 1 {
		return nodes[0]
	}
	for _, node := range nodes {
		if slices.Contains(internalIPs(node), route.NextHop) {
			return node
		}
	}
	return nil
}

type verdict int

const (
	inSync verdict = iota
	needsRepair
	unwanted
)

func (r *Routes) judge(o *observed, ours map[neutron.Route]bool, route neutron.Route, node *v1.Node) verdict {
	if node == nil || o.leadsElsewhere(route, node) {
		return unwanted
	}
	hop, found := r.nextHop(o, node, route.Destination)
	lacks := func(port neutron.Port) bool { return o.has(pairExtension) && lacksPair(port, route) }
	switch {
	case !found:
		// A Node that reports no address just now is no reason to cut off its pods.
		return inSync
	case hop == route.NextHop && slices.ContainsFunc(o.ports[node.Name], lacks):
		return needsRepair
	case hop == route.NextHop:
		return inSync
	case ours[neutron.Route{Destination: route.Destination, NextHop: hop}]:
		return unwanted
	}
	return needsRepair
}

// leadsElsewhere reports whether the next hop is known not to be the Node, as when the range was another's.
func (o *observed) leadsElsewhere(route neutron.Route, node *v1.Node) bool {
	return len(o.ports[node.Name]) > 0 && len(o.portsHolding(node, route.NextHop)) == 0 &&
		!slices.Contains(internalIPs(node), route.NextHop)
}

// reportOverlap warns the Nodes whose traffic someone else's route may take. A wider route,
// such as a default one, loses to ours and does no harm.
func (r *Routes) reportOverlap(o *observed, foreign neutron.Route) {
	if !r.inRange(foreign.Destination) {
		return
	}
	for bits := range foreign.Destination.Bits() + 1 {
		podRange, _ := foreign.Destination.Addr().Prefix(bits)
		for _, node := range o.byRange[podRange] {
			r.events.Warn(node, reasonOverlap,
				"Router %s sends %s, in this Node's pod range %s, to %s, which is not a Node of this cluster. "+
					"That route is left alone: remove it, or give clusters that share a router separate ranges",
				r.routerID, foreign.Destination, podRange, foreign.NextHop)
		}
	}
}
