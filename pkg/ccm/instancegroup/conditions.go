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

// verdict is the reason and message of a group's conditions.
type verdict struct {
	reason, message string
	// warn is true if somebody may have to act.
	warn bool
}

const reasonRunning = "AllServersRunning"

// judge sums up a status and the trouble that the pass met, if any.
func judge(group *v1alpha1.InstanceGroup, status v1alpha1.Status, trouble error) verdict {
	if trouble != nil && !isWait(trouble) {
		return blame(trouble)
	}
	if m, ok := firstIn(status, v1alpha1.Failed); ok {
		return verdict{"ServerFailed",
			fmt.Sprintf("%d of %d servers failed, on try %d: %s. One is kept for inspection; "+
				"change the spec or delete that server to try again",
				status.FailedReplicas, plan.Wanted(group), m.Attempt, strings.TrimRight(m.Message, ". ")), true}
	}
	if _, draining := errors.AsType[*drainingError](trouble); draining {
		return verdict{reason: "Draining", message: trouble.Error()}
	}
	count := fmt.Sprintf("%d of %d servers are running", status.ReadyReplicas, plan.Wanted(group))
	if group.DeletionTimestamp != nil {
		return verdict{reason: "Deleting", message: fmt.Sprintf("%d servers are left", status.Replicas)}
	}
	if m, ok := firstIn(status, v1alpha1.Impaired); ok {
		return verdict{reason: "ServerImpaired", message: fmt.Sprintf("%s; %s: %s", count, m.Name, m.Message)}
	}
	if int(status.ReadyReplicas) != len(status.Members) || plan.Wanted(group) == 0 && len(status.ServerGroups) > 0 {
		return verdict{reason: "Scaling", message: count}
	}
	return verdict{reason: reasonRunning, message: count}
}

func blame(trouble error) verdict {
	_, mistake := errors.AsType[*specError](trouble)
	switch kind := openstack.KindOf(trouble); {
	case mistake || kind == openstack.Invalid:
		return verdict{"InvalidSpec", trouble.Error(), true}
	// Nova tells this quota from the others only in words.
	case strings.Contains(strings.ToLower(trouble.Error()), "too many servers in group"),
		strings.Contains(trouble.Error(), "server_group_members"):
		return verdict{"ServerGroupFull",
			"Nova's quota server_group_members (10 by default) is used up. Have it raised, " +
				"split the group, or set spec.serverGroupPolicy to none. " + trouble.Error(), true}
	case kind == openstack.Quota:
		return verdict{"QuotaExceeded", trouble.Error(), true}
	}
	return verdict{"SyncFailed", trouble.Error(), true}
}

func firstIn(status v1alpha1.Status, phase v1alpha1.Phase) (v1alpha1.Member, bool) {
	at := slices.IndexFunc(status.Members, func(m v1alpha1.Member) bool { return m.Phase == phase })
	if at < 0 {
		return v1alpha1.Member{}, false
	}
	return status.Members[at], true
}

func setConditions(status *v1alpha1.Status, generation int64, v verdict, progressing bool) {
	for _, c := range []struct {
		kind string
		is   bool
	}{{v1alpha1.Ready, v.reason == reasonRunning}, {v1alpha1.Progressing, progressing}} {
		condition := metav1.Condition{
			Type: c.kind, Status: metav1.ConditionFalse, ObservedGeneration: generation,
			Reason: v.reason, Message: ownership.Cut(v.message, maxMessage),
		}
		if c.is {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
}

func readyReason(status v1alpha1.Status) string {
	if ready := meta.FindStatusCondition(status.Conditions, v1alpha1.Ready); ready != nil {
		return ready.Reason
	}
	return ""
}
