package cli

import (
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/cli/gc"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const ownGroups = "[LoadBalancer]\nmanage-security-groups=true\n"

func (w *world) age() { time.Sleep(11 * time.Minute) }

// inventory counts what gc can delete.
type inventory struct{ balancers, listeners, pools, floatingIPs, groups, servers int }

func (w *world) expectInventory(want inventory) {
	w.t.Helper()
	w.cloud.Settle()
	s := w.cloud.Snapshot()
	groups := s.SecurityGroups.Where(func(g *fakecloud.SecurityGroup) bool {
		return strings.HasPrefix(g.Name, "lb-sg-")
	})
	// The two Nodes' servers are always there.
	got := inventory{
		s.LoadBalancers.Len(), s.Listeners.Len(), s.Pools.Len(), s.FloatingIPs.Len(), len(groups), s.Servers.Len() - 2,
	}
	if got != want {
		w.t.Errorf("the cloud has %+v, want %+v", got, want)
	}
}

func (w *world) outside(service fakecloud.Service, method, path, key string, body map[string]any) {
	w.t.Helper()
	w.check(w.cloud.Do(service, method, path, map[string]any{key: body}, nil))
	w.cloud.Settle()
}

func TestGCDeletesOrphansAndOnlyWhenConfirmed(t *testing.T) {
	slow := fakecloud.Delays{LoadBalancerChange: 5 * time.Second}
	inWorld(t, fakecloud.Options{IgnoreFilters: true, PageSize: 1, Delays: slow}, func(w *world) {
		w.configure(ownGroups)
		w.serve("live", 80)
		w.lose(w.serve("lost", 81))
		w.cloud.AddFloatingIP("Floating IP for Kubernetes external service default/lost from cluster kubernetes", "")
		w.cloud.AddFloatingIP(ownership.Stamp{Kind: ownership.Service, UID: "u", ClusterID: "neighbour"}.Describe(""),
			"")
		w.cloud.AddFloatingIP(ownership.Stamp{Kind: "future-kind", UID: "u", ClusterID: clusterID}.Describe(""), "")
		w.run("gc --delete --yes").expect(exitClean, "kept: younger than ten minutes")
		w.age()
		w.run("gc").expect(exitFindings, "default/lost", "goes with --delete", "marks in this project: neighbour")
		w.run("gc --delete").expect(exitFailure, "nothing was deleted")
		w.answering("no\n", "gc --delete").expect(exitFailure, "nothing was deleted")
		w.expectInventory(inventory{2, 2, 2, 5, 2, 0})

		report := decode[gc.Report](w.answering("yes\n", "gc --delete -o json").expect(exitClean))
		if len(report.Orphans) != 3 || report.Deletable() != 0 {
			w.t.Errorf("got %+v", report)
		}
		w.expectInventory(inventory{1, 1, 1, 4, 1, 0})
		w.run("gc").expect(exitClean, "has left nothing behind")
		w.run("plan").expect(exitClean)
	})
}

func TestGCSparesWhatIsStillWanted(t *testing.T) {
	everything := inventory{1, 1, 1, 1, 1, 0}
	for name, c := range map[string]struct {
		arrange func(w *world, lost *v1.Service)
		reason  string
		left    inventory
	}{
		"restored from a backup": {func(w *world, lost *v1.Service) {
			lost.UID = w.uid()
			w.add(lost)
		}, "named by Service default/lost", everything},
		"named by ID": {func(w *world, lost *v1.Service) {
			w.addService("heir", 90, "load-balancer-id", strings.ToUpper(balancerID(lost)))
		}, "named by Service default/heir", everything},
		"named by address": {func(w *world, lost *v1.Service) {
			heir := w.addService("heir", 90)
			heir.Spec.LoadBalancerIP = lost.Status.LoadBalancer.Ingress[0].IP
			w.update(heir)
		}, "named by Service default/heir", everything},
		"address moved by hand": {func(w *world, _ *v1.Service) {
			state := w.cloud.Snapshot()
			port := state.Ports.Find(func(p *fakecloud.Port) bool { return p.DeviceID == w.servers[0].ID })
			w.outside(fakecloud.Network, http.MethodPut, "floatingips/"+state.FloatingIPs.All()[0].ID, "floatingip",
				map[string]any{"port_id": port.ID})
		}, "bound to port", inventory{floatingIPs: 1}},
		"listener made by hand": {func(w *world, lost *v1.Service) {
			w.outside(fakecloud.LoadBalancing, http.MethodPost, "lbaas/listeners", "listener",
				map[string]any{"loadbalancer_id": balancerID(lost), "protocol": "TCP", "protocol_port": 22})
		}, "that this cluster did not make", inventory{balancers: 1, listeners: 1, floatingIPs: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(w *world) {
				w.configure(ownGroups)
				lost := w.serve("lost", 80)
				w.lose(lost)
				c.arrange(w, lost)
				w.age()
				w.run("gc --delete --yes").expect(exitClean, c.reason)
				w.expectInventory(c.left)
			})
		})
	}
}

