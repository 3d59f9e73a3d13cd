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

	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/moorline/moorline/pkg/batch"
	"github.com/moorline/moorline/pkg/cache"
	"github.com/moorline/moorline/pkg/ccm/nodeevent"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// mergeWindow is ample for the calls that the framework starts together.
const mergeWindow = 200 * time.Millisecond

// Reasons of the Events raised on Nodes.
const (
	reasonRouteLimit = "RouteLimitReached"
	reasonPairLimit  = "AddressPairLimitReached"
	reasonOverlap    = "RouteOverlap"
)

// Options are the parts that Routes is made of.
type Options struct {
	Client   *openstack.Client
	Servers  *servercache.Cache
	RouterID string
	// ClusterCIDRs bound the routes that may be changed.
	ClusterCIDRs []netip.Prefix
	Nodes        corelisters.NodeLister
	Recorder     record.EventRecorder
	// ClusterID returns the UID of the Service default/kubernetes, which marks the ports of our routes.
	ClusterID func(context.Context) (string, error)
}

// Routes implements cloudprovider.Routes.
type Routes struct {
	neutron  *neutron.Client
	servers  *servercache.Cache
	routerID string
	ranges   []netip.Prefix
	nodes    corelisters.NodeLister
	events   *nodeevent.Recorder
	changes  *batch.Merger[string, change]

	clusterID  *cache.Value[string]
	extensions *cache.Value[[]string]
	router     *cache.Value[neutron.Router]
	interfaces *cache.Value[[]neutron.Port]
	// holders has the ports, on any network, that hold a next hop.
	holders *cache.Cache[netip.Addr, []neutron.Port]

	// mu keeps a listing and a flush apart. The framework never runs them together, so
	// nobody waits for it.
	mu     sync.Mutex
	claims claims
	// seen holds the routes that led to one of our Nodes. It serves for a next hop that no claim
	// covers, because the Node's server is unknown.
	seen     map[neutron.Route]bool
	refusals refusals
}

var _ cloudprovider.Routes = (*Routes)(nil)

// New does no I/O.
func New(options Options) *Routes {
	r := &Routes{
		neutron: neutron.New(options.Client), servers: options.Servers,
		routerID: options.RouterID, ranges: options.ClusterCIDRs,
		nodes: options.Nodes, events: nodeevent.New(options.Recorder),
		claims: claims{byPort: map[string]*portClaims{}}, seen: map[neutron.Route]bool{},
	}
	r.changes = batch.New(mergeWindow, r.flush)
	r.clusterID = cache.NewValue(options.ClusterID)
	r.extensions = cache.NewValue(r.readExtensions)
	r.router = cache.NewValue(r.readRouter)
	r.interfaces = cache.NewValue(r.readInterfaces)
	r.holders = cache.NewBatched(r.readHolders)
	return r
}

// CreateRoute sends a pod range to its Node, in place of any next hop of ours that it had.
func (r *Routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	destination, err := netip.ParsePrefix(route.DestinationCIDR)
	if err != nil {
		return fmt.Errorf("reading the pod range: %w", err)
	}
	if !r.inRange(destination) {
		return fmt.Errorf("the pod range %s is not within --cluster-cidr %v. "+
			"Give that flag the value that kube-controller-manager has", destination, r.ranges)
	}
	node, err := r.nodes.Get(string(route.TargetNode))
	if err != nil {
		return err
	}
	err = r.changes.Do(ctx, r.routerID, change{route: neutron.Route{Destination: destination.Masked()}, node: node})
	switch {
	case errors.Is(err, errRouterFull):
		r.events.Warn(node, reasonRouteLimit, "No route for %s: %v. Ask the cloud's administrator to raise max_routes "+
			"or the project's router_route quota, or use a network plugin that needs no routes", destination, err)
	case errors.Is(err, errPortFull):
		r.events.Warn(node, reasonPairLimit, "Pods cannot send from %s: %v. Remove another address pair from the "+
			"port, or ask the cloud's administrator to raise max_allowed_address_pair", destination, err)
	case errors.Is(err, errSharedRange):
		r.events.Warn(node, reasonOverlap, "No route for %s: %v. Delete the Node that should not have it",
			destination, err)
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
