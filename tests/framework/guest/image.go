package guest

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/moorline/moorline/tests/framework/toolbox"
)

//go:embed scripts
var scripts embed.FS

// image returns the folder with the guest's kernel and root disk. It is built again only when a
// script changes.
func image(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "moorline")
	if err := os.MkdirAll(cache, 0o750); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(cache, "guest-build-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	sum, err := writeScripts(ctx, work)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "guest-"+sum)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	build := exec.CommandContext(ctx, "sh", "build.sh")
	build.Dir = work
	if _, err := toolbox.Output(build); err != nil {
		return "", fmt.Errorf("building the guest needs root, mmdebstrap and e2fsprogs: %w", err)
	}
	if err := os.Rename(work, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return dir, nil
}

// writeScripts puts everything that the image is built from into dir, and returns its checksum.
func writeScripts(ctx context.Context, dir string) (string, error) {
	root, err := toolbox.Root(ctx)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	for _, file := range []struct {
		from fs.FS
		name string
	}{
		{scripts, "scripts/build.sh"},
		{scripts, "scripts/init.sh"},
		{scripts, "scripts/pod.sh"},
		{os.DirFS(root), "cmd/cinder-csi-plugin/gather-programs.sh"},
	} {
		content, err := fs.ReadFile(file.from, file.name)
		if err != nil {
			return "", err
		}
		hash.Write(content)
		if err := os.WriteFile(filepath.Join(dir, filepath.Base(file.name)), content, 0o600); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}

// makeRootDisk copies the cached root disk to path, and adds the plugin to it.
func makeRootDisk(ctx context.Context, imageDir, path string) error {
	plugin, err := toolbox.Build(ctx, toolbox.CinderPlugin)
	if err != nil {
		return err
	}
	_, err = toolbox.Output(exec.CommandContext(ctx, "cp", "--sparse=always",
		filepath.Join(imageDir, "root.img"), path))
	if err != nil {
		return err
	}
	_, err = toolbox.Output(exec.CommandContext(ctx, "debugfs", "-w", "-R",
		fmt.Sprintf("write %q /image/bin/cinder-csi-plugin", plugin), path))
	return err
}
