package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/volume"
)

// ControllerPublishVolume returns once Nova and Cinder both say that the volume is attached. It
// takes any access mode, so that ReadWriteMany volumes that exist already go on working.
func (s *Server) ControllerPublishVolume(
	ctx context.Context, req *csi.ControllerPublishVolumeRequest,
) (*csi.ControllerPublishVolumeResponse, error) {
	cloud, err := s.cloud(req.GetSecrets())
	if err := cmp.Or(checkID("volume ID", req.GetVolumeId()), checkID("node ID", req.GetNodeId()),
		checkCapabilities(req.GetVolumeCapability()), err); err != nil {
		return nil, err
	}
	serverID := canonical(req.GetNodeId())
	v, err := cloud.Attach(ctx, volume.AttachRequest{
		VolumeID: canonical(req.GetVolumeId()), ServerID: serverID, Shared: multiNode(req.GetVolumeCapability()),
	})
	if err != nil {
		return nil, toStatus(err)
	}
	attachment, _ := v.AttachmentTo(serverID)
	published := map[string]string{contract.DevicePath: attachment.Device}
	if volume.IsCopy(v) {
		published[contract.Copy] = contract.True
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: published}, nil
}

// ControllerUnpublishVolume returns once Nova and Cinder both say that the volume is off the
// node, or off every node if none is named.
func (s *Server) ControllerUnpublishVolume(
	ctx context.Context, req *csi.ControllerUnpublishVolumeRequest,
) (*csi.ControllerUnpublishVolumeResponse, error) {
	id := canonical(req.GetVolumeId())
	cloud, err := s.cloud(req.GetSecrets())
	if err == nil && req.GetNodeId() != "" {
		err = checkID("node ID", req.GetNodeId())
	}
	if err := cmp.Or(checkID("volume ID", id), err); err != nil {
		return nil, err
	}
	if err := s.goneUnlessElsewhere(cloud.Detach(ctx, id, canonical(req.GetNodeId())), cloud, id,
		readVolume(ctx, id)); err != nil {
		return nil, err
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

// ValidateVolumeCapabilities confirms the capabilities that are safe on this volume.
func (s *Server) ValidateVolumeCapabilities(
	ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest,
) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	capabilities := req.GetVolumeCapabilities()
	cloud, err := s.cloud(req.GetSecrets())
	if err := cmp.Or(checkID("volume ID", req.GetVolumeId()), checkCapabilities(capabilities...), err); err != nil {
		return nil, err
	}
	v, err := cloud.Volume(ctx, req.GetVolumeId())
	if err != nil {
		return nil, toStatus(err)
	}
	problem := unsafeSharing(capabilities, contract.IsSet(req.GetVolumeContext(), contract.ClusterFilesystem))
	if !v.Multiattach && slices.ContainsFunc(capabilities, multiNode) {
		problem = fmt.Sprintf("the volume's type %q is not a multiattach type", v.Type)
	}
	if problem != "" {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: problem}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeCapabilities: capabilities, VolumeContext: req.GetVolumeContext(),
	}}, nil
}
