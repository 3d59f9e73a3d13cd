package service

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
)

const (
	checkOK    = "ok"
	checkError = "error"

	driftJitter = 0.1
	// surveysBeforeWarning keeps a blip from putting a Warning on every Service.
	surveysBeforeWarning = 2
)

// supervise compares the cloud with the cluster at each interval, and follows changes of the
// configuration, until ctx ends.
func (c *Controller) supervise(ctx context.Context) {
	failures := 0
	for {
		var due <-chan time.Time
		if interval := c.policy.DriftInterval; interval > 0 {
			if failures > 0 {
				interval = min(interval, maxOutageDelay)
			}
			due = time.After(wait.Jitter(interval, driftJitter))
		}
		select {
		case <-ctx.Done():
			return
		case <-c.engines.changed:
			c.startEngine(ctx)
		case <-due:
			began := time.Now()
			failures = c.afterSurvey(ctx, began, failures, c.checkDrift(ctx))
		}
	}
}

// takeNodeBatch reports whether the Nodes have changed.
func (c *Controller) takeNodeBatch(ctx context.Context) bool {
	c.surveying <- struct{}{}
	defer func() { <-c.surveying }()
	changed := c.nodes.refresh()
	if changed {
		c.engines.use(func(engine *loadbalancer.Engine) { c.review(ctx, engine, causeNodes) })
	}
	return changed
}

func (c *Controller) checkDrift(ctx context.Context) (err error) {
	c.surveying <- struct{}{}
	defer func() { <-c.surveying }()
	c.engines.use(func(engine *loadbalancer.Engine) { err = c.survey(ctx, engine, causeDrift) })
	return err
}

// review follows a change that may concern every Service. A few lists rule most of them out.
func (c *Controller) review(ctx context.Context, engine *loadbalancer.Engine, why cause) {
	err := c.survey(ctx, engine, why)
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Could not list the load balancers; looking at each by itself", "err", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tracked {
		// Unfinished work may hang on what has changed.
		if err != nil || t.state != stateReady || t.pending != causeNone {
			c.trigger(t, why, 0)
		}
	}
}

// survey queues the Services that may differ from the cloud.
func (c *Controller) survey(ctx context.Context, engine *loadbalancer.Engine, why cause) error {
	services := c.wantedServices()
	if len(services) == 0 {
		return nil
	}
	requests := make([]loadbalancer.Request, 0, len(services))
	for _, service := range services {
		requests = append(requests, c.request(service))
	}
	suspects, err := engine.Survey(ctx, requests)
	result := checkOK
	if err != nil {
		result = checkError
	}
	c.metrics.driftChecks.WithLabelValues(result).Inc()

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, uid := range suspects {
		if t := c.tracked[uid]; t != nil && !t.state.backsOff() {
			c.trigger(t, why, 0)
		}
	}
	return err
}

// afterSurvey tells each Service's owner once that its load balancer is not being watched,
// and returns the number of failed surveys in a row.
func (c *Controller) afterSurvey(ctx context.Context, began time.Time, failures int, err error) int {
	if ctx.Err() != nil || err == nil && failures == 0 {
		return 0
	}
	if err == nil {
		klog.FromContext(ctx).Info("Comparing load balancers with the cloud works again")
	} else if failures == 0 {
		klog.FromContext(ctx).Error(err, "Could not compare load balancers with the cloud")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tracked {
		switch {
		case t.state != stateReady:
		case err == nil:
			t.events.forget(outageKey)
		case t.stateAt.After(began):
			// The survey hung, and the cloud has since answered a pass over this Service.
		case failures+1 >= surveysBeforeWarning && t.events.isNews(outageKey, v1.EventTypeWarning):
			c.recorder.Eventf(t.service, v1.EventTypeWarning, reasonSyncFailed,
				"Cannot check the load balancer, which is left as it is: %v", err)
		}
	}
	if err == nil {
		return 0
	}
	return failures + 1
}

func (c *Controller) wantedServices() map[types.UID]*v1.Service {
	c.mu.Lock()
	defer c.mu.Unlock()
	services := make(map[types.UID]*v1.Service, len(c.tracked))
	for uid, t := range c.tracked {
		if c.wanted(t) {
			services[uid] = t.service
		}
	}
	return services
}

func (c *Controller) request(service *v1.Service) loadbalancer.Request {
	nodes, version := c.nodes.current()
	return loadbalancer.Request{
		Service: service, Nodes: nodes, NodesVersion: version, ReadyNodes: c.endpoints.readyNodes(service),
	}
}
