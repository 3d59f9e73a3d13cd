package balancers

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// edit changes a Service that serves port 80 from node-1, and excludes nobody.
type edit struct {
	apply func(*lbtest.Cluster, *v1.Service)
	// proxyOnly is for an edit that OVN cannot make. One with a gap may close the port for a few writes.
	proxyOnly, gap bool
}

const selector = lbtest.Prefix + "node-selector"

func annotate(key, value string) func(*lbtest.Cluster, *v1.Service) {
	return func(_ *lbtest.Cluster, s *v1.Service) { s.Annotations[key] = value }
}

func edits() map[string]edit {
	return map[string]edit{
		"other Nodes": {apply: annotate(selector, v1.LabelHostname+"=node-2")},
		"node port":   {apply: func(_ *lbtest.Cluster, s *v1.Service) { s.Spec.Ports[0].NodePort += 100 }},
		"new port": {apply: func(c *lbtest.Cluster, s *v1.Service) {
			s.Spec.Ports = append(s.Spec.Ports, c.NewPort(443))
		}},
		"monitor": {apply: annotate(lbtest.Prefix+"enable-health-monitor", "true")},
		"PROXY":   {apply: annotate(lbtest.Prefix+"proxy-protocol", "true"), proxyOnly: true},
		"HTTP":    {apply: annotate(lbtest.Prefix+"x-forwarded-for", "true"), proxyOnly: true, gap: true},
		"TLS": {proxyOnly: true, gap: true, apply: func(c *lbtest.Cluster, s *v1.Service) {
			s.Annotations[lbtest.Prefix+"default-tls-container-ref"] = c.Cloud.AddCertificateContainer("site")
		}},
		"address": {gap: true, apply: func(c *lbtest.Cluster, s *v1.Service) {
			s.Spec.LoadBalancerIP = c.Cloud.AddFloatingIP("reserved", "").Address
		}},
	}
}

// refusals gives, for the ID of the floating IP that is in use, the writes that the cloud refuses.
// Each leaves the way back open.
func refusals(floatingIPID string) map[string]fakecloud.Match {
	otherAddress := fakecloud.Match{Writes: true, Path: "^floatingips/", When: func(r fakecloud.Request) bool {
		return !strings.Contains(r.Path, floatingIPID)
	}}
	// A trial on another port succeeds, so the refusal comes once the old listener is gone.
	onTheRealPort := lbtest.WritesLike(`^POST lbaas/listeners .*"protocol":"(HTTP|TERM)`)
	otherProtocol := onTheRealPort.When
	onTheRealPort.When = func(r fakecloud.Request) bool {
		return otherProtocol(r) && strings.Contains(r.Body, `"protocol_port":80,`)
	}
	return map[string]fakecloud.Match{
		"the replacing listener": onTheRealPort,
		"nothing":                lbtest.WritesLike(`^$`),
		"members":                lbtest.WritesLike(`/members |"members":`),
		"pools":                  lbtest.WritesLike(`^POST lbaas/pools `),
		"monitors":               lbtest.WritesLike(`^POST lbaas/healthmonitors`),
		"new listeners": lbtest.WritesLike(
			`^POST lbaas/listeners .*("protocol":"(HTTP|TERM)|"protocol_port":443)`),
		"listener updates": lbtest.WritesLike(`^PUT lbaas/listeners/`),
		"rules":            lbtest.WritesLike(`^POST security-group-rules`),
		"ports":            lbtest.WritesLike(`^PUT ports/`),
		"the new address":  otherAddress,
	}
}

// TestFailedEditLeavesTheServiceServing tries each edit against each refusal that it meets, with a
// crash after each write.
func TestFailedEditLeavesTheServiceServing(t *testing.T) {
	for provider, settings := range map[string]string{"amphora": serviceGroups, "ovn": ovn + serviceGroups} {
		for name, e := range edits() {
			if e.proxyOnly && provider == "ovn" {
				continue
			}
			for refused := range refusals("") {
				t.Run(provider+"/"+name+"/"+refused, func(t *testing.T) {
					t.Parallel()
					for write, again := 1, true; again && !t.Failed(); write++ {
						again = e.try(t, settings, refused, write) && write < 12
					}
				})
			}
		}
	}
}

