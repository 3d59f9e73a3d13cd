package service

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
)

// member is one Service in one reconcile of its load balancer.
type member struct {
	*Controller
	tracked *tracked
	job     *job
	logger  klog.Logger
	// These are as they were when the reconcile began.
	input         loadbalancer.Service
	objects       *objects
	nodes         model.Nodes
	gone, claimed bool
	// demanded is unset for a Service that only comes along with another.
	demanded bool
}

// reconcile does what can be done now for the Service and those that share its load balancer.
func (c *Controller) reconcile(ctx context.Context, uid types.UID) {
	group, trigger := c.begin(ctx, uid)
	defer c.end(group)
	var members []*member
	in := loadbalancer.Input{Trigger: trigger}
	for _, m := range group {
		if m.prepare(ctx) {
			m.objects.addTo(ctx, &m.input)
			members, in.Services, in.Nodes = append(members, m), append(in.Services, m.input), m.nodes
		}
	}
	if !slices.ContainsFunc(members, func(m *member) bool { return !m.paused() }) {
		return
	}
	in.Allow = func(step model.Step) bool {
		i := slices.IndexFunc(members, func(m *member) bool { return string(m.input.Object.UID) == step.Service })
		return members[i].allow(step)
	}
	start := time.Now()
	result := c.engine.Reconcile(ctx, in)
	if ctx.Err() != nil {
		return
	}
	var waiting []*tracked
	for i, m := range members {
		if !m.paused() && m.conclude(ctx, start, result.Services[i], result.Wait != nil) {
			waiting = append(waiting, m.tracked)
		}
	}
	if len(waiting) > 0 {
		c.await(ctx, waiting, result.Wait)
	}
}

// begin takes the Service's whole group. It returns none if nothing is due, or if another worker
// has part of the group.
func (c *Controller) begin(ctx context.Context, uid types.UID) (group []*member, trigger model.Trigger) {
	nodes := c.nodes.current()
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tracked[uid]
	if t != nil && !c.enabled && t.gone && !t.running {
		c.untrack(t)
	}
	if t == nil || !c.enabled {
		return nil, 0
	}
	if remaining := time.Until(t.retryAt); remaining > 0 {
		// The queue keeps only the earliest of a Service's timers.
		c.queue.AddAfter(uid, remaining)
	} else if !t.retryAt.IsZero() {
		t.demand(0, model.Recheck)
	}
	if t.pending == nil {
		return nil, 0
	}
	all := c.groupOf(t)
	if i := slices.IndexFunc(all, func(other *tracked) bool { return other.running }); i >= 0 {
		all[i].requeue = append(all[i].requeue, uid)
		return nil, 0
	}
	trigger = model.Continue
	for _, t := range all {
		if t.wait != nil {
			t.wait.cancel()
		}
		t.running, t.wait, t.plannedNodes = true, nil, nodes
		own, demanded := t.takePending(!c.wanted(t))
		trigger, group = min(trigger, own), append(group, &member{
			Controller: c, tracked: t, job: &t.job, input: c.inputOf(t), objects: c.objectsOf(ctx, t),
			nodes: nodes, gone: t.gone, claimed: t.claimed, demanded: demanded,
			logger: klog.FromContext(ctx).WithValues("service", klog.KObj(t.service)),
		})
	}
	return group, trigger
}

// inputOf needs c.mu.
func (c *Controller) inputOf(t *tracked) loadbalancer.Service {
	return loadbalancer.Service{
		Object: t.service, Deleting: !c.wanted(t), ReadyNodes: c.endpoints.readyNodes(t.service),
	}
}

func (c *Controller) end(group []*member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range group {
		t := m.tracked
		for _, uid := range t.requeue {
			c.queue.Add(uid)
		}
		t.running, t.requeue = false, nil
		edited := t.job.active && t.job.cause&loadbalancer.Edited != 0 && c.tracked[t.service.UID] == t ||
			t.pending != nil && t.pending.cause&loadbalancer.Edited != 0
		c.order.prioritize(t.service.UID, edited)
	}
}

// await queues the Services again once wait returns. It holds no worker.
func (c *Controller) await(ctx context.Context, waiting []*tracked, wait func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	w := &groupWait{cancel}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range waiting {
		t.wait = w
	}
	c.running.Go(func() {
		defer cancel()
		wait(ctx)
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, t := range waiting {
			if t.wait == w {
				t.wait = nil
				c.enqueue(t, 0, model.Continue, 0)
			}
		}
	})
}

func (m *member) paused() bool { return annotation.Paused(m.input.Object) }

