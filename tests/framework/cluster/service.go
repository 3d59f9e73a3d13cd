package cluster

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/retry"
)

// Prefix starts most annotations.
const Prefix = "loadbalancer.openstack.org/"

// ProviderKey is the annotation that chooses a Service's provider.
const ProviderKey = "moorline.io/provider"

// EchoContainer holds the fields of a container that runs the program in echo/, for use inside YAML braces.
const EchoContainer = `name: echo, image: "echo:1",
        env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}],
        startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 3, failureThreshold: 200}`

// The pause before a pod stops lets every kube-proxy drop it first.
const webPods = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}
      containers: [{` + EchoContainer + `, lifecycle: {preStop: {sleep: {seconds: 20}}}}]
`

// WebPods returns the pods behind every Service, one on each Node. They stay for later tests.
func (c *Cluster) WebPods() (onControl, onWorker *corev1.Pod) {
	c.t.Helper()
	c.Apply(webPods)
	return c.Pod("web", ControlNode), c.Pod("web", c.Worker().Name)
}

const controller = "--selector=app=openstack-cloud-controller-manager"

func (c *Cluster) controllerLog(since string) string {
	c.t.Helper()
	return c.Kubectl("logs", "--namespace=kube-system", controller, "--tail=-1", since)
}

// Configure changes keys of [LoadBalancer] as the manual says, and waits until the controller has reloaded them.
func (c *Cluster) Configure(settings ...string) {
	c.t.Helper()
	secret := func() string {
		return c.Kubectl("get", "--namespace=kube-system", "secret/cloud-config", "--output=jsonpath={.data}")
	}
	args := []string{
		"upgrade", "openstack-ccm", filepath.Join(c.Dir, "source", "charts", "openstack-cloud-controller-manager"),
		"--namespace=kube-system", "--reset-then-reuse-values",
	}
	for _, setting := range settings {
		args = append(args, "--set=cloudConfig.loadBalancer."+setting)
	}
	before, since := secret(), time.Now().Format(time.RFC3339)
	if c.command("", "helm", args...); secret() == before {
		return
	}
	// Any change to a pod makes its kubelet read the Secret now, instead of within a minute.
	c.Kubectl("annotate", "--namespace=kube-system", "pods", controller, "--overwrite", "configured-at="+since)
	c.Eventually("the controller to reload", func() error {
		if !strings.Contains(c.controllerLog("--since-time="+since), "Configuration reloaded") {
			time.Sleep(pollInterval)
			return errors.New("its log does not say so")
		}
		return nil
	})
}

// Service returns the address and port of the Service that is named after an Octavia provider, once both
// outside clients reach it. It stays for later tests, and each call undoes their edits.
func (c *Cluster) Service(provider string) string {
	c.t.Helper()
	c.WebPods()
	services := c.Kube.CoreV1().Services(metav1.NamespaceDefault)
	if _, err := services.Get(c.ctx(), provider, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		c.create(provider, "web", 80, map[string]string{ProviderKey: provider})
	}
	c.Edit(provider, func(s *corev1.Service) {
		maps.DeleteFunc(s.Annotations, func(key, _ string) bool {
			return !strings.HasPrefix(key, Prefix+"load-balancer-") && key != "moorline.io/state" && key != ProviderKey
		})
		s.Spec.Selector = map[string]string{"app": "web"}
		s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster
		s.Spec.LoadBalancerSourceRanges = nil
		s.Spec.SessionAffinity, s.Spec.SessionAffinityConfig = corev1.ServiceAffinityNone, nil
		s.Spec.Ports = slices.DeleteFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port != 80 })
		s.Spec.Ports[0].TargetPort = intstr.FromInt(8080)
	})
	target := c.Target(provider)
	c.AwaitQuiet(provider)
	if got := c.LoadBalancer(provider).Provider; got != provider {
		c.t.Fatalf("Service %s has a load balancer of %s", provider, got)
	}
	return target
}

// Target returns a Service's floating IP and first port, once both outside clients reach it over HTTP.
func (c *Cluster) Target(name string) (target string) {
	c.t.Helper()
	c.Eventually("both clients to reach "+name, func() error {
		service := c.service(name)
		ingress := service.Status.LoadBalancer.Ingress
		if len(ingress) == 0 || !strings.HasPrefix(ingress[0].IP, "198.18.") {
			return fmt.Errorf("it has no floating IP: %v", ingress)
		}
		target = net.JoinHostPort(ingress[0].IP, fmt.Sprint(service.Spec.Ports[0].Port))
		return errors.Join(Customer.Reaches(c.ctx(), target), Stranger.Reaches(c.ctx(), target))
	})
	return target
}

// Expose creates a LoadBalancer Service for the pods of an app. It goes when the test ends.
func (c *Cluster) Expose(name, app string, port int32, annotations map[string]string) {
	c.t.Helper()
	c.create(name, app, port, annotations)
	c.t.Cleanup(func() { c.Kubectl("delete", "service", name, "--ignore-not-found", "--timeout=20m") })
}

func (c *Cluster) create(name, app string, port int32, annotations map[string]string) {
	c.t.Helper()
	_, err := c.Kube.CoreV1().Services(metav1.NamespaceDefault).Create(c.ctx(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": app},
			Ports: []corev1.ServicePort{{Name: "first", Port: port, TargetPort: intstr.FromInt(8080)}},
		},
	}, metav1.CreateOptions{})
	c.Check(err)
}

func (c *Cluster) service(name string) *corev1.Service {
	c.t.Helper()
	service, err := c.Kube.CoreV1().Services(metav1.NamespaceDefault).Get(c.ctx(), name, metav1.GetOptions{})
	c.Check(err)
	return service
}

// Edit changes a Service, and does not wait.
func (c *Cluster) Edit(name string, edit func(*corev1.Service)) {
	c.t.Helper()
	c.Check(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		service := c.service(name)
		edit(service)
		_, err := c.Kube.CoreV1().Services(service.Namespace).Update(c.ctx(), service, metav1.UpdateOptions{})
		return err
	}))
}
