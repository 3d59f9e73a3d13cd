package instancegroup_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestFailedServersAreTriedAgainAndOneIsKept(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 3, withFlavor("unschedulable"), withFloatingIP)
		w.settle()
		w.wantReason("workers", "ServerFailed", "No valid host")
		w.wantCloud(1, 1, 1, 1)
		equal(t, "servers made", w.cloud.Count(serverCreates()), 9)
		equal(t, "failed", w.get("workers").Status.FailedReplicas, 3)

		w.stop()
		w.start()
		w.warnings()
		w.cloud.ResetRequests()
		w.settle()
		equal(t, "it rests between comparisons", w.cloud.Count(fakecloud.Match{Path: "servers/detail"}) <= 4, true)
		equal(t, "writes after a restart", len(w.cloud.Writes()), 0)
		equal(t, "further warnings", len(w.warnings()), 0)

		w.cloud.DeleteServer(w.servers()[0].ID)
		w.settle()
		w.wantCloud(1, 1, 1, 1)
		equal(t, "servers made once the kept one was deleted", w.cloud.Count(serverCreates()), 9)

		w.edit("workers", func(g *v1alpha1.InstanceGroup) {
			g.Annotations = map[string]string{v1alpha1.RetryAnnotation: "now"}
		})
		w.settle()
		equal(t, "servers made after a retry as well", w.cloud.Count(serverCreates()), 18)

		w.edit("workers", withFlavor("m1.small"))
		w.settle()
		w.wantReady("workers")
		w.wantCloud(3, 3, 3, 1)
	})
}

func TestAReasonThatComesAfterTheErrorIsReported(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.Delays.Fault = 10 * time.Second })
		w.create("workers", 1, withFlavor("unschedulable"))
		w.settle()
		warnings := w.warnings()
		if len(warnings) == 0 || strings.Contains(fmt.Sprint(warnings), "no reason") {
			t.Errorf("the Warnings are %q", warnings)
		}
	})
}

func TestOneFailureStopsNoOtherServer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.cloud.Inject(fakecloud.Fault{Match: serverCreates(), Times: 1, EndInError: true})
		w.create("workers", 3, func(g *v1alpha1.InstanceGroup) { g.Spec.MaxAttempts = 1 })
		w.settle()
		w.wantReason("workers", "ServerFailed", "1 of 3")
		equal(t, "ready", w.get("workers").Status.ReadyReplicas, 2)

		// The failed one is the first to go.
		w.scale("workers", 2)
		w.wantReady("workers")
		equal(t, "servers made", w.cloud.Count(serverCreates()), 3)
	})
}

func TestADeletedServerIsReplaced(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 2, withFloatingIP, func(g *v1alpha1.InstanceGroup) { g.Spec.MaxAttempts = 1 })
		w.settle()
		w.cloud.DeleteServer(w.servers()[0].ID)
		w.settle()
		w.wantReady("workers")
		w.wantCloud(2, 2, 2, 1)
		equal(t, "zones", w.zones(), "1+1")
	})
}

func TestAServerThatBuildsForEverIsReplaced(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.Delays.Server = 24 * time.Hour })
		w.create("workers", 1)
		w.settle()
		w.cloud.Configure(func(o *fakecloud.Options) { o.Delays.Server = time.Second })
		time.Sleep(time.Hour)
		w.wantReady("workers")
		equal(t, "servers made", w.cloud.Count(serverCreates()), 2)
	})
}

func TestALargeGroupThatFindsNoHostTriesFewServers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 200, withFlavor("unschedulable"))
		time.Sleep(20 * time.Minute)
		w.wantReason("workers", "ServerFailed", "No valid host")
		made, requests := w.cloud.Count(serverCreates()), len(w.cloud.Requests())
		t.Logf("%d servers in %d requests", made, requests)
		equal(t, "at most 24 servers in 600 requests", made <= 24 && requests <= 600, true)
		w.cloud.ResetRequests()
		w.settle()
		equal(t, "requests in four minutes at rest", len(w.cloud.Requests()) <= 25, true)
	})
}

func TestAStoppedServerIsReportedAndLeft(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create("workers", 2)
		w.settle()
		w.cloud.ResetRequests()
		w.cloud.EditServer(w.servers()[1].ID, func(s *fakecloud.Server) { s.Metadata = nil })
		w.cloud.EditServer(w.servers()[0].ID, func(s *fakecloud.Server) {
			s.Status, s.Name, s.Tags = "SHUTOFF", "renamed", nil
		})
		w.settle()
		w.wantReason("workers", "ServerImpaired", "SHUTOFF")
		equal(t, "writes", len(w.cloud.Writes()), 0)
	})
}

