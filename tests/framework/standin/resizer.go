package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/csi/contract"
)

func (s sidecar) resizeAll(ctx context.Context) error {
	list, err := s.kube.CoreV1().PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var failures []error
	for _, claim := range list.Items {
		wanted, status := claim.Spec.Resources.Requests.Storage(), claim.Status
		if status.Phase != corev1.ClaimBound || wanted.Cmp(*status.Capacity.Storage()) <= 0 ||
			wanted.Cmp(*status.AllocatedResources.Storage()) <= 0 {
			continue
		}
		if err := s.resize(ctx, &claim); err != nil {
			failures = append(failures, fmt.Errorf("claim %s/%s: %w", claim.Namespace, claim.Name, err))
		}
	}
	return errors.Join(failures...)
}

// resize grows the volume and leaves the rest to the kubelet, as the driver always asks.
func (s sidecar) resize(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	volumes, wanted := s.kube.CoreV1().PersistentVolumes(), claim.Spec.Resources.Requests.Storage()
	pv, err := volumes.Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil || pv.Spec.CSI == nil || pv.Spec.CSI.Driver != contract.DriverName {
		return err
	}
	reply, err := s.driver.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: pv.Spec.CSI.VolumeHandle, VolumeCapability: capabilityOf(pv),
		CapacityRange: &csi.CapacityRange{RequiredBytes: wanted.Value()},
	})
	if err != nil {
		return err
	}
	size := resource.NewQuantity(reply.GetCapacityBytes(), resource.BinarySI)
	spec := corev1.PersistentVolumeSpec{Capacity: corev1.ResourceList{corev1.ResourceStorage: *size}}
	_, err = volumes.Patch(ctx, pv.Name, types.MergePatchType, mergePatch("spec", spec), metav1.PatchOptions{})
	if err != nil {
		return err
	}
	status := corev1.PersistentVolumeClaimStatus{
		AllocatedResources: corev1.ResourceList{corev1.ResourceStorage: *wanted},
		AllocatedResourceStatuses: map[corev1.ResourceName]corev1.ClaimResourceStatus{
			corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizePending,
		},
		Conditions: []corev1.PersistentVolumeClaimCondition{
			{Type: corev1.PersistentVolumeClaimFileSystemResizePending, Status: corev1.ConditionTrue},
		},
	}
	_, err = s.kube.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType,
		mergePatch("status", status), metav1.PatchOptions{}, "status")
	return err
}
