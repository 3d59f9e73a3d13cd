package service

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func labelled(key, value string) func(*v1.Node) {
	return func(node *v1.Node) { metav1.SetMetaDataLabel(&node.ObjectMeta, key, value) }
}

func TestWhichNodesAreMembers(t *testing.T) {
	tests := map[string]struct {
		edit   func(*v1.Node)
		member bool
	}{
		"excluded":          {labelled(v1.LabelNodeExcludeBalancers, ""), false},
		"excluded is false": {labelled(v1.LabelNodeExcludeBalancers, "false"), true},
		"other label":       {labelled("color", "green"), true},
		"being deleted":     {func(n *v1.Node) { n.DeletionTimestamp = new(metav1.Now()) }, false},
		"cordoned":          {func(n *v1.Node) { n.Spec.Unschedulable = true }, true},
		"just turned NotReady": {func(n *v1.Node) {
			n.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionFalse}}
		}, true},
		"lost its address": {func(n *v1.Node) { n.Status.Addresses = nil }, false},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
				w.serve("web")
				w.editNode("node-b", test.edit)
				w.wait(10 * time.Second)
				if test.member {
					w.wantNoCloudWrites()
					w.wantEvents()
					return
				}
				w.wait(30 * time.Second)
				w.wantMembers("node-a")
				w.wantEvents("web Normal UpdatedLoadBalancer")
			})
		})
	}
}

func TestALabelMovesANodeIntoASelector(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
		w.config.LoadBalancer.NodeSelector = "edge"
		w.editNode("node-a", labelled("edge", "yes"))
		w.serve("web")
		w.wantMembers("node-a")
		w.editNode("node-b", labelled("edge", "yes"))
		w.wait(10 * time.Second)
		w.wantMembers("node-a", "node-b")
	})
}

func TestAServiceRightBehindItsNodesGetsNoWarning(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
		w.config.LoadBalancer.NodeSelector = "edge"
		w.start()
		w.editNode("node-a", labelled("edge", "yes"))
		w.create("web")
		w.wait(10 * time.Second)
		w.wantEvents("web Normal EnsuringLoadBalancer", "web Normal EnsuredLoadBalancer")
	})
}

func TestAMinuteOfJoiningNodesTakesFiveUpdates(t *testing.T) {
	for _, burst := range []int{1, 10, 20} {
		t.Run(fmt.Sprint(burst, " at a time"), func(t *testing.T) {
			inWorld(t, fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerChange: 2 * time.Second}},
				func(t *testing.T, w *world) {
					w.serve("web")
					for i := range 100 {
						w.addNode(fmt.Sprint("new-", i))
						if (i+1)%burst == 0 {
							w.wait(time.Duration(burst) * time.Minute / 100)
						}
					}
					w.wait(settleTime)
					members, updates := len(w.cloud.Snapshot().Pools.All()[0].Members), len(w.cloud.Writes())
					if members != 102 || updates > 5 {
						t.Errorf("%d members after %d writes, want 102 after at most 5", members, updates)
					}
				})
		})
	}
}

func TestLosingEveryNodeEmptiesNoPool(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("web")
		w.editNode("node-a", labelled(v1.LabelNodeExcludeBalancers, ""))
		w.editNode("node-b", labelled(v1.LabelNodeExcludeBalancers, ""))
		w.wait(10 * time.Minute)
		w.wantMembers("node-a", "node-b")
		w.wantEvents("web Warning UnAvailableLoadBalancer")
	})
}

func (w *world) setEndpoints(service string, ready map[string]bool) {
	w.t.Helper()
	slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: service + "-x", Labels: map[string]string{discoveryv1.LabelServiceName: service},
	}}
	for node, isReady := range ready {
		slice.Endpoints = append(slice.Endpoints,
			discoveryv1.Endpoint{NodeName: &node, Conditions: discoveryv1.EndpointConditions{Ready: &isReady}})
	}
	if w.client.Tracker().Add(slice) != nil {
		w.check(w.client.Tracker().Update(discoveryv1.SchemeGroupVersion.WithResource("endpointslices"),
			slice, namespace))
	}
}

func localTraffic(service *v1.Service) {
	service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 32000
}

