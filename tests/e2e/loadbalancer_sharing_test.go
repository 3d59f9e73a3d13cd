package e2e

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/tests/framework"
)

func TestGroupSharesOneLoadBalancerUntilItsLastServiceGoes(t *testing.T) {
	withEachProvider(t, func(_ *testing.T, b *balancers, provider string) {
		b.start(1, framework.Launch{Config: managedGroups + provider})
		edge := withAnnotation(annotation.Group, "edge")
		b.submit("first", edge)
		// Newer Octavias need a listener on the port number of another to be made in two writes.
		b.submit("second", edge, withPorts("80/UDP"))
		for _, name := range []string{"first", "second"} {
			b.awaitShape(name, "TCP:80 > TCP x1 monitored", "UDP:80 > UDP x1 monitored")
		}
		first := b.service("first")
		b.wantIdentity("second", first)

		b.delete("first")
		b.awaitShape("second", "UDP:80 > UDP x1 monitored")
		b.wantIdentity("second", first)
		b.wantNoWarnings("first")
		b.wantNoWarnings("second")
		b.delete("second")
		b.wantCreatedOnce("loadbalancers", "floatingips")
		b.AwaitNothingLeft()
	})
}

func TestReplacementMovesTheAddressAndAGuestToOVN(t *testing.T) {
	b := newBalancers(t, newScenario(t))
	b.needProvider("amphora")
	b.needProvider("ovn")
	b.start(1, framework.Launch{
		Config: "[LoadBalancer]\nmanage-security-groups=true\nlb-provider=amphora\ndrain-timeout=1s\n",
	})
	edge := withAnnotation(annotation.Group, "edge")
	b.create("web", edge)
	b.create("guest", edge, withPorts("443"))
	address, old := b.address("web"), b.inCloud("web").ID

	b.submitEdit("web", withAnnotation(annotation.AllowReplacement, "true"), withAnnotation(annotation.Provider, "ovn"))
	b.Eventually("the old load balancer is gone", func() error {
		if slices.Contains(b.Leftovers(), "lbaas/loadbalancers/"+old) {
			return fmt.Errorf("it is not; Warnings: %q", b.told("web", corev1.EventTypeWarning))
		}
		return nil
	})
	for _, name := range []string{"web", "guest"} {
		b.awaitShape(name, "TCP:443 > TCP x1", "TCP:80 > TCP x1")
		if got, provider := b.address(name), b.inCloud(name).Provider; got != address || provider != "ovn" {
			t.Errorf("%s is at %s on %s, want %s on ovn", name, got, provider, address)
		}
		b.wantNoWarnings(name)
	}
	b.submitDeletion("guest")
	b.delete("web")
	b.wantCreatedOnce("floatingips")
	b.AwaitNothingLeft()
}
