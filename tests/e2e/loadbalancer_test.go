package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework"
)

func TestLoadBalancerLifecycle(t *testing.T) {
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		manager := b.start(2, framework.Launch{Config: managedGroups + provider})
		b.create("web", withPorts("80", "53/UDP"))
		b.awaitShape("web", "TCP:80 > TCP x2 monitored", "UDP:53 > UDP x2 monitored")
		first := b.service("web")

		b.edit("web", withPorts("443", "80"))
		b.awaitShape("web", "TCP:443 > TCP x2 monitored", "TCP:80 > TCP x2 monitored")
		b.untilEvent("web", "UpdatedLoadBalancer", func() {
			b.check(b.Client.CoreV1().Nodes().Delete(t.Context(), b.AwaitNodes()[0].Name, metav1.DeleteOptions{}))
		})
		b.awaitShape("web", "TCP:443 > TCP x1 monitored", "TCP:80 > TCP x1 monitored")
		b.wantIdentity("web", first)

		b.edit("web", withAnnotation(annotation.Internal, "true"))
		if lb := b.inCloud("web"); len(lb.floatingIPs) > 0 || b.address("web") != lb.VIPAddress.String() {
			t.Errorf("the internal Service publishes %s, and has floating IPs %v", b.address("web"), lb.floatingIPs)
		}
		b.wantNoWarnings("web")
		b.delete("web")
		if left := b.Leftovers(); len(left) > 0 {
			t.Errorf("the Service went before %v", left)
		}

		metrics, err := manager.Get(t.Context(), "/metrics")
		b.check(err)
		for _, want := range []string{
			`moorline_loadbalancer_converge_seconds_count{operation="loadbalancer_ensure"} 3`,
			`cloudprovider_openstack_reconcile_errors_total{operation="loadbalancer_delete"} 0`,
			`openstack_api_requests_total{request="loadbalancer_create"} 1`,
		} {
			if !strings.Contains(metrics, want+"\n") {
				t.Errorf("the metrics lack %s", want)
			}
		}
	})
}

func TestLoadBalancerToClusterIPAndBack(t *testing.T) {
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		b.start(1, framework.Launch{Config: provider})
		b.create("web")
		b.untilEvent("web", "DeletedLoadBalancer", func() {
			b.submitEdit("web", func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeClusterIP })
		})
		if service, left := b.service("web"), b.Leftovers(); len(service.Finalizers)+len(service.Annotations)+
			len(left) > 0 {
			t.Errorf("left behind: finalizers %v, annotations %v, resources %v",
				service.Finalizers, service.Annotations, left)
		}
		b.edit("web", func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeLoadBalancer })
		b.awaitShape("web", "TCP:80 > TCP x1")
		b.wantNoWarnings("web")
		b.delete("web")
		b.AwaitNothingLeft()
	})
}

func TestLoadBalancerDrift(t *testing.T) {
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		b.start(1, framework.Launch{
			Config: managedGroups + provider, Args: []string{"--drift-interval=1s", "--drift-deletion-limit=100"},
		})
		b.create("web")
		address, ctx := b.address("web"), t.Context()
		damages := []struct {
			name string
			do   func(built) error
		}{
			{"pool emptied", func(lb built) error { return b.octavia.SetMembers(ctx, lb.pools[0].ID, nil) }},
			{"monitor deleted", func(lb built) error { return b.octavia.DeleteMonitor(ctx, lb.pools[0].MonitorID) }},
			{"listener deleted", func(lb built) error { return b.octavia.DeleteListener(ctx, lb.listeners[0].ID) }},
			{"rule deleted", func(built) error { return b.Neutron.DeleteRule(ctx, b.nodePortRules("web")[0].ID) }},
			{"floating IP unbound", func(lb built) error {
				return b.API.Do(ctx, openstack.Request{Service: openstack.Network, Op: "unbind", Method: http.MethodPut,
					Path: openstack.Path("floatingips", lb.floatingIPs[0].ID),
					Body: openstack.Wrap("floatingip", map[string]*string{"port_id": nil})}, nil)
			}},
			{"load balancer deleted", func(lb built) error { return b.octavia.DeleteLoadBalancer(ctx, lb.ID, true) }},
		}
		for _, damage := range damages {
			t.Log(damage.name)
			b.untilEvent("web", "LoadBalancerDriftRepaired", func() { b.check(damage.do(b.inCloud("web"))) })
			b.awaitShape("web", "TCP:80 > TCP x1 monitored")
			if got, rules := b.address("web"), b.nodePortRules("web"); got != address || len(rules) != 1 {
				t.Fatalf("%s: the address went from %s to %s, and the rules are %v", damage.name, address, got, rules)
			}
		}
		b.delete("web")
		b.AwaitNothingLeft()
	})
}

// nodePortRules are the rules that open the Service's first node port on the first Node.
func (b *balancers) nodePortRules(name string) []neutron.Rule {
	b.t.Helper()
	return b.rulesOnFirstNode(int(b.service(name).Spec.Ports[0].NodePort))
}

