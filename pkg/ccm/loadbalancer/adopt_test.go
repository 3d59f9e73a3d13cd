package loadbalancer_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// inherited runs a scenario on what cloud-provider-openstack v1.36 built on a real OpenStack:
// web shared with guest, edge with PROXY, shop with X-Forwarded-For, and the internal db.
func inherited(t *testing.T, scenario func(w *world, named map[string]*v1.Service)) {
	onFake(t, func(w *world) {
		listing := must(os.ReadFile("testdata/previous-controller.json"))
		var cluster struct {
			Nodes    []*v1.Node
			Services []*v1.Service
		}
		w.check(json.Unmarshal(listing, &cluster))
		w = newFakeWorld(w.t)
		w.check(w.cloud.Import(listing))
		w.nodes, w.services, w.version = cluster.Nodes, cluster.Services, 1
		w.configure(func(c *config.LoadBalancer) { c.ManageSecurityGroups, c.CreateMonitor = true, true })
		named := map[string]*v1.Service{}
		for _, service := range w.services {
			named[service.Name] = service
		}
		scenario(w, named)
	})
}

func (w *world) inventory() string {
	s := w.cloud.Snapshot()
	return fmt.Sprint(s.LoadBalancers.Len(), s.Listeners.Len(), s.Pools.Len(), s.Monitors.Len(), s.FloatingIPs.Len(),
		s.SecurityGroups.Len())
}

// onlyMarks wants the writes so far to have changed nothing but tags and descriptions.
func (w *world) onlyMarks() {
	w.t.Helper()
	for _, write := range w.cloud.Writes() {
		var body map[string]map[string]any
		_ = json.Unmarshal([]byte(write.Body), &body)
		for _, fields := range body {
			for field := range fields {
				if !slices.Contains([]string{"tags", "description", "port_id", "fixed_ip_address"}, field) {
					w.t.Errorf("%s changes %s", write, field)
				}
			}
		}
		if write.Method != http.MethodPut {
			w.t.Errorf("%s is no mark", write)
		}
	}
}

// canGoBack checks what cloud-provider-openstack needs in order to take over again.
func (w *world) canGoBack(service *v1.Service, owner bool) {
	w.t.Helper()
	name, lb := w.nameOf(service), w.loadBalancer(service)
	expect(w, service.Name+" names its load balancer", lb.Name == name, owner)
	expect(w, service.Name+" is tagged", slices.Contains(lb.Tags, name), true)
	for _, tag := range lb.Tags {
		expect(w, "the tag "+tag+" looks like a Service's", strings.Contains(tag, "kube_service_"),
			strings.HasPrefix(tag, "kube_service_"+w.options.Cluster.Name+"_"))
	}
	listeners := slices.DeleteFunc(w.served(service), func(one served) bool { return !slices.Contains(one.Tags, name) })
	expect(w, service.Name+"'s tagged listeners", len(listeners), len(service.Spec.Ports))
	for _, one := range listeners {
		for _, member := range one.members {
			isNode := func(node *v1.Node) bool {
				return node.Name == member.Name && w.addressOf(node) == member.Address
			}
			expect(w, "member "+member.Name+" is a Node", slices.ContainsFunc(w.nodes, isNode), true)
		}
	}
	if ip, public := w.floatingIP(address(service)); public {
		expect(w, ip.Description+" is recognised",
			strings.Contains(ip.Description, "Floating IP for Kubernetes external service"), true)
	}
}

func TestAdoptionOnlyAddsMarks(t *testing.T) {
	inherited(t, func(w *world, _ map[string]*v1.Service) {
		before := w.inventory()
		expect(w, "Services that the resync returns", len(w.resync()), len(w.services))
		for _, service := range w.services {
			id, public := idOf(service), address(service)
			w.ensure(service).seamless().quiet()
			expect(w, service.Name, idOf(service)+address(service), id+public)
			w.canGoBack(service, service.Name != "guest")
		}
		w.onlyMarks()
		expect(w, "the inventory", w.inventory(), before)
		w.deleteAll()
		expect(w, "the inventory", w.inventory(), "0 0 0 0 0 1")
	})
}

