package loadbalancer_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func ipMode(service *v1.Service) v1.LoadBalancerIPMode {
	return *service.Status.LoadBalancer.Ingress[0].IPMode
}

func TestPortsAndNodesChangeInPlace(t *testing.T) {
	withEachProvider(t, func(w *world) {
		web := w.service("web", tcp(80), udp(53))
		w.ensure(web).seamless().quiet()
		w.has(web, "53 UDP>UDP 2", "80 TCP>TCP 2")
		id, public := idOf(web), address(web)
		w.expectFloatingIP(public, "bound")
		expect(w, "the name", w.loadBalancer(web).Name, "kube_service_kubernetes_default_web")
		expect(w, "ipMode", ipMode(web), v1.LoadBalancerIPModeVIP)

		web.Spec.Ports = []v1.ServicePort{tcp(443), tcp(80)}
		w.ensure(web).quiet().wrote(model.CreatePool, on(model.SetMembers, "TCP:443"),
			on(model.CreateListener, "TCP:443"),
			model.DeletePool, on(model.DeleteListener, "UDP:53"))

		w.addNodes(1)
		w.ensure(web).seamless().wrote(on(model.SetMembers, "TCP:443"), on(model.SetMembers, "TCP:80"))
		w.dropNode()
		web.Spec.Ports[1].NodePort++
		web.Annotations["moorline.io/drain-timeout"] = "0"
		w.ensure(web).wrote(on(model.SetMembers, "TCP:443"), on(model.SetMembers, "TCP:80"))
		slices.Reverse(web.Spec.Ports)
		w.ensure(web).wrote()

		w.has(web, "80 TCP>TCP 2", "443 TCP>TCP 2")
		expect(w, "the load balancer", idOf(web), id)
		expect(w, "the address", address(web), public)
	})
}

func TestSettingsChangeInPlace(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		expect(w, "the ranges", fmt.Sprint(w.served(web)[0].AllowedCIDRs), "[]")
		annotate(web, "connection-limit", "100", "timeout-client-data", "1m", "timeout-member-connect", "7",
			"timeout-member-data", "8",
			"timeout-tcp-inspect", "9", "lb-method", "least_connections", "enable-health-monitor", "yes",
			"moorline.io/tags", "team-a, prod")
		web.Spec.SessionAffinity, web.Spec.LoadBalancerSourceRanges = v1.ServiceAffinityClientIP,
			[]string{" 192.0.2.7/24", "2001:db8::/32"}
		w.ensure(web).quiet()
		got := w.served(web)[0]
		expect(w, "the listener", fmt.Sprint(*got.ConnectionLimit, *got.TimeoutClientData, *got.TimeoutMemberConnect,
			*got.TimeoutMemberData, *got.TimeoutTCPInspect, got.AllowedCIDRs),
			"100 60000 7 8 9 [192.0.2.0/24]")
		expect(w, "the pool", got.pool.Algorithm+" "+got.pool.Persistence.Type, "LEAST_CONNECTIONS SOURCE_IP")
		expect(w, "the user's tags",
			slices.Contains(got.Tags, "prod") && slices.Contains(w.loadBalancer(web).Tags, "team-a"), true)

		annotate(web, "health-monitor-delay", "20", "health-monitor-timeout", "10s", "health-monitor-max-retries", "2",
			"health-monitor-max-retries-down", "4")
		w.ensure(web).wrote(model.UpdateMonitor)
		expect(w, "the monitor", w.served(web)[0].monitor.MonitorSettings,
			octavia.MonitorSettings{Delay: 20, Timeout: 10, MaxRetries: 2, MaxRetriesDown: 4})

		unannotate(web, "enable-health-monitor", "moorline.io/tags", "connection-limit")
		web.Spec.SessionAffinity, web.Spec.LoadBalancerSourceRanges = v1.ServiceAffinityNone, nil
		w.ensure(web).seamless()
		got = w.served(web)[0]
		expect(w, "what is left",
			fmt.Sprint(*got.ConnectionLimit, got.AllowedCIDRs, got.pool.Persistence), "-1 [] {}")
		expect(w, "a user's tag is left",
			strings.Contains(fmt.Sprint(got.Tags, w.loadBalancer(web).Tags), "prod"), false)
		w.has(web, "80 TCP>TCP 2")
	})
}

