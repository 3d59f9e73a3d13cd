package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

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
	// Confidential keeps the text of a refusal out of the error, for a Body of which not even a part may show.
	Confidential bool
	// Probe marks a read of one resource whose caller does its own back-off. It is not repeated after
	// a 5xx. Its 500 or time-out does not count towards an outage: only one Nova cell may be down.
	Probe bool

	// versionDocument, if set, is the URL to read in place of Path.
	versionDocument string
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
	_, err := c.send(ctx, request, out)
	return err
}

// send is Do, and also returns the reply's header.
func (c *Client) send(ctx context.Context, request Request, out any) (http.Header, error) {
	request.Method = cmp.Or(request.Method, http.MethodGet)
	if err := request.checkPath(); err != nil {
		return nil, err
	}
	account := c.account.Load()
	s, err := account.sessionFor(ctx, request.Service)
	if err != nil {
		return nil, err
	}
	service := gophercloud.ServiceClient{
		ProviderClient: account.provider,
		Endpoint:       s.endpoints[request.Service].root + "/",
		Type:           request.Service.facts().types[0],
	}
	if request.Microversion != (Version{}) {
		service.Microversion = request.Microversion.String()
	}
	target := cmp.Or(request.versionDocument, service.ServiceURL(request.Path))
	if len(request.Query) > 0 {
		target += "?" + request.Query.Encode()
	}
	options := &gophercloud.RequestOpts{
		JSONBody: request.Body, JSONResponse: out, OkCodes: request.successCodes(), MoreHeaders: map[string]string{},
	}
	raw, undecoded := out.(*rawReply)
	if undecoded {
		options.JSONResponse, options.KeepResponseBody = nil, true
	}
	for name := range request.Header {
		options.MoreHeaders[name] = strings.Join(request.Header[name], ", ")
	}
	ctx = withCall(ctx, &call{Request: request, session: s, wantsReply: out != nil})
	response, err := service.Request(ctx, request.Method, target, options)
	if err == nil && undecoded {
		defer response.Body.Close()
		*raw, err = io.ReadAll(response.Body)
	}
	if fromLayer, ok := errors.AsType[*url.Error](err); ok && fromLayer.Op != "parse" {
		return nil, fromLayer.Err
	}
	if err != nil {
		return nil, request.unusable("%v", err)
	}
	return response.Header, nil
}

func (r Request) successCodes() []int {
	if r.versionDocument != "" {
		return []int{http.StatusOK, http.StatusMultipleChoices}
	}
	return []int{
		http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNonAuthoritativeInfo, http.StatusNoContent,
	}
}

// Fetch sends the request and returns what the reply holds under key.
func Fetch[T any](ctx context.Context, c *Client, request Request, key string) (T, error) {
	var value T
	var reply envelope
	if err := c.Do(ctx, request, &reply); err != nil {
		return value, err
	}
	raw, err := reply.member(request, key)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(raw, &value); err != nil {
		return value, request.unusable("reading %q in the reply: %v", key, err)
	}
	return value, nil
}

// rawReply is a body that the caller decodes.
type rawReply []byte

// envelope is a reply's outer object.
type envelope map[string]json.RawMessage

// member fails when the key is missing, so that a proxy's 200 does not read as an empty answer.
func (e envelope) member(request Request, key string) (json.RawMessage, error) {
	raw := e[key]
	if raw == nil || string(raw) == "null" {
		return nil, request.unusable("the reply has no %q", key)
	}
	return raw, nil
}

func (r Request) unusable(format string, args ...any) *Error {
	failure := &Error{Kind: Unavailable, Service: r.Service, Op: r.Op, Message: fmt.Sprintf(format, args...)}
	failure.tidy(r.Secrets...)
	return failure
}

// checkPath refuses an ID that would address something else. Escaping is not enough, because
// the services decode %2F before they route.
func (r Request) checkPath() error {
	if r.versionDocument != "" {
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
