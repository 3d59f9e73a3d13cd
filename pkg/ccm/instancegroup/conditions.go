package instancegroup

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/ownership"
)

const maxMessage = 2048

// Reasons of the condition Ready.
const (
	ReasonInvalidSpec  = "InvalidSpec"
	ReasonServerFailed = "ServerFailed"

	reasonRunning         = "AllServersRunning"
	reasonQuota           = "QuotaExceeded"
	reasonServerGroupFull = "ServerGroupFull"
	reasonRepairStopped   = "RepairStopped"
)

// summary is the reason and message of the conditions Ready and Progressing.
type summary struct {
	reason, message string
	// warn is true if somebody may have to act.
	warn bool
	// mistake is true if the message lists mistakes in the spec, and so changes only with them.
	mistake bool
	// unobserved is true if the servers were not read, so the status' counts may be stale.
	unobserved bool
}

// summarize describes a plan that was applied, and the error that it met, if any.
func summarize(group *v1alpha1.InstanceGroup, applied plan.Plan, err error) summary {
	status, wanted := applied.Status, plan.Wanted(group)
	if err != nil && !isWait(err) {
		return summarizeError(err)
	}
	if backoff := status.QuotaBackoff; backoff != nil {
		return summary{reason: backoff.Reason, message: backoff.Message, warn: true}
	}
	if m, ok := firstIn(status, v1alpha1.Failed); ok {
		return summary{reason: ReasonServerFailed, warn: true, message: fmt.Sprintf(
			"%d of %d servers could not be built in %d tries: %s. One is kept for inspection. "+
				"To try again, change the spec or run: kubectl openstack retry instancegroup %s",
			status.FailedReplicas, wanted, m.Attempt, strings.TrimRight(m.Message, ". "), group.Name)}
	}
	if applied.Stalled != "" {
		return summary{reason: "RollingUpdateStalled", message: applied.Stalled, warn: true}
	}
	if _, draining := errors.AsType[*drainingError](err); draining {
		return summary{reason: "Draining", message: err.Error()}
	}
	count := fmt.Sprintf("%d of %d servers are running", status.ReadyReplicas, wanted)
	if group.DeletionTimestamp != nil && status.Replicas == 0 {
		return summary{reason: "Deleting", message: "The servers are gone. Deleting what they used"}
	}
	if group.DeletionTimestamp != nil {
		return summary{reason: "Deleting", message: fmt.Sprintf("Servers still to be deleted: %d", status.Replicas)}
	}
	if m, ok := firstIn(status, v1alpha1.Impaired); ok {
		return summary{reason: "ServerImpaired", message: fmt.Sprintf("%s; %s: %s", count, m.Name, m.Message)}
	}
	if applied.ToReplace > 0 {
		return summary{reason: "RollingUpdate", message: fmt.Sprintf("Servers still to be replaced: %d",
			applied.ToReplace)}
	}
	if m, ok := firstIn(status, v1alpha1.Removing); ok {
		return summary{reason: "Scaling", message: count + "; removing server " + m.Name}
	}
	if int(status.ReadyReplicas) != wanted || len(status.Members) != wanted ||
		wanted == 0 && len(status.ServerGroups) > 0 {
		return summary{reason: "Scaling", message: count}
	}
	return summary{reason: reasonRunning, message: count}
}

func summarizeError(err error) summary {
	s := summary{reason: "SyncFailed", message: err.Error(), warn: true}
	_, s.mistake = errors.AsType[*specError](err)
	switch kind := openstack.KindOf(err); {
	case s.mistake:
		s.reason = ReasonInvalidSpec
	case kind == openstack.Invalid:
		s.reason, s.message = ReasonInvalidSpec, "The cloud refuses what the spec asks for: "+s.message
	// Nova tells this quota from the others only in words.
	case strings.Contains(strings.ToLower(s.message), "too many servers in group"),
		strings.Contains(s.message, "server_group_members"):
		s.reason = reasonServerGroupFull
		s.message = "Nova's quota server_group_members (10 by default) is used up. Have it raised, " +
			"split the group, or set spec.serverGroupPolicy to none. " + s.message
	case kind == openstack.Quota:
		s.reason = reasonQuota
		s.message = "A quota of the project is used up. Have it raised, or lower spec.replicas. " + s.message
	}
	return s
}

func firstIn(status v1alpha1.Status, phase v1alpha1.Phase) (v1alpha1.Member, bool) {
	at := slices.IndexFunc(status.Members, func(m v1alpha1.Member) bool { return m.Phase == phase })
	if at < 0 {
		return v1alpha1.Member{}, false
	}
	return status.Members[at], true
}

func setConditions(status *v1alpha1.Status, group *v1alpha1.InstanceGroup, s summary, progressing bool) {
	set := func(kind string, is metav1.ConditionStatus, reason, message string) {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: kind, Status: is, ObservedGeneration: group.Generation,
			Reason: reason, Message: ownership.Cut(message, maxMessage),
		})
	}
	count := fmt.Sprintf("%d of %d Nodes are Ready", status.AvailableReplicas, group.Spec.Replicas)
	switch {
	case s.unobserved:
		set(v1alpha1.Available, metav1.ConditionUnknown, s.reason, s.message)
	case status.AvailableReplicas >= group.Spec.Replicas:
		set(v1alpha1.Available, metav1.ConditionTrue, "AllNodesReady", count)
	case status.RepairStopped != "":
		set(v1alpha1.Available, metav1.ConditionFalse, reasonRepairStopped, count+"; "+status.RepairStopped)
	default:
		set(v1alpha1.Available, metav1.ConditionFalse, "NodesNotReady", count+firstUnhealthy(*status))
	}
	set(v1alpha1.Ready, conditionStatus(s.reason == reasonRunning), s.reason, s.message)
	set(v1alpha1.Progressing, conditionStatus(progressing), s.reason, s.message)
}

func firstUnhealthy(status v1alpha1.Status) string {
	for _, m := range status.Members {
		switch {
		case m.UnhealthySince == nil || m.Phase == v1alpha1.Removing:
		case m.Phase == v1alpha1.Impaired:
			return fmt.Sprintf("; %s: %s", m.Name, m.Message)
		case m.Node == "":
			return fmt.Sprintf("; server %s has not joined the cluster. "+
				"If it does not join, read its console log and check spec.userDataSecret", m.Name)
		default:
			return fmt.Sprintf("; Node %s is not Ready", m.Node)
		}
	}
	return ""
}

func conditionStatus(is bool) metav1.ConditionStatus {
	if is {
		return metav1.ConditionTrue
	}
	return metav1.ConditionFalse
}

// isNews reports whether a summary deserves a new Event. A lasting fault raises one, but each set of
// mistakes in the spec raises its own.
func isNews(s summary, before v1alpha1.Status) bool {
	ready := meta.FindStatusCondition(before.Conditions, v1alpha1.Ready)
	return ready == nil || ready.Reason != s.reason ||
		s.mistake && ready.Message != ownership.Cut(s.message, maxMessage)
}
