package node

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/host"
)

// NodeGetVolumeStats reports how full a filesystem is, or how large a raw disk is.
func (s *Server) NodeGetVolumeStats(
	_ context.Context, request *csi.NodeGetVolumeStatsRequest,
) (*csi.NodeGetVolumeStatsResponse, error) {
	volumeID := request.GetVolumeId()
	path, err := volumePath(volumeID, request.GetVolumePath())
	if err != nil {
		return nil, err
	}
	mount, disk, err := s.mounted(volumeID, path, codes.NotFound)
	if err != nil {
		return nil, withVolumeID(volumeID, err)
	}
	if mount.Filesystem == "" {
		return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
			usage(csi.VolumeUsage_BYTES, host.Usage{Total: disk.Bytes}),
		}}, nil
	}
	space, inodes, err := s.machine.Usage(path)
	if err != nil {
		return nil, withVolumeID(volumeID, err)
	}
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		usage(csi.VolumeUsage_BYTES, space), usage(csi.VolumeUsage_INODES, inodes),
	}}, nil
}

func usage(unit csi.VolumeUsage_Unit, count host.Usage) *csi.VolumeUsage {
	return &csi.VolumeUsage{Unit: unit, Total: count.Total, Available: count.Available, Used: count.Used}
}
