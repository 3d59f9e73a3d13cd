package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func (w *world) localFile(content string) string {
	path := filepath.Join(w.t.TempDir(), "file")
	w.check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// install adds a workload whose one container mounts a Secret of the same name at /conf.
func (w *world) install(name string, data map[string]string, args ...string) {
	secret := &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name}, Data: map[string][]byte{}}
	for key, text := range data {
		secret.Data[key] = []byte(text)
	}
	w.add(secret)
	w.add(&appsv1.Deployment{ObjectMeta: secret.ObjectMeta,
		Spec: appsv1.DeploymentSpec{Template: v1.PodTemplateSpec{Spec: v1.PodSpec{
			Volumes: []v1.Volume{
				{Name: "v", VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: name}}},
			},
			Containers: []v1.Container{{
				Name: "main", Args: args, VolumeMounts: []v1.VolumeMount{{Name: "v", MountPath: "/conf/"}},
				Env: []v1.EnvVar{{Name: "CLOUD_CONFIG", Value: "/conf/my.conf"}, {Name: "OS_CLOUD", Value: "b"}},
			}},
		}}}})
}

func TestSettingsComeFromTheInstalledWorkloads(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		clouds := "clouds:\n  a: {}\n  b:\n    auth: {auth_url: " + w.cloud.AuthURL() +
			", application_credential_id: " +
			fakecloud.ApplicationCredentialID + ", application_credential_secret: " +
			fakecloud.ApplicationCredentialSecret + "}\n"
		w.install("manager", map[string]string{
			"my.conf": "[Global]\nuse-clouds=true\nclouds-file=/conf/clouds.yaml", "clouds.yaml": clouds,
		},
			"/bin/openstack-cloud-controller-manager", "--cloud-config=$(CLOUD_CONFIG)", "-v", "2",
			"--leader-elect", "--cluster-name", "shop")
		w.install("a-node-plugin", nil, "/bin/cinder-csi-plugin", "--provide-controller-service=false")
		w.install("driver", map[string]string{
			"my.conf": strings.Replace(w.cloud.CloudConf(), "[Global]", `[Global "east"]`, 1),
		},
			"/bin/cinder-csi-plugin", "--cloud-config=$(CLOUD_CONFIG)", "--cloud-name=east")
		w.run("doctor").expect(exitClean, "read from Secret kube-system/manager", "read from Secret kube-system/driver",
			"leads cluster shop")
		w.run("doctor --cloud-secret "+installation.DefaultSecret+" --cluster-name other").expect(exitClean,
			"kube-system/cloud-config", "leads cluster other")
		w.run("plan --cloud-secret absent").expect(exitFailure, `secrets "absent" not found`)
	})
}

func TestTwoControllerManagersAreNotGuessedBetween(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		for _, name := range []string{"new", "old"} {
			w.install(name, map[string]string{"my.conf": w.cloud.CloudConf()},
				"/bin/openstack-cloud-controller-manager", "--cloud-config=/conf/my.conf", "--cluster-name="+name)
		}
		w.run("gc").expect(exitFailure, "Deployment new and Deployment old each run a controller manager")
		w.editDeployment("new", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(0)) })
		w.run("doctor").expect(exitClean, "leads cluster old")
	})
}

func (w *world) editDeployment(name string, edit func(*appsv1.Deployment)) {
	deployments := w.client.AppsV1().Deployments("kube-system")
	deployment, err := deployments.Get(w.t.Context(), name, metav1.GetOptions{})
	w.check(err)
	edit(deployment)
	_, err = deployments.Update(w.t.Context(), deployment, metav1.UpdateOptions{})
	w.check(err)
}

func TestDriverConfiguredOnItsHost(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		w.install("manager", map[string]string{"my.conf": w.cloud.CloudConf()},
			"/bin/openstack-cloud-controller-manager", "--cloud-config=/conf/my.conf")
		w.install("driver", nil, "/bin/cinder-csi-plugin", "--cloud-config=/host/cloud.conf")
		w.run("doctor").expect(exitClean, "--pod-file /host/cloud.conf=FILE", "ok zones")
		broken := " --pod-file /host/cloud.conf=" + w.localFile("[Global]")
		w.run("status pvc"+broken).expect(exitFailure, "auth-url: is missing")
		w.run("status nodes" + broken).expect(exitClean)
	})
}

func TestAClusterCannotMakeThePluginReadLocalFiles(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		password := w.localFile(fakecloud.Password)
		w.configure("[Global]\npassword=\npassword-file=" + password)
		w.run("status").expect(exitFailure, "--pod-file "+password+"=FILE")
		if requests := w.cloud.Count(fakecloud.Match{Service: fakecloud.Identity}); requests > 0 {
			w.t.Errorf("%d logins were tried", requests)
		}
		w.run("status --pod-file " + password + "=" + password).expect(exitClean)
	})
}

func TestUsageErrors(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		for line, want := range map[string]string{
			"docter":                   "Did you mean this? doctor",
			"doctor -o yaml":           "write table or json",
			"status pod":               "write service, pvc, pv, node or instancegroup",
			"status svc/absent":        `no service "absent" in namespace default`,
			"gc --yes":                 "--yes needs --delete",
			"gc -n shop --delete":      "leave out --namespace",
			"plan -f /absent.yaml":     "/absent.yaml",
			"plan -f -":                "holds no Service and no InstanceGroup",
			"plan --cloud-config /abs": "/abs: cannot be read",
		} {
			w.run(line).expect(exitFailure, want)
		}
		w.kube = nil
		w.run("doctor").expect(exitFailure, "no cluster is configured")
	})
}

func TestCompletion(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		node := &unstructured.Unstructured{
			Object: map[string]any{"apiVersion": "v1", "kind": "Node", "metadata": map[string]any{"name": "node-1"}},
		}
		_, err := w.kube.Dynamic.Resource(v1.SchemeGroupVersion.WithResource("nodes")).Create(w.t.Context(), node,
			metav1.CreateOptions{})
		w.check(err)
		for words, want := range map[string]string{
			"do": "doctor", "status ": "pvc", "status node ": "node-1", "gc -o ": "json",
		} {
			var out strings.Builder
			argv := append([]string{"/usr/bin/kubectl_complete-openstack"}, strings.Split(words, " ")...)
			Run(w.t.Context(), argv, Environment{Out: &out, Err: &out, Kube: w.kube})
			if !strings.Contains(out.String(), want) {
				w.t.Errorf("%q completes to %q, want %s", words, &out, want)
			}
		}
	})
}

func TestRetryAnnotatesTheObject(t *testing.T) {
	inWorld(t, fakecloud.Options{}, func(w *world) {
		services := w.kube.Dynamic.Resource(servicesResource()).Namespace("shop")
		_, err := services.Create(w.t.Context(), &unstructured.Unstructured{
			Object: map[string]any{"apiVersion": "v1", "kind": "Service", "metadata": map[string]any{"name": "web"}},
		}, metav1.CreateOptions{})
		w.check(err)
		w.run("retry svc/web -n shop").expect(exitClean)
		if web, err := services.Get(w.t.Context(), "web", metav1.GetOptions{}); err != nil ||
			web.GetAnnotations()[annotation.Retry] == "" {
			w.t.Errorf("got %v and %v", web, err)
		}
		w.run("retry instancegroup absent").expect(exitFailure, "not found")
		w.run("retry node node-1").expect(exitFailure, "name one service or instancegroup")
	})
}
