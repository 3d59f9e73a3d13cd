package balancers

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// podsServed has the Service web on ports 80 and 81, with the pods old-1 and old-2.
func podsServed(c *lbtest.Cluster) (address string) {
	address = c.Serve(c.NewPodService("web", "web", 80, 81))
	c.AddPod("old-1", "web", "node-1", 8080)
	c.AddPod("old-2", "web", "node-2", 8080)
	c.Settle()
	c.ExpectReached(lbtest.Client(), address, 80, "old-1", "old-2")
	return address
}

func TestRollingUpdateOfPodsAlwaysHasAMember(t *testing.T) {
	for _, settings := range []string{serviceGroups, ovn + nodeGroup} {
		afterEachWrite(t, fakecloud.Options{}, settings, func(t *testing.T, c *lbtest.Cluster, crash func(func())) {
			address := podsServed(c)
			crash(func() { c.AddPod("new", "web", "node-2", 9090, lbtest.Gate) })
			if !lbtest.IsReady(c.Pod("new")) {
				t.Fatal("the gate is closed")
			}
			c.SyncEndpoints()
			whileServing(t, c, address, []int32{80, 81}, func() {
				c.TerminatePod("old-1")
				c.TerminatePod("old-2")
				c.Wait(15 * time.Second)
				c.ExpectReached(lbtest.Client(), address, 81, "new")
				if settings == serviceGroups {
					expectWeight(t, c, "old-1", 0)
				}
				c.RemovePod("old-1")
				c.RemovePod("old-2")
				c.Wait(15 * time.Second)
				expectWeight(t, c, "old-1", absent)
			})
			expectNoWarnings(t, c, "web")
			deleteAll(t, c, "web")
		})
	}
}

func TestGateOpensOnlyOnceThePodIsInEveryPool(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
		podsServed(c)
		c.Serve(c.NewPodService("second", "web", 82))
		c.SyncEndpoints()
		c.Settle()
		for i, pool := range c.Cloud.Snapshot().Pools.All() {
			name := fmt.Sprint("new-", i)
			c.Refuse(http.StatusBadRequest, pool.ID+"/members")
			c.AddPod(name, "web", "node-1", 8080, lbtest.Gate)
			if c.Settle(); lbtest.IsReady(c.Pod(name)) {
				t.Errorf("the gate opened without %s", pool.Name)
			}
			c.Cloud.ClearFaults()
			c.Within(6*time.Minute, "the gate opens", func() bool { return lbtest.IsReady(c.Pod(name)) })
		}
	})
}

func TestPodsThatAreGoneLeaveAndUnreadyOnesStayAsALastResort(t *testing.T) {
	for _, settings := range []string{serviceGroups, ovn + serviceGroups} {
		lbtest.Run(t, fakecloud.Options{}, settings, func(t *testing.T, c *lbtest.Cluster) {
			address := podsServed(c)
			unready := func(pod *v1.Pod) { pod.Status.Conditions = nil }
			c.EditPod("old-1", unready)
			c.Wait(15 * time.Second)
			c.ExpectReached(lbtest.Client(), address, 80, "old-2")
			c.EditPod("old-2", unready)
			if c.Wait(15 * time.Second); !slices.Contains(c.Reached(lbtest.Client(), address, 80), "old-2") {
				t.Error("with no ready pod, the pool was emptied")
			}
			c.Stop()
			c.AddPod("starting", "web", "node-1", 8080)
			c.EditPod("starting", unready)
			c.RemovePod("old-1")
			c.RemovePod("old-2")
			c.Policy.DeletionLimit = 0
			c.Start()
			c.Wait(15 * time.Second)
			c.ExpectReached(lbtest.Client(), address, 80)
			c.Wait(30 * time.Second)
			expectWeight(t, c, "old", absent)
		})
	}
}

