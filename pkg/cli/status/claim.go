package status

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/cli/installation"
)

func (i inspector) claims(ctx context.Context) ([]Object, error) {
	known, err := i.storage()
	if err != nil {
		return nil, err
	}
	i.Progress("PersistentVolumeClaims")
	list, err := i.Kube.CoreV1().PersistentVolumeClaims(i.query.Namespace).List(ctx, metav1.ListOptions{})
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
		pv, class := known.byName[claim.Spec.VolumeName], known.classes[ptr.Deref(claim.Spec.StorageClassName, "")]
		switch {
		case pv != nil && installation.CinderID(pv) != "":
			o.Children = []Resource{{
				Kind: "PersistentVolume", Name: pv.Name, State: string(pv.Status.Phase), Health: Healthy,
				Children: i.backing(ctx, &o, known, pv),
			}}
			i.boundClaim(&o, &claim)
		case pv == nil && (class == nil || installation.IsCinderClass(class)):
			i.pendingClaim(ctx, &o, known, &claim, class)
		case i.query.Name == "":
			continue
		default:
			o.because(Healthy, "it is not a Cinder volume")
		}
		objects = append(objects, o)
	}
	return objects, nil
}

func (i inspector) boundClaim(o *Object, claim *v1.PersistentVolumeClaim) {
	if claim.Status.Phase == v1.ClaimPending {
		o.because(Waiting, "Kubernetes has not bound it to %s; compare their size, access modes and class",
			claim.Spec.VolumeName)
		return
	}
	for _, condition := range claim.Status.Conditions {
		switch condition.Type {
		case v1.PersistentVolumeClaimControllerResizeError, v1.PersistentVolumeClaimNodeResizeError:
			o.because(Failing, "growing it fails: %s", condition.Message)
		case v1.PersistentVolumeClaimVolumeModifyVolumeError:
			o.because(Failing, "changing its VolumeAttributesClass fails: %s", condition.Message)
		case v1.PersistentVolumeClaimFileSystemResizePending:
			o.because(Waiting, "its filesystem grows once a pod has it mounted")
		default:
		}
	}
	wanted, has := claim.Spec.Resources.Requests.Storage(), claim.Status.Capacity.Storage()
	if wanted.Cmp(*has) <= 0 {
		return
	}
	health := Waiting
	if strings.HasSuffix(string(claim.Status.AllocatedResourceStatuses[v1.ResourceStorage]), "Infeasible") {
		health = Failing
	}
	i.addRecentWarning(o, claim)
	o.because(health, "it asks for %s and has %s", wanted, has)
}

func (i inspector) pendingClaim(
	ctx context.Context, o *Object, known *storage, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass,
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
	case installation.WaitsForPod(claim, class):
		o.because(Waiting, "StorageClass %s makes the volume once a pod that uses the claim is scheduled", className)
		return
	}
	o.because(Waiting, "the CSI driver has not provisioned it yet; if this lasts, run `kubectl openstack doctor`")
	for _, cloud := range known.clouds {
		listed, err := cloud.volumes()
		if err != nil {
			o.cannotSee(err)
		}
		for _, started := range listed.byName["pvc-"+string(claim.UID)] {
			o.Children = append(o.Children, i.volume(ctx, o, known, cloud, started))
		}
	}
	// A volume that is being built has got past whatever failed before.
	if !slices.ContainsFunc(o.Children, func(r Resource) bool { return r.Health != Failing }) {
		i.addRecentWarning(o, claim)
	}
}
