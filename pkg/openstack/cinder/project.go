package cinder

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/moorline/moorline/pkg/openstack"
)

// VolumeType is a volume type that the project may use.
type VolumeType struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// ExtraSpecs is nil where policy hides them, as it does by default before Xena.
	ExtraSpecs map[string]string `json:"extra_specs"`
}

// Multiattach reports whether the type's visible extra specs allow several servers.
func (t VolumeType) Multiattach() bool { return t.ExtraSpecs["multiattach"] == "<is> True" }

// DefaultVolumeType reads the type that a volume gets when it names none.
func (c *Client) DefaultVolumeType(ctx context.Context) (VolumeType, error) {
	return openstack.Fetch[VolumeType](ctx, c.cloud, request("volume_type_get", http.MethodGet, "types", "default"),
		"volume_type")
}

// VolumeTypes lists the volume types that the project may use.
func (c *Client) VolumeTypes(ctx context.Context) ([]VolumeType, error) {
	return openstack.List[VolumeType](ctx, c.cloud, request("volume_type_list", http.MethodGet, "types"),
		"volume_types")
}

// Zones names the zones that volumes can be created in.
func (c *Client) Zones(ctx context.Context) ([]string, error) {
	type zone struct {
		Name  string `json:"zoneName"`
		State struct {
			Available bool `json:"available"`
		} `json:"zoneState"`
	}
	req := request("volume_zone_list", http.MethodGet, "os-availability-zone")
	zones, err := openstack.ListWhere(ctx, c.cloud, req, "availabilityZoneInfo", func(z zone) bool {
		return z.State.Available
	})
	var names []string
	for _, z := range zones {
		names = append(names, z.Name)
	}
	slices.Sort(names)
	return names, err
}

// Message is Cinder's explanation of an operation that it accepted and could not finish.
type Message struct {
	ResourceID string         `json:"resource_uuid"`
	Text       string         `json:"user_message"`
	RequestID  string         `json:"request_id"`
	CreatedAt  openstack.Time `json:"created_at"`
}

// Messages lists the messages about a volume or a snapshot, the newest first.
func (c *Client) Messages(ctx context.Context, resourceID string) ([]Message, error) {
	req := request("message_list", http.MethodGet, "messages")
	req.Query = url.Values{"resource_uuid": {resourceID}}
	if err := c.require(ctx, &req, versionMessages, "reading user messages"); err != nil {
		return nil, err
	}
	messages, err := openstack.ListWhere(ctx, c.cloud, req, "messages", func(m Message) bool {
		return m.ResourceID == resourceID
	})
	slices.SortStableFunc(messages, func(a, b Message) int { return b.CreatedAt.Compare(a.CreatedAt.Time) })
	return messages, err
}
