package openstack

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/config"
)

const maxRedirects = 3

// newHTTPClient holds the rules that logins and API requests share.
func newHTTPClient(options Options) *http.Client {
	return &http.Client{
		Transport:     sizeLimit{requestLog{next: options.Transport, userAgent: options.UserAgent}},
		Timeout:       options.Timeout,
		CheckRedirect: stayOnHost,
	}
}

func newTransport(cloud config.Cloud) (*http.Transport, error) {
	tlsConfig, err := newTLSConfig(cloud)
	if err != nil {
		return nil, err
	}
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 15 * time.Second,
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     90 * time.Second,
	}, nil
}

func newTLSConfig(cloud config.Cloud) (*tls.Config, error) {
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: cloud.TLSInsecure}
	if cloud.CACertificates != "" {
		tlsConfig.RootCAs = x509.NewCertPool()
		if !tlsConfig.RootCAs.AppendCertsFromPEM([]byte(cloud.CACertificates)) {
			return nil, errors.New("the CA bundle holds no PEM certificate")
		}
	}
	if cloud.ClientCertificate != "" && cloud.ClientKey != "" {
		pair, err := tls.X509KeyPair([]byte(cloud.ClientCertificate), []byte(cloud.ClientKey))
		if err != nil {
			return nil, fmt.Errorf("client certificate: %w", err)
		}
		tlsConfig.Certificates = []tls.Certificate{pair}
	}
	return tlsConfig, nil
}

// stayOnHost refuses a redirect that would carry the token or password elsewhere, or turn a
// write into a GET that seems to succeed.
func stayOnHost(next *http.Request, via []*http.Request) error {
	first := via[0]
	if next.URL.Host != first.URL.Host || next.URL.Scheme != first.URL.Scheme || next.Method != first.Method ||
		len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// requestLog names this program in each request, and logs the outcome.
type requestLog struct {
	next      http.RoundTripper
	userAgent string
}

func (t requestLog) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("User-Agent", t.userAgent)
	started := time.Now()
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// Headers and bodies hold secrets, so no verbosity shows them.
	if log := klog.FromContext(request.Context()).V(6); log.Enabled() {
		log.Info("OpenStack request", "method", request.Method, "url", request.URL.Redacted(),
			"status", response.StatusCode, "requestID", requestID(response.Header), "took", time.Since(started))
	}
	return response, nil
}
