package instancegroup

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
)

const (
	workers = 4
	// A group that waits or fails is reconciled again after a delay that doubles between these.
	minRetryDelay = 250 * time.Millisecond
	maxRetryDelay = 30 * time.Second
	// nodeEventDelay merges the events of Nodes that change together.
	nodeEventDelay = time.Second

	defaultInterval = time.Minute
	jitter          = 0.2

	// byMember indexes groups by the names and server IDs of their members.
	byMember = "member"
)

// Options are what the controller works with.
type Options struct {
	Client kubernetes.Interface
	Groups dynamic.Interface
	// Nodes is started by the caller.
	Nodes    coreinformers.NodeInformer
	Recorder record.EventRecorder
	// LoadBalancers may be nil, and then no server waits for its Node to leave the pools.
	LoadBalancers LoadBalancers

	Cloud       *openstack.Client
	Config      *config.Config
	ClusterName string
	// Interval is how often an unchanged group is compared with the cloud. Zero means a minute.
	Interval time.Duration
}

// Controller reconciles every InstanceGroup.
type Controller struct {
	Options
	informer cache.SharedIndexInformer
	queue    workqueue.TypedRateLimitingInterface[string]
	// leaving is held while a group leaves a server group.
	leaving sync.Mutex

	engineLock sync.Mutex
	engine     *Engine
}

// New does no I/O.
func New(options Options) *Controller {
	options.Interval = cmp.Or(options.Interval, defaultInterval)
	return &Controller{Options: options}
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	c.queue = workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](minRetryDelay, maxRetryDelay),
		workqueue.TypedRateLimitingQueueConfig[string]{Name: "instance-group"})
	defer c.queue.ShutDown()

	c.informer = dynamicinformer.NewFilteredDynamicInformer(c.Groups, v1alpha1.Resource(), "", 0,
		cache.Indexers{byMember: memberKeys}, nil).Informer()
	err1 := c.informer.SetTransform(decodeGroup)
	_, err2 := c.informer.AddEventHandler(c.groupHandler())
	registration, err3 := c.Nodes.Informer().AddEventHandler(c.nodeHandler())
	if err := cmp.Or(err1, err2, err3); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot watch instance groups")
		return
	}
	defer func() { _ = c.Nodes.Informer().RemoveEventHandler(registration) }()
	background.Go(func() { c.informer.RunWithContext(ctx) })
	// Without the Nodes, a server would be deleted undrained.
	if !cache.WaitForCacheSync(ctx.Done(), c.Nodes.Informer().HasSynced, c.informer.HasSynced) {
		return
	}
	for range workers {
		background.Go(func() {
			for c.processNext(ctx) {
			}
		})
	}
	<-ctx.Done()
}

func (c *Controller) processNext(ctx context.Context) bool {
	name, stopped := c.queue.Get()
	if stopped || ctx.Err() != nil {
		return false
	}
	defer c.queue.Done(name)
	logger := klog.FromContext(ctx).WithValues("instanceGroup", name)
	r, err := c.reconcile(klog.NewContext(ctx, logger), name)
	if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) {
		logger.Error(err, "Could not reconcile an instance group")
	}
	if err == nil && (r.wrote || !r.inProgress) {
		c.queue.Forget(name)
	}
	switch {
	case err != nil, r.inProgress:
		c.queue.AddRateLimited(name)
	case !r.gone:
		c.queue.AddAfter(name, wait.Jitter(c.Interval, jitter))
	}
	if !r.recheckAt.IsZero() {
		c.queue.AddAfter(name, time.Until(r.recheckAt))
	}
	return true
}

// getEngine makes the engine once the cluster's ID could be read.
func (c *Controller) getEngine(ctx context.Context) (*Engine, error) {
	c.engineLock.Lock()
	defer c.engineLock.Unlock()
	if c.engine == nil {
		cluster, err := clusterOf(ctx, c.Client, c.ClusterName)
		if err != nil {
			return nil, err
		}
		c.engine = NewEngine(c.Cloud, c.Config, cluster)
	}
	return c.engine, nil
}

func (c *Controller) cachedGroups() (groups []*v1alpha1.InstanceGroup) {
	for _, object := range c.informer.GetStore().List() {
		groups = append(groups, object.(*v1alpha1.InstanceGroup))
	}
	return groups
}

func decodeGroup(object any) (any, error) {
	if raw, ok := object.(*unstructured.Unstructured); ok {
		return v1alpha1.Decode(raw)
	}
	return object, nil
}

func memberKeys(object any) (keys []string, _ error) {
	for _, member := range object.(*v1alpha1.InstanceGroup).Status.Members {
		keys = append(keys, member.Name, member.ServerID)
	}
	return keys, nil
}

// groupHandler ignores changes of status, which are our own.
func (c *Controller) groupHandler() cache.ResourceEventHandler {
	enqueue := func(object any) {
		name := object.(*v1alpha1.InstanceGroup).Name
		c.queue.Forget(name)
		c.queue.Add(name)
	}
	return cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(oldObject, newObject any) {
		before, after := oldObject.(*v1alpha1.InstanceGroup), newObject.(*v1alpha1.InstanceGroup)
		if before.UID != after.UID || !reflect.DeepEqual(before.Spec, after.Spec) ||
			!maps.Equal(before.Annotations, after.Annotations) ||
			!before.DeletionTimestamp.Equal(after.DeletionTimestamp) {
			enqueue(after)
		}
	}}
}

// nodeHandler ignores heartbeats and whatever else no plan reads.
func (c *Controller) nodeHandler() cache.ResourceEventHandler {
	enqueue := func(object any) {
		if deleted, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = deleted.Obj
		}
		node := object.(*corev1.Node)
		names, _ := c.informer.GetIndexer().IndexKeys(byMember, cmp.Or(serverOf(node), node.Name)) // The index exists.
		for _, name := range names {
			c.queue.AddAfter(name, nodeEventDelay)
		}
	}
	return cache.ResourceEventHandlerFuncs{AddFunc: enqueue, DeleteFunc: enqueue,
		UpdateFunc: func(oldObject, newObject any) {
			before, after := oldObject.(*corev1.Node), newObject.(*corev1.Node)
			if isReady(before) != isReady(after) || !reflect.DeepEqual(before.Spec, after.Spec) ||
				!maps.Equal(before.Labels, after.Labels) || !maps.Equal(before.Annotations, after.Annotations) {
				enqueue(after)
			}
		}}
}
