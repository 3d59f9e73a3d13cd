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
	group  = "moorline.io/load-balancer-group"
	flavor = lbtest.Prefix + "flavor-id"
)

// inGroup takes further annotations as keys and values.
func inGroup(c *lbtest.Cluster, name, value string, port int32, more ...string) *v1.Service {
	service := c.NewService(name, port)
	service.Annotations[group] = value
	for i := 0; i < len(more); i += 2 {
		service.Annotations[more[i]] = more[i+1]
	}
	return service
}

func TestGroupArrivesTogetherAndLeavesOneByOne(t *testing.T) {
	for _, settings := range []string{serviceGroups, ovn + nodeGroup} {
		afterEachWrite(t, fakecloud.Options{}, settings, func(t *testing.T, c *lbtest.Cluster, crash func(func())) {
			crash(func() {
				for i, name := range []string{"c", "a", "b"} {
					c.Create(inGroup(c, name, "edge", int32(81+i)))
				}
			})
			address := c.Address("c")
			expectAddress(t, c, address, "a", "b")
			expectBalancers(t, c, 1)
			whileServing(t, c, address, []int32{83}, func() {
				c.Delete("c")
				c.Delete("a")
				c.Settle()
			})
			expectNoWarnings(t, c, "a", "b", "c")
			deleteAll(t, c, "b")
		})
	}
}

func TestGroupOutlivesItsFirstService(t *testing.T) {
	afterEachWrite(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster, crash func(func())) {
		address := c.Serve(inGroup(c, "first", "edge", 80))
		c.Serve(inGroup(c, "second", "edge", 81))
		whileServing(t, c, address, []int32{81}, func() { crash(func() { c.Delete("first") }) })
		if got := c.Serve(inGroup(c, "first", "edge", 80)); got != address {
			t.Errorf("a later Service gets %s, want %s", got, address)
		}
		// Only an owner mends the address.
		c.Must(c.Cloud.Do(fakecloud.Network, "PUT", "floatingips/"+floatingIP(c, address).ID,
			`{"floatingip":{"port_id":null}}`, nil))
		c.Settle()
		expectOpen(c, lbtest.Client(), address, 81)
		deleteAll(t, c, "first", "second")
	})
}

func TestJoiningAndLeavingAGroup(t *testing.T) {
	for _, leaver := range []string{"web", "new"} {
		served(t, serviceGroups, func(t *testing.T, c *lbtest.Cluster, address string) {
			c.Annotate("web", group, "edge")
			c.Serve(inGroup(c, "new", "edge", 81))
			c.Serve(c.NewService("other", 82))
			c.Annotate("other", group, "edge")
			c.Settle()
			c.Annotate(leaver, group, "not a name")
			c.Settle()
			expectAddress(t, c, address, "web", "new", "other")
			expectBalancers(t, c, 1)

			whileServing(t, c, address, []int32{82}, func() {
				c.Edit(leaver, func(s *v1.Service) { delete(s.Annotations, group) })
				c.Settle()
			})
			port := c.Service(leaver).Spec.Ports[0].Port
			expectBalancers(t, c, 2)
			c.ExpectReached(lbtest.Client(), address, port)
			expectOpen(c, lbtest.Client(), c.Address(leaver), port)
			deleteAll(t, c, "web", "new", "other")
		})
	}
}

func TestGroupAdmitsOnlyTheNamespacesThatItNames(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
		c.Create(inGroup(c, "shop/cart", "ingress/edge", 81))
		c.Settle()
		expectBalancers(t, c, 0)
		c.ExpectEvent("cart", "a Service in namespace ingress")

		address := c.Serve(inGroup(c, "ingress/first", "edge", 80))
		c.ExpectWarning("cart", "moorline.io/share-with")
		if c.Serve(inGroup(c, "shop/own", "edge", 82)) == address {
			t.Error("the group edge of another namespace shares the address")
		}
		expectAddress(t, c, "", "shop/cart")

		c.Serve(inGroup(c, "ingress/second", "edge", 443, "moorline.io/share-with", "shop"))
		expectAddress(t, c, address, "shop/cart")
	})
}

func TestClashIsRefusedOnTheLaterService(t *testing.T) {
	for name, test := range map[string]struct {
		port int32
		more []string
		says string
	}{
		"port":     {80, nil, "port TCP:80"},
		"flavor":   {81, []string{flavor, "large"}, "flavor-id"},
		"provider": {81, []string{"moorline.io/provider", "ovn"}, "provider"},
		"address":  {81, []string{"moorline.io/floating-ip", "192.0.2.77"}, "floating IP"},
		"internal": {81, []string{lbtest.Internal, "true"}, "internal"},
	} {
		t.Run(name, func(t *testing.T) {
			lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
				c.Serve(inGroup(c, "web", "edge", 80))
				c.Cloud.ResetRequests()
				c.Create(inGroup(c, "api", "edge", test.port, test.more...))
				c.Settle()
				c.ExpectWarning("api", test.says, "Service default/web")
				expectNoWarnings(t, c, "web")
				expectNoWrites(t, c)
			})
		})
	}
}

