package volume

import (
	"context"
	"fmt"
)

// Check says why no volume of the request's type and zone could be created now. It writes nothing.
func (s *Service) Check(ctx context.Context, req CreateRequest) error {
	if _, err := s.candidateZones(ctx, req, catalogMaxAge); err != nil {
		return err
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
