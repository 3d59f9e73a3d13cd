package controller

import (
	"cmp"
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/volume"
)

// CreateVolume returns once the volume is available.
func (s *Server) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	wanted, class, err := s.describe(ctx, req)
	if err != nil {
		return nil, err
	}
	cloud, err := s.cloud(req.GetSecrets())
	if err != nil {
		return nil, err
	}
	if wanted.Hints, err = s.schedulerHints(ctx, cloud, req.GetParameters()); err != nil {
		return nil, err
	}
	v, err := cloud.Create(ctx, wanted)
	if err != nil {
		return nil, toStatus(err)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{
		VolumeId:           v.ID,
		CapacityBytes:      v.SizeGiB * gib,
		ContentSource:      req.GetVolumeContentSource(),
		VolumeContext:      volumeContext(class, wanted),
		AccessibleTopology: s.accessibleTopology(ctx, cloud, v.Zone, req.GetAccessibilityRequirements()),
	}}, nil
}

// describe checks all of a request that needs no I/O.
func (s *Server) describe(
	ctx context.Context, req *csi.CreateVolumeRequest,
) (volume.CreateRequest, storageClass, error) {
	class, classErr := parseStorageClass(ctx, req.GetParameters())
	attributes, attributesErr := parseAttributesClass(req.GetMutableParameters())
	least, most, sizeErr := sizeRange(req.GetCapacityRange())
	source := req.GetVolumeContentSource()
	err := cmp.Or(checkName(req.GetName()), checkCapabilities(req.GetVolumeCapabilities()...), classErr, attributesErr,
		sizeErr, checkSource(source))
	if problem := unsafeSharing(req.GetVolumeCapabilities(), class.clusterFilesystem); err == nil && problem != "" {
		err = invalid("%s", problem)
	}
	return volume.CreateRequest{
		Name: req.GetName(), MinGiB: least, MaxGiB: most,
		Type: cmp.Or(attributes.volumeType, class.volumeType),
		Zone: class.zone, NodeZones: s.nodeZones(req.GetAccessibilityRequirements()),
		SnapshotID: source.GetSnapshot().GetSnapshotId(), SourceVolumeID: source.GetVolume().GetVolumeId(),
		Metadata: class.metadata,
	}, class, err
}

func checkSource(source *csi.VolumeContentSource) error {
	switch {
	case source == nil:
		return nil
	case source.GetSnapshot() != nil:
		return checkID("source snapshot ID", source.GetSnapshot().GetSnapshotId())
	case source.GetVolume() != nil:
		return checkID("source volume ID", source.GetVolume().GetVolumeId())
	default:
		return invalid("the content source must be a snapshot or a volume")
	}
}

// volumeContext comes from the request alone, so a retry gives the same one.
func volumeContext(class storageClass, wanted volume.CreateRequest) map[string]string {
	entries := map[string]string{}
	for key, set := range map[string]bool{
		contract.ResizeRequired:    wanted.SnapshotID != "" || wanted.SourceVolumeID != "",
		contract.FormatBlankCopy:   class.formatBlankCopy,
		contract.ClusterFilesystem: class.clusterFilesystem,
	} {
		if set {
			entries[key] = contract.True
		}
	}
	if class.mkfsOptions != "" {
		entries[contract.MkfsOptions] = class.mkfsOptions
	}
	for _, annotation := range hintAnnotations(&wanted.Hints) {
		if len(*annotation.ids) > 0 {
			entries[annotation.name] = strings.Join(*annotation.ids, ",")
		}
	}
	return entries
}

// DeleteVolume returns once the volume is gone.
func (s *Server) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	id := canonical(req.GetVolumeId())
	cloud, err := s.cloud(req.GetSecrets())
	if err := cmp.Or(checkID("volume ID", id), err); err != nil {
		return nil, err
	}
	if err := s.goneUnlessElsewhere(cloud.Delete(ctx, id), cloud, id, readVolume(ctx, id)); err != nil {
		return nil, err
	}
	return &csi.DeleteVolumeResponse{}, nil
}

func readVolume(ctx context.Context, id string) func(*volume.Service) error {
	return func(cloud *volume.Service) error {
		_, err := cloud.Volume(ctx, id)
		return err
	}
}

// ControllerExpandVolume returns once Cinder reports the new size.
func (s *Server) ControllerExpandVolume(
	ctx context.Context, req *csi.ControllerExpandVolumeRequest,
) (*csi.ControllerExpandVolumeResponse, error) {
	cloud, err := s.cloud(req.GetSecrets())
	least, _, sizeErr := sizeRange(req.GetCapacityRange())
	if err := cmp.Or(checkID("volume ID", req.GetVolumeId()), sizeErr, err); err != nil {
		return nil, err
	}
	if req.GetCapacityRange() == nil {
		return nil, invalid("the capacity range is missing")
	}
	v, err := cloud.Expand(ctx, canonical(req.GetVolumeId()), least)
	if err != nil {
		return nil, toStatus(err)
	}
	// Also for a raw block volume: only the node can confirm that the guest sees the new size.
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: v.SizeGiB * gib, NodeExpansionRequired: true}, nil
}

// ControllerModifyVolume returns once the volume has the type of its VolumeAttributesClass.
func (s *Server) ControllerModifyVolume(
	ctx context.Context, req *csi.ControllerModifyVolumeRequest,
) (*csi.ControllerModifyVolumeResponse, error) {
	cloud, err := s.cloud(req.GetSecrets())
	class, classErr := parseAttributesClass(req.GetMutableParameters())
	if err := cmp.Or(checkID("volume ID", req.GetVolumeId()), classErr, err); err != nil {
		return nil, err
	}
	if class.volumeType == "" {
		return nil, invalid(`the VolumeAttributesClass needs the parameter "type"`)
	}
	if err := cloud.Retype(ctx, canonical(req.GetVolumeId()), class.volumeType); err != nil {
		return nil, toStatus(err)
	}
	return &csi.ControllerModifyVolumeResponse{}, nil
}
