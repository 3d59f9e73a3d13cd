package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/controlplane"
)

func staticRoute(destination, nextHop string) neutron.Route {
	return neutron.Route{Destination: netip.MustParsePrefix(destination), NextHop: netip.MustParseAddr(nextHop)}
}

// newRouteScene borrows the router, which must have no routes, and hands it back with none.
func newRouteScene(t *testing.T) nodeScene {
	t.Helper()
	s := nodeScene{newScenario(t), t}
	router, err := s.Neutron.GetRouter(t.Context(), s.Seed.RouterID)
	s.must(err)
	if len(router.Routes) > 0 || s.Seed.SubnetV6.ID == "" {
		t.Skip("this needs a router with no routes and a network with both address families")
	}
	t.Cleanup(func() {
		_, err := s.Neutron.SetRoutes(context.WithoutCancel(t.Context()), router.ID, neutron.AnyRevision, nil)
		s.must(err)
	})
	return s
}

func (s nodeScene) startRoutes() *framework.Program {
	manager := s.StartManager(framework.Launch{
		Config: withoutLoadBalancers + "[Route]\nrouter-id = " + s.Seed.RouterID,
		Args: []string{
			"--controllers=route", "--cluster-cidr=10.244.0.0/16,fd00:244::/48", "--route-reconciliation-period=1s",
		},
	})
	s.t.Cleanup(manager.Kill)
	return manager
}

// routedNode registers an initialised Node with two pod ranges, and returns the routes it needs.
func (s nodeScene) routedNode(server nova.Server, number int) []neutron.Route {
	port := s.portOf(server)
	node := controlplane.NewNode(server.Name, server.ID)
	node.Spec = corev1.NodeSpec{
		ProviderID: "openstack:///" + server.ID,
		PodCIDRs:   []string{fmt.Sprintf("10.244.%d.0/24", number), fmt.Sprintf("fd00:244:0:%d::/64", number)},
	}
	var routes []neutron.Route
	for i, subnet := range []neutron.Subnet{s.Seed.SubnetV4, s.Seed.SubnetV6} {
		node.Status.Addresses = append(node.Status.Addresses,
			corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: fixedIPOn(port, subnet)})
		routes = append(routes, staticRoute(node.Spec.PodCIDRs[i], fixedIPOn(port, subnet)))
	}
	s.register(node)
	return routes
}

func (s nodeScene) awaitRoutes(want ...neutron.Route) {
	s.t.Helper()
	s.Eventually(fmt.Sprint("the routes are ", want), func() error {
		router, err := s.Neutron.GetRouter(s.t.Context(), s.Seed.RouterID)
		missing := slices.ContainsFunc(want, func(route neutron.Route) bool {
			return !slices.Contains(router.Routes, route)
		})
		if err == nil && (missing || len(router.Routes) != len(want)) {
			err = fmt.Errorf("they are %v", router.Routes)
		}
		return err
	})
}

func (s nodeScene) awaitPairs(portID string, want ...string) {
	s.t.Helper()
	s.Eventually(fmt.Sprint("the address pairs are ", want), func() error {
		port, err := s.Neutron.GetPort(s.t.Context(), portID)
		var got []string
		for _, pair := range port.AddressPairs {
			got = append(got, pair.Address)
		}
		if slices.Sort(got); err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("they are %v", got)
		}
		return err
	})
}

// awaitRouteTags waits until the port is tagged for exactly these ranges, as a tag spells them.
func (s nodeScene) awaitRouteTags(portID string, want ...string) {
	s.t.Helper()
	s.Eventually(fmt.Sprint("the port is tagged for ", want), func() error {
		port, err := s.Neutron.GetPort(s.t.Context(), portID)
		var got []string
		for _, value := range ownership.Values(port.Tags, "route") {
			_, podRange, _ := strings.Cut(value, ":")
			got = append(got, podRange)
		}
		if slices.Sort(got); err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("its tags are %v", port.Tags)
		}
		return err
	})
}

func (s nodeScene) wantRouterWrites(want int) {
	s.t.Helper()
	writes := slices.DeleteFunc(s.Proxy.Writes(), func(r cloudproxy.Request) bool {
		return !strings.Contains(r.Path, "/routers/")
	})
	if len(writes) != want {
		s.t.Errorf("router writes %v, want %d", writes, want)
	}
}

