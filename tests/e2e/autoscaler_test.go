package e2e

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler/protocol"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/controlplane"
)

func nodeCapacity() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("2Gi"),
		corev1.ResourcePods: resource.MustParse("110"),
	}
}

// serveAutoscaler starts the controller manager, and returns its address and the folder of its certificates.
func (g groupScene) serveAutoscaler() (address, dir string) {
	ports, err := controlplane.FreePorts(1)
	g.check(err)
	address, dir = fmt.Sprint("127.0.0.1:", ports[0]), framework.WriteCertificates(g.t)
	g.StartManager(framework.Launch{
		Config: withoutLoadBalancers, Args: []string{"--autoscaler-address=" + address, "--autoscaler-tls-dir=" + dir},
	})
	return address, dir
}

func TestAutoscalerProtocol(t *testing.T) {
	g, ctx := newGroupScene(t), t.Context()
	address, dir := g.serveAutoscaler()
	g.Apply(g.manifest(g.Seed.Flavor.Name, "replicas: 0, autoscaling: {max: 3}, labels: {tier: edge}"))
	dial := func(certificatesDir string) protocol.CloudProviderClient {
		server, err := autoscaler.LoadTLS(dir)
		g.check(err)
		settings := &tls.Config{RootCAs: server.ClientCAs}
		if certificatesDir != "" {
			own, err := autoscaler.LoadTLS(certificatesDir)
			g.check(err)
			settings.Certificates = own.Certificates
		}
		connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(credentials.NewTLS(settings)))
		g.check(err)
		t.Cleanup(func() { _ = connection.Close() })
		return protocol.NewCloudProviderClient(connection)
	}
	client := dial(dir)
	template, err := client.NodeGroupTemplateNodeInfo(ctx, &protocol.GroupQuery{Group: "workers"})
	g.check(err)
	var node corev1.Node
	g.check(node.Unmarshal(template.GetNodeBytes()))
	if node.Status.Allocatable.Cpu().IsZero() || node.Status.Allocatable.Memory().IsZero() ||
		node.Labels["tier"] != "edge" || node.Labels[corev1.LabelTopologyZone] != g.Seed.Zones[0] {
		t.Errorf("the template is %v", &node)
	}
	for _, stranger := range []string{"", framework.WriteCertificates(t)} {
		if _, err := dial(stranger).NodeGroups(ctx, &protocol.Empty{}); err == nil {
			t.Errorf("a client with the certificates in %q was admitted", stranger)
		}
	}

	if _, err := client.NodeGroupIncreaseSize(ctx, &protocol.Resize{Group: "workers", Delta: 4}); err == nil {
		t.Error("the group grew past its maximum")
	}
	_, err = client.NodeGroupIncreaseSize(ctx, &protocol.Resize{Group: "workers", Delta: 3})
	g.check(err)
	members := g.awaitWithKubelets("three Nodes are available", availableWith(3)).Status.Members
	if _, err := client.NodeGroupDecreaseTargetSize(ctx, &protocol.Resize{Group: "workers", Delta: -1}); err == nil {
		t.Error("a decrease of the target removed a Node")
	}
	// Shrinking alone would take the newest. The repeat stands for a lost reply.
	for range 2 {
		_, err = client.NodeGroupDeleteNodes(ctx, &protocol.Removal{
			Group: "workers", Nodes: []*protocol.Node{{ProviderId: "openstack:///" + members[0].ServerID}},
		})
		g.check(err)
	}
	left := g.awaitWithKubelets("two are left", availableWith(2))
	if left.Spec.Replicas != 2 || left.Status.Members[0].Name != members[1].Name {
		t.Errorf("replicas is %d, and the members are %+v", left.Spec.Replicas, left.Status.Members)
	}
	g.delete("workers")
}

const pendingPod = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  serviceAccountName: web
  nodeSelector: {tier: edge}
  containers: [{name: web, image: web, resources: {requests: {cpu: 500m}}}]
`

// No scheduler runs, so the test marks the pod unschedulable itself.
func TestAutoscalerItselfTriesAnotherGroupAndScalesBack(t *testing.T) {
	program := os.Getenv("MOORLINE_CLUSTER_AUTOSCALER")
	if program == "" {
		t.Skip("MOORLINE_CLUSTER_AUTOSCALER does not name a cluster-autoscaler program")
	}
	g := newGroupScene(t)
	address, dir := g.serveAutoscaler()
	const spec = "replicas: 0, autoscaling: {max: 2}, labels: {tier: edge}"
	g.Apply(g.manifestOf("full", "unschedulable", spec))
	g.Apply(pendingPod)
	g.kubectl("patch", "pod/web", "--namespace", g.Namespace, "--subresource=status", "--type=merge",
		`--patch={"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable"}]}}`)
	settings := filepath.Join(dir, "autoscaler.yaml")
	g.check(os.WriteFile(settings, fmt.Appendf(nil,
		"address: %s\nkey: %[2]s/tls.key\ncert: %[2]s/tls.crt\ncacert: %[2]s/ca.crt\n", address, dir), 0o600))
	ports, err := controlplane.FreePorts(1)
	g.check(err)
	g.Run(program, []string{
		"--cloud-provider=externalgrpc", "--cloud-config=" + settings, "--kubeconfig=" + g.Kubeconfig,
		fmt.Sprint("--address=127.0.0.1:", ports[0]), "--leader-elect=false", "--scan-interval=2s",
		"--scale-down-unneeded-time=2s", "--scale-down-delay-after-add=2s", "--unremovable-node-recheck-timeout=2s",
		"--scale-down-delay-after-failure=2s", "--node-delete-delay-after-taint=1s", "--v=2",
	})
	g.Eventually("the group with no host is tried and given up", func() error {
		full, err := g.get("full")
		if err == nil && (full.Status.LastOrdinal == 0 || full.Spec.Replicas > 0) {
			err = fmt.Errorf("it is %+v", full)
		}
		return err
	})

	g.Apply(g.manifest(g.Seed.Flavor.Name, spec))
	g.awaitWithKubelets("the other group gets a Node", func(group *v1alpha1.InstanceGroup) bool {
		return slices.ContainsFunc(group.Status.Members, func(m v1alpha1.Member) bool { return m.ProviderID != "" })
	})
	g.kubectl("delete", "pod/web", "--namespace", g.Namespace)
	g.awaitWithKubelets("the idle Node goes", availableWith(0))
	g.kubectl("delete", "instancegroups", "--all", "--timeout=5m")
	g.wantLeft(0)
}
