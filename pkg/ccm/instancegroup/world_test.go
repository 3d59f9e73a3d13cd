package instancegroup_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/fakekube"
)

// world is one cluster with a running controller, on a fake clock.
type world struct {
	t       *testing.T
	cloud   *fakecloud.Cloud
	cluster ownership.Cluster
	client  *fake.Clientset
	groups  *dynamicfake.FakeDynamicClient
	events  *record.FakeRecorder
	pools   pools
	// cancel tells the controller to stop, and running waits for it.
	cancel  context.CancelFunc
	running sync.WaitGroup
}

var userDataNamespace = config.Default().InstanceGroups.UserDataNamespace

// pools stands for load balancers that drop an excluded Node after a delay.
type pools struct {
	delay atomic.Int64
	asked sync.Map
}

func (p *pools) ServicesUsing(node *corev1.Node) []string {
	first, _ := p.asked.LoadOrStore(node.Name, time.Now())
	if metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers) &&
		time.Since(first.(time.Time)) >= time.Duration(p.delay.Load()) {
		return nil
	}
	return []string{"default/web"}
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cloud := fakecloud.New(fakecloud.Options{Delays: fakecloud.Delays{Server: 5 * time.Second}})
		test(t, newWorld(t, cloud, "kubernetes"))
	})
}

func newWorld(t *testing.T, cloud *fakecloud.Cloud, name string) *world {
	w := &world{
		t: t, cloud: cloud, cluster: ownership.Cluster{Name: name, ID: "cluster-" + ownership.Hash(name)},
		events: record.NewFakeRecorder(10000),
		groups: dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
			map[schema.GroupVersionResource]string{v1alpha1.Resource(): v1alpha1.Kind + "List"}),
	}
	w.client = fake.NewSimpleClientset(&corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes", UID: types.UID(w.cluster.ID)},
	})
	w.start()
	t.Cleanup(w.stop)
	return w
}

func (w *world) connect() *openstack.Client {
	client, err := openstack.NewClient(w.cloud.Config(), openstack.Options{Transport: w.cloud})
	must(w.t, err)
	return client
}

func (w *world) start() {
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(klog.NewContext(w.t.Context(), logr.Discard()))
	nodes := informers.NewSharedInformerFactory(w.client, 0).Core().V1().Nodes()
	informer := nodes.Informer()
	controller := instancegroup.New(instancegroup.Options{
		Client: w.client, Groups: w.groups, Nodes: nodes, Recorder: w.events, LoadBalancers: &w.pools,
		Cloud: w.connect(), Config: config.Default(), ClusterName: w.cluster.Name,
	})
	w.running.Go(func() { informer.RunWithContext(ctx) })
	w.running.Go(func() { controller.Run(ctx) })
	synctest.Wait()
}

func (w *world) stop() {
	w.cancel()
	w.running.Wait()
}

// settle lets enough time pass for any work and for a comparison with the cloud.
func (*world) settle() {
	time.Sleep(4 * time.Minute)
	synctest.Wait()
}

// create adds the smallest group, with edits.
func (w *world) create(name string, replicas int32, edits ...func(*v1alpha1.InstanceGroup)) {
	w.t.Helper()
	group := &v1alpha1.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("group-" + ownership.Hash(w.cluster.ID, name))},
		Spec: v1alpha1.Spec{
			Replicas: replicas, Zones: []string{"az1", "az2"},
			Template: v1alpha1.Template{Flavor: "m1.small", Image: "dummy", Networks: []string{"private"}},
		},
	}
	for _, edit := range edits {
		edit(group)
	}
	object := fakekube.Unstructured(group)
	_, err := w.groups.Resource(v1alpha1.Resource()).Create(w.t.Context(), object, metav1.CreateOptions{})
	must(w.t, err)
}

func withFloatingIP(g *v1alpha1.InstanceGroup) { g.Spec.FloatingIP = &v1alpha1.FloatingIP{} }

