package loadbalancer_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func (w *world) guestOf(owner *v1.Service, name string, ports ...v1.ServicePort) *v1.Service {
	return annotate(w.service(name, ports...), "load-balancer-id", idOf(owner))
}

const consent = "moorline.io:share-with=default"

func (w *world) consent(id string) {
	w.cloud.Edit(func(s *fakecloud.State) {
		s.LoadBalancers.Get(id).Tags = append(s.LoadBalancers.Get(id).Tags, consent)
	})
}

func TestTheLastUserDeletesASharedLoadBalancer(t *testing.T) {
	withEachProvider(t, func(w *world) {
		owner := w.service("owner")
		w.ensure(owner)
		guest, public := w.guestOf(owner, "guest", tcp(8080)), address(owner)
		w.ensure(guest).seamless().quiet()
		w.ensure(owner).wrote()
		expect(w, "the guest's address", address(guest), public)

		w.try(annotate(owner, annotation.Internal, "true")).wrote(model.CloseListener).
			said("LoadBalancerClosed", "internal")
		w.delete(owner)
		w.ensure(guest).wrote()
		w.has(guest, "8080 TCP>TCP 2")
		w.expectFloatingIP(public, "bound")
		w.delete(guest)
		w.expectFloatingIP(public, "released")
		expect(w, "both keep their way back", idOf(guest) != "" && idOf(owner) == idOf(guest), true)
	})
}

func TestTheLastGuestReplacesALostAddress(t *testing.T) {
	onFake(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.MaxSharedLB = 3 })
		owner := w.service("owner")
		w.ensure(owner)
		guest, other := w.guestOf(owner, "guest", tcp(81)), w.guestOf(owner, "other", tcp(82))
		w.ensure(guest)
		w.ensure(other)
		w.delete(owner)
		lost := w.cloud.Snapshot().FloatingIPs.All()[0]
		expect(w, "deleting the address",
			w.cloud.Do(fakecloud.Network, "DELETE", "floatingips/"+lost.ID, nil, nil) == nil, true)
		w.try(guest).wrote().failed("no floating IP")
		w.delete(other)
		w.ensure(guest)
		public := address(guest)
		w.expectFloatingIP(public, "bound")
		w.delete(guest)
		w.expectFloatingIP(public, "released")
	})
}

func TestTheLastGuestReleasesAnInheritedAddressThatWasUnbound(t *testing.T) {
	onFake(t, func(w *world) {
		owner := w.service("owner")
		w.ensure(owner)
		guest, public := w.guestOf(owner, "guest", tcp(81)), address(owner)
		w.ensure(guest)
		w.delete(owner)
		path := "floatingips/" + w.cloud.Snapshot().FloatingIPs.All()[0].ID
		expect(w, "unbinding",
			w.cloud.Do(fakecloud.Network, "PUT", path, `{"floatingip":{"port_id":null}}`, nil) == nil, true)
		w.delete(guest)
		w.expectFloatingIP(public, "released")
	})
}

func TestTheOwnersWishToKeepItsAddressOutlivesIt(t *testing.T) {
	onFake(t, func(w *world) {
		owner := annotate(w.service("owner"), "keep-floatingip", "true")
		w.ensure(owner)
		guest, public := w.guestOf(owner, "guest", tcp(8080)), address(owner)
		w.ensure(guest)
		w.deleteAll()
		w.expectFloatingIP(public, "unbound")
	})
}

func TestAGuestFollowsItsOwnersRebuild(t *testing.T) {
	onFake(t, func(w *world) {
		owner := w.service("owner")
		w.ensure(owner)
		guest, public := annotate(w.service("guest", tcp(81)), "load-balancer-id", strings.ToUpper(idOf(owner))),
			address(owner)
		w.ensure(guest)
		w.byHand(owner, func(ctx context.Context) error { return w.octavia.DeleteLoadBalancer(ctx, idOf(owner), true) })
		w.ensure(owner)
		w.ensure(guest)
		w.has(guest, "80 TCP>TCP 2", "81 TCP>TCP 2")
		expect(w, "the address", address(guest), public)
		w.deleteAll()
	})
}

func TestSharingIsRefused(t *testing.T) {
	onFake(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.SharedLBSameNamespace = true })
		owner := annotate(w.service("owner"), "x-forwarded-for", "true")
		w.ensure(owner)
		w.try(w.guestOf(owner, "same-port", tcp(80))).wrote().failed("TCP:80", "taken")
		w.try(annotate(w.guestOf(owner, "internal", tcp(81)), annotation.Internal, "true")).wrote().failed("internal")
		stranger := w.guestOf(owner, "stranger", tcp(82))
		stranger.Namespace = "other"
		w.try(stranger).wrote().failed("another namespace")
		w.try(annotate(w.service("typo"), "load-balancer-id", "5e3c1f0a-0000-4000-8000-000000000000")).wrote().failed(
			"no load balancer 5e3c1f0a")
		w.ensure(w.guestOf(owner, "second", udp(80)))
		w.try(w.guestOf(owner, "third", tcp(83))).wrote().failed("max-shared-lb")
		for _, service := range w.services[1:] {
			w.delete(service)
		}
		w.has(owner, "80 HTTP>HTTP 2")
	})
}

