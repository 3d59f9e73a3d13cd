package loadbalancer_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestInternalAndBack(t *testing.T) {
	withEachProvider(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		public := address(web)
		w.ensure(annotate(web, annotation.Internal, "True")).wrote(model.UnbindFloatingIP, model.ReleaseFloatingIP)
		expect(w, "the value for the way back", web.Annotations[annotation.Internal], "true")
		expect(w, "the address", address(web), w.loadBalancer(web).VIPAddress.String())
		w.expectFloatingIP(public, "released")

		w.ensure(annotate(web, annotation.Internal, "false", "keep-floatingip", "true")).wrote(model.AllocateFloatingIP)
		public = address(web)
		w.ensure(annotate(web, annotation.Internal, "true")).wrote(model.UnbindFloatingIP)
		w.ensure(annotate(web, annotation.Internal, "false")).wrote(on(model.BindFloatingIP, public))
		kept, _ := w.floatingIP(public)
		expect(w, "mark.Kept", ownership.Kept(kept.Description), true)

		w.delete(web)
		heir := w.service("web")
		heir.Spec.LoadBalancerIP = public
		w.ensure(heir)
		w.delete(heir)
		w.expectFloatingIP(public, "unbound")
		w.check(w.neutron.DeleteFloatingIP(w.t.Context(), kept.ID))
	})
}

func TestAKeptAddressSurvivesADeleteWithoutAnnotations(t *testing.T) {
	onFake(t, func(w *world) {
		web := annotate(w.service("web"), "keep-floatingip", "true")
		w.ensure(web)
		public := address(web)
		clear(web.Annotations)
		w.delete(web)
		w.expectFloatingIP(public, "unbound")
	})
}

func TestARequestedAddressIsSwappedInAndNeverReleased(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		web, mine, other := w.service("web"), w.reserveFloatingIP(), w.reserveFloatingIP()
		w.ensure(web)
		allocated := address(web)

		web.Spec.LoadBalancerIP = "192.0.2.1"
		w.try(web).wrote().failed("192.0.2.1")
		w.expectFloatingIP(allocated, "bound")

		web.Spec.LoadBalancerIP = mine.Address
		w.ensure(web).wrote(on(model.UnbindFloatingIP, allocated), on(model.BindFloatingIP, mine.Address),
			on(model.ReleaseFloatingIP, allocated))
		expect(w, "the address", address(web), mine.Address)

		web.Spec.LoadBalancerIP = ""
		w.ensure(web).wrote()
		w.ensure(annotate(web, annotation.FloatingIP, other.Address)).wrote(model.UnbindFloatingIP,
			model.BindFloatingIP)
		w.delete(web)
		for _, ip := range []neutron.FloatingIP{mine, other} {
			now, _ := w.floatingIP(ip.Address)
			expect(w, "the user's address", now.PortID+now.Description, ip.Description)
			w.check(w.neutron.DeleteFloatingIP(w.t.Context(), ip.ID))
		}
	})
}

func TestAnAddressThatCannotBeHadLeavesTheOldOne(t *testing.T) {
	onFake(t, func(w *world) {
		web, shop := w.service("web"), w.service("shop")
		w.ensure(web)
		w.ensure(shop)
		public := address(web)
		web.Spec.LoadBalancerIP = address(shop)
		w.try(web).wrote().failed("in use")

		unreachable := w.reserveFloatingIP()
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: http.MethodPut, Path: unreachable.ID}, Status: http.StatusBadRequest,
		})
		web.Spec.LoadBalancerIP = unreachable.Address
		w.try(web).failed(unreachable.Address)
		w.try(web).wrote().failed("was put back")
		w.expectFloatingIP(public, "bound")
		expect(w, "the address", address(web), public)
	})
}

func TestAnAddressMovedByHandIsNotTakenBack(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		ip, _ := w.floatingIP(address(web))
		must(w.neutron.UpdateFloatingIP(w.t.Context(), ip.ID, neutron.AnyRevision,
			neutron.FloatingIPChange{PortID: w.ports[0]}))
		w.ensure(web).said("LoadBalancerFloatingIPMoved", ip.Address)
		w.delete(web)
		now, _ := w.floatingIP(ip.Address)
		expect(w, "its port", now.PortID, w.ports[0])
	})
}

