package nodes

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/controllers/node"
	"k8s.io/cloud-provider/controllers/nodelifecycle"
	"k8s.io/cloud-provider/controllers/route"
	"k8s.io/component-base/metrics/prometheus/controllers"
	_ "k8s.io/controller-manager/pkg/features/register" // The route controller reads a feature gate.
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/instances"
	"github.com/moorline/moorline/pkg/ccm/routes"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const (
	latency     = 20 * time.Millisecond
	clusterCIDR = "10.128.0.0/12"

	// The defaults of the controller manager's flags.
	kubeQPS       = 50
	kubeBurst     = 100
	statusPeriod  = 5 * time.Minute
	monitorPeriod = 5 * time.Second
	routePeriod   = 10 * time.Second
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard()) // The framework logs every Node in every loop.
	// The default handlers pace errors by a clock that was read outside the simulation.
	utilruntime.ErrorHandlers = nil
	watch.DefaultChanSize = 10_000
	m.Run()
}

// cluster is a cloud, an API server and one controller manager.
type cluster struct {
	t     *testing.T
	cloud *fakecloud.Cloud
	kube  *fake.Clientset
	nodes coreinformers.NodeInformer
	// events holds our own Events, not the framework's.
	events *record.FakeRecorder
	// shrink divides the sizes of the scenario.
	shrink int
	added  int

	running sync.WaitGroup
}

type scenario struct {
	name string
	play func(*cluster)
}

func (s scenario) run(t *testing.T, shrink int) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, shrink: shrink, kube: fake.NewSimpleClientset(), events: record.NewFakeRecorder(10_000)}
		c.cloud = fakecloud.New(fakecloud.Options{
			Latency: latency, Quotas: map[fakecloud.Quota]int{fakecloud.RouterRoutes: -1},
		})
		c.nodes = informers.NewSharedInformerFactory(c.kube, 0).Core().V1().Nodes()
		informer := c.nodes.Informer()
		c.running.Go(func() { informer.RunWithContext(t.Context()) })
		t.Cleanup(c.running.Wait)
		synctest.Wait()
		s.play(c)
	})
}

func test(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) { s.run(t, 10) })
	}
}

// benchmark goes through testing.RunTests, because simulated time needs a *testing.T.
func benchmark(b *testing.B, scenarios []scenario) {
	for _, s := range scenarios {
		b.Run(s.name, func(b *testing.B) {
			all := func(_, _ string) (bool, error) { return true, nil }
			if !testing.RunTests(all, []testing.InternalTest{{Name: s.name, F: func(t *testing.T) { s.run(t, 1) }}}) {
				b.Fail()
			}
		})
	}
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) size(full int) int { return full / c.shrink }

func (c *cluster) budget(what string, measured, limit float64) {
	c.t.Helper()
	if c.shrink == 1 {
		fmt.Printf("%-24s %-50s %9.5g  budget %g\n", c.t.Name(), what, measured, limit)
	}
	if measured > limit {
		c.t.Errorf("%s: %.5g is over the budget of %g", what, measured, limit)
	}
}

// within measures the simulated seconds until done holds.
func (c *cluster) within(what string, limit time.Duration, done func() bool) {
	c.t.Helper()
	start := time.Now()
	for !done() && time.Since(start) < 10*limit {
		time.Sleep(time.Second)
	}
	c.budget("seconds until "+what, time.Since(start).Seconds(), limit.Seconds())
}

func (c *cluster) requestBudget(what string, match fakecloud.Match, limit int) {
	c.t.Helper()
	c.budget(what, float64(c.cloud.Count(match)), float64(limit))
}

// add makes servers on the private network, or on those named, and a Node for each as edit leaves it.
func (c *cluster) add(count int, edit func(*v1.Node), networkIDs ...string) []fakecloud.Server {
	servers := make([]fakecloud.Server, count)
	for i := range servers {
		server := c.cloud.AddServer(fakecloud.ServerSpec{Name: fmt.Sprint("node-", c.added), NetworkIDs: networkIDs})
		n := &v1.Node{
			ObjectMeta: metav1.ObjectMeta{
				Name: server.Name, CreationTimestamp: metav1.Now(),
				Labels: map[string]string{v1.LabelTopologyRegion: fakecloud.Region},
			},
			Spec: v1.NodeSpec{
				ProviderID: "openstack:///" + server.ID,
				PodCIDRs:   []string{fmt.Sprintf("10.%d.%d.0/24", 128+c.added/256, c.added%256)},
			},
			Status: v1.NodeStatus{
				NodeInfo:   v1.NodeSystemInfo{SystemUUID: server.ID},
				Addresses:  []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: server.Address()}},
				Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
			},
		}
		edit(n)
		c.must(c.kube.Tracker().Add(n))
		servers[i] = server
		c.added++
	}
	synctest.Wait()
	return servers
}