func TestRoutesFollowTheNodes(t *testing.T) {
	s := newRouteScene(t)
	servers := s.CreateServers(2)
	first, second := s.routedNode(servers[0], 1), s.routedNode(servers[1], 2)
	neighbour := fixedIPOn(s.newPort(), s.Seed.SubnetV4)
	foreign := []neutron.Route{
		staticRoute("172.31.0.0/24", first[0].NextHop.String()), staticRoute("10.244.77.0/24", neighbour),
	}
	vanished := s.newPort()
	s.must(s.Neutron.DeletePort(t.Context(), vanished.ID))
	blackhole := staticRoute("10.244.78.0/24", fixedIPOn(vanished, s.Seed.SubnetV4))
	_, err := s.Neutron.SetRoutes(t.Context(), s.Seed.RouterID, neutron.AnyRevision, append(foreign, blackhole))
	s.must(err)

	s.startRoutes()
	s.awaitRoutes(slices.Concat(foreign, first, second)...)
	oldPort := s.portOf(servers[0])
	s.awaitPairs(oldPort.ID, "10.244.1.0/24", "fd00:244:0:1::/64")
	writes := 1
	if extensions, _ := s.Neutron.Extensions(t.Context()); slices.Contains(extensions, "extraroute-atomic") {
		writes = 2 // The removal and the additions are separate calls.
	}
	s.wantRouterWrites(writes)

	newPort := s.newPort()
	s.must(s.Nova.AttachInterface(t.Context(), servers[0].ID, newPort.ID))
	first[0].NextHop = netip.MustParseAddr(fixedIPOn(newPort, s.Seed.SubnetV4))
	s.patchStatus(servers[0].Name, fmt.Sprintf(
		`{"addresses":[{"type":"InternalIP","address":%q},{"type":"InternalIP","address":%q}]}`, first[0].NextHop,
		first[1].NextHop))
	s.awaitRoutes(slices.Concat(foreign, first, second)...)
	s.awaitPairs(newPort.ID, "10.244.1.0/24")
	s.awaitPairs(oldPort.ID, "fd00:244:0:1::/64")
	s.wantRouterWrites(writes + 1)

	s.must(s.Client.CoreV1().Nodes().Delete(t.Context(), servers[1].Name, metav1.DeleteOptions{}))
	s.awaitRoutes(slices.Concat(foreign, first)...)
	s.awaitPairs(s.portOf(servers[1]).ID)
}

func TestAPodRangeMovesWhileTheControllerIsDown(t *testing.T) {
	s := newRouteScene(t)
	servers := s.CreateServers(2)
	// The old Node's routes are as cloud-provider-openstack and stored format 1 leave them.
	old, oldPort := s.routedNode(servers[0], 1), s.portOf(servers[0])
	_, err := s.Neutron.SetRoutes(t.Context(), s.Seed.RouterID, neutron.AnyRevision, old)
	s.must(err)
	_, err = s.Neutron.UpdatePort(t.Context(), oldPort.ID, neutron.AnyRevision, neutron.PortChange{
		AddressPairs: []neutron.AddressPair{{Address: "10.244.1.0/24"}, {Address: "fd00:244:0:1::/64"}},
	})
	s.must(err)
	manager := s.startRoutes()
	s.awaitRouteTags(oldPort.ID, "10.244.1.0_24", "fd00:244:0:1::_64")
	s.wantRouterWrites(0)
	manager.Kill()

	s.must(s.Client.CoreV1().Nodes().Delete(t.Context(), servers[0].Name, metav1.DeleteOptions{}))
	moved := s.routedNode(servers[1], 1)
	s.startRoutes()
	s.awaitRoutes(moved...)
	s.awaitPairs(s.portOf(servers[1]).ID, "10.244.1.0/24", "fd00:244:0:1::/64")
	s.awaitPairs(oldPort.ID)
	s.awaitRouteTags(oldPort.ID)
}

