package servercache

import (
	"cmp"
	"context"
	"errors"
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
// subports last. A Node with no server in this cloud is left out or has no ports. Nodes that
// have a provider ID cost no request to Nova.
func (inv *Cache) NodePorts(
	ctx context.Context, nodes []*v1.Node, maxAge time.Duration,
) (map[string][]neutron.Port, error) {
	login, err := inv.client.Identity(ctx)
	if err != nil {
		return nil, err
	}
	names, ids := make([]string, 0, len(nodes)), make([]string, 0, len(nodes))
	for _, node := range nodes {
		if node.Spec.ProviderID == "" {
			if _, err := inv.Find(ctx, node, maxAge); err != nil && !errors.Is(err, ErrNoServer) &&
				!errors.Is(err, ErrAmbiguous) {
				return nil, err
			}
		}
		if id, region := inv.cachedID(node); id != "" && (region == "" || region == login.Region) {
			names, ids = append(names, node.Name), append(ids, id)
		}
	}
	if err := inv.ports.load(ctx, ids, maxAge, nil); err != nil {
		return nil, err
	}
	ports := make(map[string][]neutron.Port, len(ids))
	for index, id := range ids {
		ports[names[index]] = inv.considered(inv.ports.peek(id))
	}
	return ports, nil
}

// Remember replaces the cached copy of a port with one that the caller has just written or read.
func (inv *Cache) Remember(port neutron.Port) {
	inv.ports.replace(port.DeviceID, func(ports []neutron.Port) ([]neutron.Port, bool) {
		index := slices.IndexFunc(ports, func(p neutron.Port) bool { return p.ID == port.ID })
		if index < 0 {
			return nil, false
		}
		if ports[index].Revision <= port.Revision {
			ports = slices.Clone(ports)
			ports[index] = port
		}
		return ports, true
	})
}

// WithSiblings fills the last request for the ports of ids with servers that were made at about
// the same time as server. Their Nodes are likely to join next, and then need no request.
func (inv *Cache) WithSiblings(ids []string, server Server) []string {
	room := (serversPerList - len(ids)%serversPerList) % serversPerList
	distance := func(other Server) time.Duration { return other.created.Sub(server.created).Abs() }
	var siblings []Server
	inv.servers.mu.RLock()
	for _, other := range inv.servers.byID {
		if distance(other) < siblingWindow && len(other.addresses) > 0 && !slices.Contains(ids, other.ID) {
			siblings = append(siblings, other)
		}
	}
	inv.servers.mu.RUnlock()
	slices.SortFunc(siblings, func(a, b Server) int {
		return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(a.ID, b.ID))
	})
	for _, sibling := range siblings[:min(room, len(siblings))] {
		ids = append(ids, sibling.ID)
	}
	return ids
}

// considered applies the port tag.
func (inv *Cache) considered(ports []neutron.Port) []neutron.Port {
	if !slices.ContainsFunc(ports, inv.tagged) {
		return ports
	}
	return slices.DeleteFunc(slices.Clone(ports), func(port neutron.Port) bool { return !inv.tagged(port) })
}

func (inv *Cache) tagged(port neutron.Port) bool {
	return slices.ContainsFunc(inv.portTags, func(tag string) bool { return slices.Contains(port.Tags, tag) })
}

func (inv *Cache) fetchPorts(ctx context.Context, serverIDs []string) (map[string][]neutron.Port, error) {
	direct, err := inv.neutron.ListPorts(ctx, neutron.PortFilter{DeviceIDs: serverIDs})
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
	subports, err := inv.neutron.ListPorts(ctx, neutron.PortFilter{Filter: neutron.Filter{IDs: subportIDs}})
	if err != nil {
		return nil, err
	}
	// Some back ends give a subport the device of its parent, so that it is listed twice.
	direct = slices.DeleteFunc(direct, func(port neutron.Port) bool { return serverOf[port.ID] != "" })

	byServer := map[string][]neutron.Port{}
	for _, port := range slices.Concat(oldestFirst(direct), oldestFirst(subports)) {
		server := cmp.Or(serverOf[port.ID], port.DeviceID)
		for _, cached := range inv.ports.peek(server) {
			if cached.ID == port.ID && cached.Revision > port.Revision {
				port = cached // It was written while the list was on its way.
			}
		}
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
