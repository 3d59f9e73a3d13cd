package fakecloud

import (
	"cmp"
	"net/http"
	"slices"
)

// Snapshot is a Cinder snapshot.
type Snapshot struct {
	Stored
	VolumeID string `json:"volume_id"`
}

type copyRequest struct {
	Stored
	VolumeID    string   `json:"volume_id"`
	SnapshotID  string   `json:"snapshot_id"`
	Zone        Nullable `json:"availability_zone"`
	Force       bool     `json:"force"`
	Incremental bool     `json:"incremental"`
}

func snapshots() cinderKind[Snapshot] {
	return cinderKind[Snapshot]{"snapshot", "Snapshot", func(s *State) *Table[Snapshot] { return &s.Snapshots }}
}

func backups() cinderKind[Backup] {
	return cinderKind[Backup]{"backup", "Backup", func(s *State) *Table[Backup] { return &s.Backups }}
}

func snapshotRoutes() []route {
	return slices.Concat(snapshots().routes(), backups().routes(), []route{
		on("POST snapshots", http.StatusAccepted, (*call).createSnapshot),
		on("DELETE snapshots/*", http.StatusAccepted, snapshots().with((*call).deleteSnapshot)),
		on("POST backups", http.StatusAccepted, (*call).createBackup),
		on("DELETE backups/*", http.StatusAccepted, backups().with((*call).deleteBackup)),
	})
}

// readCopy reads the request for a snapshot or a backup, and finds its volume.
func (r *call) readCopy(key, allowed string) (*copyRequest, *Volume, error) {
	wanted := &copyRequest{Stored: r.newStored(r.who.projectID)}
	if _, err := r.decode(key, wanted, "name description volume_id force"+allowed); err != nil {
		return nil, nil, err
	}
	if wanted.Metadata == nil {
		wanted.Metadata = map[string]string{}
	}
	volume, err := volumes().find(r, wanted.VolumeID)
	if err != nil {
		return nil, nil, err
	}
	wanted.Size = volume.Size
	return wanted, volume, checkMetadata(wanted.Metadata)
}

func (r *call) createSnapshot() (any, error) {
	wanted, volume, err := r.readCopy("snapshot", " metadata")
	if err != nil {
		return nil, err
	}
	if volume.Status != available && (volume.Status != inUse || !wanted.Force && !r.since(66)) {
		return nil, invalid("Invalid volume: Volume %s status must be available, but current status is: %s.",
			volume.ID, volume.Status)
	}
	if err := cmp.Or(r.checkGigabytes(volume.Size), r.checkCinderQuota(Snapshots, "SnapshotLimitExceeded",
		r.state.Snapshots.oneMore(r.who.projectID))); err != nil {
		return nil, err
	}
	snapshot := r.state.Snapshots.add(r.now, wanted.ID, wanted.ProjectID, &Snapshot{wanted.Stored, volume.ID})
	r.finishCreate(&snapshot.Stored, volume.ID, r.options.Delays.Snapshot, "create snapshot:Snapshot failed to create.")
	return object{"snapshot": snapshot}, nil
}

func (r *call) deleteSnapshot(snapshot *Snapshot) error {
	if snapshot.Status != available && snapshot.Status != failed {
		return invalid("Invalid snapshot: Snapshot status must be available or error and must not be part of a group.")
	}
	if r.options.DependentClones &&
		r.state.Volumes.Find(func(v *Volume) bool { return string(v.SnapshotID) == snapshot.ID }) != nil {
		r.setStored(&snapshot.Stored, deleting)
		r.after(r.options.Delays.Snapshot, func() {
			r.setStored(&snapshot.Stored, available)
			r.addMessage(&snapshot.Stored, "delete snapshot:Snapshot is busy.")
		})
		return nil
	}
	snapshots().finishDelete(r, &snapshot.Stored, r.options.Delays.Snapshot)
	return nil
}
