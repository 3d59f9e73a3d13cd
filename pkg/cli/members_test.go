package cli

import (
	"errors"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// forbid refuses the plugin's user a kind of object in the namespace default.
func (w *world) forbid(resource string) {
	w.client.PrependReactor("*", resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.GetNamespace() == "default", nil,
			apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no role"))
	})
}

// serveAll builds the load balancers of Services that lbtest made.
func (w *world) serveAll(services ...*v1.Service) {
	for _, service := range services {
		w.cluster.Create(service)
	}
	w.cluster.SyncEndpoints()
	w.converge(services[0])
}

func TestDrainingMemberAndItsDeadline(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.configure("[LoadBalancer]\ndrain-timeout=10m")
		web := w.serve("web", 80)
		// So many Services are first compared with lists.
		for i, name := range []string{"a", "b", "c"} {
			w.serve(name, int32(81+i))
		}
		w.cluster.EditNode("node-2", func(node *v1.Node) { node.Labels[v1.LabelNodeExcludeBalancers] = "true" })
		w.run("plan").expect(exitFindings, "resets set the members of TCP:80", "1 draining")

		hour := time.Now().Add(10 * time.Minute).UTC().Format("2006-01-02T15:04")
		w.converge(web)
		w.run("status service web").expect(exitFindings, "Service default/web waiting",
			":30080 waiting draining until "+hour, "connections to drain, until "+hour)
		w.run("status services").expect(exitFindings, "default/web waiting", "connections to drain")
		w.run("plan").expect(exitFindings, "the wait for connections to drain, until "+hour)

		time.Sleep(10 * time.Minute)
		w.run("plan").expect(exitFindings, "1 removed")
		w.converge(web)
		w.run("status service web").expect(exitClean)
	})
}

func TestPodsAsMembers(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		web := w.cluster.NewPodService("web", "web", 80)
		w.serveAll(web)
		w.run("status service web").expect(exitFindings, "no ready pod of the Service has its target port")

		w.cluster.AddPod("old", "web", "node-1", 8080)
		w.cluster.AddPod("gated", "web", "node-2", 8080, lbtest.Gate)
		w.run("plan").expect(exitFindings, "2 added")
		w.converge(web)
		w.cluster.SyncEndpoints()
		w.run("plan").expect(exitClean)
		w.run("status service web").expect(exitClean, "member old 10.244.0.1:8080 ok")

		w.cluster.TerminatePod("old")
		w.converge(web)
		w.run("status service web").expect(exitClean, "member old 10.244.0.1:8080 waiting takes no new connections")

		w.forbid("pods")
		w.run("status service web").expect(exitFindings, "default/web unknown", "not checked: which pods wait")
		w.run("plan").expect(exitFindings, "unchecked which pods wait")
	})
}

func TestGCKeepsARuleThatOtherPodsNeed(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.configure("[LoadBalancer]\nmanage-node-security-group=true\nnode-security-group=" + fakecloud.DefaultGroupID)
		podRules := func() int {
			return len(w.cloud.Snapshot().Rules.Where(func(rule *fakecloud.Rule) bool {
				return strings.HasPrefix(rule.Description, "Pod port")
			}))
		}
		w.cluster.AddPod("pod", "app", "node-1", 8080)
		first, second := w.cluster.NewPodService("first", "app", 80), w.cluster.NewPodService("second", "app", 80)
		w.serveAll(first)
		w.serveAll(second)
		w.lose(first)
		w.age()
		w.run("gc --delete --yes").expect(exitClean, "kept: another Service's pods have the same target port")
		if got := podRules(); got != 1 {
			w.t.Errorf("%d rules are left, want the one that is in use", got)
		}
		w.run("plan").expect(exitClean)

		w.lose(second)
		w.run("gc --delete --yes").expect(exitClean)
		if w.expectInventory(inventory{}); podRules() != 0 {
			w.t.Error("the rule is left")
		}
	})
}