func TestGuestsComeAndGoAtOnce(t *testing.T) {
	onFake(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.MaxSharedLB = 4 })
		w.cloud.Configure(func(o *fakecloud.Options) { o.Delays = fakecloud.Delays{} })
		owner := w.service("owner")
		w.ensure(owner)
		for i := range int32(6) {
			w.input(w.guestOf(owner, fmt.Sprint("guest", i), tcp(81+i/2)), false)
		}
		w.try(owner).said("LoadBalancerShared", "default/guest0")
		w.has(owner, "80 TCP>TCP 2", "81 TCP>TCP 2", "82 TCP>TCP 2", "83 TCP>TCP 2")
		in, _ := w.input(owner, true)
		for i := range in.Services {
			in.Services[i].Deleting = true
		}
		reconcile := func() loadbalancer.Result { return w.engine.Reconcile(w.t.Context(), in) }
		for result := reconcile(); result.Wait != nil; result = reconcile() {
			result.Wait(w.t.Context())
			in.Trigger = model.Continue
		}
		expect(w, "what is left", len(w.loadBalancers())+w.cloud.Snapshot().FloatingIPs.Len(), 0)
	})
}

func TestAServiceMovesBetweenLoadBalancers(t *testing.T) {
	onFake(t, func(w *world) {
		owner, mover := w.service("owner"), w.service("mover", tcp(81))
		w.ensure(owner)
		w.ensure(mover)
		own := address(mover)
		w.ensure(annotate(mover, "load-balancer-id", idOf(owner)))
		expect(w, "the address", address(mover), address(owner))
		w.expectFloatingIP(own, "released")
		expect(w, "load balancers", len(w.loadBalancers()), 1)

		unannotate(mover, "load-balancer-id")
		w.ensure(mover)
		w.has(owner, "80 TCP>TCP 2")
		w.has(mover, "81 TCP>TCP 2")
		w.deleteAll()
	})
}

func TestAHandMadeLoadBalancerIsOnlyBorrowed(t *testing.T) {
	onFake(t, func(w *world) {
		id := must(w.octavia.CreateLoadBalancer(w.t.Context(),
			octavia.NewLoadBalancer{Name: "by-hand", VIPSubnetID: fakecloud.PrivateSubnetID}))
		web := annotate(w.service("web"), "load-balancer-id", id)
		w.try(web).wrote().failed("--tag " + consent)
		w.consent(id)
		w.try(web).wrote().failed("no floating IP")
		ip := w.cloud.AddFloatingIP("by hand", w.loadBalancer(web).VIPPortID)
		w.ensure(web)
		expect(w, "Services that the resync returns", len(w.resync()), 0)
		w.delete(web)
		lb := w.loadBalancer(web)
		expect(w, "what is left", fmt.Sprint(lb.Name, lb.Tags, lb.Listeners, lb.Pools), "by-hand["+consent+"] [] []")
		w.expectFloatingIP(ip.Address, "bound")
	})
}

func TestTwoClustersOfOneNameDoNotMeet(t *testing.T) {
	onFake(t, func(w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.IgnoreFilters, o.PageSize = true, 1 })
		other := w.neighbour()
		ours, theirs := w.service("web"), other.service("web", tcp(443))
		w.configure(func(c *config.LoadBalancer) { c.ManageSecurityGroups = true })
		other.configure(func(c *config.LoadBalancer) { c.ManageSecurityGroups = true })
		other.ensure(theirs)
		w.consent(idOf(theirs))
		before := other.loadBalancer(theirs)
		w.ensure(ours)

		guest := w.guestOf(theirs, "guest", tcp(81))
		w.ensure(guest)
		w.deleteAll()
		after := other.loadBalancer(theirs)
		expect(w, "their name and tags", after.Name == before.Name &&
			slices.Equal(slices.Sorted(slices.Values(after.Tags)), slices.Sorted(slices.Values(before.Tags))), true)
		other.has(theirs, "443 TCP>TCP 2")
		other.expectFloatingIP(address(theirs), "bound")
	})
}

