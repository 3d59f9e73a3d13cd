package volume

import (
	"maps"
	"strings"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// The metadata keys that the driver writes.
const (
	// ClusterKey names the cluster that made a volume, snapshot or backup.
	ClusterKey = "cinder.csi.openstack.org/cluster"
	// attachesKey lists the volume's recent attach requests. See sentAttaches.
	attachesKey = "moorline.io/attaches"
	// retypeKey is the type that a copy is to get, where Cinder would only make it in its source's.
	retypeKey = "moorline.io/retype-to"
	// pendingPrefix starts a key on a volume whose value is the ID of a snapshot that is not ready.
	// It has no slash, because Cinder cannot delete a key that has one.
	pendingPrefix = "moorline-pending-"
)

const (
	// description is cloud-provider-openstack's, so that each driver can finish the other's work.
	description = "Created by OpenStack Cinder CSI driver"
	// fromBackup and an ID start the description of a restored volume. Metadata will not do for
	// this: a restore replaces it with that of the volume that was backed up.
	fromBackup = description + " from backup "
	// fromClone and the original's ID are the description of a backup made from a temporary clone.
	fromClone = description + " from a clone of volume "

	// MaxText is the width of Cinder's columns for names, descriptions and metadata.
	MaxText = 255
)

// IsReservedKey reports whether Cinder, a sidecar or the driver writes this metadata key itself.
func IsReservedKey(key string) bool {
	// Cinder's database may compare keys without regard to case or trailing blanks.
	switch key = strings.ToLower(strings.TrimSpace(key)); key {
	case ClusterKey, "readonly", "attached_mode", "src_backup_id":
		return true
	}
	return strings.HasPrefix(key, "csi.storage.k8s.io/") || strings.HasPrefix(key, "moorline.io/") ||
		strings.HasPrefix(key, pendingPrefix)
}

// IsReservedDescription reports whether a description would pass for that of a restored volume.
func IsReservedDescription(text string) bool { return strings.HasPrefix(text, fromBackup) }

// IsCopy reports whether a volume was made from a snapshot, a backup or another volume.
func IsCopy(v cinder.Volume) bool {
	return v.SnapshotID != "" || v.SourceVolumeID != "" || backupOf(v) != ""
}

// IsBlank reports whether the driver created the volume empty, and only this server has ever had it.
func IsBlank(v cinder.Volume, serverID string) bool {
	for _, attachment := range v.Attachments {
		if attachment.ServerID != serverID {
			return false
		}
	}
	return markedBlank(v) && !IsCopy(v)
}

func markedBlank(v cinder.Volume) bool {
	return v.Name != "" && v.Metadata[contract.BlankMetadata] == v.Name
}

func backupOf(v cinder.Volume) string {
	if rest, ok := strings.CutPrefix(v.Description, fromBackup); ok {
		id, _, _ := strings.Cut(rest, ":")
		return id
	}
	return v.BackupID()
}

// ownMetadata adds the driver's keys to those of a new volume, snapshot or backup.
func (s *Service) ownMetadata(metadata map[string]string, nodeEncryption string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, metadata)
	all[ClusterKey] = s.options.Cluster
	if nodeEncryption != "" {
		all[contract.Encryption] = nodeEncryption
	}
	return all
}

func (s *Service) hasCluster(metadata map[string]string) bool {
	cluster, ok := metadata[ClusterKey]
	return ok && cluster == s.options.Cluster
}

// ownsVolume says whether this cluster made a volume that has a requested name.
func (s *Service) ownsVolume(v cinder.Volume) bool {
	return s.hasCluster(v.Metadata) || strings.HasPrefix(v.Description, description) && backupOf(v) != ""
}

// ownsSnapshot goes by a backup's description, since a backup has metadata only from API version 3.43.
func (s *Service) ownsSnapshot(snapshot Snapshot) bool {
	return s.hasCluster(snapshot.metadata) ||
		snapshot.backup && (snapshot.description == description || snapshot.cloneID != "")
}

func hasAll(metadata, wanted map[string]string) bool {
	for key, value := range wanted {
		if have, ok := metadata[key]; !ok || have != value {
			return false
		}
	}
	return true
}
