package loadbalancer_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Context() context.Context
}

// world is one cluster on one cloud. It stands in for the Service controller.
type world struct {
	t tester
	// cloud is nil on a real OpenStack.
	cloud     *fakecloud.Cloud
	login     config.Cloud
	transport *counter
	// These read and write as an outsider would, uncounted.
	api     *openstack.Client
	octavia *octavia.Client
	neutron *neutron.Client

	options         loadbalancer.Options
	config          *config.LoadBalancer
	engine          *loadbalancer.Engine
	nodes           []*v1.Node
	version         uint64
	ready, notReady sets.Set[string]
	allow           func(model.Step) bool
	services        []*v1.Service
	gone            sync.Map
	ports           []string

	// mu guards the Services while they are reconciled, and known, which holds those that have been.
	mu    sync.Mutex
	known map[types.UID]*v1.Service
}

// counter counts the engine's requests, logins aside.
type counter struct {
	next             http.RoundTripper
	requests, writes atomic.Int64
	// afterWrite, if set, checks what must hold at every moment.
	afterWrite func()
}

func (c *counter) RoundTrip(request *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	if request.Method != http.MethodGet && !strings.HasSuffix(request.URL.Path, "/auth/tokens") {
		if c.writes.Add(1); c.afterWrite != nil {
			defer c.afterWrite()
		}
	}
	return c.next.RoundTrip(request)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("%v", err)
	}
}

func newWorld(t tester, cloud *fakecloud.Cloud, login config.Cloud, transport http.RoundTripper) *world {
	w := &world{t: t, cloud: cloud, login: login, transport: &counter{next: transport}}
	w.known = map[types.UID]*v1.Service{}
	w.api = must(openstack.NewClient(login, openstack.Options{Transport: transport}))
	w.octavia, w.neutron = octavia.New(w.api), neutron.New(w.api)
	w.options = loadbalancer.Options{
		Config: config.Default(), Cluster: ownership.Cluster{Name: "kubernetes", ID: string(uuid.NewUUID())},
		ServiceIsLive: func(uid string) bool { _, gone := w.gone.Load(uid); return !gone },
	}
	w.config = &w.options.Config.LoadBalancer
	w.restart()
	return w
}

func newFakeWorld(t tester) *world { return newFakeWorldOf(t, fakecloud.Zed) }

func newFakeWorldOf(t tester, release fakecloud.Release) *world {
	options := release.Options()
	options.Delays = fakecloud.Delays{LoadBalancerBuild: 30 * time.Second, LoadBalancerChange: time.Second}
	cloud := fakecloud.New(options)
	return newWorld(t, cloud, cloud.Config(), cloud)
}

// neighbour is another cluster of the same name in the same project.
func (w *world) neighbour() *world {
	other := newWorld(w.t, w.cloud, w.login, w.transport.next)
	other.nodes, other.version = w.nodes, 1
	return other
}

// onFake runs a scenario that needs faults, or more time than anybody would wait.
func onFake(t *testing.T, scenario func(w *world)) {
	if os.Getenv("MOORLINE_E2E_CLOUD") == "real" {
		t.Skip("needs the fake cloud")
	}
	synctest.Test(t, func(t *testing.T) {
		w := newFakeWorld(t)
		w.addNodes(2)
		scenario(w)
	})
}

