package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	// freeAttempts is how often one write may be accepted without effect before it is spaced out.
	freeAttempts = 3
	// persistentFailures without an answer count as a refusal where a restriction is at stake.
	persistentFailures = 5
	// refusedListenerDelay is long, because each try at replacing a listener drops its connections.
	refusedListenerDelay = time.Hour
)

var errNoEffect = errors.New("the cloud has accepted this several times, but it had no effect or ended in ERROR; " +
	"it is tried again with growing pauses, and the cloud's administrator can see the cause")

// pause doubles from 10 seconds for the first repeat to 10 minutes.
func pause(repeats int) time.Duration {
	const first, longest, doublings = 10 * time.Second, 10 * time.Minute, 6
	if repeats <= 0 {
		return 0
	}
	return min(first<<min(repeats-1, doublings), longest)
}

// key names a step on the planner's load balancer.
func (p planner) key(op model.Op, target string) model.Key {
	return model.Key{Service: p.want.Owner.UID, LoadBalancer: p.lb.ID, Op: op, Target: target}
}

func (p planner) step(op model.Op, target string, action model.Action, format string, args ...any) model.Step {
	return model.NewStep(p.key(op, target), action, format, args...)
}

// add puts a step in the plan. One that has just failed stays in it, blocked, so that what
// depends on it waits and everything else goes on.
func (p planner) add(step model.Step, after ...model.Key) model.Key {
	if _, planned := p.index[step.Key]; planned {
		return step.Key
	}
	step.After = slices.DeleteFunc(slices.Concat(step.After, after), func(key model.Key) bool { return key.Op == "" })
	step.Blocked = step.Blocked || p.blocked(step.After...)
	if err := p.obstacle(step.Key); err != nil {
		step.Blocked = true
		p.report(step, err)
	}
	p.index[step.Key], p.steps = len(p.steps), append(p.steps, step)
	return step.Key
}

// obstacle is why the step is not to be tried now, or nil.
func (p planner) obstacle(key model.Key) error {
	switch attempt := p.History[key]; {
	case attempt.Err != nil && !attempt.Due:
		return attempt.Err
	case p.Now.Before(attempt.At.Add(pause(attempt.Accepted - freeAttempts))):
		return errNoEffect
	}
	return nil
}

func (p planner) report(step model.Step, err error) {
	cloud := p.Request.Config.Cloud
	switch {
	case step.Op == model.SetMethod && openstack.KindOf(err) == openstack.Invalid:
		p.notify(model.Warning("LoadBalancerLbMethodUnknown",
			"The provider refuses the method %s, so the pools keep theirs. Choose another lb-method",
			p.want.Listeners[0].Algorithm))
		return
	case octavia.RefusedCertificate(err) && p.lacksCommonName():
		err = fmt.Errorf("%w; the certificate has no common name, which Octavia needs before 2024.1, "+
			"so set commonName where it is issued", err)
	case octavia.RefusedCertificate(err) && cloud.ApplicationCredentialID+cloud.ApplicationCredentialName != "":
		err = fmt.Errorf("%w; the controller logs in with an application credential, and some Keystones do not let "+
			"Octavia use that to read a certificate, so log in with a password or a trust", err)
	case openstack.KindOf(err) == openstack.Quota:
		err = fmt.Errorf("%w; ask for a higher quota, or free some: `kubectl openstack gc` lists leftovers", err)
	case openstack.KindOf(err) == openstack.Forbidden:
		err = fmt.Errorf("%w; ask the cloud's administrator which role the controller's login needs for this", err)
	}
	p.problem("%s: %w", step.Summary, err)
}

// blocked reports whether any of the steps is in the plan and will not be applied.
func (p planner) blocked(keys ...model.Key) bool {
	return slices.ContainsFunc(keys, func(key model.Key) bool {
		i, planned := p.index[key]
		return planned && p.steps[i].Blocked
	})
}

// unblocked leaves out the steps that will not be applied, for a step that should follow the others
// but can do without.
func (p planner) unblocked(keys ...model.Key) []model.Key {
	return slices.DeleteFunc(slices.Clone(keys), func(key model.Key) bool {
		i, planned := p.index[key]
		return !planned || p.steps[i].Blocked
	})
}

// refused reports whether the cloud is known to turn the step down, even if it is due another try.
func (p planner) refused(key model.Key) bool {
	attempt := p.History[key]
	return model.IsRefusal(attempt.Err) || attempt.Accepted > freeAttempts ||
		attempt.Failures >= persistentFailures && openstack.KindOf(attempt.Err) == openstack.Unavailable
}

