package service

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/service/helpers"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestCreateEditDelete(t *testing.T) {
	inWorld(t, fakecloud.Options{
		Delays: fakecloud.Delays{LoadBalancerBuild: 20 * time.Second, LoadBalancerChange: 3 * time.Second},
	}, func(t *testing.T, w *world) {
		w.start()
		w.create("web")
		w.wait(settleTime)
		address := w.address("web")
		if service := w.service("web"); address == "" || service.Annotations[annotation.Address] != address ||
			!helpers.HasLBFinalizer(service) {
			t.Fatalf("the Service lacks its address, annotation or finalizer: %+v", service)
		}
		w.wantEvents("web Normal EnsuringLoadBalancer", "web Normal EnsuredLoadBalancer")

		w.edit("web", secondPort)
		w.wait(settleTime)
		w.wantInCloud(1, 2, 1)
		w.wantEvents("web Normal EnsuringLoadBalancer", "web Normal EnsuredLoadBalancer")
		if got := w.address("web"); got != address {
			t.Errorf("the address went from %s to %s", address, got)
		}

		w.edit("web", deleted)
		w.wait(settleTime)
		w.wantInCloud(0, 0, 0)
		w.wantEvents("web Normal DeletingLoadBalancer", "web Normal DeletedLoadBalancer")
		if helpers.HasLBFinalizer(w.service("web")) || len(w.controller.tracked) > 0 {
			t.Error("the Service keeps its finalizer, or is still tracked")
		}
		for _, action := range w.client.Actions() {
			if !slices.Contains([]string{"list", "watch", "patch"}, action.GetVerb()) {
				t.Errorf("the role does not allow %v", action)
			}
		}
	})
}

func TestNothingIsMadeWithoutTheFinalizer(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
		w.client.PrependReactor("patch", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, errors.New("etcd is full")
		})
		w.start()
		w.create("web")
		w.wait(10 * time.Minute)
		w.wantNoCloudWrites()
		w.wantEvents("web Normal EnsuringLoadBalancer",
			"web Warning SyncLoadBalancerFailed Error syncing load balancer: adding the finalizer: etcd is full")
	})
}

func TestToNodePortAndBack(t *testing.T) {
	for _, pause := range []time.Duration{0, time.Second, settleTime} {
		t.Run(pause.String(), func(t *testing.T) {
			inWorld(t, fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerChange: 3 * time.Second}},
				func(t *testing.T, w *world) {
					w.serve("web")
					w.edit("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeNodePort })
					w.wait(pause)
					if service := w.service("web"); pause == settleTime {
						w.wantInCloud(0, 0, 0)
						if w.address("web") != "" || helpers.HasLBFinalizer(service) || len(service.Annotations) > 0 {
							t.Errorf("something of ours stays on the Service: %+v", service)
						}
					}
					w.edit("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
					w.wait(settleTime)
					w.wantInCloud(1, 1, 1)
					if w.address("web") != w.cloud.Snapshot().FloatingIPs.All()[0].Address ||
						!helpers.HasLBFinalizer(w.service("web")) {
						t.Errorf("wrong address or no finalizer: %+v", w.service("web"))
					}
				})
		})
	}
}

func TestNewServiceWithTheNameOfOneRemovedByForce(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("web")
		first := w.service("web").Annotations[annotation.LoadBalancerID]
		w.remove("web")
		w.create("web")
		w.wait(settleTime)
		w.wantInCloud(1, 1, 1)
		if id := w.cloud.Snapshot().LoadBalancers.All()[0].ID; id == first ||
			w.service("web").Annotations[annotation.LoadBalancerID] != id {
			t.Errorf("load balancer %s is the old one, or not the Service's", id)
		}
	})
}

func TestWhatWeWroteOnTheServiceIsRestored(t *testing.T) {
	edits := map[string]func(*v1.Service){
		"status":      func(s *v1.Service) { s.Status.LoadBalancer.Ingress = nil },
		"finalizer":   func(s *v1.Service) { s.Finalizers = nil },
		"annotations": func(s *v1.Service) { s.Annotations = nil },
	}
	for name, edit := range edits {
		t.Run(name, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
				w.serve("web")
				address := w.address("web")
				w.edit("web", edit)
				w.wait(5 * time.Second)
				if s := w.service("web"); w.address("web") != address || s.Annotations[annotation.Address] != address ||
					!helpers.HasLBFinalizer(s) {
					t.Errorf("not restored: %+v", s)
				}
				w.wantNoCloudWrites()
			})
		})
	}
}

func TestRestartAndIdlingLeaveNoTrace(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("a", "b", "c")
		w.start()
		w.wait(3 * time.Minute)
		w.wantNoCloudWrites()
		w.cloud.ResetRequests()
		w.wait(10 * time.Minute)
		w.wantNoCloudWrites()
		w.wantNoServiceWrites()
		w.wantEvents()
		if got := len(w.cloud.Requests()); got == 0 || got > 100 {
			t.Errorf("ten idle minutes took %d requests, want some and at most 100", got)
		}
	})
}

func TestChangesWhileTheControllerWasDown(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
		w.serve("edited", "deleted", "retyped")
		w.stop()
		w.edit("edited", secondPort)
		w.edit("deleted", deleted)
		w.edit("retyped", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
		w.create("new")
		w.addNode("node-c")
		w.start()
		w.wait(settleTime)
		w.wantInCloud(2, 3, 2)
		w.wantMembers("node-a", "node-b", "node-c")
	})
}

