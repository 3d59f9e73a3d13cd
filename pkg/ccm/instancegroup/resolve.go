package instancegroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/openstack/glance"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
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
	userData                      config.Secret
}

// choice is a thing that a spec can name.
type choice struct{ id, name string }

// resolver looks names up, and collects every mistake in them.
type resolver struct {
	*Engine
	resolved
	specError
	spec       v1alpha1.Spec
	members    []v1alpha1.Member
	readSecret secretReader
}

// secretReader returns the user data in a Secret, or a *specError.
type secretReader func(ctx context.Context, name string) (config.Secret, error)

// resolve looks up what the plan's creates need and no more, so that an unchanged group costs
// nothing and a deleted image does not keep a port from being repaired. A dry run has no readSecret.
func (e *Engine) resolve(
	ctx context.Context, group *v1alpha1.InstanceGroup, next plan.Plan, readSecret secretReader,
) (resolved, error) {
	r := &resolver{Engine: e, spec: group.Spec, members: next.Status.Members, readSecret: readSecret}
	if r.problems = checkNodeSettings(group.Spec); next.Conflict != "" {
		r.problems = append(r.problems, next.Conflict)
	}
	builds := next.Has(plan.CreateServer)
	for _, lookup := range []struct {
		needed bool
		run    func(context.Context) error
	}{
		{builds, r.flavor},
		{builds, r.image},
		{next.Has(plan.CreatePort, plan.CreateFloatingIP), r.networks},
		{next.Has(plan.CreatePort) && len(r.spec.SecurityGroups) > 0, r.securityGroups},
		{next.Has(plan.CreateFloatingIP), r.external},
		{builds && len(r.spec.Zones) > 0, r.zones},
		{builds && r.spec.KeyPair != "", r.keyPair},
		{builds && r.spec.BootVolume != nil && r.spec.BootVolume.Type != "", r.volumeType},
		{builds && r.spec.UserDataSecret != "" && readSecret != nil, r.secret},
	} {
		if !lookup.needed {
			continue
		}
		err := lookup.run(ctx)
		if mistakes, ok := errors.AsType[*specError](err); ok {
			r.problems = append(r.problems, mistakes.problems...)
		} else if err != nil {
			return resolved{}, err
		}
	}
	if len(r.problems) > 0 {
		return resolved{}, &r.specError
	}
	return r.resolved, nil
}

func (e *specError) note(format string, args ...any) {
	e.problems = append(e.problems, fmt.Sprintf(format, args...))
}

// maxOffered is how many names a message lists.
const maxOffered = 10

// pick takes text as an ID, or else as a name that only one thing has. kind is what the choices are.
func (e *specError) pick(field, kind, text string, choices []choice) string {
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
		e.note("%s: %q is the name of %s; give one ID", field, text, strings.Join(matches, " and "))
	case nearest != "":
		e.note("%s: the project sees no %s %q; did you mean %q?", field, kind, text, nearest)
	case len(names) > 0 && len(names) <= maxOffered:
		e.note("%s: the project sees no %s %q, only %s", field, kind, text, strings.Join(names, ", "))
	default:
		e.note("%s: the project sees no %s %q", field, kind, text)
	}
	return ""
}

// FindFlavor looks up spec.flavor.
func FindFlavor(ctx context.Context, client *nova.Client, nameOrID string) (nova.Flavor, error) {
	flavors, err := client.ListFlavors(ctx)
	if err != nil {
		return nova.Flavor{}, err
	}
	var choices []choice
	for _, flavor := range flavors {
		choices = append(choices, choice{flavor.ID, flavor.Name})
	}
	mistakes := &specError{}
	id := mistakes.pick("spec.flavor", "flavor", nameOrID, choices)
	if id == "" {
		return nova.Flavor{}, mistakes
	}
	return flavors[slices.IndexFunc(flavors, func(f nova.Flavor) bool { return f.ID == id })], nil
}

