package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework"
)

// awaitListeners waits until every listener of the Service's load balancer is enabled, or none is.
func (b *balancers) awaitListeners(name string, enabled bool) {
	b.t.Helper()
	b.Eventually(fmt.Sprintf("the listeners of %s are enabled: %t", name, enabled), func() error {
		lb, err := b.read(name)
		if err != nil {
			return err
		}
		var reply struct {
			Listeners []struct {
				Enabled bool `json:"admin_state_up"`
			}
		}
		b.check(b.API.Do(b.t.Context(), openstack.Request{
			Service: openstack.LoadBalancer, Op: "listeners", Path: "lbaas/listeners",
			Query: url.Values{"loadbalancer_id": {lb.ID}},
		}, &reply))
		for _, listener := range reply.Listeners {
			if listener.Enabled != enabled || lb.Status != octavia.Active {
				return fmt.Errorf("one is not, or it is %s; Warnings: %q",
					lb.Status, b.told(name, corev1.EventTypeWarning))
			}
		}
		return nil
	})
}

func TestRestrictionThatCannotBeHadClosesAndOpensAgain(t *testing.T) {
	withEachProvider(t, func(_ *testing.T, b *balancers, provider string) {
		b.start(1, framework.Launch{Config: provider})
		b.create("web", withPorts("80", "443"))
		first := b.service("web")
		// OVN cannot enforce ranges without managed groups. For amphora it takes a misspelt key.
		key := "service.beta.kubernetes.io/loadbalancer-source-ranges"
		if strings.Contains(provider, "ovn") {
			key = annotation.SourceRanges
		}
		b.untilEvent("web", "LoadBalancerClosed", func() { b.submitEdit("web", withAnnotation(key, "192.0.2.0/24")) })
		b.awaitListeners("web", false)
		b.wantIdentity("web", first)

		b.edit("web", func(s *corev1.Service) { delete(s.Annotations, key) })
		b.awaitListeners("web", true)
		b.awaitShape("web", "TCP:443 > TCP x1", "TCP:80 > TCP x1")
		b.wantIdentity("web", first)
		b.delete("web")
		b.AwaitNothingLeft()
	})
}

func TestNotReadyNodeLeavesThePoolsRotation(t *testing.T) {
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		b.start(2, framework.Launch{Config: provider})
		b.create("web")
		node := b.AwaitNodes()[0]
		_, err := b.Client.CoreV1().Nodes().PatchStatus(t.Context(), node.Name,
			[]byte(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`))
		b.check(err)
		pool := b.inCloud("web").pools[0].ID
		b.Eventually("only the other Node gets new connections", func() error {
			members, err := b.octavia.Members(t.Context(), pool)
			members = slices.DeleteFunc(members, func(m octavia.Member) bool { return m.Weight == 0 })
			if err == nil && (len(members) != 1 || members[0].Address.String() == node.Status.Addresses[0].Address) {
				err = fmt.Errorf("these do: %+v", members)
			}
			return err
		})
		b.wantNoWarnings("web")
		b.delete("web")
		b.AwaitNothingLeft()
	})
}
