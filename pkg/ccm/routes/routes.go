// Package routes keeps a route to each Node's pod ranges on a Neutron router, and lets each
// Node's port send from those ranges.
package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/moorline/moorline/pkg/batch"
	"github.com/moorline/moorline/pkg/ccm/nodeevent"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	// routerAge bounds how long an outside change to the routes goes unnoticed. The framework
	// asks every ten seconds.
	routerAge = 55 * time.Second
	// mergeWindow is ample for the calls that the framework starts together.
	mergeWindow = 200 * time.Millisecond
)

// Reasons of the Events raised on Nodes.
const (
	reasonLimit   = "RouteLimitReached"
	reasonOverlap = "RouteOverlap"
)

// Options are the parts that Routes is made of.
type Options struct {
	Client    *openstack.Client
	Inventory *servercache.Cache
	RouterID  string
	// ClusterCIDRs bound the routes that may be changed.
	ClusterCIDRs []netip.Prefix
	Nodes        corelisters.NodeLister
	Recorder     record.EventRecorder
	// ClusterID returns the UID of the Service default/kubernetes, which marks the ports of our routes.
	ClusterID func(context.Context) (string, error)
}

// Routes implements cloudprovider.Routes.
type Routes struct {
	neutron   *neutron.Client
	inventory *servercache.Cache
	routerID  string
	ranges    []netip.Prefix
	nodes     corelisters.NodeLister
	events    *nodeevent.Recorder
	changes   *batch.Merger[string, change]

	// mu keeps a listing and a flush apart. The framework never runs them together, so
	// nobody waits for it.
	mu         sync.Mutex
	extensions []string
	router     neutron.Router
	readAt     time.Time
	// known are the routes that were seen to lead to one of our Nodes. They stay ours once the
	// Node is deleted, even if its server lives on.
	known map[neutron.Route]bool
	// strangers holds next hops that were found on a port of something other than a Node.
	strangers *cache.Expiring
	refusals  refusals
}

var _ cloudprovider.Routes = (*Routes)(nil)

// New does no I/O.
func New(options Options) *Routes {
	r := &Routes{
		neutron: neutron.New(options.Client), inventory: options.Inventory, routerID: options.RouterID,
		ranges: options.ClusterCIDRs, nodes: options.Nodes, events: nodeevent.New(options.Recorder),
		known: map[neutron.Route]bool{}, strangers: cache.NewExpiring(),
		refusals: refusals{invalid: cache.NewExpiring()},
	}
	r.changes = batch.New(mergeWindow, r.flush)
	return r
}

// CreateRoute sends a pod range to its Node, in place of any next hop of ours that it had.
func (r *Routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	destination, err := netip.ParsePrefix(route.DestinationCIDR)
	if err != nil {
		return fmt.Errorf("reading the pod range: %w", err)
	}
	if !r.inRange(destination) {
		return fmt.Errorf("the pod range %s is not within --cluster-cidr %v", destination, r.ranges)
	}
	node, err := r.nodes.Get(string(route.TargetNode))
	if err != nil {
		return err
	}
	hop, found := nextHop(node, destination)
	if !found {
		return fmt.Errorf("the Node has no InternalIP of the same family as %s", destination)
	}
	err = r.changes.Do(ctx, r.routerID,
		change{route: neutron.Route{Destination: destination.Masked(), NextHop: hop}, node: node})
	if errors.Is(err, errRouterFull) {
		r.events.Warn(node, reasonLimit, "No route for %s: %v. Have the cloud's operator raise max_routes, "+
			"or use a network plugin that needs no routes", destination, err)
	}
	return err
}

// DeleteRoute removes a route that ListRoutes returned, if it is still ours.
func (r *Routes) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	destination, err := netip.ParsePrefix(route.DestinationCIDR)
	if err != nil {
		return fmt.Errorf("reading the destination: %w", err)
	}
	hop, err := netip.ParseAddr(route.Name)
	if err != nil {
		return fmt.Errorf("reading the next hop: %w", err)
	}
	return r.changes.Do(ctx, r.routerID, change{route: neutron.Route{Destination: destination, NextHop: hop}})
}

func (r *Routes) inRange(destination netip.Prefix) bool {
	return slices.ContainsFunc(r.ranges, func(cluster netip.Prefix) bool {
		return cluster.Bits() <= destination.Bits() && cluster.Contains(destination.Addr())
	})
}

func (r *Routes) has(extension string) bool { return slices.Contains(r.extensions, extension) }

func (r *Routes) readRouter(ctx context.Context) error {
	if !r.has("extraroute") && !r.has("extraroute-atomic") {
		var err error
		if r.extensions, err = r.neutron.Extensions(ctx); err != nil {
			return err
		}
		if !r.has("extraroute") && !r.has("extraroute-atomic") {
			return errors.New("[Route] router-id is set, but this cloud's routers take no routes: " +
				"Neutron lacks the extension extraroute")
		}
	}
	router, err := r.neutron.GetRouter(ctx, r.routerID)
	if err != nil {
		return fmt.Errorf("reading the router of [Route] router-id: %w", err)
	}
	r.router, r.readAt = router, time.Now()
	return nil
}

func internalIPs(node *v1.Node) []netip.Addr {
	var ips []netip.Addr
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == v1.NodeInternalIP {
			ips = append(ips, ip)
		}
	}
	return ips
}

// nextHop is the Node's first InternalIP of the destination's family.
func nextHop(node *v1.Node, destination netip.Prefix) (netip.Addr, bool) {
	for _, ip := range internalIPs(node) {
		if ip.Is4() == destination.Addr().Is4() {
			return ip, true
		}
	}
	return netip.Addr{}, false
}
