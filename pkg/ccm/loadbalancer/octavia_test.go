package loadbalancer_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func (w *world) octaviaVersion(version string) {
	w.cloud.Configure(func(o *fakecloud.Options) {
		o.MaxVersions = map[fakecloud.Service]string{fakecloud.LoadBalancing: version}
	})
	w.restart()
}

func TestAnOctaviaThatRefusesRangesAtCreation(t *testing.T) {
	for _, version := range []string{"2.26", "2.27", "2.29"} {
		t.Run(version, func(t *testing.T) {
			onFake(t, func(w *world) {
				w.octaviaVersion(version)
				w.cloud.Configure(func(o *fakecloud.Options) { o.Octavia.RangesSpoilCreate = true })
				open := w.service("open")
				w.ensure(open).wrote(model.CreateLoadBalancer, model.ActivatePool, model.AllocateFloatingIP)
				w.delete(open)

				w.transport.afterWrite = func() {
					for _, listener := range w.cloud.Snapshot().Listeners.All() {
						expect(w, "a listener's ranges", fmt.Sprint(listener.AllowedCIDRs), "[192.0.2.0/24]")
					}
				}
				web := w.service("web")
				web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
				w.ensure(web).quiet()
				w.has(web, "80 TCP>TCP 2")
			})
		})
	}
}

func TestALoadBalancerWithItsOwnGroupsTakesNoRanges(t *testing.T) {
	onFake(t, func(w *world) {
		w.octaviaVersion("2.29")
		web := w.service("web")
		w.ensure(web)
		w.cloud.Edit(func(s *fakecloud.State) {
			s.LoadBalancers.All()[0].VIPGroupIDs = []string{fakecloud.DefaultGroupID}
		})
		web.Spec.Ports = append(web.Spec.Ports, tcp(443))
		w.ensure(web).quiet()

		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		w.try(web).wrote(model.CloseListener, model.CloseListener).said("LoadBalancerClosed", "vip_sg_ids")
	})
}

func TestARebuiltInternalLoadBalancerDoesWithoutATakenAddress(t *testing.T) {
	onAnyCloud(t, func(w *world) {
		db := annotate(w.service("db"), annotation.Internal, "true")
		w.ensure(db)
		old := w.loadBalancer(db)
		w.byHand(db, func(ctx context.Context) error { return w.octavia.DeleteLoadBalancer(ctx, old.ID, true) })
		w.ports = append(w.ports, must(openstack.Fetch[neutron.Port](w.t.Context(), w.api, openstack.Request{
			Service: openstack.Network, Op: "port_create", Method: http.MethodPost, Path: "ports",
			Body: openstack.Wrap("port", map[string]any{
				"network_id": old.VIPNetworkID, "fixed_ips": []map[string]string{{"ip_address": address(db)}},
			}),
		}, "port")).ID)
		w.ensure(db)
		expect(w, "the address is new", address(db) != old.VIPAddress.String() && address(db) != "", true)
	})
}

func TestDualStackTakesRangesFromVersion27(t *testing.T) {
	onFake(t, func(w *world) {
		w.octaviaVersion("2.27")
		web := makeDualStack(w.service("web"))
		w.ensure(web)
		addresses := address(web)
		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24", "2001:db8::/32"}
		w.ensure(web).quiet().wrote(model.NarrowListener)
		expect(w, "the addresses", address(web), addresses)

		other := makeDualStack(w.service("other"))
		other.Spec.LoadBalancerSourceRanges = web.Spec.LoadBalancerSourceRanges
		w.ensure(other).quiet()
		expect(w, "the number of addresses", len(other.Status.LoadBalancer.Ingress), 2)
	})
}

func TestWhatOVNLacksIsExplained(t *testing.T) {
	onFake(t, func(w *world) {
		w.octaviaVersion("2.27")
		w.configure(func(c *config.LoadBalancer) { c.Provider = "ovn" })
		web := w.service("web")
		w.ensure(web)
		web.Spec.SessionAffinity = v1.ServiceAffinityClientIP
		w.ensure(web).wrote(model.SetAffinity).said("LoadBalancerSettingIgnored", "session affinity")

		w.cloud.SetLoadBalancerStatus(idOf(web), "ERROR")
		w.try(web).said("LoadBalancerInError", "has no failover")
		w.try(annotate(w.service("pinned"), "port-id", w.ports[0])).wrote().failed("port-id", "loadBalancerIP")
	})
}

func TestACertificateThatOctaviaCannotReadClosesNoPort(t *testing.T) {
	onFake(t, func(w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.Octavia.UnreadableCertificates = true })
		w.options.Config.Cloud.ApplicationCredentialID = fakecloud.ApplicationCredentialID
		web := w.service("web", tcp(443))
		w.ensure(web)
		listener := w.served(web)[0].ID
		w.try(annotate(web, "default-tls-container-ref", w.cloud.AddCertificateContainer("web"))).seamless().
			failed("application credential")
		expect(w, "the listener", w.served(web)[0].ID, listener)
	})
}

func TestAVIPOnAnExternalNetwork(t *testing.T) {
	onFake(t, func(w *world) {
		w.try(annotate(w.service("hidden"), "subnet-id", fakecloud.PublicSubnetID)).wrote().
			failed("floating-subnet-id", "network-id")

		provider := w.cloud.AddNetwork(fakecloud.NetworkSpec{
			Name: "provider", CIDRs: []string{"198.51.100.0/24"}, External: true,
		})
		w.restart()
		web := annotate(w.service("web"), "network-id", provider.ID)
		w.ensure(web).quiet().said("LoadBalancerFloatingIPSkipped", provider.ID)
		expect(w, address(web)+" is on that network", strings.HasPrefix(address(web), "198.51.100."), true)
	})
}

func TestAnAddressMovesToTheSubnetThatTheServiceNames(t *testing.T) {
	onFake(t, func(w *world) {
		w.cloud.AddSubnet(fakecloud.PublicNetworkID, "edge-a", "203.0.113.0/24")
		w.cloud.AddSubnet(fakecloud.PublicNetworkID, "edge-b", "192.0.2.0/24")
		web := annotate(w.service("web"), "floating-subnet", "edge-a")
		w.ensure(web)
		old := address(web)
		w.ensure(annotate(web, "floating-subnet", "edge-b")).quiet()
		expect(w, address(web)+" is from edge-b", strings.HasPrefix(address(web), "192.0.2."), true)
		w.expectFloatingIP(old, "released")
	})
}

func TestANotReadyNodeGetsNoNewConnections(t *testing.T) {
	withEachProvider(t, func(w *world) {
		web := w.service("web")
		w.ensure(web)
		serving := func(notReady ...string) (count int) {
			w.notReady, w.version = sets.New(notReady...), w.version+1
			w.ensure(web).quiet()
			for _, member := range w.served(web)[0].members {
				if member.Weight > 0 {
					count++
				}
			}
			return count
		}
		expect(w, "members that serve beside a NotReady Node", serving(w.nodes[0].Name), 1)
		expect(w, "all members",
			len(w.served(web)[0].members), map[string]int{"amphora": 2, "ovn": 1}[w.config.Provider])
		expect(w, "members that serve when it is back", serving(), 2)
		expect(w, "members that serve when no Node is Ready", serving(w.nodes[0].Name, w.nodes[1].Name), 2)
	})
}
