package service

import (
	"maps"
	"net/http"
	"testing"
	"time"

	"k8s.io/cloud-provider/service/helpers"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestTenMinutesOfOutage(t *testing.T) {
	faults := map[string]fakecloud.Fault{
		"503":             {Status: http.StatusServiceUnavailable},
		"no connection":   {Disconnect: true},
		"no answer":       {Hang: true},
		"a proxy's 404":   {ProxyPage: true},
		"429":             {Status: http.StatusTooManyRequests},
		"429 Retry-After": {Status: http.StatusTooManyRequests, RetryAfter: 20 * time.Second},
		"Octavia alone":   {Match: fakecloud.Match{Service: fakecloud.LoadBalancing}, Status: http.StatusBadGateway},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) { rideOut(t, fault, false) })
		t.Run(name+" from the start", func(t *testing.T) { rideOut(t, fault, true) })
	}
}

func rideOut(t *testing.T, fault fakecloud.Fault, restart bool) {
	t.Helper()
	inWorld(t, fakecloud.Options{Latency: 20 * time.Millisecond}, func(t *testing.T, w *world) {
		w.serve("idle", "edited", "deleted")
		address := w.address("idle")
		endOutage := w.cloud.Inject(fault)
		if restart {
			w.start()
		}
		w.edit("edited", secondPort)
		w.edit("deleted", deleted)
		w.create("new")
		w.wait(2 * time.Minute)
		w.cloud.ResetRequests()
		w.wait(8 * time.Minute)

		if perMinute := w.cloud.Count(fault.Match) / 8; perMinute > 15 {
			t.Errorf("%d requests a minute is no trickle", perMinute)
		}
		if got, want := w.warnings(),
			map[string]int{"idle": 1, "edited": 1, "deleted": 1, "new": 1}; !maps.Equal(got, want) {
			t.Errorf("Warnings: %v, want one each", got)
		}
		if w.address("idle") != address || !helpers.HasLBFinalizer(w.service("deleted")) {
			t.Error("an address or a finalizer was given up")
		}
		w.wantInCloud(3, 3, 3)

		endOutage()
		recovery := time.Minute
		if fault.Hang {
			recovery += time.Minute // The requests that hang have yet to time out.
		}
		w.wait(recovery)
		w.wantInCloud(3, 4, 3)
		if w.address("new") == "" || helpers.HasLBFinalizer(w.service("deleted")) {
			t.Error("the work was not finished")
		}
		if again := w.warnings(); len(again) > 0 {
			t.Errorf("Warnings during the recovery: %v", again)
		}
	})
}

func TestASecondOutageIsNewsAgain(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
		w.serve("web")
		for range 2 {
			endOutage := w.cloud.Inject(fakecloud.Fault{Status: http.StatusServiceUnavailable})
			w.wait(5 * time.Minute)
			endOutage()
			w.wait(5 * time.Minute)
			w.wantEvents("web Warning SyncLoadBalancerFailed Cannot check the load balancer")
		}
	})
}

func TestAFailureIsNamedAfterWhatWasTried(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(_ *testing.T, w *world) {
		w.serve("web")
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Service: fakecloud.LoadBalancing, Writes: true}, Status: http.StatusForbidden,
		})
		w.addNode("late")
		w.wait(time.Minute)
		w.wantEvents("web Warning UpdateLoadBalancerFailed")
		w.edit("web", deleted)
		w.wait(time.Minute)
		w.wantEvents("web Normal DeletingLoadBalancer", "web Warning DeleteLoadBalancerFailed")
	})
}

func TestACloudWithoutOctaviaBlocksNoDeletion(t *testing.T) {
	inWorld(t, fakecloud.Options{Without: []fakecloud.Service{fakecloud.LoadBalancing}}, func(t *testing.T, w *world) {
		w.start()
		w.create("web")
		w.create("brief")
		w.wait(10 * time.Minute)
		w.wantNoServiceWrites()
		if got := w.warnings(); !maps.Equal(got, map[string]int{"web": 1, "brief": 1}) {
			t.Errorf("Warnings: %v, want one each", got)
		}
		w.remove("brief")
		w.wait(time.Minute)
		if got := w.warnings(); len(got) > 0 {
			t.Errorf("Warnings about a Service that never had anything: %v", got)
		}

		w.cloud.Configure(func(o *fakecloud.Options) { o.Without = nil })
		w.wait(2 * time.Minute)
		w.wantInCloud(1, 1, 1)
	})
}

func TestFullQuotaIsOneWarningAndFewRequests(t *testing.T) {
	inWorld(t, fakecloud.Options{Quotas: map[fakecloud.Quota]int{fakecloud.LoadBalancers: 0}},
		func(t *testing.T, w *world) {
			w.start()
			w.create("web")
			w.wait(30 * time.Minute)
			w.wantEvents("web Normal EnsuringLoadBalancer", "web Warning SyncLoadBalancerFailed")
			if tries := len(w.cloud.Writes()); tries > 15 {
				t.Errorf("%d tries in half an hour", tries)
			}
			w.cloud.Configure(func(o *fakecloud.Options) { o.Quotas = nil })
			w.wait(7 * time.Minute)
			w.wantEvents("web Normal EnsuredLoadBalancer")
		})
}