func TestGCSparesAnAddressKeptOnPurpose(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.lose(w.serve("lost", 80, "keep-floatingip", "true"))
		w.age()
		w.run("gc --delete --yes").expect(exitClean)
		w.expectInventory(inventory{floatingIPs: 1})
	})
}

func TestGCOnASharedLoadBalancer(t *testing.T) {
	for _, leaves := range []string{"owner", "guest"} {
		t.Run(leaves, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(w *world) {
				owner := w.serve("owner", 80)
				stays := w.serve("guest", 81, "load-balancer-id", balancerID(owner))
				goes := owner
				if leaves == "guest" {
					stays, goes = goes, stays
				}
				w.lose(goes)
				w.age()
				w.run("gc --delete --yes").expect(exitClean, "listener")
				w.expectInventory(inventory{balancers: 1, listeners: 1, pools: 1, floatingIPs: 1})
				if tags := w.cloud.Snapshot().LoadBalancers.All()[0].Tags; slices.ContainsFunc(tags,
					func(tag string) bool { return strings.HasSuffix(tag, leaves) }) {
					w.t.Errorf("its tags stay: %v", tags)
				}
				w.run("plan").expect(exitClean)
				w.lose(stays)
				w.age()
				w.run("gc --delete --yes").expect(exitClean)
				w.expectInventory(inventory{})
			})
		})
	}
}

func TestGCWhenAllServicesOfALoadBalancerAreGone(t *testing.T) {
	for keep, left := range map[string]inventory{"false": {}, "true": {floatingIPs: 1}} {
		inWorld(t, fakecloud.Options{}, func(w *world) {
			w.configure(ownGroups)
			owner := w.serve("owner", 80, "keep-floatingip", keep)
			w.lose(w.serve("guest", 81, "load-balancer-id", balancerID(owner)))
			w.lose(owner)
			w.age()
			w.run("gc --delete --yes").expect(exitClean, "load balancer "+balancerID(owner))
			w.expectInventory(left)
		})
	}
}

func TestGCInTheNodesSecurityGroup(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.configure("[LoadBalancer]\nmanage-node-security-group=true\nnode-security-group=" + fakecloud.DefaultGroupID)
		rules := w.cloud.Snapshot().Rules.Len()
		w.lose(w.serve("lost", 80))
		successor := w.addService("successor", 80)
		w.age()
		w.run("gc --delete --yes").expect(exitClean, "Service default/successor uses its port")
		w.lose(successor)
		w.run("gc --delete --yes").expect(exitClean, "security group rule")
		if left := w.cloud.Snapshot().Rules.Len(); left != rules {
			w.t.Errorf("%d rules are left, want the %d from before", left, rules)
		}
	})
}

