package instancegroup_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func withRepair(g *v1alpha1.InstanceGroup) { g.Spec.Repair = &v1alpha1.Repair{} }

func (w *world) setReady(name string, ready corev1.ConditionStatus) {
	w.editNode(name, func(n *corev1.Node) { n.Status.Conditions[0].Status = ready })
}

func (w *world) setServerStatus(id, status string) {
	w.cloud.EditServer(id, func(s *fakecloud.Server) { s.Status = status })
}

func TestAvailableCountsReadyNodes(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.create("workers", 4)
		w.settle()
		members := w.get("workers").Status.Members
		w.addNode(members[2], corev1.ConditionTrue)
		w.addNode(members[3], corev1.ConditionFalse)
		time.Sleep(2 * time.Second)
		w.wantReady("workers")
		w.wantAvailable("NodesNotReady", "1 of 4 Nodes are Ready; server "+members[0].Name+" has not joined")
	})
}

func TestServersThatHaveRunAreNeverReplacedUnasked(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 3)
		w.settle()
		w.cloud.ResetRequests()
		for _, server := range w.servers() {
			w.setServerStatus(server.ID, "ERROR")
		}
		w.edit("workers", withFlavor("m1.large"))
		time.Sleep(2 * time.Hour)
		w.wantReason("workers", "ServerImpaired", "ERROR")
		equal(t, "writes", len(w.cloud.Writes()), 0)
	})
}

func TestRepairReplacesAnUnhealthyServerInItsTime(t *testing.T) {
	for name, harm := range map[string]func(*world, v1alpha1.Member){
		"stopped":  func(w *world, m v1alpha1.Member) { w.setServerStatus(m.ServerID, "SHUTOFF") },
		"in ERROR": func(w *world, m v1alpha1.Member) { w.setServerStatus(m.ServerID, "ERROR") },
		"NotReady": func(w *world, m v1alpha1.Member) { w.setReady(m.Node, corev1.ConditionUnknown) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.create("workers", 3, withRepair)
				w.run(time.Minute, true)
				sick := w.get("workers").Status.Members[0]
				harm(w, sick)
				time.Sleep(9 * time.Minute)
				equal(t, "servers made early", w.cloud.Count(serverCreates()), 3)
				w.run(4*time.Minute, true)
				w.wantAvailable("AllNodesReady", "3 of 3")
				w.wantCloud(3, 3, 0, 1)
				equal(t, "the sick server is gone", w.cloud.Snapshot().Servers.Get(sick.ServerID), nil)
			})
		})
	}
}

func TestAnOutageReplacesNothing(t *testing.T) {
	for replicas, text := range map[int32]string{5: "maxUnhealthy allows 2", 1: "looks like an outage"} {
		inWorld(t, func(t *testing.T, w *world) {
			w.create("workers", replicas, withRepair)
			w.run(time.Minute, true)
			for _, node := range w.nodes() {
				w.setReady(node.Name, corev1.ConditionUnknown)
			}
			time.Sleep(time.Hour)
			w.wantAvailable("RepairStopped", text)
			for _, node := range w.nodes() {
				w.setReady(node.Name, corev1.ConditionTrue)
				time.Sleep(time.Minute)
			}
			w.wantAvailable("AllNodesReady", "")
			equal(t, "servers made", w.cloud.Count(serverCreates()), int(replicas))
			equal(t, "warnings", len(w.warnings()), 1)
		})
	}
}

func TestRepairGivesUpOnServersThatNeverJoin(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 1, withRepair)
		time.Sleep(3 * time.Hour)
		w.wantAvailable("RepairStopped", "3 new servers in a row")
		equal(t, "servers made", w.cloud.Count(serverCreates()), 4)
	})
}

func TestAnAnnotatedNodeIsReplaced(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 3)
		w.run(time.Minute, true)
		chosen := w.get("workers").Status.Members[0]
		w.editNode(chosen.Node, func(n *corev1.Node) { n.Annotations[v1alpha1.ReplaceAnnotation] = "true" })
		equal(t, "usable Nodes", w.run(2*time.Minute, true).usable, 3)
		w.wantCloud(3, 3, 0, 1)
		equal(t, "its server is gone", w.cloud.Snapshot().Servers.Get(chosen.ServerID), nil)
		equal(t, "Events", strings.Count(fmt.Sprint(w.takeEvents()), "ReplacingServer"), 1)
	})
}
