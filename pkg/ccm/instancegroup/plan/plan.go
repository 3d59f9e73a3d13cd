// Package plan decides what an instance group needs, from what was observed. It does no I/O.
package plan

import (
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
)

const (
	// ConfirmWithin is how long a create with an unknown outcome is given to show up.
	ConfirmWithin = 30 * time.Second
	// buildLimit is long enough for bare metal.
	buildLimit = time.Hour
	// faultLag is how long a server in ERROR is given to get its reason.
	faultLag = 15 * time.Second
	// startsPerPass bounds the ports and addresses that a group holds while Nova refuses its servers.
	startsPerPass = 10
)

// Observed is the state of the cloud and the cluster. It may hold other people's resources.
type Observed struct {
	Servers      []nova.Server
	Ports        []neutron.Port
	FloatingIPs  []neutron.FloatingIP
	ServerGroups []nova.ServerGroup
	// Gone holds the IDs of servers that Nova, asked for each, says do not exist.
	Gone  map[string]bool
	Nodes []Node
	// OthersServerGroups are those that other instance groups have in their status.
	OthersServerGroups []string
	Now                time.Time
}

// Node is a Kubernetes Node. Its ServerID is empty until it is initialised.
type Node struct {
	Name, ServerID string
	Ready          bool
}

// Network is a member's part of Neutron.
type Network struct {
	// Ports has a place for each network. The ID of a missing port is empty.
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
	// Unsettled is true if there are steps, or the cloud is still at work on earlier ones.
	Unsettled bool
}

// planner holds what every decision about one group needs.
type planner struct {
	group    *v1alpha1.InstanceGroup
	marks    Marks
	template string
	seen     Observed
}

// Make plans the next pass over a group.
func Make(group *v1alpha1.InstanceGroup, cluster ownership.Cluster, seen Observed) Plan {
	p := planner{group: group, marks: MarksOf(group, cluster), template: templateHash(group), seen: seen}
	plan := Plan{Networks: map[string]*Network{}, Status: v1alpha1.Status{
		ObservedGeneration: group.Generation, Conditions: slices.Clone(group.Status.Conditions),
		LastOrdinal: group.Status.LastOrdinal,
	}}
	members := p.gather()
	for _, m := range members {
		_, ordinal := splitNumber(m.Name)
		plan.Status.LastOrdinal = max(plan.Status.LastOrdinal, ordinal)
	}
	var retries []int32
	retries, plan.Failures = p.judge(members)
	p.shrink(members)
	members = p.grow(members, retries, &plan.Status.LastOrdinal)
	p.planMembers(members, &plan)
	p.planServerGroups(members, &plan)
	plan.Unsettled = plan.Unsettled || len(plan.Steps) > 0
	return plan
}

func (p planner) planMembers(members []*member, plan *Plan) {
	kept := keptFailure(members)
	starts := 0
	for _, m := range members {
		steps := m.dropSpares()
		switch {
		case m.Phase == v1alpha1.Removing && m.empty() && m.UnconfirmedSince == nil:
			continue
		case m.Phase == v1alpha1.Removing, m.Phase == v1alpha1.Failed && m != kept:
			steps = append(steps, m.tearDown()...)
			plan.Unsettled = plan.Unsettled || !m.empty()
		case m.Phase == v1alpha1.Pending:
			if starts++; starts <= startsPerPass && m.UnconfirmedSince == nil {
				steps = append(steps, p.start(m)...)
			}
		case m.Phase == v1alpha1.Running:
			steps = append(steps, p.repair(m)...)
		}
		for _, step := range steps {
			step.Member = m.Name
			plan.Steps = append(plan.Steps, step)
		}
		plan.Unsettled = plan.Unsettled || m.Phase == v1alpha1.Pending || m.Phase == v1alpha1.Building ||
			m.UnconfirmedSince != nil
		plan.Networks[m.Name] = &m.Network
		p.report(m, &plan.Status)
	}
}

// Finished reports whether the group has nothing left in the cloud.
func (p Plan) Finished() bool {
	return len(p.Status.Members) == 0 && len(p.Status.ServerGroups) == 0 && len(p.Steps) == 0
}

// Has reports whether one of the steps is one of the actions.
func (p Plan) Has(actions ...Action) bool {
	return slices.ContainsFunc(p.Steps, func(step Step) bool { return slices.Contains(actions, step.Action) })
}
