package controller

import (
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// ControllerGetVolumeHealth reports what the volume's status says about it.
func (s *Server) ControllerGetVolumeHealth(
	ctx context.Context, req *csi.ControllerGetVolumeHealthRequest,
) (*csi.ControllerGetVolumeHealthResponse, error) {
	v, err := s.findVolume(ctx, nil, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: healthOf(v)}, nil
}

// ControllerListVolumeHealth lists the volumes that have a problem. A page may be empty and still have a next.
func (s *Server) ControllerListVolumeHealth(
	ctx context.Context, req *csi.ControllerListVolumeHealthRequest,
) (*csi.ControllerListVolumeHealthResponse, error) {
	volumes, next, err := readPage(ctx, s.clouds, (*cloud).Volumes, req.GetStartingToken(), req.GetMaxEntries())
	if err != nil {
		return nil, err
	}
	reply := &csi.ControllerListVolumeHealthResponse{NextToken: next}
	for _, v := range volumes {
		if health := healthOf(v); len(health.GetHealthStatuses()) > 0 {
			reply.Entries = append(reply.Entries, health)
		}
	}
	return reply, nil
}

func healthOf(v cinder.Volume) *csi.VolumeHealth {
	entry := &csi.VolumeHealth_VolumeHealthEntry{Message: "The volume has status " + string(v.Status) + " in Cinder."}
	switch {
	case v.Status == cinder.ErrorRestoring:
		entry.Status, entry.Reason = csi.VolumeHealthErrorType_DATA_LOSS, "RestoreFailed"
	case v.Status == cinder.ErrorDeleting:
		entry.Status, entry.Reason = csi.VolumeHealthErrorType_INACCESSIBLE, "DeleteFailed"
	case v.Status == cinder.Maintenance:
		entry.Status, entry.Reason = csi.VolumeHealthErrorType_DEGRADED, "Maintenance"
	case !strings.HasPrefix(string(v.Status), string(cinder.Error)):
		return &csi.VolumeHealth{VolumeId: v.ID}
	case len(v.Attachments) > 0:
		// A guest keeps its disk whatever Cinder's record says.
		entry.Status, entry.Reason = csi.VolumeHealthErrorType_DEGRADED, "VolumeError"
	default:
		entry.Status, entry.Reason = csi.VolumeHealthErrorType_INACCESSIBLE, "VolumeError"
	}
	return &csi.VolumeHealth{VolumeId: v.ID, HealthStatuses: []*csi.VolumeHealth_VolumeHealthEntry{entry}}
}
