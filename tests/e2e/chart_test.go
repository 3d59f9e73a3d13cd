package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

const scraperAndService = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: scraper}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: scraper}
rules: [{nonResourceURLs: [/metrics], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: scraper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: scraper}
subjects: [{kind: ServiceAccount, name: scraper, namespace: %s}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: LoadBalancer, ports: [{port: 80}]}
`

// Two options of the chart add rights that no other scenario uses.
func TestChartRightsServeAScraperAndAnAccountPerController(t *testing.T) {
	if underPreviousRoles() {
		t.Skip("this scenario is about our chart")
	}
	s := newFakeScenario(t, fakecloud.Options{})
	kinds, err := os.ReadFile("../deploy/testdata/prometheus-operator.yaml")
	if err != nil {
		t.Fatal(err)
	}
	s.Apply(string(kinds))
	s.Apply(fmt.Sprintf(scraperAndService, s.Namespace))
	s.SetValues(framework.ManagerChart, "serviceMonitor.enabled=true",
		"controllerExtraArgs={--use-service-account-credentials=true}")
	s.AddNodes(1)

	manager := s.StartManager(framework.Launch{
		Args: []string{"--authorization-always-allow-paths=/healthz"}, NoWait: true,
	})

	s.AwaitNodes()
	scraper := scraperOf(t, s, manager)
	s.Eventually("the scraper sees the Service ready", func() error {
		metrics, err := scraper.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
		if err == nil && !strings.Contains(string(metrics), `moorline_loadbalancer_services{state="ready"} 1`) {
			err = errors.New("the metric says otherwise")
		}
		return err
	})
	if _, err := manager.Get(t.Context(), "/metrics"); err == nil {
		t.Error("the metrics are served without a token")
	}
	if _, err := manager.Get(t.Context(), "/healthz"); err != nil {
		t.Errorf("the probe fails: %v", err)
	}
	if _, err := s.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Get(t.Context(), "node-controller",
		metav1.GetOptions{}); err != nil {
		t.Errorf("the controllers have no accounts of their own: %v", err)
	}
}

// The provisioner makes its Deployment the owner of what it publishes, and finds it through its Pod.
const provisionerPod = `
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: provisioner
  namespace: kube-system
  ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: provisioner, uid: a, controller: true}]
spec:
  selector: {matchLabels: {app: provisioner}}
  template: {metadata: {labels: {app: provisioner}}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: v1
kind: Pod
metadata:
  name: provisioner
  namespace: kube-system
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: provisioner, uid: b, controller: true}]
spec: {containers: [{name: a, image: a}]}
`

func TestChartRightsLetTheProvisionerPublishCapacity(t *testing.T) {
	if underPreviousRoles() {
		t.Skip("this scenario is about our chart")
	}
	s := newFakeScenario(t, fakecloud.Options{})
	s.SetValues(framework.CinderChart, "capacityTracking.enabled=true")
	s.Apply(provisionerPod)
	s.RegisterCSINode(s.AddNodes(1)[0])
	plugin := s.StartCSIController(framework.Launch{})

	s.StartInstalledSidecar(toolbox.CSIProvisioner, plugin, "NAMESPACE=kube-system", "POD_NAME=provisioner")

	s.Eventually("both classes have a capacity", func() error {
		list, err := s.Client.StorageV1().CSIStorageCapacities(metav1.NamespaceSystem).List(t.Context(),
			metav1.ListOptions{})
		if err == nil && (len(list.Items) != 2 || list.Items[0].Capacity.Sign() <= 0) {
			err = fmt.Errorf("got %v", list.Items)
		}
		return err
	})
}

// `make test-roles` runs every scenario this way. This one keeps the main path in `make test`.
func TestSwappingOnlyTheImageNeedsNoNewRight(t *testing.T) {
	if underPreviousRoles() || framework.RealCloudAsked() {
		t.Skip("this scenario brings its own roles and cloud")
	}
	t.Parallel()
	t.Run("charts", func(t *testing.T) { serveOneService(t, framework.PreviousCharts) })
	t.Run("Magnum", func(t *testing.T) { serveOneService(t, framework.MagnumRoles) })
}

func serveOneService(t *testing.T, install framework.Installer) {
	s := framework.New(t, framework.NewCluster(t, install), framework.NewFakeCloud(t, fakecloud.Options{}))
	s.AddNodes(1)
	s.StartManager(framework.Launch{})
	s.AwaitNodes()

	s.Apply(`
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 80}]}
`)

	services := s.Client.CoreV1().Services(s.Namespace)
	s.Eventually("the Service has an address", func() error {
		service, err := services.Get(t.Context(), "web", metav1.GetOptions{})
		if err == nil && len(service.Status.LoadBalancer.Ingress) == 0 {
			err = errors.New("it is pending")
		}
		return err
	})
	if err := services.Delete(t.Context(), "web", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	s.AwaitNothingLeft()
}

// scraperOf returns a client that calls the program as the ServiceMonitor tells Prometheus to.
func scraperOf(t *testing.T, s *framework.Framework, program *framework.Program) kubernetes.Interface {
	t.Helper()
	kubeconfig, err := s.KubeconfigFor(t.Context(), s.Namespace, "scraper")
	if err != nil {
		t.Fatal(err)
	}
	config, err := clientcmd.BuildConfigFromFlags(program.URL, kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	config.CAData, config.Insecure = nil, true
	return kubernetes.NewForConfigOrDie(config)
}
