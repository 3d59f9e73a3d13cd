package instancegroup_test

import (
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// addNode registers a member under another name than its server's.
func (w *world) addNode(member v1alpha1.Member, ready corev1.ConditionStatus) string {
	node, err := w.client.CoreV1().Nodes().Create(w.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: member.Name + ".novalocal"},
		Spec:       corev1.NodeSpec{ProviderID: "openstack:///" + member.ServerID},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
	}, metav1.CreateOptions{})
	must(w.t, err)
	return node.Name
}

func (w *world) addPod(name, node string, edit func(*corev1.Pod)) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: node}}
	edit(pod)
	_, err := w.client.CoreV1().Pods("default").Create(w.t.Context(), pod, metav1.CreateOptions{})
	must(w.t, err)
}

// budget refuses evictions until it is set to true.
func (w *world) budget() *atomic.Bool {
	allow := &atomic.Bool{}
	w.client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		eviction, ok := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction)
		switch {
		case !ok:
			return false, nil, nil
		case !allow.Load():
			refusal := apierrors.NewTooManyRequests("Cannot evict pod", 0)
			refusal.ErrStatus.Details.Causes = []metav1.StatusCause{
				{Type: policyv1.DisruptionBudgetCause, Message: "web needs 1"},
			}
			return true, nil, refusal
		}
		return true, nil, w.client.Tracker().Delete(action.GetResource(), eviction.Namespace, eviction.Name)
	})
	return allow
}

func TestShrinkingDrainsFirst(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		allow := w.budget()
		w.create("workers", 3)
		w.settle()
		members := w.get("workers").Status.Members
		leaving, staying := w.addNode(members[2], corev1.ConditionTrue), w.addNode(members[0], corev1.ConditionTrue)
		w.addPod("web", leaving, func(*corev1.Pod) {})
		w.addPod("elsewhere", staying, func(*corev1.Pod) {})
		w.addPod("agent", leaving, func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
		})
		w.addPod("static", leaving, func(p *corev1.Pod) {
			p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
		})
		w.addPod("done", leaving, func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })

		// The server that never joined goes at once.
		w.scale("workers", 1)
		w.wantReason("workers", "Draining", "a disruption budget holds pod default/web: web needs 1")
		w.wantCloud(2, 2, 0, 1)
		node, err := w.client.CoreV1().Nodes().Get(t.Context(), leaving, metav1.GetOptions{})
		must(t, err)
		equal(t, "cordoned", node.Spec.Unschedulable, true)
		equal(t, "taken out of load balancers while pods remain",
			metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers), false)
		equal(t, "warnings", len(w.warnings()), 0)

		allow.Store(true)
		w.settle()
		w.wantReady("workers")
		equal(t, "the server that stays", w.servers()[0].ID, members[0].ServerID)
		node, err = w.client.CoreV1().Nodes().Get(t.Context(), leaving, metav1.GetOptions{})
		must(t, err)
		equal(t, "taken out of load balancers",
			metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers), true)
		equal(t, "nodes", w.get("workers").Status.Nodes, 1)
		pods, err := w.client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
		must(t, err)
		var left []string
		for _, pod := range pods.Items {
			left = append(left, pod.Name)
		}
		equal(t, "pods", strings.Join(left, " "), "agent done elsewhere static")
	})
}

func TestAThrottledEvictionIsNotBlamedOnABudget(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			if action.GetSubresource() != "eviction" {
				return false, nil, nil
			}
			return true, nil, apierrors.NewTooManyRequests("Too many requests", 0)
		})
		w.create("workers", 1)
		w.settle()
		w.addPod("web", w.addNode(w.get("workers").Status.Members[0], corev1.ConditionTrue), func(*corev1.Pod) {})
		w.scale("workers", 0)
		w.wantReason("workers", "Draining", "the API server has put off the eviction of pod default/web")
	})
}

func TestWhoIsWaitedFor(t *testing.T) {
	stopping := func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }
	for name, tc := range map[string]struct {
		server string
		ready  corev1.ConditionStatus
		pod    func(*corev1.Pod)
		left   int
	}{
		"a stopping pod":                  {"ACTIVE", corev1.ConditionTrue, stopping, 1},
		"not without a kubelet":           {"ACTIVE", corev1.ConditionUnknown, stopping, 0},
		"a budget, without a kubelet":     {"ACTIVE", corev1.ConditionUnknown, func(*corev1.Pod) {}, 1},
		"a guest that runs despite ERROR": {"ERROR", corev1.ConditionTrue, func(*corev1.Pod) {}, 1},
		"not a dead server in ERROR":      {"ERROR", corev1.ConditionUnknown, func(*corev1.Pod) {}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.budget()
				w.create("workers", 1)
				w.settle()
				member := w.get("workers").Status.Members[0]
				w.addPod("web", w.addNode(member, tc.ready), tc.pod)
				w.cloud.EditServer(member.ServerID, func(s *fakecloud.Server) { s.Status = tc.server })
				w.scale("workers", 0)
				equal(t, "servers", len(w.servers()), tc.left)
			})
		})
	}
}
