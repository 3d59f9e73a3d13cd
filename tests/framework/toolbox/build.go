package toolbox

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
)

// Our own programs.
const (
	ControllerManager = "openstack-cloud-controller-manager"
	CinderPlugin      = "cinder-csi-plugin"
	KubectlPlugin     = "kubectl-openstack"
)

// built has the path of each program that this process has built. Asking go again would take a second each time.
var built = struct {
	sync.Mutex
	paths map[string]string
}{paths: map[string]string{}}

// Build returns the path of one of our programs, as the checkout was when it was first asked for. A caller built
// with the race detector gets a program built with it. If MOORLINE_BIN names a folder, the
// program is taken from there as it is.
func Build(ctx context.Context, name string) (string, error) {
	if dir := os.Getenv("MOORLINE_BIN"); dir != "" {
		return exec.LookPath(filepath.Join(dir, name))
	}
	built.Lock()
	defer built.Unlock()
	if built.paths[name] == "" {
		path, err := build(ctx, name)
		if err != nil {
			return "", err
		}
		built.paths[name] = path
	}
	return built.paths[name], nil
}

func build(ctx context.Context, name string) (string, error) {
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
