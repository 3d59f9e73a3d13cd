package instances_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/moorline/moorline/pkg/ccm/instances"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestMetadata(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		server := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a", Zone: "Zone A"})
		want := &cloudprovider.InstanceMetadata{
			ProviderID: "openstack:///" + server.ID, InstanceType: "m1.small", Zone: "Zone-A", Region: fakecloud.Region,
			NodeAddresses:    []v1.NodeAddress{internal(server.Address()), internal(server.AddressV6())},
			AdditionalLabels: map[string]string{instances.HostIDLabel: server.HostID},
		}
		if diff := cmp.Diff(want, f.metadata(newNode("a", server.ID))); diff != "" {
			t.Error(diff)
		}
		f.regional = true
		f.restart()
		if got := f.metadata(newNode("a", server.ID)).ProviderID; got != "openstack://RegionOne/"+server.ID {
			t.Errorf("regional provider ID %q", got)
		}
	})
}

func TestFindingTheServer(t *testing.T) {
	const uuid, swapped = "00112233-4455-6677-8899-aabbccddeeff", "33221100-5544-7766-8899-aabbccddeeff"
	for name, c := range map[string]struct {
		// The first server has the ID uuid, and is the right one unless err is set.
		servers                      []string
		node, systemUUID, providerID string
		err                          error
		events                       []string
	}{
		"provider ID before name":   {servers: []string{"x", "a"}, node: "a", providerID: "openstack:///" + uuid},
		"regional provider ID":      {servers: []string{"x"}, node: "a", providerID: "openstack://RegionOne/" + uuid},
		"system UUID before name":   {servers: []string{"x", "a"}, node: "a", systemUUID: strings.ToUpper(uuid)},
		"system UUID, bytes turned": {servers: []string{"x"}, node: "a", systemUUID: swapped},
		"name, UUID unknown": {
			servers: []string{"a", "ab"}, node: "a", systemUUID: "99999999-0000-4000-8000-000000000001",
		},
		"name, UUID malformed":   {servers: []string{"a"}, node: "a", systemUUID: "Not Settable"},
		"name in another case":   {servers: []string{"Web-1"}, node: "web-1"},
		"FQDN Node":              {servers: []string{"a", "a.other.org"}, node: "a.example.org"},
		"FQDN server":            {servers: []string{"a.example.org"}, node: "a"},
		"exact name before FQDN": {servers: []string{"a", "a.example.org"}, node: "a"},
		"two domains": {
			servers: []string{"a.other.org"}, node: "a.example.org",
			err: servercache.ErrNoServer, events: []string{"ServerNotFound"},
		},
		"a dot is no wildcard": {
			servers: []string{"axb"}, node: "a.b", err: servercache.ErrNoServer, events: []string{"ServerNotFound"},
		},
		"same name": {
			servers: []string{"a", "a"}, node: "a", err: servercache.ErrAmbiguous, events: []string{"ServerAmbiguous"},
		},
		"two FQDNs": {
			servers: []string{"a.x", "a.y"}, node: "a",
			err: servercache.ErrAmbiguous, events: []string{"ServerAmbiguous"},
		},
		"wrong provider ID": {
			servers: []string{"a"}, node: "a", providerID: "openstack:///" + swapped,
			err: servercache.ErrNoServer, events: []string{"ServerNotFound"},
		},
		"another region": {
			servers: []string{"a"}, node: "a", providerID: "openstack://Two/" + uuid, err: servercache.ErrElsewhere,
		},
		"another provider": {
			servers: []string{"a"}, node: "a", providerID: "metal://a", err: servercache.ErrElsewhere,
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, f *fixture) {
				f.cloud.AddServer(fakecloud.ServerSpec{Name: c.servers[0], ID: uuid})
				for _, other := range c.servers[1:] {
					f.cloud.AddServer(fakecloud.ServerSpec{Name: other})
				}
				node := newNode(c.node, c.systemUUID)
				node.Spec.ProviderID = c.providerID
				got, err := f.InstanceMetadata(t.Context(), node)
				if !errors.Is(err, c.err) || err == nil && got.ProviderID != "openstack:///"+uuid {
					t.Errorf("got %+v, %v; want the error %v", got, err, c.err)
				}
				f.wantEvents(c.events...)
			})
		})
	}
}

