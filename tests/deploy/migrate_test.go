package deploy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/moorline/moorline/tests/framework/controlplane"
)

const (
	lastingKinds   = "daemonsets,deployments,serviceaccounts,csidrivers,storageclasses,services"
	installedKinds = lastingKinds + ",poddisruptionbudgets,clusterroles,clusterrolebindings,roles,rolebindings," +
		"validatingadmissionpolicies"

	uids     = `--output=jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid}{"\n"}{end}`
	contents = `--output=jsonpath={range .items[*]}{.kind} {.metadata.name} ` +
		`{.spec}{.rules}{.subjects}{.data}{.parameters}{.volumeBindingMode}{"\n"}{end}`

	// previousVariable names a folder of the real charts and manifests: see tests/previous/README.md.
	previousVariable = "MOORLINE_PREVIOUS"
)

func previous(chart string) string {
	if folder := os.Getenv(previousVariable); folder != "" {
		return filepath.Join(folder, chart)
	}
	return "tests/previous/" + chart
}

func migrateAndRollBack(t *testing.T, c *controlplane.Cluster) {
	helm(t, c, "install", managerRelease, previous(manager), "--values=tests/deploy/testdata/manager-values.yaml")
	// Most releases date from Helm 3, which applied on the client.
	helm(t, c, "install", cinderRelease, previous(cinder), "--values=tests/deploy/testdata/cinder-values.yaml",
		"--server-side=false")
	before, identities := kubectl(t, c, "get", installedKinds, contents), kubectl(t, c, "get", lastingKinds, uids)

	for release, chart := range map[string]string{managerRelease: manager, cinderRelease: cinder} {
		helmFails(t, c, "--reset-then-reuse-values", "upgrade", release, "charts/"+chart, "--reuse-values")
	}

	follow(t, c, "docs/migrate.md")
	requireAll(t, "the upgrade", kubectl(t, c, "get", installedKinds+",configmaps", contents),
		"registry.example.com/moorline/"+manager+":v0.1.0", "registry.example.com/moorline/cinder-csi-plugin:v0.1.0",
		"--cluster-cidr=10.244.0.0/16", "--worker-threads=10", "csi-provisioner:v5.3.0", "/var/lib/k0s/kubelet",
		`[BlockStorage]\nnode-volume-attach-limit = \"25\"`,
		"csi-cinder-sc-delete Immediate", `"fsGroupPolicy":"ReadWriteOnceWithFSType"`)
	requireAll(t, "the CSI controller", kubectl(t, c, "get", "deployments", contents), `"value":"production"`)
	requireAll(t, "what an existing ServiceMonitor selects", kubectl(t, c, "get", "services", contents,
		"--selector=app.kubernetes.io/name="+manager+",app.kubernetes.io/instance="+managerRelease), `"name":"http"`)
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
	requireCredentials(t, c)
}

const previousLogin = "--set=cloudConfig.global.auth-url=https://keystone.example.com/v3," +
	"cloudConfig.global.application-credential-id=a,cloudConfig.global.application-credential-secret=b"

func migrateFromEarlyCharts(t *testing.T, c *controlplane.Cluster) {
	const folder = `--output=jsonpath={.items[*].spec.template.spec.volumes[?(@.name=="cloud-config")].hostPath.path}`
	helm(t, c, "install", cinderRelease, previous(cinder), "--set=early=true")
	before := kubectl(t, c, "get", "deployments", folder)
	helm(t, c, "upgrade", cinderRelease, "charts/"+cinder, "--reset-then-reuse-values")
	if after := kubectl(t, c, "get", "deployments", folder); after != before || before == "" {
		t.Errorf("cloud.conf was in the host's %q, and is now looked for in %q", before, after)
	}

	// A hosted control plane has no Nodes of its own.
	check(t, c.Apply(t.Context(), "", "apiVersion: v1\nkind: Node\nmetadata: {name: worker}"))
	helm(t, c, "install", managerRelease, previous(manager), "--set=early=true", previousLogin)
	upgrade := []string{"upgrade", managerRelease, "charts/" + manager, "--reset-then-reuse-values"}
	helmFails(t, c, "no Node matches nodeSelector", upgrade...)
	helm(t, c, append(upgrade, `--set=nodeSelector.node-role\.kubernetes\.io/control-plane=null`)...)
	if pod := kubectl(t, c, "get", "daemonsets", contents); strings.Contains(pod, `"nodeSelector`) {
		t.Errorf("the pod is still kept off workers: %s", pod)
	}
}

// That Secret has no keep policy yet.
func keepSecretOfPreviousChart(t *testing.T, c *controlplane.Cluster) {
	helm(t, c, "install", managerRelease, previous(manager), previousLogin)
	for range 2 {
		helm(t, c, "upgrade", managerRelease, "charts/"+manager, "--set=secret.create=false")
		requireCredentials(t, c)
	}
}

func applyOverPreviousManifests(t *testing.T, c *controlplane.Cluster) {
	dir := previous("manifests")
	if os.Getenv(previousVariable) == "" {
		dir = t.TempDir()
		for _, chart := range []string{manager, cinder} {
			write(t, dir, chart+".yaml",
				helm(t, c, "template", previous(chart), "--set=manifests=true,secret.enabled=true"))
		}
	}
	const workloads = "daemonsets,deployments,serviceaccounts,csidrivers"
	kubectl(t, c, "apply", "--filename="+dir)
	before, identities := kubectl(t, c, "get", workloads, contents), kubectl(t, c, "get", workloads, uids)

	kubectl(t, c, "apply", "--kustomize=manifests")
	if ours := kubectl(t, c, "get", workloads, contents); strings.Contains(ours, "provider-os") ||
		strings.Contains(ours, `"nodeSelector":`) {
		t.Errorf("an old image or selector is still there: %s", ours)
	}
	kubectl(t, c, "apply", "--filename="+dir)

	if after := kubectl(t, c, "get", workloads, uids); after != identities {
		t.Errorf("objects were replaced or doubled: had\n%s\nhave\n%s", identities, after)
	}
	if diff := cmp.Diff(before, kubectl(t, c, "get", workloads, contents)); diff != "" {
		t.Errorf("going back did not restore everything (-before +after):\n%s", diff)
	}
	kubectl(t, c, "delete", "--filename="+dir)
	kubectl(t, c, "delete", "--kustomize=manifests", "--ignore-not-found")
}
