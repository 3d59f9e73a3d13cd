package lbtest

import (
	"fmt"
	"path"
	"strings"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// Annotations that most tests need.
const (
	Prefix   = "loadbalancer.openstack.org/"
	ID       = Prefix + "load-balancer-id"
	Internal = "service.beta.kubernetes.io/openstack-internal-load-balancer"
)

// NewService returns a LoadBalancer Service with TCP ports. A name without a namespace is in default.
func (c *Cluster) NewService(name string, ports ...int32) *v1.Service {
	namespace, name := splitName(name)
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, UID: NewUID(), Annotations: map[string]string{},
		},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
			SessionAffinity: v1.ServiceAffinityNone, ExternalTrafficPolicy: v1.ServiceExternalTrafficPolicyCluster,
		},
	}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, c.NewPort(port))
	}
	return service
}

// NewPort returns a TCP port with a node port of its own.
func (c *Cluster) NewPort(port int32) v1.ServicePort {
	c.nodePort++
	return v1.ServicePort{Name: fmt.Sprint("port-", port), Protocol: v1.ProtocolTCP, Port: port, NodePort: c.nodePort}
}

func splitName(key string) (namespace, name string) {
	if namespace, name, found := strings.Cut(key, "/"); found {
		return namespace, name
	}
	return metav1.NamespaceDefault, key
}

// Create adds a Service as it is, with its UID and status.
func (c *Cluster) Create(service *v1.Service) {
	c.t.Helper()
	_, err := c.Kube.CoreV1().Services(service.Namespace).Create(c.t.Context(), service, metav1.CreateOptions{})
	c.Must(err)
	synctest.Wait()
}

// Serve creates a Service, waits until all has settled, and returns its address.
func (c *Cluster) Serve(service *v1.Service) string {
	c.t.Helper()
	c.Create(service)
	c.Settle()
	address := c.Address(service.Namespace + "/" + service.Name)
	if address == "" {
		c.t.Fatalf("%s gets no address", service.Name)
	}
	return address
}

// Service returns nil for one that does not exist.
func (c *Cluster) Service(name string) *v1.Service {
	namespace, name := splitName(name)
	object, _ := c.store.Get(v1.SchemeGroupVersion.WithResource("services"), namespace, name)
	service, _ := object.(*v1.Service)
	return service
}

// Address returns the first one that the Service publishes, or "".
func (c *Cluster) Address(name string) string {
	if service := c.Service(name); service != nil && len(service.Status.LoadBalancer.Ingress) > 0 {
		return service.Status.LoadBalancer.Ingress[0].IP
	}
	return ""
}

// Edit changes a Service in one write.
func (c *Cluster) Edit(name string, edit func(*v1.Service)) {
	c.t.Helper()
	synctest.Wait()
	service := c.Service(name)
	if service.Annotations == nil {
		service.Annotations = map[string]string{}
	}
	edit(service)
	_, err := c.Kube.CoreV1().Services(service.Namespace).Update(c.t.Context(), service, metav1.UpdateOptions{})
	c.Must(err)
	synctest.Wait()
}

// Annotate sets one annotation of a Service.
func (c *Cluster) Annotate(name, key, value string) {
	c.t.Helper()
	c.Edit(name, func(service *v1.Service) { service.Annotations[key] = value })
}

// Delete asks for a Service's deletion, which its finalizer may hold up.
func (c *Cluster) Delete(name string) {
	c.t.Helper()
	namespace, name := splitName(name)
	c.Must(c.Kube.CoreV1().Services(namespace).Delete(c.t.Context(), name, metav1.DeleteOptions{}))
	synctest.Wait()
}

// NewNode returns the Node of a server, ready and initialised.
func NewNode(server fakecloud.Server) *v1.Node {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: server.Name, UID: NewUID(), Labels: map[string]string{v1.LabelHostname: server.Name},
		},
		Spec: v1.NodeSpec{ProviderID: "openstack:///" + server.ID},
		Status: v1.NodeStatus{Addresses: []v1.NodeAddress{
			{Type: v1.NodeInternalIP, Address: server.Address()},
			{Type: v1.NodeInternalIP, Address: server.AddressV6()},
		}},
	}
	SetReady(node, v1.ConditionTrue)
	return node
}

// SetReady changes a Node's condition as of now.
func SetReady(node *v1.Node, status v1.ConditionStatus) {
	node.Status.Conditions = []v1.NodeCondition{
		{Type: v1.NodeReady, Status: status, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()},
	}
}

// AddNode adds a server and its Node.
func (c *Cluster) AddNode(name string) fakecloud.Server {
	c.t.Helper()
	server := c.Cloud.AddServer(fakecloud.ServerSpec{Name: name})
	c.CreateNode(NewNode(server))
	return server
}

// CreateNode adds a Node as it is.
func (c *Cluster) CreateNode(node *v1.Node) {
	c.t.Helper()
	_, err := c.Kube.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{})
	c.Must(err)
	synctest.Wait()
}

// Nodes returns them all.
func (c *Cluster) Nodes() []v1.Node {
	c.t.Helper()
	list, err := c.Kube.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
	c.Must(err)
	return list.Items
}

// Node returns one that must exist.
func (c *Cluster) Node(name string) *v1.Node {
	c.t.Helper()
	node, err := c.Kube.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{})
	c.Must(err)
	return node
}

// EditNode changes a Node in one write.
func (c *Cluster) EditNode(name string, edit func(*v1.Node)) {
	c.t.Helper()
	synctest.Wait()
	node := c.Node(name)
	edit(node)
	_, err := c.Kube.CoreV1().Nodes().Update(c.t.Context(), node, metav1.UpdateOptions{})
	c.Must(err)
	synctest.Wait()
}

// RemoveNode deletes a Node and its server.
func (c *Cluster) RemoveNode(name string) {
	c.t.Helper()
	c.Cloud.DeleteServer(path.Base(c.Node(name).Spec.ProviderID))
	c.Must(c.Kube.CoreV1().Nodes().Delete(c.t.Context(), name, metav1.DeleteOptions{}))
	synctest.Wait()
}
