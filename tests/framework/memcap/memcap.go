// Package memcap holds code under test to a cap on memory.
package memcap

import (
	"runtime"
	"testing"
)

// Run fails the test if work allocates more than limit bytes in total, which also bounds its peak.
// It counts the whole process, so the test must not be parallel.
func Run(t *testing.T, limit uint64, work func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	used := after.TotalAlloc - before.TotalAlloc
	if used > limit {
		t.Errorf("allocated %d KiB, and the cap is %d KiB", used>>10, limit>>10)
	} else {
		t.Logf("allocated %d KiB", used>>10)
	}
}
