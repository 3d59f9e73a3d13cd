package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// checkNewService has the load balancer engine plan a made-up Service, with no class and with each one.
func checkNewService(ctx context.Context, named func(string) check, s *installation.Installation, t topology) {
	c, cfg := named("load balancers"), s.Manager.Config
	balancers, err := s.Balancers(ctx)
	if c.failed("Services and Nodes", err) {
		return
	}
	if !slices.ContainsFunc(balancers.Nodes.All, func(node *v1.Node) bool { return len(node.Status.Addresses) > 0 }) {
		if cfg.LoadBalancer.SubnetID+cfg.LoadBalancer.NetworkID == "" {
			c.skip("where load balancers go", "that follows the Nodes, and none has an address yet")
			return
		}
		balancers.Nodes.All = []*v1.Node{madeUpNode(cfg.LoadBalancer.NodeSelector)}
	}
	for _, class := range append([]string{""}, slices.Sorted(maps.Keys(cfg.LoadBalancerClasses))...) {
		service, what := madeUpService(s, class), "a new Service"
		if class != "" {
			what += fmt.Sprintf(" of the class %q", class)
		}
		previews, err := balancers.Previews(ctx, []*v1.Service{service})
		preview := previews[service.UID]
		switch err = cmp.Or(err, preview.Err); {
		case installation.IsUnread(err):
			c.failed(what, err)
		case err != nil:
			c.add(Error, "Correct that key in [LoadBalancer] or in the class. It takes an ID, not a name.",
				"%s would get no load balancer: %v", what, err)
		default:
			t.describePlacement(ctx, named, what, preview.Preview)
		}
	}
}

// madeUpNode has an address that is reserved for documentation, and the labels that the selector asks for.
func madeUpNode(selector string) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "doctor", Labels: map[string]string{}}}
	node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "192.0.2.1"}}
	for term := range strings.SplitSeq(selector, ",") {
		key, value, _ := strings.Cut(term, "=")
		node.Labels[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return node
}

func madeUpService(s *installation.Installation, class string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "doctor", UID: uuid.NewUUID()},
		Spec: v1.ServiceSpec{
			Type:  v1.ServiceTypeLoadBalancer,
			Ports: []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80, NodePort: 30080}},
		},
	}
	if class != "" {
		service.Annotations = map[string]string{"loadbalancer.openstack.org/class": class}
	}
	if s.Policy.ClassOnly {
		service.Spec.LoadBalancerClass = &s.Policy.Class
	}
	return service
}

func (t topology) describePlacement(
	ctx context.Context, named func(string) check, what string, preview loadbalancer.Preview,
) {
	c := named("load balancers")
	for _, notice := range preview.Notices {
		if notice.Type == v1.EventTypeWarning && notice.Reason != "LoadBalancerNodeSkipped" {
			c.add(Warning, "Do as the message says.", "%s: %s", what, notice.Message)
		}
	}
	var spec octavia.NewLoadBalancer
	var externalID string
	for _, step := range preview.Steps {
		switch action := step.Action.(type) {
		case model.CreateLoadBalancerAction:
			spec = action.Spec
		case model.CreateFloatingIPAction:
			externalID = action.Spec.NetworkID
		}
	}
	subnet, _ := t.subnet(spec.VIPSubnetID)
	network, _ := t.network(spec.VIPNetworkID)
	address := "no floating IP"
	if external, found := t.network(externalID); found {
		address = "a floating IP from " + external.Name
	}
	c.ok("%s would go on %s, with %s",
		what, cmp.Or(subnet.Name, spec.VIPSubnetID, network.Name, spec.VIPNetworkID), address)
	t.checkGateway(ctx, named("router"), spec.VIPSubnetID, externalID)
}