// onAnyCloud runs a scenario on the fake of each release, or with MOORLINE_E2E_CLOUD=real on the cloud in OS_CLOUD.
func onAnyCloud(t *testing.T, scenario func(w *world)) {
	if os.Getenv("MOORLINE_E2E_CLOUD") != "real" {
		for _, release := range []fakecloud.Release{fakecloud.Zed, fakecloud.Epoxy} {
			t.Run(string(release), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					w := newFakeWorldOf(t, release)
					w.addNodes(2)
					scenario(w)
					w.deleteAll()
				})
			})
		}
		return
	}
	path := t.TempDir() + "/cloud.conf"
	if err := os.WriteFile(path, []byte("[Global]\nuse-clouds=true\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, _, err := config.Source{Paths: []string{path}, Clouds: []string{""}}.Load()
	if err != nil {
		t.Fatal(err)
	}
	w := newWorld(t, nil, cfg.Cloud, http.DefaultTransport)
	defer w.deleteAll()
	w.addNodes(2)
	scenario(w)
}

// onZed reports whether the cloud, fake or real, has the faults of Zed's providers.
func (w *world) onZed() bool {
	versions := must(w.api.Versions(w.t.Context(), openstack.LoadBalancer))
	return !versions.Max.AtLeast(openstack.Version{Major: 2, Minor: 27})
}

func withEachProvider(t *testing.T, scenario func(w *world)) {
	for _, provider := range []string{"amphora", "ovn"} {
		t.Run(provider, func(t *testing.T) {
			onAnyCloud(t, func(w *world) {
				w.configure(func(c *config.LoadBalancer) { c.Provider = provider })
				scenario(w)
			})
		})
	}
}

// restart forgets all that the controller had in memory.
func (w *world) restart() {
	w.options.Client = must(openstack.NewClient(w.login, openstack.Options{Transport: w.transport}))
	w.options.Servers = servercache.New(w.options.Client, servercache.Options{})
	w.engine = loadbalancer.New(w.options)
}

func (w *world) configure(change func(*config.LoadBalancer)) {
	change(w.config)
	w.restart()
}

// addNodes makes ports that look like those of servers, which is all that load balancers need.
func (w *world) addNodes(count int) {
	ctx := w.t.Context()
	network := must(w.neutron.ListNetworks(ctx, neutron.NetworkFilter{Name: "private"}))[0]
	for range count {
		server := string(uuid.NewUUID())
		port := must(openstack.Fetch[neutron.Port](ctx, w.api, openstack.Request{
			Service: openstack.Network, Op: "port_create", Method: http.MethodPost, Path: "ports",
			Body: openstack.Wrap("port", map[string]string{"network_id": network.ID, "device_id": server}),
		}, "port"))
		w.ports = append(w.ports, port.ID)
		var addresses []string
		for _, fixed := range port.FixedIPs {
			addresses = append(addresses, fixed.Address)
		}
		w.addNode(server, addresses...)
	}
}

func (w *world) addNode(serverID string, addresses ...string) *v1.Node {
	w.version++
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("node-%04d", w.version), Labels: map[string]string{}},
		Spec:       v1.NodeSpec{ProviderID: "openstack:///" + serverID},
	}
	for _, address := range addresses {
		node.Status.Addresses = append(node.Status.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: address})
	}
	w.nodes = append(w.nodes, node)
	return node
}

func (w *world) dropNode() { w.nodes, w.version = w.nodes[1:], w.version+1 }

func (w *world) addressOf(node *v1.Node) netip.Addr {
	for _, entry := range node.Status.Addresses {
		if address := netip.MustParseAddr(entry.Address); address.Is4() {
			return address
		}
	}
	return netip.Addr{}
}

func tcp(port int32) v1.ServicePort {
	return v1.ServicePort{Protocol: v1.ProtocolTCP, Port: port, NodePort: 30000 + port%1000}
}

func udp(port int32) v1.ServicePort {
	return v1.ServicePort{Protocol: v1.ProtocolUDP, Port: port, NodePort: 31000 + port%1000}
}

// service has TCP port 80 unless ports are given.
func (w *world) service(name string, ports ...v1.ServicePort) *v1.Service {
	if len(ports) == 0 {
		ports = []v1.ServicePort{tcp(80)}
	}
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, UID: uuid.NewUUID(), Annotations: map[string]string{},
		},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, Ports: ports, IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
		},
	}
	w.services = append(w.services, service)
	return service
}

// annotate takes pairs of key and value. A bare key gets the prefix loadbalancer.openstack.org.
func annotate(service *v1.Service, pairs ...string) *v1.Service {
	for i := 0; i < len(pairs); i += 2 {
		service.Annotations[fullKey(pairs[i])] = pairs[i+1]
	}
	return service
}

func fullKey(key string) string {
	if strings.Contains(key, "/") {
		return key
	}
	return "loadbalancer.openstack.org/" + key
}

func unannotate(service *v1.Service, keys ...string) {
	for _, key := range keys {
		delete(service.Annotations, fullKey(key))
	}
}

func makeLocal(service *v1.Service) *v1.Service {
	service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 32000
	return service
}

func makeDualStack(service *v1.Service) *v1.Service {
	service.Spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}
	return service
}
