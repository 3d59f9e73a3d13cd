package plan

import (
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

const sourceIP = "SOURCE_IP"

func (p *planner) onPool(id string) Target { return Target{LoadBalancerID: p.lb.ID, PoolID: id} }

func slotTag(slot model.Slot) string { return ownership.Tag(model.SlotKey, slot.String()) }

// servingPool returns the listener's pool, unless that is somebody else's or another port's.
func (p *planner) servingPool(listener octavia.Listener) *model.Pool {
	for _, pool := range p.lb.OwnPools {
		slots := ownership.Values(pool.Tags, model.SlotKey)
		if pool.ID == listener.PoolID && (len(slots) == 0 || slices.Contains(slots, model.SlotOf(listener).String())) {
			return pool
		}
	}
	return nil
}

// sparePools were made for the slot and do not serve it: not yet, or no longer.
func (p *planner) sparePools(slot model.Slot) []*model.Pool {
	var spares []*model.Pool
	for _, pool := range p.lb.OwnPools {
		serves := slices.ContainsFunc(p.lb.Own, func(l octavia.Listener) bool {
			return l.PoolID == pool.ID && model.SlotOf(l) == slot
		})
		if !serves && slices.Contains(pool.Tags, slotTag(slot)) {
			spares = append(spares, pool)
		}
	}
	return spares
}

func fits(want model.Listener, pool *model.Pool) bool {
	// Octavia cannot move a member to another subnet, nor hold two with one address and port.
	misplaced := func(member octavia.Member) bool {
		return want.MemberSubnetID != "" && member.SubnetID != want.MemberSubnetID
	}
	return pool.Protocol == want.PoolProtocol && pool.Status != octavia.Error &&
		!slices.ContainsFunc(pool.Members, misplaced)
}

// servePool brings the first candidate that fits into line, or else builds a pool beside the
// one that serves. A pool that is yet to be created has no ID.
func (p *planner) servePool(want model.Listener, candidates []*model.Pool, serving *model.Pool) *model.Pool {
	chain := ChainOf(want.Slot)
	var pool *model.Pool
	if i := slices.IndexFunc(candidates, func(pool *model.Pool) bool { return fits(want, pool) }); i >= 0 {
		pool = candidates[i]
		p.updatePool(want, pool)
	} else {
		spec := p.newPool(want)
		spec.LoadBalancerID = p.lb.ID
		if serving != nil {
			spec.Enabled = disabled(serving.Enabled)
		}
		// A failed attempt goes first, so that repeated failures do not pile up pools.
		for _, spare := range candidates {
			if spare != serving && spare.Status == octavia.Error {
				p.Build = append(p.Build, chained(chain, false, dropPool(p.lb, spare, model.Seamless)...)...)
			}
		}
		p.Build = append(p.Build, chained(chain, false,
			seamless(CreatePool{p.target(), spec}, "create %s pool for %s", want.PoolProtocol, want.Slot))...)
		pool = &model.Pool{}
	}

	// The old monitor goes before the members name a port that it cannot probe.
	before, after := p.monitor(want, pool)
	members := p.members(want, pool, serving)
	p.activate(want.Slot, pool, len(before)+len(members)+len(after) > 0)
	p.Build = append(p.Build, chained(chain+"monitor/", true, before...)...)
	if pool == serving {
		p.Build = append(p.Build, chained(chain+"members/", true, members...)...)
	} else {
		p.Build = append(p.Build, chained(chain, false, members...)...)
	}
	p.addMonitorSteps(chained(chain+"monitor/", true, after...))
	return pool
}

func (p *planner) newPool(want model.Listener) octavia.NewPool {
	spec := octavia.NewPool{
		Name: p.want.ChildName("pool", want.Index), Protocol: want.PoolProtocol, Algorithm: want.Algorithm,
		Tags: []string{p.want.Owner.Tag(), slotTag(want.Slot)},
	}
	if want.Sticky {
		spec.Persistence.Type = sourceIP
	}
	return spec
}

// updatePool leaves alone a cookie persistence that the operator set.
func (p *planner) updatePool(want model.Listener, pool *model.Pool) {
	chain := ChainOf(want.Slot)
	if pool.Algorithm != want.Algorithm {
		action := UpdatePool{p.onPool(pool.ID), octavia.PoolUpdate{Algorithm: want.Algorithm}}
		p.Build = append(p.Build, chained(chain+"method/", true,
			seamless(action, "set the method of pool %s to %s", want.Slot, want.Algorithm))...)
	}
	if want.Sticky != (pool.Persistence.Type == sourceIP) {
		action := UpdatePool{p.onPool(pool.ID), octavia.PoolUpdate{Persistence: new(p.newPool(want).Persistence)}}
		p.Build = append(p.Build,
			chained(chain+"affinity/", true, seamless(action, "update the session affinity of pool %s", want.Slot))...)
	}
}

// activate finishes what some releases of Octavia leave undone after a populated request: the
// pool stays PENDING_CREATE, is not sent to the amphora, and refuses writes to its members. Any
// update ends that. An adopted pool is left so until it has to be written to.
func (p *planner) activate(slot model.Slot, pool *model.Pool, written bool) {
	if pool.ID != "" && pool.Status != octavia.Active &&
		(written || slices.Contains(pool.Tags, p.want.Owner.Tag()) && !p.want.Frozen) {
		action := UpdatePool{p.onPool(pool.ID), octavia.PoolUpdate{Tags: p.poolTags(slot, pool)}}
		p.Build = append(p.Build, chained(ChainOf(slot), false, seamless(action, "activate the pool of %s", slot))...)
	}
}

func (p *planner) poolTags(slot model.Slot, pool *model.Pool) []string {
	others := without(pool.Tags, func(tag string) bool { return hasKey(tag, string(ownership.Service)) })
	return with(others, p.want.Owner.Tag(), slotTag(slot))
}

// keepTrack marks an adopted pool before it loses the listener that shows it to be ours.
func (p *planner) keepTrack(slot model.Slot, pool *model.Pool) {
	if tags := p.poolTags(slot, pool); !sameSet(tags, pool.Tags) {
		action := UpdatePool{p.onPool(pool.ID), octavia.PoolUpdate{Tags: tags}}
		p.Build = append(p.Build, chained(ChainOf(slot), false, seamless(action, "mark pool %s", pool.ID))...)
	}
}

// monitor gives the steps to take before and after the members are written.
func (p *planner) monitor(want model.Listener, pool *model.Pool) (before, after []model.Step) {
	have, target := pool.Monitor, p.onPool(pool.ID)
	if have != nil && !p.lb.Claim.OwnsChild("monitor", have.Name, have.Tags) {
		if want.Monitor != nil {
			p.Notices = append(p.Notices, model.Normal("LoadBalancerMonitorForeign",
				"Port %s keeps monitor %s, which was made by hand; delete it to get the Service's own",
				want.Slot, have.ID))
		}
		return nil, nil
	}
	if have != nil && want.Monitor != nil && have.Type == want.Monitor.Type && have.Status != octavia.Error {
		settings := want.Monitor.MonitorSettings
		if settings.MaxRetriesDown == 0 {
			settings.MaxRetriesDown = have.MaxRetriesDown
		}
		if settings.Path == "" {
			settings.Method, settings.Path, settings.ExpectedCodes = have.Method, have.Path, have.ExpectedCodes
		}
		if settings != have.MonitorSettings {
			after = append(after, seamless(UpdateMonitor{target, have.ID, want.Monitor.MonitorSettings},
				"update the monitor of %s", want.Slot))
		}
		return nil, after
	}
	if have != nil {
		before = append(before, removal(model.Seamless, DeleteMonitor{target, have.ID}, "delete the %s monitor of %s",
			have.Type, want.Slot))
	}
	if want.Monitor != nil {
		spec := *want.Monitor
		spec.PoolID = pool.ID
		after = append(after, seamless(CreateMonitor{target, spec}, "create a %s monitor for %s", spec.Type, want.Slot))
	}
	return before, after
}
