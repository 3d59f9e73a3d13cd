package service

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// cause is why a Service is looked at. Of several, the greatest counts.
type cause int

const (
	causeNone cause = iota
	// causeDrift is a periodic comparison that found something to look into.
	causeDrift
	// causeStart is the first look after a start or a change of configuration.
	causeStart
	// causeNodes is a change of the Nodes or of the Service's ready endpoints.
	causeNodes
	causeEdit
)

// state is the outcome of a Service's last pass.
type state string

const (
	stateReady   state = "ready"
	stateWaiting state = "waiting"
	stateFailing state = "failing"
	stateHeld    state = "held"
	// stateStuck is a wait that takes a person to end, such as for a load balancer in ERROR.
	stateStuck state = "stuck"
)

// label counts a stuck Service as failing, so that one alert covers both.
func (s state) label() string {
	if s == stateStuck {
		return string(stateFailing)
	}
	return string(s)
}

// backsOff reports whether the Service has a timer that a survey must not cut short.
func (s state) backsOff() bool { return s == stateFailing || s == stateHeld }

// tracked is all that is remembered of one Service. Nothing in it is needed after a restart.
type tracked struct {
	// Controller.mu guards this group.
	service *v1.Service
	gone    bool
	// claimed is true once the Service may have had our finalizer, and so a load balancer.
	claimed          bool
	pending          cause
	pendingSince     time.Time
	state            state
	stateAt          time.Time
	ignoresEndpoints bool
	written          map[string]string
	published        *v1.LoadBalancerStatus

	// job belongs to the worker that has the Service.
	job    job
	events eventLog
}

// job is the work from a change until the cloud matches, which takes many passes.
type job struct {
	cause    cause
	since    time.Time
	deleting bool
	// announced is true once an Event has said that the job began.
	announced bool
	// mayDelete is true once the job was counted against the deletion limit.
	mayDelete bool
	failures  int
	// hindered is true if the job failed or was held, so that its end is worth an Event.
	hindered bool
	writes   int
	// firstSteps are the first few writes, for the closing Event.
	firstSteps []model.Step
}

func (j *job) add(steps []model.Step) {
	j.writes += len(steps)
	for _, step := range steps[:min(len(steps), stepsInEvent-len(j.firstSteps))] {
		step.Action = nil // It can hold a member for every Node.
		j.firstSteps = append(j.firstSteps, step)
	}
}

// wanted reports whether the Service should have a load balancer. It needs c.mu.
func (c *Controller) wanted(t *tracked) bool {
	return !t.gone && t.service.DeletionTimestamp == nil && c.policy.Serves(t.service)
}

// trigger queues the Service after the delay. It needs c.mu.
func (c *Controller) trigger(t *tracked, why cause, delay time.Duration) {
	if t.pending == causeNone {
		t.pendingSince = time.Now()
	}
	t.pending = max(t.pending, why)
	if why == causeEdit {
		c.lanes.classify(t.service.UID, true)
	}
	c.queue.AddAfter(t.service.UID, delay)
}

// takePending folds what happened since the last pass into the job. It needs c.mu.
func (t *tracked) takePending(deleting bool) {
	if t.job.cause == causeNone || t.job.deleting != deleting {
		t.job = job{since: t.pendingSince, deleting: deleting}
	}
	if t.pending == causeEdit {
		t.job.failures = 0
	}
	t.job.cause = max(t.job.cause, t.pending)
	t.pending = causeNone
}

// setState needs c.mu.
func (c *Controller) setState(t *tracked, next state) {
	c.metrics.moveService(t.state, next)
	t.state, t.stateAt = next, time.Now()
}

func (c *Controller) forgetAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tracked {
		c.setState(t, "")
	}
	clear(c.tracked)
}
