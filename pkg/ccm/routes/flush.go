package routes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/batch"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// flush does the changes that arrived together.
func (r *Routes) flush(ctx context.Context, _ string, changes []change) []error {
	r.mu.Lock()
	defer r.mu.Unlock()
	o, err := r.observe(ctx)
	if err != nil {
		return batch.Fail(len(changes), err)
	}
	jobs := make([]*job, len(changes))
	for index, c := range changes {
		jobs[index] = r.newJob(o, c)
	}
	for _, group := range o.byLikelihood(unfailed(jobs)) {
		fail(group, r.apply(ctx, o, group))
	}
	r.release(ctx, o)

	errs := make([]error, len(jobs))
	for index, j := range jobs {
		errs[index] = j.err
	}
	return errs
}

func (r *Routes) newJob(o *observed, c change) *job {
	j := &job{change: c}
	if !j.adds() {
		return j
	}
	var found bool
	if j.route.NextHop, found = r.nextHop(o, j.node, j.route.Destination); found {
		j.err = o.unidentified[j.node.Name]
	} else {
		j.err = errNoNextHop(j.node, j.route.Destination)
	}
	return j
}

func errNoNextHop(node *v1.Node, destination netip.Prefix) error {
	if len(node.Status.Addresses) == 0 {
		return errors.New("the Node has no addresses yet. Its route follows once it is initialised")
	}
	family, keys := "IPv4", "internal-network-name"
	if destination.Addr().Is6() {
		family, keys = "IPv6", keys+" and ipv6-support-disabled"
	}
	return fmt.Errorf("the Node has no %s InternalIP to send %s to. Give its server such an address, "+
		"and check the kubelet's --node-ip and [Networking] %s", family, destination, keys)
}

// byLikelihood groups jobs so that those which Neutron will probably accept come first. For each subnet
// that the router may not reach, one job then finds that out for the rest.
func (o *observed) byLikelihood(jobs []*job) [][]*job {
	var likely []*job
	bySubnet := map[string][]*job{}
	for _, j := range jobs {
		if subnet := o.subnetOf(j.route.NextHop); j.adds() && !o.attached[subnet] {
			bySubnet[subnet] = append(bySubnet[subnet], j)
		} else {
			likely = append(likely, j)
		}
	}
	groups := [][]*job{likely}
	for _, subnet := range slices.Sorted(maps.Keys(bySubnet)) {
		groups = append(groups, bySubnet[subnet][:1], bySubnet[subnet][1:])
	}
	return slices.DeleteFunc(groups, func(group []*job) bool { return len(group) == 0 })
}

// apply claims the ports, changes the router and adds the address pairs.
func (r *Routes) apply(ctx context.Context, o *observed, jobs []*job) error {
	// The framework repeats every job that failed, so a first plan from the caches weeds those out.
	ours, err := r.ours(ctx, o, concerning(o.router, jobs), holderAge)
	if err != nil {
		return err
	}
	if !plan(o, ours, jobs, &r.refusals).empty() {
		if err := r.changeRouter(ctx, o, unfailed(jobs)); err != nil {
			return err
		}
	}
	r.addPairs(ctx, o, where(jobs, (*job).adds))
	return nil
}

func (r *Routes) changeRouter(ctx context.Context, o *observed, jobs []*job) error {
	router, err := r.router.Get(ctx, 0)
	if err != nil {
		return err
	}
	o.router = router
	ours, err := r.ours(ctx, o, concerning(o.router, jobs), 0)
	if err != nil {
		return err
	}
	claims, err := r.claimsOf(ctx, o, jobs, plan(o, ours, jobs, &r.refusals))
	if err != nil {
		return err
	}
	r.claim(ctx, o, claims, len(claims))
	// A Node whose route works must be able to send from its new port before the route leads there.
	r.addPairs(ctx, o, where(jobs, func(j *job) bool {
		return slices.ContainsFunc(j.displaced, func(old neutron.Route) bool {
			return len(o.portsHolding(j.node, old.NextHop)) > 0
		})
	}))
	for _, group := range o.byKind(jobs) {
		r.write(ctx, o, ours, group)
	}
	return nil
}

// claimsOf returns the claims on the ports that the edit touches. Claiming the port of a route that goes,
// which an earlier release may have made, is what gets its address pair removed afterwards.
func (r *Routes) claimsOf(ctx context.Context, o *observed, jobs []*job, e edit) ([]claim, error) {
	additions := where(jobs, (*job).adds)
	// A next hop may be on a port that is newer than the cache.
	unplaced := where(additions, func(j *job) bool { return len(o.portsHolding(j.node, j.route.NextHop)) == 0 })
	if err := r.reloadPorts(ctx, o, unplaced, 0); err != nil {
		return nil, err
	}
	holders, err := r.portsAtNextHops(ctx, e.remove, time.Second)
	if err != nil {
		return nil, err
	}
	var claims []claim
	for _, j := range additions {
		for _, port := range o.portsHolding(j.node, j.route.NextHop) {
			claims = append(claims, claim{port, j.route.Destination})
		}
	}
	for _, route := range e.remove {
		for _, port := range holders[route.NextHop] {
			if hasPair(port, route.Destination) {
				claims = append(claims, claim{port, route.Destination})
			}
		}
	}
	return claims, nil
}

// reloadPorts updates the ports of the jobs' Nodes from the shared cache.
func (r *Routes) reloadPorts(ctx context.Context, o *observed, jobs []*job, maxAge time.Duration) error {
	nodes := make([]*v1.Node, len(jobs))
	for index, j := range jobs {
		nodes[index] = j.node
	}
	ports, err := r.servers.KnownNodePorts(ctx, nodes, maxAge)
	maps.Copy(o.ports, ports)
	return err
}

// concerning returns the router's routes to the destinations of jobs.
func concerning(router neutron.Router, jobs []*job) []neutron.Route {
	destinations := make(map[netip.Prefix]bool, len(jobs))
	for _, j := range jobs {
		destinations[j.route.Destination] = true
	}
	return slices.DeleteFunc(slices.Clone(router.Routes), func(route neutron.Route) bool {
		return !destinations[route.Destination]
	})
}