func (b *balancers) rulesOnFirstNode(port int) []neutron.Rule {
	b.t.Helper()
	var rules []neutron.Rule
	for _, id := range b.firstNodePort().SecurityGroups {
		group, err := b.Neutron.GetSecurityGroup(b.t.Context(), id)
		b.check(err)
		rules = append(rules,
			slices.DeleteFunc(group.Rules, func(rule neutron.Rule) bool { return rule.PortMin != port })...)
	}
	return rules
}

func (b *balancers) firstNodePort() neutron.Port {
	b.t.Helper()
	ports, err := b.Neutron.ListPorts(b.t.Context(),
		neutron.PortFilter{DeviceIDs: []string{b.AwaitNodes()[0].Status.NodeInfo.SystemUUID}})
	b.check(err)
	return ports[0]
}

func TestLoadBalancersOfTwoClustersWithOneName(t *testing.T) {
	one := newBalancers(t, newScenario(t))
	other := newBalancers(t, secondCluster(t, one.Framework))
	other.ClusterName, other.Namespace, one.Namespace = one.ClusterName, metav1.NamespaceDefault,
		metav1.NamespaceDefault
	launch := framework.Launch{Config: managedGroups, Args: []string{"--drift-interval=1s"}}
	one.start(1, launch)
	other.start(2, launch)
	one.create("twin")
	other.create("twin", withPorts("443"))
	mine, theirs := one.inCloud("twin"), other.inCloud("twin")
	if mine.Name != theirs.Name || mine.ID == theirs.ID {
		t.Fatalf("want two load balancers of one name, got %s %s and %s %s", mine.Name, mine.ID, theirs.Name, theirs.ID)
	}
	one.awaitShape("twin", "TCP:80 > TCP x1 monitored")

	survivor := other.service("twin")
	one.delete("twin")
	other.check(other.hasShape("twin", "TCP:443 > TCP x2 monitored"))
	other.wantIdentity("twin", survivor)
	other.wantNoWarnings("twin")
	if repairs, rules := other.told("twin", "LoadBalancerDriftRepaired"),
		other.nodePortRules("twin"); len(repairs) > 0 || len(rules) != 1 {
		t.Errorf("the other cluster was disturbed: repairs %q, rules %v", repairs, rules)
	}
	other.delete("twin")
	one.AwaitNothingLeft()
}

func TestLoadBalancerShared(t *testing.T) {
	withEachProvider(t, func(_ *testing.T, b *balancers, provider string) {
		b.start(1, framework.Launch{Config: provider})
		b.create("owner")
		owner := b.service("owner")
		b.create("guest", withPorts("443"),
			withAnnotation(annotation.LoadBalancerID, owner.Annotations[annotation.LoadBalancerID]))
		b.awaitShape("guest", "TCP:443 > TCP x1", "TCP:80 > TCP x1")
		b.wantIdentity("guest", owner)

		b.delete("owner")
		b.awaitShape("guest", "TCP:443 > TCP x1")
		b.edit("guest", withPorts("8443"))
		b.awaitShape("guest", "TCP:8443 > TCP x1")
		b.wantIdentity("guest", owner)
		b.wantNoWarnings("guest")
		b.delete("guest")
		b.AwaitNothingLeft()
	})
}

func TestLoadBalancerDualStack(t *testing.T) {
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		if b.Seed.SubnetV6.ID == "" {
			t.Skip("the network has no IPv6 subnet")
		}
		b.start(1, framework.Launch{Config: provider})
		b.create("web", func(s *corev1.Service) { s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack) })
		lb := b.inCloud("web")
		want := []string{lb.floatingIPs[0].Address}
		if i := slices.IndexFunc(lb.VIPs(), netip.Addr.Is6); i >= 0 {
			want = append(want, lb.VIPs()[i].String())
		} else if told := b.told("web", "LoadBalancerSingleStack"); lb.Provider != "ovn" || len(told) != 1 {
			t.Errorf("the VIPs are %v; only OVN may lack IPv6, with one Event: %q", lb.VIPs(), told)
		}
		var got []string
		for _, ingress := range b.service("web").Status.LoadBalancer.Ingress {
			got = append(got, ingress.IP)
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("the Service publishes %v, want %v", got, want)
		}
		b.delete("web")
		b.AwaitNothingLeft()
	})
}

func TestLoadBalancerWithAnAccountForEachController(t *testing.T) {
	if !underPreviousRoles() {
		t.Skip("only the role of cloud-provider-openstack may make tokens")
	}
	b := newBalancers(t, newScenario(t))
	// These exist wherever it has run before. To make one, the framework first asks for the
	// namespace, and passes over the 403.
	for _, name := range []string{"node-controller", "service-controller", "route-controller"} {
		b.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: kube-system, name: " + name + "}}")
	}
	b.start(1, framework.Launch{Args: []string{"--use-service-account-credentials=true"}})
	b.create("web")
	b.awaitShape("web", "TCP:80 > TCP x1")
	b.delete("web")
	b.AwaitNothingLeft()
}
