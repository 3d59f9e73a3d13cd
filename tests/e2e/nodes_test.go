package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/pkg/ccm/instances"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/controlplane"
)

const withoutLoadBalancers = "[LoadBalancer]\nenabled = false\n"

// nodeScene adds to a Framework what scenarios about Nodes and routes share.
type nodeScene struct {
	*framework.Framework
	t *testing.T
}

func (s nodeScene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s nodeScene) register(node *corev1.Node) {
	s.t.Helper()
	_, err := s.Client.CoreV1().Nodes().Create(s.t.Context(), node, metav1.CreateOptions{})
	s.must(err)
}

func (s nodeScene) awaitNode(name, what string, holds func(*corev1.Node) bool) {
	s.t.Helper()
	s.Eventually(name+" "+what, func() error {
		node, err := s.Client.CoreV1().Nodes().Get(s.t.Context(), name, metav1.GetOptions{})
		if err == nil && !holds(node) {
			err = fmt.Errorf("it has %v, %v, %+v and %v",
				node.Labels, node.Annotations, node.Spec, node.Status.Addresses)
		}
		return err
	})
}

func (s nodeScene) awaitWarning(name, reason string) {
	s.t.Helper()
	s.Eventually(name+" has the Warning "+reason, func() error {
		if warnings := s.Warnings(name); !slices.ContainsFunc(warnings,
			func(e corev1.Event) bool { return e.Reason == reason }) {
			return fmt.Errorf("it has %d others", len(warnings))
		}
		return nil
	})
}

func (s nodeScene) patchStatus(name, status string) {
	s.t.Helper()
	_, err := s.Client.CoreV1().Nodes().Patch(s.t.Context(), name, types.MergePatchType,
		[]byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status")
	s.must(err)
}

func (s nodeScene) post(service openstack.Service, path, body string) {
	s.t.Helper()
	request := openstack.Request{
		Service: service, Op: "scene_post", Method: http.MethodPost, Path: path, Body: json.RawMessage(body),
	}
	s.must(s.API.Do(s.t.Context(), request, nil))
}

func (s nodeScene) portOf(server nova.Server) neutron.Port {
	s.t.Helper()
	ports, err := s.Neutron.ListPorts(s.t.Context(), neutron.PortFilter{DeviceIDs: []string{server.ID}})
	if err != nil || len(ports) != 1 {
		s.t.Fatalf("%s has the ports %v: %v", server.Name, ports, err)
	}
	return ports[0]
}

func (s nodeScene) newPort() neutron.Port {
	s.t.Helper()
	port, err := s.Neutron.CreatePort(s.t.Context(), neutron.NewPort{NetworkID: s.Seed.Network.ID})
	s.must(err)
	return port
}

func fixedIPOn(port neutron.Port, subnet neutron.Subnet) string {
	return port.FixedIPs[slices.IndexFunc(port.FixedIPs, func(ip neutron.FixedIP) bool {
		return ip.SubnetID == subnet.ID
	})].Address
}

func TestNodesAreInitialised(t *testing.T) {
	s := nodeScene{newScenario(t), t}
	servers := s.CreateServers(3)
	ports := []neutron.Port{s.portOf(servers[0]), s.portOf(servers[1]), s.portOf(servers[2])}
	floating, err := s.Neutron.CreateFloatingIP(t.Context(),
		neutron.NewFloatingIP{NetworkID: s.Seed.ExternalNetwork.ID, PortID: ports[0].ID})
	s.must(err)
	subport := s.newPort()
	s.post(openstack.Network, "trunks", fmt.Sprintf(
		`{"trunk":{"port_id":%q,"sub_ports":[{"port_id":%q,"segmentation_type":"vlan","segmentation_id":7}]}}`,
		ports[2].ID, subport.ID))
	ports[2] = subport

	nodes := []*corev1.Node{
		controlplane.NewNode("by-system-uuid", servers[0].ID), controlplane.NewNode(servers[1].Name+".example.org", ""),
		controlplane.NewNode("by-provider-id", ""),
	}
	nodes[2].Spec.ProviderID = "openstack:///" + servers[2].ID
	nodes[2].Annotations = map[string]string{
		cloudproviderapi.AnnotationAlphaProvidedIPAddr: fixedIPOn(subport, s.Seed.SubnetV4),
	}
	for _, node := range nodes {
		s.register(node)
	}
	s.StartManager(framework.Launch{Config: withoutLoadBalancers})
	s.AwaitNodes()

	login, err := s.API.Identity(t.Context())
	s.must(err)
	for i, server := range servers {
		s.awaitNode(nodes[i].Name, "describes its server", func(node *corev1.Node) bool {
			return node.Spec.ProviderID == "openstack:///"+server.ID &&
				node.Annotations["moorline.io/project-id"] == login.ProjectID &&
				node.Labels[corev1.LabelTopologyZone] == server.Zone &&
				node.Labels[corev1.LabelTopologyRegion] == login.Region &&
				node.Labels[corev1.LabelInstanceTypeStable] == s.Seed.Flavor.Name &&
				node.Labels[instances.HostIDLabel] == server.HostID &&
				slices.Contains(node.Status.Addresses,
					corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: fixedIPOn(ports[i], s.Seed.SubnetV4)})
		})
	}
	s.awaitNode(nodes[0].Name, "has its floating IP", func(node *corev1.Node) bool {
		return slices.Contains(node.Status.Addresses,
			corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: floating.Address})
	})
	if requests := s.Proxy.Requests(); len(requests) > 12 {
		t.Errorf("%d requests: %v", len(requests), requests)
	}
}

func TestNodesFollowTheirServers(t *testing.T) {
	s := nodeScene{newScenario(t), t}
	servers := s.AddNodes(3)
	stopped, shelved, deleted := servers[0], servers[1], servers[2]
	s.StartManager(framework.Launch{Config: withoutLoadBalancers, Args: []string{"--node-monitor-period=1s"}})
	s.awaitNode(deleted.Name, "has its record",
		func(node *corev1.Node) bool { return node.Annotations["moorline.io/project-id"] != "" })
	s.AwaitNodes()

	s.Proxy.Intercept(cloudproxy.Answer(http.StatusNotFound))
	s.post(openstack.Compute, openstack.Path("servers", stopped.ID, "action"), `{"os-stop":null}`)
	s.post(openstack.Compute, openstack.Path("servers", shelved.ID, "action"), `{"shelve":null}`)
	s.must(s.Nova.DeleteServer(t.Context(), deleted.ID))
	for _, server := range servers {
		s.patchStatus(server.Name, `{"conditions":[{"type":"Ready","status":"Unknown"}]}`)
	}
	s.awaitWarning(deleted.Name, "ServerUnverified")
	if nodes := s.AwaitNodes(); len(nodes) != len(servers) {
		t.Fatalf("a proxy's 404 left %d Nodes", len(nodes))
	}

	s.Proxy.Intercept(nil)
	for _, server := range []nova.Server{stopped, shelved} {
		s.awaitNode(server.Name, "is tainted as shut down", func(node *corev1.Node) bool {
			return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
				return taint.Key == cloudproviderapi.TaintNodeShutdown
			})
		})
	}
	s.Eventually("the deleted server's Node is gone", func() error {
		if nodes := s.AwaitNodes(); len(nodes) != 2 {
			return fmt.Errorf("there are %d Nodes", len(nodes))
		}
		return nil
	})
}
