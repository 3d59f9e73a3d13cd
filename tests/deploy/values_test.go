package deploy

import (
	"encoding/json"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/moorline/moorline/pkg/config"
)

// loadSecret reads a Secret's cloud.conf as a pod that mounts it at /etc/config would.
func loadSecret(t *testing.T, secret corev1.Secret) *config.Config {
	t.Helper()
	loaded, warnings, err := config.Source{
		Paths: []string{"/etc/config/cloud.conf"}, Clouds: []string{""},
		Getenv: func(string) string { return "" },
		Open: func(name string) (io.ReadCloser, error) {
			content, found := secret.Data[path.Base(name)]
			if !found || path.Dir(name) != "/etc/config" {
				return nil, fs.ErrNotExist
			}
			return io.NopCloser(strings.NewReader(string(content))), nil
		},
	}.Load()
	if err != nil || len(warnings) > 0 {
		t.Fatalf("error %v and warnings %v for:\n%s", err, warnings, secret.Data["cloud.conf"])
	}
	return loaded
}

func TestCloudConfigReachesTheProgramAsWritten(t *testing.T) {
	secret := only[corev1.Secret](t, render(t, manager, `
cloudConfig:
  global:
    auth-url: https://keystone.example.com/v3
    user-id: 12345678
    password: ' a"b\c #;é {{ x }} '
    tenant-id: p
    region: null
  networking: {internal-network-name: [one, two]}
  loadBalancer: {create-monitor: true}
  route: null
`), "Secret")

	got := loadSecret(t, secret)
	if want := ` a"b\c #;é {{ x }} `; string(got.Cloud.Password) != want || got.Cloud.UserID != "12345678" {
		t.Errorf("got password %q and user %q", string(got.Cloud.Password), got.Cloud.UserID)
	}
	if !slices.Equal(got.Networking.InternalNetworkNames, []string{"one", "two"}) {
		t.Errorf("got networks %v", got.Networking.InternalNetworkNames)
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ chart, values, want string }{
		{manager, "", "no cloud is configured"},
		{manager, ownSecret + "kind: StatefulSet", "kind"},
		{manager, ownSecret + "serviceAccountName: default", "serviceAccountName"},
		{manager, "cloudConfig: {global: {auth_url: x}}", "auth_url"},
		{manager, "cloudConfig: {loadbalancer: {enabled: false}}", "loadbalancer"},
		{manager, ownSecret +
			"image: {repository: registry.k8s.io/provider-os/openstack-cloud-controller-manager}", "image.repository"},
		{cinder, "timeout: 180", "timeout"},
		{cinder, "csi: {plugin: {nodePlugin: {kubeletDir: kubelet}}}", "kubeletDir"},
		{cinder, `csi: {plugin: {nodePlugin: {config: "[global]\npassword=x"}}}`, "need no credentials"},
	} {
		if _, err := helmTemplate(t, c.chart, c.values); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %q: got %v, want an error that names %q", c.chart, c.values, err, c.want)
		}
	}
}

func TestProbesAndRightsFollowExtraFlags(t *testing.T) {
	moved := render(t, manager, ownSecret+`
controllerExtraArgs: |-
  - --secure-port
  - 10300
  - --leader-elect-resource-name={{ .Release.Name }}-lease
  - --use-service-account-credentials
`)
	container := moved.pod(t, "DaemonSet").Containers[0]
	if port := container.LivenessProbe.HTTPGet.Port.IntValue(); port != 10300 {
		t.Errorf("the probe asks port %d", port)
	}
	roles := asJSON(t, all[rbacv1.Role](t, moved, "Role"))
	if !strings.Contains(roles, manager+"-lease") || !strings.Contains(roles, "serviceaccounts/token") {
		t.Errorf("the roles do not follow the flags: %s", roles)
	}

	resizer := render(t, cinder, "csi: {resizer: {extraArgs: [--handle-volume-inuse-error]}}")
	if roles := asJSON(t, all[rbacv1.ClusterRole](t, resizer, "ClusterRole")); !strings.Contains(roles, `"pods"`) {
		t.Errorf("the resizer may not watch Pods: %s", roles)
	}

	closed := render(t, manager, ownSecret+"controllerExtraArgs: [--secure-port=0]").pod(t, "DaemonSet").Containers[0]
	if closed.LivenessProbe != nil || closed.ReadinessProbe != nil {
		t.Error("a probe of a closed port would restart the pod for ever")
	}
}

func TestNodePodsGetSettingsButNoCredentials(t *testing.T) {
	r := render(t, cinder, `
secret:
  enabled: true
  create: true
  data:
    cloud.conf: "\uFEFF[blockstorage]\r\n  rescan-on-resize=true\r\n# password=hunter2\r\n[Global]\r\npassword=hunter2\r\n[Metadata] ; x\r\nsearch-order=configDrive"
csi:
  plugin:
    extraEnv: [{name: HTTPS_PROXY, value: "http://user:hunter2@proxy"}]
    volumes: [{name: more, secret: {secretName: hunter2}}]
`)
	want := "[blockstorage]\nrescan-on-resize=true\n[Metadata] ; x\nsearch-order=configDrive\n"
	if got := only[corev1.ConfigMap](t, r, "ConfigMap").Data["cloud.conf"]; got != want {
		t.Errorf("the nodes' config is %q, want %q", got, want)
	}
	pod := r.pod(t, "DaemonSet")
	if text := asJSON(t, pod); strings.Contains(text, "hunter2") || strings.Contains(text, "secretName") ||
		*pod.AutomountServiceAccountToken {
		t.Errorf("the node pod can see credentials: %s", text)
	}
}

func TestWorkloadsAreConfined(t *testing.T) {
	storage := render(t, cinder, "secret: {enabled: true}")
	for name, pod := range map[string]corev1.PodSpec{
		"DaemonSet":      render(t, manager, ownSecret).pod(t, "DaemonSet"),
		"Deployment":     render(t, manager, ownSecret+"kind: Deployment").pod(t, "Deployment"),
		"CSI controller": storage.pod(t, "Deployment"),
		"CSI node":       storage.pod(t, "DaemonSet"),
	} {
		mounts := name == "CSI node"
		if pod.ServiceAccountName == "" || pod.PriorityClassName == "" || pod.DNSPolicy != corev1.DNSDefault {
			t.Errorf("%s: account %q, priority %q, DNS %q",
				name, pod.ServiceAccountName, pod.PriorityClassName, pod.DNSPolicy)
		}
		if !mounts && *pod.SecurityContext.RunAsUser == 0 {
			t.Errorf("%s runs as root", name)
		}
		if driver := pod.Containers[0]; driver.LivenessProbe == nil || driver.ReadinessProbe == nil {
			t.Errorf("%s lacks a probe", name)
		}
		for i, container := range pod.Containers {
			if container.Resources.Requests.Memory().IsZero() || container.Resources.Requests.Cpu().IsZero() {
				t.Errorf("%s: %s requests no resources", name, container.Name)
			}
			if (!mounts || i > 0) && !*container.SecurityContext.ReadOnlyRootFilesystem {
				t.Errorf("%s: %s has a writable root", name, container.Name)
			}
		}
	}
}

// The file on the host is often readable by root alone.
func TestControllerCanReadAConfigOnTheHost(t *testing.T) {
	if user := *render(t, cinder, "").pod(t, "Deployment").SecurityContext.RunAsUser; user != 0 {
		t.Errorf("it runs as %d", user)
	}
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	check(t, err)
	return string(text)
}
