// Package contract holds what the controller and node services agree on. These names are
// stored in PersistentVolumes and VolumeAttachments, so they can never change.
package contract

import "strings"

const (
	// DriverName is also the name that Kubernetes translates in-tree Cinder volumes to.
	DriverName = "cinder.csi.openstack.org"

	// ZoneKey is the topology key. Its values are sanitised compute zones.
	ZoneKey = "topology.cinder.csi.openstack.org/zone"
)

// Keys of the volume context, which is fixed when a volume is provisioned.
const (
	// ResizeRequired is true on a volume made from a snapshot, a backup or another volume.
	ResizeRequired = "cinder.csi.openstack.org/resizeRequired"

	// MkfsOptions holds arguments for mkfs, separated by blanks.
	MkfsOptions = "moorline.io/mkfs-options"

	// FormatBlankCopy is true if a copy that shows no filesystem may be formatted.
	FormatBlankCopy = "moorline.io/format-blank-copy"

	// ClusterFilesystem is true if the filesystem may be written from several nodes.
	ClusterFilesystem = "moorline.io/cluster-filesystem"

	// Encryption is LUKS on a volume that the node encrypts. Its Cinder metadata has the same entry.
	Encryption = "moorline.io/encryption"

	// Ephemeral is set by kubelet, and is true for an inline volume. The controller also stores it
	// beside Encryption: a node plugin that knows no encryption refuses to stage an inline volume, and
	// would otherwise give a pod the plain disk.
	Ephemeral = "csi.storage.k8s.io/ephemeral"

	// ProvisionerIdentity is set by csi-provisioner, so a static PersistentVolume lacks it.
	ProvisionerIdentity = "storage.kubernetes.io/csiProvisionerIdentity"
)

// Keys of the publish context, which is made afresh for each attachment.
const (
	// DevicePath is the device name that the cloud reports. The guest often uses another.
	DevicePath = "DevicePath"

	// Copy is true if Cinder says that the volume was made from a snapshot, a backup or
	// another volume. It covers static volumes, whose volume context is empty.
	Copy = "moorline.io/copy"

	// Blank is true if the driver created the volume empty and this is its first attachment.
	// The node may then format it whatever it reads as.
	Blank = "moorline.io/blank"

	// Encrypted is true if Cinder encrypts the volume. Until written, it reads as random bytes.
	Encrypted = "moorline.io/encrypted"

	// AttachmentID is Cinder's ID of the attachment. The node resumes an interrupted mkfs only
	// within one attachment, because another node may have used the volume between two.
	AttachmentID = "moorline.io/attachment-id"
)

// BlankMetadata is the key of Cinder metadata behind Blank. It is written when an empty volume is
// created, and emptied before its first detach. Its value is the volume's name, so that a copy
// which inherits the metadata does not count as blank.
const BlankMetadata = "moorline.io/blank"

// LUKS is the only value of Encryption.
const LUKS = "luks"

// Keys of the node-stage Secret of a LUKS volume.
const (
	Passphrase         = "passphrase"
	PreviousPassphrase = "previous-passphrase"
)

// FormatBlankCopyParameter is the StorageClass parameter that sets FormatBlankCopy.
const FormatBlankCopyParameter = "format-blank-copy"

// True is how the controller writes a flag into a context.
const True = "true"

// IsSet reports whether a context has the flag key, in any letter case of "true".
func IsSet(context map[string]string, key string) bool {
	return strings.EqualFold(strings.TrimSpace(context[key]), True)
}

// IsCopy reports whether a volume was made from existing data.
func IsCopy(volumeContext, publishContext map[string]string) bool {
	return IsSet(volumeContext, ResizeRequired) || IsSet(publishContext, Copy)
}
