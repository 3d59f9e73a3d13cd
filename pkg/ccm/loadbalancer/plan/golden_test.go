package plan_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/build"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework/golden"
)

func now() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

type scenario struct {
	name string
	edit func(f *fixture)
}

func TestGeneratedPlansForANewService(t *testing.T) {
	checkGolden(t, "new", func(*fixture) {}, []scenario{
		{"the defaults", func(*fixture) {}},
		{"internal", func(f *fixture) { f.web.Annotations[annotation.Internal] = "true" }},
		{"security groups and monitors", func(f *fixture) {
			f.config.LoadBalancer.ManageSecurityGroups, f.config.LoadBalancer.CreateMonitor = true, true
		}},
		{"ovn", func(f *fixture) { f.config.LoadBalancer.Provider = model.OVN }},
		{"ovn, with a Node that is no server", func(f *fixture) {
			f.config.LoadBalancer.Provider = model.OVN
			f.seen.Nodes[1].FixedIPs, f.seen.Nodes[1].Addresses[0] = nil, netip.MustParseAddr("172.16.0.1")
		}},
		{"ovn, with ranges that nothing enforces", func(f *fixture) {
			f.config.LoadBalancer.Provider = model.OVN
			restrict(f)
		}},
		{"ranges, on an Octavia that may refuse them at creation", func(f *fixture) {
			f.seen.Version.Minor = 27
			restrict(f)
		}},
		{"a flavor that does not exist", func(f *fixture) {
			f.annotate("flavor-id", "22222222-2222-4222-8222-222222222222")
			f.seen.Flavors.Read = true
		}},
		{"no floating IP left", func(f *fixture) { f.seen.FloatingQuotaFull = true }},
	})
}

func TestGeneratedPlansForAnEdit(t *testing.T) {
	checkGolden(t, "edit", (*fixture).serve, []scenario{
		{"none", func(*fixture) {}},
		{"a Node joins", (*fixture).addNode},
		{"a Node is NotReady", func(f *fixture) { f.seen.Nodes[0].NotReady = true }},
		{"a Node is excluded", func(f *fixture) { f.seen.Nodes[0].Excluded = true }},
		{"a port is added while a Node joins", func(f *fixture) {
			f.web.Spec.Ports = append(f.web.Spec.Ports, port(443))
			f.addNode()
		}},
		{"the port changes", func(f *fixture) { f.web.Spec.Ports[0] = port(81) }},
		{"a port is added as the health check node port goes", func(f *fixture) {
			f.web.Spec.Ports = slices.Insert(f.web.Spec.Ports, 0, port(79))
			pool := f.lb.Pools[0]
			pool.MonitorID, pool.Monitor = "monitor", &octavia.Monitor{ID: "monitor", Status: octavia.Active}
			pool.Monitor.Type, pool.Monitor.Tags = "HTTP", f.lb.Listeners[0].Tags
			for i := range pool.Members {
				pool.Members[i].MonitorPort = 32000
			}
		}},
		{"PROXY protocol", func(f *fixture) { f.annotate("proxy-protocol", "v2") }},
		{"another member subnet", func(f *fixture) {
			for i := range f.lb.Pools[0].Members {
				f.lb.Pools[0].Members[i].SubnetID = "former"
			}
			f.annotate("member-subnet-id", "subnet")
		}},
		{"TCP becomes HTTP", func(f *fixture) { f.annotate("x-forwarded-for", "true") }},
		{"another address", func(f *fixture) { f.web.Spec.LoadBalancerIP = "192.0.2.2" }},
		{"a bad value while a Node joins", func(f *fixture) {
			f.annotate("timeout-client-data", "abc")
			f.addNode()
		}},
		{"the load balancer is busy", func(f *fixture) {
			f.lb.Status, f.lb.Listeners, f.lb.Pools = octavia.PendingUpdate, nil, nil
		}},
		{"the load balancer is in ERROR", func(f *fixture) { f.lb.Status = octavia.Error }},
		{"deleted", remove},
		{"deleted, where releasing is forbidden", func(f *fixture) {
			remove(f)
			f.forbid("", model.ReleaseFloatingIP, "192.0.2.1")
		}},
	})
}

func TestGeneratedPlansForARestriction(t *testing.T) {
	checkGolden(t, "restriction", (*fixture).serve, []scenario{
		{"ranges", restrict},
		{"ranges that Octavia refuses", func(f *fixture) {
			restrict(f)
			f.forbid(lbID, model.NarrowListener, "TCP:80")
		}},
		{"ranges that Octavia refuses, as it does the closing", func(f *fixture) {
			restrict(f)
			f.forbid(lbID, model.NarrowListener, "TCP:80")
			f.forbid(lbID, model.CloseListener, "TCP:80")
		}},
		{"internal, with a bad value", func(f *fixture) {
			f.web.Annotations[annotation.Internal] = "true"
			f.annotate("timeout-client-data", "abc")
		}},
		{"unreadable", func(f *fixture) { f.web.Annotations[annotation.Internal] = "perhaps" }},
	})
}

