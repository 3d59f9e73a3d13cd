package service

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
)

const (
	firstRetryDelay = 2 * time.Second
	maxRetryDelay   = 5 * time.Minute
	// maxOutageDelay is short, for a quick recovery. It adds no requests: during an outage
	// the client lets one probe through at a time and refuses the other calls itself.
	maxOutageDelay = 15 * time.Second
	minPollDelay   = 200 * time.Millisecond
	// stuckPollDelay and more is what the engine asks for when it expects no progress.
	stuckPollDelay = 30 * time.Second
	// triesPerNodeBatch is how many of the first retries fit into maxNodeBatchGap.
	triesPerNodeBatch = 4
	retryJitter       = 0.2
)

// conclude turns a pass's result into Events, metrics and the time of the next pass.
func (p *pass) conclude(ctx context.Context, result loadbalancer.Result, err error) {
	for _, notice := range result.Notices {
		p.notify(notice)
	}
	switch {
	case err != nil:
		p.fail(ctx, err)
	case len(result.Held) > 0:
		name, notice, delay := p.held(result.Held)
		p.hold(name, notice)
		p.queue.AddAfter(p.service.UID, wait.Jitter(delay, retryJitter))
	case result.Waiting != "":
		p.await(ctx, result)
	default:
		p.tracked.events.keepOnly(result.Notices)
		p.finish(ctx)
	}
}

func (p *pass) await(ctx context.Context, result loadbalancer.Result) {
	klog.FromContext(ctx).V(4).Info("Waiting for the cloud", "for", result.Waiting)
	if len(result.Applied) > 0 {
		p.job.failures = 0
	}
	next := stateWaiting
	if result.RetryAfter >= stuckPollDelay {
		next, p.job.hindered = stateStuck, true
	}
	p.enter(next)
	p.queue.AddAfter(p.service.UID, max(result.RetryAfter, minPollDelay))
}

func (p *pass) fail(ctx context.Context, err error) {
	p.job.failures++
	p.enter(stateFailing)
	passing, delay := p.mayPass(err), retryDelay(err, p.job.failures)
	if passing {
		delay = firstRetryDelay << (p.job.failures - 1)
	}
	p.queue.AddAfter(p.service.UID, delay)
	if passing || !p.tracked.events.isNews(failureKey(err), v1.EventTypeWarning) {
		klog.FromContext(ctx).V(4).Info("Pass failed", "err", err, "failures", p.job.failures)
		return
	}
	p.job.hindered = true
	klog.FromContext(ctx).Error(err, "Could not reconcile the load balancer")
	switch p.operation() {
	case operationDelete:
		p.event(model.Warning(reasonDeleteFailed, "Error deleting load balancer: %v", err))
	case operationUpdate:
		p.event(model.Warning(reasonUpdateFailed, "Error updating load balancer with new hosts: %v", err))
	case operationEnsure:
		p.event(model.Warning(reasonSyncFailed, "Error syncing load balancer: %v", err))
	}
}

// mayPass reports whether the failure may come from our trailing the cluster. If so, the
// owner need not hear of it yet.
func (p *pass) mayPass(err error) bool {
	if apierrors.ReasonForError(err) != metav1.StatusReasonUnknown {
		// The API server refuses a patch of a Service that has just changed type or gone.
		return p.job.failures == 1
	}
	// The Nodes that a new Service needs may be in the next batch.
	return p.job.failures <= triesPerNodeBatch && !p.job.deleting && openstack.KindOf(err) == openstack.Unknown &&
		p.nodes.outdates(p.members)
}

func retryDelay(err error, failures int) time.Duration {
	limit := maxRetryDelay
	switch {
	case isOutage(err):
		limit = maxOutageDelay
	case loadbalancer.IsInvalid(err):
		return maxRetryDelay
	}
	return wait.Jitter(min(firstRetryDelay<<min(failures-1, 10), limit), retryJitter)
}

// pause sets no timer: removing the annotation is an edit.
func (p *pass) pause(ctx context.Context) {
	notice := model.Normal(reasonPaused,
		"The load balancer is neither changed nor repaired while the Service is annotated moorline.io/paused")
	if p.job.deleting {
		notice = model.Warning(reasonPaused,
			"The load balancer is not deleted while the Service is annotated moorline.io/paused; remove the annotation")
	}
	p.hold(brakePaused, notice)
	if p.gone {
		klog.FromContext(ctx).Info("A paused Service is gone, and its load balancer stays")
		p.drop()
	}
}

func (p *pass) hold(name brake, notice model.Notice) {
	p.job.hindered = true
	p.metrics.held.WithLabelValues(string(name)).Inc()
	p.notify(notice)
	p.enter(stateHeld)
}

// finish ends the job. A look that found nothing to do leaves no trace.
func (p *pass) finish(ctx context.Context) {
	job := *p.job
	if job.announced || job.writes > 0 {
		took := time.Since(job.since)
		p.metrics.converge.WithLabelValues(string(p.operation())).Observe(took.Seconds())
		klog.FromContext(ctx).V(2).Info("The cloud matches the Service",
			"operation", p.operation(), "writes", job.writes, "took", took)
	}
	switch {
	case job.deleting && job.announced:
		p.event(model.Normal(reasonDeleted, "Deleted load balancer"))
	case job.cause == causeDrift && job.writes > 0:
		p.metrics.driftRepairs.Inc()
		p.event(model.Normal(reasonRepaired, "Repaired a change made outside the cluster: %s",
			describeSteps(job.firstSteps, job.writes)))
	case job.cause == causeNodes && job.writes > 0:
		p.event(model.Normal(reasonUpdated, "Updated load balancer with new hosts"))
	case job.announced || job.hindered || job.writes > 0:
		p.event(model.Normal(reasonEnsured, "Ensured load balancer"))
	}
	p.job.cause = causeNone
	if job.deleting {
		p.drop()
		return
	}
	p.enter(stateReady)
}

// drop forgets a Service whose load balancer is gone, unless it asks for one again.
func (p *pass) drop() {
	p.engine.Forget(p.service.UID)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setState(p.tracked, "")
	if !p.wanted(p.tracked) {
		delete(p.Controller.tracked, p.service.UID)
		return
	}
	// The watch may yet have to bring the removal of the finalizer, and the next pass must
	// not make anything without one.
	if helpers.HasLBFinalizer(p.tracked.service) {
		p.tracked.service = p.tracked.service.DeepCopy()
		p.tracked.service.Finalizers = nil
	}
}

func (p *pass) enter(next state) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setState(p.tracked, next)
}

// announce says once that a job began.
func (p *pass) announce(reason, message string) {
	if !p.job.announced && !p.policy.ObserveOnly {
		p.job.announced = true
		p.event(model.Normal(reason, "%s", message))
	}
}

// notify gives a notice unless the owner has had it since it last began to hold.
func (p *pass) notify(notice model.Notice) {
	if p.tracked.events.isNews(noticeKey(notice), notice.Type) {
		p.event(notice)
	}
}

func (p *pass) event(notice model.Notice) {
	p.recorder.Event(p.service, notice.Type, notice.Reason, notice.Message)
}
