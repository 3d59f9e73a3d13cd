package clone_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/clone"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

type cluster struct {
	t      *testing.T
	cloud  *fakecloud.Cloud
	client *fake.Clientset
	guard  *clone.Guard
	// kubelets holds, for each Node that reports, how far its clock is off.
	kubelets map[string]time.Duration
	servers  map[string]string
	// failure, once set, answers every request to the API server.
	failure atomic.Pointer[error]
}

func newCluster(t *testing.T, cloud *fakecloud.Cloud, objects ...runtime.Object) *cluster {
	c := &cluster{
		t: t, cloud: cloud, client: fake.NewSimpleClientset(objects...),
		kubelets: map[string]time.Duration{}, servers: map[string]string{},
	}
	c.client.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		if failure := c.failure.Load(); failure != nil {
			return true, nil, *failure
		}
		return false, nil, nil
	})
	return c
}

// withCluster runs a test on a cluster of eight Nodes, node-0 being the oldest.
func withCluster(t *testing.T, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, fakecloud.New(fakecloud.Options{}))
		for i := range 8 {
			c.join(fmt.Sprint("node-", i))
			c.wait(10 * time.Second)
		}
		test(t, c)
	})
}

func (c *cluster) must(_ runtime.Object, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// join starts a kubelet on a new server. As a real one does, it takes over a Node of its name.
func (c *cluster) join(name string) {
	id, nodes := c.cloud.AddServer(fakecloud.ServerSpec{Name: name}).ID, c.client.CoreV1().Nodes()
	c.kubelets[name], c.servers[name] = 0, id
	if node, err := nodes.Get(c.t.Context(), name, metav1.GetOptions{}); err == nil {
		node.Status.NodeInfo.SystemUUID = id
		c.must(nodes.Update(c.t.Context(), node, metav1.UpdateOptions{}))
		return
	}
	c.must(nodes.Create(c.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Now()},
		Spec:       corev1.NodeSpec{ProviderID: "openstack:///" + id},
		Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{SystemUUID: strings.ToUpper(id)}},
	}, metav1.CreateOptions{}))
	c.must(c.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(c.t.Context(),
		&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
}

func (c *cluster) deleteNodes(names map[string]string) {
	for name := range names {
		delete(c.kubelets, name)
		c.must(nil, c.client.CoreV1().Nodes().Delete(c.t.Context(), name, metav1.DeleteOptions{}))
	}
}

// wait lets time pass, with the kubelets renewing their Leases.
func (c *cluster) wait(duration time.Duration) {
	for range duration / (10 * time.Second) {
		time.Sleep(10 * time.Second)
		for name, skew := range c.kubelets {
			c.must(nil, c.client.Tracker().Update(coordinationv1.SchemeGroupVersion.WithResource("leases"),
				&coordinationv1.Lease{
					ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: name},
					Spec:       coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: time.Now().Add(skew)}},
				}, corev1.NamespaceNodeLease))
		}
	}
	synctest.Wait()
}

func (c *cluster) start() {
	client, err := openstack.NewClient(c.cloud.Config(), openstack.Options{Transport: c.cloud})
	c.must(nil, err)
	ctx, cancel := context.WithCancel(klog.NewContext(c.t.Context(), logr.Discard()))
	c.t.Cleanup(cancel)
	c.guard = &clone.Guard{}
	c.guard.Start(ctx, clone.Options{
		Nodes: c.client.CoreV1(), Leases: c.client.CoordinationV1(), Namespace: "kube-system", Name: "record",
		Clouds: []*openstack.Client{client},
	})
}

// restore copies the cluster's objects, and lets the backup age.
func (c *cluster) restore(age time.Duration) *cluster {
	nodes, err := c.client.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
	c.must(nodes, err)
	leases, err := c.client.CoordinationV1().Leases("").List(c.t.Context(), metav1.ListOptions{})
	c.must(leases, err)
	c.wait(age)
	return newCluster(c.t, c.cloud, nodes, leases)
}

func (c *cluster) wantAllowed() {
	c.t.Helper()
	if err := c.guard.MayWrite(); err != nil {
		c.t.Fatalf("writes are refused: %v", err)
	}
}

