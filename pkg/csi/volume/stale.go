package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// staleAfter outlasts the moments in which Nova and Cinder disagree in the course of normal work.
const staleAfter = 10 * time.Minute

const everyServer = ""

// novaHolds is Nova's account of an attachment. A server that it says is gone holds nothing.
func (s *Service) novaHolds(ctx context.Context, serverID, volumeID string) (bool, error) {
	held, _, err := s.askNova(ctx, serverID, volumeID)
	return held, err
}

func (s *Service) askNova(ctx context.Context, serverID, volumeID string) (held, serverGone bool, err error) {
	attachments, err := s.nova.ListVolumeAttachments(ctx, serverID)
	if openstack.IsNotFound(err) && !strings.Contains(err.Error(), serverID) {
		// Not wrapped, so that no caller takes it for an answer.
		return false, false, fmt.Errorf("cannot tell whether server %s exists, since Nova's \"not found\" does not "+
			"name it; check Nova's endpoint in the catalog: %s", serverID, err.Error())
	}
	held = slices.ContainsFunc(attachments, func(a nova.VolumeAttachment) bool { return a.VolumeID == volumeID })
	return held, openstack.IsNotFound(err), openstack.IgnoreNotFound(err)
}

// records returns Cinder's attachment records for one server, or for everyServer. Where they
// cannot be read it makes do with the volume's finished attachments, which have no ID.
func (s *Service) records(ctx context.Context, v cinder.Volume, serverID string) ([]cinder.Attachment, error) {
	records, err := s.cinder.Attachments(ctx, v.ID)
	if errors.Is(err, cinder.ErrTooOld) || openstack.KindOf(err) == openstack.Forbidden {
		for _, attachment := range v.Attachments {
			records = append(records, cinder.Attachment{ServerID: attachment.ServerID})
		}
	} else if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(records, func(r cinder.Attachment) bool {
		return serverID != everyServer && r.ServerID != serverID
	}), nil
}

// clearStaleRecords compares Cinder's records with Nova's, and returns those that Nova stands by
// or that are not Nova's. One that Nova denies is an error until it has been deleted. The caller
// holds the volume, so no call of ours is in flight.
func (s *Service) clearStaleRecords(
	ctx context.Context, v cinder.Volume, serverID string,
) (live []cinder.Attachment, err error) {
	records, err := s.records(ctx, v, serverID)
	if err != nil {
		return nil, err
	}
	if len(records) == 0 && serverID == everyServer {
		return nil, s.checkStatusWithoutRecord(ctx, v)
	}
	var problems []error
	for _, record := range records {
		held := record.ServerID == ""
		if !held {
			if held, err = s.novaHolds(ctx, record.ServerID, v.ID); err != nil {
				return nil, err
			}
		}
		if held {
			s.staleSince.delete(recordKey(v.ID, record.ID))
			live = append(live, record)
		} else {
			problems = append(problems, s.clearRecord(ctx, v, record))
		}
	}
	return live, errors.Join(problems...)
}

func recordKey(volumeID, recordID string) string { return volumeID + "/" + recordID }

func (s *Service) clearRecord(ctx context.Context, v cinder.Volume, record cinder.Attachment) error {
	disagreement := fmt.Sprintf("volume %s is %s for server %s in Cinder, but Nova has no such attachment",
		v.ID, v.Status, record.ServerID)
	remedy := "an administrator must run `openstack --os-volume-api-version 3.27 volume attachment delete " +
		cmp.Or(record.ID, "ID") + "`"
	if record.ID == "" {
		return fail(Blocked, "%s, and Cinder does not show the driver its records: %s", disagreement, remedy)
	}
	key := recordKey(v.ID, record.ID)
	first := s.staleSince.get(key)
	if first.IsZero() {
		first = time.Now()
		s.staleSince.set(key, first)
	}
	if left := staleAfter - time.Since(first); left > 0 {
		return fail(Blocked, "%s. Record %s will be deleted if Nova still says so after %s",
			disagreement, record.ID, first.Add(staleAfter).UTC().Format(time.RFC3339))
	}
	if err := openstack.IgnoreNotFound(s.cinder.DeleteAttachment(ctx, record.ID)); needsAdministrator(err) {
		return fail(Blocked, "%s, and Cinder will not let the driver delete the record (%w): %s",
			disagreement, err, remedy)
	} else if err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Deleted an attachment record that Nova does not know",
		"volume", v.ID, "server", record.ServerID, "attachment", record.ID)
	staleRecordsDeleted.Inc()
	s.staleSince.delete(key)
	return nil
}

// needsAdministrator includes a 500. Cinder asks Nova with a token made from the caller's, and
// Keystone makes none from that of an application credential or a trust.
func needsAdministrator(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	return ok && (failure.Status == http.StatusInternalServerError ||
		slices.Contains([]openstack.Kind{openstack.Forbidden, openstack.Conflict, openstack.Invalid}, failure.Kind))
}

// checkStatusWithoutRecord fails for a volume that is held by its status alone.
func (s *Service) checkStatusWithoutRecord(ctx context.Context, seen cinder.Volume) error {
	v, err := s.cinder.Volume(ctx, seen.ID)
	if err != nil || v.Status != seen.Status || v.Status == cinder.Available {
		return err
	}
	return fail(Blocked, "volume %s has status %s but no attachment record that the driver can see: %s",
		v.ID, v.Status, resetRemedy("volume", v.ID))
}

// resetStaleTimers restarts the clock of a volume's records.
func (s *Service) resetStaleTimers(volumeID string) {
	s.staleSince.deleteWhere(func(key string, _ time.Time) bool {
		return strings.HasPrefix(key, recordKey(volumeID, ""))
	})
}

func holders(records []cinder.Attachment) string {
	var names []string
	for _, record := range records {
		name := "server " + record.ServerID
		if record.ServerID == "" {
			name = "a host that Nova does not manage"
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return joinFew(names)
}
