package fakecloud

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Request is one entry of the request log.
type Request struct {
	Time    time.Time
	Service Service
	Method  string
	// Path is relative to the service's versioned root, as in "lbaas/pools/ID" or "auth/tokens".
	// It is empty for a version document.
	Path  string
	Query url.Values
	// Body is left out of the log for logins, and when it is over 16 KiB.
	Body         string
	Microversion string
	UserAgent    string
	// Status is the one sent, or zero if no reply was.
	Status int
	// Applied says that a write took effect, whatever the client was told.
	Applied bool
}

const maxLoggedBody = 16 << 10

// IsWrite reports whether the request asks for a change. A login does not.
func (r Request) IsWrite() bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && r.Service != Identity
}

func (r Request) String() string {
	target := url.URL{Path: r.Path, RawQuery: r.Query.Encode()}
	return strings.TrimSpace(fmt.Sprintf("%s %s %s -> %d %s", r.Method, r.Service, target.String(), r.Status, r.Body))
}

// Requests returns what clients have asked since the last ResetRequests, in order.
func (c *Cloud) Requests() []Request {
	defer c.lock()()
	return slices.Clone(c.requests)
}

// Writes returns the logged requests that ask for a change, refused ones included.
func (c *Cloud) Writes() []Request {
	return slices.DeleteFunc(c.Requests(), func(r Request) bool { return !r.IsWrite() })
}

// Count says how many logged requests match.
func (c *Cloud) Count(match Match) int {
	matches := match.compile()
	return len(slices.DeleteFunc(c.Requests(), func(r Request) bool { return !matches(r) }))
}

// ResetRequests empties the log.
func (c *Cloud) ResetRequests() {
	defer c.lock()()
	c.requests = nil
}

// OnWrite calls the hook after each write that took effect, before the client has its reply. The
// hook may call the Cloud. If it cancels the request's context, the reply is lost, as in a crash.
// Writes that overlap call it at the same time.
func (c *Cloud) OnWrite(hook func(Request)) (remove func()) {
	defer c.lock()()
	c.writeHooks = append(c.writeHooks, &hook)
	return func() {
		defer c.lock()()
		c.writeHooks = without(c.writeHooks, &hook)
	}
}

// Do sends a request as somebody else in the demo project would, with the newest microversion:
// it meets no fault and is not logged. The path is relative to the service's versioned root and
// may have a query. The body is JSON text, a value to marshal, or nil; out may be nil.
func (c *Cloud) Do(service Service, method, path string, body, out any) error {
	return c.DoIn(ProjectID, service, method, path, body, out)
}

// DoIn is Do for another project.
func (c *Cloud) DoIn(projectID string, service Service, method, path string, body, out any) error {
	target, err := url.Parse(path)
	if err != nil {
		return err
	}
	text, isText := body.(string)
	if !isText && body != nil {
		text = string(must(json.Marshal(body)))
	}
	defer c.lock()()
	r := &call{
		Cloud: c, who: c.accountOf(projectID), header: http.Header{}, origin: c.url, outside: true,
		version: c.maxVersion(service), segments: strings.Split(target.Path, "/"),
		Request: Request{Service: service, Method: method, Path: target.Path, Query: target.Query(), Body: text},
	}
	reply := r.render(r.dispatch())
	if reply.status >= http.StatusBadRequest {
		return &StatusError{Status: reply.status, Message: fmt.Sprintf("%s %s: %s", method, path, reply.body)}
	}
	if out == nil {
		return nil
	}
	return json.Unmarshal(reply.body, out)
}

// RoundTrip answers a request in memory.
func (c *Cloud) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := c.exchange(request, request.URL.Scheme+"://"+request.URL.Host)
	if err != nil {
		return nil, err
	}
	// Over the network, net/http adds this.
	if reply.header.Get("Date") == "" {
		reply.header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	return &http.Response{
		Status: fmt.Sprintf("%d %s", reply.status, http.StatusText(reply.status)), StatusCode: reply.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: reply.header, Request: request,
		Body: io.NopCloser(bytes.NewReader(reply.body)), ContentLength: int64(len(reply.body)),
	}, nil
}

// ServeHTTP answers a request from the network. Behind a server of the test's own, with TLS for
// example, the catalog points at that server.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	scheme := "http://"
	if request.TLS != nil {
		scheme = "https://"
	}
	reply, err := c.exchange(request, scheme+request.Host)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	for name, values := range reply.header {
		w.Header()[name] = values
	}
	w.WriteHeader(reply.status)
	_, _ = w.Write(reply.body)
}

type response struct {
	status int
	header http.Header
	body   []byte
}

var errDisconnected = errors.New("connection reset by the fake cloud")

func (c *Cloud) exchange(request *http.Request, origin string) (*response, error) {
	ctx := request.Context()
	r, err := c.parse(request, origin)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	fault, latency := c.admit(r)
	if err := sleep(ctx, latency+fault.Delay); err != nil {
		return nil, err
	}
	reply, hooks := c.answer(r, fault)
	for _, hook := range hooks {
		(*hook)(r.Request)
	}
	if fault.Hang {
		<-ctx.Done()
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if reply == nil {
		return nil, errDisconnected
	}
	return reply, nil
}

// answer runs the request unless the fault comes first. A nil reply stands for none.
func (c *Cloud) answer(r *call, fault Fault) (*response, []*func(Request)) {
	defer c.lock()()
	var reply *response
	r.endInError = fault.EndInError
	if !fault.replacesReply() || fault.AfterEffect {
		reply = r.render(r.serve())
		r.Applied = r.IsWrite() && reply.status < http.StatusBadRequest
	}
	if fault.replacesReply() {
		reply = r.faultReply(fault)
	}
	if reply != nil {
		r.Status = reply.status
	}
	r.Time = c.now
	logged := r.Request
	if logged.Service == Identity || len(logged.Body) > maxLoggedBody {
		logged.Body = ""
	}
	c.requests = append(c.requests, logged)
	if r.Applied {
		return reply, c.writeHooks
	}
	return reply, nil
}

func sleep(ctx context.Context, duration time.Duration) error {
	if duration <= 0 {
		return nil
	}
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
