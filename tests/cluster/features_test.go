//go:build cluster

package cluster_test

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework/cluster"
)

func TestOpenConnectionsSurviveDraining(t *testing.T) {
	c := cluster.New(t)
	c.WebPods()
	for _, provider := range []string{amphora, ovn} {
		c.Run(provider, func(t *testing.T, c *cluster.Cluster) { drainWorker(t, c, provider) })
	}
}

func drainWorker(t *testing.T, c *cluster.Cluster, provider string) {
	c.Expose("drain", "web", 80, map[string]string{cluster.ProviderKey: provider, "moorline.io/drain-timeout": "90s"})
	// With this policy, an answer names the member that carried it.
	c.Edit("drain", policy(corev1.ServiceExternalTrafficPolicyLocal))
	target, control, worker := c.Target("drain"), c.Node(cluster.ControlNode), c.Worker()
	c.AwaitQuiet("drain")
	awaitBothPods(t, c, target, "")
	var held []func() (string, error)
	for range 16 {
		held = append(held, cluster.Customer.Hold(target))
	}

	c.Edit("drain", annotate("node-selector", corev1.LabelHostname+"="+control.Name))
	draining := map[string]int{cluster.Address(control): 1, cluster.Address(worker): 0}
	if provider == ovn {
		// It has no weights. The member goes, and only its security group waits.
		delete(draining, cluster.Address(worker))
	}
	c.AwaitWeights("drain", draining)
	time.Sleep(30 * time.Second)
	for range 20 {
		if answer, err := cluster.Customer.Get(t.Context(), target); !strings.HasPrefix(answer, control.Name) {
			t.Fatalf("a new connection got %q (%v)", answer, err)
		}
	}
	drained := 0
	for _, finish := range held {
		answer, err := finish()
		if c.Check(err); strings.HasPrefix(answer, worker.Name) {
			drained++
		}
	}
	if t.Logf("%d of %d open connections were the draining member's", drained, len(held)); drained == 0 {
		t.Fail()
	}
	c.LosesNoRequest(func() { c.AwaitWeights("drain", map[string]int{cluster.Address(control): 1}) }, target)
}

func TestGroupSharesOneAddress(t *testing.T) {
	c := cluster.New(t)
	c.WebPods()
	for _, provider := range []string{amphora, ovn} {
		c.Run(provider, func(t *testing.T, c *cluster.Cluster) {
			group := map[string]string{
				cluster.ProviderKey: provider, "moorline.io/load-balancer-group": "edge-" + provider,
			}
			c.Expose("first", "web", 80, group)
			c.Expose("second", "web", 81, group)
			first, second := c.Target("first"), c.Target("second")
			if address, _, _ := net.SplitHostPort(first); second != net.JoinHostPort(address, "81") {
				t.Fatalf("the Services are at %s and %s", first, second)
			}
			id := c.LoadBalancer("second").ID
			c.LosesNoRequest(func() {
				c.AwaitWrite("second", func() { c.Kubectl("delete", "service", "first", "--timeout=20m") })
			}, second)
			c.Check(cluster.Customer.IsKeptOut(t.Context(), first))
			c.Kubectl("delete", "service", "second", "--timeout=20m")
			awaitDeleted(t, c, id)
		})
	}
}

func awaitDeleted(t *testing.T, c *cluster.Cluster, id string) {
	t.Helper()
	c.Eventually("load balancer "+id+" to go", func() error {
		_, found, err := octavia.New(c.Cloud).LoadBalancer(t.Context(), id)
		if found {
			return errors.New("it is there")
		}
		return err
	})
}

