//go:build cluster

package cluster_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2/types"
	"golang.org/x/sync/errgroup"

	"github.com/moorline/moorline/tests/framework/cluster"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

// emulatedTimeouts is added to the driver's manifest. The suite's own are too short for emulated Nodes.
const emulatedTimeouts = `
Timeouts: {PodStart: 15m, PodStartShort: 5m, PodDelete: 10m, ClaimProvision: 10m, DataSourceProvision: 10m,
  ClaimBound: 10m, PVDelete: 10m, SnapshotCreate: 10m, SnapshotDelete: 10m}
`

// storageSuite runs parts of Kubernetes' External Storage suite, and counts their outcomes.
type storageSuite struct {
	// dir holds the suite's settings, and a log and a report of each part.
	dir, program string

	mu       sync.Mutex
	outcomes map[string]int
}

// TestExternalStorageSuite runs each line of STORAGE_FOCUS, or else of external-storage-focus.txt, as a subtest.
func TestExternalStorageSuite(t *testing.T) {
	c := cluster.New(t)
	chosen, err := os.ReadFile("external-storage-focus.txt")
	c.Check(err)
	parallel, err := strconv.ParseUint(cmp.Or(os.Getenv("STORAGE_PARALLEL"), "2"), 10, 8)
	if err != nil || parallel == 0 {
		t.Fatalf("STORAGE_PARALLEL is %q, want a number from 1 to 255", os.Getenv("STORAGE_PARALLEL"))
	}
	suite := prepareStorageSuite(t, c)

	// Subtests that call t.Parallel start in any order, and the most telling ones should come first.
	var running errgroup.Group
	running.SetLimit(int(parallel))
	for i, line := range strings.Split(cmp.Or(os.Getenv("STORAGE_FOCUS"), string(chosen)), "\n") {
		if focus := strings.TrimSpace(line); focus != "" && !strings.HasPrefix(focus, "#") {
			running.Go(func() error {
				name := fmt.Sprintf("line-%02d", i+1)
				t.Run(name, func(t *testing.T) { suite.run(t, name, focus) })
				return nil
			})
		}
	}
	c.Check(running.Wait())
	t.Logf("outcomes: %v; the logs are in %s", suite.outcomes, suite.dir)
	if suite.outcomes[types.SpecStatePassed.String()] == 0 {
		t.Error("no test of the suite passed")
	}
}

func prepareStorageSuite(t *testing.T, c *cluster.Cluster) *storageSuite {
	t.Helper()
	t.Log("building the suite; the first time this takes minutes")
	_, err := toolbox.Output(exec.CommandContext(t.Context(), "../framework/cluster/cluster", "suite"))
	c.Check(err)
	dir, err := os.MkdirTemp(filepath.Join(c.Dir, "log"), "storage-suite-")
	c.Check(err)
	manifest, err := os.ReadFile(cmp.Or(os.Getenv("STORAGE_DRIVER"), "external-storage.yaml"))
	c.Check(err)
	resizer, err := os.Lstat(filepath.Join(c.Dir, "bin", "csi-resizer"))
	c.Check(err)
	// The real one is a link into CLUSTER_SIDECARS.
	if resizer.Mode().IsRegular() {
		t.Log("the resizer is a stand-in, so the tests of VolumeAttributesClasses are skipped")
		manifest = regexp.MustCompile(`(?m)^VolumeAttributesClass:.*\n( .*\n)*`).ReplaceAll(manifest, nil)
	}
	c.Check(os.WriteFile(filepath.Join(dir, "driver.yaml"), append(manifest, emulatedTimeouts...), 0o600))
	c.Check(os.WriteFile(filepath.Join(dir, "registries.yaml"),
		[]byte("promoterE2eRegistry: "+os.Getenv("REGISTRY")+"/suite\n"), 0o600))
	return &storageSuite{dir: dir, program: filepath.Join(c.Dir, "bin", "storagesuite"), outcomes: map[string]int{}}
}

func (s *storageSuite) run(t *testing.T, name, focus string) {
	t.Helper()
	logPath, reportPath := filepath.Join(s.dir, name+".log"), filepath.Join(s.dir, name+".json")
	log, err := os.Create(logPath)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), s.program, "--storage.testdriver="+filepath.Join(s.dir, "driver.yaml"),
		"--repo-root=../..", "--ginkgo.focus="+focus, `--ginkgo.skip=\[Disruptive\]`, "--ginkgo.timeout=6h",
		"--ginkgo.json-report="+reportPath, "--ginkgo.v", "--ginkgo.no-color", "--ginkgo.silence-skips")
	cmd.Env = append(os.Environ(), "KUBE_TEST_REPO_LIST="+filepath.Join(s.dir, "registries.yaml"))
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); err != nil {
		t.Errorf("%v: see %s", err, logPath)
	}
	specs, err := focusedSpecs(reportPath)
	if err != nil {
		t.Fatalf("%s: %v", focus, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, spec := range specs {
		s.outcomes[spec.State.String()]++
		t.Logf("%s after %s: %s %s", spec.State, spec.RunTime.Round(time.Second), spec.FullText(), spec.Failure.Message)
	}
}

// focusedSpecs reads a report. Ginkgo lists a test outside the focus as skipped, with no reason.
func focusedSpecs(path string) (specs []types.SpecReport, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var reports []types.Report
	if err := json.Unmarshal(text, &reports); err != nil {
		return nil, err
	}
	for _, report := range reports {
		for _, spec := range report.SpecReports.WithLeafNodeType(types.NodeTypeIt) {
			if spec.State != types.SpecStateSkipped || spec.Failure.Message != "" {
				specs = append(specs, spec)
			}
		}
	}
	if len(specs) == 0 {
		return nil, errors.New("the suite has no such test")
	}
	return specs, nil
}