func TestMembersFollowEndpointsWhereNoMonitorCan(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
		w.config.LoadBalancer.Provider = "ovn"
		w.setEndpoints("web", map[string]bool{"node-a": true, "node-b": false})
		w.start()
		w.create("web", localTraffic)
		w.wait(settleTime)
		w.wantMembers("node-a")

		w.start()
		w.wait(time.Second)
		w.setEndpoints("web", map[string]bool{"node-b": true})
		w.wait(5 * time.Second)
		w.wantMembers("node-b")
	})
}

func TestEndpointsCostNothingWhereAMonitorFollowsThem(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.policy.DriftInterval = 0
		w.start()
		w.create("web", localTraffic)
		w.wait(settleTime)
		w.forgetPast()
		w.setEndpoints("web", map[string]bool{"node-b": true})
		w.wait(time.Hour)
		w.wantMembers("node-a", "node-b")
		if requests := w.cloud.Requests(); len(requests) > 0 {
			t.Errorf("asked the cloud: %v", requests)
		}
	})
}

func TestANewServiceDoesNotWaitBehindABatchOfNodes(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		var names []string
		for i := range 60 {
			names = append(names, fmt.Sprint("old-", i))
		}
		w.serve(names...)
		w.cloud.Configure(func(o *fakecloud.Options) { o.Latency = time.Second })
		w.addNode("node-c")
		w.wait(2 * nodeSettleTime)
		w.create("new")
		w.wait(5 * time.Minute)

		writes := w.cloud.Writes()
		before := slices.IndexFunc(writes, func(r fakecloud.Request) bool {
			return strings.HasSuffix(r.Path, "/loadbalancers")
		})
		if before < 0 || before > len(names)/2 {
			t.Errorf("its load balancer came after %d of %d writes", before, len(writes))
		}
	})
}

func TestServicesUsingFollowsThePools(t *testing.T) {
	slow := fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerChange: 5 * time.Second}}
	inWorld(t, slow, func(t *testing.T, w *world) {
		w.serve("web")
		node := w.controller.nodes.current().All[1]
		w.start()
		w.editNode(node.Name, labelled(v1.LabelNodeExcludeBalancers, ""))
		for _, want := range []string{"[shop/web]", "[shop/web]", "[]"} {
			w.wait(3 * time.Second)
			if got := fmt.Sprint(w.controller.ServicesUsing(node)); got != want {
				t.Errorf("it is used by %s, want %s", got, want)
			}
			w.wait(25 * time.Second)
		}
	})
}

func TestANodeThatLeavesAsItJoinsIsUsedUntilItsMemberIsGone(t *testing.T) {
	slow := fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerChange: 10 * time.Second}}
	for _, stay := range []time.Duration{time.Second, 2500 * time.Millisecond, 5 * time.Second} {
		inWorld(t, slow, func(t *testing.T, w *world) {
			w.serve("web")
			w.cloud.Slow(fakecloud.Match{Writes: true}, time.Second)
			w.addNode("brief")
			w.wait(stay)
			var node *v1.Node
			w.editNode("brief", func(n *v1.Node) { node = n; labelled(v1.LabelNodeExcludeBalancers, "")(n) })
			for len(w.controller.ServicesUsing(node)) > 0 {
				w.wait(100 * time.Millisecond)
			}
			w.cloud.ResetRequests()
			w.wait(5 * time.Minute)
			w.wantNoCloudWrites()
		})
	}
}

func TestAStartedControllerKnowsWhoUsesANode(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("web")
		node := w.controller.nodes.current().All[1]
		for w.start(); !w.controller.Started(); {
			w.wait(10 * time.Millisecond)
		}
		if using := w.controller.ServicesUsing(node); len(using) != 1 {
			t.Errorf("it is used by %q", using)
		}
	})
}

func TestAJobDoesNotKeepTheMembersThatItWrote(t *testing.T) {
	var j job
	j.add([]model.Step{{Summary: "set the members", Action: model.SetMembersAction{}}})
	if len(j.firstSteps) != 1 || j.firstSteps[0].Action != nil {
		t.Errorf("it keeps %#v", j.firstSteps)
	}
}
