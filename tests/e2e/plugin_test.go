package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/cli"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

// operator runs kubectl openstack, which finds its configuration through the installed charts.
type operator struct {
	t   *testing.T
	env *framework.Framework
}

func newOperator(t *testing.T, s *framework.Framework, config string) operator {
	secrets := s.Client.CoreV1().Secrets(metav1.NamespaceSystem)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "cloud-config"}, StringData: map[string]string{
		"cloud.conf": s.ConfigText(config),
	}}
	_, err := secrets.Create(t.Context(), secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) { // The previous chart makes one.
		_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = secrets.Delete(context.WithoutCancel(t.Context()), secret.Name, metav1.DeleteOptions{}) })
	return operator{t, s}
}

func (o operator) args(line string) []string {
	return append(strings.Fields(line), "--kubeconfig="+o.env.Kubeconfig, "--cluster-name="+o.env.ClusterName)
}

// try returns an error unless the command ends with the code and prints each of the texts.
func (o operator) try(line, input string, code int, texts ...string) (output string, err error) {
	command := exec.CommandContext(o.t.Context(), o.env.Binary(toolbox.KubectlPlugin), o.args(line)...)
	command.Stdin = strings.NewReader(input)
	printed, _ := command.CombinedOutput()
	output = fmt.Sprintf("$ kubectl openstack %s\n%s", line, printed)
	if got := command.ProcessState.ExitCode(); got != code {
		err = fmt.Errorf("exit code %d, want %d", got, code)
	}
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(string(printed)), " "), text) {
			err = errors.Join(err, fmt.Errorf("the output lacks %q", text))
		}
	}
	return output, err
}

func (o operator) expect(line, input string, code int, texts ...string) {
	o.t.Helper()
	output, err := o.try(line, input, code, texts...)
	o.t.Log(output)
	if err != nil {
		o.t.Error(err)
	}
}

func (o operator) awaitSettled() {
	o.env.Eventually("the plan is empty", func() error {
		if output, err := o.try("plan", "", 0); err != nil {
			return errors.New(output)
		}
		return nil
	})
}

// quarterHourLater moves the cloud's clock, by which gc judges age.
type quarterHourLater struct{}

func (quarterHourLater) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := http.DefaultTransport.RoundTrip(request)
	if err == nil {
		reply.Header.Set("Date", time.Now().Add(15*time.Minute).UTC().Format(http.TimeFormat))
	}
	return reply, err
}

// collectLater runs gc --delete in this process, so that the test need not wait ten minutes.
func (o operator) collectLater() {
	o.t.Helper()
	var output strings.Builder
	argv := append([]string{toolbox.KubectlPlugin}, o.args("gc --delete")...)
	code := cli.Run(o.t.Context(), argv,
		cli.Environment{In: strings.NewReader("yes\n"), Out: &output, Err: &output, Transport: quarterHourLater{}})
	o.t.Log(&output)
	if code != 0 {
		o.t.Errorf("exit code %d", code)
	}
}

const withoutFinalizers = `{"metadata": {"finalizers": null}}`

func pluginService(name, annotations string, port int) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: %s, annotations: {%s}}\nspec: {type: "+
		"LoadBalancer, ports: [{name: p%d, port: %[3]d}]}\n",
		name, annotations, port)
}

