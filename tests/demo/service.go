package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Both are above 1023, because the fake's load balancers listen on them without root.
const firstPort, secondPort = 8080, 8081

const (
	requestPause   = 5 * time.Millisecond
	requestTimeout = 10 * time.Second
)

// exposeService returns the Service's address.
func (d *demo) exposeService() string {
	d.step("A Service gets a load balancer")
	service, err := d.env.Client.CoreV1().Services(d.env.Namespace).Create(d.ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Name: "http", Port: firstPort}},
		},
	}, metav1.CreateOptions{})
	d.check(err)
	d.serveNodePort(service.Spec.Ports[0].NodePort)
	address := d.awaitAddress()
	d.say("its address is %s", address)
	d.awaitAnswer(address, firstPort)
	return address
}

func (d *demo) addPortUnderTraffic(address string) {
	d.step("A port is added under steady traffic")
	ctx, stop := context.WithCancel(d.ctx)
	defer stop()
	outcome := make(chan traffic, 1)
	go func() { outcome <- sendTraffic(ctx, url(address, firstPort)) }()

	earlierWrites := len(d.env.Proxy.Writes())
	patch := fmt.Sprintf(`[{"op": "add", "path": "/spec/ports/-", "value": {"name": "more", "port": %d}}]`, secondPort)
	service, err := d.env.Client.CoreV1().Services(d.env.Namespace).Patch(d.ctx, "web", types.JSONPatchType,
		[]byte(patch), metav1.PatchOptions{})
	d.check(err)
	d.serveNodePort(service.Spec.Ports[1].NodePort)
	d.awaitAnswer(address, secondPort)
	stop()

	for _, write := range d.env.Proxy.Writes()[earlierWrites:] {
		d.say("the cloud got %s", write)
	}
	result, now := <-outcome, d.awaitAddress()
	d.say("requests to port %d meanwhile: %d, failed: %d; the address is now %s",
		firstPort, result.sent, len(result.failures), now)
	if result.sent == 0 || len(result.failures) > 0 || now != address {
		d.Fatalf("the edit was not seamless: %v", errors.Join(result.failures...))
	}
}

// serveNodePort stands in for kube-proxy and the pods, on each node's loopback address.
func (d *demo) serveNodePort(port int32) {
	for _, node := range d.env.AwaitNodes() {
		listener, err := new(net.ListenConfig).Listen(d.ctx, "tcp",
			net.JoinHostPort(node.Status.Addresses[0].Address, fmt.Sprint(port)))
		d.check(err)
		server := &http.Server{ReadHeaderTimeout: requestTimeout,
			Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				_, _ = io.WriteString(w, "hello from "+node.Name)
			})}
		go func() { _ = server.Serve(listener) }()
		d.Cleanup(func() { _ = server.Close() })
	}
}

func (d *demo) awaitAddress() (address string) {
	d.env.Eventually("the Service has an address", func() error {
		service, err := d.env.Client.CoreV1().Services(d.env.Namespace).Get(d.ctx, "web", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if len(service.Status.LoadBalancer.Ingress) == 0 {
			return errors.New("it is pending")
		}
		address = service.Status.LoadBalancer.Ingress[0].IP
		return nil
	})
	return address
}

func (d *demo) awaitAnswer(address string, port int) {
	d.env.Eventually("the load balancer answers", func() error {
		answer, err := get(d.ctx, url(address, port))
		if err == nil {
			d.say("GET %s: %s", url(address, port), answer)
		}
		return err
	})
}

type traffic struct {
	sent     int
	failures []error
}

func sendTraffic(ctx context.Context, url string) (t traffic) {
	for ; ctx.Err() == nil; time.Sleep(requestPause) {
		t.sent++
		if _, err := get(context.WithoutCancel(ctx), url); err != nil {
			t.failures = append(t.failures, err)
		}
	}
	return t
}

func url(address string, port int) string {
	return "http://" + net.JoinHostPort(address, fmt.Sprint(port))
}

// get opens a new connection each time, so that a listener that is missing for a moment shows.
func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	if !net.ParseIP(request.URL.Hostname()).IsLoopback() {
		return "", fmt.Errorf("%s is not on loopback", url)
	}
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	answer, err := io.ReadAll(reply.Body)
	return string(answer), err
}
