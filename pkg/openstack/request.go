package openstack

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/moorline/moorline/pkg/config"
)

// Request is one API call.
type Request struct {
	Service Service
	// Op is the request label of the metrics, such as "port_list".
	Op string
	// Method defaults to GET.
	Method string
	// Path is relative to the service's versioned root. Build it with Path.
	Path  string
	Query url.Values
	// Body is sent as JSON unless nil.
	Body any
	// Microversion applies to Nova and Cinder; zero sends none.
	Microversion Version
	Header       http.Header
	// Secrets are the parts of Body that an error must not repeat.
	Secrets []config.Secret

	// discovery asks for the version document instead of Path.
	discovery bool
}

// Path appends IDs and other segments, each escaped, to a collection such as "lbaas/pools".
func Path(collection string, segments ...string) string {
	for _, segment := range segments {
		collection += "/" + url.PathEscape(segment)
	}
	return collection
}

// Wrap puts body under key, as OpenStack's request bodies have it.
func Wrap[T any](key string, body T) map[string]T { return map[string]T{key: body} }

// Do sends the request and decodes the reply into out, unless that is nil. It repeats what is
// safe to repeat. A POST that fails as Unavailable may have taken effect: look before sending it again.
func (c *Client) Do(ctx context.Context, request Request, out any) error {
	request.Method = cmp.Or(request.Method, http.MethodGet)
	if err := request.checkPath(); err != nil {
		return err
	}
	call := call{
		Request: request, account: c.account.Load(), gate: c.gates[request.Service],
		skew: c.skews[request.Service], out: out,
	}
	if request.Method != http.MethodGet {
		call.mayWrite = c.options.MayWrite
	}
	if request.Body != nil {
		var err error
		if call.body, err = json.Marshal(request.Body); err != nil {
			return fmt.Errorf("encoding %s: %w", request.Op, err)
		}
	}
	return call.run(ctx)
}

// Fetch sends the request and returns what the reply holds under key.
func Fetch[T any](ctx context.Context, c *Client, request Request, key string) (T, error) {
	var value T
	var reply envelope
	if err := c.Do(ctx, request, &reply); err != nil {
		return value, err
	}
	err := reply.decode(request, key, &value)
	return value, err
}

// envelope is a reply's outer object.
type envelope map[string]json.RawMessage

// decode fails when the key is missing: a stranger's 200 must not read as an empty answer.
func (e envelope) decode(request Request, key string, out any) error {
	raw := e[key]
	if raw == nil || string(raw) == "null" {
		return request.unusable("the reply has no %q", key)
	}
	if err := json.Unmarshal(raw, out); err != nil {
		return request.unusable("reading %q in the reply: %v", key, err)
	}
	return nil
}

func (r Request) unusable(format string, args ...any) *Error {
	return &Error{Kind: Unavailable, Service: r.Service, Op: r.Op, Message: fmt.Sprintf(format, args...)}
}

// checkPath refuses an ID that would address something else. Escaping is not enough, because
// the services decode %2F before they route.
func (r Request) checkPath() error {
	if r.discovery {
		return nil
	}
	for segment := range strings.SplitSeq(r.Path, "/") {
		if segment == "" || segment == "." || segment == ".." || strings.Contains(segment, "%2F") {
			return &Error{Kind: Invalid, Service: r.Service, Op: r.Op,
				Message: fmt.Sprintf("an ID in %.200q is empty, all dots or holds a slash", r.Path)}
		}
	}
	return nil
}

// call is a request on its way, through all its attempts.
type call struct {
	Request
	account *account
	gate    *gate
	skew    *atomic.Int64
	// mayWrite is nil for a read.
	mayWrite func() error
	body     []byte
	out      any
}

// exchange makes one attempt.
func (c *call) exchange(ctx context.Context, s *session) (failure *Error) {
	started := time.Now()
	defer func() {
		if failure == nil {
			observe(c.Op, started, nil)
			return
		}
		failure.tidy(append([]config.Secret{s.token}, c.Secrets...)...)
		observe(c.Op, started, failure)
	}()
	request, err := c.httpRequest(ctx, s)
	if err != nil {
		return c.unusable("the catalog's URL: %v", err)
	}
	response, err := c.account.http.Do(request)
	if err != nil {
		return networkError(c.Service, c.Op, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return c.readError(err)
	}
	status := response.StatusCode
	if status/100 != 2 && (!c.discovery || status != http.StatusMultipleChoices) {
		return replyError(c.Service, c.Op, status, response.Header, body)
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.skew.Store(int64(time.Until(date)))
	}
	if c.out != nil {
		if err := json.Unmarshal(body, c.out); err != nil {
			return c.unusable("reading the reply: %v", err)
		}
	}
	return nil
}

func (c *call) readError(err error) *Error {
	failure := networkError(c.Service, c.Op, err)
	if tooLarge(failure) {
		failure.Message = fmt.Sprintf("the reply is larger than %d MiB", maxReplyBytes>>20)
	}
	return failure
}

func (c *call) httpRequest(ctx context.Context, s *session) (*http.Request, error) {
	target := s.endpoints[c.Service].root + "/" + c.Path
	if c.discovery {
		target = s.endpoints[c.Service].base + "/"
	}
	if len(c.Query) > 0 {
		target += "?" + c.Query.Encode()
	}
	request, err := http.NewRequestWithContext(ctx, c.Method, target, bytes.NewReader(c.body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("X-Auth-Token", string(s.token))
	if c.body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.Microversion != (Version{}) {
		version := c.Microversion.String()
		if c.Service == Compute {
			request.Header.Set("Openstack-Api-Version", "compute "+version)
			// Nova before 2.27 knows only this one.
			request.Header.Set("X-Openstack-Nova-Api-Version", version)
		} else {
			request.Header.Set("Openstack-Api-Version", "volume "+version)
		}
	}
	maps.Copy(request.Header, c.Header)
	return request, nil
}
