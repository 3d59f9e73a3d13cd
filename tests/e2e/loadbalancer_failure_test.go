package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
)

func (b *balancers) wantCreatedOnce(collections ...string) {
	b.t.Helper()
	for _, collection := range collections {
		if got := b.createdCount(collection); got != 1 {
			b.t.Errorf("%d %s were created, want 1", got, collection)
		}
	}
}

func TestManagerKilledAfterEachWrite(t *testing.T) {
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		if b.Fake != nil && strings.Contains(provider, "ovn") {
			t.Skip("on the fake, one provider's two dozen restarts are enough")
		}
		// Serving nothing saves each start the making of two certificates.
		quickly := []string{"--leader-elect=false", "--secure-port=0", "--webhook-secure-port=0"}
		launch := framework.Launch{Config: managedGroups + provider, Args: quickly, NoWait: true}
		var manager atomic.Pointer[framework.Program]
		var starting sync.Mutex
		manager.Store(b.start(1, launch))
		b.Proxy.OnWrite(func(cloudproxy.Request) {
			starting.Lock()
			defer starting.Unlock()
			manager.Load().Kill()
		})
		kills := 0
		await := func(what string, done func() error) {
			t.Helper()
			b.Eventually(what, func() error {
				starting.Lock()
				defer starting.Unlock()
				// On a busy cloud, a create sent beside the fatal write can stay unlisted for longer than a restart.
				if manager.Load().State() != nil && !b.Proxy.Writing() {
					kills++
					manager.Store(b.StartManager(launch))
				}
				return done()
			})
		}
		hasShape := func(rules int, shape ...string) func() error {
			return func() error {
				isRule := func(path string) bool { return strings.HasPrefix(path, "security-group-rules") }
				if err := b.hasShape("web", shape...); err != nil {
					return err
				}
				if got, left := b.nodePortRules("web"), slices.DeleteFunc(b.Leftovers(), isRule); len(got) != rules ||
					len(left) != 3 {
					return fmt.Errorf("rules %v, resources %v", got, left)
				}
				return nil
			}
		}

		b.submit("web")
		await("the load balancer is built", hasShape(1, "TCP:80 > TCP x1 monitored"))
		first := b.service("web")
		edits, pool := []serviceEdit{withPorts("443")}, "TCP"
		if b.inCloud("web").Provider != "ovn" {
			edits, pool = []serviceEdit{withPorts("443", "80"), withAnnotation(annotation.ProxyProtocol, "v1")}, "PROXY"
		}
		b.submitEdit("web", edits...)
		var shape []string
		for _, port := range b.service("web").Spec.Ports {
			shape = append(shape, fmt.Sprintf("TCP:%d > %s x1 monitored", port.Port, pool))
		}
		await("the edit is applied", hasShape(1, shape...))
		b.wantIdentity("web", first)
		b.submitDeletion("web")
		await("the Service is gone", func() error { return b.isGone("web") })

		b.wantCreatedOnce("loadbalancers", "floatingips", "security-groups")
		b.wantNoWarnings("web")
		if left := b.Leftovers(); len(left) > 0 || kills < 10 {
			t.Errorf("after %d kills there are still %v", kills, left)
		}
		t.Logf("%d kills, %d writes", kills, len(b.Proxy.Writes()))
	})
}

