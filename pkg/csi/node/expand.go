package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/host"
)

// sizeTolerance is how far short of a size still counts as reaching it. An encrypted volume loses
// its header, and a filesystem leaves out a last group that is too small. Cinder's sizes are whole
// GiB, so a missed expansion is always far more.
const sizeTolerance = 32 << 20

// NodeExpandVolume succeeds once the disk, and the filesystem on it, have the new size.
func (s *Server) NodeExpandVolume(
	ctx context.Context, request *csi.NodeExpandVolumeRequest,
) (*csi.NodeExpandVolumeResponse, error) {
	volumeID := request.GetVolumeId()
	path, err := volumePath(volumeID, request.GetVolumePath())
	if err != nil {
		return nil, err
	}
	required, limit := request.GetCapacityRange().GetRequiredBytes(), request.GetCapacityRange().GetLimitBytes()
	if required < 0 || limit < 0 || limit > 0 && required > limit {
		return nil, status.Errorf(codes.OutOfRange, "%d to %d bytes is not a range of sizes", required, limit)
	}
	response := &csi.NodeExpandVolumeResponse{}
	err = s.withVolumeLock(volumeID, func() error {
		mount, disk, err := s.awaitSize(ctx, volumeID, path, required)
		if err == nil && disk.Backing != nil {
			disk, err = s.growMapping(ctx, volumeID, disk)
		}
		if err != nil {
			return err
		}
		response.CapacityBytes = max(disk.Bytes, required)
		if mount.Filesystem == "" {
			return s.machine.GrowBinds(disk)
		}
		return s.growMounted(ctx, disk, mount.Filesystem)
	})
	if err != nil {
		return nil, err
	}
	return response, nil
}

// awaitSize rescans the disk at path until the guest sees the required size.
func (s *Server) awaitSize(ctx context.Context, volumeID, path string, required int64) (host.Mount, host.Disk, error) {
	var rescanned time.Time
	var rescanErr error
	for start := time.Now(); ; {
		mount, disk, err := s.mounted(volumeID, path, codes.NotFound)
		physical := disk.Physical()
		// With no size given, only a rescan can tell whether the disk has grown.
		if err != nil || physical.Bytes+sizeTolerance >= required && (required > 0 || !rescanned.IsZero()) {
			return mount, disk, err
		}
		if time.Since(rescanned) >= scanInterval {
			rescanned, rescanErr = time.Now(), s.machine.RescanSize(physical)
			continue
		}
		if time.Since(start) >= diskWait || !pause(ctx) {
			// The node cannot ask Cinder, and kubelet also expands for a PersistentVolume that overstates its size.
			cause := "if that lasts, see its size in `openstack volume show`. If Cinder has the smaller size, " +
				"correct the PersistentVolume's capacity. Otherwise the hypervisor cannot grow an attached disk: " +
				"stop the pod so that it is attached anew"
			if rescanErr != nil {
				cause = "the rescan failed: " + rescanErr.Error()
			}
			return mount, disk, status.Errorf(codes.Unavailable, "%s still has %d bytes, not %d; %s",
				physical, physical.Bytes, required, cause)
		}
	}
}

// growMounted works through a writable mount, since the pod's own may be read-only.
func (s *Server) growMounted(ctx context.Context, disk host.Disk, fsType string) error {
	if !host.Manages(fsType) {
		return refuse("a filesystem of type %s must be grown by hand, with its own tools on the node", fsType)
	}
	mounts, err := s.machine.MountsOf(disk)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(mounts, func(m host.Mount) bool { return m.Filesystem != "" && !m.ReadOnly })
	if at < 0 {
		return refuse("it is mounted read-only, so its filesystem cannot grow until a pod uses it writable")
	}
	return s.growFilesystem(ctx, disk, fsType, mounts[at].Path)
}

// growFilesystem grows a filesystem that is smaller than its disk, and confirms the result.
func (s *Server) growFilesystem(ctx context.Context, disk host.Disk, fsType, mountPath string) error {
	before, err := s.machine.FilesystemBytes(ctx, disk, fsType, mountPath)
	if err != nil || before+sizeTolerance >= disk.Bytes {
		return err
	}
	if mountPath != "" && !s.machine.GrowsMounted(fsType) {
		return refuse("growing a mounted %s needs CAP_SYS_RESOURCE, which the node plugin lacks: "+
			"make its container privileged", fsType)
	}
	if err := s.confirm(disk); err != nil {
		return err
	}
	if err := s.machine.Grow(ctx, disk, fsType, mountPath); err != nil {
		return err
	}
	after, err := s.machine.FilesystemBytes(ctx, disk, fsType, mountPath)
	if err != nil {
		return err
	}
	if after+sizeTolerance < disk.Bytes {
		return fmt.Errorf("after growing, the filesystem covers only %d of the %d bytes of %s; %s",
			after, disk.Bytes, disk, seeKernelLog)
	}
	klog.FromContext(ctx).V(2).Info("Grew a filesystem", "disk", disk.Name, "from", before, "to", after)
	return nil
}
