package controller

import (
	"context"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// position is a place in the list of all clouds' volumes. As a token it is "marker" in the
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

func (s *Server) parseToken(token string) (position, error) {
	if token == "" {
		return position{cloud: s.names[0]}, nil
	}
	marker, cloud, _ := strings.Cut(token, ":")
	if _, loaded := s.clouds[cloud]; !loaded || !plausibleID(marker) {
		return position{}, badToken(token)
	}
	return position{marker: marker, cloud: cloud}, nil
}

func badToken(token string) error {
	return status.Errorf(codes.Aborted, "the starting token %.80q is not one that this driver gave", token)
}

// volumePage reads at most limit volumes from token on, or all of them if limit is zero.
func (s *Server) volumePage(
	ctx context.Context, token string, limit int32,
) (volumes []cinder.Volume, next string, err error) {
	if limit < 0 {
		return nil, "", invalid("max_entries is negative")
	}
	at, err := s.parseToken(token)
	if err != nil {
		return nil, "", err
	}
	for {
		page, err := s.clouds[at.cloud].Volumes(ctx, at.marker, int(limit))
		if err != nil {
			return nil, "", toStatus(err)
		}
		volumes = append(volumes, page.Items...)
		if following := slices.Index(s.names, at.cloud) + 1; page.Next != "" {
			at.marker = page.Next
		} else if following < len(s.names) {
			at = position{cloud: s.names[following]}
		} else {
			return volumes, "", nil
		}
		if limit > 0 && len(volumes) > 0 {
			return volumes, at.token(), nil
		}
	}
}

// ListVolumes lists every volume of every cloud with the nodes that it is attached to.
func (s *Server) ListVolumes(ctx context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, next, err := s.volumePage(ctx, req.GetStartingToken(), req.GetMaxEntries())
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
	v, err := s.findVolume(ctx, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeResponse{
		Volume: &csi.Volume{VolumeId: v.ID, CapacityBytes: v.SizeGiB * gib},
		Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: v.Servers()},
	}, nil
}

// findVolume says NotFound only if every cloud has said so.
func (s *Server) findVolume(ctx context.Context, id string) (cinder.Volume, error) {
	if err := checkID("volume ID", id); err != nil {
		return cinder.Volume{}, err
	}
	var failure error
	for _, name := range s.names {
		v, err := s.clouds[name].Volume(ctx, id)
		if err == nil {
			return v, nil
		}
		if failure == nil || volume.KindOf(err) != volume.NotFound {
			failure = err
		}
	}
	return cinder.Volume{}, toStatus(failure)
}
