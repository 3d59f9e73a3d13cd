package servercache

import (
	"context"

	"github.com/moorline/moorline/pkg/openstack"
)

// Nova describes a server's flavor by name or by ID, depending on its version. These functions
// supply the other, or "" for a flavor that was deleted or is hidden from the project.

// FlavorName returns the name of the server's flavor.
func (inv *Cache) FlavorName(ctx context.Context, server Server) (string, error) {
	if server.flavor.Name != "" || server.flavor.ID == "" {
		return server.flavor.Name, nil
	}
	return inv.flavorNames.one(ctx, server.flavor.ID, retention)
}

// FlavorID returns the ID of the server's flavor.
func (inv *Cache) FlavorID(ctx context.Context, server Server) (string, error) {
	if server.flavor.ID != "" || server.flavor.Name == "" {
		return server.flavor.ID, nil
	}
	return inv.flavorIDs.one(ctx, server.flavor.Name, retention)
}

func (inv *Cache) fetchFlavorNames(ctx context.Context, ids []string) (map[string]string, error) {
	names := map[string]string{}
	for _, id := range ids {
		flavor, err := inv.nova.GetFlavor(ctx, id)
		if err != nil && !hidden(err) {
			return nil, err
		}
		names[id] = flavor.Name
	}
	return names, nil
}

func (inv *Cache) fetchFlavorIDs(ctx context.Context, _ []string) (map[string]string, error) {
	flavors, err := inv.nova.ListFlavors(ctx)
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
