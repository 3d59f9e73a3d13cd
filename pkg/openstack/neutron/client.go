// Package neutron is a typed view of the networking API. Every filter of a list is checked
// again on our side.
package neutron

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/moorline/moorline/pkg/openstack"
)

// valuesPerRequest keeps a URL under the 8 KiB that web servers allow.
const valuesPerRequest = 100

// Client makes networking requests.
type Client struct{ api *openstack.Client }

// New does no I/O.
func New(api *openstack.Client) *Client { return &Client{api: api} }

// Resource is a kind of Neutron object.
type Resource struct {
	// path is the collection; one and many are the keys in bodies; op starts the metric's label.
	path, one, many, op string
}

// Ports is the kind of Port.
func Ports() Resource { return Resource{"ports", "port", "ports", "port"} }

// FloatingIPs is the kind of FloatingIP.
func FloatingIPs() Resource {
	return Resource{"floatingips", "floatingip", "floatingips", "floating_ip"}
}

// SecurityGroups is the kind of SecurityGroup.
func SecurityGroups() Resource {
	return Resource{"security-groups", "security_group", "security_groups", "security_group"}
}

func (r Resource) request(verb, method string, segments ...string) openstack.Request {
	return openstack.Request{
		Service: openstack.Network, Op: r.op + "_" + verb, Method: method, Path: openstack.Path(r.path, segments...),
	}
}

func get[T any](ctx context.Context, c *Client, r Resource, id string) (T, error) {
	return openstack.Fetch[T](ctx, c.api, r.request("get", http.MethodGet, id), r.one)
}

func create[T, Body any](ctx context.Context, c *Client, r Resource, body Body) (T, error) {
	request := r.request("create", http.MethodPost)
	request.Body = openstack.Wrap(r.one, body)
	return openstack.Fetch[T](ctx, c.api, request, r.one)
}

// update fails as Stale if the object has changed since that revision.
func update[T, Body any](ctx context.Context, c *Client, r Resource, id string, revision int, body Body) (T, error) {
	request := r.request("update", http.MethodPut, id)
	request.Body = openstack.Wrap(r.one, body)
	if revision != AnyRevision {
		request.Header = http.Header{"If-Match": {"revision_number=" + strconv.Itoa(revision)}}
	}
	return openstack.Fetch[T](ctx, c.api, request, r.one)
}

// AnyRevision lets an update through whatever changed since the object was read.
const AnyRevision = -1

func (c *Client) remove(ctx context.Context, r Resource, id string) error {
	return c.api.Do(ctx, r.request("delete", http.MethodDelete, id), nil)
}

// AddTag tags an object and leaves its other tags alone.
func (c *Client) AddTag(ctx context.Context, r Resource, id, tag string) error {
	return c.api.Do(ctx, r.request("tag_add", http.MethodPut, id, "tags", tag), nil)
}

// RemoveTag takes one tag off an object.
func (c *Client) RemoveTag(ctx context.Context, r Resource, id, tag string) error {
	return c.api.Do(ctx, r.request("tag_delete", http.MethodDelete, id, "tags", tag), nil)
}

// SetTags replaces all of an object's tags. It suits one that we have just made.
func (c *Client) SetTags(ctx context.Context, r Resource, id string, tags []string) error {
	request := r.request("tags_update", http.MethodPut, id, "tags")
	request.Body = openstack.Wrap("tags", append([]string{}, tags...))
	return c.api.Do(ctx, request, nil)
}

// Extensions returns the aliases of the API extensions that the cloud has.
func (c *Client) Extensions(ctx context.Context) ([]string, error) {
	type extension struct {
		Alias string `json:"alias"`
	}
	request := openstack.Request{Service: openstack.Network, Op: "network_extension_list", Path: "extensions"}
	extensions, err := openstack.List[extension](ctx, c.api, request, "extensions")
	aliases := make([]string, len(extensions))
	for i, found := range extensions {
		aliases[i] = found.Alias
	}
	return aliases, err
}

// search is a list's filters, each written once for both the query and our own check.
type search[T any] struct {
	query  url.Values
	checks []func(T) bool
	sets   []valueSet[T]
}

// valueSet is a filter that any of its values satisfies.
type valueSet[T any] struct {
	key    string
	values []string
	fields func(T) []string
}

// where adds a filter, unless value is empty.
func (s *search[T]) where(key, value string, check func(T) bool) {
	if value == "" {
		return
	}
	if s.query == nil {
		s.query = url.Values{}
	}
	s.query.Add(key, value)
	s.checks = append(s.checks, check)
}

func (s *search[T]) equal(key, value string, field func(T) string) {
	s.where(key, value, func(item T) bool { return field(item) == value })
}

// oneOf adds a filter, unless values is nil. An empty list matches nothing.
func (s *search[T]) oneOf(key string, values []string, field func(T) string) {
	s.anyOf(key, values, func(item T) []string { return []string{field(item)} })
}

// anyOf is oneOf for a field that is a list.
func (s *search[T]) anyOf(key string, values []string, fields func(T) []string) {
	if values != nil {
		s.sets = append(s.sets, valueSet[T]{key, slices.Compact(slices.Sorted(slices.Values(values))), fields})
	}
}

func (s *search[T]) run(ctx context.Context, c *Client, r Resource) ([]T, error) {
	if len(s.sets) == 0 {
		request := r.request("list", http.MethodGet)
		request.Query = s.query
		return openstack.ListWhere(ctx, c.api, request, r.many, s.matches)
	}
	set := s.sets[0]
	var found []T
	for start := 0; start < len(set.values); start += valuesPerRequest {
		end := min(start+valuesPerRequest, len(set.values))
		earlier, values := set.values[:start], set.values[start:end]
		part := search[T]{query: url.Values{set.key: values}, sets: s.sets[1:]}
		for key, others := range s.query {
			part.query[key] = others
		}
		part.checks = append(slices.Clip(s.checks), func(item T) bool {
			// An item that matches several parts is kept from the first.
			fields := set.fields(item)
			return overlap(values, fields) && !overlap(earlier, fields)
		})
		items, err := part.run(ctx, c, r)
		if err != nil {
			return nil, err
		}
		found = append(found, items...)
	}
	return found, nil
}

func (s *search[T]) matches(item T) bool {
	return !slices.ContainsFunc(s.checks, func(check func(T) bool) bool { return !check(item) })
}

func overlap(sorted, others []string) bool {
	return slices.ContainsFunc(others, func(other string) bool {
		_, found := slices.BinarySearch(sorted, other)
		return found
	})
}