func (c *cluster) wantRefused(text string) {
	c.t.Helper()
	if err := c.guard.MayWrite(); err == nil || !strings.Contains(err.Error(), text) {
		c.t.Fatalf("got %v, want a refusal with %q", err, text)
	}
}

func TestACloneWaitsUntilTheOriginalIsGone(t *testing.T) {
	for name, test := range map[string]struct {
		noRecord, deleteNodes bool
		kubelet               string
		age                   time.Duration
	}{
		"a new control plane":            {kubelet: "new", age: time.Hour},
		"the old Nodes deleted":          {kubelet: "new", age: time.Hour, deleteNodes: true},
		"a kubelet with a witness' name": {kubelet: "node-0", age: time.Hour},
		"a kubelet with another's name":  {kubelet: "node-7", age: time.Hour},
		"a backup with no record":        {kubelet: "new", age: time.Hour, noRecord: true},
		"a backup of ten seconds ago":    {kubelet: "new", age: 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, func(_ *testing.T, original *cluster) {
				if !test.noRecord {
					original.start()
					original.wait(2 * time.Minute)
				}
				copied := original.restore(test.age)
				copied.join(test.kubelet)
				if test.deleteNodes {
					copied.deleteNodes(original.servers)
				}
				copied.wait(10 * time.Second)
				copied.start()
				if test.age > time.Minute {
					copied.wantRefused("looks like a clone")
				}
				copied.wait(30 * time.Minute)
				copied.wantRefused("Server " + original.servers["node-0"] + " of Node node-0 is running")

				for _, id := range original.servers {
					copied.cloud.EditServer(id, func(s *fakecloud.Server) { s.Status = "SHUTOFF" })
				}
				copied.wait(20 * time.Second)
				copied.wantAllowed()
			})
		})
	}
}

func TestARestoreThatTheOldNodesJoinCarriesOn(t *testing.T) {
	withCluster(t, func(_ *testing.T, original *cluster) {
		original.start()
		restored := original.restore(time.Hour)
		restored.start()
		restored.wantRefused("looks like a clone")
		restored.kubelets["node-6"] = 0
		restored.wait(30 * time.Second)
		restored.wantAllowed()
	})
}

func TestTheOriginalIsNeverStopped(t *testing.T) {
	for name, change := range map[string]func(*cluster){
		"every witness is cut off": func(c *cluster) {
			for i := range 6 {
				delete(c.kubelets, fmt.Sprint("node-", i))
			}
		},
		"all clocks are wrong": func(c *cluster) {
			for name := range c.kubelets {
				c.kubelets[name] = -time.Hour
			}
		},
		"every Node is replaced while its server lives": func(c *cluster) {
			old := c.servers
			c.servers = map[string]string{}
			c.join("new")
			c.wait(12 * time.Minute)
			c.deleteNodes(old)
		},
		"the API server fails": func(c *cluster) { c.failure.Store(new(errors.New("down"))) },
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, func(t *testing.T, c *cluster) {
				c.start()
				c.wantAllowed()
				change(c)
				for range 30 {
					c.wait(30 * time.Second)
					c.wantAllowed()
				}
				if sent := len(c.cloud.Requests()); sent > 0 {
					t.Errorf("%d requests to the cloud, want none", sent)
				}
			})
		})
	}
}

func TestAFailedReadIsNoProofThatTheOriginalIsGone(t *testing.T) {
	withCluster(t, func(_ *testing.T, original *cluster) {
		copied := original.restore(time.Hour)
		copied.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Service: fakecloud.Compute}, ProxyPage: true})
		copied.start()
		copied.wantRefused("may be running")
	})
}

func TestOnlyAMissingRightLetsWritesThroughUnchecked(t *testing.T) {
	withCluster(t, func(_ *testing.T, c *cluster) {
		c.failure.Store(new(errors.New("down")))
		c.start()
		c.wantRefused("checking that this cluster is not a clone")
		c.failure.Store(new(error(apierrors.NewForbidden(coordinationv1.Resource("leases"), "record", nil))))
		c.wait(20 * time.Second)
		c.wantAllowed()
	})
}
