package simulation

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"k8s.io/client-go/informers"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/controllers/node"
	"k8s.io/cloud-provider/controllers/nodelifecycle"
	"k8s.io/cloud-provider/controllers/route"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler"
	"github.com/moorline/moorline/pkg/ccm/instances"
	"github.com/moorline/moorline/pkg/ccm/routes"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/ccm/service"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi/controller"
	"github.com/moorline/moorline/pkg/openstack"
)

const (
	clusterName = "kubernetes"
	clusterCIDR = "10.244.0.0/16"
	// The framework's loops run less often than by default, because idle time is most of a run's cost.
	frameworkPeriod = 30 * time.Second
	restartDelay    = 2 * time.Second
)

// process is one life of one of the product's programs. Nothing it holds in memory outlives it.
type process struct {
	life  context.Context //nolint:containedctx // It is what a crash ends.
	kill  context.CancelFunc
	next  http.RoundTripper
	cloud *openstack.Client
	// forgetCalls empties the fake Kubernetes clients' own records.
	forgetCalls func()
	// reconfigure is nil until the Service controller exists.
	reconfigure func(*config.Config)
	autoscaler  *autoscaler.Service
}

// RoundTrip cuts a dead process off, even from work that it had detached from its contexts.
func (p *process) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := p.life.Err(); err != nil {
		return nil, err
	}
	reply, err := p.next.RoundTrip(request)
	if p.life.Err() != nil {
		return nil, p.life.Err()
	}
	return reply, err
}

// supervise restarts a program after each crash, as kubelet does.
func (w *world) supervise(name string, run func(*process)) {
	for w.ctx.Err() == nil {
		p := &process{next: w.cloud}
		p.life, p.kill = context.WithCancel(w.ctx)
		var err error
		p.cloud, err = openstack.NewClient(w.cloud.Config(), openstack.Options{UserAgent: name, Transport: p})
		w.check(err)
		w.locked(func() { w.processes[name] = p })
		w.running.Go(func() { run(p) })
		<-p.life.Done()
		time.Sleep(restartDelay)
	}
}

func (w *world) crash(name string) {
	if p := w.processes[name]; p != nil {
		w.journal.note("the %s crashes", name)
		p.kill()
	}
}

// provider is what the framework's controllers ask of a cloud.
type provider struct {
	cloudprovider.Interface
	instances *instances.Instances
}

func (p provider) Instances() (cloudprovider.Instances, bool)     { return p.instances, true }
func (p provider) InstancesV2() (cloudprovider.InstancesV2, bool) { return p.instances, true }
func (p provider) Zones() (cloudprovider.Zones, bool)             { return p.instances, true }
func (p provider) ProviderName() string                           { return "openstack" }

// runManager wires the controllers as package ccm does.
func (w *world) runManager(p *process) {
	client, dynamic := w.api.clients(p.life)
	w.mu.Lock()
	p.forgetCalls = func() { client.ClearActions(); dynamic.ClearActions() }
	nodes := informers.NewSharedInformerFactory(client, 0).Core().V1().Nodes()
	servers := servercache.New(p.cloud, servercache.Options{})
	cloud := provider{instances: instances.New(instances.Options{
		Client: p.cloud, Servers: servers, Networking: w.config.Networking, Nodes: nodes.Lister(),
		Recorder: w.journal,
	})}
	podRoutes := routes.New(routes.Options{
		Client: p.cloud, Servers: servers, RouterID: w.config.Route.RouterID, Nodes: nodes.Lister(),
		Recorder:     w.journal,
		ClusterID:    func(context.Context) (string, error) { return clusterID, nil },
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix(clusterCIDR)},
	})
	_, podRange, _ := net.ParseCIDR(clusterCIDR)

	initialiser, err := node.NewCloudNodeController(nodes, client, cloud, 5*time.Minute, 1, 1)
	w.check(err)
	lifecycle, err := nodelifecycle.NewCloudNodeLifecycleController(nodes, client, cloud, frameworkPeriod, 1)
	w.check(err)
	router, err := route.New(podRoutes, client, nodes, clusterName, []*net.IPNet{podRange})
	w.check(err)
	policy := service.DefaultPolicy()
	policy.TLSSecrets = w.includes("secret", "renewal")
	services, err := service.New(service.Options{
		Policy: policy, Client: client, Nodes: nodes, Recorder: w.journal, Cloud: p.cloud,
		Config: w.config, Servers: servers, WatchEndpoints: true,
	})
	w.check(err)
	p.reconfigure = func(settings *config.Config) {
		services.Reconfigure(settings, servercache.New(p.cloud, servercache.Options{}))
		services.RetryFailed()
	}
	groups := instancegroup.New(instancegroup.Options{
		Client: client, Groups: dynamic, Nodes: nodes, Recorder: w.journal, Cloud: p.cloud, Config: w.config,
		ClusterName: clusterName, LoadBalancers: services,
	})
	p.autoscaler = autoscaler.New(autoscaler.Options{Groups: dynamic, Cloud: p.cloud})
	w.mu.Unlock()

	metrics := controllermetrics.NewControllerManagerMetrics("simulation")
	var running sync.WaitGroup
	running.Go(func() { nodes.Informer().RunWithContext(p.life) })
	running.Go(func() { initialiser.RunWithContext(p.life, metrics) })
	running.Go(func() { lifecycle.Run(p.life, metrics) })
	running.Go(func() { router.Run(p.life, frameworkPeriod, metrics) })
	running.Go(func() { cloud.instances.RunLabeler(p.life, client, nodes) })
	running.Go(func() { services.Run(p.life) })
	running.Go(func() { groups.Run(p.life) })
	running.Wait()
}

// plugin is the CSI controller service of one process.
type plugin struct {
	*controller.Server
	*process
}

func (w *world) runPlugin(p *process) {
	server := controller.New(controller.Options{
		Clouds: map[string]*openstack.Client{"": p.cloud}, Cluster: clusterName, Topology: true,
	})
	w.locked(func() { w.plugin = &plugin{server, p} })
}
