//go:build cluster

package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/cluster"
)

const amphora, ovn = "amphora", "ovn"

type edit func(*corev1.Service)

// annotate takes pairs of key and value. A key with no slash gets the usual prefix.
func annotate(pairs ...string) edit {
	return func(s *corev1.Service) {
		for pair := range slices.Chunk(pairs, 2) {
			if !strings.Contains(pair[0], "/") {
				pair[0] = cluster.Prefix + pair[0]
			}
			s.Annotations[pair[0]] = pair[1]
		}
	}
}

func policy(p corev1.ServiceExternalTrafficPolicy) edit {
	return func(s *corev1.Service) { s.Spec.ExternalTrafficPolicy = p }
}

// onBoth runs a test on a Service of each provider.
func onBoth(t *testing.T, test func(t *testing.T, c *cluster.Cluster, provider, target string)) {
	c := cluster.New(t)
	for _, provider := range []string{amphora, ovn} {
		c.Run(provider, func(t *testing.T, c *cluster.Cluster) { test(t, c, provider, c.Service(provider)) })
	}
}

// awaitBothPods waits until each Node's pod has answered, and every answer ends as given.
func awaitBothPods(t *testing.T, c *cluster.Cluster, target, suffix string) {
	t.Helper()
	c.Eventually("answers from both pods", func() error {
		nodes := map[string]bool{}
		for range 30 {
			answer, err := cluster.Customer.Get(context.WithoutCancel(t.Context()), target)
			if err != nil || !strings.HasSuffix(answer, suffix) {
				return errors.Join(fmt.Errorf("the answer is %q", answer), err)
			}
			nodes[strings.Fields(answer)[0]] = true
		}
		if len(nodes) != 2 {
			return fmt.Errorf("the answers came from %v", nodes)
		}
		return nil
	})
}

func TestClientReachesPodsAndCanBeSeen(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster.Cluster, provider, target string) {
		awaitBothPods(t, c, target, "")
		answer, err := cluster.Customer.Get(t.Context(), target)
		if c.Check(err); strings.HasSuffix(answer, string(cluster.Customer)) {
			t.Errorf("the pod sees the client before the edit: %s", answer)
		}
		c.Edit(provider, map[string]edit{
			amphora: annotate("proxy-protocol", "true"), ovn: policy(corev1.ServiceExternalTrafficPolicyLocal),
		}[provider])
		awaitBothPods(t, c, target, " "+string(cluster.Customer))
	})
}
