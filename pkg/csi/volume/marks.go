package volume

import (
	"maps"
	"strings"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

const (
	// ClusterKey is the metadata key that names the cluster which made a volume, snapshot or backup.
	ClusterKey = "cinder.csi.openstack.org/cluster"

	// description is cloud-provider-openstack's, so that each driver can finish the other's work.
	description = "Created by OpenStack Cinder CSI driver"

	// fromBackup starts the description of a restored volume. Metadata will not do for this: a
	// restore replaces it with that of the volume that was backed up.
	fromBackup = description + " from backup "
)

// IsCopy reports whether a volume was made from a snapshot, a backup or another volume.
func IsCopy(v cinder.Volume) bool {
	return v.SnapshotID != "" || v.SourceVolumeID != "" || backupOf(v) != ""
}

func backupOf(v cinder.Volume) string {
	if id, ok := strings.CutPrefix(v.Description, fromBackup); ok {
		return id
	}
	return v.BackupID()
}

func (s *Service) marked(metadata map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, metadata)
	all[ClusterKey] = s.options.Cluster
	return all
}

func (s *Service) hasMark(metadata map[string]string) bool {
	cluster, ok := metadata[ClusterKey]
	return ok && cluster == s.options.Cluster
}

// madeHere says whether a volume with a requested name is this cluster's work.
func (s *Service) madeHere(v cinder.Volume) bool {
	return s.hasMark(v.Metadata) || strings.HasPrefix(v.Description, description) && backupOf(v) != ""
}
