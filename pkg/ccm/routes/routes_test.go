package routes_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestManyCallsAreOneRouterWriteAndIdlingIsCheap(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.join(12)
		var want []fakecloud.Route
		for i, server := range f.servers {
			v6 := fmt.Sprintf("fd00:244:0:%x::/64", i+1)
			f.editNode(i, func(n *v1.Node) { n.Spec.PodCIDRs = append(n.Spec.PodCIDRs, v6) })
			want = append(want, f.routeTo(i), fakecloud.Route{Destination: v6, NextHop: server.AddressV6()})
		}
		f.run(period / 2)
		f.wantRoutes(want...)
		f.wantPairs(f.port(3), podRange(3), "fd00:244:0:4::/64")
		f.wantWrites("^routers", 1)
		f.wantWrites(pairWrites, 12)
		f.wantWrites("/tags/", 24)

		f.restart()
		f.run(10 * time.Minute)
		f.wantWrites("", 0)
		if requests := f.cloud.Requests(); len(requests) > 15 ||
			f.cloud.Count(fakecloud.Match{Service: fakecloud.Compute}) > 0 {
			t.Errorf("ten idle minutes: %.80q", requests)
		}
		f.wantEvents("", 0)
	})
}

func TestARouteAndItsPairGoWithTheNode(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(3)
		f.setPairs(f.port(0), `[{"ip_address":"10.0.9.9"}]`)
		f.run(period)
		f.wantPairs(f.port(0), "10.0.9.9", podRange(0))

		f.deleteNode(0) // Its server lives on.
		f.run(period)
		f.wantRoutes(f.routeTo(1), f.routeTo(2))
		f.wantPairs(f.port(0), "10.0.9.9")
		f.wantTags(f.port(0), 0)

		f.deleteNode(1)
		f.cloud.DeleteServer(f.servers[1].ID)
		f.restart()
		f.run(period)
		f.wantRoutes(f.routeTo(2))
	})
}

func TestOtherPeoplesRoutesStay(t *testing.T) {
	for _, ignoreFilters := range []bool{false, true} {
		scenario(t, func(_ *testing.T, f *fixture) {
			f.cloud.Configure(func(o *fakecloud.Options) { o.IgnoreFilters = ignoreFilters })
			f.join(3)
			neighbour := f.cloud.AddServer(fakecloud.ServerSpec{Name: "neighbour"})
			foreign := []fakecloud.Route{
				{Destination: "172.16.0.0/24", NextHop: "10.0.9.9"},
				{Destination: "172.16.1.0/24", NextHop: f.servers[0].Address()},
				{Destination: "10.244.0.0/14", NextHop: "10.0.9.9"},
				{Destination: "10.244.77.0/24", NextHop: neighbour.Address()},
				{Destination: podRange(1), NextHop: neighbour.Address()},
				{Destination: "10.244.2.128/25", NextHop: neighbour.Address()},
			}
			blackhole := fakecloud.Route{Destination: "10.244.78.0/24", NextHop: "10.0.9.9"}
			f.setRoutes(append(foreign, blackhole)...)
			f.run(3 * time.Minute)
			f.wantRoutes(append(foreign, f.routeTo(0), f.routeTo(2))...)
			f.wantPairs(f.port(1))
			f.wantEvents("RouteOverlap", 2)
			if requests := f.cloud.Requests(); len(requests) > 25 {
				f.t.Errorf("%d requests in three minutes", len(requests))
			}
		})
	}
}

func TestTheSameAddressOnAnUnconnectedNetworkIsNoNextHop(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		island := f.cloud.AddNetwork(fakecloud.NetworkSpec{
			Name: "island", CIDRs: []string{"10.0.9.0/24"}, Isolated: true,
		})
		server := f.cloud.AddServer(fakecloud.ServerSpec{Name: "far", NetworkIDs: []string{island.ID}})
		f.setRoutes(fakecloud.Route{Destination: podRange(9), NextHop: server.Address()})
		f.run(period)
		f.wantRoutes()
	})
}

func TestANextHopIsReplacedInOneWrite(t *testing.T) {
	for _, restart := range []bool{false, true} {
		scenario(t, func(_ *testing.T, f *fixture) {
			f.join(1)
			f.run(time.Second)
			second := f.moveToNewPort(0)
			if restart {
				f.restart()
			}
			f.run(2 * period)
			f.wantRoutes(fakecloud.Route{Destination: podRange(0), NextHop: second.FixedIPs[0].IPAddress})
			f.wantWrites("^routers", 1)
			f.wantPairs(f.port(0))
			f.wantPairs(second.ID, podRange(0))
		})
	}
}

