// Package lbtest runs the Service controller in the test's own process, against the fake cloud and
// in the fake time of testing/synctest. Tests see only what a user would: Services, Events, the
// cloud's state, and where a client's connection would end.
package lbtest

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"

	"github.com/moorline/moorline/pkg/ccm/service"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/fakekube"
)

// SettleTime is enough for any work that nothing holds up, and for a few drift checks after it.
const SettleTime = 3 * time.Minute

// Cluster is a Kubernetes API with a Service controller. Its methods end the test on an error.
type Cluster struct {
	Cloud *fakecloud.Cloud
	// Kube is the test's own client.
	Kube *fake.Clientset
	// Policy is read at each Start.
	Policy service.Policy
	// Transport is the controller's way to the Cloud. Wrap it before Start to measure that.
	Transport http.RoundTripper

	t        *testing.T
	settings string
	process  *process
	nodePort int32
	pods     int

	mu     sync.Mutex
	store  *fakekube.Store
	events []Event
}

// Run plays a scenario in fake time, on a new cloud and a cluster with two Nodes whose controller
// runs. The settings are lines of [LoadBalancer], and may go on to other sections.
func Run(t *testing.T, options fakecloud.Options, settings string, scenario func(*testing.T, *Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := NewCluster(t, fakecloud.New(options), NewUID(), settings)
		c.AddNode("node-1")
		c.AddNode("node-2")
		c.Start()
		scenario(t, c)
	})
}

// NewCluster has no Nodes, and its controller has not started. Call it inside synctest.Test.
func NewCluster(t *testing.T, cloud *fakecloud.Cloud, id types.UID, settings string) *Cluster {
	t.Helper()
	c := &Cluster{
		Cloud: cloud, Transport: cloud, Kube: fake.NewSimpleClientset(), Policy: service.DefaultPolicy(),
		t: t, settings: settings, nodePort: 30000,
	}
	c.store = fakekube.NewStore(c.Kube.Tracker())
	c.store.Serve(context.WithoutCancel(t.Context()), &c.mu, &c.Kube.Fake)
	c.Create(&v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes", UID: id}})
	t.Cleanup(func() {
		c.Stop()
		if t.Failed() {
			c.logHistory()
		}
	})
	return c
}

// NewUID returns a UID as the API server would make it.
func NewUID() types.UID { return uuid.NewUUID() }

// Must ends the test on an error.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Wait lets fake time pass.
func (c *Cluster) Wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Settle waits for SettleTime.
func (c *Cluster) Settle() { c.Wait(SettleTime) }

// Within waits until the condition holds, and ends the test if that takes longer than the limit.
func (c *Cluster) Within(limit time.Duration, what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(limit); !holds(); c.Wait(time.Second) {
		if time.Now().After(deadline) {
			c.t.Fatalf("not within %s: %s", limit, what)
		}
	}
}

// Event is one that the controller recorded.
type Event struct {
	Time                          time.Time
	Object, Type, Reason, Message string
}

// Events returns those about the objects of that name.
func (c *Cluster) Events(name string) []Event {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.events), func(e Event) bool { return e.Object != name })
}

// Warnings returns the Events about the objects of that name that are Warnings.
func (c *Cluster) Warnings(name string) []Event {
	return slices.DeleteFunc(c.Events(name), func(e Event) bool { return e.Type != v1.EventTypeWarning })
}

// ExpectWarning fails the test unless one Warning about the object has all the texts.
func (c *Cluster) ExpectWarning(name string, texts ...string) {
	c.t.Helper()
	if !mentions(c.Warnings(name), texts) {
		c.t.Errorf("%s has no Warning with %q", name, texts)
	}
}

// ExpectEvent is ExpectWarning for an Event of any type.
func (c *Cluster) ExpectEvent(name string, texts ...string) {
	c.t.Helper()
	if !mentions(c.Events(name), texts) {
		c.t.Errorf("%s has no Event with %q", name, texts)
	}
}

func mentions(events []Event, texts []string) bool {
	return slices.ContainsFunc(events, func(e Event) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(e.Message, text) })
	})
}

type recorder struct {
	record.EventRecorder
	c *Cluster
}

func (r recorder) Event(object runtime.Object, kind, reason, message string) {
	event := Event{Time: time.Now(), Type: kind, Reason: reason, Message: message}
	if reference, isReference := object.(*v1.ObjectReference); isReference {
		event.Object = reference.Name
	} else {
		event.Object = fakekube.Meta(object).GetName()
	}
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	r.c.events = append(r.c.events, event)
}

func (r recorder) Eventf(object runtime.Object, kind, reason, format string, args ...any) {
	r.Event(object, kind, reason, fmt.Sprintf(format, args...))
}

// logHistory shows the last writes and Events in order of time.
func (c *Cluster) logHistory() {
	const shown, clock = 40, "15:04:05.000"
	var lines []string
	for _, write := range c.Cloud.Writes() {
		lines = append(lines, fmt.Sprintf("%s %.260s", write.Time.Format(clock), write))
	}
	for _, e := range c.events {
		lines = append(lines,
			fmt.Sprintf("%s %s %s %s: %s", e.Time.Format(clock), e.Object, e.Type, e.Reason, e.Message))
	}
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(a[:len(clock)], b[:len(clock)]) })
	if len(lines) > 0 {
		c.t.Logf("the last writes and Events:\n%s", strings.Join(lines[max(0, len(lines)-shown):], "\n"))
	}
}
