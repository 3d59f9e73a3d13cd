package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
)

// staging is a request to stage a volume.
type staging struct {
	volumeUse
	path string
	keys passphrases
}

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
	st := staging{volumeUse: u, path: path}
	if u.encrypted {
		if st.keys, err = parsePassphrases(request.GetSecrets()); err != nil {
			return nil, withVolumeID(u.volumeID, err)
		}
	}
	if err := s.withVolumeLock(u.volumeID, func() error { return s.stage(ctx, st) }); err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

// NodeUnstageVolume unmounts the staging path and removes it, and locks an encrypted volume.
func (s *Server) NodeUnstageVolume(
	ctx context.Context, request *csi.NodeUnstageVolumeRequest,
) (*csi.NodeUnstageVolumeResponse, error) {
	volumeID := request.GetVolumeId()
	path, err := cleanPath("staging target path", request.GetStagingTargetPath())
	if err := cmp.Or(checkVolumeID(volumeID), err); err != nil {
		return nil, err
	}
	err = s.withVolumeLock(volumeID, func() error {
		if err := s.release(volumeID, path); err != nil {
			return err
		}
		return s.closeMappings(ctx, volumeID)
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, nil
}

func (s *Server) stage(ctx context.Context, st staging) error {
	staged, err := s.stillMounted(st.volumeID, st.path)
	if err != nil {
		return err
	}
	if staged {
		return s.finishStaging(ctx, st, codes.AlreadyExists)
	}
	disk, held, err := s.find(ctx, st.volumeUse)
	if err != nil {
		return err
	}
	defer held.Close()
	switch err := s.checkUnused(st.volumeID, disk); {
	case err != nil:
		return err
	case st.encrypted:
		return s.stageEncrypted(ctx, st, disk)
	case st.block:
		return nil
	}
	fsType, err := s.prepare(ctx, st, disk, func() error { return s.checkBlank(ctx, st.volumeUse, disk) })
	if err != nil {
		return err
	}
	return s.mountStaging(ctx, st, disk, fsType)
}

func (s *Server) mountStaging(ctx context.Context, st staging, disk host.Disk, fsType string) error {
	if err := s.machine.SetFormatRecord(st.path, ""); err != nil {
		return err
	}
	if err := s.confirm(disk); err != nil {
		return err
	}
	if err := s.machine.MountDisk(disk, st.path, fsType, mountOptions(st.volumeUse, disk, fsType)); err != nil {
		if len(st.flags) > 0 {
			return fmt.Errorf("%w. Check the PersistentVolume's mountOptions, and %s", err, seeKernelLog)
		}
		return fmt.Errorf("%w. For the cause, %s", err, seeKernelLog)
	}
	// The mount is checked too, since btrfs picks its device by a UUID that a copy shares with its
	// source. After a failure kubelet does not unstage, so nothing may be left.
	if err := s.finishStaging(ctx, st, codes.Internal); err != nil {
		return errors.Join(err, s.release(st.volumeID, st.path))
	}
	klog.FromContext(ctx).V(2).Info("Staged a volume", "volume", st.volumeID, "disk", disk.Name, "type", fsType)
	return nil
}

// checkNotStagedElsewhere catches a device that still carries the mount of the volume before. A
// second mount of it would show that volume's files.
func (s *Server) checkNotStagedElsewhere(disk host.Disk, path string) error {
	mounts, err := s.machine.MountsOf(disk)
	for _, mount := range mounts {
		if isStagingMount(mount, path) {
			return refuse("%s is still staged as another volume, at %s. Delete the pods that use that one",
				disk, mount.Path)
		}
	}
	return err
}

// isStagingMount goes by the last part of kubelet's staging paths, because one mount can show under
// several prefixes, through links and bound parents.
func isStagingMount(mount host.Mount, stagingPath string) bool {
	return mount.Filesystem != "" && filepath.Base(mount.Path) == filepath.Base(stagingPath)
}

// finishStaging checks a mounted staging path against the request and does what is left.
func (s *Server) finishStaging(ctx context.Context, st staging, mismatch codes.Code) error {
	u, path := st.volumeUse, st.path
	mount, disk, err := s.mounted(u.volumeID, path, mismatch)
	if err != nil {
		return err
	}
	if err := checkEncryption(u, mount, disk, mismatch); err != nil {
		return err
	}
	// A writable mount passes for a read-only request, since cloud-provider-openstack stages
	// every volume writable. Publishing makes it read-only.
	switch {
	case u.block:
		return mountedOtherwise(codes.AlreadyExists, mount, "as a filesystem, not as a raw disk")
	case !mountableAs(mount.Filesystem, u.fsType):
		return mountedOtherwise(codes.AlreadyExists, mount, "as "+mount.Filesystem+", not as "+u.fsType)
	case mount.ReadOnly && !u.readOnly() && !disk.ReadOnly:
		return mountedOtherwise(codes.AlreadyExists, mount, readOnlyNotWritable)
	}
	if !growsAtStage(u, disk, mount.Filesystem) || !s.machine.GrowsMounted(mount.Filesystem) {
		return nil
	}
	return s.growFilesystem(ctx, disk, mount.Filesystem, path)
}

// growsAtStage is true for a copy, which may be larger than its source.
func growsAtStage(u volumeUse, disk host.Disk, fsType string) bool {
	return contract.IsSet(u.volumeContext, contract.ResizeRequired) &&
		!u.readOnly() && !disk.ReadOnly && host.Manages(fsType)
}

func mountOptions(u volumeUse, disk host.Disk, fsType string) []string {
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
