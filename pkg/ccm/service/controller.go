// Package service is the Service controller. It decides when a load balancer is looked at,
// and owns what is written to the Service: finalizer, annotations, status and Events. What
// is written to the cloud is the business of package loadbalancer.
package service

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
)

const queueName = "service"

// Options are the parts of a Controller.
type Options struct {
	Policy
	Client kubernetes.Interface
	// StatusClient writes services/status. Nil means Client.
	StatusClient typedcorev1.ServicesGetter
	// Nodes is shared with other controllers. The caller runs it.
	Nodes    coreinformers.NodeInformer
	Recorder record.EventRecorder
	// WatchEndpoints says that the Client may list and watch EndpointSlices.
	WatchEndpoints bool

	Cloud   *openstack.Client
	Config  *config.Config
	Servers *servercache.Cache
	// PodRanges count as the cluster's own traffic in the Nodes' security groups.
	PodRanges []netip.Prefix
}

// Controller keeps a load balancer for each Service that asks for one.
type Controller struct {
	policy    Policy
	client    kubernetes.Interface
	cloud     *openstack.Client
	engine    *loadbalancer.Engine
	writer    serviceWriter
	recorder  record.EventRecorder
	metrics   *controllerMetrics
	deletions *deletionLimit

	services  cache.SharedIndexInformer
	nodes     *nodeSet
	endpoints *endpointIndex
	synced    []cache.InformerSynced
	detach    func() error

	queue        workqueue.TypedDelayingInterface[types.UID]
	order        *priorityQueue
	reconfigured chan struct{}
	running      sync.WaitGroup

	mu sync.Mutex
	// options are what the engine is to have next. enabled is unset before the start, and while the
	// settings turn load balancers off.
	options loadbalancer.Options
	enabled bool
	// started is set once all Services are tracked and enabled has its value.
	started bool
	// tracked is keyed by UID, so that two Services of the same name never meet.
	tracked map[types.UID]*tracked
	// linked holds them by the IDs that loadbalancer.Links gives.
	linked map[string]sets.Set[*tracked]
}

// New does no I/O.
func New(options Options) (*Controller, error) {
	nodes := options.Nodes.Informer()
	c := &Controller{
		policy:    options.Policy,
		client:    options.Client,
		cloud:     options.Cloud,
		writer:    serviceWriter{client: options.Client.CoreV1(), status: options.StatusClient},
		recorder:  options.Recorder,
		metrics:   sharedMetrics(),
		deletions: newDeletionLimit(options.Policy),
		services: coreinformers.NewServiceInformer(options.Client, metav1.NamespaceAll, 0,
			cache.Indexers{byUID: indexByUID, byPodKey: indexByPodKey}),
		nodes:        newNodeSet(nodes.GetStore()),
		order:        &priorityQueue{isEdited: sets.New[types.UID]()},
		reconfigured: make(chan struct{}, 1),
		tracked:      map[types.UID]*tracked{},
		linked:       map[string]sets.Set[*tracked]{},
	}
	c.options = loadbalancer.Options{
		Client: options.Cloud, Servers: options.Servers, Config: options.Config, PodRanges: options.PodRanges,
		AdoptRestored: options.AdoptRestored, ServiceIsLive: c.isLive, Recording: c.recording,
		TLSSecrets: options.TLSSecrets,
	}
	c.engine = loadbalancer.New(c.options)
	if err := c.services.SetTransform(trimService); err != nil {
		return nil, fmt.Errorf("watching Services: %w", err)
	}
	serviceHandler, err := c.services.AddEventHandler(c.serviceHandler())
	if err != nil {
		return nil, fmt.Errorf("watching Services: %w", err)
	}
	nodeHandler, err := nodes.AddEventHandler(c.nodes.handler())
	if err != nil {
		return nil, fmt.Errorf("watching Nodes: %w", err)
	}
	c.synced = []cache.InformerSynced{serviceHandler.HasSynced, nodeHandler.HasSynced}
	c.detach = func() error { return nodes.RemoveEventHandler(nodeHandler) }
	if options.WatchEndpoints {
		if c.endpoints, err = newEndpointIndex(options.Client, c.endpointsChanged); err != nil {
			return nil, err
		}
		c.synced = append(c.synced, c.endpoints.informer.HasSynced)
	}
	c.queue = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[types.UID]{
		Name:  queueName,
		Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[types.UID]{Name: queueName, Queue: c.order}),
	})
	return c, nil
}

// Run works until ctx ends, and returns once all its goroutines have. Call it once.
func (c *Controller) Run(ctx context.Context) {
	logger := klog.FromContext(ctx)
	defer func() {
		c.queue.ShutDown()
		c.running.Wait()
		c.mu.Lock()
		for _, t := range c.tracked {
			c.untrack(t)
		}
		c.mu.Unlock()
		if err := c.detach(); err != nil {
			logger.Error(err, "Could not stop watching Nodes")
		}
	}()

	c.running.Go(func() { c.services.RunWithContext(ctx) })
	if c.endpoints != nil {
		c.running.Go(func() { c.endpoints.informer.RunWithContext(ctx) })
	}
	if !cache.WaitForNamedCacheSyncWithContext(ctx, c.synced...) {
		return
	}
	c.nodes.refresh()
	signal(c.reconfigured)
	for range c.policy.Workers {
		c.running.Go(func() { c.work(ctx) })
	}
	c.running.Go(func() { c.nodes.run(ctx) })
	c.supervise(ctx)
}

func (c *Controller) work(ctx context.Context) {
	for {
		uid, stopped := c.queue.Get()
		if stopped {
			return
		}
		if ctx.Err() == nil {
			c.reconcile(ctx, uid)
		}
		c.queue.Done(uid)
	}
}

// trimService drops the managed fields, which are often most of a Service's size.
func trimService(object any) (any, error) {
	objectOf[*v1.Service](object).ManagedFields = nil
	return object, nil
}
