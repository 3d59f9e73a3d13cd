package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/tests/framework"
)

// weights are those of a pool's members, by address and port.
type weights map[string]int

func (b *balancers) awaitWeights(name string, want weights) {
	b.t.Helper()
	b.Eventually(fmt.Sprintf("the members of %s are %v", name, want), func() error {
		got, err := b.weights(name)
		if err == nil && !maps.Equal(got, want) {
			err = fmt.Errorf("they are %v; Warnings: %q", got, b.told(name, corev1.EventTypeWarning))
		}
		return err
	})
}

func (b *balancers) weights(name string) (weights, error) {
	pools, err := b.octavia.Pools(b.t.Context(), b.service(name).Annotations[annotation.LoadBalancerID])
	if err != nil || len(pools) != 1 {
		return nil, fmt.Errorf("want one pool, got %d and the error %w", len(pools), err)
	}
	members, err := b.octavia.Members(b.t.Context(), pools[0].ID)
	got := weights{}
	for _, member := range members {
		got[fmt.Sprint(member.Address, ":", member.Port)] = member.Weight
	}
	return got, err
}

func (b *balancers) patchNode(name, patch string) {
	b.t.Helper()
	_, err := b.Client.CoreV1().Nodes().Patch(b.t.Context(), name, types.MergePatchType, []byte(patch),
		metav1.PatchOptions{})
	b.check(err)
}

func TestMembersDrainAcrossARestart(t *testing.T) {
	b := newBalancers(t, newScenario(t))
	manager := b.start(3, framework.Launch{})
	b.create("web", withAnnotation(annotation.DrainTimeout, "10m"))
	nodes, nodePort := b.AwaitNodes(), b.service("web").Spec.Ports[0].NodePort
	member := func(i int) string { return fmt.Sprint(nodes[i].Status.Addresses[0].Address, ":", nodePort) }
	excluded, tainted, staying := member(0), member(1), member(2)

	b.patchNode(nodes[0].Name, `{"metadata": {"labels": {"`+corev1.LabelNodeExcludeBalancers+`": ""}}}`)
	b.patchNode(nodes[1].Name,
		`{"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}`)
	draining := weights{excluded: 0, tainted: 0, staying: 1}
	b.awaitWeights("web", draining)

	manager.Kill()
	b.StartManager(framework.Launch{})
	b.submitEdit("web", withAnnotation(lbPrefix+"connection-limit", "1000"))
	b.Eventually("the new process applies an edit", func() error {
		if limit := *b.inCloud("web").listeners[0].ConnectionLimit; limit != 1000 {
			return fmt.Errorf("the connection limit is %d", limit)
		}
		return nil
	})
	b.awaitWeights("web", draining)

	b.submitEdit("web", withAnnotation(annotation.DrainTimeout, "1s"))
	b.awaitWeights("web", weights{tainted: 0, staying: 1})
	b.patchNode(nodes[1].Name, `{"spec": {"taints": null}}`)
	b.awaitWeights("web", weights{tainted: 1, staying: 1})
	b.wantNoWarnings("web")
	b.delete("web")
	b.AwaitNothingLeft()
}

// addPod does the scheduler's and the kubelet's work for a pod of the app web, up to its readiness gate.
func (b *balancers) addPod(name, address string, port int32) {
	b.t.Helper()
	pods := b.Client.CoreV1().Pods(b.Namespace)
	pod, err := pods.Create(b.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "web"}},
		Spec: corev1.PodSpec{
			NodeName:       b.AwaitNodes()[0].Name,
			ReadinessGates: []corev1.PodReadinessGate{{ConditionType: model.ReadinessGate}},
			Containers: []corev1.Container{
				{Name: "web", Image: "web", Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: port}}},
			},
		},
	}, metav1.CreateOptions{})
	b.check(err)
	pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, address
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.ContainersReady, Status: corev1.ConditionTrue}}
	_, err = pods.UpdateStatus(b.t.Context(), pod, metav1.UpdateOptions{})
	b.check(err)
}

func (b *balancers) awaitOpenGate(name string) {
	b.t.Helper()
	b.Eventually("the readiness gate of "+name+" opens", func() error {
		pod, err := b.Client.CoreV1().Pods(b.Namespace).Get(b.t.Context(), name, metav1.GetOptions{})
		b.check(err)
		for _, condition := range pod.Status.Conditions {
			if condition.Type == model.ReadinessGate && condition.Status == corev1.ConditionTrue {
				return nil
			}
		}
		return fmt.Errorf("it has %v; Warnings: %q", pod.Status.Conditions, b.told("web", corev1.EventTypeWarning))
	})
}

// The EndpointSlices are those of Kubernetes' own controller.
func TestPodsAsMembersRollWithAReadinessGate(t *testing.T) {
	if underPreviousRoles() {
		t.Skip("the role of cloud-provider-openstack may not read pods")
	}
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		slices, err := b.StartControllers(t.Context(), "endpointslice-controller")
		b.check(err)
		t.Cleanup(slices.Kill)
		b.start(1, framework.Launch{Config: managedGroups + provider})
		b.addPod("old", "10.244.0.1", 8080)
		b.create("web", withAnnotation(annotation.Members, "pods"), withAnnotation(annotation.DrainTimeout, "10m"),
			func(s *corev1.Service) {
				s.Spec.Selector, s.Spec.AllocateLoadBalancerNodePorts = map[string]string{"app": "web"}, new(false)
				s.Spec.Ports[0].TargetPort = intstr.FromString("http")
			})
		b.awaitOpenGate("old")

		b.addPod("new", "10.244.0.2", 9090)
		b.awaitOpenGate("new")
		want := weights{"10.244.0.1:8080": 1, "10.244.0.2:9090": 1}
		if got, err := b.weights("web"); !maps.Equal(got, want) || len(b.rulesOnFirstNode(9090)) != 1 {
			t.Fatalf("the gate opened with the members %v (%v) and the rules %v", got, err, b.rulesOnFirstNode(9090))
		}

		// With no kubelet, the pod stays Terminating.
		b.check(b.Client.CoreV1().Pods(b.Namespace).Delete(t.Context(), "old", metav1.DeleteOptions{}))
		if want["10.244.0.1:8080"] = 0; strings.Contains(provider, "ovn") {
			delete(want, "10.244.0.1:8080")
		}
		b.awaitWeights("web", want)
		b.wantNoWarnings("web")
		b.delete("web")
		b.AwaitNothingLeft()
	})
}
