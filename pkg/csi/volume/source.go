package volume

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// applySource checks what the request copies and writes it into volume. It returns the volume
// whose storage the copy comes from, if there is one.
func (c *creation) applySource(ctx context.Context, volume *cinder.NewVolume) (parentID string, err error) {
	var sizeGiB int64
	var metadata map[string]string
	switch {
	case c.req.SourceVolumeID != "":
		source, err := c.follow(ctx, c.op, c.req.SourceVolumeID, func(v cinder.Volume) (bool, error) {
			return c.checkIdle(ctx, c.op, v)
		})
		if err != nil {
			return "", err
		}
		volume.SourceVolumeID, parentID, sizeGiB = source.ID, source.ID, source.SizeGiB
		metadata = source.Metadata
	case c.req.SnapshotID != "":
		source, err := c.awaitSnapshotSource(ctx)
		if err != nil {
			return "", err
		}
		sizeGiB, metadata = source.SizeGiB, source.metadata
		if source.backup {
			volume.BackupID, volume.Description = source.ID, fromBackup+source.ID
			if c.req.Description != "" {
				volume.Description = fmt.Sprintf("%.*s", MaxText, volume.Description+": "+c.req.Description)
			}
		} else {
			volume.SnapshotID, parentID = source.ID, source.VolumeID
		}
	}
	if c.req.MaxGiB > 0 && sizeGiB > c.req.MaxGiB {
		return "", fail(OutOfRange, "the source has %d GiB, more than the limit of %d GiB: "+
			"raise or remove the claim's limits.storage", sizeGiB, c.req.MaxGiB)
	}
	volume.SizeGiB = max(volume.SizeGiB, sizeGiB)
	return parentID, c.checkEncryption(metadata)
}

// checkEncryption refuses a copy that its class could not open, or would pass off as encrypted. The
// node decides for a source whose metadata says nothing.
func (c *creation) checkEncryption(source map[string]string) error {
	_, fromDriver := source[ClusterKey]
	switch encryption, hasKey := source[contract.Encryption]; {
	case encryption == c.req.NodeEncryption:
		return nil
	case encryption != "":
		return fail(Invalid, "the source is encrypted on the node: use a class with encryption: %s and the same Secret",
			encryption)
	case fromDriver && !hasKey:
		return fail(Invalid, "the source has plain data (its metadata lacks %s), and so would its copy: "+
			"use a class with no encryption, then copy the files to an encrypted claim", contract.Encryption)
	}
	return nil
}

// awaitSnapshotSource also waits out another restore, since a backup serves one at a time.
func (c *creation) awaitSnapshotSource(ctx context.Context) (Snapshot, error) {
	source, err := c.Snapshot(ctx, c.req.SnapshotID)
	if err == nil {
		source, err = c.awaitSnapshot(ctx, c.op, source)
	}
	if err == nil {
		err = c.checkRestorable(ctx, source)
	}
	return source, explainNotFound(err)
}

// checkIdle reports whether the volume is available or in use, and fails if waiting will not make it so.
func (s *Service) checkIdle(ctx context.Context, op *operation, v cinder.Volume) (bool, error) {
	switch {
	case idle(v.Status):
		return true, nil
	case transient(v.Status):
		op.awaitEndOf(v)
		return false, nil
	default:
		return false, s.unusable(ctx, v)
	}
}

// compare refuses a volume that has the request's name but differs from what it asks for.
func (c *creation) compare(ctx context.Context, v cinder.Volume) error {
	differs := func(format string, args ...any) error {
		return fail(Exists, "volume %s has the name %q but %s: delete the claim and create it again, "+
			"then delete that volume in Cinder if no PersistentVolume names it",
			v.ID, v.Name, fmt.Sprintf(format, args...))
	}
	switch snapshotID := cmp.Or(v.SnapshotID, backupOf(v)); {
	case v.SizeGiB < c.req.MinGiB || c.req.MaxGiB > 0 && v.SizeGiB > c.req.MaxGiB:
		return differs("another size, %d GiB", v.SizeGiB)
	case !strings.EqualFold(snapshotID, c.req.SnapshotID) || !strings.EqualFold(v.SourceVolumeID, c.req.SourceVolumeID):
		return differs("another source, %s", cmp.Or(snapshotID, v.SourceVolumeID, "none"))
	case !IsCopy(v) && v.Metadata[contract.Encryption] != c.req.NodeEncryption:
		return differs("another encryption")
	case !c.suitsZones(v.Zone):
		return differs("is in another zone, %q", v.Zone)
	case c.req.Type == "" || c.req.Type == v.Type || c.awaitsRetype(v):
		return nil
	}
	wanted, err := c.volumeType(ctx, c.req.Type, 0)
	if err == nil && !hasType(v, wanted) {
		return differs("another type, %q", v.Type)
	}
	return err
}

func (c *creation) suitsZones(zone string) bool {
	if c.req.Zone != "" {
		return zone == c.req.Zone
	}
	return c.reachable(zone, c.req.NodeZones)
}

// postCopy tries the placements that Cinder may accept for a copy that it has refused. Most clouds
// keep a copy in its source's zone, and in its type unless both types share a back end.
func (c *creation) postCopy(ctx context.Context, volume cinder.NewVolume, parentID string, refusal error) error {
	parent, err := c.cinder.Volume(ctx, parentID)
	if err != nil {
		return explainNotFound(err)
	}
	zones := []string{volume.Zone}
	otherZone := volume.Zone != "" && volume.Zone != parent.Zone
	if otherZone && c.suitsZones(parent.Zone) {
		zones = append(zones, parent.Zone)
	}
	var attempts []cinder.NewVolume
	for _, volume.Zone = range zones {
		attempts = append(attempts, volume)
	}
	if volume.Type != "" && volume.Type != parent.Type {
		volume.Metadata = maps.Clone(volume.Metadata)
		volume.Type, volume.Metadata[retypeKey] = "", volume.Type
		for _, volume.Zone = range zones {
			attempts = append(attempts, volume)
		}
	}
	for _, attempt := range attempts[1:] {
		if refusal = c.post(ctx, attempt); !refused(refusal) {
			return refusal
		}
	}
	switch {
	case !otherZone || len(zones) > 1:
		return refusal
	case c.req.Zone != "":
		return fail(Invalid, "the source is in zone %q and the class has availability: %s. "+
			"To change zone, restore from a backup: %w", parent.Zone, c.req.Zone, refusal)
	default:
		return fail(NoZone, "the source is in zone %q and the claim allows only %q. "+
			"Run the pod in the source's zone, or restore from a backup: %w", parent.Zone, c.req.NodeZones, refusal)
	}
}
