package loadbalancer_test

import (
	"context"
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func (w *world) monitorOnOVN() {
	w.configure(func(c *config.LoadBalancer) { c.Provider, c.CreateMonitor = "ovn", true })
	if w.cloud != nil && w.onZed() {
		w.cloud.Configure(func(o *fakecloud.Options) { o.FragileOVN = true })
	}
}

func TestMonitorsOnOVN(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		w.monitorOnOVN()
		web := w.service("web", tcp(80), tcp(443), udp(53))
		w.ensure(web).quiet()
		w.has(web, "53 UDP>UDP 2 UDP-CONNECT", "80 TCP>TCP 2 TCP", "443 TCP>TCP 2 TCP")

		web.Spec.Ports = web.Spec.Ports[:1]
		w.dropNode()
		w.ensure(web).quiet()
		w.has(web, "80 TCP>TCP 1 TCP")

		web.Spec.Ports = []v1.ServicePort{tcp(80), tcp(8080), udp(54)}
		w.ensure(web).quiet()
		w.has(web, "54 UDP>UDP 1 UDP-CONNECT", "80 TCP>TCP 1 TCP", "8080 TCP>TCP 1 TCP")

		w.byHand(web, func(ctx context.Context) error { return w.octavia.DeleteListener(ctx, w.served(web)[1].ID) })
		w.ensure(web).quiet()
		w.has(web, "54 UDP>UDP 1 UDP-CONNECT", "80 TCP>TCP 1 TCP", "8080 TCP>TCP 1 TCP")
	})
}

func TestOVNKeepsAnAdoptedMonitorThatItNeverMade(t *testing.T) {
	onFake(t, func(w *world) {
		w.monitorOnOVN()
		web := w.service("web")
		w.ensure(web)
		w.cloud.Edit(func(s *fakecloud.State) {
			monitor := s.Monitors.All()[0]
			monitor.Tags, monitor.ProvisioningStatus = nil, "PENDING_CREATE"
		})
		w.ensure(web).quiet().wrote()
	})
}

func TestOVNGetsAMonitorOnlyOnceItsPoolServes(t *testing.T) {
	onFake(t, func(w *world) {
		w.monitorOnOVN()
		web := w.service("web")
		w.ensure(web).wrote(model.CreateLoadBalancer, model.CreatePool, model.SetMembers, model.CreateListener,
			model.CreateMonitor, model.AllocateFloatingIP)

		w.cloud.Edit(func(s *fakecloud.State) { s.Pools.All()[0].ProvisioningStatus = "ERROR" })
		w.ensure(web).wrote(model.CreatePool, model.SetMembers, model.SwitchPool, model.DeletePool,
			model.CreateMonitor)
	})
}

func TestOnlyAnEarlyOVNLosesItsMonitorsWhileAPortIsAdded(t *testing.T) {
	for version, want := range map[string][]model.Op{
		"2.26": {
			model.CreatePool, model.SetMembers, model.DeleteMonitor, model.CreateListener, model.CreateMonitor,
			model.CreateMonitor,
		},
		"2.27": {model.CreatePool, model.SetMembers, model.CreateListener, model.CreateMonitor},
	} {
		t.Run(version, func(t *testing.T) {
			onFake(t, func(w *world) {
				w.monitorOnOVN()
				w.cloud.Configure(func(o *fakecloud.Options) {
					o.MaxVersions, o.FragileOVN = map[fakecloud.Service]string{fakecloud.LoadBalancing: version},
						version == "2.26"
				})
				web := w.service("web", tcp(80), udp(53))
				w.ensure(web)
				web.Spec.Ports = append(web.Spec.Ports, tcp(443))
				outcome{t: w.t, steps: w.preview(web, false).Steps}.wrote(want...)
				w.ensure(web).wrote(want...).seamless()
			})
		})
	}
}

func TestOVNGetsNoListenerBesideAMonitorThatWouldNotGo(t *testing.T) {
	onFake(t, func(w *world) {
		w.monitorOnOVN()
		web := w.service("web")
		w.ensure(web)
		web.Spec.Ports = append(web.Spec.Ports, tcp(443), tcp(8080))
		allow := w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: http.MethodDelete, Path: "healthmonitors"}, Status: http.StatusForbidden,
		})
		w.try(web).failed("delete monitor")
		expect(w, "the number of listeners", len(w.served(web)), 1)

		allow()
		w.ensure(web)
		w.has(web, "80 TCP>TCP 2 TCP", "443 TCP>TCP 2 TCP", "8080 TCP>TCP 2 TCP")
	})
}

func TestANodeThatJoinsOnOVNCostsNoRuleAndNoLaterWrite(t *testing.T) {
	onFake(t, func(w *world) {
		w.monitorOnOVN()
		w.configure(func(c *config.LoadBalancer) { c.ManageSecurityGroups = true })
		web := makeLocal(w.service("web"))
		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		w.ensure(web)
		rules := w.cloud.Snapshot().Rules.Len()

		w.addNodes(1)
		w.ensure(web).quiet().wrote(model.AttachGroup, on(model.SetMembers, "TCP:80"))
		expect(w, "the number of rules", w.cloud.Snapshot().Rules.Len(), rules)
	})
}

func TestOVNGetsNoListenerBesideAnotherServicesMonitor(t *testing.T) {
	onFake(t, func(w *world) {
		w.monitorOnOVN()
		owner := w.service("owner")
		w.ensure(owner)
		guest := w.guestOf(owner, "guest", tcp(81))
		w.try(guest).wrote().failed("TCP:81", "remove that monitor")

		w.ensure(annotate(owner, "enable-health-monitor", "false"))
		w.ensure(guest)
		w.ensure(annotate(owner, "enable-health-monitor", "true"))
		w.has(owner, "80 TCP>TCP 2 TCP", "81 TCP>TCP 2 TCP")
	})
}
