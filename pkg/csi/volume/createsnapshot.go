package volume

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack"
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
	// The rest is for backups. FullEvery bounds a chain of incremental ones, unless it is zero.
	Incremental bool
	FullEvery   int
	Zone        string
}

// CreateSnapshot returns the snapshot or backup with the request's name, starting it if there is
// none. It does not wait for it to be ready: ask again.
func (s *Service) CreateSnapshot(ctx context.Context, req SnapshotRequest) (Snapshot, error) {
	return exclusively(ctx, s, fmt.Sprintf("snapshot %q", req.Name),
		func(ctx context.Context, op *operation) (Snapshot, error) {
			c := snapshotCreation{Service: s, op: op, req: req}
			snapshot, err := c.findOrStart(ctx)
			if err == nil {
				err = c.report(ctx, snapshot)
			}
			if !c.nameFree && c.announced.get(req.Name).ID == "" {
				err = unfinished(ctx, err)
			}
			return snapshot, err
		})
}

type snapshotCreation struct {
	*Service
	op  *operation
	req SnapshotRequest
	// source is the volume as it was last read. It has no ID if it is gone, which a backup outlives.
	source cinder.Volume
	// nameFree is true while it is known that nothing of ours has the name.
	nameFree bool
}

func pendingKey(name string) string {
	return fmt.Sprintf("%s%.8x", pendingPrefix, sha256.Sum256([]byte(name)))
}

// pendingID is the ID that the caller may have been given while the snapshot was not ready.
func (c *snapshotCreation) pendingID() string {
	return cmp.Or(c.announced.get(c.req.Name).ID, c.source.Metadata[pendingKey(c.req.Name)])
}

// report decides what the caller hears. A snapshot that failed or vanished is never replaced: the
// snapshotter keeps the first ID that it was given, and a second try would hold another moment's
// data. The ID is recorded on the volume until the snapshot is ready, so this holds across a restart.
func (c *snapshotCreation) report(ctx context.Context, snapshot Snapshot) error {
	key := pendingKey(c.req.Name)
	if snapshot.status == cinder.Creating || !snapshot.Ready() && c.announced.get(c.req.Name).ID == "" {
		if c.source.ID != "" && c.source.Metadata[key] != snapshot.ID {
			if err := c.cinder.SetVolumeMetadata(ctx, c.source.ID, map[string]string{key: snapshot.ID}); err != nil {
				return err
			}
		}
		// A failed one is announced too, since the caller can delete only what it knows the ID of.
		c.announced.set(c.req.Name, snapshot)
		return nil
	}
	if err := c.removeTemporary(ctx, c.op, snapshot); err != nil {
		return err
	}
	if !snapshot.Ready() {
		return fail(Failed, "%s has status %s: delete the VolumeSnapshot and take another. %s",
			snapshot, snapshot.status, c.snapshotReason(ctx, snapshot))
	}
	c.forgetPending(ctx, c.source, snapshot)
	return nil
}

// forgetPending only logs a failure: the key names a snapshot that no call will ask for again.
func (s *Service) forgetPending(ctx context.Context, source cinder.Volume, snapshot Snapshot) {
	s.announced.deleteWhere(func(_ string, announced Snapshot) bool { return announced.ID == snapshot.ID })
	if key := pendingKey(snapshot.name); source.Metadata[key] == snapshot.ID {
		if err := openstack.IgnoreNotFound(s.cinder.DeleteVolumeMetadata(ctx, source.ID, key)); err != nil {
			klog.FromContext(ctx).Error(err, "Leaving a metadata key behind", "volume", source.ID, "key", key)
		}
	}
}

// findOrStart returns the one snapshot, or backup, with the request's name.
func (c *snapshotCreation) findOrStart(ctx context.Context) (Snapshot, error) {
	for started := false; ; {
		c.nameFree = false
		var err error
		if !started {
			if c.source, err = c.cinder.Volume(ctx, c.req.VolumeID); openstack.IgnoreNotFound(err) != nil {
				return Snapshot{}, err
			}
		}
		expected := c.creates.Get(c.op.key)
		ours, listed, err := c.sameName(ctx, expected.ID)
		switch {
		case err != nil:
			return Snapshot{}, err
		case len(ours) == 1 && c.duplicateMayAppear(c.op, expected, ours[0].created):
		case len(ours) > 0 && (listed || expected.ID == ""):
			return ours[0], c.discardDuplicates(ctx, ours[1:])
		case len(ours) > 0:
			// A list that lags also hides a duplicate that a process made just before it died.
			c.op.awaiting = "Cinder's list to show " + ours[0].String()
		case started:
			return Snapshot{}, fail(Failed, "%s was deleted while it was being created: "+
				"see what else deletes this project's snapshots", c.op.key)
		case expected.OutcomeUnknown():
			c.op.awaiting = earlierCreate
		default:
			c.nameFree = true
			if started, err = c.start(ctx); err != nil {
				return Snapshot{}, err
			} else if started {
				continue
			}
		}
		if err := c.snapshots.sleep(ctx, c.op); err != nil {
			return Snapshot{}, err
		}
	}
}

