package loadbalancer_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestDriftIsNoticedAndRepaired(t *testing.T) {
	withEachProvider(t, func(w *world) {
		web := annotate(w.service("web"), "enable-health-monitor", fmt.Sprint(w.config.Provider == "amphora"))
		w.ensure(web)
		public, want := address(web),
			map[string]string{"amphora": "80 TCP>TCP 2 TCP", "ovn": "80 TCP>TCP 2"}[w.config.Provider]
		damage := func(what string, write func(ctx context.Context, got served) error) {
			w.t.Helper()
			// A repair that only wrote members leaves its last read to the next resync.
			w.ensure(web).wrote()
			expect(w, "Services that the resync returns before "+what, len(w.resync()), 0)
			got := w.served(web)[0]
			w.byHand(web, func(ctx context.Context) error { return write(ctx, got) })
			expect(w, "Services that the resync returns after "+what, len(w.resync()), 1)
			w.ensure(web).quiet()
			w.has(web, want)
			expect(w, "the address", address(web), public)
			w.expectFloatingIP(public, "bound")
		}
		damage("an emptied pool",
			func(ctx context.Context, got served) error { return w.octavia.SetMembers(ctx, got.pool.ID, nil) })
		damage("a deleted listener",
			func(ctx context.Context, got served) error { return w.octavia.DeleteListener(ctx, got.ID) })
		damage("a deleted pool",
			func(ctx context.Context, got served) error { return w.octavia.DeletePool(ctx, got.pool.ID) })
		if w.config.Provider == "amphora" {
			damage("a deleted monitor",
				func(ctx context.Context, got served) error { return w.octavia.DeleteMonitor(ctx, got.monitor.ID) })
		}
		damage("an unbound address", func(ctx context.Context, _ served) error {
			ip, _ := w.floatingIP(public)
			_, err := w.neutron.UpdateFloatingIP(ctx, ip.ID, neutron.AnyRevision, neutron.FloatingIPChange{})
			return err
		})
		damage("a deleted load balancer",
			func(ctx context.Context, _ served) error { return w.octavia.DeleteLoadBalancer(ctx, idOf(web), true) })
	})
}

func TestAWriteInTheSameSecondIsNotMissed(t *testing.T) {
	onFake(t, func(w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.Delays = fakecloud.Delays{} })
		web := w.service("web")
		w.ensure(web)
		got := w.served(web)[0]
		w.check(w.octavia.UpdateListener(w.t.Context(), got.ID, octavia.ListenerSettings{PoolID: got.pool.ID}))
		w.ensure(web).wrote()
		w.check(w.octavia.SetMembers(w.t.Context(), got.pool.ID, nil))
		time.Sleep(time.Minute)
		expect(w, "Services that the resync returns", len(w.resync()), 1)
	})
}

func TestTheRotationFindsWhatNoTimestampShows(t *testing.T) {
	onFake(t, func(w *world) {
		web, shop := w.service("web"), w.service("shop")
		w.ensure(web)
		w.ensure(shop)
		w.cloud.Edit(func(s *fakecloud.State) { s.Pools.All()[0].Members = nil })
		time.Sleep(time.Hour)
		expect(w, "the resync", fmt.Sprint(w.resync()), fmt.Sprint([]any{web.UID}))
		w.ensure(web).wrote(model.SetMembers)
		w.ensure(web).wrote()
		expect(w, "the next resync", fmt.Sprint(w.resync()), fmt.Sprint([]any{shop.UID}))
	})
}

func TestAStepThatIsNotAllowedIsHeldWithItsDependents(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web", tcp(80), tcp(443))
		w.ensure(web)
		web.Spec.Ports = web.Spec.Ports[:1]
		w.allow = func(step model.Step) bool { return !step.Destructive }
		out := w.try(web).wrote()
		expect(w, "held and done", fmt.Sprint(len(out.last.Held), out.last.Done()), "2 false")
		w.has(web, "80 TCP>TCP 2", "443 TCP>TCP 2")
	})
}

