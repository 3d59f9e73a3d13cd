package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	reasonReplacementWaits = "LoadBalancerReplacementWaiting"
	// healthPatience is how long a new amphora may take to report on its members.
	healthPatience = time.Minute
)

// keepOrAbandon looks after a leftover while the target does not serve. One that was overtaken before it
// served goes at once, since it holds quota. Any other may carry the traffic, and follows the Nodes.
func (p planner) keepOrAbandon() {
	lb := p.lb
	switch {
	case lb.Floating == nil && lb != p.want.Outgoing && lb.ID != p.want.Record.LoadBalancerID &&
		(lb.Replaces() != "" || !lb.Group().IsZero()):
		p.leave()
	case lb.Busy() && lb.Age < stuckAfter:
		// Its next pool must not wait for the target.
		p.Wait = Wait{}
		p.awaitLoadBalancer()
	case !lb.Busy() && lb.Status == octavia.Active:
		p.keepServing()
	}
}

// keepServing makes the edits that cannot wait: those of members and certificates, and the removal of ports.
func (p planner) keepServing() {
	lb := p.lb
	for _, want := range lb.Wanted {
		port := p.portOf(want)
		if p.Closed != "" || port.serving == nil {
			continue
		}
		p.followNodes(want, port.serving)
		renews := !want.AwaitsUpload || p.uploaded.Op != ""
		if port.pool = port.serving; lb.Editable && want.Err == nil && renews &&
			port.listener.Protocol == want.Protocol {
			p.updateListener(port)
		}
	}
	for _, listener := range lb.Own {
		wanted := func(want model.Listener) bool { return want.Slot == model.SlotOf(listener) }
		if !slices.ContainsFunc(lb.Wanted, wanted) {
			p.removePort(listener, true, nil)
		}
	}
}

// mayMove reports whether the owner may move the floating IP to the replacement. For a guest it only
// notes whether that is ready.
func (p planner) mayMove() bool {
	lb, ready := p.lb, p.isReady()
	if !lb.Claim.Owns {
		if ready {
			p.moved.Insert(p.want.Owner.UID)
		}
		p.Wait.For = cmp.Or(p.Wait.For, lb.DescribeOwner()+" to move the address to load balancer "+lb.ID)
		return false
	}
	if !ready {
		p.Wait.For = cmp.Or(p.Wait.For, "the ports to be ready on load balancer "+lb.ID)
		return false
	}
	for _, other := range p.Desired {
		stays := func(use *model.Use) bool { return use.ID == p.want.Outgoing.ID && use.Claim.Joined() }
		unread := other.Found.Err != nil && slices.Contains(p.want.Outgoing.Tags, other.Owner.Tag())
		if other == p.want || other.Deleting || !unread && !slices.ContainsFunc(other.Uses(), stays) ||
			p.moved.Has(other.Owner.UID) {
			continue
		}
		p.Wait.For = cmp.Or(p.Wait.For, fmt.Sprintf("Service %s to be ready on load balancer %s", other.Owner, lb.ID))
		if out := p.out[other.Owner.UID]; other.Invalid != nil || len(out.Problems) > 0 || out.Closed != "" {
			p.notify(model.Warning(reasonReplacementWaits, "The address stays on load balancer %s, because Service %s "+
				"shares it and cannot move. Its Events say why", p.want.Outgoing.ID, other.Owner))
		}
		return false
	}
	return p.isHealthy()
}

// isReady reports whether the load balancer could take the Service's traffic. It may trail the Nodes by
// a write, or it would never be ready while they keep changing.
func (p planner) isReady() bool {
	unfinished := func(step model.Step) bool {
		return step.Service == p.want.Owner.UID && step.LoadBalancer == p.lb.ID &&
			(step.Priority != model.Follows || step.Op == model.AddMember)
	}
	return p.want.Scope == model.Everything && len(p.Problems)+len(p.needed) == 0 && !p.incomplete && !p.noExposure &&
		!slices.ContainsFunc(p.steps, unfinished)
}

// isHealthy goes by the monitors, unless the old load balancer is no better.
func (p planner) isHealthy() bool {
	lb := p.lb
	// Under constant change the last write is always recent, so after a long time the status counts as it is.
	young := lb.Age+lb.UpdatedAt.Sub(lb.CreatedAt.Time) < stuckAfter
	switch status := lb.OperatingStatus; {
	case young && lb.Age < p.detectionTime():
	case status == p.want.Outgoing.OperatingStatus:
		return true
	case status == "ERROR":
		p.notify(model.Warning(reasonReplacementWaits, "The address stays on load balancer %s, because the monitors "+
			"of its replacement %s find no working member. Check that it can reach them, or remove %s",
			p.want.Outgoing.ID, lb.ID, annotation.AllowReplacement))
	case status != "OFFLINE" || lb.Age > healthPatience:
		return true
	}
	p.Wait = Wait{For: "the members of load balancer " + lb.ID + " to be healthy", LoadBalancerID: lb.ID}
	return false
}

// detectionTime is how long the slowest monitor takes to report a member that it cannot reach.
func (p planner) detectionTime() (longest time.Duration) {
	const heartbeat = 10 * time.Second
	for _, other := range append(p.neighbours(), p.want) {
		for _, listener := range other.Listeners {
			if m := listener.Monitor; m != nil {
				longest = max(longest, time.Duration((m.Delay+m.Timeout)*m.MaxRetriesDown)*time.Second+heartbeat)
			}
		}
	}
	return longest
}

// drainingSince is zero unless the Service was published on the load balancer that it is leaving.
func (p planner) drainingSince() time.Time {
	switch old, record := p.want.Outgoing, p.want.Record; {
	case old == nil:
		return time.Time{}
	case record.LoadBalancerID == old.ID:
		return p.nextSecond().UTC()
	default:
		return record.DrainingSince
	}
}

// drained reports whether the outgoing load balancer has had its time for the connections that it has.
func (p planner) drained() bool {
	timeout := p.want.Settings.DrainTimeout
	ends := p.drainingSince().Add(timeout)
	if timeout > 0 && p.Now.Before(ends) {
		p.awaitDrain(ends)
		return false
	}
	return true
}
