package instances_test

import (
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func internal(ip string) v1.NodeAddress { return v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip} }
func external(ip string) v1.NodeAddress { return v1.NodeAddress{Type: v1.NodeExternalIP, Address: ip} }

func (f *fixture) wantAddresses(node *v1.Node, want ...v1.NodeAddress) {
	f.t.Helper()
	if diff := cmp.Diff(want, f.metadata(node).NodeAddresses); diff != "" {
		f.t.Error(diff)
	}
}

func (f *fixture) addNetwork(name, cidr string) string {
	return f.cloud.AddNetwork(fakecloud.NetworkSpec{Name: name, CIDRs: []string{cidr}}).ID
}

// twoNICs adds a server on the network "private" and, with a younger port, on "backend".
func (f *fixture) twoNICs() (fakecloud.Server, fakecloud.Port) {
	server := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
	time.Sleep(time.Second)
	return server, f.cloud.AttachNetwork(server.ID, f.addNetwork("backend", "192.168.7.0/24"))
}

func ipOf(port fakecloud.Port) string { return port.FixedIPs[0].IPAddress }

func TestAddressRules(t *testing.T) {
	ranges := []netip.Prefix{netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("192.168.0.0/16")}
	for name, c := range map[string]struct {
		rules config.Networking
		want  []string
	}{
		"defaults": {want: []string{"v4", "v6", "backend", "access4", "access6", "hostname", "floating"}},
		"no IPv6": {
			config.Networking{IPv6SupportDisabled: true}, []string{"v4", "backend", "access4", "hostname", "floating"},
		},
		"public network": {config.Networking{PublicNetworkNames: []string{"backend"}}, []string{
			"v4", "v6", "access4", "access6", "hostname", "public", "floating",
		}},
		"internal network": {config.Networking{InternalNetworkNames: []string{"backend"}}, []string{
			"backend", "access4", "access6", "hostname", "floating",
		}},
		"sort order": {config.Networking{AddressSortOrder: ranges}, []string{
			"floating", "access4", "backend", "v4", "v6", "access6", "hostname",
		}},
		"no port tagged": {config.Networking{TaggedPortsOnly: true}, []string{
			"v4", "v6", "backend", "access4", "access6", "hostname", "floating",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(_ *testing.T, f *fixture) {
				server, backend := f.twoNICs()
				floating := f.cloud.AddFloatingIP("", server.PortIDs[0])
				f.cloud.EditServer(server.ID, func(s *fakecloud.Server) {
					s.AccessIPv4, s.AccessIPv6, s.Metadata["hostname"] = "198.19.0.1", "2001:db8:a::1", "a.example.org"
				})
				known := map[string]v1.NodeAddress{
					"v4": internal(server.Address()), "v6": internal(server.AddressV6()),
					"floating": external(floating.Address),
					"backend":  internal(ipOf(backend)), "public": external(ipOf(backend)),
					"access4": external("198.19.0.1"), "access6": external("2001:db8:a::1"),
					"hostname": {Type: v1.NodeHostName, Address: "a.example.org"},
				}
				var want []v1.NodeAddress
				for _, key := range c.want {
					want = append(want, known[key])
				}
				f.networking = c.rules
				f.restart()
				f.wantAddresses(joined(server), want...)
			})
		})
	}
}

func TestTheFirstInternalIPNeverFlips(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		server, backend := f.twoNICs()
		node := joined(server)
		// Another controller chose the second interface.
		node.Status.Addresses = []v1.NodeAddress{
			internal(ipOf(backend)), internal(server.Address()), internal(server.AddressV6()),
		}
		for _, status := range []string{"ACTIVE", "DOWN", "ACTIVE"} {
			f.cloud.Edit(func(s *fakecloud.State) { s.Ports.Get(backend.ID).Status = status })
			time.Sleep(time.Minute)
			f.wantAddresses(node, node.Status.Addresses...)
		}
		f.networking.AddressSortOrder = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
		f.restart()
		f.wantAddresses(node, internal(server.Address()), internal(ipOf(backend)), internal(server.AddressV6()))
	})
}

