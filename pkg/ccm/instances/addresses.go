package instances

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
	cloudnodehelpers "k8s.io/cloud-provider/node/helpers"

	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
)

func (i *Instances) addresses(ctx context.Context, node *v1.Node, server servercache.Server) ([]v1.NodeAddress, error) {
	next := func() []string { return i.nextServers(node, server) }
	found, err := i.servers.Addresses(ctx, server, refreshAge, next)
	if err != nil {
		return nil, err
	}
	addresses := nodeAddresses(server, found, i.networking, node.Status.Addresses)
	if !Joining(node) || canJoinWith(node, addresses) {
		return addresses, nil
	}
	if found, err = i.servers.Addresses(ctx, server, retryAge, next); err != nil {
		return nil, err
	}
	return nodeAddresses(server, found, i.networking, node.Status.Addresses), nil
}

// nextServers names the servers that the framework will ask about next. It takes Nodes one at a
// time: all that are joining, or in its periodic status update all that have joined.
func (i *Instances) nextServers(node *v1.Node, server servercache.Server) []string {
	ids := []string{server.ID}
	for _, other := range i.allNodes() {
		if other.Name == node.Name || Joining(other) != Joining(node) {
			continue
		}
		if id := i.servers.CachedID(other); id != "" {
			ids = append(ids, id)
		}
	}
	if Joining(node) {
		return i.servers.WithSiblings(ids, server)
	}
	return ids
}

func canJoinWith(node *v1.Node, addresses []v1.NodeAddress) bool {
	nodeIP, provided := node.Annotations[cloudproviderapi.AnnotationAlphaProvidedIPAddr]
	if !provided {
		return len(addresses) > 0
	}
	_, err := cloudnodehelpers.GetNodeAddressesFromNodeIP(nodeIP, addresses)
	return err == nil
}

// nodeAddresses types and orders a server's addresses. With no IP address it returns nothing,
// not even the host name, which makes the framework keep what the Node has.
func nodeAddresses(
	server servercache.Server, found []servercache.Address, rules config.Networking, current []v1.NodeAddress,
) []v1.NodeAddress {
	list := addressList{ipv4Only: rules.IPv6SupportDisabled}
	for _, address := range found {
		if address.OnActivePort {
			list.add(v1.NodeInternalIP, address.IP)
		}
	}
	for _, ip := range server.AccessIPs {
		list.add(v1.NodeExternalIP, ip)
	}
	if server.Hostname != "" {
		list.addresses = append(list.addresses, v1.NodeAddress{Type: v1.NodeHostName, Address: server.Hostname})
	}
	byNetwork := slices.Clone(found)
	slices.SortStableFunc(byNetwork, func(a, b servercache.Address) int {
		return strings.Compare(a.Network, b.Network)
	})
	for _, address := range byNetwork {
		list.classify(address, rules)
	}

	if !slices.ContainsFunc(list.addresses, func(a v1.NodeAddress) bool { return a.Type != v1.NodeHostName }) {
		return nil
	}
	keepOrder(list.addresses, current, v1.NodeInternalIP)
	keepOrder(list.addresses, current, v1.NodeExternalIP)
	sortByRanges(list.addresses, rules.AddressSortOrder)
	return list.addresses
}

type addressList struct {
	ipv4Only  bool
	addresses []v1.NodeAddress
}

func (l *addressList) classify(address servercache.Address, rules config.Networking) {
	switch {
	case address.Floating:
		l.add(v1.NodeExternalIP, address.IP)
	case slices.Contains(rules.PublicNetworkNames, address.Network):
		l.drop(address.IP)
		l.add(v1.NodeExternalIP, address.IP)
	case len(rules.InternalNetworkNames) == 0 || slices.Contains(rules.InternalNetworkNames, address.Network):
		l.add(v1.NodeInternalIP, address.IP)
	default:
		l.drop(address.IP)
	}
}

func (l *addressList) add(kind v1.NodeAddressType, ip netip.Addr) {
	address := v1.NodeAddress{Type: kind, Address: ip.String()}
	if (ip.Is4() || !l.ipv4Only) && !slices.Contains(l.addresses, address) {
		l.addresses = append(l.addresses, address)
	}
}

func (l *addressList) drop(ip netip.Addr) {
	l.addresses = slices.DeleteFunc(l.addresses, func(a v1.NodeAddress) bool { return a.Address == ip.String() })
}

// keepOrder rearranges the addresses of one type so that those the Node already has come
// first, as it has them. The first of a type is the one that gets used, and it must not move
// because a port was added or went down, or because another controller wrote the list.
func keepOrder(addresses, current []v1.NodeAddress, kind v1.NodeAddressType) {
	rank := func(address v1.NodeAddress) int {
		if index := slices.Index(current, address); index >= 0 {
			return index
		}
		return len(current)
	}
	ofKind := slices.DeleteFunc(slices.Clone(addresses), func(a v1.NodeAddress) bool { return a.Type != kind })
	slices.SortStableFunc(ofKind, func(a, b v1.NodeAddress) int { return cmp.Compare(rank(a), rank(b)) })
	for index := range addresses {
		if addresses[index].Type == kind {
			addresses[index], ofKind = ofKind[0], ofKind[1:]
		}
	}
}

// sortByRanges puts the addresses of the first range first, in ascending order, then those
// of the second, and leaves the rest as they are.
func sortByRanges(addresses []v1.NodeAddress, ranges []netip.Prefix) {
	rank := func(address v1.NodeAddress) (int, netip.Addr) {
		if ip, err := netip.ParseAddr(address.Address); err == nil {
			if index := slices.IndexFunc(ranges, func(r netip.Prefix) bool { return r.Contains(ip) }); index >= 0 {
				return index, ip
			}
		}
		return len(ranges), netip.Addr{}
	}
	slices.SortStableFunc(addresses, func(a, b v1.NodeAddress) int {
		rankA, ipA := rank(a)
		rankB, ipB := rank(b)
		return cmp.Or(cmp.Compare(rankA, rankB), ipA.Compare(ipB))
	})
}
