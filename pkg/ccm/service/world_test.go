package service

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const (
	namespace = "shop"
	// settleTime is enough for any change, and shorter than the drift interval.
	settleTime = 45 * time.Second
)

// world is the controller, its engine and a fake cloud, on synctest's clock.
type world struct {
	t      *testing.T
	cloud  *fakecloud.Cloud
	client *fake.Clientset
	events *eventSink
	policy Policy
	config *config.Config

	controller *Controller
	servers    *servercache.Cache
	stop       func()
	created    int
}

// inWorld runs a test with two Nodes and a controller that has yet to be started.
func inWorld(t *testing.T, options fakecloud.Options, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			t: t, cloud: fakecloud.New(options), events: &eventSink{}, policy: DefaultPolicy(),
			config: config.Default(), stop: func() {},
		}
		w.client = fake.NewSimpleClientset(&v1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes", UID: "cluster-1"},
		})
		w.addNode("node-a")
		w.addNode("node-b")
		defer func() { w.stop() }()
		test(t, w)
	})
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// start runs a controller that remembers nothing, in place of any that runs.
func (w *world) start() {
	w.t.Helper()
	w.stop()
	ctx, cancel := context.WithCancel(klog.NewContext(w.t.Context(), logr.Discard()))
	api, err := openstack.NewClient(w.cloud.Config(), openstack.Options{Transport: w.cloud})
	w.check(err)
	factory := informers.NewSharedInformerFactory(w.client, 0)
	w.servers = servercache.New(api, servercache.Options{})
	w.controller, err = New(Options{
		Policy: w.policy, Client: w.client, Nodes: factory.Core().V1().Nodes(), Recorder: w.events,
		WatchEndpoints: true,
		Cloud:          api, Config: w.config, Servers: w.servers,
	})
	w.check(err)
	factory.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { w.controller.Run(ctx) })
	w.stop = func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	}
	synctest.Wait()
}

// serve starts the controller and waits until these Services have their load balancers.
func (w *world) serve(names ...string) {
	w.t.Helper()
	w.start()
	for _, name := range names {
		w.create(name)
	}
	w.wait(settleTime)
	for _, name := range names {
		if w.address(name) == "" {
			w.t.Fatalf("%s has no address; Events: %q", name, w.events.take())
		}
	}
	w.forgetPast()
}

func (w *world) forgetPast() {
	w.events.take()
	w.cloud.ResetRequests()
	w.client.ClearActions()
}

func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) addNode(name string) {
	w.t.Helper()
	server := w.cloud.AddServer(fakecloud.ServerSpec{Name: name})
	w.check(w.client.Tracker().Add(&v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.NodeSpec{ProviderID: "openstack:///" + server.ID},
		Status:     v1.NodeStatus{Addresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: server.Address()}}},
	}))
}

func (w *world) editNode(name string, edit func(*v1.Node)) {
	w.t.Helper()
	node, err := w.client.CoreV1().Nodes().Get(w.t.Context(), name, metav1.GetOptions{})
	w.check(err)
	edit(node)
	_, err = w.client.CoreV1().Nodes().Update(w.t.Context(), node, metav1.UpdateOptions{})
	w.check(err)
	synctest.Wait()
}

// The test's own reads and writes of Services bypass the client, so that its log of actions
// holds only the controller's.

func (w *world) create(name string, edits ...func(*v1.Service)) {
	w.t.Helper()
	w.created++
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, Annotations: map[string]string{},
			UID: types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", w.created)),
		},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
			Ports: []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80, NodePort: int32(30000 + w.created)}},
		},
	}
	for _, edit := range edits {
		edit(service)
	}
	w.check(w.client.Tracker().Add(service))
	synctest.Wait()
}

func (w *world) service(name string) *v1.Service {
	w.t.Helper()
	object, err := w.client.Tracker().Get(v1.SchemeGroupVersion.WithResource("services"), namespace, name)
	w.check(err)
	return objectOf[*v1.Service](object)
}

func (w *world) edit(name string, edit func(*v1.Service)) {
	w.t.Helper()
	service := w.service(name)
	edit(service)
	w.check(w.client.Tracker().Update(v1.SchemeGroupVersion.WithResource("services"), service, namespace))
	synctest.Wait()
}

// remove takes the Service away at once, as when someone strips its finalizer.
func (w *world) remove(name string) {
	w.t.Helper()
	w.check(w.client.Tracker().Delete(v1.SchemeGroupVersion.WithResource("services"), namespace, name))
}

func deleted(service *v1.Service) { service.DeletionTimestamp = new(metav1.Now()) }

func secondPort(service *v1.Service) {
	service.Spec.Ports = append(service.Spec.Ports,
		v1.ServicePort{Protocol: v1.ProtocolTCP, Port: 443, NodePort: service.Spec.Ports[0].NodePort + 1000})
}

func annotated(key, value string) func(*v1.Service) {
	return func(service *v1.Service) { metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value) }
}

func (w *world) address(name string) string {
	w.t.Helper()
	if ingress := w.service(name).Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return ingress[0].IP
	}
	return ""
}

// wantMembers checks the members of the first pool.
func (w *world) wantMembers(want ...string) {
	w.t.Helper()
	var got []string
	for _, member := range w.cloud.Snapshot().Pools.All()[0].Members {
		got = append(got, member.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		w.t.Errorf("members are %q, want %q", got, want)
	}
}

func (w *world) wantInCloud(loadBalancers, listeners, floatingIPs int) {
	w.t.Helper()
	state := w.cloud.Snapshot()
	got, want := [3]int{state.LoadBalancers.Len(), state.Listeners.Len(), state.FloatingIPs.Len()},
		[3]int{loadBalancers, listeners, floatingIPs}
	if got != want {
		w.t.Errorf("load balancers, listeners and floating IPs: %v, want %v", got, want)
	}
}

func (w *world) wantNoCloudWrites() {
	w.t.Helper()
	if writes := w.cloud.Writes(); len(writes) > 0 {
		w.t.Errorf("wrote to the cloud: %v", writes)
	}
}

func (w *world) wantNoServiceWrites() {
	w.t.Helper()
	for _, action := range w.client.Actions() {
		if action.GetVerb() != "list" && action.GetVerb() != "watch" && action.GetResource().Resource == "services" {
			w.t.Errorf("unexpected call: %v", action)
		}
	}
}

// wantEvents checks the Events since the last call, each by the start of "name type reason message".
func (w *world) wantEvents(want ...string) {
	w.t.Helper()
	if got := w.events.take(); !slices.EqualFunc(got, want, strings.HasPrefix) {
		w.t.Errorf("Events:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// warnings counts each Service's Warnings since the last call.
func (w *world) warnings() map[string]int {
	counts := map[string]int{}
	for _, event := range w.events.take() {
		if fields := strings.Fields(event); fields[1] == v1.EventTypeWarning {
			w.t.Log(event)
			counts[fields[0]]++
		}
	}
	return counts
}

// eventSink keeps every Event, where client-go's recorder would merge repeats.
type eventSink struct {
	record.FakeRecorder
	mu     sync.Mutex
	events []string
}

func (s *eventSink) Event(object runtime.Object, eventType, reason, message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events,
		strings.Join([]string{objectOf[*v1.Service](object).Name, eventType, reason, message}, " "))
}

func (s *eventSink) Eventf(object runtime.Object, eventType, reason, format string, args ...any) {
	s.Event(object, eventType, reason, fmt.Sprintf(format, args...))
}

func (s *eventSink) take() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := s.events
	s.events = nil
	return events
}
