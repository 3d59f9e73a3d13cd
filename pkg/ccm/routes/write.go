package routes

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// maxAttempts bounds how often a write that lost a race is worked out afresh.
const maxAttempts = 5

// flush does the changes that arrived together.
func (r *Routes) flush(ctx context.Context, _ string, changes []change) []error {
	r.mu.Lock()
	defer r.mu.Unlock()
	jobs := make([]*job, len(changes))
	for index, c := range changes {
		jobs[index] = &job{change: c}
	}
	r.dropHopeless(ctx, jobs)
	if pending := unfailed(jobs); len(pending) > 0 {
		fail(pending, r.apply(ctx, pending))
	}
	errs := make([]error, len(jobs))
	for index, j := range jobs {
		errs[index] = j.err
	}
	return errs
}

// dropHopeless fails, from memory, the additions that failed a moment ago and would again.
func (r *Routes) dropHopeless(ctx context.Context, jobs []*job) {
	if time.Since(r.readAt) > routerAge || slices.ContainsFunc(jobs, func(j *job) bool { return j.node == nil }) {
		return
	}
	if ours, err := r.ours(ctx, r.cluster(), r.concerning(jobs)); err == nil {
		plan(r.router.Routes, ours, jobs, &r.refusals)
	}
}

// apply orders its writes so that an interruption leaves a route behind, which the next pass
// sees, rather than an address pair, which nothing would lead back to.
func (r *Routes) apply(ctx context.Context, jobs []*job) error {
	if err := r.readRouter(ctx); err != nil {
		return err
	}
	ours, err := r.ours(ctx, r.cluster(), r.concerning(jobs))
	if err != nil {
		return err
	}
	r.removePairs(ctx, jobs, func(j *job) []neutron.Route {
		if j.node == nil && ours[j.route] {
			return []neutron.Route{j.route}
		}
		return nil
	})
	r.write(ctx, ours, unfailed(jobs))
	r.addPairs(ctx, unfailed(jobs))
	// An old next hop keeps its pair until the new one works.
	r.removePairs(ctx, unfailed(jobs), func(j *job) []neutron.Route { return j.displaced })
	return nil
}

// concerning returns the router's routes to the destinations of jobs.
func (r *Routes) concerning(jobs []*job) []neutron.Route {
	return slices.DeleteFunc(slices.Clone(r.router.Routes), func(route neutron.Route) bool {
		return !slices.ContainsFunc(jobs, func(j *job) bool { return j.route.Destination == route.Destination })
	})
}

// write tries all jobs in one request. Neutron takes all or none, so a refused set is halved
// until the routes at fault stand alone.
func (r *Routes) write(ctx context.Context, ours map[neutron.Route]bool, jobs []*job) {
	err := r.writeTogether(ctx, ours, jobs)
	jobs = unfailed(jobs)
	kind := openstack.KindOf(err)
	switch {
	case kind != openstack.Invalid && kind != openstack.Quota || len(jobs) == 0:
		fail(jobs, err)
	case len(jobs) > 1:
		r.write(ctx, ours, jobs[:len(jobs)/2])
		r.write(ctx, ours, jobs[len(jobs)/2:])
	case kind == openstack.Quota:
		r.refusals.limit, r.refusals.fullAt = len(r.router.Routes), time.Now()
		fail(jobs, fmt.Errorf("%w: %w", errRouterFull, err))
	default:
		r.refusals.invalid.Set(jobs[0].route, err, refusalAge)
		fail(jobs, err)
	}
}

func (r *Routes) writeTogether(ctx context.Context, ours map[neutron.Route]bool, jobs []*job) error {
	for attempt := 1; ; attempt++ {
		e := plan(r.router.Routes, ours, unfailed(jobs), &r.refusals)
		if len(e.add)+len(e.remove) == 0 {
			return nil
		}
		router, err := r.send(ctx, e)
		if err == nil {
			klog.FromContext(ctx).V(2).Info("Changed routes",
				"router", r.routerID, "added", len(e.add), "removed", len(e.remove))
			r.router = router
			for _, route := range e.add {
				r.known[route] = true
			}
			return nil
		}
		if openstack.KindOf(err) == openstack.Unavailable {
			r.readAt = time.Time{} // The write may have taken effect.
		}
		if openstack.KindOf(err) != openstack.Stale || attempt == maxAttempts {
			return err
		}
		if err := r.readRouter(ctx); err != nil {
			return err
		}
	}
}

// send uses the atomic calls for a plain addition or removal. A replacement rewrites the list
// under the revision number, so that the destination never has two next hops, or none.
func (r *Routes) send(ctx context.Context, e edit) (neutron.Router, error) {
	atomic := r.has("extraroute-atomic")
	switch {
	case atomic && len(e.remove) == 0:
		return r.neutron.AddRoutes(ctx, r.routerID, e.add)
	case atomic && len(e.add) == 0:
		return r.neutron.RemoveRoutes(ctx, r.routerID, e.remove)
	}
	return r.neutron.SetRoutes(ctx, r.routerID, r.router.Revision, e.result)
}
