package gc

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

const kindFloatingIP = "floating IP"

// orphanStamp returns the stamp in a description, if it is this cluster's and its owner is gone.
func (v *scan) orphanStamp(description string) (ownership.Stamp, bool) {
	stamp, stamped := ownership.ParseStamp(description)
	if !stamped || stamp.ClusterID != v.scope.ClusterID {
		return stamp, false
	}
	switch stamp.Kind {
	case ownership.Service, ownership.InstanceGroup:
		return stamp, !v.live.uids.Has(stamp.UID)
	case ownership.LoadBalancer:
		return stamp, v.toDelete[stamp.UID] ||
			!slices.ContainsFunc(v.cloud.balancers, func(lb octavia.LoadBalancer) bool { return lb.ID == stamp.UID })
	}
	// A later release made it, for an owner that this one cannot look for.
	return stamp, false
}

func (v *scan) floatingIPs() {
	client := neutron.New(v.installed.Cloud())
	for _, ip := range v.cloud.floatingIPs {
		stamp, orphaned := v.orphanStamp(ip.Description)
		if !orphaned {
			continue
		}
		kept := cmp.Or(v.live.naming(ip.Address, ip.ID), v.keptOwners[stamp.UID],
			v.tooYoung(openstack.Network, ip.CreatedAt.Time))
		switch {
		case ownership.Kept(ip.Description):
			kept = "its Service asked to keep it"
		case kept == "" && ip.PortID != "" && !v.toDelete[ip.PortID]:
			kept = "bound to port " + ip.PortID
		}
		v.add(Orphan{
			Kind: kindFloatingIP, ID: ip.ID, Name: ip.Address, Owner: stamp.UID, Created: ip.CreatedAt.Time, Kept: kept,
			remove: func(ctx context.Context) error { return client.DeleteFloatingIP(ctx, ip.ID) },
		})
	}
}

func (v *scan) securityGroups() {
	client := neutron.New(v.installed.Cloud())
	for _, group := range v.cloud.securityGroups {
		if stamp, orphaned := v.orphanStamp(group.Description); orphaned {
			v.add(Orphan{
				Kind: "security group", ID: group.ID, Name: group.Name, Owner: stamp.UID, Created: group.CreatedAt.Time,
				Kept: cmp.Or(v.live.naming(group.ID), v.keptOwners[stamp.UID],
					v.tooYoung(openstack.Network, group.CreatedAt.Time)),
				remove: func(ctx context.Context) error { return deleteSecurityGroup(ctx, client, group.ID) },
			})
			continue
		}
		for _, rule := range group.Rules {
			stamp, orphaned := v.orphanStamp(rule.Description)
			if !orphaned {
				continue
			}
			// Neutron refuses a duplicate, so a new Service on the same port relies on the old rule.
			kept := cmp.Or(v.live.usingPorts(rule.PortMin, rule.PortMax), v.keptOwners[stamp.UID],
				v.tooYoung(openstack.Network, rule.CreatedAt.Time))
			v.add(Orphan{
				Kind: "security group rule", ID: rule.ID, Name: fmt.Sprintf("%s:%d in %s",
					rule.Protocol, rule.PortMin, group.Name),
				Owner: stamp.UID, Created: rule.CreatedAt.Time, Kept: kept,
				remove: func(ctx context.Context) error { return client.DeleteRule(ctx, rule.ID) },
			})
		}
	}
}

// deleteSecurityGroup first takes the group off the ports that have it, as the controller would.
func deleteSecurityGroup(ctx context.Context, client *neutron.Client, id string) error {
	ports, err := client.ListPorts(ctx, neutron.PortFilter{SecurityGroupIDs: []string{id}})
	if err != nil {
		return err
	}
	for _, port := range ports {
		others := slices.DeleteFunc(slices.Clone(port.SecurityGroups), func(group string) bool { return group == id })
		if _, err := client.UpdatePort(ctx, port.ID, port.Revision,
			neutron.PortChange{SecurityGroups: others}); openstack.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return client.DeleteSecurityGroup(ctx, id)
}
