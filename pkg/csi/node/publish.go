package node

import (
	"cmp"
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/host"
)

// publication is a request to publish a volume for one pod.
type publication struct {
	volumeUse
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
	p := publication{volumeUse: u, forReading: request.GetReadonly() || u.readOnly()}
	if p.target, err = cleanPath("target path", request.GetTargetPath()); err != nil {
		return nil, err
	}
	if request.GetStagingTargetPath() == "" {
		return nil, refuse("the staging target path is required")
	}
	if p.staging, err = cleanPath("staging target path", request.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	if err := s.withVolumeLock(u.volumeID, func() error { return s.publish(ctx, p) }); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

// NodeUnpublishVolume unmounts the target path and removes it.
func (s *Server) NodeUnpublishVolume(
	_ context.Context, request *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	volumeID := request.GetVolumeId()
	path, err := cleanPath("target path", request.GetTargetPath())
	if err := cmp.Or(checkVolumeID(volumeID), err); err != nil {
		return nil, err
	}
	if err := s.withVolumeLock(volumeID, func() error { return s.release(volumeID, path) }); err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (s *Server) publish(ctx context.Context, p publication) error {
	if published, err := s.alreadyPublished(p); err != nil || published {
		return err
	}
	err := s.bind(ctx, p)
	if err == nil {
		_, _, err = s.mounted(p.volumeID, p.target, codes.Internal)
	}
	if err != nil {
		return errors.Join(err, s.release(p.volumeID, p.target))
	}
	if !p.forReading {
		s.writable.Store(p.target, struct{}{})
	}
	return nil
}

// alreadyPublished checks a mounted target against the request.
func (s *Server) alreadyPublished(p publication) (bool, error) {
	if mounted, err := s.stillMounted(p.volumeID, p.target); err != nil || !mounted {
		return false, err
	}
	mount, disk, err := s.mounted(p.volumeID, p.target, codes.AlreadyExists)
	if err != nil {
		return false, err
	}
	_, publishedWritable := s.writable.Load(p.target)
	switch {
	case p.block != (mount.Filesystem == ""):
		return false, mountedOtherwise(codes.AlreadyExists, mount, "in the other volumeMode")
	case p.forReading && publishedWritable:
		return false, mountedOtherwise(codes.AlreadyExists, mount, "writable, not read-only")
	case !p.forReading && mount.ReadOnly && !disk.ReadOnly:
		return false, mountedOtherwise(codes.AlreadyExists, mount, readOnlyNotWritable)
	case p.forReading && !mount.ReadOnly:
		// Older drivers left read-only targets writable on the node. Only a new mount changes that there.
		return false, s.machine.Release(p.target)
	case !p.forReading:
		s.writable.Store(p.target, struct{}{})
	}
	return true, nil
}

func (s *Server) bind(ctx context.Context, p publication) error {
	if p.block {
		return s.bindDisk(ctx, p)
	}
	// Without this check, an empty folder on the node's root disk could be bound.
	mount, disk, err := s.mounted(p.volumeID, p.staging, codes.FailedPrecondition)
	if err != nil {
		return err
	}
	err = cmp.Or(checkEncryption(p.volumeUse, mount, disk, codes.FailedPrecondition), s.checkSoleUser(p, disk))
	if err != nil {
		return err
	}
	return s.machine.BindFolder(p.staging, p.target, p.forReading)
}

func (s *Server) bindDisk(ctx context.Context, p publication) error {
	disk, held, err := s.find(ctx, p.volumeUse)
	if err != nil {
		return err
	}
	defer held.Close()
	if err := s.checkUnused(p.volumeID, disk); err != nil {
		return err
	}
	if p.encrypted {
		if disk, err = s.decrypted(p.volumeID, disk); err != nil {
			return err
		}
	}
	if err := s.checkSoleUser(p, disk); err != nil {
		return err
	}
	return s.machine.BindDisk(disk, p.target, p.forReading)
}

// checkSoleUser enforces ReadWriteOncePod.
func (s *Server) checkSoleUser(p publication, disk host.Disk) error {
	if p.mode != csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER {
		return nil
	}
	mounts, err := s.machine.MountsOf(disk)
	for _, mount := range mounts {
		if !isStagingMount(mount, p.staging) {
			return refuse("ReadWriteOncePod allows a single writer, and it is already published at %s. "+
				"Stop the pod whose UID is in that path", mount.Path)
		}
	}
	return err
}
