// Package plan decides. It turns a Service into the value that should exist, and the difference
// from what was observed into ordered steps. Create, edit, repair, delete and dry run all come
// from here, and none of it does I/O.
package plan

import (
	"fmt"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// Plan is the difference between desired and observed, in the order of its phases.
type Plan struct {
	// Withdraw takes a public address away. It comes first and waits for nothing.
	Withdraw []model.Step
	// Marks write ownership on what exists. No client notices them.
	Marks []model.Step
	// Build makes listeners, pools, members and monitors right.
	Build []model.Step
	// Expose binds the public address, once everything that restricts it is in place.
	Expose []model.Step
	// Retire removes what no longer serves.
	Retire []model.Step

	Notices []model.Notice
	// Problems are wishes that cannot be met now. The steps do what can be done despite them.
	Problems []error
	// Busy is a load balancer that must finish before the plan can be complete.
	Busy *octavia.LoadBalancer
	// Blocked names what only a person can bring about.
	Blocked string
	// Serves is set when the target's addresses are to be published once Expose is done.
	Serves bool
}

// planner holds the inputs and the growing result of one call.
type planner struct {
	Plan
	want model.Desired
	have model.Observed
	// lb is have.Target, or an empty stand-in for one that is yet to be created.
	lb *model.Balancer
	// lastMonitors are the steps that wait for every listener.
	lastMonitors []model.Step
	// clearedBy holds the chain that takes away the monitors of a transport.
	clearedBy map[octavia.Protocol]string
}

// Ensure plans for a Service that should have a load balancer.
func Ensure(want model.Desired, have model.Observed) Plan {
	p := planner{want: want, have: have, lb: have.Target}
	switch {
	case p.lb == nil:
		p.create()
	case p.lb.Claim.Restored:
		p.restored()
	case p.lb.Status.Pending():
		p.withdraw()
		p.Busy = &p.lb.LoadBalancer
	case want.Replace:
		p.create()
	case p.lb.Status == octavia.Error:
		p.withdraw()
		p.failed()
	case want.Frozen:
		p.ports()
	case p.admitted():
		p.withdraw()
		p.marks()
		p.ports()
		p.expose()
		p.retire()
	}
	return p.Plan
}

func (p *planner) problem(format string, args ...any) {
	p.Problems = append(p.Problems, fmt.Errorf(format, args...))
}

func (p *planner) warn(reason, format string, args ...any) {
	p.Notices = append(p.Notices, model.Warning(reason, format, args...))
}

func (p *planner) target() Target { return Target{LoadBalancerID: p.lb.ID} }

func (p *planner) restored() {
	p.Blocked = "the annotation " + annotation.Adopt
	p.warn("LoadBalancerNotAdopted",
		"Load balancer %s was made for a Service of this name with the UID %s, as after a restore from backup. "+
			"If that Service is gone for good, set %s=true to take it over; otherwise remove %s to get a new one.",
		p.lb.ID, p.lb.Claim.Former.UID, annotation.Adopt, annotation.LoadBalancerID)
}

// failed handles a load balancer in ERROR, which a tenant can only delete.
func (p *planner) failed() {
	lb := p.lb
	if lb.Claim.Owns && !lb.Shared() && !lb.Served(p.want.Published) {
		p.Notices = append(p.Notices, BuildFailed())
		action := DeleteLoadBalancer{Target: p.target(), Seen: lb.Tags, Cascade: true, Failed: true}
		p.Build = append(p.Build, removal(model.Seamless, action, "delete load balancer %s, which never served", lb.ID))
		return
	}
	remedy := fmt.Sprintf("Or set %s=true to have it replaced behind the same floating IP.", annotation.ReplaceOnError)
	if obstacle := Irreplaceable(lb, p.want.Published); obstacle != "" {
		remedy = "It cannot be replaced, because " + obstacle + "."
	}
	p.Blocked = "the repair of load balancer " + lb.ID
	p.warn("LoadBalancerInError", "Load balancer %s is in ERROR. It may still carry traffic, but takes no change. "+
		"Ask the cloud's administrator to run `openstack loadbalancer failover %s`. %s", lb.ID, lb.ID, remedy)
}

// Irreplaceable says why a new load balancer cannot take this one's place, or returns "".
func Irreplaceable(lb *model.Balancer, published model.Published) string {
	switch {
	case !lb.Claim.Owns:
		return "it is borrowed"
	case !lb.Claim.Marked:
		return "it was in ERROR before it could be adopted"
	case lb.Shared():
		return "it is shared"
	case lb.Floating == nil && published.FloatingIPID == "" || !lb.VIPAddress.Is4():
		return "it is published by its own address"
	}
	return ""
}

// BuildFailed is the notice that holds from a failed build until the next attempt.
func BuildFailed() model.Notice {
	return model.Warning("LoadBalancerBuildFailed",
		"Octavia failed to build the load balancer. It is deleted and built again, "+
			"with growing pauses. The cause is in the log of Octavia's worker, "+
			"which the cloud's administrator can read.")
}
