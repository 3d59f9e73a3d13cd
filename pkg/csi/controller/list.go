package controller

import (
	"context"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// position is a place in the list of all clouds' volumes or snapshots. As a token it is "marker" in the
// default cloud and "marker:cloud" in the others, where the marker may be empty.
type position struct {
	marker, cloud string
}

func (p position) token() string {
	if p.cloud == "" {
		return p.marker
	}
	return p.marker + ":" + p.cloud
}

// parseToken returns the marker, and the clouds that are still to be read.
func parseToken(token string, clouds []*cloud) (marker string, rest []*cloud, err error) {
	marker, name, named := strings.Cut(token, ":")
	at := slices.IndexFunc(clouds, func(c *cloud) bool { return c.name == name || !named })
	if at < 0 || !plausibleID(marker) {
		return "", nil, badToken(token)
	}
	return marker, clouds[at:], nil
}

func badToken(token string) error {
	return status.Errorf(codes.Aborted, "the starting token %.80q is not one that this driver gave", token)
}

// pageReader reads one cloud's page.
type pageReader[T any] func(c *cloud, ctx context.Context, marker string, limit int) (openstack.Page[T], error)

// readPage reads at most limit items from token on, or all of them if limit is zero.
func readPage[T any](
	ctx context.Context, clouds []*cloud, read pageReader[T], token string, limit int32,
) (items []T, next string, err error) {
	if limit < 0 {
		return nil, "", invalid("max_entries is negative")
	}
	marker, clouds, err := parseToken(token, clouds)
	if err != nil {
		return nil, "", err
	}
	for {
		page, err := read(clouds[0], ctx, marker, int(limit))
		if err != nil {
			return nil, "", toStatus(err)
		}
		items = append(items, page.Items...)
		if marker = page.Next; marker == "" {
			clouds = clouds[1:]
		}
		if len(clouds) == 0 {
			return items, "", nil
		}
		if limit > 0 && len(items) > 0 {
			return items, position{marker: marker, cloud: clouds[0].name}.token(), nil
		}
	}
}

// ListVolumes lists every volume of every cloud with the nodes that it is attached to.
func (s *Server) ListVolumes(ctx context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, next, err := readPage(ctx, s.clouds, (*cloud).Volumes, req.GetStartingToken(), req.GetMaxEntries())
	if err != nil {
		return nil, err
	}
	reply := &csi.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{
			Volume: &csi.Volume{VolumeId: v.ID, CapacityBytes: v.SizeGiB * gib},
			Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: v.Servers()},
		})
	}
	return reply, nil
}

// ControllerGetVolume reads a volume from whichever cloud has it.
func (s *Server) ControllerGetVolume(
	ctx context.Context, req *csi.ControllerGetVolumeRequest,
) (*csi.ControllerGetVolumeResponse, error) {
	v, err := s.findVolume(ctx, nil, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeResponse{
		Volume: &csi.Volume{VolumeId: v.ID, CapacityBytes: v.SizeGiB * gib},
		Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: v.Servers()},
	}, nil
}

func (s *Server) findVolume(ctx context.Context, secrets map[string]string, id string) (cinder.Volume, error) {
	if err := checkID("volume ID", id); err != nil {
		return cinder.Volume{}, err
	}
	cloud, err := s.cloudOf(ctx, secrets, volumeResource(id))
	if err != nil {
		return cinder.Volume{}, err
	}
	v, err := cloud.Volume(ctx, id)
	return v, toStatus(err)
}