func TestProtocolsChangeWithTheShortestGap(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		web := w.service("web", tcp(443), udp(443))
		w.ensure(web)

		w.ensure(annotate(web, "proxy-protocol", "v2")).seamless().quiet().
			wrote(on(model.CreatePool, "TCP:443"), model.SetMembers, model.SwitchPool, model.DeletePool)
		w.has(web, "443 TCP>PROXYV2 2", "443 UDP>UDP 2")
		expect(w, "ipMode", ipMode(web), v1.LoadBalancerIPModeProxy)

		unannotate(web, "proxy-protocol")
		gap := []model.Op{on(model.DeleteListener, "TCP:443"), model.CreateListener}
		if model.FeaturesOf("", must(w.api.Versions(w.t.Context(), openstack.LoadBalancer)).Max).TwinsRefusePools {
			gap = append(gap, model.SwitchPool)
		}
		w.ensure(annotate(web, "x-forwarded-for", "true")).said("LoadBalancerListenerReplaced", "TCP:443").
			wrote(slices.Concat([]model.Op{model.CreatePool, model.SetMembers, model.TryListener, model.TagPool}, gap,
				[]model.Op{model.DeletePool, on(model.DeleteListener, "TCP:65535")})...)
		w.has(web, "443 HTTP>HTTP 2", "443 UDP>UDP 2")
		expect(w, "ipMode", ipMode(web), v1.LoadBalancerIPModeProxy)

		put(w, web, "lbaas/listeners/"+w.served(web)[0].ID, "listener", octavia.ListenerSettings{
			Headers: map[string]string{"X-Forwarded-For": "true", "X-Forwarded-Port": "true"},
		})
		w.ensure(annotate(web, "moorline.io/insert-headers", "x-forwarded-proto")).wrote(model.UpdateListener)
		unannotate(web, "moorline.io/insert-headers", "x-forwarded-for")
		w.ensure(annotate(web, "moorline.io/port.443.protocol", "HTTP")).wrote(model.UpdateListener)
		expect(w, "the headers", fmt.Sprint(w.served(web)[0].Headers), "map[X-Forwarded-Port:true]")
	})
}

func TestLocalPolicyProbesTheHealthPort(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		web := makeLocal(w.service("web", tcp(80), udp(53)))
		expect(w, "following endpoints", w.ensure(web).quiet().last.NeedsEndpoints, false)
		w.has(web, "53 UDP>UDP 2 HTTP", "80 TCP>TCP 2 HTTP")
		got := w.served(web)[1]
		expect(w, "the probe", fmt.Sprint(got.monitor.Path, got.members[0].MonitorPort), "/healthz32000")

		web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyCluster, 0
		for _, step := range w.ensure(annotate(web, "enable-health-monitor", "true")).steps[:2] {
			expect(w, "a first step",
				fmt.Sprint(step.Op, " ", step.Class), fmt.Sprint(model.DeleteMonitor, " ", model.Gap))
		}
		w.has(web, "53 UDP>UDP 2 UDP-CONNECT", "80 TCP>TCP 2 TCP")
		expect(w, "the monitor port", w.served(web)[1].members[0].MonitorPort, 0)

		w.ensure(annotate(makeLocal(web), "enable-health-monitor", "false"))
		w.has(web, "53 UDP>UDP 2", "80 TCP>TCP 2")
	})
}

func TestLocalPolicyFollowsEndpointsWithoutAnHTTPMonitor(t *testing.T) {
	t.Run("ovn", func(t *testing.T) {
		onAnyCloud(t, func(w *world) {
			w.configure(func(c *config.LoadBalancer) { c.Provider = "ovn" })
			web := makeLocal(w.service("web"))
			expect(w, "following endpoints", w.ensure(web).last.NeedsEndpoints, true)
			w.has(web, "80 TCP>TCP 2")
			w.ready = sets.New(w.nodes[1].Name)
			w.ensure(web).wrote(model.SetMembers)
			w.has(web, "80 TCP>TCP 1")
			expect(w, "the member", w.served(web)[0].members[0].Name, w.nodes[1].Name)
		})
	})
	t.Run("UDP before 2.16", func(t *testing.T) {
		onFake(t, func(w *world) {
			w.limitOctavia("2.15")
			w.ready = sets.New(w.nodes[0].Name)
			dns := makeLocal(w.service("dns", tcp(53), udp(53)))
			w.ensure(dns)
			w.has(dns, "53 TCP>TCP 2 HTTP", "53 UDP>UDP 1")
		})
	})
}

func (w *world) limitOctavia(version string) {
	w.cloud.Configure(func(o *fakecloud.Options) {
		o.MaxVersions = map[fakecloud.Service]string{fakecloud.LoadBalancing: version}
	})
	w.restart()
}