func TestMarksJoinTheOperatorsTags(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		edge := named["edge"]
		w.cloud.Edit(func(s *fakecloud.State) {
			lb := s.LoadBalancers.Get(idOf(edge))
			listener := s.Listeners.Get(lb.Listeners[0].ID)
			lb.Tags, listener.Tags = append(lb.Tags, "billing"), append(listener.Tags, "audited")
		})
		w.ensure(edge)
		expect(w, "their tags are there", slices.Contains(w.loadBalancer(edge).Tags, "billing") &&
			slices.Contains(w.served(edge)[0].Tags, "audited"), true)
	})
}

func TestServicesDeletedBeforeAdoptionLeaveNothing(t *testing.T) {
	for _, reversed := range []bool{false, true} {
		inherited(t, func(w *world, named map[string]*v1.Service) {
			w.check(w.octavia.DeleteLoadBalancer(w.t.Context(), idOf(named["shop"]), true))
			if reversed {
				slices.Reverse(w.services)
			}
			w.deleteAll()
			expect(w, "the inventory", w.inventory(), "0 0 0 0 0 1")
		})
	}
}

func TestAdoptedPoolsCanBeEditedAndReplaced(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		shop, edge := named["shop"], named["edge"]
		w.ensure(edge)
		w.addNodes(1)
		w.ensure(edge).seamless()
		w.has(edge, "443 TCP>PROXYV2 3 HTTP")
		unannotate(shop, "x-forwarded-for")
		w.ensure(shop)
		w.has(shop, "80 TCP>TCP 3 TCP")
		w.canGoBack(shop, true)
	})
}

func TestAdoptionByStatusAndOfOldReleases(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		edge, db := named["edge"], named["db"]
		ids := idOf(edge) + idOf(db)
		w.cloud.Edit(func(s *fakecloud.State) {
			lb := s.LoadBalancers.Get(idOf(db))
			lb.Name, lb.Tags = "a"+strings.ReplaceAll(string(db.UID), "-", "")[:31], nil
			s.Listeners.Get(lb.Listeners[0].ID).Tags = nil
			s.Pools.Get(lb.Pools[0].ID).Name = "old pool"
		})
		for _, service := range []*v1.Service{edge, db} {
			unannotate(service, "load-balancer-id", "load-balancer-address")
			w.ensure(service).quiet()
		}
		expect(w, "the load balancers", idOf(edge)+idOf(db), ids)
		w.onlyMarks()
		w.delete(db)
		expect(w, "load balancers", w.cloud.Snapshot().LoadBalancers.Len(), 3)
	})
}

func TestANeighbourOnThePreviousControllerIsLeftAlone(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.IgnoreFilters = true })
		before, theirs := w.inventory(), w.loadBalancer(named["edge"])
		w.services = nil
		edge := w.service("edge")
		edge.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: "192.0.2.1"}}
		w.ensure(edge)
		expect(w, "the same load balancer", idOf(edge) == theirs.ID, false)
		w.deleteAll()
		expect(w, "the inventory", w.inventory(), before)
		expect(w, "their last change", w.loadBalancer(named["edge"]).UpdatedAt, theirs.UpdatedAt)
	})
}

func TestIgnoredSettingsAreHeldUntilEdited(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		web, stale := named["web"], w.reserveFloatingIP()
		annotate(web, "proxy-protocol", "True", "timeout-client-data", "soon")
		web.Spec.LoadBalancerIP = stale.Address
		w.cloud.ResetRequests()
		public := address(web)
		w.ensure(web).said("LoadBalancerSettingsHeld", "proxy-protocol=True").said("LoadBalancerSettingsHeld",
			stale.Address)
		w.onlyMarks()

		unannotate(web, annotation.State)
		w.ensure(web).wrote()
		w.ensure(annotate(web, "proxy-protocol", "true")).said("LoadBalancerSettingsHeld", stale.Address)
		w.has(web, "53 UDP>UDP 2 UDP-CONNECT", "80 TCP>PROXY 2 TCP", "8080 TCP>TCP 2 TCP")
		expect(w, "the address", address(web), public)

		unannotate(web, "timeout-client-data")
		w.ensure(annotate(web, annotation.ApplyHeldSettings, "true")).quiet()
		expect(w, "the address", address(web), stale.Address)
	})
}

