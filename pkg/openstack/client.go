// Package openstack is the one way to the cloud: login, retries, rate limit, pagination,
// metrics and the kinds of error. Its subpackages are typed views of single services.
package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/moorline/moorline/pkg/config"
)

const defaultTimeout = 60 * time.Second

// Options are the settings of a Client that last for the life of the process.
type Options struct {
	UserAgent string
	// Timeout bounds each attempt at a request. Zero means a minute.
	Timeout time.Duration
	// Transport replaces the network, and with it the cloud's TLS settings.
	Transport http.RoundTripper
	// MayWrite, if set, is asked right before each write is sent. Its error ends the call as Fenced.
	MayWrite func() error
}

// Client talks to one project of one cloud. It is safe for concurrent use and needs no
// closing.
type Client struct {
	options Options
	account atomic.Pointer[account]
	skews   map[Service]*skew
}

// Identity is the project and user of a login.
type Identity struct {
	ProjectID   string
	ProjectName string
	UserID      string
	// Region is the configured one or, with none configured, the catalog's only one.
	Region string
}

// NewClient does no I/O: the first request logs in, so a process can start during an outage.
func NewClient(cloud config.Cloud, options Options) (*Client, error) {
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	c := &Client{options: options, skews: map[Service]*skew{}}
	for _, service := range services() {
		c.skews[service] = &skew{}
	}
	first, err := newAccount(cloud, options, c.skews)
	if err != nil {
		return nil, err
	}
	c.account.Store(first)
	return c, nil
}

// Reconfigure switches to new settings once a login with them has worked, and otherwise keeps
// the old ones. It refuses another project or region, where everything we own would seem gone.
func (c *Client) Reconfigure(ctx context.Context, cloud config.Cloud) error {
	old := c.account.Load()
	if old.cloud == cloud {
		return nil
	}
	next, err := newAccount(cloud, c.options, c.skews)
	if err != nil {
		return err
	}
	fresh, err := next.session(ctx, nil)
	if err == nil {
		err = sameProject(old.current.Load(), fresh)
	}
	if err != nil {
		next.replaceWith(old)
		return err
	}
	c.account.Store(next)
	old.replaceWith(next)
	return nil
}

func sameProject(old, fresh *session) error {
	if old == nil {
		return nil
	}
	was, is := old.identity, fresh.identity
	if was.ProjectID == is.ProjectID && (was.Region == is.Region || was.Region == "" || is.Region == "") {
		return nil
	}
	return fmt.Errorf("the new credentials are for project %s in region %q, not project %s in region %q. "+
		"Correct them: a restart would switch to them, and find none of this cluster's resources there",
		is.ProjectID, is.Region, was.ProjectID, was.Region)
}

// Identity logs in if need be.
func (c *Client) Identity(ctx context.Context) (Identity, error) {
	s, err := c.account.Load().session(ctx, nil)
	if err != nil {
		return Identity{}, err
	}
	return s.identity, nil
}

// Has reports whether the catalog lists the service. A missing one is looked for again, at
// most once a minute.
func (c *Client) Has(ctx context.Context, service Service) (bool, error) {
	_, err := c.account.Load().sessionFor(ctx, service)
	if KindOf(err) == NoService {
		return false, nil
	}
	return err == nil, err
}
