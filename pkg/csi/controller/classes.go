package controller

import (
	"context"
	"fmt"
	"strings"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/csi/volume"
)

const (
	claimNameKey      = sidecarPrefix + "pvc/name"
	claimNamespaceKey = sidecarPrefix + "pvc/namespace"
)

type storageClass struct {
	volumeType        string
	zone              string
	mkfsOptions       string
	formatBlankCopy   bool
	clusterFilesystem bool
	metadata          map[string]string
}

func (c *storageClass) table() []parameter {
	return []parameter{
		{"type", text("a name or an ID", &c.volumeType), "",
			"The volume type, which decides encryption, QoS and multiattach. Without it, " +
				"the source's type or else Cinder's default."},
		{"availability", text("a volume zone",
			&c.zone), "", "The zone of the volume. Without it, the zone follows the Nodes' topology."},
		{"mkfs-options", mkfsOptions(&c.mkfsOptions), "", "Passed to mkfs when a blank volume is formatted."},
		{contract.FormatBlankCopyParameter, boolean(&c.formatBlankCopy), "false",
			"Format a clone or a restored volume that shows no filesystem. For copies of volumes that were " +
				"never mounted."},
		{"cluster-filesystem", boolean(&c.clusterFilesystem), "false",
			"Allow ReadWriteMany in Filesystem mode. Needs a multiattach type and an `fstype` such as " +
				"`gfs2` or `ocfs2`."},
		{metadataPrefix, userMetadata(c.metadata), "", "Written to the volume's metadata under KEY."},
	}
}

func parseStorageClass(ctx context.Context, given map[string]string) (storageClass, error) {
	class := storageClass{metadata: map[string]string{}}
	err := parseLeniently(ctx, class.table(), given)
	copySidecarMetadata(class.metadata, given, claimNameKey, claimNamespaceKey, sidecarPrefix+"pv/name")
	return class, err
}

func mkfsOptions(field *string) value {
	return value{accepts: "options separated by blanks", set: func(_, text string) error {
		*field = strings.TrimSpace(text)
		if _, err := host.ParseMkfsOptions(text); err != nil {
			return fmt.Errorf("is refused: %w", err)
		}
		return nil
	}}
}

// attributesClass is a VolumeAttributesClass.
type attributesClass struct {
	volumeType string
}

func (c *attributesClass) table() []parameter {
	return []parameter{
		{"type", text("a name or an ID", &c.volumeType), "",
			"The volume type. It wins over the StorageClass's, and changing it retypes the volume, " +
				"which may move its data."},
	}
}

// parseAttributesClass refuses an unknown key, or Kubernetes would show a change as made that was not.
func parseAttributesClass(given map[string]string) (attributesClass, error) {
	var class attributesClass
	unknown, err := parse(class.table(), given)
	if err == nil && len(unknown) > 0 {
		err = invalid("a VolumeAttributesClass takes only the parameter \"type\", not %s", strings.Join(unknown, ", "))
	}
	return class, err
}

// snapshotClass is a VolumeSnapshotClass, as the request that it leads to.
type snapshotClass struct {
	volume.SnapshotRequest
}

func (c *snapshotClass) table() []parameter {
	return []parameter{
		{"type", either(&c.Backup, "snapshot", "backup"), "snapshot", "A snapshot stays on the volume's storage. " +
			"A backup is copied off it and outlives the volume."},
		{"force-create", boolean(&c.Force), "false", "Allow the volume to be attached. " +
			"The result is what a power cut would have left."},
		{"availability", text("a backup zone", &c.Zone), "", "Backups only: the zone of the backup."},
		{"incremental", boolean(&c.Incremental), "false", "Backups only: store what changed since the volume's last " +
			"backup, if it has a sound one."},
		{"backup-max-duration-seconds-per-gb", unusedNumber(), "", "Accepted, with no effect: " +
			"a backup is reported as not ready for as long as it takes."},
		{metadataPrefix, userMetadata(c.Metadata), "", "Written to the snapshot's or backup's metadata under KEY."},
	}
}

func parseSnapshotClass(ctx context.Context, given map[string]string) (volume.SnapshotRequest, error) {
	class := snapshotClass{volume.SnapshotRequest{Metadata: map[string]string{}}}
	err := parseLeniently(ctx, class.table(), given)
	if err == nil && class.Incremental && !class.Backup {
		err = invalid(`parameter "incremental" needs type: backup`)
	}
	copySidecarMetadata(class.Metadata, given,
		sidecarPrefix+"volumesnapshot/name", sidecarPrefix+"volumesnapshot/namespace", sidecarPrefix+
			"volumesnapshotcontent/name")
	return class.SnapshotRequest, err
}
