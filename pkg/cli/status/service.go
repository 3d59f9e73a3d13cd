package status

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

func (i inspector) services(ctx context.Context) ([]Object, error) {
	balancers, err := i.Balancers(ctx)
	if err != nil {
		return nil, err
	}
	var objects []Object
	for _, service := range balancers.Services {
		if i.query.wants(service) && (i.query.Name != "" || balancers.Concerns(service)) {
			objects = append(objects, i.service(ctx, balancers, service))
		}
	}
	return objects, nil
}

func (i inspector) service(ctx context.Context, balancers *installation.Balancers, service *v1.Service) Object {
	o := newObject("Service", service)
	var addresses []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	o.State = cmp.Or(strings.Join(addresses, ", "), "pending")
	if !balancers.Concerns(service) {
		i.explainUnserved(&o, service)
		return o
	}
	if !balancers.Wants(service) {
		o.State = "releasing"
		o.because(Waiting, "its load balancer is being removed")
	}
	if err := i.addBalancer(ctx, &o, balancers.Engine, service); err != nil {
		o.because(Failing, "%v", err)
	}
	preview, err := balancers.Preview(ctx, service)
	if err != nil {
		o.because(Failing, "%v", err)
	}
	addPreview(&o, preview)
	if len(addresses) == 0 && o.Health == Healthy {
		o.because(Waiting, "the controller has not published the address yet")
	}
	if annotation.Paused(service) {
		o.because(worse(o.Health, Waiting), "it is paused; remove the annotation %s to let the controller act",
			annotation.Pause)
	}
	i.explain(ctx, &o, service)
	return o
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

func addPreview(o *Object, preview loadbalancer.Preview) {
	for _, notice := range preview.Notices {
		if notice.Type == v1.EventTypeWarning {
			o.because(Failing, "%s", notice.Message)
		}
	}
	if preview.Waiting != "" {
		o.because(Waiting, "waiting for %s", preview.Waiting)
	}
	if len(preview.Steps) > 0 {
		o.because(Waiting, "the next step is to %s (%d in all; see `kubectl openstack plan`)",
			preview.Steps[0].Summary, len(preview.Steps))
	}
}

func (i inspector) addBalancer(ctx context.Context, o *Object, engine *loadbalancer.Engine, service *v1.Service) error {
	summary, err := engine.Lookup(ctx, service)
	if err != nil || summary == nil {
		return err
	}
	client := octavia.New(i.Cloud())
	lb, _, err := client.LoadBalancer(ctx, summary.ID)
	if err != nil {
		return err
	}
	tree, err := client.Health(ctx, summary.ID)
	if err != nil {
		return err
	}
	r := part("load balancer",
		fmt.Sprintf("%s (%s, %s)", strings.Join(summary.VIPs, ", "), summary.Provider, summary.Role), tree)
	if tree.Status.Pending() && r.Health == Healthy {
		r.Health = Waiting
	}
	if lb.VIPPortID != "" {
		if r.Children, err = i.floatingIPs(ctx, lb.VIPPortID); err != nil {
			return err
		}
	}
	listeners, err := client.Listeners(ctx, summary.ID)
	if err != nil {
		return err
	}
	for _, listener := range listeners {
		at := slices.IndexFunc(tree.Listeners, func(h octavia.Health) bool { return h.ID == listener.ID })
		if at >= 0 {
			r.Children = append(r.Children, listenerResource(o, service, listener, tree.Listeners[at]))
		}
	}
	if tree.Status == octavia.Error {
		o.because(Failing, "load balancer %s is in ERROR", summary.ID)
	}
	o.Children = append(o.Children, r)
	return i.addSecurityGroups(ctx, o, service)
}

func listenerResource(o *Object, service *v1.Service, listener octavia.Listener, health octavia.Health) Resource {
	r := part("listener", fmt.Sprintf("%s:%d", listener.Protocol, listener.Port), health)
	owners := ownership.Owners(listener.Tags, ownership.Service)
	if len(owners) > 0 &&
		!slices.ContainsFunc(owners, func(owner ownership.Owner) bool { return owner.UID == string(service.UID) }) {
		r.Name += " of " + owners[0].String()
		return r
	}
	if r.Health != Healthy {
		o.because(r.Health, "listener %s is %s", r.Name, r.State)
	}
	for _, pool := range health.Pools {
		child, down := part("pool", "", pool), 0
		if pool.Monitor != nil && pool.Monitor.ID != "" {
			child.Children = append(child.Children, part("monitor", pool.Monitor.Type, *pool.Monitor))
		}
		for _, member := range pool.Members {
			child.Children = append(child.Children,
				part("member", member.Name+" "+net.JoinHostPort(member.Address, strconv.Itoa(member.Port)), member))
			if member.OperatingStatus == string(octavia.Error) {
				down++
			}
		}
		// Some members are down by design where only Nodes with a pod pass the check.
		if down > 0 && down == len(pool.Members) {
			o.because(Failing, "no member behind %s passes the health check; check the Service's pods, "+
				"and that the Nodes' security groups admit the node port", r.Name)
		}
		r.Children = append(r.Children, child)
	}
	return r
}

// part does not count a pending state as a wait. Work on any part shows on the load balancer, and
// Zed leaves the parts of a one-request load balancer PENDING_CREATE for good.
func part(kind, name string, h octavia.Health) Resource {
	r := Resource{Kind: kind, Name: name, ID: h.ID, State: strings.TrimSuffix(string(h.Status)+", "+h.OperatingStatus,
		", "), Health: Healthy}
	if h.Status == octavia.Error || h.OperatingStatus == string(octavia.Error) {
		r.Health = Failing
	}
	return r
}

func (i inspector) addSecurityGroups(ctx context.Context, o *Object, service *v1.Service) error {
	if i.query.Name == "" {
		return nil
	}
	groups, err := neutron.New(i.Cloud()).ListSecurityGroups(ctx, neutron.SecurityGroupFilter{})
	owner := ownership.Owner{Kind: ownership.Service, UID: string(service.UID)}
	for _, group := range groups {
		if owner.Owns(group.Description) ||
			slices.ContainsFunc(group.Rules, func(rule neutron.Rule) bool { return owner.Owns(rule.Description) }) {
			o.Children = append(o.Children, Resource{
				Kind: "security group", ID: group.ID, State: fmt.Sprintf("rules: %d", len(group.Rules)),
				Health: Healthy,
			})
		}
	}
	return err
}
