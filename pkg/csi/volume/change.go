package volume

import (
	"context"
	"strings"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// change is work that holds a volume in a status of its own until it has succeeded or failed.
type change struct {
	// verb completes "Cinder could not ... volume".
	verb    string
	status  cinder.Status
	reached func(cinder.Volume) bool
	send    func(context.Context, cinder.Volume) error
}

// Expand returns once Cinder reports the volume at sizeGiB or more.
func (s *Service) Expand(ctx context.Context, id string, sizeGiB int64) (cinder.Volume, error) {
	return s.apply(ctx, id, change{
		verb:    "grow",
		status:  cinder.Extending,
		reached: func(v cinder.Volume) bool { return v.SizeGiB >= sizeGiB },
		send: func(ctx context.Context, v cinder.Volume) error {
			if v.Status == cinder.InUse && s.options.Settings().IgnoreVolumeMicroversion {
				return fail(Blocked, "volume %s is attached, and [BlockStorage] ignore-volume-microversion allows "+
					"growing only a detached one", id)
			}
			return s.cinder.ExtendVolume(ctx, v, sizeGiB)
		},
	})
}

// Retype returns once the volume has the type, which is a name or an ID.
func (s *Service) Retype(ctx context.Context, id, volumeType string) error {
	wanted, err := s.volumeType(ctx, volumeType)
	if err != nil {
		return err
	}
	_, err = s.apply(ctx, id, change{
		verb:    "change the type of",
		status:  cinder.Retyping,
		reached: func(v cinder.Volume) bool { return hasType(v, wanted) },
		send:    func(ctx context.Context, _ cinder.Volume) error { return s.cinder.RetypeVolume(ctx, id, wanted.ID) },
	})
	return err
}

func (s *Service) apply(ctx context.Context, id string, c change) (cinder.Volume, error) {
	return exclusively(ctx, s, volumeKey(id), func(ctx context.Context, op *operation) (cinder.Volume, error) {
		sent := false
		return s.follow(ctx, op, id, func(v cinder.Volume) (bool, error) {
			if c.reached(v) && v.Status != c.status && v.Status != cinder.ErrorExtending {
				return true, nil
			}
			if ready, err := s.awaitSettled(ctx, op, v); !ready {
				return false, err
			}
			if sent {
				return false, s.checkUndone(ctx, id, c)
			}
			if err := c.send(ctx, v); refused(err) && s.movedOn(ctx, v) {
				return false, nil
			} else if err != nil {
				return false, explainNotFound(err)
			}
			klog.FromContext(ctx).V(2).Info("Changing a volume", "volume", id, "status", c.status)
			sent, op.awaiting = true, "Cinder to "+c.verb+" it"
			return false, nil
		})
	})
}

// movedOn tells a request that lost a race with an attachment from one that can never work. The
// resizer all but gives up on the second kind.
func (s *Service) movedOn(ctx context.Context, seen cinder.Volume) bool {
	v, err := s.Volume(ctx, seen.ID)
	return err == nil && v.Status != seen.Status
}

// checkUndone reads the volume itself, because a list may lag behind the request.
func (s *Service) checkUndone(ctx context.Context, id string, c change) error {
	v, err := s.Volume(ctx, id)
	if err == nil && settled(v.Status) && !c.reached(v) {
		return fail(Failed, "Cinder could not %s volume %s. %s", c.verb, id, s.reason(ctx, id))
	}
	return err
}

func (s *Service) volumeType(ctx context.Context, nameOrID string) (cinder.VolumeType, error) {
	types, err := s.cinder.VolumeTypes(ctx)
	if err != nil {
		return cinder.VolumeType{}, err
	}
	var names []string
	var nearly cinder.VolumeType
	for _, t := range types {
		if t.ID == nameOrID || t.Name == nameOrID {
			return t, nil
		}
		if strings.EqualFold(t.Name, nameOrID) {
			nearly = t
		}
		names = append(names, t.Name)
	}
	if nearly.ID != "" {
		// Cinder on MySQL takes a name in any case when it creates a volume.
		return nearly, nil
	}
	return nearly, fail(Invalid, "there is no volume type %q; the project has %s", nameOrID, listed(names))
}

func hasType(v cinder.Volume, t cinder.VolumeType) bool { return v.Type == t.Name || v.Type == t.ID }
