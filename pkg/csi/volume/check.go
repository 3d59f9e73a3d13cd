package volume

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Check says why no volume of the request's type and zone could be created now. It writes nothing.
func (s *Service) Check(ctx context.Context, req CreateRequest) error {
	if _, err := s.candidateZones(ctx, req, catalogMaxAge); err != nil {
		return err
	}
	if req.Zone != "" {
		// A create leaves this to Cinder.
		zones, err := s.cinder.Zones(ctx)
		if err != nil {
			return err
		}
		if !slices.Contains(zones, req.Zone) {
			return fmt.Errorf("there is no volume zone %q; Cinder has %s", req.Zone, strings.Join(zones, ", "))
		}
	}
	volumeType, err := s.volumeType(ctx, req.Type, catalogMaxAge)
	if err != nil {
		return err
	}
	room, err := s.Capacity(ctx, req)
	if err == nil && room.LargestGiB == 0 {
		return fmt.Errorf("the project's quota, or that of the type %q, is used up", volumeType.Name)
	}
	return err
}
