// Package octavia is a typed client for OpenStack's load balancer service. Every write is
// asynchronous: the load balancer refuses the next one until it is ACTIVE again.
package octavia

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/moorline/moorline/pkg/openstack"
)

// Client calls Octavia.
type Client struct {
	api *openstack.Client
	// creating has an item for each create of a load balancer that is under way.
	creating chan struct{}
}

// New does no I/O.
func New(api *openstack.Client) *Client {
	return &Client{api: api, creating: make(chan struct{}, parallelCreates)}
}

// Version returns the newest API version that the cloud offers.
func (c *Client) Version(ctx context.Context) (openstack.Version, error) {
	versions, err := c.api.Versions(ctx, openstack.LoadBalancer)
	return versions.Max, err
}

// Status is a provisioning status.
type Status string

// The provisioning statuses.
const (
	Active        Status = "ACTIVE"
	Error         Status = "ERROR"
	Deleted       Status = "DELETED"
	PendingCreate Status = "PENDING_CREATE"
	PendingUpdate Status = "PENDING_UPDATE"
	PendingDelete Status = "PENDING_DELETE"
)

// Pending reports whether an operation is under way. An unknown status counts as one.
func (s Status) Pending() bool { return s != Active && s != Error && s != Deleted }

// Ref points at another object.
type Ref struct {
	ID string `json:"id"`
}

// Refs are the objects that one is linked to.
type Refs []Ref

// Has reports whether id is among them.
func (r Refs) Has(id string) bool { return slices.Contains(r, Ref{ID: id}) }

// collection is one kind of object: its path, its key in a body and its name in the metrics.
type collection struct{ path, key, op string }

func (k collection) request(verb, method string, segments ...string) openstack.Request {
	return openstack.Request{
		Service: openstack.LoadBalancer, Op: k.op + "_" + verb, Method: method,
		Path: openstack.Path(k.path, segments...),
	}
}

// list keeps to our project, because an administrator's login sees every project.
func list[T any](ctx context.Context, c *Client, k collection, query url.Values, keep func(
	item T, project string,
) bool) ([]T, error) {
	identity, err := c.api.Identity(ctx)
	if err != nil {
		return nil, err
	}
	request := k.request("list", http.MethodGet)
	request.Query = query
	if !query.Has("load_balancer_id") {
		query.Set("project_id", identity.ProjectID)
	}
	return openstack.ListWhere(ctx, c.api, request, k.key+"s", func(item T) bool {
		return keep(item, identity.ProjectID)
	})
}

func get[T any](ctx context.Context, c *Client, k collection, id string) (T, error) {
	return openstack.Fetch[T](ctx, c.api, k.request("get", http.MethodGet, id), k.key)
}

func create[T any](ctx context.Context, c *Client, k collection, body T) (string, error) {
	request := k.request("create", http.MethodPost)
	request.Body = openstack.Wrap(k.key, body)
	created, err := openstack.Fetch[Ref](ctx, c.api, request, k.key)
	return created.ID, err
}

func update[T any](ctx context.Context, c *Client, k collection, id string, body T) error {
	request := k.request("update", http.MethodPut, id)
	request.Body = openstack.Wrap(k.key, body)
	return c.api.Do(ctx, request, nil)
}

func (c *Client) remove(ctx context.Context, k collection, id string, query url.Values) error {
	request := k.request("delete", http.MethodDelete, id)
	request.Query = query
	return openstack.IgnoreNotFound(c.api.Do(ctx, request, nil))
}

// childQuery narrows a list to one load balancer, or leaves it whole for an empty ID.
func childQuery(loadBalancerID string) url.Values {
	if loadBalancerID == "" {
		return url.Values{}
	}
	return url.Values{"load_balancer_id": {loadBalancerID}}
}
