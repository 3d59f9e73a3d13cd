package service

import (
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cloud-provider/service/helpers"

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
	// blockedDelay is a fallback: the resync notices when the obstacle has gone.
	blockedDelay = 10 * time.Minute
	// failurePatience is how long a failure goes unreported while other steps are under way, which may cure it.
	failurePatience = 30 * time.Second
	// triesPerNodeBatch is how many of the first retries fit into maxNodeBatchGap.
	triesPerNodeBatch = 4
	retryJitter       = 0.2
)

func jittered(delay time.Duration) time.Duration { return wait.Jitter(delay, retryJitter) }

func (m *member) operation() operation {
	switch {
	case m.job.deleting:
		return operationDelete
	case m.job.cause == loadbalancer.NodesChanged:
		return operationUpdate
	}
	return operationEnsure
}

func (m *member) wait(out loadbalancer.Outcome) {
	m.logger.V(4).Info("Waiting for the cloud", "for", out.Waiting)
	if out.Err != nil && m.job.failingSince.IsZero() {
		m.job.failingSince = time.Now()
	}
	if out.Err != nil && time.Since(m.job.failingSince) > failurePatience {
		m.report(out.Err)
	}
	switch {
	case out.Blocked:
		m.job.hindered = true
		m.enter(stateBlocked)
	case m.job.failures > 0 && len(out.Applied) == 0:
		m.enter(stateFailing)
	default:
		m.enter(stateWaiting)
	}
}

func (m *member) fail(err error) {
	m.enter(stateFailing)
	m.mu.Lock()
	backsOff := !m.tracked.retryAt.IsZero()
	m.mu.Unlock()
	// Another Service's reconcile neither hastens nor delays this one's next try.
	if !backsOff {
		m.job.failures++
		if m.mayPass(err) {
			m.retryAfter(firstRetryDelay << (m.job.failures - 1))
		} else {
			m.retryAfter(retryDelay(err, m.job.failures))
		}
	}
	if !m.mayPass(err) {
		m.report(err)
	}
	m.logger.V(4).Info("Reconcile failed", "err", err, "failures", m.job.failures)
}

func (m *member) report(err error) {
	if !m.tracked.events.isNews(failureKey(err), v1.EventTypeWarning) {
		return
	}
	m.job.hindered = true
	m.logger.Error(err, "Could not reconcile the load balancer")
	switch m.operation() {
	case operationDelete:
		m.event(model.Warning(reasonDeleteFailed, "Error deleting load balancer: %v", err))
	case operationUpdate:
		m.event(model.Warning(reasonUpdateFailed, "Error updating load balancer with new hosts: %v", err))
	case operationEnsure:
		m.event(model.Warning(reasonSyncFailed, "Error syncing load balancer: %v", err))
	}
}

// mayPass reports whether the failure may come from our trailing the cluster. If so, the
// owner need not hear of it yet.
func (m *member) mayPass(err error) bool {
	if apierrors.ReasonForError(err) != metav1.StatusReasonUnknown {
		// The API server refuses a patch of a Service that has just changed type or gone.
		return m.job.failures <= 1
	}
	// The Nodes that a new Service needs may be in the next batch.
	return m.job.failures <= triesPerNodeBatch && !m.job.deleting && openstack.KindOf(err) == openstack.Unknown &&
		m.Controller.nodes.outdates(m.nodes)
}

func retryDelay(err error, failures int) time.Duration {
	limit := maxRetryDelay
	switch {
	case isOutage(err):
		limit = maxOutageDelay
	case loadbalancer.IsInvalid(err):
		return maxRetryDelay
	}
	return jittered(min(firstRetryDelay<<min(failures-1, 10), limit))
}

func (m *member) retryAfter(delay time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tracked.retryAt.IsZero() {
		m.tracked.retryAt = time.Now().Add(delay)
		m.queue.AddAfter(m.input.Object.UID, delay)
	}
}

// pause sets no timer: removing the annotation is an edit.
func (m *member) pause() {
	if !m.demanded {
		return
	}
	notice := model.Normal(reasonPaused,
		"The load balancer is neither changed nor repaired while the Service is annotated moorline.io/paused")
	if m.job.deleting {
		notice = model.Warning(reasonPaused,
			"The load balancer is not deleted while the Service is annotated moorline.io/paused; remove the annotation")
	}
	if m.hold(heldByPause, notice); m.gone {
		m.logger.Info("A paused Service is gone, and its load balancer stays")
		m.drop()
	}
}

func (m *member) hold(reason holdReason, notice model.Notice) {
	m.job.hindered = true
	m.metrics.held.WithLabelValues(string(reason)).Inc()
	m.notify(notice)
	m.enter(stateHeld)
}

// finish ends the job. One that found nothing to do leaves no trace.
func (m *member) finish(out loadbalancer.Outcome) {
	job := *m.job
	if job.announced || job.writes > 0 {
		took := time.Since(job.since)
		m.metrics.converge.WithLabelValues(string(m.operation())).Observe(took.Seconds())
		m.logger.V(2).Info("The cloud matches the Service",
			"operation", m.operation(), "writes", job.writes, "took", took)
	}
	switch {
	case job.deleting && job.announced:
		m.event(model.Normal(reasonDeleted, "Deleted load balancer"))
	case job.cause == 0 && job.writes > 0:
		m.metrics.driftRepairs.Inc()
		m.event(model.Normal(reasonRepaired, "Repaired a change made outside the cluster: %s",
			describeSteps(job.firstSteps, job.writes)))
	case job.cause == loadbalancer.NodesChanged && job.writes > 0:
		m.event(model.Normal(reasonUpdated, "Updated load balancer with new hosts"))
	case job.announced || job.hindered || job.writes > 0:
		m.event(model.Normal(reasonEnsured, "Ensured load balancer"))
	}
	if job.freed {
		m.retryFailing(time.Second)
	}
	if job.deleting {
		m.drop()
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tracked
	t.job.active, t.retryAt, t.nodes, t.ignoresEndpoints = false, time.Time{}, m.nodes, !out.NeedsEndpoints
	m.setState(t, stateReady)
	if out.NeedsEndpoints && !m.input.ReadyNodes.Equal(m.endpoints.readyNodes(t.service)) {
		m.enqueue(t, loadbalancer.NodesChanged, model.Recheck, endpointSettleTime)
	}
}

// drop forgets a Service whose load balancer is gone, unless it asks for one again.
func (m *member) drop() {
	m.engine.Forget(m.input.Object.UID)
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tracked
	if t.job.active, t.retryAt = false, (time.Time{}); !m.wanted(t) {
		m.untrack(t)
		return
	}
	m.setState(t, "")
	// The watch may yet have to bring the removal of the finalizer, and the next reconcile must
	// not make anything without one.
	if helpers.HasLBFinalizer(t.service) {
		t.service = t.service.DeepCopy()
		t.service.Finalizers = nil
	}
}

func (m *member) enter(next state) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setState(m.tracked, next)
}

// announce says once that a job began.
func (m *member) announce(reason, message string) {
	if !m.job.announced && !m.policy.ObserveOnly {
		m.job.announced = true
		m.event(model.Normal(reason, "%s", message))
	}
}

// notify gives a notice unless the owner has had it since it last began to hold.
func (m *member) notify(notice model.Notice) {
	if m.tracked.events.isNews(noticeKey(notice), notice.Type) {
		m.event(notice)
	}
}

func (m *member) event(notice model.Notice) {
	m.recorder.Event(m.input.Object, notice.Type, notice.Reason, notice.Message)
}
