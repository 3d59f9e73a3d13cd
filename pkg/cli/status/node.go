package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

func (i inspector) nodes(ctx context.Context) ([]Object, error) {
	list, err := i.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	i.Progress("the Nodes' servers")
	servers := i.ServerCache()
	// Once the cloud has failed, asking again for each Node would only add time-outs.
	var outage error
	find := func(node *v1.Node) (server servercache.Match, err error) {
		if err = outage; err == nil || installation.HasBadProviderID(node) {
			server, err = servers.Find(ctx, node, time.Hour)
		}
		if kind := openstack.KindOf(err); kind == openstack.Unavailable || kind == openstack.Unauthorized {
			outage = err
		}
		return server, err
	}
	var objects []Object
	for _, node := range list.Items {
		if i.query.wants(&node) {
			objects = append(objects, i.node(ctx, find, &node))
		}
	}
	return objects, nil
}

func (i inspector) node(ctx context.Context, find func(*v1.Node) (servercache.Match, error), node *v1.Node) Object {
	o := newObject("Node", node)
	o.State = "NotReady"
	if slices.ContainsFunc(node.Status.Conditions,
		func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue }) {
		o.State = "Ready"
	}
	switch match, err := find(node); {
	case errors.Is(err, servercache.ErrElsewhere):
		o.because(Healthy, "left alone: %v", err)
	case errors.Is(err, servercache.ErrNoServer), errors.Is(err, servercache.ErrAmbiguous):
		o.because(Failing, "%v. %s", err, installation.NoServerFix(node))
	case installation.HasBadProviderID(node):
		o.because(Failing, "%v", err)
	case err != nil:
		o.cannotSee(err)
	case i.query.Name == "":
		addServer(&o,
			serverResource(nova.Server{ID: match.ID, Name: match.Name, Status: match.Status, Zone: match.Zone}))
	default:
		server, err := i.server(ctx, match.ID)
		if err != nil {
			o.cannotSee(err)
			break
		}
		addServer(&o, server)
		i.addRoutes(ctx, &o, node)
	}
	if slices.ContainsFunc(node.Spec.Taints,
		func(t v1.Taint) bool { return t.Key == cloudapi.TaintExternalCloudProvider }) {
		o.because(Waiting, "the controller manager has not initialised it yet")
		i.explain(&o, node)
	} else if o.State != "Ready" {
		o.because(Failing, "it is NotReady; check the kubelet on its server")
	}
	return o
}

func addServer(o *Object, server Resource) {
	o.Children = append(o.Children, server)
	if server.Health != Healthy {
		o.because(server.Health, "server %s is %s", server.Name, server.State)
	}
}

func serverResource(server nova.Server) Resource {
	r := Resource{Kind: "server", Name: server.Name, ID: server.ID, State: server.Status + " in " +
		cmp.Or(server.Zone, "no zone"), Health: Failing}
	switch server.Status {
	case nova.StatusActive, "MIGRATING":
		r.Health = Healthy
	case nova.StatusBuild, "REBOOT", "HARD_REBOOT", "REBUILD", "RESIZE", "VERIFY_RESIZE":
		r.Health = Waiting
	case nova.StatusError:
		r.State = strings.TrimSuffix(server.Status+": "+server.Fault.Message, ": ")
	}
	return r
}

// server reads a server with its ports, floating IPs and volumes.
func (i inspector) server(ctx context.Context, id string) (Resource, error) {
	server, err := nova.New(i.Cloud()).GetServer(ctx, id)
	if err != nil {
		return Resource{}, err
	}
	network := neutron.New(i.Cloud())
	ports, err := network.ListPorts(ctx, neutron.PortFilter{DeviceIDs: []string{id}})
	if err != nil {
		return Resource{}, err
	}
	r := serverResource(server)
	for _, port := range ports {
		var addresses []string
		for _, ip := range port.FixedIPs {
			addresses = append(addresses, ip.Address)
		}
		child := Resource{
			Kind: "port", Name: strings.Join(addresses, ", "), ID: port.ID,
			State: port.Status, Health: activeOrWaiting(port.Status),
		}
		if child.Children, err = i.floatingIPs(ctx, port.ID); err != nil {
			return Resource{}, err
		}
		r.Children = append(r.Children, child)
	}
	for _, volume := range server.Volumes {
		r.Children = append(r.Children, Resource{Kind: "volume", ID: volume.ID, State: "attached", Health: Healthy})
	}
	return r, nil
}

func (i inspector) floatingIPs(ctx context.Context, portID string) ([]Resource, error) {
	bound, err := neutron.New(i.Cloud()).ListFloatingIPs(ctx, neutron.FloatingIPFilter{PortIDs: []string{portID}})
	var resources []Resource
	for _, ip := range bound {
		// Some Neutron drivers leave a working address DOWN, so only ERROR counts.
		r := Resource{Kind: "floating IP", Name: ip.Address, ID: ip.ID, State: ip.Status, Health: Healthy}
		if ip.Status == "ERROR" {
			r.Health = Failing
		}
		resources = append(resources, r)
	}
	return resources, err
}

func activeOrWaiting(status string) Health {
	switch status {
	case "ACTIVE":
		return Healthy
	case "ERROR":
		return Failing
	}
	return Waiting
}

func (i inspector) addRoutes(ctx context.Context, o *Object, node *v1.Node) {
	id := i.Manager.Config.Route.RouterID
	if id == "" || len(node.Spec.PodCIDRs) == 0 {
		return
	}
	router, err := neutron.New(i.Cloud()).GetRouter(ctx, id)
	if err != nil {
		o.cannotSee(err)
		return
	}
	for _, cidr := range node.Spec.PodCIDRs {
		r := Resource{Kind: "route", Name: cidr, State: "missing", Health: Waiting}
		if at := slices.IndexFunc(router.Routes,
			func(route neutron.Route) bool { return route.Destination.String() == cidr }); at >= 0 {
			r.State, r.Health = "via "+router.Routes[at].NextHop.String(), Healthy
		} else {
			o.because(Waiting, "router %s has no route to %s", router.Name, cidr)
			i.explain(o, node)
		}
		o.Children = append(o.Children, r)
	}
}
