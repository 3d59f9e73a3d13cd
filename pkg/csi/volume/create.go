package volume

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/poller"
)

// CreateRequest describes a volume.
type CreateRequest struct {
	Name, Description string
	// MinGiB is at least 1. MaxGiB is zero for no limit.
	MinGiB, MaxGiB int64
	// Type is a name or an ID.
	Type string
	// Encrypted and Multiattach are demanded of the type.
	Encrypted, Multiattach bool
	// NodeEncryption is the value of contract.Encryption, if the node encrypts the volume.
	NodeEncryption string
	// Raw is true if pods get the disk itself.
	Raw bool
	// Zone is a volume zone. If it is empty, NodeZones choose one.
	Zone string
	// NodeZones are the topology values of the Nodes that may use the volume, the best first.
	NodeZones []string
	// SnapshotID names a snapshot or a backup to copy, and SourceVolumeID a volume.
	SnapshotID, SourceVolumeID string
	Metadata                   map[string]string
	Hints                      cinder.Hints
}

func (r CreateRequest) isCopy() bool { return r.SnapshotID != "" || r.SourceVolumeID != "" }

// Create returns the usable volume with the request's name, making it if there is none.
func (s *Service) Create(ctx context.Context, req CreateRequest) (cinder.Volume, error) {
	return exclusively(ctx, s, fmt.Sprintf("volume %q", req.Name),
		func(ctx context.Context, op *operation) (cinder.Volume, error) {
			c := creation{Service: s, op: op, req: req}
			for {
				switch v, done, err := c.step(ctx); {
				case err != nil && !c.nameFree:
					return v, unfinished(ctx, err)
				case done || err != nil:
					return v, err
				}
			}
		})
}

type creation struct {
	*Service
	op  *operation
	req CreateRequest
	// createdID is the volume that this call asked for.
	createdID string
	// unlisted is true while the list lacks the volume that was just asked for.
	unlisted bool
	// nameFree is true while it is known that nothing of ours has the name.
	nameFree bool
}

func (c *creation) step(ctx context.Context) (v cinder.Volume, done bool, err error) {
	c.nameFree = false
	expected := c.creates.Get(c.op.key)
	ours, err := c.sameName(ctx, expected.ID)
	if err != nil {
		return v, false, err
	}
	if len(ours) == 0 {
		if expected.OutcomeUnknown() {
			c.op.awaiting = earlierCreate
			return v, false, nil
		}
		c.nameFree = true
		return v, false, c.send(ctx)
	}
	v = ours[0]
	switch {
	case c.unlisted && expected.ID != "":
		// A list that lags also hides a duplicate that a process made just before it died.
		c.op.awaiting = "Cinder's list to show volume " + v.ID
		return v, false, nil
	case len(ours) == 1 && c.duplicateMayAppear(c.op, expected, v.CreatedAt.Time):
		return v, false, nil
	case building(v.Status) || v.Status == cinder.Deleting:
		c.op.awaitEndOf(v)
		return v, false, nil
	case !idle(v.Status) && !transient(v.Status):
		return v, false, c.discardFailed(ctx, ours)
	}
	if v.ID != c.createdID {
		// A list may still show a volume that has just been deleted.
		if _, err := c.cinder.Volume(ctx, v.ID); err != nil {
			c.op.awaiting = "Cinder's list to drop volume " + v.ID
			return v, false, openstack.IgnoreNotFound(err)
		}
		if err := c.compare(ctx, v); err != nil {
			return v, false, err
		}
	}
	if err := c.discardDuplicates(ctx, ours[1:]); err != nil {
		return v, false, err
	}
	if v, err = c.retypeCopy(ctx, v); err != nil {
		return v, false, err
	}
	if err := c.checkFeatures(ctx, v); err != nil {
		return v, false, err
	}
	return v, true, c.restoreMetadata(ctx, v)
}

