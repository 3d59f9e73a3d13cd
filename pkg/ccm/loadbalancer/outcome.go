package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/apply"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// longestWait lets a plan report a wait that has become too long.
const longestWait = 2 * time.Minute

// wakeUp lists what ends a group's wait. The first to happen does.
type wakeUp struct {
	delays    []time.Duration
	balancers []string
	ports     []*apply.PortWrite
	turns     []string
}

// record tells the caches and the history of a write.
func (e *Engine) record(write model.Write, out *Outcome) (retryAfter time.Duration) {
	e.observer.Record(write)
	if write.Err == nil {
		out.Applied = append(out.Applied, write.Step)
	}
	return e.states.record(write)
}

// conclude turns the plan and the writes into one Service's outcome.
func (e *Engine) conclude(s stages, i int, applied apply.Result, waitsTurn bool, out *Outcome, next *wakeUp) {
	want, planned := s.desired[i], s.plan.Services[i]
	if want.Paused {
		return
	}
	uid, steps := want.Owner.UID, s.stepsOf(want)
	out.Status, out.Annotations, out.Notices = planned.Status, planned.Annotations, planned.Notices
	out.Err, out.NeedsEndpoints = s.failure(i), want.FollowsEndpoints
	out.FollowsOwner, out.ServingPods = planned.FollowsOwner, planned.ServingPods
	for _, step := range applied.Held {
		if step.Service == uid {
			out.Held = append(out.Held, step)
		}
	}

	busy := e.followWrites(uid, applied, out, next)
	queued := e.states.queue(uid, applied.Queued...)
	left := slices.ContainsFunc(steps, func(step model.Step) bool {
		return !step.Blocked &&
			!slices.ContainsFunc(out.Held, func(held model.Step) bool { return held.Key == step.Key })
	})
	switch wait := planned.Wait; {
	case applied.Err != nil && left:
		out.Err, out.Waiting = fmt.Errorf("%s: %w", applied.Writes[len(applied.Writes)-1].Summary, applied.Err), ""
	case busy:
	case waitsTurn:
		out.Waiting, next.turns = "its turn to be adopted", append(next.turns, uid)
		out.Notices = append(out.Notices, e.adoptions.halted()...)
	case wait.LoadBalancerID != "":
		out.Waiting, out.Blocked, next.balancers = wait.For, wait.Blocked, append(next.balancers, wait.LoadBalancerID)
	case len(queued) > 0:
		out.Waiting, next.ports = "security groups to be written to ports", append(next.ports, queued...)
	case wait.For != "":
		if out.Waiting, out.Blocked = cmp.Or(out.Waiting, wait.For), wait.Blocked && out.Waiting == ""; wait.Delay > 0 {
			next.delays = append(next.delays, wait.Delay)
		}
	case left && out.Waiting == "":
		out.Waiting = "another Service's write to the load balancer"
		next.delays = append(next.delays, longestWait)
	case planned.Closed != "" && out.Waiting == "" && out.Err == nil:
		out.Waiting, out.Blocked = "the Service's restriction to be mended", true
	}

	record := planned.Record
	if inSync := out.Err == nil && len(out.Held) == 0 && !want.Deleting && !left && len(queued) == 0 &&
		(out.Waiting == "" || out.Blocked && planned.Wait.Delay == 0 && planned.Wait.LoadBalancerID == ""); inSync {
		record.Applied = e.settle(s, i)
	}
	if out.Waiting == "" && out.Err == nil && want.Target != nil {
		e.adoptions.release(uid)
	}
	if out.Status != nil {
		out.Annotations[annotation.State] = record.Encode()
	}
}

// followWrites records the Service's writes, and reports whether one has made a load balancer busy.
func (e *Engine) followWrites(uid string, applied apply.Result, out *Outcome, next *wakeUp) (busy bool) {
	var delays []time.Duration
	for _, write := range applied.Writes {
		if write.Service != uid {
			continue
		}
		if write.Err != nil && errors.Is(write.Err, applied.Err) {
			e.observer.Record(write)
			continue
		}
		delay := e.record(write, out)
		if write.Err == nil && write.Action.Resource().OnOctavia() {
			id := cmp.Or(write.LoadBalancerID, write.LoadBalancer)
			busy, out.Waiting, next.balancers = true, "load balancer "+id, append(next.balancers, id)
		} else {
			delays = append(delays, delay)
		}
	}
	// A write to Neutron shows its result at once, and a failure may have a fallback.
	if len(delays) > 0 && !busy && applied.Err == nil {
		out.Waiting, next.delays = "the next steps", append(next.delays, slices.Max(delays))
	}
	return busy
}

func (e *Engine) waitFor(next wakeUp) func(context.Context) {
	if len(next.delays)+len(next.balancers)+len(next.ports)+len(next.turns) == 0 {
		return nil
	}
	return func(ctx context.Context) {
		timeout := longestWait
		if len(next.delays) > 0 {
			timeout = slices.Min(next.delays)
		}
		ctx, wake := context.WithTimeout(ctx, min(timeout, longestWait))
		var waits sync.WaitGroup
		start := func(wait func()) {
			waits.Go(func() {
				defer wake()
				wait()
			})
		}
		for _, id := range slices.Compact(slices.Sorted(slices.Values(next.balancers))) {
			start(func() { e.observer.Await(ctx, id) })
		}
		for _, uid := range next.turns {
			start(func() { e.adoptions.await(ctx, uid) })
		}
		for _, write := range next.ports {
			start(func() {
				select {
				case <-write.Done():
				case <-ctx.Done():
				}
			})
		}
		<-ctx.Done()
		waits.Wait()
		wake()
	}
}
