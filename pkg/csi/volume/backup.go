package volume

import (
	"context"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// startBackup copies a temporary snapshot, which leaves the volume free while the backup runs.
// It must wait for that snapshot: until then there is no backup, and so no ID to answer with.
func (t *taking) startBackup(ctx context.Context, key string) error {
	temporary, err := t.findOrStart(ctx, false, "")
	if err == nil {
		temporary, err = t.awaitIdle(ctx, t.op, temporary)
	}
	if err != nil {
		return err
	}
	if temporary.Ready() {
		err = t.sendBackup(ctx, key, temporary)
	} else {
		err = fail(Failed, "the backup's temporary %s has status %s. %s",
			temporary, temporary.status, t.snapshotReason(ctx, temporary))
	}
	if err == nil || t.creates.Get(key).OutcomeUnknown() {
		return err
	}
	if cleanup := t.removeSnapshot(ctx, t.op, temporary); cleanup != nil {
		return fmt.Errorf("%s. Removing the temporary snapshot: %w", err.Error(), cleanup)
	}
	t.clean = true
	return err
}

func (t *taking) sendBackup(ctx context.Context, key string, temporary Snapshot) (err error) {
	backup := cinder.NewBackup{
		Name: t.req.Name, Description: description, VolumeID: temporary.VolumeID, SnapshotID: temporary.ID,
		Zone: t.req.Zone, Metadata: t.marked(t.req.Metadata),
	}
	backup.Metadata["type"] = "backup"
	if t.req.Incremental {
		if backup.Incremental, err = t.hasParent(ctx, temporary); err != nil {
			return err
		}
	}
	klog.FromContext(ctx).V(2).Info("Creating a backup",
		"name", t.req.Name, "volume", t.req.VolumeID, "incremental", backup.Incremental)
	return t.sendCreate(key, func() (string, error) { return t.cinder.CreateBackup(ctx, backup) })
}

// hasParent reports whether the backup that Cinder would build on, the last before the snapshot, is sound.
func (t *taking) hasParent(ctx context.Context, temporary Snapshot) (bool, error) {
	backups, err := t.cinder.BackupsOf(ctx, temporary.VolumeID)
	var parent Snapshot
	for _, b := range convert(backups, ofBackup) {
		if !b.Taken.After(temporary.Taken) && !b.Taken.Before(parent.Taken) {
			parent = b
		}
	}
	return parent.status == cinder.Available, err
}

// removeTemporary deletes the snapshot that a backup of ours was made from.
func (s *Service) removeTemporary(ctx context.Context, op *operation, backup Snapshot) error {
	if !s.tookHere(backup) || backup.snapshotID == "" {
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
