package service

import (
	"cmp"
	"fmt"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

const byService = "service"

// endpointIndex knows which Nodes run a ready endpoint of each Service.
type endpointIndex struct {
	informer cache.SharedIndexInformer
}

// newEndpointIndex calls onChange with a Service's name when its ready Nodes may differ.
func newEndpointIndex(client kubernetes.Interface, onChange func(types.NamespacedName)) (*endpointIndex, error) {
	indexers := cache.Indexers{byService: func(object any) ([]string, error) {
		return []string{serviceOf(objectOf[*discoveryv1.EndpointSlice](object)).String()}, nil
	}}
	informer := discoveryinformers.NewFilteredEndpointSliceInformer(client, metav1.NamespaceAll, 0, indexers,
		func(options *metav1.ListOptions) {
			options.LabelSelector = discoveryv1.LabelServiceName + ",!" + v1.IsHeadlessService
		})
	if err := informer.SetTransform(trimSlice); err != nil {
		return nil, fmt.Errorf("watching EndpointSlices: %w", err)
	}
	changed := func(object any) { onChange(serviceOf(objectOf[*discoveryv1.EndpointSlice](object))) }
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, initial bool) {
			if !initial {
				changed(object)
			}
		},
		DeleteFunc: changed,
		UpdateFunc: func(before, after any) {
			old, slice := objectOf[*discoveryv1.EndpointSlice](before), objectOf[*discoveryv1.EndpointSlice](after)
			if !ReadyNodes(old).Equal(ReadyNodes(slice)) {
				changed(after)
			}
		},
	})
	if err != nil {
		return nil, fmt.Errorf("watching EndpointSlices: %w", err)
	}
	return &endpointIndex{informer: informer}, nil
}

func serviceOf(slice *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

// trimSlice keeps one endpoint per ready Node, so that memory follows Nodes and not Pods.
func trimSlice(object any) (any, error) {
	slice := objectOf[*discoveryv1.EndpointSlice](object)
	trimmed := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: slice.Namespace, Name: slice.Name, ResourceVersion: slice.ResourceVersion,
		Labels: map[string]string{discoveryv1.LabelServiceName: serviceOf(slice).Name},
	}}
	for name := range ReadyNodes(slice) {
		trimmed.Endpoints = append(trimmed.Endpoints, discoveryv1.Endpoint{NodeName: &name})
	}
	return trimmed, nil
}

// ReadyNodes returns the names of the Nodes that run a ready endpoint. It is never nil.
func ReadyNodes(slices ...*discoveryv1.EndpointSlice) sets.Set[string] {
	names := sets.New[string]()
	for _, slice := range slices {
		for _, endpoint := range slice.Endpoints {
			if endpoint.NodeName != nil && ptr.Deref(endpoint.Conditions.Ready, true) {
				names.Insert(*endpoint.NodeName)
			}
		}
	}
	return names
}

// readyNodes is nil when endpoints do not matter to the Service or cannot be read.
func (x *endpointIndex) readyNodes(service *v1.Service) sets.Set[string] {
	if x == nil || service.Spec.ExternalTrafficPolicy != v1.ServiceExternalTrafficPolicyLocal {
		return nil
	}
	objects, err := x.informer.GetIndexer().ByIndex(byService, nameOf(service).String())
	if err != nil {
		return nil
	}
	return ReadyNodes(objectsOf[*discoveryv1.EndpointSlice](objects)...)
}

func compareNames(a, b *v1.Service) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
}

func nameOf(service *v1.Service) types.NamespacedName {
	return types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
}