func TestInternalServicesShareAndAreNeverExposed(t *testing.T) {
	for _, byID := range []bool{false, true} {
		lbtest.Run(t, fakecloud.Options{}, serviceGroups+"max-shared-lb=3", func(t *testing.T, c *lbtest.Cluster) {
			address := c.Serve(inGroup(c, "web", "edge", 80, lbtest.Internal, "true"))
			guests := []*v1.Service{
				inGroup(c, "db", "edge", 81, lbtest.Internal, "true"), inGroup(c, "public", "edge", 82),
			}
			for _, guest := range guests {
				if byID {
					delete(guest.Annotations, group)
					guest.Annotations[lbtest.ID] = c.Service("web").Annotations[lbtest.ID]
				}
				c.Create(guest)
			}
			c.Settle()
			expectAddress(t, c, address, "db")
			c.ExpectWarning("public", "no floating IP", "Service default/web")
			c.Delete("public")

			whileServing(t, c, address, []int32{80, 81}, func() {
				c.Annotate("web", lbtest.Internal, "false")
				c.Settle()
			})
			c.ExpectWarning("web", "would expose Service default/db")
			if ips := c.Cloud.Snapshot().FloatingIPs.All(); len(ips) > 0 {
				t.Errorf("there is a floating IP: %v", ips[0])
			}
			c.Annotate("db", lbtest.Internal, "false")
			c.Settle()
			if public := c.Address("web"); public == address || c.Address("db") != public {
				t.Errorf("once both are public they have %s and %s", public, c.Address("db"))
			}
		})
	}
}

func TestOwnerGetsItsAddressBackAfterClusterIP(t *testing.T) {
	for _, guestStays := range []bool{true, false} {
		t.Run(fmt.Sprint("guest stays: ", guestStays), func(t *testing.T) {
			lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
				ingress, guest := c.NewService("ingress", 80), c.NewService("guest", 81)
				ingress.Spec.LoadBalancerIP = c.Cloud.AddFloatingIP("reserved", "").Address
				address := c.Serve(ingress)
				guest.Annotations[lbtest.ID] = c.Service("ingress").Annotations[lbtest.ID]
				c.Serve(guest)
				c.Edit("ingress", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
				if c.Wait(time.Minute); !guestStays {
					c.Delete("guest")
				}
				c.Settle()
				c.Start()
				c.Edit("ingress", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
				c.Settle()
				expectAddress(t, c, address, "ingress")
				expectOpen(c, lbtest.Client(), address, 80)
				expectNoWarnings(t, c, "ingress", "guest")
			})
		})
	}
}

func TestFormingAGroupKeepsTheAddressInAnyOrder(t *testing.T) {
	slow := fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerBuild: 30 * time.Second}}
	for name, before := range map[string]func(*lbtest.Cluster){
		"a new Service is quicker": func(c *lbtest.Cluster) {
			c.Create(inGroup(c, "api", "edge", 81))
			c.Wait(5 * time.Second)
		},
		"its guest is first": func(c *lbtest.Cluster) {
			guest := c.NewService("api", 81)
			guest.Annotations[lbtest.ID] = c.Service("web").Annotations[lbtest.ID]
			c.Serve(guest)
			c.Annotate("api", group, "edge")
			c.Settle()
		},
		"it is paused": func(c *lbtest.Cluster) {
			c.Annotate("web", "moorline.io/paused", "true")
			c.Annotate("web", group, "edge")
			c.Create(inGroup(c, "api", "edge", 81))
			c.Settle()
		},
	} {
		t.Run(name, func(t *testing.T) {
			lbtest.Run(t, slow, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
				address := c.Serve(c.NewService("web", 80))
				before(c)
				c.Edit("web", func(s *v1.Service) {
					s.Annotations[group], s.Annotations["moorline.io/paused"] = "edge", "false"
				})
				c.Settle()
				expectAddress(t, c, address, "web", "api")
				expectBalancers(t, c, 1)
			})
		})
	}
}

func TestServiceThatWaitsForItsSecretHoldsUpNoGroup(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
		c.Policy.TLSSecrets = true
		c.Start()
		c.Create(inGroup(c, "https", "edge", 443, tlsSecret, "web-tls"))
		c.Wait(time.Minute)
		address := c.Serve(inGroup(c, "solver", "edge", 80))
		issue(t, c, "web-tls")
		c.Settle()
		expectAddress(t, c, address, "https")
	})
}

