package controlplane

import (
	"context"
	"os"
	"os/exec"

	"github.com/moorline/moorline/tests/framework/toolbox"
)

// Helm runs helm against the cluster from the top of the checkout, and returns its output.
func (c *Cluster) Helm(ctx context.Context, args ...string) (string, error) {
	return c.runClient(ctx, toolbox.Helm, args)
}

// Kubectl runs kubectl against the cluster from the top of the checkout, and returns its output.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	return c.runClient(ctx, toolbox.Kubectl, args)
}

// ClientEnv points helm and kubectl at the cluster, and keeps their files out of the user's home.
func (c *Cluster) ClientEnv() []string {
	return []string{"KUBECONFIG=" + c.Kubeconfig, "HOME=" + c.dir, "PATH=" + os.Getenv("PATH")}
}

func (c *Cluster) runClient(ctx context.Context, name string, args []string) (string, error) {
	path, err := toolbox.Find(ctx, name)
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = c.ClientEnv()
	if cmd.Dir, err = toolbox.Root(ctx); err != nil {
		return "", err
	}
	return toolbox.Output(cmd)
}

// InstallSnapshotCRDs defines VolumeSnapshot and its companions.
func (c *Cluster) InstallSnapshotCRDs(ctx context.Context) error {
	files, err := toolbox.SnapshotCRDs(ctx)
	if err != nil {
		return err
	}
	for _, file := range files {
		manifest, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := c.Apply(ctx, "", string(manifest)); err != nil {
			return err
		}
	}
	return nil
}