// try reports whether a crash after a later write could end differently.
func (e edit) try(t *testing.T, settings, refused string, crashAfter int) (again bool) {
	options := fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerChange: time.Second}}
	lbtest.Run(t, options, settings, func(t *testing.T, c *lbtest.Cluster) {
		web := c.NewService("web", 80)
		web.Annotations[selector] = v1.LabelHostname + "=node-1"
		match := refusals(floatingIP(c, c.Serve(web)).ID)[refused]
		c.Cloud.ResetRequests()
		c.Cloud.Inject(fakecloud.Fault{Match: match, Status: http.StatusBadRequest, Message: lbtest.Refused})
		serves := func() bool { return len(c.Reached(lbtest.Client(), c.Address("web"), 80)) > 0 }

		whileChecking(c, func() {
			if !e.gap && !serves() {
				t.Errorf("with a crash after write %d, a write cut the Service off", crashAfter)
			}
		}, func() {
			again = c.CrashAfterWrite(crashAfter, func() { c.Edit("web", func(s *v1.Service) { e.apply(c, s) }) })
			c.Settle()
		})
		// Later tries of a refused edit must not close the port again and again.
		const samples = 200
		down := 0
		for range samples {
			if c.Wait(3 * time.Second); !serves() {
				down++
			}
		}
		if down > samples/20 {
			t.Fatalf("with a crash after write %d, the Service is down in %d of %d samples", crashAfter, down, samples)
		}
		if c.Cloud.Count(match) > 0 {
			c.ExpectWarning("web", lbtest.Refused)
		} else if refused != "nothing" {
			again = false
		}

		c.Cloud.ClearFaults()
		c.Wait(12 * time.Minute)
		want := strings.TrimPrefix(c.Service("web").Annotations[selector], v1.LabelHostname+"=")
		for _, port := range c.Service("web").Spec.Ports {
			c.ExpectReached(lbtest.Client(), cmp.Or(c.Service("web").Spec.LoadBalancerIP, c.Address("web")),
				port.Port, want)
		}
	})
	return again
}

func TestDoomedServiceTakesNothing(t *testing.T) {
	const absent = "00000000-0000-4000-8000-00000000dead"
	for name, doom := range map[string]func(*lbtest.Cluster, *v1.Service){
		"network":          annotate(lbtest.Prefix+"network-id", absent),
		"subnet":           annotate(lbtest.Prefix+"subnet-id", absent),
		"member subnet":    annotate(lbtest.Prefix+"member-subnet-id", absent),
		"port":             annotate(lbtest.Prefix+"port-id", absent),
		"flavor":           annotate(lbtest.Prefix+"flavor-id", absent),
		"zone":             annotate(lbtest.Prefix+"availability-zone", "nowhere"),
		"floating network": annotate(lbtest.Prefix+"floating-network-id", absent),
		"provider":         annotate(provider, "nosuch"),
		"provider in cloud.conf": func(c *lbtest.Cluster, _ *v1.Service) {
			c.Configure(serviceGroups + "lb-provider=nosuch")
		},
		"floating IP in use": func(c *lbtest.Cluster, s *v1.Service) {
			s.Spec.LoadBalancerIP = c.Cloud.AddFloatingIP("", c.AddNode("busy").PortIDs[0]).Address
		},
		"floating IP of nobody": func(_ *lbtest.Cluster, s *v1.Service) { s.Spec.LoadBalancerIP = "192.0.2.9" },
		"floating IP quota": func(c *lbtest.Cluster, _ *v1.Service) {
			c.Cloud.Configure(func(o *fakecloud.Options) {
				o.Quotas = map[fakecloud.Quota]int{fakecloud.FloatingIPs: 0}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			lbtest.Run(t, fakecloud.Options{}, serviceGroups+"subnet-id=", func(t *testing.T, c *lbtest.Cluster) {
				web := c.NewService("web", 80)
				doom(c, web)
				c.Create(web)
				c.Settle()
				c.ExpectWarning("web")
				if writes := slices.DeleteFunc(c.Cloud.Writes(), func(r fakecloud.Request) bool {
					return !r.Applied
				}); len(writes) > 0 {
					t.Errorf("it was given something: %s", writes[0])
				}
			})
		})
	}
}

func TestNodeThatIsNoServerSpoilsNothing(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, ovn+"subnet-id=", func(_ *testing.T, c *lbtest.Cluster) {
		c.OpenNodePorts(everyone)
		old := c.Serve(c.NewService("old", 80))
		metal := c.Node("node-1")
		metal.Name, metal.UID, metal.Spec.ProviderID = "metal", lbtest.NewUID(), "baremetal://1"
		metal.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "192.168.7.7"}}
		c.CreateNode(metal)
		c.AddNode("node-3")
		fresh := c.Serve(c.NewService("new", 80))
		c.ExpectReached(lbtest.Client(), old, 80, "node-1", "node-2", "node-3")
		c.ExpectReached(lbtest.Client(), fresh, 80, "node-1", "node-2", "node-3")
		c.ExpectWarning("new", "metal")
	})
}

