package status

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

const inTreeProvisioner = "kubernetes.io/cinder"

// storage is what the cluster knows about volumes.
type storage struct {
	volumes     map[string]*v1.PersistentVolume
	classes     map[string]*storagev1.StorageClass
	attachments []storagev1.VolumeAttachment
}

func (i inspector) readStorage(ctx context.Context) (storage, error) {
	s := storage{volumes: map[string]*v1.PersistentVolume{}, classes: map[string]*storagev1.StorageClass{}}
	volumes, err := i.Kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return s, err
	}
	classes, err := i.Kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return s, err
	}
	attachments, err := i.Kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return s, err
	}
	for _, volume := range volumes.Items {
		s.volumes[volume.Name] = &volume
	}
	for _, class := range classes.Items {
		s.classes[class.Name] = &class
	}
	s.attachments = attachments.Items
	return s, nil
}

func (i inspector) claims(ctx context.Context) ([]Object, error) {
	if i.Driver.Err != nil {
		return nil, i.Driver.Err
	}
	list, err := i.Kube.CoreV1().PersistentVolumeClaims(i.query.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	known, err := i.readStorage(ctx)
	if err != nil {
		return nil, err
	}
	var objects []Object
	for _, claim := range list.Items {
		if !i.query.wants(&claim) {
			continue
		}
		o := newObject("PersistentVolumeClaim", &claim)
		o.State = string(claim.Status.Phase)
		volume, class := known.volumes[claim.Spec.VolumeName], known.classes[ptr.Deref(claim.Spec.StorageClassName, "")]
		switch {
		case volume != nil && installation.CinderID(volume) != "":
			i.boundClaim(ctx, &o, volume, known.attachments)
			if claim.Status.Phase == v1.ClaimPending {
				o.because(Waiting, "Kubernetes has not bound it to %s; compare their size, access modes and class",
					volume.Name)
			}
		case volume == nil &&
			(class == nil || class.Provisioner == contract.DriverName || class.Provisioner == inTreeProvisioner):
			i.pendingClaim(ctx, &o, &claim, class)
		case i.query.Name == "":
			continue
		default:
			o.because(Healthy, "it is not a Cinder volume")
		}
		objects = append(objects, o)
	}
	return objects, nil
}

func (i inspector) pendingClaim(
	ctx context.Context, o *Object, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass,
) {
	className := ptr.Deref(claim.Spec.StorageClassName, "")
	switch {
	case claim.Spec.VolumeName != "":
		o.because(Failing, "its PersistentVolume %s does not exist", claim.Spec.VolumeName)
		return
	case className == "":
		o.because(Failing, "it names no StorageClass, and no default class or PersistentVolume suits it")
		return
	case class == nil:
		o.because(Failing, "its StorageClass %q does not exist", className)
		return
	case ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer &&
		claim.Annotations["volume.kubernetes.io/selected-node"] == "":
		o.because(Waiting, "StorageClass %s makes the volume once a pod that uses the claim is scheduled", className)
	default:
		o.because(Waiting,
			"the CSI driver has not provisioned it yet; if this lasts, read the log of its controller pod")
	}
	for _, cloud := range i.Driver.Clouds {
		client := cinder.New(cloud)
		started, err := client.VolumesNamed(ctx, "pvc-"+string(claim.UID))
		if err != nil {
			o.because(Failing, "cannot read the cloud: %v", err)
		}
		for _, volume := range started {
			o.Children = append(o.Children, i.volume(ctx, o, client, volume))
		}
	}
	i.addWarning(ctx, o, claim)
}

func (i inspector) boundClaim(
	ctx context.Context, o *Object, pv *v1.PersistentVolume, attachments []storagev1.VolumeAttachment,
) {
	r := Resource{Kind: "PersistentVolume", Name: pv.Name, State: string(pv.Status.Phase), Health: Healthy}
	r.Children = []Resource{i.findVolume(ctx, o, installation.CinderID(pv))}
	for _, attachment := range attachments {
		if ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "") != pv.Name {
			continue
		}
		child := Resource{
			Kind: "VolumeAttachment", Name: "to " + attachment.Spec.NodeName, State: "attached", Health: Healthy,
		}
		failure := attachment.Status.AttachError
		if attachment.DeletionTimestamp != nil {
			child.State, child.Health, failure = "detaching", Waiting, attachment.Status.DetachError
		} else if !attachment.Status.Attached {
			child.State, child.Health = "attaching", Waiting
		}
		if failure != nil {
			child.Health = Failing
			o.because(Failing, "%s on Node %s fails: %s", child.State, attachment.Spec.NodeName, failure.Message)
		} else if child.Health != Healthy {
			o.because(Waiting, "the volume is %s on Node %s", child.State, attachment.Spec.NodeName)
		}
		r.Children = append(r.Children, child)
	}
	o.Children = append(o.Children, r)
}

// findVolume calls a volume missing only when every cloud has said so.
func (i inspector) findVolume(ctx context.Context, o *Object, id string) Resource {
	var unread error
	for _, cloud := range i.Driver.Clouds {
		client := cinder.New(cloud)
		volume, err := client.Volume(ctx, id)
		if err == nil {
			return i.volume(ctx, o, client, volume)
		}
		if !openstack.IsNotFound(err) {
			unread = err
		}
	}
	if unread != nil {
		o.because(Failing, "cannot read the cloud: %v", unread)
		return Resource{Kind: "volume", ID: id, State: "unknown", Health: Failing}
	}
	o.because(Failing, "Cinder has no volume %s in this project", id)
	return Resource{Kind: "volume", ID: id, State: "missing", Health: Failing}
}

func (i inspector) volume(ctx context.Context, o *Object, client *cinder.Client, volume cinder.Volume) Resource {
	r := Resource{
		Kind: "volume", Name: fmt.Sprintf("%d GiB %s", volume.SizeGiB, volume.Type), ID: volume.ID,
		State: fmt.Sprintf("%s in %s", volume.Status, volume.Zone), Health: storageHealth(volume.Status),
	}
	if r.Health != Healthy {
		reason := ""
		if messages, err := client.Messages(ctx, volume.ID); err == nil && len(messages) > 0 && r.Health == Failing {
			reason = fmt.Sprintf(": %s (%s)", messages[0].Text, messages[0].RequestID)
		}
		o.because(r.Health, "volume %s is %s%s", volume.ID, volume.Status, reason)
	}
	for _, server := range volume.Servers() {
		r.Children = append(r.Children, Resource{Kind: "server", ID: server, State: "has it attached", Health: Healthy})
	}
	if i.query.Name == "" {
		return r
	}
	snapshots, err := client.SnapshotsOf(ctx, volume.ID)
	if err != nil {
		o.because(Healthy, "cannot list its snapshots: %v", err)
	}
	for _, s := range snapshots {
		r.Children = append(r.Children, Resource{
			Kind: "snapshot", Name: s.Name, ID: s.ID, State: string(s.Status), Health: storageHealth(s.Status),
		})
	}
	return r
}

func storageHealth(status cinder.Status) Health {
	switch {
	case slices.Contains([]cinder.Status{cinder.Available, cinder.InUse, cinder.BackingUp}, status):
		return Healthy
	case strings.HasPrefix(string(status), string(cinder.Error)):
		return Failing
	}
	return Waiting
}