func TestAReplacedServerIsNotMistakenForItsPredecessor(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		old := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		f.metadata(newNode("a", old.ID))
		time.Sleep(3 * time.Second)
		f.cloud.DeleteServer(old.ID)
		fresh := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		if got := f.metadata(newNode("a", fresh.ID)).ProviderID; got != "openstack:///"+fresh.ID {
			t.Errorf("matched %s, want %s", got, fresh.ID)
		}
	})
}

func TestAServerWithTheSameNameDoesNotReplaceOneThatListsMiss(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		time.Sleep(time.Hour)
		f.cloud.Configure(func(o *fakecloud.Options) { o.ListLag = time.Minute })
		own := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		heal := f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: own.ID}, Status: http.StatusForbidden})
		if got, err := f.InstanceMetadata(t.Context(), newNode("a", own.ID)); err == nil {
			t.Errorf("matched %s without an answer about the system UUID", got.ProviderID)
		}
		heal()
		time.Sleep(10 * time.Second)
		_, _ = f.InstanceMetadata(t.Context(), newNode("a", own.ID)) // It starts the retry.
		synctest.Wait()
		if got := f.metadata(newNode("a", own.ID)).ProviderID; got != "openstack:///"+own.ID {
			t.Errorf("matched %s, want %s", got, own.ID)
		}
	})
}

func TestAServerLastSeenWhileBuildingGivesItsZone(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		server := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a", Status: "BUILD"})
		f.cloud.EditServer(server.ID, func(s *fakecloud.Server) { s.Zone = "" })
		f.metadata(joined(f.join(1)[0]))
		time.Sleep(20 * time.Second)
		f.cloud.EditServer(server.ID, func(s *fakecloud.Server) { s.Status, s.Zone = "ACTIVE", "az2" })
		if got := f.metadata(newNode("a", server.ID)).Zone; got != "az2" {
			t.Errorf("zone %q", got)
		}
	})
}

func TestInstanceType(t *testing.T) {
	for name, c := range map[string]struct {
		flavor, novaVersion, want string
		flavorStatus              int
	}{
		"no label value gives the ID": {flavor: "big one", want: "1"},
		"deleted, and no label value": {flavor: "gone one", want: "gone-one"},
		"deleted":                     {flavor: "gone", want: "gone"},
		"unreadable": {
			flavor: "m1.small", flavorStatus: http.StatusInternalServerError, want: "m1.small",
		},
		"old Nova":                 {flavor: "m1.small", novaVersion: "2.38", want: "m1.small"},
		"old Nova, no label value": {flavor: "big one", novaVersion: "2.38", want: "1"},
		"old Nova, forbidden": {
			flavor: "m1.small", novaVersion: "2.38", flavorStatus: http.StatusForbidden, want: "2",
		},
		"old Nova, failing: left for now": {
			flavor: "m1.small", novaVersion: "2.38", flavorStatus: http.StatusInternalServerError,
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, f *fixture) {
				f.cloud.Edit(func(s *fakecloud.State) { s.Flavors.Get("1").Name = "big one" })
				if c.novaVersion != "" {
					f.useNova(c.novaVersion)
				}
				if c.flavorStatus != 0 {
					f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "^flavors"}, Status: c.flavorStatus})
				}
				server := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a", Flavor: c.flavor})
				if got := f.metadata(newNode("a", server.ID)); got.InstanceType != c.want ||
					len(got.NodeAddresses) == 0 {
					t.Errorf("got %+v, want the type %q and addresses", got, c.want)
				}
			})
		})
	}
}

func (f *fixture) useNova(version string) {
	f.cloud.Configure(func(o *fakecloud.Options) {
		o.MaxVersions = map[fakecloud.Service]string{fakecloud.Compute: version}
	})
}

func TestShutdown(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		server := f.join(1)[0]
		for status, want := range map[string]bool{
			"ACTIVE": false, "SHUTOFF": true, "SHELVED": true, "SHELVED_OFFLOADED": true, "ERROR": false,
			"REBOOT": false, "PAUSED": false,
		} {
			f.cloud.EditServer(server.ID, func(s *fakecloud.Server) { s.Status = status })
			time.Sleep(20 * time.Second)
			if got, err := f.InstanceShutdown(t.Context(), joined(server)); err != nil || got != want {
				t.Errorf("%s: %v, %v", status, got, err)
			}
		}
	})
}