func TestASecondNextHopIsRemoved(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(2)
		f.setRoutes(f.routeTo(0), f.routeTo(1),
			fakecloud.Route{Destination: podRange(0), NextHop: f.servers[1].Address()})
		f.run(2 * period)
		f.wantRoutes(f.routeTo(0), f.routeTo(1))
		f.wantPairs(f.port(0), podRange(0))
	})
}

func TestANodeThatLosesItsAddressesKeepsItsRoute(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(1)
		f.run(period)
		f.editNode(0, func(n *v1.Node) { n.Status.Addresses = nil })
		f.run(time.Minute)
		f.wantWrites("", 0)
	})
}

func TestDriftIsRepaired(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(2)
		f.run(period)
		f.setRoutes(f.routeTo(1))
		f.setPairs(f.port(1), "[]")
		f.run(6 * time.Minute)
		f.wantRoutes(f.routeTo(0), f.routeTo(1))
		f.wantPairs(f.port(1), podRange(1))
		f.wantWrites("", 2)
	})
}

func TestConcurrentEditsAreNotOverwritten(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(1)
		theirs := fakecloud.Route{Destination: "172.16.0.0/24", NextHop: "10.0.9.9"}
		f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Writes: true}, Times: 1, Delay: 2 * time.Second})
		time.AfterFunc(time.Second, func() {
			f.setRoutes(theirs)
			f.setPairs(f.port(0), `[{"ip_address":"10.0.9.9"}]`)
		})
		f.run(period / 2)
		f.wantRoutes(theirs, f.routeTo(0))
		f.wantPairs(f.port(0), "10.0.9.9", podRange(0))
	})
}

func TestTheLimitOnRoutesIsUsedUpAndReported(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.join(40)
		f.run(period / 2)
		if got := len(f.routes()); got != 30 {
			t.Errorf("%d routes, want 30", got)
		}
		f.wantWrites(pairWrites, 30)
		f.wantEvents("RouteLimitReached", 10)
		f.run(time.Minute)
		f.wantWrites("", 0)

		f.cloud.Configure(func(o *fakecloud.Options) { o.Quotas = map[fakecloud.Quota]int{fakecloud.RouterRoutes: 50} })
		f.run(2 * time.Minute)
		if got := len(f.routes()); got != 40 {
			t.Errorf("%d routes once the limit is raised, want 40", got)
		}
	})
}

func TestOneBadNodeSpoilsNoOther(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(6)
		f.editNode(0, func(n *v1.Node) { n.Status.Addresses = internalIPs("192.168.200.1") })
		f.editNode(1, func(n *v1.Node) { n.Status.Addresses = nil })
		f.editNode(2, func(n *v1.Node) { n.Spec.PodCIDRs = []string{"10.99.0.0/24"} })
		f.cloud.Edit(func(s *fakecloud.State) { s.Ports.Get(f.port(3)).PortSecurityEnabled = false })
		heal := f.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Path: f.port(4), Writes: true}, Status: http.StatusForbidden,
		})
		f.run(period / 2)
		f.wantRoutes(f.routeTo(3), f.routeTo(4), f.routeTo(5))
		f.wantPairs(f.port(3))
		f.wantPairs(f.port(5), podRange(5))

		heal()
		f.run(time.Minute)
		f.wantPairs(f.port(4), podRange(4))
		f.wantWrites(pairWrites, 1)
		f.wantWrites("^routers", 1) // The route of node-0 is tried once more.
	})
}

func TestAFailedLookUpRemovesNothing(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.setRoutes(fakecloud.Route{Destination: podRange(9), NextHop: "10.0.9.9"})
		f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "^ports"}, ProxyPage: true})
		f.run(time.Minute)
		f.wantWrites("", 0)
	})
}

func TestARestartFinishesTheWorkAfterAnyWrite(t *testing.T) {
	for crashAfter := 1; crashAfter <= 7; crashAfter++ {
		scenario(t, func(t *testing.T, f *fixture) {
			f.join(2)
			f.run(period)
			f.join(1)
			f.editNode(0, func(n *v1.Node) { n.Spec.PodCIDRs = []string{podRange(9)} })
			remove := f.cloud.OnWrite(func(fakecloud.Request) {
				if len(f.cloud.Writes()) >= crashAfter {
					f.interrupt()
				}
			})
			f.run(period)
			if remove(); len(f.cloud.Writes()) < crashAfter {
				t.Fatalf("there was no write %d", crashAfter)
			}
			f.restart()
			f.run(2 * period)
			f.wantRoutes(fakecloud.Route{Destination: podRange(9), NextHop: f.servers[0].Address()},
				f.routeTo(1), f.routeTo(2))
			f.wantPairs(f.port(0), podRange(9))
			f.wantPairs(f.port(2), podRange(2))
			f.wantTags(f.port(0), 1)
		})
	}
}