func TestGCOnlyListsStorage(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		of := func(cluster string) fakecloud.Volume {
			return w.cloud.AddVolume(fakecloud.VolumeSpec{Metadata: map[string]string{volume.ClusterKey: cluster}})
		}
		stray := of("kubernetes")
		of("neighbour")
		w.addClaim("data", "", of("kubernetes").ID)
		marked := map[string]any{"volume_id": stray.ID, "metadata": map[string]string{volume.ClusterKey: "kubernetes"}}
		w.outside(fakecloud.BlockStorage, http.MethodPost, "snapshots", "snapshot", marked)
		w.age()
		writes := len(w.cloud.Writes())
		found := decode[gc.Report](w.run("gc --delete --yes -o json --cluster-name kubernetes").
			expect(exitClean)).Orphans
		if len(found) != 2 || found[0].ID != stray.ID || found[1].Kind != "snapshot" ||
			len(w.cloud.Writes()) != writes {
			w.t.Errorf("got %+v and the writes %v", found, w.cloud.Writes()[writes:])
		}
	})
}

func TestGCSparesAServerThatIsANode(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		member := func(name string) fakecloud.Server {
			return w.cloud.AddServer(fakecloud.ServerSpec{
				Name: name, Tags: []string{ownership.Cluster{ID: clusterID}.Tag()},
				Metadata: map[string]string{plan.OwnerKey: "gone"},
			})
		}
		member("idle")
		w.add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "busy"}, Spec: v1.NodeSpec{
			ProviderID: "openstack:///" + member("joined").ID,
		}})
		w.age()
		w.run("gc --delete --yes").expect(exitClean, "it is Node busy")
		w.expectInventory(inventory{servers: 1})
	})
}

func (w *world) failKube(resource string, err error) {
	w.client.PrependReactor("*", resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, err
	})
}

func TestGCAfterTheClusterIsGone(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.configure(ownGroups)
		w.serve("web", 80)
		w.age()
		command := "gc --delete --cloud-config " + w.localFile(w.cloud.CloudConf())

		w.failKube("*", apierrors.NewUnauthorized("expired"))
		w.run(command+" --yes --cluster-id "+clusterID).expect(exitFailure, "expired")
		w.failKube("*", &net.OpError{Op: "dial", Err: errors.New("connection refused")})
		w.run(command+" --yes").expect(exitFailure, "give --cluster-id", clusterID+" (kubernetes)")
		w.answering("yes\n", command+" --cluster-id "+clusterID).expect(exitFailure, "was not asked",
			"nothing was deleted")
		w.expectInventory(inventory{1, 1, 1, 1, 1, 0})

		w.kube = nil
		w.answering(clusterID+"\n", command+" --cluster-id "+clusterID).expect(exitClean)
		w.expectInventory(inventory{})
	})
}

func TestGCDeletesNothingOnAFailedList(t *testing.T) {
	for name, fail := range map[string]func(w *world){
		"Services": func(w *world) {
			w.client.PrependReactor("list", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, nil, io.ErrUnexpectedEOF
			})
		},
		"Nodes": func(w *world) { w.failKube("nodes", io.ErrUnexpectedEOF) },
		"load balancers": func(w *world) {
			w.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "loadbalancers"}, ProxyPage: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(w *world) {
				w.lose(w.serve("lost", 80))
				w.age()
				fail(w)
				w.run("gc --delete --yes").expect(exitFailure)
				w.expectInventory(inventory{1, 1, 1, 1, 0, 0})
			})
		})
	}
}

// thinking is a person who does something else before answering.
type thinking func()

func (meanwhile thinking) Read(answer []byte) (int, error) {
	meanwhile()
	return copy(answer, "yes\n"), io.EOF
}

func TestGCLooksAgainAfterTheQuestion(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		lost, live := w.serve("lost", 80), w.serve("live", 81)
		w.lose(lost)
		w.age()
		person := thinking(func() {
			w.addService("heir", 90, "load-balancer-id", balancerID(lost))
			w.lose(live)
		})
		Run(w.t.Context(), []string{"", "gc", "--delete"},
			Environment{In: person, Out: io.Discard, Err: io.Discard, Kube: w.kube, Transport: w.cloud})
		w.expectInventory(inventory{2, 2, 2, 2, 0, 0})
	})
}

func TestGCReportsADeletionThatFailsLater(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.lose(w.serve("lost", 80))
		w.age()
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Service: fakecloud.LoadBalancing, Writes: true}, EndInError: true,
		})
		w.run("gc --delete --yes").expect(exitFailure, "ended in ERROR", "failed")
		w.cloud.ClearFaults()
		w.run("gc --delete --yes").expect(exitClean)
		w.expectInventory(inventory{})
	})
}

