package servercache

import (
	"context"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
)

// newFlavorAge is the maximum age of a list that lacks a flavor.
const newFlavorAge = time.Minute

// Nova describes a server's flavor by name or by ID, depending on its version. These functions
// supply the other, or "" for a flavor that was deleted or is hidden from the project.

// FlavorName returns the name of the server's flavor.
func (c *Cache) FlavorName(ctx context.Context, server Server) (string, error) {
	if server.flavor.Name != "" || server.flavor.ID == "" {
		return server.flavor.Name, nil
	}
	return c.flavorNames.Get(ctx, server.flavor.ID, retention)
}

// FlavorID returns the ID of the server's flavor.
func (c *Cache) FlavorID(ctx context.Context, server Server) (string, error) {
	if server.flavor.ID != "" || server.flavor.Name == "" {
		return server.flavor.ID, nil
	}
	ids, err := c.flavorIDs.Get(ctx, retention)
	if err == nil && ids[server.flavor.Name] == "" {
		ids, err = c.flavorIDs.Get(ctx, newFlavorAge)
	}
	return ids[server.flavor.Name], err
}

func (c *Cache) readFlavorName(ctx context.Context, id string) (string, error) {
	flavor, err := c.nova.GetFlavor(ctx, id)
	if hidden(err) {
		return "", nil
	}
	return flavor.Name, err
}

func (c *Cache) readFlavorIDs(ctx context.Context) (map[string]string, error) {
	flavors, err := c.nova.ListFlavors(ctx)
	if err != nil && !hidden(err) {
		return nil, err
	}
	ids := map[string]string{}
	for _, flavor := range flavors {
		ids[flavor.Name] = flavor.ID
	}
	return ids, nil
}

// hidden reports whether the cloud lacks what was asked for or keeps it from this project,
// so that asking again will not help.
func hidden(err error) bool {
	return openstack.IsNotFound(err) || openstack.KindOf(err) == openstack.Forbidden
}
