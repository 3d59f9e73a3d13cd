package node

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
)

const defaultFilesystem = "ext4"

// filesystemUUID is written into every filesystem made on a volume. It tells the volume's own
// backup superblocks from those that a back end left on it, so it can never change.
func filesystemUUID(volumeID string) uuid.UUID {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte(contract.DriverName+"/"+volumeID))
}

// format makes a filesystem on a disk that shows none, if the disk is blank.
func (s *Server) format(
	ctx context.Context, st staging, disk host.Disk, content host.Content, checkBlank func() error,
) (string, error) {
	if err := checkMayFormat(st.volumeUse, disk); err != nil {
		return "", err
	}
	format, err := planFormat(st.volumeUse, disk, content)
	if err != nil {
		return "", err
	}
	if err := s.beginFormat(st, disk, content, checkBlank); err != nil {
		return "", err
	}
	klog.FromContext(ctx).V(1).Info("Formatting a blank volume",
		"volume", st.volumeID, "disk", disk.Name, "type", format.Type)
	err = s.machine.Format(ctx, disk, format)
	if err != nil && len(format.Options) > 0 {
		err = fmt.Errorf("%w. If the class's mkfs-options %q are the cause, correct them and create the claim again",
			err, strings.Join(format.Options, " "))
	}
	return format.Type, err
}

// beginFormat makes the last checks before a disk is overwritten, and records that it will be.
func (s *Server) beginFormat(st staging, disk host.Disk, content host.Content, checkBlank func() error) error {
	used, err := s.machine.InUse(disk)
	if err != nil {
		return err
	}
	if used {
		return refuse("%s shows no filesystem but is in use on this node, so it is not formatted. "+
			"See with lsblk what holds it, such as multipathd, LVM or swap", disk)
	}
	// An interrupted mkfs leaves what looks like a damaged filesystem. The record tells them apart.
	record := "volume=" + st.volumeID + ",attachment=" + st.publishContext[contract.AttachmentID]
	if !content.Unfinished && s.machine.FormatRecord(st.path) != record {
		if err := checkBlank(); err != nil {
			return err
		}
	}
	if err := s.machine.SetFormatRecord(st.path, record); err != nil {
		return err
	}
	return s.confirm(disk)
}

// checkBlank fails unless there is evidence that a disk with no signature holds no data.
func (s *Server) checkBlank(ctx context.Context, u volumeUse, disk host.Disk) error {
	// The class's options can keep filesystemUUID out of a filesystem, but not out of a LUKS header.
	options := strings.Fields(u.volumeContext[contract.MkfsOptions])
	traceable := u.encrypted || host.Format{Type: u.fsType, Options: options}.Traceable()
	// The controller's word holds for the whole first attachment, in which a pod may have used the volume.
	damaged, err := s.machine.HasTraceOf(disk, filesystemUUID(u.volumeID))
	switch {
	case err != nil:
		return unreadable(disk, err)
	case damaged && u.encrypted:
		return refuse("%s has a damaged LUKS header, so it is not formatted. Restore a snapshot or a backup", disk)
	case damaged:
		return refuse("%s holds a damaged filesystem, so it is not formatted. Snapshot the volume, then repair it "+
			"on the node with e2fsck, xfs_repair or btrfs rescue, or restore a backup", disk)
	case traceable && contract.IsSet(u.publishContext, contract.Blank) && !u.isCopy():
		return nil
	}
	patterns := []host.Pattern{host.Zeros}
	// A static PersistentVolume may be raw data that an application has encrypted.
	if contract.IsSet(u.publishContext, contract.Encrypted) && u.volumeContext[contract.ProvisionerIdentity] != "" {
		patterns = append(patterns, host.Noise)
	}
	klog.FromContext(ctx).V(1).Info("Reading a whole volume to see whether it is blank",
		"disk", disk.Name, "bytes", disk.Bytes)
	for _, pattern := range patterns {
		blank, err := s.machine.ReadsAs(disk, pattern)
		if err != nil {
			return unreadable(disk, err)
		}
		if blank {
			return nil
		}
	}
	return refuse("%s holds data but shows no filesystem, so it is not formatted. For raw data, use volumeMode Block. "+
		"For a broken filesystem, run e2fsck, xfs_repair or btrfs rescue on the node. To discard the data, run mkfs",
		disk)
}

func unreadable(disk host.Disk, err error) error {
	return fmt.Errorf("read %s: %w. It is not formatted; %s", disk, err, seeKernelLog)
}

// checkMayFormat fails for a volume that is expected to hold data already.
func checkMayFormat(u volumeUse, disk host.Disk) error {
	switch {
	case disk.ReadOnly:
		return refuse("%s has no filesystem, and a read-only volume is never formatted. "+
			"The cloud attached it read-only: stop the pod, and run `openstack volume set --read-write`", disk)
	case u.readOnly():
		return refuse("%s has no filesystem, and a read-only volume is never formatted. "+
			"Use it once with ReadWriteOnce and without the mount option ro", disk)
	case u.isCopy() && !contract.IsSet(u.volumeContext, contract.FormatBlankCopy):
		return refuse("it was made from a snapshot, a backup or another volume, but %s shows no filesystem, "+
			`so it is not formatted. If its source was blank, set the StorageClass parameter %s: "true" `+
			"(on a static PersistentVolume, the attribute %s)",
			disk, contract.FormatBlankCopyParameter, contract.FormatBlankCopy)
	}
	return nil
}

// planFormat says how to make the filesystem that the request asks for.
func planFormat(u volumeUse, disk host.Disk, content host.Content) (host.Format, error) {
	format := host.Format{
		Type: cmp.Or(u.fsType, defaultFilesystem), UUID: filesystemUUID(u.volumeID), Overwrite: content.Unfinished,
	}
	switch {
	case u.shared() && !contract.IsSet(u.volumeContext, contract.ClusterFilesystem):
		return format, refuse("%s has no filesystem, and %s is not safe on several nodes at once. "+
			"Use volumeMode Block or a single-node access mode", disk, format.Type)
	case !host.Manages(format.Type):
		return format, refuse("%s has no filesystem, and only ext2, ext3, ext4, xfs and btrfs can be made, not %s. "+
			"Make it yourself on the node, or change the class's csi.storage.k8s.io/fstype", disk, format.Type)
	}
	var err error
	if format.Options, err = host.ParseMkfsOptions(u.volumeContext[contract.MkfsOptions]); err != nil {
		return format, invalid("the PersistentVolume's attribute %s: %v", contract.MkfsOptions, err)
	}
	return format, nil
}
