package balancers

import (
	"net/http"
	"testing"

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