func TestAnAdministratorsLoginStaysInItsProject(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		other, _ := w.cloud.AddProject("other")
		w.cloud.Edit(func(s *fakecloud.State) { s.LoadBalancers.Get(idOf(web)).ProjectID = other })
		w.cloud.SetAdmin(true)
		web = w.guestOf(web, "guest", tcp(81))
		w.try(web).wrote().failed("no load balancer")
		w.delete(web).wrote()
	})
}

func TestAnotherProjectsLoadBalancerBlocksNoService(t *testing.T) {
	onFake(t, func(w *world) {
		theirs := w.service("web")
		w.ensure(theirs)
		w.check(w.neutron.DeleteFloatingIP(w.t.Context(), w.cloud.Snapshot().FloatingIPs.All()[0].ID))
		w.cloud.Edit(func(s *fakecloud.State) { s.LoadBalancers.Get(idOf(theirs)).ProjectID = "other" })
		w.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: idOf(theirs)}, Status: http.StatusForbidden})
		w.restart()

		// To the Service that it serves, it looks as if the login were for the wrong project.
		w.try(theirs).wrote().failed("403")
		w.tryDelete(theirs).wrote().failed("403")

		guest := w.guestOf(theirs, "guest", tcp(81))
		w.try(guest).wrote().failed("no load balancer")
		w.delete(guest).wrote()

		copied := w.service("web")
		copied.Annotations = maps.Clone(theirs.Annotations)
		w.ensure(copied)
		expect(w, "the copied manifest has the same load balancer", idOf(copied) == idOf(theirs), false)

		w.delete(annotate(copied, "load-balancer-id", idOf(theirs))).wrote(model.ReleaseFloatingIP,
			model.DeleteLoadBalancer)
	})
}

func TestWhatTheOperatorMadeStays(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		got := w.served(web)[0]
		w.byHand(web, func(ctx context.Context) error {
			return w.octavia.CreateListener(ctx,
				octavia.NewListener{Name: "debug", Protocol: octavia.TCP, Port: 22, LoadBalancerID: idOf(web)})
		})
		w.byHand(web, func(ctx context.Context) error {
			return w.octavia.CreateMonitor(ctx, octavia.NewMonitor{
				Name: "mine", Type: "PING", PoolID: got.pool.ID,
				MonitorSettings: octavia.MonitorSettings{Delay: 5, Timeout: 1, MaxRetries: 1},
			})
		})
		drained := got.members[0]
		put(w, web, "lbaas/pools/"+got.pool.ID+"/members/"+drained.ID, "member", map[string]int{"weight": 0})
		put(w, web, "lbaas/listeners/"+got.ID, "listener", map[string]bool{"admin_state_up": false})
		w.ensure(web).wrote()

		w.addNodes(1)
		w.ensure(web).wrote(model.SetMembers)
		expect(w, "the monitor", w.served(web)[1].monitor.Name, "mine")
		w.ensure(annotate(web, "x-forwarded-for", "true"))
		got = w.served(web)[1]
		i := slices.IndexFunc(got.members, func(member octavia.Member) bool {
			return member.Address == drained.Address
		})
		expect(w, "weight and state", fmt.Sprint(got.members[i].Weight, got.Enabled), "0 false")

		lb, ip := w.loadBalancer(web), address(web)
		w.delete(web).said("LoadBalancerKept", "made by hand")
		expect(w, "the listeners left", must(w.octavia.Listeners(w.t.Context(), lb.ID))[0].Name, "debug")
		left, _ := w.floatingIP(ip)
		w.check(w.neutron.DeleteFloatingIP(w.t.Context(), left.ID))
		w.byHand(annotate(web, "load-balancer-id", lb.ID), func(ctx context.Context) error {
			return w.octavia.DeleteLoadBalancer(ctx, lb.ID, true)
		})
	})
}

func TestAnUnknownVersionTakesNoSharedLoadBalancerAway(t *testing.T) {
	onFake(t, func(w *world) {
		owner := w.service("owner")
		w.ensure(owner)
		w.ensure(w.guestOf(owner, "guest", tcp(81)))
		w.restart()
		w.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{
			Service: fakecloud.LoadBalancing, Path: "^$",
		}, Status: http.StatusBadGateway, Times: 3})
		w.tryDelete(owner).wrote().failed("version")
		w.has(owner, "80 TCP>TCP 2", "81 TCP>TCP 2")
	})
}

func TestAGuestTakesAlongAListenerThatItsSpecNoLongerHas(t *testing.T) {
	onFake(t, func(w *world) {
		owner := w.service("owner")
		w.ensure(owner)
		guest := w.guestOf(owner, "guest", tcp(81), tcp(82))
		w.ensure(guest)
		guest.Spec.Ports = []v1.ServicePort{tcp(80)}
		w.delete(guest)
		w.has(owner, "80 TCP>TCP 2")
	})
}
