package node

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/host"
)

// publication is one pod's view of a volume.
type publication struct {
	use
	staging, target string
	forReading      bool
}

// NodePublishVolume shows a staged filesystem, or the raw disk, at the target path.
func (s *Server) NodePublishVolume(
	ctx context.Context, request *csi.NodePublishVolumeRequest,
) (*csi.NodePublishVolumeResponse, error) {
	u, err := parseUse(request)
	if err != nil {
		return nil, err
	}
	p := publication{use: u, forReading: request.GetReadonly() || u.readOnly()}
	if p.target, err = cleanPath("target path", request.GetTargetPath()); err != nil {
		return nil, err
	}
	if request.GetStagingTargetPath() == "" {
		return nil, refuse("the staging target path is required")
	}
	if p.staging, err = cleanPath("staging target path", request.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	if err := s.alone(u.volumeID, func() error { return s.publish(ctx, p) }); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

// NodeUnpublishVolume unmounts the target path and removes it.
func (s *Server) NodeUnpublishVolume(
	_ context.Context, request *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := s.release(request.GetVolumeId(), "target path", request.GetTargetPath()); err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (s *Server) publish(ctx context.Context, p publication) error {
	_, published, err := s.machine.MountAt(p.target)
	if err != nil {
		return err
	}
	if published {
		return s.finishPublishing(ctx, p)
	}
	if err := s.bind(ctx, p); err != nil {
		return err
	}
	s.writable.Delete(p.target)
	if err := s.finishPublishing(ctx, p); err != nil {
		return errors.Join(err, s.machine.Release(p.target))
	}
	return nil
}

func (s *Server) bind(ctx context.Context, p publication) error {
	disk, err := s.source(ctx, p)
	if err != nil {
		return err
	}
	if p.mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER {
		if err := s.checkSoleUser(disk, p.staging); err != nil {
			return err
		}
	}
	if p.block {
		return s.machine.BindDisk(ctx, disk, p.target)
	}
	return s.machine.BindFolder(ctx, p.staging, p.target)
}

// source proves that what is about to be bound is the volume, and not, say, an empty folder
// on the node's root disk.
func (s *Server) source(ctx context.Context, p publication) (host.Disk, error) {
	if p.block {
		disk, err := s.find(ctx, p.use)
		if err != nil {
			return disk, err
		}
		return disk, s.checkUnused(p.volumeID, disk)
	}
	_, disk, err := s.mounted(p.volumeID, p.staging, codes.FailedPrecondition)
	return disk, err
}

// checkSoleUser enforces ReadWriteOncePod.
func (s *Server) checkSoleUser(disk host.Disk, staging string) error {
	mounts, err := s.machine.MountsOf(disk)
	if err != nil {
		return err
	}
	// The staging mount can show under several prefixes, through links and bound parents.
	ending := "/" + filepath.Base(staging)
	for _, mount := range mounts {
		if mount.Filesystem == "" || !strings.HasSuffix(mount.Path, ending) {
			return refuse("it allows a single writer, and is already published at %s", mount.Path)
		}
	}
	return nil
}

// finishPublishing checks a mounted target against the request and does what is left.
func (s *Server) finishPublishing(ctx context.Context, p publication) error {
	mount, disk, err := s.mounted(p.volumeID, p.target, codes.AlreadyExists)
	if err != nil {
		return err
	}
	_, promisedWritable := s.writable.Load(p.target)
	switch {
	case p.block != (mount.Filesystem == ""),
		p.forReading && promisedWritable,
		!p.forReading && mount.ReadOnly && !disk.ReadOnly:
		return status.Errorf(codes.AlreadyExists, "it is already published at %s in another way (read-only: %t)",
			p.target, mount.ReadOnly)
	case !p.forReading:
		s.writable.Store(p.target, struct{}{})
	case !mount.ReadOnly:
		// Also reached after a restart: the flag stayed in the old container's mount namespace.
		return s.machine.MakeReadOnly(ctx, p.target)
	}
	return nil
}
