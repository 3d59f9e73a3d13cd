package volume

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// applySource checks what the request copies and writes it into volume. It returns the volume
// whose storage the copy comes from, if there is one.
func (c *creation) applySource(ctx context.Context, volume *cinder.NewVolume) (parentID string, err error) {
	var sizeGiB int64
	switch {
	case c.req.SourceVolumeID != "":
		source, err := c.follow(ctx, c.op, c.req.SourceVolumeID, func(v cinder.Volume) (bool, error) {
			return c.awaitSettled(ctx, c.op, v)
		})
		if err != nil {
			return "", err
		}
		volume.SourceVolumeID, parentID, sizeGiB = source.ID, source.ID, source.SizeGiB
	case c.req.SnapshotID != "":
		source, err := c.awaitSnapshotSource(ctx)
		if err != nil {
			return "", err
		}
		sizeGiB = source.SizeGiB
		if source.backup {
			volume.BackupID, volume.Description = source.ID, fromBackup+source.ID
		} else {
			volume.SnapshotID, parentID = source.ID, source.VolumeID
		}
	}
	if c.req.MaxGiB > 0 && sizeGiB > c.req.MaxGiB {
		return "", fail(OutOfRange, "the source has %d GiB, more than the limit of %d GiB", sizeGiB, c.req.MaxGiB)
	}
	volume.SizeGiB = max(volume.SizeGiB, sizeGiB)
	return parentID, nil
}

// awaitSnapshotSource also waits out another restore, since a backup serves one at a time.
func (c *creation) awaitSnapshotSource(ctx context.Context) (Snapshot, error) {
	source, err := c.Snapshot(ctx, c.req.SnapshotID)
	if err == nil {
		source, err = c.awaitIdle(ctx, c.op, source)
	}
	if err == nil && source.status != cinder.Available {
		err = fail(Blocked, "%s has status %s and cannot be restored", source, source.status)
	}
	return source, explainNotFound(err)
}

// awaitSettled is a step that is done when the volume is available or in use.
func (s *Service) awaitSettled(ctx context.Context, op *operation, v cinder.Volume) (bool, error) {
	switch {
	case settled(v.Status):
		return true, nil
	case passing(v.Status):
		op.awaitEndOf(v)
		return false, nil
	default:
		return false, s.unusable(ctx, v)
	}
}

// compare refuses a volume that an earlier request for the same name made to another description.
func (c *creation) compare(ctx context.Context, v cinder.Volume) error {
	differs := func(format string, args ...any) error {
		return fail(Exists, "volume %s has the name %q but "+format, append([]any{v.ID, v.Name}, args...)...)
	}
	switch snapshotID := cmp.Or(v.SnapshotID, backupOf(v)); {
	case v.SizeGiB < c.req.MinGiB || c.req.MaxGiB > 0 && v.SizeGiB > c.req.MaxGiB:
		return differs("another size, %d GiB", v.SizeGiB)
	case !strings.EqualFold(snapshotID, c.req.SnapshotID) || !strings.EqualFold(v.SourceVolumeID, c.req.SourceVolumeID):
		return differs("another source, %s", cmp.Or(snapshotID, v.SourceVolumeID, "none"))
	case !c.suitsZones(v.Zone):
		return differs("is in another zone, %q", v.Zone)
	case c.req.Type == "" || c.req.Type == v.Type:
		return nil
	}
	wanted, err := c.volumeType(ctx, c.req.Type)
	if err == nil && !hasType(v, wanted) {
		return differs("another type, %q", v.Type)
	}
	return err
}

func (c *creation) suitsZones(zone string) bool {
	if c.req.Zone != "" {
		return zone == c.req.Zone
	}
	return len(c.req.NodeZones) == 0 || zone == "" || c.options.Settings().IgnoreVolumeAZ ||
		slices.ContainsFunc(c.NodeZones(zone, c.req.NodeZones), func(z string) bool {
			return slices.Contains(c.req.NodeZones, z)
		})
}