func TestFloatingSubnetChoice(t *testing.T) {
	for _, row := range []struct{ pattern, tags, want string }{
		{"edge-*", "", "203.0.113."}, {"~edge-(b|c)", "", "192.0.2."}, {"!{public*,edge-a}", "", "192.0.2."},
		{"", "&fast,cheap", "192.0.2."}, {"edge*", "!cheap", "203.0.113."}, {"nothing", "", ""},
	} {
		t.Run(row.pattern+row.tags, func(t *testing.T) {
			onFake(t, func(w *world) {
				w.cloud.AddSubnet(fakecloud.PublicNetworkID, "edge-a", "203.0.113.0/24", "fast")
				w.cloud.AddSubnet(fakecloud.PublicNetworkID, "edge-b", "192.0.2.0/24", "fast", "cheap")
				web := annotate(w.service("web"), "floating-subnet", row.pattern, "floating-subnet-tags", row.tags)
				if row.want == "" {
					w.try(web).wrote().failed("no IPv4 subnet")
					return
				}
				w.ensure(web).quiet()
				expect(w, address(web)+" in "+row.want, strings.HasPrefix(address(web), row.want), true)
			})
		})
	}
}

func TestAFailedNetworkSearchPublishesNothing(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web")
		heal := w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Path: "^networks"}, Status: http.StatusInternalServerError,
		})
		w.try(web).failed("500").said("LoadBalancerExternalNetworkSearchFailed", "")
		expect(w, "the address", address(web), "")
		heal()
		time.Sleep(time.Minute)
		w.cloud.Edit(func(s *fakecloud.State) { s.Networks.Get(fakecloud.PublicNetworkID).External = false })
		w.ensure(web).said("LoadBalancerForcedInternal", "")
		expect(w, "the address", address(web), w.loadBalancer(web).VIPAddress.String())
	})
}

func TestWhatCannotBeRestrictedIsNotExposed(t *testing.T) {
	restrict := func(service *v1.Service) { service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} }
	for name, arrange := range map[string]func(*world, *v1.Service){
		"ovn without groups": func(w *world, s *v1.Service) { w.config.Provider = "ovn"; restrict(s) },
		"old Octavia":        func(w *world, s *v1.Service) { w.limitOctavia("2.11"); restrict(s) },
		"unknown version": func(w *world, s *v1.Service) {
			w.cloud.Inject(fakecloud.Fault{
				Match: fakecloud.Match{Service: fakecloud.LoadBalancing, Path: "^$"}, Status: http.StatusBadGateway,
			})
			restrict(s)
		},
		"ranges of the other family": func(_ *world, s *v1.Service) {
			s.Spec.LoadBalancerSourceRanges = []string{"2001:db8::/32"}
		},
		"unreadable ranges": func(_ *world, s *v1.Service) {
			annotate(s, annotation.SourceRanges, "192.0.2.0/33")
		},
		"unreadable internal": func(_ *world, s *v1.Service) { annotate(s, annotation.Internal, "ture") },
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(w *world) {
				web := w.service("web")
				arrange(w, web)
				w.try(web).wrote().failed("")
			})
		})
	}
}

func TestOVNLeavesRangesToSecurityGroups(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.Provider = "ovn" })
		web := w.service("web")
		w.ensure(web)
		web.Spec.LoadBalancerSourceRanges, web.Spec.Ports = []string{"192.0.2.0/24"},
			[]v1.ServicePort{tcp(80), tcp(443)}
		w.try(web).wrote(on(model.CloseListener, "TCP:80")).said("LoadBalancerClosed", "manage-security-groups").
			said("LoadBalancerSourceRangesIgnored", "closed")
		expect(w, "the listener is enabled", w.served(web)[0].Enabled, false)
		w.configure(func(c *config.LoadBalancer) { c.ManageSecurityGroups = true })
		w.ensure(web).quiet()
		w.has(web, "80 TCP>TCP 2", "443 TCP>TCP 2")
		expect(w, "the listener is enabled", w.served(web)[0].Enabled, true)
	})
}

