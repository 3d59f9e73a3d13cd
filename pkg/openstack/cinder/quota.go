package cinder

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/openstack"
)

// Quotas returns the project's use of its quotas, those of single volume types aside.
func (c *Client) Quotas(ctx context.Context) ([]openstack.Usage, error) {
	type limits struct {
		Absolute struct {
			MaxVolumes   int `json:"maxTotalVolumes"`
			Volumes      int `json:"totalVolumesUsed"`
			MaxGiB       int `json:"maxTotalVolumeGigabytes"`
			GiB          int `json:"totalGigabytesUsed"`
			MaxSnapshots int `json:"maxTotalSnapshots"`
			Snapshots    int `json:"totalSnapshotsUsed"`
			MaxBackups   int `json:"maxTotalBackups"`
			Backups      int `json:"totalBackupsUsed"`
		} `json:"absolute"`
	}
	request := openstack.Request{Service: openstack.Volume, Op: "volume_quota_get", Path: "limits"}
	reply, err := openstack.Fetch[limits](ctx, c.cloud, request, "limits")
	if err != nil {
		return nil, err
	}
	l := reply.Absolute
	return []openstack.Usage{
		{Resource: "volumes", Used: l.Volumes, Limit: l.MaxVolumes},
		{Resource: "GiB of volumes", Used: l.GiB, Limit: l.MaxGiB},
		{Resource: "snapshots", Used: l.Snapshots, Limit: l.MaxSnapshots},
		{Resource: "backups", Used: l.Backups, Limit: l.MaxBackups},
	}, nil
}

// The resources that limit a new volume.
const (
	QuotaVolumes    = "volumes"
	QuotaGigabytes  = "gigabytes"
	QuotaVolumeSize = "per_volume_gigabytes"
)

// Quota is one limit of the project.
type Quota struct {
	Resource string
	// VolumeType is empty for a limit on all types together.
	VolumeType string
	// Limit is negative if there is none. Used includes what is reserved for work in progress.
	Limit, Used int64
}

// QuotaSet returns every quota of the project, those of single volume types too.
func (c *Client) QuotaSet(ctx context.Context) ([]Quota, error) {
	identity, err := c.cloud.Identity(ctx)
	if err != nil {
		return nil, err
	}
	req := request("volume_quota_get", http.MethodGet, "os-quota-sets", identity.ProjectID)
	req.Query = url.Values{"usage": {"true"}}
	set, err := openstack.Fetch[map[string]json.RawMessage](ctx, c.cloud, req, "quota_set")
	if err != nil {
		return nil, err
	}
	delete(set, "id")
	var quotas []Quota
	for _, name := range slices.Sorted(maps.Keys(set)) {
		var usage struct {
			Limit    int64 `json:"limit"`
			InUse    int64 `json:"in_use"`
			Reserved int64 `json:"reserved"`
		}
		if err := json.Unmarshal(set[name], &usage); err != nil {
			return nil, fmt.Errorf("reading Cinder's quota %q: %w", name, err)
		}
		quota := Quota{Resource: name, Limit: usage.Limit, Used: usage.InUse + usage.Reserved}
		if resource, volumeType, _ := strings.Cut(name, "_"); resource == QuotaVolumes ||
			resource == QuotaGigabytes || resource == "snapshots" {
			quota.Resource, quota.VolumeType = resource, volumeType
		}
		quotas = append(quotas, quota)
	}
	return quotas, nil
}
