package volume

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// AttachRequest names a volume and a server.
type AttachRequest struct {
	VolumeID, ServerID string
	// Shared allows a multiattach volume to be attached to other servers at the same time.
	Shared bool
}

// Attach returns once both Nova and Cinder say that the volume is attached to the server.
func (s *Service) Attach(ctx context.Context, req AttachRequest) (cinder.Volume, error) {
	return exclusively(ctx, s, volumeKey(req.VolumeID),
		func(ctx context.Context, op *operation) (cinder.Volume, error) {
			a := attaching{Service: s, AttachRequest: req, op: op}
			return s.follow(ctx, op, req.VolumeID, func(v cinder.Volume) (bool, error) { return a.step(ctx, v) })
		})
}

type attaching struct {
	*Service
	AttachRequest
	op   *operation
	sent bool
	// inspected is the status in which the records were last read. Once a status is enough.
	inspected cinder.Status
}

func (a *attaching) step(ctx context.Context, v cinder.Volume) (done bool, err error) {
	_, here := v.AttachmentTo(a.ServerID)
	switch {
	case here && v.Status != cinder.Detaching:
		return a.confirm(ctx, v)
	case a.sent:
		return false, a.checkProgress(ctx, v)
	case settled(v.Status) && (a.shares(v) || v.Status == cinder.Available && !inUse(v)):
		return false, a.send(ctx, v)
	case inUse(v) || v.Status == cinder.InUse:
		return false, a.checkHolders(ctx, v)
	default:
		return a.awaitSettled(ctx, a.op, v)
	}
}

func (a *attaching) shares(v cinder.Volume) bool { return a.Shared && v.Multiattach }

func (a *attaching) confirm(ctx context.Context, v cinder.Volume) (bool, error) {
	held, err := a.novaHolds(ctx, a.ServerID, v.ID)
	if err != nil {
		return false, err
	}
	if held {
		a.forgetSuspects(v.ID)
		return true, nil
	}
	a.sent = false
	_, err = a.clearStaleRecords(ctx, v, a.ServerID)
	return false, err
}

func (a *attaching) send(ctx context.Context, v cinder.Volume) error {
	a.forgetSuspects(v.ID)
	_, err := a.nova.AttachVolume(ctx, a.ServerID, v.ID, v.Multiattach)
	if refused(err) {
		// An earlier call may have got through without our hearing of it.
		if held, lookup := a.novaHolds(ctx, a.ServerID, v.ID); lookup != nil || !held {
			return fail(Blocked, "%w", err)
		}
	} else if err != nil {
		return explainNotFound(err)
	}
	klog.FromContext(ctx).V(2).Info("Attaching a volume", "volume", v.ID, "server", a.ServerID)
	a.sent = true
	a.op.awaiting = "Nova to attach it to server " + a.ServerID
	return nil
}

// checkProgress notices an attachment that Nova has rolled back.
func (a *attaching) checkProgress(ctx context.Context, v cinder.Volume) error {
	if changingAttachment(v.Status) {
		a.op.awaitEndOf(v)
		return nil
	}
	held, err := a.novaHolds(ctx, a.ServerID, v.ID)
	if err != nil {
		return err
	}
	if !held {
		return fail(Failed, "Nova accepted and then gave up attaching volume %s: "+
			"see `openstack server event list %s`. %s", v.ID, a.ServerID, a.reason(ctx, v.ID))
	}
	a.op.awaiting = "Cinder to show the attachment that Nova has. " + novaOnlyRemedy(a.ServerID, v.ID)
	return nil
}

func novaOnlyRemedy(serverID, volumeID string) string {
	return fmt.Sprintf("If they go on disagreeing, an administrator must run `nova-manage volume_attachment "+
		"refresh %s %s`", serverID, volumeID)
}

// checkHolders fails if the volume belongs to another server, and otherwise lets the wait go on.
func (a *attaching) checkHolders(ctx context.Context, v cinder.Volume) error {
	a.op.awaitEndOf(v)
	if v.Status == a.inspected {
		return nil
	}
	a.inspected = v.Status
	live, err := a.clearStaleRecords(ctx, v, everyServer)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(live, func(r cinder.Attachment) bool { return r.ServerID == a.ServerID })
	switch {
	case len(others) == 0 || a.shares(v):
		return nil
	case a.Shared:
		return fail(Blocked, "volume %s is attached to %s, and its type %q is not a multiattach type",
			v.ID, holders(others), v.Type)
	default:
		return fail(Blocked, "volume %s is attached to %s", v.ID, holders(others))
	}
}
