package bench

import (
	"fmt"
	"net/http"
	goruntime "runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/cli"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// The benchmarks in this file run the Service controller in this process and in fake time, on a
// cloud that takes 20 ms for a request, 60 s for a boot and 3 s for a write to Octavia.

const (
	ownGroups = "manage-security-groups = true\n"
	nodeGroup = "manage-node-security-group = true\nnode-security-group = " + fakecloud.DefaultGroupID + "\n"
)

// cost is one measurement.
type cost struct {
	*lbtest.Cluster
	meter *meter
	b     *testing.B
	t     *testing.T
}

// measureCost goes through testing.RunTests because testing/synctest needs a *testing.T.
func measureCost(b *testing.B, settings string, s size, measure func(c cost)) {
	b.Helper()
	passed := testing.RunTests(func(string, string) (bool, error) { return true, nil }, []testing.InternalTest{{
		Name: b.Name(),
		F: func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := fakecloud.New(fakecloud.Options{
					Latency: latency, PrivateCIDR: "10.0.0.0/16",
					Delays: fakecloud.Delays{LoadBalancerBuild: time.Minute, LoadBalancerChange: 3 * time.Second},
				})
				c := cost{lbtest.NewCluster(t, cloud, lbtest.NewUID(), settings), &meter{cloud: cloud}, b, t}
				c.Transport = c.meter
				for i := range s.nodes {
					c.AddNode(fmt.Sprint("node-", i))
				}
				for i := range s.services {
					c.Create(c.NewService(fmt.Sprint("web-", i), 80))
				}
				c.Start()
				c.awaitPools(s.services)
				measure(c)
			})
		},
	}})
	if !passed {
		b.Fail()
	}
}

// awaitPools waits until that many pools hold every Node, and the controller has stopped writing.
func (c cost) awaitPools(pools int) {
	c.t.Helper()
	for writes := -1; writes != len(c.Cloud.Writes()); c.Wait(90 * time.Second) {
		writes = len(c.Cloud.Writes())
	}
	wantFullPools(c.t, c.Cluster, pools)
}

// withoutDriftChecks restarts the controller so that only the work itself is counted.
func (c cost) withoutDriftChecks() {
	c.Policy.DriftInterval = 0
	c.Start()
	c.Wait(10 * time.Minute)
}

func (c cost) requests(what string, limit int, work func()) {
	c.Cloud.ResetRequests()
	work()
	var requests []cloudproxy.Request
	for _, request := range c.Cloud.Requests() {
		requests = append(requests, cloudproxy.Request{Method: request.Method, Path: request.Path})
	}
	budget(c.b, what, float64(len(requests)), float64(limit))
	printBreakdown(requests)
}

func BenchmarkCostOfANewService(b *testing.B) {
	measureCost(b, "", size{3, 1}, func(c cost) {
		c.withoutDriftChecks()
		c.requests("requests for the first after a restart", 20, func() { c.Serve(c.NewService("first", 80)) })
		c.requests("requests with slow Octavia", 20, func() { c.Serve(c.NewService("slow", 80)) })
		c.Cloud.Configure(func(o *fakecloud.Options) { o.Delays = fakecloud.Delays{} })
		c.requests("requests with instant Octavia", 11, func() { c.Serve(c.NewService("instant", 80)) })
	})
}

func BenchmarkCostOfANewNode(b *testing.B) {
	b.Run("200-services", func(b *testing.B) {
		measureCost(b, "", size{3, 200}, func(c cost) {
			c.withoutDriftChecks()
			c.requests("requests", 700, func() { c.AddNode("joining"); c.awaitPools(200) })
		})
	})
	b.Run("50-ports", func(b *testing.B) {
		measureCost(b, ownGroups, size{3, 0}, func(c cost) {
			wide := c.NewService("wide")
			for port := range int32(50) {
				wide.Spec.Ports = append(wide.Spec.Ports, c.NewPort(1000+port))
			}
			c.Create(wide)
			c.awaitPools(50)
			c.withoutDriftChecks()
			c.requests("requests", 300, func() { c.AddNode("joining"); c.awaitPools(50) })
		})
	})
}

// BenchmarkCostOfReplacingPods rolls 100 pods in a minute. Their changes are collected for five
// seconds, which allows 12 writes in that minute and one more for the last of them. The last pods go without
// a grace period, so they drain, and that ends in one further write.
func BenchmarkCostOfReplacingPods(b *testing.B) {
	const pods, grace = 100, 25
	measureCost(b, ownGroups, size{10, 0}, func(c cost) {
		name := func(i int) string { return fmt.Sprint("pod-", i) }
		add := func(i int) { c.AddPod(name(i), "web", fmt.Sprint("node-", i%10), 8080) }
		c.Create(c.NewPodService("web", "web", 80))
		for i := range pods {
			add(i)
		}
		c.Settle()
		c.withoutDriftChecks()
		c.Cloud.ResetRequests()
		for i := range pods {
			add(pods + i)
			if c.TerminatePod(name(i)); i >= grace {
				c.RemovePod(name(i - grace))
			}
			c.Wait(time.Minute / pods)
		}
		for i := pods - grace; i < pods; i++ {
			c.RemovePod(name(i))
		}
		c.Settle()
		budget(b, "writes as 100 pods are replaced in a minute", float64(len(c.Cloud.Writes())), 14)
		report(b, "requests", float64(len(c.Cloud.Requests())), "")
		reached := c.Reached(lbtest.Client(), c.Address("web"), 80)
		if len(reached) != pods || slices.Contains(reached, name(pods-1)) {
			b.Errorf("clients reach %d pods, want the %d new ones", len(reached), pods)
		}
	})
}

