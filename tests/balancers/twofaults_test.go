package balancers

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// In these tests an edit or a restriction meets a second circumstance: an outage, a bad value or another cluster.

func TestEditedClassMovesNoAddress(t *testing.T) {
	class := func(line string) string { return "[LoadBalancerClass \"edge\"]\n" + line + "\n" }
	settings := class("floating-network-id=" + fakecloud.PublicNetworkID)
	lbtest.Run(t, fakecloud.Options{}, settings, func(t *testing.T, c *lbtest.Cluster) {
		web := c.NewService("web", 80)
		web.Annotations[lbtest.Prefix+"class"] = "edge"
		address := c.Serve(web)
		office := addOffice(c)
		c.Configure(class("floating-network-id=" + office))
		c.Settle()
		if now := c.Address("web"); now != address {
			t.Errorf("%s became %s; the old one is released: %t", address, now, floatingIP(c, address) == nil)
		}
	})
}

func addOffice(c *lbtest.Cluster) (networkID string) {
	office := c.Cloud.AddNetwork(fakecloud.NetworkSpec{
		Name: "office", CIDRs: []string{"172.30.0.0/24"}, External: true,
	})
	c.Cloud.Edit(func(state *fakecloud.State) { state.Routers.Get(fakecloud.RouterID).Gateway.NetworkID = office.ID })
	return office.ID
}

func TestRenamedFloatingSubnetMovesNoAddress(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{SharePublicSubnets: true}, "", func(t *testing.T, c *lbtest.Cluster) {
		network := c.Cloud.AddNetwork(fakecloud.NetworkSpec{
			Name: "office", CIDRs: []string{"172.30.0.0/24", "172.31.0.0/24"}, External: true,
		})
		name := func(first, second string) {
			c.Cloud.Edit(func(state *fakecloud.State) {
				state.Routers.Get(fakecloud.RouterID).Gateway.NetworkID = network.ID
				names := []string{first, second}
				for _, subnet := range state.Subnets.All() {
					if subnet.NetworkID == network.ID {
						subnet.Name, names = names[0], names[1:]
					}
				}
			})
		}
		name("lb-1", "spare")
		web := c.NewService("web", 80)
		web.Annotations[lbtest.Prefix+"floating-subnet"] = "lb-*"
		web.Annotations[lbtest.Prefix+"floating-network-id"] = network.ID
		address := c.Serve(web)
		name("full", "lb-2")
		c.Wait(40 * time.Minute)
		if now := c.Address("web"); now != address {
			t.Errorf("%s became %s; the old one is released: %t", address, now, floatingIP(c, address) == nil)
		}
	})
}

func TestUpgradeReleasesNoMisplacedAddress(t *testing.T) {
	onEachRecording(t, func(t *testing.T, c *lbtest.Cluster, services []v1.Service) {
		office := addOffice(c)
		for _, s := range services {
			c.Annotate(key(s), lbtest.Prefix+"floating-network-id", office)
		}
		before := c.Cloud.Snapshot().FloatingIPs.All()
		c.Start()
		c.Wait(10 * time.Minute)
		for _, ip := range before {
			if floatingIP(c, ip.Address) == nil {
				t.Errorf("%s was released", ip.Address)
			}
		}
	})
}

func TestRangesOnOVNHoldWhileTheMembersAreInDoubt(t *testing.T) {
	for name, doubt := range map[string][2]string{
		"bad value":                  {"enable-health-monitor", "abc"},
		"selector that matches none": {"node-selector", "pool=none"},
	} {
		t.Run(name, func(t *testing.T) {
			served(t, ovn+serviceGroups, func(_ *testing.T, c *lbtest.Cluster, address string) {
				c.OpenNodePorts(everyone)
				c.Edit("web", func(s *v1.Service) { s.Annotations[lbtest.Prefix+doubt[0]] = doubt[1]; restrict(s) })
				c.Wait(15 * time.Minute)
				c.ExpectReached(lbtest.Stranger(), address, 80)
			})
		})
	}
}

