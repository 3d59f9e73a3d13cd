package loadbalancer_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// load restarts the controller with these lines of [LoadBalancer].
func (w *world) load(lines ...string) {
	w.t.Helper()
	text := "[LoadBalancer]\n" + strings.Join(lines, "\n")
	open := func(string) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }
	loaded, warnings, err := config.Source{Paths: []string{"cloud.conf"}, Open: open}.Load()
	if err != nil || len(warnings) > 0 {
		w.t.Fatalf("error %v, warnings %v", err, warnings)
	}
	*w.options.Config = *loaded
	w.restart()
}

func TestTheFileGivesDefaultsThatAnEmptyAnnotationUndoes(t *testing.T) {
	onFake(t, func(w *world) {
		certificate := w.cloud.AddCertificateContainer("site")
		w.nodes[0].Labels["edge"] = "yes"
		w.load("flavor-id=small", "availability-zone=az2", "node-selector=edge", "lb-method=SOURCE_IP",
			"default-tls-container-ref="+certificate,
			"create-monitor=true", "monitor-delay=1m", "monitor-timeout=2500ms", "monitor-max-retries=4",
			"monitor-max-retries-down=5",
			"enable-ingress-hostname=true", "ingress-hostname-suffix=example.net")
		summary := func(service *v1.Service) string {
			lb, got := w.loadBalancer(service), w.served(service)[0]
			return strings.Join([]string{lb.FlavorID, lb.AvailabilityZone, got.pool.Algorithm, got.Certificate}, ",")
		}

		web := annotate(w.service("web"), "proxy-protocol", "true")
		w.ensure(web).quiet()
		w.has(web, "80 TERMINATED_HTTPS>PROXY 1 TCP")
		expect(w, "the settings", summary(web), "small,az2,SOURCE_IP,"+certificate)
		expect(w, "the monitor", w.served(web)[0].monitor.MonitorSettings,
			octavia.MonitorSettings{Delay: 60, Timeout: 2, MaxRetries: 4, MaxRetriesDown: 5})
		expect(w, "the address", address(web), web.Annotations[fullKey("load-balancer-address")]+".example.net")

		plain := annotate(w.service("plain"), "flavor-id", "", "availability-zone", "", "node-selector", "",
			"default-tls-container-ref", "",
			"lb-method", "", "enable-health-monitor", "false")
		w.ensure(plain).quiet()
		w.has(plain, "80 TCP>TCP 2")
		expect(w, "the settings", summary(plain), ",,SOURCE_IP,")
	})
}

func TestNoAnnotationUndoesInternalLB(t *testing.T) {
	onFake(t, func(w *world) {
		w.load("internal-lb=true")
		db := annotate(w.service("db"), "service.beta.kubernetes.io/openstack-internal-load-balancer", "false")
		db.Spec.LoadBalancerIP = "10.0.9.9"
		w.ensure(db).said("LoadBalancerSettingIgnored", "internal-lb")
		expect(w, "the address", address(db), "10.0.9.9")
		expect(w, "floating IPs", w.cloud.Snapshot().FloatingIPs.Len(), 0)
	})
}

func TestTheStrongestSourceChoosesTheFloatingSubnet(t *testing.T) {
	onFake(t, func(w *world) {
		first := w.cloud.AddSubnet(fakecloud.PublicNetworkID, "first", "203.0.113.0/25")
		w.cloud.AddSubnet(fakecloud.PublicNetworkID, "second", "192.0.2.0/24", "fast")
		w.cloud.AddSubnet(fakecloud.PublicNetworkID, "third", "198.51.100.0/24")
		w.load("floating-network-id="+fakecloud.PublicNetworkID, "floating-subnet-id="+first.ID,
			"floating-subnet=third",
			`[LoadBalancerClass "named"]`, "floating-subnet=third", `[LoadBalancerClass "tagged"]`,
			"floating-subnet-tags=fast")
		for i, row := range []struct {
			want  string
			pairs []string
		}{
			{"203.0.113.", nil},
			{"192.0.2.", []string{"floating-subnet-tags", "fast"}},
			{"198.51.100.", []string{"class", "named", "floating-subnet-id", first.ID}},
			{"192.0.2.", []string{"class", "tagged", "floating-subnet", "third"}},
		} {
			web := annotate(w.service(fmt.Sprint("web", i)), row.pairs...)
			w.ensure(web).quiet()
			expect(w, fmt.Sprint(address(web), " in ", row.want, " with ", row.pairs),
				strings.HasPrefix(address(web), row.want), true)
		}
	})
}

func TestTheStrongestSourceChoosesTheFloatingNetwork(t *testing.T) {
	onFake(t, func(w *world) {
		w.load("floating-network-id=from-the-file", `[LoadBalancerClass "dmz"]`, "floating-network-id=from-the-class")
		w.try(w.service("file")).failed("from-the-file")
		w.try(annotate(w.service("annotation"), "floating-network-id", "from-the-annotation")).failed(
			"from-the-annotation")
		w.try(annotate(w.service("class"), "floating-network-id", "from-the-annotation", "class", "dmz")).failed(
			"from-the-class")
		detected := annotate(w.service("detected"), "floating-network-id", "")
		w.ensure(detected)
		w.expectFloatingIP(address(detected), "bound")
	})
}

func TestTheStrongestSourceChoosesTheMemberSubnet(t *testing.T) {
	onFake(t, func(w *world) {
		subnet := func(name, cidr string) string {
			return w.cloud.AddNetwork(fakecloud.NetworkSpec{Name: name, CIDRs: []string{cidr}}).Subnets[0]
		}
		configured, classed, annotated := subnet("a", "172.16.1.0/24"), subnet("b", "172.16.2.0/24"),
			subnet("c", "172.16.3.0/24")
		w.load("network-id="+fakecloud.PrivateNetworkID, "member-subnet-id="+configured, `[LoadBalancerClass "dmz"]`,
			"member-subnet-id="+classed)
		for want, pairs := range map[string][]string{
			configured: nil, classed: {"class", "dmz"}, annotated: {"class", "dmz", "member-subnet-id", annotated},
		} {
			service := annotate(w.service("s"+want[:8]), pairs...)
			w.ensure(service).quiet()
			expect(w, fmt.Sprint("the subnet with ", pairs), w.served(service)[0].members[0].SubnetID, want)
		}
	})
}

func TestAPortWithoutANodePortGetsNoMembers(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web", tcp(80), v1.ServicePort{Protocol: v1.ProtocolTCP, Port: 443})
		w.ensure(web).said("LoadBalancerNoNodePort", "443")
		w.has(web, "80 TCP>TCP 2", "443 TCP>TCP 0")
	})
}

func TestTheLongestNamesFitEveryField(t *testing.T) {
	withEachProvider(t, func(w *world) {
		w.options.Cluster.Name = strings.Repeat("c", 200)
		w.configure(func(c *config.LoadBalancer) { c.ManageSecurityGroups, c.CreateMonitor = true, true })
		web := annotate(w.service(strings.Repeat("s", 63), tcp(80), tcp(443)), "moorline.io/tags",
			strings.Repeat("t", 200))
		web.Namespace, w.nodes[0].Name = strings.Repeat("n", 63), strings.Repeat("m", 253)
		w.ensure(web).quiet()
		w.has(web, "80 TCP>TCP 2 TCP", "443 TCP>TCP 2 TCP")
	})
}
