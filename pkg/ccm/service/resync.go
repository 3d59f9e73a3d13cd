package service

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/ownership"
)

const (
	checkOK    = "ok"
	checkError = "error"

	driftJitter = 0.1
	// checksBeforeWarning keeps a blip from putting a Warning on every Service.
	checksBeforeWarning = 2
)

// Reconfigure has every Service checked against new settings. Running reconciles end with the old ones.
func (c *Controller) Reconfigure(cfg *config.Config, servers *servercache.Cache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.options.Config != cfg || c.options.Servers != servers {
		c.options.Config, c.options.Servers = cfg, servers
		signal(c.reconfigured)
	}
}

func (c *Controller) setClusterID(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.options.Cluster.ID != string(uid) {
		c.options.Cluster = ownership.Cluster{ID: string(uid), Name: c.policy.ClusterName}
		signal(c.reconfigured)
	}
}

// RetryFailed has every failing Service tried again at once, as after a change of credentials.
func (c *Controller) RetryFailed() {
	c.engine.ForgetFailures()
	c.retryFailing(0)
}

func (c *Controller) retryFailing(delay time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tracked {
		if t.state == stateFailing {
			c.enqueue(t, 0, model.Recheck, delay)
		}
	}
}

// supervise follows changes of the settings and of the Nodes, and looks for drift, until ctx ends.
// One goroutine does all three, so that a drift check never takes a batch of Nodes for drift.
func (c *Controller) supervise(ctx context.Context) {
	failures := 0
	due := c.nextCheck(failures)
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.reconfigured:
			c.configure(ctx)
		case <-c.nodes.batches:
			if c.nodes.refresh() {
				c.review(ctx, loadbalancer.NodesChanged, model.Listed)
			}
		case <-due:
			began := time.Now()
			failures = c.afterCheck(ctx, began, failures, c.resync(ctx, 0, model.Continue))
			due = c.nextCheck(failures)
		}
	}
}

func (c *Controller) nextCheck(failures int) <-chan time.Time {
	interval := c.policy.DriftInterval
	if interval <= 0 {
		return nil
	}
	if failures > 0 {
		interval = min(interval, maxOutageDelay)
	}
	return time.After(wait.Jitter(interval, driftJitter))
}

func (c *Controller) configure(ctx context.Context) {
	logger := klog.FromContext(ctx)
	c.mu.Lock()
	options := c.options
	c.engine.Reconfigure(options)
	c.enabled, c.started = options.Cluster.ID != "" && options.Config.LoadBalancer.Enabled, true
	c.mu.Unlock()
	switch {
	case options.Cluster.ID == "":
		logger.Info("Waiting for the Service whose UID marks this cluster's resources", "service", clusterService)
	case !options.Config.LoadBalancer.Enabled:
		logger.Info("Leaving Services alone, because [LoadBalancer] enabled is false")
	default:
		logger.Info("Serving load balancers", "clusterID", options.Cluster.ID, "observeOnly", c.policy.ObserveOnly)
		c.engine.ForgetFailures()
		c.review(ctx, loadbalancer.Reconfigured, model.Refresh)
	}
}

// review follows a change that may concern every Service. A few lists rule most of them out.
func (c *Controller) review(ctx context.Context, cause loadbalancer.Cause, trigger model.Trigger) {
	err := c.resync(ctx, cause, trigger)
	if err == nil {
		return
	}
	klog.FromContext(ctx).V(2).Info("Could not list the load balancers; looking at each by itself", "err", err)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tracked {
		if t.idle() {
			c.enqueue(t, cause, min(trigger, model.Recheck), 0)
		}
	}
}

// resync queues the idle Services that may differ from the cloud. If there is a cause it also queues
// the others, since unfinished work may hang on what has changed.
func (c *Controller) resync(ctx context.Context, cause loadbalancer.Cause, trigger model.Trigger) error {
	var services []loadbalancer.Service
	var needed []*objects
	nodes, began := c.nodes.current(), time.Now()
	c.mu.Lock()
	for _, t := range c.tracked {
		switch {
		case !c.enabled:
		case t.idle() && c.wanted(t):
			services, needed = append(services, c.inputOf(t)), append(needed, c.objectsOf(ctx, t))
		case cause != 0 && (t.pending != nil || !annotation.Paused(t.service)):
			c.enqueue(t, cause, trigger, 0)
		}
	}
	c.mu.Unlock()
	if len(services) == 0 {
		return nil
	}
	for i, objects := range needed {
		objects.addTo(ctx, &services[i])
	}
	drifted, err := c.engine.Resync(ctx, services, nodes)
	for i, objects := range needed {
		// Its pools may be right, and a crash or another Service have held up the gate.
		if len(objects.waitingPods()) > 0 {
			drifted = append(drifted, loadbalancer.Drift{UID: services[i].Object.UID, Trigger: model.Listed})
		}
	}
	result := checkOK
	if err != nil {
		result = checkError
	}
	c.metrics.driftChecks.WithLabelValues(result).Inc()

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, drift := range drifted {
		// A Service that was reconciled meanwhile has been compared with newer inputs.
		if t := c.tracked[drift.UID]; t != nil && !t.stateAt.After(began) {
			c.enqueue(t, drift.Cause, drift.Trigger, 0)
		}
	}
	for _, service := range services {
		if t := c.tracked[service.Object.UID]; t != nil && err == nil && t.idle() {
			t.nodes = nodes
		}
	}
	return err
}

// afterCheck tells each Service's owner once that its load balancer is not being watched,
// and returns the number of failed checks in a row.
func (c *Controller) afterCheck(ctx context.Context, began time.Time, failures int, err error) int {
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
			// The check hung, and the cloud has since answered a reconcile of this Service.
		case failures+1 >= checksBeforeWarning && t.events.isNews(outageKey, v1.EventTypeWarning):
			c.recorder.Eventf(t.service, v1.EventTypeWarning, reasonSyncFailed,
				"Cannot check the load balancer, which is left as it is: %v", err)
		}
	}
	if err == nil {
		return 0
	}
	return failures + 1
}
