package csi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
)

// Configuration is the part of the configuration that follows the files while the process runs.
type Configuration struct {
	clouds       map[string]*openstack.Client
	blockStorage atomic.Pointer[config.BlockStorage]
	regions      map[string]string
	mayWrite     func() error
}

// NewConfiguration makes a client for each cloud, and logs in to none.
func NewConfiguration(initial *config.Config, userAgent string) (*Configuration, error) {
	c := &Configuration{
		clouds: map[string]*openstack.Client{}, regions: map[string]string{}, mayWrite: func() error { return nil },
	}
	c.blockStorage.Store(&initial.BlockStorage)
	for name, cloud := range initial.Clouds {
		// [Metadata] request-timeout is not for this program: an attachment can take Nova far
		// longer than the few seconds that a file shared with the controller manager may give.
		client, err := openstack.NewClient(cloud,
			openstack.Options{UserAgent: userAgent, MayWrite: func() error { return c.mayWrite() }})
		if err != nil {
			return nil, fmt.Errorf("cloud %q: %w", name, err)
		}
		c.clouds[name], c.regions[name] = client, cloud.Region
	}
	return c, nil
}

// Clouds returns the clients by name.
func (c *Configuration) Clouds() map[string]*openstack.Client { return maps.Clone(c.clouds) }

// Regions returns each cloud's configured region, by the cloud's name.
func (c *Configuration) Regions() map[string]string { return maps.Clone(c.regions) }

// BlockStorage returns the current section.
func (c *Configuration) BlockStorage() config.BlockStorage { return *c.blockStorage.Load() }

// Apply switches to next. A cloud whose new login fails keeps its old one, and holds up nothing else.
func (c *Configuration) Apply(ctx context.Context, next *config.Config) error {
	c.blockStorage.Store(&next.BlockStorage)
	failures := make(chan error)
	for name, client := range c.clouds {
		go func() {
			err := client.Reconfigure(ctx, next.Clouds[name])
			if err != nil && name != "" {
				err = fmt.Errorf("cloud %q: %w", name, err)
			}
			failures <- err
		}()
	}
	var all error
	for range c.clouds {
		all = errors.Join(all, <-failures)
	}
	return all
}
