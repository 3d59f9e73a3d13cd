package status

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/cli/installation"
)

func (i inspector) services(ctx context.Context) ([]Object, error) {
	balancers, err := i.Balancers(ctx)
	if err != nil {
		return nil, err
	}
	asked := slices.DeleteFunc(slices.Clone(balancers.Services), func(service *v1.Service) bool {
		return !i.query.wants(service) || i.query.Name == "" && !balancers.Concerns(service)
	})
	previews, err := balancers.Previews(ctx, asked)
	if err != nil {
		return nil, err
	}
	all := sync.OnceValues(func() (balancerIndex, error) { return i.readBalancers(ctx, "") })
	var objects []Object
	for _, service := range asked {
		o := newObject("Service", service)
		var addresses []string
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
		}
		o.State = cmp.Or(strings.Join(addresses, ", "), "pending")
		switch preview := previews[service.UID]; {
		case !balancers.Concerns(service):
			i.explainUnserved(&o, service)
		case installation.IsUnread(preview.Err):
			o.cannotSee(preview.Err)
		default:
			if !balancers.Wants(service) {
				o.State = "releasing"
				o.because(Waiting, "its load balancer is being removed")
			}
			i.addPreview(&o, service, preview)
			if err := i.addTraffic(ctx, &o, service, preview, all); err != nil {
				o.cannotSee(err)
			}
			i.explainController(&o)
		}
		objects = append(objects, o)
	}
	return objects, nil
}

func (i inspector) addTraffic(
	ctx context.Context, o *Object, service *v1.Service, preview loadbalancer.Preview,
	all func() (balancerIndex, error),
) error {
	id := service.Annotations[annotation.LoadBalancerID]
	if preview.Balancer != nil {
		id = preview.Balancer.ID
	}
	inDepth := i.query.Name != ""
	if id == "" || inDepth && preview.Balancer == nil {
		return nil
	}
	if inDepth {
		all = func() (balancerIndex, error) { return i.readBalancers(ctx, id) }
	}
	index, err := all()
	lb, found := index.byID[id]
	if err != nil || !found {
		return err
	}
	if i.judgeTraffic(o, service, index, lb); !inDepth {
		return nil
	}
	return i.addBalancer(ctx, o, service, index, preview.Balancer)
}

func (i inspector) explainUnserved(o *Object, service *v1.Service) {
	verdict := Healthy
	if len(service.Status.LoadBalancer.Ingress) == 0 {
		verdict = Failing
	}
	switch class := service.Spec.LoadBalancerClass; {
	case service.Spec.Type != v1.ServiceTypeLoadBalancer:
		o.State = string(service.Spec.Type)
		o.because(Healthy, "only a Service of type LoadBalancer gets one")
	case !i.Manager.Config.LoadBalancer.Enabled:
		o.because(verdict, "load balancers are turned off by [LoadBalancer] enabled=false")
	case class != nil:
		o.because(verdict, "its loadBalancerClass %q is left to another controller; see --load-balancer-class", *class)
	default:
		o.because(verdict,
			"it has no loadBalancerClass, and the controller manager runs with --load-balancer-class-only")
	}
}

func (i inspector) addPreview(o *Object, service *v1.Service, preview loadbalancer.Preview) {
	if preview.Err != nil {
		o.because(Failing, "%v", preview.Err)
	}
	for _, notice := range preview.Notices {
		if notice.Type == v1.EventTypeWarning {
			o.because(Failing, "%s", notice.Message)
		}
	}
	paused := annotation.Paused(service)
	if preview.Waiting != "" {
		o.because(Waiting, "waiting for %s", preview.Waiting)
	}
	if len(preview.Steps) > 0 {
		// Only the controller has seen the cloud refuse a step. With an error of today's, that is out of date.
		refused := preview.Err == nil && preview.Waiting == "" && !paused && i.addWarning(o, service, eventLifetime)
		o.because(Waiting, "the next step is to %s (%d in all; see `kubectl openstack plan`)",
			preview.Steps[0].Summary, len(preview.Steps))
		if refused {
			o.because(Waiting, "the controller tries again by itself, most often within 6 minutes. "+
				"To try now, run `kubectl openstack retry service %s -n %s`", service.Name, service.Namespace)
		}
	}
	if len(service.Status.LoadBalancer.Ingress) == 0 && o.Health == Healthy {
		o.because(Waiting, "the controller has not published the address yet")
	}
	if paused {
		o.because(worse(o.Health, Waiting), "it is paused; remove the annotation %s to let the controller act",
			annotation.Pause)
	}
}