func TestReplacementKeepsTheAddress(t *testing.T) {
	c := cluster.New(t)
	c.WebPods()
	c.Expose("moving", "web", 80,
		map[string]string{cluster.ProviderKey: amphora, "moorline.io/allow-replacement": "true"})
	target := c.Target("moving")
	c.AwaitQuiet("moving")
	boundPort := func() string {
		address, _, _ := net.SplitHostPort(target)
		found, err := neutron.New(c.Cloud).ListFloatingIPs(t.Context(), neutron.FloatingIPFilter{Address: address})
		c.Check(err)
		return found[0].PortID
	}
	old, oldPort := c.LoadBalancer("moving"), boundPort()
	finish := cluster.Customer.Hold(target)
	c.LosesNoRequest(func() {
		c.Edit("moving", annotate(cluster.ProviderKey, ovn))
		c.Eventually("the floating IP to move", func() error {
			if boundPort() == oldPort {
				return errors.New("it has not")
			}
			return nil
		})
		// Whether it survives depends on the cloud's routers, so this is only reported.
		time.Sleep(10 * time.Second)
		answer, err := finish()
		t.Logf("a connection that was open during the move got %q (%v)", answer, err)
		awaitDeleted(t, c, old.ID)
		c.AwaitQuiet("moving")
	}, target)
	if now, at := c.LoadBalancer("moving"), c.Target("moving"); old.Provider != amphora || now.Provider != ovn ||
		at != target {
		t.Errorf("it went from %s at %s to %s at %s", old.Provider, target, now.Provider, at)
	}
}

// issueCertificate writes a Secret as cert-manager does, and returns the certificate.
func issueCertificate(c *cluster.Cluster, secret string) []byte {
	chain, key, err := certutil.GenerateSelfSignedCertKey("shop.example.com", nil, nil)
	c.Check(err)
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: %s},
		stringData: {tls.crt: %q, tls.key: %q}}`, secret, chain, key))
	leaf, _ := pem.Decode(chain)
	return leaf.Bytes
}

func TestCertificateIsRenewedUnderTraffic(t *testing.T) {
	c := cluster.New(t)
	c.WebPods()
	first := issueCertificate(c, "web-tls")
	t.Cleanup(func() { c.Kubectl("delete", "secret", "web-tls") })
	c.Expose("secure", "web", 443, map[string]string{cluster.ProviderKey: amphora, "moorline.io/tls-secret": "web-tls"})
	target := c.Target("secure")
	awaitServed := func(want []byte) {
		c.Eventually("the Secret's certificate to be served", func() error {
			served, err := cluster.Customer.Certificate(target)
			if err == nil && !bytes.Equal(served.Raw, want) {
				err = errors.New("another is")
			}
			return err
		})
		c.AwaitQuiet("secure")
	}
	awaitServed(first)
	c.LosesNoRequest(func() { awaitServed(issueCertificate(c, "web-tls")) }, target)
}

// Only the readiness gate keeps the old pod until the new one is a member.
const gatedPods = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      readinessGates: [{conditionType: moorline.io/member-ready}]
      terminationGracePeriodSeconds: 90
      containers: [{` + cluster.EchoContainer + `, lifecycle: {preStop: {sleep: {seconds: 60}}}}]
`

func TestPodsAsMembersLoseNoRequestInARollingUpdate(t *testing.T) {
	c := cluster.New(t)
	providers := []string{amphora, ovn}
	for _, provider := range providers {
		c.Expose("direct-"+provider, "direct", 80,
			map[string]string{cluster.ProviderKey: provider, "moorline.io/members": "pods"})
	}
	c.Apply(fmt.Sprintf(gatedPods, "direct"))
	t.Cleanup(func() { c.Kubectl("delete", "deployment", "direct") })
	awaitOnlyPod := func() string {
		c.Kubectl("rollout", "status", "deployment/direct")
		var addresses []string
		c.Eventually("the old pod to go", func() error {
			addresses = strings.Fields(
				c.Kubectl("get", "pods", "--selector=app=direct", "--output=jsonpath={.items[*].status.podIP}"))
			if len(addresses) != 1 {
				return fmt.Errorf("the pods are %v", addresses)
			}
			return nil
		})
		for _, provider := range providers {
			c.AwaitWeights("direct-"+provider, map[string]int{addresses[0]: 1})
		}
		return addresses[0]
	}
	old := awaitOnlyPod()
	c.LosesNoRequest(func() {
		c.Kubectl("rollout", "restart", "deployment/direct")
		if awaitOnlyPod() == old {
			t.Error("the pod was not replaced")
		}
	}, c.Target("direct-"+amphora), c.Target("direct-"+ovn))
}