func TestAdoptionHoldsNoRestrictionAndReleasesNoAddress(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		edge := annotate(named["edge"], annotation.Internal, "True")
		public := address(edge)
		edge.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		w.ensure(edge).quiet()
		w.ensure(edge).wrote()
		w.expectFloatingIP(public, "unbound")
		expect(w, "the address", address(edge), w.loadBalancer(edge).VIPAddress.String())
		expect(w, "the ranges", fmt.Sprint(w.served(edge)[0].AllowedCIDRs), "[192.0.2.0/24]")
	})
}

func TestAdoptionStopsAtAnError(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		db, edge := named["db"], named["edge"]
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: http.MethodPut, Path: idOf(db)}, EndInError: true, Times: 1,
		})
		w.try(db).said("LoadBalancerInError", "failover")
		heal := w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: http.MethodGet, Path: idOf(db)}, Status: http.StatusForbidden,
		})
		w.try(db).wrote()
		heal()
		w.try(edge).wrote().said("LoadBalancerAdoptionHalted", idOf(db))
		w.addNodes(1)
		w.ensure(named["shop"])
		w.has(named["shop"], "80 HTTP>HTTP 3 TCP")

		w.cloud.SetLoadBalancerStatus(idOf(db), "ACTIVE")
		w.ensure(db)
		w.ensure(edge).quiet()
	})
}

func TestAFewAreAdoptedAtATime(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		for i, name := range []string{"db", "edge", "shop", "web"} {
			in, _ := w.input(named[name], false)
			result := w.engine.Reconcile(w.t.Context(), in)
			expect(w, name+" waits its turn", strings.Contains(result.Services[0].Waiting, "its turn"), i == 3)
			if i == 3 {
				w.spent("waiting", 0, func() { result.Wait(w.t.Context()) })
			}
		}
		w.ensure(named["db"])
		w.ensure(named["web"])
	})
}

func TestRestoreFromBackup(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.ManageSecurityGroups, c.CreateMonitor = true, true })
		web := w.service("web")
		w.ensure(web)
		guest := w.guestOf(web, "guest", tcp(81))
		w.ensure(guest)
		id, public, old := idOf(web), address(web), string(web.UID)

		w.options.Cluster.ID = string(uuid.NewUUID())
		clear(w.known)
		for _, service := range w.services {
			service.UID, service.Status = uuid.NewUUID(), v1.ServiceStatus{}
		}
		w.restart()
		w.try(web).wrote().said("LoadBalancerNotAdopted", annotation.Adopt)
		w.delete(web.DeepCopy()).wrote()

		w.ensure(annotate(web, annotation.Adopt, "true")).quiet()
		w.options.AdoptRestored = true
		w.restart()
		w.ensure(guest).quiet()
		expect(w, "load balancer and addresses", idOf(web)+address(web)+address(guest), id+public+public)
		expect(w, "the old UID is left", strings.Contains(fmt.Sprint(w.loadBalancer(web).Tags), old), false)
		w.ensure(annotate(web, "proxy-protocol", "true"))
		w.has(web, "80 TCP>PROXY 2 TCP", "81 TCP>TCP 2 TCP")
	})
}

func TestClusterRename(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		web, guest, edge := named["web"], named["guest"], named["edge"]
		w.ensure(web)
		w.ensure(guest)
		w.options.Cluster.Name, w.options.Cluster.ID = "prod_eu", string(uuid.NewUUID())
		w.restart()
		w.ensure(web).seamless().said("LoadBalancerRename", "kube_service_prod_eu_default_web")
		w.ensure(guest).seamless()
		w.canGoBack(web, true)
		w.canGoBack(guest, false)

		// Unmarked and under another cluster's name, it may be that cluster's.
		w.try(edge).wrote().failed("share-with")
		w.ensure(annotate(edge, annotation.Adopt, "true"))
		w.canGoBack(edge, true)
		expect(w, "the protocol", w.served(edge)[0].pool.Protocol, octavia.ProxyV2)
	})
}
