package plan

import (
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// ports makes before it breaks: every wanted port is served before any other is removed.
func (p *planner) ports() {
	used := map[string]bool{}
	for _, want := range p.want.Listeners {
		for _, pool := range p.port(want) {
			used[pool.ID] = true
		}
	}
	if p.want.Frozen {
		return
	}
	for _, listener := range p.lb.Own {
		slot := model.SlotOf(listener)
		if !slices.ContainsFunc(p.want.Listeners, func(want model.Listener) bool { return want.Slot == slot }) {
			p.Build = append(p.Build,
				chained(ChainOf(slot), false, closePort(p.lb, listener, !used[listener.PoolID])...)...)
			used[listener.PoolID] = true
		}
	}
	for _, pool := range p.lb.OwnPools {
		if !used[pool.ID] {
			p.Build = append(p.Build, chained(pool.ID, true, dropPool(p.lb, pool, model.Seamless)...)...)
		}
	}
	p.Build = append(p.Build, p.lastMonitors...)
}

// port plans one port and returns the pools that it accounts for.
func (p *planner) port(want model.Listener) []*model.Pool {
	var listener *octavia.Listener
	var serving *model.Pool
	if i := slices.IndexFunc(p.lb.Own, inSlot(want.Slot)); i >= 0 {
		listener = &p.lb.Own[i]
		serving = p.servingPool(*listener)
	}
	var accounted []*model.Pool
	if serving != nil {
		accounted = append(accounted, serving)
	}
	needsListener := listener == nil || listener.Protocol != want.Protocol
	if listener != nil && listener.Protocol != want.Protocol && !p.want.Frozen {
		p.restrictMeanwhile(want, *listener)
	}
	// A listener with no pool lets nobody in, so giving it one exposes as much as a new listener.
	opens := needsListener || serving == nil
	if p.want.Frozen || want.Frozen || opens && p.want.Sealed || needsListener && !p.slotIsFree(want.Slot) {
		if serving != nil {
			p.followNodes(want, serving)
		}
		return accounted
	}

	// The cloud may refuse the new protocol for days, during which the old pool still serves.
	if serving != nil && serving.Protocol != want.PoolProtocol {
		p.followNodes(want, serving)
	}
	spares := p.sparePools(want.Slot)
	accounted = append(accounted, spares...)
	pool := p.servePool(want, accounted, serving)
	if serving != nil && (pool != serving || needsListener) {
		p.keepTrack(want.Slot, serving)
	}
	if needsListener {
		p.addListener(want, listener, pool.ID)
	} else {
		p.updateListener(want, *listener, pool)
	}
	for _, old := range accounted {
		if old != pool {
			p.Build = append(p.Build,
				chained(ChainOf(want.Slot)+"old/", true, dropPool(p.lb, old, model.Seamless)...)...)
		}
	}
	return accounted
}

func inSlot(slot model.Slot) func(octavia.Listener) bool {
	return func(listener octavia.Listener) bool { return model.SlotOf(listener) == slot }
}

// closePort deletes the pool first: an adopted one is ours only while our listener uses it.
func closePort(lb *model.Balancer, listener octavia.Listener, withPool bool) []model.Step {
	var steps []model.Step
	for _, pool := range lb.OwnPools {
		if withPool && pool.ID == listener.PoolID {
			steps = dropPool(lb, pool, model.Resets)
		}
	}
	action := DeleteListener{Target: Target{LoadBalancerID: lb.ID}, ID: listener.ID}
	return append(steps, removal(model.Resets, action, "delete listener %s", model.SlotOf(listener)))
}

// dropPool spares a pool that somebody else's listener has come to use.
func dropPool(lb *model.Balancer, pool *model.Pool, class model.Class) []model.Step {
	if slices.ContainsFunc(lb.Foreign, func(listener octavia.Listener) bool { return listener.PoolID == pool.ID }) {
		return nil
	}
	var steps []model.Step
	if lb.Provider == model.OVN {
		// The provider would keep the monitor in its own database, where no request can reach it.
		steps = dropMonitor(lb, pool)
	}
	return append(steps,
		removal(class, DeletePool{Target{LoadBalancerID: lb.ID, PoolID: pool.ID}}, "delete pool %s", pool.ID))
}

// dropMonitor is for a pool that is about to go. Only an ACTIVE one lets its monitor be deleted.
func dropMonitor(lb *model.Balancer, pool *model.Pool) []model.Step {
	if pool.MonitorID == "" || pool.Status != octavia.Active {
		return nil
	}
	action := DeleteMonitor{Target{LoadBalancerID: lb.ID, PoolID: pool.ID}, pool.MonitorID}
	return []model.Step{removal(model.Seamless, action, "delete monitor %s", pool.MonitorID)}
}
