package plan

import (
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

const sourceIP = "SOURCE_IP"

func slotTag(slot model.Slot) string { return ownership.Tag(model.SlotKey, slot.String()) }

// servingPool returns the listener's pool, unless that is somebody else's or another port's.
func (p planner) servingPool(listener octavia.Listener) *model.Pool {
	for _, pool := range p.lb.OwnPools {
		if pool.ID == listener.PoolID &&
			(!hasKey(pool.Tags, model.SlotKey) || slices.Contains(pool.Tags, slotTag(model.SlotOf(listener)))) {
			return pool
		}
	}
	return nil
}

func hasKey(tags []string, key string) bool { return len(ownership.Values(tags, key)) > 0 }

func (p planner) fits(want model.Listener, pool *model.Pool) bool {
	// Octavia cannot move a member to another subnet, nor hold two with one address and port.
	misplaced := func(member octavia.Member) bool { return member.SubnetID != want.MemberSubnetID }
	return pool.Protocol == want.PoolProtocol && !p.broken(pool.Status) &&
		(want.MemberSubnetID == "" || !slices.ContainsFunc(pool.Members, misplaced))
}

// servePool brings the first of the port's pools that fits into line, or else builds one beside
// the pool that serves. A pool that is yet to be created has no ID.
func (p planner) servePool(port *portPlan) {
	want := port.want
	if i := slices.IndexFunc(port.pools, func(pool *model.Pool) bool { return p.fits(want, pool) }); i >= 0 {
		port.pool = port.pools[i]
		p.updatePool(want, port.pool)
	} else {
		port.pool, port.ready = &model.Pool{Read: true}, []model.Key{p.createPool(port)}
	}
	pool := port.pool
	if pool.Status != octavia.Active && (!pool.Read || slices.Contains(pool.Tags, p.want.Owner.Tag())) {
		port.ready = []model.Key{p.activate(want.Slot, pool)}
		if pool.Status == octavia.PendingCreate {
			p.needed = append(p.needed, port.ready...)
		}
	}
	port.filled = port.ready
	if !pool.Read {
		p.incomplete = true
		return
	}

	// The old monitor goes before the members name a port that it cannot probe.
	removal := p.removeMonitor(port)
	if p.blocked(removal) || pool.Monitor != nil && !p.ownsMonitor(pool.Monitor) {
		want = keepingMonitorPort(want, pool)
	}
	before := port.ready
	probeMoves := keepingMonitorPort(want, pool).MonitorPort != want.MonitorPort
	if probeMoves {
		before = append(slices.Clip(before), removal)
	}
	members, serves := p.members(want, pool, port.serving, before)
	if !serves || probeMoves {
		port.filled = slices.Concat(port.filled, members)
	}
	if p.lb.Features.Proxies {
		monitor := p.addMonitor(port, pool.Monitor, append(slices.Clip(port.filled), removal))
		port.filled = slices.Concat(port.filled, p.unblocked(monitor))
	}
}

func (p planner) createPool(port *portPlan) model.Key {
	want, spec := port.want, p.newPool(port.want)
	spec.LoadBalancerID = p.lb.ID
	if port.serving != nil {
		spec.Enabled = disabled(port.serving.Enabled)
	}
	// A failed attempt goes first, so that repeated failures do not pile up pools.
	var failed []model.Key
	for _, spare := range port.pools {
		if spare != port.serving && p.broken(spare.Status) {
			failed = append(failed, p.deletePool(spare, model.Seamless))
		}
	}
	return p.add(p.step(model.CreatePool, want.Slot.String(), model.CreatePoolAction{Spec: spec},
		"create %s pool for %s", want.PoolProtocol, want.Slot), failed...)
}

func (p planner) newPool(want model.Listener) octavia.NewPool {
	spec := octavia.NewPool{
		Name: p.want.ChildName("pool", want.Index), Protocol: want.PoolProtocol, Algorithm: want.Algorithm,
		Tags: []string{p.want.Owner.Tag(), slotTag(want.Slot)},
	}
	if want.Sticky {
		spec.Persistence.Type = sourceIP
	}
	return spec
}

// disabled carries over an operator's admin_state_up=false, and otherwise sends nothing.
func disabled(enabled bool) *bool {
	if enabled {
		return nil
	}
	return &enabled
}

// updatePool leaves alone a cookie persistence that the operator set.
func (p planner) updatePool(want model.Listener, pool *model.Pool) {
	slot := want.Slot.String()
	if pool.Algorithm != want.Algorithm {
		action := model.UpdatePoolAction{ID: pool.ID, Change: octavia.PoolUpdate{Algorithm: want.Algorithm}}
		p.add(p.step(model.SetMethod, slot, action, "set the method of pool %s to %s", slot, want.Algorithm))
	}
	if want.Sticky != (pool.Persistence.Type == sourceIP) {
		// OVN puts the pool in ERROR if this update lacks admin_state_up.
		change := octavia.PoolUpdate{Persistence: new(p.newPool(want).Persistence), Enabled: &pool.Enabled}
		p.add(p.step(model.SetAffinity, slot, model.UpdatePoolAction{ID: pool.ID, Change: change},
			"update the session affinity of pool %s", slot))
	}
}

// activate finishes what some releases of Octavia leave undone after a populated request: the
// pool stays PENDING_CREATE, is not sent to the amphora, and refuses writes to its members. Any
// update ends that. An adopted pool is left so until it has to be written to.
func (p planner) activate(slot model.Slot, pool *model.Pool) model.Key {
	if pool.ID == "" || pool.Status == octavia.Active {
		return model.Key{}
	}
	action := model.UpdatePoolAction{ID: pool.ID, Change: octavia.PoolUpdate{Tags: p.poolTags(slot, pool)}}
	return p.add(p.step(model.ActivatePool, pool.ID, action, "activate the pool of %s", slot))
}

func (p planner) poolTags(slot model.Slot, pool *model.Pool) []string {
	return with(withoutKey(pool.Tags, string(ownership.Service)), p.want.Owner.Tag(), slotTag(slot))
}
