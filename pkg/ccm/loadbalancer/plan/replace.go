package plan

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// makeRoom deletes a listener whose protocol is to change. Octavia allows one listener on a port
// and cannot change its protocol, so the port is closed until the new one exists. First a trial
// shows that Octavia accepts the new one, and the way back is written on the old pool.
func (p planner) makeRoom(port *portPlan, spec octavia.NewListener, after []model.Key) []model.Key {
	old, slot := *port.listener, port.want.Slot
	if port.serving != nil {
		if port.trial = p.trialFor(port, spec); port.trial == "" {
			after = append(after, p.tryListener(slot, spec, after))
		}
		tags := with(withoutKey(p.poolTags(slot, port.serving), model.PreviousListenerKey), wayBack(old).tags()...)
		after = append(after, p.tagPool(port.serving, tags, after...))
	}
	step := p.deleteListener(old).Removing(model.Gap)
	step.Summary += fmt.Sprintf(", to change it from %s to %s", old.Protocol, spec.Protocol)
	key := p.add(step, after...)
	if !p.blocked(key) {
		p.notify(model.Normal("LoadBalancerListenerReplaced",
			"Octavia cannot change a listener from %s to %s, so port %s is closed briefly while it is replaced",
			old.Protocol, spec.Protocol, slot))
	}
	return []model.Key{key}
}

// trialOf gives the port that a listener is the trial for, or "".
func trialOf(listener octavia.Listener) string {
	return strings.Join(ownership.Values(listener.Tags, model.TrialKey), "")
}

// trialFor returns the ID of the trial that Octavia has accepted for this listener, or "".
func (p planner) trialFor(port *portPlan, spec octavia.NewListener) string {
	for _, trial := range p.lb.Own {
		if trialOf(trial) == port.want.Slot.String() && trial.Status != octavia.Error &&
			trial.Protocol == spec.Protocol &&
			trial.Certificate == spec.Certificate && sameSet(trial.SNICertificates, spec.SNICertificates) {
			return trial.ID
		}
	}
	return ""
}

func (p planner) tryListener(slot model.Slot, spec octavia.NewListener, after []model.Key) model.Key {
	taken := func(port int) bool {
		return slices.ContainsFunc(p.lb.Listeners, func(l octavia.Listener) bool { return l.Port == port }) ||
			slices.ContainsFunc(p.want.Listeners, func(l model.Listener) bool { return l.Slot.Port == port })
	}
	for spec.Port = math.MaxUint16; taken(spec.Port); {
		spec.Port--
	}
	spec.PoolID, spec.Enabled = "", new(false)
	spec.Tags = with(spec.Tags, ownership.Tag(model.TrialKey, slot.String()))
	// One port is replaced at a time, so that one spare listener in the quota is enough.
	after = slices.Concat(after, p.unblocked(p.keys(model.CreateListener)...))
	return p.add(p.step(model.TryListener, slot.String(), model.CreateListenerAction{Spec: spec},
		"try a disabled %s listener for %s on a free port", spec.Protocol, slot), after...)
}

// previous is the way back from a half-done replacement. It is stored in the old pool's tags, so its
// JSON form never changes.
type previous struct {
	Protocol        octavia.Protocol  `json:"protocol"`
	Disabled        bool              `json:"disabled,omitempty"`
	Certificate     string            `json:"certificate,omitempty"`
	SNICertificates []string          `json:"sni,omitempty"`
	Headers         map[string]string `json:"headers,omitempty"`
	Managed         []string          `json:"manages,omitempty"`
}

func wayBack(old octavia.Listener) previous {
	return previous{
		Protocol: old.Protocol, Disabled: disabledByOperator(old), Certificate: old.Certificate, Headers: old.Headers,
		SNICertificates: slices.Sorted(slices.Values(old.SNICertificates)),
		Managed:         slices.Sorted(slices.Values(ownership.Values(old.Tags, model.ManagedKey))),
	}
}

// tags cuts the JSON into numbered pieces that fit a tag.
func (v previous) tags() []string {
	const runesPerTag = 200
	text, _ := json.Marshal(v) //nolint:errchkjson // Plain data always has a JSON form.
	var tags []string
	for piece := range slices.Chunk([]rune(string(text)), runesPerTag) {
		tags = append(tags, ownership.Tag(model.PreviousListenerKey, fmt.Sprintf("%02d:%s", len(tags), string(piece))))
	}
	return tags
}

func previousListener(pools []*model.Pool) (v previous, pool *model.Pool, found bool) {
	for _, pool := range pools {
		var text strings.Builder
		for _, value := range slices.Sorted(slices.Values(ownership.Values(pool.Tags, model.PreviousListenerKey))) {
			_, piece, _ := strings.Cut(value, ":")
			text.WriteString(piece)
		}
		if json.Unmarshal([]byte(text.String()), &v) == nil {
			return v, pool, true
		}
	}
	return previous{}, nil, false
}

// restoreListener brings back, with today's source ranges, the listener that made room for one that
// cannot be created.
func (p planner) restoreListener(port *portPlan) {
	old, pool, found := previousListener(port.pools)
	if !found || port.listener != nil || p.noExposure {
		return
	}
	want := port.want
	want.Protocol, want.Settings.Certificate = old.Protocol, old.Certificate
	want.Settings.SNICertificates, want.Settings.Headers = old.SNICertificates, old.Headers
	if p.want.Scope != model.Everything {
		want.Settings = octavia.ListenerSettings{
			Certificate: old.Certificate, SNICertificates: old.SNICertificates, Headers: old.Headers,
		}
	}
	spec := p.newListener(want, pool.ID)
	spec.Enabled, spec.Tags = disabled(!old.Disabled), withoutKey(spec.Tags, model.ManagedKey)
	for _, setting := range old.Managed {
		spec.Tags = with(spec.Tags, ownership.Tag(model.ManagedKey, setting))
	}
	step := p.step(model.RestoreListener, want.Slot.String(), model.CreateListenerAction{Spec: spec},
		"put the %s listener of %s back", old.Protocol, want.Slot)
	step.Priority = model.Restores
	p.add(step, p.keys(model.UnbindFloatingIP)...)
}

// finishRestore gives a listener that was put back without its pool that pool, and reports whether it does.
func (p planner) finishRestore(port *portPlan) bool {
	old, pool, found := previousListener(port.pools)
	listener := port.listener
	if !found || listener == nil || listener.PoolID != "" || listener.Protocol != old.Protocol || p.noExposure {
		return false
	}
	after := append(p.keys(model.UnbindFloatingIP), p.key(model.NarrowListener, port.want.Slot.String()))
	return !p.blocked(p.switchPool(*listener, pool, after))
}
