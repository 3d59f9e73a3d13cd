package openstack

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/moorline/moorline/pkg/config"
)

func TestCertificates(t *testing.T) {
	clientCertificate, clientKey, err := cert.GenerateSelfSignedCertKey("moorline", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	var presented *x509.Certificate
	var userAgent string
	server := httptest.NewUnstartedServer(&stub{project: "p", catalog: []string{"network"},
		api: func(_ http.ResponseWriter, r *http.Request) {
			presented, userAgent = r.TLS.PeerCertificates[0], r.UserAgent()
		}})
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	cloud := testCloud()
	cloud.AuthURL, cloud.ClientCertificate, cloud.ClientKey = server.URL+"/v3", string(clientCertificate),
		config.Secret(clientKey)
	try := func() error {
		client, err := NewClient(cloud, Options{UserAgent: "test/1"})
		if err != nil {
			return err
		}
		return client.Do(t.Context(), Request{Service: Network, Path: "ports"}, nil)
	}
	if err := try(); err == nil || !strings.Contains(err.Error(), "unknown authority; set [Global] ca-file") {
		t.Errorf("without the CA: %v", err)
	}
	cloud.CACertificates = "not PEM"
	if err := try(); err == nil || !strings.Contains(err.Error(), "no PEM certificate") {
		t.Errorf("with a bad CA: %v", err)
	}
	cloud.CACertificates = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	if err := try(); err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(presented.Subject.CommonName, "moorline") || userAgent != "test/1" {
		t.Errorf("the server saw %s and %q", presented.Subject, userAgent)
	}
}
