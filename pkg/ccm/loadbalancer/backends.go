package loadbalancer

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	// portAge is generous: a Node whose address is on none of its known ports is asked about again.
	portAge        = 10 * time.Minute
	missingPortAge = 5 * time.Second
)

// backendCache shares the work on a version of the Nodes between all Services that select alike.
type backendCache struct {
	mutex   sync.Mutex
	version uint64
	entries map[backendKey]backendEntry
}

type backendKey struct {
	selector, subnetID string
	family             v1.IPFamily
}

type backendEntry struct {
	backends []model.Backend
	expires  time.Time
}

func (c *backendCache) get(version uint64, key backendKey) ([]model.Backend, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	entry := c.entries[key]
	return entry.backends, version != 0 && version == c.version && time.Now().Before(entry.expires)
}

func (c *backendCache) put(version uint64, key backendKey, backends []model.Backend) {
	age := portAge
	if slices.ContainsFunc(backends, func(backend model.Backend) bool { return backend.PortID == "" }) {
		age = missingPortAge
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if version != c.version || c.entries == nil {
		c.version, c.entries = version, map[backendKey]backendEntry{}
	}
	c.entries[key] = backendEntry{backends, time.Now().Add(age)}
}

// resolveBackends gives the selected Nodes that have an address of the family. The chosen
// subnet may be zero.
func (p *pass) resolveBackends(
	ctx context.Context, family v1.IPFamily, chosen neutron.Subnet,
) ([]model.Backend, error) {
	key := backendKey{selector: p.settings.NodeSelector.String(), subnetID: chosen.ID, family: family}
	if backends, ok := p.backends.get(p.request.NodesVersion, key); ok {
		return backends, nil
	}
	nodes := slices.DeleteFunc(slices.Clone(p.request.Nodes), func(node *v1.Node) bool {
		return !p.settings.NodeSelector.Matches(node.Labels) || len(nodeAddresses(node, family)) == 0
	})
	ports, err := p.nodePorts(ctx, nodes, family, chosen)
	if err != nil {
		return nil, err
	}
	var backends []model.Backend
	taken, subnets := map[netip.Addr]bool{}, map[string]neutron.Subnet{"": {}}
	for _, node := range nodes {
		backend := backendOf(node, ports[node.Name], family, chosen)
		subnet, known := subnets[backend.SubnetID]
		if !known {
			// One Node on a subnet that the project cannot see must not stop every Service.
			if subnet, err = p.subnets.get(ctx, backend.SubnetID); openstack.IgnoreNotFound(err) != nil {
				return nil, err
			}
			subnets[backend.SubnetID] = subnet
		}
		backend.SubnetID, backend.Subnet = subnet.ID, subnet.CIDR
		// A Node that is not cleaned up yet may have the address of its successor.
		if !taken[backend.Address] {
			backends, taken[backend.Address] = append(backends, backend), true
		}
	}
	p.backends.put(p.request.NodesVersion, key, backends)
	return backends, nil
}

func (p *pass) nodePorts(
	ctx context.Context, nodes []*v1.Node, family v1.IPFamily, chosen neutron.Subnet,
) (map[string][]neutron.Port, error) {
	ports, err := p.options.Inventory.NodePorts(ctx, nodes, portAge)
	if err != nil {
		return nil, err
	}
	doubtful := slices.DeleteFunc(slices.Clone(nodes), func(node *v1.Node) bool {
		return backendOf(node, ports[node.Name], family, chosen).PortID != ""
	})
	if len(doubtful) == 0 {
		return ports, nil
	}
	again, err := p.options.Inventory.NodePorts(ctx, doubtful, missingPortAge)
	merged := cloned(ports)
	maps.Copy(merged, again)
	return merged, err
}

// nodeAddresses puts the internal ones first.
func nodeAddresses(node *v1.Node, family v1.IPFamily) []netip.Addr {
	var addresses []netip.Addr
	for _, kind := range []v1.NodeAddressType{v1.NodeInternalIP, v1.NodeExternalIP} {
		for _, entry := range node.Status.Addresses {
			if address, err := netip.ParseAddr(entry.Address); entry.Type == kind && err == nil &&
				familyOf(address) == family {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// backendOf takes the Node's address on the chosen subnet, even one that the kubelet hides.
// A Node that has none there is reached at its first address, through that subnet's router.
func backendOf(node *v1.Node, ports []neutron.Port, family v1.IPFamily, chosen neutron.Subnet) model.Backend {
	addresses := nodeAddresses(node, family)
	best, bestRank := model.Backend{Node: node.Name, Address: addresses[0], SubnetID: chosen.ID}, 0
	for _, port := range ports {
		for _, fixed := range port.FixedIPs {
			address, err := netip.ParseAddr(fixed.Address)
			rank := 0
			if fixed.SubnetID == chosen.ID {
				rank += 2
			}
			if address == addresses[0] || rank > 0 && slices.Contains(addresses, address) {
				rank++
			}
			if err == nil && rank > bestRank {
				best.Address, best.ServerID, best.PortID, bestRank = address, port.DeviceID, port.ID, rank
				if chosen.ID == "" {
					best.SubnetID = fixed.SubnetID
				}
			}
		}
	}
	return best
}