func TestForbiddenCleanUpBlocksNoDeletion(t *testing.T) {
	for forbidden, settings := range map[string]string{
		"^DELETE floatingips/": serviceGroups, "^(DELETE|PUT) floatingips/": serviceGroups,
		"^DELETE security-groups/": serviceGroups, "^PUT ports/": serviceGroups,
		"^DELETE security-group-rules/": nodeGroup,
	} {
		t.Run(forbidden, func(t *testing.T) {
			lbtest.Run(t, fakecloud.Options{}, settings, func(t *testing.T, c *lbtest.Cluster) {
				address := c.Serve(c.NewService("web", 80))
				c.Refuse(http.StatusForbidden, forbidden)
				c.Delete("web")
				c.Within(20*time.Second, "the address is cut off", func() bool {
					return len(c.Reached(lbtest.Client(), address, 80)) == 0
				})
				c.Settle()
				left := slices.DeleteFunc(leftovers(c.Cloud.Snapshot()), func(what string) bool {
					return strings.HasPrefix(what, "rule ")
				})
				if c.Service("web") != nil || len(left) > 1 {
					t.Errorf("the Service stays, or more is left than was refused: %q", left)
				}
				c.ExpectWarning("web", "gc")
			})
		})
	}
}

// Magnum and the Cluster API janitor find what a cluster left by how its description starts and ends.
func TestDescriptionsKeepThePreviousStartAndEnding(t *testing.T) {
	check := func(t *testing.T, c *lbtest.Cluster) {
		state := c.Cloud.Snapshot()
		address := regexp.MustCompile(`^Floating IP for Kubernetes external service \S+ .*from cluster kubernetes$`)
		if text := floatingIP(c, c.Address(webKey(c))).Description; !address.MatchString(text) {
			t.Errorf("the floating IP has %q", text)
		}
		group := regexp.MustCompile(`^Security Group for \S+ .*Service LoadBalancer in cluster kubernetes$`)
		for _, g := range state.SecurityGroups.All() {
			if strings.HasPrefix(g.Name, "lb-sg-") && !group.MatchString(g.Description) {
				t.Errorf("the security group has %q", g.Description)
			}
		}
	}
	lbtest.Run(t, fakecloud.Options{}, serviceGroups, func(t *testing.T, c *lbtest.Cluster) {
		c.Serve(c.NewService("web", 80))
		check(t, c)
	})
	onEachRecording(t, func(t *testing.T, c *lbtest.Cluster, _ []v1.Service) {
		c.Start()
		c.Settle()
		check(t, c)
	})
}

// webKey finds the Service web in any namespace.
func webKey(c *lbtest.Cluster) string {
	list, err := c.Kube.CoreV1().Services("").List(context.Background(), metav1.ListOptions{})
	c.Must(err)
	return key(list.Items[slices.IndexFunc(list.Items, func(s v1.Service) bool { return s.Name == "web" })])
}
