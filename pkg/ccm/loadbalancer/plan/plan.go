// Package plan turns the difference between what should exist and what does into steps. It decides
// ownership, order, undo, status, Events and when to look again. Create, edit, repair, delete and
// dry run all come from here, and none of it does I/O.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/securitygroup"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// Input is everything that a plan depends on.
type Input struct {
	Request model.Request
	Desired []*model.Desired
	Groups  model.Groups
	History model.History
	Now     time.Time
}

// Plan is what is to be done for the Services of one load balancer.
type Plan struct {
	// Steps are in the order to try them. Each comes after those that it depends on.
	Steps []model.Step
	// Services are in the order of Input.Desired.
	Services []*Service
}

// Service is the part of a plan that concerns one Service.
type Service struct {
	// Status and Annotations are to be written to the Service. Nil leaves them as they are, and an
	// empty value removes an annotation. Record is the state annotation, which goes with Status.
	Status      *v1.LoadBalancerStatus
	Annotations map[string]string
	Record      model.Record

	Notices []model.Notice
	// Problems are what cannot be done now. The steps do what can be done despite them.
	Problems []error
	// Closed is why the Service's ports are closed, or about to be.
	Closed string
	// Wait is why the plan is incomplete.
	Wait Wait
	// Adopts is set when the steps would only add our marks to what cloud-provider-openstack built.
	// MovesTraffic is set when they would do more, and so must not wait for other adoptions.
	Adopts, MovesTraffic bool
	// FollowsOwner is set when the steps are due to an edit or the deletion of another Service.
	FollowsOwner bool
	// ServingPods are the UIDs of the pods that are in all their pools. Nil means unknown.
	ServingPods sets.Set[string]
	// Groups is the plan for its security groups, whether or not its steps are due.
	Groups securitygroup.Plan
}

// Wait is something that must happen before a Service can be planned for in full.
type Wait struct {
	For string
	// LoadBalancerID is set if that load balancer is pending. Otherwise it is worth looking again after
	// Delay, unless that is zero.
	LoadBalancerID string
	Delay          time.Duration
	// Blocked is set if only a person can end the wait.
	Blocked bool
}

// group is what the planners of one load balancer's Services share.
type group struct {
	Input
	steps []model.Step
	index map[model.Key]int
	out   map[string]*Service
	// joining are the Services that this plan admits to a load balancer, by its ID.
	joining map[string][]*model.Desired
	// deleting holds the planned deletions, by load balancer ID.
	deleting map[string]model.Key
	// moved are the UIDs of the guests whose ports are ready on a replacement.
	moved sets.Set[string]
}

// planner plans for one Service, on one of its load balancers.
type planner struct {
	*group
	*Service
	*progress
	want *model.Desired
	lb   *model.Use
}

// progress is what the Service's earlier steps mean for its later ones.
type progress struct {
	// needed are the steps before which it does not serve as it should.
	needed []model.Key
	// moves are the steps before which its old members still get traffic.
	moves []model.Key
	// incomplete is set when some pool is left as it is, so that its old rules must stay.
	incomplete bool
	// noExposure opens nothing new, because the Service's restrictions are not known to hold.
	noExposure bool
	// drainEnds is when the next drain is over, or zero. Until then the security groups stay.
	drainEnds time.Time
	// uploaded is the last upload of a certificate.
	uploaded model.Key
}

// For plans for the Services of one load balancer together.
func For(in Input) Plan {
	g := &group{
		Input: in, index: map[model.Key]int{}, out: map[string]*Service{},
		joining: map[string][]*model.Desired{}, deleting: map[string]model.Key{}, moved: sets.New[string](),
	}
	var plan Plan
	for _, want := range in.Desired {
		g.out[want.Owner.UID] = &Service{}
		plan.Services = append(plan.Services, g.out[want.Owner.UID])
	}
	for _, want := range slices.SortedStableFunc(slices.Values(in.Desired), planningOrder) {
		p := planner{group: g, Service: g.out[want.Owner.UID], progress: &progress{}, want: want, lb: want.Target}
		p.Notices, p.Problems = slices.Clone(want.Notices), slices.Clone(want.Problems)
		switch {
		case want.Paused:
		case want.Found.Err != nil:
			p.Problems = append(p.Problems, want.Found.Err)
		case want.Deleting:
			p.delete()
		default:
			p.ensure()
		}
	}
	plan.Steps = g.ordered()
	return plan
}