// sameName returns this cluster's volumes with the request's name, the one to keep first.
func (c *creation) sameName(ctx context.Context, expectedID string) ([]cinder.Volume, error) {
	var named []cinder.Volume
	err := c.volumes.Read(c.op.withPriority(ctx), c.volumes.delay(c.op),
		func(page poller.Page[cinder.Volume]) bool {
			named = slices.DeleteFunc(slices.Clone(page.Items), func(v cinder.Volume) bool {
				return v.Name != c.req.Name
			})
			// Part of a list cannot show that a name is free, but it will do to follow a volume.
			// Just after a start it could lack a duplicate that the previous process made.
			mayLackDuplicate := c.justStarted(c.op) &&
				!slices.ContainsFunc(named, func(v cinder.Volume) bool { return building(v.Status) })
			return page.Complete || c.op.awaiting != "" && slices.ContainsFunc(named, c.ownsVolume) && !mayLackDuplicate
		},
		func(ctx context.Context) (err error) {
			named, err = c.cinder.VolumesNamed(ctx, c.req.Name)
			return err
		})
	if err != nil {
		return nil, err
	}
	named = slices.DeleteFunc(named, cinder.Volume.IsMigrationTarget)
	c.unlisted = false
	if id := cmp.Or(c.createdID, expectedID); id != "" &&
		!slices.ContainsFunc(named, func(v cinder.Volume) bool { return v.ID == id }) {
		switch made, err := c.cinder.Volume(ctx, id); {
		case err == nil:
			named, c.unlisted = append(named, made), true
		case !openstack.IsNotFound(err):
			return nil, err
		case id == c.createdID:
			c.nameFree = len(named) == 0
			return nil, fail(Failed, "volume %s was deleted while it was being created: "+
				"see what else deletes this project's volumes. The next try makes a new one", id)
		}
	}
	ours := slices.DeleteFunc(slices.Clone(named), func(v cinder.Volume) bool {
		return !c.ownsVolume(v) && v.ID != c.createdID
	})
	if len(ours) == 0 && len(named) > 0 {
		return nil, c.notOurs(volumeKey(named[0].ID), c.req.Name)
	}
	// Among equals the newest wins: the others were not seen when it was asked for, so only its
	// ID can have been handed out.
	slices.SortFunc(ours, func(a, b cinder.Volume) int {
		return cmp.Or(rank(b)-rank(a), b.CreatedAt.Compare(a.CreatedAt.Time), strings.Compare(a.ID, b.ID))
	})
	return ours, nil
}

func (s *Service) notOurs(what, name string) error {
	return fail(Exists, "%s has the name %q and was not made by cluster %q: rename it in Cinder, "+
		"or put --cluster back if that was changed", what, name, s.options.Cluster)
}

func rank(v cinder.Volume) int {
	switch {
	case inUse(v):
		return 2
	case idle(v.Status) || transient(v.Status):
		return 1
	default:
		return 0
	}
}

func inUse(v cinder.Volume) bool { return len(v.Attachments) > 0 || changingAttachment(v.Status) }

func (c *creation) send(ctx context.Context) error {
	zones, err := c.candidateZones(ctx, c.req, catalogRetryAge)
	if err != nil {
		return err
	}
	if err := c.checkType(ctx); err != nil {
		return err
	}
	volume := cinder.NewVolume{
		Name: c.req.Name, Description: cmp.Or(c.req.Description, description), SizeGiB: c.req.MinGiB, Type: c.req.Type,
		Metadata: c.ownMetadata(c.req.Metadata, c.req.NodeEncryption), Hints: c.req.Hints,
	}
	// The mark outlasts a detach that the driver does not see, as when a cluster's servers are deleted.
	// What a node formats keeps a trace that overrules the mark, but raw data has none.
	if !c.req.isCopy() && (!c.req.Raw || c.req.NodeEncryption != "") {
		volume.Metadata[contract.BlankMetadata] = c.req.Name
	}
	if len(zones) > 0 {
		volume.Zone = zones[0]
	}
	parentID, err := c.applySource(ctx, &volume)
	if err != nil {
		return err
	}
	err = c.post(ctx, volume)
	if refused(err) && parentID != "" {
		err = c.postCopy(ctx, volume, parentID, err)
	}
	return c.explainRefusal(ctx, err)
}

