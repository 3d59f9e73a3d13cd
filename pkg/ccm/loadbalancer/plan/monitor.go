package plan

import (
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

func (p planner) ownsMonitor(monitor *octavia.Monitor) bool {
	return p.lb.Claim.OwnsChild("monitor", monitor.Name, monitor.Tags)
}

// keepsMonitor reports whether the monitor needs no more than an update. An adopted one that OVN never
// made is kept too, because making it now could take members out of service.
func (p planner) keepsMonitor(want model.Listener, have *octavia.Monitor) bool {
	forgotten := !p.lb.Features.Proxies && have.Status.Pending() && slices.Contains(have.Tags, p.want.Owner.Tag())
	return want.Monitor != nil && have.Type == want.Monitor.Type && have.Status != octavia.Error && !forgotten
}

func (p planner) deleteMonitor(id, summary string) model.Step {
	return p.step(model.DeleteMonitor, id, model.DeleteMonitorAction{ID: id}, "%s", summary).Removing(model.Seamless)
}

// removeMonitor deletes a monitor of ours that the port's pool is not to keep.
func (p planner) removeMonitor(port *portPlan) model.Key {
	want, have := port.want, port.pool.Monitor
	if have == nil || !p.ownsMonitor(have) || p.keepsMonitor(want, have) {
		return model.Key{}
	}
	step := p.deleteMonitor(have.ID, "delete the "+have.Type+" monitor of "+want.Slot.String())
	// Kubernetes closes a health check node port at once, so its monitor is about to take every member down.
	probed := keepingMonitorPort(want, port.pool).MonitorPort
	if probed != 0 && probed != int(p.want.Object.Spec.HealthCheckNodePort) {
		step.Class, step.Priority = model.Gap, model.Restores
	}
	return p.add(step, p.activate(want.Slot, port.pool))
}

// addMonitor creates the port's monitor, or updates the one that it has.
func (p planner) addMonitor(port *portPlan, have *octavia.Monitor, after []model.Key) model.Key {
	want, slot := port.want, port.want.Slot.String()
	var step model.Step
	switch {
	case want.Monitor == nil:
		return model.Key{}
	case have != nil && !p.ownsMonitor(have):
		p.notify(model.Normal("LoadBalancerMonitorForeign",
			"Port %s keeps monitor %s, which was made by hand; delete it to get the Service's own", slot, have.ID))
		return model.Key{}
	case have != nil && p.keepsMonitor(want, have):
		settings := want.Monitor.MonitorSettings
		if settings.MaxRetriesDown == 0 {
			settings.MaxRetriesDown = have.MaxRetriesDown
		}
		if settings.Path == "" {
			settings.Method, settings.Path, settings.ExpectedCodes = have.Method, have.Path, have.ExpectedCodes
		}
		if settings == have.MonitorSettings {
			return model.Key{}
		}
		action := model.UpdateMonitorAction{ID: have.ID, Change: want.Monitor.MonitorSettings}
		step = p.step(model.UpdateMonitor, slot, action, "update the monitor of %s", slot)
	default:
		spec := *want.Monitor
		spec.PoolID = port.pool.ID
		step = p.step(model.CreateMonitor, slot, model.CreateMonitorAction{Spec: spec},
			"create a %s monitor for %s", spec.Type, slot)
	}
	return p.add(step, append(slices.Clip(after), p.activate(want.Slot, port.pool))...)
}

// monitorsOnOVN come after every listener. OVN's monitor takes the port to watch from the pool's
// listener when it is made, and watches nothing if the pool has none yet.
func (p planner) monitorsOnOVN(ports []*portPlan, cleared map[string]model.Key) {
	// On a shared replacement they wait for the address, which waits for every Service's listeners.
	if p.lb.Features.Proxies || p.lb.Features.MonitorsBlockListeners && p.want.Moving() && p.want.Outgoing.Shared() {
		return
	}
	listeners := p.unblocked(p.keys(model.CreateListener)...)
	for _, port := range ports {
		if port.pool == nil {
			continue
		}
		have, after := port.pool.Monitor, slices.Concat(listeners, port.filled, []model.Key{port.opened})
		if have != nil {
			after = append(after, p.key(model.DeleteMonitor, have.ID))
		}
		if _, gone := cleared[port.pool.ID]; gone {
			have = nil
		}
		p.addMonitor(port, have, after)
	}
}

// clearMonitors takes the Service's monitors away while a listener is added, where they would leave
// the load balancer pending for good. It adds the pools that lose theirs to cleared.
func (p planner) clearMonitors(slot model.Slot, after []model.Key, cleared map[string]model.Key) []model.Key {
	if !p.lb.Features.MonitorsBlockListeners {
		return nil
	}
	var keys []model.Key
	for _, pool := range p.lb.OwnPools {
		if monitor := pool.Monitor; monitor != nil && pool.Protocol == slot.Transport && p.ownsMonitor(monitor) {
			step := p.deleteMonitor(monitor.ID, "delete monitor "+monitor.ID+" while a listener is added")
			cleared[pool.ID] = p.add(step, append(slices.Clip(after), p.activate(p.slotOfPool(pool, slot), pool))...)
			keys = append(keys, cleared[pool.ID])
		}
	}
	return keys
}

func (p planner) slotOfPool(pool *model.Pool, fallback model.Slot) model.Slot {
	for _, listener := range p.lb.Own {
		if listener.PoolID == pool.ID {
			return model.SlotOf(listener)
		}
	}
	for _, want := range p.want.Listeners {
		if slices.Contains(pool.Tags, slotTag(want.Slot)) {
			return want.Slot
		}
	}
	return fallback
}

// blockedByMonitor refuses a listener beside a monitor that is not ours to take away.
func (p planner) blockedByMonitor(slot model.Slot) bool {
	if !p.lb.Features.MonitorsBlockListeners {
		return false
	}
	for _, pool := range p.lb.Pools {
		ours := slices.Contains(p.lb.OwnPools, pool) && (pool.Monitor == nil || p.ownsMonitor(pool.Monitor))
		if pool.MonitorID != "" && pool.Protocol == slot.Transport && !ours {
			p.problem("port %s is not opened: beside monitor %s, which is not this Service's, the provider ovn would "+
				"leave the load balancer pending for good; remove that monitor until the port is open",
				slot, pool.MonitorID)
			return true
		}
	}
	return false
}