func TestRangesOnOVNCoverTheNodePortsThatStillServe(t *testing.T) {
	served(t, ovn+serviceGroups, func(_ *testing.T, c *lbtest.Cluster, address string) {
		c.Refuse(http.StatusForbidden, "/members")
		c.Edit("web", func(s *v1.Service) { s.Spec.Ports[0].NodePort += 500; restrict(s) })
		c.Wait(15 * time.Minute)
		c.ExpectReached(lbtest.Stranger(), address, 80)
	})
}

func TestRangesOnOVNCoverAMemberWithNoKnownPort(t *testing.T) {
	served(t, ovn+serviceGroups, func(_ *testing.T, c *lbtest.Cluster, address string) {
		server := c.Cloud.AddServer(fakecloud.ServerSpec{Name: "metal"})
		c.Cloud.Edit(func(state *fakecloud.State) {
			for _, port := range state.Ports.All() {
				if port.DeviceID == server.ID {
					port.PortSecurityEnabled, port.SecurityGroups = false, nil
				}
			}
		})
		node := lbtest.NewNode(server)
		node.Spec.ProviderID = "baremetal://1"
		c.CreateNode(node)
		c.Settle()
		c.Edit("web", restrict)
		c.Wait(15 * time.Minute)
		c.ExpectReached(lbtest.Stranger(), address, 80)
	})
}

func TestControlPlaneOutageEmptiesNoLocalPool(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, ovn, func(t *testing.T, c *lbtest.Cluster) {
		c.OpenNodePorts(everyone)
		slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: "web-1", Labels: map[string]string{discoveryv1.LabelServiceName: "web"},
		}, Endpoints: []discoveryv1.Endpoint{{NodeName: new("node-1")}, {NodeName: new("node-2")}}}
		slices := c.Kube.DiscoveryV1().EndpointSlices("default")
		slice, err := slices.Create(t.Context(), slice, metav1.CreateOptions{})
		must(t, err)
		web := c.NewService("web", 80)
		web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 32700
		address := c.Serve(web)
		expectOpen(c, lbtest.Client(), address, 80)

		// Kubernetes marks the Pods of a NotReady Node as not ready.
		setReady(c, v1.ConditionUnknown, "node-1", "node-2")
		for i := range slice.Endpoints {
			slice.Endpoints[i].Conditions.Ready = new(false)
		}
		_, err = slices.Update(t.Context(), slice, metav1.UpdateOptions{})
		must(t, err)
		c.Settle()
		expectOpen(c, lbtest.Client(), address, 80)
	})
}

func TestRefusedGuestWithABadStateCannotHoldUpARestriction(t *testing.T) {
	for _, state := range []string{`{"format":2,"nodeGroups":["a/b"]}`, `{"format":2,"floatingIP":"a/b"}`} {
		t.Run(state, func(t *testing.T) {
			served(t, serviceGroups, func(_ *testing.T, c *lbtest.Cluster, address string) {
				guest := guestOf(c, "web", "team-b/guest")
				guest.Annotations["moorline.io/state"] = state
				c.Create(guest)
				c.Settle()
				c.Edit("web", restrict)
				c.Wait(15 * time.Minute)
				c.ExpectReached(lbtest.Stranger(), address, 80)
			})
		})
	}
}

func TestMoveLeavesNothingUntilTheNewPortsServe(t *testing.T) {
	for name, fault := range map[string][2]string{
		"unreadable certificate": {
			"default-tls-container-ref", "",
		},
		"selector that matches none": {"node-selector", "pool=none"},
	} {
		t.Run(name, func(t *testing.T) {
			served(t, "", func(t *testing.T, c *lbtest.Cluster, address string) {
				if strings.Contains(fault[0], "tls") {
					ref := c.Cloud.AddCertificateContainer("site")
					fault[1] = ref[:len(ref)-36] + "11111111-1111-4111-8111-111111111111"
				}
				c.Serve(c.NewService("other", 8080))
				id := c.Service("other").Annotations[lbtest.ID]
				c.Edit("web", func(s *v1.Service) {
					s.Annotations[lbtest.ID], s.Annotations[lbtest.Prefix+fault[0]] = id, fault[1]
				})
				c.Settle()
				if floatingIP(c, address) == nil {
					t.Error("the old address was released")
				}
				expectOpen(c, lbtest.Client(), c.Address("web"), 80)
			})
		})
	}
}

