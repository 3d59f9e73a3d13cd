package loadbalancer

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// Options are what an Engine is made from.
type Options struct {
	Client    *openstack.Client
	Inventory *servercache.Cache
	Config    *config.Config
	Cluster   ownership.Cluster
	// AdoptRestored acts as if every Service had the adopt annotation.
	AdoptRestored bool
	// ServiceIsLive reports whether a Service with the UID exists and is not being deleted.
	// Nil takes every Service to be.
	ServiceIsLive func(uid string) bool
}

// Engine may be called for many Services at once, but not twice at once for the same one.
// What it remembers only saves requests: a new Engine finds everything again.
type Engine struct {
	options  Options
	octavia  *octavia.Client
	neutron  *neutron.Client
	barbican *barbican.Client
	firewall model.Firewall
	started  time.Time

	memories   memories
	subnets    subnetCache
	backends   backendCache
	nodePrints nodePrints
	adoptions  adoptionGate
	// tagLocks keep Services that share a load balancer from overwriting each other's tags.
	tagLocks keyedLocks
}

// New does no I/O.
func New(options Options) *Engine {
	if options.ServiceIsLive == nil {
		options.ServiceIsLive = func(string) bool { return true }
	}
	network := neutron.New(options.Client)
	return &Engine{
		options:  options,
		octavia:  octavia.New(options.Client),
		neutron:  network,
		barbican: barbican.New(options.Client),
		firewall: newFirewall(options),
		started:  time.Now(),
		subnets:  subnetCache{neutron: network},
	}
}

// Name gives the name of the load balancer that the Service would own.
func (e *Engine) Name(service *v1.Service) string {
	return model.Identify(service, e.options.Cluster).Name()
}

// Forget drops what is remembered of a Service that is gone.
func (e *Engine) Forget(uid types.UID) {
	e.memories.forget(uid)
	e.adoptions.release(uid)
}
