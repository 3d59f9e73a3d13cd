package deploy

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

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
	check(t, c.InstallSnapshotCRDs(t.Context()))
	check(t, c.Apply(t.Context(), "", read(t, "testdata/prometheus-operator.yaml")))

	for _, part := range []struct {
		name string
		test func(*testing.T, *controlplane.Cluster)
	}{
		{"install", installAsTheManualSays},
		{"admission policy", refuseNewUnreadableRestrictions},
		{"merged defaults make valid pods", acceptMergedDefaults},
		{"previous charts", migrateAndRollBack},
		{"previous charts with early defaults", migrateFromEarlyCharts},
		{"previous Secret", keepSecretOfPreviousChart},
		{"previous manifests", applyOverPreviousManifests},
		{"storage classes", changeStorageClasses},
		{"instance groups", upgradeAndUninstallInstanceGroups},
		{"rights to Secrets and pods", grantSecretsOnlyWhereAsked},
		{"examples", applyExamples},
	} {
		t.Run(part.name, func(t *testing.T) {
			defer uninstall(t, c)
			part.test(t, c)
		})
	}
}

// installAsTheManualSays also upgrades that install with each example of values in the manual.
func installAsTheManualSays(t *testing.T, c *controlplane.Cluster) {
	follow(t, c, "docs/install.md")
	requireCredentials(t, c)

	for _, e := range allExamples(t) {
		chart, isValues := strings.CutPrefix(e.heading(), "values of ")
		if !isValues {
			continue
		}
		t.Run(e.place, func(t *testing.T) {
			release := map[string]string{manager: managerRelease, cinder: cinderRelease}[chart]
			helm(t, c, "upgrade", release, "charts/"+chart, "--reset-then-reuse-values",
				"--values="+write(t, t.TempDir(), "values.yaml", e.text))
			defer helm(t, c, "rollback", release)
			requireCredentials(t, c)
		})
	}

	// Without the earlier values, these would empty the Secret and delete it.
	helmFails(t, c, "no cloud is configured", "upgrade", managerRelease, "charts/"+manager,
		"--set=cloudConfig.loadBalancer.create-monitor=true")
	helm(t, c, "upgrade", managerRelease, "charts/"+manager, "--set=secret.create=false")
	requireCredentials(t, c)
	helm(t, c, "rollback", managerRelease)
	helm(t, c, "uninstall", managerRelease)
	requireCredentials(t, c)
}

// requireCredentials checks that the Secret holds a whole login, and that the CSI controller, if any, mounts a Secret.
func requireCredentials(t *testing.T, c *controlplane.Cluster) {
	t.Helper()
	secret, err := c.Client.CoreV1().Secrets(metav1.NamespaceSystem).Get(t.Context(), "cloud-config",
		metav1.GetOptions{})
	check(t, err)
	if login := loadSecret(t, *secret).Cloud; login.ApplicationCredentialID == "" {
		t.Errorf("the Secret has no login: %+v", login)
	}
	deployments, err := c.Client.AppsV1().Deployments(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	check(t, err)
	for _, deployment := range deployments.Items {
		if volumes := asJSON(t, deployment.Spec.Template.Spec.Volumes); !strings.Contains(volumes, "secretName") {
			t.Errorf("%s mounts no Secret: %s", deployment.Name, volumes)
		}
	}
}

func acceptMergedDefaults(t *testing.T, c *controlplane.Cluster) {
	const tight = "resources: {limits: {cpu: 0.005, memory: 30M}}"
	for chart, values := range map[string]string{
		manager: ownSecret + tight + "\nsecurityContext: {privileged: true}",
		cinder: "csi: {provisioner: {" + tight + "}, plugin: {" + tight +
			", controllerPlugin: {securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}}}}}",
	} {
		rendered, err := helmTemplate(t, chart, values)
		check(t, err)
		check(t, c.Validate(t.Context(), rendered))
	}
}

func changeStorageClasses(t *testing.T, c *controlplane.Cluster) {
	const class = "storageclass/csi-cinder-sc-delete"
	helm(t, c, "install", cinderRelease, "charts/"+cinder)
	requireAll(t, "a new install", kubectl(t, c, "get", "storageclasses,csidrivers", contents),
		"WaitForFirstConsumer", `"fsGroupPolicy":"File"`)

	upgrade := []string{
		"upgrade", cinderRelease, "charts/" + cinder, "--set=storageClass.delete.parameters.encrypted=true",
		"--set=volumeSnapshotClass.enabled=true,csiDriver.seLinuxMount=true,capacityTracking.enabled=true",
	}
	helmFails(t, c, "kubectl delete storageclass csi-cinder-sc-delete", upgrade...)
	kubectl(t, c, "delete", class)
	helm(t, c, upgrade...)
	helm(t, c, upgrade...)
	requireAll(t, "the upgrade", kubectl(t, c, "get", "storageclasses,csidrivers,volumesnapshotclasses", contents),
		`{"encrypted":"true"}`, `"seLinuxMount":true`, `"storageCapacity":true`, "csi-cinder-snapclass")
}

const userDataNamespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: moorline-user-data}"

const groupWithUserData = `
apiVersion: v1
kind: Secret
metadata: {name: join}
---
apiVersion: moorline.io/v1alpha1
kind: InstanceGroup
metadata: {name: workers}
spec: {replicas: 1, flavor: small, image: debian, networks: [private], userDataSecret: join}
`

func upgradeAndUninstallInstanceGroups(t *testing.T, c *controlplane.Cluster) {
	upgrade := []string{
		"upgrade", "--install", managerRelease, "charts/" + manager,
		"--set=secret.create=false,instanceGroups.enabled=true",
	}
	helm(t, c, append(upgrade, "--set=instanceGroups.userDataNamespace=kube-system")...)
	check(t, c.Apply(t.Context(), metav1.NamespaceSystem, groupWithUserData))

	helmFails(t, c, "kube-system/join", upgrade...)
	// The user makes the namespace for the copy, so it is not Helm's.
	check(t, c.Apply(t.Context(), "", userDataNamespace))
	kubectl(t, c, "annotate", "namespace/moorline-user-data", "meta.helm.sh/release-name-")
	check(t, c.Apply(t.Context(), "moorline-user-data", groupWithUserData))
	helm(t, c, upgrade...)
	awaitRight(t, c, "get secrets", "moorline-user-data", true)
	awaitRight(t, c, "get secrets", metav1.NamespaceSystem, false)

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
	kubectl(t, c, "delete", "secret/cloud-config", "--ignore-not-found")
	check(t, c.Reset(t.Context()))
}

func helmFails(t *testing.T, c *controlplane.Cluster, want string, args ...string) {
	t.Helper()
	_, err := c.Helm(t.Context(), append(args, "--namespace=kube-system")...)
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("helm %v gave %v, want an error with %q", args, err, want)
	}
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