func TestGeneratedPlansByOwnership(t *testing.T) {
	checkGolden(t, "ownership", (*fixture).serve, []scenario{
		{"format 1", func(f *fixture) {
			id := model.Identify(f.web, cluster())
			f.seen.FloatingIPs[0].Description = id.Owner.Stamp(id.Cluster).Describe(
				"Floating IP for Kubernetes external service shop/web from cluster prod")
			f.web.Annotations[annotation.State] = `{"loadBalancer":"` + lbID + `","floatingIP":"ip"}`
		}},
		{"inherited", (*fixture).inherit},
		{"inherited, with another cluster's members", func(f *fixture) {
			f.inherit()
			f.seen.Nodes, f.lb.Pools[0].Members = f.seen.Nodes[:1], f.lb.Pools[0].Members[1:]
		}},
		{"a guest from the same namespace", func(f *fixture) { f.name(f.addService("shop", "guest", 81)) }},
		{"a guest from another namespace", func(f *fixture) { f.name(f.addService("other", "guest", 81)) }},
		{"a guest from a namespace that the owner admits", func(f *fixture) {
			f.web.Annotations[annotation.ShareWith] = "other"
			f.name(f.addService("other", "guest", 81))
		}},
		{"two guests that want one port", func(f *fixture) {
			f.name(f.addService("shop", "guest", 81))
			f.name(f.addService("shop", "rival", 81))
		}},
	})
}

func restrict(f *fixture) { f.web.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"} }

func remove(f *fixture) { f.web.DeletionTimestamp = &metav1.Time{Time: now()} }

func checkGolden(t *testing.T, file string, prepare func(*fixture), scenarios []scenario) {
	var text strings.Builder
	for _, scenario := range scenarios {
		f := newFixture()
		prepare(f)
		scenario.edit(f)
		in := plan.Input{Request: f.request(), History: f.history, Now: now()}
		in.Desired = build.Desired(in.Request, &f.seen)
		planned := plan.For(in)

		fmt.Fprintf(&text, "# %s\n", scenario.name)
		for i, want := range in.Desired {
			printDesired(&text, want)
			printOutcome(&text, planned.Services[i])
		}
		printSteps(&text, planned.Steps)
		text.WriteString("\n")
	}
	golden.Check(t, "testdata/"+file+".golden", strings.ReplaceAll(text.String(), lbID, "lb"))
}

func printDesired(text *strings.Builder, want *model.Desired) {
	fmt.Fprintf(text, "%s: %s\n", want.Owner, []string{"everything", "members only", "restrictions only"}[want.Scope])
	for _, at := range want.Placements {
		fmt.Fprintf(text, "  place: provider=%s subnet=%s floating=%s\n",
			at.Provider, at.SubnetID, want.Floating.NetworkID)
	}
	for _, listener := range want.Listeners {
		fmt.Fprintf(text, "  listener: %s %s>%s from %s to", listener.Slot, listener.Protocol, listener.PoolProtocol,
			want.Exposure.Ranges)
		for _, backend := range listener.Backends {
			fmt.Fprintf(text, " %s:%d%s%s", backend.Address, listener.NodePort,
				when(backend.Down, "(down)"), when(backend.Unusable, "(unusable)"))
		}
		if listener.Monitor != nil {
			fmt.Fprintf(text, " monitor=%s", listener.Monitor.Type)
		}
		text.WriteString("\n")
	}
}

func printOutcome(text *strings.Builder, planned *plan.Service) {
	if planned.Status != nil {
		for _, ingress := range planned.Status.Ingress {
			fmt.Fprintf(text, "  publish: %s\n", ingress.IP)
		}
	}
	for _, notice := range planned.Notices {
		fmt.Fprintf(text, "  event: %s %s\n", notice.Type, notice.Reason)
	}
	text.WriteString(when(len(planned.Problems) > 0, "  fails\n") + when(planned.Wait.For != "", "  waits\n"))
}

func printSteps(text *strings.Builder, steps []model.Step) {
	for i, step := range steps {
		fmt.Fprintf(text, "%d. %s %s %s [%s%s%s]",
			i+1, step.Service, step.Op, strings.TrimSpace(step.Target+" "+step.Detail),
			step.Class, when(step.Destructive, ", destructive"), when(step.Blocked, ", blocked"))
		var after []int
		for j, earlier := range steps {
			if slices.Contains(step.After, earlier.Key) {
				after = append(after, j+1)
			}
		}
		text.WriteString(when(len(after) > 0, fmt.Sprint(" after ", after)) + "\n")
	}
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
