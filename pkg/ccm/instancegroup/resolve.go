package instancegroup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/openstack/glance"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/suggest"
)

// specError is a mistake that only the group's author can mend.
type specError struct{ problems []string }

func (e *specError) Error() string { return strings.Join(e.problems, "; ") }

func badSpec(format string, args ...any) error {
	return &specError{problems: []string{fmt.Sprintf(format, args...)}}
}

// resolved is a template with IDs in place of names.
type resolved struct {
	flavorID, imageID, externalID string
	networkIDs, securityGroupIDs  []string
}

// choice is a thing that a spec can name.
type choice struct{ id, name string }

// resolver looks names up, and collects every mistake in them.
type resolver struct {
	*Engine
	resolved
	specError
	template v1alpha1.Template
}

// resolve looks up what the plan's creates need and no more, so that a settled group costs
// nothing and a deleted image does not keep a port from being repaired.
func (e *Engine) resolve(ctx context.Context, group *v1alpha1.InstanceGroup, next plan.Plan) (resolved, error) {
	r := &resolver{Engine: e, template: group.Spec.Template}
	if next.Conflict != "" {
		r.problems = []string{next.Conflict}
	}
	for _, lookup := range []struct {
		needed bool
		run    func(context.Context) error
	}{
		{next.Has(plan.CreateServer), r.flavor},
		{next.Has(plan.CreateServer), r.image},
		{next.Has(plan.CreatePort, plan.CreateFloatingIP), r.networks},
		{next.Has(plan.CreatePort) && len(r.template.SecurityGroups) > 0, r.securityGroups},
		{next.Has(plan.CreateFloatingIP), r.external},
	} {
		if !lookup.needed {
			continue
		}
		if err := lookup.run(ctx); err != nil {
			return resolved{}, err
		}
	}
	if len(r.problems) > 0 {
		return resolved{}, &r.specError
	}
	return r.resolved, nil
}

func (r *resolver) note(format string, args ...any) {
	r.problems = append(r.problems, fmt.Sprintf(format, args...))
}

// pick takes text as an ID, or else as a name that only one thing has.
func (r *resolver) pick(field, text string, choices []choice) string {
	var matches, names []string
	for _, c := range choices {
		if c.id == text {
			return c.id
		}
		if c.name == text {
			matches = append(matches, c.id)
		}
		names = append(names, c.name)
	}
	switch nearest := suggest.Nearest(text, names); {
	case len(matches) == 1:
		return matches[0]
	case len(matches) > 1:
		r.note("%s: %q is the name of %s; give one ID", field, text, strings.Join(matches, " and "))
	case nearest != "":
		r.note("%s: the cloud has no %q; did you mean %q?", field, text, nearest)
	default:
		r.note("%s: the cloud has no %q", field, text)
	}
	return ""
}

func (r *resolver) flavor(ctx context.Context) error {
	flavors, err := r.nova.ListFlavors(ctx)
	var choices []choice
	for _, flavor := range flavors {
		choices = append(choices, choice{flavor.ID, flavor.Name})
	}
	r.flavorID = r.pick("spec.flavor", r.template.Flavor, choices)
	return err
}

func (r *resolver) image(ctx context.Context) error {
	images, err := r.glance.FindImages(ctx, r.template.Image)
	var choices []choice
	for _, image := range images {
		if image.Status == glance.StatusActive {
			choices = append(choices, choice{image.ID, image.Name})
		}
	}
	if len(choices) == 0 && len(images) > 0 {
		r.note("spec.image: %q is %s, not active", r.template.Image, images[0].Status)
		return err
	}
	r.imageID = r.pick("spec.image", r.template.Image, choices)
	return err
}

func (r *resolver) networkChoices(ctx context.Context, filter neutron.NetworkFilter) ([]choice, error) {
	networks, err := r.neutron.ListNetworks(ctx, filter)
	var choices []choice
	for _, network := range networks {
		choices = append(choices, choice{network.ID, network.Name})
	}
	return choices, err
}

func (r *resolver) networks(ctx context.Context) error {
	choices, err := r.networkChoices(ctx, neutron.NetworkFilter{})
	for _, text := range r.template.Networks {
		r.networkIDs = append(r.networkIDs, r.pick("spec.networks", text, choices))
	}
	return err
}

func (r *resolver) securityGroups(ctx context.Context) error {
	identity, err := r.cloud.Identity(ctx)
	if err != nil {
		return err
	}
	groups, err := r.neutron.ListSecurityGroups(ctx, neutron.SecurityGroupFilter{})
	for _, text := range r.template.SecurityGroups {
		// Every project has a "default", and an administrator sees them all.
		ownExists := slices.ContainsFunc(groups, func(g neutron.SecurityGroup) bool {
			return g.Name == text && g.ProjectID == identity.ProjectID
		})
		var choices []choice
		for _, group := range groups {
			if !ownExists || group.ProjectID == identity.ProjectID {
				choices = append(choices, choice{group.ID, group.Name})
			}
		}
		if id := r.pick("spec.securityGroups", text, choices); !slices.Contains(r.securityGroupIDs, id) {
			r.securityGroupIDs = append(r.securityGroupIDs, id)
		}
	}
	return err
}

// external takes the network that the spec names, the only one, the one behind the first
// network's router, or the one that load balancers use.
func (r *resolver) external(ctx context.Context) error {
	const field = "spec.floatingIP.network"
	choices, err := r.networkChoices(ctx, neutron.NetworkFilter{OnlyExternal: true})
	switch text := r.template.FloatingIP.Network; {
	case err != nil:
		return err
	case text != "":
		r.externalID = r.pick(field, text, choices)
		return nil
	case len(choices) == 1:
		r.externalID = choices[0].id
		return nil
	case cmp.Or(r.networkIDs...) == "":
		return nil // Its own mistake is on the list.
	}
	gateways, err := r.neutron.GatewayNetworks(ctx, r.networkIDs[0])
	if len(gateways) == 1 {
		r.externalID = gateways[0]
	} else if r.externalID = r.config.LoadBalancer.FloatingNetworkID; r.externalID == "" {
		r.note("%s must be set: the cloud has %d external networks, and the first network is routed to %d of them",
			field, len(choices), len(gateways))
	}
	return err
}
