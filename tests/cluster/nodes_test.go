//go:build cluster

// Package cluster_test runs our charts on real kubelets, disks and packets. See README.md.
package cluster_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework/cluster"
)

func TestNodesJoinTaintedAndAreInitialised(t *testing.T) {
	c := cluster.New(t)
	saved, err := os.ReadFile(filepath.Join(c.Dir, "control-as-registered.json"))
	c.Check(err)
	var registered corev1.Node
	c.Check(json.Unmarshal(saved, &registered))
	uninitialised := func(taint corev1.Taint) bool {
		return taint.Key == "node.cloudprovider.kubernetes.io/uninitialized"
	}
	if registered.Spec.ProviderID != "" || !slices.ContainsFunc(registered.Spec.Taints, uninitialised) {
		t.Errorf("before the controller ran, the first Node had %+v", registered.Spec)
	}

	for _, node := range []*corev1.Node{c.Node(cluster.ControlNode), c.Worker()} {
		server, err := nova.New(c.Cloud).GetServer(t.Context(), cluster.ServerID(node))
		c.Check(err)
		if node.Spec.ProviderID != "openstack:///"+server.ID || slices.ContainsFunc(node.Spec.Taints, uninitialised) {
			t.Errorf("%s has %+v", node.Name, node.Spec)
		}
		for label, want := range map[string]string{
			corev1.LabelTopologyZone: "az1", corev1.LabelTopologyRegion: "RegionOne",
			corev1.LabelInstanceTypeStable: "m1.small",
		} {
			if got := node.Labels[label]; got != want {
				t.Errorf("%s has %s=%q, want %q", node.Name, label, got, want)
			}
		}
	}
}

// The group's user data is the manual's kubeadm example. Only our controller knows a floating IP.
func TestInstanceGroupJoinsANodeWithItsAddresses(t *testing.T) {
	c := cluster.New(t)
	worker := c.Worker()
	server, err := nova.New(c.Cloud).GetServer(t.Context(), cluster.ServerID(worker))
	c.Check(err)
	if server.Name != worker.Name {
		t.Errorf("server %s joined as %s", server.Name, worker.Name)
	}
	for kind, nodeKind := range map[string]corev1.NodeAddressType{
		"fixed": corev1.NodeInternalIP, "floating": corev1.NodeExternalIP,
	} {
		if !slices.ContainsFunc(server.Addresses["private"], func(a nova.Address) bool {
			return a.Type == kind &&
				slices.Contains(worker.Status.Addresses, corev1.NodeAddress{Type: nodeKind, Address: a.Addr})
		}) {
			t.Errorf("the Node has %v, and no %s address of %v", worker.Status.Addresses, kind, server.Addresses)
		}
	}
}

func TestPodsTalkOverRoutes(t *testing.T) {
	c := cluster.New(t)
	first, second := c.WebPods()
	for from, to := range map[*corev1.Pod]*corev1.Pod{first: second, second: first} {
		// The guests have no tunnel, and the pod's own address shows that nothing was translated.
		if got, want := c.Ask(from, "/ask?pod="+to.Status.PodIP), to.Spec.NodeName+" "+from.Status.PodIP; got != want {
			t.Errorf("%s was told %q, want %q", from.Name, got, want)
		}
	}
}
