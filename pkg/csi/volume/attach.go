package volume

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// AttachRequest names a volume and a server.
type AttachRequest struct {
	VolumeID, ServerID string
	// Shared allows a multiattach volume to be attached to other servers at the same time.
	Shared bool
	// WhyExclusive ends the error for a volume that is not Shared and is attached elsewhere.
	WhyExclusive string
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
	// earlier is what the volume listed before this call's attach was recorded.
	earlier  sentAttaches
	recorded bool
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
	case idle(v.Status) && (a.shares(v) || v.Status == cinder.Available && !inUse(v)):
		return false, a.send(ctx, v)
	case inUse(v) || v.Status == cinder.InUse:
		return false, a.checkHolders(ctx, v)
	default:
		return a.checkIdle(ctx, a.op, v)
	}
}

func (a *attaching) shares(v cinder.Volume) bool { return a.Shared && v.Multiattach }

func (a *attaching) confirm(ctx context.Context, v cinder.Volume) (bool, error) {
	held, err := a.novaHolds(ctx, a.ServerID, v.ID)
	if err != nil {
		return false, err
	}
	if held {
		a.resetStaleTimers(v.ID)
		return true, nil
	}
	a.sent = false
	_, err = a.clearStaleRecords(ctx, v, a.ServerID)
	return false, err
}

func (a *attaching) send(ctx context.Context, v cinder.Volume) error {
	a.resetStaleTimers(v.ID)
	a.earlier = a.sentAttaches(v)
	if wait, err := a.otherAttachMayLand(ctx, v); wait || err != nil {
		return err
	}
	err := a.post(ctx, v)
	if refused(err) {
		// An earlier call may have got through without our hearing of it.
		held, lookup := a.novaHolds(ctx, a.ServerID, v.ID)
		if lookup != nil {
			return lookup
		}
		if !held {
			a.withdraw(ctx, v.ID)
			return fail(Blocked, "Nova refuses to attach volume %s, of zone %q, to server %s: %w",
				v.ID, v.Zone, a.ServerID, err)
		}
	} else if err != nil {
		if !mayHaveWorked(err) {
			a.withdraw(ctx, v.ID)
		}
		return explainNotFound(err)
	}
	klog.FromContext(ctx).V(2).Info("Attaching a volume", "volume", v.ID, "server", a.ServerID)
	a.sent = true
	a.op.awaiting = "Nova to attach it to server " + a.ServerID
	return nil
}

// otherAttachMayLand keeps a multiattach volume to one server, where Cinder would allow two.
func (a *attaching) otherAttachMayLand(ctx context.Context, v cinder.Volume) (bool, error) {
	for serverID := range a.earlier {
		sent, mayLand := a.attachMayLand(v, serverID)
		if !mayLand || serverID == a.ServerID || a.Shared || !v.Multiattach {
			continue
		}
		if _, gone, err := a.askNova(ctx, serverID, v.ID); !gone {
			a.op.awaiting = awaitingAttach(serverID, sent)
			return true, err
		}
	}
	return false, nil
}

func (a *attaching) post(ctx context.Context, v cinder.Volume) error {
	a.op.awaiting = "its turn among the attaches to server " + a.ServerID
	// A third of the call's time is kept for Nova's answer, so that the deadline does not cut it off.
	deadline, _ := ctx.Deadline()
	queueing, cancel := context.WithDeadline(ctx, deadline.Add(-deadline.Sub(a.op.started)/3))
	defer cancel()
	unlock, err := a.servers.lock(queueing, a.ServerID)
	if err != nil {
		return cmp.Or(ctx.Err(), fail(Pending, "volume %s: still waiting for %s", v.ID, a.op.awaiting))
	}
	defer unlock()
	for _, serverID := range v.Servers() {
		delete(a.earlier, serverID)
	}
	sent := maps.Clone(a.earlier)
	sent[a.ServerID] = a.cinderNow()
	a.op.awaiting = "Cinder to record the attach"
	if err := a.storeAttaches(ctx, v.ID, sent); err != nil {
		return err
	}
	a.recorded = true
	a.op.awaiting = "Nova to accept the attach to server " + a.ServerID
	_, err = a.nova.AttachVolume(ctx, a.ServerID, v.ID, v.Multiattach)
	if err == nil {
		a.accepted.Expect(recordKey(v.ID, a.ServerID), v.ID, sent[a.ServerID])
	}
	return err
}

// withdraw takes back the record of an attach that has clearly failed. A record that stays only delays a detach.
func (a *attaching) withdraw(ctx context.Context, volumeID string) {
	if !a.recorded {
		return
	}
	if err := a.storeAttaches(ctx, volumeID, a.earlier); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot record that an attach failed", "volume", volumeID)
	}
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
		a.withdraw(ctx, v.ID)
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
		return fail(Blocked, "volume %s is attached to %s, and its type %q is not a multiattach type: "+
			"run its pods on one Node, or copy it into a class with such a type", v.ID, holders(others), v.Type)
	case a.WhyExclusive != "":
		return fail(Blocked, "volume %s is attached to %s: %s", v.ID, holders(others), a.WhyExclusive)
	default:
		return fail(Blocked, "volume %s is attached to %s, and its access mode allows one Node at a time. %s",
			v.ID, holders(others), howToDetach)
	}
}

const howToDetach = "Stop the pod that uses it there. If nothing does, run `openstack server remove volume`"
