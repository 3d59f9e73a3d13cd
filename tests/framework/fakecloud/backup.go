package fakecloud

import (
	"cmp"
	"slices"
)

// Backup is a Cinder backup.
type Backup struct {
	Stored
	VolumeID      string   `json:"volume_id"`
	SnapshotID    Nullable `json:"snapshot_id"`
	Zone          Nullable `json:"availability_zone"`
	Container     Nullable `json:"container"`
	ObjectCount   int      `json:"object_count"`
	Incremental   bool     `json:"is_incremental"`
	HasDependents bool     `json:"has_dependent_backups"`
	FailReason    Nullable `json:"fail_reason"`

	parent *Backup
	// hasData is false until the backup is stored, and again once Ceph has dropped its image.
	hasData bool
}

// RestoredData returns the ID of the backup whose data a restore of this one gives, or "" for none.
func (c *Cloud) RestoredData(backupID string) string {
	defer c.lock()()
	if holder := c.dataHolder(c.state.Backups.mustGet(backupID)); holder != nil {
		return holder.ID
	}
	return ""
}

func (c *Cloud) dataHolder(backup *Backup) *Backup {
	switch {
	case backup.hasData:
		return backup
	case c.options.Cinder.CephBackups && backup.SnapshotID != "":
		return c.sharedImageHolder(backup.VolumeID)
	}
	return nil
}

// sharedImageHolder is the backup whose data is in Ceph's image volume-ID.backup.base.
func (c *Cloud) sharedImageHolder(volumeID string) *Backup {
	return c.state.Backups.Find(func(b *Backup) bool {
		return b.VolumeID == volumeID && b.SnapshotID != "" && b.hasData
	})
}

// dropImage is the Ceph driver's delete. For a backup with no image of its own it takes the shared one.
func (c *Cloud) dropImage(backup *Backup) {
	if !c.options.Cinder.CephBackups || backup.hasData || backup.Container == "" {
		return
	}
	if holder := c.sharedImageHolder(backup.VolumeID); holder != nil {
		holder.hasData = false
	}
}

func (r *call) createBackup() (any, error) {
	wanted, volume, err := r.readCopy("backup",
		" snapshot_id incremental container"+r.allowedSince(43, "metadata")+r.allowedSince(51, "availability_zone"))
	if err != nil {
		return nil, err
	}
	source, err := r.backupSource(wanted, volume)
	if err = cmp.Or(err,
		r.checkCinderQuota(Backups, "BackupLimitExceeded", r.state.Backups.oneMore(r.who.projectID))); err != nil {
		return nil, err
	}
	backup := &Backup{
		Stored: wanted.Stored, VolumeID: volume.ID, SnapshotID: Nullable(wanted.SnapshotID), Zone: wanted.Zone,
		Incremental: wanted.Incremental,
	}
	if wanted.Incremental {
		earlier := r.state.Backups.Where(func(b *Backup) bool { return b.VolumeID == volume.ID })
		if len(earlier) == 0 {
			return nil, invalid("Invalid backup: No backups available to do an incremental backup.")
		}
		if backup.parent = earlier[len(earlier)-1]; backup.parent.Status != available {
			return nil, invalid("Invalid backup: The parent backup must be available for incremental backup.")
		}
	}
	r.state.Backups.add(r.now, backup.ID, backup.ProjectID, backup)
	if source == &volume.Stored {
		volume.previousStatus = volume.Status
	}
	r.setStored(source, "backing-up")
	zones := r.options.Cinder.BackupZones
	if slices.Contains(zones, volume.Zone) || len(zones) == 0 && volume.Zone != "az2" {
		r.after(r.options.Delays.Snapshot, func() {
			r.storeBackup(backup, source.ID)
			if r.setStored(source, available); source == &volume.Stored {
				volume.previousStatus = "backing-up"
				r.refreshVolume(volume)
			}
		})
	} else {
		// The scheduler restores the volume's status even if it was a snapshot's that changed.
		r.after(0, func() {
			r.failBackup(backup, "Service not found for creating backup.")
			status := volume.Status
			r.setStored(&volume.Stored, volume.previousStatus)
			volume.previousStatus = status
		})
	}
	return object{"backup": object{"id": backup.ID, "name": backup.Name, "links": []object{}}}, nil
}

func (r *call) storeBackup(backup *Backup, sourceID string) {
	ceph, hook := r.options.Cinder.CephBackups, r.options.Disks.Create
	backup.Container = "backups"
	switch {
	case ceph && backup.SnapshotID != "" && r.sharedImageHolder(backup.VolumeID) != nil:
		r.failBackup(backup, "[errno 17] RBD image already exists (error creating image)")
	case ceph && backup.SnapshotID == "" && backup.parent != nil && backup.parent.SnapshotID != "",
		r.endInError || hook != nil && hook(backup.ID, sourceID, backup.Size) != nil:
		r.dropImage(backup)
		r.failBackup(backup, "Backup driver failed to create backup.")
	case !ceph && backup.parent != nil && backup.parent.Size < backup.Size:
		r.failBackup(backup, "Volume size increased since the last backup. Do a full backup.")
	default:
		if backup.hasData = true; !ceph {
			backup.ObjectCount = 1
		}
		if backup.parent != nil {
			backup.parent.HasDependents = true
		}
		r.setStored(&backup.Stored, available)
	}
}

func (r *call) failBackup(backup *Backup, reason string) {
	backup.FailReason = Nullable(reason)
	r.setStored(&backup.Stored, failed)
	r.addMessage(&backup.Stored, "create backup:"+reason)
}

func (r *call) backupSource(wanted *copyRequest, volume *Volume) (*Stored, error) {
	if wanted.SnapshotID == "" {
		if volume.Status != available && (volume.Status != inUse || !wanted.Force) {
			return nil, invalid("Invalid volume: Volume to be backed up must be available, "+
				"or in-use with the force flag, but the current status is \"%s\".", volume.Status)
		}
		return &volume.Stored, nil
	}
	snapshot, err := snapshots().find(r, wanted.SnapshotID)
	if err != nil {
		return nil, err
	}
	if snapshot.Status != available {
		return nil, invalid("Invalid snapshot: Snapshot to be backed up must be available, "+
			"but the current status is \"%s\".", snapshot.Status)
	}
	return &snapshot.Stored, nil
}

func (r *call) deleteBackup(backup *Backup) error {
	if backup.Status != available && backup.Status != failed {
		return invalid("Invalid backup: Backup status must be available or error")
	}
	// A failed child counts here, though has_dependent_backups leaves it out.
	if r.state.Backups.Find(func(b *Backup) bool { return b.parent == backup }) != nil {
		return invalid("Invalid backup: Incremental backups exist for this backup.")
	}
	backups().finishDelete(r, &backup.Stored, r.options.Delays.Snapshot)
	r.after(r.options.Delays.Snapshot, func() {
		r.dropImage(backup)
		if parent := backup.parent; parent != nil {
			parent.HasDependents = r.state.Backups.Find(func(b *Backup) bool {
				return b.parent == parent && b.Status != failed
			}) != nil
		}
	})
	return nil
}
