package installation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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

// EngineOptions are the controller's, for a cluster that has these Services.
func (s *Installation) EngineOptions(services []*v1.Service) loadbalancer.Options {
	live, recording := sets.New[string](), map[string][]*v1.Service{}
	for _, service := range services {
		if !annotation.Live(service) {
			continue
		}
		if live.Insert(string(service.UID)); s.Policy.Serves(service) {
			for _, key := range model.RecordOf(service).PodKeys() {
				recording[key] = append(recording[key], service)
			}
		}
	}
	return loadbalancer.Options{
		Client: s.Cloud(), Servers: s.ServerCache(), Config: s.Manager.Config, Cluster: s.Cluster,
		PodRanges: s.podRanges, AdoptRestored: s.Policy.AdoptRestored, TLSSecrets: s.Policy.TLSSecrets,
		ServiceIsLive: live.Has,
		Recording:     func(key string) []*v1.Service { return recording[key] },
	}
}

// Balancers makes no request to the cloud. With no cluster, it has no Services and no Nodes.
func (s *Installation) Balancers(ctx context.Context) (*Balancers, error) {
	b := &Balancers{installed: s}
	if s.Kube == nil {
		b.engine = loadbalancer.New(s.EngineOptions(nil))
		return b, nil
	}
	s.Progress("Services and Nodes")
	services, servicesErr := s.Kube.Services(ctx)
	nodes, nodesErr := s.Kube.Nodes(ctx)
	b.Services, b.Nodes = services, service.NodesOf(nodes)
	b.Nodes.Version, b.engine = 1, loadbalancer.New(s.EngineOptions(services))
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
func (b *Balancers) Previews(ctx context.Context, asked []*v1.Service) (map[types.UID]Preview, error) {
	inputs, open := b.inputs(asked)
	isClosed := func(group []loadbalancer.Service) bool {
		return !slices.ContainsFunc(group, func(s loadbalancer.Service) bool { return open.Has(s.Object.UID) })
	}
	groups := slices.DeleteFunc(loadbalancer.Groups(inputs), isClosed)
	previews, err := b.readNeeds(ctx, groups)
	if err != nil {
		return nil, err
	}
	if open.Len() > fewServices {
		if err := b.dropInSync(ctx, slices.Concat(groups...), open); err != nil {
			for uid := range open {
				previews[uid] = Preview{Preview: loadbalancer.Preview{Err: err}}
			}
			return previews, nil
		}
	}
	groups = slices.DeleteFunc(groups, isClosed)
	var mu sync.Mutex
	done := 0
	workqueue.ParallelizeUntil(ctx, parallelPlans, len(groups), func(i int) {
		// The engine is new, so what Continue lets the plans share was read a moment ago.
		planned := b.engine.Plan(ctx, loadbalancer.Input{Services: groups[i], Nodes: b.Nodes, Trigger: model.Continue})
		mu.Lock()
		defer mu.Unlock()
		for j, service := range groups[i] {
			preview := previews[service.Object.UID]
			preview.Preview = planned[j]
			preview.Err = withoutUnchecked(preview.Err)
			previews[service.Object.UID] = preview
		}
		done++
		b.installed.Progress(fmt.Sprintf("load balancer %d of %d", done, len(groups)))
	})
	return previews, ctx.Err()
}

// inputs returns all Services that concern the controller, and the UIDs of the asked ones among them.
func (b *Balancers) inputs(asked []*v1.Service) (inputs []loadbalancer.Service, open sets.Set[types.UID]) {
	open, seen := sets.New[types.UID](), sets.New[types.UID]()
	for i, object := range slices.Concat(asked, b.Services) {
		replaced := seen.Has(object.UID)
		if seen.Insert(object.UID); replaced || !b.Concerns(object) {
			continue
		}
		if inputs = append(inputs, loadbalancer.Service{Object: object, Deleting: !b.Wants(object)}); i < len(asked) {
			open.Insert(object.UID)
		}
	}
	return inputs, open
}

// readNeeds completes the inputs, and begins a Preview for each.
func (b *Balancers) readNeeds(ctx context.Context, groups [][]loadbalancer.Service) (map[types.UID]Preview, error) {
	endpoints := sync.OnceValues(func() (map[string][]*discoveryv1.EndpointSlice, error) {
		return b.installed.Kube.endpointSlices(ctx)
	})
	previews := map[types.UID]Preview{}
	for _, group := range groups {
		for i := range group {
			unchecked, err := b.addNeeds(ctx, &group[i], endpoints)
			if err != nil {
				return nil, err
			}
			read := maps.Clone(group[i].Secrets)
			maps.DeleteFunc(read, func(_ string, s model.Secret) bool { return errors.Is(s.Err, errUnchecked) })
			previews[group[i].Object.UID] = Preview{Secrets: read, Unchecked: unchecked}
		}
	}
	return previews, nil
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
