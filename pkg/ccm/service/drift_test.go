package service

import (
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/service/helpers"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/testutil"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const repairTime = 2 * time.Minute

func (w *world) emptyFirstPool() {
	w.t.Helper()
	pool := w.cloud.Snapshot().Pools.All()[0]
	w.check(w.cloud.Do(fakecloud.LoadBalancing, http.MethodPut, "lbaas/pools/"+pool.ID+"/members",
		`{"members":[]}`, nil))
}

// growth returns a function that tells how far the counter has moved since.
func (w *world) growth(counter metrics.CounterMetric) func() float64 {
	read := func() float64 {
		value, err := testutil.GetCounterMetricValue(counter)
		w.check(err)
		return value
	}
	before := read()
	return func() float64 { return read() - before }
}

func TestDriftIsRepairedAndReported(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("web")
		w.wait(5 * time.Minute)
		repairs := w.growth(sharedMetrics().driftRepairs.CounterMetric)
		w.emptyFirstPool()
		w.wait(repairTime)
		w.wantMembers("node-a", "node-b")
		w.wantEvents("web Normal LoadBalancerDriftRepaired")
		if got := repairs(); got != 1 {
			t.Errorf("%v repairs were counted", got)
		}
	})
}

func TestPauseHoldsEditsRepairsAndDeletion(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("web")
		w.edit("web", annotated(annotation.Pause, "true"))
		w.edit("web", secondPort)
		w.emptyFirstPool()
		w.wait(10 * time.Minute)
		w.wantNoCloudWrites()
		w.wantEvents("web Normal LoadBalancerPaused")
		if held, err := testutil.GetGaugeMetricValue(
			sharedMetrics().services.WithLabelValues(string(stateHeld))); held != 1 {
			t.Errorf("%v Services count as held (%v)", held, err)
		}

		w.edit("web", annotated(annotation.Pause, "false"))
		w.wait(settleTime)
		w.wantInCloud(1, 2, 1)
		w.wantMembers("node-a", "node-b")

		w.forgetPast()
		w.edit("web", annotated(annotation.Pause, "true"))
		w.edit("web", deleted)
		w.wait(10 * time.Minute)
		w.wantNoCloudWrites()
		w.wantEvents("web Normal LoadBalancerPaused", "web Warning LoadBalancerPaused")
		w.edit("web", func(s *v1.Service) { delete(s.Annotations, annotation.Pause) })
		w.wait(settleTime)
		w.wantInCloud(0, 0, 0)
	})
}

func TestObserveOnlyWritesNothingButEvents(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("drifted")
		w.serve("deleted")
		w.policy.ObserveOnly = true
		w.start()
		w.wait(time.Second)
		w.create("new")
		w.edit("deleted", deleted)
		w.emptyFirstPool()
		w.wait(20 * time.Minute)
		w.wantNoCloudWrites()
		w.wantNoServiceWrites()
		const held = " Normal LoadBalancerChangeHeld Not applied because of --observe-only: "
		w.wantEvents("new"+held, "deleted"+held, "drifted"+held)
		if !helpers.HasLBFinalizer(w.service("deleted")) {
			t.Error("the finalizer went, and the load balancer did not")
		}
	})
}

// restartWithoutMonitors makes the controller want a deletion in each load balancer that no
// change in the cluster asked for.
func (w *world) restartWithoutMonitors(limit int, names ...string) {
	w.t.Helper()
	w.config.LoadBalancer.CreateMonitor = true
	w.serve(names...)
	w.stop()
	w.config.LoadBalancer.CreateMonitor, w.policy.DeletionLimit = false, limit
	w.start()
}

func TestUnaskedDeletionsAreSpreadOverIntervals(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.restartWithoutMonitors(2, "a", "b", "c", "d", "e")
		w.wait(50 * time.Second)
		if monitors, warned := w.cloud.Snapshot().Monitors.Len(), w.warnings(); monitors != 3 || len(warned) != 3 {
			t.Errorf("%d monitors are left and %v were warned, want 3 of each", monitors, warned)
		}
		w.wait(3 * time.Minute)
		if monitors, warned := w.cloud.Snapshot().Monitors.Len(), w.warnings(); monitors != 0 || len(warned) != 0 {
			t.Errorf("%d monitors are left and %v were warned again", monitors, warned)
		}
	})
}

func TestOnlyAnEditOfTheServiceLiftsALimitOfZero(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.restartWithoutMonitors(0, "web")
		w.wait(10 * time.Minute)
		w.editNode("node-a", labelled("color", "green"))
		w.wait(10 * time.Minute)
		w.wantNoCloudWrites()
		if events := w.events.take(); len(events) != 1 || !strings.Contains(events[0], "--drift-deletion-limit=0") {
			t.Errorf("Events: %q", events)
		}
		w.edit("web", annotated("example.com/approved", "yes"))
		w.wait(settleTime)
		if got := w.cloud.Snapshot().Monitors.Len(); got != 0 {
			t.Errorf("%d monitors are left", got)
		}
	})
}

func TestLeavingNodesPassTheDeletionLimit(t *testing.T) {
	for name, serial := range map[string]bool{"batch": false, "serial": true} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
				w.policy.DeletionLimit = 0
				w.config.LoadBalancer.ManageSecurityGroups, w.config.LoadBalancer.ProviderRequiresSerialAPICalls = true,
					serial
				w.serve("web")
				w.editNode("node-b", labelled(v1.LabelNodeExcludeBalancers, ""))
				w.wait(settleTime)
				w.wantEvents("web Normal UpdatedLoadBalancer")
			})
		})
	}
}

func TestALoadBalancerInErrorCountsAsFailingUntilItIsRepaired(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(t *testing.T, w *world) {
		w.serve("web")
		for _, step := range []struct {
			status string
			want   state
		}{{"ERROR", stateFailing}, {"ACTIVE", stateReady}} {
			w.cloud.SetLoadBalancerStatus(w.service("web").Annotations[annotation.LoadBalancerID], step.status)
			w.wait(repairTime)
			if count, err := testutil.GetGaugeMetricValue(
				sharedMetrics().services.WithLabelValues(string(step.want))); count != 1 {
				t.Errorf("%s: %v Services count as %s (%v)", step.status, count, step.want, err)
			}
		}
		w.wantEvents("web Warning", "web Normal EnsuredLoadBalancer")
	})
}
