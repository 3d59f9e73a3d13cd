package observe

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// readServerPorts gives the IDs of the ports at the address that may be a server's.
func (o *Observer) readServerPorts(ctx context.Context, address netip.Addr) (ids []string, err error) {
	ports, err := o.neutron.ListPorts(ctx, neutron.PortFilter{Address: address.String()})
	for _, port := range ports {
		infrastructure := strings.HasPrefix(port.DeviceOwner, "network:") || port.DeviceOwner == "Octavia"
		if port.DeviceID != "" && !infrastructure && port.Holds(address) {
			ids = append(ids, port.ID)
		}
	}
	return ids, err
}

// findDeparted asks whether the server of a deleted Node is gone too. Without an answer, its member drains.
func (r *reader) findDeparted(ctx context.Context) error {
	r.seen.Departed = sets.New[netip.Addr]()
	known := make(sets.Set[netip.Addr], len(r.seen.Nodes))
	for _, node := range r.seen.Nodes {
		known.Insert(node.Addresses...)
		for _, fixed := range node.FixedIPs {
			known.Insert(fixed.Address)
		}
	}
	for _, service := range r.wanted() {
		for _, address := range r.strayMembers(service, known) {
			if ports, err := r.serverPorts.Get(ctx, address, briefAge); err == nil && len(ports) == 0 {
				r.seen.Departed.Insert(address)
			}
		}
	}
	return ctx.Err()
}

// strayMembers returns the addresses that could drain on one of the Service's node ports and are not
// known. It adds them to known.
func (r *reader) strayMembers(service *model.Service, known sets.Set[netip.Addr]) (strays []netip.Addr) {
	for _, lb := range r.found(service).Balancers {
		if lb.Provider == model.OVN || service.Settings.DrainTimeout == 0 {
			continue
		}
		for _, pool := range lb.Pools {
			for _, member := range pool.Members {
				onPort := func(port v1.ServicePort) bool { return int(port.NodePort) == member.Port }
				if !known.Has(member.Address) && slices.ContainsFunc(service.Object.Spec.Ports, onPort) {
					known.Insert(member.Address)
					strays = append(strays, member.Address)
				}
			}
		}
	}
	return strays
}