func TestDualStack(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		web := makeDualStack(w.service("web", tcp(80), udp(53)))
		w.ensure(web).quiet()
		w.has(web, "53 UDP>UDP 4", "80 TCP>TCP 2")
		public, second, _ := strings.Cut(address(web), " ")
		expect(w, "the second address", second, w.loadBalancer(web).AdditionalVIPs[0].Address.String())

		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		if !w.onZed() {
			web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24", "2001:db8:7::/64"}
			w.ensure(web).quiet().wrote(model.NarrowListener, model.NarrowListener)
			expect(w, "the addresses", address(web), public+" "+second)
			expect(w, "the number of ranges", len(w.served(web)[0].AllowedCIDRs), 2)
			return
		}
		out := w.ensure(web).said("LoadBalancerSingleStack", "source ranges")
		expect(w, "the first step, and the one before the last",
			out.steps[0].Op+out.steps[len(out.steps)-2].Op, model.CloseListener+model.BindFloatingIP)
		expect(w, "the address", address(web), public)
		expect(w, "the ranges", fmt.Sprint(w.served(web)[0].AllowedCIDRs), "[192.0.2.0/24]")
	})
}

func TestDualStackOnOVNPublishesWhatExists(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.Provider = "ovn" })
		web := makeDualStack(w.service("web"))
		out := w.ensure(web).quiet()
		vips := w.loadBalancer(web).VIPs()
		expect(w, "the number of addresses", len(web.Status.LoadBalancer.Ingress), len(vips))
		if w.onZed() {
			out.said("LoadBalancerSingleStack", "IPv6")
		} else {
			w.has(web, "80 TCP>TCP 4")
		}
	})
}

func TestIPv6OnADualStackNetwork(t *testing.T) {
	withEachProvider(t, func(w *world) {
		private := must(w.neutron.GetPort(w.t.Context(), w.ports[0])).NetworkID
		w.configure(func(c *config.LoadBalancer) { c.NetworkID = private })
		web := w.service("web")
		web.Spec.IPFamilies = []v1.IPFamily{v1.IPv6Protocol}
		w.ensure(web).quiet().said("LoadBalancerFloatingIPSkipped", "")
		expect(w, "IPv6", netip.MustParseAddr(address(web)).Is6() && w.served(web)[0].members[0].Address.Is6(), true)
	})
}

func TestMembersUseTheChosenSubnet(t *testing.T) {
	onFake(t, func(w *world) {
		back := w.cloud.AddNetwork(fakecloud.NetworkSpec{Name: "back", CIDRs: []string{"172.16.0.0/24"}})
		server := w.cloud.AddServer(fakecloud.ServerSpec{Name: "two-nics"})
		second := w.cloud.AttachNetwork(server.ID, back.ID)
		w.nodes = nil
		w.addNode(server.ID, server.Address())
		web := w.service("web")
		w.ensure(web)
		w.ensure(annotate(web, "member-subnet-id", back.Subnets[0])).seamless().wrote(model.CreatePool,
			model.SetMembers, model.SwitchPool, model.DeletePool)
		member := w.served(web)[0].members[0]
		expect(w, "the member", member.Address.String()+member.SubnetID, second.FixedIPs[0].IPAddress+back.Subnets[0])
	})
}

func TestOddNodesDisturbNoOther(t *testing.T) {
	onFake(t, func(w *world) {
		hidden := w.cloud.AddNetwork(fakecloud.NetworkSpec{Name: "hidden", CIDRs: []string{"172.16.0.0/24"}})
		server := w.cloud.AddServer(fakecloud.ServerSpec{Name: "hidden", NetworkIDs: []string{hidden.ID}})
		w.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: hidden.Subnets[0]}, Status: http.StatusNotFound})
		w.addNode(server.ID, server.Address())
		w.addNode("5e3c1f0a-0000-4000-8000-000000000001")
		w.addNode("5e3c1f0a-0000-4000-8000-000000000002", w.addressOf(w.nodes[0]).String())
		web := w.service("web")
		w.ensure(web).quiet()
		w.has(web, "80 TCP>TCP 3")
	})
}

