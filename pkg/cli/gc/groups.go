package gc

import (
	"cmp"
	"context"
	"slices"

	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// groupResources judges each resource after its users: servers, then their ports, then the ports' floating IPs.
func (v *scan) groupResources() {
	var addresses, others []instancegroup.Resource
	for _, r := range v.cloud.ofGroups {
		if r.Kind == instancegroup.KindFloatingIP {
			addresses = append(addresses, r)
		} else {
			others = append(others, r)
		}
	}
	for _, r := range slices.Concat(others, addresses) {
		if v.live.uids.Has(r.GroupUID) ||
			r.Kind == instancegroup.KindServerGroup && v.live.serverGroups.Has(r.Name) {
			continue
		}
		v.add(Orphan{
			Kind: r.Kind, ID: r.ID, Name: r.Name, Owner: r.GroupUID, Created: r.Created, Kept: v.whyKeep(r),
			remove: func(ctx context.Context) error { return v.cloud.groupEngine.Delete(ctx, r) },
		})
	}
}

func (v *scan) whyKeep(r instancegroup.Resource) string {
	if at := slices.IndexFunc(r.Users, func(id string) bool { return !v.toDelete[id] }); at >= 0 {
		return "server " + r.Users[at] + " uses it"
	}
	switch r.Kind {
	case instancegroup.KindServerGroup:
		// Nova does not date these. A group records the name before it makes one, which does as well.
		return ""
	case instancegroup.KindServer:
		if node := cmp.Or(v.live.nodes[r.ID], v.live.nodes[r.Name]); node != "" {
			return "it is Node " + node + "; drain and delete that first"
		}
		return v.tooYoung(openstack.Compute, r.Created)
	case instancegroup.KindFloatingIP:
		at := slices.IndexFunc(v.cloud.floatingIPs, func(ip neutron.FloatingIP) bool { return ip.ID == r.ID })
		if at < 0 {
			return "it was made just now"
		}
		if ip := v.cloud.floatingIPs[at]; ip.PortID != "" && !v.toDelete[ip.PortID] {
			return "bound to port " + ip.PortID
		}
		return v.protectsAddress(v.cloud.floatingIPs[at])
	}
	return cmp.Or(v.live.naming(r.ID), v.tooYoung(openstack.Network, r.Created))
}
