package volume

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// Snapshot is a Cinder snapshot or backup. Nothing in an ID tells the two apart.
type Snapshot struct {
	ID       string
	VolumeID string
	SizeGiB  int64
	// Taken is the moment that the data is from.
	Taken time.Time

	backup      bool
	created     time.Time
	name        string
	description string
	status      cinder.Status
	metadata    map[string]string

	// The rest is for backups.
	// snapshotID or cloneID is the temporary copy that the backup was made from.
	snapshotID, cloneID string
	container           string
	objects             int
	incremental         bool
	failReason          string
	hasDependents       bool
}

func ofSnapshot(s cinder.Snapshot) Snapshot {
	return Snapshot{
		ID: s.ID, VolumeID: s.VolumeID, SizeGiB: s.SizeGiB, Taken: s.CreatedAt.Time, created: s.CreatedAt.Time,
		name: s.Name, description: s.Description, status: s.Status, metadata: s.Metadata,
	}
}

func ofBackup(b cinder.Backup) Snapshot {
	taken := b.DataTime
	if taken.IsZero() {
		taken = b.CreatedAt
	}
	backup := Snapshot{
		ID: b.ID, VolumeID: b.VolumeID, SizeGiB: b.SizeGiB, Taken: taken.Time, created: b.CreatedAt.Time,
		backup: true, name: b.Name, description: b.Description, status: b.Status, metadata: b.Metadata,
		snapshotID: b.SnapshotID, failReason: b.FailReason, hasDependents: b.HasDependents,
		container: b.Container, objects: b.ObjectCount, incremental: b.Incremental,
	}
	if original, ok := strings.CutPrefix(b.Description, fromClone); ok {
		backup.VolumeID, backup.cloneID = original, b.VolumeID
	}
	return backup
}

// Ready reports whether all the data is there.
func (s Snapshot) Ready() bool {
	return s.status == cinder.Available || s.status == cinder.Restoring || s.status == cinder.BackingUp
}

func (s Snapshot) String() string { return s.kind() + " " + s.ID }

func (s Snapshot) kind() string {
	if s.backup {
		return "backup"
	}
	return "snapshot"
}

func (s Snapshot) working() bool {
	return s.status == cinder.Creating || s.status == cinder.Restoring || s.status == cinder.BackingUp
}

func (s Snapshot) failed() bool { return strings.HasPrefix(string(s.status), string(cinder.Error)) }

// Snapshot reads the snapshot or backup with this ID.
func (s *Service) Snapshot(ctx context.Context, id string) (Snapshot, error) {
	found, err := s.reread(ctx, Snapshot{ID: id})
	if openstack.IsNotFound(err) {
		found, err = s.reread(ctx, Snapshot{ID: id, backup: true})
	}
	if openstack.IsNotFound(err) {
		return found, fail(NotFound, "there is no snapshot or backup %s. %s", id, whyNotFound)
	}
	return found, err
}

func (s *Service) reread(ctx context.Context, known Snapshot) (Snapshot, error) {
	if known.backup {
		b, err := s.cinder.Backup(ctx, known.ID)
		return ofBackup(b), err
	}
	snapshot, err := s.cinder.Snapshot(ctx, known.ID)
	return ofSnapshot(snapshot), err
}

// awaitSnapshot waits until Cinder is neither writing nor reading the snapshot.
func (s *Service) awaitSnapshot(ctx context.Context, op *operation, snapshot Snapshot) (Snapshot, error) {
	for snapshot.working() {
		op.awaiting = fmt.Sprintf("%s to leave status %s", snapshot, snapshot.status)
		var err error
		if snapshot.backup {
			var b cinder.Backup
			b, err = s.backups.poll(ctx, op, snapshot.ID)
			snapshot = ofBackup(b)
		} else {
			var plain cinder.Snapshot
			plain, err = s.snapshots.poll(ctx, op, snapshot.ID)
			snapshot = ofSnapshot(plain)
		}
		if err != nil {
			return snapshot, err
		}
	}
	return snapshot, nil
}

func (s *Service) snapshotReason(ctx context.Context, snapshot Snapshot) string {
	if snapshot.failReason != "" {
		return fmt.Sprintf("Cinder's reason is %q", snapshot.failReason)
	}
	return s.reason(ctx, snapshot.ID)
}

