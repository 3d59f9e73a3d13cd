package simulation

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/workqueue"
)

// reconciles counts the reconciles of the Service controller, by its queue's own metric.
func reconciles(t *testing.T) (count uint64) {
	families, err := legacyregistry.DefaultGatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == "workqueue_work_duration_seconds" && metric.GetLabel()[0].GetValue() == "service" {
				count += metric.GetHistogram().GetSampleCount()
			}
		}
	}
	return count
}

// churn replaces every Service by one of the same name, edits it, and moves a volume and replaces it.
func (w *world) churn(round int) {
	for slot := range sharerSlot {
		w.take(step{action: "service", target: slot})
	}
	w.take(step{action: "claim", pause: time.Minute})
	for slot := range sharerSlot {
		w.take(step{action: "service", target: slot, variant: []int{1, 8, 14, 4}[(slot+round)%4]})
	}
	w.take(step{action: "refuse", target: round % 4, pause: 30 * time.Second})
	w.removeEverything()
	time.Sleep(30 * time.Second)
}

// footprint measures the process once the test has dropped its own records.
func (w *world) footprint() (goroutines int, heap uint64) {
	w.settle()
	synctest.Wait()
	w.locked(func() {
		w.processes["manager"].forgetCalls()
		w.served = map[string]bool{}
	})
	w.cloud.Forget()
	w.journal.forget()
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return runtime.NumGoroutine(), memory.HeapAlloc
}

// TestNoGrowth must not run beside another test, since it measures the whole process.
func TestNoGrowth(t *testing.T) {
	const (
		warmUp, measured = 500, 10000
		// allowance is noise: a leak of 30 bytes in each reconcile exceeds it.
		allowance = 256 << 10
	)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(scenario{provider: "amphora", groups: "service", quirks: quirkMonitors})
		defer w.stop()
		run := func(count uint64) {
			for round, start := 0, reconciles(t); reconciles(t)-start < count; round++ {
				if w.churn(round); w.journal.failed() ||
					uint64(round) > count { //nolint:gosec // It counts up from zero.
					t.Fatal(w.journal.outcome().report(w.scenario))
				}
			}
		}
		run(warmUp)
		goroutinesBefore, heapBefore := w.footprint()
		run(measured)
		goroutines, heap := w.footprint()
		t.Logf("goroutines: %d, then %d; heap: %d KiB, then %d KiB",
			goroutinesBefore, goroutines, heapBefore>>10, heap>>10)
		if goroutines > goroutinesBefore || heap > heapBefore+allowance || w.journal.failed() {
			t.Errorf("the process grew, or a guarantee was broken: %v", w.journal.outcome().violation)
		}
	})
}
