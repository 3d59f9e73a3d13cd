package loadbalancer

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	adoptionsAtOnce = 3
	// adoptionLease frees the turn of a load balancer that is stuck, or of a paused Service.
	adoptionLease = 5 * time.Minute
)

// adoptionGate lets a few Services be adopted at a time, and none after one has failed. Even
// a change of tags goes through the amphora, and one that has been broken unnoticed drops to
// ERROR on it.
type adoptionGate struct {
	mutex sync.Mutex
	turns map[types.UID]turn
}

type turn struct {
	loadBalancerID string
	since          time.Time
	failed         bool
}

// state reports whether the Service could start now, and which load balancer failed, if any.
func (g *adoptionGate) state(uid types.UID) (open bool, failedID string) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.stateLocked(uid)
}

func (g *adoptionGate) stateLocked(uid types.UID) (open bool, failedID string) {
	maps.DeleteFunc(g.turns, func(_ types.UID, t turn) bool { return !t.failed && time.Since(t.since) > adoptionLease })
	for _, t := range g.turns {
		if t.failed {
			return false, t.loadBalancerID
		}
	}
	_, started := g.turns[uid]
	return started || len(g.turns) < adoptionsAtOnce, ""
}

func (g *adoptionGate) enter(uid types.UID, loadBalancerID string) (entered bool, failedID string) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if entered, failedID = g.stateLocked(uid); entered {
		if g.turns == nil {
			g.turns = map[types.UID]turn{}
		}
		g.turns[uid] = turn{loadBalancerID: loadBalancerID, since: time.Now()}
	}
	return entered, failedID
}

// observe learns how a turn went.
func (g *adoptionGate) observe(uid types.UID, lb *model.Balancer) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	t, started := g.turns[uid]
	switch {
	case !started:
	case lb == nil || lb.ID != t.loadBalancerID || lb.Status == octavia.Active && lb.Claim.Marked:
		delete(g.turns, uid)
	case !lb.Status.Pending():
		t.failed = lb.Status == octavia.Error
		g.turns[uid] = t
	}
}

func (g *adoptionGate) release(uid types.UID) { g.observe(uid, nil) }
