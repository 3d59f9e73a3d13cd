package routes_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"
	routecontroller "k8s.io/cloud-provider/controllers/route"
	"k8s.io/component-base/metrics/prometheus/controllers"
	_ "k8s.io/controller-manager/pkg/features/register" // The route controller reads a feature gate.
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/routes"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const (
	period     = 10 * time.Second
	islandCIDR = "10.1.0.0/24"
	pairWrites = "^ports/[^/]+$"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard()) // The framework logs every route in every loop.
	m.Run()
}

// fixture runs the framework's route controller on Routes, in virtual time.
type fixture struct {
	*routes.Routes
	t         *testing.T
	cloud     *fakecloud.Cloud
	kube      *fake.Clientset
	informers informers.SharedInformerFactory
	events    *record.FakeRecorder
	servers   []fakecloud.Server
	// clusterID takes effect at restart.
	clusterID string
	// interrupt ends the current run.
	interrupt context.CancelFunc
}

// scenario plays once with Neutron's atomic calls and once without.
func scenario(t *testing.T, play func(*testing.T, *fixture)) {
	t.Helper()
	for name, without := range map[string][]string{"atomic": nil, "guarded": {"extraroute-atomic"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := &fixture{t: t, kube: fake.NewSimpleClientset(), events: record.NewFakeRecorder(1000)}
				f.cloud = fakecloud.New(fakecloud.Options{WithoutExtensions: without, Latency: 20 * time.Millisecond})
				f.informers = informers.NewSharedInformerFactory(f.kube, 0)
				f.clusterID = "ours"
				f.restart()
				f.informers.Start(t.Context().Done())
				f.informers.WaitForCacheSync(t.Context().Done())
				t.Cleanup(f.informers.Shutdown)
				play(t, f)
			})
		})
	}
}

func (f *fixture) restart() {
	client, err := openstack.NewClient(f.cloud.Config(), openstack.Options{Transport: f.cloud})
	f.must(err)
	f.Routes = routes.New(routes.Options{
		Client: client, Servers: servercache.New(client, servercache.Options{}), RouterID: fakecloud.RouterID,
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/48")},
		Nodes:        f.informers.Core().V1().Nodes().Lister(), Recorder: f.events,
		ClusterID: func(context.Context) (string, error) { return f.clusterID, nil },
	})
}

// run lets the controller work for a while, and logs only that stretch's requests.
func (f *fixture) run(duration time.Duration) {
	synctest.Wait()
	f.cloud.ResetRequests()
	// The framework is told that it may delete anything, so that only our own rules protect routes.
	everything := []*net.IPNet{
		{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}, {IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)},
	}
	controller, err := routecontroller.New(f.Routes, f.kube, f.informers.Core().V1().Nodes(), "prod", everything)
	f.must(err)
	var ctx context.Context
	ctx, f.interrupt = context.WithTimeout(f.t.Context(), duration)
	defer f.interrupt()
	controller.Run(ctx, period, controllers.NewControllerManagerMetrics("test"))
	synctest.Wait()
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// join adds IPv4 Nodes: node-N has the pod range 10.244.N.0/24.
func (f *fixture) join(count int, networkIDs ...string) {
	for range count {
		i := len(f.servers)
		server := f.cloud.AddServer(fakecloud.ServerSpec{Name: fmt.Sprint("node-", i), NetworkIDs: networkIDs})
		f.servers = append(f.servers, server)
		_, err := f.kube.CoreV1().Nodes().Create(f.t.Context(), &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: server.Name},
			Spec:       v1.NodeSpec{ProviderID: "openstack:///" + server.ID, PodCIDRs: []string{podRange(i)}},
			Status:     v1.NodeStatus{Addresses: internalIPs(server.Address(), server.AddressV6())},
		}, metav1.CreateOptions{})
		f.must(err)
		synctest.Wait()
	}
}

func podRange(node int) string { return fmt.Sprintf("10.244.%d.0/24", node) }

func internalIPs(ips ...string) []v1.NodeAddress {
	var addresses []v1.NodeAddress
	for _, ip := range ips {
		addresses = append(addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip})
	}
	return addresses
}

func (f *fixture) editNode(i int, edit func(*v1.Node)) {
	node, err := f.kube.CoreV1().Nodes().Get(f.t.Context(), f.servers[i].Name, metav1.GetOptions{})
	f.must(err)
	edit(node)
	_, err = f.kube.CoreV1().Nodes().Update(f.t.Context(), node, metav1.UpdateOptions{})
	f.must(err)
}

func (f *fixture) deleteNode(i int) {
	f.must(f.kube.CoreV1().Nodes().Delete(f.t.Context(), f.servers[i].Name, metav1.DeleteOptions{}))
}

