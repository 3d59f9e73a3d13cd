// Package cloudproxy is a reverse proxy on loopback for any OpenStack cloud, fake or real. It
// records requests, simulates outages and calls a hook after each write.
//
// It opens one port for each host in the cloud's catalog and rewrites the links in replies, so
// a client that logs in at AuthURL sends everything through it.
package cloudproxy

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Request is one request that reached the proxy.
type Request struct {
	Time time.Time
	// Service is the catalog type: identity, compute, network, load-balancer, volumev3 and so on.
	Service string
	Method  string
	Path    string
	Query   string
	// Status is that of the reply, and 0 while there is none.
	Status int
	// CreatedID is the ID of the resource in the reply to a successful POST.
	CreatedID string
}

// IsLogin reports whether the request asks Keystone for a token.
func (r Request) IsLogin() bool {
	return r.Method == http.MethodPost && strings.HasSuffix(r.Path, "/auth/tokens")
}

// IsWrite is true of any method but GET and HEAD, a login aside.
func (r Request) IsWrite() bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && !r.IsLogin()
}

func (r Request) String() string {
	return strings.TrimSuffix(r.Method+" "+r.Path+"?"+r.Query, "?")
}

// Proxy is a running proxy. Its methods may be called at any time.
type Proxy struct {
	// AuthURL takes the place of the cloud's own.
	AuthURL string

	transport http.RoundTripper
	// lifetime ends with Close.
	lifetime context.Context
	end      context.CancelFunc

	mu sync.Mutex
	// fronts maps an origin of the cloud to the server that stands for it.
	fronts map[string]*httptest.Server
	// services maps the root URL of a service to its catalog type.
	services  map[string]string
	requests  []Request
	intercept Interceptor
	onWrite   func(Request)

	writing atomic.Int64
}

// Start starts a proxy for the cloud at authURL. A nil transport means the default one.
func Start(authURL string, transport http.RoundTripper) (*Proxy, error) {
	keystone, err := url.Parse(authURL)
	if err != nil {
		return nil, err
	}
	p := &Proxy{transport: transport, fronts: map[string]*httptest.Server{}, services: map[string]string{}}
	p.lifetime, p.end = context.WithCancel(context.Background())
	p.AuthURL = p.register("identity", keystone) + keystone.Path
	return p, nil
}

// Close stops the proxy.
func (p *Proxy) Close() {
	p.end()
	p.mu.Lock()
	fronts := p.fronts
	p.fronts = map[string]*httptest.Server{}
	p.mu.Unlock()
	for _, front := range fronts {
		front.CloseClientConnections()
		front.Close()
	}
}

// Requests returns all requests so far in order of arrival. To count a stretch of work, slice
// it at its earlier length.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// Writes returns those of Requests that are writes.
func (p *Proxy) Writes() []Request {
	return slices.DeleteFunc(p.Requests(), func(r Request) bool { return !r.IsWrite() })
}

// Writing reports whether a write is still under way, which it can be long after its sender died.
func (p *Proxy) Writing() bool { return p.writing.Load() > 0 }

// OnWrite sets a hook, or removes it if nil. The hook runs once the cloud has answered a write
// and before the client gets that answer, so a client killed in it never learns the outcome.
func (p *Proxy) OnWrite(hook func(Request)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.onWrite = hook
}

// front returns the server that forwards to origin. The caller holds the lock.
func (p *Proxy) front(origin *url.URL) *httptest.Server {
	if front, open := p.fronts[origin.String()]; open {
		return front
	}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.serve(origin, w, r)
	}))
	p.fronts[origin.String()] = front
	return front
}

func (p *Proxy) serve(origin *url.URL, w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	request := Request{
		Time: time.Now(), Service: p.serviceAt(origin.String() + r.URL.Path),
		Method: r.Method, Path: r.URL.Path, Query: r.URL.RawQuery,
	}
	index := len(p.requests)
	p.requests = append(p.requests, request)
	intercept := p.intercept
	p.mu.Unlock()

	if intercept != nil && intercept(w, request) {
		return
	}
	forwarder := httputil.ReverseProxy{
		Transport: p.transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(origin)
			r.Out.Header.Del("Accept-Encoding")
		},
		ModifyResponse: func(reply *http.Response) error { return p.finish(index, request, reply) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	// A write runs to its end even if the client dies, so that its outcome is known.
	if request.IsWrite() {
		r = r.WithContext(p.lifetime)
		p.writing.Add(1)
		defer p.writing.Add(-1)
	}
	forwarder.ServeHTTP(w, r)
}

func (p *Proxy) finish(index int, request Request, reply *http.Response) error {
	body, err := p.rewrite(request, reply)
	if err != nil {
		return err
	}
	request.Status = reply.StatusCode
	if request.Method == http.MethodPost && reply.StatusCode < http.StatusMultipleChoices && !request.IsLogin() {
		request.CreatedID = createdID(body)
	}
	p.mu.Lock()
	p.requests[index] = request
	hook := p.onWrite
	p.mu.Unlock()
	if hook != nil && request.IsWrite() {
		hook(request)
	}
	return nil
}
