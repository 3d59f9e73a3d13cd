package balancers

import (
	"net/http"
	"reflect"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const (
	guestPort = 8080
	shareWith = "moorline.io/share-with"
)

func guestOf(c *lbtest.Cluster, owner, name string) *v1.Service {
	guest := c.NewService(name, guestPort)
	guest.Annotations[lbtest.ID] = c.Service(owner).Annotations[lbtest.ID]
	return guest
}

func TestAnotherNamespaceJoinsOnlyWithConsent(t *testing.T) {
	served(t, "", func(t *testing.T, c *lbtest.Cluster, address string) {
		guest := guestOf(c, "web", "team-b/guest")
		// Its author can write any annotation, including the controller's own.
		guest.Annotations[shareWith], guest.Annotations["moorline.io/adopt"] = "team-b", "true"
		guest.Annotations["moorline.io/state"] = c.Service("web").Annotations["moorline.io/state"]
		c.Cloud.ResetRequests()
		c.Create(guest)
		c.Settle()
		c.ExpectReached(lbtest.Stranger(), address, guestPort)
		c.ExpectWarning("guest", "share-with")
		expectNoWrites(t, c)

		c.Annotate("web", shareWith, "team-a,team-b")
		c.Wait(30 * time.Second)
		expectOpen(c, lbtest.Stranger(), address, guestPort)
		expectEvent(t, c, "web", "LoadBalancerShared")
	})
}

func TestRefusedGuestInheritsNothing(t *testing.T) {
	served(t, "", func(t *testing.T, c *lbtest.Cluster, address string) {
		c.Create(guestOf(c, "web", "team-b/guest"))
		c.Settle()
		c.Delete("web")
		c.Settle()
		if c.Address("team-b/guest") == address || floatingIP(c, address) != nil {
			t.Error("the address outlives its owner")
		}
	})
}

func TestRefusedGuestCannotHoldUpTheOwner(t *testing.T) {
	served(t, "", func(_ *testing.T, c *lbtest.Cluster, address string) {
		guest := guestOf(c, "web", "team-b/guest")
		guest.Annotations["moorline.io/paused"], guest.Annotations[badKey] = "true", "abc"
		c.Create(guest)
		c.Edit("web", func(s *v1.Service) { s.Spec.Ports = append(s.Spec.Ports, c.NewPort(guestPort)) })
		c.Settle()
		expectOpen(c, lbtest.Client(), address, guestPort)
	})
}

func TestLoadBalancerOfOthersNeedsATag(t *testing.T) {
	for name, build := range map[string]func(*testing.T, *lbtest.Cluster) string{
		"made by hand": func(t *testing.T, c *lbtest.Cluster) string { return addHandmade(t, c.Cloud).ID },
		"of another cluster": func(t *testing.T, c *lbtest.Cluster) string {
			other := lbtest.NewCluster(t, c.Cloud, lbtest.NewUID(), "")
			other.AddNode("theirs")
			other.Start()
			defer other.Stop()
			other.Serve(other.NewService("shop", 80))
			return other.Service("shop").Annotations[lbtest.ID]
		},
	} {
		t.Run(name, func(t *testing.T) {
			lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
				c.OpenNodePorts(everyone)
				guest, id := c.NewService("guest", guestPort), build(t, c)
				guest.Annotations[lbtest.ID], guest.Annotations["moorline.io/adopt"] = id, "true"
				c.Cloud.ResetRequests()
				c.Create(guest)
				c.Settle()
				expectNoWrites(t, c)
				c.ExpectWarning("guest", "moorline.io:share-with")

				tags := append(c.Cloud.Snapshot().LoadBalancers.Get(id).Tags, "moorline.io:share-with=default")
				must(t, c.Cloud.Do(fakecloud.LoadBalancing, http.MethodPut, "lbaas/loadbalancers/"+id,
					map[string]any{"loadbalancer": map[string]any{"tags": tags}}, nil))
				c.Wait(12 * time.Minute)
				expectOpen(c, lbtest.Client(), c.Address("guest"), guestPort)
			})
		})
	}
}

func TestCopiedManifestHarmsNoOtherCluster(t *testing.T) {
	for _, withStatus := range []bool{false, true} {
		lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
			// The other cluster has the same name, and so have its Service and its Node.
			theirs, web := c.Cloud.AddServer(fakecloud.ServerSpec{Name: "node-1"}), c.NewService("web", 80)
			lb, err := lbtest.BuildAsPrevious(c.Cloud, "amphora", web, theirs.Address())
			must(t, err)
			before, address := c.Cloud.Snapshot(), web.Status.LoadBalancer.Ingress[0].IP
			if !withStatus {
				web.Status = v1.ServiceStatus{}
			}
			c.Create(web)
			c.Settle()
			expectEvent(t, c, "web", "LoadBalancerNotAdopted")
			c.Delete("web")
			c.Settle()
			after := c.Cloud.Snapshot()
			if !reflect.DeepEqual(after.LoadBalancers.Get(lb.ID), &lb) ||
				!reflect.DeepEqual(after.Pools.All(), before.Pools.All()) ||
				!reflect.DeepEqual(floatingIP(c, address), before.FloatingIPs.All()[0]) {
				t.Error("the other cluster's load balancer was changed")
			}
			if c.Service("web") != nil {
				t.Error("the copy cannot be deleted")
			}
		})
	}
}
