package loadbalancer

import (
	"context"
	"fmt"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	firstPoll = 500 * time.Millisecond
	// An amphora boots in well under stuckAfter.
	busyPoll, stuckPoll, stuckAfter = 5 * time.Second, 30 * time.Second, 10 * time.Minute
	// blockedPoll is a fallback: the survey notices when the obstacle has gone.
	blockedPoll = 10 * time.Minute
	// turnPoll costs no request. A Service that waits its turn is still read every turnPatience.
	turnPoll, turnPatience = 2 * time.Second, 2 * time.Minute
	// creationDoubt is how long a new resource may take to appear in a list.
	creationDoubt = 20 * time.Second
	// restartDoubt is shorter, since the restart has taken time, and every deletion waits for it.
	restartDoubt = 10 * time.Second
	// longestTick bounds the wait for the cloud's clock, whatever it says.
	longestTick = 2 * time.Second
)

// wait is why the last pass ended early. While it lasts, a pass costs at most one request.
type wait struct {
	what           string
	loadBalancerID string
	since          time.Time
	// question is what the pass was about; another one needs a full look.
	question question
	// last is set after the last write that the plan had.
	last           bool
	forTurn        bool
	notices        []model.Notice
	needsEndpoints bool
}

type question struct {
	service, named string
	deleting       bool
}

func (p *pass) question() question {
	return question{p.memory.inputs.service, p.service.Annotations[annotation.LoadBalancerID], p.deleting}
}

func waitingFor(id string, status octavia.Status) string {
	return fmt.Sprintf("load balancer %s, which is %s", id, status)
}

// pollAfter looks often at first, so that a quick write is followed quickly.
func pollAfter(waited time.Duration) time.Duration {
	if waited > stuckAfter {
		return stuckPoll
	}
	return min(max(firstPoll, waited/3), busyPoll)
}

// await goes on with the last wait if it is for the same thing.
func (p *pass) await(next wait) *wait {
	next.since, next.question = time.Now(), p.question()
	if last := p.memory.wait; last != nil && last.loadBalancerID == next.loadBalancerID &&
		(next.loadBalancerID != "" || last.what == next.what) {
		next.since = last.since
	}
	p.memory.wait = &next
	p.result.Waiting, p.result.RetryAfter = next.what, pollAfter(time.Since(next.since))
	return &next
}

func (p *pass) awaitLoadBalancer(id string, status octavia.Status) *wait {
	w := p.await(wait{what: waitingFor(id, status), loadBalancerID: id})
	if time.Since(w.since) > stuckAfter {
		p.notify(model.Warning("LoadBalancerStuck", "Load balancer %s has been %s for more than %s. "+
			"Only the cloud's administrator can end that", id, status, stuckAfter))
	}
	return w
}

func (p *pass) awaitAgreement(what string) {
	if w := p.await(wait{what: what}); time.Since(w.since) > stuckAfter {
		p.notify(model.Warning("LoadBalancerStuck", "Still waiting, after more than %s, for %s", stuckAfter, what))
	}
}

func (p *pass) pausesBeforeCreating() bool {
	if !p.creating() {
		return false
	}
	if pause := p.memory.rebuilds.remaining(0); pause > 0 {
		p.notify(plan.BuildFailed())
		p.result.Waiting, p.result.RetryAfter = "the pause after a failed build to end", pause
		return true
	}
	return p.doubts(p.doubtAfterNoAnswer())
}

// doubtAfterNoAnswer is how much longer the lists may lack what an unanswered request made.
func (p *pass) doubtAfterNoAnswer() time.Duration {
	return creationDoubt - p.began.Sub(p.memory.maybeCreated)
}

// doubtAfterStart is the same for what an earlier process made for the Service just before it died.
func (p *pass) doubtAfterStart() time.Duration {
	if created := p.service.CreationTimestamp; created.IsZero() || created.After(p.started) {
		return 0
	}
	return restartDoubt - p.began.Sub(p.started)
}

// listsMayLag reports whether a pass that found nothing to do may have missed a duplicate. After a
// start that is asked only of half-made Services, or each would cost a second pass.
func (p *pass) listsMayLag() bool {
	return p.doubtAfterNoAnswer() > 0 || len(p.published.Addresses) == 0 && p.doubtAfterStart() > 0
}

func (p *pass) doubts(pause time.Duration) bool {
	if pause > 0 {
		p.result.Waiting, p.result.RetryAfter = "the lists to show what an earlier request may have made",
			min(pause, busyPoll)
	}
	return pause > 0
}

// stillWaiting ends the pass early if what it last waited for has not happened.
func (p *pass) stillWaiting(ctx context.Context) (bool, error) {
	last := p.memory.wait
	if last == nil || last.question != p.question() {
		return false, nil
	}
	resume := func() {
		p.result.Notices, p.result.NeedsEndpoints = last.notices[:len(last.notices):len(last.notices)],
			last.needsEndpoints
	}
	if last.forTurn {
		if open, _ := p.adoptions.state(p.service.UID); open || time.Since(last.since) > turnPatience ||
			p.memory.nodesChanged {
			return false, nil
		}
		resume()
		p.memory.wait, p.result.Waiting, p.result.RetryAfter = new(*last), last.what, turnPoll
		return true, nil
	}
	if last.loadBalancerID == "" {
		return false, nil
	}
	lb, found, err := p.octavia.LoadBalancer(ctx, last.loadBalancerID)
	switch {
	case err != nil:
		return false, err
	case found && lb.Status.Pending():
		resume()
		p.memory.busySince = time.Time{}
		p.awaitLoadBalancer(lb.ID, lb.Status).last = last.last
		return true, nil
	case found && last.last && p.untilTrusted(lb) > 0:
		// Reading a moment later makes this the only read that the edit needs.
		resume()
		p.await(wait{what: "the cloud's clock to pass the last write", loadBalancerID: lb.ID})
		p.result.RetryAfter = min(p.untilTrusted(lb), longestTick)
		return true, nil
	case found:
		p.polled = &lb
	}
	p.memory.wait = nil
	return false, nil
}

// untilTrusted is how much later the pass should have begun for the load balancer's updated_at
// to vouch for what it reads. The timestamp has whole seconds, so a further write within the
// same second would not move it.
func (p *pass) untilTrusted(lb octavia.LoadBalancer) time.Duration {
	return lb.UpdatedAt.Add(time.Second).Sub(p.began.Add(p.options.Client.Skew(openstack.LoadBalancer)))
}
