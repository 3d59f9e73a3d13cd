package volume

import (
	"errors"
	"time"

	"github.com/moorline/moorline/pkg/expectations"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// listLagPolls is how long, in poll intervals, a create may take to show in a list.
const listLagPolls = 20

const earlierCreate = "the outcome of an earlier request to create it"

func (s *Service) listLag() time.Duration { return listLagPolls * s.options.PollInterval }

// sendCreate sends a create and expects its result under key, unless Cinder clearly refused it.
func (s *Service) sendCreate(key string, send func() (id string, err error)) error {
	sent := time.Now()
	id, err := send()
	if mayHaveWorked(err) {
		s.creates.Expect(key, id, sent)
	} else {
		s.creates.Forget(key)
	}
	return err
}

func mayHaveWorked(err error) bool {
	kind := openstack.KindOf(err)
	return kind == openstack.Unavailable || kind == openstack.Unknown && !errors.Is(err, cinder.ErrTooOld)
}

// duplicateMayAppear reports whether a list that shows one resource of a name may still hide a newer
// one. That takes two creates, of which a previous process sent the first.
func (s *Service) duplicateMayAppear(op *operation, expected expectations.Expectation, created time.Time) bool {
	created = created.Add(-s.skew())
	if !expected.Expires.IsZero() {
		// Cinder's timestamps have whole seconds.
		if !expected.OutcomeUnknown() || !created.Add(time.Second).Before(expected.Sent) {
			return false
		}
		op.awaiting = earlierCreate
		return true
	}
	// The previous process may have sent the second too, if it could not yet see the first.
	inherited := s.creates.Inherited()
	if !inherited.OutcomeUnknown() || time.Since(created) >= s.listLag() || !created.Before(inherited.Sent) {
		return false
	}
	op.awaiting = "Cinder's list to show all that was made before the driver started"
	return true
}

// justStarted reports whether the operation began while lists could lack a previous process's work.
func (s *Service) justStarted(op *operation) bool { return op.started.Sub(s.started) < s.listLag() }
