package balancers

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const (
	drainTimeout = "moorline.io/drain-timeout"
	absent       = -1
)

func exclude(c *lbtest.Cluster, name string, excluded bool) {
	c.EditNode(name, func(node *v1.Node) { node.Labels[v1.LabelNodeExcludeBalancers] = fmt.Sprint(excluded) })
}

// expectWeight checks the member in every pool.
func expectWeight(t *testing.T, c *lbtest.Cluster, name string, want int) {
	t.Helper()
	for _, pool := range c.Cloud.Snapshot().Pools.All() {
		got := absent
		for _, member := range pool.Members {
			if strings.Contains(member.Name, name) {
				got = member.Weight
			}
		}
		if got != want {
			t.Errorf("%s has weight %d in %s, want %d", name, got, pool.Name, want)
		}
	}
}

func groupsOf(c *lbtest.Cluster, node string) int {
	state := c.Cloud.Snapshot()
	server := state.Servers.Find(func(s *fakecloud.Server) bool { return s.Name == node })
	return len(state.Ports.Find(func(p *fakecloud.Port) bool { return p.DeviceID == server.ID }).SecurityGroups)
}

func TestMemberDrainsForItsTimeAcrossRestarts(t *testing.T) {
	for _, settings := range []string{"", "provider-requires-serial-api-calls=true\n"} {
		served(t, serviceGroups+settings, func(t *testing.T, c *lbtest.Cluster, address string) {
			c.Annotate("web", drainTimeout, "10m")
			c.Settle()
			groups := groupsOf(c, "node-2")
			exclude(c, "node-2", true)
			// The limit has had its say when the drain began.
			c.Wait(time.Minute)
			c.Policy.DeletionLimit = 0
			for range 9 {
				c.Start()
				c.Wait(time.Minute)
				expectWeight(t, c, "node-2", 0)
				c.ExpectReached(lbtest.Client(), address, 80, "node-1")
				if groupsOf(c, "node-2") != groups {
					t.Fatal("the Node lost its security group while it had connections")
				}
			}
			c.Wait(30 * time.Second)
			expectWeight(t, c, "node-2", absent)
			if groupsOf(c, "node-2") != groups-1 || len(c.Warnings("web")) > 0 {
				t.Errorf("the Node has %d of its %d groups; Warnings: %v",
					groupsOf(c, "node-2"), groups, c.Warnings("web"))
			}
		})
	}
}

func TestOnlyALivingServerDrains(t *testing.T) {
	served(t, "", func(t *testing.T, c *lbtest.Cluster, _ string) {
		c.AddNode("node-3")
		c.Settle()
		c.RemoveNode("node-3")
		c.Must(c.Kube.CoreV1().Nodes().Delete(t.Context(), "node-2", metav1.DeleteOptions{}))
		c.Wait(20 * time.Second)
		expectWeight(t, c, "node-3", absent)
		expectWeight(t, c, "node-2", 0)
		c.Wait(20 * time.Second)
		expectWeight(t, c, "node-2", absent)
	})
}

func TestMemberThatReturnsGetsTheOperatorsWeight(t *testing.T) {
	for _, weight := range []int{0, 7} {
		served(t, "drain-timeout=10m", func(t *testing.T, c *lbtest.Cluster, _ string) {
			for _, pool := range c.Cloud.Snapshot().Pools.All() {
				for _, member := range pool.Members {
					c.Must(c.Cloud.Do(fakecloud.LoadBalancing, http.MethodPut,
						"lbaas/pools/"+pool.ID+"/members/"+
							member.ID, fmt.Sprintf(`{"member":{"weight":%d}}`, weight), nil))
					c.Cloud.Settle()
				}
			}
			exclude(c, "node-2", true)
			c.Settle()
			expectWeight(t, c, "node-2", 0)
			exclude(c, "node-2", false)
			c.Wait(20 * time.Minute)
			expectWeight(t, c, "node-1", weight)
			expectWeight(t, c, "node-2", weight)
		})
	}
}

func taint(c *lbtest.Cluster, name string, taints ...v1.Taint) {
	c.EditNode(name, func(node *v1.Node) { node.Spec.Taints = taints })
}

func TestAutoscalersTaintKeepsTheMemberAtWeightZero(t *testing.T) {
	toBeDeleted := v1.Taint{Key: "ToBeDeletedByClusterAutoscaler", Effect: v1.TaintEffectNoSchedule}
	served(t, "drain-timeout=0", func(t *testing.T, c *lbtest.Cluster, address string) {
		taint(c, "node-2", toBeDeleted)
		c.Wait(2 * time.Hour)
		expectWeight(t, c, "node-2", 0)
		taint(c, "node-1", toBeDeleted)
		c.Settle()
		expectOpen(c, lbtest.Client(), address, 80)
		taint(c, "node-2")
		c.Settle()
		c.ExpectReached(lbtest.Client(), address, 80, "node-2")
		c.RemoveNode("node-1")
		c.Wait(10 * time.Second)
		expectWeight(t, c, "node-1", absent)
	})
}

func TestOVNRemovesAtOnceAndKeepsTheSecurityGroup(t *testing.T) {
	served(t, ovn+serviceGroups, func(t *testing.T, c *lbtest.Cluster, _ string) {
		groups := groupsOf(c, "node-2")
		c.Annotate("web", drainTimeout, "10m")
		exclude(c, "node-2", true)
		c.Wait(10 * time.Second)
		expectWeight(t, c, "node-2", absent)
		c.ExpectEvent("web", "no weights", drainTimeout)
		c.Start()
		c.Wait(9 * time.Minute)
		during := groupsOf(c, "node-2")
		if c.Wait(2 * time.Minute); during != groups || groupsOf(c, "node-2") != groups-1 {
			t.Errorf("of %d groups, the Node had %d during the drain and %d after",
				groups, during, groupsOf(c, "node-2"))
		}
	})
}

func TestOVNGivesANewNodeTimeToStart(t *testing.T) {
	served(t, ovn, func(_ *testing.T, c *lbtest.Cluster, address string) {
		node := lbtest.NewNode(c.Cloud.AddServer(fakecloud.ServerSpec{Name: "node-3"}))
		lbtest.SetReady(node, v1.ConditionFalse)
		c.CreateNode(node)
		c.Settle()
		setReady(c, v1.ConditionTrue, "node-3")
		c.Wait(50 * time.Second)
		c.ExpectReached(lbtest.Client(), address, 80, "node-1", "node-2")
		c.Wait(30 * time.Second)
		c.ExpectReached(lbtest.Client(), address, 80, "node-1", "node-2", "node-3")
	})
}
