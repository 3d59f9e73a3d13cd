package service

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// trimPod keeps what the readiness gate needs.
func trimPod(object any) (any, error) {
	pod := objectOf[*v1.Pod](object)
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			Labels: pod.Labels, DeletionTimestamp: pod.DeletionTimestamp,
		},
		Spec:   v1.PodSpec{ReadinessGates: pod.Spec.ReadinessGates},
		Status: v1.PodStatus{Conditions: pod.Status.Conditions},
	}, nil
}

func holds(pod *v1.Pod, kind v1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition v1.PodCondition) bool {
		return condition.Type == kind && condition.Status == v1.ConditionTrue
	})
}

// readyButForGate stays true once the gate is open, since the EndpointSlice takes a moment to follow.
// Other gates are not waited for: their controllers may be waiting for ours in the same way.
func readyButForGate(pod *v1.Pod) bool {
	return slices.Contains(pod.Spec.ReadinessGates, v1.PodReadinessGate{ConditionType: model.ReadinessGate}) &&
		pod.DeletionTimestamp == nil && holds(pod, v1.ContainersReady)
}

// waitingPods are those whose gate is all that is left. o may be nil.
func (o *objects) waitingPods() []*v1.Pod {
	if o == nil || o.pods == nil || o.pods.pods == nil {
		return nil
	}
	return slices.DeleteFunc(stored[*v1.Pod](o.pods.pods), func(pod *v1.Pod) bool {
		return !readyButForGate(pod) || holds(pod, model.ReadinessGate) || !selects(o.pods.service, pod)
	})
}

// openGates lets the pods become ready that are in the pools of all their Services.
func (m *member) openGates(ctx context.Context, serving sets.Set[string]) error {
	if serving == nil || m.policy.ObserveOnly {
		return nil
	}
	waiting := m.objects.waitingPods()
	m.mu.Lock()
	m.tracked.servingPods = serving
	waiting = slices.DeleteFunc(waiting, func(pod *v1.Pod) bool {
		return !serving.Has(string(pod.UID)) || m.lacksPool(pod)
	})
	m.mu.Unlock()
	for _, pod := range waiting {
		// The UID keeps the patch off a StatefulSet's next pod.
		patch, err := json.Marshal(struct {
			Metadata metadataPatch `json:"metadata"`
			Status   v1.PodStatus  `json:"status"`
		}{metadataPatch{UID: pod.UID}, v1.PodStatus{Conditions: []v1.PodCondition{{
			Type: model.ReadinessGate, Status: v1.ConditionTrue, LastTransitionTime: metav1.Now(),
		}}}})
		if err == nil {
			_, err = m.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch,
				metav1.PatchOptions{}, "status")
		}
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
			return fmt.Errorf("opening the readiness gate of pod %s: %w", pod.Name, err)
		}
	}
	return nil
}

// lacksPool needs c.mu.
func (c *Controller) lacksPool(pod *v1.Pod) bool {
	for _, t := range c.tracked {
		if c.wanted(t) && selects(t.service, pod) && !t.servingPods.Has(string(pod.UID)) &&
			loadbalancer.NeedsOf(t.service, c.options.Config).Pods {
			return true
		}
	}
	return false
}
