package instancegroup_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func withRoll(surge, unavailable string) func(*v1alpha1.InstanceGroup) {
	return func(g *v1alpha1.InstanceGroup) {
		g.Spec.ServerGroupPolicy = v1alpha1.NoServerGroup
		g.Spec.RollingUpdate = &v1alpha1.RollingUpdate{
			MaxSurge: new(intstr.Parse(surge)), MaxUnavailable: new(intstr.Parse(unavailable)),
		}
	}
}

func (w *world) nodes() []corev1.Node {
	list, err := w.client.CoreV1().Nodes().List(w.t.Context(), metav1.ListOptions{})
	must(w.t, err)
	return list.Items
}

func (w *world) editNode(name string, change func(*corev1.Node)) {
	synctest.Wait()
	node, err := w.client.CoreV1().Nodes().Get(w.t.Context(), name, metav1.GetOptions{})
	must(w.t, err)
	change(node)
	_, err = w.client.CoreV1().Nodes().Update(w.t.Context(), node, metav1.UpdateOptions{})
	must(w.t, err)
}

// extremes are the most servers, the fewest usable Nodes and the most cordoned ones that a run saw.
type extremes struct{ servers, usable, cordoned int }

// run lets time pass while Nodes follow the servers. If join is false, new servers never register.
func (w *world) run(duration time.Duration, join bool) extremes {
	seen := extremes{usable: 1000}
	for range duration / (2 * time.Second) {
		time.Sleep(2 * time.Second)
		synctest.Wait()
		servers := slices.DeleteFunc(w.servers(), func(s *fakecloud.Server) bool { return s.TaskState == "deleting" })
		usable, cordoned, joined := 0, 0, map[string]bool{}
		for _, node := range w.nodes() {
			id := strings.TrimPrefix(node.Spec.ProviderID, "openstack:///")
			switch joined[id] = true; {
			case !slices.ContainsFunc(servers, func(s *fakecloud.Server) bool { return s.ID == id }):
				must(w.t, w.client.CoreV1().Nodes().Delete(w.t.Context(), node.Name, metav1.DeleteOptions{}))
			case node.Spec.Unschedulable:
				cordoned++
			default:
				usable++
			}
		}
		seen = extremes{max(seen.servers, len(servers)), min(seen.usable, usable), max(seen.cordoned, cordoned)}
		for _, server := range servers {
			if join && !joined[server.ID] && server.Status == "ACTIVE" {
				w.addNode(v1alpha1.Member{Name: server.Name, ServerID: server.ID}, corev1.ConditionTrue)
			}
		}
	}
	return seen
}

func (w *world) wantAvailable(reason, text string) {
	w.t.Helper()
	status := w.get("workers").Status
	c := meta.FindStatusCondition(status.Conditions, v1alpha1.Available)
	if c == nil || c.Reason != reason || !strings.Contains(c.Message, text) ||
		(c.Status == metav1.ConditionTrue) != (reason == "AllNodesReady") {
		w.t.Fatalf("want Available with %s and %q; the status is %+v", reason, text, status)
	}
}

func TestARollingUpdateKeepsItsLimits(t *testing.T) {
	for _, test := range []struct {
		surge, unavailable string
		want               extremes
	}{
		{"1", "0", extremes{servers: 7, usable: 6, cordoned: 1}},
		{"0", "2", extremes{servers: 6, usable: 4, cordoned: 2}},
		{"40%", "20%", extremes{servers: 9, usable: 5, cordoned: 1}},
	} {
		t.Run(test.surge+","+test.unavailable, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.pools.delay.Store(int64(10 * time.Second))
				w.create("workers", 6, withRoll(test.surge, test.unavailable))
				w.run(2*time.Minute, true)
				w.edit("workers", withFlavor("m1.large"))
				equal(t, "extremes", w.run(8*time.Minute, true), test.want)
				w.wantReady("workers")
				w.wantAvailable("AllNodesReady", "6 of 6")
				equal(t, "outdated", w.get("workers").Status.OutdatedReplicas, 0)
				equal(t, "servers made", w.cloud.Count(serverCreates()), 12)
				equal(t, "zones", w.zones(), "3+3")
				equal(t, "warnings", fmt.Sprint(w.warnings()), "[]")
			})
		})
	}
}

