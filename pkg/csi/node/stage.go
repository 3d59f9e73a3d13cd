package node

import (
	"context"
	"errors"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
)

// NodeStageVolume finds the volume's disk and mounts its filesystem, making one if it is blank.
func (s *Server) NodeStageVolume(
	ctx context.Context, request *csi.NodeStageVolumeRequest,
) (*csi.NodeStageVolumeResponse, error) {
	u, err := parseUse(request)
	if err != nil {
		return nil, err
	}
	path, err := cleanPath("staging target path", request.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	if err := s.alone(u.volumeID, func() error { return s.stage(ctx, u, path) }); err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

// NodeUnstageVolume unmounts the staging path and removes it.
func (s *Server) NodeUnstageVolume(
	_ context.Context, request *csi.NodeUnstageVolumeRequest,
) (*csi.NodeUnstageVolumeResponse, error) {
	if err := s.release(request.GetVolumeId(), "staging target path", request.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, nil
}

// release does not ask what is mounted: a disk that has vanished, or a wrong one that another
// driver mounted, must not keep a pod from ending.
func (s *Server) release(volumeID, field, path string) error {
	if err := checkVolumeID(volumeID); err != nil {
		return err
	}
	path, err := cleanPath(field, path)
	if err != nil {
		return err
	}
	return s.alone(volumeID, func() error {
		s.writable.Delete(path)
		return s.machine.Release(path)
	})
}

func (s *Server) stage(ctx context.Context, u use, path string) error {
	_, staged, err := s.machine.MountAt(path)
	if err != nil {
		return err
	}
	if staged {
		return s.finishStaging(ctx, u, path)
	}
	disk, err := s.find(ctx, u)
	if err != nil {
		return err
	}
	if err := s.checkUnused(u.volumeID, disk); err != nil || u.block {
		return err
	}
	fsType, err := s.prepare(ctx, u, disk)
	if err != nil {
		return err
	}
	if err := s.recheck(disk); err != nil {
		return err
	}
	if err := s.machine.MountDisk(ctx, disk, path, fsType, mountOptions(u, disk, fsType)); err != nil {
		return err
	}
	// btrfs picks its device by UUID, which a copy shares with its source.
	if _, _, err := s.mounted(u.volumeID, path, codes.Internal); err != nil {
		return errors.Join(err, s.machine.Release(path))
	}
	klog.FromContext(ctx).V(2).Info("Staged a volume", "volume", u.volumeID, "disk", disk.Name, "type", fsType)
	return s.finishStaging(ctx, u, path)
}

// finishStaging checks a mounted staging path against the request and does what is left.
func (s *Server) finishStaging(ctx context.Context, u use, path string) error {
	mount, disk, err := s.mounted(u.volumeID, path, codes.AlreadyExists)
	if err != nil {
		return err
	}
	// A writable mount passes for a read-only request, since cloud-provider-openstack stages
	// every volume writable. Publishing makes it read-only.
	if u.block || !mountableAs(mount.Filesystem, u.fsType) || mount.ReadOnly && !u.readOnly() && !disk.ReadOnly {
		return status.Errorf(codes.AlreadyExists, "it is already staged at %s in another way (%s, read-only: %t)",
			path, mount.Filesystem, mount.ReadOnly)
	}
	if !growsAtStage(u, disk, mount.Filesystem) || !s.machine.GrowsMounted(mount.Filesystem) {
		return nil
	}
	return s.fill(ctx, disk, mount.Filesystem, path)
}

// growsAtStage is true for a copy, which may be larger than its source.
func growsAtStage(u use, disk host.Disk, fsType string) bool {
	return contract.IsSet(u.volumeContext, contract.ResizeRequired) &&
		!u.readOnly() && !disk.ReadOnly && host.Manages(fsType)
}

// recheck guards against a disk that was swapped for another during a slow step.
func (s *Server) recheck(disk host.Disk) error {
	now, found, err := s.machine.DiskNumbered(disk.Number)
	if err != nil {
		return err
	}
	if !found || now.Name != disk.Name || !slices.Equal(now.Serials, disk.Serials) {
		return status.Errorf(codes.Aborted, "%s was detached during the operation", disk)
	}
	return nil
}

func mountOptions(u use, disk host.Disk, fsType string) []string {
	options := slices.Clone(u.flags)
	if fsType == "xfs" {
		options = append(options, "nouuid") // A copy has its source's UUID.
	}
	if !u.readOnly() && !disk.ReadOnly {
		return options
	}
	options = append(options, "ro")
	if !u.shared() && !disk.ReadOnly {
		return options
	}
	// Even a read-only mount replays the journal, which is a write.
	switch fsType {
	case "ext3", "ext4", "xfs":
		options = append(options, "norecovery")
	case "btrfs":
		options = append(options, "rescue=nologreplay")
	}
	return options
}
