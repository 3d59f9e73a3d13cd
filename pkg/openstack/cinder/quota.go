package cinder

import (
	"context"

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
