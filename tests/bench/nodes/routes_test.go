package nodes

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestRoutes(t *testing.T)      { test(t, routeScenarios()) }
func BenchmarkRoutes(b *testing.B) { benchmark(b, routeScenarios()) }

func routeScenarios() []scenario {
	return []scenario{
		{"100OffTheRouter", func(c *cluster) { poolOffTheRouter(c, c.size(100)) }},
		{"1000OffTheRouter", func(c *cluster) { poolOffTheRouter(c, c.size(1000)) }},
		{"NovaFails", func(c *cluster) { novaDown(c, fakecloud.Fault{Status: http.StatusServiceUnavailable}) }},
		{"NovaHangs", func(c *cluster) { novaDown(c, fakecloud.Fault{Hang: true}) }},
		{"PortsAreFull", portsAreFull},
		{"RangesMove", rangesMove},
		{"BusyRouter", busyRouter},
		{"BusyRouterOnOVN", func(c *cluster) {
			c.cloud.Configure(func(o *fakecloud.Options) {
				o.WithoutExtensions, o.Neutron.UnlistedAtomicRoutes = []string{"extraroute-atomic"}, true
			})
			busyRouter(c)
		}},
	}
}

func routerWrites() fakecloud.Match { return fakecloud.Match{Path: "^routers/", Writes: true} }

// served counts the servers that a route leads to, and those that may send from a pod range.
func (c *cluster) served(servers []fakecloud.Server) (routed, paired int) {
	c.cloud.Edit(func(s *fakecloud.State) {
		hops := map[string]bool{}
		for _, route := range s.Routers.Get(fakecloud.RouterID).Routes {
			hops[route.NextHop] = true
		}
		for _, server := range servers {
			if hops[server.Address()] {
				routed++
			}
			if slices.ContainsFunc(s.Ports.Get(server.PortIDs[0]).AllowedAddressPairs, isPodRange) {
				paired++
			}
		}
	})
	return routed, paired
}

func isPodRange(pair fakecloud.AddressPair) bool {
	prefix, err := netip.ParsePrefix(pair.IPAddress)
	return err == nil && netip.MustParsePrefix(clusterCIDR).Overlaps(prefix)
}

func (c *cluster) allServed(servers []fakecloud.Server) func() bool {
	return func() bool {
		routed, paired := c.served(servers)
		return routed == len(servers) && paired == len(servers)
	}
}

func (c *cluster) noneServed(servers []fakecloud.Server) func() bool {
	return func() bool {
		routed, paired := c.served(servers)
		return routed+paired == 0
	}
}

// deleteNodes leaves the servers running, and returns the pod ranges that are free now.
func (c *cluster) deleteNodes(servers []fakecloud.Server) (podRanges []string) {
	for _, server := range servers {
		n, err := c.nodes.Lister().Get(server.Name)
		c.must(err)
		podRanges = append(podRanges, n.Spec.PodCIDRs...)
		c.must(c.kube.CoreV1().Nodes().Delete(c.t.Context(), server.Name, metav1.DeleteOptions{}))
	}
	return podRanges
}

func (c *cluster) replaceNodes(old []fakecloud.Server) []fakecloud.Server {
	podRanges := c.deleteNodes(old)
	return c.add(len(old), func(n *v1.Node) { n.Spec.PodCIDRs, podRanges = podRanges[:1], podRanges[1:] })
}

func poolOffTheRouter(c *cluster, size int) {
	island := c.cloud.AddNetwork(fakecloud.NetworkSpec{Name: "island", CIDRs: []string{"10.1.0.0/20"}, Isolated: true})
	c.add(size, ready, island.ID)
	good := c.add(1, ready)
	c.cloud.Slow(routerWrites(), time.Second)
	c.startRouteController()
	c.within("the good Node has its route", 10*time.Second, c.allServed(good))
	time.Sleep(2 * time.Minute)
	c.requestBudget("writes in two minutes", fakecloud.Match{Writes: true}, 10)
	c.within("a later Node has its route", routePeriod+5*time.Second, c.allServed(c.add(1, ready)))
}

func novaDown(c *cluster, fault fakecloud.Fault) {
	others := c.add(c.size(100), ready)
	nameless := c.add(1, func(n *v1.Node) { n.Spec.ProviderID = "" })
	fault.Service = fakecloud.Compute
	heal := c.cloud.Inject(fault)
	c.startRouteController()
	c.within("the other 100 Nodes have routes", 10*time.Second, c.allServed(others))
	heal()
	c.within("the last has, once Nova is back", 100*time.Second, c.allServed(nameless))
}

func portsAreFull(c *cluster) {
	servers := c.add(c.size(1000), ready)
	c.cloud.Edit(func(s *fakecloud.State) {
		for _, server := range servers {
			port := s.Ports.Get(server.PortIDs[0])
			for i := range 10 {
				port.AllowedAddressPairs = append(port.AllowedAddressPairs,
					fakecloud.AddressPair{IPAddress: fmt.Sprint("192.0.2.", i), MACAddress: port.MACAddress})
			}
		}
	})
	c.startRouteController()
	time.Sleep(2 * time.Minute)
	refused := slices.DeleteFunc(c.cloud.Writes(), func(r fakecloud.Request) bool { return r.Applied })
	c.budget("refusals in two minutes", float64(len(refused)), 20)
	if len(c.events.Events) != len(servers) {
		c.t.Fatalf("%d Events for %d Nodes", len(c.events.Events), len(servers))
	}
	if event := <-c.events.Events; !strings.Contains(event, "AddressPairLimitReached") ||
		!strings.Contains(event, "maximum 10") {
		c.t.Errorf("the Event does not name the limit: %s", event)
	}

	c.cloud.Configure(func(o *fakecloud.Options) {
		o.Quotas = map[fakecloud.Quota]int{fakecloud.RouterRoutes: -1, fakecloud.AddressPairs: 11}
	})
	c.within("all have their pair, once the limit is raised", 3*time.Minute, c.allServed(servers))
}

func rangesMove(c *cluster) {
	old := c.add(c.size(50), ready)
	c.startRouteController()
	time.Sleep(routePeriod + time.Second)
	c.cloud.Inject(fakecloud.Fault{Match: routerWrites(), Times: 1, AfterEffect: true, Disconnect: true})
	fresh := c.replaceNodes(old)
	c.within("50 ranges have moved and the old pairs are gone", 30*time.Second, func() bool {
		return c.allServed(fresh)() && c.noneServed(old)()
	})
}

func busyRouter(c *cluster) {
	leaving, replaced := c.add(c.size(20), ready), c.add(c.size(20), ready)
	c.startRouteController()
	time.Sleep(routePeriod + time.Second)

	c.cloud.Slow(routerWrites(), 3*time.Second)
	c.running.Go(func() {
		for i := 0; c.t.Context().Err() == nil; i++ {
			body := fmt.Sprintf(`{"router":{"description":"%d"}}`, i)
			if err := c.cloud.Do(fakecloud.Network, http.MethodPut, "routers/"+fakecloud.RouterID, body,
				nil); err != nil {
				c.t.Error(err)
			}
			time.Sleep(2 * time.Second)
		}
	})
	c.deleteNodes(leaving)
	added, successors := c.add(c.size(60), ready), c.replaceNodes(replaced)
	c.within("60 routes are added, 20 removed and 20 moved", 30*time.Second, func() bool {
		return c.allServed(slices.Concat(added, successors))() && c.noneServed(slices.Concat(leaving, replaced))()
	})
}