func BenchmarkCostAtScale(b *testing.B) {
	large := size{1000, 200}
	restart := func(c cost) {
		c.Wait(5 * time.Minute)
		c.requests("requests for a restart", 80, func() { c.Start(); c.Wait(55 * time.Second) })
		budget(c.b, "writes among them", float64(len(c.Cloud.Writes())), 0)
	}
	b.Run("own-groups", func(b *testing.B) {
		measureCost(b, ownGroups, large, func(c cost) {
			restart(c)
			c.withoutDriftChecks()
			read, cpu := c.meter.bytes.Load(), c.meter.controllerCPU()
			c.AddNode("joining")
			c.awaitPools(large.services)
			budget(b, "MB read as one Node joins", float64(c.meter.bytes.Load()-read)/1e6, 150)
			budget(b, "CPU seconds for it", (c.meter.controllerCPU() - cpu).Seconds(), 10)
		})
	})
	b.Run("node-group", func(b *testing.B) { measureCost(b, nodeGroup, large, restart) })
}

// meter counts the bytes that the cloud sends, and the CPU time that it takes in this process.
type meter struct {
	cloud           *fakecloud.Cloud
	bytes, cloudCPU atomic.Int64
}

func (m *meter) RoundTrip(request *http.Request) (*http.Response, error) {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	before := cpuTime(unix.CLOCK_THREAD_CPUTIME_ID)
	reply, err := m.cloud.RoundTrip(request)
	if m.cloudCPU.Add(cpuTime(unix.CLOCK_THREAD_CPUTIME_ID) - before); err == nil {
		m.bytes.Add(reply.ContentLength)
	}
	return reply, err
}

// controllerCPU errs high, since it includes collecting the fake cloud's garbage.
func (m *meter) controllerCPU() time.Duration {
	return time.Duration(cpuTime(unix.CLOCK_PROCESS_CPUTIME_ID) - m.cloudCPU.Load())
}

func cpuTime(clock int32) (nanoseconds int64) {
	var now unix.Timespec
	_ = unix.ClockGettime(clock, &now) // Both clocks always exist.
	return now.Nano()
}

func BenchmarkCostOfPausedServices(b *testing.B) {
	measureCost(b, ownGroups, size{3, 50}, func(c cost) {
		// Drift checks have jitter, so the figures are for half an hour.
		idle := func() (requests, kilobytes float64) {
			c.Wait(30 * time.Minute)
			c.Cloud.ResetRequests()
			read := c.meter.bytes.Load()
			c.Wait(30 * time.Minute)
			return float64(len(c.Cloud.Requests())) / 30, float64(c.meter.bytes.Load()-read) / 30e3
		}
		requests, kilobytes := idle()
		for _, name := range []string{"web-0", "web-1"} {
			c.Annotate(name, "moorline.io/paused", "true")
			c.Edit(name, func(s *corev1.Service) { s.Spec.Ports[0].Port++ })
		}
		pausedRequests, pausedKilobytes := idle()
		const jitter = 1.1
		report(b, "requests in an idle minute, with none paused", requests, fmt.Sprintf("%.0f kB", kilobytes))
		budget(b, "requests with two paused and edited", pausedRequests, requests*jitter)
		budget(b, "kB with two paused and edited", pausedKilobytes, kilobytes*jitter)
	})
}

func BenchmarkCostOfOthersGroups(b *testing.B) {
	measureCost(b, "", size{3, 0}, func(c cost) {
		for i := range 1400 {
			id := c.Cloud.AddSecurityGroup(fmt.Sprint("theirs-", i)).ID
			c.Cloud.Edit(func(state *fakecloud.State) {
				group := state.SecurityGroups.Get(id)
				group.Rules = slices.Repeat(group.Rules[:1], 100)
			})
		}
		c.Start()
		c.Cloud.ResetRequests()
		c.Serve(c.NewService("web", 80))
		c.Start()
		c.Settle()
		c.Delete("web")
		c.Settle()
		whole := c.Cloud.Count(fakecloud.Match{Path: "^security-group", When: func(r fakecloud.Request) bool {
			return !r.Query.Has("name") && !r.Query.Has("id") && !r.Query.Has("tags") &&
				!r.Query.Has("description")
		}})
		budget(b, "lists of the project's 1,400 security groups", float64(whole), 0)
	})
}

// BenchmarkPlugin runs kubectl openstack in this process.
func BenchmarkPlugin(b *testing.B) {
	measureCost(b, ownGroups, size{20, 200}, func(c cost) {
		c.Stop()
		add := func(object runtime.Object) { c.Must(c.Kube.Tracker().Add(object)) }
		add(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: installation.DefaultSecret},
			Data:       map[string][]byte{"cloud.conf": []byte(c.Cloud.CloudConf() + "[LoadBalancer]\n" + ownGroups)},
		})
		for i := range 10000 {
			name, id := fmt.Sprint("data-", i), c.Cloud.AddVolume(fakecloud.VolumeSpec{}).ID
			pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
			pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: contract.DriverName, VolumeHandle: id}
			add(pv)
			add(&corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
				Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name},
			})
		}
		kube := &installation.Kube{Interface: c.Kube, Dynamic: dynamicfake.NewSimpleDynamicClientWithCustomListKinds(
			runtime.NewScheme(), map[schema.GroupVersionResource]string{v1alpha1.Resource(): "InstanceGroupList"})}
		for _, line := range []string{"status pvc", "status service", "plan"} {
			c.requests("requests for "+line, 50, func() {
				var output strings.Builder
				env := cli.Environment{Out: &output, Err: &output, Kube: kube, Transport: c.Cloud}
				if code := cli.Run(c.t.Context(), strings.Fields("kubectl-openstack "+line), env); code != 0 {
					b.Errorf("%s ends with %d: %.500s", line, code, &output)
				}
			})
		}
	})
}
