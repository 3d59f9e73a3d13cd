package servercache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	// serversPerList is how many servers one request for ports covers.
	serversPerList = 100
	// siblingWindow is how far apart servers may be made and still be expected to join together.
	siblingWindow = 5 * time.Minute
)

// NodePorts returns the ports of each Node's server by Node name, oldest first and trunk
// subports last. A Node with no server in this cloud is left out or has no ports. Nova is asked only
// about Nodes without a provider ID, and if it cannot say which server one is, that is an error.
func (c *Cache) NodePorts(
	ctx context.Context, nodes []*v1.Node, maxAge time.Duration,
) (map[string][]neutron.Port, error) {
	for _, node := range nodes {
		if err := c.Identify(ctx, node, maxAge); err != nil && c.CachedID(node) == "" {
			return nil, err
		}
	}
	return c.KnownNodePorts(ctx, nodes, maxAge)
}

// Identify finds out which server a Node without a provider ID is, for CachedID and KnownNodePorts.
// That it is no server, or one of several, is an answer and no error.
func (c *Cache) Identify(ctx context.Context, node *v1.Node, maxAge time.Duration) error {
	if node.Spec.ProviderID != "" {
		return nil
	}
	_, err := c.Find(ctx, node, maxAge)
	if err == nil || errors.Is(err, ErrNoServer) || errors.Is(err, ErrAmbiguous) {
		return nil
	}
	return fmt.Errorf("finding the server of Node %s, which has no provider ID: %w", node.Name, err)
}

// KnownNodePorts is NodePorts without Nova. It leaves out the Nodes whose server is not known yet.
func (c *Cache) KnownNodePorts(
	ctx context.Context, nodes []*v1.Node, maxAge time.Duration,
) (map[string][]neutron.Port, error) {
	login, err := c.client.Identity(ctx)
	if err != nil {
		return nil, err
	}
	names, ids := make([]string, 0, len(nodes)), make([]string, 0, len(nodes))
	for _, node := range nodes {
		if id, region := c.cachedID(node); id != "" && (region == "" || region == login.Region) {
			names, ids = append(names, node.Name), append(ids, id)
		}
	}
	byServer, err := c.ports.GetAll(ctx, ids, maxAge)
	if err != nil {
		return nil, err
	}
	ports := make(map[string][]neutron.Port, len(ids))
	for index, id := range ids {
		ports[names[index]] = c.selected(byServer[id])
	}
	return ports, nil
}

// Remember replaces the cached copy of a port with one that the caller has just written or read.
func (c *Cache) Remember(port neutron.Port) {
	servers := []string{port.DeviceID}
	if _, found := c.ports.Peek(port.DeviceID); !found {
		servers = c.ports.Keys() // A trunk subport does not name its server.
	}
	for _, server := range servers {
		c.ports.Update(server, func(ports []neutron.Port) []neutron.Port {
			index := slices.IndexFunc(ports, func(p neutron.Port) bool { return p.ID == port.ID })
			if index >= 0 && ports[index].Revision <= port.Revision {
				ports = slices.Clone(ports)
				ports[index] = port
			}
			return ports
		})
	}
}

// WithSiblings fills the last request for the ports of ids with servers that were made at about
// the same time as server. Their Nodes are likely to join next, and then need no request.
func (c *Cache) WithSiblings(ids []string, server Server) []string {
	room := (serversPerList - len(ids)%serversPerList) % serversPerList
	distance := func(other Server) time.Duration { return other.created.Sub(server.created).Abs() }
	var siblings []Server
	c.servers.mu.RLock()
	for _, other := range c.servers.byID {
		if distance(other) < siblingWindow && len(other.addresses) > 0 && !slices.Contains(ids, other.ID) {
			siblings = append(siblings, other)
		}
	}
	c.servers.mu.RUnlock()
	slices.SortFunc(siblings, func(a, b Server) int {
		return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(a.ID, b.ID))
	})
	for _, sibling := range siblings[:min(room, len(siblings))] {
		ids = append(ids, sibling.ID)
	}
	return ids
}

// selected applies the port tag.
func (c *Cache) selected(ports []neutron.Port) []neutron.Port {
	if !slices.ContainsFunc(ports, c.tagged) {
		return ports
	}
	return slices.DeleteFunc(slices.Clone(ports), func(port neutron.Port) bool { return !c.tagged(port) })
}

func (c *Cache) tagged(port neutron.Port) bool {
	return slices.ContainsFunc(c.portTags, func(tag string) bool { return slices.Contains(port.Tags, tag) })
}

func (c *Cache) readPorts(ctx context.Context, serverIDs []string) (map[string][]neutron.Port, error) {
	direct, err := c.neutron.ListPorts(ctx, neutron.PortFilter{DeviceIDs: serverIDs})
	if err != nil {
		return nil, err
	}
	subportIDs, serverOf := []string{}, map[string]string{}
	for _, port := range direct {
		if port.Trunk == nil {
			continue
		}
		for _, subport := range port.Trunk.Subports {
			subportIDs, serverOf[subport.PortID] = append(subportIDs, subport.PortID), port.DeviceID
		}
	}
	subports, err := c.neutron.ListPorts(ctx, neutron.PortFilter{Filter: neutron.Filter{IDs: subportIDs}})
	if err != nil {
		return nil, err
	}
	// Some back ends give a subport the device of its parent, so that it is listed twice.
	direct = slices.DeleteFunc(direct, func(port neutron.Port) bool { return serverOf[port.ID] != "" })

	byServer := map[string][]neutron.Port{}
	for _, port := range slices.Concat(oldestFirst(direct), oldestFirst(subports)) {
		server := cmp.Or(serverOf[port.ID], port.DeviceID)
		byServer[server] = append(byServer[server], port)
	}
	return byServer, nil
}

// oldestFirst gives an order that does not depend on how Neutron's database lists them.
func oldestFirst(ports []neutron.Port) []neutron.Port {
	slices.SortFunc(ports, func(a, b neutron.Port) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt.Time), cmp.Compare(a.ID, b.ID))
	})
	return ports
}
