package plan

import (
	"maps"
	"net/netip"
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

func (p *planner) newListener(want model.Listener, poolID string) octavia.NewListener {
	settings := want.Settings
	settings.PoolID, settings.Tags = poolID, p.listenerTags(nil, want.Settings)
	return octavia.NewListener{
		ListenerSettings: settings, LoadBalancerID: p.lb.ID,
		Name: p.want.ChildName("listener", want.Index), Protocol: want.Protocol, Port: want.Slot.Port,
	}
}

// addListener replaces old, if there is one. Octavia allows one listener on a port and cannot
// change its protocol, so the port is closed between these two writes.
func (p *planner) addListener(want model.Listener, old *octavia.Listener, poolID string) {
	target := Target{LoadBalancerID: p.lb.ID, Certificates: certificatesOf(want.Settings)}
	create := CreateListener{target, p.newListener(want, poolID)}
	var steps []model.Step
	if old != nil {
		steps = append(steps, removal(model.Gap, DeleteListener{target, old.ID, p.copyOf(*old, want)},
			"delete listener %s, to change it from %s to %s", want.Slot, old.Protocol, want.Protocol))
		p.Notices = append(p.Notices, model.Normal("LoadBalancerListenerReplaced",
			"Octavia cannot change a listener from %s to %s, so port %s is closed briefly while it is replaced",
			old.Protocol, want.Protocol, want.Slot))
	}
	steps = append(steps, seamless(create, "create listener %s", want.Slot))
	chain := p.clearWayFor(want.Slot)
	p.Build = append(p.Build, chained(chain, false, steps...)...)
}

// restrictMeanwhile gives new source ranges to a listener whose replacement may be refused.
func (p *planner) restrictMeanwhile(want model.Listener, old octavia.Listener) {
	if cidrs := want.Settings.AllowedCIDRs; !covers(cidrs, old.AllowedCIDRs) {
		action := UpdateListener{p.target(), old.ID, octavia.ListenerSettings{AllowedCIDRs: cidrs}}
		step := seamless(action, "update listener %s (source ranges)", want.Slot)
		step.Class = model.Resets
		p.Build = slices.Insert(p.Build, 0, chained(ChainOf(want.Slot)+"settings/", false, step)...)
	}
}

// copyOf gives the request that brings a listener back, with today's source ranges.
func (p *planner) copyOf(old octavia.Listener, want model.Listener) *octavia.NewListener {
	settings := old.ListenerSettings
	settings.AllowedCIDRs = want.Settings.AllowedCIDRs
	if len(settings.Headers) == 0 {
		settings.Headers = nil
	}
	if len(settings.SNICertificates) == 0 {
		settings.SNICertificates = nil
	}
	return &octavia.NewListener{
		ListenerSettings: settings, LoadBalancerID: p.lb.ID,
		Name: old.Name, Protocol: old.Protocol, Port: old.Port, Enabled: disabled(old.Enabled),
	}
}

// disabled carries over an operator's admin_state_up=false, and otherwise sends nothing.
func disabled(enabled bool) *bool {
	if enabled {
		return nil
	}
	return &enabled
}

func (p *planner) updateListener(want model.Listener, have octavia.Listener, pool *model.Pool) {
	change, changed := listenerChange(want.Settings, have)
	if tags := p.listenerTags(have.Tags, want.Settings); !sameSet(tags, p.markedListenerTags(have.Tags)) {
		change.Tags, changed = tags, append(changed, "tags")
	}
	if have.Status == octavia.Error {
		change.PoolID, changed = pool.ID, append(changed, "it is in ERROR")
	}
	// Settings do not wait for a new pool: they may be what keeps strangers out.
	if len(changed) > 0 {
		if pool.ID != have.PoolID {
			change.PoolID = ""
		}
		target := Target{LoadBalancerID: p.lb.ID, Certificates: certificatesOf(change)}
		step := seamless(UpdateListener{target, have.ID, change}, "update listener %s (%s)",
			want.Slot, strings.Join(changed, ", "))
		if change.AllowedCIDRs != nil && !covers(change.AllowedCIDRs, have.AllowedCIDRs) {
			step.Class = model.Resets
		}
		p.Build = slices.Insert(p.Build, 0,
			chained(ChainOf(want.Slot)+"settings/", change.AllowedCIDRs == nil, step)...)
	}
	if pool.ID == "" || pool.ID != have.PoolID {
		action := UpdateListener{p.target(), have.ID, octavia.ListenerSettings{PoolID: pool.ID}}
		p.Build = append(p.Build,
			chained(ChainOf(want.Slot), false, seamless(action, "switch listener %s to the new pool", want.Slot))...)
	}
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
		change.SNICertificates, changed = append([]string{}, want.SNICertificates...),
			append(changed, "SNI certificates")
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
	if want.AllowedCIDRs != nil &&
		(!covers(want.AllowedCIDRs, have.AllowedCIDRs) || !covers(have.AllowedCIDRs, want.AllowedCIDRs)) {
		change.AllowedCIDRs, changed = want.AllowedCIDRs, append(changed, "source ranges")
	}
	return change, changed
}

// covers reports whether outer admits every client that inner does. No ranges admit everyone.
func covers(outer, inner []string) bool {
	wide, narrow := prefixes(outer), prefixes(inner)
	if len(wide) == 0 || slices.ContainsFunc(wide, isEverything) {
		return true
	}
	for _, candidate := range narrow {
		if !slices.ContainsFunc(wide,
			func(w netip.Prefix) bool { return w.Bits() <= candidate.Bits() && w.Contains(candidate.Addr()) }) {
			return false
		}
	}
	return len(narrow) > 0
}

func isEverything(prefix netip.Prefix) bool { return prefix.Bits() == 0 }

func prefixes(cidrs []string) []netip.Prefix {
	var parsed []netip.Prefix
	for _, cidr := range cidrs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			parsed = append(parsed, prefix)
		}
	}
	return parsed
}
