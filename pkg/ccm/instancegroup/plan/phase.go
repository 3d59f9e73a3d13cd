package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/setting"
)

const (
	// buildLimit is long enough for bare metal.
	buildLimit = time.Hour
	// faultLag is how long a server in ERROR is given to get its reason.
	faultLag = 15 * time.Second

	replaceByHand = "delete the server to get a new one"
)

// successor is what a new member inherits from the one that it replaces.
type successor struct{ attempt, repairs int32 }

func (p planner) maxAttempts() int32 {
	return cmp.Or(p.group.Spec.MaxAttempts, v1alpha1.DefaultMaxAttempts)
}

// assignPhases gives each member its phase, and returns a successor for each failed build to retry.
func (p planner) assignPhases(members memberList) (successors []successor) {
	removed := setting.Split(p.group.Annotations[v1alpha1.RemoveAnnotation])
	for _, m := range members.live() {
		before, fault := m.Phase, p.buildFault(m)
		if fault != "" && before != v1alpha1.Failed {
			p.plan.Failures = append(p.plan.Failures, fmt.Sprintf("Server %s could not be built, on try %d of %d: %s",
				m.Name, m.Attempt, p.maxAttempts(), fault))
		}
		switch {
		case slices.Contains(removed, m.Name):
			m.Phase, m.Message = v1alpha1.Removing, ""
		case m.Phase == v1alpha1.Failed && (p.outdated(m) || m.Attempt < p.maxAttempts()):
			m.Phase = v1alpha1.Removing
		case m.Phase == v1alpha1.Failed && m.server == nil:
			m.ServerID = "" // Otherwise every reconcile would ask Nova for it.
		case m.Phase == v1alpha1.Failed && m.deleting():
		case m.server == nil && (m.ServerID != "" || p.outdated(m)), m.deleting():
			m.Phase, m.Message = v1alpha1.Removing, ""
		case m.server == nil:
			m.Phase = v1alpha1.Pending
		case fault != "" && p.outdated(m):
			m.Phase, m.Message = v1alpha1.Removing, fault
		case fault != "" && m.Attempt < p.maxAttempts():
			m.Phase, m.Message = v1alpha1.Removing, fault
			successors = append(successors, successor{attempt: m.Attempt + 1, repairs: m.Repairs})
		case fault != "":
			m.Phase, m.Message = v1alpha1.Failed, fault
		case m.server.Status == nova.StatusBuild, p.awaitsFault(m):
			m.Phase, m.Message = v1alpha1.Building, ""
		case m.serving():
			m.Phase, m.Message, m.Attempt = v1alpha1.Running, "", 0
		default:
			m.Phase, m.Message, m.Attempt = v1alpha1.Impaired, describeState(*m.server), 0
		}
		if m.Phase == v1alpha1.Running && (before == v1alpha1.Pending || before == v1alpha1.Building) {
			p.plan.Status.SuccessfulBuilds++
		}
	}
	// Deleting the server that was kept for inspection also asks for new tries.
	if p.retryAsked() || keptFailure(members) == nil {
		for _, m := range members.in(v1alpha1.Failed) {
			m.Phase = v1alpha1.Removing
		}
	}
	return successors
}

func describeState(server nova.Server) string {
	state := server.Status
	if server.Status == nova.StatusError && server.Fault.Message != "" {
		state = "in ERROR: " + strings.TrimRight(server.Fault.Message, ". ")
	}
	return "the server is " + state + ". Make it ACTIVE again, or " + replaceByHand
}

// buildFault says why a server could not be built. One that was built has none, whatever its state:
// its disks may hold data, and a fault of the cloud can put a whole pool in ERROR.
func (p planner) buildFault(m *member) string {
	switch {
	case m.server == nil || m.wasBuilt() || m.deleting() || p.awaitsFault(m):
		return ""
	case m.server.Status == nova.StatusError:
		return cmp.Or(m.server.Fault.Message, "Nova gives no reason")
	case m.server.Status == nova.StatusBuild && !m.server.Created.IsZero() &&
		p.observed.Now.Sub(m.server.Created.Time) > buildLimit:
		return "it was still building after " + duration.HumanDuration(buildLimit)
	}
	return ""
}

// wasBuilt is also true for a member whose status was lost. A Node shows a build that nobody saw end.
func (m *member) wasBuilt() bool { return m.Attempt == 0 || m.node != nil }

// awaitsFault is true just after a build has failed: Nova stores the state first and the reason next.
func (p planner) awaitsFault(m *member) bool {
	return !m.wasBuilt() && m.Phase != v1alpha1.Failed && m.server.Status == nova.StatusError &&
		m.server.Fault.Message == "" && p.observed.Now.Sub(m.server.Updated.Time).Abs() < faultLag
}

func (m *member) deleting() bool { return m.server != nil && beingDeleted(*m.server) }

func beingDeleted(server nova.Server) bool {
	return server.TaskState == "deleting" || server.TaskState == "soft-deleting"
}

// serving is true during a live migration too, which a guest does not notice.
func (m *member) serving() bool {
	return m.server != nil && (m.server.Status == nova.StatusActive || m.server.Status == "MIGRATING")
}

// available reports whether pods can run on the member.
func (m *member) available() bool {
	return m.serving() && !m.deleting() && m.node != nil && m.node.Ready
}

func (p planner) outdated(m *member) bool {
	zones := p.group.Spec.Zones
	return m.Template != p.template || len(zones) > 0 && !slices.Contains(zones, m.Zone)
}

// keptFailure is the one failed member whose server stays for inspection.
func keptFailure(members memberList) *member {
	for _, m := range slices.Backward(members) {
		if m.Phase == v1alpha1.Failed && m.server != nil && !m.deleting() {
			return m
		}
	}
	return nil
}
