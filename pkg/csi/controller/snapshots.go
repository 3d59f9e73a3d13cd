package controller

import (
	"cmp"
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack"
)

// CreateSnapshot starts a snapshot or a backup, and says whether it is ready yet.
func (s *Server) CreateSnapshot(
	ctx context.Context, req *csi.CreateSnapshotRequest,
) (*csi.CreateSnapshotResponse, error) {
	wanted, classErr := parseSnapshotClass(ctx, req.GetParameters())
	wanted.Name, wanted.VolumeID = req.GetName(), canonical(req.GetSourceVolumeId())
	if err := cmp.Or(checkName(wanted.Name), checkID("source volume ID", wanted.VolumeID), classErr); err != nil {
		return nil, err
	}
	cloud, err := s.cloudOf(ctx, req.GetSecrets(), volumeResource(wanted.VolumeID))
	if err != nil {
		return nil, err
	}
	snapshot, err := cloud.CreateSnapshot(ctx, wanted)
	if err != nil {
		return nil, toStatus(err)
	}
	return &csi.CreateSnapshotResponse{Snapshot: snapshotMessage(snapshot)}, nil
}

// DeleteSnapshot returns once the snapshot or backup is gone.
func (s *Server) DeleteSnapshot(
	ctx context.Context, req *csi.DeleteSnapshotRequest,
) (*csi.DeleteSnapshotResponse, error) {
	id := canonical(req.GetSnapshotId())
	if err := checkID("snapshot ID", id); err != nil {
		return nil, err
	}
	err := s.release(ctx, req.GetSecrets(), snapshotResource(id),
		func(c *cloud) error { return c.DeleteSnapshot(ctx, id) })
	if err != nil {
		return nil, err
	}
	return &csi.DeleteSnapshotResponse{}, nil
}

// GetSnapshot reads a snapshot or a backup.
func (s *Server) GetSnapshot(ctx context.Context, req *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	if err := checkID("snapshot ID", req.GetSnapshotId()); err != nil {
		return nil, err
	}
	snapshot, err := s.findSnapshot(ctx, req.GetSecrets(), req.GetSnapshotId())
	if err != nil {
		return nil, err
	}
	return &csi.GetSnapshotResponse{Snapshot: snapshotMessage(snapshot)}, nil
}

func (s *Server) findSnapshot(ctx context.Context, secrets map[string]string, id string) (volume.Snapshot, error) {
	cloud, err := s.cloudOf(ctx, secrets, snapshotResource(id))
	if err != nil {
		return volume.Snapshot{}, err
	}
	snapshot, err := cloud.Snapshot(ctx, id)
	return snapshot, toStatus(err)
}

// ListSnapshots lists Cinder's snapshots, of every cloud unless the secrets name one. A backup is
// found by its ID only.
func (s *Server) ListSnapshots(ctx context.Context, req *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	chosen, err := s.chosenCloud(req.GetSecrets())
	clouds := s.clouds
	if chosen != nil {
		clouds = []*cloud{chosen}
	}
	id, volumeID := req.GetSnapshotId(), canonical(req.GetSourceVolumeId())
	reply := &csi.ListSnapshotsResponse{}
	var snapshots []volume.Snapshot
	switch {
	case err != nil:
		return nil, err
	case !plausibleID(id) || !plausibleID(volumeID):
	case id != "":
		snapshot, err := s.findSnapshot(ctx, req.GetSecrets(), id)
		if ignoreNotFound(err) != nil {
			return nil, err
		}
		if err == nil && (volumeID == "" || volumeID == snapshot.VolumeID) {
			snapshots = append(snapshots, snapshot)
		}
	default:
		read := func(c *cloud, ctx context.Context, marker string, limit int) (openstack.Page[volume.Snapshot], error) {
			return c.Snapshots(ctx, volumeID, marker, limit)
		}
		snapshots, reply.NextToken, err = readPage(ctx, clouds, read, req.GetStartingToken(), req.GetMaxEntries())
		if err != nil {
			return nil, err
		}
	}
	for _, snapshot := range snapshots {
		reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: snapshotMessage(snapshot)})
	}
	return reply, nil
}

func snapshotMessage(snapshot volume.Snapshot) *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId:     snapshot.ID,
		SourceVolumeId: snapshot.VolumeID,
		SizeBytes:      snapshot.SizeGiB * gib,
		CreationTime:   timestamppb.New(snapshot.Taken),
		ReadyToUse:     snapshot.Ready(),
	}
}