func (r *resolver) flavor(ctx context.Context) error {
	flavor, err := FindFlavor(ctx, r.nova, r.spec.Flavor)
	r.flavorID = flavor.ID
	return err
}

func (r *resolver) image(ctx context.Context) error {
	images, err := r.glance.FindImages(ctx, r.spec.Image)
	var choices []choice
	for _, image := range images {
		if image.Status == glance.StatusActive {
			choices = append(choices, choice{image.ID, image.Name})
		}
	}
	if len(choices) == 0 && len(images) > 0 {
		r.note("spec.image: %q is %s, not active. Wait for it, or name another", r.spec.Image, images[0].Status)
		return err
	}
	r.imageID = r.pick("spec.image", "image", r.spec.Image, choices)
	return err
}

func (r *resolver) zones(ctx context.Context) error {
	names, err := r.nova.Zones(ctx)
	for _, zone := range r.spec.Zones {
		// An administrator may name a host, as in zone:host.
		name, _, _ := strings.Cut(zone, ":")
		// A zone whose hosts are down is not listed, and must not keep servers out of the others.
		known := slices.Contains(names, name) || slices.ContainsFunc(r.members, func(m v1alpha1.Member) bool {
			return m.Zone == zone && m.ServerID != ""
		})
		if err == nil && name != "" && !known {
			r.note("spec.zones: the cloud has no available zone %q; it offers %s",
				name, cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	return ignoreForbidden(err)
}

func (r *resolver) keyPair(ctx context.Context) error {
	err := r.nova.CheckKeyPair(ctx, r.spec.KeyPair)
	if openstack.IsNotFound(err) {
		r.note("spec.keyPair: the user that the controller logs in as has no key pair %q. Create it as that user",
			r.spec.KeyPair)
		return nil
	}
	return ignoreForbidden(err)
}

func (r *resolver) volumeType(ctx context.Context) error {
	types, err := cinder.New(r.cloud).VolumeTypes(ctx)
	var choices []choice
	for _, volumeType := range types {
		choices = append(choices, choice{volumeType.ID, volumeType.Name})
	}
	if err == nil {
		r.pick("spec.bootVolume.type", "volume type", r.spec.BootVolume.Type, choices)
	}
	return ignoreForbidden(err)
}

// ignoreForbidden is for a check that only gives an earlier answer than Nova's own.
func ignoreForbidden(err error) error {
	if openstack.KindOf(err) == openstack.Forbidden {
		return nil
	}
	return err
}

func (r *resolver) secret(ctx context.Context) (err error) {
	if r.userData, err = r.readSecret(ctx, r.spec.UserDataSecret); err != nil {
		return err
	}
	if _, err := plan.UserData(r.userData, "", v1alpha1.Member{}, plan.Network{}); err != nil {
		r.note("spec.userDataSecret: %v", err)
	}
	return nil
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
	for _, text := range r.spec.Networks {
		r.networkIDs = append(r.networkIDs, r.pick("spec.networks", "network", text, choices))
	}
	return err
}

func (r *resolver) securityGroups(ctx context.Context) error {
	identity, err := r.cloud.Identity(ctx)
	if err != nil {
		return err
	}
	groups, err := r.neutron.ListSecurityGroups(ctx, neutron.SecurityGroupFilter{})
	for _, text := range r.spec.SecurityGroups {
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
		id := r.pick("spec.securityGroups", "security group", text, choices)
		if !slices.Contains(r.securityGroupIDs, id) {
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
	switch text := r.spec.FloatingIP.Network; {
	case err != nil:
		return err
	case text != "":
		r.externalID = r.pick(field, "external network", text, choices)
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
	} else {
		r.externalID = r.config.LoadBalancer.FloatingNetworkID
	}
	switch {
	case r.externalID != "":
	case len(choices) == 0:
		r.note("spec.floatingIP: the project sees no external network, so it can have no floating IP. Remove the field")
	default:
		r.note("%s must be set: the cloud has %d external networks, and the first network is routed to %d of them",
			field, len(choices), len(gateways))
	}
	return err
}
