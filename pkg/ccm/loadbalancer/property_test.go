package loadbalancer_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const (
	defaultSeeds = 10
	editsPerSeed = 10
)

// TestRandomEdits shows that, whatever the Services, edits and node changes, a reconcile cut after
// any write is finished by the next, a second one writes nothing, the address stays unless the
// edit was about it, and a neighbour's resources are untouched. MOORLINE_SEEDS runs more seeds.
func TestRandomEdits(t *testing.T) {
	seeds, _ := strconv.Atoi(os.Getenv("MOORLINE_SEEDS"))
	for seed := range cmp.Or(seeds, defaultSeeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			onFake(t, func(w *world) { (&randomRun{world: w, dice: rand.New(rand.NewPCG(uint64(seed), 0))}).run() })
		})
	}
}

type randomRun struct {
	*world
	dice        *rand.Rand
	certificate string
}

func (r *randomRun) coin() bool { return r.dice.IntN(2) == 0 }

func pick[T any](r *randomRun, choices ...T) T { return choices[r.dice.IntN(len(choices))] }

func (r *randomRun) run() {
	r.cloud.Configure(func(o *fakecloud.Options) {
		o.IgnoreFilters, o.CompleteGraphs, o.Delays = r.coin(), r.coin(), fakecloud.Delays{}
	})
	r.configure(func(c *config.LoadBalancer) {
		c.Provider, c.CreateMonitor, c.CascadeDelete = pick(r, "amphora", "amphora", "ovn"), r.coin(), r.coin()
		c.ManageSecurityGroups, c.ProviderRequiresSerialAPICalls = c.Provider == "ovn" || r.coin(), r.dice.IntN(5) == 0
		if c.Provider == "ovn" {
			r.limitOctavia("2.27") // An earlier one lets no guest in beside a monitor.
		}
	})
	r.certificate = r.cloud.AddCertificateContainer("site")
	neighbour := r.neighbour()
	theirs := neighbour.service("web")
	neighbour.ensure(theirs)
	before := neighbour.dump(theirs)

	web := r.service("web")
	r.reach(web)
	other := r.service("other", tcp(8080))
	if r.coin() {
		annotate(other, "load-balancer-id", idOf(web))
	}
	r.reach(other)
	for range editsPerSeed {
		r.step(pick(r, web, web, other), idOf(web) == idOf(other))
	}
	r.dice.Shuffle(len(r.services), func(i, j int) { r.services[i], r.services[j] = r.services[j], r.services[i] })
	for _, service := range r.services {
		r.crashing(service, true)
		r.forget(service)
	}
	r.ports = nil
	r.deleteAll()
	expect(r.world, "what the neighbour has", neighbour.dump(theirs), before)
}

func (w *world) dump(service *v1.Service) string {
	ip, _ := w.floatingIP(address(service))
	s := w.cloud.Snapshot()
	lb := s.LoadBalancers.Get(idOf(service))
	pool := s.Pools.Get(lb.Pools[0].ID)
	return string(must(json.Marshal([]any{lb, s.Listeners.Get(lb.Listeners[0].ID), pool, pool.Members, ip})))
}

func (r *randomRun) step(service *v1.Service, shared bool) {
	published := address(service)
	moves := !shared && r.dice.IntN(5) == 0
	switch {
	case moves:
		r.editAddress(service)
	case r.dice.IntN(4) == 0:
		r.damage(service, shared)
	default:
		r.edit(service)
	}
	r.t.Logf("%s: %v %v %v",
		service.Name, service.Annotations, service.Spec.Ports, service.Spec.LoadBalancerSourceRanges)
	for _, each := range r.services {
		r.reach(each)
	}
	if !moves {
		expect(r.world, "the address", address(service), published)
	}
}

// crashing reconciles until it is done, killing the controller after some of its writes.
func (r *randomRun) crashing(service *v1.Service, deleting bool) {
	for range 100 {
		ctx, kill := context.WithCancel(r.t.Context())
		var writesLeft atomic.Int64
		writesLeft.Store(1 + r.dice.Int64N(5))
		remove := r.cloud.OnWrite(func(fakecloud.Request) {
			if writesLeft.Add(-1) == 0 {
				kill()
			}
		})
		out := r.drive(ctx, service, deleting, model.Refresh)
		remove()
		killed := ctx.Err() != nil
		kill()
		if !killed {
			r.check(out.err)
			return
		}
		r.restart()
	}
	r.t.Fatalf("%s makes no progress", service.Name)
}

func (r *randomRun) reach(service *v1.Service) {
	r.crashing(service, false)
	r.ensure(service).wrote()
	r.matches(service)
}