func TestGCSaysWhatItCannotCheckWithoutTheClustersName(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		left := w.cloud.AddVolume(fakecloud.VolumeSpec{Metadata: map[string]string{volume.ClusterKey: "shop"}})
		o := w.run("gc").expect(exitFindings, `snapshots and backups of a cluster named "shop" (1 in all)`)
		if strings.Contains(o.out, "nothing behind") {
			w.t.Error("it gives an all-clear")
		}
		w.run("gc --cluster-name shop").expect(exitClean, left.ID)
		w.run("gc --cluster-name other").expect(exitClean, "nothing behind")
		w.installDriver(1)
		w.run("gc").expect(exitClean, left.ID)
	})
}

func TestGCDeletesALoadBalancerThatStayedForAHandmadeListener(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		web := w.serve("web", 80)
		w.outside(fakecloud.LoadBalancing, http.MethodPost, "lbaas/listeners", "listener",
			map[string]any{"loadbalancer_id": balancerID(web), "protocol": "TCP", "protocol_port": 22})
		w.cluster.Delete("web")
		w.cluster.Start()
		w.age()
		w.cluster.Stop()
		w.run("gc").expect(exitClean, "that this cluster did not make")
		w.outside(fakecloud.LoadBalancing, http.MethodDelete,
			"lbaas/listeners/"+w.cloud.Snapshot().Listeners.All()[0].ID, "", nil)
		w.run("gc --delete --yes").expect(exitClean)
		w.expectInventory(inventory{})
	})
}

func TestGCReleasesAddressesLeftToLoadBalancersAndGroups(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		web := w.serve("web", 80)
		port := w.cloud.Snapshot().Ports.Find(func(p *fakecloud.Port) bool { return p.DeviceID == w.servers[0].ID })
		other := w.cloud.Snapshot().Ports.Find(func(p *fakecloud.Port) bool { return p.DeviceID == w.servers[1].ID })
		add := func(kind ownership.Kind, uid, portID string) string {
			stamp := ownership.Stamp{Kind: kind, UID: uid, ClusterID: clusterID}
			return w.cloud.AddFloatingIP(stamp.Describe(""), portID).ID
		}
		want := map[string]string{
			add(ownership.LoadBalancer, "gone", ""):        "",
			add(ownership.InstanceGroup, "gone", ""):       "",
			add(ownership.LoadBalancer, "gone", port.ID):   "bound to port " + port.ID,
			add(ownership.InstanceGroup, "gone", other.ID): "bound to port " + other.ID,
		}
		add(ownership.LoadBalancer, balancerID(web), "")
		w.age()
		got := map[string]string{}
		for _, orphan := range decode[gc.Report](w.run("gc --delete --yes -o json").expect(exitClean)).Orphans {
			got[orphan.ID] = orphan.Kept
		}
		if !maps.Equal(got, want) {
			w.t.Errorf("got %v, want %v", got, want)
		}
		w.expectInventory(inventory{balancers: 1, listeners: 1, pools: 1, floatingIPs: 4})
	})
}

func TestGCLeavesAnotherClustersGuestAlone(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		owner := w.serve("owner", 80)
		tags := append(w.cloud.Snapshot().LoadBalancers.All()[0].Tags, "moorline.io:share-with=default")
		w.outside(fakecloud.LoadBalancing, http.MethodPut, "lbaas/loadbalancers/"+balancerID(owner), "loadbalancer",
			map[string]any{"tags": tags})
		other := lbtest.NewCluster(w.t, w.cloud, lbtest.NewUID(), "")
		other.CreateNode(lbtest.NewNode(w.servers[0]))
		other.Start()
		guest := other.NewService("guest", 81)
		guest.Annotations[lbtest.ID] = balancerID(owner)
		other.Serve(guest)
		other.Stop()
		w.lose(owner)
		w.age()
		w.run("gc --delete --yes").expect(exitClean, "listener")
		w.expectInventory(inventory{balancers: 1, listeners: 1, pools: 1, floatingIPs: 1})
	})
}
