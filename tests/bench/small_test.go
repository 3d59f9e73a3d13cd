package bench

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// The tests in this file hold the Service controller to the budgets at a small size, in this
// process and in virtual time. Those for Nodes and routes are beside their packages.

// nodeSideRequests is what a budget must leave for Nodes: Nova's version and servers, and
// their ports and floating IPs.
const nodeSideRequests = 4

// inProcess plays on settled Services with two ports each, security groups and monitors.
func inProcess(t *testing.T, s size, play func(*testing.T, *lbtest.Cluster)) {
	t.Helper()
	lbtest.Run(t, fakecloud.Options{Latency: latency}, withGroupsAndMonitors, func(t *testing.T, c *lbtest.Cluster) {
		for i := len(c.Nodes()); i < s.nodes; i++ {
			c.AddNode(fmt.Sprint("worker-", i))
		}
		for i := range s.services {
			c.Create(c.NewService(fmt.Sprint("web-", i), 80, 81))
		}
		c.Wait(5 * time.Minute)
		wantFullPools(t, c, 2*s.services)
		c.Cloud.ResetRequests()
		play(t, c)
	})
}

func wantFullPools(t *testing.T, c *lbtest.Cluster, pools int) {
	t.Helper()
	full, nodes := 0, len(c.Nodes())
	c.Cloud.Edit(func(state *fakecloud.State) {
		full = len(state.Pools.Where(func(pool *fakecloud.Pool) bool { return len(pool.Members) == nodes }))
	})
	if full != pools {
		t.Fatalf("%d pools hold all %d Nodes, want %d", full, nodes, pools)
	}
}

func wantReadsAtMost(t *testing.T, c *lbtest.Cluster, limit int) {
	t.Helper()
	if requests := c.Cloud.Requests(); len(requests) == 0 || len(requests) > limit || len(c.Cloud.Writes()) > 0 {
		t.Errorf("%d requests, want between 1 and %d and no write: %.70q", len(requests), limit, requests)
	}
	c.Cloud.ResetRequests()
}

func TestRestartBudget(t *testing.T) {
	inProcess(t, size{nodes: 20, services: 10}, func(t *testing.T, c *lbtest.Cluster) {
		c.Start()
		time.Sleep(50 * time.Second)
		wantReadsAtMost(t, c, 15-nodeSideRequests)
	})
}

func TestIdleBudget(t *testing.T) {
	s := size{nodes: 10, services: 30}
	inProcess(t, s, func(t *testing.T, c *lbtest.Cluster) {
		for range 20 {
			time.Sleep(time.Minute)
			if len(c.Cloud.Requests()) > 0 { // The interval has jitter, so a minute may hold no drift check.
				wantReadsAtMost(t, c, 20+s.ownPages()-nodeSideRequests)
			}
		}
	})
}

func TestJoiningBudget(t *testing.T) {
	inProcess(t, size{nodes: 3, services: 2}, func(t *testing.T, c *lbtest.Cluster) {
		for i := range joiningNodes {
			c.AddNode(fmt.Sprint("joining-", i))
			time.Sleep(time.Minute / joiningNodes)
		}
		time.Sleep(2 * time.Minute)
		wantFullPools(t, c, 4)
		for _, pool := range c.Cloud.Snapshot().Pools.All() {
			if updates := c.Cloud.Count(fakecloud.Match{Path: pool.ID + "/members", Writes: true}); updates == 0 ||
				updates > 5 {
				t.Errorf("%d member updates of one pool, want 1 to 5", updates)
			}
		}
	})
}

func TestServicesThatGoTogetherShareTheirPortWrites(t *testing.T) {
	s := size{nodes: 5, services: 6}
	inProcess(t, s, func(t *testing.T, c *lbtest.Cluster) {
		c.Cloud.Configure(func(o *fakecloud.Options) { o.Delays.LoadBalancerChange = 5 * time.Second })
		for i := range s.services {
			c.Delete(fmt.Sprint("web-", i))
			c.Wait(3 * time.Second)
		}
		c.Settle()
		if writes := c.Cloud.Count(fakecloud.Match{Path: "^ports/", Writes: true}); writes != s.nodes {
			t.Errorf("%d writes to the ports of %d Nodes", writes, s.nodes)
		}
	})
}

// projectLock lets one create of a load balancer in at a time, and takes 8 seconds over it, as a
// busy Octavia does.
type projectLock struct {
	http.RoundTripper
	held chan struct{}
}

func (l projectLock) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/loadbalancers") {
		l.held <- struct{}{}
		time.Sleep(8 * time.Second)
		<-l.held
	}
	return l.RoundTripper.RoundTrip(request)
}

func TestManyCreatesDoNotTimeOutBehindEachOther(t *testing.T) {
	const services = 15
	inProcess(t, size{nodes: 2}, func(t *testing.T, c *lbtest.Cluster) {
		c.Transport = projectLock{c.Cloud, make(chan struct{}, 1)}
		c.Start()
		for i := range services {
			c.Create(c.NewService(fmt.Sprint("web-", i), 80))
		}
		c.Wait(services*8*time.Second + 20*time.Second)
		for i := range services {
			if name := fmt.Sprint("web-", i); c.Address(name) == "" || len(c.Warnings(name)) > 0 {
				t.Errorf("%s has the address %q and the Warnings %v", name, c.Address(name), c.Warnings(name))
			}
		}
	})
}

func TestNormalEventsCostNothingAtARestart(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, nodeGroup, func(t *testing.T, c *lbtest.Cluster) {
		c.Serve(c.NewService("web", 80))
		skipped := func(e lbtest.Event) bool { return e.Reason == "VIPSecurityGroupSkipped" }
		if !slices.ContainsFunc(c.Events("web"), skipped) {
			t.Fatal("the Service has no lasting notice")
		}
		c.Cloud.ResetRequests()
		c.Start()
		c.Wait(50 * time.Second)
		if reads := c.Cloud.Count(fakecloud.Match{Path: "^lbaas/(listeners|pools)"}); reads > 0 {
			t.Errorf("%d reads of the load balancer's children", reads)
		}
	})
}
