package balancers

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const (
	rangesKey = "service.beta.kubernetes.io/load-balancer-source-ranges"
	badKey    = lbtest.Prefix + "timeout-client-data"
)

func restrict(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = []string{lbtest.ClientRange} }

// served plays a scenario on a public Service web that serves ports 80 and 443 from both Nodes.
func served(t *testing.T, settings string, scenario func(t *testing.T, c *lbtest.Cluster, address string)) {
	t.Helper()
	lbtest.Run(t, fakecloud.Options{}, settings, func(t *testing.T, c *lbtest.Cluster) {
		if !strings.Contains(settings, "manage-") {
			c.OpenNodePorts(everyone)
		}
		address := c.Serve(c.NewService("web", 80, 443))
		expectOpen(c, lbtest.Stranger(), address, 80)
		scenario(t, c, address)
	})
}

func expectOpen(c *lbtest.Cluster, source netip.Addr, address string, port int32) {
	c.ExpectReached(source, address, port, "node-1", "node-2")
}

func expectEvent(t *testing.T, c *lbtest.Cluster, name, reason string) {
	t.Helper()
	if !slices.ContainsFunc(c.Events(name), func(e lbtest.Event) bool { return e.Reason == reason }) {
		t.Errorf("%s has no Event %s", name, reason)
	}
}

func TestBadValueHoldsUpNoRestriction(t *testing.T) {
	for name, takeAway := range map[string]func(*v1.Service){
		"internal":      func(s *v1.Service) { s.Annotations[lbtest.Internal] = "true" },
		"source ranges": restrict,
		"port removed":  func(s *v1.Service) { s.Spec.Ports = s.Spec.Ports[1:] },
		"ClusterIP":     func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP },
	} {
		for _, settings := range []string{"", ovn + serviceGroups} {
			t.Run(name+"/"+settings, func(t *testing.T) {
				served(t, settings, func(_ *testing.T, c *lbtest.Cluster, address string) {
					c.Edit("web", func(s *v1.Service) { s.Annotations[badKey] = "abc"; takeAway(s) })
					c.Wait(30 * time.Second)
					c.ExpectReached(lbtest.Stranger(), address, 80)
					if name == "source ranges" || name == "port removed" {
						expectOpen(c, lbtest.Client(), address, 443)
					}
				})
			})
		}
	}
}

func TestRestrictionThatCannotBeHadClosesThePorts(t *testing.T) {
	for name, cause := range map[string]struct{ settings, key, value string }{
		"ranges on OVN without groups": {ovn, rangesKey, lbtest.ClientRange},
		"unreadable ranges":            {"", rangesKey, "198.51.100.0/33"},
		"unreadable ranges on OVN":     {ovn + nodeGroup, rangesKey, "office"},
		"unreadable internal":          {"", lbtest.Internal, "ture"},
		"misspelt internal":            {"", "service.beta.kubernetes.io/openstack-internal-loadbalancer", "true"},
		"misspelt ranges": {
			"", "service.beta.kubernetes.io/loadbalancer-source-ranges", lbtest.ClientRange,
		},
	} {
		t.Run(name, func(t *testing.T) {
			served(t, cause.settings, func(t *testing.T, c *lbtest.Cluster, address string) {
				c.Annotate("web", cause.key, cause.value)
				fresh := c.NewService("new", 80)
				fresh.Annotations[cause.key] = cause.value
				c.Create(fresh)
				c.Wait(30 * time.Second)
				c.ExpectReached(lbtest.Stranger(), address, 80)
				expectEvent(t, c, "web", "LoadBalancerClosed")

				c.AddNode("node-3")
				c.Start()
				c.Settle()
				c.ExpectReached(lbtest.Stranger(), address, 443)
				if ips := c.Cloud.Snapshot().FloatingIPs.All(); len(ips) != 1 || ips[0].Address != address {
					t.Errorf("there are %d floating IPs, want only the one that web had", len(ips))
				}

				c.Edit("web", func(s *v1.Service) { delete(s.Annotations, cause.key) })
				c.Settle()
				c.ExpectReached(lbtest.Stranger(), address, 80, "node-1", "node-2", "node-3")
			})
		})
	}
}

