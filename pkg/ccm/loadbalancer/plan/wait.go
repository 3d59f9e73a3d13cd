package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	// stuckAfter is well above the time that an amphora takes to boot.
	stuckAfter = 10 * time.Minute
	// childPatience is how long a child may stay pending under an ACTIVE load balancer.
	childPatience = 2 * time.Minute

	firstDelay, longestDelay = 500 * time.Millisecond, 5 * time.Second
)

// delayAfter looks often at first, so that a quick write is followed quickly.
func delayAfter(waited time.Duration) time.Duration {
	return min(max(firstDelay, waited/2), longestDelay)
}

func (p planner) awaitLoadBalancer() {
	lb := p.lb
	wait := Wait{For: fmt.Sprintf("load balancer %s, which is %s", lb.ID, lb.Status), LoadBalancerID: lb.ID}
	if lb.Inconsistent {
		wait = Wait{For: "Octavia's lists to agree about load balancer " + lb.ID, Delay: delayAfter(lb.Age)}
	} else if wait.Blocked = lb.Age > stuckAfter; wait.Blocked {
		p.notify(model.Warning("LoadBalancerStuck", "Load balancer %s has been %s for more than %.0f minutes. "+
			"Give its ID to the cloud's administrator, who alone can end that", lb.ID, lb.Status, stuckAfter.Minutes()))
	}
	if p.Wait.For == "" {
		p.Wait = wait
	}
}

// awaitLists reports whether a list may still lack what an earlier request made.
func (p planner) awaitLists(until time.Time) bool {
	if until.IsZero() {
		return false
	}
	if p.Wait.For == "" {
		p.Wait = Wait{
			For: "the cloud to list what an earlier request may have made", Delay: max(until.Sub(p.Now), firstDelay),
		}
	}
	return true
}

// awaitChildren reports whether OVN is still at work on a child, though it calls the load
// balancer ACTIVE. An amphora's children are never at work by then, whatever their status says.
func (p planner) awaitChildren() bool {
	lb := p.lb
	pending := slices.ContainsFunc(lb.Own, func(l octavia.Listener) bool { return model.Unfinished(l.Status) }) ||
		slices.ContainsFunc(lb.OwnPools, func(pool *model.Pool) bool {
			return model.Unfinished(pool.Status) || pool.HasPendingChild()
		})
	if lb.Features.Proxies || !pending {
		return false
	}
	if lb.Age < childPatience {
		p.Wait = Wait{
			For: "the listeners and pools of load balancer " + lb.ID + " to become ACTIVE", Delay: delayAfter(lb.Age),
		}
		return true
	}
	p.notify(model.Warning("LoadBalancerStuck",
		"Listeners, pools or members of load balancer %s have been pending for more than %.0f minutes, "+
			"and are written again", lb.ID, childPatience.Minutes()))
	return false
}

// broken reports whether a child must be written again: it has failed, or OVN has forgotten it.
func (p planner) broken(status octavia.Status) bool {
	return status == octavia.Error || !p.lb.Features.Proxies && model.Unfinished(status)
}
