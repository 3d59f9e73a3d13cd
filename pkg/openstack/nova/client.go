// Package nova is a typed view of the compute API.
package nova

import (
	"context"
	"net/url"

	"github.com/moorline/moorline/pkg/openstack"
)

// Client makes compute requests.
type Client struct{ api *openstack.Client }

// New does no I/O.
func New(api *openstack.Client) *Client { return &Client{api: api} }

func request(op, method, path string) openstack.Request {
	return openstack.Request{Service: openstack.Compute, Op: op, Method: method, Path: path}
}

func query(op, path string, values url.Values) openstack.Request {
	return openstack.Request{Service: openstack.Compute, Op: op, Path: path, Query: values}
}

// upTo returns microversion 2.minor, or the cloud's highest if that is lower.
func (c *Client) upTo(ctx context.Context, minor int) (openstack.Version, error) {
	offered, err := c.api.Versions(ctx, openstack.Compute)
	if err != nil {
		return openstack.Version{}, err
	}
	return openstack.Version{Major: 2, Minor: max(offered.Min.Minor, min(minor, offered.Max.Minor))}, nil
}