func withFlavor(name string) func(*v1alpha1.InstanceGroup) {
	return func(g *v1alpha1.InstanceGroup) { g.Spec.Flavor = name }
}

func (w *world) get(name string) *v1alpha1.InstanceGroup {
	w.t.Helper()
	object, err := w.groups.Resource(v1alpha1.Resource()).Get(w.t.Context(), name, metav1.GetOptions{})
	must(w.t, err)
	group, err := v1alpha1.Decode(object)
	must(w.t, err)
	return group
}

func (w *world) edit(name string, change func(*v1alpha1.InstanceGroup)) {
	w.t.Helper()
	synctest.Wait()
	group := w.get(name)
	change(group)
	object := fakekube.Unstructured(group)
	_, err := w.groups.Resource(v1alpha1.Resource()).Update(w.t.Context(), object, metav1.UpdateOptions{})
	must(w.t, err)
}

func (w *world) scale(name string, replicas int32) {
	w.t.Helper()
	w.edit(name, func(g *v1alpha1.InstanceGroup) { g.Spec.Replicas = replicas })
	w.settle()
}

func markDeleted(g *v1alpha1.InstanceGroup) { g.DeletionTimestamp = new(metav1.Now()) }

// remove deletes a group as the API server would.
func (w *world) remove(name string) {
	w.t.Helper()
	w.edit(name, markDeleted)
	w.settle()
	if group := w.get(name); len(group.Finalizers) > 0 {
		w.t.Fatalf("the finalizer stays: %+v", group.Status)
	}
	must(w.t, w.groups.Resource(v1alpha1.Resource()).Delete(w.t.Context(), name, metav1.DeleteOptions{}))
}

func (w *world) wantReason(name, reason, text string) {
	w.t.Helper()
	status := w.get(name).Status
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.Ready)
	if ready == nil || ready.Reason != reason || !strings.Contains(ready.Message, text) ||
		(ready.Status == metav1.ConditionTrue) != (reason == "AllServersRunning") {
		w.t.Fatalf("want the reason %s with %q; the status is %+v", reason, text, status)
	}
}

func (w *world) wantReady(name string) {
	w.t.Helper()
	w.wantReason(name, "AllServersRunning", "")
}

func (w *world) ports() []*fakecloud.Port {
	return w.cloud.Snapshot().Ports.Where(func(p *fakecloud.Port) bool {
		return !strings.HasPrefix(p.DeviceOwner, "network:")
	})
}

func (w *world) servers() []*fakecloud.Server { return w.cloud.Snapshot().Servers.All() }

// wantCloud counts everything in the project.
func (w *world) wantCloud(servers, ports, floatingIPs, serverGroups int) {
	w.t.Helper()
	state := w.cloud.Snapshot()
	got := []int{state.Servers.Len(), len(w.ports()), state.FloatingIPs.Len(), state.ServerGroups.Len()}
	if want := []int{servers, ports, floatingIPs, serverGroups}; !slices.Equal(got, want) {
		w.t.Fatalf("servers, ports, floating IPs and server groups: got %v, want %v", got, want)
	}
}

func (w *world) zones() string {
	counts := map[string]int{}
	for _, server := range w.servers() {
		counts[server.Zone]++
	}
	return fmt.Sprint(counts["az1"], "+", counts["az2"])
}

// takeEvents returns the Events since the last call.
func (w *world) takeEvents() (found []string) {
	for len(w.events.Events) > 0 {
		found = append(found, <-w.events.Events)
	}
	return found
}

func (w *world) warnings() []string {
	return slices.DeleteFunc(w.takeEvents(), func(event string) bool { return !strings.HasPrefix(event, "Warning") })
}

func (w *world) outside(service fakecloud.Service, method, path string) {
	w.t.Helper()
	must(w.t, w.cloud.Do(service, method, path, nil, nil))
}

func serverCreates() fakecloud.Match {
	return fakecloud.Match{Service: fakecloud.Compute, Method: "POST", Path: "servers$"}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
