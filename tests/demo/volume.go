package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/loopdisk"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

// The first and the third node are in az1, and a volume attaches only within its zone.
const claim = `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: az1}
provisioner: cinder.csi.openstack.org
parameters: {availability: az1}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  storageClassName: az1
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
`

// createVolume makes the call that csi-provisioner would make for that claim.
func (d *demo) createVolume(controller *framework.Plugin) *corev1.CSIPersistentVolumeSource {
	d.step("The CSI driver makes a volume")
	created, err := controller.Controller.CreateVolume(d.ctx, &csi.CreateVolumeRequest{
		Name: "data", CapacityRange: &csi.CapacityRange{RequiredBytes: 1 << 30},
		VolumeCapabilities: []*csi.VolumeCapability{mountCapability()},
		Parameters:         map[string]string{"availability": "az1"},
	})
	d.check(err)
	volume := created.GetVolume()
	d.say("Cinder volume %s has %d GiB", volume.GetVolumeId(), volume.GetCapacityBytes()>>30)
	d.say("with PROVISIONER=1, a claim asks for it through the real csi-provisioner")
	return &corev1.CSIPersistentVolumeSource{
		VolumeHandle: volume.GetVolumeId(), VolumeAttributes: volume.GetVolumeContext(),
	}
}

func mountCapability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: "ext4"}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
}

func (d *demo) bindClaim(controller *framework.Plugin) *corev1.CSIPersistentVolumeSource {
	d.step("A claim gets a volume, through the real csi-provisioner")
	for _, server := range d.servers {
		d.env.RegisterCSINode(server)
	}
	d.env.StartProvisioner(controller)
	d.env.Apply(claim)

	var bound *corev1.PersistentVolumeClaim
	d.env.Eventually("the claim is Bound", func() (err error) {
		bound, err = d.env.Client.CoreV1().PersistentVolumeClaims(d.env.Namespace).Get(d.ctx, "data",
			metav1.GetOptions{})
		if err == nil && bound.Status.Phase != corev1.ClaimBound {
			err = fmt.Errorf("it is %s", bound.Status.Phase)
		}
		return err
	})
	volume, err := d.env.Client.CoreV1().PersistentVolumes().Get(d.ctx, bound.Spec.VolumeName, metav1.GetOptions{})
	d.check(err)
	d.say("%s is %s to Cinder volume %s of %s",
		bound.Name, bound.Status.Phase, volume.Spec.CSI.VolumeHandle, bound.Status.Capacity.Storage())
	return volume.Spec.CSI
}

func (d *demo) moveVolume(controller *framework.Plugin, volume *corev1.CSIPersistentVolumeSource) {
	d.step("The volume is written on one node and read on another")
	_, err := exec.LookPath("mkfs.ext4")
	if d.disks == nil {
		err = loopdisk.Available()
	}
	if err != nil {
		d.say("skipped: attaching it as a loop device, formatting, writing, moving and reading it back")
		d.say("because %v", err)
		return
	}

	written := "written by the demo: " + rand.Text()
	d.withVolumeOn(d.servers[0], controller, volume, func(dir string) {
		d.check(os.WriteFile(filepath.Join(dir, "note"), []byte(written), 0o600))
		d.say("wrote %q", written)
	})
	d.withVolumeOn(d.servers[2], controller, volume, func(dir string) {
		read, err := os.ReadFile(filepath.Join(dir, "note"))
		d.check(err)
		d.say("read  %q", read)
		if string(read) != written {
			d.Fatalf("that is not what was written")
		}
	})
}

// withVolumeOn makes the calls that the attacher and a kubelet make around the life of a pod.
func (d *demo) withVolumeOn(
	server nova.Server, controller *framework.Plugin, volume *corev1.CSIPersistentVolumeSource, use func(dir string),
) {
	root, err := d.disks.Root(server.ID)
	d.check(err)
	node := d.env.StartCSINode(server, root, framework.Launch{}).Node
	id, staging, target := volume.VolumeHandle, filepath.Join(root, "staging"), filepath.Join(root, "pod")
	d.check(os.Mkdir(staging, 0o750))
	capability := mountCapability()

	attached, err := controller.Controller.ControllerPublishVolume(d.ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: id, NodeId: server.ID, VolumeCapability: capability, VolumeContext: volume.VolumeAttributes,
	})
	d.check(err)
	_, err = node.NodeStageVolume(d.ctx, &csi.NodeStageVolumeRequest{
		VolumeId: id, StagingTargetPath: staging, VolumeCapability: capability,
		VolumeContext: volume.VolumeAttributes, PublishContext: attached.GetPublishContext(),
	})
	d.check(err)
	_, err = node.NodePublishVolume(d.ctx, &csi.NodePublishVolumeRequest{
		VolumeId: id, StagingTargetPath: staging, TargetPath: target, VolumeCapability: capability,
		VolumeContext: volume.VolumeAttributes,
	})
	d.check(err)
	d.say("attached to %s and mounted: %s", server.Name, d.mountAt(target))

	use(target)

	_, err = node.NodeUnpublishVolume(d.ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: target})
	d.check(err)
	_, err = node.NodeUnstageVolume(d.ctx, &csi.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: staging})
	d.check(err)
	_, err = controller.Controller.ControllerUnpublishVolume(d.ctx,
		&csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: server.ID})
	d.check(err)
	d.say("unmounted and detached")
}

// mountAt returns the kernel's word for the device and the filesystem at a path.
func (d *demo) mountAt(path string) string {
	mounted, err := toolbox.Output(exec.CommandContext(d.ctx, "findmnt", "--noheadings",
		"--output=MAJ:MIN,FSTYPE,SIZE", path))
	d.check(err)
	return "loop device " + strings.Join(strings.Fields(mounted), ", ")
}
