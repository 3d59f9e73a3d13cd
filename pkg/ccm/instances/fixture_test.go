package instances_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/pkg/ccm/instances"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const clusterName = "prod"

// fixture is a cloud and a cluster in virtual time.
type fixture struct {
	*instances.Instances
	t         *testing.T
	cloud     *fakecloud.Cloud
	kube      *fake.Clientset
	informers informers.SharedInformerFactory
	events    *record.FakeRecorder

	// These take effect at restart.
	login      config.Cloud
	networking config.Networking
	regional   bool
}

func scenario(t *testing.T, play func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{
			t: t, cloud: fakecloud.New(fakecloud.Options{}), kube: fake.NewSimpleClientset(),
			events: record.NewFakeRecorder(1000),
		}
		f.login, f.informers = f.cloud.Config(), informers.NewSharedInformerFactory(f.kube, 0)
		f.restart()
		f.informers.Start(t.Context().Done())
		f.informers.WaitForCacheSync(t.Context().Done())
		t.Cleanup(f.informers.Shutdown)
		play(t, f)
	})
}

func (f *fixture) restart() {
	client, err := openstack.NewClient(f.login, openstack.Options{Transport: f.cloud})
	f.must(err)
	f.Instances = instances.New(instances.Options{
		Client:     client,
		Servers:    servercache.New(client, servercache.Options{PortTag: f.networking.PortTag(clusterName)}),
		Networking: f.networking,
		Regional:   f.regional,
		Nodes:      f.informers.Core().V1().Nodes().Lister(),
		Recorder:   f.events,
		Self: func(context.Context) (instances.Self, error) {
			return instances.Self{Name: "control-1", Zone: "Zone A"}, nil
		},
	})
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// newNode returns a Node as its kubelet registers it.
func newNode(name, systemUUID string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Now()},
		Spec:       v1.NodeSpec{Taints: []v1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider}}},
		Status:     v1.NodeStatus{NodeInfo: v1.NodeSystemInfo{SystemUUID: systemUUID}},
	}
}

// joined returns a Node as any controller leaves it after initialising it.
func joined(server fakecloud.Server) *v1.Node {
	node := newNode(server.Name, server.ID)
	node.Spec = v1.NodeSpec{ProviderID: "openstack:///" + server.ID}
	node.Labels = map[string]string{v1.LabelTopologyRegion: fakecloud.Region}
	return node
}

func (f *fixture) register(node *v1.Node) *v1.Node {
	f.t.Helper()
	_, err := f.kube.CoreV1().Nodes().Create(f.t.Context(), node, metav1.CreateOptions{})
	f.must(err)
	synctest.Wait()
	return node
}

// join adds servers called node-0 and so on, each with an initialised Node.
func (f *fixture) join(count int) []fakecloud.Server {
	servers := make([]fakecloud.Server, count)
	for i := range servers {
		servers[i] = f.cloud.AddServer(fakecloud.ServerSpec{Name: fmt.Sprint("node-", i)})
		f.register(joined(servers[i]))
	}
	return servers
}

func (f *fixture) node(name string) *v1.Node {
	f.t.Helper()
	node, err := f.kube.CoreV1().Nodes().Get(f.t.Context(), name, metav1.GetOptions{})
	f.must(err)
	return node
}

// label runs the labeler for a while.
func (f *fixture) label(duration time.Duration) {
	ctx, cancel := context.WithTimeout(f.t.Context(), duration)
	defer cancel()
	f.RunLabeler(ctx, f.kube, f.informers.Core().V1().Nodes())
	synctest.Wait()
}

func (f *fixture) metadata(node *v1.Node) *cloudprovider.InstanceMetadata {
	f.t.Helper()
	metadata, err := f.InstanceMetadata(f.t.Context(), node)
	f.must(err)
	return metadata
}

// wantEvents checks the reasons of the Events since the last call.
func (f *fixture) wantEvents(reasons ...string) {
	f.t.Helper()
	var got, texts []string
	for len(f.events.Events) > 0 {
		text := <-f.events.Events
		got, texts = append(got, strings.Fields(text)[1]), append(texts, text)
	}
	if fmt.Sprint(got) != fmt.Sprint(reasons) {
		f.t.Errorf("Events %q, want the reasons %q", texts, reasons)
	}
}

func (f *fixture) wantAtMostRequests(limit int) {
	f.t.Helper()
	if requests := f.cloud.Requests(); len(requests) > limit {
		f.t.Errorf("%d requests, want at most %d: %.100q", len(requests), limit, requests)
	}
	f.cloud.ResetRequests()
}
