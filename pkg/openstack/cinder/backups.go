package cinder

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/moorline/moorline/pkg/openstack"
)

// Backup is a Cinder backup.
type Backup struct {
	ID            string `json:"id"`
	Name          string `json:"name"`
	Description   string `json:"description"`
	Status        Status `json:"status"`
	SizeGiB       int64  `json:"size"`
	VolumeID      string `json:"volume_id"`
	SnapshotID    string `json:"snapshot_id"`
	Container     string `json:"container"`
	ObjectCount   int    `json:"object_count"`
	FailReason    string `json:"fail_reason"`
	Incremental   bool   `json:"is_incremental"`
	HasDependents bool   `json:"has_dependent_backups"`
	// Metadata is filled in only by Client.Backup and Client.Backups, and only from API version 3.43.
	Metadata  map[string]string `json:"metadata"`
	CreatedAt openstack.Time    `json:"created_at"`
	// DataTime is the moment that the backup's data is from.
	DataTime openstack.Time `json:"data_timestamp"`
}

// NewBackup describes a backup to make of a volume.
type NewBackup struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	VolumeID    string `json:"volume_id"`
	// Force allows the volume to be attached.
	Force       bool   `json:"force"`
	Incremental bool   `json:"incremental,omitempty"`
	Zone        string `json:"availability_zone,omitempty"`
	// Metadata is left out before API version 3.43.
	Metadata map[string]string `json:"metadata,omitempty"`
}

// CreateBackup starts to create a backup and returns its ID.
func (c *Client) CreateBackup(ctx context.Context, backup NewBackup) (string, error) {
	req := request("backup_create", http.MethodPost, "backups")
	if backup.Zone != "" {
		if err := c.require(ctx, &req, versionBackupZone, "choosing a backup's zone"); err != nil {
			return "", err
		}
	} else if err := c.require(ctx, &req, versionBackupMetadata, "backup metadata"); errors.Is(err, ErrTooOld) {
		backup.Metadata = nil
	} else if err != nil {
		return "", err
	}
	req.Body = openstack.Wrap("backup", backup)
	created, err := openstack.Fetch[Backup](ctx, c.cloud, req, "backup")
	return created.ID, err
}

// Backup reads one backup.
func (c *Client) Backup(ctx context.Context, id string) (Backup, error) {
	req := request("backup_get", http.MethodGet, "backups", id)
	if err := c.require(ctx, &req, versionBackupMetadata, "backup metadata"); err != nil && !errors.Is(err, ErrTooOld) {
		return Backup{}, err
	}
	return openstack.Fetch[Backup](ctx, c.cloud, req, "backup")
}

// Backups lists every backup of the project.
func (c *Client) Backups(ctx context.Context) ([]Backup, error) {
	req := listRequest("backup_list", "backups", nil)
	if err := c.require(ctx, &req, versionBackupMetadata, "backup metadata"); err != nil && !errors.Is(err, ErrTooOld) {
		return nil, err
	}
	return openstack.List[Backup](ctx, c.cloud, req, "backups")
}

// BackupsNamed lists the backups that have exactly this name.
func (c *Client) BackupsNamed(ctx context.Context, name string) ([]Backup, error) {
	req := listRequest("backup_list", "backups", url.Values{"name": {name}})
	return openstack.ListWhere(ctx, c.cloud, req, "backups", func(b Backup) bool { return b.Name == name })
}

// BackupsOf lists the backups of one volume.
func (c *Client) BackupsOf(ctx context.Context, volumeID string) ([]Backup, error) {
	req := listRequest("backup_list", "backups", url.Values{"volume_id": {volumeID}})
	return openstack.ListWhere(ctx, c.cloud, req, "backups", func(b Backup) bool { return b.VolumeID == volumeID })
}

// BackupPage reads one page of the project's backups.
func (c *Client) BackupPage(ctx context.Context, page PageRequest) (openstack.Page[Backup], error) {
	return openstack.FetchPage[Backup](ctx, c.cloud, listRequest("backup_list", "backups", page.query()), "backups")
}

// DeleteBackup starts to delete a backup.
func (c *Client) DeleteBackup(ctx context.Context, id string) error {
	return c.cloud.Do(ctx, request("backup_delete", http.MethodDelete, "backups", id), nil)
}
