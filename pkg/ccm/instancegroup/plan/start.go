package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
)

const (
	// A scale-up builds slowStart servers at once, and as many more for each that succeeds in a row.
	// A fault that all servers share so costs a few builds, not the whole group's.
	slowStart = 3
	// maxFailedPerZone is how many members may use up their tries before no more are started in their zone.
	maxFailedPerZone = 3
	// maxStarts bounds the ports and addresses that a group holds while Nova refuses its servers.
	maxStarts = 10

	minQuotaBackoff = 15 * time.Second
	maxQuotaBackoff = 5 * time.Minute
)

// chooseStarts picks the pending members whose servers are created now.
func (p planner) chooseStarts(members memberList) memberList {
	pending, building := members.in(v1alpha1.Pending), len(members.in(v1alpha1.Building))
	if len(p.plan.Failures) > 0 || len(pending)+building == 0 {
		p.plan.Status.SuccessfulBuilds = 0
	}
	failed := members.in(v1alpha1.Failed).perZone()
	var startable memberList
	for _, m := range pending {
		switch {
		case m.UnconfirmedSince != nil:
			building++
		case failed[m.Zone] >= maxFailedPerZone && m.Attempt <= 1:
			m.Message = fmt.Sprintf("not started, because %d servers could not be built in %s",
				failed[m.Zone], cmp.Or(m.Zone, "the zones that Nova chose"))
		default:
			startable = append(startable, m)
		}
	}
	// Retries go first, or every member would have its first try before any had used up its last.
	slices.SortStableFunc(startable, func(a, b *member) int { return cmp.Compare(b.Attempt, a.Attempt) })
	count := min(slowStart*(1+int(p.plan.Status.SuccessfulBuilds))-building, maxStarts, len(startable))
	if p.quotaBackoff() != nil {
		count = min(count, 1)
	}
	return startable[:max(0, count)]
}

// quotaBackoff ends with an edit of the spec, which may well fit the quota.
func (p planner) quotaBackoff() *v1alpha1.QuotaBackoff {
	if p.group.Status.ObservedGeneration != p.group.Generation || p.retryAsked() {
		return nil
	}
	return p.group.Status.QuotaBackoff.DeepCopy()
}

// backOff drops every create until the delay has passed.
func (p planner) backOff() {
	backoff := p.quotaBackoff()
	if backoff == nil || !slices.ContainsFunc(p.plan.Steps, Step.Creates) {
		return
	}
	p.plan.Status.QuotaBackoff = backoff
	if !p.expired(&backoff.Until, 0) {
		p.plan.DropCreates()
	}
}

// DropCreates removes the steps that make something, and those that need what they would make.
func (p *Plan) DropCreates() {
	blocked := map[string]bool{}
	p.Steps = slices.DeleteFunc(p.Steps, func(step Step) bool {
		blocked[step.Member] = blocked[step.Member] || step.Action == CreatePort
		return step.Creates() || blocked[step.Member]
	})
}

// NextQuotaBackoff doubles the last delay, which is nil after a create that succeeded.
func NextQuotaBackoff(last *v1alpha1.QuotaBackoff, now time.Time, reason, message string) *v1alpha1.QuotaBackoff {
	delay := minQuotaBackoff
	if last != nil {
		delay = min(2*time.Duration(last.Seconds)*time.Second, maxQuotaBackoff)
	}
	next := &v1alpha1.QuotaBackoff{Seconds: int32(delay.Seconds()), Reason: reason, Message: message}
	next.Until.Time = now.Add(delay)
	return next
}
