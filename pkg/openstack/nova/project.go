package nova

import (
	"context"
	"slices"

	"github.com/moorline/moorline/pkg/openstack"
)

// Zones names the availability zones that take new servers, in order.
func (c *Client) Zones(ctx context.Context) ([]string, error) {
	type zone struct {
		Name  string `json:"zoneName"`
		State struct {
			Available bool `json:"available"`
		} `json:"zoneState"`
	}
	zones, err := openstack.Fetch[[]zone](ctx, c.api, query("availability_zone_list", "os-availability-zone", nil),
		"availabilityZoneInfo")
	var names []string
	for _, z := range zones {
		if z.State.Available {
			names = append(names, z.Name)
		}
	}
	slices.Sort(names)
	return names, err
}

// Quotas returns the project's use of the quotas that a new server counts against.
func (c *Client) Quotas(ctx context.Context) ([]openstack.Usage, error) {
	type limits struct {
		Absolute struct {
			MaxServers int `json:"maxTotalInstances"`
			Servers    int `json:"totalInstancesUsed"`
			MaxCores   int `json:"maxTotalCores"`
			Cores      int `json:"totalCoresUsed"`
			MaxMemory  int `json:"maxTotalRAMSize"`
			Memory     int `json:"totalRAMUsed"`
		} `json:"absolute"`
	}
	reply, err := openstack.Fetch[limits](ctx, c.api, query("compute_quota_get", "limits", nil), "limits")
	if err != nil {
		return nil, err
	}
	l := reply.Absolute
	return []openstack.Usage{
		{Resource: "servers", Used: l.Servers, Limit: l.MaxServers},
		{Resource: "cores", Used: l.Cores, Limit: l.MaxCores},
		{Resource: "MiB of memory", Used: l.Memory, Limit: l.MaxMemory},
	}, nil
}