func TestARollingUpdateStopsAtAServerThatNeverJoins(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 3, withRoll("1", "0"))
		w.run(time.Minute, true)
		w.edit("workers", withFlavor("m1.large"))
		equal(t, "extremes", w.run(22*time.Minute, false), extremes{servers: 4, usable: 3})
		w.wantReason("workers", "RollingUpdateStalled", "has not joined the cluster within 20m")
		w.wantAvailable("AllNodesReady", "3 of 3")

		w.edit("workers", withFlavor("m1.small"))
		equal(t, "extremes on the way back", w.run(time.Minute, false).usable, 3)
		w.wantReady("workers")
		equal(t, "servers made", w.cloud.Count(serverCreates()), 4)
	})
}

func TestOnlyTheAnnotationRollsAChangedSecret(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.addSecret(userDataNamespace, v1alpha1.UserDataKey, "old token")
		w.create("workers", 2, withRoll("1", "0"), withUserData)
		w.run(time.Minute, true)
		must(t, w.client.CoreV1().Secrets(userDataNamespace).Delete(t.Context(), "join", metav1.DeleteOptions{}))
		w.addSecret(userDataNamespace, v1alpha1.UserDataKey, "new token")
		w.run(3*time.Minute, true)
		equal(t, "servers made", w.cloud.Count(serverCreates()), 2)

		w.edit("workers", func(g *v1alpha1.InstanceGroup) {
			g.Annotations = map[string]string{v1alpha1.RestartedAtAnnotation: "now"}
		})
		w.run(3*time.Minute, true)
		w.wantCloud(2, 2, 0, 0)
		equal(t, "user data", w.servers()[0].UserData+w.servers()[1].UserData, "new tokennew token")
	})
}

func TestShrinkingDrainsInTurnAndWaitsForThePools(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 5, withRoll("1", "2"))
		w.run(time.Minute, true)
		w.pools.delay.Store(int64(4 * time.Minute))
		w.edit("workers", func(g *v1alpha1.InstanceGroup) { g.Spec.Replicas = 0 })
		w.run(3*time.Minute, true)
		w.wantReason("workers", "Draining", "still in the pools of Service default/web")
		w.wantCloud(5, 5, 0, 0)
		equal(t, "cordoned at once", w.run(12*time.Minute, true).cordoned, 2)
		w.wantCloud(0, 0, 0, 0)
		events := fmt.Sprint(w.takeEvents())
		for _, reason := range []string{"CordonedNode", "DrainedNode", "DeletingServer"} {
			equal(t, reason, strings.Count(events, reason), 5)
		}
	})
}

func TestDrainsEndAtTheirTimeouts(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.budget()
		w.pools.delay.Store(int64(time.Hour))
		w.create("workers", 1, withRoll("1", "0"), func(g *v1alpha1.InstanceGroup) {
			g.Spec.RollingUpdate.DrainTimeout = &metav1.Duration{Duration: 5 * time.Minute}
		})
		w.run(time.Minute, true)
		w.addPod("web", w.nodes()[0].Name, func(*corev1.Pod) {})
		w.scale("workers", 0)
		w.wantReason("workers", "Draining", "disruption budget")
		w.stop()
		w.start()
		time.Sleep(2 * time.Minute)
		w.wantReason("workers", "Draining", "Services left: 1")
		time.Sleep(16 * time.Minute)
		w.wantCloud(0, 0, 0, 0)
		equal(t, "warnings", strings.Count(fmt.Sprint(w.warnings()), "DrainTimedOut"), 2)
	})
}
