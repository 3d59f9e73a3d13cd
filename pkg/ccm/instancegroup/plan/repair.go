package plan

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
)

// repair gives up the members that have been unhealthy for too long. It does not wait for their
// successors: the pods are gone already, and only deleting a server frees its volumes and quota.
func (p planner) repair(members memberList) (successors []successor) {
	for _, m := range members.live() {
		p.trackHealth(m)
		if m.node != nil && m.node.Replace && !m.node.Ready {
			p.replace(m, "its Node has the annotation "+v1alpha1.ReplaceAnnotation)
		}
	}
	due := members.live().where(func(m *member) bool {
		_, overdue := p.unhealthy(m)
		return overdue
	})
	if p.group.Spec.Repair == nil || len(due) == 0 {
		return nil
	}
	if p.plan.Status.RepairStopped = p.whyNotRepair(members.live(), due); p.plan.Status.RepairStopped != "" {
		return nil
	}
	for _, m := range due {
		if p.group.Status.RepairStopped != "" {
			// Nodes come back one by one after an outage, so the last ones get their time anew.
			m.UnhealthySince = p.now()
			continue
		}
		why, _ := p.unhealthy(m)
		p.replace(m, why)
		successors = append(successors, successor{attempt: 1, repairs: m.Repairs + 1})
	}
	return successors
}

func (p planner) trackHealth(m *member) {
	if p.retryAsked() {
		m.Repairs = 0
	}
	switch {
	case m.available():
		m.UnhealthySince, m.Repairs = nil, 0
	case m.Phase != v1alpha1.Running && m.Phase != v1alpha1.Impaired:
		m.UnhealthySince = nil
	case m.UnhealthySince == nil, m.node != nil && m.Node == "":
		// A Node that has just joined gets the whole time to become Ready.
		m.UnhealthySince = p.now()
	}
}

// unhealthy says what is wrong with a built member that has no Ready Node, and whether its time is up.
func (p planner) unhealthy(m *member) (why string, overdue bool) {
	if m.UnhealthySince == nil {
		return "", false
	}
	policy := p.group.Spec.Repair
	if policy == nil {
		policy = &v1alpha1.Repair{}
	}
	limit := durationOr(policy.NotReadyFor, v1alpha1.DefaultNotReadyFor)
	switch {
	case !m.serving():
		why = fmt.Sprintf("it is %s, and has been unhealthy for %s", m.server.Status, duration.HumanDuration(limit))
	case m.node != nil:
		why = fmt.Sprintf("its Node %s has not been Ready for %s", m.node.Name, duration.HumanDuration(limit))
	default:
		limit = durationOr(policy.JoinTimeout, v1alpha1.DefaultJoinTimeout)
		why = "it has not joined the cluster within " + duration.HumanDuration(limit)
	}
	return why, p.expired(m.UnhealthySince, limit)
}

func durationOr(given *metav1.Duration, byDefault time.Duration) time.Duration {
	if given == nil {
		return byDefault
	}
	return given.Duration
}

// whyNotRepair looks for signs of a fault that new servers would not mend.
func (p planner) whyNotRepair(live, due memberList) string {
	allowed := max(1, scaled(p.group.Spec.Repair.MaxUnhealthy, intstr.FromString(v1alpha1.DefaultMaxUnhealthy),
		Wanted(p.group), false))
	unhealthy := len(live.where(func(m *member) bool { return m.UnhealthySince != nil || m.Repairs > 0 }))
	ready := len(slices.DeleteFunc(slices.Clone(p.observed.Nodes), func(node Node) bool { return !node.Ready }))
	repeated := due.find(func(m *member) bool { return m.Repairs >= p.maxAttempts() })
	switch {
	case unhealthy > allowed:
		return fmt.Sprintf("%d servers are unhealthy, and spec.repair.maxUnhealthy allows %d. "+
			"Look for a cause that they share, such as the network or an expired join token", unhealthy, allowed)
	case 2*ready < len(p.observed.Nodes):
		// A group too small for maxUnhealthy to show an outage is protected by the rest of the cluster.
		return fmt.Sprintf("only %d of the cluster's %d Nodes are Ready, which looks like an outage. "+
			"Repair resumes once half of them are", ready, len(p.observed.Nodes))
	case repeated != nil:
		return fmt.Sprintf("%d new servers in a row never got a Ready Node. Read the console log of the last, %s, "+
			"then run: kubectl openstack retry instancegroup %s", repeated.Repairs, repeated.Name, p.group.Name)
	}
	return ""
}
