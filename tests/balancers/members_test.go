package balancers

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

func setReady(c *lbtest.Cluster, status v1.ConditionStatus, names ...string) {
	for _, name := range names {
		c.EditNode(name, func(node *v1.Node) { lbtest.SetReady(node, status) })
	}
}

func TestNotReadyNodeGetsNoNewConnections(t *testing.T) {
	for _, settings := range []string{"", ovn} {
		served(t, settings, func(_ *testing.T, c *lbtest.Cluster, address string) {
			setReady(c, v1.ConditionFalse, "node-2")
			c.Wait(time.Minute)
			c.ExpectReached(lbtest.Client(), address, 80, "node-1")
			c.Start()
			c.Settle()
			c.ExpectReached(lbtest.Client(), address, 443, "node-1")
			setReady(c, v1.ConditionTrue, "node-2")
			c.Settle()
			expectOpen(c, lbtest.Client(), address, 80)
		})
	}
}

func TestOnlyASilentNodeLosesItsTrafficAtOnce(t *testing.T) {
	for status, reached := range map[v1.ConditionStatus][]string{
		v1.ConditionUnknown: {"node-1"}, v1.ConditionFalse: {"node-1", "node-2"},
	} {
		served(t, "", func(_ *testing.T, c *lbtest.Cluster, address string) {
			setReady(c, status, "node-2")
			c.Wait(8 * time.Second)
			c.ExpectReached(lbtest.Client(), address, 80, reached...)
		})
	}
}

func TestFlappingNodeCutsNothingAndCostsLittle(t *testing.T) {
	served(t, "", func(t *testing.T, c *lbtest.Cluster, _ string) {
		c.Cloud.ResetRequests()
		// A member keeps its open connections unless it is deleted or disabled.
		whileChecking(c, func() {
			for _, pool := range c.Cloud.Snapshot().Pools.All() {
				if len(pool.Members) != 2 || slices.ContainsFunc(pool.Members, func(m *fakecloud.Member) bool {
					return !m.AdminStateUp || m.ProvisioningStatus == "PENDING_DELETE"
				}) {
					t.Error("a member was deleted or disabled")
				}
			}
		}, func() {
			for range 20 {
				setReady(c, v1.ConditionUnknown, "node-2")
				c.Wait(20 * time.Second)
				setReady(c, v1.ConditionTrue, "node-2")
				c.Wait(20 * time.Second)
			}
			c.Settle()
		})
		if writes := len(c.Cloud.Writes()); writes > 4 {
			t.Errorf("%d writes, want at most two for each of the two pools", writes)
		}
	})
}

func TestControlPlaneOutageEmptiesNoPool(t *testing.T) {
	for _, settings := range []string{"", ovn} {
		served(t, settings, func(t *testing.T, c *lbtest.Cluster, address string) {
			whileChecking(c, func() {
				if len(c.Reached(lbtest.Client(), address, 80)) == 0 {
					t.Error("a write left the pool with no member that takes connections")
				}
			}, func() {
				setReady(c, v1.ConditionUnknown, "node-1")
				c.Wait(30 * time.Second)
				setReady(c, v1.ConditionUnknown, "node-2")
				c.Settle()
			})
			expectOpen(c, lbtest.Client(), address, 80)
		})
	}
}
