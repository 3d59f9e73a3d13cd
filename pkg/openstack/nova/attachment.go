package nova

import (
	"context"
	"net/http"

	"github.com/moorline/moorline/pkg/openstack"
)

const (
	shelvedMicroversion     = 20
	multiattachMicroversion = 60
)

// VolumeAttachment is Nova's record of a volume on a server.
type VolumeAttachment struct {
	ServerID string `json:"serverId"`
	VolumeID string `json:"volumeId"`
	// Device is only Nova's guess at the name in the guest.
	Device string `json:"device"`
}

func attachmentsPath(serverID string, volumeID ...string) string {
	return openstack.Path("servers", append([]string{serverID, "os-volume_attachments"}, volumeID...)...)
}

// AttachVolume starts an attachment.
func (c *Client) AttachVolume(
	ctx context.Context, serverID, volumeID string, multiattach bool,
) (VolumeAttachment, error) {
	attach := request("volume_attach", http.MethodPost, attachmentsPath(serverID))
	attach.Body = openstack.Wrap("volumeAttachment", openstack.Wrap("volumeId", volumeID))
	if multiattach {
		var err error
		if attach.Microversion, err = c.upTo(ctx, multiattachMicroversion); err != nil {
			return VolumeAttachment{}, err
		}
	}
	return openstack.Fetch[VolumeAttachment](ctx, c.api, attach, "volumeAttachment")
}

// DetachVolume starts a detachment. NotFound may be about the server, the volume or the attachment.
func (c *Client) DetachVolume(ctx context.Context, serverID, volumeID string) error {
	detach := request("volume_detach", http.MethodDelete, attachmentsPath(serverID, volumeID))
	var err error
	if detach.Microversion, err = c.upTo(ctx, shelvedMicroversion); err != nil {
		return err
	}
	return c.api.Do(ctx, detach, nil)
}

// ListVolumeAttachments returns a server's attachments, those in progress too.
func (c *Client) ListVolumeAttachments(ctx context.Context, serverID string) ([]VolumeAttachment, error) {
	return openstack.List[VolumeAttachment](ctx, c.api, query("volume_attachment_list", attachmentsPath(serverID), nil),
		"volumeAttachments")
}
