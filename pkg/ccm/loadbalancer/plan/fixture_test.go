package plan_test

import (
	"fmt"
	"net/http"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/build"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// fixture is the input of build and plan. It starts as the Service shop/web with port 80, two Nodes,
// and a cloud that has nothing for it.
type fixture struct {
	config   *config.Config
	services []*v1.Service
	web      *v1.Service
	seen     model.Observed
	history  model.History
	// lb is nil until the Service is served.
	lb *model.Balancer
}

func cluster() ownership.Cluster { return ownership.Cluster{Name: "prod", ID: "c1"} }

func newFixture() *fixture {
	f := &fixture{config: config.Default(), history: model.History{}}
	f.seen = model.Observed{
		Version: openstack.Version{Major: 2, Minor: 29}, Services: map[string]*model.Found{},
		Subnets: map[string]neutron.Subnet{"subnet": {
			Standard: neutron.Standard{ID: "subnet"}, NetworkID: "private", CIDR: netip.MustParsePrefix("10.0.0.0/24"),
		}},
		External: model.Listing[model.Network]{Read: true, Items: []model.Network{{Network: neutron.Network{
			Standard: neutron.Standard{ID: "public"}, External: true, SubnetIDs: []string{"hidden"},
		}}}},
	}
	f.addNode()
	f.addNode()
	f.web = f.addService("shop", "web", 80)
	return f
}

func (f *fixture) addNode() {
	n := len(f.seen.Nodes) + 1
	address := netip.MustParseAddr(fmt.Sprint("10.0.0.", n))
	f.seen.Nodes = append(f.seen.Nodes, model.Node{
		Name: fmt.Sprint("node-", n), Addresses: []netip.Addr{address},
		FixedIPs: []model.FixedIP{
			{Address: address, SubnetID: "subnet", PortID: fmt.Sprint("port-", n), Secured: true},
		},
	})
}

func port(number int32) v1.ServicePort {
	return v1.ServicePort{Protocol: v1.ProtocolTCP, Port: number, NodePort: 30000 + number}
}

func (f *fixture) addService(namespace, name string, number int32) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, UID: types.UID(name), Annotations: map[string]string{},
		},
		Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{port(number)}},
	}
	f.services, f.seen.Services[name] = append(f.services, service), &model.Found{}
	return service
}

const lbID = "11111111-1111-4111-8111-111111111111"

// name points the Service at the load balancer.
func (f *fixture) name(service *v1.Service) {
	service.Annotations[annotation.LoadBalancerID] = lbID
	f.seen.Services[service.Name] = &model.Found{Balancers: []*model.Balancer{f.lb}, Named: lbID}
}

// serve gives the cloud all that shop/web asks for.
func (f *fixture) serve() {
	id := model.Identify(f.web, cluster())
	want := build.Desired(f.request(), &f.seen)[0].Listeners[0]
	tags := []string{id.Name(), id.Owner.Tag(), id.Cluster.Tag()}
	listener := octavia.Listener{
		ListenerSettings: want.Settings, ID: "listener", Name: id.ChildName("listener", 0), Status: octavia.Active,
		Enabled: true, Protocol: octavia.TCP, Port: 80,
	}
	listener.PoolID, listener.Tags = "pool", tags
	pool := &model.Pool{Read: true, Pool: octavia.Pool{
		ID: "pool", Name: id.ChildName("pool", 0), Status: octavia.Active, Enabled: true, Protocol: octavia.TCP,
		Algorithm: want.Algorithm, Listeners: octavia.Refs{{ID: "listener"}},
	}}
	for _, backend := range want.Backends {
		pool.Members = append(pool.Members, octavia.Member{Status: octavia.Active, MemberSpec: octavia.MemberSpec{
			Name: backend.Node, Address: backend.Address, Port: want.NodePort, SubnetID: "subnet", Weight: 1,
			Enabled: true,
		}})
	}
	f.lb = &model.Balancer{
		Listeners: []octavia.Listener{listener}, Pools: []*model.Pool{pool},
		LoadBalancer: octavia.LoadBalancer{
			ID: lbID, Name: id.Name(), Provider: f.config.LoadBalancer.Provider, Status: octavia.Active,
			VIPAddress: netip.MustParseAddr("10.0.0.100"), VIPPortID: "vip", VIPSubnetID: "subnet",
			VIPNetworkID: "private",
			Tags:         append(tags, ownership.Tag(model.OwnerKey, id.Owner.UID)),
		},
	}
	f.seen.FloatingIPs = []neutron.FloatingIP{{
		Standard: neutron.Standard{ID: "ip", Description: id.FloatingDescription(false)},
		Address:  "192.0.2.1", NetworkID: "public", PortID: "vip", FixedAddress: "10.0.0.100",
	}}
	f.name(f.web)
	f.web.Annotations[annotation.Address] = "192.0.2.1"
	f.web.Annotations[annotation.State] = model.Record{Format: 2, LoadBalancerID: lbID, FloatingIPID: "ip"}.Encode()
	f.web.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: "192.0.2.1"}}
}

// inherit makes it look like the work of cloud-provider-openstack.
func (f *fixture) inherit() {
	f.lb.Tags, f.lb.Listeners[0].Tags = []string{f.lb.Name}, []string{f.lb.Name}
	f.seen.FloatingIPs[0].Description = "Floating IP for Kubernetes external service shop/web from cluster prod"
	delete(f.web.Annotations, annotation.State)
}

func (f *fixture) annotate(key, value string) {
	f.web.Annotations["loadbalancer.openstack.org/"+key] = value
}

// forbid records that the cloud has just refused a step of shop/web.
func (f *fixture) forbid(loadBalancer string, op model.Op, target string) {
	f.history[model.Key{Service: "web", LoadBalancer: loadBalancer, Op: op, Target: target}] = model.Attempt{
		At: now(), Failures: 1, Err: &openstack.Error{Kind: openstack.Forbidden, Status: http.StatusForbidden},
	}
}

func (f *fixture) request() model.Request {
	request := model.Request{Config: f.config, Cluster: cluster(), IsLive: func(string) bool { return true }}
	for _, object := range f.services {
		service := &model.Service{
			Identity: model.Identify(object, cluster()), Object: object, Record: model.RecordOf(object),
			Deleting: object.DeletionTimestamp != nil,
		}
		service.Settings, service.Unknown, service.Invalid = annotation.Parse(object, f.config)
		request.Services = append(request.Services, service)
	}
	return request
}