func TestSwitchToPodsKeepsServing(t *testing.T) {
	served(t, serviceGroups, func(t *testing.T, c *lbtest.Cluster, address string) {
		c.Edit("web", func(s *v1.Service) { s.Spec.Selector = map[string]string{"app": "web"} })
		c.AddPod("pod", "web", "node-1", 8080)
		exclude(c, "node-1", true)
		c.Settle()
		whileServing(t, c, address, []int32{80, 443}, func() {
			c.Annotate("web", "moorline.io/members", "pods")
			c.Wait(15 * time.Second)
			expectWeight(t, c, "node-2", 0)
			c.Settle()
			c.ExpectReached(lbtest.Client(), address, 80, "pod")
			c.Annotate("web", "moorline.io/members", "nodes")
			c.Settle()
			c.ExpectReached(lbtest.Client(), address, 80, "node-2")
		})
	})
}

func TestServicesShareTheRuleForATargetPort(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, nodeGroup, func(t *testing.T, c *lbtest.Cluster) {
		podsServed(c)
		address := c.Serve(c.NewPodService("api", "api", 80))
		c.AddPod("api-1", "api", "node-1", 8080)
		c.Settle()
		c.Cloud.ResetRequests()
		c.Wait(time.Hour)
		expectNoWrites(t, c)
		whileServing(t, c, address, []int32{80}, func() {
			c.Delete("web")
			c.Settle()
		})
		deleteAll(t, c, "api")
	})
}

func TestPausedServiceKeepsItsRuleWhileItsDeletionWaits(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, nodeGroup, func(t *testing.T, c *lbtest.Cluster) {
		podsServed(c)
		c.Annotate("web", "moorline.io/paused", "true")
		whileServing(t, c, c.Address("web"), []int32{80}, func() {
			c.Delete("web")
			c.Serve(c.NewService("other", 80))
			c.Settle()
		})
	})
}

func TestTargetPortsOnOVNOpenNothingUnasked(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, ovn+serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
		podsServed(c)
		admin := c.NewPodService("admin", "admin", 80)
		admin.Spec.LoadBalancerSourceRanges = []string{lbtest.ClientRange}
		address := c.Serve(admin)
		whileChecking(c, func() { c.ExpectReached(lbtest.Stranger(), address, 80) }, func() {
			c.AddPod("admin-1", "admin", "node-1", 8080)
			c.Settle()
		})
		c.ExpectWarning("admin", "a target port that no other Service has")

		c.RemovePod("admin-1")
		c.AddPod("admin-2", "admin", "node-1", 9090)
		c.Settle()
		whileChecking(c, func() { c.ExpectReached(lbtest.Stranger(), address, 80) }, func() {
			c.AddPod("later", "web", "node-1", 9090)
			c.Settle()
		})
		c.ExpectWarning("web", "would undo the source ranges of Service default/admin")
		c.ExpectReached(lbtest.Client(), address, 80, "admin-2")
		c.RemovePod("later")

		c.AddPod("shell", "web", "node-1", 22)
		c.Settle()
		c.ExpectWarning("web", "target port 22")
		for _, rule := range c.Cloud.Snapshot().Rules.All() {
			if rule.PortRangeMin == 22 {
				t.Errorf("ssh is open: %+v", rule)
			}
		}
	})
}

func TestPodThatLeavesTheSelectorDrains(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
		podsServed(c)
		c.EditPod("old-1", func(pod *v1.Pod) { pod.Labels["app"] = "retired" })
		c.Wait(25 * time.Second)
		expectWeight(t, c, "old-1", 0)
		c.Wait(20 * time.Second)
		expectWeight(t, c, "old-1", absent)
	})
}

func TestTaintedNodeServesWhileItHasTheOnlyLocalPod(t *testing.T) {
	served(t, "", func(t *testing.T, c *lbtest.Cluster, _ string) {
		c.Edit("web", func(s *v1.Service) {
			s.Spec.Selector, s.Spec.HealthCheckNodePort = map[string]string{"app": "web"}, 32000
			s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		})
		c.AddPod("only", "web", "node-2", 8080)
		c.Settle()
		taint(c, "node-2", v1.Taint{Key: "ToBeDeletedByClusterAutoscaler"})
		c.Settle()
		expectWeight(t, c, "node-2", 1)
		c.AddPod("next", "web", "node-1", 8080)
		c.Wait(10 * time.Second)
		expectWeight(t, c, "node-2", 0)
	})
}
