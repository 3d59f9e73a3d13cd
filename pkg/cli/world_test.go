package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const clusterID = "11111111-aaaa-4aaa-8aaa-111111111111"

// world is a cluster with two Nodes, a configuration Secret and a leader, on a fake cloud.
type world struct {
	t       *testing.T
	cloud   *fakecloud.Cloud
	cluster *lbtest.Cluster
	client  *fake.Clientset
	kube    *installation.Kube
	servers []fakecloud.Server
	made    int
}

func inWorld(t *testing.T, options fakecloud.Options, scenario func(w *world)) {
	t.Helper()
	// With no kubeconfig of this machine's, the namespace is "default" and no cluster is found.
	t.Setenv("KUBECONFIG", t.TempDir()+"/none")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, cloud: fakecloud.New(options)}
		w.cluster = lbtest.NewCluster(t, w.cloud, clusterID, "")
		w.client = w.cluster.Kube
		w.kube = &installation.Kube{Interface: w.client,
			Dynamic: dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
				map[schema.GroupVersionResource]string{
					v1alpha1.Resource():                         "InstanceGroupList",
					v1.SchemeGroupVersion.WithResource("nodes"): "NodeList",
					{
						Group: "snapshot.storage.k8s.io", Version: "v1", Resource: "volumesnapshotcontents",
					}: "VolumeSnapshotContentList",
				})}
		w.add(&coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "cloud-controller-manager"},
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity: new("leader"), RenewTime: new(metav1.NowMicro()),
				LeaseDurationSeconds: new(int32(86400)),
			},
		})
		w.configure("")
		w.addNode("node-1")
		w.addNode("node-2")
		scenario(w)
	})
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) add(object runtime.Object) {
	w.t.Helper()
	w.check(w.client.Tracker().Add(object))
}

func (w *world) uid() types.UID {
	w.made++
	return types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", w.made))
}

// configure adds lines to the fake's cloud.conf.
func (w *world) configure(lines string) {
	w.cluster.Configure(lines)
	_ = w.client.CoreV1().Secrets("kube-system").Delete(w.t.Context(), installation.DefaultSecret,
		metav1.DeleteOptions{})
	w.add(&v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: installation.DefaultSecret},
		Data:       map[string][]byte{"cloud.conf": []byte(w.cloud.CloudConf() + lines)},
	})
}

func (w *world) addNode(name string) {
	server := w.cloud.AddServer(fakecloud.ServerSpec{Name: name})
	w.servers = append(w.servers, server)
	node := lbtest.NewNode(server)
	node.Labels[v1.LabelTopologyZone] = "az1"
	w.add(node)
}

// addService takes annotations as key and value in turn, without the usual prefix.
func (w *world) addService(name string, port int32, annotations ...string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: w.uid(), Annotations: map[string]string{}},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
			Ports: []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: port, NodePort: 30000 + port}},
		},
	}
	service.CreationTimestamp = metav1.Now()
	for pair := range slices.Chunk(annotations, 2) {
		service.Annotations["loadbalancer.openstack.org/"+pair[0]] = pair[1]
	}
	w.add(service)
	return service
}

func (w *world) update(service *v1.Service) {
	w.check(w.client.Tracker().Update(servicesResource(), service, service.Namespace))
}

func servicesResource() schema.GroupVersionResource {
	return v1.SchemeGroupVersion.WithResource("services")
}

// lose deletes a Service with no clean-up, as removing its finalizer by hand would.
func (w *world) lose(service *v1.Service) {
	w.check(w.client.Tracker().Delete(servicesResource(), service.Namespace, service.Name))
}

// converge runs the controller for a minute, and reads the Service again.
func (w *world) converge(service *v1.Service) {
	w.t.Helper()
	w.cluster.Start()
	w.cluster.Wait(time.Minute)
	w.cluster.Stop()
	*service = *w.cluster.Service(service.Name)
}

// serve adds a Service and builds its load balancer.
func (w *world) serve(name string, port int32, annotations ...string) *v1.Service {
	service := w.addService(name, port, annotations...)
	w.converge(service)
	return service
}

func balancerID(service *v1.Service) string {
	return service.Annotations["loadbalancer.openstack.org/load-balancer-id"]
}

type outcome struct {
	t           *testing.T
	code        int
	out, errOut string
}

func (w *world) run(line string) outcome { return w.answering("", line) }

// answering runs a command line. Unless that says --delete, any write fails the test.
func (w *world) answering(input, line string) outcome {
	w.t.Helper()
	var out, errOut strings.Builder
	writes := len(w.cloud.Writes())
	w.client.ClearActions()
	argv := append([]string{"kubectl-openstack"}, strings.Fields(line)...)
	code := Run(w.t.Context(), argv,
		Environment{In: strings.NewReader(input), Out: &out, Err: &errOut, Kube: w.kube, Transport: w.cloud})
	if made := w.cloud.Writes()[writes:]; len(made) > 0 && !strings.Contains(line, "--delete") {
		w.t.Errorf("%s wrote to the cloud: %v", line, made)
	}
	for _, action := range w.client.Actions() {
		if verb := action.GetVerb(); verb != "get" && verb != "list" {
			w.t.Errorf("%s wrote to the cluster: %v", line, action)
		}
	}
	if strings.Contains(out.String()+errOut.String(), fakecloud.Password) {
		w.t.Errorf("%s printed the password", line)
	}
	w.t.Logf("$ kubectl openstack %s\n%s%.6000s", line, &errOut, &out)
	return outcome{w.t, code, out.String(), errOut.String()}
}

// expect looks for each text in the output, whatever the width of the columns.
func (o outcome) expect(code int, texts ...string) outcome {
	o.t.Helper()
	if o.code != code {
		o.t.Errorf("exit code %d, want %d", o.code, code)
	}
	squeezed := strings.Join(strings.Fields(o.errOut+o.out), " ")
	for _, text := range texts {
		if !strings.Contains(squeezed, text) {
			o.t.Errorf("the output lacks %q", text)
		}
	}
	return o
}

func decode[Report any](o outcome) (report Report) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.out), &report); err != nil {
		o.t.Fatal(err)
	}
	return report
}
