package bench

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const (
	foreignServers = 5000
	joiningNodes   = 100
	idleMinutes    = 2
	// stuckServices is more than a controller is likely to have workers.
	stuckServices = 25
)

type size struct{ nodes, services int }

func (s size) String() string { return fmt.Sprintf("%dx%d", s.nodes, s.services) }

// ownPages is one reading of the cluster's own resources at 100 to a request: the ports and
// floating IPs of Nodes, and the load balancers and floating IPs of Services.
func (s size) ownPages() int {
	pages := func(items int) int { return (items + 99) / 100 }
	return 2*pages(s.nodes) + 2*pages(s.services)
}

// BenchmarkScale runs on the fake, in a project that is mostly other people's servers. Each
// size is named Nodes x Services.
func BenchmarkScale(b *testing.B) {
	if framework.RealCloudAsked() {
		b.Skip("this needs thousands of servers, so it runs only on the fake")
	}
	small, large := size{100, 50}, size{1000, 500}
	moreNodes, moreServices := size{large.nodes, small.services}, size{small.nodes, large.services}
	cpu := map[size]float64{}
	for _, s := range []size{small, moreNodes, moreServices, large} {
		b.Run(s.String(), func(b *testing.B) {
			r := newRun(b, fakecloud.Options{PrivateCIDR: "10.0.0.0/16"})
			manager := r.initialise(s.nodes)
			r.build(s.services, 1)
			r.idle(s, manager)
			cpu[s] = r.cpuSeconds(manager)
			report(b, "CPU seconds until now", cpu[s], "")
			if s == small || s == large {
				r.join()
				r.stick()
			}
			budget(b, "peak memory, MiB", r.peakMiB(manager), 300)
			if (s == moreNodes || s == moreServices) && cpu[small] > 0 {
				budget(b, "CPU time as a multiple of "+small.String(), cpu[s]/cpu[small], 12)
			}
		})
	}
}

func (r run) addServers(prefix string, count int) []nova.Server {
	servers := make([]nova.Server, count)
	for i := range servers {
		server := r.Fake.AddServer(fakecloud.ServerSpec{Name: fmt.Sprint(prefix, "-", i)})
		servers[i] = nova.Server{ID: server.ID, Name: server.Name}
	}
	return servers
}

func (r run) initialise(nodes int) (manager *framework.Program) {
	r.addServers("foreign", foreignServers)
	r.Fake.Edit(func(state *fakecloud.State) {
		yesterday := time.Now().Add(-24 * time.Hour).UTC().Format(time.RFC3339)
		for _, server := range state.Servers.All() {
			server.Created, server.Updated = yesterday, yesterday
		}
	})
	r.RegisterNodes(r.addServers("node", nodes)...)

	var start time.Time
	requests := r.during(func() {
		// With a status period of one minute, every idle minute is the busiest kind.
		manager = r.StartManager(framework.Launch{
			Config: r.loadBalancerSection("create-monitor = true"),
			Args:   []string{"--v=2", "--node-status-update-frequency=60s"},
		})
		start = time.Now()
		r.AwaitNodes()
	})
	r.reportRequests("requests to initialise the Nodes", requests, time.Since(start))
	return manager
}

// frameworkLog matches the lines of k8s.io/cloud-provider and client-go that a timer causes.
var frameworkLog = regexp.MustCompile(`(?m)^.* (node_controller|reflector|leaderelection)\.go:\d+\] .*\n`)

func (r run) idle(s size, manager *framework.Program) {
	// A controller may look once more at what it has just built.
	time.Sleep(75 * time.Second)
	logged, cpu := len(manager.Log()), r.cpuSeconds(manager)
	// Periodic checks have jitter, so one minute alone may miss them.
	var busiest []cloudproxy.Request
	all := r.during(func() {
		for range idleMinutes {
			if minute := r.during(func() { time.Sleep(time.Minute) }); len(minute) > len(busiest) {
				busiest = minute
			}
		}
	})
	r.requestBudget("requests in the busiest idle minute", busiest, 20+s.ownPages())
	r.requestBudget("writes while idle", writesAmong(all), 0)
	report(r.b, "CPU seconds in an idle minute", (r.cpuSeconds(manager)-cpu)/idleMinutes, "")
	own := frameworkLog.ReplaceAllString(manager.Log()[logged:], "")
	budget(r.b, "own log lines while idle", float64(strings.Count(own, "\n")), 0)
	if own != "" {
		r.b.Logf("%.1000s", own)
	}
}

var membersPath = regexp.MustCompile(`/pools/([^/]+)/members`)

func (r run) join() {
	start := time.Now()
	requests := r.during(func() {
		pace := time.NewTicker(time.Minute / (joiningNodes + 1))
		defer pace.Stop()
		for _, server := range r.addServers("joining", joiningNodes) {
			<-pace.C
			r.RegisterNodes(server)
		}
		r.awaitMembers(len(r.AwaitNodes()))
		r.awaitQuiet(r.Proxy.Writes)
	})
	updates := map[string]int{}
	for _, request := range writesAmong(requests) {
		if pool := membersPath.FindStringSubmatch(request.Path); pool != nil {
			updates[pool[1]]++
		}
	}
	if len(updates) == 0 {
		r.b.Fatal("the pools grew, but no member update was recognised")
	}
	budget(r.b, "most member updates of a pool as 100 Nodes join",
		float64(slices.Max(slices.Collect(maps.Values(updates)))), 5)
	r.reportRequests("requests meanwhile", requests, time.Since(start)-quietPeriod)
}

func (r run) awaitMembers(want int) {
	r.await("every pool has every Node", func() (err error) {
		r.Fake.Edit(func(state *fakecloud.State) {
			if pool := state.Pools.Find(func(p *fakecloud.Pool) bool { return len(p.Members) != want }); pool != nil {
				err = fmt.Errorf("one has %d members", len(pool.Members))
			}
		})
		return err
	})
}

// stick times a new Service twice, the second time behind edits that can never finish.
func (r run) stick() {
	timeNewService := func(name string) float64 {
		start := time.Now()
		r.createServices(name, 1, 1)
		r.awaitAddresses()
		took := time.Since(start).Seconds()
		r.awaitQuiet(r.Proxy.Writes)
		return took
	}
	services := r.services()[:stuckServices]
	// Both are to meet an idle controller, and it reads back what it wrote for the joining Nodes.
	r.awaitQuiet(r.Proxy.Requests)
	unhindered := timeNewService("unhindered")
	for _, service := range services {
		r.Fake.SetLoadBalancerStatus(service.Annotations["loadbalancer.openstack.org/load-balancer-id"],
			"PENDING_UPDATE")
		_, err := r.Client.CoreV1().Services(r.Namespace).Patch(r.b.Context(), service.Name,
			types.StrategicMergePatchType,
			[]byte(`{"spec":{"ports":[{"name":"added","port":443}]}}`), metav1.PatchOptions{})
		r.must(err)
	}
	time.Sleep(5 * time.Second) // By now the controller has met them all.
	report(r.b, "seconds for a new Service", unhindered, "")
	// The allowance is for where in their cycles the controller's polling and ours happen to be.
	budget(r.b, "seconds more behind 25 stuck load balancers", max(0, timeNewService("behind")-unhindered), 5)
}