func TestAChildInErrorIsADifference(t *testing.T) {
	onFake(t, func(w *world) {
		web := annotate(w.service("web"), "enable-health-monitor", "true")
		w.ensure(web)
		w.cloud.Edit(func(s *fakecloud.State) { s.Monitors.All()[0].ProvisioningStatus = "ERROR" })
		w.ensure(web).wrote(model.DeleteMonitor, model.CreateMonitor)
		w.cloud.Edit(func(s *fakecloud.State) { s.Pools.All()[0].Members[0].ProvisioningStatus = "ERROR" })
		w.ensure(web).wrote(model.SetMembers)
		w.cloud.Edit(func(s *fakecloud.State) { s.Listeners.All()[0].ProvisioningStatus = "ERROR" })
		w.ensure(web).wrote(model.UpdateListener)
		w.cloud.Edit(func(s *fakecloud.State) { s.Pools.All()[0].ProvisioningStatus = "ERROR" })
		w.ensure(web).seamless()
		w.has(web, "80 TCP>TCP 2 TCP")
	})
}

func TestAMonitorThatAlwaysFailsIsReportedAndDoesNotHoldUpTheAddress(t *testing.T) {
	onFake(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.Provider, c.CreateMonitor = "ovn", true })
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: http.MethodPost, Path: "healthmonitors"}, EndInError: true,
		})
		web := w.service("web")
		w.try(web).failed("monitor", "growing pauses")
		w.expectFloatingIP(address(web), "bound")
	})
}

func TestAForgottenChildOfOVNIsWrittenAgain(t *testing.T) {
	onFake(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.Provider, c.CreateMonitor = "ovn", true })
		web := w.service("web")
		w.ensure(web)
		w.cloud.Edit(func(s *fakecloud.State) { s.Monitors.All()[0].ProvisioningStatus = "PENDING_CREATE" })
		w.ensure(web).said("LoadBalancerStuck", "pending").wrote(model.DeleteMonitor, model.CreateMonitor)
	})
}

func TestAFailedBuildIsRepeatedWithPauses(t *testing.T) {
	onFake(t, func(w *world) {
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: http.MethodPost, Path: "loadbalancers"}, EndInError: true, Times: 3,
		})
		web, start := w.service("web"), time.Now()
		w.ensure(web).said("LoadBalancerBuildFailed", "")
		expect(w, "load balancers", len(w.loadBalancers()), 1)
		expect(w, "there were pauses", time.Since(start) > 4*30*time.Second+(10+20+40)*time.Second, true)
	})
}

func TestOneThatServedIsReplacedOnlyOnRequest(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		failed, public := idOf(web), address(web)
		w.cloud.SetLoadBalancerStatus(failed, "ERROR")
		w.try(web).wrote().said("LoadBalancerInError", "openstack loadbalancer failover "+failed)

		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: http.MethodPost, Path: "loadbalancers"}, EndInError: true, Times: 1,
		})
		w.ensure(annotate(web, annotation.ReplaceOnError, "true")).
			wrote(model.CreateLoadBalancer, model.DeleteFailedBuild, model.CreateLoadBalancer,
				model.ActivatePool, model.BindFloatingIP, on(model.DeleteLoadBalancer, failed))
		expect(w, "the address", address(web), public)
		w.has(web, "80 TCP>TCP 2")
	})
}

func TestSomeAreNeverReplacedButAlwaysDeleted(t *testing.T) {
	onFake(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.CascadeDelete = false })
		owner, db := w.service("owner"), annotate(w.service("db"), annotation.Internal, "true")
		w.ensure(owner)
		w.ensure(db)
		guest := w.guestOf(owner, "guest", tcp(81))
		w.ensure(guest)
		for service, why := range map[*v1.Service]string{owner: "shared", guest: "not own", db: "no floating IP"} {
			w.cloud.SetLoadBalancerStatus(idOf(service), "ERROR")
			w.try(annotate(service, annotation.ReplaceOnError, "true")).wrote().said("LoadBalancerInError", why)
		}
		w.delete(owner).said("LoadBalancerListenersLeft", "")
		w.gone.Store(string(owner.UID), true)
		w.services = w.services[1:]
		w.deleteAll()
	})
}

func TestTypeChangeAndBack(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		stale := web.DeepCopy()
		w.delete(web)
		expect(w, "annotations left", len(web.Annotations), 0)
		w.ensure(web)
		w.delete(web)
		// A manifest saved earlier, and then one as cloud-provider-openstack leaves it.
		w.ensure(stale)
		w.delete(stale.DeepCopy())
		unannotate(stale, annotation.State)
		w.ensure(stale)
	})
}

