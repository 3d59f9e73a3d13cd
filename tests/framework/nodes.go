package framework

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework/controlplane"
)

// AddNodes creates servers and registers an uninitialised Node for each, under the server's name.
func (s *Framework) AddNodes(count int) []nova.Server {
	s.t.Helper()
	servers := s.CreateServers(count)
	s.RegisterNodes(servers...)
	return servers
}

// RegisterNodes does what the kubelets on these servers would.
func (s *Framework) RegisterNodes(servers ...nova.Server) {
	s.t.Helper()
	for _, server := range servers {
		_, err := s.Client.CoreV1().Nodes().Create(s.t.Context(), controlplane.NewNode(server.Name, server.ID),
			metav1.CreateOptions{})
		check(s.t, err)
	}
}

// AwaitNodes waits until every Node is initialised and has addresses, and returns them by name order.
func (s *Framework) AwaitNodes() []corev1.Node {
	s.t.Helper()
	var nodes []corev1.Node
	s.Eventually("all Nodes are initialised", func() error {
		list, err := s.Client.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		nodes = list.Items
		for i := range nodes {
			if !controlplane.Initialised(&nodes[i]) || len(nodes[i].Status.Addresses) == 0 {
				return fmt.Errorf("%s is not", nodes[i].Name)
			}
		}
		return nil
	})
	return nodes
}
