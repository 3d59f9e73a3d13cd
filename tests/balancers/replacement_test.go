package balancers

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const (
	allowReplacement = "moorline.io/allow-replacement"
	provider         = "moorline.io/provider"
)

// servedWithGuests has web on port 80, a member of its group on 81 and a guest by ID on 82.
func servedWithGuests(c *lbtest.Cluster) (address string) {
	web := inGroup(c, "web", "edge", 80, allowReplacement, "true")
	web.Spec.LoadBalancerSourceRanges = []string{lbtest.ClientRange}
	address = c.Serve(web)
	guest := c.NewService("guest", 82)
	guest.Annotations[lbtest.ID] = c.Service("web").Annotations[lbtest.ID]
	c.Serve(guest)
	c.Serve(inGroup(c, "member", "edge", 81))
	return address
}

func TestReplacementKeepsTheAddressAndEveryGuest(t *testing.T) {
	for name, test := range map[string]struct{ settings, key, value string }{
		"flavor":     {serviceGroups, flavor, "large"},
		"to ovn":     {serviceGroups, provider, "ovn"},
		"to amphora": {ovn + serviceGroups, provider, "amphora"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			afterEachWrite(t, fakecloud.Options{}, test.settings,
				func(t *testing.T, c *lbtest.Cluster, crash func(func())) {
					address := servedWithGuests(c)
					old := expectBalancers(t, c, 1)[0]
					whileChecking(c, func() { c.ExpectReached(lbtest.Stranger(), address, 80) }, func() {
						whileServing(t, c, address, []int32{80, 81, 82}, func() {
							crash(func() { c.Annotate("web", test.key, test.value) })
						})
					})
					lb := expectBalancers(t, c, 1)[0]
					if lb.ID == old.ID || lb.Provider != test.value && string(lb.FlavorID) != test.value {
						t.Errorf("the load balancer is %+v", lb)
					}
					expectAddress(t, c, address, "web", "member", "guest")
					expectNoWarnings(t, c, "web", "member", "guest")
					deleteAll(t, c, "web", "member", "guest")
				})
		})
	}
}

func TestReplacedLoadBalancerDrainsAndAnIDInGitStillWorks(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, serviceGroups+"drain-timeout=10m", func(t *testing.T, c *lbtest.Cluster) {
		address := servedWithGuests(c)
		old := expectBalancers(t, c, 1)[0]
		c.Annotate("web", lbtest.Prefix+"availability-zone", "az2")
		c.Wait(9 * time.Minute)
		c.Start()
		c.Wait(30 * time.Second)
		if floatingIP(c, address).PortID == fakecloud.Nullable(old.VIPPortID) {
			t.Fatal("the address has not moved")
		}
		for _, port := range []int32{80, 81, 82} {
			expectOpen(c, lbtest.Client(), old.VIPAddress, port)
		}
		c.Settle()
		expectBalancers(t, c, 1)

		c.Annotate("guest", lbtest.ID, old.ID)
		c.Annotate("web", flavor, "large")
		c.Edit("web", func(s *v1.Service) { delete(s.Annotations, lbtest.Prefix+"availability-zone") })
		c.Wait(15 * time.Minute)
		if lb := expectBalancers(t, c, 1)[0]; lb.AvailabilityZone != "az2" || lb.FlavorID != "large" {
			t.Errorf("it has the zone %q and the flavor %q", lb.AvailabilityZone, lb.FlavorID)
		}
		expectOpen(c, lbtest.Client(), address, 82)
		expectNoWarnings(t, c, "web", "member", "guest")
	})
}

