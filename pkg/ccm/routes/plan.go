package routes

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// change is one call of the framework.
type change struct {
	// route has no next hop yet if it is to be added.
	route neutron.Route
	// node is the route's target, or nil if the route is to go.
	node *v1.Node
}

// job is a change on its way through a flush.
type job struct {
	change
	// displaced are the routes of ours that have the job's destination and another next hop.
	displaced []neutron.Route
	err       error
}

func (j *job) adds() bool { return j.node != nil }

func where(jobs []*job, keep func(*job) bool) []*job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.err != nil || !keep(j) })
}

func unfailed(jobs []*job) []*job { return where(jobs, func(*job) bool { return true }) }

func fail(jobs []*job, err error) {
	for _, j := range unfailed(jobs) {
		j.err = err
	}
}

// edit is one write to the router.
type edit struct {
	add, remove []neutron.Route
	// result is the router's whole list afterwards.
	result []neutron.Route
}

func (e edit) empty() bool { return len(e.add)+len(e.remove) == 0 }

// plan works out the write that does all jobs, and fails the jobs that must not be done. It does no I/O.
func plan(o *observed, ours map[neutron.Route]bool, jobs []*job, refused *refusals) edit {
	existing := o.router.Routes
	result := slices.Clone(existing)
	for _, j := range unfailed(jobs) {
		if j.adds() || !ours[j.route] {
			continue
		}
		if j.err = refused.routes.err(j.route); j.err == nil {
			result = without(result, j.route)
		}
	}
	for _, j := range where(jobs, (*job).adds) {
		if j.err = place(o, result, ours, j, refused); j.err == nil {
			if result = without(result, j.displaced...); !slices.Contains(result, j.route) {
				result = append(result, j.route)
			}
		}
	}
	return edit{add: without(result, existing...), remove: without(existing, result...), result: result}
}

// place finds the routes that the job's route displaces, or the reason why it cannot be added.
func place(o *observed, routes []neutron.Route, ours map[neutron.Route]bool, j *job, refused *refusals) error {
	present := slices.Contains(routes, j.route)
	j.displaced = nil
	for _, other := range routes {
		switch {
		case other.Destination != j.route.Destination || other == j.route:
		case ours[other]:
			j.displaced = append(j.displaced, other)
		case !present:
			return fmt.Errorf("the router already sends %s to %s, which is not a Node of this cluster. "+
				"Remove that route, or give clusters that share a router separate ranges",
				other.Destination, other.NextHop)
		}
	}
	if present {
		return nil
	}
	if nodes := o.byRange[j.route.Destination]; len(nodes) > 1 {
		names := make([]string, len(nodes))
		for index, node := range nodes {
			names[index] = node.Name
		}
		slices.Sort(names)
		return fmt.Errorf("%w: %s", errSharedRange, strings.Join(names, ", "))
	}
	if subnet := o.subnetOf(j.route.NextHop); !o.attached[subnet] {
		if err := refused.subnets.err(subnet); err != nil {
			return err
		}
	}
	if err := refused.routes.err(j.route); err != nil || len(j.displaced) > 0 {
		return err
	}
	return refused.routeLimit.err(len(routes) + 1)
}

func without(routes []neutron.Route, unwanted ...neutron.Route) []neutron.Route {
	if len(unwanted) == 0 {
		return routes
	}
	drop := make(map[neutron.Route]bool, len(unwanted))
	for _, route := range unwanted {
		drop[route] = true
	}
	return slices.DeleteFunc(slices.Clone(routes), func(route neutron.Route) bool { return drop[route] })
}
