package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/controlplane"
)

// awaitWithKubelets waits for a condition, and meanwhile registers a Node for each running server.
func (g groupScene) awaitWithKubelets(what string, holds func(*v1alpha1.InstanceGroup) bool) *v1alpha1.InstanceGroup {
	g.t.Helper()
	var group *v1alpha1.InstanceGroup
	g.Eventually(what, func() (err error) {
		if group, err = g.get("workers"); err != nil {
			return err
		}
		for _, m := range group.Status.Members {
			if m.Phase != v1alpha1.Running || m.Node != "" {
				continue
			}
			node := controlplane.NewNode(m.Name, m.ServerID)
			node.Status.Capacity = nodeCapacity()
			node.Status.Allocatable = node.Status.Capacity
			_, err := g.Client.CoreV1().Nodes().Create(g.t.Context(), node, metav1.CreateOptions{})
			if err != nil && !apierrors.IsAlreadyExists(err) {
				return err
			}
		}
		if group.Status.ObservedGeneration != group.Generation || !holds(group) {
			return fmt.Errorf("its status is %+v", group.Status)
		}
		return nil
	})
	return group
}

func availableWith(members int) func(*v1alpha1.InstanceGroup) bool {
	return func(group *v1alpha1.InstanceGroup) bool {
		return len(group.Status.Members) == members && group.Status.OutdatedReplicas == 0 &&
			meta.IsStatusConditionTrue(group.Status.Conditions, v1alpha1.Available)
	}
}

func TestInstanceGroupRollsAndRepairs(t *testing.T) {
	g := newGroupScene(t)
	nodes, err := g.Client.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{})
	g.check(err)
	schedulableTooEarly := make(chan error, 1)
	go func() {
		var found error
		for event := range nodes.ResultChan() {
			node, ok := event.Object.(*corev1.Node)
			if ok && controlplane.Initialised(node) && (node.Labels["tier"] != "edge" ||
				!slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "dedicated" })) {
				found = errors.Join(found, fmt.Errorf("%s had %v and %v", node.Name, node.Labels, node.Spec.Taints))
			}
		}
		schedulableTooEarly <- found
	}()

	g.StartManager(framework.Launch{Config: withoutLoadBalancers})
	g.Apply(g.manifest(g.Seed.Flavor.Name, "replicas: 2, labels: {tier: edge}, rollingUpdate: {}, "+
		"taints: [{key: dedicated, effect: NoSchedule}], repair: {notReadyFor: 2s}"))
	first := g.awaitWithKubelets("two Nodes are available", availableWith(2)).Status.Members

	g.kubectl("annotate", "instancegroup/workers", v1alpha1.RestartedAtAnnotation+"=now")
	second := g.awaitWithKubelets("both are replaced", func(group *v1alpha1.InstanceGroup) bool {
		return availableWith(2)(group) && group.Status.Members[0].Template != first[0].Template
	}).Status.Members

	g.kubectl("patch", "node", second[0].Node, "--subresource=status", "--type=merge",
		`--patch={"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
	g.awaitWithKubelets("the NotReady one is replaced", func(group *v1alpha1.InstanceGroup) bool {
		return availableWith(2)(group) && group.Status.Members[0].Name == second[1].Name
	})
	if made, warnings := g.created("servers"), g.Warnings("workers"); made != 5 || len(warnings) > 0 {
		t.Errorf("made %d servers, want 5; the Warnings are %v", made, warnings)
	}
	g.delete("workers")
	nodes.Stop()
	g.check(<-schedulableTooEarly)
}
