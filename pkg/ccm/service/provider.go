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

func (v providerView) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) (name string) {
	v.controller.engines.use(func(engine *loadbalancer.Engine) { name = engine.Name(service) })
	return name
}

func (v providerView) GetLoadBalancer(
	ctx context.Context, _ string, service *v1.Service,
) (*v1.LoadBalancerStatus, bool, error) {
	var summary *loadbalancer.Summary
	err := errNotServing
	v.controller.engines.use(func(engine *loadbalancer.Engine) { summary, err = engine.Lookup(ctx, service) })
	if err != nil || summary == nil {
		return nil, false, err
	}
	return summary.Status, true, nil
}

func (v providerView) EnsureLoadBalancer(
	ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	return v.call(ctx, (*loadbalancer.Engine).Ensure, service, nodes)
}

func (v providerView) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	_, err := v.call(ctx, (*loadbalancer.Engine).Ensure, service, nodes)
	return err
}

func (v providerView) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	_, err := v.call(ctx, (*loadbalancer.Engine).Delete, service, nil)
	return err
}

type engineCall func(*loadbalancer.Engine, context.Context, loadbalancer.Request) (loadbalancer.Result, error)

func (v providerView) call(
	ctx context.Context, call engineCall, service *v1.Service, nodes []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	c := v.controller
	if c.policy.ObserveOnly || annotation.Paused(service) {
		return nil, errHeld
	}
	request := loadbalancer.Request{
		Service: service, Nodes: EligibleNodes(nodes), ReadyNodes: c.endpoints.readyNodes(service),
	}
	var result loadbalancer.Result
	err := errNotServing
	c.engines.use(func(engine *loadbalancer.Engine) { result, err = call(engine, ctx, request) })
	switch {
	case err != nil:
		return nil, err
	case result.Waiting != "":
		return nil, api.NewRetryError("waiting for "+result.Waiting, max(result.RetryAfter, time.Second))
	}
	return result.Status, nil
}
