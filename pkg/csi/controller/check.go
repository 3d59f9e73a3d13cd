package controller

import (
	"context"
	"errors"

	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/volume"
)

// CheckStorageClass says why a class with these parameters could make no volume now. It writes nothing.
func CheckStorageClass(ctx context.Context, cloud *volume.Service, parameters map[string]string) error {
	class, err := parseStorageClass(ctx, parameters)
	if err != nil {
		return errors.New(status.Convert(err).Message())
	}
	return cloud.Check(ctx, volume.CreateRequest{Type: class.volumeType, Zone: class.zone})
}
