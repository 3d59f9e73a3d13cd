package bench

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/fakecloud"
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

func BenchmarkRestart(b *testing.B) {
	r := newRun(b, fakecloud.Options{})
	r.AddNodes(20)
	launch := framework.Launch{Config: r.loadBalancerSection(withGroupsAndMonitors)}
	manager := r.StartManager(launch)
	r.AwaitNodes()
	r.build(10, 2)
	manager.Stop()

	restart := r.during(func() {
		r.StartManager(launch)
		r.awaitQuiet(r.Proxy.Requests)
	})
	if len(restart) == 0 {
		b.Fatal("the restarted controller never called the cloud")
	}
	r.requestBudget("requests for a restart", restart, 40)
	r.requestBudget("writes among them", writesAmong(restart), 0)
}

func BenchmarkSlowBoot(b *testing.B) {
	r := newRun(b, fakecloud.Options{Delays: fakecloud.Delays{LoadBalancerBuild: 30 * time.Second}})
	r.AddNodes(3)
	r.StartManager(framework.Launch{Config: r.loadBalancerSection("")})
	r.AwaitNodes()
	if r.Fake == nil {
		r.slowDownTheLab("30")
	}

	start := time.Now()
	requests := r.during(func() {
		r.createServices("web", 10, 1)
		r.awaitAddresses()
	})
	took := time.Since(start)
	budget(b, "seconds until 10 Services have their addresses", took.Seconds(), 70)
	r.reportRequests("requests meanwhile", requests, took)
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
