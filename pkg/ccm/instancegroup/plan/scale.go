package plan

import (
	"cmp"
	"slices"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// Wanted is how many servers a group should have.
func Wanted(group *v1alpha1.InstanceGroup) int {
	if group.DeletionTimestamp != nil {
		return 0
	}
	return int(max(0, group.Spec.Replicas))
}

// shrink removes the members beyond replicas and the surge of a rolling update.
func (p planner) shrink(members memberList) {
	surge, _ := p.rollLimits()
	live := members.live()
	for len(live) > Wanted(p.group)+min(surge, len(live.where(p.toReplace))) {
		victim := p.firstToGo(live, members)
		victim.Phase, victim.Message = v1alpha1.Removing, ""
		live = live.live()
	}
}

// firstToGo picks the least useful candidate, then the newest of the fullest zone.
func (p planner) firstToGo(candidates, all memberList) *member {
	kept, counts := keptFailure(all), all.live().perZone()
	return slices.MinFunc(candidates, func(a, b *member) int {
		_, ordinalA := splitNumber(a.Name)
		_, ordinalB := splitNumber(b.Name)
		return cmp.Or(p.keepPriority(a, kept)-p.keepPriority(b, kept), counts[b.Zone]-counts[a.Zone],
			cmp.Compare(ordinalB, ordinalA))
	})
}

// keepPriority is lowest for the member to remove first. Among equals, one that is outdated goes first.
func (p planner) keepPriority(m, kept *member) int {
	priority := 2 * slices.Index([]bool{
		m.Phase == v1alpha1.Failed && m != kept,
		m.Phase == v1alpha1.Failed,
		m.Phase == v1alpha1.Pending,
		m.Phase == v1alpha1.Impaired || m.Phase == v1alpha1.Running && m.disconnected(),
		m.Phase == v1alpha1.Building,
		!m.available(),
		true,
	}, true)
	if p.outdated(m) || p.toReplace(m) {
		return priority
	}
	return priority + 1
}

// disconnected reports whether a running server lacks an address or has a detached port.
func (m *member) disconnected() bool {
	return len(m.FixedAddresses()) == 0 ||
		slices.ContainsFunc(m.Ports, func(port neutron.Port) bool { return port.DeviceID == "" })
}

// grow adds members, each to the emptiest zone.
func (p planner) grow(members memberList, successors []successor) memberList {
	live := members.live()
	staying := live.where(func(m *member) bool { return !p.toReplace(m) })
	surge, _ := p.rollLimits()
	// A Node that is being drained still uses its server, and so its share of the surge.
	room := Wanted(p.group) + surge - len(live) - len(members.in(v1alpha1.Removing).where((*member).available))
	missing := min(Wanted(p.group)-len(staying), room)
	if p.group.Spec.RollingUpdate == nil {
		missing = max(missing, Wanted(p.group)-len(live))
	}
	counts := staying.perZone()
	for added := range missing {
		p.plan.Status.LastOrdinal++
		m := &member{Member: v1alpha1.Member{
			Name: p.marks.memberName(p.plan.Status.LastOrdinal), Phase: v1alpha1.Pending, Template: p.template,
			Attempt: 1, Zone: EmptiestZone(p.group, counts),
		}}
		if added < len(successors) {
			m.Attempt, m.Repairs = successors[added].attempt, successors[added].repairs
		}
		counts[m.Zone]++
		members = append(members, m)
	}
	return members
}

// EmptiestZone is the zone of the next server, given how many each has. It is empty if Nova chooses.
func EmptiestZone(group *v1alpha1.InstanceGroup, counts map[string]int) string {
	if len(group.Spec.Zones) == 0 {
		return ""
	}
	return slices.MinFunc(group.Spec.Zones, func(a, b string) int { return counts[a] - counts[b] })
}