func (r *randomRun) edit(service *v1.Service) {
	spec, proxies := &service.Spec, r.config.Provider != "ovn"
	base := int32(len(service.Name)) * 100
	switch r.dice.IntN(8) {
	case 0, 1:
		all := []v1.ServicePort{tcp(base), udp(base), tcp(base + 1), tcp(base + 2)}
		r.dice.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		spec.Ports = all[:1+r.dice.IntN(3)]
		spec.Ports[0].NodePort += pick[int32](r, 0, 10)
	case 2:
		r.addNodes(1)
		if r.coin() {
			r.dropNode()
		}
	case 3:
		spec.LoadBalancerSourceRanges = pick(r, nil, []string{"192.0.2.0/24"},
			[]string{"192.0.2.0/25", "203.0.113.0/24"})
	case 4:
		spec.SessionAffinity = pick(r, v1.ServiceAffinityNone, v1.ServiceAffinityClientIP)
		annotate(service, "enable-health-monitor", fmt.Sprint(r.coin()), "moorline.io/tags", pick(r, "", "a", "a,b"))
	case 5:
		if spec.ExternalTrafficPolicy, spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyCluster, 0; r.coin() {
			makeLocal(service)
		}
	default:
		if unannotate(service, "proxy-protocol", "x-forwarded-for", "default-tls-container-ref"); proxies {
			annotate(service, pick(r, nil, []string{"proxy-protocol", "v1"}, []string{"proxy-protocol", "v2"},
				[]string{"x-forwarded-for", "true"}, []string{"default-tls-container-ref", r.certificate})...)
		}
	}
}

func (r *randomRun) editAddress(service *v1.Service) {
	if r.coin() {
		annotate(service, annotation.Internal, fmt.Sprint(r.coin()))
	} else {
		annotate(service, annotation.FloatingIP, r.reserveFloatingIP().Address)
	}
}

func (r *randomRun) damage(service *v1.Service, shared bool) {
	ctx, victim := r.t.Context(), pick(r, r.served(service)...)
	ip, public := r.floatingIP(address(service))
	switch choice := r.dice.IntN(5); {
	case choice == 0:
		r.check(r.octavia.DeleteListener(ctx, victim.ID))
	case choice == 1:
		r.check(r.octavia.DeletePool(ctx, victim.pool.ID))
	case choice == 2 && public:
		must(r.neutron.UpdateFloatingIP(ctx, ip.ID, neutron.AnyRevision, neutron.FloatingIPChange{}))
	case choice == 3 && !shared:
		r.check(r.octavia.DeleteLoadBalancer(ctx, idOf(service), true))
	default:
		r.check(r.octavia.SetMembers(ctx, victim.pool.ID, nil))
	}
	time.Sleep(time.Second)
}

// matches compares the cloud with the Service, by rules written apart from the product's.
func (r *randomRun) matches(service *v1.Service) {
	r.t.Helper()
	var got, want []string
	all := r.served(service)
	for _, one := range all {
		if slices.Contains(one.Tags, r.nameOf(service)) {
			var members []string
			for _, member := range one.members {
				members = append(members, fmt.Sprint(member.Address, ":", member.Port))
			}
			slices.Sort(members)
			ranges := slices.Sorted(slices.Values(one.AllowedCIDRs))
			got = append(got, fmt.Sprint(one.Port, " ",
				one.Protocol, ">", one.pool.Protocol, members, ranges, one.pool.Persistence.Type != ""))
		}
	}
	for _, port := range service.Spec.Ports {
		want = append(want, r.expected(service, port))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		r.t.Fatalf("%s has\n%s\nwant\n%s", service.Name, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	_, public := r.floatingIP(address(service))
	expect(r.world, "being public", public, service.Annotations[annotation.Internal] != "true")
}

func (r *randomRun) expected(service *v1.Service, port v1.ServicePort) string {
	listener, pool := string(port.Protocol), string(port.Protocol)
	switch asks := func(key string) string { return service.Annotations[fullKey(key)] }; {
	case port.Protocol != v1.ProtocolTCP:
	case asks("proxy-protocol") != "":
		pool = map[string]string{"v1": "PROXY", "v2": "PROXYV2"}[asks("proxy-protocol")]
	case asks("x-forwarded-for") != "":
		listener, pool = "HTTP", "HTTP"
	case asks("default-tls-container-ref") != "":
		listener, pool = "TERMINATED_HTTPS", "HTTP"
	}
	var members []string
	for _, node := range r.nodes {
		members = append(members, fmt.Sprint(r.addressOf(node), ":", port.NodePort))
	}
	slices.Sort(members)
	ranges := service.Spec.LoadBalancerSourceRanges
	if r.config.Provider == "ovn" {
		ranges = nil
	}
	return fmt.Sprint(port.Port, " ",
		listener, ">", pool, members, ranges, service.Spec.SessionAffinity == v1.ServiceAffinityClientIP)
}

// crashAfter reconciles the Service and restarts. It reports whether that many writes cut the work short.
func (w *world) crashAfter(writes int, service *v1.Service) bool {
	ctx, kill := context.WithCancel(w.t.Context())
	defer kill()
	defer w.restart()
	var count atomic.Int64
	defer w.cloud.OnWrite(func(fakecloud.Request) {
		if count.Add(1) == int64(writes) {
			kill()
		}
	})()
	if out := w.drive(ctx, service, false, model.Refresh).quiet(); ctx.Err() == nil {
		w.check(out.err)
	}
	return ctx.Err() != nil
}

// TestAdoptionSurvivesACrashAfterEachWrite covers the one path that random edits never take.
func TestAdoptionSurvivesACrashAfterEachWrite(t *testing.T) {
	inherited(t, func(w *world, _ map[string]*v1.Service) {
		before := w.inventory()
		for _, service := range w.services {
			for crashed := true; crashed; {
				crashed = w.crashAfter(1, service)
			}
		}
		w.onlyMarks()
		expect(w, "the inventory", w.inventory(), before)
		w.deleteAll()
		expect(w, "the inventory", w.inventory(), "0 0 0 0 0 1")
	})
}
