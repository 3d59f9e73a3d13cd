package volume

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// startBackup backs up the volume itself, never a snapshot of it. When Cinder finds no service for
// the backup of a snapshot, it erases the volume's status; and see sharedImageOwner.
func (c *snapshotCreation) startBackup(ctx context.Context) (started bool, err error) {
	if err := c.removeAbandonedSnapshots(ctx); err != nil {
		return false, err
	}
	clones, err := c.cinder.VolumesNamed(ctx, c.req.Name)
	if err != nil {
		return false, err
	}
	backups, err := c.backupsOf(ctx, c.source.ID)
	if err != nil {
		return false, err
	}
	backup := cinder.NewBackup{
		Name: c.req.Name, Description: description, VolumeID: c.source.ID, Force: c.req.Force, Zone: c.req.Zone,
		Metadata: c.metadata(),
	}
	backup.Metadata["type"] = "backup"
	if _, atRisk := sharedImageOwner(backups); atRisk ||
		slices.ContainsFunc(clones, func(v cinder.Volume) bool { return c.isClone(v, c.req.Name, c.source.ID) }) {
		return true, c.backUpClone(ctx, backup)
	}

	// Cinder saves and restores the volume's status without a lock, which would undo an attach or detach.
	unlock, locked := c.running.Begin(volumeKey(c.source.ID))
	if !locked {
		c.op.awaiting = "another operation on volume " + c.source.ID + " to end"
		return false, nil
	}
	defer unlock()
	backup.Incremental = c.req.Incremental && extendsChain(backups, c.source.SizeGiB, c.req.FullEvery)
	return true, c.sendBackup(ctx, backup)
}

func (c *snapshotCreation) sendBackup(ctx context.Context, backup cinder.NewBackup) error {
	klog.FromContext(ctx).V(2).Info("Creating a backup",
		"name", backup.Name, "volume", backup.VolumeID, "incremental", backup.Incremental)
	return c.sendCreate(c.op.key, func() (string, error) { return c.cinder.CreateBackup(ctx, backup) })
}

// backUpClone makes a full backup under another volume's ID, out of reach of the original's backups.
func (c *snapshotCreation) backUpClone(ctx context.Context, backup cinder.NewBackup) error {
	clone, err := c.Create(ctx, CreateRequest{
		Name: c.req.Name, MinGiB: 1, SourceVolumeID: c.source.ID, Description: description + " for one backup",
		NodeEncryption: c.source.Metadata[contract.Encryption],
	})
	if err != nil {
		return fmt.Errorf("cloning volume %s, to protect an older backup on Ceph: %w", c.source.ID, err)
	}
	backup.VolumeID, backup.Description = clone.ID, fromClone+c.source.ID
	if err = c.sendBackup(ctx, backup); mayHaveWorked(err) {
		return err
	}
	if cleanup := c.remove(ctx, c.op, clone.ID); cleanup != nil {
		c.nameFree = false
		return fmt.Errorf("%s. Removing the temporary clone: %w", err.Error(), cleanup)
	}
	return err
}

func (s *Service) isClone(v cinder.Volume, backupName, originalID string) bool {
	return v.Name == backupName && v.SourceVolumeID == originalID && s.hasCluster(v.Metadata)
}

// backupsOf returns the newest first. Within one second, a full backup counts as the older.
func (s *Service) backupsOf(ctx context.Context, volumeID string) ([]Snapshot, error) {
	listed, err := s.cinder.BackupsOf(ctx, volumeID)
	backups := convert(listed, ofBackup)
	rank := map[bool]int{false: 1}
	slices.SortStableFunc(backups, func(a, b Snapshot) int {
		return cmp.Or(b.Taken.Compare(a.Taken), rank[a.incremental]-rank[b.incremental])
	})
	return backups, err
}

// extendsChain reports whether the next backup can be incremental. Cinder picks the parent itself:
// the newest backup, and before 2023.1 whatever its status.
func extendsChain(backups []Snapshot, sizeGiB int64, fullEvery int) bool {
	for i, b := range backups {
		mayBeParent := b.Taken.Equal(backups[0].Taken)
		// The chunked drivers fail an incremental backup of a volume that has grown.
		if mayBeParent && (b.status != cinder.Available || b.SizeGiB != sizeGiB || b.snapshotID != "") {
			return false
		}
		if fullEvery > 0 && i+1 >= fullEvery {
			return false
		}
		if !b.incremental {
			return true
		}
	}
	return false
}

