package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/controlplane"
)

func (g groupScene) awaitVolumeGone(id string) {
	g.Eventually("the boot volume is gone", func() error {
		if _, err := cinder.New(g.API).Volume(g.t.Context(), id); !openstack.IsNotFound(err) {
			return errors.Join(err, errors.New("it is still there"))
		}
		return nil
	})
}

func TestInstanceGroupServersServeAndLeave(t *testing.T) {
	g := newGroupScene(t)
	g.StartManager(framework.Launch{Args: []string{"--drift-interval=2s"}})
	g.Apply(g.manifest(g.Seed.Flavor.ID, "replicas: 1, floatingIP: {}"))
	g.detachedPortIsAttachedAgain()
	g.Apply("apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {type: LoadBalancer, ports: [{port: 80}]}\n")
	g.newestJoinsTheLoadBalancer()
	g.kubectl("scale", "instancegroup/workers", "--replicas=2")
	newest := g.newestJoinsTheLoadBalancer()
	g.budgetHoldsTheDrainOf(newest)
	// The pool was edited before the server was deleted.
	var order []string
	for _, write := range g.Proxy.Writes() {
		if strings.Contains(write.Path, "/members") || strings.Contains(write.Path, "/servers/") {
			order = append(order, write.Service)
		}
	}
	// A slow Nova is asked more than once.
	order = slices.Compact(order)
	if last := order[len(order)-2:]; !slices.Equal(last, []string{"load-balancer", "compute"}) {
		t.Errorf("the last writes to members and servers went to %v", last)
	}
	g.kubectl("delete", "service/web", "--namespace", g.Namespace, "--timeout=5m")
	g.delete("workers")
}

// newestJoinsTheLoadBalancer registers a Node that, like a kubelet's, has only a name.
func (g groupScene) newestJoinsTheLoadBalancer() (name string) {
	members := g.await("workers", allRunning).Status.Members
	newest := members[len(members)-1]
	_, err := g.Client.CoreV1().Nodes().Create(g.t.Context(), controlplane.NewNode(newest.Name, ""),
		metav1.CreateOptions{})
	g.check(err)
	if node := g.AwaitNodes()[len(members)-1]; node.Spec.ProviderID != "openstack:///"+newest.ServerID {
		g.t.Errorf("the provider ID is %q, and the server %s", node.Spec.ProviderID, newest.ServerID)
	}
	g.Eventually(newest.Name+" is a member of the load balancer", func() error {
		service, err := g.Client.CoreV1().Services(g.Namespace).Get(g.t.Context(), "web", metav1.GetOptions{})
		if err != nil || len(service.Status.LoadBalancer.Ingress) == 0 {
			return errors.Join(err, errors.New("the Service has no address"))
		}
		pools, err := octavia.New(g.API).Pools(g.t.Context(), service.Annotations[annotation.LoadBalancerID])
		if len(pools) != 1 || len(pools[0].Members) != len(members) {
			return errors.Join(err, fmt.Errorf("the pools are %+v", pools))
		}
		return nil
	})
	return newest.Name
}

func (g groupScene) detachedPortIsAttachedAgain() {
	t := g.t
	before := g.await("workers", allRunning).Status.Members[0]
	start := len(g.Proxy.Writes())
	g.check(g.API.Do(t.Context(), openstack.Request{
		Service: openstack.Compute, Op: "server_interface_detach", Method: http.MethodDelete,
		Path: openstack.Path("servers", before.ServerID, "os-interface", before.PortIDs[0]),
	}, nil))
	g.Eventually("the port is attached again", func() error {
		port, err := g.Neutron.GetPort(t.Context(), before.PortIDs[0])
		if len(g.Proxy.Writes()) == start || port.DeviceID != before.ServerID {
			return errors.Join(err, fmt.Errorf("its device is %q", port.DeviceID))
		}
		return nil
	})
	if after := g.await("workers", allRunning).Status.Members[0]; !slices.Equal(after.Addresses, before.Addresses) {
		t.Errorf("the addresses were %v and are %v", before.Addresses, after.Addresses)
	}
	for _, write := range g.Proxy.Writes()[start:] {
		if !strings.HasSuffix(write.Path, "/os-interface") {
			t.Errorf("the repair took %s", write)
		}
	}
}

func TestInstanceGroupSurvivesADeathAfterEveryWrite(t *testing.T) {
	g := newGroupScene(t)
	var manager atomic.Pointer[framework.Program]
	deaths, started := 0, make(chan struct{}, 1)
	start := func() {
		manager.Store(g.StartManager(framework.Launch{
			NoWait: true, Args: []string{"--leader-elect=false", "--controllers=instance-group"},
		}))
		started <- struct{}{}
	}
	g.Proxy.OnWrite(func(cloudproxy.Request) {
		<-started
		manager.Load().Kill()
	})
	until := func(what string, condition func() error) {
		g.Eventually(what, func() error {
			select {
			case <-manager.Load().Exited():
				deaths++
				start()
			default:
			}
			return condition()
		})
	}
	start()
	g.Apply(g.manifest(g.Seed.Flavor.Name, "replicas: 1, floatingIP: {}"))
	until("the group is ready", func() error { return g.rests("workers", allRunning) })
	g.wantLeft(4)
	g.kubectl("delete", "instancegroup/workers", "--wait=false")
	until("the group is gone", func() error { return g.isGone("workers") })
	g.wantLeft(0)
	for _, collection := range []string{"servers", "ports", "floatingips", "os-server-groups"} {
		if made := g.created(collection); made != 1 {
			t.Errorf("made %d %s, want 1", made, collection)
		}
	}
	if writes := len(g.Proxy.Writes()); deaths != writes {
		t.Errorf("died %d times in %d writes", deaths, writes)
	}
	t.Logf("died %d times", deaths)
}

const guardedPod = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec: {nodeName: %s, serviceAccountName: web, terminationGracePeriodSeconds: 0, containers: [{name: web, image: web}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
`

func (g groupScene) budgetHoldsTheDrainOf(node string) {
	t := g.t
	g.Apply(fmt.Sprintf(guardedPod, node))
	for object, status := range map[string]string{
		"pod/web": `{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}`,
		"pdb/web": `{"observedGeneration":1,"disruptionsAllowed":0,"currentHealthy":1,` +
			`"desiredHealthy":1,"expectedPods":1}`,
	} {
		g.kubectl("patch", object, "--namespace", g.Namespace, "--subresource=status", "--type=merge", "--patch",
			`{"status":`+status+`}`)
	}

	g.kubectl("scale", "instancegroup/workers", "--replicas=1")
	g.Eventually("the budget holds the drain", func() error {
		group, err := g.get("workers")
		if err == nil && !strings.Contains(meta.FindStatusCondition(group.Status.Conditions, v1alpha1.Ready).Message,
			"a disruption budget holds") {
			err = fmt.Errorf("its status is %+v", group.Status)
		}
		return err
	})
	g.wantLeft(9) // The load balancer and its floating IP are two of them.
	if !g.AwaitNodes()[1].Spec.Unschedulable {
		t.Error("the Node is not cordoned")
	}

	g.kubectl("delete", "pdb/web", "--namespace", g.Namespace)
	g.await("workers", allRunning)
	g.wantLeft(6)
	pods, err := g.Client.CoreV1().Pods(g.Namespace).List(t.Context(), metav1.ListOptions{})
	if err != nil || slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return p.Name == "web" }) {
		t.Errorf("the pod was not evicted: %v", err)
	}
}
