package node

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/pkg/csi/host"
)

type problem = csi.VolumeHealth_VolumeHealthEntry

// NodeGetVolumeHealth reports what keeps pods on this node from using the volume.
func (s *Server) NodeGetVolumeHealth(
	_ context.Context, request *csi.NodeGetVolumeHealthRequest,
) (*csi.NodeGetVolumeHealthResponse, error) {
	volumeID := request.GetVolumeId()
	if err := checkVolumeID(volumeID); err != nil {
		return nil, err
	}
	found, err := s.diagnose(volumeID, request.GetVolumePublishPath(), request.GetStagingTargetPath())
	if err != nil {
		return nil, withVolumeID(volumeID, err)
	}
	health := &csi.VolumeHealth{VolumeId: volumeID}
	if found != nil {
		health.HealthStatuses = []*problem{found}
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}

// diagnose looks at the first of the paths that is mounted, or else for the disk itself.
func (s *Server) diagnose(volumeID string, paths ...string) (*problem, error) {
	for _, path := range paths {
		if path == "" {
			continue
		}
		path, err := cleanPath("path", path)
		if err != nil {
			return nil, err
		}
		mount, found, err := s.machine.MountAt(path)
		if err != nil {
			return nil, err
		}
		if found {
			return s.diagnoseMount(volumeID, mount)
		}
	}
	disks, err := s.machine.Disks()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(disks, func(d host.Disk) bool {
		return d.State == host.Running && (d.Holds(volumeID) || s.trusts(d))
	}) {
		return nil, nil
	}
	return inaccessible(diskMissing, "No working disk on this node has the volume's serial. "+
		"Check its attachment with `openstack volume show`."), nil
}

func (s *Server) diagnoseMount(volumeID string, mount host.Mount) (*problem, error) {
	_, fault, err := s.diskBehind(volumeID, mount)
	switch {
	case err != nil:
		return nil, err
	case fault != nil:
		return inaccessible(fault.reason, fault.message), nil
	case mount.Filesystem == "":
		return nil, nil
	}
	if _, _, err := s.machine.Usage(mount.Path); err != nil {
		return inaccessible("FilesystemFailed", err.Error()), nil
	}
	if mount.WritesStopped {
		return &problem{
			Status: csi.VolumeHealthErrorType_DEGRADED, Reason: "FilesystemReadOnly",
			Message: "The filesystem has stopped taking writes; the node's kernel log says why.",
		}, nil
	}
	return nil, nil
}

func inaccessible(reason, message string) *problem {
	return &problem{Status: csi.VolumeHealthErrorType_INACCESSIBLE, Reason: reason, Message: message}
}