func TestPluginOnServices(t *testing.T) {
	s := newScenario(t)
	config := fmt.Sprintf(
		"[LoadBalancer]\nsubnet-id=%s\nmanage-security-groups=true\ncreate-monitor=true\n[Route]\nrouter-id=%s\n",
		s.Seed.SubnetV4.ID, s.Seed.RouterID)
	o, here := newOperator(t, s, config), " -n "+s.Namespace
	servers := s.AddNodes(2)
	manager := s.StartManager(framework.Launch{Config: config, Args: []string{"--configure-cloud-routes=false"}})
	s.AwaitNodes()
	o.expect("doctor", "", 0, "read from Secret kube-system/cloud-config", "2 of 2 Nodes",
		"joins "+s.Seed.SubnetV4.Name, "ok zones")
	o.expect("plan -f -"+here, pluginService("web", "", 80), 2, "create load balancer")
	if writes := s.Proxy.Writes(); len(writes) > 0 {
		t.Errorf("the cloud was written to: %v", writes)
	}

	web := exposeWeb(t, s, "web")
	id := web.Annotations["loadbalancer.openstack.org/load-balancer-id"]
	// Unlike web, guest gets kubectl's record of what was applied.
	guest := filepath.Join(s.Dir, "guest.yaml")
	err := os.WriteFile(guest,
		[]byte(pluginService("guest", "loadbalancer.openstack.org/load-balancer-id: "+id, 81)), 0o600)
	if _, applyErr := s.Kubectl(t.Context(), "apply", "--namespace="+s.Namespace, "--filename="+guest); err != nil ||
		applyErr != nil {
		t.Fatal(err, applyErr)
	}
	o.awaitSettled()
	manager.Stop()
	writes := len(s.Proxy.Writes())
	// No amphora of the lab or the fake reports its health, so members may stay OFFLINE.
	statusCode := 0
	if output, _ := o.try("status service web"+here, "", 0); strings.Contains(output, "OFFLINE") {
		statusCode = 2
	}
	o.expect("status service web"+here, "", statusCode, id, web.Status.LoadBalancer.Ingress[0].IP, "listener TCP:80",
		"member "+servers[0].Name)
	o.expect("status node "+servers[0].Name, "", 0, servers[0].ID)
	o.expect("plan -f -"+here, pluginService("web", "", 443), 2, "create listener TCP:443",
		"resets delete listener TCP:80")
	o.expect("plan -f -"+here, pluginService("guest", "loadbalancer.openstack.org/load-balancer-id: "+id, 82), 2,
		"create listener TCP:82", "delete listener TCP:81")
	o.expect("plan -f -"+here, pluginService("web", "", 80), 0, "Unchanged: 1 of 1")
	o.expect("plan -f -"+here, strings.Replace(pluginService("web", "", 80), "ports", "prots", 1), 1, "prots")
	o.expect("plan", "", 0, "Unchanged: 2 of 2")
	o.expect("gc", "", 0, "has left nothing behind")
	if made := s.Proxy.Writes()[writes:]; len(made) > 0 {
		t.Errorf("the cloud was written to: %v", made)
	}

	services := s.Client.CoreV1().Services(s.Namespace)
	for _, name := range []string{"guest", "web"} {
		_, err := services.Patch(t.Context(), name, types.MergePatchType, []byte(withoutFinalizers),
			metav1.PatchOptions{})
		if err = errors.Join(err, services.Delete(t.Context(), name, metav1.DeleteOptions{})); err != nil {
			t.Fatal(err)
		}
		o.expect("gc --delete --yes", "", 0, "younger than ten minutes")
		o.collectLater()
		o.expect("plan", "", 0)
	}
	s.AwaitNothingLeft()
}

func TestPluginOnVolumes(t *testing.T) {
	s := newScenario(t)
	o := newOperator(t, s, "")
	created, err := s.StartCSIController(framework.Launch{}).Controller.CreateVolume(t.Context(),
		csicall.Create(s.ClusterName))
	if err != nil {
		t.Fatal(err)
	}
	id := created.GetVolume().GetVolumeId()
	o.expect("gc --delete --yes", "", 0, id, "it holds data")
	s.Apply(
		`{apiVersion: v1, kind: PersistentVolume, metadata: {name: data},
  spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
  csi: {driver: cinder.csi.openstack.org, volumeHandle: ` + id + `}}}`)
	s.Apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {volumeName: data, storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	o.expect("status pvc data -n "+s.Namespace, "", 2, "volume 1 GiB", "available", id, "has not bound it")
	o.expect("status pv "+id, "", 0, "PersistentVolume data", "volume 1 GiB")
	o.expect("gc", "", 0, "has left nothing behind")

	s.Apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: typo},
  provisioner: cinder.csi.openstack.org, parameters: {type: fsat}}`)
	s.Apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: plain},
  provisioner: cinder.csi.openstack.org}`)
	o.expect("doctor", "", 2, "StorageClass typo can make no volume", "ok classes StorageClass plain")
}

