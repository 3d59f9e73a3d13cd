package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// portPlan is what the steps for one port use and leave behind.
type portPlan struct {
	want model.Listener
	// listener and serving carry the port's traffic now. Either may be nil.
	listener *octavia.Listener
	serving  *model.Pool
	// pools are all that belong to the port, serving first.
	pools []*model.Pool
	// pool is the one that is to serve, and is nil if the port stays as it is.
	pool *model.Pool
	// ready are the steps before which it takes no member or monitor, and filled those before which
	// it must get no traffic. opened is the step that sends it some.
	ready, filled []model.Key
	opened        model.Key
	// trial is the ID of the listener that tests the port's new protocol, if that is still needed.
	trial string
}

// ports makes before it breaks: every wanted port is served before any other is removed.
func (p planner) ports() {
	wanted, used, trials := map[model.Slot]bool{}, map[string]bool{}, map[string]model.Key{}
	var ports []*portPlan
	cleared := map[string]model.Key{}
	for _, want := range p.want.Listeners {
		port := p.portOf(want)
		p.port(port, cleared)
		ports, wanted[want.Slot], trials[port.trial] = append(ports, port), true, port.opened
		for _, pool := range port.pools {
			used[pool.ID] = true
		}
	}
	p.monitorsOnOVN(ports, cleared)
	opening := p.unblocked(p.keys(model.CreateListener)...)
	for _, listener := range p.lb.Own {
		switch {
		case trialOf(listener) != "":
			p.add(p.deleteListener(listener).Removing(model.Seamless), trials[listener.ID])
		// Removing a port takes access away, so no bad value holds it up.
		case !wanted[model.SlotOf(listener)]:
			p.moves = append(p.moves, p.removePort(listener, !used[listener.PoolID], opening))
			used[listener.PoolID] = true
		}
	}
	for _, pool := range p.lb.OwnPools {
		if !used[pool.ID] && p.want.Scope == model.Everything {
			p.deletePool(pool, model.Seamless)
		}
	}
}

func (p planner) portOf(want model.Listener) *portPlan {
	port := &portPlan{want: want}
	if i := slices.IndexFunc(p.lb.Own, inSlot(want.Slot)); i >= 0 && trialOf(p.lb.Own[i]) == "" {
		port.listener = &p.lb.Own[i]
		if port.serving = p.servingPool(*port.listener); port.serving != nil {
			port.pools = append(port.pools, port.serving)
		}
	}
	for _, pool := range p.lb.OwnPools {
		if pool != port.serving && slices.Contains(pool.Tags, slotTag(want.Slot)) {
			port.pools = append(port.pools, pool)
		}
	}
	return port
}

func (p planner) port(port *portPlan, cleared map[string]model.Key) {
	want, serving := port.want, port.serving
	needsListener := port.listener == nil || port.listener.Protocol != want.Protocol
	if p.finishRestore(port) || !p.mayChange(port, needsListener) {
		p.incomplete = true
		p.followNodes(want, serving)
		p.restoreListener(port)
		return
	}
	p.servePool(port)
	if port.pool != serving {
		// The cloud may refuse the new pool or listener for days, during which the old pool still serves.
		p.followNodes(want, serving)
	}
	if needsListener {
		p.addListener(port, cleared)
	} else {
		p.updateListener(port)
	}
	if port.opened.Op != "" {
		p.needed, p.moves = append(p.needed, port.opened), append(p.moves, port.opened)
	}
	if p.blocked(port.opened) {
		p.restoreListener(port)
	}
	for _, old := range port.pools {
		if old != port.pool {
			p.deletePool(old, model.Seamless, port.opened)
		}
	}
}

// mayChange reports whether more than the port's members may be written.
func (p planner) mayChange(port *portPlan, needsListener bool) bool {
	want := port.want
	// A listener with no pool lets nobody in, so giving it one exposes as much as a new listener.
	opens := needsListener || port.serving == nil
	if p.want.Scope != model.Everything || opens && p.noExposure {
		return false
	}
	if want.Err != nil {
		p.problem("port %s: %w", want.Slot, want.Err)
		return false
	}
	if err := p.undone(p.key(model.CreateListener, want.Slot.String())); err != nil && needsListener &&
		port.serving != nil {
		p.report(model.Step{Summary: "the " + string(port.listener.Protocol) + " listener of " + want.Slot.String() +
			" was put back, because its replacement failed"}, err)
		return false
	}
	return !needsListener || p.slotIsFree(want.Slot)
}

func inSlot(slot model.Slot) func(octavia.Listener) bool {
	return func(listener octavia.Listener) bool { return model.SlotOf(listener) == slot }
}

// removePort deletes the pool first: an adopted one is ours only while our listener uses it.
func (p planner) removePort(listener octavia.Listener, withPool bool, after []model.Key) model.Key {
	for _, pool := range p.lb.OwnPools {
		if withPool && pool.ID == listener.PoolID {
			after = slices.Concat(after, p.unblocked(p.deletePool(pool, model.Resets, after...)))
		}
	}
	return p.add(p.deleteListener(listener).Removing(model.Resets), after...)
}

func (p planner) deleteListener(listener octavia.Listener) model.Step {
	slot := model.SlotOf(listener).String()
	return p.step(model.DeleteListener, slot, model.DeleteListenerAction{ID: listener.ID}, "delete listener %s", slot)
}

// deletePool spares a pool that somebody else's listener has come to use.
func (p planner) deletePool(pool *model.Pool, class model.Class, after ...model.Key) model.Key {
	if slices.ContainsFunc(p.lb.Foreign, func(listener octavia.Listener) bool { return listener.PoolID == pool.ID }) {
		return model.Key{}
	}
	// Only an ACTIVE pool lets its monitor be deleted.
	stepwise := p.lb.Features.MonitorsOutlivePools || p.want.Deleting && !p.Request.Config.LoadBalancer.CascadeDelete
	if stepwise && pool.MonitorID != "" && pool.Status == octavia.Active {
		after = append(slices.Clip(after),
			p.add(p.deleteMonitor(pool.MonitorID, "delete monitor "+pool.MonitorID), after...))
	}
	after = append(slices.Clip(after), p.unplug(pool, after))
	return p.add(p.step(model.DeletePool, pool.ID, model.DeletePoolAction{ID: pool.ID}, "delete pool %s", pool.ID).
		Removing(class), after...)
}

// unplug empties a pool whose members are on a subnet that the Service has left. Octavia takes an amphora
// off a subnet only in a write to members. Left there, it would go on connecting from that subnet.
func (p planner) unplug(pool *model.Pool, after []model.Key) model.Key {
	used := sets.New("", p.lb.VIPSubnetID)
	for _, listener := range p.want.Listeners {
		for _, backend := range listener.Backends {
			used.Insert(backend.SubnetID)
		}
	}
	left := func(member octavia.Member) bool { return !used.Has(member.SubnetID) }
	if !p.lb.Features.Proxies || p.serial() || pool.Status != octavia.Active ||
		!slices.ContainsFunc(pool.Members, left) {
		return model.Key{}
	}
	key := p.add(p.step(model.EmptyPool, pool.ID, model.SetMembersAction{PoolID: pool.ID},
		"empty pool %s, to take the load balancer off its members' subnet", pool.ID).Removing(model.Gap), after...)
	p.moves = append(p.moves, key)
	return key
}
