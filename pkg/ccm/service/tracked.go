package service

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// state is the outcome of a Service's last reconcile.
type state string

const (
	stateReady   state = "ready"
	stateWaiting state = "waiting"
	stateFailing state = "failing"
	stateHeld    state = "held"
	// stateBlocked is a wait that takes a person to end, such as for a load balancer in ERROR.
	stateBlocked state = "blocked"
)

// label counts a blocked Service as failing, so that one alert covers both.
func (s state) label() string {
	if s == stateBlocked {
		return string(stateFailing)
	}
	return string(s)
}

// demand is a reason to reconcile. Several add up to one.
type demand struct {
	cause   loadbalancer.Cause
	trigger model.Trigger
	since   time.Time
}

// tracked is all that is remembered of one Service. A restart needs none of it, unless the Service is gone.
type tracked struct {
	// Controller.mu guards this group.
	service *v1.Service
	links   []string
	gone    bool
	// claimed is true once the Service may have had our finalizer, and so a load balancer.
	claimed bool
	pending *demand
	// retryAt is when a failed, held or blocked job is due again.
	retryAt time.Time
	// wait is under way for the Service's load balancer.
	wait *groupWait
	// running is set while a worker has the Service. requeue are those that came up meanwhile.
	running bool
	requeue []types.UID

	state   state
	stateAt time.Time
	// nodes are those that its pools are known to follow, and plannedNodes those of its latest reconcile.
	nodes            model.Nodes
	plannedNodes     model.Nodes
	ignoresEndpoints bool
	written          map[string]string
	published        *v1.LoadBalancerStatus
	// objects is nil for a Service that needs no pods or Secrets. servingPods were last seen in its pools.
	objects     *objects
	servingPods sets.Set[string]

	// job belongs to the worker that has the Service.
	job    job
	events eventLog
}

type groupWait struct{ cancel context.CancelFunc }

// job is the work from a change until the cloud matches, which takes many reconciles.
type job struct {
	active   bool
	cause    loadbalancer.Cause
	since    time.Time
	deleting bool
	// announced is true once an Event has said that the job began.
	announced bool
	// mayDelete is true once the job was counted against the deletion limit.
	mayDelete    bool
	failures     int
	failingSince time.Time
	// hindered is true if the job failed or was held, so that its end is worth an Event.
	hindered bool
	// freed is true once the job has given up something that another Service may be waiting for.
	freed  bool
	writes int
	// firstSteps are the first few writes, for the closing Event.
	firstSteps []model.Step
}

func freesAddress(step model.Step) bool {
	return step.Op == model.UnbindFloatingIP || step.Op == model.ReleaseFloatingIP
}

func (j *job) add(steps []model.Step) {
	for _, step := range steps {
		j.freed = j.freed || step.Destructive && !step.Op.WritesMembers()
		if j.writes++; len(j.firstSteps) < stepsInEvent {
			// The action can hold a member for every Node.
			j.firstSteps = append(j.firstSteps, model.Step{Summary: step.Summary, Class: step.Class})
		}
	}
}

// wanted reports whether the Service should have a load balancer. It needs c.mu.
func (c *Controller) wanted(t *tracked) bool {
	return !t.gone && t.service.DeletionTimestamp == nil && c.policy.Serves(t.service)
}

// idle reports whether only a resync would have the Service looked at soon. It needs c.mu.
func (t *tracked) idle() bool {
	return (t.state == stateReady || t.state == stateBlocked) && t.pending == nil && t.wait == nil && !t.running
}

// demand adds a reason to reconcile. It needs c.mu.
func (t *tracked) demand(cause loadbalancer.Cause, trigger model.Trigger) {
	if t.pending == nil {
		t.pending = &demand{trigger: trigger, since: time.Now()}
	}
	t.pending.cause, t.pending.trigger = t.pending.cause|cause, min(t.pending.trigger, trigger)
}

// enqueue has the Service reconciled after the delay. It needs c.mu.
func (c *Controller) enqueue(t *tracked, cause loadbalancer.Cause, trigger model.Trigger, delay time.Duration) {
	if t.demand(cause, trigger); cause&loadbalancer.Edited != 0 {
		c.order.prioritize(t.service.UID, true)
	}
	c.queue.AddAfter(t.service.UID, delay)
}

// takePending folds what happened since the last reconcile into the job. It needs c.mu.
func (t *tracked) takePending(deleting bool) (trigger model.Trigger, demanded bool) {
	pending := demand{trigger: model.Continue, since: time.Now()}
	if demanded = t.pending != nil; demanded {
		pending, t.pending, t.retryAt = *t.pending, nil, time.Time{}
	}
	if !t.job.active || t.job.deleting != deleting {
		t.job = job{active: true, since: pending.since, deleting: deleting}
	}
	if t.job.cause |= pending.cause; pending.cause&loadbalancer.Edited != 0 {
		t.job.failures, t.job.failingSince = 0, time.Time{}
	}
	return pending.trigger, demanded
}

// setService needs c.mu. A nil service only takes t out of the index.
func (c *Controller) setService(t *tracked, service *v1.Service) {
	for _, link := range t.links {
		if c.linked[link].Delete(t).Len() == 0 {
			delete(c.linked, link)
		}
	}
	if t.links = nil; service == nil {
		return
	}
	t.service, t.links = service, loadbalancer.Links(service)
	for _, link := range t.links {
		if c.linked[link] == nil {
			c.linked[link] = sets.New[*tracked]()
		}
		c.linked[link].Insert(t)
	}
}

// groupOf returns the Services that share a load balancer with t, and t. It needs c.mu.
func (c *Controller) groupOf(t *tracked) []*tracked {
	group, seen, followed := []*tracked{t}, sets.New(t), sets.New[string]()
	for i := 0; i < len(group); i++ {
		for _, link := range group[i].links {
			if !followed.Has(link) {
				followed.Insert(link)
				group = append(group, c.linked[link].Difference(seen).UnsortedList()...)
				seen.Insert(group...)
			}
		}
	}
	slices.SortFunc(group, func(a, b *tracked) int { return compareNames(a.service, b.service) })
	return group
}

// setState needs c.mu.
func (c *Controller) setState(t *tracked, next state) {
	c.metrics.moveService(t.state, next)
	t.state, t.stateAt = next, time.Now()
}

// untrack needs c.mu.
func (c *Controller) untrack(t *tracked) {
	c.setState(t, "")
	c.setService(t, nil)
	t.stopWatching()
	c.order.prioritize(t.service.UID, false)
	delete(c.tracked, t.service.UID)
}
