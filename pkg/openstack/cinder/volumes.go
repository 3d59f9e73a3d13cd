package cinder

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/openstack"
)

// Status is the state of a volume, a snapshot or a backup.
type Status string

// The statuses that callers act on. Cinder has more.
const (
	Creating         Status = "creating"
	Downloading      Status = "downloading"
	RestoringBackup  Status = "restoring-backup"
	Available        Status = "available"
	Reserved         Status = "reserved"
	Attaching        Status = "attaching"
	InUse            Status = "in-use"
	Detaching        Status = "detaching"
	Extending        Status = "extending"
	Retyping         Status = "retyping"
	BackingUp        Status = "backing-up"
	Restoring        Status = "restoring"
	Uploading        Status = "uploading"
	Maintenance      Status = "maintenance"
	Managing         Status = "managing"
	Unmanaging       Status = "unmanaging"
	AwaitingTransfer Status = "awaiting-transfer"
	Deleting         Status = "deleting"
	Error            Status = "error"
	ErrorRestoring   Status = "error_restoring"
	ErrorExtending   Status = "error_extending"
	ErrorManaging    Status = "error_managing"
	ErrorDeleting    Status = "error_deleting"
)

// Volume is a Cinder volume.
type Volume struct {
	ID             string            `json:"id"`
	Name           string            `json:"name"`
	Description    string            `json:"description"`
	Status         Status            `json:"status"`
	SizeGiB        int64             `json:"size"`
	Zone           string            `json:"availability_zone"`
	Type           string            `json:"volume_type"`
	Multiattach    bool              `json:"multiattach"`
	Encrypted      bool              `json:"encrypted"`
	SnapshotID     string            `json:"snapshot_id"`
	SourceVolumeID string            `json:"source_volid"`
	Metadata       map[string]string `json:"metadata"`
	CreatedAt      openstack.Time    `json:"created_at"`
	// MigrationStatus is shown to administrators only.
	MigrationStatus string `json:"migration_status"`
	// Attachments holds only the finished ones. Client.Attachments has them all.
	Attachments []VolumeAttachment `json:"attachments"`
}

// VolumeAttachment is a finished attachment.
type VolumeAttachment struct {
	ID string `json:"attachment_id"`
	// ServerID is empty if the volume is attached to something that is not a Nova server.
	ServerID string `json:"server_id"`
	Device   string `json:"device"`
}

// AttachmentTo returns the volume's finished attachment to a server.
func (v Volume) AttachmentTo(serverID string) (VolumeAttachment, bool) {
	for _, attachment := range v.Attachments {
		if attachment.ServerID == serverID {
			return attachment, true
		}
	}
	return VolumeAttachment{}, false
}

// Servers names each server that the volume is attached to once. During a live migration
// Cinder lists the server twice.
func (v Volume) Servers() []string {
	var ids []string
	for _, attachment := range v.Attachments {
		if attachment.ServerID != "" && !slices.Contains(ids, attachment.ServerID) {
			ids = append(ids, attachment.ServerID)
		}
	}
	return ids
}

// IsMigrationTarget reports whether the volume is Cinder's own temporary copy of one that it is moving.
func (v Volume) IsMigrationTarget() bool { return strings.HasPrefix(v.MigrationStatus, "target:") }

// BackupID names the backup that was last restored to the volume, if Cinder recorded it.
func (v Volume) BackupID() string {
	return v.Metadata["src_backup_id"]
}

// NewVolume describes a volume to create.
type NewVolume struct {
	Name           string            `json:"name"`
	Description    string            `json:"description"`
	SizeGiB        int64             `json:"size"`
	Zone           string            `json:"availability_zone,omitempty"`
	Type           string            `json:"volume_type,omitempty"`
	SnapshotID     string            `json:"snapshot_id,omitempty"`
	SourceVolumeID string            `json:"source_volid,omitempty"`
	BackupID       string            `json:"backup_id,omitempty"`
	Metadata       map[string]string `json:"metadata,omitempty"`
	Hints          Hints             `json:"-"`
}

