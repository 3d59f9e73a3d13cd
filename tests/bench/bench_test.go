package bench

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

const (
	latency = 20 * time.Millisecond
	// quietPeriod with no request, or no write, marks the end of a piece of work. It is longer
	// than any poll interval and shorter than any periodic check.
	quietPeriod = 15 * time.Second
	// patience lets a slow controller finish, so that its figures can be reported.
	patience = 20 * time.Minute

	withGroupsAndMonitors = "manage-security-groups = true\ncreate-monitor = true\n"
)

// run is one benchmark's cluster and cloud.
type run struct {
	*framework.Framework
	b *testing.B
}

// newRun uses the real cloud if asked to, and else a fake with the options.
func newRun(b *testing.B, options fakecloud.Options) run {
	b.Helper()
	var cloud *framework.Cloud
	if framework.RealCloudAsked() {
		cloud = framework.NewRealCloud(b)
	} else {
		options.Latency = latency
		cloud = framework.NewFakeCloud(b, options)
	}
	r := run{framework.New(b, framework.NewCluster(b, framework.Manifests), cloud), b}
	r.Binary(toolbox.ControllerManager) // It is built now, not while a clock runs.
	return r
}

func (r run) must(err error) {
	r.b.Helper()
	if err != nil {
		r.b.Fatal(err)
	}
}

// report prints a figure at once: the testing package withholds those of a benchmark that fails.
func report(b *testing.B, what string, measured float64, note string) {
	fmt.Printf("%-24s %-50s %9.5g  %s\n",
		b.Name(), what, measured, note) //nolint:forbidigo // It is the benchmark's result.
}

func budget(b *testing.B, what string, measured, limit float64) {
	b.Helper()
	report(b, what, measured, fmt.Sprintf("budget %.5g", limit))
	if measured > limit {
		b.Errorf("%s: %.5g is over the budget of %g", what, measured, limit)
	}
}

func (r run) requestBudget(what string, requests []cloudproxy.Request, limit int) {
	r.b.Helper()
	budget(r.b, what, float64(len(requests)), float64(limit))
	printBreakdown(requests)
}

func (r run) reportRequests(what string, requests []cloudproxy.Request, took time.Duration) {
	report(r.b, what, float64(len(requests)),
		fmt.Sprintf("%d writes, %.0f s", len(writesAmong(requests)), took.Seconds()))
	printBreakdown(requests)
}

var anyID = regexp.MustCompile(`[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}`)

func printBreakdown(requests []cloudproxy.Request) {
	counts := map[string]int{}
	for _, request := range requests {
		counts[request.Method+" "+anyID.ReplaceAllString(request.Path, "*")]++
	}
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		fmt.Printf("%32d %s\n", counts[kind], kind) //nolint:forbidigo // It is the benchmark's result.
	}
}

func writesAmong(requests []cloudproxy.Request) []cloudproxy.Request {
	return slices.DeleteFunc(slices.Clone(requests), func(r cloudproxy.Request) bool { return !r.IsWrite() })
}

// during returns the requests that work caused.
func (r run) during(work func()) []cloudproxy.Request {
	before := len(r.Proxy.Requests())
	work()
	return r.Proxy.Requests()[before:]
}

func (r run) await(what string, condition func() error) {
	r.b.Helper()
	ctx, cancel := context.WithTimeout(r.b.Context(), patience)
	defer cancel()
	if err := controlplane.Poll(ctx, condition); err != nil {
		r.b.Fatalf("waiting until %s: %v", what, err)
	}
}

// awaitQuiet waits for a quietPeriod in which log, Proxy.Requests or Proxy.Writes, does not grow.
func (r run) awaitQuiet(log func() []cloudproxy.Request) {
	r.b.Helper()
	count, since := len(log()), time.Now()
	r.await("the controller rests", func() error {
		if now := len(log()); now != count {
			count, since = now, time.Now()
		}
		if time.Since(since) < quietPeriod {
			return fmt.Errorf("it is at request %d", count)
		}
		return nil
	})
}

// build creates Services and waits until the controller has finished with them.
func (r run) build(count int, ports int32) {
	start := time.Now()
	requests := r.during(func() {
		r.createServices("web", count, ports)
		r.awaitAddresses()
		r.awaitQuiet(r.Proxy.Writes)
	})
	r.reportRequests(fmt.Sprintf("requests to build %d Services", count), requests, time.Since(start)-quietPeriod)
}

// loadBalancerSection names the networks, so that no controller has to guess them.
func (r run) loadBalancerSection(more string) string {
	return fmt.Sprintf("[LoadBalancer]\nsubnet-id = %s\nfloating-network-id = %s\n%s",
		r.Seed.SubnetV4.ID, r.Seed.ExternalNetwork.ID, more)
}

func newService(name string, ports int32) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
	}
	for i := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("port-", i), Port: 80 + i})
	}
	return service
}

func (r run) createServices(prefix string, count int, ports int32) {
	r.b.Helper()
	for i := range count {
		_, err := r.Client.CoreV1().Services(r.Namespace).Create(r.b.Context(),
			newService(fmt.Sprint(prefix, "-", i), ports), metav1.CreateOptions{})
		r.must(err)
	}
}

func (r run) services() []corev1.Service {
	r.b.Helper()
	list, err := r.Client.CoreV1().Services(r.Namespace).List(r.b.Context(), metav1.ListOptions{})
	r.must(err)
	return list.Items
}

func (r run) awaitAddresses() {
	r.b.Helper()
	r.await("every Service has its address", func() error {
		for _, service := range r.services() {
			if len(service.Status.LoadBalancer.Ingress) == 0 {
				return fmt.Errorf("%s has none", service.Name)
			}
		}
		return nil
	})
}

func (r run) warnings() int {
	r.b.Helper()
	list, err := r.Client.CoreV1().Events(r.Namespace).List(r.b.Context(),
		metav1.ListOptions{FieldSelector: "type=Warning"})
	r.must(err)
	list.Items = slices.DeleteFunc(list.Items, framework.IsAllocatorNoise)
	for _, event := range list.Items[:min(3, len(list.Items))] {
		r.b.Logf("Warning on %s: %s", event.InvolvedObject.Name, event.Message)
	}
	return len(list.Items)
}
