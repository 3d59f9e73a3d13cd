package node_test

import (
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi/node"
	"github.com/moorline/moorline/tests/framework/memdisk"
)

const (
	volumeA = "0a1b2c3d-1111-4aaa-8aaa-aaaaaaaaaaaa"
	volumeB = "9f8e7d6c-2222-4bbb-9bbb-bbbbbbbbbbbb"

	mib = int64(1 << 20)
	gib = int64(1 << 30)

	readOnlyMany     = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	readWriteMany    = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	readWriteOncePod = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
)

// claim is what kubelet knows about a volume. Only id is needed.
type claim struct {
	id, fsType       string
	block, readOnly  bool
	mode             csi.VolumeCapability_AccessMode_Mode
	flags            []string
	context, publish map[string]string
	secrets          map[string]string
}

func (c claim) capability() *csi.VolumeCapability {
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{
			Mode: max(c.mode, csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER),
		},
		AccessType: &csi.VolumeCapability_Mount{
			Mount: &csi.VolumeCapability_MountVolume{FsType: c.fsType, MountFlags: c.flags},
		},
	}
	if c.block {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return capability
}

// kubelet calls a node service with kubelet's paths.
type kubelet struct {
	*node.Server
	t   *testing.T
	dir string
}

func (k kubelet) staging(c claim) string {
	return filepath.Join(k.dir, "plugins/kubernetes.io/csi", c.id, "globalmount")
}

func (k kubelet) target(c claim, pod string) string {
	return filepath.Join(k.dir, "pods", pod, "volumes", c.id, "mount")
}

func (k kubelet) stage(c claim) error {
	_, err := k.NodeStageVolume(k.t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: c.id, StagingTargetPath: k.staging(c), VolumeCapability: c.capability(),
		VolumeContext: c.context, PublishContext: c.publish, Secrets: c.secrets,
	})
	return err
}

func (k kubelet) publish(c claim, pod string) error {
	_, err := k.NodePublishVolume(k.t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: c.id, StagingTargetPath: k.staging(c), TargetPath: k.target(c, pod), Readonly: c.readOnly,
		VolumeCapability: c.capability(), VolumeContext: c.context, PublishContext: c.publish,
	})
	return err
}

// start stages and publishes a volume for the pod "pod", and returns its path there.
func (k kubelet) start(c claim) string {
	k.t.Helper()
	must(k.t, k.stage(c))
	must(k.t, k.publish(c, "pod"))
	return k.target(c, "pod")
}

func (k kubelet) unpublish(c claim, pod string) error {
	_, err := k.NodeUnpublishVolume(k.t.Context(),
		&csi.NodeUnpublishVolumeRequest{VolumeId: c.id, TargetPath: k.target(c, pod)})
	return err
}

func (k kubelet) stop(c claim) {
	k.t.Helper()
	must(k.t, k.unpublish(c, "pod"))
	_, err := k.NodeUnstageVolume(k.t.Context(),
		&csi.NodeUnstageVolumeRequest{VolumeId: c.id, StagingTargetPath: k.staging(c)})
	must(k.t, err)
}

func (k kubelet) expand(c claim, bytes int64) (int64, error) {
	response, err := k.NodeExpandVolume(k.t.Context(), &csi.NodeExpandVolumeRequest{
		VolumeId: c.id, VolumePath: k.target(c, "pod"), CapacityRange: &csi.CapacityRange{RequiredBytes: bytes},
	})
	return response.GetCapacityBytes(), err
}

func (k kubelet) usage(c claim) []*csi.VolumeUsage {
	k.t.Helper()
	response, err := k.NodeGetVolumeStats(k.t.Context(),
		&csi.NodeGetVolumeStatsRequest{VolumeId: c.id, VolumePath: k.target(c, "pod")})
	must(k.t, err)
	return response.GetUsage()
}

// health returns the reasons of the volume's problems.
func (k kubelet) health(c claim) string {
	k.t.Helper()
	response, err := k.NodeGetVolumeHealth(k.t.Context(), &csi.NodeGetVolumeHealthRequest{
		VolumeId: c.id, VolumePublishPath: k.target(c, "pod"), StagingTargetPath: k.staging(c),
	})
	must(k.t, err)
	var reasons []string
	for _, problem := range response.GetVolumeHealth().GetHealthStatuses() {
		reasons = append(reasons, problem.GetReason())
	}
	return strings.Join(reasons, ",")
}

// guest is a node whose disks are in memory and whose clock is fake.
type guest struct {
	kubelet
	*memdisk.Machine
	store    *memdisk.Store
	settings config.BlockStorage
	metadata memdisk.Metadata
}

func (g *guest) restart() {
	g.Server = node.New(node.Options{
		Machine: g.Machine, Metadata: &g.metadata, Settings: func() config.BlockStorage { return g.settings },
	})
}

// holding gives a volume a filesystem with data.
func (g *guest) holding(id, fsType string) {
	g.store.Edit(id, func(v *memdisk.Volume) { v.Filesystem, v.FilesystemBytes, v.Data = fsType, gib, "data of "+id })
}

// inGuest runs a test, and fails it if any disk with data was formatted.
func inGuest(t *testing.T, test func(*testing.T, *guest)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := memdisk.NewStore()
		g := &guest{kubelet: kubelet{t: t, dir: "/var/lib/kubelet"}, Machine: store.Machine("server"), store: store}
		g.restart()
		test(t, g)
		if losses := store.Losses(); len(losses) > 0 {
			t.Errorf("data was lost: %v", losses)
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		t.Fatalf("got the error %v, want %s with %q", err, code, text)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
