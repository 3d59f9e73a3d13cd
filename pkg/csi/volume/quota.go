package volume

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// quotaMaxAge is the period in which one request answers every question about quota.
const quotaMaxAge = time.Minute

// Unlimited is the capacity of a project that has no quota.
const Unlimited = math.MaxInt32

// Quotas returns the project's quotas. The caller must not change them.
func (s *Service) Quotas(ctx context.Context) ([]cinder.Quota, error) {
	return s.quotas.Get(ctx, quotaMaxAge)
}

// Capacity is the room that the quota leaves for new volumes.
type Capacity struct{ TotalGiB, LargestGiB int64 }

// Capacity returns the room for volumes of the request's type and zones.
func (s *Service) Capacity(ctx context.Context, req CreateRequest) (Capacity, error) {
	_, err := s.candidateZones(ctx, req, catalogMaxAge)
	var volumeType cinder.VolumeType
	if err == nil {
		volumeType, err = s.volumeType(ctx, req.Type, catalogMaxAge)
	}
	if kind := KindOf(err); kind == NoZone || kind == Invalid {
		return Capacity{}, nil
	} else if err != nil {
		return Capacity{}, err
	}
	quotas, err := s.Quotas(ctx)
	if err != nil {
		return Capacity{}, err
	}
	return roomUnder(quotas, volumeType), nil
}

func roomUnder(quotas []cinder.Quota, volumeType cinder.VolumeType) Capacity {
	room := Capacity{TotalGiB: Unlimited, LargestGiB: Unlimited}
	for _, quota := range quotas {
		if quota.Limit < 0 || !slices.Contains([]string{"", volumeType.Name}, quota.VolumeType) {
			continue
		}
		switch free := max(quota.Limit-quota.Used, 0); quota.Resource {
		case cinder.QuotaGigabytes:
			room.TotalGiB = min(room.TotalGiB, free)
		case cinder.QuotaVolumeSize:
			room.LargestGiB = min(room.LargestGiB, quota.Limit)
		case cinder.QuotaVolumes:
			if free == 0 {
				return Capacity{}
			}
		}
	}
	room.LargestGiB = min(room.LargestGiB, room.TotalGiB)
	return room
}
