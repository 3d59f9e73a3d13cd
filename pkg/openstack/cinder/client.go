// Package cinder is a typed client for the block storage API, version 3.
package cinder

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/moorline/moorline/pkg/openstack"
)

// ErrTooOld is in the chain of an error for a request that this Cinder has no microversion for.
var ErrTooOld = errors.New("this cloud's Cinder is too old")

// The minor microversions that brought the features used here.
const (
	versionMessages       = 5
	versionAttachments    = 27
	versionOnlineExtend   = 42
	versionBackupMetadata = 43
	versionFromBackup     = 47
	versionBackupZone     = 51
)

// Client calls the Cinder of one cloud.
type Client struct {
	cloud *openstack.Client
}

// New returns a client. It makes no request.
func New(cloud *openstack.Client) *Client {
	return &Client{cloud: cloud}
}

// PageRequest asks for one page of a list.
type PageRequest struct {
	// Marker is the ID of the last item of the page before.
	Marker string
	// Limit of zero leaves the size of the page to Cinder.
	Limit int
	// RecentFirst puts what changed last first, in place of what was created last.
	RecentFirst bool
}

func (r PageRequest) query() url.Values {
	query := url.Values{}
	if r.Marker != "" {
		query.Set("marker", r.Marker)
	}
	if r.Limit > 0 {
		query.Set("limit", strconv.Itoa(r.Limit))
	}
	if r.RecentFirst {
		query.Set("sort", "updated_at:desc")
	}
	return query
}

func request(op, method, collection string, path ...string) openstack.Request {
	return openstack.Request{
		Service: openstack.Volume, Op: op, Method: method, Path: openstack.Path(collection, path...),
	}
}

func listRequest(op, collection string, query url.Values) openstack.Request {
	req := request(op, http.MethodGet, collection, "detail")
	req.Query = query
	return req
}

// require puts microversion 3.minor on req, or says that feature is out of this cloud's reach.
func (c *Client) require(ctx context.Context, req *openstack.Request, minor int, feature string) error {
	offered, err := c.cloud.Versions(ctx, openstack.Volume)
	if err != nil {
		return err
	}
	if offered.Max.Minor < minor {
		return fmt.Errorf("%w: %s needs API version 3.%d and it offers %s", ErrTooOld, feature, minor, offered.Max)
	}
	req.Microversion = openstack.Version{Major: 3, Minor: minor}
	return nil
}
