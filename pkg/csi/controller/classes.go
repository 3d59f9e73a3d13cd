package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/setting"
)

const placeholderHelp = " It may use `${pvc.name}`, `${pvc.namespace}` and `${pv.name}`."

func encryptionWords() []string { return []string{"crypt", "kms", "luks", "passphrase", "cipher"} }

type storageClass struct {
	volumeType        string
	zone              string
	encrypted         bool
	encryption        string
	mkfsOptions       string
	formatBlankCopy   bool
	clusterFilesystem bool
	description       string
	// metadata wins over appended.
	metadata, appended map[string]string
}

func (c *storageClass) table() setting.Table {
	return setting.Table{
		setting.New("type", storable("a name or an ID", &c.volumeType), "",
			"The volume type, which decides the cloud's encryption, QoS and multiattach. "+
				"Without it, the source's type or else Cinder's default."),
		setting.New("availability", storable("a volume zone", &c.zone), "",
			"The zone of the volume, which the claim's topology must allow. Without it, the topology chooses."),
		setting.New("encrypted", boolean(&c.encrypted), "false",
			"Fail the claim, and leave nothing behind, unless Cinder reports the new volume as encrypted."),
		setting.New("encryption", setting.OneOf(&c.encryption, contract.LUKS).OrUnset(), "",
			"[Encrypt the volume on the node](encryption.md), with the passphrase in the node-stage Secret."),
		setting.New("mkfs-options", mkfsOptions(&c.mkfsOptions), "",
			"Passed to mkfs when a blank volume is formatted."),
		setting.New(contract.FormatBlankCopyParameter, boolean(&c.formatBlankCopy), "false",
			"Format a clone or a restored volume that reads as blank. "+
				"For copies of volumes that were never mounted."),
		setting.New("cluster-filesystem", boolean(&c.clusterFilesystem), "false",
			"Allow ReadWriteMany in Filesystem mode. Needs a multiattach type and an `fstype` such as "+
				"`gfs2` or `ocfs2`."),
		setting.New("description", description(&c.description), "", "The volume's description."+placeholderHelp),
		setting.New(metadataPrefix, metadataEntry(c.metadata), "",
			"Written to the volume's metadata under KEY."+placeholderHelp),
		setting.New("appendVolumeMetadata", metadataJSON(c.appended), "",
			"More metadata, in cloud-provider-openstack's form. `metadata/KEY` wins over it."),
	}
}

func parseStorageClass(ctx context.Context, given map[string]string) (storageClass, error) {
	class := storageClass{metadata: map[string]string{}, appended: map[string]string{}}
	err := classKind{name: "StorageClass", protections: []protection{
		{encryptionWords(), `set encryption: luks, or name an encrypted "type" and set encrypted: "true"`},
		{[]string{"replicat"}, `replication comes with the volume type, so name one that has it in "type"`},
		{[]string{"backup"}, "backups are taken through a VolumeSnapshotClass with type: backup"},
	}}.parse(ctx, class.table(), given)
	return class, err
}

func mkfsOptions(field *string) setting.Value {
	return setting.Func("options separated by blanks", func(text string) error {
		*field = strings.TrimSpace(text)
		if _, err := host.ParseMkfsOptions(text); err != nil {
			return fmt.Errorf("is refused: %w", err)
		}
		return nil
	})
}

func description(field *string) setting.Value {
	return setting.Func(anyText(), func(text string) error {
		if *field = strings.TrimSpace(text); volume.IsReservedDescription(*field) {
			return errors.New("is what the driver writes on a restored volume, so choose other text")
		}
		return checkText(text)
	})
}

// attributesClass is a VolumeAttributesClass.
type attributesClass struct {
	volumeType string
	metadata   map[string]string
}

func (c *attributesClass) table() setting.Table {
	return setting.Table{
		setting.New("type", storable("a name or an ID", &c.volumeType), "",
			"The volume type. It wins over the StorageClass's, and changing it retypes the volume, "+
				"which may move its data."),
		setting.New(metadataPrefix, metadataEntry(c.metadata), "",
			"Written to the volume's metadata under KEY. Other keys stay."+placeholderHelp),
	}
}

// parseAttributesClass refuses any unknown key, or Kubernetes would show a change as made that was not.
func parseAttributesClass(ctx context.Context, given map[string]string) (attributesClass, error) {
	class := attributesClass{metadata: map[string]string{}}
	err := classKind{name: "VolumeAttributesClass", strict: true}.parse(ctx, class.table(), given)
	return class, err
}

const fullEveryKey, incrementalKey = "full-every", "incremental"

// snapshotClass is a VolumeSnapshotClass, as the request that it leads to.
type snapshotClass struct {
	volume.SnapshotRequest
	kind string
}

func (c *snapshotClass) table() setting.Table {
	return setting.Table{
		setting.New("type", setting.OneOf(&c.kind, "snapshot", "backup").OrUnset(), "snapshot",
			"A snapshot stays on the volume's storage. A backup is copied off it and outlives the volume."),
		setting.New("force-create", boolean(&c.Force), "true",
			"Allow the volume to be attached. The result is what a power cut would have left."),
		setting.New("availability", storable("a backup zone", &c.Zone), "", "Backups only: the zone of the backup."),
		setting.New(incrementalKey, boolean(&c.Incremental), "false",
			"Backups only: store what changed since the volume's last backup, if that one is sound."),
		setting.New(fullEveryKey, setting.Int(&c.FullEvery, 0, setting.NoMax).OrUnset(), "7",
			"Backups only: make every Nth backup a full one, so that older chains can be deleted. "+
				"0 means never. Setting it turns `incremental` on, unless that is set too."),
		setting.New("backup-max-duration-seconds-per-gb", setting.Int(new(int), setting.NoMin, setting.NoMax), "",
			"Accepted, with no effect: a backup is reported as not ready for as long as it takes."),
		setting.New(metadataPrefix, metadataEntry(c.Metadata), "",
			"Written to the snapshot's or backup's metadata under KEY."),
	}
}

func parseSnapshotClass(ctx context.Context, given map[string]string) (volume.SnapshotRequest, error) {
	class := snapshotClass{SnapshotRequest: volume.SnapshotRequest{Metadata: map[string]string{}}}
	err := classKind{name: "VolumeSnapshotClass", protections: []protection{
		{encryptionWords(), "a snapshot or backup is encrypted only if its volume is, so encrypt the volume"},
		{[]string{"backup", "replicat"}, "for a copy off the volume's storage, set type: backup"},
		{[]string{"immutab", "lock-mode", "lockmode"}, "Cinder cannot lock a snapshot: use deletionPolicy: Retain"},
	}}.parse(ctx, class.table(), given)
	class.Backup = class.kind == "backup"
	if strings.TrimSpace(given[fullEveryKey]) != "" && strings.TrimSpace(given[incrementalKey]) == "" {
		class.Incremental = true
	}
	if err == nil && class.Incremental && !class.Backup {
		err = invalid("correct the VolumeSnapshotClass: the parameters %q and %q need type: backup",
			incrementalKey, fullEveryKey)
	}
	copySidecarMetadata(class.Metadata, given, sidecarPrefix+"volumesnapshot/name",
		sidecarPrefix+"volumesnapshot/namespace", sidecarPrefix+"volumesnapshotcontent/name")
	return class.SnapshotRequest, err
}
