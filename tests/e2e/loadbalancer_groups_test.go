package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/tests/framework"
)

// addNodeGroup puts a new group on every Node's port, as an installer would. It returns the
// group's ID and the settings that keep node port rules in it.
func (b *balancers) addNodeGroup() (id, settings string) {
	b.t.Helper()
	ctx := b.t.Context()
	group, err := b.Neutron.CreateSecurityGroup(ctx, b.ClusterName+"-nodes", "")
	b.check(err)
	for _, node := range b.AwaitNodes() {
		ports, err := b.Neutron.ListPorts(ctx, neutron.PortFilter{DeviceIDs: []string{node.Status.NodeInfo.SystemUUID}})
		b.check(err)
		_, err = b.Neutron.UpdatePort(ctx, ports[0].ID, ports[0].Revision,
			neutron.PortChange{SecurityGroups: append(ports[0].SecurityGroups, group.ID)})
		b.check(err)
	}
	return group.ID, "[LoadBalancer]\nmanage-node-security-group=true\nnode-security-group=" + group.ID + "\n"
}

// reconfigure rewrites a running program's cloud.conf in one step.
func (b *balancers) reconfigure(program *framework.Program, sections string) {
	b.t.Helper()
	next := program.ConfigPath + ".next"
	b.check(os.WriteFile(next, []byte(b.ConfigText(sections)), 0o600))
	b.check(os.Rename(next, program.ConfigPath))
}

func TestLoadBalancerSecurityGroupModes(t *testing.T) {
	withEachProvider(t, func(t *testing.T, b *balancers, provider string) {
		manager := b.start(1, framework.Launch{Config: managedGroups + provider})
		nodeGroup, nodeGroupMode := b.addNodeGroup()
		theirGroups := b.firstNodePort().SecurityGroups
		b.create("web", func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} })

		// The provider decides whom the Nodes hear from: the amphora, or the client itself.
		source := b.Seed.SubnetV4.CIDR.String()
		if lb := b.inCloud("web"); lb.Provider == "ovn" {
			source = "192.0.2.0/24"
		} else if allowed := lb.listeners[0].AllowedCIDRs; !slices.Equal(allowed, []string{"192.0.2.0/24"}) {
			t.Errorf("the listener allows %v", allowed)
		}
		awaitOneRule := func(inNodeGroup bool, extraGroups int) {
			t.Helper()
			b.Eventually("one rule opens the node port", func() error {
				rules, groups := b.nodePortRules("web"), b.firstNodePort().SecurityGroups
				if len(rules) == 1 && fmt.Sprint(rules[0].RemotePrefix) == source &&
					(rules[0].GroupID == nodeGroup) == inNodeGroup &&
					len(groups) == len(theirGroups)+extraGroups {
					return nil
				}
				return fmt.Errorf("rules %+v, groups %v; Warnings: %q",
					rules, groups, b.told("web", corev1.EventTypeWarning))
			})
		}
		awaitOneRule(false, 1)
		b.untilEvent("web", "EnsuredLoadBalancer", func() {
			b.reconfigure(manager, managedGroups+provider+nodeGroupMode)
		})
		awaitOneRule(true, 0)

		b.wantNoWarnings("web")
		b.delete("web")
		b.AwaitNothingLeft()
		if got := b.firstNodePort().SecurityGroups; !slices.Equal(slices.Sorted(slices.Values(got)),
			slices.Sorted(slices.Values(theirGroups))) {
			t.Errorf("the Node's groups went from %v to %v", theirGroups, got)
		}
	})
}
