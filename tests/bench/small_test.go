package bench

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/ccm/service"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// The tests in this file hold the Service controller to the budgets at a small size, in this
// process and in virtual time. Those for Nodes and routes are beside their packages.

// nodeSideRequests is what a budget must leave for Nodes: Nova's version and servers, and
// their ports and floating IPs.
const nodeSideRequests = 4

type miniature struct {
	t     *testing.T
	cloud *fakecloud.Cloud
	kube  *fake.Clientset
	nodes int
	stop  func()
}

// inMiniature plays on settled Services with two ports each, security groups and monitors.
func inMiniature(t *testing.T, s size, play func(*testing.T, *miniature)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		m := &miniature{t: t, cloud: fakecloud.New(fakecloud.Options{Latency: latency})}
		m.kube = fake.NewSimpleClientset(&corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes", UID: "cluster"},
		})
		for range s.nodes {
			m.addNode()
		}
		m.start()
		defer func() { m.stop() }()
		for i := range s.services {
			m.addService(i)
		}
		time.Sleep(5 * time.Minute)
		m.wantMembers(2 * s.services)
		m.cloud.ResetRequests()
		play(t, m)
	})
}

func (m *miniature) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *miniature) start() {
	settings := config.Default()
	settings.LoadBalancer.ManageSecurityGroups, settings.LoadBalancer.CreateMonitor = true, true
	client, err := openstack.NewClient(m.cloud.Config(), openstack.Options{Transport: m.cloud})
	m.must(err)
	factory := informers.NewSharedInformerFactory(m.kube, 0)
	controller, err := service.New(service.Options{
		Policy: service.DefaultPolicy(), Client: m.kube, Nodes: factory.Core().V1().Nodes(),
		Recorder: &record.FakeRecorder{},
		Cloud:    client, Config: settings, Inventory: servercache.New(client, servercache.Options{}),
	})
	m.must(err)
	ctx, cancel := context.WithCancel(m.t.Context())
	var running sync.WaitGroup
	factory.Start(ctx.Done())
	running.Go(func() { controller.Run(ctx) })
	synctest.Wait()
	m.stop = func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	}
}

func (m *miniature) addNode() {
	m.nodes++
	server := m.cloud.AddServer(fakecloud.ServerSpec{Name: fmt.Sprint("node-", m.nodes)})
	node := controlplane.NewNode(server.Name, server.ID)
	node.Spec = corev1.NodeSpec{ProviderID: "openstack:///" + server.ID}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: server.Address()}}
	_, err := m.kube.CoreV1().Nodes().Create(m.t.Context(), node, metav1.CreateOptions{})
	m.must(err)
	synctest.Wait()
}

func (m *miniature) addService(number int) {
	s := newService(fmt.Sprint("web-", number), 2)
	s.UID, s.Spec.IPFamilies = types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", number)),
		[]corev1.IPFamily{corev1.IPv4Protocol}
	for i := range s.Spec.Ports {
		s.Spec.Ports[i].Protocol, s.Spec.Ports[i].NodePort = corev1.ProtocolTCP,
			int32(30000+2*number+i) //nolint:gosec // It is small.
	}
	_, err := m.kube.CoreV1().Services("default").Create(m.t.Context(), s, metav1.CreateOptions{})
	m.must(err)
	synctest.Wait()
}

func (m *miniature) wantMembers(pools int) {
	m.t.Helper()
	var full int
	m.cloud.Edit(func(state *fakecloud.State) {
		full = len(state.Pools.Where(func(pool *fakecloud.Pool) bool { return len(pool.Members) == m.nodes }))
	})
	if full != pools {
		m.t.Fatalf("%d pools hold all %d Nodes, want %d", full, m.nodes, pools)
	}
}

func (m *miniature) wantReadsAtMost(limit int) {
	m.t.Helper()
	if requests := m.cloud.Requests(); len(requests) == 0 || len(requests) > limit || len(m.cloud.Writes()) > 0 {
		m.t.Errorf("%d requests, want between 1 and %d and no write: %.70q", len(requests), limit, requests)
	}
	m.cloud.ResetRequests()
}

func TestRestartBudget(t *testing.T) {
	inMiniature(t, size{nodes: 20, services: 10}, func(_ *testing.T, m *miniature) {
		m.stop()
		m.start()
		time.Sleep(50 * time.Second)
		m.wantReadsAtMost(40 - nodeSideRequests)
	})
}

func TestIdleBudget(t *testing.T) {
	s := size{nodes: 10, services: 30}
	inMiniature(t, s, func(_ *testing.T, m *miniature) {
		for range 20 {
			time.Sleep(time.Minute)
			if len(m.cloud.Requests()) > 0 { // The interval has jitter, so a minute may hold no pass.
				m.wantReadsAtMost(20 + s.ownPages() - nodeSideRequests)
			}
		}
	})
}

func TestJoiningBudget(t *testing.T) {
	inMiniature(t, size{nodes: 3, services: 2}, func(t *testing.T, m *miniature) {
		for range joiningNodes {
			m.addNode()
			time.Sleep(time.Minute / joiningNodes)
		}
		time.Sleep(2 * time.Minute)
		m.wantMembers(4)
		for _, pool := range m.cloud.Snapshot().Pools.All() {
			if updates := m.cloud.Count(fakecloud.Match{Path: pool.ID + "/members", Writes: true}); updates == 0 ||
				updates > 5 {
				t.Errorf("%d member updates of one pool, want 1 to 5", updates)
			}
		}
	})
}
