package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const (
	trafficPort = "8080"
	// The Nodes answer on all three, whatever the Service says at the moment.
	firstNodePort, secondNodePort, healthNodePort = 30080, 30081, 30090

	trafficRequest = "GET / HTTP/1.0\r\n\r\n"
	trafficReply   = "HTTP/1.0 200 OK\r\n\r\nhello"
)

// answerOn stands in for kube-proxy and a Pod. It ignores a PROXY header before the request.
func answerOn(t *testing.T, address string, ports ...int) {
	t.Helper()
	for _, port := range ports {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(address, strconv.Itoa(port)))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go answerOnce(conn)
			}
		}()
	}
}

func answerOnce(conn net.Conn) {
	defer conn.Close()
	var request []byte
	for chunk := make([]byte, 1024); !bytes.HasSuffix(request, []byte("\r\n\r\n")); {
		n, err := conn.Read(chunk)
		if err != nil {
			return
		}
		request = append(request, chunk[:n]...)
	}
	_, _ = io.WriteString(conn, trafficReply)
}

// traffic is a client that asks without pause, each time on a new connection.
type traffic struct {
	mu       sync.Mutex
	answered int
	failures []error
}

func startTraffic(t *testing.T, address string) *traffic {
	t.Helper()
	client := &traffic{}
	var running sync.WaitGroup
	running.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
			err := askOnce(t.Context(), address)
			client.mu.Lock()
			if err == nil {
				client.answered++
			} else {
				client.failures = append(client.failures, err)
			}
			client.mu.Unlock()
		}
	})
	t.Cleanup(running.Wait)
	return client
}

func askOnce(ctx context.Context, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	if _, err := io.WriteString(conn, trafficRequest); err != nil {
		return err
	}
	reply, err := io.ReadAll(conn)
	if err == nil && string(reply) != trafficReply {
		err = fmt.Errorf("the reply was %q", reply)
	}
	return err
}

func (c *traffic) tally() (answered int, failures []error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.answered, c.failures
}

// awaitMore waits until several more requests have ended, one way or the other.
func (c *traffic) awaitMore(s *framework.Framework) {
	ended := func() int { answered, failures := c.tally(); return answered + len(failures) }
	goal := ended() + 10
	s.Eventually("requests go on", func() error {
		if ended() < goal {
			return fmt.Errorf("%d of %d", ended(), goal)
		}
		return nil
	})
}

type namedEdit struct {
	name string
	edit serviceEdit
}

func seamlessEdits() []namedEdit {
	ranges := func(cidrs ...string) serviceEdit {
		return func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = cidrs }
	}
	policy := func(policy corev1.ServiceExternalTrafficPolicy, healthPort int32) serviceEdit {
		return func(s *corev1.Service) { s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort = policy, healthPort }
	}
	return []namedEdit{
		{"add a port in front", withPorts("8443", trafficPort)},
		{"remove that port", withPorts(trafficPort)},
		{"change the node port", func(s *corev1.Service) { s.Spec.Ports[0].NodePort = secondNodePort }},
		{"add a monitor", withAnnotation(lbPrefix+"enable-health-monitor", "true")},
		{"tune the monitor", withAnnotation(lbPrefix+"health-monitor-delay", "10")},
		{"turn to Local", policy(corev1.ServiceExternalTrafficPolicyLocal, healthNodePort)},
		{"turn to Cluster", policy(corev1.ServiceExternalTrafficPolicyCluster, 0)},
		{"remove the monitor", withAnnotation(lbPrefix+"enable-health-monitor", "false")},
		{"set source ranges", ranges("127.0.0.0/8")},
		{"change source ranges", ranges("127.0.0.0/9", "127.128.0.0/9")},
		{"clear source ranges", ranges()},
		{"change the method", withAnnotation(lbPrefix+"lb-method", "LEAST_CONNECTIONS")},
		{"set session affinity", func(s *corev1.Service) { s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP }},
		{"change a time-out", withAnnotation(lbPrefix+"timeout-client-data", "60000")},
		{"limit connections", withAnnotation(lbPrefix+"connection-limit", "1000")},
		{"add tags", withAnnotation("moorline.io/tags", "team-a")},
		{"turn PROXY on", withAnnotation(annotation.ProxyProtocol, "v1")},
		{"change the PROXY version", withAnnotation(annotation.ProxyProtocol, "v2")},
		{"turn PROXY off", withAnnotation(annotation.ProxyProtocol, "false")},
	}
}

func TestSeamlessEditsFailNoRequest(t *testing.T) {
	b := newBalancers(t, newFakeScenario(t, fakecloud.Options{Forward: true, EnforceSecurityGroups: true}))
	servers := b.CreateServers(3)
	for _, server := range b.Fake.Snapshot().Servers.All() {
		answerOn(t, server.Address(), firstNodePort, secondNodePort, healthNodePort)
	}
	const ownGroups = "[LoadBalancer]\nmanage-security-groups=true\n"
	b.RegisterNodes(servers[:2]...)
	manager := b.start(0, framework.Launch{Config: ownGroups})
	b.create("web", withPorts(trafficPort), func(s *corev1.Service) { s.Spec.Ports[0].NodePort = firstNodePort })
	first := b.service("web")
	client := startTraffic(t, net.JoinHostPort(b.address("web"), trafficPort))
	client.awaitMore(b.Framework)
	// Each write now takes long enough for a wrong order of writes to fail a request.
	b.Fake.Configure(func(o *fakecloud.Options) { o.Latency = 10 * time.Millisecond })

	under := func(name, reason string, change func()) {
		t.Helper()
		writes := len(b.Proxy.Writes())
		b.untilEvent("web", reason, change)
		client.awaitMore(b.Framework)
		if _, failures := client.tally(); len(failures) > 0 || len(b.Proxy.Writes()) == writes {
			t.Fatalf("%s: %d requests failed (%v) over the writes %v",
				name, len(failures), failures[:min(len(failures), 1)], b.Proxy.Writes()[writes:])
		}
	}
	for _, step := range seamlessEdits() {
		under(step.name, "EnsuredLoadBalancer", func() { b.submitEdit("web", step.edit) })
	}
	under("replace a Node", "UpdatedLoadBalancer", func() {
		b.RegisterNodes(servers[2])
		b.AwaitNodes()
		b.check(b.Client.CoreV1().Nodes().Delete(t.Context(), servers[0].Name, metav1.DeleteOptions{}))
	})
	_, nodeGroupMode := b.addNodeGroup()
	under("move rules to the Nodes' group",
		"EnsuredLoadBalancer", func() { b.reconfigure(manager, ownGroups+nodeGroupMode) })
	under("move rules back", "EnsuredLoadBalancer", func() { b.reconfigure(manager, ownGroups) })
	b.wantIdentity("web", first)
	answered, _ := client.tally()
	t.Logf("%d requests, none failed", answered)

	// A new listener protocol is classed as a gap, and shows that this client would notice one.
	b.edit("web", withAnnotation(annotation.XForwardedFor, "true"))
	if _, failures := client.tally(); len(failures) == 0 {
		t.Error("replacing the listener failed no request")
	}
}
