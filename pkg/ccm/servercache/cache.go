// Package servercache is the shared cache of the project's servers and of the Nodes' ports.
// Each caller states the age that it accepts, and callers that need the same read share it.
// What it returns is shared too, and must not be changed.
package servercache

import (
	"context"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
)

// Options are the settings of an Cache.
type Options struct {
	// PortTag, if set, hides a server's other ports when at least one has this tag.
	PortTag string
}

// Cache is safe for concurrent use and runs no goroutines: it reads only when asked.
type Cache struct {
	client  *openstack.Client
	nova    *nova.Client
	neutron *neutron.Client
	// portTags is empty, or holds the port tag and the form of it that every Neutron can store.
	portTags []string

	servers *servers
	// ports and floating are keyed by server ID.
	ports        *shelf[[]neutron.Port]
	floating     *shelf[floatingIPs]
	networkNames *shelf[string]
	flavorNames  *shelf[string]
	flavorIDs    *shelf[string]
}

// New does no I/O.
func New(client *openstack.Client, options Options) *Cache {
	inv := &Cache{
		client: client, nova: nova.New(client), neutron: neutron.New(client), servers: newServers(client),
	}
	if options.PortTag != "" {
		inv.portTags = []string{options.PortTag, ownership.Short(options.PortTag)}
	}
	inv.ports = newShelf(inv.fetchPorts)
	inv.floating = newShelf(inv.fetchFloatingIPs)
	inv.networkNames = newShelf(inv.fetchNetworkNames)
	inv.flavorNames = newShelf(inv.fetchFlavorNames)
	inv.flavorIDs = newShelf(inv.fetchFlavorIDs)
	return inv
}

// Confirm reads one server by its ID, unless that was done within maxAge. With a maxAge of
// zero, ErrNoServer is what Nova has just said.
func (inv *Cache) Confirm(ctx context.Context, id string, maxAge time.Duration) (Server, error) {
	return inv.servers.confirm(ctx, id, maxAge)
}

// Has reports, without a request, whether the server existed when the cloud was last asked.
func (inv *Cache) Has(id string) bool {
	_, found := inv.servers.peek(id)
	return found
}
