package ccm

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/ccm/service"
	"github.com/moorline/moorline/pkg/clone"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/reload"
	"github.com/moorline/moorline/pkg/version"
)

const (
	providerName = "openstack"
	// clientName is the ServiceAccount of our own controllers under
	// --use-service-account-credentials. It is the one that existing roles are bound to.
	clientName = "cloud-controller-manager"
	// statusClientName is the account that Kubernetes' own roles allow to write a Service's status.
	statusClientName = "service-controller"
	// eventSource stays that of cloud-provider-openstack, for people's Event filters.
	eventSource = "cloud-provider-openstack"

	// Our controllers drop repeats themselves. client-go's filter of 25 Events and then one
	// in five minutes would drop news, such as the Warning after a dozen quick edits.
	eventBurst      = 200
	eventsPerSecond = 0.1
)

var errObserveOnly = errors.New("not writing to the cloud: --observe-only is set")

// provider is the cloud as the framework sees it. It starts in three steps, none of
// which calls the cloud or the metadata service, so the process starts during an outage:
// load reads the files, attach joins the framework, and Initialize follows the election.
type provider struct {
	flags   *flags
	initial *config.Config
	cloud   *openstack.Client
	fence   *leaseFence
	clone   clone.Guard
	// autoscalerListener is nil unless --autoscaler-address is set.
	autoscalerListener net.Listener

	manager  *appconfig.CompletedConfig
	nodes    coreinformers.NodeInformer
	events   record.EventBroadcaster
	recorder record.EventRecorder
	current  atomic.Pointer[generation]

	initialize sync.Once
	client     kubernetes.Interface
	groupNodes *instancegroup.NodeInitializer
	services   atomic.Pointer[service.Controller]
}

func (p *provider) load(ctx context.Context, own *flags) error {
	cfg, err := reload.Load(ctx, own.source())
	if err != nil {
		return err
	}
	p.flags, p.initial = own, cfg
	p.cloud, err = openstack.NewClient(cfg.Cloud, openstack.Options{
		UserAgent: own.userAgent(), Timeout: cfg.Metadata.RequestTimeout, MayWrite: p.mayWrite,
	})
	if err != nil {
		return err
	}
	p.autoscalerListener, err = own.listenForAutoscaler(ctx)
	return err
}

func (p *provider) attach(ctx context.Context, manager *appconfig.CompletedConfig) {
	if election := manager.ComponentConfig.Generic.LeaderElection; election.LeaderElect {
		p.fence = newLeaseFence(election)
		manager.Kubeconfig.Wrap(p.fence.observe)
	}
	klog.FromContext(ctx).Info("Starting Moorline", "version", version.String())
	p.manager = manager
	p.nodes = manager.SharedInformers.Core().V1().Nodes()
	if err := p.nodes.Informer().SetTransform(trimNode); err != nil {
		klog.FromContext(ctx).Error(err, "Keeping whole Nodes in memory")
	}
	p.events = record.NewBroadcaster(record.WithContext(ctx),
		record.WithCorrelatorOptions(record.CorrelatorOptions{BurstSize: eventBurst, QPS: eventsPerSecond}))
	p.recorder = p.events.NewRecorder(scheme.Scheme, v1.EventSource{Component: eventSource})
	p.current.Store(p.newGeneration(p.initial))
	go reload.Watch(ctx, p.flags.source(), p.initial, p.reconfigure)
	if p.autoscalerListener != nil {
		go p.serveAutoscaler(ctx)
	}
}

// trimNode drops the two fields that make up most of a Node and that no controller here reads.
func trimNode(object any) (any, error) {
	if node, ok := object.(*v1.Node); ok {
		node.ManagedFields, node.Status.Images = nil, nil
	}
	return object, nil
}

func (p *provider) mayWrite() error {
	if p.flags.policy.ObserveOnly {
		return errObserveOnly
	}
	if p.fence != nil {
		if err := p.fence.mayWrite(); err != nil {
			return err
		}
	}
	return p.clone.MayWrite()
}

// Initialize is called on the leader, once for each lock that it wins.
func (p *provider) Initialize(builder cloudprovider.ControllerClientBuilder, stop <-chan struct{}) {
	p.initialize.Do(func() {
		p.client = builder.ClientOrDie(clientName)
		// Events get a client, and so a rate limit, of their own.
		p.events.StartRecordingToSink(&typedcorev1.EventSinkImpl{
			Interface: builder.ClientOrDie(clientName).CoreV1().Events(""),
		})
		if p.flags.runsInstanceGroups() {
			p.groupNodes = instancegroup.NewNodeInitializer(p.client, p.groupsClient(), p.cloud)
		}
		if !p.flags.policy.ObserveOnly {
			p.clone.Start(wait.ContextForChannel(stop), clone.Options{
				Nodes: p.client.CoreV1(), Leases: p.client.CoordinationV1(), Clouds: []*openstack.Client{p.cloud},
				Namespace: p.manager.ComponentConfig.Generic.LeaderElection.ResourceNamespace, Name: "moorline-servers",
			})
		}
	})
}

func (p *provider) Routes() (cloudprovider.Routes, bool) {
	routes := p.current.Load().routes
	return routes, routes != nil
}

func (p *provider) InstancesV2() (cloudprovider.InstancesV2, bool) {
	return p.withGroupSettings(p.current.Load().instances), true
}

func (p *provider) Instances() (cloudprovider.Instances, bool) {
	return p.current.Load().instances, true
}
func (p *provider) Zones() (cloudprovider.Zones, bool)       { return p.current.Load().instances, true }
func (p *provider) Clusters() (cloudprovider.Clusters, bool) { return nil, false }
func (p *provider) ProviderName() string                     { return providerName }
func (p *provider) HasClusterID() bool                       { return true }
