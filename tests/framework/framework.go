// Package framework sets up an end-to-end scenario, a benchmark or the demo: a cluster
// with Moorline installed, a fake or real cloud behind a recording proxy, and our real programs.
//
// When a scenario ends, its programs are stopped, and what it left in the cluster and the cloud
// is removed. It fails if Kubernetes refused one of its programs a request, or if one of them
// panicked or reported a data race.
package framework

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/controlplane"
)

// patience is generous because the machine and the cloud may be slow. A passing test never waits it out.
const patience = 4 * time.Minute

// T is the part of testing.TB that a Framework needs.
type T interface {
	Cleanup(func())
	Context() context.Context
	Errorf(format string, args ...any)
	Failed() bool
	Fatalf(format string, args ...any)
	Helper()
	Logf(format string, args ...any)
}

// Framework is one scenario's use of a cluster and a cloud. Its methods end the test on an error.
type Framework struct {
	*controlplane.Cluster
	*Cloud
	// Namespace is new and empty.
	Namespace string
	// ClusterName is unique, and is what programs get as --cluster-name and --cluster.
	ClusterName string
	// Dir is removed at the end. Its path is short enough for sockets.
	Dir string

	t           T
	metadataURL string

	mu       sync.Mutex
	programs []*controlplane.Process
}

// New prepares a scenario. A controller manager acts on the whole cluster, so only one Framework at a
// time may use it. Several may share a Cloud.
func New(t T, c *controlplane.Cluster, cloud *Cloud) *Framework {
	t.Helper()
	name := uniqueName()
	s := &Framework{Cluster: c, Cloud: cloud, Namespace: name, ClusterName: name, Dir: tempDir(t), t: t}
	s.metadataURL = serveMetadata(t, nil)
	_, err := c.Client.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	check(t, err)
	earlier, err := c.Forbidden()
	check(t, err)
	t.Cleanup(func() { s.finish(len(earlier)) })
	return s
}

func (s *Framework) finish(forbiddenEarlier int) {
	for _, program := range slices.Backward(s.programs) {
		program.Kill()
		if log := program.Log(); strings.Contains(log, "WARNING: DATA RACE") || strings.Contains(log, "\npanic: ") {
			s.t.Errorf("%s panicked or has a data race:\n%s", program.Name, log)
		}
	}
	forbidden, err := s.Forbidden()
	if err != nil {
		s.t.Errorf("%v", err)
	} else if forbidden = forbidden[forbiddenEarlier:]; len(forbidden) > 0 {
		s.t.Errorf("Kubernetes answered 403:\n%s", strings.Join(slices.Compact(forbidden), "\n"))
	}
	if s.t.Failed() {
		for _, program := range s.programs[max(0, len(s.programs)-4):] {
			s.t.Logf("the last lines of %s:\n%s", program.Name, program.Tail(40))
		}
	}
	ctx, cancel := cleanupContext(s.t)
	defer cancel()
	if err := s.Reset(ctx); err != nil {
		s.t.Errorf("emptying the cluster: %v", err)
	}
}

// Apply applies YAML objects, by default in the scenario's namespace.
func (s *Framework) Apply(manifest string) {
	s.t.Helper()
	check(s.t, s.Cluster.Apply(s.t.Context(), s.Namespace, manifest))
}

// Eventually calls condition until it returns nil. It gives up after some minutes.
func (s *Framework) Eventually(what string, condition func() error) {
	s.t.Helper()
	eventually(s.t, what, condition)
}

// Events returns the Events about the objects of that name, in any namespace. See IsAllocatorNoise.
func (s *Framework) Events(name string) []corev1.Event {
	s.t.Helper()
	list, err := s.Client.CoreV1().Events("").List(s.t.Context(), metav1.ListOptions{})
	check(s.t, err)
	return slices.DeleteFunc(list.Items, func(e corev1.Event) bool {
		return e.InvolvedObject.Name != name || IsAllocatorNoise(e)
	})
}

// IsAllocatorNoise is true of the API server's own Warnings, which it raises when its check of
// cluster IPs or node ports runs just as a Service is made.
func IsAllocatorNoise(event corev1.Event) bool {
	return strings.HasSuffix(event.ReportingController, "allocator-repair-controller")
}

// Warnings returns those of Events that are Warnings.
func (s *Framework) Warnings(name string) []corev1.Event {
	s.t.Helper()
	return slices.DeleteFunc(s.Events(name), func(e corev1.Event) bool { return e.Type != corev1.EventTypeWarning })
}

// SetValues upgrades one of our charts with more values, such as "instanceGroups.enabled=true",
// until the scenario ends. Programs started afterwards get the new arguments and rights.
func (s *Framework) SetValues(chart string, values ...string) {
	s.t.Helper()
	check(s.t,
		HelmInstall(s.t.Context(), s.Cluster, "charts/"+chart, "--reuse-values", "--set="+strings.Join(values, ",")))
	s.t.Cleanup(func() {
		ctx, cancel := cleanupContext(s.t)
		defer cancel()
		for _, program := range s.programs {
			program.Kill()
		}
		if _, err := s.Helm(ctx, "rollback", chart, "--namespace=kube-system"); err != nil {
			s.t.Errorf("%v", err)
		}
	})
}

func eventually(t T, what string, condition func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := controlplane.Poll(ctx, condition); err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}

// cleanupContext is needed because a test's own context ends before its clean-up begins.
func cleanupContext(t T) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(t.Context()), patience)
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func tempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "moorline-")
	check(t, err)
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Errorf("%v", err)
		}
	})
	return dir
}

func uniqueName() string { return fmt.Sprintf("e2e-%.6s", strings.ToLower(rand.Text())) }