func TestOlderInterfacesGiveTheSameAnswers(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		servers, ctx := f.join(2), t.Context()
		want := f.metadata(f.node("node-0"))
		zone := cloudprovider.Zone{FailureDomain: "az1", Region: fakecloud.Region}
		expect := func(want any) func(any, error) {
			return func(got any, err error) {
				t.Helper()
				if err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
					t.Errorf("got %v, %v; want %v", got, err, want)
				}
			}
		}
		expect(want.NodeAddresses)(f.NodeAddresses(ctx, "node-0"))
		expect(want.NodeAddresses)(f.NodeAddressesByProviderID(ctx, want.ProviderID))
		expect("/" + servers[0].ID)(f.InstanceID(ctx, "node-0"))
		expect("m1.small")(f.InstanceType(ctx, "node-0"))
		expect("m1.small")(f.InstanceTypeByProviderID(ctx, want.ProviderID))
		expect(zone)(f.GetZoneByNodeName(ctx, "node-0"))
		expect(zone)(f.GetZoneByProviderID(ctx, want.ProviderID))
		expect(false)(f.InstanceShutdownByProviderID(ctx, want.ProviderID))
		expect(true)(f.InstanceExistsByProviderID(ctx, want.ProviderID))
		expect("control-1")(f.CurrentNodeName(ctx, "some-hostname"))
		expect(cloudprovider.Zone{FailureDomain: "Zone-A", Region: fakecloud.Region})(f.GetZone(ctx))

		f.cloud.DeleteServer(servers[0].ID)
		time.Sleep(time.Minute)
		expect(false)(f.InstanceExistsByProviderID(ctx, want.ProviderID))
		if _, err := f.InstanceID(ctx, "unknown"); err == nil || errors.Is(err, cloudprovider.InstanceNotFound) {
			t.Errorf("a miss by name gave %v, which would delete the Node", err)
		}
	})
}

func TestRequestsDoNotGrowWithTheNodes(t *testing.T) {
	for _, allAtOnce := range []bool{true, false} {
		scenario(t, func(_ *testing.T, f *fixture) {
			var servers []fakecloud.Server
			for i := range 40 {
				servers = append(servers, f.cloud.AddServer(fakecloud.ServerSpec{Name: fmt.Sprint("node-", i)}))
				if allAtOnce {
					f.register(newNode(servers[i].Name, servers[i].ID))
				}
			}
			for _, server := range servers {
				time.Sleep(200 * time.Millisecond)
				f.metadata(newNode(server.Name, server.ID))
			}
			f.wantAtMostRequests(5)
		})
	}
	scenario(t, func(_ *testing.T, f *fixture) {
		servers := f.join(40)
		f.metadata(joined(servers[0]))
		f.cloud.ResetRequests()
		for range 2 {
			time.Sleep(time.Minute)
			for _, server := range servers {
				f.metadata(joined(server))
			}
		}
		f.wantAtMostRequests(6)
	})
}

func TestASlowListIsNotReusedToMatchANewerNodeByName(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		old := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		f.cloud.Slow(fakecloud.Match{Path: "^servers/detail$"}, 25*time.Second)
		f.metadata(joined(old))
		f.cloud.DeleteServer(old.ID)
		fresh := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		if got := f.metadata(newNode("a", "")).ProviderID; got != "openstack:///"+fresh.ID {
			t.Errorf("matched %s, want %s", got, fresh.ID)
		}
	})
}

func TestNoNodeIsMatchedByNameWhileListsFail(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		first := f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		f.cloud.AddServer(fakecloud.ServerSpec{Name: "a"})
		f.cloud.SilenceCell(nil)
		f.metadata(joined(first))
		if got, err := f.InstanceMetadata(t.Context(), newNode("a", "")); err == nil {
			t.Errorf("matched %s, the only one of two that was read by ID", got.ProviderID)
		}
	})
}
