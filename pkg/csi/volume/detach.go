package volume

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// sharedDetachPolls is how long, in poll intervals, a multiattach volume may look idle while Nova detaches it.
const sharedDetachPolls = 60

// Detach returns once neither Nova nor Cinder has the volume on the server. An empty serverID
// means every server. The error is NotFound if there is no such volume.
func (s *Service) Detach(ctx context.Context, volumeID, serverID string) error {
	return exclusivelyDo(ctx, s, volumeKey(volumeID), func(ctx context.Context, op *operation) error {
		if serverID != everyServer {
			return s.detachFrom(ctx, op, volumeID, serverID)
		}
		v, err := s.Volume(ctx, volumeID)
		if err != nil {
			return err
		}
		records, err := s.records(ctx, v, everyServer)
		if err != nil {
			return err
		}
		servers := slices.Collect(maps.Keys(s.sentAttaches(v)))
		for _, record := range records {
			if record.ServerID != "" {
				servers = append(servers, record.ServerID)
			}
		}
		slices.Sort(servers)
		for _, id := range slices.Compact(servers) {
			if err := s.detachFrom(ctx, op, volumeID, id); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Service) detachFrom(ctx context.Context, op *operation, volumeID, serverID string) error {
	d := detaching{Service: s, op: op, serverID: serverID}
	_, err := s.follow(ctx, op, volumeID, func(v cinder.Volume) (bool, error) { return d.step(ctx, v) })
	return err
}

type detaching struct {
	*Service
	op       *operation
	serverID string
	sent     bool
	// recorded is true once the volume's metadata is up to date.
	recorded bool
	// tried is the status in which Nova was last asked to detach, and refusal its answer.
	tried   cinder.Status
	refusal error
}

func (d *detaching) step(ctx context.Context, v cinder.Volume) (done bool, err error) {
	_, here := v.AttachmentTo(d.serverID)
	held, serverGone := here, false
	if !here {
		if held, serverGone, err = d.askNova(ctx, d.serverID, v.ID); err != nil {
			return false, err
		}
	}
	if sent, mayLand := d.attachMayLand(v, d.serverID); mayLand && !held && !serverGone && !d.recorded {
		d.op.awaiting = awaitingAttach(d.serverID, sent)
		return false, nil
	}
	if err := d.record(ctx, v); refused(err) && transient(v.Status) {
		d.op.awaitEndOf(v)
		return false, nil
	} else if err != nil {
		return false, explainNotFound(err)
	}
	switch {
	case here:
		return false, d.stepAttached(ctx, v)
	case held && d.sent:
		d.op.awaiting = "Nova to drop its record of the attachment to server " + d.serverID
		return false, nil
	case held:
		// An attachment is under way, or the server is shelved and only reserves the volume.
		return false, d.send(ctx, v)
	case changingAttachment(v.Status):
		live, err := d.clearStaleRecords(ctx, v, d.serverID)
		return len(live) == 0, err
	default:
		return true, nil
	}
}

// record notes, before the detach, that the volume may have been used and that its attach has landed.
func (d *detaching) record(ctx context.Context, v cinder.Volume) error {
	changes := map[string]string{}
	if markedBlank(v) {
		changes[contract.BlankMetadata] = ""
	}
	sent := d.sentAttaches(v)
	if _, listed := sent[d.serverID]; listed {
		delete(sent, d.serverID)
		changes[attachesKey] = sent.String()
	}
	if len(changes) > 0 && !d.recorded {
		if err := d.cinder.SetVolumeMetadata(ctx, v.ID, changes); err != nil {
			return err
		}
	}
	d.recorded = true
	return nil
}

func (d *detaching) stepAttached(ctx context.Context, v cinder.Volume) error {
	switch {
	case v.Status == cinder.Detaching:
		d.op.awaitEndOf(v)
		if d.sent || d.tried == v.Status {
			return nil
		}
		d.tried = v.Status
		_, err := d.clearStaleRecords(ctx, v, d.serverID)
		return err
	case !d.sent && v.Status == cinder.BackingUp:
		d.op.awaitEndOf(v)
		return nil
	case !d.sent:
		return d.send(ctx, v)
	case v.Multiattach && time.Since(d.op.started) < sharedDetachPolls*d.options.PollInterval:
		// Its status also follows the other servers, so at first it says nothing about this one.
		return nil
	}
	v, err := d.Volume(ctx, v.ID)
	if _, here := v.AttachmentTo(d.serverID); here && v.Status == cinder.InUse {
		return fail(Failed, "Nova accepted and then gave up detaching volume %s, "+
			"most often because the guest still uses it: "+
			"see `openstack server event list %s`", v.ID, d.serverID)
	}
	return err
}

func (d *detaching) send(ctx context.Context, v cinder.Volume) error {
	if d.tried == v.Status && d.refusal != nil {
		return d.stillRefused(v)
	}
	err := d.nova.DetachVolume(ctx, d.serverID, v.ID)
	switch {
	case openstack.IsNotFound(err):
		_, err = d.clearStaleRecords(ctx, v, d.serverID)
		return err
	case refused(err):
		// The status may have moved on since it was read, so look once more before giving up.
		d.tried, d.refusal = v.Status, err
		d.op.awaitEndOf(v)
		return nil
	case err != nil:
		return err
	}
	klog.FromContext(ctx).V(2).Info("Detaching a volume", "volume", v.ID, "server", d.serverID)
	d.sent = true
	d.op.awaiting = "Nova to detach it from server " + d.serverID
	return nil
}

func (d *detaching) stillRefused(v cinder.Volume) error {
	switch _, here := v.AttachmentTo(d.serverID); {
	case transient(v.Status):
		return nil
	case !here:
		return fail(Blocked, "Nova has volume %s on server %s and Cinder does not (%w). %s",
			v.ID, d.serverID, d.refusal, novaOnlyRemedy(d.serverID, v.ID))
	case v.Status == cinder.InUse:
		return fail(Blocked, "Nova refuses to detach volume %s from server %s: %w", v.ID, d.serverID, d.refusal)
	default:
		return fail(Blocked, "Nova cannot detach volume %s in status %s (%w): %s",
			v.ID, v.Status, d.refusal, resetRemedy("volume", v.ID))
	}
}