// Hints places a volume on the same back end as other volumes, or on another.
type Hints struct {
	SameHost      []string `json:"same_host,omitempty"`
	DifferentHost []string `json:"different_host,omitempty"`
}

// CreateVolume starts to create a volume.
func (c *Client) CreateVolume(ctx context.Context, volume NewVolume) (Volume, error) {
	req := request("volume_create", http.MethodPost, "volumes")
	req.Body = struct {
		Volume NewVolume `json:"volume"`
		Hints  Hints     `json:"OS-SCH-HNT:scheduler_hints,omitzero"`
	}{volume, volume.Hints}
	if volume.BackupID != "" {
		if err := c.require(ctx, &req, versionFromBackup, "creating a volume from a backup"); err != nil {
			return Volume{}, err
		}
	}
	return openstack.Fetch[Volume](ctx, c.cloud, req, "volume")
}

// Volume reads one volume.
func (c *Client) Volume(ctx context.Context, id string) (Volume, error) {
	return openstack.Fetch[Volume](ctx, c.cloud, request("volume_get", http.MethodGet, "volumes", id), "volume")
}

// Volumes lists every volume of the project.
func (c *Client) Volumes(ctx context.Context) ([]Volume, error) {
	return openstack.List[Volume](ctx, c.cloud, listRequest("volume_list", "volumes", nil), "volumes")
}

// VolumesNamed lists the volumes that have exactly this name.
func (c *Client) VolumesNamed(ctx context.Context, name string) ([]Volume, error) {
	req := listRequest("volume_list", "volumes", url.Values{"name": {name}})
	return openstack.ListWhere(ctx, c.cloud, req, "volumes", func(v Volume) bool { return v.Name == name })
}

// VolumePage reads one page of the project's volumes.
func (c *Client) VolumePage(ctx context.Context, page PageRequest) (openstack.Page[Volume], error) {
	return openstack.FetchPage[Volume](ctx, c.cloud, listRequest("volume_list", "volumes", page.query()), "volumes")
}

// DeleteVolume starts to delete a volume. Cinder refuses if it is attached or has snapshots.
func (c *Client) DeleteVolume(ctx context.Context, id string) error {
	return c.cloud.Do(ctx, request("volume_delete", http.MethodDelete, "volumes", id), nil)
}

// ExtendVolume starts to grow a volume.
func (c *Client) ExtendVolume(ctx context.Context, volume Volume, sizeGiB int64) error {
	req := request("volume_expand", http.MethodPost, "volumes", volume.ID, "action")
	req.Body = openstack.Wrap("os-extend", struct {
		SizeGiB int64 `json:"new_size"`
	}{sizeGiB})
	if volume.Status == InUse {
		if err := c.require(ctx, &req, versionOnlineExtend, "growing an attached volume"); err != nil {
			return err
		}
	}
	return c.cloud.Do(ctx, req, nil)
}

// RetypeVolume starts to change a volume's type, moving its data if the new type needs that.
func (c *Client) RetypeVolume(ctx context.Context, id, volumeType string) error {
	req := request("volume_retype", http.MethodPost, "volumes", id, "action")
	req.Body = openstack.Wrap("os-retype", struct {
		Type            string `json:"new_type"`
		MigrationPolicy string `json:"migration_policy"`
	}{volumeType, "on-demand"})
	return c.cloud.Do(ctx, req, nil)
}

// SetVolumeMetadata sets the given keys and keeps the others.
func (c *Client) SetVolumeMetadata(ctx context.Context, id string, metadata map[string]string) error {
	req := request("volume_metadata_update", http.MethodPost, "volumes", id, "metadata")
	req.Body = openstack.Wrap("metadata", metadata)
	return c.cloud.Do(ctx, req, nil)
}

// DeleteVolumeMetadata deletes one key. Cinder's router cannot find a key that has a slash.
func (c *Client) DeleteVolumeMetadata(ctx context.Context, id, key string) error {
	return c.cloud.Do(ctx, request("volume_metadata_delete", http.MethodDelete, "volumes", id, "metadata", key), nil)
}