// planningOrder puts the guests of a replacement before its owner, who moves the address once they are ready.
func planningOrder(a, b *model.Desired) int {
	rank := func(d *model.Desired) int {
		if d.Moving() && !d.Outgoing.Claim.Owns {
			return 0
		}
		return 1
	}
	return cmp.Or(rank(a)-rank(b), bySeniority(a, b))
}

// bySeniority decides a clash: the owner comes first, then the guests, then those that ask to join.
func bySeniority(a, b *model.Desired) int {
	rank := func(d *model.Desired) int {
		switch {
		case d.Target == nil || d.Target.Claim.Owns:
			return 0
		case d.Target.Claim.Joined():
			return 1
		}
		return 2
	}
	return cmp.Or(rank(a)-rank(b), a.Object.CreationTimestamp.Compare(b.Object.CreationTimestamp.Time),
		cmp.Compare(a.Owner.String(), b.Owner.String()))
}

func (p planner) on(lb *model.Use) planner {
	p.lb = lb
	return p
}

func (p planner) problem(format string, args ...any) {
	p.Problems = append(p.Problems, fmt.Errorf(format, args...))
}

func (p planner) notify(notice model.Notice) {
	if !slices.Contains(p.Notices, notice) {
		p.Notices = append(p.Notices, notice)
	}
}

func (p planner) ensure() {
	lb := p.lb
	p.Groups = securitygroup.For(p.Request, p.want.Access, p.Input.Groups)
	joined := lb != nil && lb.Claim.Joined()
	creates := lb == nil && p.want.AwaitsGroup == "" && p.mayCreate()
	var allocation model.Key
	if creates {
		allocation = p.unbuilt().allocateAsked()
	}
	if joined || creates || len(p.want.Leftovers) > 0 {
		p.waitingFor(allocation, p.openGroups)
	}
	for _, old := range p.want.Leftovers {
		p.on(old).restrict()
	}
	if joined {
		p.restrict()
	}

	if (joined || creates || p.want.Moving()) && p.managesCertificates() {
		p.waitingFor(allocation, p.uploadCertificates)
	}

	serves := false
	switch {
	case creates:
		p.unbuilt().create(allocation)
	case lb == nil, p.awaitsOwner():
	case lb.Busy():
		p.awaitLoadBalancer()
	case lb.Claim.NeedsConsent():
		p.awaitConsent()
	case lb.Status == octavia.Error:
		p.failed()
	case p.awaitChildren():
	case !joined:
		p.join()
	default:
		p.mark()
		p.ports()
		serves = p.expose()
	}

	if serves {
		p.publish()
		p.retire()
	} else {
		for _, old := range p.want.Leftovers {
			p.on(old).keepOrAbandon()
		}
	}
	p.FollowsOwner = p.want.Outgoing != nil || joined && p.want.LeadsGroup && lb.OwnerUID() != p.want.Owner.UID
	p.explainGroupWait()
	p.findServingPods()
	if p.managesCertificates() {
		p.deleteCertificates(nil)
	}
	if joined && !lb.Busy() && lb.Status == octavia.Active && p.Wait.For == "" && len(p.want.Leftovers) == 0 {
		p.closeGroups()
	}
	if joined && lb.Claim.Adopting {
		p.classifyAdoption()
	}
	// A duplicate may yet turn up.
	p.awaitLists(cmp.Or(p.want.Found.Unanswered, p.want.Found.Inherited))
	p.waitForDrains()
}

// openGroups adds the security group steps that need not wait for Octavia.
func (p planner) openGroups() {
	for _, notice := range p.Groups.Notices {
		p.notify(notice)
	}
	if err := p.Groups.Refusal; err != nil {
		p.problem("%s: %w", annotation.Members, err)
	}
	for _, step := range p.Groups.Open {
		// The narrower rules go in first, so that the clients who stay notice nothing.
		if len(p.Groups.Narrow) > 0 {
			step.Priority = model.Restricts
		}
		if p.want.Scope != model.Everything && step.Op == model.DescribeGroup {
			continue
		}
		step.Blocked = step.Blocked || step.Op == model.CreateGroup && p.awaitLists(p.want.Found.Unanswered)
		p.add(step)
	}
	for _, step := range p.Groups.Narrow {
		p.add(step)
	}
}

