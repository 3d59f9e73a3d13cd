package service

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ownership"
)

var (
	errNotServing = errors.New("load balancers are not being served")
	errHeld       = errors.New("the Service is paused, or the controller only observes")
)

// LoadBalancer offers the running controller's engine through the framework's interface.
// A wait for the cloud is an *api.RetryError. The cluster name of each call is ignored in
// favour of the Policy's.
func (c *Controller) LoadBalancer() cloudprovider.LoadBalancer { return providerView{c} }

type providerView struct {
	controller *Controller
}

func (v providerView) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return model.Identify(service, ownership.Cluster{Name: v.controller.policy.ClusterName}).Name()
}

func (v providerView) GetLoadBalancer(
	ctx context.Context, _ string, service *v1.Service,
) (*v1.LoadBalancerStatus, bool, error) {
	in, err := v.input(loadbalancer.Service{Object: service}, v.controller.nodes.current().All)
	if err != nil {
		return nil, false, err
	}
	preview := v.controller.engine.Plan(ctx, in)[0]
	if preview.Balancer == nil {
		return nil, false, preview.Err
	}
	return preview.Balancer.Status, true, nil
}

func (v providerView) EnsureLoadBalancer(
	ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	return v.reconcile(ctx, loadbalancer.Service{Object: service}, nodes)
}

func (v providerView) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	_, err := v.reconcile(ctx, loadbalancer.Service{Object: service}, nodes)
	return err
}

func (v providerView) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	_, err := v.reconcile(ctx, loadbalancer.Service{Object: service, Deleting: true}, v.controller.nodes.current().All)
	return err
}

func (v providerView) input(service loadbalancer.Service, nodes []*v1.Node) (loadbalancer.Input, error) {
	c := v.controller
	service.ReadyNodes = c.endpoints.readyNodes(service.Object)
	in := loadbalancer.Input{Services: []loadbalancer.Service{service}, Nodes: NodesOf(nodes)}
	in.Nodes.Version = 0
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.enabled {
		return in, errNotServing
	}
	return in, nil
}

func (v providerView) reconcile(
	ctx context.Context, service loadbalancer.Service, nodes []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	if v.controller.policy.ObserveOnly || annotation.Paused(service.Object) {
		return nil, errHeld
	}
	in, err := v.input(service, nodes)
	if err != nil {
		return nil, err
	}
	out := v.controller.engine.Reconcile(ctx, in).Services[0]
	if out.Err == nil && out.Waiting != "" {
		return nil, api.NewRetryError("waiting for "+out.Waiting, time.Second)
	}
	return out.Status, out.Err
}
