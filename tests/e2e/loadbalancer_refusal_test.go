package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
)

// refusing answers the requests that match with an error that is the client's fault.
func refusing(matches func(cloudproxy.Request) bool) cloudproxy.Interceptor {
	return func(w http.ResponseWriter, r cloudproxy.Request) bool {
		if !matches(r) {
			return false
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, `{"faultcode":"Client","faultstring":"The test refuses this."}`)
		return true
	}
}

// refuseNewListeners lets only the second listener through, which is the one that is put back.
func refuseNewListeners() cloudproxy.Interceptor {
	var creates atomic.Int64
	return refusing(func(r cloudproxy.Request) bool {
		return r.Method == http.MethodPost && strings.HasSuffix(r.Path, "/listeners") && creates.Add(1) != 2
	})
}

// killAfter runs edit, and returns once the manager has died just after the write that matches.
func (b *balancers) killAfter(manager *framework.Program, method, pathEnd string, edit func()) {
	b.t.Helper()
	b.Proxy.OnWrite(func(write cloudproxy.Request) {
		if write.Method == method && strings.HasSuffix(write.Path, pathEnd) {
			manager.Kill()
		}
	})
	defer b.Proxy.OnWrite(nil)
	edit()
	b.Eventually(method+" "+pathEnd, func() error {
		if manager.State() == nil {
			return fmt.Errorf("it was not sent; Warnings: %q", b.told("web", corev1.EventTypeWarning))
		}
		return nil
	})
}

// The cloud refuses the new listener once the old one is gone, and the controller dies just then. The next
// try would be in an hour.
func TestRefusedListenerIsUndoneAcrossACrash(t *testing.T) {
	for name, retry := range map[string]func(*balancers, *framework.Program){
		"plugin": func(b *balancers, _ *framework.Program) {
			newOperator(b.t, b.Framework, "").expect("retry service web -n "+b.Namespace, "", 0)
		},
		"reload": func(b *balancers, manager *framework.Program) {
			b.check(os.WriteFile(manager.ConfigPath, []byte(b.ConfigText("[Global]\nrate-limit = 49")), 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBalancers(t, newScenario(t))
			manager := b.start(1, framework.Launch{})
			b.create("web")
			b.killAfter(manager, http.MethodDelete, b.inCloud("web").listeners[0].ID, func() {
				b.submitEdit("web", withAnnotation(annotation.XForwardedFor, "true"))
			})
			b.Proxy.Intercept(refuseNewListeners())
			manager = b.StartManager(framework.Launch{})
			b.awaitWarnings("web")
			b.Eventually("the port is served as before", func() error {
				if shape := b.inCloud("web").shape(); !slices.Contains(shape, "TCP:80 > TCP x1") {
					return fmt.Errorf("the load balancer has %q", shape)
				}
				return nil
			})

			b.Proxy.Intercept(nil)
			retry(b, manager)
			b.awaitShape("web", "HTTP:80 > HTTP x1")
			b.delete("web")
			b.AwaitNothingLeft()
		})
	}
}

func TestOldNodeKeepsItsGroupWhileNewMembersAreRefused(t *testing.T) {
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		b.start(2, framework.Launch{Config: managedGroups + provider})
		nodes := b.AwaitNodes()
		only := func(i int) serviceEdit {
			label := fmt.Sprintf(`{"metadata":{"labels":{"example.com/half":"%d"}}}`, i)
			_, err := b.Client.CoreV1().Nodes().Patch(t.Context(), nodes[i].Name, types.MergePatchType, []byte(label),
				metav1.PatchOptions{})
			b.check(err)
			return withAnnotation("loadbalancer.openstack.org/node-selector", fmt.Sprint("example.com/half=", i))
		}
		first, second := only(0), only(1)
		groupsOfFirst := func() int {
			ports, err := b.Neutron.ListPorts(t.Context(),
				neutron.PortFilter{Address: nodes[0].Status.Addresses[0].Address})
			b.check(err)
			return len(ports[0].SecurityGroups)
		}
		without := groupsOfFirst()
		b.create("web", first, withAnnotation("moorline.io/drain-timeout", "0s"))

		b.Proxy.Intercept(refusing(func(r cloudproxy.Request) bool {
			return r.IsWrite() && strings.HasSuffix(r.Path, "/members")
		}))
		b.untilEvent("web", "SyncLoadBalancerFailed", func() { b.submitEdit("web", second) })
		if groupsOfFirst() == without {
			t.Error("the only member has lost the Service's security group")
		}

		b.Proxy.Intercept(nil)
		b.Eventually("the old Node loses the group", func() error {
			if groupsOfFirst() != without {
				return errors.New("it has it")
			}
			return nil
		})
		b.delete("web")
		b.AwaitNothingLeft()
	})
}

// The controller dies once the old address is unbound, and the cloud refuses to bind the new one.
func TestAddressIsBoundAgainAcrossACrash(t *testing.T) {
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		launch := framework.Launch{Config: provider}
		manager := b.start(1, launch)
		b.create("web")
		old := b.inCloud("web").floatingIPs[0]
		wanted, err := b.Neutron.CreateFloatingIP(t.Context(),
			neutron.NewFloatingIP{NetworkID: b.Seed.ExternalNetwork.ID})
		b.check(err)
		b.Proxy.Intercept(refusing(func(r cloudproxy.Request) bool {
			return r.IsWrite() && strings.HasSuffix(r.Path, wanted.ID)
		}))
		b.killAfter(manager, http.MethodPut, old.ID, func() {
			b.submitEdit("web", func(s *corev1.Service) { s.Spec.LoadBalancerIP = wanted.Address })
		})
		if bound := b.inCloud("web").floatingIPs; len(bound) > 0 {
			t.Fatalf("the controller died with %s still bound", bound[0].Address)
		}

		b.StartManager(launch)
		b.awaitWarnings("web")
		b.Eventually("the old address is bound and published", func() error {
			if bound := b.inCloud("web").floatingIPs; len(bound) != 1 || bound[0].ID != old.ID ||
				b.address("web") != old.Address {
				return fmt.Errorf("%+v are bound, and %q is published", bound, b.address("web"))
			}
			return nil
		})
		b.delete("web")
		b.AwaitNothingLeft()
	})
}