// closeGroups removes the rules and attachments that no member needs any more.
func (p planner) closeGroups() {
	// OVN keeps the connections of a member that it has lost, for as long as the Node lets them in. The
	// member went no later than the load balancer's last change.
	if left := p.want.Settings.DrainTimeout - max(p.lb.Age, 0); left > 0 && p.Groups.LeavesNodes &&
		!p.lb.Features.Proxies && len(p.moves) == 0 {
		p.awaitDrain(p.Now.Add(left))
	}
	if p.incomplete || !p.drainEnds.IsZero() || p.want.Scope != model.Everything {
		return
	}
	// Where nothing else restricts the Service, its rules stay until its listeners are closed.
	prerequisites := slices.Concat(p.moves, keysOf(p.Groups.Open), p.keys(model.CloseListener))
	p.cleanUpAll(p.Groups.Close, prerequisites)
}

func (p planner) classifyAdoption() {
	for _, step := range p.steps {
		if step.Service != p.want.Owner.UID || step.Blocked {
			continue
		}
		switch step.Op {
		case model.TagLoadBalancer, model.TagListener, model.TagPool:
			p.Adopts = true
		case model.CreateListener, model.SwitchPool, model.DeleteListener, model.BindFloatingIP,
			model.AllocateFloatingIP:
			p.MovesTraffic = true
		}
		p.MovesTraffic = p.MovesTraffic || step.Priority == model.Restricts
	}
}

func (p planner) awaitConsent() {
	if p.want.Settings.Adopt {
		tag := ownership.Tag(model.ShareWithKey, p.want.Owner.Namespace)
		p.Wait = Wait{For: "the tag " + tag + " on load balancer " + p.lb.ID, Blocked: true}
		p.notify(model.Warning("LoadBalancerNotAdopted", "Load balancer %s may serve another cluster, whose servers "+
			"are its members. To take it over all the same, run `openstack loadbalancer set --tag %s %s`.",
			p.lb.ID, tag, p.lb.ID))
		return
	}
	p.Wait = Wait{For: "the annotation " + annotation.Adopt, Blocked: true}
	why := "has this Service's name, but none of this cluster's Nodes as a member, so it may be another cluster's. " +
		"If it is this Service's"
	if p.lb.Claim.Restored {
		why = "was made for a Service of this name with the UID " + p.lb.Claim.Former.UID +
			", as after a restore from backup. If that Service is gone for good"
	}
	p.notify(model.Warning("LoadBalancerNotAdopted",
		"Load balancer %s %s, set %s=true to take it over; otherwise remove %s and %s to get a new one.",
		p.lb.ID, why, annotation.Adopt, annotation.LoadBalancerID, annotation.Address))
}

// failed handles a load balancer in ERROR, which a project can delete but not repair.
func (p planner) failed() {
	lb := p.lb
	// The guests of a replacement are still served by the old load balancer.
	if lb.Claim.Owns && (!lb.Shared() || p.want.Moving()) && !lb.Served(p.want.Record) {
		p.notify(buildFailed())
		p.add(p.step(model.DeleteFailedBuild, lb.ID, model.DeleteLoadBalancerAction{Seen: lb.Tags, Cascade: true},
			"delete load balancer %s, which never served", lb.ID).Removing(model.Seamless))
		return
	}
	repair := fmt.Sprintf("Ask the cloud's administrator to run `openstack loadbalancer failover %s`.", lb.ID)
	if !lb.Features.Proxies {
		repair = "The provider ovn has no failover, so only the cloud's administrator can reset its status."
	}
	replace := fmt.Sprintf("Or set %s=true to have it replaced behind the same floating IP.", annotation.ReplaceOnError)
	if obstacle := lb.Irreplaceable(p.want.Record); obstacle != "" {
		replace = "It cannot be replaced in place, because " + obstacle + ". Deleting the Service still works."
	}
	p.Wait = Wait{For: "the repair of load balancer " + lb.ID, Blocked: true}
	p.notify(model.Warning("LoadBalancerInError",
		"Load balancer %s is in ERROR. It may still carry traffic, but takes no change. %s %s", lb.ID, repair, replace))
}

func buildFailed() model.Notice {
	return model.Warning("LoadBalancerBuildFailed",
		"Octavia failed to build the load balancer. It is deleted and built again, with growing pauses. "+
			"The cause is in the log of Octavia's worker, which the cloud's administrator can read.")
}