func TestClosingNeedsProof(t *testing.T) {
	for name, trouble := range map[string]func(*lbtest.Cluster){
		"security groups cannot be read": func(c *lbtest.Cluster) {
			c.Cloud.Inject(fakecloud.Fault{
				Match: fakecloud.Match{Path: "security-group"}, Status: http.StatusServiceUnavailable,
			})
		},
		"ports cannot be read": func(c *lbtest.Cluster) {
			c.Cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "^ports"}, ProxyPage: true})
		},
		"subnets cannot be read": func(c *lbtest.Cluster) {
			c.Cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "^subnets"}, Disconnect: true})
		},
		"lists lag": func(c *lbtest.Cluster) {
			c.Cloud.Configure(func(o *fakecloud.Options) { o.ListLag = 5 * time.Second })
			c.Create(c.NewService("other", 80))
		},
		"an unrelated value is bad": func(c *lbtest.Cluster) { c.Annotate("web", badKey, "abc") },
	} {
		t.Run(name, func(t *testing.T) {
			served(t, ovn+serviceGroups, func(_ *testing.T, c *lbtest.Cluster, address string) {
				c.Edit("web", restrict)
				c.Settle()
				whileChecking(c, func() { expectOpen(c, lbtest.Client(), address, 80) }, func() {
					trouble(c)
					c.Wait(time.Second)
					c.Edit("web", func(s *v1.Service) { s.Spec.Ports[1].Port++ })
					c.Settle()
					c.Start()
					c.Settle()
				})
			})
		})
	}
}

func TestOwnerWithAGuestTurnsInternal(t *testing.T) {
	for _, settings := range []string{"", ovn + serviceGroups} {
		served(t, settings, func(_ *testing.T, c *lbtest.Cluster, address string) {
			c.Serve(guestOf(c, "web", "guest"))
			c.Annotate("web", lbtest.Internal, "true")
			c.Settle()
			c.ExpectReached(lbtest.Stranger(), address, 80)
			expectOpen(c, lbtest.Stranger(), address, guestPort)
		})
	}
}

func TestAdoptionHoldsNoRestriction(t *testing.T) {
	for name, ignored := range map[string]func(*v1.Service){
		"internal":      func(s *v1.Service) { s.Annotations[lbtest.Internal] = "True" },
		"source ranges": restrict,
	} {
		t.Run(name, func(t *testing.T) {
			lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
				c.OpenNodePorts(everyone)
				web := c.NewService("web", 80)
				_, err := lbtest.BuildAsPrevious(c.Cloud, "amphora", web, c.Node("node-1").Status.Addresses[0].Address)
				must(t, err)
				address := web.Status.LoadBalancer.Ingress[0].IP
				ignored(web)
				c.Serve(web)
				c.Start()
				c.Wait(40 * time.Minute)
				c.ExpectReached(lbtest.Stranger(), address, 80)
				expectOpen(c, lbtest.Client(), c.Address("web"), 80)
				if floatingIP(c, address) == nil {
					t.Error("the floating IP was released")
				}
			})
		})
	}
}

func TestRefusedRestrictionStillShutsOut(t *testing.T) {
	internal := func(s *v1.Service) { s.Annotations[lbtest.Internal] = "true" }
	for name, refused := range map[string]struct {
		settings, writes string
		edit             func(*v1.Service)
	}{
		"narrower rules":               {ovn + serviceGroups, "^POST security-group-rules", restrict},
		"narrower rules for all Nodes": {ovn + nodeGroup, "^POST security-group-rules", restrict},
		"deleting the wide rules":      {ovn + serviceGroups, "^DELETE security-group-rules", restrict},
		"ranges on the listener":       {"", `"allowed_cidrs":\["`, restrict},
		"releasing the floating IP":    {"", "^DELETE floatingips/", internal},
		"any write to the floating IP": {"", " floatingips/", internal},
	} {
		t.Run(name, func(t *testing.T) {
			served(t, refused.settings, func(_ *testing.T, c *lbtest.Cluster, address string) {
				c.Refuse(http.StatusForbidden, refused.writes)
				c.Edit("web", refused.edit)
				c.Settle()
				c.ExpectReached(lbtest.Stranger(), address, 80)
				c.ExpectReached(lbtest.Stranger(), address, 443)
				c.ExpectWarning("web", lbtest.Refused)

				c.Cloud.ClearFaults()
				c.Wait(12 * time.Minute)
				expectOpen(c, lbtest.Client(), c.Address("web"), 80)
				c.ExpectReached(lbtest.Stranger(), address, 80)
			})
		})
	}
}

