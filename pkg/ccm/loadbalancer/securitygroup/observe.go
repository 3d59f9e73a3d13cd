package securitygroup

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// observed is what the plans of some Services need to know of the cloud.
type observed struct {
	// own holds the Services' groups by name, oldest first.
	own map[string][]neutron.SecurityGroup
	// holders are the IDs of the ports that have a Service's group, by that group's ID.
	holders map[string]sets.Set[string]
	ports   map[string]neutron.Port
	// others are the node groups, present and former, and the visible groups of the ports
	// whose groups matter.
	others     map[string]neutron.SecurityGroup
	nodeGroups []string
}

func (f *Firewall) observe(
	ctx context.Context, settings Settings, all []model.Access, filters []neutron.SecurityGroupFilter, fresh bool,
) (observed, error) {
	seen := observed{
		own: map[string][]neutron.SecurityGroup{}, holders: map[string]sets.Set[string]{},
		ports: map[string]neutron.Port{}, others: map[string]neutron.SecurityGroup{},
	}
	err := f.observeOwn(ctx, all, filters, &seen)
	if kind := openstack.KindOf(err); !settings.managed() &&
		(kind == openstack.NotFound || kind == openstack.Forbidden) {
		// A cloud without security groups has none of ours to remove.
		return seen, nil
	}
	if err == nil {
		err = f.observePorts(ctx, settings, all, fresh, &seen)
	}
	if err == nil {
		err = f.observeOthers(ctx, settings, all, &seen)
	}
	if err != nil {
		return observed{}, fmt.Errorf("reading security groups: %w", err)
	}
	return seen, nil
}

func (f *Firewall) observeOwn(
	ctx context.Context, all []model.Access, filters []neutron.SecurityGroupFilter, seen *observed,
) error {
	identity, err := f.api.Identity(ctx)
	if err != nil {
		return err
	}
	names := sets.New[string]()
	for _, access := range all {
		names.Insert(groupNames(access)...)
	}
	ids := []string{}
	for _, filter := range filters {
		filter.ProjectID = identity.ProjectID
		groups, err := f.neutron.ListSecurityGroups(ctx, filter)
		if err != nil {
			return err
		}
		if id := f.newGroups.unlisted(filter.Name, groups); id != "" {
			if group, err := f.neutron.GetSecurityGroup(ctx, id); err == nil {
				groups = append(groups, group)
			} else if !openstack.IsNotFound(err) {
				return err
			}
		}
		slices.SortFunc(groups, func(a, b neutron.SecurityGroup) int {
			return cmp.Or(a.CreatedAt.Compare(b.CreatedAt.Time), cmp.Compare(a.ID, b.ID))
		})
		for _, group := range groups {
			if names.Has(group.Name) {
				seen.own[group.Name] = append(seen.own[group.Name], group)
				seen.holders[group.ID] = sets.New[string]()
				ids = append(ids, group.ID)
			}
		}
	}
	ports, err := f.neutron.ListPorts(ctx, neutron.PortFilter{SecurityGroupIDs: ids})
	for _, port := range ports {
		seen.ports[port.ID] = port
		for _, id := range port.SecurityGroups {
			if holders, ours := seen.holders[id]; ours {
				holders.Insert(port.ID)
			}
		}
	}
	return err
}

// observePorts adds the nodes' and load balancers' ports that hold no group of ours.
func (f *Firewall) observePorts(
	ctx context.Context, settings Settings, all []model.Access, fresh bool, seen *observed,
) error {
	if !settings.managed() {
		return nil
	}
	nodePorts, vipPorts := sets.New[string](), sets.New[string]()
	for _, access := range all {
		for _, backend := range access.Backends {
			nodePorts.Insert(backend.PortID)
		}
		if settings.NodeGroupID != "" {
			vipPorts.Insert(access.VIPPortID)
		}
	}
	known := sets.KeySet(seen.ports).Insert("")
	nodePorts = nodePorts.Difference(known)
	if !fresh {
		for _, port := range f.portCache.get(nodePorts) {
			seen.ports[port.ID] = port
			nodePorts.Delete(port.ID)
		}
	}
	// Octavia rewrites the groups of its port, so that one is always read.
	unread := sets.List(nodePorts.Union(vipPorts.Difference(known)))
	ports, err := f.neutron.ListPorts(ctx,
		neutron.PortFilter{Filter: neutron.Filter{IDs: append([]string{}, unread...)}})
	for _, port := range ports {
		seen.ports[port.ID] = port
	}
	f.portCache.put(ports)
	return err
}

func (f *Firewall) observeOthers(ctx context.Context, settings Settings, all []model.Access, seen *observed) error {
	var err error
	if seen.nodeGroups, err = f.nodeGroups.list(ctx, f.neutron, settings); err != nil {
		return err
	}
	ids, portIDs := sets.New(seen.nodeGroups...), sets.New[string]()
	for _, access := range all {
		if settings.NodeGroupID != "" {
			portIDs.Insert(access.VIPPortID)
		}
		if settings.managed() && reliesOnGroups(access) {
			for _, backend := range access.Backends {
				portIDs.Insert(backend.PortID)
			}
		}
	}
	for id := range portIDs {
		ids.Insert(seen.ports[id].SecurityGroups...)
	}
	groups, err := f.neutron.ListSecurityGroups(ctx,
		neutron.SecurityGroupFilter{Filter: neutron.Filter{IDs: append([]string{}, sets.List(ids)...)}})
	if err != nil {
		return err
	}
	for _, group := range groups {
		seen.others[group.ID] = group
	}
	wanted := slices.ContainsFunc(all, func(access model.Access) bool { return !access.Gone })
	if _, found := seen.others[settings.NodeGroupID]; !found && settings.NodeGroupID != "" && wanted {
		return fmt.Errorf("node-security-group %q is not the ID of a group that this project can see",
			settings.NodeGroupID)
	}
	return nil
}