func TestSameAddressOnAnotherNetworkIsNoEvidence(t *testing.T) {
	for _, provider := range []string{"amphora", "amphora with subnet-id", "ovn"} {
		t.Run(provider, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := fakecloud.New(fakecloud.Options{})
				c := lbtest.NewCluster(t, cloud, lbtest.NewUID(), "")
				cidr := cloud.Snapshot().Subnets.Get(fakecloud.PrivateSubnetID).CIDR
				ours := cloud.AddNetwork(fakecloud.NetworkSpec{Name: "ours", CIDRs: []string{cidr}, Isolated: true})
				c.Configure("subnet-id=" + ours.Subnets[0])
				server := cloud.AddServer(fakecloud.ServerSpec{Name: "node-1", NetworkIDs: []string{ours.ID}})
				c.CreateNode(lbtest.NewNode(server))

				// The other cluster's Node has the same address on the private network.
				web := c.NewService("web", 80)
				name, _, annotated := strings.Cut(provider, " ")
				lb, err := lbtest.BuildAsPrevious(cloud, name, web, server.Address())
				must(t, err)
				if web.Status = (v1.ServiceStatus{}); annotated {
					web.Annotations[lbtest.Prefix+"subnet-id"] = fakecloud.PrivateSubnetID
				}
				c.Start()
				c.Wait(time.Minute)
				c.Create(web)
				c.Settle()
				c.Delete("web")
				c.Settle()
				if cloud.Snapshot().LoadBalancers.Get(lb.ID) == nil {
					t.Error("the other cluster's load balancer was deleted")
				}
			})
		})
	}
}

func TestHiddenVersionClosesNothing(t *testing.T) {
	options := fakecloud.Options{MaxVersions: map[fakecloud.Service]string{fakecloud.LoadBalancing: "2.29"}}
	lbtest.Run(t, options, "", func(t *testing.T, c *lbtest.Cluster) {
		c.OpenNodePorts(everyone)
		web := c.NewService("web", 80)
		web.Spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}
		restrict(web)
		address := c.Serve(web)
		if ingress := c.Service("web").Status.LoadBalancer.Ingress; len(ingress) != 2 {
			t.Fatalf("it publishes %v", ingress)
		}
		expectOpen(c, lbtest.Client(), address, 80)
		c.Cloud.Configure(func(o *fakecloud.Options) { o.VersionedRootsOnly = true })
		c.Start()
		c.Wait(40 * time.Minute)
		expectOpen(c, lbtest.Client(), address, 80)
	})
}

func TestNewNodeDuringANovaOutageHoldsUpNoRestriction(t *testing.T) {
	served(t, "", func(_ *testing.T, c *lbtest.Cluster, address string) {
		node := lbtest.NewNode(c.Cloud.AddServer(fakecloud.ServerSpec{Name: "node-3"}))
		node.Spec.ProviderID = ""
		c.Cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Service: fakecloud.Compute}, Status: http.StatusServiceUnavailable,
		})
		c.CreateNode(node)
		c.Settle()
		c.Edit("web", restrict)
		c.Wait(15 * time.Minute)
		c.ExpectReached(lbtest.Stranger(), address, 80)
	})
}

func TestAdoptAnnotationTakesNothingFromALiveCluster(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
		other := lbtest.NewCluster(t, c.Cloud, lbtest.NewUID(), "")
		other.AddNode("theirs")
		other.Start()
		defer other.Stop()
		other.Serve(other.NewService("web", 80))
		id := other.Service("web").Annotations[lbtest.ID]
		web := c.NewService("web", 80)
		web.Annotations[lbtest.ID], web.Annotations["moorline.io/adopt"] = id, "true"
		c.Create(web)
		c.Wait(30 * time.Second)
		c.Delete("web")
		c.Settle()
		if c.Cloud.Snapshot().LoadBalancers.Get(id) == nil {
			t.Error("the other cluster's load balancer was deleted")
		}
	})
}
