package node

import (
	"context"
	"fmt"

	"github.com/moorline/moorline/pkg/csi/host"
)

// prepare leaves the disk with a filesystem that is fit to mount, and returns its type. It formats a
// disk that shows none only if checkBlank passes.
func (s *Server) prepare(ctx context.Context, st staging, disk host.Disk, checkBlank func() error) (string, error) {
	u := st.volumeUse
	if err := s.checkNotStagedElsewhere(disk, st.path); err != nil {
		return "", err
	}
	content, err := s.machine.Inspect(ctx, disk)
	if err != nil {
		return "", fmt.Errorf("inspect %s: %w", disk, err)
	}
	switch {
	case content.LUKS && !u.encrypted:
		return "", refuse("%s has a LUKS signature, so it is neither formatted nor mounted. "+
			`To open it, use a StorageClass with encryption: luks`, disk)
	case content.Other != "":
		return "", refuse("%s has %s, so it is neither formatted nor mounted. "+
			"To give a pod the disk as it is, use volumeMode Block", disk, content.Other)
	case content.Filesystem == "" || content.Unfinished:
		return s.format(ctx, st, disk, content, checkBlank)
	case !mountableAs(content.Filesystem, u.fsType):
		return "", refuse("%s has a filesystem of type %s, but the PersistentVolume asks for %s. Name %[2]s in its "+
			"fsType or, for a copy, in the class's csi.storage.k8s.io/fstype", disk, content.Filesystem, u.fsType)
	}
	fsType := content.Filesystem
	if u.fsType == "ext4" {
		fsType = u.fsType // Its driver reads ext2 and ext3 too, and some kernels have no other.
	}
	// A repair would corrupt a filesystem that another node has mounted.
	if u.readOnly() || disk.ReadOnly || u.shared() {
		return fsType, nil
	}
	if err := s.confirm(disk); err != nil {
		return "", err
	}
	if err := s.machine.Repair(ctx, disk, fsType); err != nil {
		return "", err
	}
	if growsAtStage(u, disk, fsType) && !s.machine.GrowsMounted(fsType) {
		return fsType, s.growFilesystem(ctx, disk, fsType, "")
	}
	return fsType, nil
}

func mountableAs(found, wanted string) bool {
	return wanted == "" || wanted == found || host.IsExt(found) && host.IsExt(wanted)
}
