// Package simulation drives the real controllers and CSI services against the fake cloud, in fake
// time, with random work and random faults, and checks the guarantees of docs/reliability.md.
package simulation

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/controller-manager/pkg/features"
	"k8s.io/klog/v2"
)

//nolint:gochecknoglobals // They are flags.
var (
	runs        = flag.Uint64("runs", 60, "how many scenarios TestSimulation runs")
	firstSeed   = flag.Uint64("seed", 1, "the seed of the first scenario; each further one has the next")
	maxSteps    = flag.Int("steps", 20, "the most steps in a scenario; the fewest is a quarter of that")
	maxFailures = flag.Uint64("failures", 3, "how many failures end TestSimulation early")
	until       = flag.String("until", "", "end TestSimulation once this guarantee is broken, and shrink nothing")
	shrinks     = flag.Bool("shrink", true, "look for the fewest steps that show each failure")
	only        = flag.String("only", "", "skip the scenarios that have none of these steps, separated by commas")
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	// One of the stock handlers compares clocks, which jump back with each run.
	utilruntime.ErrorHandlers = nil //nolint:reassign // It is how that package is configured.
	utilruntime.Must(features.SetupCurrentKubernetesSpecificFeatureGates(feature.DefaultMutableFeatureGate))
	// Runs make much garbage and keep little.
	debug.SetGCPercent(400)
	os.Exit(m.Run())
}

// outcome is what a run found. The log has every step, write and Warning.
type outcome struct {
	// broken is empty if every guarantee held.
	broken    guarantee
	violation string
	log       []string
	// taken counts the steps up to the violation.
	taken int
}

func (o outcome) report(s scenario) string {
	log := o.log[max(0, len(o.log)-150):]
	return fmt.Sprintf("%s\n\nSave as testdata/NAME.txt to replay:\n%s\n\n%s", o.violation, s, strings.Join(log, "\n"))
}

func simulate(t *testing.T, s scenario) (result outcome) {
	synctest.Test(t, func(*testing.T) {
		w := newWorld(s)
		defer w.stop()
		taken := 0
		for ; taken < len(s.steps) && !w.journal.failed(); taken++ {
			w.take(s.steps[taken])
		}
		w.settle()
		w.removeEverything()
		w.settle()
		result = w.journal.outcome()
		result.taken = taken
	})
	return result
}

func TestSimulation(t *testing.T) {
	var taken, finished, failed atomic.Uint64
	t.Cleanup(func() { t.Logf("%d of %d runs broke a guarantee", failed.Load(), finished.Load()) })
	for worker := range runtime.GOMAXPROCS(0) {
		t.Run(fmt.Sprint("worker-", worker), func(t *testing.T) {
			t.Parallel()
			for run := taken.Add(1); run <= *runs && failed.Load() < *maxFailures; run = taken.Add(1) {
				seed := *firstSeed + run - 1
				s := scenarioFor(seed, *maxSteps)
				if *only != "" && !s.includes(strings.Split(*only, ",")...) {
					continue
				}
				result := simulate(t, s)
				finished.Add(1)
				switch {
				case result.broken == "":
				case *until != "":
					// A mutation may break other guarantees too.
					if result.broken == guarantee(*until) {
						failed.Add(*maxFailures)
						t.Errorf("%s (-seed=%d)", result.violation, seed)
					}
				default:
					failed.Add(1)
					if s.steps = s.steps[:result.taken]; *shrinks {
						s, result = shrink(t, s, result)
					}
					t.Errorf("-seed=%d -steps=%d -runs=1: %s", seed, *maxSteps, result.report(s))
				}
			}
		})
	}
}

// TestSavedScenarios replays the shrunk cases that once showed a fault in the product.
func TestSavedScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s, err := parseScenario(string(text))
			if err != nil {
				t.Fatal(err)
			}
			if result := simulate(t, s); result.broken != "" {
				t.Fatal(result.report(s))
			}
		})
	}
}
