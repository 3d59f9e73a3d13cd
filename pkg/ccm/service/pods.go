package service

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// podBatchGap bounds the writes to a pool while pods keep changing. A terminating pod gets new
// connections for up to this long, and for one write more.
const podBatchGap = 5 * time.Second

// podSet holds the pods that one Service is reconciled against. Like nodeSet, it trails its informers.
type podSet struct {
	service *v1.Service
	// pods is nil for a Service with no selector.
	slices, pods *watch

	mu    sync.Mutex
	batch *model.Pods
}

func (c *Controller) watchPods(ctx context.Context, service *v1.Service, onBatch func()) *podSet {
	const remedy = "give it the role of Moorline's chart or manifests"
	matching := func(set labels.Set) func(*metav1.ListOptions) {
		return func(options *metav1.ListOptions) { options.LabelSelector = set.String() }
	}
	changed := make(chan struct{}, 1)
	onChange := func(_, _ any) { signal(changed) }
	s := &podSet{service: service, slices: &watch{
		noun: "EndpointSlices", remedy: remedy,
		SharedIndexInformer: discoveryinformers.NewFilteredEndpointSliceInformer(c.client, service.Namespace, 0, nil,
			matching(labels.Set{discoveryv1.LabelServiceName: service.Name})),
	}}
	c.start(ctx, s.slices, nil, onChange)
	if len(service.Spec.Selector) > 0 {
		s.pods = &watch{
			noun: "pods", remedy: remedy,
			SharedIndexInformer: coreinformers.NewFilteredPodInformer(c.client, service.Namespace, 0, nil,
				matching(service.Spec.Selector)),
		}
		c.start(ctx, s.pods, trimPod, onChange)
	}
	c.running.Go(func() { s.run(ctx, changed, onBatch) })
	return s
}

func (s *podSet) watches() []*watch {
	if s.pods == nil {
		return []*watch{s.slices}
	}
	return []*watch{s.slices, s.pods}
}

// run calls onBatch when it is time for one, until ctx ends.
func (s *podSet) run(ctx context.Context, changed chan struct{}, onBatch func()) {
	var last time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(endpointSettleTime, podBatchGap-time.Since(last))):
		}
		if drain(changed); s.refresh() {
			last = time.Now()
			onBatch()
		}
	}
}

// refresh catches up with the informers, and reports whether that changed what a reconcile has seen.
func (s *podSet) refresh() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.batch == nil {
		return false
	}
	before := s.batch
	s.batch = s.latest()
	return !reflect.DeepEqual(before.All, s.batch.All)
}

func (s *podSet) current() *model.Pods {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.batch == nil || s.batch.Err != nil || s.batch.GateErr != nil {
		s.batch = s.latest()
	}
	return s.batch
}

func (s *podSet) latest() *model.Pods {
	if err := s.slices.err(); err != nil {
		return &model.Pods{Err: err}
	}
	if s.pods == nil {
		return PodsOf(s.service, stored[*discoveryv1.EndpointSlice](s.slices), nil)
	}
	pods := PodsOf(s.service, stored[*discoveryv1.EndpointSlice](s.slices), stored[*v1.Pod](s.pods))
	pods.GateErr = s.pods.err()
	return pods
}

// PodsOf gives a Service's endpoints as the engine takes them. The pods are needed only for their
// readiness gates. It passes over the objects of other Services.
func PodsOf(service *v1.Service, all []*discoveryv1.EndpointSlice, pods []*v1.Pod) *model.Pods {
	gated := sets.New[types.UID]()
	for _, pod := range pods {
		if readyButForGate(pod) {
			gated.Insert(pod.UID)
		}
	}
	type key struct {
		uid     types.UID
		address netip.Addr
	}
	byKey := map[key]model.Pod{}
	for _, slice := range all {
		for _, endpoint := range slice.Endpoints {
			ref, conditions := endpoint.TargetRef, endpoint.Conditions
			if serviceOf(slice) != nameOf(service) || ref == nil || endpoint.NodeName == nil ||
				len(endpoint.Addresses) == 0 {
				continue
			}
			address, err := netip.ParseAddr(endpoint.Addresses[0])
			if err != nil {
				continue
			}
			// While an endpoint moves between slices it is in both, so the order of slices must not matter.
			pod, listed := byKey[key{ref.UID, address}]
			ready := (ptr.Deref(conditions.Ready, true) || gated.Has(ref.UID)) &&
				!ptr.Deref(conditions.Terminating, false)
			if !listed {
				pod = model.Pod{
					UID: string(ref.UID), Name: ref.Name, Node: *endpoint.NodeName, Address: address,
					Ports: map[string]int{}, Ready: true,
				}
			}
			pod.Ready = pod.Ready && ready
			for _, port := range slice.Ports {
				name := ptr.Deref(port.Name, "")
				pod.Ports[name] = max(pod.Ports[name], int(ptr.Deref(port.Port, 0)))
			}
			byKey[key{ref.UID, address}] = pod
		}
	}
	return &model.Pods{All: slices.SortedFunc(maps.Values(byKey), func(a, b model.Pod) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.UID, b.UID))
	})}
}
