package instancegroup_test

import (
	"testing"
	"time"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestARunningServerGetsBackWhatItLost(t *testing.T) {
	for name, lose := range map[string]func(*world, v1alpha1.Member){
		"detached port": func(w *world, m v1alpha1.Member) {
			w.outside(fakecloud.Compute, "DELETE", "servers/"+m.ServerID+"/os-interface/"+m.PortIDs[0])
		},
		"deleted port": func(w *world, m v1alpha1.Member) {
			w.outside(fakecloud.Network, "DELETE", "ports/"+m.PortIDs[0])
		},
		"unbound address": func(w *world, m v1alpha1.Member) {
			_, err := neutron.New(w.connect()).UpdateFloatingIP(w.t.Context(), m.FloatingIPID, neutron.AnyRevision,
				neutron.FloatingIPChange{})
			must(w.t, err)
		},
		"released address": func(w *world, m v1alpha1.Member) {
			w.outside(fakecloud.Network, "DELETE", "floatingips/"+m.FloatingIPID)
		},
		"tags and name": func(w *world, m v1alpha1.Member) {
			w.cloud.Edit(func(s *fakecloud.State) {
				s.Ports.Get(m.PortIDs[0]).Tags, s.Ports.Get(m.PortIDs[0]).Name = nil, "eth0"
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.create("workers", 1, withFloatingIP)
				w.settle()
				before := w.get("workers").Status.Members[0]
				lose(w, before)
				w.settle()
				w.wantReady("workers")
				w.wantCloud(1, 1, 1, 1)
				port, ip := w.ports()[0], w.cloud.Snapshot().FloatingIPs.All()[0]
				equal(t, "the port's server", port.DeviceID, before.ServerID)
				equal(t, "tags", len(port.Tags), 4)
				equal(t, "the address's port", string(ip.PortID), port.ID)
				equal(t, "the address stays", ip.ID == before.FloatingIPID, name != "released address")
				equal(t, "updates of ports", w.cloud.Count(fakecloud.Match{Method: "PUT", Path: "ports/[^/]+$"}), 0)
			})
		})
	}
}

func (w *world) attachStrangersPort(serverID string) string {
	client := w.connect()
	port, err := neutron.New(client).CreatePort(w.t.Context(), neutron.NewPort{NetworkID: fakecloud.PrivateNetworkID})
	must(w.t, err)
	must(w.t, nova.New(client).AttachInterface(w.t.Context(), serverID, port.ID))
	return port.ID
}

func TestOtherPeoplesPortsStay(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 1)
		w.settle()
		member := w.get("workers").Status.Members[0]
		foreign := w.attachStrangersPort(member.ServerID)
		w.cloud.ResetRequests()
		w.settle()
		equal(t, "addresses", w.get("workers").Status.Members[0].Addresses[0], member.Addresses[0])

		// With its own port gone, the server falls back to the other.
		w.outside(fakecloud.Network, "DELETE", "ports/"+member.PortIDs[0])
		w.settle()
		w.wantReady("workers")
		equal(t, "addresses", w.get("workers").Status.Members[0].Addresses[0], w.ports()[0].FixedIPs[0].IPAddress)
		equal(t, "writes", len(w.cloud.Writes()), 0)

		w.remove("workers")
		w.wantCloud(0, 1, 0, 0)
		equal(t, "the port that is left", w.ports()[0].ID, foreign)
	})
}

func TestAPortPutToAnotherUseIsNotTakenBack(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 1)
		w.settle()
		member, stranger := w.get("workers").Status.Members[0],
			w.cloud.AddServer(fakecloud.ServerSpec{Name: "rescue", NetworkIDs: []string{}})
		w.stop()
		w.outside(fakecloud.Compute, "DELETE", "servers/"+member.ServerID+"/os-interface/"+member.PortIDs[0])
		w.cloud.Settle()
		must(t, nova.New(w.connect()).AttachInterface(t.Context(), stranger.ID, member.PortIDs[0]))
		w.start()
		w.settle()
		w.wantReady("workers")
		w.remove("workers")
		w.wantCloud(1, 1, 0, 0)
		equal(t, "the port's server", w.ports()[0].DeviceID, stranger.ID)
	})
}

func TestAServerWithoutAnAddressStopsNoOther(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 1, withFloatingIP)
		w.settle()
		bare := w.get("workers").Status.Members[0]
		w.cloud.Edit(func(s *fakecloud.State) { s.Ports.Get(bare.PortIDs[0]).FixedIPs = nil })
		w.scale("workers", 3)
		w.wantReason("workers", "ServerImpaired",
			"2 of 3 servers are running; "+bare.Name+": the server has no fixed IP")
		w.scale("workers", 2)
		w.wantReady("workers")
	})
}

func sharing(policy string) func(*v1alpha1.InstanceGroup) {
	return func(g *v1alpha1.InstanceGroup) {
		g.Annotations, g.Spec.ServerGroupPolicy = map[string]string{v1alpha1.ServerGroupAnnotation: "spread"}, policy
	}
}

func TestGroupsShareAServerGroup(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.ListLag = 20 * time.Second })
		w.create("first", 3, sharing("anti-affinity"))
		w.create("second", 3, sharing("anti-affinity"))
		w.create("apart", 1, sharing(v1alpha1.NoServerGroup))
		w.settle()
		w.wantCloud(7, 7, 0, 1)
		equal(t, "members", len(w.cloud.Snapshot().ServerGroups.All()[0].Members), 6)

		w.create("third", 1, sharing("soft-affinity"))
		w.settle()
		w.wantReason("third", "InvalidSpec", "has the policy anti-affinity")
		w.remove("third")
		w.remove("first")
		w.wantCloud(4, 4, 0, 1)
		w.remove("second")
		w.wantCloud(1, 1, 0, 0)
	})
}