// explainRefusal names the class's parameter that Cinder refused, where its lists show which.
func (c *creation) explainRefusal(ctx context.Context, refusal error) error {
	switch {
	case KindOf(refusal) != 0:
	case openstack.IsNotFound(refusal):
		// The source was there a moment ago, so this is the type.
		if _, err := c.volumeType(ctx, c.req.Type, catalogRetryAge); KindOf(err) == Invalid {
			return fail(Invalid, "%s. %w", err.Error(), refusal)
		}
		return fail(Invalid, "check the class's parameter type: %w", refusal)
	case refused(refusal) && c.req.Zone != "":
		if err := c.checkZoneExists(ctx, c.req.Zone); KindOf(err) == Invalid {
			return fail(Invalid, "%s. %w", err.Error(), refusal)
		}
	}
	return refusal
}

func (c *creation) post(ctx context.Context, volume cinder.NewVolume) error {
	return c.sendCreate(c.op.key, func() (string, error) {
		made, err := c.cinder.CreateVolume(ctx, volume)
		if err == nil {
			klog.FromContext(ctx).V(2).Info("Creating a volume",
				"name", volume.Name, "volume", made.ID, "sizeGiB", volume.SizeGiB, "zone", volume.Zone)
			c.createdID = made.ID
			c.op.awaitEndOf(made)
		}
		return made.ID, err
	})
}

// discardFailed removes volumes that Cinder could not build, so that the next try starts afresh.
func (c *creation) discardFailed(ctx context.Context, ours []cinder.Volume) error {
	v := ours[0]
	if inUse(v) || v.Status != cinder.Error && v.Status != cinder.ErrorRestoring {
		return c.unusable(ctx, v)
	}
	reason := c.reason(ctx, v.ID)
	if err := cmp.Or(c.discardDuplicates(ctx, ours[1:]), c.remove(ctx, c.op, v.ID)); err != nil &&
		KindOf(err) != NotFound {
		return fmt.Errorf("volume %s ended in status %s. %s. Removing it: %w", v.ID, v.Status, reason, err)
	}
	c.nameFree = true
	return fail(Failed, "volume %s ended in status %s and was removed; the next try makes a new one. %s",
		v.ID, v.Status, reason)
}

// discard removes a volume that cannot serve the request, and returns why.
func (c *creation) discard(ctx context.Context, v cinder.Volume, why error) error {
	if err := c.remove(ctx, c.op, v.ID); err != nil && KindOf(err) != NotFound {
		return fmt.Errorf("%s. Removing volume %s: %w", why.Error(), v.ID, err)
	}
	c.nameFree = true
	return why
}

// discardDuplicates leaves one that Cinder cannot delete: that is no reason to hold up the claim.
func (c *creation) discardDuplicates(ctx context.Context, volumes []cinder.Volume) error {
	for _, v := range volumes {
		if inUse(v) {
			return fail(Blocked, "several volumes named %q are in use: rename or delete the one that no "+
				"PersistentVolume refers to", v.Name)
		}
		if err := c.remove(ctx, c.op, v.ID); KindOf(err) == Blocked {
			klog.FromContext(ctx).Error(err, "Leaving a duplicate volume behind", "duplicate", v.ID)
		} else if err != nil && KindOf(err) != NotFound {
			return err
		}
	}
	return nil
}

// restoreMetadata corrects the metadata that the restore of a backup copied from its volume.
func (c *creation) restoreMetadata(ctx context.Context, v cinder.Volume) error {
	if backupOf(v) == "" {
		return nil
	}
	for key := range v.Metadata {
		if strings.HasPrefix(key, pendingPrefix) {
			if err := openstack.IgnoreNotFound(c.cinder.DeleteVolumeMetadata(ctx, v.ID, key)); err != nil {
				return err
			}
		}
	}
	if wanted := c.ownMetadata(c.req.Metadata, c.req.NodeEncryption); !hasAll(v.Metadata, wanted) {
		return c.cinder.SetVolumeMetadata(ctx, v.ID, wanted)
	}
	return nil
}
