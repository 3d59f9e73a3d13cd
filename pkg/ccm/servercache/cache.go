// Package servercache is the shared cache of the project's servers and of the Nodes' ports.
// Each caller passes the maxAge that it accepts, as package cache defines it. What it returns is
// shared, and must not be changed.
package servercache

import (
	"context"
	"time"

	"github.com/moorline/moorline/pkg/cache"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
)

// Options are the settings of a Cache.
type Options struct {
	// PortTag, if set, hides a server's other ports when at least one has this tag.
	PortTag string
}

// Cache is safe for concurrent use, and reads only when asked. While Nova fails, a read may go on in
// the background after the call has returned. It ends with that call's context.
type Cache struct {
	client  *openstack.Client
	nova    *nova.Client
	neutron *neutron.Client
	// portTags is empty, or holds the port tag and the form of it that every Neutron can store.
	portTags []string

	servers *servers
	// ports and interfaces are keyed by server ID.
	ports        *cache.Cache[string, []neutron.Port]
	interfaces   *cache.Cache[string, interfaces]
	networkNames *cache.Cache[string, string]
	flavorNames  *cache.Cache[string, string]
	flavorIDs    *cache.Value[map[string]string]
}

// New does no I/O.
func New(client *openstack.Client, options Options) *Cache {
	c := &Cache{client: client, nova: nova.New(client), neutron: neutron.New(client), servers: newServers(client)}
	if options.PortTag != "" {
		c.portTags = []string{options.PortTag, ownership.Short(options.PortTag)}
	}
	c.ports = cache.NewBatched(c.readPorts)
	c.interfaces = cache.NewBatched(c.readInterfaces)
	c.networkNames = cache.NewBatched(c.readNetworkNames)
	c.flavorNames = cache.New(c.readFlavorName)
	c.flavorIDs = cache.NewValue(c.readFlavorIDs)
	return c
}

// Confirm reads one server by its ID, unless that was done within maxAge. With a maxAge of
// zero, ErrNoServer is what Nova has just said.
func (c *Cache) Confirm(ctx context.Context, id string, maxAge time.Duration) (Server, error) {
	return c.servers.lookUp(ctx, id, maxAge)
}

// LastSeen returns, without a request, when Nova last described the server, which may be never.
// missing is set if the last read of its ID found nothing, or failed and is not due again yet.
func (c *Cache) LastSeen(id string) (at time.Time, missing bool) {
	c.servers.mu.RLock()
	defer c.servers.mu.RUnlock()
	return c.servers.byID[id].ReadAt, !c.servers.absent[id].IsZero() || c.servers.lookups.backingOff(id)
}

// ListsFail reports whether Nova's lists get no answer, so that each server costs a request.
func (c *Cache) ListsFail() bool {
	c.servers.mu.RLock()
	defer c.servers.mu.RUnlock()
	return c.servers.listErr != nil
}
