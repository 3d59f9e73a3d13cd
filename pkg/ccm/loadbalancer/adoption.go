package loadbalancer

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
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

// enter with urgent set always succeeds, and still counts as a turn.
func (g *adoptionGate) enter(uid types.UID, loadBalancerID string, urgent bool) (entered bool, failedID string) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if entered, failedID = g.stateLocked(uid); !entered && !urgent {
		return false, failedID
	}
	if g.turns == nil {
		g.turns = map[types.UID]turn{}
	}
	g.turns[uid] = turn{loadBalancerID: loadBalancerID, since: time.Now()}
	return true, ""
}

// observe learns how a turn is going.
func (g *adoptionGate) observe(uid types.UID, lb *model.Balancer) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if t, started := g.turns[uid]; started && !lb.Status.Pending() {
		t.failed = lb.ID == t.loadBalancerID && lb.Status == octavia.Error
		g.turns[uid] = t
	}
}

func (g *adoptionGate) release(uid types.UID) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	delete(g.turns, uid)
}

// takeTurn makes an adoption wait, unless traffic depends on what else the pass would write.
func (p *pass) takeTurn() bool {
	lb := p.have.Target
	if len(p.plan.Marks) == 0 || lb.Claim.Marked || !lb.Claim.Joined() {
		return true
	}
	entered, failedID := p.adoptions.enter(p.service.UID, lb.ID,
		len(p.plan.Expose) > 0 || slices.ContainsFunc(p.plan.Build, movesTraffic))
	if entered {
		return true
	}
	p.memory.wait = nil
	p.await(wait{what: "its turn to be adopted", forTurn: true})
	p.result.RetryAfter = turnPoll
	if failedID != "" {
		p.notify(model.Warning("LoadBalancerAdoptionHalted",
			"Adoption has stopped, because load balancer %s went to ERROR while it was being marked. "+
				"This Service's ports and members are still kept current. Adoption goes on when that one is repaired, "+
				"or the controller is restarted", failedID))
	}
	return false
}

func movesTraffic(step model.Step) bool {
	switch action := step.Action.(type) {
	case plan.SetMembers:
		return !action.SameEndpoints
	case plan.CreateListener, plan.UpdateListener, plan.DeleteListener, plan.CreateMember, plan.DeleteMember:
		return true
	}
	return false
}