// The old leader is frozen and not killed, so it wakes up believing that it still leads.
func TestLeaderThatLostItsLeaseWritesNoMore(t *testing.T) {
	b := newBalancers(t, newScenario(t))
	launch := framework.Launch{Config: managedGroups, Args: []string{
		"--leader-elect=true", "--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=7s",
		"--leader-elect-retry-period=500ms"}}
	old := b.start(1, launch)
	successor := b.StartManager(launch)
	t.Cleanup(func() { old.Signal(syscall.SIGCONT) })
	b.Proxy.OnWrite(func(write cloudproxy.Request) {
		if strings.HasSuffix(write.Path, "/loadbalancers") {
			old.Signal(syscall.SIGSTOP)
		}
	})
	b.create("web")
	b.awaitShape("web", "TCP:80 > TCP x1 monitored")
	b.wantCreatedOnce("loadbalancers", "floatingips", "security-groups")

	// With the successor gone, any write is the old leader's, and this edit tempts it.
	successor.Kill()
	b.submitEdit("web", withPorts("80", "443"))
	before := len(b.Proxy.Writes())
	old.Signal(syscall.SIGCONT)
	b.Eventually("the old leader exits", func() error {
		if old.State() == nil {
			return errors.New("it still runs")
		}
		return nil
	})
	if writes := b.Proxy.Writes()[before:]; len(writes) > 0 || old.State().Success() {
		t.Errorf("the old leader wrote %v and ended with %v", writes, old.State())
	}

	b.StartManager(launch)
	b.awaitShape("web", "TCP:443 > TCP x1 monitored", "TCP:80 > TCP x1 monitored")
	b.delete("web")
	b.AwaitNothingLeft()
}

// TestManagerRidesOutAnOutage lasts as long as MOORLINE_E2E_OUTAGE says, such as 10m. The
// tests of the Service controller cover ten minutes on a simulated clock.
func TestManagerRidesOutAnOutage(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("MOORLINE_E2E_OUTAGE"), "0s"))
	if err != nil {
		t.Fatalf("MOORLINE_E2E_OUTAGE: %v", err)
	}
	outages := map[string]cloudproxy.Interceptor{"down": cloudproxy.Down}
	if length > 0 {
		outages["throttled"] = cloudproxy.Answer(http.StatusTooManyRequests)
	}
	inParallel(t)
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			b := newBalancers(t, newScenario(t))
			manager := b.start(1, framework.Launch{})
			b.create("edited")
			b.create("deleted")
			resources, start, before := b.Leftovers(), time.Now(), len(b.Proxy.Requests())

			b.Proxy.Intercept(outage)
			b.submitEdit("edited", withPorts("443"))
			b.submitDeletion("deleted")
			b.stayHealthy(manager, length/2)
			manager.Stop()
			b.submit("new")
			manager = b.StartManager(framework.Launch{})
			b.awaitWarnings("edited", "deleted", "new")
			b.stayHealthy(manager, length/2)
			requests, minutes := len(b.Proxy.Requests())-before, time.Since(start).Minutes()
			if left := b.Leftovers(); !slices.Equal(left, resources) || float64(requests) > 60+20*minutes {
				t.Errorf("the cloud went from %v to %v, over %d requests", resources, left, requests)
			}

			b.Proxy.Intercept(nil)
			start = time.Now()
			b.awaitShape("edited", "TCP:443 > TCP x1")
			b.awaitShape("new", "TCP:80 > TCP x1")
			b.Eventually("the deletion ends", func() error { return b.isGone("deleted") })
			t.Logf("%d requests in %.1f minutes; recovered in %s",
				requests, minutes, time.Since(start).Round(time.Second))
			for name, processes := range map[string]int{"edited": 2, "deleted": 2, "new": 1} {
				if warnings := b.told(name, corev1.EventTypeWarning); len(warnings) > processes {
					t.Errorf("%s got more than one Warning from each process: %q", name, warnings)
				}
			}
		})
	}
}

// stayHealthy probes as a kubelet would, at least once.
func (b *balancers) stayHealthy(manager *framework.Program, length time.Duration) {
	b.t.Helper()
	for end := time.Now().Add(length); ; time.Sleep(5 * time.Second) {
		_, err := manager.Get(b.t.Context(), "/healthz")
		b.check(err)
		if !time.Now().Before(end) {
			return
		}
	}
}

func (b *balancers) awaitWarnings(names ...string) {
	b.t.Helper()
	for _, name := range names {
		b.Eventually("a Warning on "+name, func() error {
			if len(b.told(name, corev1.EventTypeWarning)) == 0 {
				return errors.New("there is none")
			}
			return nil
		})
	}
}
