//go:build dist

// Package dist checks the two ways to get the programs without a checkout: a release archive
// and `go install`. Each set of programs then does the main job, which is the demo.
package dist

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/moorline/moorline/tests/framework/toolbox"
)

const (
	root    = "../.."
	module  = "github.com/moorline/moorline"
	version = "v0.0.1-test"
)

func TestArchive(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "dist")
	run(t, root, nil, "make", "dist", "DIST="+dir, "VERSION="+version, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	name := strings.Join([]string{"moorline", version, runtime.GOOS, runtime.GOARCH}, "-")
	if checked := run(t, dir, nil, "sha256sum", "--check", "SHA256SUMS"); !strings.Contains(checked, name) {
		t.Errorf("the checksums cover only %s", checked)
	}
	run(t, dir, nil, "tar", "-xzf", name+".tar.gz")

	doMainJob(t, filepath.Join(dir, name))
}

// TestGoInstall installs the last commit, not the work tree.
func TestGoInstall(t *testing.T) {
	dir := t.TempDir()
	repository, bin := filepath.Join(dir, "moorline.git"), filepath.Join(dir, "bin")
	run(t, root, nil, "git", "clone", "--quiet", "--bare", ".", repository)
	run(t, repository, nil, "git", "tag", version)

	// The made-up version stays out of the user's module cache, which serves as the first proxy.
	proxies := "file://" + run(t, dir, nil, "go", "env", "GOMODCACHE") + "/cache/download," +
		run(t, dir, nil, "go", "env", "GOPROXY")
	run(t, dir, []string{
		"GOBIN=" + bin, "GOMODCACHE=" + filepath.Join(dir, "modules"), "GOPROXY=" + proxies, "GONOPROXY=" +
			module, "GOSUMDB=off",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, "go", "install", "-modcacherw", module+"/cmd/...@"+version)

	doMainJob(t, bin)
}

func doMainJob(t *testing.T, bin string) {
	t.Helper()
	for _, name := range []string{toolbox.ControllerManager, toolbox.CinderPlugin, toolbox.KubectlPlugin} {
		if printed := run(t, bin, nil, filepath.Join(bin, name), "--version"); !strings.Contains(printed, version) {
			t.Errorf("%s --version printed %q, want %s", name, printed, version)
		}
	}
	if shown := run(t, root, []string{"MOORLINE_BIN=" + bin}, "make", "demo"); !strings.Contains(shown, bin) {
		t.Errorf("the demo did not use the programs in %s:\n%s", bin, shown)
	}
}

func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := toolbox.Output(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return output
}
