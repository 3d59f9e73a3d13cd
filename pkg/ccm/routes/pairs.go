package routes

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	// portAge bounds how long an address pair that someone removed stays missing.
	portAge = 5 * time.Minute

	concurrentPortWrites = 8
)

// pairEdit is all that a flush changes on one port.
type pairEdit struct {
	port   neutron.Port
	routes []neutron.Route
	jobs   []*job
	err    error
}

type pairEdits map[string]*pairEdit

func (edits pairEdits) note(port neutron.Port, route neutron.Route, j *job) {
	if edits[port.ID] == nil {
		edits[port.ID] = &pairEdit{port: port}
	}
	e := edits[port.ID]
	e.routes, e.jobs = append(e.routes, route), append(e.jobs, j)
}

// nodePorts is empty on a cloud without address pairs, where ports need no care.
func (r *Routes) nodePorts(
	ctx context.Context, nodes []*v1.Node, maxAge time.Duration,
) (map[string][]neutron.Port, error) {
	if !r.has("allowed-address-pairs") {
		return map[string][]neutron.Port{}, nil
	}
	return r.inventory.NodePorts(ctx, nodes, maxAge)
}

func (r *Routes) addPairs(ctx context.Context, jobs []*job) {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.node == nil })
	nodes := make([]*v1.Node, len(jobs))
	for index, j := range jobs {
		nodes[index] = j.node
	}
	ports, err := r.nodePorts(ctx, nodes, portAge)
	if err == nil && slices.ContainsFunc(jobs, func(j *job) bool {
		return !slices.ContainsFunc(ports[j.node.Name],
			func(port neutron.Port) bool { return port.Holds(j.route.NextHop) })
	}) {
		ports, err = r.nodePorts(ctx, nodes, 0) // The next hop may be on a port that is newer than the cache.
	}
	if err != nil {
		fail(jobs, err)
		return
	}
	edits := pairEdits{}
	for _, j := range jobs {
		for _, port := range ports[j.node.Name] {
			if port.Holds(j.route.NextHop) {
				edits.note(port, j.route, j)
			}
		}
	}
	r.editPairs(ctx, edits, withPairs)
}

// removePairs takes the pairs of the routes that doomed names for each job off their ports.
func (r *Routes) removePairs(ctx context.Context, jobs []*job, doomed func(*job) []neutron.Route) {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return len(doomed(j)) == 0 })
	if len(jobs) == 0 || !r.has("allowed-address-pairs") {
		return
	}
	var routes []neutron.Route
	for _, j := range jobs {
		routes = append(routes, doomed(j)...)
	}
	holders, err := r.portsAtNextHops(ctx, routes)
	if err != nil {
		fail(jobs, err)
		return
	}
	c, edits := r.cluster(), pairEdits{}
	for _, j := range jobs {
		for _, route := range doomed(j) {
			for _, port := range holders[route.NextHop] {
				if !c.needsPair(port, route.Destination) {
					edits.note(port, route, j)
				}
			}
		}
	}
	r.editPairs(ctx, edits, withoutPairs)
}

// needsPair reports whether the port also holds the rightful next hop of the destination.
func (c cluster) needsPair(port neutron.Port, destination netip.Prefix) bool {
	node := c.byRange[destination]
	if node == nil {
		return false
	}
	hop, found := nextHop(node, destination)
	return found && port.Holds(hop)
}

// pairRule returns the pairs that a port should have, given some routes.
type pairRule func(neutron.Port, []neutron.Route) []neutron.AddressPair

func (r *Routes) editPairs(ctx context.Context, edits pairEdits, rule pairRule) {
	var group errgroup.Group
	group.SetLimit(concurrentPortWrites)
	for _, e := range edits {
		group.Go(func() error {
			e.err = r.editPort(ctx, e, rule)
			return nil
		})
	}
	_ = group.Wait() // A port's failure concerns only its own jobs.
	for _, e := range edits {
		if e.err != nil {
			fail(e.jobs, fmt.Errorf("changing the address pairs of port %s: %w", e.port.ID, e.err))
		}
	}
}

func (r *Routes) editPort(ctx context.Context, e *pairEdit, rule pairRule) error {
	port := e.port
	for attempt := 1; ; attempt++ {
		pairs := rule(port, e.routes)
		if len(pairs) == len(port.AddressPairs) {
			r.inventory.Remember(port)
			return nil
		}
		written, err := r.neutron.UpdatePort(ctx, port.ID, port.Revision, neutron.PortChange{AddressPairs: pairs})
		if err == nil {
			r.inventory.Remember(written)
			return nil
		}
		if openstack.KindOf(err) != openstack.Stale || attempt == maxAttempts {
			return openstack.IgnoreNotFound(err)
		}
		if port, err = r.neutron.GetPort(ctx, port.ID); err != nil {
			return openstack.IgnoreNotFound(err)
		}
	}
}

func withPairs(port neutron.Port, routes []neutron.Route) []neutron.AddressPair {
	port.AddressPairs = slices.Clone(port.AddressPairs)
	for _, route := range routes {
		if lacksPair(port, route) {
			port.AddressPairs = append(port.AddressPairs, neutron.AddressPair{Address: route.Destination.String()})
		}
	}
	return port.AddressPairs
}

func withoutPairs(port neutron.Port, routes []neutron.Route) []neutron.AddressPair {
	return slices.DeleteFunc(append([]neutron.AddressPair{}, port.AddressPairs...),
		func(pair neutron.AddressPair) bool {
			return slices.ContainsFunc(routes, func(route neutron.Route) bool { return isPairOf(port, pair, route) })
		})
}

// lacksPair reports whether the port is the route's next hop and would drop its replies.
func lacksPair(port neutron.Port, route neutron.Route) bool {
	return port.Holds(route.NextHop) && port.Secured() &&
		!slices.ContainsFunc(port.AddressPairs, func(pair neutron.AddressPair) bool {
			return isPairOf(port, pair, route)
		})
}

// isPairOf expects the port's own MAC, which Neutron fills in where we send none.
func isPairOf(port neutron.Port, pair neutron.AddressPair, route neutron.Route) bool {
	prefix, err := netip.ParsePrefix(pair.Address)
	return err == nil && prefix == route.Destination && (pair.MAC == "" || pair.MAC == port.MAC)
}
