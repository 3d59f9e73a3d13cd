package volume

import (
	"context"

	"github.com/google/uuid"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// Volume reads one volume.
func (s *Service) Volume(ctx context.Context, id string) (cinder.Volume, error) {
	v, err := s.cinder.Volume(ctx, id)
	return v, explainNotFound(err)
}

// Volumes reads a page of the project's volumes, or all that follow marker if limit is zero.
// It leaves none out: a static PersistentVolume may name any of them, and the attacher takes a
// volume that is not listed for one that is not attached.
func (s *Service) Volumes(ctx context.Context, marker string, limit int) (openstack.Page[cinder.Volume], error) {
	return readPages(ctx, cinder.PageRequest{Marker: marker, Limit: limit}, s.cinder.VolumePage)
}

// Snapshots is Volumes for the snapshots of one volume, or of all if volumeID is empty.
func (s *Service) Snapshots(ctx context.Context, volumeID, marker string, limit int) (openstack.Page[Snapshot], error) {
	page, err := readPages(ctx, cinder.PageRequest{Marker: marker, Limit: limit},
		func(ctx context.Context, req cinder.PageRequest) (openstack.Page[cinder.Snapshot], error) {
			return s.cinder.SnapshotPage(ctx, volumeID, req)
		})
	return openstack.Page[Snapshot]{Items: convert(page.Items, ofSnapshot), Next: page.Next}, err
}

func readPages[T any](ctx context.Context, req cinder.PageRequest, read func(
	context.Context, cinder.PageRequest,
) (openstack.Page[T], error)) (openstack.Page[T], error) {
	var all, none openstack.Page[T]
	seen := map[string]bool{}
	for !seen[req.Marker] && len(seen) < openstack.MaxListPages && len(all.Items) <= openstack.MaxListItems {
		seen[req.Marker] = true
		page, err := read(ctx, req)
		if req.Marker != "" && (refused(err) || openstack.IsNotFound(err)) {
			return none, fail(BadMarker, "the list cannot go on from %q, so start it again: %w", req.Marker, err)
		} else if err != nil {
			return none, err
		}
		all.Items, all.Next = append(all.Items, page.Items...), page.Next
		if page.Next == "" || req.Limit > 0 && len(all.Items) > 0 {
			return all, nil
		}
		req.Marker = page.Next
	}
	return none, fail(Failed, "Cinder's list repeats a page or is too long to read: "+
		"ask the cloud's administrator to check its paging")
}

// Resolve returns the ID of the volume that has this ID, or else this name.
func (s *Service) Resolve(ctx context.Context, nameOrID string) (string, error) {
	if uuid.Validate(nameOrID) == nil {
		if v, err := s.cinder.Volume(ctx, nameOrID); !openstack.IsNotFound(err) {
			return v.ID, err
		}
	}
	named, err := s.cinder.VolumesNamed(ctx, nameOrID)
	switch {
	case err != nil:
		return "", err
	case len(named) == 0:
		return "", fail(Invalid, "no Cinder volume has the ID or name %q", nameOrID)
	case len(named) > 1:
		return "", fail(Invalid, "several Cinder volumes have the name %q, so use an ID: %s",
			nameOrID, joinFew(convert(named, func(v cinder.Volume) string { return v.ID })))
	}
	return named[0].ID, nil
}

func convert[From, To any](items []From, each func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = each(item)
	}
	return converted
}
