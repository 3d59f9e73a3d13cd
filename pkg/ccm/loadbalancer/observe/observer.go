// Package observe reads what the cloud has for a Request, in a fixed number of rounds. It owns the
// caches, the poller, and the record of creates that no list shows yet.
package observe

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/cache"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/expectations"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/poller"
)

const (
	// editAge is how long a read serves the reconciles of one edit. Our own writes update or drop it.
	editAge = 2 * time.Minute
	// briefAge is for what decides on a create or a delete.
	briefAge = 10 * time.Second
	// listLag is how long a new resource may take to appear in a list.
	listLag = 20 * time.Second
)

// Observer is safe for concurrent use, but not twice at once for the same Service.
type Observer struct {
	api      *openstack.Client
	octavia  *octavia.Client
	neutron  *neutron.Client
	barbican *barbican.Client
	settings atomic.Pointer[settings]
	started  time.Time
	creates  *expectations.Store[create]
	poller   *poller.Poller[balancer]
	// booting counts the creates that are awaited.
	booting  atomic.Int64
	lastBoot atomic.Pointer[boot]

	balancers *cache.Cache[string, balancer]
	// boundIPs are keyed by port ID.
	boundIPs   *cache.Cache[string, []neutron.FloatingIP]
	projectIPs *cache.Value[[]neutron.FloatingIP]
	// serverPorts are the IDs of those that have the address.
	serverPorts *cache.Cache[netip.Addr, []string]
	// uploads are keyed by the Service's UID.
	uploads *cache.Cache[string, []barbican.Secret]
	networkCaches
	groupCaches

	mu       sync.Mutex
	services map[string]known
	children map[string]*children
	nodes    *nodeSet
	// durations are those of the last two updates, from which the next is predicted.
	durations [2]time.Duration
}

type settings struct {
	cluster ownership.Cluster
	servers *servercache.Cache
	since   time.Time
}

// create is a resource of one Service, named by the Service's UID or, for a security group, by its own name.
type create struct {
	kind model.ResourceKind
	name string
}

// known is what earlier reads have shown of one Service.
type known struct {
	// balancers are the IDs of those that carry its mark. A stored set is never changed.
	balancers sets.Set[string]
	// searched is when a list by its mark last began that can be trusted.
	searched time.Time
	// observed is set once a read for it has ended, so that something may have been written.
	observed bool
	// halfMade is set if the previous process may have been creating its resources.
	halfMade bool
	// readEarly is set if the last read came too soon after the start to show all of that.
	readEarly bool
	// outcomeUnknown is set if the last read came too soon after a create without an answer.
	outcomeUnknown bool
	// allIPs is set from when its floating IP is in question until it is in sync.
	allIPs bool
	// releasedIP is the ID of the last floating IP that was released for it.
	releasedIP string
	// nodeGroups may have got its rules since it was last published. A stored set is never changed.
	nodeGroups sets.Set[string]
	// uploads is set once a certificate may have been uploaded for it. A stored slice is never changed.
	uploads       bool
	recentUploads []recentUpload
	// cached are the keys under which its last resources were read, so that they can go with it.
	cached struct{ balancer, vipPort, groupName, group string }
}

// New does no I/O. Call Configure before the first read.
func New(api *openstack.Client) *Observer {
	o := &Observer{
		api: api, octavia: octavia.New(api), neutron: neutron.New(api), barbican: barbican.New(api),
		started: time.Now(), creates: expectations.New[create](listLag),
		services: map[string]known{}, children: map[string]*children{},
	}
	o.poller = o.newPoller()
	o.balancers, o.boundIPs = cache.NewBatched(o.readBalancers), cache.NewBatched(o.readBoundIPs)
	o.projectIPs, o.serverPorts = cache.NewValue(o.readProjectIPs), cache.New(o.readServerPorts)
	o.uploads = cache.New(o.barbican.Secrets)
	o.networkCaches, o.groupCaches = o.newNetworkCaches(), o.newGroupCaches()
	return o
}

// Configure takes effect for the reads that begin afterwards.
func (o *Observer) Configure(cluster ownership.Cluster, servers *servercache.Cache) {
	o.settings.Store(&settings{cluster, servers, time.Now()})
}

// reader is one call of Observe or List.
type reader struct {
	*Observer
	request model.Request
	seen    *model.Observed
	began   time.Time
	// resync reads for many Services at once, and nothing that a Service in sync has no need of.
	resync bool
	// maxAge is that of the load balancers, floating IPs and security groups.
	maxAge time.Duration
	// nodePorts are keyed by Node name.
	nodePorts map[string][]neutron.Port
}

