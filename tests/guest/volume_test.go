//go:build guest

package guest_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/guest"
)

// volume plays Cinder, Nova and kubelet for one volume. The test's end takes it off the node.
type volume struct {
	t        *testing.T
	id, file string
	disk     *guest.Disk
	bus      guest.Bus

	fsType                        string
	block                         bool
	volumeContext, publishContext map[string]string
	secrets                       map[string]string
	pods                          []string
}

var volumeCount int

// newVolume returns a volume of zeros, of which the controller says nothing.
func newVolume(t *testing.T, bytes int64) *volume {
	t.Helper()
	volumeCount++
	v := &volume{
		t: t, id: uuid.NewSHA1(uuid.Nil, fmt.Append(nil, volumeCount)).String(),
		file:          filepath.Join(t.TempDir(), "disk"),
		volumeContext: map[string]string{}, publishContext: map[string]string{},
	}
	must(t, os.WriteFile(v.file, nil, 0o600))
	must(t, os.Truncate(v.file, bytes))
	t.Cleanup(v.remove)
	return v
}

// provisioned returns a volume that the driver has just created.
func provisioned(t *testing.T, bytes int64, fsType string) *volume {
	t.Helper()
	v := newVolume(t, bytes)
	v.fsType, v.block = fsType, fsType == ""
	v.publishContext[contract.Blank] = contract.True
	return v
}

// withFiles returns an ext4 volume whose file "note" holds the volume's ID.
func withFiles(t *testing.T) *volume {
	t.Helper()
	v, dir := newVolume(t, 32*mib), t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "note"), []byte(v.id), 0o600))
	v.onFile("mkfs.ext4", "-q", "-d", dir)
	return v
}

func (v *volume) remove() {
	if v.t.Failed() {
		v.t.Log("the end of the plugin's and the kernel's log:\n" +
			sh(v.t, "tail -n 12 %s; dmesg | tail -n 12", guest.PluginLog))
	}
	v.awaitIdle()
	v.stop()
	if v.disk != nil {
		v.pull()
	}
	if v.bus == guest.SilentSCSI {
		sh(v.t, `for device in /sys/class/scsi_device/1:0:0:[1-9]*/device; do
			if [ -e $device ]; then echo 1 >$device/delete; fi
		done`)
	}
}

// onFile runs a program outside the guest, with the volume's file as its last argument.
func (v *volume) onFile(program string, args ...string) {
	v.t.Helper()
	if output, err := exec.CommandContext(v.t.Context(), program,
		append(args, v.file)...).CombinedOutput(); err != nil {
		v.t.Fatalf("%s: %v: %s", program, err, output)
	}
}

// overwrite changes the volume behind the guest's back.
func (v *volume) overwrite(offset int64, data []byte) {
	v.t.Helper()
	file, err := os.OpenFile(v.file, os.O_WRONLY, 0)
	must(v.t, err)
	defer file.Close()
	_, err = file.WriteAt(data, offset)
	must(v.t, err)
}

func (v *volume) checksum() string {
	v.t.Helper()
	file, err := os.Open(v.file)
	must(v.t, err)
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	must(v.t, err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func noise(bytes int64) []byte {
	data := make([]byte, bytes)
	_, _ = rand.NewChaCha8([32]byte{byte(volumeCount)}).Read(data)
	return data
}

// plug attaches the volume. Only SCSI uses lun.
func (v *volume) plug(bus guest.Bus, lun int) *volume {
	v.t.Helper()
	disk, err := vm.Plug(guest.Attachment{File: v.file, Serial: v.id, Bus: bus, LUN: lun})
	must(v.t, err)
	v.disk, v.bus = disk, bus
	return v
}

func (v *volume) pull() {
	v.t.Helper()
	must(v.t, v.disk.Pull(context.Background()))
	v.disk = nil
}

// listed is a script that prints the names of the disks to which sysfs gives the volume's serial.
func (v *volume) listed() string {
	return fmt.Sprintf(`cd /sys/block; grep -ls %s */serial */device/serial */device/vpd_pg80 | cut -d/ -f1 | grep .`,
		v.id[:20])
}

// device waits until the guest has seen the disk, and returns its path.
func (v *volume) device() string {
	v.t.Helper()
	await(v.t, "test -b /dev/$(%s)", v.listed())
	return "/dev/" + sh(v.t, "%s", v.listed())
}

func (v *volume) capability() *csi.VolumeCapability {
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: v.fsType}},
	}
	if v.block {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return capability
}

