//go:build cluster

package cluster_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework/cluster"
)

func admit(ranges ...string) edit {
	return func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
}

func addPort(s *corev1.Service) {
	s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: "more", Port: 81, TargetPort: intstr.FromInt(8080)})
}

func reorderPorts(s *corev1.Service) {
	slices.Reverse(s.Spec.Ports)
	s.Spec.Ports[0].Name += "-renamed"
}

// The edits build on each other.
func TestSeamlessEditsLoseNoRequest(t *testing.T) {
	edits := []struct {
		name string
		edit edit
		// writes names the providers whose load balancer the edit changes, and skip one that refuses it.
		writes, skip string
		// gap names a provider on which the edit is not seamless, and only prepares the next.
		gap string
	}{
		{name: "add a port", edit: addPort, writes: amphora + ovn},
		{name: "reorder and rename ports", edit: reorderPorts},
		{name: "tags", edit: annotate("moorline.io/tags", "team-a"), writes: amphora + ovn},
		{name: "timeouts and limit", writes: amphora, skip: ovn,
			edit: annotate("timeout-client-data", "70s", "timeout-member-data", "70s", "connection-limit", "900")},
		{name: "method", edit: annotate("lb-method", "LEAST_CONNECTIONS"), writes: amphora, skip: ovn},
		{name: "monitor on", writes: amphora + ovn,
			edit: annotate("enable-health-monitor", "true", "health-monitor-timeout", "5")},
		{name: "monitor changed", edit: annotate("health-monitor-delay", "7"), writes: amphora + ovn},
		{name: "policy Local", edit: policy(corev1.ServiceExternalTrafficPolicyLocal), writes: amphora},
		{name: "policy Cluster", edit: policy(corev1.ServiceExternalTrafficPolicyCluster), gap: amphora},
		{name: "monitor off", edit: annotate("enable-health-monitor", "false"), writes: amphora + ovn},
		{name: "ranges that keep the client", edit: admit("203.0.113.10/32"), writes: amphora},
		{name: "widen ranges", edit: admit("203.0.113.0/24"), writes: amphora},
		{name: "PROXY v1", edit: annotate("proxy-protocol", "v1"), writes: amphora, skip: ovn},
		{name: "PROXY v2", edit: annotate("proxy-protocol", "v2"), writes: amphora, skip: ovn},
		{name: "PROXY off", edit: annotate("proxy-protocol", "false"), writes: amphora, skip: ovn},
		{name: "session affinity", writes: amphora,
			edit: func(s *corev1.Service) { s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP }},
	}
	onBoth(t, func(_ *testing.T, c *cluster.Cluster, provider, target string) {
		for _, e := range edits {
			if e.skip == provider {
				continue
			}
			if e.gap == provider {
				c.AwaitWrite(provider, func() { c.Edit(provider, e.edit) })
				continue
			}
			c.Run(e.name, func(_ *testing.T, c *cluster.Cluster) {
				c.LosesNoRequest(func() {
					change := func() { c.Edit(provider, e.edit) }
					if strings.Contains(e.writes, provider) {
						c.AwaitWrite(provider, change)
					} else {
						change()
						c.AwaitQuiet(provider)
					}
				}, target)
			})
		}
	})
}

// The first header makes the listener an HTTP one, which is not seamless.
func TestHeadersChangeWithNoLostRequest(t *testing.T) {
	const key = "moorline.io/insert-headers"
	c := cluster.New(t)
	target := c.Service(amphora)
	c.AwaitWrite(amphora, func() { c.Edit(amphora, annotate(key, "X-Forwarded-Port")) })
	awaitOpen(t, c, target)
	for _, headers := range []string{"X-Forwarded-For,X-Forwarded-Port", "X-Forwarded-For"} {
		c.LosesNoRequest(func() { c.AwaitWrite(amphora, func() { c.Edit(amphora, annotate(key, headers)) }) }, target)
		listeners, err := octavia.New(c.Cloud).Listeners(t.Context(), c.LoadBalancer(amphora).ID)
		c.Check(err)
		if got := strings.Join(slices.Sorted(maps.Keys(listeners[0].Headers)), ","); got != headers {
			t.Errorf("the listener inserts %s, want %s", got, headers)
		}
	}
}