func TestAFullPortAndAnUnreachableNodeHoldUpNoOther(t *testing.T) {
	s := newRouteScene(t)
	servers := s.CreateServers(2)
	var filler []neutron.AddressPair
	for i := range 11 {
		filler = append(filler, neutron.AddressPair{Address: fmt.Sprint("192.0.2.", i+1)})
	}
	setPairs := func(pairs []neutron.AddressPair) error {
		_, err := s.Neutron.UpdatePort(t.Context(), s.portOf(servers[0]).ID, neutron.AnyRevision,
			neutron.PortChange{AddressPairs: pairs})
		return err
	}
	if setPairs(filler) == nil {
		t.Skip("this cloud allows more than the default of ten address pairs")
	}
	s.must(setPairs(filler[:10]))
	want := slices.Concat(s.routedNode(servers[0], 1), s.routedNode(servers[1], 2))
	for i := range 4 {
		node := controlplane.NewNode(fmt.Sprint("unreachable-", i), "")
		node.Spec = corev1.NodeSpec{
			ProviderID: fmt.Sprint("baremetal://", i), PodCIDRs: []string{fmt.Sprintf("10.244.%d.0/24", 10+i)},
		}
		node.Status.Addresses = []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: fmt.Sprint("192.0.2.", 20+i)},
		}
		s.register(node)
	}

	s.startRoutes()
	s.awaitRoutes(want...)
	s.awaitPairs(s.portOf(servers[1]).ID, "10.244.2.0/24", "fd00:244:0:2::/64")
	s.awaitWarning(servers[0].Name, "AddressPairLimitReached")
	s.Eventually("an Event names the missing interface", func() error {
		if warnings := s.Warnings("unreachable-3"); !slices.ContainsFunc(warnings, func(e corev1.Event) bool {
			return strings.Contains(e.Message, "has no interface on the Node's subnet")
		}) {
			return fmt.Errorf("there are %v", warnings)
		}
		return nil
	})
	s.wantRouterWrites(2) // The good routes, and one of the four others.
}

func TestRoutesChangeOnARouterThatOthersKeepWriting(t *testing.T) {
	s := newRouteScene(t)
	server := s.CreateServers(1)[0]
	want := s.routedNode(server, 1)
	vanished := s.newPort()
	s.must(s.Neutron.DeletePort(t.Context(), vanished.ID))
	_, err := s.Neutron.SetRoutes(t.Context(), s.Seed.RouterID, neutron.AnyRevision,
		[]neutron.Route{staticRoute("10.244.78.0/24", fixedIPOn(vanished, s.Seed.SubnetV4))})
	s.must(err)

	// Somebody else changes the router just before each write of its whole list.
	s.Proxy.Intercept(func(_ http.ResponseWriter, request cloudproxy.Request) bool {
		if request.IsWrite() && strings.HasSuffix(request.Path, s.Seed.RouterID) {
			theirs := []neutron.Route{staticRoute("172.31.0.0/24", want[0].NextHop.String())}
			_, added := s.Neutron.AddRoutes(t.Context(), s.Seed.RouterID, theirs)
			_, removed := s.Neutron.RemoveRoutes(t.Context(), s.Seed.RouterID, theirs)
			if err := errors.Join(added, removed); err != nil {
				t.Error(err)
			}
		}
		return false
	})
	s.startRoutes()
	s.awaitRoutes(want...)
}

func TestAFullRouterIsReported(t *testing.T) {
	s := newRouteScene(t)
	server := s.CreateServers(1)[0]
	hop := s.routedNode(server, 1)[0].NextHop.String()
	var filler []neutron.Route
	for i := range 31 {
		filler = append(filler, staticRoute(fmt.Sprintf("172.31.%d.0/24", i), hop))
	}
	if _, err := s.Neutron.SetRoutes(t.Context(), s.Seed.RouterID, neutron.AnyRevision, filler); err == nil {
		t.Skip("this cloud allows more than the default of 30 routes")
	}
	_, err := s.Neutron.SetRoutes(t.Context(), s.Seed.RouterID, neutron.AnyRevision, filler[:29])
	s.must(err)
	s.startRoutes()
	s.awaitWarning(server.Name, "RouteLimitReached")
	if router, err := s.Neutron.GetRouter(t.Context(), s.Seed.RouterID); err != nil || len(router.Routes) != 30 {
		t.Errorf("the last free place was not used: %d routes, %v", len(router.Routes), err)
	}
}

// Replacing a next hop is safe only if a refused write leaves the routes as they were.
func TestARevisionNumberGuardsTheRoutes(t *testing.T) {
	s := newRouteScene(t)
	before, err := s.Neutron.GetRouter(t.Context(), s.Seed.RouterID)
	s.must(err)
	theirs := staticRoute("172.31.0.0/24", fixedIPOn(s.newPort(), s.Seed.SubnetV4))
	_, err = s.Neutron.AddRoutes(t.Context(), before.ID, []neutron.Route{theirs})
	s.must(err)
	ours := staticRoute("10.244.1.0/24", theirs.NextHop.String())
	if _, err := s.Neutron.SetRoutes(t.Context(), before.ID, before.Revision,
		[]neutron.Route{ours}); openstack.KindOf(err) != openstack.Stale {
		t.Errorf("a write under an old revision: %v", err)
	}
	if after, err := s.Neutron.GetRouter(t.Context(), before.ID); err != nil ||
		!slices.Equal(after.Routes, []neutron.Route{theirs}) {
		t.Errorf("the routes are now %v, %v", after.Routes, err)
	}
}
