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
	storagev1 "k8s.io/api/storage/v1"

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
		{manager, ownSecret + "image: {repository: registry.k8s.io/provider-os/" + manager + "}", "image.repository"},
		{manager, ownSecret + "instanceGroup: {enabled: true}", "did you mean instanceGroups?"},
		{manager, ownSecret + "clusterName: a", "clusterName would be ignored: did you mean cluster.name?"},
		{manager, ownSecret + "image: {reposittory: a}", "did you mean image.repository?"},
		{manager, ownSecret + "extraArgs: [--v=4]", "did you mean controllerExtraArgs?"},
		{manager, ownSecret + "controllerExtraArgs: --v=4", "must be a list"},
		{manager, ownSecret + "cloudConfig: {route: {router-id: a}}", "cloudConfig.route would be ignored"},
		{manager, ownSecret + "cloudsYaml: a", "cloudsYaml would be ignored"},
		{manager, "{cloudConfigContents: a, cloudConfig: {route: {router-id: a}}}", "cloudConfig.route would be"},
		{manager, "{cloudConfigContents: a, cloudsYaml: b}", "use-clouds"},
		{manager, ownSecret + "instanceGroups: {autoscaler: {enabled: true}}", "set instanceGroups.enabled"},
		{manager, ownSecret + "instanceGroups: {enabled: true, autoscaler: {enabled: true}}", "tlsSecret is missing"},
		{manager, ownSecret + "tlsSecrets: {enabled: true, namespace: [web]}", "namespace"},
		{manager, ownSecret + "tlsSecrets: {enabled: true, namespaces: web}", "namespaces"},
		{manager, ownSecret + `tlsSecrets: {enabled: true, namespaces: [""]}`, "namespaces"},
		{cinder, "clusterId: a", "did you mean clusterID?"},
		{cinder, "csi: {plugin: {nodeSelector: {a: b}}}", "csi.plugin.nodePlugin.nodeSelector"},
		{cinder, "secret: {create: true, data: {cloud.conf: a}}", "secret.data would be ignored"},
		{cinder, "secret: {create: true, enabled: true}", "empty Secret"},
		{cinder, "csi: {provisioner: {extraArgs: [--feature-gates=HonorPVReclaimPolicy=false]}}", "remove that gate"},
		{cinder, "timeout: 180", "timeout"},
		{cinder, "csi: {plugin: {nodePlugin: {kubeletDir: kubelet}}}", "kubeletDir"},
		{cinder, `csi: {plugin: {nodePlugin: {config: "[global]\npassword=x"}}}`, "need no credentials"},
	} {
		if _, err := helmTemplate(t, c.chart, c.values); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %q: got %v, want an error that names %q", c.chart, c.values, err, c.want)
		}
	}
}

func TestValuesOfThePreviousChartsAreAccepted(t *testing.T) {
	for _, empty := range []string{"[]", `""`, "null"} {
		pod := render(t, manager, ownSecret+"tolerations: {}\nnodeSelector: "+empty).pod(t, "DaemonSet")
		if pod.Affinity != nil || pod.NodeSelector != nil || pod.Tolerations != nil {
			t.Errorf("with nodeSelector %s the pod is still placed: %s", empty, asJSON(t, pod))
		}
	}

	ccm := render(t, manager, `
enabled: true
global: {imageRegistry: example.com}
anchors: {team: platform}
cluster: {name: 12345678}
serviceMonitor: []
podLabels: []
extraEnv: {}
cloudConfig:
  global: {auth-url: "https://keystone.example.com/v3", application-credential-id: a, application-credential-secret: b}
  route: ""
  LoadBalancerClass "office": {floating-subnet: office}
  keyManager: {use-barbican: true}
`)
	requireAll(t, "the pod", asJSON(t, ccm.pod(t, "DaemonSet")), `"value":"12345678"`)
	requireAll(t, "cloud.conf", string(only[corev1.Secret](t, ccm, "Secret").Data["cloud.conf"]),
		"[LoadBalancerClass \"office\"]\nfloating-subnet", "[KeyManager]\nuse-barbican")

	csi := render(t, cinder, `
fullnameOverride: ""
clusterID: null
secret: {create: true}
storageClass: {delete: {isDefault: "true"}, retain: {isDefault: "false"}}
csi: {plugin: {controllerPlugin: {nodeSelector: [], tolerations: {}, affinity: ""}}}
`)
	classes := all[storagev1.StorageClass](t, csi, "StorageClass")
	if len(classes[0].Annotations) != 1 || len(classes[1].Annotations) != 0 {
		t.Errorf("only the first class should be the default: %s", asJSON(t, classes))
	}
	requireAll(t, "a pod with no cluster ID", asJSON(t, csi.pod(t, "Deployment")), `{"name":"CLUSTER_NAME"}`)
	if len(all[corev1.Secret](t, csi, "Secret")) > 0 {
		t.Error("a Secret that is not enabled was made")
	}
}

func requireAll(t *testing.T, what, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%s lacks %s", what, want)
		}
	}
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	check(t, err)
	return string(text)
}
