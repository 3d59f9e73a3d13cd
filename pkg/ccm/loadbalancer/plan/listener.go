package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

const (
	// forwardedFor is always ours to set and clear, as it was cloud-provider-openstack's.
	forwardedFor = annotation.ForwardedFor
	managedSNI   = "sni"
)

func (p planner) newListener(want model.Listener, poolID string) octavia.NewListener {
	twin := func(other octavia.Listener) bool {
		return other.Port == want.Slot.Port && model.SlotOf(other) != want.Slot
	}
	if p.lb.Features.TwinsRefusePools && slices.ContainsFunc(p.lb.Listeners, twin) {
		// The next plan gives it the pool.
		poolID = ""
	}
	settings := want.Settings
	settings.PoolID, settings.Tags, settings.AllowedCIDRs = poolID, p.listenerTags(nil, want.Settings), p.allowedCIDRs()
	return octavia.NewListener{
		ListenerSettings: settings, LoadBalancerID: p.lb.ID,
		Name: p.want.ChildName("listener", want.Index), Protocol: want.Protocol, Port: want.Slot.Port,
	}
}

// beforeTraffic are the steps without which the port's pool must get no clients.
func (p planner) beforeTraffic(port *portPlan) []model.Key {
	after := slices.Concat(port.filled, p.rulesFor(port.want), p.uploadFor(port.want), keysOf(p.Groups.Narrow))
	if p.want.Settings.Internal {
		after = append(after, p.keys(model.UnbindFloatingIP)...)
	}
	return after
}

func (p planner) addListener(port *portPlan, cleared map[string]model.Key) {
	want, slot := port.want, port.want.Slot.String()
	spec, after := p.newListener(want, port.pool.ID), p.beforeTraffic(port)
	step := p.step(model.CreateListener, slot, nil, "create listener %s", slot)
	if port.listener != nil {
		spec.Enabled, after = disabled(!disabledByOperator(*port.listener)), p.makeRoom(port, spec, after)
	} else if previous, _, found := previousListener(port.pools); found {
		spec.Enabled, step.Priority = disabled(!previous.Disabled), model.Restores
		port.trial = p.trialFor(port, spec)
	}
	if !p.blocked(after...) && p.obstacle(step.Key) == nil {
		after = append(after, p.clearMonitors(want.Slot, after, cleared)...)
	}
	step.Action = model.CreateListenerAction{Spec: spec}
	if port.opened = p.add(step, after...); p.blocked(port.opened) {
		port.trial = ""
	}
}

func disabledByOperator(listener octavia.Listener) bool {
	return !listener.Enabled && !slices.Contains(listener.Tags, closedTag())
}

func (p planner) updateListener(port *portPlan) {
	want, have, pool, slot := port.want, *port.listener, port.pool, port.want.Slot.String()
	change, changed := listenerChange(want.Settings, have)
	if lb := p.lb; lb.Features.Ranges && !p.noExposure && !p.tooWide(have) &&
		!model.Covers(p.admitted(have), lb.Exposure.Ranges...) {
		change.AllowedCIDRs, changed = append([]string{}, p.allowedCIDRs()...), append(changed, "source ranges")
	}
	if tags := p.listenerTags(have.Tags, want.Settings); !sameSet(tags, p.markedListenerTags(have.Tags)) {
		change.Tags, changed = tags, append(changed, "tags")
	}
	if p.broken(have.Status) {
		if changed = append(changed, "it is in ERROR"); pool.ID == have.PoolID {
			change.PoolID = pool.ID
		}
	}
	if len(changed) > 0 {
		p.add(p.step(model.UpdateListener, slot, model.UpdateListenerAction{ID: have.ID, Change: change},
			"update listener %s (%s)", slot, strings.Join(changed, ", ")), p.uploadFor(want)...)
	}
	if pool == port.serving {
		p.tagPool(pool, withoutKey(pool.Tags, model.PreviousListenerKey))
		return
	}
	after := append(p.beforeTraffic(port), p.key(model.NarrowListener, slot))
	if port.serving != nil {
		// An adopted pool is marked before it loses the listener that shows it to be ours.
		after = append(after, p.tagPool(port.serving, p.poolTags(want.Slot, port.serving)))
	}
	port.opened = p.switchPool(have, pool, after)
}

func (p planner) switchPool(listener octavia.Listener, pool *model.Pool, after []model.Key) model.Key {
	slot := model.SlotOf(listener).String()
	action := model.UpdateListenerAction{ID: listener.ID, Change: octavia.ListenerSettings{PoolID: pool.ID}}
	step := p.step(model.SwitchPool, slot, action, "switch listener %s to the new pool", slot)
	if listener.PoolID == "" {
		step.Summary, step.Priority = "give listener "+slot+" its pool", model.Restores
	}
	return p.add(step, after...)
}

// listenerChange gives the settings that differ, and their names.
func listenerChange(
	want octavia.ListenerSettings, have octavia.Listener,
) (change octavia.ListenerSettings, changed []string) {
	number := func(name string, field **int, want, have *int) {
		if want != nil && (have == nil || *want != *have) {
			*field, changed = want, with(changed, name)
		}
	}
	number("connection limit", &change.ConnectionLimit, want.ConnectionLimit, have.ConnectionLimit)
	number("timeouts", &change.TimeoutClientData, want.TimeoutClientData, have.TimeoutClientData)
	number("timeouts", &change.TimeoutMemberConnect, want.TimeoutMemberConnect, have.TimeoutMemberConnect)
	number("timeouts", &change.TimeoutMemberData, want.TimeoutMemberData, have.TimeoutMemberData)
	number("timeouts", &change.TimeoutTCPInspect, want.TimeoutTCPInspect, have.TimeoutTCPInspect)
	if want.Certificate != "" && want.Certificate != have.Certificate {
		change.Certificate, changed = want.Certificate, append(changed, "certificate")
	}
	managed := ownership.Values(have.Tags, model.ManagedKey)
	if (len(want.SNICertificates) > 0 || slices.Contains(managed, managedSNI)) &&
		!sameSet(want.SNICertificates, have.SNICertificates) {
		change.SNICertificates = append([]string{}, want.SNICertificates...)
		changed = append(changed, "SNI certificates")
	}
	headers := map[string]string{}
	for name, value := range have.Headers {
		if name != forwardedFor && !slices.Contains(managed, name) {
			headers[name] = value
		}
	}
	maps.Copy(headers, want.Headers)
	if !maps.EqualFunc(headers, have.Headers, strings.EqualFold) {
		change.Headers, changed = headers, append(changed, "headers")
	}
	return change, changed
}
