package volume

import (
	"context"
	"fmt"
	"slices"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// Check says why no volume of the request's type and zone could be created now. It writes nothing.
func (s *Service) Check(ctx context.Context, req CreateRequest) error {
	if _, err := s.candidateZones(ctx, req, catalogMaxAge); err != nil {
		return err
	}
	if req.Zone != "" {
		// A create leaves this to Cinder.
		if err := s.checkZoneExists(ctx, req.Zone); err != nil {
			return err
		}
	}
	volumeType, err := s.volumeType(ctx, req.Type, catalogMaxAge)
	if err != nil {
		return err
	}
	quotas, err := s.Quotas(ctx)
	for _, quota := range quotas {
		if roomUnder([]cinder.Quota{quota}, volumeType).LargestGiB > 0 {
			continue
		}
		owner := "the project"
		if quota.VolumeType != "" {
			owner = fmt.Sprintf("the type %q", quota.VolumeType)
		}
		return fmt.Errorf("the quota of %s, which is %d for %s, is used up: delete volumes, or have it raised",
			quota.Resource, quota.Limit, owner)
	}
	return err
}

func (s *Service) checkZoneExists(ctx context.Context, zone string) error {
	zones, err := s.zones.Get(ctx, catalogRetryAge)
	if err == nil && !slices.Contains(zones, zone) {
		return fail(Invalid, "there is no volume zone %q; Cinder has %s: correct the class's parameter availability",
			zone, joinFew(zones))
	}
	return err
}
