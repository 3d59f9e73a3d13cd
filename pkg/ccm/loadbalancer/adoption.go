package loadbalancer

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	adoptionsAtOnce = 3
	// adoptionLease frees the turn of a load balancer that is stuck, or of a paused Service.
	adoptionLease = 5 * time.Minute
	// turnPoll costs no request.
	turnPoll = time.Second
)

// adoptions lets a few Services be adopted at a time, and none after one has failed. Even a change
// of tags goes through the amphora, and one that has been broken unnoticed drops to ERROR on it.
type adoptions struct {
	mu    sync.Mutex
	turns map[string]turn
}

type turn struct {
	loadBalancerID string
	since          time.Time
	failed         bool
}

// admit learns how the Services' turns are going, and returns those that must wait for one. A Service
// whose traffic depends on its plan never waits.
func (a *adoptions) admit(s stages) (waiting sets.Set[string]) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.turns == nil {
		a.turns = map[string]turn{}
	}
	waiting = sets.New[string]()
	for i, want := range s.desired {
		if want.Found.Err != nil {
			continue
		}
		uid, lb, planned := want.Owner.UID, want.Target, s.plan.Services[i]
		if t, started := a.turns[uid]; started && (lb == nil || want.Deleting) {
			delete(a.turns, uid)
		} else if started && !lb.Status.Pending() {
			t.failed = lb.ID == t.loadBalancerID && lb.Status == octavia.Error
			a.turns[uid] = t
		}
		switch {
		case !planned.Adopts:
		case planned.MovesTraffic || a.isOpen(uid):
			a.turns[uid] = turn{loadBalancerID: lb.ID, since: time.Now()}
		default:
			waiting.Insert(uid)
		}
	}
	return waiting
}

// isOpen needs a.mu.
func (a *adoptions) isOpen(uid string) bool {
	maps.DeleteFunc(a.turns, func(_ string, t turn) bool { return !t.failed && time.Since(t.since) > adoptionLease })
	_, started := a.turns[uid]
	return a.failedID() == "" && (started || len(a.turns) < adoptionsAtOnce)
}

// failedID needs a.mu.
func (a *adoptions) failedID() string {
	for _, t := range a.turns {
		if t.failed {
			return t.loadBalancerID
		}
	}
	return ""
}

// await takes the Service's turn as soon as one is free, so that the others go on waiting.
func (a *adoptions) await(ctx context.Context, uid string) {
	_ = wait.PollUntilContextCancel(ctx, turnPoll, false, func(context.Context) (bool, error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		open := a.isOpen(uid)
		if open {
			a.turns[uid] = turn{since: time.Now()}
		}
		return open, nil
	})
}

func (a *adoptions) halted() []model.Notice {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.failedID() == "" {
		return nil
	}
	return []model.Notice{model.Warning("LoadBalancerAdoptionHalted",
		"Adoption has stopped, because load balancer %s went to ERROR while it was being marked. "+
			"This Service's ports and members are still kept current. Adoption goes on when that one is repaired, "+
			"or the controller is restarted", a.failedID())}
}

func (a *adoptions) release(uid string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.turns, uid)
}
