package balancers

import (
	"net/http"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// Lines of [LoadBalancer].
const (
	serviceGroups = "manage-security-groups=true\n"
	nodeGroup     = "manage-node-security-group=true\nnode-security-group=" + fakecloud.DefaultGroupID + "\n"
	ovn           = "lb-provider=ovn\n"
)

const everyone = "0.0.0.0/0"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// addHandmade makes a public load balancer that is nobody's in the cluster, with a listener on port 22.
func addHandmade(t *testing.T, cloud *fakecloud.Cloud, tags ...string) fakecloud.LoadBalancer {
	t.Helper()
	var reply struct{ LoadBalancer fakecloud.LoadBalancer }
	must(t, cloud.Do(fakecloud.LoadBalancing, http.MethodPost, "lbaas/loadbalancers", map[string]any{
		"loadbalancer": map[string]any{
			"name": "handmade", "tags": append(tags, "theirs"), "vip_subnet_id": fakecloud.PrivateSubnetID,
			"listeners": []map[string]any{{"protocol": "TCP", "protocol_port": 22}},
		},
	}, &reply))
	cloud.Settle()
	lb := *cloud.Snapshot().LoadBalancers.Get(reply.LoadBalancer.ID)
	cloud.AddFloatingIP("handmade", lb.VIPPortID)
	return lb
}

func floatingIP(c *lbtest.Cluster, address string) *fakecloud.FloatingIP {
	return c.Cloud.Snapshot().FloatingIPs.Find(func(ip *fakecloud.FloatingIP) bool { return ip.Address == address })
}

func expectNoWrites(t *testing.T, c *lbtest.Cluster) {
	t.Helper()
	if writes := c.Cloud.Writes(); len(writes) > 0 {
		t.Errorf("%d writes, of which the first is %s", len(writes), writes[0])
	}
}

// whileChecking calls check after each write that takes effect during work.
func whileChecking(c *lbtest.Cluster, check, work func()) {
	defer c.Cloud.OnWrite(func(fakecloud.Request) { check() })()
	work()
}

// afterEachWrite plays a scenario once for each write of the edit that it passes to crash, with a crash
// after that write.
func afterEachWrite(
	t *testing.T, options fakecloud.Options, settings string, scenario func(*testing.T, *lbtest.Cluster, func(func())),
) {
	t.Helper()
	options.Delays.LoadBalancerBuild = 10 * time.Second
	for write, again := 1, true; again && !t.Failed(); write++ {
		lbtest.Run(t, options, settings, func(t *testing.T, c *lbtest.Cluster) {
			scenario(t, c, func(edit func()) {
				again = c.CrashAfterWrite(write, edit)
				c.Settle()
			})
			if t.Failed() {
				t.Logf("the crash came after write %d", write)
			}
		})
	}
}

func expectBalancers(t *testing.T, c *lbtest.Cluster, want int) []*fakecloud.LoadBalancer {
	t.Helper()
	all := c.Cloud.Snapshot().LoadBalancers.All()
	if len(all) != want {
		t.Fatalf("there are %d load balancers, want %d", len(all), want)
	}
	return all
}

func expectAddress(t *testing.T, c *lbtest.Cluster, address string, names ...string) {
	t.Helper()
	for _, name := range names {
		if got := c.Address(name); got != address {
			t.Errorf("%s has the address %q, want %q", name, got, address)
		}
	}
}

func expectNoWarnings(t *testing.T, c *lbtest.Cluster, names ...string) {
	t.Helper()
	for _, name := range names {
		if warnings := c.Warnings(name); len(warnings) > 0 {
			t.Errorf("%s has Warnings: %v", name, warnings)
		}
	}
}

// deleteAll deletes the Services, and expects that to leave nothing.
func deleteAll(t *testing.T, c *lbtest.Cluster, names ...string) {
	t.Helper()
	for _, name := range names {
		c.Delete(name)
	}
	c.Settle()
	if left := leftovers(c.Cloud.Snapshot()); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

// whileServing fails the test if any write during work leaves one of the ports without a member.
func whileServing(t *testing.T, c *lbtest.Cluster, address string, ports []int32, work func()) {
	t.Helper()
	whileChecking(c, func() {
		for _, port := range ports {
			if len(c.Reached(lbtest.Client(), address, port)) == 0 && !t.Failed() {
				t.Errorf("at %s a write cut port %d off", time.Now().Format(time.TimeOnly), port)
			}
		}
	}, work)
}
