package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/csicall"
)

// The two IDs are kept on the VolumeAttachment, which can outlast its Node and its PersistentVolume.
const (
	finalizer          = "stand-in.moorline.io/attacher"
	nodeIDAnnotation   = "stand-in.moorline.io/node-id"
	volumeIDAnnotation = "stand-in.moorline.io/volume-id"
)

func (s sidecar) attachAll(ctx context.Context) error {
	list, err := s.kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var failures []error
	for _, attachment := range list.Items {
		var err error
		switch deleted := attachment.DeletionTimestamp != nil; {
		case attachment.Spec.Attacher != contract.DriverName:
		case deleted && slices.Contains(attachment.Finalizers, finalizer):
			err = s.detach(ctx, &attachment)
		case !deleted && !attachment.Status.Attached:
			err = s.attach(ctx, &attachment)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("VolumeAttachment %s: %w", attachment.Name, err))
		}
	}
	return errors.Join(failures...)
}

func (s sidecar) attach(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	name := attachment.Spec.Source.PersistentVolumeName
	if name == nil {
		return errors.New("it names no PersistentVolume")
	}
	pv, err := s.kube.CoreV1().PersistentVolumes().Get(ctx, *name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if pv.Spec.CSI == nil {
		return fmt.Errorf("%s is not a CSI volume", pv.Name)
	}
	nodeID, err := s.nodeID(ctx, attachment.Spec.NodeName)
	if err != nil {
		return err
	}
	// The finalizer comes first, so that a volume whose attach timed out is detached too.
	attachments := s.kube.StorageV1().VolumeAttachments()
	_, err = attachments.Patch(ctx, attachment.Name, types.StrategicMergePatchType,
		mergePatch("metadata", metav1.ObjectMeta{
			Finalizers:  []string{finalizer},
			Annotations: map[string]string{nodeIDAnnotation: nodeID, volumeIDAnnotation: pv.Spec.CSI.VolumeHandle},
		}), metav1.PatchOptions{})
	if err != nil {
		return err
	}
	reply, err := s.driver.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: pv.Spec.CSI.VolumeHandle, NodeId: nodeID, VolumeCapability: capabilityOf(pv),
		VolumeContext: pv.Spec.CSI.VolumeAttributes,
	})
	if err != nil {
		return err
	}
	status := storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: reply.GetPublishContext()}
	_, err = attachments.Patch(ctx, attachment.Name, types.MergePatchType, mergePatch("status", status),
		metav1.PatchOptions{}, "status")
	return err
}

func (s sidecar) detach(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	_, err := s.driver.ControllerUnpublishVolume(ctx,
		csicall.Unpublish(attachment.Annotations[volumeIDAnnotation], attachment.Annotations[nodeIDAnnotation]))
	if err != nil {
		return err
	}
	_, err = s.kube.StorageV1().VolumeAttachments().Patch(ctx, attachment.Name, types.StrategicMergePatchType,
		mergePatch("metadata", map[string][]string{"$deleteFromPrimitiveList/finalizers": {finalizer}}),
		metav1.PatchOptions{})
	return err
}

func (s sidecar) nodeID(ctx context.Context, name string) (string, error) {
	node, err := s.kube.StorageV1().CSINodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	for _, driver := range node.Spec.Drivers {
		if driver.Name == contract.DriverName {
			return driver.NodeID, nil
		}
	}
	return "", fmt.Errorf("the driver has not registered on Node %s", name)
}

func capabilityOf(pv *corev1.PersistentVolume) *csi.VolumeCapability {
	mode := csicall.ReadWriteOnce
	switch modes := pv.Spec.AccessModes; {
	case slices.Contains(modes, corev1.ReadWriteMany):
		mode = csicall.ReadWriteMany
	case slices.Contains(modes, corev1.ReadOnlyMany):
		mode = csicall.ReadOnlyMany
	case slices.Contains(modes, corev1.ReadWriteOncePod):
		mode = csicall.ReadWriteOncePod
	}
	if pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == corev1.PersistentVolumeBlock {
		return csicall.Block(mode)
	}
	capability := csicall.Filesystem(cmp.Or(pv.Spec.CSI.FSType, "ext4"), mode)
	capability.GetMount().MountFlags = pv.Spec.MountOptions
	return capability
}
