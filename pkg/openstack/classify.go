package openstack

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// maxRetryAfter keeps a wrong header from stopping an operation for hours.
const maxRetryAfter = 5 * time.Minute

// fault is an error body in the form of the service that we asked.
type fault struct {
	Type    string `json:"type"`
	Message string `json:"message"`
}

func replyError(service Service, op string, status int, header http.Header, body []byte) *Error {
	own := readFault(service, body)
	if own.Message == "" && status != http.StatusNotFound {
		// The middleware that checks tokens answers in Keystone's form for every service.
		own = readFault(keystone, body)
	}
	failure := &Error{
		Kind: classify(service, status, own), Service: service, Op: op, Status: status,
		Type: own.Type, Message: own.Message, RequestID: requestID(header), retryAfter: retryAfter(header),
	}
	if own.Message == "" {
		failure.Message = describeProxyReply(service, status)
	}
	return failure
}

// describeProxyReply leaves the proxy's page out: it may be long, and may echo our headers.
func describeProxyReply(service Service, status int) string {
	text := http.StatusText(status)
	switch {
	case status/100 == 3:
		return fmt.Sprintf("%s: a redirect, which is followed only to the same host, scheme and method; %s",
			text, service.checkAddress())
	case status == http.StatusTooManyRequests:
		return text + ": the cloud limits the rate of requests. If this lasts, lower [Global] rate-limit"
	case status/100 == 5:
		return fmt.Sprintf("%s, from the web server or proxy in front of %s, which may be down or overloaded. "+
			"If this lasts, ask the cloud's administrator", text, service)
	}
	return fmt.Sprintf("%s, in a reply that is not %s's own; %s, and any proxy on the way",
		text, service, service.checkAddress())
}

// readFault returns an empty fault for a body that the service did not write.
func readFault(service Service, body []byte) fault {
	var forms struct {
		Neutron     fault  `json:"NeutronError"`
		Keystone    fault  `json:"error"`
		Faultstring string `json:"faultstring"`
		Title       string `json:"title"`
		Description string `json:"description"`
		Message     string `json:"message"`
	}
	if json.Unmarshal(body, &forms) != nil {
		return fault{}
	}
	switch {
	case service == Compute || service == Volume:
		return readNamedFault(body)
	case service == Network:
		return forms.Neutron
	case service == LoadBalancer:
		return fault{Message: forms.Faultstring}
	case service == keystone:
		return forms.Keystone
	case forms.Title == "":
		return fault{}
	case service == KeyManager:
		return fault{Message: forms.Description}
	default:
		return fault{Message: strings.ReplaceAll(forms.Message, "<br />", " ")}
	}
}

// readNamedFault reads the form of Nova and Cinder, whose only key names the fault.
func readNamedFault(body []byte) fault {
	var named map[string]fault
	if json.Unmarshal(body, &named) != nil || len(named) != 1 {
		return fault{}
	}
	var only fault
	for name, inner := range named {
		only = fault{Type: name, Message: inner.Message}
	}
	return only
}

func classify(service Service, status int, own fault) Kind {
	switch {
	case status == http.StatusUnauthorized:
		return Unauthorized
	case status == http.StatusTooManyRequests:
		return Throttled
	case status == http.StatusNotImplemented && own.Message != "":
		// Octavia's answer for a feature that the provider lacks.
		return Invalid
	case status == http.StatusInternalServerError && service == LoadBalancer && wrapsRefusal(own):
		return Conflict
	case status >= 500 || status < 400 || status == http.StatusRequestTimeout:
		return Unavailable
	case status == http.StatusNotFound:
		named := service == Compute || service == Volume
		if own.Message == "" || named && own.Type != "itemNotFound" {
			return Unavailable
		}
		return NotFound
	case isQuota(service, status, own):
		return Quota
	case status == http.StatusForbidden:
		return Forbidden
	case status == http.StatusPreconditionFailed:
		return Stale
	case status == http.StatusConflict && isBusy(service, own):
		return Busy
	case status == http.StatusConflict:
		return Conflict
	default:
		return Invalid
	}
}

func isQuota(service Service, status int, own fault) bool {
	if mentions(own, "is over a limit for") {
		// Keystone's unified limits, which word a refusal alike in every service.
		return true
	}
	switch service {
	case Network:
		// Too many routes are RoutesExhausted, or OverQuota where Neutron has the router_route quota.
		return own.Type == "OverQuota" || own.Type == "RoutesExhausted" || own.Type == "AllowedAddressPairExhausted"
	case Compute, Volume:
		return own.Type == "overLimit" ||
			status == http.StatusForbidden && mentions(own, "quota exceeded", "maximum number of", "disk devices")
	default:
		return status == http.StatusForbidden && mentions(own, "quota")
	}
}

// wrapsRefusal reports whether Octavia's provider passes on Neutron's refusal of a load balancer's port.
// Nothing has been created then. 2025.1's amphora provider gives only Neutron's status.
func wrapsRefusal(own fault) bool {
	return mentions(own, "reports error") && mentions(own, "already allocated", "no more ip addresses",
		"is not a valid ip", "quota exceeded", "conflictexception: 409", "badrequestexception: 400")
}

func isBusy(service Service, own fault) bool {
	return service == LoadBalancer && mentions(own, "is immutable", "invalid state") ||
		service == Compute && mentions(own, "task_state", "vm_state building")
}

func mentions(own fault, phrases ...string) bool {
	message := strings.ToLower(own.Message)
	for _, phrase := range phrases {
		if strings.Contains(message, phrase) {
			return true
		}
	}
	return false
}

func networkError(service Service, op string, cause error) *Error {
	// The URL adds only length: a list's query can hold a hundred IDs.
	if outer, ok := errors.AsType[*url.Error](cause); ok {
		cause = outer.Err
	}
	failure := &Error{Kind: Unavailable, Service: service, Op: op, Message: cause.Error(), cause: cause}
	if socket, ok := errors.AsType[*net.OpError](cause); ok {
		failure.unsent = socket.Op == "dial"
	}
	if network, ok := errors.AsType[net.Error](cause); ok {
		failure.timedOut = network.Timeout()
	}
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](cause)
	switch {
	case unknownCA:
		failure.Message += "; set [Global] ca-file to the cloud's CA certificate"
	case failure.unsent && !errors.Is(cause, context.Canceled):
		failure.Message += fmt.Sprintf("; unless %s is down, %s, and the way to it", service, service.checkAddress())
	}
	return failure
}

func requestID(header http.Header) string {
	return cmp.Or(header.Get("X-Openstack-Request-Id"), header.Get("X-Compute-Request-Id"))
}

func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if moment, err := http.ParseTime(value); err == nil {
		// The service's clock may differ from ours.
		now, err := http.ParseTime(header.Get("Date"))
		if err != nil {
			now = time.Now()
		}
		return min(max(moment.Sub(now), 0), maxRetryAfter)
	}
	return 0
}