func TestRestrictionThatGotNoAnswerDoesNotWaitForADrain(t *testing.T) {
	served(t, "", func(_ *testing.T, c *lbtest.Cluster, address string) {
		c.Cloud.Inject(fakecloud.Fault{
			Match: lbtest.WritesLike(`"allowed_cidrs":\["`), Status: http.StatusServiceUnavailable, Times: 3,
		})
		c.Edit("web", func(s *v1.Service) {
			restrict(s)
			s.Annotations["moorline.io/drain-timeout"], s.Annotations[selector] = "30m", v1.LabelHostname+"=node-1"
		})
		c.Wait(20 * time.Second)
		c.ExpectReached(lbtest.Stranger(), address, 80)
		c.ExpectReached(lbtest.Stranger(), address, 443)
	})
}

func TestOnlyTheClustersOwnSubnetsCountAsItsTraffic(t *testing.T) {
	inside, outside := netip.MustParseAddr("10.1.0.1"), netip.MustParseAddr("10.2.0.1")
	for rule, staysOpen := range map[string]bool{"10.0.0.0/8": false, "10.0.0.0/20": true} {
		served(t, ovn+serviceGroups, func(_ *testing.T, c *lbtest.Cluster, address string) {
			c.OpenNodePorts(rule)
			c.Annotate("web", rangesKey, "10.1.0.0/24")
			c.Settle()
			c.ExpectReached(outside, address, 80)
			if staysOpen {
				expectOpen(c, inside, address, 80)
			}
		})
	}
}

func TestRuleForAnAddressGroupIsNotTheClustersTraffic(t *testing.T) {
	served(t, ovn+serviceGroups, func(_ *testing.T, c *lbtest.Cluster, _ string) {
		c.OpenNodePorts("10.0.0.0/20")
		c.Cloud.Edit(func(state *fakecloud.State) {
			for _, rule := range state.Rules.All() {
				if rule.RemoteIPPrefix == "10.0.0.0/20" && !strings.Contains(rule.Description, "moorline.io") {
					rule.RemoteIPPrefix, rule.RemoteAddressGroupID = "", "partners"
				}
			}
		})
		c.Edit("web", restrict)
		c.Settle()
		c.ExpectWarning("web", "closed", "opens a node port to others")
	})
}

func TestWideRuleAddedLaterClosesThePorts(t *testing.T) {
	served(t, ovn+serviceGroups, func(_ *testing.T, c *lbtest.Cluster, address string) {
		c.Edit("web", restrict)
		c.Settle()
		c.OpenNodePorts(everyone)
		c.Settle()
		c.ExpectReached(lbtest.Stranger(), address, 80)
	})
}

// cloud-provider-openstack knows only "true", and would make any other spelling public.
func TestInternalIsWrittenBackForThePreviousController(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
		web := c.NewService("web", 80)
		web.Annotations[lbtest.Internal] = "True"
		c.Serve(web)
		if value := c.Service("web").Annotations[lbtest.Internal]; value != "true" {
			t.Errorf("the annotation is %q", value)
		}
	})
}

func TestAddressMovesToAnotherFloatingNetwork(t *testing.T) {
	served(t, "", func(t *testing.T, c *lbtest.Cluster, address string) {
		office := c.Cloud.AddNetwork(fakecloud.NetworkSpec{
			Name: "office", CIDRs: []string{"172.30.0.0/24"}, External: true,
		})
		// Neutron binds an address only through a router whose gateway is on its network.
		c.Cloud.Edit(func(state *fakecloud.State) {
			state.Routers.Get(fakecloud.RouterID).Gateway.NetworkID = office.ID
		})
		c.Annotate("web", lbtest.Prefix+"floating-network-id", office.ID)
		c.Settle()
		if now := c.Address("web"); !strings.HasPrefix(now, "172.30.") {
			t.Errorf("the address is %s", now)
		}
		c.ExpectReached(lbtest.Stranger(), address, 80)
		expectOpen(c, lbtest.Client(), c.Address("web"), 80)
	})
}
