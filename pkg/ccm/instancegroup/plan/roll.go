package plan

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
)

// toReplace reports whether the rolling update replaces the member. An annotated Node needs no
// spec.rollingUpdate, and then gets its default limits.
func (p planner) toReplace(m *member) bool {
	return m.node != nil && m.node.Replace || p.group.Spec.RollingUpdate != nil && p.outdated(m)
}

// rollLimits gives maxSurge and maxUnavailable as numbers, of which at least one is positive.
func (p planner) rollLimits() (surge, unavailable int) {
	limits := p.group.Spec.RollingUpdate
	if limits == nil {
		limits = &v1alpha1.RollingUpdate{}
	}
	wanted := Wanted(p.group)
	surge = min(scaled(limits.MaxSurge, intstr.FromInt32(v1alpha1.DefaultMaxSurge), wanted, true), wanted)
	unavailable = scaled(limits.MaxUnavailable, intstr.FromInt32(0), wanted, false)
	if surge == 0 {
		unavailable = max(unavailable, 1)
	}
	return surge, unavailable
}

func scaled(value *intstr.IntOrString, byDefault intstr.IntOrString, total int, roundUp bool) int {
	// The schema admits only numbers and percentages.
	number, _ := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(value, byDefault), total, roundUp)
	return number
}

// roll gives up as many old members as the Ready Nodes of the others allow. An old member counts
// even without a Ready Node, so a network outage during a rolling update removes no more than usual.
func (p planner) roll(members memberList) {
	_, unavailable := p.rollLimits()
	p.plan.StayOutdated = len(members.live().where(func(m *member) bool { return p.outdated(m) && !p.toReplace(m) }))
	needed := Wanted(p.group) - unavailable
	for {
		live := members.live()
		old := live.where(p.toReplace)
		p.plan.ToReplace = len(old)
		if len(old) == 0 {
			return
		}
		victim := p.firstToGo(old, members)
		counted := live.where(func(m *member) bool { return m.available() || p.toReplace(m) && !victim.available() })
		if len(counted) <= needed {
			p.plan.Stalled = p.whyStalled(live)
			return
		}
		if p.outdated(victim) {
			p.replace(victim, "it is outdated, as the spec or the annotation "+v1alpha1.RestartedAtAnnotation+
				" has changed")
		} else {
			p.replace(victim, "its Node has the annotation "+v1alpha1.ReplaceAnnotation)
		}
	}
}

func (p planner) replace(m *member, why string) {
	m.Phase, m.Message = v1alpha1.Removing, why
	p.plan.Replacements = append(p.plan.Replacements, fmt.Sprintf("Replacing server %s: %s", m.Name, why))
}

func (p planner) whyStalled(live memberList) string {
	for _, m := range live {
		if why, overdue := p.unhealthy(m); overdue && !p.toReplace(m) {
			return fmt.Sprintf("The rolling update waits for server %s: %s. Mend or delete it, or correct the spec "+
				"(servers still to be replaced: %d)", m.Name, why, p.plan.ToReplace)
		}
	}
	return ""
}
