package deploy

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

const controlPlane = "node-role.kubernetes.io/control-plane"

// fits asks the scheduler's own libraries.
func fits(t *testing.T, pod corev1.PodSpec, labels map[string]string, taints ...corev1.Taint) bool {
	t.Helper()
	selected, err := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod}).
		Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
	check(t, err)
	_, repelled := scheduling.FindMatchingUntoleratedTaint(klog.Background(), taints, pod.Tolerations, nil, false)
	return selected && !repelled
}

func TestManagerRunsOnEachDistributionsControlPlane(t *testing.T) {
	pod := render(t, manager, read(t, root+"manifests/values/"+manager+".yaml")).pod(t, "DaemonSet")
	taints := []corev1.Taint{
		{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: corev1.TaintEffectNoSchedule},
		{Key: controlPlane, Effect: corev1.TaintEffectNoSchedule},
		{Key: "node-role.kubernetes.io/master", Effect: corev1.TaintEffectNoSchedule},
		{Key: "node-role.kubernetes.io/etcd", Effect: corev1.TaintEffectNoExecute},
		{Key: "CriticalAddonsOnly", Value: "true", Effect: corev1.TaintEffectNoExecute},
	}
	for _, value := range []string{"", "true"} {
		if !fits(t, pod, map[string]string{controlPlane: value}, taints...) {
			t.Errorf("no pod runs on a control plane labelled %q", value)
		}
	}
	if fits(t, pod, nil) {
		t.Error("a pod runs on a worker")
	}
	requireAll(t, "the manifest's pod", asJSON(t, pod.Containers[0].VolumeMounts), "/etc/ssl/certs")

	narrowed := render(t, manager, ownSecret+`
nodeSelector: {disk: fast}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: a, operator: Exists}]
        - matchExpressions: [{key: b, operator: Exists}]
`).pod(t, "DaemonSet")
	if !fits(t, narrowed, map[string]string{controlPlane: "true", "disk": "fast", "b": ""}) ||
		fits(t, narrowed, map[string]string{"disk": "fast", "b": ""}) ||
		fits(t, narrowed, map[string]string{controlPlane: "", "disk": "fast"}) {
		t.Errorf("the user's placement and ours do not both hold: %s", asJSON(t, narrowed.Affinity))
	}
}

func TestRightsFollowTheNamespacesInUse(t *testing.T) {
	ccm := render(t, manager, ownSecret+`
controllerExtraArgs: [--use-service-account-credentials=True, --leader-elect-resource-namespace=$(HERE)]
extraEnv: [{name: HERE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
`, "--namespace=cloud")
	requireAll(t, "the binding", asJSON(t, only[rbacv1.ClusterRoleBinding](t, ccm, "ClusterRoleBinding").Subjects),
		`"name":"cloud-controller-manager","namespace":"cloud"`,
		`"name":"cloud-controller-manager","namespace":"kube-system"`)
	requireAll(t, "the roles", asJSON(t, all[rbacv1.Role](t, ccm, "Role")), `:lease","namespace":"cloud"`)

	csi := render(t, cinder, "csi: {attacher: {extraArgs: [-leader-election-namespace, locks]}}", "--namespace=cloud")
	requireAll(t, "the bindings", asJSON(t, all[rbacv1.RoleBinding](t, csi, "RoleBinding")),
		`-leases","namespace":"cloud"`, `-leases","namespace":"locks"`)
}

func TestNodesGetTheVariablesThatTheirFlagsUse(t *testing.T) {
	node := render(t, cinder, `
csi:
  plugin:
    extraArgs: [--additional-topology=region=$(REGION)]
    extraEnv: [{name: SITE, value: east}, {name: OS_PASSWORD, value: hunter2}, {name: REGION, value: $(SITE)-1}]
`).pod(t, "DaemonSet").Containers[0]
	want := []corev1.EnvVar{{Name: "SITE", Value: "east"}, {Name: "REGION", Value: "$(SITE)-1"}}
	if !slices.Equal(node.Env, want) {
		t.Errorf("got %v, want %v", node.Env, want)
	}
}

func TestProvisionerGetsOnlyGatesThatItsVersionHas(t *testing.T) {
	for tag, want := range map[string]string{
		"v6.4.0": "--feature-gates=VolumeAttributesClass=true",
		"v4.0.1": "--feature-gates=HonorPVReclaimPolicy=true,VolumeAttributesClass=true",
	} {
		pod := render(t, cinder, `csi: {provisioner: {image: {tag: `+tag+`},
  extraArgs: ["--feature-gates=HonorPVReclaimPolicy=true,VolumeAttributesClass=true"]}}`).pod(t, "Deployment")
		requireAll(t, "provisioner "+tag, asJSON(t, pod), `"`+want+`"`, "--feature-gates=Topology=true")
	}
}

