package instances_test

import (
	"net/http"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// monitor asks about a Node for some minutes as the lifecycle controller does, and reports
// whether that would have deleted it.
func (f *fixture) monitor(node *v1.Node) (deleted bool) {
	for start := time.Now(); time.Since(start) < 5*time.Minute; {
		if exists, err := f.InstanceExists(f.t.Context(), node); err == nil && !exists {
			return true
		}
		time.Sleep(5 * time.Second)
	}
	return false
}

func (f *fixture) wantKept(node *v1.Node, reasons ...string) {
	f.t.Helper()
	if f.monitor(node) {
		f.t.Errorf("%s would be deleted", node.Name)
	}
	f.wantEvents(reasons...)
}

func (f *fixture) wantDeleted(node *v1.Node) {
	f.t.Helper()
	if !f.monitor(node) {
		f.t.Errorf("%s would stay", node.Name)
	}
	f.wantEvents()
}

func TestANodeGoesWithItsServer(t *testing.T) {
	for _, recorded := range []bool{true, false} {
		scenario(t, func(t *testing.T, f *fixture) {
			servers := f.join(2)
			if recorded {
				f.label(time.Second)
			}
			f.wantKept(f.node("node-0"))
			f.cloud.DeleteServer(servers[0].ID)
			f.wantDeleted(f.node("node-0"))

			// Every "gone" is Nova's answer to that very call.
			f.cloud.Inject(fakecloud.Fault{
				Match: fakecloud.Match{Path: servers[0].ID}, Status: http.StatusServiceUnavailable,
			})
			if exists, err := f.InstanceExists(t.Context(), f.node("node-0")); err == nil {
				t.Errorf("answered %v from the cache", exists)
			}
		})
	}
}

func TestAPurgedServerIsNoticed(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		servers := f.join(2)
		f.wantKept(f.node("node-0"))
		f.cloud.PurgeServer(servers[0].ID)
		f.wantDeleted(f.node("node-0"))
	})
}

func TestAServerThatListsOmitStillExists(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.join(1)
		time.Sleep(2 * time.Hour)
		f.cloud.Configure(func(o *fakecloud.Options) { o.ListLag = time.Hour })
		node := f.register(joined(f.cloud.AddServer(fakecloud.ServerSpec{Name: "new"})))
		if exists, err := f.InstanceExists(t.Context(), node); !exists || err != nil {
			t.Errorf("got %v, %v", exists, err)
		}
	})
}

func TestAProxys404DeletesNothing(t *testing.T) {
	for _, path := range []string{"", "^servers/[0-9a-f]{8}-"} {
		scenario(t, func(_ *testing.T, f *fixture) {
			servers := f.join(2)
			f.label(time.Second)
			f.cloud.DeleteServer(servers[0].ID)
			time.Sleep(time.Minute)
			f.cloud.Inject(fakecloud.Fault{
				Match: fakecloud.Match{Service: fakecloud.Compute, Path: path}, ProxyPage: true,
			})
			f.wantKept(f.node("node-0"), "ServerUnverified")
		})
	}
}

func TestTheWrongProjectDeletesNothing(t *testing.T) {
	for _, recorded := range []bool{true, false} {
		scenario(t, func(_ *testing.T, f *fixture) {
			f.join(2)
			project, login := f.cloud.AddProject("other")
			if recorded {
				f.label(time.Second)
				// The record protects a Node even where the other project has Nodes too.
				f.register(
					joined(f.cloud.AddServer(fakecloud.ServerSpec{
						Name: "theirs", ProjectID: project, NetworkIDs: []string{},
					})))
			}
			f.login = login
			f.restart()
			f.label(time.Second)
			f.cloud.ResetRequests()
			f.wantKept(f.node("node-0"), "NodeDeletionHeld")
			f.wantAtMostRequests(35)
		})
	}
}

