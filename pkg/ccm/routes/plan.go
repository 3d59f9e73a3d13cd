package routes

import (
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// refusalAge is how long Neutron is taken to stand by a refusal. The framework would
// otherwise have every refused route sent again each ten seconds.
const refusalAge = 2 * time.Minute

var errRouterFull = errors.New("the router has as many routes as Neutron allows")

// change is one call of the framework.
type change struct {
	route neutron.Route
	// node is the route's target, or nil if the route is to go.
	node *v1.Node
}

// job is a change on its way through a flush.
type job struct {
	change
	// displaced are the routes that the write took off the router for this job.
	displaced []neutron.Route
	err       error
}

func unfailed(jobs []*job) []*job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.err != nil })
}

func fail(jobs []*job, err error) {
	for _, j := range unfailed(jobs) {
		j.err = err
	}
}

// refusals is what Neutron has lately turned down.
type refusals struct {
	// invalid maps a route to the error that it got.
	invalid *cache.Expiring
	// limit is the number of routes at which the router was full, at fullAt.
	limit  int
	fullAt time.Time
}

// of returns the reason not to send route to a router that would then hold count routes.
func (r *refusals) of(route neutron.Route, count int, grows bool) error {
	if cached, found := r.invalid.Get(route); found {
		if err, ok := cached.(error); ok {
			return err
		}
	}
	if grows && time.Since(r.fullAt) < refusalAge && count > r.limit {
		return fmt.Errorf("%w (%d)", errRouterFull, r.limit)
	}
	return nil
}

// edit is one write to the router.
type edit struct {
	add, remove []neutron.Route
	// result is the router's whole list afterwards.
	result []neutron.Route
}

// plan works out the write that does all jobs, and fails the jobs that must not be done.
func plan(existing []neutron.Route, ours map[neutron.Route]bool, jobs []*job, refused *refusals) edit {
	result := slices.Clone(existing)
	for _, j := range jobs {
		j.displaced = nil
		if j.node == nil && ours[j.route] {
			result = without(result, j.route)
		}
	}
	for _, j := range jobs {
		if j.node != nil {
			result, j.err = place(result, ours, j, refused)
		}
	}
	return edit{add: without(result, existing...), remove: without(existing, result...), result: result}
}

// place makes the job's route the only one of ours to its destination.
func place(routes []neutron.Route, ours map[neutron.Route]bool, j *job, refused *refusals) ([]neutron.Route, error) {
	present := slices.Contains(routes, j.route)
	var displaced []neutron.Route
	for _, other := range routes {
		switch {
		case other.Destination != j.route.Destination || other == j.route:
		case ours[other]:
			displaced = append(displaced, other)
		case !present:
			return routes, fmt.Errorf("the router already sends %s to %s, which is not a Node of this cluster",
				other.Destination, other.NextHop)
		}
	}
	if !present {
		if err := refused.of(j.route, len(routes)+1, len(displaced) == 0); err != nil {
			return routes, err
		}
		routes = append(routes, j.route)
	}
	j.displaced = displaced
	return without(routes, displaced...), nil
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