// sharedImageOwner finds the backup, among one volume's, whose data others can destroy.
//
// Cinder's Ceph driver stores every backup that is made from a snapshot in one image per volume, so
// only the newest sound one has its data. Whenever the driver deletes or rolls back a backup that has
// no image of its own, it removes that one. Earlier releases and cloud-provider-openstack made such
// backups. Ceph is the driver that names a container and counts no objects. tests/lab/ceph shows all this.
func sharedImageOwner(backups []Snapshot) (owner Snapshot, found bool) {
	for _, b := range backups {
		if b.objects > 0 {
			return Snapshot{}, false
		}
		if !found && b.snapshotID != "" && b.container != "" && b.Ready() {
			owner, found = b, true
		}
	}
	return owner, found
}

// otherImageOwner returns the backup whose data lies where Ceph would look for this one's.
func (s *Service) otherImageOwner(ctx context.Context, backup Snapshot) (Snapshot, bool, error) {
	if !backup.backup || backup.objects > 0 || backup.snapshotID == "" && backup.Ready() {
		return Snapshot{}, false, nil
	}
	backups, err := s.backupsOf(ctx, cmp.Or(backup.cloneID, backup.VolumeID))
	owner, found := sharedImageOwner(backups)
	return owner, found && owner.ID != backup.ID, err
}

func (s *Service) checkDeletable(ctx context.Context, backup Snapshot) error {
	if backup.hasDependents {
		return fail(Blocked, "later incremental backups of volume %s build on %s, which goes once they are deleted",
			backup.VolumeID, backup)
	}
	owner, found, err := s.otherImageOwner(ctx, backup)
	// An owner that is to be deleted may in turn be waiting for this backup, its incremental child.
	if err != nil || !found || s.unwanted.get(owner.ID) {
		return err
	}
	return fail(Blocked, "deleting %s would make Cinder's Ceph driver destroy the data of %s (%s), "+
		"so it goes once that one is deleted", backup, owner, owner.name)
}

func (s *Service) checkRestorable(ctx context.Context, snapshot Snapshot) error {
	if snapshot.status != cinder.Available {
		return fail(Blocked, "%s has status %s and cannot be restored: name another in the claim's dataSource",
			snapshot, snapshot.status)
	}
	owner, found, err := s.otherImageOwner(ctx, snapshot)
	if err != nil || !found {
		return err
	}
	return fail(Blocked, "%s has lost its data: Cinder's Ceph driver would restore that of the later %s (%s). "+
		"Restore that one, or another", snapshot, owner, owner.name)
}

// removeAbandonedSnapshots deletes a temporary snapshot whose backup an earlier driver never started.
func (c *snapshotCreation) removeAbandonedSnapshots(ctx context.Context) error {
	named, err := c.snapshotsNamed(ctx, c.req.Name, false)
	return cmp.Or(err, c.discardDuplicates(ctx, slices.DeleteFunc(named, func(s Snapshot) bool {
		return s.VolumeID != c.source.ID || !c.ownsSnapshot(s)
	})))
}

// removeTemporary deletes the clone, or an earlier driver's snapshot, that a backup was made from.
func (s *Service) removeTemporary(ctx context.Context, op *operation, backup Snapshot) error {
	if backup.cloneID != "" {
		clone, err := s.cinder.Volume(ctx, backup.cloneID)
		if err == nil && s.isClone(clone, backup.name, backup.VolumeID) {
			err = s.remove(ctx, op, clone.ID)
		}
		return openstack.IgnoreNotFound(err)
	}
	if !s.ownsSnapshot(backup) || backup.snapshotID == "" {
		return nil
	}
	temporary, err := s.reread(ctx, Snapshot{ID: backup.snapshotID})
	if err != nil || temporary.name != backup.name || temporary.description != description {
		return openstack.IgnoreNotFound(err)
	}
	if backup.failed() && temporary.status == cinder.BackingUp {
		// Cinder's scheduler does not release the snapshot when it finds no backup service.
		return fail(Blocked, "%s failed and left its temporary %s in status %s: %s. %s",
			backup, temporary, temporary.status, resetRemedy(temporary.kind(), temporary.ID),
			s.snapshotReason(ctx, backup))
	}
	return s.removeSnapshot(ctx, op, temporary)
}