func TestOldLoadBalancerServesOnWhileTheNewOneFails(t *testing.T) {
	for name, test := range map[string]struct {
		hinder func(*lbtest.Cluster)
		says   string
	}{
		"refused": {func(c *lbtest.Cluster) {
			c.Refuse(http.StatusForbidden, `^POST lbaas/loadbalancers`)
		}, lbtest.Refused},
		"a guest's port is refused": {func(c *lbtest.Cluster) {
			c.Refuse(http.StatusBadRequest, `^POST lbaas/listeners .*"protocol_port":82`)
		}, "Service default/guest"},
		"a guest needs a proxy": {func(c *lbtest.Cluster) {
			c.Annotate("guest", lbtest.Prefix+"proxy-protocol", "true")
		}, "Service default/guest"},
		"a guest is paused": {func(c *lbtest.Cluster) { c.Annotate("member", "moorline.io/paused", "true") }, "paused"},
		"the address cannot move": {func(c *lbtest.Cluster) {
			c.Refuse(http.StatusNotFound, `^PUT floatingips`)
		}, "move floating IP"},
	} {
		t.Run(name, func(t *testing.T) {
			lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
				address := servedWithGuests(c)
				old := expectBalancers(t, c, 1)[0]
				test.hinder(c)
				c.Settle()
				whileServing(t, c, address, []int32{80, 81, 82}, func() {
					c.Annotate("web", provider, "ovn")
					c.Settle()
					c.AddNode("node-3")
					c.Settle()
					c.ExpectWarning("web", test.says)
					for _, port := range []int32{80, 82} {
						c.ExpectReached(lbtest.Client(), address, port, "node-1", "node-2", "node-3")
					}
					c.Annotate("web", provider, "amphora")
					c.Settle()
				})
				if lb := expectBalancers(t, c, 1)[0]; lb.ID != old.ID {
					t.Error("setting the value back did not keep the old load balancer")
				}
			})
		})
	}
}

func TestAddressWaitsForAGuestThoughSomeReadsAreRefused(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{Latency: time.Millisecond}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
		address := servedWithGuests(c)
		old := expectBalancers(t, c, 1)[0]
		c.Annotate("guest", lbtest.Prefix+"proxy-protocol", "true")
		c.Annotate("web", provider, "ovn")
		c.Settle()
		whileServing(t, c, address, []int32{80, 81, 82}, func() {
			for times := range 3 {
				c.Cloud.Inject(fakecloud.Fault{
					Match:  fakecloud.Match{Method: http.MethodGet, Path: "loadbalancers/" + old.ID},
					Status: http.StatusForbidden, Times: times + 1,
				})
				c.Annotate("web", "example.com/edit", fmt.Sprint(times))
				c.Settle()
			}
		})
	})
}

func TestReplacementIsOvertakenOrUndone(t *testing.T) {
	slow := fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerBuild: 30 * time.Second}}
	for after := 10 * time.Second; after < 2*time.Minute; after += 7 * time.Second {
		for _, last := range []string{"az1", "az2"} {
			lbtest.Run(t, slow, serviceGroups+"availability-zone=az1", func(t *testing.T, c *lbtest.Cluster) {
				address := servedWithGuests(c)
				whileServing(t, c, address, []int32{80, 81, 82}, func() {
					c.Annotate("web", lbtest.Prefix+"availability-zone", "az2")
					c.Wait(after)
					c.Edit("web", func(s *v1.Service) {
						if s.Annotations[lbtest.Prefix+"availability-zone"] = last; last == "az2" {
							s.Annotations[flavor] = "large"
						}
					})
					c.Wait(10 * time.Minute)
				})
				if lb := expectBalancers(t, c, 1)[0]; string(lb.AvailabilityZone) != last {
					t.Errorf("edited after %s, it is in %s, want %s", after, lb.AvailabilityZone, last)
				}
				deleteAll(t, c, "web", "member", "guest")
			})
		}
	}
}

func TestReplacementWaitsForHealthyMembers(t *testing.T) {
	served(t, "create-monitor=true", func(t *testing.T, c *lbtest.Cluster, address string) {
		old := expectBalancers(t, c, 1)[0]
		report := func(status string) {
			c.Cloud.Edit(func(state *fakecloud.State) {
				for _, lb := range state.LoadBalancers.Where(func(lb *fakecloud.LoadBalancer) bool {
					return lb.ID != old.ID
				}) {
					lb.OperatingStatus = status
				}
			})
		}
		c.Annotate("web", allowReplacement, "true")
		whileChecking(c, func() { report("ERROR") }, func() {
			c.Annotate("web", flavor, "large")
			for range 1000 {
				c.Wait(100 * time.Millisecond)
				report("ERROR")
			}
		})
		c.ExpectWarning("web", "no working member")
		if string(floatingIP(c, address).PortID) != old.VIPPortID {
			t.Error("the address has moved")
		}
		report("DEGRADED")
		c.Settle()
		if expectBalancers(t, c, 1)[0].ID == old.ID {
			t.Error("it was not replaced")
		}
	})
}