// moveToNewPort gives the Node another port, and that port's address as its only one.
func (f *fixture) moveToNewPort(i int) fakecloud.Port {
	port := f.cloud.AttachNetwork(f.servers[i].ID, fakecloud.PrivateNetworkID)
	f.editNode(i, func(n *v1.Node) { n.Status.Addresses = internalIPs(port.FixedIPs[0].IPAddress) })
	return port
}

// addIsland adds a network that the router does not reach.
func (f *fixture) addIsland() (networkID string) {
	return f.cloud.AddNetwork(fakecloud.NetworkSpec{Name: "island", CIDRs: []string{islandCIDR}, Isolated: true}).ID
}

// hideInterfaces makes the router look like one that another project shares with this one.
func (f *fixture) hideInterfaces() {
	f.cloud.Edit(func(s *fakecloud.State) {
		for _, port := range s.Ports.Where(func(p *fakecloud.Port) bool { return p.DeviceID == fakecloud.RouterID }) {
			port.DeviceID = "hidden"
		}
	})
}

func (f *fixture) routeTo(node int) fakecloud.Route {
	return fakecloud.Route{Destination: podRange(node), NextHop: f.servers[node].Address()}
}

func (f *fixture) routes() (all []fakecloud.Route) {
	f.cloud.Edit(func(s *fakecloud.State) { all = slices.Clone(s.Routers.Get(fakecloud.RouterID).Routes) })
	return all
}

// setRoutes is an operator at work.
func (f *fixture) setRoutes(all ...fakecloud.Route) {
	body := openstack.Wrap("router", openstack.Wrap("routes", append([]fakecloud.Route{}, all...)))
	f.must(f.cloud.Do(fakecloud.Network, http.MethodPut, "routers/"+fakecloud.RouterID, body, nil))
}

func (f *fixture) setPairs(portID, pairsJSON string) {
	f.must(f.cloud.Do(fakecloud.Network, http.MethodPut, "ports/"+portID,
		`{"port":{"allowed_address_pairs":`+pairsJSON+`}}`, nil))
}

func (f *fixture) wantRoutes(want ...fakecloud.Route) {
	f.t.Helper()
	got := f.routes()
	order := func(a, b fakecloud.Route) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }
	if slices.SortFunc(got, order); !slices.Equal(got, slices.SortedFunc(slices.Values(want), order)) {
		f.t.Errorf("routes %v, want %v", got, want)
	}
}

func (f *fixture) wantPairs(portID string, want ...string) {
	f.t.Helper()
	var got []string
	f.cloud.Edit(func(s *fakecloud.State) {
		for _, pair := range s.Ports.Get(portID).AllowedAddressPairs {
			got = append(got, pair.IPAddress)
		}
	})
	if slices.Sort(got); !slices.Equal(got, want) {
		f.t.Errorf("address pairs %v, want %v", got, want)
	}
}

func (f *fixture) tags(portID string) (tags []string) {
	f.cloud.Edit(func(s *fakecloud.State) { tags = slices.Clone(s.Ports.Get(portID).Tags) })
	return tags
}

func (f *fixture) wantTags(portID string, want int) {
	f.t.Helper()
	if tags := f.tags(portID); len(tags) != want {
		f.t.Errorf("tags %q, want %d", tags, want)
	}
}

// wantAWorkingRoute checks that the range has a route, and that each of its next hops may answer.
func (f *fixture) wantAWorkingRoute(podRange string) {
	f.t.Helper()
	all := slices.DeleteFunc(f.routes(), func(route fakecloud.Route) bool { return route.Destination != podRange })
	if len(all) == 0 {
		f.t.Errorf("%s has no route", podRange)
	}
	for _, port := range f.cloud.Snapshot().Ports.All() {
		if slices.Contains(all, fakecloud.Route{Destination: podRange, NextHop: port.FixedIPs[0].IPAddress}) {
			f.wantPairs(port.ID, podRange)
		}
	}
}

func (f *fixture) port(node int) string { return f.servers[node].PortIDs[0] }

func (f *fixture) wantWrites(path string, want int) {
	f.t.Helper()
	if got := f.cloud.Count(fakecloud.Match{Path: path, Writes: true}); got != want {
		f.t.Errorf("%d writes to %q, want %d: %.150q", got, path, want, f.cloud.Writes())
	}
}

func (f *fixture) wantEvents(reason string, want int) {
	f.t.Helper()
	if got := len(f.events.Events); got != want {
		f.t.Errorf("%d Events, want %d", got, want)
	}
	for len(f.events.Events) > 0 {
		if event := <-f.events.Events; !strings.HasPrefix(event, "Warning "+reason+" ") {
			f.t.Errorf("unexpected Event %q", event)
		}
	}
}