func TestOwnerThatIsSpoiledBeforeItsFirstAddressHoldsUpNoGroup(t *testing.T) {
	for name, spoiled := range map[string]struct {
		settings string
		edit     func(*v1.Service)
	}{
		"ranges with no security groups": {ovn, restrict},
		"ranges behind a wide rule":      {ovn + serviceGroups, restrict},
		"a bad value": {"", func(s *v1.Service) {
			s.Annotations[lbtest.Prefix+"timeout-client-data"] = "abc"
		}},
	} {
		t.Run(name, func(t *testing.T) {
			options := fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerBuild: time.Minute}}
			lbtest.Run(t, options, spoiled.settings, func(t *testing.T, c *lbtest.Cluster) {
				c.OpenNodePorts(everyone)
				web := inGroup(c, "web", "edge", 443)
				c.Create(web)
				c.Wait(10 * time.Second)
				expectBalancers(t, c, 1)
				c.Edit("web", spoiled.edit)
				address := c.Serve(inGroup(c, "mail", "edge", 25))
				c.Settle()
				expectBalancers(t, c, 1)
				c.ExpectReached(lbtest.Stranger(), address, 443)

				c.Edit("web", func(s *v1.Service) { s.Annotations, s.Spec = web.Annotations, web.Spec })
				c.Settle()
				expectAddress(t, c, address, "web", "mail")
				expectBalancers(t, c, 1)
			})
		})
	}
}

func TestServiceThatIsSpoiledOnItsWayToANewGroupHoldsItNotUp(t *testing.T) {
	options := fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerBuild: time.Minute}}
	lbtest.Run(t, options, "", func(_ *testing.T, c *lbtest.Cluster) {
		c.OpenNodePorts(everyone)
		c.Serve(inGroup(c, "stays", "old", 80))
		address := c.Serve(inGroup(c, "web", "old", 443))
		c.Annotate("web", group, "new")
		c.Wait(10 * time.Second)
		c.Annotate("web", lbtest.Prefix+"timeout-client-data", "abc")
		expectOpen(c, lbtest.Client(), c.Serve(inGroup(c, "mail", "new", 25)), 25)
		expectOpen(c, lbtest.Client(), address, 443)
	})
}

func TestGroupWhoseLoadBalancerCannotBeReadGetsNoSecond(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
		address := c.Serve(inGroup(c, "web", "edge", 443))
		c.Cloud.Inject(fakecloud.Fault{
			Match:  fakecloud.Match{Method: http.MethodGet, Path: "loadbalancers/" + expectBalancers(t, c, 1)[0].ID},
			Status: http.StatusForbidden,
		})
		c.Create(inGroup(c, "mail", "edge", 25))
		c.Settle()
		c.ExpectWarning("web", "403")
		expectBalancers(t, c, 1)

		c.Cloud.ClearFaults()
		c.Wait(12 * time.Minute)
		expectAddress(t, c, address, "web", "mail")
	})
}

func TestAddressOfADeletedLoadBalancerWhoseOwnerLeftIsUsedAgainOrReleased(t *testing.T) {
	for _, inAGroup := range []bool{true, false} {
		lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
			c.OpenNodePorts(everyone)
			address := c.Serve(inGroup(c, "web", "edge", 443))
			id := c.Service("web").Annotations[lbtest.ID]
			mail := inGroup(c, "mail", "edge", 25)
			if !inAGroup {
				mail.Annotations = map[string]string{lbtest.ID: id}
			}
			c.Serve(mail)
			if !c.CrashAfterWrite(1, func() { c.Delete("web") }) {
				t.Fatal("the owner handed nothing over")
			}
			c.Stop()
			must(t, c.Cloud.Do(fakecloud.LoadBalancing, http.MethodDelete, "lbaas/loadbalancers/"+id+"?cascade=true",
				nil, nil))
			c.Start()
			if c.Settle(); inAGroup {
				expectOpen(c, lbtest.Client(), address, 25)
			}
			deleteAll(t, c, "mail")
		})
	}
}

func TestPausedInternalGuestIsNotExposedByAReplacedManifest(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, "", func(t *testing.T, c *lbtest.Cluster) {
		c.Serve(inGroup(c, "web", "edge", 80, lbtest.Internal, "true"))
		c.Serve(inGroup(c, "db", "edge", 81, lbtest.Internal, "true"))
		c.Annotate("db", "moorline.io/paused", "true")
		c.Cloud.ResetRequests()
		c.Edit("web", func(s *v1.Service) { s.Annotations = map[string]string{group: "edge"} })
		c.Settle()
		c.ExpectWarning("web", "would expose Service default/db")
		expectNoWrites(t, c)
	})
}
