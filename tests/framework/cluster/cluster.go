// Package cluster drives the cluster that the script beside it starts: two qemu guests on the
// lab, with our charts installed. Its callers run through `cluster run`.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

const (
	// ControlNode runs our controllers. The other Node belongs to the instance group WorkerGroup.
	ControlNode = "control"
	WorkerGroup = "workers"

	// patience bounds each wait. An emulated guest on a busy machine is very slow.
	patience     = 20 * time.Minute
	pollInterval = 2 * time.Second
)

// Cluster is the running cluster, as one test sees it.
type Cluster struct {
	Dir   string
	Kube  kubernetes.Interface
	Cloud *openstack.Client

	t *testing.T
}

// New waits until both Nodes are Ready.
func New(t *testing.T) *Cluster {
	t.Helper()
	c := &Cluster{Dir: os.Getenv("CLUSTER_DIR"), t: t}
	if c.Dir == "" {
		t.Fatal("run these tests with `make test-cluster`")
	}
	rest, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	c.Check(err)
	c.Kube, err = kubernetes.NewForConfig(rest)
	c.Check(err)

	path := filepath.Join(t.TempDir(), "cloud.conf")
	c.Check(os.WriteFile(path, []byte("[Global]\nuse-clouds = true\n"), 0o600))
	loaded, _, err := config.Source{Paths: []string{path}, Clouds: []string{""}}.Load()
	c.Check(err)
	c.Cloud, err = openstack.NewClient(loaded.Cloud, openstack.Options{UserAgent: "moorline-tests"})
	c.Check(err)
	c.Worker()
	return c
}

// Run runs a subtest, and reports whether it passed.
func (c *Cluster) Run(name string, test func(*testing.T, *Cluster)) bool {
	return c.t.Run(name, func(t *testing.T) {
		own := *c
		own.t = t
		test(t, &own)
	})
}

// Check ends the test on an error.
func (c *Cluster) Check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// ctx outlasts the test's own context, so that every helper also works in a cleanup.
func (c *Cluster) ctx() context.Context { return context.WithoutCancel(c.t.Context()) }

// Eventually waits until the condition returns nil, and logs each minute why it does not.
func (c *Cluster) Eventually(what string, condition func() error) {
	c.t.Helper()
	started, logged := time.Now(), time.Now()
	for err := condition(); err != nil; err = condition() {
		if time.Since(started) > patience {
			c.t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		if time.Since(logged) > time.Minute {
			c.t.Logf("waiting for %s: %v", what, err)
			logged = time.Now()
		}
		time.Sleep(pollInterval)
	}
}

func (c *Cluster) command(input, name string, args ...string) string {
	c.t.Helper()
	cmd := exec.CommandContext(c.ctx(), name, args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := toolbox.Output(cmd)
	c.Check(err)
	return out
}

// Kubectl runs kubectl as the administrator.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	return c.command("", "kubectl", args...)
}

// Script runs a command of the script that started the cluster.
func (c *Cluster) Script(args ...string) {
	c.t.Helper()
	c.command("", filepath.Join(c.Dir, "source", "tests", "framework", "cluster", "cluster"), args...)
}

// Follow runs the first block of commands under a heading of the manual, and returns what they print.
// They must end with the given status.
func (c *Cluster) Follow(page, heading string, status int) string {
	c.t.Helper()
	source := filepath.Join(c.Dir, "source")
	text, err := os.ReadFile(filepath.Join(source, "docs", page))
	c.Check(err)
	block := regexp.MustCompile("(?s)## " + regexp.QuoteMeta(heading) + "\n.*?```sh\n(?:REGISTRY=\\S+\n)?(.*?)```").
		FindSubmatch(text)
	if block == nil {
		c.t.Fatalf("%s has no commands under %q", page, heading)
	}
	cmd := exec.CommandContext(c.ctx(), "bash", "-ec", string(block[1]))
	cmd.Dir = source
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		c.t.Fatalf("%q of %s: want status %d, got %v\n%s", heading, page, status, err, out)
	}
	return string(out)
}