// undone returns the failure of a step that follows a gap, for as long as no new gap is to be risked for it.
func (p planner) undone(key model.Key) error {
	attempt := p.History[key]
	delay := pause(attempt.Failures)
	if key.Op == model.CreateListener && model.IsRefusal(attempt.Err) &&
		openstack.KindOf(attempt.Err) != openstack.Quota {
		delay = refusedListenerDelay
	}
	if attempt.Due && p.Now.After(attempt.At.Add(delay)) {
		return nil
	}
	return attempt.Err
}

// cleanUp adds a step that only tidies up. One that the cloud's policy forbids is left for the
// plugin's gc, so that it holds up nothing. It reports whether the step is in the plan.
func (p planner) cleanUp(step model.Step, after ...model.Key) bool {
	err := p.History[step.Key].Err
	if openstack.KindOf(err) != openstack.Forbidden {
		p.add(step, after...)
		return true
	}
	p.notify(model.Warning("LoadBalancerCleanupSkipped", "The cloud forbids this login to %s, so that is left undone. "+
		"Run `kubectl openstack gc` with a login that may. The cloud said: %v", step.Summary, err))
	return false
}

// cleanUpAll also leaves out the steps that depend on a forbidden one.
func (p planner) cleanUpAll(steps []model.Step, after []model.Key) {
	var skipped []model.Key
	for _, step := range steps {
		needsSkipped := slices.ContainsFunc(step.After, func(key model.Key) bool {
			return slices.Contains(skipped, key)
		})
		if needsSkipped || !p.cleanUp(step, after...) {
			skipped = append(skipped, step.Key)
		}
	}
}

// keys returns the Service's planned steps of these kinds.
func (p planner) keys(ops ...model.Op) []model.Key {
	var keys []model.Key
	for _, step := range p.steps {
		if step.Service == p.want.Owner.UID && slices.Contains(ops, step.Op) {
			keys = append(keys, step.Key)
		}
	}
	return keys
}

func keysOf(steps []model.Step) []model.Key {
	keys := make([]model.Key, len(steps))
	for i, step := range steps {
		keys[i] = step.Key
	}
	return keys
}

// ordered sorts the steps by priority. Pools take turns at following the Nodes, the one that has
// waited longest first, so that none starves while the Nodes keep changing.
func (g *group) ordered() []model.Step {
	g.bindAfterRestrictions()
	pool := func(key model.Key) model.Key { return model.Key{Service: key.Service, Target: key.Target} }
	written := map[model.Key]time.Time{}
	for key, attempt := range g.History {
		if key.Op.WritesMembers() && attempt.At.After(written[pool(key)]) {
			written[pool(key)] = attempt.At
		}
	}
	sorted := slices.SortedStableFunc(slices.Values(g.steps), func(a, b model.Step) int {
		if a.Priority == model.Follows && b.Priority == model.Follows {
			return written[pool(a.Key)].Compare(written[pool(b.Key)])
		}
		return cmp.Compare(a.Priority, b.Priority)
	})
	ordered, done := make([]model.Step, 0, len(sorted)), make(map[model.Key]bool, len(sorted))
	var visit func(key model.Key)
	visit = func(key model.Key) {
		i, planned := g.index[key]
		if !planned || done[key] {
			return
		}
		done[key] = true
		for _, earlier := range g.steps[i].After {
			visit(earlier)
		}
		ordered = append(ordered, g.steps[i])
	}
	// A step passes its priority on to those that it waits for. A clean-up that waits for all pools
	// does not, or they would no longer take turns.
	for _, step := range sorted {
		if !step.Blocked && (step.LoadBalancer != "" || !waitsForMembers(step)) {
			visit(step.Key)
		}
	}
	for _, step := range sorted {
		visit(step.Key)
	}
	return ordered
}

func waitsForMembers(step model.Step) bool {
	return slices.ContainsFunc(step.After, func(key model.Key) bool { return key.Op.WritesMembers() })
}

// bindAfterRestrictions keeps a floating IP off a load balancer until all its Services are restricted.
func (g *group) bindAfterRestrictions() {
	var restrictions []model.Key
	for _, step := range g.steps {
		// A blocked restriction has a fallback, and the last of those is to delete the listener.
		if step.Priority == model.Restricts && (!step.Blocked || step.Op == model.DeleteListener) {
			restrictions = append(restrictions, step.Key)
		}
	}
	for i, step := range g.steps {
		allocation, _ := step.Action.(model.CreateFloatingIPAction)
		if step.Op == model.BindFloatingIP || step.Detail == forSwap || allocation.Spec.PortID != "" {
			g.steps[i].After = slices.Concat(step.After, restrictions)
		}
	}
}