func ready(*v1.Node) {}

func notReady(n *v1.Node) { n.Status.Conditions[0].Status = v1.ConditionUnknown }

func joining(n *v1.Node) {
	n.Labels, n.Status.Addresses, n.Spec.ProviderID = nil, nil, ""
	n.Spec.Taints = []v1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider, Effect: v1.TaintEffectNoSchedule}}
}

func (c *cluster) count(matches func(*v1.Node) bool) (count int) {
	all, err := c.nodes.Lister().List(labels.Everything())
	c.must(err)
	for _, n := range all {
		if matches(n) {
			count++
		}
	}
	return count
}

// kubeClient is one controller's way to the API server, with the rate limit that each has.
type kubeClient struct {
	kubernetes.Interface
	c       *cluster
	limiter *rate.Limiter
}

func (c *cluster) client() kubeClient {
	return kubeClient{c: c, limiter: rate.NewLimiter(kubeQPS, kubeBurst)}
}

// CoreV1 makes a new fake each time. A fake holds its mutex during a call, and simulated time
// stands still while anybody waits for a mutex.
func (k kubeClient) CoreV1() typedcorev1.CoreV1Interface {
	client := &fake.Clientset{}
	client.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if action.GetResource().Resource == "events" {
			return true, &v1.Event{}, nil
		}
		if err := k.limiter.Wait(k.c.t.Context()); err != nil {
			return true, nil, err
		}
		return clienttesting.ObjectReaction(k.c.kube.Tracker())(action)
	})
	return client.CoreV1()
}

type provider struct {
	cloudprovider.Interface
	instances *instances.Instances
}

func (p provider) Instances() (cloudprovider.Instances, bool)     { return p.instances, true }
func (p provider) InstancesV2() (cloudprovider.InstancesV2, bool) { return p.instances, true }
func (p provider) Zones() (cloudprovider.Zones, bool)             { return p.instances, true }
func (p provider) ProviderName() string                           { return "openstack" }

func (c *cluster) login() (*openstack.Client, *servercache.Cache) {
	client, err := openstack.NewClient(c.cloud.Config(), openstack.Options{Transport: c.cloud})
	c.must(err)
	return client, servercache.New(client, servercache.Options{})
}

func (c *cluster) startNodeControllers() {
	client, servers := c.login()
	cloud := provider{instances: instances.New(instances.Options{
		Client: client, Servers: servers, Nodes: c.nodes.Lister(), Recorder: c.events,
	})}
	initialiser, err := node.NewCloudNodeController(c.nodes, c.client(), cloud, statusPeriod, 1, 1)
	c.must(err)
	lifecycle, err := nodelifecycle.NewCloudNodeLifecycleController(c.nodes, c.client(), cloud, monitorPeriod, 1)
	c.must(err)
	ctx, metrics := c.t.Context(), controllers.NewControllerManagerMetrics("bench")
	c.running.Go(func() { initialiser.RunWithContext(ctx, metrics) })
	c.running.Go(func() { lifecycle.Run(ctx, metrics) })
	c.running.Go(func() { cloud.instances.RunLabeler(ctx, c.client(), c.nodes) })
}

func (c *cluster) startRouteController() (stop func()) {
	client, servers := c.login()
	podRoutes := routes.New(routes.Options{
		Client: client, Servers: servers, RouterID: fakecloud.RouterID, Nodes: c.nodes.Lister(), Recorder: c.events,
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix(clusterCIDR)},
		ClusterID:    func(context.Context) (string, error) { return "bench", nil },
	})
	_, podRange, _ := net.ParseCIDR(clusterCIDR)
	controller, err := route.New(podRoutes, c.client(), c.nodes, "kubernetes", []*net.IPNet{podRange})
	c.must(err)
	ctx, stop := context.WithCancel(c.t.Context())
	c.running.Go(func() { controller.Run(ctx, routePeriod, controllers.NewControllerManagerMetrics("bench")) })
	return stop
}
