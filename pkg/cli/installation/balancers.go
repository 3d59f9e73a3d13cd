package installation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/service"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/ownership"
)

const (
	cleanupFinalizer = "service.kubernetes.io/load-balancer-cleanup"
	// fewServices is how many are planned for in full. For more, a few lists first rule out those that are in sync.
	fewServices   = 3
	parallelPlans = 8
)

// Balancers is the controller's own load balancer engine, fed with the cluster as it is now.
type Balancers struct {
	// Services are those of all namespaces and types.
	Services []*v1.Service
	Nodes    model.Nodes

	installed *Installation
	engine    *loadbalancer.Engine
}

// Engine returns a new load balancer engine for the cluster, or for one that is gone.
func (s *Installation) Engine(cluster ownership.Cluster, isLive func(uid string) bool) *loadbalancer.Engine {
	return loadbalancer.New(loadbalancer.Options{
		Client: s.Cloud(), Servers: s.ServerCache(), Config: s.Manager.Config, Cluster: cluster,
		PodRanges: s.podRanges, AdoptRestored: s.Policy.AdoptRestored, ServiceIsLive: isLive,
	})
}

// Balancers makes no request to the cloud. With no cluster, it has no Services and no Nodes.
func (s *Installation) Balancers(ctx context.Context) (*Balancers, error) {
	b, live := &Balancers{installed: s}, sets.New[string]()
	b.engine = s.Engine(s.Cluster, live.Has)
	if s.Kube == nil {
		return b, nil
	}
	s.Progress("Services and Nodes")
	services, servicesErr := s.Kube.Services(ctx)
	nodes, nodesErr := s.Kube.Nodes(ctx)
	b.Services, b.Nodes = services, service.NodesOf(nodes)
	b.Nodes.Version = 1
	for _, service := range services {
		if service.DeletionTimestamp == nil {
			live.Insert(string(service.UID))
		}
	}
	return b, cmp.Or(servicesErr, nodesErr)
}

// Wants reports whether the controller would give the Service a load balancer.
func (b *Balancers) Wants(s *v1.Service) bool {
	return b.installed.Manager.Config.LoadBalancer.Enabled && b.installed.Policy.Serves(s) && s.DeletionTimestamp == nil
}

// Concerns reports whether the controller would build or remove something for the Service.
func (b *Balancers) Concerns(s *v1.Service) bool {
	anothers := s.Spec.Type == v1.ServiceTypeLoadBalancer && !b.installed.Policy.Serves(s)
	return b.Wants(s) || b.installed.Manager.Config.LoadBalancer.Enabled && !anothers &&
		slices.Contains(s.Finalizers, cleanupFinalizer)
}

// Previews is a dry run of the controller's next reconcile of those Services that Concern it. They
// take the place of the live ones with their UIDs. A Service that is in sync may get a zero Preview.
func (b *Balancers) Previews(ctx context.Context, asked []*v1.Service) (map[types.UID]loadbalancer.Preview, error) {
	inputs, open, err := b.inputs(ctx, asked)
	if err != nil {
		return nil, err
	}
	previews := map[types.UID]loadbalancer.Preview{}
	if open.Len() > fewServices {
		if err := b.dropInSync(ctx, inputs, open); err != nil {
			for uid := range open {
				previews[uid] = loadbalancer.Preview{Err: err}
			}
			return previews, nil
		}
	}
	groups := slices.DeleteFunc(loadbalancer.Groups(inputs), func(group []loadbalancer.Service) bool {
		return !slices.ContainsFunc(group, func(s loadbalancer.Service) bool { return open.Has(s.Object.UID) })
	})
	var mu sync.Mutex
	done := 0
	workqueue.ParallelizeUntil(ctx, parallelPlans, len(groups), func(i int) {
		// The engine is new, so what Continue lets the plans share was read a moment ago.
		planned := b.engine.Plan(ctx, loadbalancer.Input{Services: groups[i], Nodes: b.Nodes, Trigger: model.Continue})
		mu.Lock()
		defer mu.Unlock()
		for j, service := range groups[i] {
			previews[service.Object.UID] = planned[j]
		}
		done++
		b.installed.Progress(fmt.Sprintf("load balancer %d of %d", done, len(groups)))
	})
	return previews, ctx.Err()
}

// inputs returns all Services that concern the controller, and the UIDs of the asked ones among them.
func (b *Balancers) inputs(
	ctx context.Context, asked []*v1.Service,
) (inputs []loadbalancer.Service, open sets.Set[types.UID], err error) {
	open, seen := sets.New[types.UID](), sets.New[types.UID]()
	endpoints := sync.OnceValues(func() (map[string][]*discoveryv1.EndpointSlice, error) {
		return b.installed.Kube.endpointSlices(ctx)
	})
	for i, object := range slices.Concat(asked, b.Services) {
		replaced := seen.Has(object.UID)
		if seen.Insert(object.UID); replaced || !b.Concerns(object) {
			continue
		}
		input := loadbalancer.Service{Object: object, Deleting: !b.Wants(object)}
		if object.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal {
			byService, err := endpoints()
			if err != nil {
				return nil, nil, err
			}
			input.ReadyNodes = service.ReadyNodes(byService[object.Namespace+"/"+object.Name]...)
		}
		if inputs = append(inputs, input); i < len(asked) {
			open.Insert(object.UID)
		}
	}
	return inputs, open, nil
}

func (b *Balancers) dropInSync(ctx context.Context, inputs []loadbalancer.Service, open sets.Set[types.UID]) error {
	b.installed.Progress("the load balancers")
	candidates := slices.DeleteFunc(slices.Clone(inputs), func(s loadbalancer.Service) bool {
		return !open.Has(s.Object.UID) || s.Deleting || annotation.Paused(s.Object)
	})
	drifted, err := b.engine.Resync(ctx, candidates, b.Nodes)
	if err != nil {
		return err
	}
	for _, s := range candidates {
		open.Delete(s.Object.UID)
	}
	for _, drift := range drifted {
		open.Insert(drift.UID)
	}
	return nil
}

// IsUnread reports whether an error says only that the plugin could not read the cloud.
func IsUnread(err error) bool {
	kind := openstack.KindOf(err)
	return kind == openstack.Unavailable || kind == openstack.Throttled || kind == openstack.Unauthorized ||
		kind == openstack.Forbidden
}