func TestQuotas(t *testing.T) {
	for quota, reason := range map[fakecloud.Quota]string{
		fakecloud.ServerGroupMembers: "ServerGroupFull", fakecloud.Instances: "QuotaExceeded",
		fakecloud.FloatingIPs: "QuotaExceeded",
	} {
		t.Run(string(quota), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				limit := func(n int) {
					w.cloud.Configure(func(o *fakecloud.Options) {
						o.Quotas = map[fakecloud.Quota]int{fakecloud.ServerGroupMembers: -1, quota: n}
					})
				}
				limit(10)
				w.create("workers", 25, withFloatingIP)
				w.settle()
				w.wantReason("workers", reason, string(quota))
				equal(t, "ready", w.get("workers").Status.ReadyReplicas, 10)
				equal(t, "at most ten servers' ports are held", len(w.ports()) <= 20, true)
				time.Sleep(10 * time.Minute)
				w.cloud.ResetRequests()
				time.Sleep(30 * time.Minute)
				equal(t, "refused writes in half an hour", len(w.cloud.Writes()), 6)
				equal(t, "warnings", len(w.warnings()), 1)
				limit(-1)
				time.Sleep(6 * time.Minute)
				w.wantReady("workers")
				w.wantCloud(25, 25, 25, 1)
			})
		})
	}
}

// lifeOfAGroup makes a group and deletes it, with after called once each is under way.
func lifeOfAGroup(w *world, after func()) {
	w.t.Helper()
	w.create("workers", 1, withFloatingIP)
	after()
	w.settle()
	w.wantReady("workers")
	w.wantCloud(1, 1, 1, 1)
	equal(w.t, "servers made", w.cloud.Count(serverCreates()), 1)
	for _, port := range w.ports() {
		equal(w.t, "tags of a port", len(port.Tags), 4)
	}
	w.edit("workers", markDeleted)
	after()
	w.remove("workers")
	w.wantCloud(0, 0, 0, 0)
}

const writesInALife = 10

func TestAnInterruptionAfterAnyWrite(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		lifeOfAGroup(w, func() {})
		equal(t, "writes", len(w.cloud.Writes()), writesInALife)
	})
	for write := range writesInALife {
		lose := func(w *world, fault fakecloud.Fault) {
			w.cloud.Configure(func(o *fakecloud.Options) { o.ListLag = 20 * time.Second })
			fault.Writes, fault.Skip, fault.Times, fault.AfterEffect = true, write, 1, true
			w.cloud.Inject(fault)
		}
		inWorld(t, func(_ *testing.T, w *world) {
			lose(w, fakecloud.Fault{Status: 504, ProxyPage: true})
			lifeOfAGroup(w, func() {})
		})
		inWorld(t, func(_ *testing.T, w *world) {
			lose(w, fakecloud.Fault{Hang: true})
			lifeOfAGroup(w, func() {
				time.Sleep(time.Second)
				w.stop()
				w.start()
			})
		})
	}
}

func TestDeletionAfterACrashFindsAPortThatNoListShowsYet(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.ListLag = 10 * time.Second })
		w.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Method: "POST", Path: "ports$"}, Times: 1, AfterEffect: true, Hang: true,
		})
		w.create("workers", 1, func(g *v1alpha1.InstanceGroup) { g.Spec.ServerGroupPolicy = v1alpha1.NoServerGroup })
		time.Sleep(time.Second)
		stored := w.get("workers").Status
		w.stop()
		// A process that is killed records nothing more.
		w.edit("workers", func(g *v1alpha1.InstanceGroup) { g.Status = stored; markDeleted(g) })
		w.start()
		w.settle()
		w.wantCloud(0, 0, 0, 0)
	})
}

func TestAFailedListCausesNoWrite(t *testing.T) {
	for _, list := range []string{"servers/detail", "ports$", "floatingips$", "os-server-groups$"} {
		for _, fault := range []fakecloud.Fault{{Status: 500}, {ProxyPage: true}} {
			inWorld(t, func(t *testing.T, w *world) {
				w.create("growing", 1, withFloatingIP)
				w.create("shrinking", 1)
				w.settle()
				w.cloud.ResetRequests()
				fault.Method, fault.Path = "GET", list
				heal := w.cloud.Inject(fault)
				w.scale("growing", 2)
				w.scale("shrinking", 0)
				w.wantReason("growing", "SyncFailed", "")
				equal(t, "writes", len(w.cloud.Writes()), 0)
				equal(t, "warnings", len(w.warnings()), 2)
				heal()
				w.settle()
				w.wantCloud(2, 2, 2, 1)
			})
		}
	}
}

func TestClustersShareAProject(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.cloud.Configure(func(o *fakecloud.Options) { o.IgnoreFilters, o.PageSize = true, 1 })
		long, name := strings.Repeat("production-", 20), strings.Repeat("workers.", 30)+"a"
		first, second := newWorld(t, w.cloud, long+"one"), newWorld(t, w.cloud, long+"two")
		first.create(name, 2, withFloatingIP)
		second.create(name, 1, withFloatingIP)
		w.settle()
		first.wantReady(name)
		second.wantReady(name)
		w.wantCloud(3, 3, 3, 2)
		users := map[string]int{}
		for _, server := range w.servers() {
			equal(t, "the name is a host name", len(server.Name) <= 63 && !strings.Contains(server.Name, "."), true)
			for _, tag := range server.Tags {
				equal(t, "the tag fits", len(tag) <= 60, true)
				users[tag]++
				equal(t, "the clusters share "+tag, users[tag] == 3, false)
			}
		}
		first.remove(name)
		second.wantReady(name)
		w.wantCloud(1, 1, 1, 1)
	})
}
