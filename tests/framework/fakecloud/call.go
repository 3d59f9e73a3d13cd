package fakecloud

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
)

// call is one request on its way through a handler. The Cloud is locked meanwhile.
type call struct {
	*Cloud
	Request
	who     *account
	version version
	origin  string
	rawPath string
	// root is the part of the path between the service's name and Request.Path, such as "v2.1".
	root     string
	segments []string
	// args are the path segments that the route's wildcards matched.
	args []string
	// header is the request's, and replyHeader is added to the reply.
	header, replyHeader http.Header
	// endInError says that the asynchronous part of the request is to fail.
	endInError bool
	// outside is set for the test's own requests, whose lists are whole, filtered and current.
	outside bool
}

// object is a JSON envelope, or a document that no test needs to read back.
type object = map[string]any

type handler func(*call) (any, error)

// route serves a pattern such as "GET servers/*".
type route struct {
	method   string
	segments []string
	status   int
	handle   handler
}

func on(pattern string, status int, handle handler) route {
	method, path, _ := strings.Cut(pattern, " ")
	return route{method, strings.Split(path, "/"), status, handle}
}

func (c *Cloud) parse(request *http.Request, origin string) (*call, error) {
	var body []byte
	if request.Body != nil {
		defer request.Body.Close()
		var err error
		if body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	segments := strings.Split(strings.Trim(request.URL.EscapedPath(), "/"), "/")
	for i, segment := range segments {
		segments[i] = must(url.PathUnescape(segment))
	}
	service, segments := Service(segments[0]), segments[1:]
	rootLength := min(1, len(segments))
	if service == BlockStorage && len(segments) > 1 && len(segments[1]) == len(ProjectID) {
		rootLength = 2
	}
	r := &call{
		Cloud: c, origin: origin, rawPath: request.URL.EscapedPath(), header: request.Header,
		root: strings.Join(segments[:rootLength], "/"), segments: segments[rootLength:],
	}
	r.Request = Request{
		Service: service, Method: request.Method, Path: strings.Join(r.segments, "/"), Query: request.URL.Query(),
		Body: string(body), Microversion: requestedVersion(request.Header), UserAgent: request.UserAgent(),
	}
	return r, nil
}

// serve checks the version root, the token and the microversion, and then runs the handler.
func (r *call) serve() (int, any, error) {
	if r.routes[r.Service] == nil || !r.rootExists() {
		return 0, nil, errNoRoute
	}
	if len(r.segments) == 0 {
		return r.versionDocument()
	}
	if r.Service == Network && (r.segments[0] == "floatingips" || r.segments[0] == "routers") &&
		slices.Contains(r.options.WithoutExtensions, "router") {
		return 0, nil, errNoRoute
	}
	if r.Service != Identity || r.Method != http.MethodPost {
		if r.who = r.holderOf(r.header.Get("X-Auth-Token")); r.who == nil {
			return 0, nil, errUnauthorized()
		}
	}
	if _, project, named := strings.Cut(r.root, "/"); named && project != r.who.projectID {
		return 0, nil, invalid("Malformed request url")
	}
	if err := r.negotiate(); err != nil {
		return 0, nil, err
	}
	return r.dispatch()
}

func (r *call) dispatch() (int, any, error) {
	for _, route := range r.routes[r.Service] {
		matches := route.method == r.Method && slices.EqualFunc(route.segments, r.segments,
			func(want, got string) bool { return want == "*" || want == got })
		if !matches {
			continue
		}
		for i, want := range route.segments {
			if want == "*" {
				r.args = append(r.args, r.segments[i])
			}
		}
		body, err := route.handle(r)
		return route.status, body, err
	}
	return 0, nil, errNoRoute
}

func (r *call) setHeader(name, value string) {
	if r.replyHeader == nil {
		r.replyHeader = http.Header{}
	}
	r.replyHeader.Set(name, value)
}

func (r *call) render(status int, body any, err error) *response {
	if errors.Is(err, errNoRoute) {
		if r.Service != Network || r.root == "" && !r.outside {
			return proxyPage(http.StatusNotFound)
		}
		err = fail(http.StatusNotFound, "The resource could not be found.")
	}
	if err != nil {
		refusal := &StatusError{Status: http.StatusInternalServerError, Message: err.Error()}
		errors.As(err, &refusal)
		status, body = refusal.Status, refusal.document(r.Service)
	}
	r.served++
	r.setHeader("X-Openstack-Request-Id", fmt.Sprintf("req-00000000-0000-4000-8000-%012x", r.served))
	reply := &response{status: status, header: r.replyHeader}
	if body != nil {
		reply.header.Set("Content-Type", "application/json")
		reply.body = must(json.Marshal(body))
	}
	return reply
}

// attributes are the members of a JSON object, not yet decoded.
type attributes map[string]json.RawMessage

func (a attributes) has(name string) bool {
	_, present := a[name]
	return present
}

// decode reads the body's member named key into a struct; see merge.
func (r *call) decode(key string, into any, allowed string) (attributes, error) {
	var envelope attributes
	if err := json.Unmarshal([]byte(r.Body), &envelope); err != nil || !envelope.has(key) {
		return nil, invalid("Unable to find '%s' in request body", key)
	}
	return r.merge(envelope[key], into, allowed)
}

// merge replaces those fields of a struct that the JSON object names, and leaves the others. Like
// the real services, it refuses an attribute that is not in the blank-separated allowed list.
func (r *call) merge(raw json.RawMessage, into any, allowed string) (attributes, error) {
	var given attributes
	if err := json.Unmarshal(raw, &given); err != nil {
		return nil, invalid("Malformed request body: %v", err)
	}
	target := reflect.ValueOf(into).Elem()
	for name, value := range given {
		if !strings.Contains(" "+allowed+" ", " "+name+" ") {
			return nil, r.unknownAttribute(name)
		}
		index := fieldIndex(target.Type(), name)
		if index == nil {
			continue
		}
		field := target.FieldByIndex(index)
		field.SetZero()
		if err := json.Unmarshal(value, field.Addr().Interface()); err != nil {
			return nil, invalid("Invalid input for field/attribute %s. Value: %s. %v", name, value, err)
		}
		if field.Kind() == reflect.Slice && field.IsNil() {
			field.Set(reflect.MakeSlice(field.Type(), 0, 0))
		}
		if (name == "name" || name == "description") && len([]rune(field.String())) > 255 {
			return nil, invalid("Invalid input for %s. Reason: exceeds maximum length of 255.", name)
		}
	}
	return given, nil
}

func (r *call) unknownAttribute(name string) error {
	switch r.Service {
	case Network:
		return invalid("Unrecognized attribute(s) '%s'", name)
	case LoadBalancing:
		return invalid("Unknown attribute for argument: %s", name)
	default:
		return invalid("Invalid input for field/attribute. Additional properties are not allowed ('%s' was unexpected)",
			name)
	}
}

// fieldIndex finds a struct's field, embedded ones included, by its JSON name.
func fieldIndex(structType reflect.Type, name string) []int {
	for i := range structType.NumField() {
		field := structType.Field(i)
		if field.Anonymous {
			if index := fieldIndex(field.Type, name); index != nil {
				return append([]int{i}, index...)
			}
		} else if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag == name {
			return []int{i}
		}
	}
	return nil
}

// fieldsOf turns a resource into an object whose members can be dropped or added.
func fieldsOf(resource any) object {
	var fields object
	must(0, json.Unmarshal(must(json.Marshal(resource)), &fields))
	return fields
}