func TestChangesThatNovaDoesNotReportAreSeen(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		server, backend := f.twoNICs()
		time.Sleep(time.Hour)
		f.wantAddresses(joined(server), internal(server.Address()), internal(server.AddressV6()),
			internal(ipOf(backend)))

		floating := f.cloud.AddFloatingIP("", server.PortIDs[0])
		f.must(f.cloud.Do(fakecloud.Network, http.MethodDelete, "ports/"+backend.ID, nil, nil))
		time.Sleep(time.Minute)
		f.wantAddresses(joined(server), internal(server.Address()), internal(server.AddressV6()),
			external(floating.Address))
	})
}

func TestTrunkSubports(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		server := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		node := newNode("a", server.ID)
		f.metadata(node)

		// The kubelet's address is on a subport that is newer than the cache.
		time.Sleep(3 * time.Second)
		subport := f.cloud.AddSubPort(server.PortIDs[0], f.addNetwork("vlan", "192.168.9.0/24"))
		node.Annotations = map[string]string{cloudproviderapi.AnnotationAlphaProvidedIPAddr: ipOf(subport)}
		f.wantAddresses(node, internal(server.Address()), internal(server.AddressV6()), internal(ipOf(subport)))

		f.networking.InternalNetworkNames = []string{"vlan"}
		f.restart()
		f.wantAddresses(node, internal(ipOf(subport)))

		time.Sleep(time.Minute)
		f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "^ports$"}, Skip: 1, Status: http.StatusBadGateway})
		if got, err := f.InstanceMetadata(t.Context(), node); err == nil {
			t.Errorf("a failed read of subports gave the addresses %v", got.NodeAddresses)
		}
	})
}

func TestTaggedPortsOnly(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		server, backend := f.twoNICs()
		f.cloud.AddFloatingIP("", server.PortIDs[0])
		f.cloud.Edit(func(s *fakecloud.State) { s.Ports.Get(backend.ID).Tags = []string{clusterName} })
		if got := f.metadata(joined(server)).NodeAddresses; len(got) != 4 {
			f.t.Errorf("without the setting: %v", got)
		}
		f.networking.TaggedPortsOnly = true
		f.restart()
		f.wantAddresses(joined(server), internal(ipOf(backend)))
	})
}

func TestNovaSuppliesWhatNeutronHides(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		server := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		floating := f.cloud.AddFloatingIP("", server.PortIDs[0])
		f.cloud.EditServer(server.ID, func(s *fakecloud.Server) {
			s.Addresses["provider"] = []fakecloud.ServerAddress{
				{Version: 4, Address: "172.16.0.5", Type: "fixed", MAC: "fa:16:3e:ff:ff:ff"},
			}
		})
		f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "^floatingips"}, Status: http.StatusForbidden})
		f.wantAddresses(joined(server),
			internal(server.Address()), internal(server.AddressV6()), external(floating.Address),
			internal("172.16.0.5"))
	})
}

func TestBrokenServersDisturbNoOther(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.cloud.Configure(func(o *fakecloud.Options) { o.IgnoreFilters = true })
		failed := f.cloud.AddServer(fakecloud.ServerSpec{
			Name: "failed", Status: "ERROR", NetworkIDs: []string{}, Metadata: map[string]string{"hostname": "failed"},
		})
		bare := f.cloud.AddServer(fakecloud.ServerSpec{
			Name: "bare", NetworkIDs: []string{f.cloud.AddNetwork(fakecloud.NetworkSpec{Name: "layer2"}).ID},
		})
		healthy := f.join(1)[0]
		// No addresses at all makes the framework keep those that the Node has.
		f.wantAddresses(f.register(joined(failed)))
		f.wantAddresses(f.register(joined(bare)))
		f.wantAddresses(joined(healthy), internal(healthy.Address()), internal(healthy.AddressV6()))
	})
}

func TestTheSameAddressOnTwoNetworksKeepsBothNames(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		var networks []string
		for _, name := range []string{"a", "b"} {
			spec := fakecloud.NetworkSpec{Name: name, CIDRs: []string{"192.168.9.0/24"}, Isolated: true}
			networks = append(networks, f.cloud.AddNetwork(spec).ID)
		}
		server := f.cloud.AddServer(fakecloud.ServerSpec{Name: "twice", NetworkIDs: networks})
		f.networking.PublicNetworkNames = []string{"b"}
		f.restart()
		f.wantAddresses(joined(server), external(server.Address()))
	})
}
