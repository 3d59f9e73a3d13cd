package toolbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const condaFolder = "conda"

// source says where a program comes from.
type source struct {
	// conda is its conda-forge package, if it has one.
	conda string
	// debian is the Debian package that has it in /usr/bin.
	debian string
	// goPackage is built in tests/framework/tools, or on its own if it names a version.
	goPackage string
	ldflags   string
	// unoptimised cuts the build time of a program that has little to do in a test.
	unoptimised bool
}

func sourceOf(name string) (source, bool) {
	const (
		kubernetes = "k8s.io/kubernetes/cmd/"
		// Without its version, an API server reports one that helm and kubectl cannot parse.
		stamp       = "-X k8s.io/component-base/version.gitVersion=v1.37.2"
		snapshotter = "github.com/kubernetes-csi/external-snapshotter/v8/cmd/"
	)
	switch name {
	case Etcd:
		return source{conda: "etcd", goPackage: "go.etcd.io/etcd/server/v3"}, true
	case KubeAPIServer, KubeControllerManager:
		return source{conda: "kubernetes-server>=1.34", goPackage: kubernetes + name, ldflags: stamp}, true
	case Kubectl:
		return source{conda: "kubernetes-client>=1.34", goPackage: kubernetes + name, ldflags: stamp}, true
	case Helm:
		return source{
			conda: "kubernetes-helm>=4", goPackage: "helm.sh/helm/v4/cmd/helm@v4.2.4", unoptimised: true,
		}, true
	case GolangciLint:
		return source{
			conda: "golangci-lint=2.12", goPackage: "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2",
		}, true
	case ControllerGen:
		return source{goPackage: "sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0", unoptimised: true}, true
	case Actionlint:
		return source{conda: "actionlint", goPackage: "github.com/rhysd/actionlint/cmd/actionlint@v1.7.12"}, true
	case Promtool:
		return source{debian: "prometheus"}, true
	case Ruff:
		return source{conda: "ruff"}, true
	case CSIProvisioner:
		return source{
			goPackage: "github.com/kubernetes-csi/external-provisioner/v6/cmd/" + name, unoptimised: true,
		}, true
	case CSISnapshotter, SnapshotController:
		return source{goPackage: snapshotter + name, unoptimised: true}, true
	case CSIRegistrar:
		return source{goPackage: "github.com/kubernetes-csi/node-driver-registrar/cmd/" + name, unoptimised: true}, true
	case LivenessProbe:
		return source{goPackage: "github.com/kubernetes-csi/livenessprobe/cmd/" + name, unoptimised: true}, true
	}
	return source{}, false
}

func (s source) install(ctx context.Context, cache, name string) error {
	if _, err := exec.LookPath("micromamba"); err == nil && s.conda != "" {
		return s.installFromConda(ctx, filepath.Join(cache, condaFolder), name)
	}
	// A folder of its own, so that an interruption leaves no half of a program in the cache.
	staging, err := os.MkdirTemp(cache, "staging-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)

	if s.goPackage != "" {
		err = s.build(ctx, staging, name)
	} else {
		err = s.unpackFromDebian(ctx, staging, name)
	}
	if err != nil {
		return err
	}
	return os.Rename(filepath.Join(staging, name), filepath.Join(cache, name))
}

// unpackFromDebian installs nothing, since that would take root and start a service.
func (s source) unpackFromDebian(ctx context.Context, staging, name string) error {
	if _, err := exec.LookPath("apt-get"); err != nil || s.debian == "" {
		return ErrNoSource
	}
	const script = `apt-get download "$1" && dpkg-deb --extract ./*.deb files && mv "files/usr/bin/$2" .`
	cmd := exec.CommandContext(ctx, "sh", "-c", script, "sh", s.debian, name)
	cmd.Dir = staging
	if err := runWithProgress("downloading "+name, cmd); err != nil {
		return fmt.Errorf("%w: %w", ErrNoSource, err)
	}
	return nil
}

func (s source) installFromConda(ctx context.Context, prefix, name string) error {
	verb := "install"
	if _, err := os.Stat(filepath.Join(prefix, "conda-meta")); err != nil {
		verb = "create"
	}
	fmt.Fprintf(os.Stderr, "    installing %s from conda-forge into %s\n", name, prefix)
	return runWithProgress("installing "+name,
		exec.CommandContext(ctx, "micromamba", verb, "--yes", "--prefix", prefix, "--channel", "conda-forge", s.conda))
}

func (s source) build(ctx context.Context, staging, name string) error {
	tools, err := toolsModule(ctx)
	if err != nil {
		return err
	}
	args := []string{"build", "-o", filepath.Join(staging, name)}
	if strings.Contains(s.goPackage, "@") {
		args = []string{"install"}
	}
	args = append(args, "-trimpath", "-buildvcs=false", "-ldflags=-s -w "+s.ldflags)
	if s.unoptimised {
		args = append(args, "-gcflags=all=-N -l -dwarf=false")
	}
	cmd := exec.CommandContext(ctx, "go", append(args, s.goPackage)...)
	cmd.Dir = tools
	cmd.Env = append(os.Environ(), "GOBIN="+staging, "CGO_ENABLED=0", "GOFLAGS=")
	fmt.Fprintf(os.Stderr, "    building %s; this happens once and can take minutes\n", name)
	return runWithProgress("building "+name, cmd)
}

func toolsModule(ctx context.Context) (string, error) {
	root, err := Root(ctx)
	return filepath.Join(root, "tests", "framework", "tools"), err
}

// SnapshotCRDs returns the files that define VolumeSnapshot and its two companions.
func SnapshotCRDs(ctx context.Context) ([]string, error) {
	const module = "github.com/kubernetes-csi/external-snapshotter/client/v8"
	tools, err := toolsModule(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := Output(exec.CommandContext(ctx, "go", "-C", tools, "mod", "download", module)); err != nil {
		return nil, err
	}
	dir, err := Output(exec.CommandContext(ctx, "go", "-C", tools, "list", "-m", "-f", "{{.Dir}}", module))
	if err != nil {
		return nil, err
	}
	return filepath.Glob(filepath.Join(dir, "config", "crd", "snapshot.storage.k8s.io_*.yaml"))
}