func TestMissingExtensions(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		lack := func(extensions ...string) {
			f.cloud.Configure(func(o *fakecloud.Options) {
				o.WithoutExtensions = slices.Concat(o.WithoutExtensions, extensions)
			})
			f.restart()
		}
		f.join(1)
		lack("allowed-address-pairs")
		f.run(period)
		f.wantRoutes(f.routeTo(0))
		f.wantPairs(f.port(0))

		lack("extraroute", "extraroute-atomic")
		if _, err := f.ListRoutes(t.Context(), "prod"); err == nil ||
			!strings.Contains(err.Error(), "lacks the extension extraroute") {
			t.Errorf("got %v", err)
		}
	})
}

func TestTheNextHopIsTheAddressThatTheRouterReaches(t *testing.T) {
	for _, hidden := range []bool{false, true} {
		scenario(t, func(_ *testing.T, f *fixture) {
			if hidden {
				f.hideInterfaces()
			}
			f.join(1)
			storage := f.cloud.AttachNetwork(f.servers[0].ID, f.addIsland())
			f.editNode(0, func(n *v1.Node) {
				n.Status.Addresses = internalIPs(storage.FixedIPs[0].IPAddress, f.servers[0].Address())
			})
			f.run(2 * period)
			f.wantRoutes(f.routeTo(0))
			f.wantPairs(f.port(0), podRange(0))
			f.wantTags(storage.ID, 0)
			f.run(10 * time.Minute)
			f.wantWrites("", 0)
		})
	}
}

func TestOneRefusalAnswersForASubnetUntilTheRouterHasIt(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.hideInterfaces()
		f.join(8, f.addIsland())
		f.join(2)
		f.run(2 * period)
		f.wantRoutes(f.routeTo(8), f.routeTo(9))
		f.wantWrites("^routers", 3)
		err := f.CreateRoute(t.Context(), "", "",
			&cloudprovider.Route{TargetNode: "node-0", DestinationCIDR: podRange(0)})
		if err == nil || !strings.Contains(err.Error(), "has no interface on the Node's subnet") {
			t.Errorf("got %v", err)
		}

		f.cloud.AddNetwork(fakecloud.NetworkSpec{Name: "joined", CIDRs: []string{islandCIDR}})
		f.run(time.Minute)
		if got := len(f.routes()); got != 10 {
			t.Errorf("%d routes, want 10", got)
		}
	})
}

func TestARangeThatTwoNodesHaveStaysWhereItIs(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(1)
		f.run(period)
		f.join(1)
		f.editNode(1, func(n *v1.Node) { n.Spec.PodCIDRs = []string{podRange(0)} })
		f.run(time.Minute)
		f.wantWrites("", 0)
		f.wantEvents("RouteOverlap", 1)
	})
}

func TestANextHopIsReplacedOnARouterThatOthersKeepChanging(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.cloud.Configure(func(o *fakecloud.Options) { o.Neutron.UnlistedAtomicRoutes = true })
		f.join(1)
		f.run(time.Second)
		second := f.moveToNewPort(0)
		f.cloud.Slow(fakecloud.Match{Path: "^routers", Writes: true}, time.Second)
		for tick := range 20 {
			time.AfterFunc(time.Duration(tick)*period/20, func() {
				f.cloud.Edit(func(s *fakecloud.State) { s.Routers.Get(fakecloud.RouterID).RevisionNumber++ })
			})
		}
		f.cloud.OnWrite(func(fakecloud.Request) { f.wantAWorkingRoute(podRange(0)) })
		f.run(period)
		f.wantRoutes(fakecloud.Route{Destination: podRange(0), NextHop: second.FixedIPs[0].IPAddress})
		f.wantPairs(f.port(0))
	})
}

func TestARefusedNextHopLeavesTheOldRouteWorking(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(1)
		f.run(time.Second)
		second := f.moveToNewPort(0)
		f.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Path: second.ID, Writes: true}, Status: http.StatusForbidden,
		})
		f.run(10 * time.Minute)
		f.wantRoutes(f.routeTo(0))
		f.wantAWorkingRoute(podRange(0))
		f.wantWrites(pairWrites, 5)
	})
}

func TestRoutesWorkWhereAPolicyForbidsTheAtomicCalls(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "_extraroutes$"}, Status: http.StatusForbidden})
		f.join(1)
		f.run(period / 2)
		f.wantRoutes(f.routeTo(0))
	})
}
