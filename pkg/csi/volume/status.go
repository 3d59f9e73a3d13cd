package volume

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// reason returns Cinder's last message about a resource. The failure is reported with or without one.
func (s *Service) reason(ctx context.Context, id string) string {
	messages, err := s.cinder.Messages(ctx, id)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot read Cinder's messages", "id", id, "err", err)
	}
	if len(messages) == 0 {
		return "Cinder gives no reason; the cloud's administrator can find it in the logs"
	}
	last := messages[0]
	return fmt.Sprintf("Cinder's last message, of %s, is %q (request %s)",
		last.CreatedAt.UTC().Format("2006-01-02 15:04:05Z"), last.Text, last.RequestID)
}

// resetRemedy is for a status that only an administrator can end. We never reset one ourselves:
// it changes the record and not the storage.
func resetRemedy(kind, id string) string {
	command := "openstack volume " + kind
	if kind == "volume" {
		command = "openstack volume"
	}
	return fmt.Sprintf("an administrator must check the %s and correct its status with `%s set --state STATE %s`",
		kind, command, id)
}

// unusable is the error for a volume whose status rules an operation out.
func (s *Service) unusable(ctx context.Context, v cinder.Volume) error {
	remedy := resetRemedy("volume", v.ID)
	switch v.Status {
	case cinder.Deleting:
		return fail(Blocked, "volume %s is being deleted, so it can no longer be used", v.ID)
	case cinder.Unmanaging:
		return fail(Blocked, "an administrator is taking volume %s out of Cinder", v.ID)
	case cinder.AwaitingTransfer:
		return fail(Blocked, "volume %s is offered to another project: cancel the transfer with "+
			"`openstack volume transfer request delete`, which `openstack volume transfer request list` names", v.ID)
	case "":
		return fail(Blocked, "volume %s has no status, as after a failed backup of one of its snapshots: %s",
			v.ID, remedy)
	case cinder.ErrorRestoring:
		remedy = "a backup was only partly restored to it, so restore the backup to a new claim"
	case cinder.ErrorManaging:
		remedy = "Cinder could not import it, so an administrator must import it again"
	case cinder.ErrorExtending:
		remedy = "it failed to grow, and " + remedy
	}
	return fail(Blocked, "volume %s has status %s: %s. %s", v.ID, v.Status, remedy, s.reason(ctx, v.ID))
}

func building(status cinder.Status) bool {
	return status == cinder.Creating || status == cinder.Downloading || status == cinder.RestoringBackup
}

func changingAttachment(status cinder.Status) bool {
	return status == cinder.Reserved || status == cinder.Attaching || status == cinder.Detaching
}

// transient reports whether Cinder leaves the status by itself, for one in which the volume is usable.
func transient(status cinder.Status) bool {
	return building(status) || changingAttachment(status) ||
		slices.Contains([]cinder.Status{
			cinder.Extending, cinder.Retyping, cinder.BackingUp, cinder.Uploading, cinder.Maintenance, cinder.Managing,
		}, status)
}

func idle(status cinder.Status) bool { return status == cinder.Available || status == cinder.InUse }

func (op *operation) awaitEndOf(v cinder.Volume) {
	op.awaiting = fmt.Sprintf("volume %s to leave status %s", v.ID, v.Status)
	switch {
	case changingAttachment(v.Status):
		op.awaiting += ". If it stays so, see the server's events (`openstack server event list`); " +
			"if Nova is no longer at work, " + resetRemedy("volume", v.ID)
	case v.Status == cinder.BackingUp:
		op.awaiting += ", which it does when its backup ends"
	case v.Status == cinder.Maintenance:
		op.awaiting += ", which it does when the cloud's administrator has finished moving it"
	}
}
