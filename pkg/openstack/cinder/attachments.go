package cinder

import (
	"context"
	"net/http"
	"net/url"

	"github.com/moorline/moorline/pkg/openstack"
)

// Attachment is Cinder's record of an attachment, finished or not.
type Attachment struct {
	ID       string `json:"id"`
	VolumeID string `json:"volume_id"`
	// ServerID is empty if the volume is attached to something that is not a Nova server.
	ServerID string `json:"instance"`
	Status   string `json:"status"`
}

const attachmentsFeature = "reading attachment records"

// Attachments lists the attachment records of a volume. It reads the summary, because the
// detailed list holds the storage back end's credentials.
func (c *Client) Attachments(ctx context.Context, volumeID string) ([]Attachment, error) {
	req := request("attachment_list", http.MethodGet, "attachments")
	req.Query = url.Values{"volume_id": {volumeID}}
	if err := c.require(ctx, &req, versionAttachments, attachmentsFeature); err != nil {
		return nil, err
	}
	return openstack.ListWhere(ctx, c.cloud, req, "attachments", func(a Attachment) bool {
		return a.VolumeID == volumeID && a.Status != "detached"
	})
}

// DeleteAttachment deletes a record without telling Nova.
func (c *Client) DeleteAttachment(ctx context.Context, id string) error {
	req := request("attachment_delete", http.MethodDelete, "attachments", id)
	if err := c.require(ctx, &req, versionAttachments, attachmentsFeature); err != nil {
		return err
	}
	return c.cloud.Do(ctx, req, nil)
}
