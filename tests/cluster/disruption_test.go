//go:build cluster

package cluster_test

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/cluster"
)

func serverAction(c *cluster.Cluster, node *corev1.Node, action string) {
	c.Check(c.Cloud.Do(context.Background(), openstack.Request{
		Service: openstack.Compute, Op: "server_action", Method: http.MethodPost,
		Path: openstack.Path("servers", cluster.ServerID(node), "action"),
		Body: json.RawMessage(`{"` + action + `": null}`),
	}, nil))
}

// failOnDeadMember keeps haproxy from hiding a dead member by trying another.
func failOnDeadMember(c *cluster.Cluster) {
	c.AwaitWrite(amphora, func() { c.Edit(amphora, annotate("timeout-member-connect", "120s")) })
}

// awaitMembers waits until these Nodes, and no others, take the traffic of both providers.
func awaitMembers(c *cluster.Cluster, nodes ...*corev1.Node) {
	want := map[string]int{}
	for _, node := range nodes {
		want[cluster.Address(node)] = 1
	}
	c.AwaitWeights(amphora, want)
	c.AwaitWeights(ovn, want)
}

// With one Node left to serve, the old server goes before the new one is built.
func TestRollingUpdateLosesNoRequest(t *testing.T) {
	c := cluster.New(t)
	targets := []string{c.Service(amphora), c.Service(ovn)}
	old := c.Worker()
	failOnDeadMember(c)
	c.LosesNoRequest(func() {
		c.Kubectl("annotate", "instancegroup", cluster.WorkerGroup, "--overwrite",
			"moorline.io/restarted-at="+time.Now().Format(time.RFC3339))
		worker := c.Worker(old)
		c.Pod("web", worker.Name)
		awaitMembers(c, c.Node(cluster.ControlNode), worker)
		for _, target := range targets {
			awaitBothPods(t, c, target, "")
		}
	}, targets...)
}

func TestSwitchedOffNodeGetsNoConnection(t *testing.T) {
	c := cluster.New(t)
	targets := []string{c.Service(amphora), c.Service(ovn)}
	failOnDeadMember(c)
	control, worker := c.Node(cluster.ControlNode), c.Worker()

	serverAction(c, worker, "os-stop")
	t.Cleanup(func() {
		serverAction(c, worker, "os-start")
		c.WebPods()
		awaitMembers(c, control, worker)
		for _, target := range targets {
			awaitBothPods(t, c, target, "")
		}
	})
	c.Kubectl("wait", "node/"+worker.Name, "--for=condition=Ready=Unknown", "--timeout=20m")
	// Octavia takes a moment to write, so this much is reported and not asserted.
	lost := c.LostRequests(func() {
		notReady := time.Now()
		c.AwaitWeights(amphora, map[string]int{cluster.Address(control): 1, cluster.Address(worker): 0})
		c.AwaitWeights(ovn, map[string]int{cluster.Address(control): 1})
		t.Logf("the Node left both pools within %v of NotReady", time.Since(notReady).Round(time.Second))
	}, targets...)
	t.Logf("meanwhile amphora lost %d requests, and OVN %d", len(lost[targets[0]]), len(lost[targets[1]]))
	c.LosesNoRequest(func() { time.Sleep(15 * time.Second) }, targets...)
}