// discardDuplicates leaves one that cannot be deleted: that is no reason to hold up the snapshot.
func (c *snapshotCreation) discardDuplicates(ctx context.Context, duplicates []Snapshot) error {
	for _, duplicate := range duplicates {
		if err := c.removeSnapshot(ctx, c.op, duplicate); KindOf(err) == Blocked {
			klog.FromContext(ctx).Error(err, "Leaving a duplicate snapshot behind", "duplicate", duplicate.ID)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// sameName returns those with the request's name, the one to keep first. listed is false if the
// list lacked one that is known to exist.
func (c *snapshotCreation) sameName(ctx context.Context, expectedID string) (named []Snapshot, listed bool, err error) {
	named, err = c.snapshotsNamed(ctx, c.req.Name, c.req.Backup)
	if err != nil {
		return nil, false, err
	}
	knownID := cmp.Or(c.pendingID(), expectedID)
	isKnown := func(s Snapshot) bool { return s.ID == knownID }
	if listed = knownID == "" || slices.ContainsFunc(named, isKnown); !listed {
		switch known, err := c.Snapshot(ctx, knownID); {
		case err == nil:
			named = append(named, known)
		case KindOf(err) != NotFound:
			return nil, false, err
		case c.pendingID() != "":
			c.nameFree = len(named) == 0
			c.announced.set(c.req.Name, Snapshot{ID: knownID, VolumeID: c.req.VolumeID, name: c.req.Name})
			return nil, false, fail(Failed,
				"snapshot %s was deleted before it was ready: delete the VolumeSnapshot and take another", knownID)
		default:
			listed = true
		}
	}
	for _, found := range named {
		switch {
		case !strings.EqualFold(found.VolumeID, c.req.VolumeID):
			return nil, false, fail(Exists, "%s has the name %q but is of another volume, %s: rename it in Cinder",
				found, c.req.Name, found.VolumeID)
		case !c.ownsSnapshot(found):
			return nil, false, c.notOurs(found.String(), c.req.Name)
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

// start sends the create, unless the volume is busy.
func (c *snapshotCreation) start(ctx context.Context) (started bool, err error) {
	if c.source.ID == "" {
		return false, fail(NotFound, "there is no volume %s. %s", c.req.VolumeID, whyNotFound)
	}
	if ready, err := c.checkIdle(ctx, c.op, c.source); !ready {
		return false, err
	}
	if c.source.Status == cinder.InUse && !c.req.Force {
		return false, fail(Blocked,
			"volume %s is attached, and the VolumeSnapshotClass has force-create: \"false\": "+
				"stop its pod, or use a class without that parameter", c.source.ID)
	}
	if c.req.Backup {
		started, err = c.startBackup(ctx)
	} else {
		started, err = true, c.sendSnapshot(ctx)
	}
	switch {
	case refused(err) && c.statusChanged(ctx, c.source):
		return false, nil
	case refused(err):
		return false, fail(Blocked, "Cinder refuses to copy volume %s, which has status %s: %w",
			c.source.ID, c.source.Status, err)
	default:
		return started, explainNotFound(err)
	}
}

// metadata passes on the volume's encryption. An empty value means that it is not known: an imported
// volume may be encrypted with no key to say so.
func (c *snapshotCreation) metadata() map[string]string {
	all := c.ownMetadata(c.req.Metadata, c.source.Metadata[contract.Encryption])
	if _, fromDriver := c.source.Metadata[ClusterKey]; !fromDriver {
		all[contract.Encryption] = c.source.Metadata[contract.Encryption]
	}
	return all
}

func (c *snapshotCreation) sendSnapshot(ctx context.Context) error {
	klog.FromContext(ctx).V(2).Info("Creating a snapshot", "name", c.req.Name, "volume", c.source.ID)
	return c.sendCreate(c.op.key, func() (string, error) {
		made, err := c.cinder.CreateSnapshot(ctx, cinder.NewSnapshot{
			Name: c.req.Name, Description: description, VolumeID: c.source.ID, Force: c.req.Force,
			Metadata: c.metadata(),
		})
		return made.ID, err
	})
}
