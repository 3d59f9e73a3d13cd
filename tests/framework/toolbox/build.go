package toolbox

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
)

// Our own programs.
const (
	ControllerManager = "openstack-cloud-controller-manager"
	CinderPlugin      = "cinder-csi-plugin"
	KubectlPlugin     = "kubectl-openstack"
)

// Build returns the path of one of our programs, up to date with the checkout. A caller built
// with the race detector gets a program built with it. If MOORLINE_BIN names a folder, the
// program is taken from there as it is.
func Build(ctx context.Context, name string) (string, error) {
	if dir := os.Getenv("MOORLINE_BIN"); dir != "" {
		return exec.LookPath(filepath.Join(dir, name))
	}
	root, err := Root(ctx)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, ".tools", "plain")
	args := []string{"-C", root, "build", "-ldflags=-s -w"}
	if raceDetectorOn() {
		dir = filepath.Join(root, ".tools", "race")
		args = append(args, "-race")
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}
	unlock, err := lock(dir)
	if err != nil {
		return "", err
	}
	defer unlock()

	// The path is the same in every run, so that go skips the link step when nothing changed.
	path := filepath.Join(dir, name)
	return path, runWithProgress("building "+name,
		exec.CommandContext(ctx, "go", append(args, "-o", path, "./cmd/"+name)...))
}

func raceDetectorOn() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
