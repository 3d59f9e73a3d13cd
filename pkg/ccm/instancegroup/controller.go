package instancegroup

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"sync"
	"time"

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
	// A group that waits or fails is looked at again after a delay that doubles between these.
	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second

	defaultInterval = time.Minute
	jitter          = 0.2
)

// Options are what the controller works with.
type Options struct {
	Client kubernetes.Interface
	Groups dynamic.Interface
	// Nodes is started by the caller.
	Nodes    coreinformers.NodeInformer
	Recorder record.EventRecorder

	Cloud       *openstack.Client
	Config      *config.Config
	ClusterName string
	// Interval is how often a settled group is compared with the cloud. Zero means a minute.
	Interval time.Duration
}

// Controller keeps every InstanceGroup.
type Controller struct {
	Options
	engine *Engine
}

// New does no I/O.
func New(options Options) *Controller {
	options.Interval = cmp.Or(options.Interval, defaultInterval)
	return &Controller{Options: options}
}

// Run works until ctx ends. It takes one group at a time, so groups that share a server
// group cannot race to make it; a group's members are worked on side by side.
func (c *Controller) Run(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry),
		workqueue.TypedRateLimitingQueueConfig[string]{Name: "instance-group"})
	defer queue.ShutDown()
	defer context.AfterFunc(ctx, queue.ShutDown)()

	informer := dynamicinformer.NewFilteredDynamicInformer(c.Groups, v1alpha1.Resource(), "", 0, nil, nil).Informer()
	if _, err := informer.AddEventHandler(enqueueEdits(queue)); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot watch instance groups")
		return
	}
	background.Go(func() { informer.RunWithContext(ctx) })
	// Without the Nodes, a server would be deleted undrained.
	if !cache.WaitForCacheSync(ctx.Done(), c.Nodes.Informer().HasSynced) {
		return
	}
	for {
		name, stopped := queue.Get()
		if stopped || ctx.Err() != nil {
			return
		}
		c.work(ctx, queue, name)
		queue.Done(name)
	}
}

func (c *Controller) work(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string], name string) {
	logger := klog.FromContext(ctx).WithValues("instanceGroup", name)
	result, err := c.sync(klog.NewContext(ctx, logger), name)
	if err != nil {
		if ctx.Err() == nil && !apierrors.IsConflict(err) {
			logger.Error(err, "Could not bring an instance group up to date")
		}
		result = waiting
	}
	if result != waiting {
		queue.Forget(name)
	}
	switch result {
	case settled:
		queue.AddAfter(name, wait.Jitter(c.Interval, jitter))
	case waiting, advanced:
		queue.AddRateLimited(name)
	case gone:
	}
}

// enqueueEdits ignores changes of status, which are our own.
func enqueueEdits(queue workqueue.TypedRateLimitingInterface[string]) cache.ResourceEventHandler {
	enqueue := func(object any) {
		if group, ok := object.(*unstructured.Unstructured); ok {
			queue.Forget(group.GetName())
			queue.Add(group.GetName())
		}
	}
	return cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(oldObject, newObject any) {
		before, ok1 := oldObject.(*unstructured.Unstructured)
		after, ok2 := newObject.(*unstructured.Unstructured)
		if !ok1 || !ok2 || before.GetUID() != after.GetUID() ||
			!reflect.DeepEqual(before.Object["spec"], after.Object["spec"]) ||
			!maps.Equal(before.GetAnnotations(), after.GetAnnotations()) ||
			!before.GetDeletionTimestamp().Equal(after.GetDeletionTimestamp()) {
			enqueue(newObject)
		}
	}}
}
