package controller

import (
	"cmp"
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/moorline/moorline/pkg/csi/volume"
)

// CreateSnapshot starts a snapshot or a backup, and says whether it is ready yet.
func (s *Server) CreateSnapshot(
	ctx context.Context, req *csi.CreateSnapshotRequest,
) (*csi.CreateSnapshotResponse, error) {
	cloud, err := s.cloud(req.GetSecrets())
	wanted, classErr := parseSnapshotClass(ctx, req.GetParameters())
	if err := cmp.Or(checkName(req.GetName()), checkID("source volume ID", req.GetSourceVolumeId()), classErr,
		err); err != nil {
		return nil, err
	}
	wanted.Name, wanted.VolumeID = req.GetName(), canonical(req.GetSourceVolumeId())
	snapshot, err := cloud.TakeSnapshot(ctx, wanted)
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
	cloud, err := s.cloud(req.GetSecrets())
	if err := cmp.Or(checkID("snapshot ID", id), err); err != nil {
		return nil, err
	}
	err = s.goneUnlessElsewhere(cloud.DeleteSnapshot(ctx, id), cloud, id, func(other *volume.Service) error {
		_, err := other.Snapshot(ctx, id)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &csi.DeleteSnapshotResponse{}, nil
}

// GetSnapshot reads a snapshot or a backup.
func (s *Server) GetSnapshot(ctx context.Context, req *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	cloud, err := s.cloud(req.GetSecrets())
	if err := cmp.Or(checkID("snapshot ID", req.GetSnapshotId()), err); err != nil {
		return nil, err
	}
	snapshot, err := cloud.Snapshot(ctx, req.GetSnapshotId())
	if err != nil {
		return nil, toStatus(err)
	}
	return &csi.GetSnapshotResponse{Snapshot: snapshotMessage(snapshot)}, nil
}

// ListSnapshots lists Cinder's snapshots. A backup is found by its ID only.
func (s *Server) ListSnapshots(ctx context.Context, req *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	cloud, err := s.cloud(req.GetSecrets())
	id, volumeID := req.GetSnapshotId(), canonical(req.GetSourceVolumeId())
	reply := &csi.ListSnapshotsResponse{}
	switch {
	case err != nil:
		return nil, err
	case req.GetMaxEntries() < 0:
		return nil, invalid("max_entries is negative")
	case !plausibleID(req.GetStartingToken()):
		return nil, badToken(req.GetStartingToken())
	case !plausibleID(id) || !plausibleID(volumeID):
		return reply, nil
	case id != "":
		snapshot, err := cloud.Snapshot(ctx, id)
		if err != nil && volume.KindOf(err) != volume.NotFound {
			return nil, toStatus(err)
		}
		if err == nil && (volumeID == "" || volumeID == snapshot.VolumeID) {
			reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: snapshotMessage(snapshot)})
		}
		return reply, nil
	}
	page, err := cloud.Snapshots(ctx, volumeID, req.GetStartingToken(), int(req.GetMaxEntries()))
	if err != nil {
		return nil, toStatus(err)
	}
	reply.NextToken = page.Next
	for _, snapshot := range page.Items {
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
