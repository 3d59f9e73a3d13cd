package routes

import (
	"context"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	atomicExtension = "extraroute-atomic"
	// maxAttempts bounds how often a write that lost a race is planned again.
	maxAttempts = 5
)

// byKind keeps removals, additions and replacements apart where the first two have atomic calls, which
// no other writer can make fail. Removals come first, as they make room.
func (o *observed) byKind(jobs []*job) [][]*job {
	if !o.has(atomicExtension) {
		return [][]*job{unfailed(jobs)}
	}
	return [][]*job{
		where(jobs, func(j *job) bool { return !j.adds() }),
		where(jobs, func(j *job) bool { return j.adds() && len(j.displaced) == 0 }),
		where(jobs, func(j *job) bool { return j.adds() && len(j.displaced) > 0 }),
	}
}

// write tries all jobs in one request. Neutron takes all or none, so a refused set is halved
// until the routes at fault stand alone.
func (r *Routes) write(ctx context.Context, o *observed, ours map[neutron.Route]bool, jobs []*job) {
	err := r.writeTogether(ctx, o, ours, jobs)
	jobs = unfailed(jobs)
	kind := openstack.KindOf(err)
	switch {
	case kind != openstack.Invalid && kind != openstack.Quota || len(jobs) == 0:
		fail(jobs, err)
	case len(jobs) > 1:
		r.write(ctx, o, ours, jobs[:len(jobs)/2])
		r.write(ctx, o, ours, jobs[len(jobs)/2:])
	default:
		jobs[0].err = r.recordRefusal(o, jobs[0], err)
	}
}

// recordRefusal applies the refusal of one route to all that would get the same, and explains it.
func (r *Routes) recordRefusal(o *observed, j *job, err error) error {
	subnet := o.subnetOf(j.route.NextHop)
	switch {
	case openstack.KindOf(err) == openstack.Quota && j.adds():
		err = fmt.Errorf("%w (%d): %w", errRouterFull, len(o.router.Routes), err)
		r.refusals.routeLimit.record(len(o.router.Routes)+1, err)
	case openstack.TypeOf(err) == "InvalidRoutes" && j.adds() && !o.attached[subnet]:
		err = fmt.Errorf("router %s has no interface on the Node's subnet %s; add one, or set [Networking] "+
			"internal-network-name to a network that it has: %w", r.routerID, subnet, err)
		r.refusals.subnets.record(subnet, err)
	default:
		r.refusals.routes.record(j.route, err)
	}
	return err
}

func (r *Routes) writeTogether(ctx context.Context, o *observed, ours map[neutron.Route]bool, jobs []*job) error {
	for attempt := 1; ; attempt++ {
		e := plan(o, ours, jobs, &r.refusals)
		if e.empty() {
			return nil
		}
		err := r.send(ctx, o, e, attempt > 1)
		if openstack.KindOf(err) != openstack.Stale || attempt == maxAttempts {
			return err
		}
		router, err := r.router.Get(ctx, 0)
		if err != nil {
			return err
		}
		o.router = router
	}
}

// send writes an edit. contended says that another writer has already made it fail once.
//
// A replacement rewrites the list under the revision number, so that its destination never has two
// next hops. On a contended router that may never succeed, so there every edit uses the atomic calls.
// They are then tried even if unlisted: Neutron with OVN serves them without listing the extension.
func (r *Routes) send(ctx context.Context, o *observed, e edit, contended bool) error {
	replaces, plannedFrom := len(e.add) > 0 && len(e.remove) > 0, o.router.Revision
	if (contended || o.has(atomicExtension) && !replaces) && r.refusals.atomicCalls.err(r.routerID) == nil {
		err := r.sendAtomic(ctx, o, e)
		if kind := openstack.KindOf(err); kind != openstack.NotFound && kind != openstack.Forbidden {
			return err
		}
		r.refusals.atomicCalls.record(r.routerID, err)
	}
	router, err := r.neutron.SetRoutes(ctx, r.routerID, plannedFrom, e.result)
	return r.written(ctx, o, e, router, err)
}

// sendAtomic adds before it removes, so that no destination is left without a route.
func (r *Routes) sendAtomic(ctx context.Context, o *observed, e edit) error {
	if len(e.add) > 0 {
		router, err := r.neutron.AddRoutes(ctx, r.routerID, e.add)
		if err := r.written(ctx, o, edit{add: e.add}, router, err); err != nil {
			return err
		}
	}
	if len(e.remove) > 0 {
		router, err := r.neutron.RemoveRoutes(ctx, r.routerID, e.remove)
		return r.written(ctx, o, edit{remove: e.remove}, router, err)
	}
	return nil
}

// written takes in the reply to a write, and returns its error.
func (r *Routes) written(ctx context.Context, o *observed, e edit, router neutron.Router, err error) error {
	if err != nil {
		if openstack.KindOf(err) == openstack.Unavailable {
			r.router.Forget() // The write may have taken effect.
		}
		return err
	}
	klog.FromContext(ctx).V(2).Info("Changed routes",
		"router", r.routerID, "added", len(e.add), "removed", len(e.remove))
	o.router = router
	r.router.Set(router)
	for _, route := range e.add {
		r.seen[route], o.attached[o.subnetOf(route.NextHop)] = true, true
	}
	return nil
}
