package instancegroup

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
)

// The kinds of resource that groups make, in the order in which they can be deleted.
const (
	KindServer      = "server"
	KindFloatingIP  = "floating IP"
	KindPort        = "port"
	KindServerGroup = "server group"
)

// Resource is something that an instance group of the cluster made.
type Resource struct {
	Kind, ID, Name string
	// GroupUID is empty for a server group, which several groups may share.
	GroupUID string
	// Created is zero for a server group.
	Created time.Time
	// Users are the servers that a port or a server group serves.
	Users []string
}

// Resources lists all that carries the cluster's mark, in the order in which to delete it.
func (e *Engine) Resources(ctx context.Context) ([]Resource, error) {
	identity, err := e.cloud.Identity(ctx)
	if err != nil {
		return nil, err
	}
	project := neutron.Filter{ProjectID: identity.ProjectID}
	servers, err1 := e.nova.ListServers(ctx, nova.ServerFilter{Tags: []string{e.cluster.Tag()}})
	ips, err2 := e.neutron.ListFloatingIPs(ctx, neutron.FloatingIPFilter{Filter: project})
	ports, err3 := e.neutron.ListPorts(ctx, neutron.PortFilter{Filter: project})
	groups, err4 := e.nova.ListServerGroups(ctx)
	if err := errors.Join(err1, openstack.IgnoreNotFound(err2), err3, err4); err != nil {
		return nil, err
	}
	var found []Resource
	for _, server := range servers {
		if uid := server.Metadata[plan.OwnerKey]; uid != "" {
			found = append(found, Resource{
				Kind: KindServer, ID: server.ID, Name: server.Name, GroupUID: uid, Created: server.Created.Time,
			})
		}
	}
	stamped := func(kind, name string, object neutron.Standard, users ...string) {
		if stamp, ok := ownership.ParseStamp(object.Description); ok && stamp.Kind == ownership.InstanceGroup &&
			stamp.ClusterID == e.cluster.ID {
			found = append(found, Resource{
				Kind: kind, ID: object.ID, Name: name, GroupUID: stamp.UID,
				Created: object.CreatedAt.Time, Users: users,
			})
		}
	}
	for _, ip := range ips {
		stamped(KindFloatingIP, ip.Address, ip.Standard)
	}
	for _, port := range ports {
		stamped(KindPort, port.Name, port.Standard, strings.Fields(port.DeviceID)...)
	}
	for _, group := range groups {
		if strings.HasSuffix(group.Name, plan.ServerGroupSuffix(e.cluster)) {
			found = append(found, Resource{Kind: KindServerGroup, ID: group.ID, Name: group.Name, Users: group.Members})
		}
	}
	return found, nil
}

// Delete removes one of Resources. It drains no Node.
func (e *Engine) Delete(ctx context.Context, resource Resource) error {
	remove, ok := map[string]func(context.Context, string) error{
		KindServer: e.nova.DeleteServer, KindFloatingIP: e.neutron.DeleteFloatingIP,
		KindPort: e.neutron.DeletePort, KindServerGroup: e.nova.DeleteServerGroup,
	}[resource.Kind]
	if !ok {
		return errors.ErrUnsupported
	}
	return openstack.IgnoreNotFound(remove(ctx, resource.ID))
}
