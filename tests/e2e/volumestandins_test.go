package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// The cluster's tests rest on these two programs unless CLUSTER_SIDECARS is set.
func TestStandInSidecarsAttachGrowAndDetach(t *testing.T) {
	s := newFakeScenario(t, fakecloud.Options{})
	node := s.AddNodes(1)[0]
	s.RegisterCSINode(node)
	plugin := s.StartCSIController(framework.Launch{})
	s.StartProvisioner(plugin)
	attacher, resizer := s.StartStandIn("csi-attacher", plugin), s.StartStandIn("csi-resizer", plugin)
	v := &volumeScene{Framework: s, t: t, cinder: cinder.New(s.API)}

	kubectl := func(args ...string) string {
		t.Helper()
		out, err := s.Kubectl(t.Context(), append(args, "--namespace="+s.Namespace)...)
		if err != nil {
			t.Fatal(out, err)
		}
		return out
	}
	await := func(object, fields, want string) {
		t.Helper()
		s.Eventually(object+" shows "+want, func() error {
			if got := kubectl("get", object, "--ignore-not-found", "--output=jsonpath="+fields); got != want {
				return fmt.Errorf("it shows %q", got)
			}
			return nil
		})
	}
	s.Apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: growing},
  provisioner: ` + contract.DriverName + `, allowVolumeExpansion: true, volumeBindingMode: WaitForFirstConsumer}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {storageClassName: growing, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	pv, created := v.bind("data", node.Name)
	inCinder := func(status cinder.Status, sizeGiB int64) cinder.Volume {
		t.Helper()
		volume, err := v.cinder.Volume(t.Context(), created.ID)
		if err != nil || volume.Status != status || volume.SizeGiB != sizeGiB {
			t.Fatalf("the volume is %+v (%v), want %s with %d GiB", volume, err, status, sizeGiB)
		}
		return volume
	}

	s.Apply(fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: data},
  spec: {attacher: %s, nodeName: %s, source: {persistentVolumeName: %s}}}`, contract.DriverName, node.Name, pv.Name))
	await("volumeattachment/data", "{.status.attached}", "true")
	attachment, _ := inCinder(cinder.InUse, 1).AttachmentTo(node.ID)
	await("volumeattachment/data", "{.status.attachmentMetadata."+contract.DevicePath+"}", attachment.Device)

	kubectl("patch", "pvc/data", `--patch={"spec": {"resources": {"requests": {"storage": "1500Mi"}}}}`)
	await("pvc/data", "{.status.allocatedResourceStatuses.storage}", "NodeResizePending")
	await("pv/"+pv.Name, "{.spec.capacity.storage}", "2Gi")
	inCinder(cinder.InUse, 2)

	kubectl("delete", "csinode/"+node.Name, "volumeattachment/data", "--wait=false")
	await("volumeattachment/data", "{.metadata.name}", "")
	inCinder(cinder.Available, 2)
	if !strings.Contains(attacher.Log(), "STAND-IN") || !strings.Contains(resizer.Log(), "STAND-IN") {
		t.Errorf("the logs do not say that these are stand-ins:\n%s%s", attacher.Log(), resizer.Log())
	}
}
