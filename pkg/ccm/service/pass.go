package service

import (
	"context"
	"errors"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/openstack"
)

// pass is one look at one Service. It does what can be done now and never waits.
type pass struct {
	*Controller
	engine  *loadbalancer.Engine
	tracked *tracked
	job     *job
	// These are as they were when the pass began.
	service       *v1.Service
	gone, claimed bool
	// members are the Nodes that the engine was given.
	members []*v1.Node
}

func (c *Controller) reconcile(ctx context.Context, uid types.UID) {
	serving := c.engines.use(func(engine *loadbalancer.Engine) {
		if p := c.begin(uid, engine); p != nil {
			p.run(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("service", klog.KObj(p.service))))
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.tracked[uid]; !serving && t != nil && t.gone {
		c.setState(t, "")
		delete(c.tracked, uid)
	}
	t := c.tracked[uid]
	c.lanes.classify(uid, t != nil && max(t.pending, t.job.cause) == causeEdit)
}

// begin returns nil if the Service was woken by a timer that its job has outlived.
func (c *Controller) begin(uid types.UID, engine *loadbalancer.Engine) *pass {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tracked[uid]
	if t == nil || t.pending == causeNone && t.job.cause == causeNone {
		return nil
	}
	t.takePending(!c.wanted(t))
	return &pass{
		Controller: c, engine: engine, tracked: t, job: &t.job, service: t.service, gone: t.gone, claimed: t.claimed,
	}
}

func (p *pass) run(ctx context.Context) {
	if p.job.deleting && !p.claimed {
		p.job.cause = causeNone
		p.drop()
		return
	}
	if annotation.Paused(p.service) {
		p.pause(ctx)
		return
	}
	start, work := time.Now(), p.ensure
	if p.job.deleting {
		work = p.delete
	}
	result, err := work(ctx)
	if ctx.Err() != nil {
		return
	}
	p.metrics.countPass(p.operation(), start, err)
	for _, step := range result.Applied {
		klog.FromContext(ctx).V(2).Info("Changed the cloud", "step", step.Summary, "class", step.Class)
	}
	p.job.add(result.Applied)
	p.conclude(ctx, result, err)
}

func (p *pass) operation() operation {
	switch {
	case p.job.deleting:
		return operationDelete
	case p.job.cause == causeNodes:
		return operationUpdate
	}
	return operationEnsure
}

func (p *pass) request() loadbalancer.Request {
	request := p.Controller.request(p.service)
	request.Allow, p.members = p.allow, request.Nodes
	return request
}

func (p *pass) ensure(ctx context.Context) (loadbalancer.Result, error) {
	if p.job.cause == causeEdit {
		p.announce(reasonEnsuring, "Ensuring load balancer")
	}
	request := p.request()
	if err := p.claim(ctx); err != nil {
		return loadbalancer.Result{}, err
	}
	result, err := p.engine.Ensure(ctx, request)
	if err == nil && result.Done() {
		p.noteEndpointUse(request, result.NeedsEndpoints)
	}
	return result, errors.Join(err, p.publish(ctx, result))
}

// claim adds the finalizer, which must be in place before anything is made. In a cloud with
// no load balancer service it would only block the Service's deletion.
func (p *pass) claim(ctx context.Context) error {
	if p.policy.ObserveOnly || helpers.HasLBFinalizer(p.service) {
		return nil
	}
	has, err := p.cloud.Has(ctx, openstack.LoadBalancer)
	if err != nil {
		return err
	}
	if !has {
		return &openstack.Error{Kind: openstack.NoService, Service: openstack.LoadBalancer,
			Message: "the cloud's catalog does not list this service; set enabled=false in [LoadBalancer] if there " +
				"is no Octavia"}
	}
	p.mu.Lock()
	p.tracked.claimed = true
	p.mu.Unlock()
	return p.writer.addFinalizer(ctx, p.service)
}

// noteEndpointUse spares the cloud a pass at each change of endpoints that cannot matter.
func (p *pass) noteEndpointUse(request loadbalancer.Request, needed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracked.ignoresEndpoints = !needed
	if needed && !request.ReadyNodes.Equal(p.endpoints.readyNodes(p.service)) {
		p.trigger(p.tracked, causeNodes, endpointSettleTime)
	}
}

func (p *pass) publish(ctx context.Context, result loadbalancer.Result) error {
	if p.policy.ObserveOnly {
		return nil
	}
	p.mu.Lock()
	if p.tracked.written == nil {
		p.tracked.written = map[string]string{}
	}
	maps.Copy(p.tracked.written, result.Annotations)
	if result.Status != nil {
		p.tracked.published = result.Status
	}
	p.mu.Unlock()

	if err := p.writer.setAnnotations(ctx, p.service, result.Annotations); err != nil {
		return err
	}
	return p.writer.setStatus(ctx, p.service, result.Status)
}

func (p *pass) delete(ctx context.Context) (loadbalancer.Result, error) {
	p.announce(reasonDeleting, "Deleting load balancer")
	result, err := p.engine.Delete(ctx, p.request())
	if err != nil || !result.Done() || p.gone || p.policy.ObserveOnly {
		return result, err
	}
	if p.service.DeletionTimestamp == nil {
		err = p.publish(ctx, loadbalancer.Result{Annotations: result.Annotations})
	}
	// A Service that moved to another class is its new controller's, finalizer and all.
	movedOn := p.service.Spec.Type == v1.ServiceTypeLoadBalancer && !p.policy.Serves(p.service)
	if err == nil && !movedOn {
		err = p.writer.release(ctx, p.service)
	}
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return result, err
}
