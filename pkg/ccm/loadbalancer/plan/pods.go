package plan

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// findServingPods goes by the load balancer that has the clients, and only by what has been read back.
func (p planner) findServingPods() {
	if p.want.Pods == nil || p.want.Scope == model.RestrictionsOnly {
		return
	}
	lb, listeners := p.lb, p.want.Listeners
	for _, old := range p.want.Leftovers {
		if p.Status == nil && old.ID == p.want.Record.LoadBalancerID && (old != p.want.Outgoing || p.want.Moving()) {
			lb, listeners = old, old.Wanted
		}
	}
	if lb == nil || !lb.Claim.Joined() || lb.Busy() || lb.Status != octavia.Active {
		return
	}
	serving := sets.New[string]()
	for _, pod := range p.want.Pods.All {
		if pod.Ready {
			serving.Insert(pod.UID)
		}
	}
	for _, want := range listeners {
		if want.KeepMembers {
			return
		}
		present := sets.New[endpoint]()
		if pool := p.on(lb).portOf(want).serving; pool != nil {
			for _, member := range pool.Members {
				// Those that came in an amphora's own request can stay PENDING_CREATE, and serve.
				serves := member.Status == octavia.Active ||
					lb.Features.Proxies && member.Status == octavia.PendingCreate
				if serves && model.TuningOf(member.MemberSpec).Name == member.Name {
					present.Insert(endpoint{member.Address, member.Port})
				}
			}
		}
		for _, backend := range want.Backends {
			if !present.Has(endpoint{backend.Address, backend.Port}) {
				serving.Delete(backend.Pod.UID)
			}
		}
	}
	p.ServingPods = serving
}