func TestSerialModeWritesOneThingAtATime(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) {
			c.ProviderRequiresSerialAPICalls, c.CreateMonitor, c.CascadeDelete = true, true, false
		})
		web := w.service("web")
		w.ensure(web).wrote(model.CreateLoadBalancer, model.CreatePool, model.AddMember, model.CreateMonitor,
			model.CreateListener, model.AllocateFloatingIP, model.AddMember)
		member := w.served(web)[0].members[0]
		expect(w, "the name "+member.Name, strings.HasPrefix(member.Name, "member_node-") &&
			strings.HasSuffix(member.Name, fmt.Sprintf("_%s_30080", member.Address)), true)
		w.dropNode()
		w.ensure(makeLocal(web)).wrote(model.DeleteMonitor, model.UpdateMember, model.UpdateMember,
			model.CreateMonitor, model.RemoveMember)
		w.delete(web).wrote(model.ReleaseFloatingIP, model.DeleteMonitor, model.DeletePool, model.DeleteListener,
			model.DeleteLoadBalancer)
	})
}

func TestSCTP(t *testing.T) {
	withEachProvider(t, func(w *world) {
		signal := w.service("signal", v1.ServicePort{Protocol: v1.ProtocolSCTP, Port: 38412, NodePort: 30412})
		w.ensure(annotate(signal, "enable-health-monitor", "true")).quiet()
		w.has(signal,
			map[string]string{"amphora": "38412 SCTP>SCTP 2 SCTP", "ovn": "38412 SCTP>SCTP 2"}[w.config.Provider])
	})
}

func TestTLSAndPerPortSettings(t *testing.T) {
	onFake(t, func(w *world) {
		first, second := w.cloud.AddCertificateContainer("first"), w.cloud.AddCertificateSecret("second")
		web := w.service("web", tcp(80), tcp(443), tcp(22), udp(443))
		web.Spec.Ports[2].Name = "ssh"
		w.ensure(annotate(web, "default-tls-container-ref", first, "moorline.io/port.443.sni-container-refs", second,
			"moorline.io/port.80.protocol", "http", "moorline.io/port.ssh.tls-container-ref", "",
			"moorline.io/port.ssh.proxy-protocol", "v1")).quiet()
		w.has(web, "22 TCP>PROXY 2", "80 HTTP>HTTP 2", "443 TERMINATED_HTTPS>HTTP 2", "443 UDP>UDP 2")
		expect(w, "the SNI certificates", fmt.Sprint(w.served(web)[2].SNICertificates), "["+second+"]")

		unannotate(web, "moorline.io/port.443.sni-container-refs")
		w.ensure(annotate(web, "default-tls-container-ref", second)).seamless().wrote(
			on(model.UpdateListener, "TCP:443"))
		expect(w, "the certificates",
			fmt.Sprint(w.served(web)[2].Certificate, w.served(web)[2].SNICertificates), second+"[]")
	})
}

func TestABadCertificateNeverClosesAPort(t *testing.T) {
	const missing = "https://barbican.invalid/v1/containers/5e3c1f0a-0000-4000-8000-000000000000"
	for _, store := range []string{"barbican", "external"} {
		t.Run(store, func(t *testing.T) {
			onAnyCloud(t, func(w *world) {
				w.configure(func(c *config.LoadBalancer) { c.ContainerStore = store })
				web := w.service("web")
				w.ensure(web)
				listener := w.served(web)[0].ID
				w.try(annotate(web, "default-tls-container-ref", missing)).failed("5e3c1f0a")
				expect(w, "the listener is the same", w.served(web)[0].ID == listener, true)

				w.addNodes(1)
				web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
				w.try(web).failed("5e3c1f0a")
				listener = w.served(web)[0].ID
				w.try(web).failed("5e3c1f0a")
				got := w.served(web)[0]
				expect(w, "the port", fmt.Sprint(got.ID, got.Protocol, len(got.members), got.AllowedCIDRs),
					fmt.Sprint(listener, octavia.TCP, 3, web.Spec.LoadBalancerSourceRanges))
				unannotate(web, "default-tls-container-ref")
				w.ensure(web)
				w.has(web, "80 TCP>TCP 3")
			})
		})
	}
}

func TestBadValuesFreezeAllButTheMembers(t *testing.T) {
	onFake(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		web.Spec.Ports = append(web.Spec.Ports, tcp(443))
		out := w.try(annotate(web, "proxy-protocol", "v3", "connection-limit", "many", "proxy_protocol", "v1")).wrote().
			failed(`proxy-protocol: "v3" is not true, v1, v2 or false`, `connection-limit: "many"`).
			said("LoadBalancerUnknownAnnotation", "did you mean loadbalancer.openstack.org/proxy-protocol?")
		expect(w, "IsInvalid", loadbalancer.IsInvalid(out.err), true)

		w.addNodes(1)
		w.try(web).wrote(on(model.SetMembers, "TCP:80")).failed("v3")
		w.addNodes(1)
		w.try(annotate(web, "node-selector", "a b")).wrote().failed("node-selector")
		w.delete(web)
		expect(w, "load balancers left", len(w.loadBalancers()), 0)
	})
}

