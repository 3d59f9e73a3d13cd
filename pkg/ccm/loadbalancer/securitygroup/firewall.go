// Package securitygroup opens the way from load balancers to node ports. By default each
// Service has a group of its own on the nodes' ports. With a node group, the rules go into that
// group, and the Service's own group goes on the load balancer's port instead.
package securitygroup

import (
	"context"
	"fmt"
	"time"

	"github.com/moorline/moorline/pkg/batch"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// mergeWindow is how long changes to ports are gathered before they are written.
const mergeWindow = 200 * time.Millisecond

// Settings choose the mode. With neither Manage nor NodeGroupID, what we made earlier is removed.
type Settings struct {
	Cluster ownership.Cluster
	Manage  bool
	// NodeGroupID is a group that the nodes already have. It wins over Manage.
	NodeGroupID string
}

func (s Settings) managed() bool { return s.Manage || s.NodeGroupID != "" }

// Firewall implements model.Firewall.
type Firewall struct {
	api      *openstack.Client
	neutron  *neutron.Client
	settings func() Settings

	nodeGroups nodeGroups
	newGroups  newGroups
	portCache  portCache
	// portWrites has one key, so that one list serves the changes of all Services.
	portWrites *batch.Merger[struct{}, membership]
}

// New asks for the settings at each plan, so they may change.
func New(api *openstack.Client, settings func() Settings) *Firewall {
	f := &Firewall{api: api, neutron: neutron.New(api), settings: settings}
	f.portWrites = batch.New(mergeWindow, f.writePorts)
	return f
}

// Plan implements model.Firewall.
func (f *Firewall) Plan(ctx context.Context, access model.Access) (model.FirewallPlan, error) {
	var filters []neutron.SecurityGroupFilter
	for _, name := range groupNames(access) {
		filters = append(filters, neutron.SecurityGroupFilter{Name: name})
	}
	settings := f.settings()
	// What decides on exposure is never read from the cache.
	fresh := settings.managed() && reliesOnGroups(access)
	seen, err := f.observe(ctx, settings, []model.Access{access}, filters, fresh)
	if err != nil {
		return model.FirewallPlan{}, err
	}
	return plan(settings, access, seen), nil
}

// Survey implements model.Firewall. A group that lacks its tag looks missing, which leads to a Plan.
func (f *Firewall) Survey(ctx context.Context, all []model.Access) ([]model.FirewallPlan, error) {
	if len(all) == 0 {
		return nil, nil
	}
	settings := f.settings()
	tagged := neutron.SecurityGroupFilter{Filter: neutron.Filter{Tag: settings.Cluster.Tag()}}
	seen, err := f.observe(ctx, settings, all, []neutron.SecurityGroupFilter{tagged}, false)
	if err != nil {
		return nil, err
	}
	plans := make([]model.FirewallPlan, len(all))
	for i, access := range all {
		plans[i] = plan(settings, access, seen)
	}
	return plans, nil
}

// Apply implements model.Firewall.
func (f *Firewall) Apply(ctx context.Context, step model.Step) error {
	write, ok := step.Action.(action)
	if !ok {
		return fmt.Errorf("%q is not a security group step", step.Summary)
	}
	return write.apply(ctx, f)
}
