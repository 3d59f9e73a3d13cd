package cluster

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Client is the address that a request comes from.
type Client string

// Two clients beyond the external network's gateway, and one on the Nodes' network.
const (
	Customer     Client = "203.0.113.10"
	Stranger     Client = "203.0.113.20"
	ControlPlane Client = "10.0.0.10"
)

const (
	requestTimeout  = 30 * time.Second
	requestInterval = 200 * time.Millisecond
	// refusalTimeout is how long a connection that is let in may take.
	refusalTimeout = 5 * time.Second
)

func (from Client) dialer() *net.Dialer {
	return &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(string(from))}}
}

// anyCertificate leaves it to a test to ask which one is served.
var anyCertificate = &tls.Config{InsecureSkipVerify: true}

// Get makes one request on a new connection, with TLS on port 443. The target is an address, a port and perhaps a path.
func (from Client) Get(ctx context.Context, target string) (string, error) {
	client := http.Client{
		Timeout: requestTimeout,
		Transport: &http.Transport{
			DialContext: from.dialer().DialContext, DisableKeepAlives: true, TLSClientConfig: anyCertificate,
		},
	}
	scheme := "http://"
	if address, _, _ := strings.Cut(target, "/"); strings.HasSuffix(address, ":443") {
		scheme = "https://"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+target, nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

// Certificate returns the one that a target serves.
func (from Client) Certificate(target string) (*x509.Certificate, error) {
	dialer := from.dialer()
	dialer.Timeout = requestTimeout
	conn, err := tls.DialWithDialer(dialer, "tcp", target, anyCertificate)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}

// Hold starts a request, and keeps its connection busy until finish, which returns the answer.
func (from Client) Hold(target string) (finish func() (string, error)) {
	conn, err := from.dialer().Dial("tcp", target)
	if err != nil {
		return func() (string, error) { return "", err }
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	// A failed write shows when the answer is read.
	_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n")
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				_, _ = io.WriteString(conn, "\r\n")
				return
			case <-time.After(time.Second):
				_, _ = io.WriteString(conn, "Still: here\r\n")
			}
		}
	}()
	return func() (string, error) {
		defer conn.Close()
		close(stop)
		<-stopped
		_ = conn.SetDeadline(time.Now().Add(requestTimeout))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	}
}

// together runs try so many times at once, and returns how often it failed and one of the errors.
func together(times int, try func() error) (failed int, last error) {
	results := make(chan error)
	for range times {
		go func() { results <- try() }()
	}
	for range times {
		if err := <-results; err != nil {
			failed, last = failed+1, err
		}
	}
	return failed, last
}

// Reaches returns nil if enough requests succeed that every member has probably had one.
func (from Client) Reaches(ctx context.Context, target string) error {
	_, err := together(10, func() error {
		_, err := from.Get(ctx, target)
		return err
	})
	return err
}

// IsKeptOut returns nil if none of several connections is accepted.
func (from Client) IsKeptOut(ctx context.Context, target string) error {
	const tries = 10
	ctx, cancel := context.WithTimeout(ctx, refusalTimeout)
	defer cancel()
	failed, _ := together(tries, func() error {
		conn, err := from.dialer().DialContext(ctx, "tcp", target)
		if err == nil {
			_ = conn.Close()
		}
		return err
	})
	if failed < tries {
		return fmt.Errorf("%s made %d of %d connections to %s", from, tries-failed, tries, target)
	}
	return nil
}

// Ask sends a request to a pod of the echo image, and waits for an answer.
func (c *Cluster) Ask(pod *corev1.Pod, path string) (answer string) {
	c.t.Helper()
	c.Eventually("an answer from "+pod.Name, func() (err error) {
		answer, err = ControlPlane.Get(c.ctx(), net.JoinHostPort(pod.Status.PodIP, "8080")+path)
		return err
	})
	return answer
}

// LosesNoRequest sends Customer's requests to each target while change runs, and fails the test if any fails.
func (c *Cluster) LosesNoRequest(change func(), targets ...string) {
	c.t.Helper()
	for target, errs := range c.LostRequests(change, targets...) {
		c.t.Errorf("%s lost %d requests, from\n%s\nto\n%s", target, len(errs), errs[0], errs[len(errs)-1])
	}
}

// LostRequests gives the errors of the same traffic, by target.
func (c *Cluster) LostRequests(change func(), targets ...string) map[string][]string {
	c.t.Helper()
	var mu sync.Mutex
	var requests sync.WaitGroup
	sent, lost := 0, map[string][]string{}
	done := make(chan struct{})
	requests.Go(func() {
		for {
			select {
			case <-done:
				return
			case now := <-time.After(requestInterval):
				sent++
				for _, target := range targets {
					requests.Go(func() {
						if _, err := Customer.Get(c.ctx(), target); err != nil {
							mu.Lock()
							defer mu.Unlock()
							lost[target] = append(lost[target], fmt.Sprint(now.Format(time.StampMilli), ": ", err))
						}
					})
				}
			}
		}
	})
	defer func() {
		close(done)
		requests.Wait()
		c.t.Logf("sent %d requests to each of %v", sent, targets)
	}()
	change()
	return lost
}
