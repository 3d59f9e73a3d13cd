package plan

import (
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// addMonitorSteps keeps OVN's for the end of the plan. Its monitor takes the port to watch from
// the pool's listener when it is made, and watches nothing if the pool has none yet.
func (p *planner) addMonitorSteps(steps []model.Step) {
	if p.lb.Provider == model.OVN {
		p.lastMonitors = append(p.lastMonitors, steps...)
	} else {
		p.Build = append(p.Build, steps...)
	}
}

// clearWayFor takes the Service's monitors away while a listener is added, where they would leave
// the load balancer pending for good. It returns the chain for that listener, which must be
// skipped if one of them stays.
func (p *planner) clearWayFor(slot model.Slot) (chain string) {
	if chain, cleared := p.clearedBy[slot.Transport]; cleared {
		return chain
	}
	chain = ChainOf(slot)
	for _, pool := range p.lb.OwnPools {
		monitor := pool.Monitor
		if !p.want.MonitorsBlockListeners || monitor == nil || pool.Protocol != slot.Transport ||
			pool.Status != octavia.Active ||
			!p.lb.Claim.OwnsChild("monitor", monitor.Name, monitor.Tags) {
			continue
		}
		if p.clearedBy == nil {
			p.clearedBy = map[octavia.Protocol]string{}
		}
		p.clearedBy[slot.Transport] = chain
		step := removal(model.Seamless, DeleteMonitor{p.onPool(pool.ID), monitor.ID},
			"delete monitor %s while a listener is added", monitor.ID)
		p.Build = append(p.Build, chained(chain, false, step)...)
		p.addMonitorSteps(chained(chain+"monitor/", true, p.monitorAnew(pool)...))
	}
	return chain
}

// blockedByMonitor refuses a listener beside a monitor that is not ours to take away.
func (p *planner) blockedByMonitor(slot model.Slot) bool {
	if !p.want.MonitorsBlockListeners {
		return false
	}
	pools := slices.Clone(p.lb.ForeignPools)
	for _, pool := range p.lb.OwnPools {
		if monitor := pool.Monitor; monitor != nil && !p.lb.Claim.OwnsChild("monitor", monitor.Name, monitor.Tags) {
			pools = append(pools, pool.Pool)
		}
	}
	i := slices.IndexFunc(pools, func(pool octavia.Pool) bool {
		return pool.MonitorID != "" && pool.Protocol == slot.Transport
	})
	if i < 0 {
		return false
	}
	p.problem("port %s is not opened: beside monitor %s, which is not this Service's, "+
		"the provider ovn would leave the load balancer "+
		"pending for good; remove that monitor until the port is open", slot, pools[i].MonitorID)
	return true
}

// monitorAnew gives the step that brings back the monitor of a pool that stays.
func (p *planner) monitorAnew(pool *model.Pool) []model.Step {
	for _, want := range p.want.Listeners {
		i := slices.IndexFunc(p.lb.Own, inSlot(want.Slot))
		if i >= 0 && p.lb.Own[i].PoolID == pool.ID || slices.Contains(p.sparePools(want.Slot), pool) {
			_, steps := p.monitor(want, &model.Pool{Pool: pool.Pool})
			return steps
		}
	}
	return nil
}