// Observe reads what a plan for the request depends on.
func (o *Observer) Observe(ctx context.Context, request model.Request) (*model.Observed, error) {
	r := &reader{Observer: o, request: request, maxAge: editAge}
	for _, service := range request.Services {
		if request.Trigger <= model.Recheck || o.knownOf(service.Owner.UID).outcomeUnknown {
			r.maxAge = 0
		}
	}
	return r.run(ctx, r.findEach, r.findShared, r.readChildren, r.floatingIPs, r.readNodes, r.findDeparted,
		r.findAbandoned, r.networks, r.groups, r.readUploads)
}

// List is Observe for all Services that were in sync, from a few shared lists. It reads no listener,
// pool or member.
func (o *Observer) List(ctx context.Context, request model.Request) (*model.Observed, error) {
	r := &reader{Observer: o, request: request, resync: true}
	return r.run(ctx, r.findAll, r.findShared, r.floatingIPs, r.readNodes, r.networks, r.groups)
}

func (r *reader) run(ctx context.Context, rounds ...func(context.Context) error) (*model.Observed, error) {
	r.began = time.Now()
	// Without the version, features would look absent.
	versions, err := r.api.Versions(ctx, openstack.LoadBalancer)
	if err != nil {
		return nil, fmt.Errorf("read Octavia's version: %w", err)
	}
	if !model.FeaturesOf("", versions.Max).Tags {
		return nil, fmt.Errorf("this cloud's Octavia has API version %s, and the tags that prove ownership need 2.5",
			versions.Max)
	}
	r.seen = &model.Observed{
		Version: versions.Max, VersionAssumed: versions.Assumed, Services: map[string]*model.Found{},
	}
	for _, round := range rounds {
		if err := round(ctx); err != nil {
			return nil, err
		}
	}
	for _, service := range r.active() {
		r.learn(service.Owner.UID, func(k *known) {
			for _, lb := range r.found(service).Balancers {
				k.cached.balancer, k.cached.vipPort = lb.ID, lb.VIPPortID
			}
			k.observed, k.cached.groupName = true, model.GroupName(service.Owner)
			for _, group := range r.seen.Groups.Own[k.cached.groupName] {
				k.cached.group = group.ID
			}
		})
	}
	return r.seen, nil
}

// active are the Services that may be written for.
func (r *reader) active() (services []*model.Service) {
	for _, service := range r.request.Services {
		if !service.Paused && r.found(service).Err == nil {
			services = append(services, service)
		}
	}
	return services
}

// wanted are the active Services that are to have a load balancer.
func (r *reader) wanted() (services []*model.Service) {
	for _, service := range r.active() {
		if !service.Deleting {
			services = append(services, service)
		}
	}
	return services
}

func (r *reader) found(service *model.Service) *model.Found {
	return r.seen.Services[service.Owner.UID]
}

func (o *Observer) knownOf(uid string) known {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.services[uid]
}

func (o *Observer) learn(uid string, edit func(*known)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	k := o.services[uid]
	edit(&k)
	o.services[uid] = k
}

// InSync says that the cloud matches the Service. If it is published, its state annotation has its node groups.
func (o *Observer) InSync(uid string, published bool) {
	o.learn(uid, func(k *known) {
		if k.allIPs = false; published {
			k.nodeGroups = nil
		}
	})
}

// Forget drops what is known of a Service that is gone.
func (o *Observer) Forget(uid string) {
	keys := o.knownOf(uid).cached
	if keys.balancer != wholeCluster {
		o.balancers.Forget(keys.balancer)
	}
	o.boundIPs.Forget(keys.vipPort)
	o.ownGroups.Forget(keys.groupName)
	o.holders.Forget(keys.group)
	o.uploads.Forget(uid)
	o.mu.Lock()
	defer o.mu.Unlock()
	for id := range o.services[uid].balancers {
		delete(o.children, id)
	}
	delete(o.services, uid)
}

// Record brings the caches up to date with one of our own writes, whether or not it succeeded.
func (o *Observer) Record(write model.Write) {
	switch resource := write.Action.Resource(); {
	case resource.OnOctavia():
		o.recordOctavia(write)
	case resource.Kind == model.FloatingIPs:
		o.recordFloatingIP(write)
	case resource.Kind == model.Secrets:
		o.recordUpload(write)
	default:
		o.recordGroup(write)
	}
}

// expect records a create, unless the cloud has refused it.
func (o *Observer) expect(kind model.ResourceKind, name, id string, write model.Write) {
	if write.Err == nil || openstack.KindOf(write.Err) == openstack.Unavailable {
		o.creates.Expect(create{kind, name}, id, write.Sent)
		// The previous process had the same reason to create it.
		o.learn(write.Service, func(k *known) {
			k.halfMade, k.outcomeUnknown = k.halfMade || k.readEarly, k.outcomeUnknown || k.readEarly
		})
	}
}
