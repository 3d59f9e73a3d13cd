package installation

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/csi/contract"
)

// Services lists those of all namespaces and types.
func (k *Kube) Services(ctx context.Context) ([]*v1.Service, error) {
	list, err := k.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return pointers(list.Items), nil
}

// Nodes lists them all.
func (k *Kube) Nodes(ctx context.Context) ([]*v1.Node, error) {
	list, err := k.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return pointers(list.Items), nil
}

// Groups lists the InstanceGroups: none if their CRD is not installed.
func (k *Kube) Groups(ctx context.Context) ([]*v1alpha1.InstanceGroup, error) {
	groups, err := instancegroup.List(ctx, k.Dynamic)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return groups, err
}

// endpointSlices returns them by the namespace and name of their Service.
func (k *Kube) endpointSlices(ctx context.Context) (map[string][]*discoveryv1.EndpointSlice, error) {
	list, err := k.DiscoveryV1().EndpointSlices("").List(ctx,
		metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName})
	if err != nil {
		return nil, err
	}
	byService := map[string][]*discoveryv1.EndpointSlice{}
	for _, slice := range pointers(list.Items) {
		key := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
		byService[key] = append(byService[key], slice)
	}
	return byService, nil
}

func pointers[T any](items []T) []*T {
	all := slices.Grow([]*T(nil), len(items))
	for i := range items {
		all = append(all, &items[i])
	}
	return all
}

// CinderID returns the ID of the Cinder volume behind a PersistentVolume, or "" if it has none.
func CinderID(volume *v1.PersistentVolume) string {
	switch source := volume.Spec.PersistentVolumeSource; {
	case source.CSI != nil && source.CSI.Driver == contract.DriverName:
		return source.CSI.VolumeHandle
	case source.Cinder != nil:
		return source.Cinder.VolumeID
	}
	return ""
}

// IsCinderClass includes the provisioner that was built into Kubernetes, whose claims go to the driver.
func IsCinderClass(class *storagev1.StorageClass) bool {
	return class.Provisioner == contract.DriverName || class.Provisioner == "kubernetes.io/cinder"
}

// WaitsForPod reports whether nobody has asked for the claim's volume yet.
func WaitsForPod(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	return ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer &&
		claim.Annotations["volume.kubernetes.io/selected-node"] == ""
}
