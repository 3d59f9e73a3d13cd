package gc

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// resources is what the project has, whoever's it is, but for ofGroups.
type resources struct {
	balancers      []octavia.LoadBalancer
	listeners      []octavia.Listener
	floatingIPs    []neutron.FloatingIP
	securityGroups []neutron.SecurityGroup
	uploads        []barbican.Secret
	// unchecked says what the login may not list.
	unchecked []string

	groupEngine *instancegroup.Engine
	ofGroups    []instancegroup.Resource
	// storage is by the name of the cluster that made it.
	storage map[string][]Orphan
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
	if err := r.readUploads(ctx, s); err != nil {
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
	if r.ofGroups, err = r.groupEngine.Resources(ctx); err != nil {
		return r, err
	}
	r.storage = map[string][]Orphan{}
	for _, cloud := range s.Driver.Clouds {
		if err := readStorage(ctx, cloud, r.storage); err != nil {
			return r, err
		}
	}
	return r, nil
}

func (r *resources) readOctavia(ctx context.Context, cloud *openstack.Client) error {
	if has, err := cloud.Has(ctx, openstack.LoadBalancer); !has {
		return err
	}
	client := octavia.New(cloud)
	var errs [2]error
	r.balancers, errs[0] = client.LoadBalancers(ctx, octavia.Filter{})
	r.listeners, errs[1] = client.Listeners(ctx, "")
	return errors.Join(errs[:]...)
}

var clusterInDescription = regexp.MustCompile(`(?:from|in) cluster ([^\s\[]+)`)

// clusterNames has each cluster that a mark names, by its ID. Its name is "" unless a resource gives it.
func (r *resources) clusterNames() map[string]string {
	names := map[string]string{}
	add := func(name string, ids ...string) {
		if len(ids) > 1 {
			name = ""
		}
		for _, id := range ids {
			names[id] = cmp.Or(names[id], name)
		}
	}
	stamped := func(description string) {
		if stamp, ok := ownership.ParseStamp(description); ok && stamp.ClusterID != "" {
			add("", stamp.ClusterID)
			if match := clusterInDescription.FindStringSubmatch(description); match != nil {
				add(match[1], stamp.ClusterID)
			}
		}
	}
	for _, ip := range r.floatingIPs {
		stamped(ip.Description)
	}
	for _, group := range r.securityGroups {
		stamped(group.Description)
	}
	for _, upload := range r.uploads {
		stamped(upload.Name)
	}
	for _, lb := range r.balancers {
		add("", ownership.ClusterIDs(lb.Tags)...)
		for _, user := range ownership.Owners(lb.Tags, ownership.Service) {
			if start, named := strings.CutSuffix(lb.Name, "_"+user.Namespace+"_"+user.Name); named {
				add(strings.TrimPrefix(start, model.NamePrefix), ownership.ClusterIDs(lb.Tags)...)
			}
		}
	}
	for _, listener := range r.listeners {
		add("", ownership.ClusterIDs(listener.Tags)...)
	}
	return names
}
