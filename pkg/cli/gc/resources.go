package gc

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// resources is what the project has, whoever's it is, but for ofGroups and storage.
type resources struct {
	balancers      []octavia.LoadBalancer
	listeners      []octavia.Listener
	pools          []octavia.Pool
	floatingIPs    []neutron.FloatingIP
	securityGroups []neutron.SecurityGroup

	groupEngine *instancegroup.Engine
	ofGroups    []instancegroup.Resource
	storage     []Orphan
}

func readCloud(ctx context.Context, s *installation.Installation, scope Scope) (resources, error) {
	var r resources
	identity, err := s.Cloud().Identity(ctx)
	if err != nil {
		return r, err
	}
	if err := r.readOctavia(ctx, s.Cloud()); err != nil {
		return r, err
	}
	network, project := neutron.New(s.Cloud()), neutron.Filter{ProjectID: identity.ProjectID}
	if r.floatingIPs, err = network.ListFloatingIPs(ctx, neutron.FloatingIPFilter{Filter: project}); err != nil {
		return r, err
	}
	if r.securityGroups, err = network.ListSecurityGroups(ctx,
		neutron.SecurityGroupFilter{Filter: project}); err != nil {
		return r, err
	}
	r.groupEngine = instancegroup.NewEngine(s.Cloud(), s.Manager.Config, ownership.Cluster{ID: scope.ClusterID})
	if r.ofGroups, err = r.groupEngine.Resources(ctx); err != nil || !scope.Volumes {
		return r, err
	}
	for _, cloud := range s.Driver.Clouds {
		marked, err := readStorage(ctx, cloud, s.VolumeCluster)
		if err != nil {
			return r, err
		}
		r.storage = append(r.storage, marked...)
	}
	return r, nil
}

func (r *resources) readOctavia(ctx context.Context, cloud *openstack.Client) error {
	if has, err := cloud.Has(ctx, openstack.LoadBalancer); !has {
		return err
	}
	client := octavia.New(cloud)
	var errs [3]error
	r.balancers, errs[0] = client.LoadBalancers(ctx, octavia.Filter{})
	r.listeners, errs[1] = client.Listeners(ctx, "")
	r.pools, errs[2] = client.Pools(ctx, "")
	return errors.Join(errs[:]...)
}

// ownerName looks a Service's UID up in the only marks that hold its name too.
func (r *resources) ownerName(uid string) string {
	for _, lb := range r.balancers {
		for _, owner := range ownership.Owners(lb.Tags, ownership.Service) {
			if owner.UID == uid {
				return owner.String()
			}
		}
	}
	return ""
}

func (r *resources) otherClusters(own string) []string {
	ids := sets.New[string]()
	stamped := func(description string) {
		stamp, _ := ownership.ParseStamp(description)
		ids.Insert(stamp.ClusterID)
	}
	for _, lb := range r.balancers {
		ids.Insert(ownership.ClusterIDs(lb.Tags)...)
	}
	for _, listener := range r.listeners {
		ids.Insert(ownership.ClusterIDs(listener.Tags)...)
	}
	for _, ip := range r.floatingIPs {
		stamped(ip.Description)
	}
	for _, group := range r.securityGroups {
		stamped(group.Description)
	}
	return sets.List(ids.Delete("", own))
}
