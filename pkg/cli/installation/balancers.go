package installation

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/service"
)

const cleanupFinalizer = "service.kubernetes.io/load-balancer-cleanup"

// Balancers is the controller's own load balancer engine, fed with the cluster as it is now.
type Balancers struct {
	Engine *loadbalancer.Engine
	// Services are those of all namespaces and types.
	Services []*v1.Service

	installed *Installation
	nodes     []*v1.Node
}

// Balancers makes no request to the cloud.
func (s *Installation) Balancers(ctx context.Context) (*Balancers, error) {
	services, err := s.Kube.Services(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := s.Kube.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	engine := loadbalancer.New(loadbalancer.Options{
		Client: s.Cloud(), Inventory: s.Inventory(), Config: s.Manager.Config, Cluster: s.Cluster,
		AdoptRestored: s.Policy.AdoptRestored,
		ServiceIsLive: func(uid string) bool {
			return slices.ContainsFunc(services, func(other *v1.Service) bool {
				return string(other.UID) == uid && other.DeletionTimestamp == nil
			})
		},
	})
	return &Balancers{Engine: engine, Services: services, installed: s, nodes: service.EligibleNodes(nodes)}, nil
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

// Preview is a dry run of the controller's next reconcile of a Service that Concerns it.
func (b *Balancers) Preview(ctx context.Context, s *v1.Service) (loadbalancer.Preview, error) {
	request := loadbalancer.Request{Service: s, Nodes: b.nodes, NodesVersion: 1}
	if !b.Wants(s) {
		return b.Engine.PlanDelete(ctx, request)
	}
	if s.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal {
		endpoints, err := b.installed.Kube.endpointSlices(ctx, s)
		if err != nil {
			return loadbalancer.Preview{}, err
		}
		request.ReadyNodes = service.ReadyNodes(endpoints...)
	}
	return b.Engine.Plan(ctx, request)
}
