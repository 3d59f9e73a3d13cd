package plan

import (
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// mayHaveConnections is false for a member on a former node port, and for a pod that was terminating. Any
// other pod may only have left the selector. But its address may be another pod's by now, and session
// affinity would still lead new connections there.
func (p planner) mayHaveConnections(want model.Listener, member octavia.Member) bool {
	wasDown := member.Weight == 0 && model.TuningOf(member.MemberSpec).DrainingSince.IsZero()
	return member.Port == want.NodePort || p.want.Pods != nil && !want.Sticky && !wasDown
}

// dismiss drains or removes a member that is no longer wanted. serves is unset for one that can have no
// connection worth keeping.
func (p planner) dismiss(diff *memberDiff, want model.Listener, member octavia.Member, serves bool) {
	tuning, timeout := model.TuningOf(member.MemberSpec), p.want.Settings.DrainTimeout
	begins := tuning.DrainingSince.IsZero()
	if begins {
		tuning.DrainingSince = p.nextSecond()
		diff.gone++
	}
	ends := tuning.DrainingSince.Add(timeout)
	if !serves || !p.lb.Features.Proxies || timeout == 0 || !p.Now.Before(ends) ||
		p.want.Departed.Has(member.Address) || member.Status == octavia.Error {
		diff.removed = append(diff.removed, member)
		return
	}
	if name := tuning.Marked(); member.Name != name || member.Weight != 0 || member.MonitorPort != want.MonitorPort {
		member.Name, member.Weight, member.MonitorPort = name, 0, want.MonitorPort
		diff.drained = append(diff.drained, member)
	}
	if diff.all, diff.draining = append(diff.all, member.MemberSpec), diff.draining+1; !begins {
		diff.drainEnds = earliest(diff.drainEnds, ends)
	}
}

// nextSecond is when a drain begins. Stored times have whole seconds, and must not cut it short.
func (p planner) nextSecond() time.Time { return p.Now.Truncate(time.Second).Add(time.Second) }

// awaitDrain has the Service planned again when a drain ends. A zero time stands for none.
func (p planner) awaitDrain(ends time.Time) { p.drainEnds = earliest(p.drainEnds, ends) }

// waitForDrains comes last, so that it hides no shorter wait.
func (p planner) waitForDrains() {
	if !p.drainEnds.IsZero() && p.Wait.For == "" {
		p.Wait = Wait{
			For:   "connections to drain, until " + p.drainEnds.UTC().Format(time.RFC3339),
			Delay: p.drainEnds.Sub(p.Now),
		}
	}
}

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
