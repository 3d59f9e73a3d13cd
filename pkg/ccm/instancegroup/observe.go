package instancegroup

import (
	"context"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// observation collects a group's resources. Whatever the status records and a list lacks is
// asked for by its ID, because a list can be stale and a tag can be removed.
type observation struct {
	*Engine
	plan.Observed
	group *v1alpha1.InstanceGroup
	marks plan.Marks
}

// observe returns all of it or an error, so that no plan is made from a partial read.
func (e *Engine) observe(ctx context.Context, group *v1alpha1.InstanceGroup) (plan.Observed, error) {
	o := &observation{Engine: e, group: group, marks: plan.MarksOf(group, e.cluster)}
	o.Gone = map[string]bool{}
	// Servers come before ports, so that a server seen ACTIVE is seen with its ports bound.
	for _, read := range []func(context.Context) error{
		o.servers, o.ports, o.foreignPorts, o.floatingIPs, o.serverGroups,
	} {
		if err := read(ctx); err != nil {
			return plan.Observed{}, err
		}
	}
	return o.Observed, nil
}

func (o *observation) servers(ctx context.Context) (err error) {
	if o.Servers, err = o.nova.ListServers(ctx,
		nova.ServerFilter{Tags: []string{o.marks.Owner.ShortTag()}}); err != nil {
		return err
	}
	for _, member := range o.group.Status.Members {
		// A list lacks the fault of a server that no host took, since Nova looks in the wrong database.
		o.Servers = slices.DeleteFunc(o.Servers, func(s nova.Server) bool {
			return s.ID == member.ServerID && s.Status == nova.StatusError && s.Fault.Message == ""
		})
		if err := o.confirmServer(ctx, member.ServerID); err != nil {
			return err
		}
	}
	return nil
}

func (o *observation) confirmServer(ctx context.Context, id string) error {
	if id == "" || o.Gone[id] || slices.ContainsFunc(o.Servers, func(s nova.Server) bool { return s.ID == id }) {
		return nil
	}
	server, err := o.nova.GetServer(ctx, id)
	switch {
	case openstack.IsNotFound(err), server.Status == nova.StatusDeleted, server.Status == nova.StatusSoftDeleted:
		o.Gone[id] = true
	case err != nil:
		return err
	default:
		o.Servers = append(o.Servers, server)
	}
	return nil
}

func (o *observation) ports(ctx context.Context) (err error) {
	// The description is there from a port's creation; its tags come a request later.
	filter := neutron.PortFilter{Filter: neutron.Filter{Description: o.marks.PortDescription()}}
	if o.Ports, err = o.neutron.ListPorts(ctx, filter); err != nil {
		return err
	}
	if slices.ContainsFunc(o.Servers, o.lacksPorts) || len(o.Servers) == 0 {
		tagged, err := o.neutron.ListPorts(ctx,
			neutron.PortFilter{Filter: neutron.Filter{Tag: o.marks.Owner.ShortTag()}})
		if err != nil {
			return err
		}
		o.addPorts(tagged...)
	}
	for _, member := range o.group.Status.Members {
		for _, id := range member.PortIDs {
			if id == "" || o.hasPort(id) {
				continue
			}
			port, err := o.neutron.GetPort(ctx, id)
			if err == nil {
				o.addPorts(port)
			} else if !openstack.IsNotFound(err) {
				return err
			}
		}
	}
	for _, port := range o.Ports {
		if strings.HasPrefix(port.DeviceOwner, "compute:") {
			if err := o.confirmServer(ctx, port.DeviceID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *observation) hasPort(id string) bool {
	return slices.ContainsFunc(o.Ports, func(port neutron.Port) bool { return port.ID == id })
}

func (o *observation) addPorts(ports ...neutron.Port) {
	for _, port := range ports {
		if !o.hasPort(port.ID) {
			o.Ports = append(o.Ports, port)
		}
	}
}

func (o *observation) lacksPorts(server nova.Server) bool {
	return server.Status == nova.StatusActive && o.marks.OwnsServer(server) &&
		!slices.ContainsFunc(o.Ports, func(port neutron.Port) bool { return port.DeviceID == server.ID })
}

// foreignPorts reads the ports that a server with none of ours falls back to.
func (o *observation) foreignPorts(ctx context.Context) error {
	bare := []string{}
	for _, server := range o.Servers {
		if o.lacksPorts(server) {
			bare = append(bare, server.ID)
		}
	}
	ports, err := o.neutron.ListPorts(ctx, neutron.PortFilter{DeviceIDs: bare})
	o.addPorts(ports...)
	return err
}

// floatingIPs lists all of the project's, which are few: one that has no tags yet can be
// found only by reading its description.
func (o *observation) floatingIPs(ctx context.Context) error {
	identity, err := o.cloud.Identity(ctx)
	if err != nil {
		return err
	}
	filter := neutron.FloatingIPFilter{Filter: neutron.Filter{ProjectID: identity.ProjectID}}
	o.FloatingIPs, err = o.neutron.ListFloatingIPs(ctx, filter)
	if openstack.IsNotFound(err) && o.group.Spec.FloatingIP == nil {
		err = nil // A cloud with provider networks alone has no such collection.
	}
	if err != nil {
		return err
	}
	for _, member := range o.group.Status.Members {
		id := member.FloatingIPID
		if id == "" || slices.ContainsFunc(o.FloatingIPs, func(ip neutron.FloatingIP) bool { return ip.ID == id }) {
			continue
		}
		ip, err := o.neutron.GetFloatingIP(ctx, id)
		if err == nil {
			o.FloatingIPs = append(o.FloatingIPs, ip)
		} else if !openstack.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func (o *observation) serverGroups(ctx context.Context) (err error) {
	recorded := o.group.Status.ServerGroups
	if len(recorded) == 0 && (plan.Wanted(o.group) == 0 || plan.Policy(o.group) == v1alpha1.NoServerGroup) {
		return nil
	}
	key := serverGroupKey{plan.ServerGroupName(o.group, o.cluster), plan.Policy(o.group)}
	made := o.newServerGroups.Get(key)
	if o.ServerGroups, err = o.nova.ListServerGroups(ctx); err != nil {
		return err
	}
	if made.ID != "" && !slices.ContainsFunc(o.ServerGroups, func(g nova.ServerGroup) bool { return g.ID == made.ID }) {
		o.ServerGroups = append(o.ServerGroups,
			nova.ServerGroup{ID: made.ID, Name: key.name, Policies: []string{key.policy}})
	}
	// This is the last chance to delete a group, so a member that is long gone must not keep it.
	for _, group := range o.ServerGroups {
		for _, id := range group.Members {
			if !slices.Contains(recorded, group.Name) || len(o.Servers) > 0 {
				break
			}
			if err := o.confirmServer(ctx, id); err != nil {
				return err
			}
		}
	}
	return nil
}