// AwaitCharts waits until both charts' pods are up to date and available.
func (c *Cluster) AwaitCharts() {
	c.t.Helper()
	c.Eventually("the charts' pods", func() error {
		// A slow rollout passes its deadline, which kubectl takes for the end.
		return exec.CommandContext(c.ctx(), "kubectl", "rollout", "status", "--namespace=kube-system",
			"daemonset,deployment", "--timeout=5m").Run()
	})
}

// AwaitLeader waits until a controller manager has taken the lease since the given time.
func (c *Cluster) AwaitLeader(since time.Time) {
	c.t.Helper()
	c.Eventually("a new leader", func() error {
		lease, err := c.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).
			Get(c.ctx(), "cloud-controller-manager", metav1.GetOptions{})
		if err == nil && (lease.Spec.AcquireTime == nil || lease.Spec.AcquireTime.Time.Before(since) ||
			ptr.Deref(lease.Spec.HolderIdentity, "") == "") {
			err = errors.New("there is none")
		}
		return err
	})
}

// AwaitEvent waits until an object has had an Event since the given time.
func (c *Cluster) AwaitEvent(name, reason string, since time.Time) {
	c.t.Helper()
	c.Eventually("the Event "+reason+" on "+name, func() error {
		list, err := c.Kube.CoreV1().Events(metav1.NamespaceDefault).List(c.ctx(),
			metav1.ListOptions{FieldSelector: "involvedObject.name=" + name + ",reason=" + reason})
		recent := func(event corev1.Event) bool { return !event.LastTimestamp.Time.Before(since.Truncate(time.Second)) }
		if err == nil && !slices.ContainsFunc(list.Items, recent) {
			err = errors.New("there was none")
		}
		return err
	})
}

// Apply applies a YAML stream.
func (c *Cluster) Apply(manifest string) {
	c.t.Helper()
	c.command(manifest, "kubectl", "apply", "--filename=-")
}

// Node reads a Node.
func (c *Cluster) Node(name string) *corev1.Node {
	c.t.Helper()
	node, err := c.Kube.CoreV1().Nodes().Get(c.ctx(), name, metav1.GetOptions{})
	c.Check(err)
	return node
}

// Worker waits for the instance group to have a Node that takes pods and is none of those given.
func (c *Cluster) Worker(except ...*corev1.Node) (worker *corev1.Node) {
	c.t.Helper()
	c.Eventually("a worker", func() error {
		list, err := c.Kube.CoreV1().Nodes().List(c.ctx(),
			metav1.ListOptions{LabelSelector: "moorline.io/instance-group=" + WorkerGroup})
		if err != nil {
			return err
		}
		if len(list.Items) != 1 {
			return fmt.Errorf("the group has %d Nodes", len(list.Items))
		}
		worker = &list.Items[0]
		for _, old := range except {
			if old.Name == worker.Name {
				return errors.New(old.Name + " is still there")
			}
		}
		if !Ready(worker) || len(worker.Spec.Taints) > 0 {
			return fmt.Errorf("%s is not Ready, or has the taints %v", worker.Name, worker.Spec.Taints)
		}
		return nil
	})
	return worker
}

// Ready reports whether a Node is Ready.
func Ready(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// ServerID is the ID of a Node's server, as its own kubelet reports it.
func ServerID(node *corev1.Node) string { return node.Status.NodeInfo.SystemUUID }

// Address is a Node's address on the Nodes' network.
func Address(node *corev1.Node) string {
	internal := func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }
	return node.Status.Addresses[slices.IndexFunc(node.Status.Addresses, internal)].Address
}

// Pod waits for a Ready pod of an app on a Node.
func (c *Cluster) Pod(app, node string) (found *corev1.Pod) {
	c.t.Helper()
	c.Eventually("a pod of "+app+" on "+node, func() error {
		list, err := c.Kube.CoreV1().Pods(metav1.NamespaceDefault).List(c.ctx(),
			metav1.ListOptions{LabelSelector: "app=" + app, FieldSelector: "spec.nodeName=" + node})
		if err != nil {
			return err
		}
		for _, pod := range list.Items {
			if status := pod.Status.ContainerStatuses; pod.DeletionTimestamp == nil && len(status) > 0 &&
				status[0].Ready {
				found = &pod
				return nil
			}
		}
		return fmt.Errorf("none of %d is Ready", len(list.Items))
	})
	return found
}
