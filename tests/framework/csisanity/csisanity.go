// Package csisanity runs the CSI conformance suite as part of a Go test.
package csisanity

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
)

// Run runs the specs that match focus, a regular expression. It fails if the suite skips one for
// any reason but a feature that the driver does not advertise. Ginkgo allows one run in a process.
func Run(t *testing.T, settings sanity.TestConfig, focus string) {
	t.Helper()
	dir := t.TempDir()
	settings.TargetPath, settings.StagingPath = filepath.Join(dir, "target"), filepath.Join(dir, "staging")
	defer sanity.GinkgoTest(&settings).Finalize()

	ginkgo.ReportAfterSuite("skips", func(report ginkgo.Report) {
		specs := report.SpecReports.WithLeafNodeType(types.NodeTypeIt)
		for _, spec := range specs.WithState(types.SpecStateSkipped) {
			// One with no reason is out of focus.
			if reason := spec.Failure.Message; reason != "" && !unadvertised(reason) &&
				(settings.TestNodeVolumeAttachLimit || !strings.Contains(reason, "attachlimit")) {
				t.Errorf("%s was skipped: %s", spec.FullText(), reason)
			}
		}
		passed := specs.CountWithState(types.SpecStatePassed)
		if t.Logf("%d specs passed", passed); passed == 0 {
			t.Error("no spec ran")
		}
	})
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.RandomSeed, suite.FocusStrings = 1, []string{focus}
	reporter.NoColor, reporter.Succinct = true, true
	gomega.RegisterFailHandler(ginkgo.Fail)
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)
}

func unadvertised(reason string) bool {
	features := []string{
		"GetCapacity", "ControllerPublishVolume.readonly", "SNAPSHOT_ACCESSIBILITY_CONSTRAINTS", "GroupController",
		"NodeGetStorageHealth",
	}
	return slices.ContainsFunc(features, func(feature string) bool { return strings.HasPrefix(reason, feature) })
}
