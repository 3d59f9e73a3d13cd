package instancegroup_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup"
)

func withNodeSettings(g *v1alpha1.InstanceGroup) {
	g.Spec.Labels = map[string]string{"tier": "edge", "old": "yes"}
	g.Spec.Taints = []v1alpha1.Taint{
		{Key: "tier", Value: "edge", Effect: corev1.TaintEffectNoSchedule},
		{Key: "old", Effect: corev1.TaintEffectNoExecute},
	}
}

func (w *world) nodeSettings() string {
	node := w.nodes()[0]
	text := fmt.Sprint(node.Labels)
	for _, taint := range node.Spec.Taints {
		text += " " + taint.ToString()
	}
	return text
}

func TestLabelsAndTaintsFollowTheSpecAndLeaveOthersAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 1, withNodeSettings)
		w.run(time.Minute, true)
		w.editNode(w.nodes()[0].Name, func(n *corev1.Node) {
			n.Labels["theirs"] = "x"
			delete(n.Labels, v1alpha1.GroupLabel)
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule})
		})
		w.edit("workers", func(g *v1alpha1.InstanceGroup) {
			g.Spec.Labels = map[string]string{"tier": "core"}
			g.Spec.Taints = []v1alpha1.Taint{{Key: "tier", Value: "core", Effect: corev1.TaintEffectNoSchedule}}
		})
		time.Sleep(10 * time.Second)
		equal(t, "the Node", w.nodeSettings(),
			"map[moorline.io/instance-group:workers theirs:x tier:core] theirs:NoSchedule tier=core:NoSchedule")
		equal(t, "outdated", w.get("workers").Status.OutdatedReplicas, 0)
		w.client.ClearActions()
		w.settle()
		equal(t, "later requests to Kubernetes", len(w.client.Actions()), 0)
	})
}

func TestAJoiningNodeGetsItsSettingsEvenIfItsServerWasNeverRecorded(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 1, withNodeSettings)
		w.settle()
		w.stop()
		member := w.get("workers").Status.Members[0]
		name := w.addNode(member, corev1.ConditionTrue)
		w.edit("workers", func(g *v1alpha1.InstanceGroup) {
			g.Status.Members[0].ServerID, g.Status.Members[0].UnconfirmedSince = "", g.Status.Members[0].UnhealthySince
		})
		must(t, instancegroup.NewNodeInitializer(w.client, w.groups, w.connect()).Initialize(t.Context(), name,
			member.ServerID))
		equal(t, "the Node", w.nodeSettings(),
			"map[moorline.io/instance-group:workers old:yes tier:edge] tier=edge:NoSchedule old:NoExecute")
	})
}
