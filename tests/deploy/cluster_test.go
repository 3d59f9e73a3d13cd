package deploy

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

// The names that the manual gives the releases.
const (
	managerRelease = "openstack-ccm"
	cinderRelease  = "cinder-csi"
)

// TestOnAPIServer shares one kube-apiserver. Each part leaves nothing installed.
func TestOnAPIServer(t *testing.T) {
	c, err := controlplane.Start(t.Context(), t.TempDir())
	check(t, err)
	t.Cleanup(c.Stop)

	t.Run("install", func(t *testing.T) { installAsTheManualSays(t, c) })
	t.Run("migrate and roll back", func(t *testing.T) { migrateAndRollBack(t, c) })
	t.Run("manifests over the previous ones", func(t *testing.T) { applyOverPreviousManifests(t, c) })
	t.Run("uninstall keeps instance groups", func(t *testing.T) { uninstallKeepsTheCRD(t, c) })
	t.Run("examples", func(t *testing.T) { applyExamples(t, c) })
}

func installAsTheManualSays(t *testing.T, c *controlplane.Cluster) {
	defer uninstall(t, c)
	follow(t, c, "docs/install.md")

	secret, err := c.Client.CoreV1().Secrets(metav1.NamespaceSystem).Get(t.Context(), "cloud-config",
		metav1.GetOptions{})
	check(t, err)
	if login := loadSecret(t, *secret).Cloud; login.ApplicationCredentialID != "a" {
		t.Errorf("the Secret does not log in as clouds.yaml says: %+v", login)
	}
}

func migrateAndRollBack(t *testing.T, c *controlplane.Cluster) {
	defer uninstall(t, c)
	helm(t, c, "install", managerRelease, "tests/previous/"+manager,
		"--values=tests/deploy/testdata/manager-values.yaml")
	// Most releases date from Helm 3, which applied on the client.
	helm(t, c, "install", cinderRelease, "tests/previous/"+cinder, "--values=tests/deploy/testdata/cinder-values.yaml",
		"--server-side=false")
	before, identities := kubectl(t, c, "get", installedKinds, contents), kubectl(t, c, "get", lastingKinds, uids)

	_, err := c.Helm(t.Context(), "upgrade", managerRelease, "charts/"+manager, "--namespace=kube-system",
		"--reuse-values")
	if err == nil || !strings.Contains(err.Error(), "--reset-then-reuse-values") {
		t.Errorf("--reuse-values gave %v, want an error that names the right flag", err)
	}

	follow(t, c, "docs/migrate.md")
	after := kubectl(t, c, "get", installedKinds+",configmaps", contents)
	for _, want := range []string{
		"registry.example.com/moorline/" + manager + ":v0.1.0",
		"registry.example.com/moorline/cinder-csi-plugin:v0.1.0",
		"--cluster-cidr=10.244.0.0/16", "--cluster=production", "--worker-threads=10", "csi-provisioner:v5.3.0",
		"/var/lib/k0s/kubelet",
		`[BlockStorage]\nnode-volume-attach-limit = \"25\"`,
	} {
		if !strings.Contains(after, want) {
			t.Errorf("after the upgrade nothing has %s", want)
		}
	}
	upgraded := kubectl(t, c, "get", lastingKinds, uids)
	for line := range strings.Lines(identities) {
		if !strings.Contains(upgraded, strings.TrimSpace(line)) {
			t.Errorf("the upgrade replaced %s", line)
		}
	}

	follow(t, c, "docs/rollback.md")
	if diff := cmp.Diff(before, kubectl(t, c, "get", installedKinds, contents)); diff != "" {
		t.Errorf("the rollback did not restore everything (-before +after):\n%s", diff)
	}
}

const (
	lastingKinds   = "daemonsets,deployments,serviceaccounts,csidrivers,storageclasses"
	installedKinds = lastingKinds + ",poddisruptionbudgets,clusterroles,clusterrolebindings,roles,rolebindings"

	uids     = `--output=jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid}{"\n"}{end}`
	contents = `--output=jsonpath={range .items[*]}{.kind} {.metadata.name} {.spec}{.rules}{.subjects}{.data}{"\n"}{end}`
)

func applyOverPreviousManifests(t *testing.T, c *controlplane.Cluster) {
	dir := t.TempDir()
	for _, chart := range []string{manager, cinder} {
		write(t, dir, chart+".yaml",
			helm(t, c, "template", "tests/previous/"+chart, "--set=manifests=true,secret.enabled=true"))
	}
	kubectl(t, c, "apply", "--filename="+dir)
	before := kubectl(t, c, "get", lastingKinds, uids)

	kubectl(t, c, "apply", "--kustomize=manifests")
	if workloads := kubectl(t, c, "get", "daemonsets,deployments", contents); strings.Contains(workloads,
		"provider-os") {
		t.Errorf("an old image is still there: %s", workloads)
	}
	kubectl(t, c, "apply", "--filename="+dir)

	if after := kubectl(t, c, "get", lastingKinds, uids); after != before {
		t.Errorf("objects were replaced or doubled: had\n%s\nhave\n%s", before, after)
	}
	kubectl(t, c, "delete", "--filename="+dir)
	kubectl(t, c, "delete", "--kustomize=manifests", "--ignore-not-found")
}

func uninstallKeepsTheCRD(t *testing.T, c *controlplane.Cluster) {
	helm(t, c, "install", managerRelease, "charts/"+manager, "--set=secret.create=false,instanceGroups.enabled=true")
	uninstall(t, c)
	if deleted := kubectl(t, c, "get", "crd/instancegroups.moorline.io",
		"--output=jsonpath={.metadata.deletionTimestamp}"); deleted != "" {
		t.Error("the CRD is being deleted, and every server with it")
	}
}

// follow runs the commands of a page in an empty folder, with the files that its examples name.
// It leaves out those that need a container engine or a cloud.
func follow(t *testing.T, c *controlplane.Cluster, page string) {
	t.Helper()
	dir := workspace(t)
	write(t, dir, "clouds.yaml", exampleClouds)
	var script strings.Builder
	for _, e := range examplesIn(t, page) {
		if e.language == "sh" {
			script.WriteString(regexp.MustCompile(`(?m)^(make images|kubectl openstack) .*$`).ReplaceAllString(e.text,
				""))
		} else if filepath.Ext(e.heading()) == ".yaml" {
			write(t, dir, e.heading(), e.text)
		}
	}
	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-euc", script.String())
	cmd.Dir = dir
	cmd.Env = append(c.ClientEnv(),
		"PATH="+filepath.Dir(tool(t, toolbox.Helm))+":"+filepath.Dir(tool(t, toolbox.Kubectl)))
	_, err := toolbox.Output(cmd)
	check(t, err)
}

func uninstall(t *testing.T, c *controlplane.Cluster) {
	t.Helper()
	helm(t, c, "uninstall", managerRelease, cinderRelease, "--ignore-not-found")
	check(t, c.Reset(t.Context()))
}

func helm(t *testing.T, c *controlplane.Cluster, args ...string) string {
	t.Helper()
	output, err := c.Helm(t.Context(), append(args, "--namespace=kube-system")...)
	check(t, err)
	return output
}

func kubectl(t *testing.T, c *controlplane.Cluster, args ...string) string {
	t.Helper()
	output, err := c.Kubectl(t.Context(), append(args, "--namespace=kube-system")...)
	check(t, err)
	return output
}
