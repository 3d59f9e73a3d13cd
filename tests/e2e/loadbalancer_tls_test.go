package e2e

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/http"
	"path"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/tlssecret"
)

// storeInBarbican creates a secret or a container until the scenario ends, and returns its URL.
func (b *balancers) storeInBarbican(collection string, body any) string {
	b.t.Helper()
	var reply struct {
		Secret    string `json:"secret_ref"`
		Container string `json:"container_ref"`
	}
	request := openstack.Request{
		Service: openstack.KeyManager, Op: "store", Method: http.MethodPost, Path: collection, Body: body,
	}
	b.check(b.API.Do(b.t.Context(), request, &reply))
	ref := reply.Secret + reply.Container
	b.t.Cleanup(func() {
		request := openstack.Request{
			Service: openstack.KeyManager, Op: "discard", Method: http.MethodDelete,
			Path: openstack.Path(collection, path.Base(ref)),
		}
		if err := b.API.Do(context.Background(), request, nil); err != nil {
			b.t.Errorf("removing %s: %v", ref, err)
		}
	})
	return ref
}

// addCertificate returns the URL of a self-signed certificate that Octavia can use.
func (b *balancers) addCertificate(host string) string {
	b.t.Helper()
	if b.Fake != nil {
		return b.Fake.AddCertificateContainer(host)
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	b.check(err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: host},
		DNSNames:  []string{host},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	b.check(err)

	var parts []map[string]string
	for name, block := range map[string]*pem.Block{
		"certificate": {Type: "CERTIFICATE", Bytes: certificate},
		"private_key": {Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)},
	} {
		ref := b.storeInBarbican("secrets",
			map[string]string{"payload": string(pem.EncodeToMemory(block)), "payload_content_type": "text/plain"})
		parts = append(parts, map[string]string{"name": name, "secret_ref": ref})
	}
	return b.storeInBarbican("containers", map[string]any{"type": "certificate", "name": host, "secret_refs": parts})
}

func (b *balancers) needBarbican() {
	b.t.Helper()
	if has, err := b.API.Has(b.t.Context(), openstack.KeyManager); err == nil && !has {
		b.t.Skip("the cloud has no Barbican")
	}
}

func TestLoadBalancerTLSAndProxyProtocol(t *testing.T) {
	b := newBalancers(t, newScenario(t))
	b.needBarbican()
	shop, blog := b.addCertificate("shop.example.com"), b.addCertificate("blog.example.com")
	b.start(1, framework.Launch{})
	b.create("web", withPorts("80", "443", "443/UDP"))
	first := b.service("web")

	b.edit("web", withAnnotation("moorline.io/port.443.tls-container-ref", shop),
		withAnnotation("moorline.io/port.443.sni-container-refs", blog))
	b.awaitShape("web", "TCP:80 > TCP x1", "TERMINATED_HTTPS:443 > HTTP x1", "UDP:443 > UDP x1")
	for _, listener := range b.inCloud("web").listeners {
		if listener.Protocol == "TERMINATED_HTTPS" &&
			(listener.Certificate != shop || !slices.Equal(listener.SNICertificates, []string{blog})) {
			t.Errorf("the listener has %s and %v", listener.Certificate, listener.SNICertificates)
		}
	}

	b.edit("web", withAnnotation(annotation.ProxyProtocol, "v2"))
	b.awaitShape("web", "TCP:80 > PROXYV2 x1", "TERMINATED_HTTPS:443 > PROXYV2 x1", "UDP:443 > UDP x1")
	if mode := b.service("web").Status.LoadBalancer.Ingress[0].IPMode; *mode != corev1.LoadBalancerIPModeProxy {
		t.Errorf("ipMode is %s", *mode)
	}
	b.wantIdentity("web", first)
	b.delete("web")
	b.AwaitNothingLeft()
}

func TestCertificateFromASecretIsRenewedInPlace(t *testing.T) {
	if underPreviousRoles() {
		t.Skip("it needs a value of our chart")
	}
	b := newBalancers(t, newScenario(t))
	b.needBarbican()
	b.SetValues(framework.ManagerChart, "tlsSecrets.enabled=true")
	secrets := b.Client.CoreV1().Secrets(b.Namespace)
	_, err := secrets.Create(t.Context(), tlssecret.New(b.Namespace, "web-tls", "example.com"), metav1.CreateOptions{})
	b.check(err)
	b.start(1, framework.Launch{})
	b.create("web", withPorts("443"), withAnnotation(annotation.TLSSecret, "web-tls"))
	b.awaitShape("web", "TERMINATED_HTTPS:443 > HTTP x1")
	first := b.inCloud("web").listeners[0]

	_, err = secrets.Update(t.Context(), tlssecret.New(b.Namespace, "web-tls", "example.com"), metav1.UpdateOptions{})
	b.check(err)
	var renewed string
	b.Eventually("the listener has the new certificate, and the old one is gone", func() error {
		listener := b.inCloud("web").listeners[0]
		uploads := slices.DeleteFunc(b.Leftovers(), func(p string) bool { return path.Dir(p) != "secrets" })
		if renewed = listener.Certificate; listener.ID != first.ID || renewed == first.Certificate ||
			!slices.Equal(uploads, []string{"secrets/" + path.Base(renewed)}) {
			return fmt.Errorf("it has %s, of %v; Warnings: %q",
				renewed, uploads, b.told("web", corev1.EventTypeWarning))
		}
		return nil
	})
	b.wantNoWarnings("web")

	b.check(secrets.Delete(t.Context(), "web-tls", metav1.DeleteOptions{}))
	b.awaitWarnings("web")
	if got := b.inCloud("web").listeners[0].Certificate; got != renewed {
		t.Errorf("without its Secret the listener has %q, want %s", got, renewed)
	}
	b.delete("web")
	b.AwaitNothingLeft()
}
