package status

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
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
			noteExpiry(&o, preview.Secrets)
		}
		objects = append(objects, o)
	}
	return objects, nil
}

// addTraffic judges the load balancer that has the clients. For one Service it adds the tree of each that it
// has, which are two during a replacement.
func (i inspector) addTraffic(
	ctx context.Context, o *Object, service *v1.Service, preview installation.Preview,
	all func() (balancerIndex, error),
) error {
	serving := service.Annotations[annotation.LoadBalancerID]
	ids := []string{serving}
	if target := preview.Balancer; target != nil {
		if ids = []string{target.Replaces, target.ID}; target.Replaces == "" || serving != target.Replaces {
			serving = target.ID
		}
	}
	inDepth := i.query.Name != ""
	for _, id := range slices.DeleteFunc(ids, func(id string) bool { return id == "" }) {
		if inDepth {
			all = func() (balancerIndex, error) { return i.readBalancers(ctx, id) }
		}
		index, err := all()
		if err != nil {
			return err
		}
		lb, found := index.byID[id]
		isTarget := preview.Balancer != nil && preview.Balancer.ID == id
		if !found || inDepth && !isTarget && !model.Identify(service, i.Cluster).Claim(lb, false).Marked {
			continue
		}
		if id == serving {
			i.judgeTraffic(o, service, index, lb)
		}
		if inDepth {
			if err := i.addBalancer(ctx, o, service, preview, index, lb); err != nil {
				return err
			}
		}
	}
	if len(o.Children) == 0 {
		return nil
	}
	return i.addSecurityGroups(ctx, o, service)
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

func (i inspector) addPreview(o *Object, service *v1.Service, preview installation.Preview) {
	for _, what := range preview.Unchecked {
		o.because(Unknown, "not checked: %s", what)
	}
	if preview.Err != nil {
		o.because(Failing, "%v", preview.Err)
	}
	for _, notice := range preview.Notices {
		if notice.Type == v1.EventTypeWarning {
			o.because(Failing, "%s", notice.Message)
		} else if notice.Reason == "LoadBalancerReplacing" {
			o.because(Waiting, "%s", notice.Message)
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
