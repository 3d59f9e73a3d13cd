// Package tlssecret makes kubernetes.io/tls Secrets for tests.
package tlssecret

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Lifetime is how long a certificate is valid.
const Lifetime = 90 * 24 * time.Hour

// New returns a Secret with a new ECDSA key and a certificate, valid from now, for the hosts' names or addresses.
// The certificate is its own CA, so ca.crt repeats it. Its common name is the first host, or else the Secret's name.
// For a certificate with no common name, make the first host empty.
func New(namespace, name string, hosts ...string) *v1.Secret {
	now := time.Now()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: now, NotAfter: now.Add(Lifetime),
		IsCA: true, BasicConstraintsValid: true,
	}
	if len(hosts) > 0 {
		template.Subject.CommonName = hosts[0]
	}
	for _, host := range hosts {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	certificate := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	encode := func(label string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}) }
	return &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Type: v1.SecretTypeTLS,
		Data: map[string][]byte{
			v1.TLSCertKey:       encode("CERTIFICATE", certificate),
			v1.TLSPrivateKeyKey: encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
			"ca.crt":            encode("CERTIFICATE", certificate),
		},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
