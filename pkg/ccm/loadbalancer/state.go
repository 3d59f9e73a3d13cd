package loadbalancer

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/apply"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
)

const (
	// patientFailures is how often in a row a write may be turned away as too early before that counts
	// as a failure. With the delays between them it is over a minute.
	patientFailures                  = 20
	firstBusyDelay, longestBusyDelay = 250 * time.Millisecond, 5 * time.Second
	// promptRetries of a restriction that got no answer come before the rest of the job, which may be long.
	promptRetries = 2
	// retryAge makes a failed step due during a long wait, such as for a drain.
	retryAge = 5 * time.Minute
	// historyAge is longer than any back-off.
	historyAge = 2 * time.Hour
)

// state is what the engine remembers of one Service. Losing it costs reads, and one more try of
// each step that had failed.
type state struct {
	// service and members are hashes of the inputs that history is about.
	service, members string
	history          model.History
	queued           []*apply.PortWrite
	// recording is what the last reconcile found missing in the state annotation.
	recording unrecordedUse

	// applied is nil until this process has seen the Service in sync.
	applied *model.Applied
	// refreshed is when everything was last read afresh.
	refreshed time.Time
}

type states struct {
	started time.Time

	mu    sync.Mutex
	byUID map[string]*state
}

func (s *states) with(uid string, use func(*state)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byUID == nil {
		s.byUID = map[string]*state{}
	}
	if s.byUID[uid] == nil {
		s.byUID[uid] = &state{history: model.History{}, refreshed: s.started}
	}
	use(s.byUID[uid])
}

// begin makes failed steps due again unless the reconcile only follows a wait. It returns the
// writes to ports that have ended since the last.
func (s *states) begin(service *model.Service, trigger model.Trigger) (ended []model.Write) {
	inputs := service.Hash
	if service.Deleting {
		inputs = "deleting"
	}
	s.with(service.Owner.UID, func(st *state) {
		if st.service != inputs {
			st.service, st.history = inputs, model.History{}
		}
		if trigger == model.Refresh {
			st.refreshed = time.Now()
		}
		for key, attempt := range st.history {
			attempt.Due = attempt.Due || trigger != model.Continue || time.Since(attempt.At) > retryAge
			if st.history[key] = attempt; time.Since(attempt.At) > historyAge {
				delete(st.history, key)
			}
		}
		st.queued = slices.DeleteFunc(st.queued, func(w *apply.PortWrite) bool {
			write, done := w.Outcome()
			if done {
				ended = append(ended, write)
			}
			return done
		})
	})
	return ended
}

// historyOf counts a repeated write as one without effect only while the members stay the same.
func (s *states) historyOf(want *model.Desired) (history model.History) {
	members := membersHash(want)
	s.with(want.Owner.UID, func(st *state) {
		if st.members != members {
			st.members = members
			for key, attempt := range st.history {
				attempt.Accepted = 0
				st.history[key] = attempt
			}
		}
		history = maps.Clone(st.history)
	})
	return history
}

// record returns how long to wait before the next plan.
func (s *states) record(write model.Write) (delay time.Duration) {
	s.with(write.Service, func(st *state) {
		last := st.history[write.Key]
		attempt := model.Attempt{At: write.Sent, Err: write.Err, Failures: last.Failures + 1, Accepted: last.Accepted}
		switch kind := openstack.KindOf(write.Err); {
		case write.Err == nil:
			attempt.Failures, attempt.Accepted = 0, last.Accepted+1
		case (kind == openstack.Busy || kind == openstack.Stale) && attempt.Failures < patientFailures,
			kind == openstack.Unavailable && write.Priority == model.Restricts && attempt.Failures <= promptRetries:
			attempt.Err, delay = nil, min(firstBusyDelay<<attempt.Failures, longestBusyDelay)
		}
		st.history[write.Key] = attempt
	})
	return delay
}

// queue notes the Service's new writes to ports, and returns all that have not been recorded yet.
func (s *states) queue(uid string, submitted ...*apply.PortWrite) (queued []*apply.PortWrite) {
	s.with(uid, func(st *state) {
		for _, w := range submitted {
			if w.Key().Service == uid && !slices.Contains(st.queued, w) {
				st.queued = append(st.queued, w)
			}
		}
		queued = slices.Clone(st.queued)
	})
	return queued
}

func (s *states) forget(uid string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byUID, uid)
}

func (s *states) forgetFailures() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range s.byUID {
		maps.DeleteFunc(st.history, func(_ model.Key, attempt model.Attempt) bool { return attempt.Err != nil })
	}
}