func TestWhatCannotChangeIsExplained(t *testing.T) {
	onFake(t, func(w *world) {
		web := annotate(w.service("web"), "flavor-id", "small", "availability-zone", "az1")
		w.ensure(web).quiet()
		expect(w, "flavor and zone", w.loadBalancer(web).FlavorID+w.loadBalancer(web).AvailabilityZone, "smallaz1")
		annotate(web, "flavor-id", "large", "availability-zone", "az2", "network-id", "elsewhere")
		out := w.ensure(web).wrote()
		for _, text := range []string{`flavor-id is "small", not "large"`, "az2", "elsewhere"} {
			out.said("LoadBalancerSettingFixed", text)
		}
		w.ensure(annotate(web, "lb-method", "SOURCE_IP")).wrote(model.SetMethod)
		w.try(annotate(web, "lb-method", "SOURCE_IP_PORT")).wrote().said("LoadBalancerLbMethodUnknown",
			"SOURCE_IP_PORT")
	})
}

func TestFeaturesFollowTheRealProvider(t *testing.T) {
	onFake(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.Provider = "ovn" })
		web := annotate(w.service("web"), "timeout-client-data", "1", "availability-zone", "az1", "lb-method",
			"ROUND_ROBIN")
		w.ensure(web).said("LoadBalancerSettingIgnored",
			"timeout-client-data").said("LoadBalancerAvailabilityZonesIgnored", "az1").
			said("LoadBalancerLbMethodUnknown", "SOURCE_IP_PORT")
		w.configure(func(c *config.LoadBalancer) { c.Provider = "amphora" })
		w.ensure(web).wrote()
		w.try(annotate(web, "proxy-protocol", "true")).wrote().failed(`"ovn"`, "PROXY")
	})
}

func TestNoNodesNeverEmptyAPool(t *testing.T) {
	onFake(t, func(w *world) {
		w.nodes[0].Labels["role"] = "edge"
		web := annotate(w.service("web"), "node-selector", "role=edge")
		w.ensure(web)
		w.has(web, "80 TCP>TCP 1")
		w.ensure(annotate(web, "node-selector", "role=egde")).wrote().said("UnAvailableLoadBalancer", "role=egde")
		w.ensure(annotate(web, "proxy-protocol", "true"))
		w.has(web, "80 TCP>PROXY 1")
		w.try(annotate(w.service("new"), "node-selector", "none")).wrote().failed("no Node")
	})
}

func TestHostnames(t *testing.T) {
	onFake(t, func(w *world) {
		w.configure(func(c *config.LoadBalancer) { c.EnableIngressHostname = true })
		web := w.service("web")
		w.ensure(web)
		public := address(web)
		w.ensure(annotate(web, "proxy-protocol", "true"))
		expect(w, "the address", address(web), public+".nip.io")
		w.ensure(annotate(web, "hostname", "shop.example.org"))
		expect(w, "the address", address(web), "shop.example.org")
		expect(w, "the annotation", web.Annotations[fullKey("load-balancer-address")], public)
	})
}

func TestPlanShowsWhatEnsureDoes(t *testing.T) {
	onFake(t, func(w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.CompleteGraphs = true })
		web := w.service("web")
		for _, edit := range []func(){func() {}, func() { annotate(web, "x-forwarded-for", "true") }, func() {
			web.Spec.Ports[0] = udp(53)
		}} {
			edit()
			writes := w.transport.writes.Load()
			preview := w.preview(web, false)
			expect(w, "writes", w.transport.writes.Load(), writes)
			// The trial listener can be planned for deletion only once it exists.
			applied := slices.DeleteFunc(w.ensure(web).steps, func(step model.Step) bool {
				return step.Target == "TCP:65535"
			})
			expect(w, "the plan", fmt.Sprint(preview.Steps), fmt.Sprint(applied))
		}
		summary := w.preview(web, false).Balancer
		expect(w, "the summary", summary.ID+summary.Role+summary.Status.Ingress[0].IP, idOf(web)+"owner"+address(web))
		expect(w, "the plan", fmt.Sprint(w.preview(web, true).Steps), fmt.Sprint(w.delete(web).steps))
		expect(w, "the summary", w.preview(web, false).Balancer, nil)
	})
}