func TestALostReplyOrALaggingListMakesNoDuplicate(t *testing.T) {
	onFake(t, func(w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.ListLag = 10 * time.Second })
		time.Sleep(time.Minute)
		w.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{
			Method: http.MethodPost, Path: "loadbalancers",
		}, Disconnect: true, AfterEffect: true, Times: 1})
		web := w.service("web")
		w.try(web)
		w.try(web)
		web.Spec.Ports = append(web.Spec.Ports, tcp(443))
		w.try(web)
		time.Sleep(time.Minute)
		w.ensure(web).wrote()
		expect(w, "creations", w.cloud.Count(fakecloud.Match{Method: http.MethodPost, Path: "loadbalancers|pools$"}), 2)
		w.has(web, "80 TCP>TCP 2", "443 TCP>TCP 2")
	})
}

func TestAMemberUpdateThatTimesOutIsReadAndNotRepeated(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web", tcp(80), tcp(443))
		w.ensure(web)
		w.addNodes(1)
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: http.MethodPut, Path: "members"}, Hang: true, AfterEffect: true, Times: 1,
		})
		w.ensure(web).wrote(on(model.SetMembers, "TCP:443"))
		w.has(web, "80 TCP>TCP 3", "443 TCP>TCP 3")
	})
}

func TestAStuckLoadBalancerIsPolledCheaplyAndReported(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		w.cloud.SetLoadBalancerStatus(idOf(web), "PENDING_UPDATE")
		w.try(web).quiet().failed("PENDING_UPDATE")
		before := w.transport.requests.Load()
		w.try(web).said("LoadBalancerStuck", "")
		expect(w, "fewer than 50 requests in 8 minutes", w.transport.requests.Load()-before < 50, true)
		w.try(annotate(web, annotation.Internal, "true")).wrote(model.UnbindFloatingIP)
	})
}

func (w *world) spent(what string, limit int64, work func()) {
	w.t.Helper()
	before := w.transport.requests.Load()
	work()
	spent := w.transport.requests.Load() - before
	if w.t.Logf("%s: %d requests", what, spent); spent > limit {
		w.t.Errorf("%s took %d requests, want at most %d", what, spent, limit)
	}
}

func TestRequestBudgets(t *testing.T) {
	onFake(t, func(w *world) {
		w.addNodes(18)
		w.configure(func(c *config.LoadBalancer) { c.ManageSecurityGroups, c.CreateMonitor = true, true })
		var all sync.WaitGroup
		start := time.Now()
		for i := range 10 {
			service := w.service(fmt.Sprint("web", i), tcp(80), tcp(443))
			all.Go(func() { w.try(service).quiet() })
		}
		all.Wait()
		expect(w, "all have an address",
			slices.ContainsFunc(w.services, func(s *v1.Service) bool { return address(s) == "" }), false)
		expect(w, "that took under 45 s", time.Since(start) < 45*time.Second, true)

		writes := w.transport.writes.Load()
		idle := func() { expect(w, "Services that the resync returns", len(w.resync()), 0) }
		w.spent("a resync", 5, idle)
		w.restart()
		w.spent("a restart", 10, idle)
		w.spent("the resync after it", 5, idle)
		w.nodes[0].Labels["unrelated"], w.version, w.ready = "true", w.version+1, sets.New("node-0001")
		w.spent("a resync after changes that matter to no Service", 5, idle)
		expect(w, "writes", w.transport.writes.Load(), writes)
	})
}

func TestAnEditReadsEachPoolAFewTimes(t *testing.T) {
	onFake(t, func(w *world) {
		var ports []v1.ServicePort
		for port := range int32(20) {
			ports = append(ports, tcp(port+1))
		}
		web := w.service("web", ports...)
		w.ensure(web)
		w.addNodes(1)
		w.cloud.ResetRequests()
		w.try(web)
		reads := slices.DeleteFunc(w.cloud.Requests(), func(r fakecloud.Request) bool {
			return r.IsWrite() || !strings.HasSuffix(r.Path, "members")
		})
		expect(w, fmt.Sprint(len(reads), " member lists are at most four for each pool"),
			len(reads) <= 4*len(ports), true)
	})
}