func TestVIPPlacement(t *testing.T) {
	onFake(t, func(w *world) {
		subnet := func(name, cidr string) string {
			return w.cloud.AddNetwork(fakecloud.NetworkSpec{Name: name, CIDRs: []string{cidr}}).Subnets[0]
		}
		configured, classed, annotated := subnet("a", "172.16.1.0/24"), subnet("b", "172.16.2.0/24"),
			subnet("c", "172.16.3.0/24")
		w.options.Config.LoadBalancerClasses = map[string]config.LoadBalancerClass{"dmz": {SubnetID: classed}}
		w.configure(func(c *config.LoadBalancer) { c.SubnetID = configured })
		for want, pairs := range map[string][]string{
			configured:                nil,
			classed:                   {"class", "dmz", "subnet-id", annotated},
			annotated:                 {"class", "dmz", "subnet-id", annotated, annotation.Internal, "true"},
			fakecloud.PrivateSubnetID: {"network-id", fakecloud.PrivateNetworkID},
		} {
			service := annotate(w.service("s"+want[:8]), pairs...)
			w.ensure(service).quiet()
			expect(w, fmt.Sprint("the subnet with ", pairs), w.loadBalancer(service).VIPSubnetID, want)
		}
		w.try(annotate(w.service("typo"), "class", "dzm")).wrote().failed("dmz")

		port := must(w.neutron.CreatePort(w.t.Context(), neutron.NewPort{NetworkID: fakecloud.PrivateNetworkID}))
		pinned := annotate(w.service("pinned"), "port-id", port.ID)
		w.ensure(pinned)
		expect(w, "the port", w.loadBalancer(pinned).VIPPortID, port.ID)
	})
}

func TestAnInternalAddressSurvivesARebuild(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		db := annotate(w.service("db"), annotation.Internal, "true")
		w.ensure(db)
		vip := address(db)
		w.byHand(db, func(ctx context.Context) error { return w.octavia.DeleteLoadBalancer(ctx, idOf(db), true) })
		w.ensure(db).quiet()
		expect(w, "the address", address(db), vip)
	})
}

func TestAnAddressKeepsItsQoSPolicy(t *testing.T) {
	inherited(t, func(w *world, named map[string]*v1.Service) {
		edge, reserved := named["edge"], w.reserveFloatingIP()
		w.cloud.Edit(func(s *fakecloud.State) {
			for _, ip := range s.FloatingIPs.All() {
				ip.QoSPolicyID = "limited"
			}
		})
		w.ensure(edge)
		adopted, _ := w.floatingIP(address(edge))
		expect(w, "the adopted address's policy", adopted.QoSPolicyID, "limited")

		edge.Spec.LoadBalancerIP = reserved.Address
		w.ensure(edge)
		w.delete(edge)
		returned, _ := w.floatingIP(reserved.Address)
		expect(w, "the borrowed address's policy", returned.QoSPolicyID, "limited")
	})
}

func TestInternalServicesWorkOnACloudWithoutRouters(t *testing.T) {
	onFake(t, func(w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.WithoutExtensions = []string{"router"} })
		db := annotate(w.service("db"), annotation.Internal, "true")
		w.ensure(db).quiet()
		expect(w, "the address", address(db), w.loadBalancer(db).VIPAddress.String())
		expect(w, "Services that the resync returns", len(w.resync()), 0)
		w.delete(db)
		expect(w, "load balancers left", len(w.loadBalancers()), 0)
	})
}

func TestAStray404IsNotTakenForAnUnboundAddress(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: http.MethodGet, Path: "floatingips"}, Status: http.StatusNotFound,
		})
		w.try(web).wrote().failed("404")
	})
}
