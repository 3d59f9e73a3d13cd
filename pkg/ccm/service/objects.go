package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

const (
	// firstListTimeout is how long a reconcile waits for the first list of a Service's pods or Secrets.
	firstListTimeout = 10 * time.Second
	firstListPoll    = 10 * time.Millisecond
)

// objects follows the pods and Secrets that one Service needs. Each Service watches only its own, so
// that memory follows their use, and a role can be limited to some namespaces.
type objects struct {
	needs    loadbalancer.Needs
	selector map[string]string
	stop     context.CancelFunc
	// pods is nil unless they are the members.
	pods    *podSet
	secrets map[string]*watch
	watches []*watch
}

// watch is an informer that remembers why it has no list yet.
type watch struct {
	cache.SharedIndexInformer
	// noun and remedy are for the message about a role that does not allow it.
	noun, remedy string

	mu     sync.Mutex
	failed error
}

// start calls onChange for each change after the first list, and for a first list that came late.
func (c *Controller) start(ctx context.Context, w *watch, trim cache.TransformFunc, onChange func(before, after any)) {
	// These fail only on an informer that runs already.
	_ = w.SetTransform(trim)
	_ = w.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { w.fail(err) })
	_, _ = w.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, initial bool) {
			if !initial || w.failure() != nil {
				onChange(nil, object)
			}
		},
		UpdateFunc: onChange,
		DeleteFunc: func(object any) { onChange(object, nil) },
	})
	c.running.Go(func() { w.RunWithContext(ctx) })
}

func (w *watch) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failed = err
}

func (w *watch) failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failed
}

// err is nil once there has been a list, whatever has failed since.
func (w *watch) err() error {
	switch err := w.failure(); {
	case w.HasSynced():
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("the controller's role may not list and watch %s; %s", w.noun, w.remedy)
	default:
		return fmt.Errorf("listing %s: %w", w.noun, err)
	}
}

// awaitList gives the API server the time that any request would get.
func (w *watch) awaitList(ctx context.Context) {
	err := wait.PollUntilContextTimeout(ctx, firstListPoll, firstListTimeout, true,
		func(context.Context) (bool, error) { return w.HasSynced() || w.failure() != nil, nil })
	if err != nil {
		w.fail(errors.New("the API server has not answered yet"))
	}
}

// objectsOf starts, keeps or ends the Service's watches. It returns nil if it needs none, and needs c.mu.
func (c *Controller) objectsOf(ctx context.Context, t *tracked) *objects {
	var needs loadbalancer.Needs
	if c.wanted(t) {
		needs = loadbalancer.NeedsOf(t.service, c.options.Config)
	}
	if o := t.objects; o != nil && o.needs.Pods == needs.Pods && slices.Equal(o.needs.Secrets, needs.Secrets) &&
		maps.Equal(o.selector, t.service.Spec.Selector) {
		return o
	}
	if t.stopWatching(); !needs.Pods && len(needs.Secrets) == 0 {
		return nil
	}
	o := &objects{needs: needs, selector: t.service.Spec.Selector, secrets: map[string]*watch{}}
	ctx, o.stop = context.WithCancel(ctx)
	wake := func(cause loadbalancer.Cause, trigger model.Trigger) func() {
		return func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if t.objects == o {
				c.enqueue(t, cause, trigger, 0)
			}
		}
	}
	if needs.Pods {
		o.pods = c.watchPods(ctx, t.service, wake(loadbalancer.NodesChanged, model.Recheck))
		o.watches = o.pods.watches()
	}
	for _, name := range needs.Secrets {
		if c.policy.TLSSecrets {
			o.secrets[name] = c.watchSecret(ctx, t.service.Namespace, name, wake(loadbalancer.Edited, model.Refresh))
			o.watches = append(o.watches, o.secrets[name])
		}
	}
	t.objects = o
	return o
}

// stopWatching needs c.mu.
func (t *tracked) stopWatching() {
	if t.objects != nil {
		t.objects.stop()
		t.objects = nil
	}
}

// addTo gives the input its pods and Secrets. o may be nil.
func (o *objects) addTo(ctx context.Context, input *loadbalancer.Service) {
	if o == nil {
		return
	}
	for _, w := range o.watches {
		w.awaitList(ctx)
	}
	if o.pods != nil {
		input.Pods = o.pods.current()
	}
	input.Secrets = map[string]model.Secret{}
	for _, name := range o.needs.Secrets {
		input.Secrets[name] = readSecret(o.secrets[name], input.Object, name)
	}
}

func stored[T any](w *watch) []T { return objectsOf[T](w.GetStore().List()) }

func objectsOf[T any](objects []any) (all []T) {
	for _, object := range objects {
		all = append(all, objectOf[T](object))
	}
	return all
}

func selects(service *v1.Service, pod *v1.Pod) bool {
	return len(service.Spec.Selector) > 0 && service.Namespace == pod.Namespace &&
		labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(pod.Labels))
}
