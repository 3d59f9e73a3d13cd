// Package simulation drives the real controllers and CSI services against the fake cloud, in fake
// time, with random work and random faults, and checks the guarantees of docs/reliability.md.
package simulation

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/controller-manager/pkg/features"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	// One of the stock handlers compares clocks, which jump back with each run.
	utilruntime.ErrorHandlers = nil //nolint:reassign // It is how that package is configured.
	utilruntime.Must(features.SetupCurrentKubernetesSpecificFeatureGates(feature.DefaultMutableFeatureGate))
	// Runs make much garbage and keep little.
	debug.SetGCPercent(400)
	// The command line overrides these. A seed of 0 is a new one each time.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// outcome is what a run found. The log has every step, write and Event.
type outcome struct {
	violations, log []string
}

func (o outcome) report(s scenario) string {
	log := o.log[max(0, len(o.log)-150):]
	return fmt.Sprintf("%s\n\nSave as testdata/NAME.txt to replay:\n%s\n\n%s", strings.Join(o.violations, "\n"), s, strings.Join(log, "\n"))
}

func simulate(t *testing.T, s scenario) (result outcome) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, s)
		defer w.stop()
		for _, step := range s.steps {
			w.take(step)
		}
		w.settle()
		w.removeEverything()
		w.settle()
		result = w.journal.outcome()
	})
	return result
}

// attempts is how often a known failure is tried. The seed fixes the scenario, but neither the
// order of goroutines nor the product's jitter.
const attempts = 3

func TestSimulation(t *testing.T) {
	for _, provider := range []string{"amphora", "ovn"} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			// A scenario that failed once counts as failing, so that shrinking is repeatable.
			failures := map[string]outcome{}
			generator := scenarios(provider)
			rapid.Check(t, func(rt *rapid.T) {
				s := generator.Draw(rt, "scenario")
				result := failures[s.String()]
				for try := 0; len(result.violations) == 0 && (try == 0 || len(failures) > 0 && try < attempts); try++ {
					result = simulate(t, s)
				}
				if len(result.violations) > 0 {
					failures[s.String()] = result
					rt.Log(result.report(s))
					rt.Fatal("a guarantee was broken")
				}
			})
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
			if result := simulate(t, s); len(result.violations) > 0 {
				t.Fatal(result.report(s))
			}
		})
	}
}
