package cinder

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/moorline/moorline/pkg/openstack"
)

// Snapshot is a Cinder snapshot.
type Snapshot struct {
	ID          string            `json:"id"`
	Name        string            `json:"name"`
	Description string            `json:"description"`
	Status      Status            `json:"status"`
	SizeGiB     int64             `json:"size"`
	VolumeID    string            `json:"volume_id"`
	Metadata    map[string]string `json:"metadata"`
	CreatedAt   openstack.Time    `json:"created_at"`
}

// NewSnapshot describes a snapshot to create.
type NewSnapshot struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	VolumeID    string `json:"volume_id"`
	// Force allows a snapshot of an attached volume.
	Force    bool              `json:"force"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// CreateSnapshot starts to create a snapshot.
func (c *Client) CreateSnapshot(ctx context.Context, snapshot NewSnapshot) (Snapshot, error) {
	req := request("snapshot_create", http.MethodPost, "snapshots")
	req.Body = openstack.Wrap("snapshot", snapshot)
	return openstack.Fetch[Snapshot](ctx, c.cloud, req, "snapshot")
}

// Snapshot reads one snapshot.
func (c *Client) Snapshot(ctx context.Context, id string) (Snapshot, error) {
	return openstack.Fetch[Snapshot](ctx, c.cloud, request("snapshot_get", http.MethodGet, "snapshots", id), "snapshot")
}

// Snapshots lists every snapshot of the project.
func (c *Client) Snapshots(ctx context.Context) ([]Snapshot, error) {
	return openstack.List[Snapshot](ctx, c.cloud, listRequest("snapshot_list", "snapshots", nil), "snapshots")
}

// SnapshotsNamed lists the snapshots that have exactly this name.
func (c *Client) SnapshotsNamed(ctx context.Context, name string) ([]Snapshot, error) {
	req := listRequest("snapshot_list", "snapshots", url.Values{"name": {name}})
	return openstack.ListWhere(ctx, c.cloud, req, "snapshots", func(s Snapshot) bool { return s.Name == name })
}

// SnapshotsOf lists the snapshots of one volume.
func (c *Client) SnapshotsOf(ctx context.Context, volumeID string) ([]Snapshot, error) {
	req := listRequest("snapshot_list", "snapshots", url.Values{"volume_id": {volumeID}})
	return openstack.ListWhere(ctx, c.cloud, req, "snapshots", func(s Snapshot) bool { return s.VolumeID == volumeID })
}

// SnapshotPage reads one page of the snapshots of a volume, or of the project if volumeID is empty.
func (c *Client) SnapshotPage(
	ctx context.Context, volumeID string, page PageRequest,
) (openstack.Page[Snapshot], error) {
	query := page.query()
	if volumeID != "" {
		query.Set("volume_id", volumeID)
	}
	found, err := openstack.FetchPage[Snapshot](ctx, c.cloud, listRequest("snapshot_list", "snapshots", query),
		"snapshots")
	found.Items = slices.DeleteFunc(found.Items, func(s Snapshot) bool {
		return volumeID != "" && s.VolumeID != volumeID
	})
	return found, err
}

// DeleteSnapshot starts to delete a snapshot.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.cloud.Do(ctx, request("snapshot_delete", http.MethodDelete, "snapshots", id), nil)
}