func (v *volume) staging() string {
	return "/var/lib/kubelet/plugins/kubernetes.io/csi/" + contract.DriverName + "/" + v.id + "/globalmount"
}

func (v *volume) target(pod string) string {
	return "/var/lib/kubelet/pods/" + pod + "/volumes/kubernetes.io~csi/" + v.id + "/mount"
}

func (v *volume) stage() error { return v.stageWithin(v.t.Context()) }

func (v *volume) stageWithin(ctx context.Context) error {
	_, err := plugin.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: v.id, StagingTargetPath: v.staging(), VolumeCapability: v.capability(),
		VolumeContext: v.volumeContext, PublishContext: v.publishContext, Secrets: v.secrets,
	})
	return err
}

// publish returns the volume's path in the pod.
func (v *volume) publish(pod string, readOnly bool) string {
	v.t.Helper()
	if !slices.Contains(v.pods, pod) {
		v.pods = append(v.pods, pod)
	}
	_, err := plugin.NodePublishVolume(v.t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: v.id, StagingTargetPath: v.staging(), TargetPath: v.target(pod), Readonly: readOnly,
		VolumeCapability: v.capability(), VolumeContext: v.volumeContext, PublishContext: v.publishContext,
	})
	must(v.t, err)
	return v.target(pod)
}

// start stages the volume and publishes it for the pod "pod".
func (v *volume) start() string {
	v.t.Helper()
	must(v.t, v.stage())
	return v.publish("pod", false)
}

func (v *volume) stop() {
	v.t.Helper()
	for _, pod := range v.pods {
		_, err := plugin.NodeUnpublishVolume(context.Background(),
			&csi.NodeUnpublishVolumeRequest{VolumeId: v.id, TargetPath: v.target(pod)})
		must(v.t, err)
	}
	v.pods = nil
	_, err := plugin.NodeUnstageVolume(context.Background(),
		&csi.NodeUnstageVolumeRequest{VolumeId: v.id, StagingTargetPath: v.staging()})
	must(v.t, err)
}

func (v *volume) expand(bytes int64) error {
	_, err := plugin.NodeExpandVolume(v.t.Context(), &csi.NodeExpandVolumeRequest{
		VolumeId: v.id, VolumePath: v.target("pod"), StagingTargetPath: v.staging(),
		CapacityRange: &csi.CapacityRange{RequiredBytes: bytes},
	})
	return err
}

// size is what the plugin reports as the volume's total.
func (v *volume) size() int64 {
	v.t.Helper()
	response, err := plugin.NodeGetVolumeStats(v.t.Context(),
		&csi.NodeGetVolumeStatsRequest{VolumeId: v.id, VolumePath: v.target("pod")})
	must(v.t, err)
	return response.GetUsage()[0].GetTotal()
}

// health returns the reasons of the volume's problems.
func (v *volume) health() string {
	v.t.Helper()
	response, err := plugin.NodeGetVolumeHealth(v.t.Context(), &csi.NodeGetVolumeHealthRequest{
		VolumeId: v.id, VolumePublishPath: v.target("pod"), StagingTargetPath: v.staging(),
	})
	must(v.t, err)
	var reasons []string
	for _, problem := range response.GetVolumeHealth().GetHealthStatuses() {
		reasons = append(reasons, problem.GetReason())
	}
	return strings.Join(reasons, ",")
}

// note is where a pod keeps its data: in a file, or at the start of a raw disk.
func (v *volume) note() string {
	if v.block {
		return v.target("pod")
	}
	return v.target("pod") + "/note"
}

// write stores the volume's ID on it, through the pod's path.
func (v *volume) write() {
	v.t.Helper()
	sh(v.t, "printf %s | dd of=%s conv=fsync", v.id, v.note())
}

// wantOwnData fails unless the pod's path shows what write or withFiles stored.
func (v *volume) wantOwnData() {
	v.t.Helper()
	equal(v.t, "the pod's data", sh(v.t, "head -c %d %s", len(v.id), v.note()), v.id)
}

// awaitIdle waits until the plugin has ended a call that the test gave up on.
func (v *volume) awaitIdle() {
	for {
		_, err := plugin.NodeUnpublishVolume(context.Background(),
			&csi.NodeUnpublishVolumeRequest{VolumeId: v.id, TargetPath: v.target("none")})
		if status.Code(err) != codes.Aborted {
			return
		}
		time.Sleep(200 * time.Millisecond)
	}
}