func TestControllerFindsFilesInEitherFolder(t *testing.T) {
	requireAll(t, "the default pod", asJSON(t, render(t, cinder, "secret: {enabled: true}").pod(t, "Deployment")),
		`"mountPath":"/etc/config"`, `"mountPath":"/etc/kubernetes"`, "/etc/config/cloud.conf")

	early := render(t, cinder, "csi: {plugin: {volumeMounts: [{name: cloud-config, mountPath: /etc/kubernetes/}]}}")
	if pod := asJSON(t, early.pod(t, "Deployment")); strings.Contains(pod, "/etc/config") ||
		strings.Count(pod, `"mountPath":"/etc/kubernetes`) != 1 {
		t.Errorf("the pod does not follow its mount: %s", pod)
	}
}

func TestEachRegionGetsItsOwnNodePods(t *testing.T) {
	r := render(t, cinder, "regions: {RegionOne: {}, east_2: {cloud: two}}")
	requireAll(t, "the controller", asJSON(t, r.pod(t, "Deployment")), "--cloud-name=RegionOne", "--cloud-name=two")
	daemonSets := all[appsv1.DaemonSet](t, r, "DaemonSet")
	for _, region := range []string{"RegionOne", "east_2"} {
		var flags []string
		for _, daemonSet := range daemonSets {
			pod := daemonSet.Spec.Template.Spec
			if fits(t, pod, map[string]string{corev1.LabelTopologyRegion: region}) {
				flags = append(flags, pod.Containers[0].Args...)
			}
		}
		if text := strings.Join(flags, " "); strings.Count(text, "--endpoint") != 1 ||
			!strings.Contains(text, corev1.LabelTopologyRegion+"="+region) {
			t.Errorf("a Node in %s runs %s", region, text)
		}
	}
}

func TestVolumeMetadataReachesTheProgramAsWritten(t *testing.T) {
	want := map[string]string{"team": "a,b", "query": `x="1",y=2`, "claim": "${pvc.name}"}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	got := flags.StringToString("volume-metadata", nil, "")
	pod := render(t, cinder, "volumeMetadata: "+asJSON(t, want)).pod(t, "Deployment")
	check(t, flags.Parse(pod.Containers[0].Args))
	if !maps.Equal(*got, want) {
		t.Errorf("got %q", *got)
	}
}

func TestAutoscalerIsServedWithItsCertificate(t *testing.T) {
	r := render(t, manager, ownSecret+
		"instanceGroups: {enabled: true, autoscaler: {enabled: true, tlsSecret: grpc-tls, port: 9000}}")
	requireAll(t, "the pod", asJSON(t, r.pod(t, "DaemonSet")), "--autoscaler-address=:9000", `"secretName":"grpc-tls"`,
		"--autoscaler-tls-dir=/etc/moorline/autoscaler", `"mountPath":"/etc/moorline/autoscaler"`)
	requireAll(t, "the Service", asJSON(t, only[corev1.Service](t, r, "Service")), "moorline-autoscaler", `"port":9000`)
}

func TestProbesAndRightsFollowExtraFlags(t *testing.T) {
	moved := render(t, manager, ownSecret+`
controllerExtraArgs: |-
  - --secure-port
  - 10300
  - --leader-elect-resource-name={{ .Release.Name }}-lease
  - --use-service-account-credentials
  - --authorization-always-allow-paths=/metrics
`)
	container := moved.pod(t, "DaemonSet").Containers[0]
	if port := container.LivenessProbe.HTTPGet.Port.IntValue(); port != 10300 {
		t.Errorf("the probe asks port %d", port)
	}
	requireAll(t, "the pod", asJSON(t, container.Args), "--authorization-always-allow-paths=/healthz")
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
    cloud.conf: "\uFEFF[blockstorage]\r\n  rescan-on-resize=true\r\n# password=hunter2\r\n\
      [Global]\r\npassword=hunter2\r\n[Metadata] ; x\r\nsearch-order=configDrive"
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
	pod := render(t, cinder, "csi: {plugin: {controllerPlugin: {podSecurityContext: {runAsNonRoot: true}}}}")
	if *pod.pod(t, "Deployment").SecurityContext.RunAsUser == 0 {
		t.Error("the kubelet would refuse a pod that is root and must not be")
	}
}