// DeleteSnapshot returns once the snapshot or backup is gone. The error is NotFound if it was
// never there.
func (s *Service) DeleteSnapshot(ctx context.Context, id string) error {
	return exclusivelyDo(ctx, s, "snapshot "+id, func(ctx context.Context, op *operation) error {
		snapshot, err := s.Snapshot(ctx, id)
		if err == nil {
			s.unwanted.set(id, true)
			err = s.removeSnapshot(ctx, op, snapshot)
		} else if KindOf(err) == NotFound {
			snapshot = s.announced.find(func(announced Snapshot) bool { return announced.ID == id })
		}
		if err != nil && KindOf(err) != NotFound {
			return err
		}
		s.unwanted.delete(id)
		if snapshot.ID != "" {
			// Without the volume, only its key is left behind.
			source, _ := s.cinder.Volume(ctx, snapshot.VolumeID)
			s.forgetPending(ctx, source, snapshot)
		}
		return err
	})
}

func (s *Service) removeSnapshot(ctx context.Context, op *operation, snapshot Snapshot) error {
	snapshot, err := s.awaitSnapshot(ctx, op, snapshot)
	if err != nil {
		return openstack.IgnoreNotFound(err)
	}
	if snapshot.backup {
		// First, because only the backup leads to it.
		if err := s.removeTemporary(ctx, op, snapshot); err != nil {
			return err
		}
		if err := s.checkDeletable(ctx, snapshot); err != nil {
			return err
		}
	}
	if err := s.sendSnapshotDelete(ctx, snapshot); err != nil {
		return openstack.IgnoreNotFound(err)
	}
	op.awaiting = "Cinder to delete " + snapshot.String()
	for {
		if gone, err := s.snapshotGone(ctx, op, snapshot); gone || err != nil {
			return err
		}
	}
}

func (s *Service) sendSnapshotDelete(ctx context.Context, snapshot Snapshot) error {
	if snapshot.status == cinder.Deleting {
		return nil
	}
	send := s.cinder.DeleteSnapshot
	if snapshot.backup {
		send = s.cinder.DeleteBackup
	}
	klog.FromContext(ctx).V(2).Info("Deleting a snapshot", "kind", snapshot.kind(), "id", snapshot.ID)
	refusal := send(ctx, snapshot.ID)
	if !refused(refusal) {
		return refusal
	}
	// A request that was repeated after a lost reply is refused because the first one worked.
	now, err := s.reread(ctx, snapshot)
	switch {
	case err != nil || now.status == cinder.Deleting:
		return err
	case now.status == cinder.ErrorDeleting:
		return s.undeletable(ctx, now)
	default:
		return fail(Blocked, "Cinder refuses to delete %s, which has status %s: %w", now, now.status, refusal)
	}
}

func (s *Service) snapshotGone(ctx context.Context, op *operation, snapshot Snapshot) (bool, error) {
	var status cinder.Status
	if snapshot.backup {
		b, exists, err := s.backups.pollDeleted(ctx, op, snapshot.ID)
		if !exists {
			return err == nil, err
		}
		status = b.Status
	} else {
		plain, exists, err := s.snapshots.pollDeleted(ctx, op, snapshot.ID)
		if !exists {
			return err == nil, err
		}
		status = plain.Status
	}
	if status == cinder.Deleting {
		return false, nil
	}
	// A list may lag behind the delete.
	now, err := s.reread(ctx, snapshot)
	switch {
	case err != nil || now.status == cinder.Deleting:
		return openstack.IsNotFound(err), openstack.IgnoreNotFound(err)
	case now.failed():
		return false, s.undeletable(ctx, now)
	default:
		return false, s.keptForDependants(ctx, now.String(), now.ID)
	}
}

func (s *Service) undeletable(ctx context.Context, snapshot Snapshot) error {
	return fail(Blocked, "Cinder could not delete %s, which has status %s: %s. %s",
		snapshot, snapshot.status, resetRemedy(snapshot.kind(), snapshot.ID), s.snapshotReason(ctx, snapshot))
}
