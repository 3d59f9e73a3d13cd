//go:build cluster

package cluster_test

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework/cluster"
)

const customerOnly = string(cluster.Customer) + "/32"

// nodeGroup is the security group that both Nodes have.
func nodeGroup(t *testing.T, c *cluster.Cluster) string {
	t.Helper()
	groups, err := neutron.New(c.Cloud).ListSecurityGroups(t.Context(), neutron.SecurityGroupFilter{Name: "default"})
	c.Check(err)
	return groups[0].ID
}

// openNodePorts adds a rule to the Nodes' group by hand, until the test ends.
func openNodePorts(t *testing.T, c *cluster.Cluster, from string) {
	t.Helper()
	client := neutron.New(c.Cloud)
	rules, err := client.CreateRules(t.Context(), []neutron.Rule{{
		GroupID: nodeGroup(t, c), Direction: "ingress", EtherType: "IPv4", Protocol: "tcp",
		PortMin: 30000, PortMax: 32767, RemotePrefix: from,
	}})
	c.Check(err)
	t.Cleanup(func() { c.Check(client.DeleteRule(context.WithoutCancel(t.Context()), rules[0].ID)) })
}

func useGroupPerService(c *cluster.Cluster) {
	c.Configure("manage-security-groups=true", "manage-node-security-group=false")
}

func awaitOnlyCustomer(t *testing.T, c *cluster.Cluster, target string) {
	t.Helper()
	c.Eventually("only the customer to get in", func() error {
		return errors.Join(cluster.Stranger.IsKeptOut(t.Context(), target),
			cluster.Customer.Reaches(t.Context(), target))
	})
}

func awaitOpen(t *testing.T, c *cluster.Cluster, target string) {
	t.Helper()
	c.Eventually("the stranger to get in", func() error { return cluster.Stranger.Reaches(t.Context(), target) })
}

func awaitKeptOut(t *testing.T, c *cluster.Cluster, target string) {
	t.Helper()
	c.Eventually("the stranger to be kept out", func() error { return cluster.Stranger.IsKeptOut(t.Context(), target) })
}

func TestSourceRangesInBothGroupModes(t *testing.T) {
	c := cluster.New(t)
	targets := map[string]string{amphora: c.Service(amphora), ovn: c.Service(ovn)}
	restrictAndLift := func(t *testing.T, c *cluster.Cluster) {
		for provider, target := range targets {
			c.Edit(provider, admit(customerOnly))
			awaitOnlyCustomer(t, c, target)
			c.Edit(provider, admit())
			awaitOpen(t, c, target)
		}
	}
	// changeMode also waits for the Services' own groups to be on the Nodes' ports, or to have left them.
	changeMode := func(t *testing.T, c *cluster.Cluster, groupsOnPort int, configure func()) {
		c.LosesNoRequest(func() {
			configure()
			awaitGroupsOnWorker(t, c, groupsOnPort)
			c.AwaitQuiet(ovn)
		}, targets[amphora], targets[ovn])
	}
	t.Cleanup(func() { useGroupPerService(c) })

	c.Run("a group per Service", restrictAndLift)
	c.Run("change to the nodes' group", func(t *testing.T, c *cluster.Cluster) {
		changeMode(t, c, 1, func() {
			c.Configure("manage-security-groups=false", "manage-node-security-group=true",
				"node-security-group="+nodeGroup(t, c))
		})
	})
	c.Run("the nodes' group", restrictAndLift)
	c.Run("change back", func(t *testing.T, c *cluster.Cluster) {
		changeMode(t, c, 1+len(targets), func() { useGroupPerService(c) })
	})
}

func awaitGroupsOnWorker(t *testing.T, c *cluster.Cluster, want int) {
	t.Helper()
	filter := neutron.PortFilter{DeviceIDs: []string{cluster.ServerID(c.Worker())}}
	c.Eventually("the groups on the worker's port to change", func() error {
		ports, err := neutron.New(c.Cloud).ListPorts(t.Context(), filter)
		if err == nil && len(ports[0].SecurityGroups) != want {
			err = errors.New("they have not")
		}
		return err
	})
}

func TestRangesThatOVNCannotEnforceCloseThePort(t *testing.T) {
	c := cluster.New(t)
	target := c.Service(ovn)
	restrictAndLift := func(t *testing.T, c *cluster.Cluster) {
		awaitOpen(t, c, target)
		c.Edit(ovn, admit(customerOnly))
		awaitKeptOut(t, c, target)
		c.Edit(ovn, admit())
		awaitOpen(t, c, target)
	}
	c.Run("a wider rule on the Nodes", func(t *testing.T, c *cluster.Cluster) {
		openNodePorts(t, c, "203.0.113.0/24")
		restrictAndLift(t, c)
	})
	c.Run("groups unmanaged", func(t *testing.T, c *cluster.Cluster) {
		// A Service that another test left with a bad value would keep its group.
		c.Service(amphora)
		openNodePorts(t, c, "0.0.0.0/0")
		t.Cleanup(func() { useGroupPerService(c) })
		c.Configure("manage-security-groups=false")
		awaitGroupsOnWorker(t, c, 1)
		restrictAndLift(t, c)
	})
}

func TestBadValueDoesNotHoldUpARestriction(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster.Cluster, provider, target string) {
		c.Edit(provider, func(s *corev1.Service) {
			annotate("service.beta.kubernetes.io/openstack-internal-load-balancer", "true",
				"timeout-client-data", "abc")(s)
		})
		awaitKeptOut(t, c, target)
	})
}

func TestUnreadableRangesCloseThePort(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster.Cluster, provider, target string) {
		const key = "service.beta.kubernetes.io/loadbalancer-source-ranges"
		c.Edit(provider, annotate(key, customerOnly))
		awaitKeptOut(t, c, target)
		c.Edit(provider, func(s *corev1.Service) { delete(s.Annotations, key) })
		awaitOpen(t, c, target)
	})
}

func TestOwnerThatTurnsInternalClosesOnlyItsOwnPort(t *testing.T) {
	c := cluster.New(t)
	c.WebPods()
	for _, provider := range []string{amphora, ovn} {
		c.Run(provider, func(t *testing.T, c *cluster.Cluster) {
			group := map[string]string{cluster.ProviderKey: provider, "moorline.io/load-balancer-group": provider}
			c.Expose("owner", "web", 80, group)
			owner := c.Target("owner")
			c.Expose("guest", "web", 81, group)
			c.LosesNoRequest(func() {
				c.Edit("owner", annotate("service.beta.kubernetes.io/openstack-internal-load-balancer", "true"))
				awaitKeptOut(t, c, owner)
			}, c.Target("guest"))
		})
	}
}
