package fakecloud

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

// Match selects requests. Fields left empty match everything.
type Match struct {
	Service Service
	Method  string
	// Path is a regular expression, looked for anywhere in Request.Path.
	Path string
	// Writes leaves out reads and logins.
	Writes bool
	// When is a further test, of the query or the body for example. It must not call the Cloud.
	When func(Request) bool
}

func (m Match) compile() func(Request) bool {
	path := regexp.MustCompile(m.Path)
	return func(r Request) bool {
		return (m.Service == "" || m.Service == r.Service) && (m.Method == "" || m.Method == r.Method) &&
			(!m.Writes || r.IsWrite()) && path.MatchString(r.Path) && (m.When == nil || m.When(r))
	}
}

// Fault is a way to misbehave. Where several match a request, the oldest acts.
type Fault struct {
	Match
	// Skip lets that many matching requests pass first.
	Skip int
	// Times is how many requests are hit. Zero means all, until the fault is removed.
	Times int

	// Status answers with that code, in the service's own error format.
	Status int
	// Message replaces the status's own text, and NeutronType the name of Neutron's exception.
	Message, NeutronType string
	// ProxyPage sends Status, or else 404, as a proxy's HTML page.
	ProxyPage  bool
	RetryAfter time.Duration
	// Disconnect drops the connection with no reply.
	Disconnect bool
	// Hang sends nothing until the client gives up.
	Hang bool
	// AfterEffect carries the request out before Status, ProxyPage, Disconnect or Hang: a lost reply.
	AfterEffect bool

	// Delay holds the request back before it is carried out.
	Delay time.Duration
	// EndInError accepts the write and fails its asynchronous part: a server, load balancer,
	// listener, volume and so on ends in its error state, and an attach or detach is rolled back.
	EndInError bool
}

func (f Fault) replacesReply() bool { return f.Status != 0 || f.ProxyPage || f.Disconnect || f.Hang }

type activeFault struct {
	Fault
	matches func(Request) bool
	seen    int
}

// Inject makes the cloud misbehave.
func (c *Cloud) Inject(fault Fault) (remove func()) {
	defer c.lock()()
	active := &activeFault{Fault: fault, matches: fault.compile()}
	c.faults = append(c.faults, active)
	return func() {
		defer c.lock()()
		c.faults = without(c.faults, active)
	}
}

// ClearFaults removes every injected fault. Requests that already hang go on hanging.
func (c *Cloud) ClearFaults() {
	defer c.lock()()
	c.faults = nil
}

// admit picks the fault, if any, that the request meets.
func (c *Cloud) admit(r *call) (fault Fault, latency time.Duration) {
	defer c.lock()()
	if refusal, refused := c.overRateLimit(r.Request); refused {
		return refusal, c.options.Latency
	}
	latency = c.latencyOf(r.Request)
	for _, active := range c.faults {
		if !active.matches(r.Request) {
			continue
		}
		if active.seen++; active.seen <= active.Skip {
			continue
		}
		if active.seen == active.Skip+active.Times {
			c.faults = without(c.faults, active)
		}
		return active.Fault, latency
	}
	return Fault{}, latency
}

func (r *call) faultReply(fault Fault) *response {
	if fault.Disconnect || fault.Hang {
		return nil
	}
	status := fault.Status
	if status == 0 {
		status = http.StatusNotFound
	}
	reply := proxyPage(status)
	if !fault.ProxyPage {
		message := http.StatusText(status)
		if r.Service == LoadBalancing && status == http.StatusConflict {
			message = "Load Balancer is immutable and cannot be updated."
		}
		reply = r.render(0, nil, neutronError(status, fault.NeutronType, "%s", cmp.Or(fault.Message, message)))
	}
	if fault.RetryAfter > 0 {
		reply.header.Set("Retry-After", strconv.Itoa(int(fault.RetryAfter.Seconds())))
	}
	return reply
}

func proxyPage(status int) *response {
	title := fmt.Sprintf("%d %s", status, http.StatusText(status))
	return &response{
		status: status,
		header: http.Header{"Content-Type": {"text/html"}},
		body: fmt.Appendf(nil,
			"<html>\r\n<head><title>%[1]s</title></head>\r\n<body><h1>%[1]s</h1></body>\r\n</html>\r\n", title),
	}
}
