package plan

import (
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// admitted checks that a Service may start to use a load balancer that is not its own.
func (p *planner) admitted() bool {
	if p.lb.Claim.Joined() {
		return true
	}
	if reason := p.refusal(); reason != "" {
		p.problem("cannot share load balancer %s: %s", p.lb.ID, reason)
		return false
	}
	free := true
	for _, want := range p.want.Listeners {
		free = p.slotIsFree(want.Slot) && free
	}
	return free && !p.want.Sealed
}

func (p *planner) refusal() string {
	users := 0
	for _, tag := range p.lb.Tags {
		if !strings.HasPrefix(tag, model.NamePrefix) {
			continue
		}
		users++
		// Namespaces and Services have no underscore in their names; a cluster may.
		fields := strings.Split(tag, "_")
		if p.want.SameNamespace && fields[len(fields)-2] != p.want.Owner.Namespace {
			return "a Service of another namespace uses it, and shared-lb-same-namespace is set"
		}
	}
	switch {
	case users >= p.want.MaxUsers:
		return count(users, "Service") + " use it already, and max-shared-lb allows no more"
	case p.want.Floating.Internal:
		return "an internal Service cannot borrow a load balancer, whose owner decides whether it is public"
	case p.lb.VIP4().IsValid() && p.lb.Floating == nil:
		return "it has no floating IP, and only its owner may give it one"
	}
	return ""
}

func (p *planner) slotIsFree(slot model.Slot) bool {
	i := slices.IndexFunc(p.lb.Foreign, inSlot(slot))
	if i >= 0 {
		p.problem("port %s of load balancer %s is taken by listener %s, which is not this Service's",
			slot, p.lb.ID, p.lb.Foreign[i].ID)
	}
	return i < 0 && !p.blockedByMonitor(slot)
}