func withInstanceGroups(t *testing.T) *framework.Framework {
	if underPreviousRoles() {
		t.Skip("those roles have no rights to instance groups")
	}
	s := newScenario(t)
	s.SetValues(framework.ManagerChart, "instanceGroups.enabled=true")
	if _, err := s.Kubectl(t.Context(), "wait", "--for=condition=Established",
		"crd/instancegroups.moorline.io"); err != nil {
		t.Fatal(err)
	}
	return s
}

func workerGroup(s *framework.Framework, replicas int) string {
	return fmt.Sprintf("apiVersion: moorline.io/v1alpha1\nkind: InstanceGroup\nmetadata: {name: workers}\nspec: "+
		"{replicas: %d, flavor: %q, image: %q, networks: [%q], floatingIP: {}}\n",
		replicas, s.Seed.Flavor.Name, s.Seed.Image.Name, s.Seed.Network.Name)
}

func TestPluginOnInstanceGroups(t *testing.T) {
	s := withInstanceGroups(t)
	o := newOperator(t, s, "")
	manager := s.StartManager(framework.Launch{})
	o.expect("plan -f -", workerGroup(s, 1), 2, "seamless create port", "seamless create server workers-")
	s.Apply(workerGroup(s, 1))
	// No kubelet runs, so the server never becomes a ready Node.
	s.Eventually("the group's server runs", func() error {
		_, err := o.try("status instancegroup workers", "", 2, "0 of 1 available, 1 running")
		return err
	})
	o.awaitSettled()
	manager.Stop()
	o.expect("status instancegroup workers", "", 2, "ACTIVE", "floating IP", "server group")
	o.expect("plan -f -", workerGroup(s, 0), 2, "resets delete server workers-")
	o.expect("gc", "", 0, "has left nothing behind")

	groups := s.Dynamic.Resource(v1alpha1.Resource())
	_, err := groups.Patch(t.Context(), "workers", types.MergePatchType, []byte(withoutFinalizers),
		metav1.PatchOptions{})
	if err = errors.Join(err, groups.Delete(t.Context(), "workers", metav1.DeleteOptions{})); err != nil {
		t.Fatal(err)
	}
	o.expect("gc", "", 0, "younger than ten minutes")
	o.collectLater()
	s.AwaitNothingLeft()
}

// TestTeardownLeavesNothing runs the commands that the manual gives.
func TestTeardownLeavesNothing(t *testing.T) {
	s := withInstanceGroups(t)
	o, b := newOperator(t, s, managedGroups), newBalancers(t, s)
	servers := s.AddNodes(1)
	s.StartManager(framework.Launch{Config: managedGroups})
	s.AwaitNodes()
	controller := s.StartCSIController(framework.Launch{})
	s.RegisterCSINode(servers[0])
	s.StartProvisioner(controller)
	protection, err := s.StartControllers(t.Context(),
		"persistentvolumeclaim-protection-controller", "persistentvolume-protection-controller")
	b.check(err)
	t.Cleanup(protection.Kill)
	s.Apply(workerGroup(s, 1))
	s.Apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: plain},
  provisioner: cinder.csi.openstack.org}`)
	s.Apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {storageClassName: plain, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	b.create("web")
	s.Eventually("the claim and the group have their resources", func() error {
		_, err := o.try("status pvc data -n "+s.Namespace, "", 0)
		if left := fmt.Sprint(s.Leftovers()); !strings.Contains(left, "servers/") {
			return fmt.Errorf("there are only %s", left)
		}
		return err
	})

	manual, err := os.ReadFile("../../docs/troubleshooting.md")
	b.check(err)
	commands := regexp.MustCompile("(?s)## Tearing a cluster down.*?```sh\n(.*?)```").FindSubmatch(manual)[1]
	for line := range strings.Lines(string(commands)) {
		if command, isOurs := strings.CutPrefix(line, "kubectl openstack "); isOurs {
			o.expect(command, "", 0, "has left nothing behind")
		} else {
			_, err := s.Kubectl(t.Context(), strings.Fields(line)[1:]...)
			b.check(err)
		}
	}
	if left := s.Leftovers(); len(left) > 0 {
		t.Errorf("there are still %v", left)
	}
}
