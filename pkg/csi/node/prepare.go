package node

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
)

const defaultFilesystem = "ext4"

// prepare leaves the disk with a filesystem that is fit to mount, and returns its type.
func (s *Server) prepare(ctx context.Context, u use, disk host.Disk) (string, error) {
	content, err := s.machine.Inspect(ctx, disk)
	if err != nil {
		return "", fmt.Errorf("inspect %s: %w", disk, err)
	}
	switch {
	case content.Other != "":
		return "", refuse("%s has %s, so it is neither formatted nor mounted", disk, content.Other)
	case content.Filesystem == "" || content.Unfinished:
		return s.format(ctx, u, disk, content)
	case !mountableAs(content.Filesystem, u.fsType):
		return "", refuse("%s has a filesystem of type %s, but the PersistentVolume asks for %s",
			disk, content.Filesystem, u.fsType)
	}
	fsType := content.Filesystem
	if u.fsType == "ext4" {
		fsType = u.fsType // Its driver reads ext2 and ext3 too, and some kernels have no other.
	}
	// A repair would corrupt a filesystem that another node has mounted.
	if u.readOnly() || disk.ReadOnly || u.shared() {
		return fsType, nil
	}
	if err := s.recheck(disk); err != nil {
		return "", err
	}
	if err := s.machine.Repair(ctx, disk, fsType); err != nil {
		return "", err
	}
	if growsAtStage(u, disk, fsType) && !s.machine.GrowsMounted(fsType) {
		return fsType, s.fill(ctx, disk, fsType, "")
	}
	return fsType, nil
}

func mountableAs(found, wanted string) bool {
	return wanted == "" || wanted == found || host.IsExt(found) && host.IsExt(wanted)
}

func (s *Server) format(ctx context.Context, u use, disk host.Disk, content host.Content) (string, error) {
	format, err := planFormat(u, disk, content)
	if err != nil {
		return "", err
	}
	used, err := s.machine.InUse(disk)
	if err != nil {
		return "", err
	}
	if used {
		return "", refuse("%s shows no filesystem but is in use on this node, so it is not formatted", disk)
	}
	if err := s.recheck(disk); err != nil {
		return "", err
	}
	klog.FromContext(ctx).V(1).Info("Formatting a blank volume",
		"volume", u.volumeID, "disk", disk.Name, "type", format.Type)
	return format.Type, s.machine.Format(ctx, disk, format)
}

// planFormat decides whether a disk that shows no filesystem may be given one.
func planFormat(u use, disk host.Disk, content host.Content) (host.Format, error) {
	format := host.Format{Type: cmp.Or(u.fsType, defaultFilesystem), Overwrite: content.Unfinished}
	switch {
	case u.readOnly() || disk.ReadOnly:
		return format, refuse("%s has no filesystem, and a read-only volume is never formatted", disk)
	case contract.IsCopy(u.volumeContext, u.publishContext) &&
		!contract.IsSet(u.volumeContext, contract.FormatBlankCopy):
		return format, refuse("it was made from a snapshot, a backup or another volume, but %s shows no filesystem, "+
			`so it is not formatted. If its source was blank, set the StorageClass parameter %s: "true" `+
			"(on a static PersistentVolume, the attribute %s)",
			disk, contract.FormatBlankCopyParameter, contract.FormatBlankCopy)
	case u.shared() && !contract.IsSet(u.volumeContext, contract.ClusterFilesystem):
		return format, refuse("%s has no filesystem, and %s is not safe on several nodes at once. "+
			"Use volumeMode Block or a single-node access mode", disk, format.Type)
	case !host.Manages(format.Type):
		return format, refuse("%s has no filesystem, and only ext2, ext3, ext4, xfs and btrfs can be made, not %s",
			disk, format.Type)
	}
	var err error
	if format.Options, err = host.ParseMkfsOptions(u.volumeContext[contract.MkfsOptions]); err != nil {
		return format, invalid("%v", err)
	}
	return format, nil
}
