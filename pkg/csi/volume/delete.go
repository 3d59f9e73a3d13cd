package volume

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// Delete returns once the volume is gone. The error is NotFound if it was never there.
func (s *Service) Delete(ctx context.Context, id string) error {
	return exclusivelyDo(ctx, s, volumeKey(id), func(ctx context.Context, op *operation) error {
		err := s.remove(ctx, op, id)
		if err == nil || KindOf(err) == NotFound {
			s.resetStaleTimers(id)
		}
		return err
	})
}

// remove asks first and reads only if refused: Cinder checks for attachments and snapshots in
// the same transaction that marks the volume, which no read of ours could match.
func (s *Service) remove(ctx context.Context, op *operation, id string) error {
	err := s.cinder.DeleteVolume(ctx, id)
	if refused(err) {
		err = s.removeRefused(ctx, op, id)
	}
	if err != nil {
		return explainNotFound(err)
	}
	klog.FromContext(ctx).V(2).Info("Deleting a volume", "volume", id)
	op.awaiting = "Cinder to delete volume " + id
	for {
		v, exists, err := s.volumes.pollDeleted(ctx, op, id)
		if exists && v.Status != cinder.Deleting {
			// A list may lag behind the delete.
			v, err = s.cinder.Volume(ctx, id)
			exists, err = err == nil, openstack.IgnoreNotFound(err)
		}
		switch {
		case !exists:
			return err
		case v.Status == cinder.Available:
			return s.keptForDependants(ctx, "volume "+id, id)
		case v.Status != cinder.Deleting:
			return s.unusable(ctx, v)
		}
	}
}

// removeRefused returns nil once the volume is being deleted, or else says what stands in the way.
func (s *Service) removeRefused(ctx context.Context, op *operation, id string) error {
	var inspected cinder.Status
	_, err := s.follow(ctx, op, id, func(v cinder.Volume) (bool, error) {
		switch {
		case v.Status == cinder.Deleting:
			return true, nil
		case inUse(v) && v.Status != inspected:
			inspected = v.Status
			live, err := s.clearStaleRecords(ctx, v, everyServer)
			if err == nil && len(live) > 0 {
				err = fail(Blocked, "volume %s is attached to %s: detach it first. %s", id, holders(live), howToDetach)
			}
			return false, err
		case inUse(v) || transient(v.Status):
			op.awaitEndOf(v)
			return false, nil
		case v.Status == cinder.ErrorDeleting || v.Status == cinder.AwaitingTransfer || v.Status == "":
			return false, s.unusable(ctx, v)
		}
		err := s.cinder.DeleteVolume(ctx, id)
		if refused(err) {
			return false, s.explainRefusedDelete(ctx, id, err)
		}
		return true, err
	})
	return err
}

func (s *Service) explainRefusedDelete(ctx context.Context, id string, refusal error) error {
	snapshots, err := s.cinder.SnapshotsOf(ctx, id)
	if err != nil || len(snapshots) == 0 {
		return fail(Blocked, "Cinder refuses to delete volume %s; see whether it is in a group or being migrated: %w",
			id, refusal)
	}
	var names []string
	for _, snapshot := range snapshots {
		names = append(names, fmt.Sprintf("%s (%s)", snapshot.ID, snapshot.Name))
	}
	return fail(Blocked, "volume %s has snapshots, which must be deleted first: %s. "+
		"Delete their VolumeSnapshots, or those that have none in Cinder", id, joinFew(names))
}

// keptForDependants explains a delete that Cinder accepted and then undid, as it does where a
// copy shares its source's blocks.
func (s *Service) keptForDependants(ctx context.Context, what, id string) error {
	volumes, err := s.cinder.Volumes(ctx)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot look for copies", "source", id, "err", err)
	}
	var names []string
	for _, v := range volumes {
		if v.SnapshotID == id || v.SourceVolumeID == id {
			names = append(names, fmt.Sprintf("%s (%s)", v.ID, v.Name))
		}
	}
	if len(names) > 0 {
		return fail(Blocked, "Cinder kept %s, which these volumes depend on: %s. It goes once they are deleted",
			what, joinFew(names))
	}
	return fail(Blocked, "Cinder accepted the deletion of %s and then kept it. %s", what, s.reason(ctx, id))
}

// joinFew keeps an error short enough for an Event.
func joinFew(names []string) string {
	const most = 5
	if len(names) > most {
		names = append(slices.Clip(names[:most]), fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(names, ", ")
}
