package bench

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// The benchmarks in this file run on the fake or on a real cloud.

func BenchmarkNodes(b *testing.B) {
	const period = time.Minute
	r := newRun(b, fakecloud.Options{})
	r.AddNodes(40)

	var manager *framework.Program
	r.requestBudget("requests to start and initialise 40 Nodes", r.during(func() {
		start := time.Now()
		manager = r.StartManager(framework.Launch{Args: []string{"--node-status-update-frequency=" + period.String()}})
		r.AwaitNodes()
		report(b, "seconds to start and initialise 40 Nodes", time.Since(start).Seconds(), "")
		r.awaitQuiet(r.Proxy.Requests)
	}), 12)
	r.requestBudget("requests in two status periods", r.during(func() { time.Sleep(2 * period) }), 12)
	report(b, "peak memory, MiB", r.peakMiB(manager), "")
}

// BenchmarkServices follows ten Services with two ports, monitors and security groups over 20 Nodes.
func BenchmarkServices(b *testing.B) {
	r := newRun(b, fakecloud.Options{})
	r.AddNodes(20)
	launch := framework.Launch{Config: r.loadBalancerSection(withGroupsAndMonitors)}
	manager := r.StartManager(launch)
	r.AwaitNodes()
	// Nodes reach the load balancers in batches. Any that came late would be counted as joining.
	r.awaitQuiet(r.Proxy.Requests)
	step := func(what string, limit int, work func()) []cloudproxy.Request {
		start := time.Now()
		requests := r.during(func() { work(); r.awaitQuiet(r.Proxy.Writes) })
		if len(requests) == 0 {
			b.Fatalf("no %s", what)
		}
		r.requestBudget(what, requests, limit)
		report(b, "writes among them", float64(len(writesAmong(requests))),
			fmt.Sprintf("%.0f s", (time.Since(start)-quietPeriod).Seconds()))
		return requests
	}

	step("requests to create them", 300, func() { r.createServices("web", 10, 2); r.awaitAddresses() })
	manager.Stop()
	restart := step("requests for a restart", 15, func() { r.StartManager(launch) })
	r.requestBudget("writes for a restart", writesAmong(restart), 0)
	servers := r.CreateServers(1)
	step("requests as one Node joins", 130, func() { r.RegisterNodes(servers...); r.awaitPoolsOf(21) })
	step("requests to delete them", 170, func() {
		for _, service := range r.services() {
			r.must(r.Client.CoreV1().Services(r.Namespace).Delete(b.Context(), service.Name, metav1.DeleteOptions{}))
		}
		r.await("the Services are gone", func() error {
			if left := len(r.services()); left > 0 {
				return fmt.Errorf("%d are left", left)
			}
			return nil
		})
	})
}

// awaitPoolsOf asks once in a while, since a real cloud shares the machine.
func (r run) awaitPoolsOf(members int) {
	client := octavia.New(r.API)
	for _, service := range r.services() {
		r.await("the pools of "+service.Name+" have every Node", func() error {
			pools, err := client.Pools(r.b.Context(), service.Annotations[lbtest.ID])
			if slices.ContainsFunc(pools, func(p octavia.Pool) bool { return len(p.Members) != members }) {
				time.Sleep(3 * time.Second)
				return errors.New("one does not")
			}
			return err
		})
	}
}

func BenchmarkSlowBoot(b *testing.B) {
	r := newRun(b, fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerBuild: 30 * time.Second}})
	r.AddNodes(3)
	r.StartManager(framework.Launch{Config: r.loadBalancerSection("")})
	r.AwaitNodes()
	r.awaitQuiet(r.Proxy.Requests)
	if r.Fake == nil {
		r.slowDownTheLab("30")
	}

	start := time.Now()
	requests := r.during(func() {
		r.createServices("web", 10, 1)
		r.awaitAddresses()
	})
	took := time.Since(start)
	budget(b, "seconds until 10 Services have their addresses", took.Seconds(), 53)
	r.requestBudget("requests meanwhile", requests, 130)
	budget(b, "Warnings", float64(r.warnings()), 0)
}

// slowDownTheLab makes each amphora take that long to boot. Any other cloud takes its own time.
func (r run) slowDownTheLab(seconds string) {
	r.b.Helper()
	dir := os.Getenv("LAB_DIR")
	if dir == "" {
		r.b.Log("LAB_DIR is not set, so load balancers boot at the cloud's own pace")
		return
	}
	path := filepath.Join(dir, "amphora-boot-seconds")
	before, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		r.must(err)
	}
	const readableByTheLab = 0o644
	r.must(os.WriteFile(path, []byte(seconds), readableByTheLab))
	r.b.Cleanup(func() { r.must(os.WriteFile(path, before, readableByTheLab)) })
}
