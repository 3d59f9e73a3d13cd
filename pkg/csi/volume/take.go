package volume

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// SnapshotRequest describes a snapshot or a backup.
type SnapshotRequest struct {
	Name     string
	VolumeID string
	// Force allows the volume to be attached.
	Force    bool
	Metadata map[string]string

	Backup bool
	// Incremental and Zone are for backups.
	Incremental bool
	Zone        string
}

// TakeSnapshot returns the snapshot or backup with the request's name, starting it if there is
// none. It does not wait for it to be ready: ask again.
func (s *Service) TakeSnapshot(ctx context.Context, req SnapshotRequest) (Snapshot, error) {
	return exclusively(ctx, s, fmt.Sprintf("snapshot %q", req.Name),
		func(ctx context.Context, op *operation) (Snapshot, error) {
			t := taking{Service: s, op: op, req: req}
			snapshot, err := t.findOrStart(ctx, req.Backup, s.announced.get(req.Name))
			if err == nil {
				err = t.report(ctx, snapshot)
			}
			if !t.clean && s.announced.get(req.Name) == "" {
				err = unfinished(ctx, err)
			}
			return snapshot, err
		})
}

type taking struct {
	*Service
	op  *operation
	req SnapshotRequest
	// clean is true while it is known that nothing of ours has the name.
	clean bool
}

// report decides what the caller hears. A failed snapshot is not replaced: the snapshotter keeps
// the first ID that it was given, and a second try would hold the data of another moment.
func (t *taking) report(ctx context.Context, snapshot Snapshot) error {
	if snapshot.status == cinder.Creating || !snapshot.Ready() && t.announced.get(t.req.Name) == "" {
		// Even for a failed one, since the caller can delete only what it knows the ID of.
		t.announced.set(t.req.Name, snapshot.ID)
		return nil
	}
	if err := t.removeTemporary(ctx, t.op, snapshot); err != nil {
		return err
	}
	if !snapshot.Ready() {
		return fail(Failed, "%s has status %s: delete the VolumeSnapshot and take another. %s",
			snapshot, snapshot.status, t.snapshotReason(ctx, snapshot))
	}
	t.announced.forget(t.req.Name)
	return nil
}

// findOrStart returns the one snapshot, or backup, with the request's name.
func (t *taking) findOrStart(ctx context.Context, backup bool, announcedID string) (Snapshot, error) {
	key := fmt.Sprintf("%s %q", Snapshot{backup: backup}.kind(), t.req.Name)
	for started := false; ; {
		t.clean = false
		expected := t.creates.Get(key)
		ours, listed, err := t.namesakes(ctx, backup, announcedID, expected.ID)
		switch {
		case err != nil:
			return Snapshot{}, err
		case len(ours) == 1 && t.duplicateMayAppear(t.op, expected, ours[0].created):
		case len(ours) > 0 && (listed || expected.ID == ""):
			return ours[0], t.discardDuplicates(ctx, ours[1:])
		case len(ours) > 0:
			// A list that lags also hides the twin that a process may have made just before it died.
			t.op.awaiting = "Cinder's list to show " + ours[0].String()
		case started:
			return Snapshot{}, fail(Failed, "%s was deleted while it was being created", key)
		case expected.OutcomeUnknown():
			t.op.awaiting = earlierCreate
		default:
			t.clean, started = true, true
			if err := t.start(ctx, backup, key); err != nil {
				return Snapshot{}, err
			}
			continue
		}
		if err := t.snapshots.sleep(ctx, t.op); err != nil {
			return Snapshot{}, err
		}
	}
}

func (t *taking) discardDuplicates(ctx context.Context, duplicates []Snapshot) error {
	for _, duplicate := range duplicates {
		if err := t.removeSnapshot(ctx, t.op, duplicate); err != nil {
			return err
		}
	}
	return nil
}

// namesakes returns those with the request's name, the one to keep first. listed is false if
// the list lacked one that is known to exist.
func (t *taking) namesakes(
	ctx context.Context, backup bool, announcedID, sentID string,
) (named []Snapshot, listed bool, err error) {
	named, err = t.snapshotsNamed(ctx, t.req.Name, backup)
	if err != nil {
		return nil, false, err
	}
	knownID := cmp.Or(announcedID, sentID)
	isKnown := func(s Snapshot) bool { return s.ID == knownID }
	if listed = knownID == "" || slices.ContainsFunc(named, isKnown); !listed {
		switch known, err := t.Snapshot(ctx, knownID); {
		case err == nil:
			named = append(named, known)
		case KindOf(err) != NotFound:
			return nil, false, err
		case announcedID != "":
			return nil, false, fail(Failed,
				"%s was deleted before it was ready: delete the VolumeSnapshot and take another", announcedID)
		default:
			listed = true
		}
	}
	for _, found := range named {
		switch {
		case !strings.EqualFold(found.VolumeID, t.req.VolumeID):
			return nil, false, fail(Exists, "%s has the name %q but is of another volume, %s",
				found, t.req.Name, found.VolumeID)
		case !t.tookHere(found):
			return nil, false, fail(Exists, "%s has the name %q and was not made by cluster %q",
				found, t.req.Name, t.options.Cluster)
		}
	}
	// As with volumes, the newest is the one whose ID can have been handed out.
	slices.SortStableFunc(named, func(a, b Snapshot) int { return b.Taken.Compare(a.Taken) })
	if i := slices.IndexFunc(named, isKnown); i > 0 {
		named[0], named[i] = named[i], named[0]
	}
	return named, listed, nil
}

func (s *Service) snapshotsNamed(ctx context.Context, name string, backup bool) ([]Snapshot, error) {
	if backup {
		backups, err := s.cinder.BackupsNamed(ctx, name)
		return convert(backups, ofBackup), err
	}
	snapshots, err := s.cinder.SnapshotsNamed(ctx, name)
	return convert(snapshots, ofSnapshot), err
}

// tookHere goes by a backup's description, since it has metadata only from API version 3.43.
func (s *Service) tookHere(snapshot Snapshot) bool {
	return s.hasMark(snapshot.metadata) || snapshot.backup && snapshot.description == description
}

func (t *taking) start(ctx context.Context, backup bool, key string) error {
	if backup {
		return t.startBackup(ctx, key)
	}
	var made cinder.Snapshot
	err := t.sendCreate(key, func() (_ string, err error) {
		made, err = t.cinder.CreateSnapshot(ctx, cinder.NewSnapshot{
			Name: t.req.Name, Description: description, VolumeID: t.req.VolumeID, Force: t.req.Force,
			Metadata: t.marked(t.req.Metadata),
		})
		return made.ID, err
	})
	switch {
	case refused(err) && !t.req.Force:
		return fail(Blocked, "%w; an attached volume needs force-create: \"true\" in the VolumeSnapshotClass", err)
	case refused(err):
		return fail(Blocked, "%w", err)
	case err != nil:
		return explainNotFound(err)
	}
	klog.FromContext(ctx).V(2).Info("Creating a snapshot",
		"name", t.req.Name, "snapshot", made.ID, "volume", t.req.VolumeID)
	return nil
}
