package controller

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/volume"
)

// CreateVolume returns once the volume is available.
func (s *Server) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	wanted, class, err := s.parseCreate(ctx, req)
	if err != nil {
		return nil, err
	}
	where, err := s.placeNew(ctx, req, wanted)
	if err != nil {
		return nil, err
	}
	wanted.NodeZones = where.nodeZones()
	if wanted.Hints, err = s.schedulerHints(ctx, where.Service, req.GetParameters()); err != nil {
		return nil, err
	}
	v, err := where.Create(ctx, wanted)
	if err != nil {
		return nil, toStatus(err)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{
		VolumeId:           v.ID,
		CapacityBytes:      v.SizeGiB * gib,
		ContentSource:      req.GetVolumeContentSource(),
		VolumeContext:      volumeContext(class, wanted),
		AccessibleTopology: s.accessibleTopology(where, v.Zone),
	}}, nil
}

// parseCreate checks all of a request that needs no I/O.
func (s *Server) parseCreate(
	ctx context.Context, req *csi.CreateVolumeRequest,
) (wanted volume.CreateRequest, class storageClass, err error) {
	capabilities, source := req.GetVolumeCapabilities(), req.GetVolumeContentSource()
	class, classErr := parseStorageClass(ctx, req.GetParameters())
	attributes, attributesErr := parseAttributesClass(ctx, req.GetMutableParameters())
	least, most, sizeErr := sizeRange(req.GetCapacityRange())
	if err := cmp.Or(checkName(req.GetName()), checkCapabilities(capabilities...), classErr, attributesErr, sizeErr,
		checkSource(source)); err != nil {
		return wanted, class, err
	}
	if problem := unsafeSharing(capabilities, class.clusterFilesystem); problem != "" {
		return wanted, class, invalid("%s", problem)
	}
	// A copy brings its filesystem along, and a cluster filesystem is made by its operator.
	if err := checkFormattable(capabilities); err != nil && source == nil && !class.clusterFilesystem {
		return wanted, class, err
	}
	wanted = volume.CreateRequest{
		Name: req.GetName(), MinGiB: least, MaxGiB: most, Zone: class.zone,
		Type:      cmp.Or(attributes.volumeType, class.volumeType),
		Encrypted: class.encrypted, NodeEncryption: class.encryption,
		Multiattach: slices.ContainsFunc(capabilities, multiNodeWriter),
		Raw:         slices.ContainsFunc(capabilities, rawBlock),
		SnapshotID:  source.GetSnapshot().GetSnapshotId(), SourceVolumeID: source.GetVolume().GetVolumeId(),
	}
	known := namesIn(req.GetParameters(), req.GetName())
	if wanted.Description, err = expand(class.description, known); err != nil {
		return wanted, class, invalid("correct the StorageClass: its parameter description %v", err)
	}
	wanted.Metadata, err = expandMetadata(known, s.options.Metadata, class.appended, class.metadata,
		attributes.metadata)
	if err == nil {
		copySidecarMetadata(wanted.Metadata, req.GetParameters(), claimNameKey, claimNamespaceKey, volumeNameKey)
	}
	return wanted, class, err
}

// placeNew chooses the cloud by the Secret, or else the source, or else the topology.
func (s *Server) placeNew(
	ctx context.Context, req *csi.CreateVolumeRequest, wanted volume.CreateRequest,
) (_ placement, err error) {
	var chosen *cloud
	switch {
	case wanted.SnapshotID != "":
		chosen, err = s.cloudOf(ctx, req.GetSecrets(), snapshotResource(wanted.SnapshotID))
	case wanted.SourceVolumeID != "":
		chosen, err = s.cloudOf(ctx, req.GetSecrets(), volumeResource(wanted.SourceVolumeID))
	default:
		chosen, err = s.chosenCloud(req.GetSecrets())
	}
	if err != nil {
		return placement{}, err
	}
	requirement := req.GetAccessibilityRequirements()
	return s.place(chosen, slices.Concat(requirement.GetPreferred(), requirement.GetRequisite()))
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
		contract.Ephemeral:         class.encryption != "",
	} {
		if set {
			entries[key] = contract.True
		}
	}
	if class.encryption != "" {
		entries[contract.Encryption] = class.encryption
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
	if err := checkID("volume ID", id); err != nil {
		return nil, err
	}
	err := s.release(ctx, req.GetSecrets(), volumeResource(id), func(c *cloud) error { return c.Delete(ctx, id) })
	if err != nil {
		return nil, err
	}
	return &csi.DeleteVolumeResponse{}, nil
}

// ControllerExpandVolume returns once Cinder reports the new size.
func (s *Server) ControllerExpandVolume(
	ctx context.Context, req *csi.ControllerExpandVolumeRequest,
) (*csi.ControllerExpandVolumeResponse, error) {
	id := canonical(req.GetVolumeId())
	least, _, sizeErr := sizeRange(req.GetCapacityRange())
	if err := cmp.Or(checkID("volume ID", id), sizeErr); err != nil {
		return nil, err
	}
	if req.GetCapacityRange() == nil {
		return nil, invalid("the capacity range is missing")
	}
	cloud, err := s.cloudOf(ctx, req.GetSecrets(), volumeResource(id))
	if err != nil {
		return nil, err
	}
	v, err := cloud.Expand(ctx, id, least)
	if err != nil {
		return nil, toStatus(err)
	}
	// Also for a raw block volume: only the node can confirm that the guest sees the new size.
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: v.SizeGiB * gib, NodeExpansionRequired: true}, nil
}

// ControllerModifyVolume returns once the volume has the type and metadata of its VolumeAttributesClass.
func (s *Server) ControllerModifyVolume(
	ctx context.Context, req *csi.ControllerModifyVolumeRequest,
) (*csi.ControllerModifyVolumeResponse, error) {
	id := canonical(req.GetVolumeId())
	class, classErr := parseAttributesClass(ctx, req.GetMutableParameters())
	if err := cmp.Or(checkID("volume ID", id), classErr); err != nil {
		return nil, err
	}
	if class.volumeType == "" && len(class.metadata) == 0 {
		return nil, invalid(`the VolumeAttributesClass needs the parameter "type" or "metadata/KEY"`)
	}
	cloud, err := s.cloudOf(ctx, req.GetSecrets(), volumeResource(id))
	if err != nil {
		return nil, err
	}
	if len(class.metadata) > 0 {
		v, err := cloud.Volume(ctx, id)
		if err != nil {
			return nil, toStatus(err)
		}
		known := namesIn(v.Metadata, cmp.Or(v.Metadata[volumeNameKey], v.Name))
		if class.metadata, err = expandMetadata(known, class.metadata); err != nil {
			return nil, err
		}
	}
	if err := cloud.Modify(ctx, id, class.volumeType, class.metadata); err != nil {
		return nil, toStatus(err)
	}
	return &csi.ControllerModifyVolumeResponse{}, nil
}
