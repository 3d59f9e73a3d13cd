package cli

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func gibibytes(count int64) v1.ResourceList {
	return v1.ResourceList{v1.ResourceStorage: *resource.NewQuantity(count<<30, resource.BinarySI)}
}

func (w *world) editClaim(claim *v1.PersistentVolumeClaim, edit func(*v1.PersistentVolumeClaim)) {
	edit(claim)
	w.check(w.client.Tracker().Update(v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), claim, "default"))
}

func (w *world) editVolume(name string, edit func(*v1.PersistentVolume)) {
	volumes := w.client.CoreV1().PersistentVolumes()
	pv, err := volumes.Get(w.t.Context(), name, metav1.GetOptions{})
	w.check(err)
	edit(pv)
	_, err = volumes.Update(w.t.Context(), pv, metav1.UpdateOptions{})
	w.check(err)
}

func (w *world) addAttachment(pv, node string) {
	w.add(&storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: pv + node},
		Spec: storagev1.VolumeAttachmentSpec{
			NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv},
		},
		Status: storagev1.VolumeAttachmentStatus{Attached: true},
	})
}

func TestStatusFindsWhereAClaimAndItsVolumeDisagree(t *testing.T) {
	grow := func(claim *v1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests, claim.Status.Capacity = gibibytes(5), gibibytes(2)
	}
	for want, arrange := range map[string]func(w *world, claim *v1.PersistentVolumeClaim, id string){
		"waiting it asks for 5Gi and has 2Gi": func(w *world, claim *v1.PersistentVolumeClaim, _ string) {
			w.warn(claim, "cured ten minutes ago")
			time.Sleep(10 * time.Minute)
			w.editClaim(claim, grow)
		},
		"failing over quota": func(w *world, claim *v1.PersistentVolumeClaim, _ string) {
			w.editClaim(claim, grow)
			w.warn(claim, "over quota")
		},
		"failing growing it fails: too large": func(w *world, claim *v1.PersistentVolumeClaim, _ string) {
			claim.Status.Conditions = []v1.PersistentVolumeClaimCondition{
				{Type: v1.PersistentVolumeClaimControllerResizeError, Message: "too large"},
			}
			w.editClaim(claim, grow)
		},
		"are all volume": func(w *world, _ *v1.PersistentVolumeClaim, id string) { w.addClaim("copy", "", id) },
		"says 10Gi, and its volume has 2 GiB": func(w *world, _ *v1.PersistentVolumeClaim, _ string) {
			w.editVolume("pv-data", func(pv *v1.PersistentVolume) { pv.Spec.Capacity = gibibytes(10) })
		},
		"attached to Node node-1, and no VolumeAttachment": func(w *world, _ *v1.PersistentVolumeClaim, id string) {
			w.cloud.AttachVolume(w.servers[0].ID, id)
		},
		"attached to Node node-2, and Cinder does not": func(w *world, _ *v1.PersistentVolumeClaim, _ string) {
			w.addAttachment("pv-data", "node-2")
		},
		"PersistentVolume pv-data failing Released Cinder deletes no volume that has snapshots": func(
			w *world, claim *v1.PersistentVolumeClaim, id string,
		) {
			w.outside(fakecloud.BlockStorage, http.MethodPost, "snapshots", "snapshot", map[string]any{"volume_id": id})
			w.check(w.client.CoreV1().PersistentVolumeClaims("default").Delete(w.t.Context(), claim.Name,
				metav1.DeleteOptions{}))
			w.editVolume("pv-data", func(pv *v1.PersistentVolume) {
				pv.Status.Phase, pv.Spec.PersistentVolumeReclaimPolicy = v1.VolumeReleased,
					v1.PersistentVolumeReclaimDelete
			})
		},
		"unknown the plugin cannot read the cloud": func(w *world, _ *v1.PersistentVolumeClaim, _ string) {
			w.cloud.SetPassword("changed")
		},
	} {
		t.Run(want, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(w *world) {
				id := w.cloud.AddVolume(fakecloud.VolumeSpec{Size: 2}).ID
				claim := w.addClaim("data", "", id)
				w.run("status pvc").expect(exitClean)
				arrange(w, claim, id)
				w.run("status pvc").expect(exitFindings, want)
			})
		})
	}
}

func TestStatusOfAVolumeByItsCinderID(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		id := w.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
		w.addClaim("data", "", id)
		w.outside(fakecloud.BlockStorage, http.MethodPost, "snapshots", "snapshot",
			map[string]any{"volume_id": id, "name": "hourly"})
		w.outside(fakecloud.BlockStorage, http.MethodPost, "backups", "backup",
			map[string]any{"volume_id": id, "name": "nightly"})
		w.run("status pv").expect(exitClean, "CINDER ID", "pv-data "+id+" ok")
		w.run("status pv "+id).expect(exitClean, "PersistentVolume pv-data", "snapshot hourly", "backup nightly")
		w.run("status pv absent").expect(exitFailure, `no pv "absent"`)
	})
}

func TestStatusOfManyClaimsCostsFewRequests(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		for i := range 300 {
			w.addClaim(fmt.Sprint("data-", i), "", w.cloud.AddVolume(fakecloud.VolumeSpec{}).ID)
			w.addClaim(fmt.Sprint("lost-", i), "", fmt.Sprintf("00000000-0000-4000-8000-%012d", i))
		}
		for _, fault := range []fakecloud.Fault{{}, {Hang: true}} {
			fault.Service = fakecloud.BlockStorage
			w.cloud.ClearFaults()
			w.cloud.Inject(fault)
			w.cloud.ResetRequests()
			w.run("status pvc").expect(exitFindings)
			if requests := len(w.cloud.Requests()); requests > 30 {
				w.t.Errorf("%d requests, want at most 30", requests)
			}
		}
	})
}
