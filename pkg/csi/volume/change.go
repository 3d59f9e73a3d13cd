package volume

import (
	"context"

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
	grow := change{
		verb:    "grow",
		status:  cinder.Extending,
		reached: func(v cinder.Volume) bool { return v.SizeGiB >= sizeGiB },
		send: func(ctx context.Context, v cinder.Volume) error {
			if v.Status == cinder.InUse && s.options.Settings().IgnoreVolumeMicroversion {
				return fail(Blocked, "volume %s is attached, and [BlockStorage] ignore-volume-microversion allows "+
					"growing only a detached one: stop its pod, or remove that key", id)
			}
			return s.cinder.ExtendVolume(ctx, v, sizeGiB)
		},
	}
	return exclusively(ctx, s, volumeKey(id), func(ctx context.Context, op *operation) (cinder.Volume, error) {
		return s.apply(ctx, op, id, grow)
	})
}

// Modify returns once the volume has the type, unless that is empty, and the metadata. It never
// takes Cinder's encryption off a volume.
func (s *Service) Modify(ctx context.Context, id, volumeType string, metadata map[string]string) error {
	return exclusivelyDo(ctx, s, volumeKey(id), func(ctx context.Context, op *operation) error {
		if volumeType != "" {
			if _, err := s.retype(ctx, op, id, volumeType, true); err != nil {
				return err
			}
		}
		if len(metadata) == 0 {
			return nil
		}
		return explainNotFound(s.cinder.SetVolumeMetadata(ctx, id, metadata))
	})
}

func (s *Service) retype(
	ctx context.Context, op *operation, id, volumeType string, keepEncrypted bool,
) (cinder.Volume, error) {
	wanted, err := s.volumeType(ctx, volumeType, 0)
	if err != nil {
		return cinder.Volume{}, err
	}
	return s.apply(ctx, op, id, change{
		verb:    "change the type of",
		status:  cinder.Retyping,
		reached: func(v cinder.Volume) bool { return hasType(v, wanted) },
		send: func(ctx context.Context, v cinder.Volume) error {
			if keepEncrypted && v.Encrypted {
				if err := s.checkTypeEncrypts(ctx, op, v, wanted); err != nil {
					return err
				}
			}
			return s.cinder.RetypeVolume(ctx, id, wanted.ID)
		},
	})
}

func (s *Service) apply(ctx context.Context, op *operation, id string, c change) (cinder.Volume, error) {
	sent := false
	return s.follow(ctx, op, id, func(v cinder.Volume) (bool, error) {
		if c.reached(v) && v.Status != c.status && v.Status != cinder.ErrorExtending {
			return true, nil
		}
		if ready, err := s.checkIdle(ctx, op, v); !ready {
			return false, err
		}
		if sent {
			return false, s.checkUndone(ctx, id, c)
		}
		if err := c.send(ctx, v); refused(err) && s.statusChanged(ctx, v) {
			return false, nil
		} else if err != nil {
			return false, explainNotFound(err)
		}
		klog.FromContext(ctx).V(2).Info("Changing a volume", "volume", id, "status", c.status)
		sent, op.awaiting = true, "Cinder to "+c.verb+" it"
		return false, nil
	})
}

// statusChanged tells a request that lost a race with an attachment from one that can never work. The
// resizer hardly ever retries the second kind.
func (s *Service) statusChanged(ctx context.Context, seen cinder.Volume) bool {
	v, err := s.Volume(ctx, seen.ID)
	return err == nil && v.Status != seen.Status
}

// checkUndone reads the volume itself, because a list may lag behind the request.
func (s *Service) checkUndone(ctx context.Context, id string, c change) error {
	v, err := s.Volume(ctx, id)
	if err == nil && idle(v.Status) && !c.reached(v) {
		return fail(Failed, "Cinder could not %s volume %s. %s", c.verb, id, s.reason(ctx, id))
	}
	return err
}
