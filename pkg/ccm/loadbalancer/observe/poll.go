package observe

import (
	"cmp"
	"context"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/poller"
)

const (
	pollInterval = time.Second
	// An amphora takes a minute to boot. Those that boot together share a list, and so can afford more.
	lonePoll, sharedPoll = 20 * time.Second, 5 * time.Second
	// Those that began together end together, so one that is ready announces the others for a while.
	announcedPoll, announcedFor = 2 * time.Second, 10 * time.Second
	stuckPoll, stuckAfter       = 30 * time.Second, 10 * time.Minute
	// longestTick bounds the wait for the cloud's clock, whatever it says.
	longestTick = 2 * time.Second
)

// boot is a create that has been followed to its end.
type boot struct {
	ended time.Time
	took  time.Duration
}

func (o *Observer) newPoller() *poller.Poller[balancer] {
	return poller.New(poller.Options[balancer]{
		Interval: pollInterval, Get: o.getBalancer, ID: func(lb balancer) string { return lb.ID },
		List: func(ctx context.Context, _ int) (poller.Page[balancer], error) {
			all, err := o.listBalancers(ctx)
			return poller.Page[balancer]{Items: all}, err
		},
	})
}

// Await returns once the load balancer is no longer pending, a read has failed, or ctx has ended.
// All who wait share one list.
func (o *Observer) Await(ctx context.Context, id string) {
	ctx = openstack.WithPriority(ctx, openstack.Polling)
	write := copyOf(o.childrenOf(id)).write
	ours, since, status := time.Since(write.at) < pollInterval, write.at, write.status
	if lb, cached := o.balancers.Peek(id); cached && !ours {
		since, status = time.Now().Add(changed(lb.LoadBalancer).Sub(o.cloudNow())), lb.Status
	}
	if status == octavia.PendingCreate {
		o.booting.Add(1)
		defer o.booting.Add(-1)
	}
	delay, expected := o.pollDelay(status, time.Since(since)), since
	if ours && status == octavia.PendingUpdate {
		usual := o.expectedDuration()
		delay, expected = max(delay, usual), since.Add(usual)
	}
	for ; ; delay = o.pollDelay(status, time.Since(expected)) {
		lb, err := o.poller.Get(ctx, id, delay)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			o.balancers.Forget(id)
			return
		}
		if o.balancers.Set(id, lb); lb.exists && lb.Status.Pending() {
			continue
		}
		if lb.exists && status == octavia.PendingCreate {
			o.lastBoot.Store(&boot{time.Now(), changed(lb.LoadBalancer).Sub(lb.CreatedAt.Time)})
		}
		if ours && status == octavia.PendingUpdate {
			o.noteDuration(time.Since(since))
		}
		if lb.exists && write.last {
			// Reading a moment later makes that read the last that the edit needs.
			select {
			case <-time.After(min(changed(lb.LoadBalancer).Add(time.Second).Sub(o.cloudNow()), longestTick)):
			case <-ctx.Done():
			}
		}
		return
	}
}

// pollDelay grows quickly for a write that may take seconds or minutes, and slowly for one that is about to end.
func (o *Observer) pollDelay(status octavia.Status, waited time.Duration) time.Duration {
	steep, last := 3*max(waited, 0)+pollInterval, cmp.Or(o.lastBoot.Load(), &boot{took: lonePoll})
	switch {
	case waited > stuckAfter:
		return stuckPoll
	case status == octavia.PendingCreate && last.took >= lonePoll:
		if time.Since(last.ended) < announcedFor && waited > last.took-announcedFor {
			return announcedPoll
		}
		return min(steep, max(lonePoll/time.Duration(o.booting.Load()), sharedPoll))
	case waited > time.Minute:
		return lonePoll
	case status == octavia.PendingUpdate && !o.timedAnUpdate():
		return min(steep, sharedPoll)
	}
	// Where writes take long, looking often gains little.
	const looksPerWrite = 4
	return max(o.poller.Backoff(waited), o.expectedDuration()/looksPerWrite)
}

// expectedDuration is a little less than the last updates took, so that it follows a cloud that speeds up.
func (o *Observer) expectedDuration() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	return min(o.durations[0], o.durations[1], lonePoll) * 9 / 10
}

func (o *Observer) timedAnUpdate() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.durations[0] > 0
}

func (o *Observer) noteDuration(took time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.durations = [2]time.Duration{took, o.durations[0]}
}