func TestSlowLoadBalancersShareOneWorker(t *testing.T) {
	inWorld(t, fakecloud.Options{Latency: 20 * time.Millisecond}, func(t *testing.T, w *world) {
		w.policy.Workers = 1
		w.serve("stuck")
		w.cloud.SetLoadBalancerStatus(w.service("stuck").Annotations[annotation.LoadBalancerID], "PENDING_UPDATE")
		w.edit("stuck", secondPort)
		w.cloud.Configure(func(o *fakecloud.Options) { o.Delays.LoadBalancerBuild = 30 * time.Second })
		for i := range 10 {
			w.create(fmt.Sprint("web-", i))
		}
		w.wait(50 * time.Second)
		for i := range 10 {
			if w.address(fmt.Sprint("web-", i)) == "" {
				t.Errorf("web-%d has no address", i)
			}
		}
		if warnings := w.warnings(); len(warnings) > 0 {
			t.Errorf("waiting raised Warnings: %v", warnings)
		}
	})
}

func TestABadValueIsToldOnceAnHour(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
		w.serve("web")
		w.edit("web", annotated(annotation.ProxyProtocol, "ture"))
		w.wait(55 * time.Minute)
		w.wantEvents("web Normal EnsuringLoadBalancer", "web Warning SyncLoadBalancerFailed")
		w.wait(15 * time.Minute)
		w.wantEvents("web Warning SyncLoadBalancerFailed")
		w.wantNoCloudWrites()
		w.edit("web", annotated(annotation.ProxyProtocol, "false"))
		w.wait(time.Second)
		w.wantEvents("web Normal EnsuredLoadBalancer")
	})
}

func TestLoadBalancerClass(t *testing.T) {
	tests := []struct {
		class  string
		only   bool
		served []string
	}{
		{"", false, []string{"plain"}},
		{"moorline.io/octavia", false, []string{"plain", "ours"}},
		{"moorline.io/octavia", true, []string{"ours"}},
	}
	for _, test := range tests {
		t.Run(strings.Join(test.served, "+"), func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
				w.policy.Class, w.policy.ClassOnly = test.class, test.only
				w.start()
				w.create("plain")
				w.create("ours", func(s *v1.Service) { s.Spec.LoadBalancerClass = new("moorline.io/octavia") })
				w.create("theirs", func(s *v1.Service) {
					s.Spec.LoadBalancerClass, s.Finalizers = new("example.com/other"),
						[]string{helpers.LoadBalancerCleanupFinalizer}
				})
				w.edit("theirs", deleted)
				w.wait(settleTime)
				for _, name := range []string{"plain", "ours", "theirs"} {
					if served := w.address(name) != ""; served != slices.Contains(test.served, name) {
						t.Errorf("%s served: %v", name, served)
					}
				}
				if !helpers.HasLBFinalizer(w.service("theirs")) {
					t.Error("another controller's finalizer was removed")
				}
			})
		})
	}
}

func TestNewSettingsApplyWithoutARestart(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("web")
		off, monitored := *w.config, *w.config
		off.LoadBalancer.Enabled, monitored.LoadBalancer.CreateMonitor = false, true

		w.controller.Reconfigure(&off, w.servers)
		w.wait(time.Second)
		w.edit("web", secondPort)
		w.wait(5 * time.Minute)
		w.wantNoCloudWrites()

		w.controller.Reconfigure(&monitored, w.servers)
		w.wait(settleTime)
		if got := w.cloud.Snapshot().Monitors.Len(); got != 2 {
			t.Errorf("%d monitors, want one for each port", got)
		}
	})
}

func TestResourcesFollowANewClusterMark(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("web")
		marker, _, err := w.controller.services.GetStore().GetByKey(clusterService)
		w.check(err)
		remade := objectOf[*v1.Service](marker).DeepCopy()
		remade.UID = "cluster-2"
		w.check(w.client.Tracker().Update(v1.SchemeGroupVersion.WithResource("services"), remade, remade.Namespace))
		w.wait(settleTime)
		w.wantInCloud(1, 1, 1)
		if got := ownership.ClusterIDs(w.cloud.Snapshot().LoadBalancers.All()[0].Tags); !slices.Equal(got,
			[]string{"cluster-2"}) {
			t.Errorf("the load balancer is marked for %q", got)
		}
	})
}

func TestTheFrameworksInterface(t *testing.T) {
	inWorld(t, fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerBuild: 5 * time.Second}},
		func(t *testing.T, w *world) {
			w.start()
			w.create("web", func(s *v1.Service) { s.Spec.LoadBalancerClass = new("example.com/by-hand") })
			w.wait(time.Second)
			view, service := w.controller.LoadBalancer(), w.service("web")
			nodes := w.controller.nodes.current().All
			untilDone := func(call func() error) {
				t.Helper()
				err := call()
				for retry := (*api.RetryError)(nil); errors.As(err, &retry); err = call() {
					w.wait(retry.RetryAfter())
				}
				w.check(err)
			}

			var status *v1.LoadBalancerStatus
			untilDone(func() (err error) {
				status, err = view.EnsureLoadBalancer(t.Context(), "", service, nodes)
				return err
			})
			got, exists, err := view.GetLoadBalancer(t.Context(), "", service)
			if err != nil || !exists || len(got.Ingress) != 1 || !sameStatus(got, status) {
				t.Errorf("GetLoadBalancer() = %v, %v, %v; want %v", got, exists, err, status)
			}
			if name := view.GetLoadBalancerName(t.Context(), "", service); name != "kube_service_kubernetes_shop_web" {
				t.Errorf("the name is %q", name)
			}
			untilDone(func() error { return view.UpdateLoadBalancer(t.Context(), "", service, nodes[:1]) })
			w.wantMembers("node-a")
			untilDone(func() error { return view.EnsureLoadBalancerDeleted(t.Context(), "", service) })
			w.wantInCloud(0, 0, 0)
		})
}
