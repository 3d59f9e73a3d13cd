package lbtest

import (
	"fmt"
	"path"
	"slices"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// Gate is the readiness gate of pods that are members.
const Gate = "moorline.io/member-ready"

// NewPodService returns a Service without node ports whose members are the pods of an app. Each port
// leads to their port named http.
func (c *Cluster) NewPodService(name, app string, ports ...int32) *v1.Service {
	service := c.NewService(name, ports...)
	service.Annotations["moorline.io/members"], service.Spec.Selector = "pods", map[string]string{"app": app}
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].NodePort, service.Spec.Ports[i].TargetPort = 0, intstr.FromString("http")
	}
	return service
}

// AddPod starts a pod in the namespace default, with its containers ready and a route to its address.
func (c *Cluster) AddPod(name, app, node string, port int32, gates ...v1.PodConditionType) {
	c.t.Helper()
	c.pods++
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: name, UID: NewUID(), Labels: map[string]string{"app": app},
			// It stands in for the grace period.
			Finalizers: []string{"test/grace"},
		},
		Spec: v1.PodSpec{
			NodeName:   node,
			Containers: []v1.Container{{Ports: []v1.ContainerPort{{Name: "http", ContainerPort: port}}}},
		},
		Status: v1.PodStatus{
			PodIP:      fmt.Sprintf("10.244.%d.%d", c.pods/256, c.pods%256),
			Conditions: []v1.PodCondition{{Type: v1.ContainersReady, Status: v1.ConditionTrue}},
		},
	}
	for _, gate := range gates {
		pod.Spec.ReadinessGates = append(pod.Spec.ReadinessGates, v1.PodReadinessGate{ConditionType: gate})
	}
	server := path.Base(c.Node(node).Spec.ProviderID)
	c.Cloud.Edit(func(state *fakecloud.State) {
		port := state.Ports.Find(func(port *fakecloud.Port) bool { return port.DeviceID == server })
		port.AllowedAddressPairs = append(port.AllowedAddressPairs,
			fakecloud.AddressPair{IPAddress: pod.Status.PodIP + "/32"})
	})
	_, err := c.Kube.CoreV1().Pods(pod.Namespace).Create(c.t.Context(), pod, metav1.CreateOptions{})
	c.Must(err)
	c.SyncEndpoints()
}

// Pod returns one that must exist.
func (c *Cluster) Pod(name string) *v1.Pod {
	c.t.Helper()
	pod, err := c.Kube.CoreV1().Pods(metav1.NamespaceDefault).Get(c.t.Context(), name, metav1.GetOptions{})
	c.Must(err)
	return pod
}

// EditPod changes a pod in one write.
func (c *Cluster) EditPod(name string, edit func(*v1.Pod)) {
	c.t.Helper()
	synctest.Wait()
	pod := c.Pod(name)
	edit(pod)
	// The fake client reads the pod back, which fails if the edit has ended it.
	_, err := c.Kube.CoreV1().Pods(pod.Namespace).Update(c.t.Context(), pod, metav1.UpdateOptions{})
	if !apierrors.IsNotFound(err) {
		c.Must(err)
	}
	c.SyncEndpoints()
}

// TerminatePod begins a pod's grace period.
func (c *Cluster) TerminatePod(name string) {
	c.t.Helper()
	c.EditPod(name, func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
}

// RemovePod ends a pod.
func (c *Cluster) RemovePod(name string) {
	c.t.Helper()
	c.EditPod(name, func(pod *v1.Pod) { pod.DeletionTimestamp, pod.Finalizers = new(metav1.Now()), nil })
}

// IsReady says what the kubelet would.
func IsReady(pod *v1.Pod) bool {
	needed := append([]v1.PodReadinessGate{{ConditionType: v1.ContainersReady}}, pod.Spec.ReadinessGates...)
	return !slices.ContainsFunc(needed, func(gate v1.PodReadinessGate) bool {
		return !slices.ContainsFunc(pod.Status.Conditions, func(condition v1.PodCondition) bool {
			return condition.Type == gate.ConditionType && condition.Status == v1.ConditionTrue
		})
	})
}

// SyncEndpoints does the work of Kubernetes' EndpointSlice controller once, in the namespace default.
func (c *Cluster) SyncEndpoints() {
	c.t.Helper()
	ctx, all := c.t.Context(), metav1.ListOptions{}
	services, err := c.Kube.CoreV1().Services(metav1.NamespaceDefault).List(ctx, all)
	c.Must(err)
	pods, err := c.Kube.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, all)
	c.Must(err)
	client := c.Kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
	present, err := client.List(ctx, all)
	c.Must(err)
	wanted := map[string]*discoveryv1.EndpointSlice{}
	for _, slice := range present.Items {
		slice.Endpoints, wanted[slice.Name] = nil, &slice
	}
	for _, service := range services.Items {
		for _, pod := range pods.Items {
			if len(service.Spec.Selector) > 0 &&
				labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) {
				addEndpoint(wanted, &service, &pod)
			}
		}
	}
	for _, slice := range wanted {
		if _, err = client.Update(ctx, slice, metav1.UpdateOptions{}); apierrors.IsNotFound(err) {
			_, err = client.Create(ctx, slice, metav1.CreateOptions{})
		}
		c.Must(err)
	}
	synctest.Wait()
}

// addEndpoint keeps one slice for each Service and port number.
func addEndpoint(all map[string]*discoveryv1.EndpointSlice, service *v1.Service, pod *v1.Pod) {
	number := pod.Spec.Containers[0].Ports[0].ContainerPort
	name := fmt.Sprint(service.Name, "-", number)
	if all[name] == nil {
		all[name] = &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
			Namespace: service.Namespace, Name: name,
			Labels: map[string]string{discoveryv1.LabelServiceName: service.Name},
		}}
	}
	slice, terminating := all[name], pod.DeletionTimestamp != nil
	slice.Ports = nil
	for _, port := range service.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Port: &number})
	}
	slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
		Addresses: []string{pod.Status.PodIP}, NodeName: &pod.Spec.NodeName,
		TargetRef:  &v1.ObjectReference{Kind: "Pod", Name: pod.Name, UID: pod.UID},
		Conditions: discoveryv1.EndpointConditions{Ready: new(IsReady(pod) && !terminating), Terminating: &terminating},
	})
}