func TestAllServersVanishingDeletesNothing(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		servers := f.join(8)
		f.label(time.Second)
		time.Sleep(time.Minute)
		f.metadata(f.node("node-0"))
		// The cache still holds the others when the first is missed.
		f.cloud.DeleteServer(servers[0].ID)
		for _, server := range servers[1:] {
			f.cloud.PurgeServer(server.ID)
		}
		f.wantKept(f.node("node-0"), "NodeDeletionHeld")
		f.wantKept(f.node("node-7"), "NodeDeletionHeld")
	})
}

func TestTheOnlyNodeGoesOnlyWithARecord(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		server := f.join(1)[0]
		f.label(time.Second)
		f.cloud.DeleteServer(server.ID)
		f.wantDeleted(f.node("node-0"))
		f.wantKept(joined(server), "NodeDeletionHeld")
	})
}

func TestNodesOfOtherRegionsAndCloudsAreLeftAlone(t *testing.T) {
	const id = "00112233-4455-6677-8899-aabbccddeeff"
	for name, c := range map[string]struct {
		edit   func(*v1.Node)
		events []string
	}{
		"region label": {func(n *v1.Node) {
			n.Labels[v1.LabelTopologyRegion] = "Two"
		}, []string{"NodeDeletionHeld"}},
		"no region label": {func(n *v1.Node) { n.Labels = nil }, []string{"NodeDeletionHeld"}},
		"recorded region": {func(n *v1.Node) {
			n.Annotations = map[string]string{
				"moorline.io/project-id": fakecloud.ProjectID, "moorline.io/region": "Two",
			}
		}, []string{"NodeDeletionHeld"}},
		"regional provider ID":  {func(n *v1.Node) { n.Spec.ProviderID = "openstack://Two/" + id }, nil},
		"another provider":      {func(n *v1.Node) { n.Spec.ProviderID = "aws:///a/i-1" }, nil},
		"malformed provider ID": {func(n *v1.Node) { n.Spec.ProviderID = id }, []string{"ServerUnverified"}},
		"not a server at all":   {func(n *v1.Node) { n.Spec.ProviderID = "" }, []string{"ServerNotFound"}},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(_ *testing.T, f *fixture) {
				f.join(1)
				node := joined(fakecloud.Server{Name: "far", ID: id})
				c.edit(node)
				f.wantKept(f.register(node), c.events...)
			})
		})
	}
}

func TestWithoutAProviderIDOnlyTheSystemUUIDIsEvidence(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(1)
		byUUID, byName := f.cloud.AddServer(fakecloud.ServerSpec{Name: "x"}),
			f.cloud.AddServer(fakecloud.ServerSpec{Name: "by-name"})
		for _, node := range []*v1.Node{newNode("by-uuid", byUUID.ID), newNode("by-name", "")} {
			node.Spec.Taints = nil
			f.register(node)
		}
		f.label(time.Second)
		f.cloud.DeleteServer(byUUID.ID)
		f.cloud.DeleteServer(byName.ID)
		f.wantDeleted(f.node("by-uuid"))
		f.wantKept(f.node("by-name"), "ServerNotFound")
	})
}

func TestNodesGoAgainOnceNovaShowsTheirPeers(t *testing.T) {
	for name, fault := range map[string]fakecloud.Fault{
		"outage":    {Status: http.StatusInternalServerError},
		"lost data": {Status: http.StatusNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, f *fixture) {
				servers := f.join(3)
				f.cloud.DeleteServer(servers[0].ID)
				// Lists show nothing, and none of changes will later show the servers that remain.
				f.cloud.Configure(func(o *fakecloud.Options) { o.ListLag = 24 * time.Hour })
				time.Sleep(time.Hour)
				for _, server := range servers {
					fault.Path, fault.Message = server.ID, "Instance "+server.ID+" could not be found."
					f.cloud.Inject(fault)
				}
				for _, server := range servers {
					if f.monitor(f.node(server.Name)) {
						t.Fatalf("%s would be deleted", server.Name)
					}
				}
				f.cloud.ClearFaults()
				if f.monitor(f.node("node-1")) || !f.monitor(f.node("node-0")) {
					t.Error("want node-1 kept and node-0 deleted")
				}
			})
		})
	}
}
