// Package toolbox finds, fetches or builds the programs that the tests, the demo and the
// benchmarks run. What it fetches goes into the user's cache folder and serves every checkout.
package toolbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// The programs that Find knows.
const (
	Etcd                  = "etcd"
	KubeAPIServer         = "kube-apiserver"
	KubeControllerManager = "kube-controller-manager"
	Kubectl               = "kubectl"
	Helm                  = "helm"
	GolangciLint          = "golangci-lint"
	ControllerGen         = "controller-gen"
	Actionlint            = "actionlint"
	Promtool              = "promtool"
	Ruff                  = "ruff"
	CSIProvisioner        = "csi-provisioner"
	CSISnapshotter        = "csi-snapshotter"
	SnapshotController    = "snapshot-controller"
	CSIRegistrar          = "csi-node-driver-registrar"
	LivenessProbe         = "livenessprobe"
)

// ErrNoSource means that this machine has no way to fetch a program.
var ErrNoSource = errors.New("it is not on PATH and cannot be fetched here")

// cacheName changes with the versions in tests/framework/tools and sources.go.
const cacheName = "tools-1"

const progressInterval = 20 * time.Second

// Find returns the path of a third-party program. It looks in KUBEBUILDER_ASSETS and the
// cache, then installs it from conda-forge if micromamba is on PATH, else builds it. One that it
// cannot build may also be on PATH.
func Find(ctx context.Context, name string) (string, error) {
	from, known := sourceOf(name)
	if !known {
		return "", fmt.Errorf("%q is not a program that the tests use", name)
	}
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	if path, found := lookUp(cache, name); found {
		return path, nil
	}
	if path, err := exec.LookPath(name); err == nil && from.goPackage == "" {
		return path, nil
	}

	// The test binaries of several packages run at once.
	unlock, err := lock(cache)
	if err != nil {
		return "", err
	}
	defer unlock()
	if path, found := lookUp(cache, name); found {
		return path, nil
	}
	if err := from.install(ctx, cache, name); err != nil {
		return "", fmt.Errorf("fetching %s: %w", name, err)
	}
	if path, found := lookUp(cache, name); found {
		return path, nil
	}
	return "", fmt.Errorf("installing %s left no such program in %s", name, cache)
}

func cacheDir() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(base, "moorline", cacheName)
	return dir, os.MkdirAll(dir, 0o750)
}

func lookUp(cache, name string) (string, bool) {
	folders := []string{os.Getenv("KUBEBUILDER_ASSETS"), cache, filepath.Join(cache, condaFolder, "bin")}
	for _, folder := range slices.DeleteFunc(folders, func(f string) bool { return f == "" }) {
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return path, true
		}
	}
	return "", false
}

func lock(dir string) (unlock func(), err error) {
	file, err := os.OpenFile(filepath.Join(dir, ".lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}

// Root returns the top folder of the checkout.
func Root(ctx context.Context) (string, error) {
	goMod, err := Output(exec.CommandContext(ctx, "go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	if filepath.Base(goMod) != "go.mod" {
		return "", errors.New("the working directory is outside the Moorline checkout")
	}
	return filepath.Dir(goMod), nil
}

// Output runs a command and returns its trimmed standard output. The error of a command that
// fails holds its standard error.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("%s: %w\n%s%s", cmd, err, out, stderr.String())
	}
	return strings.TrimSpace(string(out)), nil
}

// runWithProgress runs a command that may take minutes, and says so while it lasts.
func runWithProgress(what string, cmd *exec.Cmd) error {
	done := make(chan error, 1)
	go func() {
		_, err := Output(cmd)
		done <- err
	}()
	started := time.Now()
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-ticker.C:
			fmt.Fprintf(os.Stderr, "    still %s (%s)\n", what, time.Since(started).Round(time.Second))
		}
	}
}
