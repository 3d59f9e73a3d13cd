//go:build cluster

package cluster_test

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework/cluster"
)

// statefulSet takes a name and more of the claim's spec. Its pod prefers the worker.
const statefulSet = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: %[1]s}
spec:
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, preference: {matchExpressions: [{key: moorline.io/instance-group, operator: Exists}]}}
      containers: [{` + cluster.EchoContainer + `, volumeMounts: [{name: data, mountPath: /data}]}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: csi-cinder-sc-delete, accessModes: [ReadWriteOnce], %[2]s}
`

const oneGiB = "resources: {requests: {storage: 1Gi}}"

// createStatefulSet makes one that goes when the test ends, along with its volume.
func createStatefulSet(t *testing.T, c *cluster.Cluster, name, claim string) {
	t.Helper()
	c.Apply(fmt.Sprintf(statefulSet, name, claim))
	t.Cleanup(func() {
		volume := c.Kubectl("get", "pvc/data-"+name+"-0", "--output=jsonpath={.spec.volumeName}")
		c.Kubectl("delete", "statefulset", name)
		c.Kubectl("wait", "pv/"+volume, "--for=delete", "--timeout=20m")
	})
}

func startOnWorker(t *testing.T, c *cluster.Cluster, name, claim string) *corev1.Pod {
	t.Helper()
	createStatefulSet(t, c, name, claim)
	return c.Pod(name, c.Worker().Name)
}

func moveToControl(c *cluster.Cluster, name string) *corev1.Pod {
	c.Kubectl("patch", "statefulset", name, "--patch",
		`{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "control"}}}}}`)
	return c.Pod(name, cluster.ControlNode)
}

func expectText(t *testing.T, c *cluster.Cluster, pod *corev1.Pod, want string) {
	t.Helper()
	if got := c.Ask(pod, "/read"); got != want {
		t.Errorf("%s on %s reads %q, want %q", pod.Name, pod.Spec.NodeName, got, want)
	}
}

func TestVolumeMovesGrowsAndIsRestored(t *testing.T) {
	c := cluster.New(t)
	text := rand.Text()
	pod := startOnWorker(t, c, "db", oneGiB)
	c.Ask(pod, "/write?text="+text)

	c.Run("move", func(t *testing.T, c *cluster.Cluster) {
		pod = moveToControl(c, "db")
		expectText(t, c, pod, text)
	})
	c.Run("grow", func(t *testing.T, c *cluster.Cluster) {
		c.Kubectl("patch", "pvc/data-db-0", "--patch", `{"spec": {"resources": {"requests": {"storage": "2Gi"}}}}`)
		c.Kubectl("wait", "pvc/data-db-0", "--for=jsonpath={.status.capacity.storage}=2Gi", "--timeout=20m")
		if size, err := strconv.Atoi(c.Ask(pod, "/size")); err != nil || size < 1900<<20 {
			t.Errorf("the filesystem has %d bytes (%v)", size, err)
		}
		if now := c.Pod("db", cluster.ControlNode); now.UID != pod.UID ||
			now.Status.ContainerStatuses[0].RestartCount > 0 {
			t.Error("the pod was restarted")
		}
		expectText(t, c, pod, text)
	})
	c.Run("restore", func(t *testing.T, c *cluster.Cluster) {
		c.Apply(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: db}, spec: {
			volumeSnapshotClassName: csi-cinder-snapclass, source: {persistentVolumeClaimName: data-db-0}}}`)
		t.Cleanup(func() { c.Kubectl("delete", "volumesnapshot/db") })
		c.Kubectl("wait", "volumesnapshot/db", "--for=jsonpath={.status.readyToUse}=true", "--timeout=20m")
		c.Ask(pod, "/write?text=later")
		expectText(t, c, startOnWorker(t, c, "copy", `resources: {requests: {storage: 2Gi}},
        dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: db}`), text)
	})
}

func TestVolumeOutlivesItsServer(t *testing.T) {
	c := cluster.New(t)
	text, worker := rand.Text(), c.Worker()
	c.Ask(startOnWorker(t, c, "survivor", oneGiB), "/write?text="+text)

	// Or else the pod might wait for the server's replacement.
	c.Kubectl("annotate", "instancegroup", cluster.WorkerGroup, "moorline.io/paused=true")
	resume := func() { c.Kubectl("annotate", "instancegroup", cluster.WorkerGroup, "moorline.io/paused-") }
	t.Cleanup(resume)
	c.Check(nova.New(c.Cloud).DeleteServer(t.Context(), cluster.ServerID(worker)))
	c.Kubectl("wait", "node/"+worker.Name, "--for=delete", "--timeout=20m")
	c.Eventually("the pod to be scheduled again", func() error {
		node := c.Kubectl("get", "pod/survivor-0", "--ignore-not-found", "--output=jsonpath={.spec.nodeName}")
		if node != cluster.ControlNode {
			return fmt.Errorf("it is on %q", node)
		}
		return nil
	})
	resume()
	expectText(t, c, c.Pod("survivor", cluster.ControlNode), text)
	c.Worker(worker)
}
