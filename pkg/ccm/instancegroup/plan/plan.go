// Package plan decides what an instance group needs, from what was observed. It does no I/O.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
)

// ConfirmWithin is how long a create with an unknown outcome is given to show up.
const ConfirmWithin = 30 * time.Second

// Observed is the state of the cloud and the cluster. It may hold other people's resources.
type Observed struct {
	Servers      []nova.Server
	Ports        []neutron.Port
	FloatingIPs  []neutron.FloatingIP
	ServerGroups []nova.ServerGroup
	// Gone holds the IDs of servers that Nova, asked for each, says do not exist.
	Gone map[string]bool
	// Nodes are all of the cluster's.
	Nodes []Node
	// OthersServerGroups are those that other instance groups have in their status.
	OthersServerGroups []string
	Now                time.Time
}

// Node is a Kubernetes Node. Its ServerID and ProviderID are empty until it is initialised.
type Node struct {
	Name, ServerID, ProviderID string
	Ready                      bool
	// Replace is true if its annotation asks for a new server.
	Replace bool
	// NeedsUpdate is true if its labels or taints are not those of the group.
	NeedsUpdate bool
}

// Network is a member's ports and floating IP.
type Network struct {
	// Ports has an entry for each network. The ID of a missing port is empty.
	Ports      []neutron.Port
	FloatingIP neutron.FloatingIP
}

// Plan is what to do next for a group.
type Plan struct {
	// Status must be stored before any step is applied. Its conditions are still the old ones.
	Status v1alpha1.Status
	Steps  []Step
	// Networks is keyed by member.
	Networks map[string]*Network
	// ServerGroupID is the existing server group for new servers, if there is one.
	ServerGroupID string
	// Conflict says why no server can be made, if none can.
	Conflict string
	// Failures describes the servers that have failed since the last plan.
	Failures []string
	// Replacements says, for each built server that this plan gives up, why it is replaced.
	Replacements []string
	// ToReplace counts the servers that the rolling update has still to give up.
	ToReplace int
	// StayOutdated counts the outdated servers that nothing replaces.
	StayOutdated int
	// Stalled says why the rolling update cannot go on, if it cannot.
	Stalled string
	// InProgress is true if there are steps, or the cloud is still at work on earlier ones.
	InProgress bool
	// RecheckAt is the next deadline that changes the plan. It is zero if there is none.
	RecheckAt time.Time
}

// planner holds what every decision about one group needs, and the plan so far.
type planner struct {
	group    *v1alpha1.InstanceGroup
	marks    Marks
	template string
	observed Observed
	plan     *Plan
}

// Make plans the next reconcile of a group.
func Make(group *v1alpha1.InstanceGroup, cluster ownership.Cluster, observed Observed) Plan {
	old := group.Status.DeepCopy()
	plan := &Plan{Networks: map[string]*Network{}, Status: v1alpha1.Status{
		ObservedGeneration: group.Generation, Conditions: old.Conditions, LastOrdinal: old.LastOrdinal,
		SuccessfulBuilds: old.SuccessfulBuilds, ObservedRetry: group.Annotations[v1alpha1.RetryAnnotation],
	}}
	p := planner{
		group: group, marks: MarksOf(group, cluster), template: templateHash(group), observed: observed, plan: plan,
	}
	members := p.gather()
	for _, m := range members {
		_, ordinal := splitNumber(m.Name)
		plan.Status.LastOrdinal = max(plan.Status.LastOrdinal, ordinal)
	}
	successors := p.assignPhases(members)
	successors = append(successors, p.repair(members)...)
	p.shrink(members)
	p.roll(members)
	members = p.grow(members, successors)
	p.planMembers(members)
	p.planServerGroups()
	p.backOff()
	plan.InProgress = plan.InProgress || len(plan.Steps) > 0
	return *plan
}

func (p planner) planMembers(members memberList) {
	kept, starting, draining := keptFailure(members), p.chooseStarts(members), p.chooseDrains(members)
	for _, m := range members {
		steps := m.deleteDuplicates()
		if m.node != nil && m.node.NeedsUpdate && m.Phase != v1alpha1.Removing {
			steps = append(steps, Step{Action: UpdateNode, Name: m.node.Name})
		}
		switch {
		case m.Phase == v1alpha1.Removing && m.empty() && m.UnconfirmedSince == nil:
			continue
		case m.Phase == v1alpha1.Removing, m.Phase == v1alpha1.Failed && m != kept:
			steps = append(steps, p.planDeletion(m, slices.Contains(draining, m))...)
			p.plan.InProgress = p.plan.InProgress || !m.empty()
		case slices.Contains(starting, m):
			steps = append(steps, p.start(m)...)
		case m.Phase == v1alpha1.Running:
			steps = append(steps, p.restoreNetwork(m)...)
		}
		for _, step := range steps {
			step.Member = m.Name
			p.plan.Steps = append(p.plan.Steps, step)
		}
		p.plan.InProgress = p.plan.InProgress || m.Phase == v1alpha1.Building || m.UnconfirmedSince != nil
		p.plan.Networks[m.Name] = &m.Network
		p.report(m)
	}
}

// expired reports whether limit has passed since a time. If not, the plan asks for a reconcile then.
func (p planner) expired(since *metav1.Time, limit time.Duration) bool {
	if since == nil {
		return false
	}
	deadline := since.Add(limit)
	if !p.observed.Now.Before(deadline) {
		return true
	}
	if p.plan.RecheckAt.IsZero() || deadline.Before(p.plan.RecheckAt) {
		p.plan.RecheckAt = deadline
	}
	return false
}

func (p planner) retryAsked() bool {
	return p.plan.Status.ObservedRetry != "" && p.plan.Status.ObservedRetry != p.group.Status.ObservedRetry
}

func (p planner) now() *metav1.Time { return &metav1.Time{Time: p.observed.Now} }

// Notes tells a person what the plan means beyond its steps.
func (p Plan) Notes() []string {
	notes := slices.Concat(p.Failures, p.Replacements)
	if p.ToReplace > 0 {
		notes = append(notes, cmp.Or(p.Stalled, fmt.Sprintf("Servers still to be replaced: %d.", p.ToReplace)))
	}
	if p.StayOutdated > 0 {
		notes = append(notes, fmt.Sprintf("Outdated servers: %d. They stay, unless you set spec.rollingUpdate.",
			p.StayOutdated))
	}
	if p.Status.RepairStopped != "" {
		notes = append(notes, "Repair is stopped: "+p.Status.RepairStopped)
	}
	return notes
}

// Finished reports whether the group has nothing left in the cloud.
func (p Plan) Finished() bool {
	return len(p.Status.Members) == 0 && len(p.Status.ServerGroups) == 0 && len(p.Steps) == 0
}

// Has reports whether one of the steps is one of the actions.
func (p Plan) Has(actions ...Action) bool {
	return slices.ContainsFunc(p.Steps, func(step Step) bool { return slices.Contains(actions, step.Action) })
}
