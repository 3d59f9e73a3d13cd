package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// ControllerPublishVolume returns once Nova and Cinder both say that the volume is attached. A
// ReadWriteMany volume with an ordinary filesystem still attaches, but to one node at a time.
func (s *Server) ControllerPublishVolume(
	ctx context.Context, req *csi.ControllerPublishVolumeRequest,
) (*csi.ControllerPublishVolumeResponse, error) {
	id, serverID, capability := canonical(req.GetVolumeId()), canonical(req.GetNodeId()), req.GetVolumeCapability()
	err := cmp.Or(checkID("volume ID", id), checkID("node ID", serverID), checkCapabilities(capability))
	if err != nil {
		return nil, err
	}
	cloud, err := s.cloudOf(ctx, req.GetSecrets(), volumeResource(id))
	if err != nil {
		return nil, err
	}
	unsafe := unsafeToAttachTwice(capability, req.GetVolumeContext())
	v, err := cloud.Attach(ctx, volume.AttachRequest{
		VolumeID: id, ServerID: serverID, Shared: multiNode(capability) && unsafe == "", WhyExclusive: unsafe,
	})
	if err != nil {
		return nil, toStatus(err)
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: publishContext(v, serverID)}, nil
}

func publishContext(v cinder.Volume, serverID string) map[string]string {
	attachment, _ := v.AttachmentTo(serverID)
	entries := map[string]string{contract.DevicePath: attachment.Device, contract.AttachmentID: attachment.ID}
	for key, set := range map[string]bool{
		contract.Copy: volume.IsCopy(v), contract.Blank: volume.IsBlank(v, serverID), contract.Encrypted: v.Encrypted,
	} {
		if set {
			entries[key] = contract.True
		}
	}
	return entries
}

// ControllerUnpublishVolume returns once Nova and Cinder both say that the volume is off the
// node, or off every node if none is named.
func (s *Server) ControllerUnpublishVolume(
	ctx context.Context, req *csi.ControllerUnpublishVolumeRequest,
) (*csi.ControllerUnpublishVolumeResponse, error) {
	id, serverID := canonical(req.GetVolumeId()), canonical(req.GetNodeId())
	err := checkID("volume ID", id)
	if err == nil && serverID != "" {
		err = checkID("node ID", serverID)
	}
	if err != nil {
		return nil, err
	}
	err = s.release(ctx, req.GetSecrets(), volumeResource(id),
		func(c *cloud) error { return c.Detach(ctx, id, serverID) })
	if err != nil {
		return nil, err
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

// ValidateVolumeCapabilities confirms the capabilities that are safe on this volume.
func (s *Server) ValidateVolumeCapabilities(
	ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest,
) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	capabilities := req.GetVolumeCapabilities()
	if err := checkCapabilities(capabilities...); err != nil {
		return nil, err
	}
	v, err := s.findVolume(ctx, req.GetSecrets(), req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	var problem string
	for _, capability := range capabilities {
		problem = cmp.Or(problem, unsafeToAttachTwice(capability, req.GetVolumeContext()))
	}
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