// prepare reports whether the engine is to see the Service.
func (m *member) prepare(ctx context.Context) bool {
	switch {
	case m.job.deleting && !m.claimed:
		m.drop()
		return false
	case m.paused():
		m.pause()
		return !m.gone
	case m.job.deleting:
		m.announce(reasonDeleting, "Deleting load balancer")
		return true
	case m.job.cause&loadbalancer.Edited != 0:
		m.announce(reasonEnsuring, "Ensuring load balancer")
	}
	start, err := time.Now(), m.claim(ctx)
	if err != nil && ctx.Err() == nil {
		m.metrics.countReconcile(m.operation(), start, err)
		m.fail(err)
	}
	return err == nil
}

// claim adds the finalizer, which must be in place before anything is made. In a cloud with
// no load balancer service it would only block the Service's deletion.
func (m *member) claim(ctx context.Context) error {
	if m.policy.ObserveOnly || helpers.HasLBFinalizer(m.input.Object) {
		return nil
	}
	has, err := m.cloud.Has(ctx, openstack.LoadBalancer)
	if err != nil {
		return err
	}
	if !has {
		return &openstack.Error{
			Kind: openstack.NoService, Service: openstack.LoadBalancer,
			Message: "the cloud's catalog does not list this service; check [Global] region and os-endpoint-type, " +
				"or set enabled=false in [LoadBalancer] if there is no Octavia",
		}
	}
	m.mu.Lock()
	m.tracked.claimed = true
	m.mu.Unlock()
	return m.writer.addFinalizer(ctx, m.input.Object)
}

// writeBack writes the outcome to the Service.
func (m *member) writeBack(ctx context.Context, out loadbalancer.Outcome) error {
	service := m.input.Object
	switch {
	case m.policy.ObserveOnly, m.gone, m.job.deleting && !out.Done():
		return nil
	case !m.job.deleting:
		return m.publish(ctx, out)
	}
	var err error
	if service.DeletionTimestamp == nil {
		err = m.publish(ctx, out)
	}
	// A Service that moved to another class is its new controller's, finalizer and all.
	if movedOn := service.Spec.Type == v1.ServiceTypeLoadBalancer && !m.policy.Serves(service); err == nil && !movedOn {
		err = m.writer.release(ctx, service)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (m *member) publish(ctx context.Context, out loadbalancer.Outcome) error {
	m.mu.Lock()
	if m.tracked.written == nil {
		m.tracked.written = map[string]string{}
	}
	maps.Copy(m.tracked.written, out.Annotations)
	if out.Status != nil {
		m.tracked.published = out.Status
	}
	m.mu.Unlock()

	if err := m.writer.setAnnotations(ctx, m.input.Object, out.Annotations); err != nil {
		return err
	}
	return m.writer.setStatus(ctx, m.input.Object, out.Status)
}

// conclude turns an outcome into writes to the Service, Events, metrics and the time of the next
// reconcile. It reports whether the Service waits for the engine's Wait.
func (m *member) conclude(ctx context.Context, start time.Time, out loadbalancer.Outcome, canWait bool) bool {
	if err := errors.Join(m.writeBack(ctx, out), m.openGates(ctx, out.ServingPods)); err != nil {
		out.Err = errors.Join(out.Err, err)
	}
	if out.FollowsOwner {
		m.job.cause |= loadbalancer.Edited
	}
	if ctx.Err() != nil {
		return false
	}
	for _, step := range out.Applied {
		m.logger.V(2).Info("Changed the cloud", "step", step.Summary, "class", step.Class)
	}
	// The job may last long after this, as for a drain.
	if m.job.add(out.Applied); slices.ContainsFunc(out.Applied, freesAddress) {
		m.retryFailing(time.Second)
	}
	for _, notice := range out.Notices {
		m.notify(notice)
	}
	waits := out.Waiting != "" && canWait
	if waits {
		m.metrics.countReconcile(m.operation(), start, nil)
	} else {
		m.metrics.countReconcile(m.operation(), start, out.Err)
	}
	switch {
	case waits:
		m.wait(out)
	case out.Err != nil:
		m.fail(out.Err)
	case len(out.Held) > 0:
		reason, notice, delay := m.held(out.Held)
		m.hold(reason, notice)
		m.retryAfter(jittered(delay))
	case out.Waiting != "":
		m.job.hindered = true
		m.enter(stateBlocked)
		m.retryAfter(blockedDelay)
	default:
		m.tracked.events.keepOnly(out.Notices)
		m.finish(out)
	}
	return waits
}
