package service

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/ownership"
)

// engineInputs are what an engine is built from and may change while the process runs.
type engineInputs struct {
	config    *config.Config
	inventory *servercache.Cache
	clusterID types.UID
}

// engineHolder replaces the engine when its inputs change. Two engines never work at once,
// because each serialises the Services that share a load balancer by itself.
type engineHolder struct {
	changed chan struct{}

	inputsMu sync.Mutex
	inputs   engineInputs

	mu sync.RWMutex
	// engine is nil before the start, and while the configuration turns load balancers off.
	engine *loadbalancer.Engine
}

func newEngineHolder(cfg *config.Config, servers *servercache.Cache) *engineHolder {
	return &engineHolder{changed: make(chan struct{}, 1), inputs: engineInputs{config: cfg, inventory: servers}}
}

func (h *engineHolder) edit(change func(*engineInputs)) {
	h.inputsMu.Lock()
	defer h.inputsMu.Unlock()
	before := h.inputs
	change(&h.inputs)
	if h.inputs != before {
		signal(h.changed)
	}
}

func (h *engineHolder) setClusterID(uid types.UID) {
	h.edit(func(inputs *engineInputs) { inputs.clusterID = uid })
}

func (h *engineHolder) takeInputs() engineInputs {
	h.inputsMu.Lock()
	defer h.inputsMu.Unlock()
	drain(h.changed)
	return h.inputs
}

// use calls work with the engine, and reports false if there is none.
func (h *engineHolder) use(work func(*loadbalancer.Engine)) bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if h.engine != nil {
		work(h.engine)
	}
	return h.engine != nil
}

// Reconfigure has every Service checked against new settings, once the running passes end.
func (c *Controller) Reconfigure(cfg *config.Config, servers *servercache.Cache) {
	c.engines.edit(func(inputs *engineInputs) { inputs.config, inputs.inventory = cfg, servers })
}

// startEngine puts a new engine in place and queues the Services that it wants to look at.
// It reports false if ctx ended first.
func (c *Controller) startEngine(ctx context.Context) bool {
	logger := klog.FromContext(ctx)
	inputs := c.engines.takeInputs()
	for ; inputs.clusterID == ""; inputs = c.engines.takeInputs() {
		logger.Info("Waiting for the Service whose UID marks this cluster's resources", "service", clusterService)
		select {
		case <-ctx.Done():
			return false
		case <-c.engines.changed:
		}
	}

	c.engines.mu.Lock()
	defer c.engines.mu.Unlock()
	if !inputs.config.LoadBalancer.Enabled {
		logger.Info("Leaving Services alone, because [LoadBalancer] enabled is false")
		c.engines.engine = nil
		return true
	}
	logger.Info("Serving load balancers", "clusterID", inputs.clusterID, "observeOnly", c.policy.ObserveOnly)
	c.engines.engine = loadbalancer.New(loadbalancer.Options{
		Client:        c.cloud,
		Inventory:     inputs.inventory,
		Config:        inputs.config,
		Cluster:       ownership.Cluster{ID: string(inputs.clusterID), Name: c.policy.ClusterName},
		AdoptRestored: c.policy.AdoptRestored,
		ServiceIsLive: c.isLive,
	})
	c.review(ctx, c.engines.engine, causeStart)
	return true
}

// signal never blocks: the channel holds one signal, and that stands for any number.
func signal(signals chan struct{}) {
	select {
	case signals <- struct{}{}:
	default:
	}
}

func drain(signals chan struct{}) {
	select {
	case <-signals:
	default:
	}
}
