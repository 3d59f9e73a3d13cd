package framework

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

// The charts, by the name of their folder, which is also that of their release.
const (
	ManagerChart = "openstack-cloud-controller-manager"
	CinderChart  = "openstack-cinder-csi"
)

// Installer puts Moorline's workloads and accounts into a cluster. No Pod runs there: a Framework
// starts each container's program with the arguments and the account that it finds.
type Installer func(context.Context, *controlplane.Cluster) error

// Charts installs our charts.
func Charts(ctx context.Context, c *controlplane.Cluster) error {
	if err := HelmInstall(ctx, c, "charts/"+ManagerChart, "--set=secret.create=false"); err != nil {
		return err
	}
	return HelmInstall(ctx, c, "charts/"+CinderChart, "--set=secret.enabled=true")
}

// PreviousCharts installs stand-ins for cloud-provider-openstack's charts, so that our programs
// run as they do when only the image is swapped.
func PreviousCharts(ctx context.Context, c *controlplane.Cluster) error {
	if err := HelmInstall(ctx, c, "tests/previous/"+ManagerChart); err != nil {
		return err
	}
	return HelmInstall(ctx, c, "tests/previous/"+CinderChart)
}

// MagnumRoles installs the controller manager alone, with Magnum's flags and its narrower role.
func MagnumRoles(ctx context.Context, c *controlplane.Cluster) error {
	// The previous controller manager made these accounts when it first ran.
	for _, name := range []string{"node-controller", "route-controller", "service-controller"} {
		account := "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: " + name + "}"
		if err := c.Apply(ctx, metav1.NamespaceSystem, account); err != nil {
			return err
		}
	}
	return HelmInstall(ctx, c, "tests/previous/"+ManagerChart, "--set=magnum=true")
}

// Manifests applies the rendered manifests, which takes no helm.
func Manifests(ctx context.Context, c *controlplane.Cluster) error {
	root, err := toolbox.Root(ctx)
	if err != nil {
		return err
	}
	for _, name := range []string{ManagerChart, CinderChart} {
		manifest, err := os.ReadFile(root + "/manifests/" + name + ".yaml")
		if err != nil {
			return err
		}
		if err := c.Apply(ctx, metav1.NamespaceSystem, string(manifest)); err != nil {
			return err
		}
	}
	return nil
}

// HelmInstall installs or upgrades a chart in kube-system, as the release named after its folder.
func HelmInstall(ctx context.Context, c *controlplane.Cluster, chart string, args ...string) error {
	release := chart[strings.LastIndex(chart, "/")+1:]
	_, err := c.Helm(ctx,
		append([]string{"upgrade", "--install", release, chart, "--namespace=kube-system"}, args...)...)
	return err
}

// StartCluster starts a control plane in dir and installs Moorline. The caller stops it.
func StartCluster(ctx context.Context, dir string, install Installer) (*controlplane.Cluster, error) {
	c, err := controlplane.Start(ctx, dir)
	if err != nil {
		return nil, err
	}
	if err := install(ctx, c); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

// NewCluster is StartCluster for a cluster that ends with the test.
func NewCluster(t T, install Installer) *controlplane.Cluster {
	t.Helper()
	c, err := StartCluster(t.Context(), tempDir(t), install)
	check(t, err)
	t.Cleanup(c.Stop)
	return c
}

// StartInstalledSidecar starts a CSI sidecar with its installed flags and account, and these variables.
func (s *Framework) StartInstalledSidecar(name string, controller *Plugin, env ...string) {
	s.t.Helper()
	container := s.installed(name, "")
	args := withFlags(container.args, "--csi-address="+controller.Socket,
		"--kubeconfig="+s.kubeconfig(Launch{}, container), "--leader-election-namespace="+metav1.NamespaceSystem)
	s.Run(s.tool(name), args, env...)
}

// installed is a container of an installed workload.
type installed struct {
	account string
	// args are its flags, with references to its environment filled in.
	args []string
}

// findContainer returns the container of that name that has no argument equal to unless.
func findContainer(ctx context.Context, c *controlplane.Cluster, name, unless string) (installed, error) {
	apps := c.Client.AppsV1()
	daemonSets, err := apps.DaemonSets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return installed{}, err
	}
	deployments, err := apps.Deployments(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return installed{}, err
	}
	var pods []corev1.PodSpec
	for _, workload := range daemonSets.Items {
		pods = append(pods, workload.Spec.Template.Spec)
	}
	for _, workload := range deployments.Items {
		pods = append(pods, workload.Spec.Template.Spec)
	}
	for _, pod := range pods {
		for _, container := range pod.Containers {
			if container.Name == name && !slices.Contains(container.Args, unless) {
				return installed{account: pod.ServiceAccountName, args: flagsOf(container)}, nil
			}
		}
	}
	return installed{}, fmt.Errorf("no workload in kube-system has a container %s", name)
}

func flagsOf(container corev1.Container) []string {
	var flags []string
	for _, arg := range slices.Concat(container.Command, container.Args) {
		for _, variable := range container.Env {
			arg = strings.ReplaceAll(arg, "$("+variable.Name+")", variable.Value)
		}
		if arg != "/bin/"+container.Name {
			flags = append(flags, arg)
		}
	}
	return flags
}
