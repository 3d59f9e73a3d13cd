package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// judge gives each member its phase. It returns the attempt number for each replacement of a
// failed server, and a description of each new failure.
func (p planner) judge(members roster) (retries []int32, failures []string) {
	limit := cmp.Or(p.group.Spec.MaxAttempts, v1alpha1.DefaultMaxAttempts)
	for _, m := range members.live() {
		fault := p.fault(m)
		if fault != "" && m.Phase != v1alpha1.Failed {
			failures = append(failures, fmt.Sprintf("Server %s failed: %s", m.Name, fault))
		}
		switch {
		case m.Phase == v1alpha1.Failed && (p.outdated(m) || m.Attempt < limit):
			m.Phase = v1alpha1.Removing
		case m.Phase == v1alpha1.Failed && (m.server == nil || m.deleting()):
		case m.server == nil && (m.ServerID != "" || p.outdated(m)), m.deleting():
			m.Phase, m.Message = v1alpha1.Removing, ""
		case m.server == nil:
			m.Phase = v1alpha1.Pending
		case fault != "" && p.outdated(m):
			m.Phase, m.Message = v1alpha1.Removing, fault
		case fault != "" && m.Attempt < limit:
			m.Phase, m.Message = v1alpha1.Removing, fault
			retries = append(retries, m.Attempt+1)
		case fault != "":
			m.Phase, m.Message = v1alpha1.Failed, fault
		case m.server.Status == nova.StatusBuild, p.awaitsFault(m):
			m.Phase, m.Message = v1alpha1.Building, ""
		case m.serving():
			m.Phase, m.Message, m.Attempt = v1alpha1.Running, "", 0
		default:
			m.Phase, m.Message = v1alpha1.Impaired, "the server is "+m.server.Status
		}
	}
	// Deleting the server that was kept for inspection is how an operator asks for new tries.
	if keptFailure(members) == nil {
		for _, m := range members {
			if m.Phase == v1alpha1.Failed {
				m.Phase = v1alpha1.Removing
			}
		}
	}
	return retries, failures
}

func (p planner) fault(m *member) string {
	switch {
	case m.server == nil || m.deleting() || p.awaitsFault(m):
		return ""
	case m.server.Status == nova.StatusError:
		return cmp.Or(m.server.Fault.Message, "Nova gives no reason")
	case m.server.Status == nova.StatusBuild && !m.server.Created.IsZero() &&
		p.seen.Now.Sub(m.server.Created.Time) > buildLimit:
		return "it was still building after " + buildLimit.String()
	}
	return ""
}

// awaitsFault is true just after a build has failed: Nova stores the state first and the reason next.
func (p planner) awaitsFault(m *member) bool {
	return (m.Phase == v1alpha1.Pending || m.Phase == v1alpha1.Building) && m.server.Status == nova.StatusError &&
		m.server.Fault.Message == "" && p.seen.Now.Sub(m.server.Updated.Time).Abs() < faultLag
}

func (m *member) deleting() bool { return m.server != nil && beingDeleted(*m.server) }

func beingDeleted(server nova.Server) bool {
	return server.TaskState == "deleting" || server.TaskState == "soft-deleting"
}

// serving is true during a live migration too, which a guest does not notice.
func (m *member) serving() bool {
	return m.server.Status == nova.StatusActive || m.server.Status == "MIGRATING"
}

func (p planner) outdated(m *member) bool {
	zones := p.group.Spec.Zones
	return m.Template != p.template || len(zones) > 0 && !slices.Contains(zones, m.Zone)
}

// keptFailure is the one failed member whose server stays for inspection.
func keptFailure(members roster) *member {
	for _, m := range slices.Backward(members) {
		if m.Phase == v1alpha1.Failed && m.server != nil && !m.deleting() {
			return m
		}
	}
	return nil
}

func (r roster) live() roster {
	return slices.DeleteFunc(slices.Clone(r), func(m *member) bool { return m.Phase == v1alpha1.Removing })
}

func (r roster) perZone() map[string]int {
	counts := map[string]int{}
	for _, m := range r {
		counts[m.Zone]++
	}
	return counts
}

// Wanted is how many servers a group should have.
func Wanted(group *v1alpha1.InstanceGroup) int {
	if group.DeletionTimestamp != nil {
		return 0
	}
	return int(max(0, group.Spec.Replicas))
}

// shrink gives up the members that are worth least, then the newest of the fullest zone.
func (p planner) shrink(members roster) {
	kept := keptFailure(members)
	for live := members.live(); len(live) > Wanted(p.group); live = live.live() {
		counts := live.perZone()
		victim := slices.MinFunc(live, func(a, b *member) int {
			_, ordinalA := splitNumber(a.Name)
			_, ordinalB := splitNumber(b.Name)
			return cmp.Or(p.worth(a, kept)-p.worth(b, kept), counts[b.Zone]-counts[a.Zone],
				cmp.Compare(ordinalB, ordinalA))
		})
		victim.Phase, victim.Message = v1alpha1.Removing, ""
	}
}

func (p planner) worth(m, kept *member) int {
	// From the least worth keeping to the most.
	return slices.Index([]bool{
		m.Phase == v1alpha1.Failed && m != kept,
		m.Phase == v1alpha1.Failed,
		m.Phase == v1alpha1.Pending,
		m.Phase == v1alpha1.Impaired || m.Phase == v1alpha1.Running && m.cutOff(),
		m.Phase == v1alpha1.Building,
		m.node == nil || !m.node.Ready,
		true,
	}, true)*2 + oneIf(!p.outdated(m))
}

// cutOff reports whether a running server lacks an address or has a detached port.
func (m *member) cutOff() bool {
	return len(m.FixedAddresses()) == 0 ||
		slices.ContainsFunc(m.Ports, func(port neutron.Port) bool { return port.DeviceID == "" })
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// grow adds members, each to the emptiest zone.
func (p planner) grow(members roster, retries []int32, lastOrdinal *int64) roster {
	live := members.live()
	counts := live.perZone()
	for added := range Wanted(p.group) - len(live) {
		*lastOrdinal++
		m := &member{Member: v1alpha1.Member{
			Name: p.marks.memberName(*lastOrdinal), Phase: v1alpha1.Pending, Template: p.template, Attempt: 1,
		}}
		if added < len(retries) {
			m.Attempt = retries[added]
		}
		if zones := p.group.Spec.Zones; len(zones) > 0 {
			m.Zone = slices.MinFunc(zones, func(a, b string) int { return counts[a] - counts[b] })
			counts[m.Zone]++
		}
		members = append(members, m)
	}
	return members
}