func TestReplacementNeedsConsentAndAFloatingIP(t *testing.T) {
	served(t, "", func(t *testing.T, c *lbtest.Cluster, _ string) {
		internal := c.NewService("db", 80)
		internal.Annotations[lbtest.Internal], internal.Annotations[allowReplacement] = "true", "true"
		c.Serve(internal)
		c.Cloud.ResetRequests()
		c.Annotate("web", flavor, "large")
		c.Annotate("db", flavor, "large")
		c.Settle()
		c.ExpectWarning("web", allowReplacement)
		c.ExpectWarning("db", "only a floating IP can move")
		c.Edit("web", func(s *v1.Service) { s.Annotations[allowReplacement], s.Annotations[provider] = "true", "f6" })
		c.Settle()
		c.ExpectWarning("web", `no provider "f6"`)
		expectNoWrites(t, c)
	})
}

func TestOwnerReturnsFromClusterIPWithANewFlavor(t *testing.T) {
	served(t, serviceGroups, func(t *testing.T, c *lbtest.Cluster, address string) {
		guest, first := c.NewService("guest", 82), c.Service("web").Annotations[lbtest.ID]
		guest.Annotations[lbtest.ID] = first
		c.Serve(guest)
		c.Edit("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
		c.Settle()
		for _, size := range []string{"large", "small", "large"} {
			c.Edit("web", func(s *v1.Service) {
				s.Spec.Type = v1.ServiceTypeLoadBalancer
				s.Annotations[allowReplacement], s.Annotations[flavor] = "true", size
			})
			c.Settle()
			c.Annotate("guest", lbtest.ID, first)
			c.Settle()
			if lb := expectBalancers(t, c, 1)[0]; string(lb.FlavorID) != size {
				t.Errorf("the flavor is %q, want %s", lb.FlavorID, size)
			}
			expectAddress(t, c, address, "web", "guest")
		}
		expectNoWarnings(t, c, "web", "guest")
		deleteAll(t, c, "web", "guest")
	})
}

func TestWaitingReplacementRenewsCertificatesAndClosesPorts(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
		guest := withTLS(t, c)
		guest.Annotations[group] = "edge"
		address := c.Serve(inGroup(c, "owner", "edge", 81, allowReplacement, "true"))
		c.Serve(guest)
		c.Annotate("owner", provider, "ovn")
		c.Settle()
		before := servedCertificates(c)
		issue(t, c, "web-tls")
		c.Edit("web", func(s *v1.Service) { s.Spec.Ports = s.Spec.Ports[1:] })
		c.Settle()
		if after := servedCertificates(c); after[0] == before[0] || after[0] == "missing" {
			t.Errorf("it served %q, and serves %q", before, after)
		}
		expectUploads(t, c, 2)
		c.ExpectReached(lbtest.Client(), address, 80)
		expectOpen(c, lbtest.Client(), address, 443)
	})
}

func TestReplacementFollowsThePodsThroughout(t *testing.T) {
	slow := fakecloud.Options{
		Delays: fakecloud.Delays{LoadBalancerBuild: time.Minute, LoadBalancerChange: 3 * time.Second},
	}
	for _, test := range []struct {
		key, value string
		port       int32
	}{{flavor, "large", 8080}, {provider, "ovn", 6443}} {
		lbtest.Run(t, slow, serviceGroups+"drain-timeout=0", func(t *testing.T, c *lbtest.Cluster) {
			address := c.Serve(c.NewPodService("web", "web", 80, 81))
			c.AddPod("old", "web", "node-1", test.port)
			c.Settle()
			c.Edit("web", func(s *v1.Service) {
				s.Annotations[allowReplacement], s.Annotations[test.key] = "true", test.value
			})
			c.Wait(5 * time.Second)
			c.AddPod("new", "web", "node-2", test.port)
			c.RemovePod("old")
			c.Wait(25 * time.Second)
			for range 150 {
				c.ExpectReached(lbtest.Client(), address, 81, "new")
				c.Wait(time.Second)
			}
		})
	}
}

func TestServicesWithMonitorsMoveToZedsOVNTogether(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, serviceGroups+"create-monitor=true", func(t *testing.T, c *lbtest.Cluster) {
		servedWithGuests(c)
		c.Annotate("web", provider, "ovn")
		c.Wait(10 * time.Minute)
		lb, monitors := expectBalancers(t, c, 1)[0], c.Cloud.Snapshot().Monitors.All()
		if lb.Provider != "ovn" || len(monitors) != 3 {
			t.Errorf("it has the provider %s and %d monitors", lb.Provider, len(monitors))
		}
		expectNoWarnings(t, c, "web", "member", "guest")
	})
}
