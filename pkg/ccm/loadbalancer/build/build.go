// Package build works out what each Service should have, given the real provider, networks and
// ports. It does no I/O.
package build

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// builder fills in one Service's Desired.
type builder struct {
	*model.Desired
	request *model.Request
	config  *config.Config
	seen    *model.Observed
	// all are the load balancers that were found for the Service, and others all Services by UID.
	all    []*model.Use
	others map[string]*model.Desired
}

// Desired returns what each Service of the request should have, in their order.
func Desired(request model.Request, seen *model.Observed) []*model.Desired {
	all, byUID := make([]*model.Desired, len(request.Services)), map[string]*model.Desired{}
	for i, service := range request.Services {
		all[i] = &model.Desired{Service: *service, Found: seen.Services[service.Owner.UID], Departed: seen.Departed}
		byUID[service.Owner.UID] = all[i]
	}
	var builders []builder
	for _, want := range all {
		if want.Found.Err == nil {
			b := builder{
				Desired: want, request: &request, config: request.Config, seen: seen, others: byUID,
			}
			b.all = b.uses()
			b.chooseTarget()
			builders = append(builders, b)
		}
	}
	placeGroups(builders)
	for _, b := range builders {
		b.followOwner()
		b.build()
	}
	return all
}

func (b builder) build() {
	b.findLeftovers()
	b.Floating.Keep = b.Settings.KeepFloatingIP
	b.Access = model.Access{Identity: b.Identity, NodeGroups: b.Found.NodeGroups, Gone: b.Deleting}
	for _, lb := range b.Uses() {
		if lb.Claim.Joined() {
			b.Access.FormerUID = cmp.Or(b.Access.FormerUID, lb.Claim.Former.UID)
		}
	}
	if b.Deleting || b.Paused {
		return
	}
	if len(b.Unknown) > 0 {
		b.notify(model.Warning("LoadBalancerUnknownAnnotation", "%s", strings.Join(b.Unknown, ". ")))
	}
	b.holdSettings()
	b.chooseScope()
	b.carryOver()
	b.chooseExposure()
	b.findUploads()
	b.listenersOfLeftovers()
	backends := b.backends()
	b.listeners(backends)
	b.access(backends)
	var vip vipLocation
	if b.Target != nil {
		vip = vipLocation{b.Target.VIPNetworkID, b.seen.Subnets[b.Target.VIPSubnetID]}
		b.explainFixedSettings()
	} else if b.Scope == model.Everything && b.AwaitsGroup == "" {
		vip = b.place(backends.primary)
	}
	b.skipUnusableNodes(vip.subnet)
	b.floatingIP(vip.networkID)
}

// vipLocation is where the load balancer's own address is or will be. Either field may be unknown.
type vipLocation struct {
	networkID string
	subnet    neutron.Subnet
}

func (b builder) notify(notice model.Notice) { b.Notices = append(b.Notices, notice) }

// limit narrows the scope because of something that the cloud or the cluster lacks.
func (b builder) limit(scope model.Scope, format string, args ...any) {
	b.Scope, b.Problems = max(b.Scope, scope), append(b.Problems, fmt.Errorf(format, args...))
}

// reject narrows the scope because of something that only an edit of the Service can cure.
func (b builder) reject(format string, args ...any) {
	b.Scope, b.Invalid = max(b.Scope, model.MembersOnly), errors.Join(b.Invalid, fmt.Errorf(format, args...))
}

// correctID says where an ID that the project cannot see was set, since three places can.
func (b builder) correctID(key, id string) string {
	name, class := "loadbalancer.openstack.org/"+key, b.Settings.Class
	where := "[LoadBalancer] in cloud.conf"
	switch {
	case strings.EqualFold(strings.TrimSpace(b.Object.Annotations[name]), id):
		where = "the annotation " + name
	case slices.Contains([]string{
		class.SubnetID, class.NetworkID, class.MemberSubnetID, class.FloatingNetworkID, class.FloatingSubnetID,
	}, id):
		where = "the Service's [LoadBalancerClass] in cloud.conf"
	}
	return "correct the ID in " + where
}

func (b builder) chooseScope() {
	switch {
	case b.Invalid != nil && !b.Settings.MembersAreKnown():
		b.Scope = model.RestrictionsOnly
	case b.Invalid != nil:
		b.Scope = model.MembersOnly
	}
	replaced := b.Target != nil && b.namesReplaced()
	if b.Found.NamedMissing && !b.NamedByController() && !b.IgnoresID() && !replaced {
		b.limit(model.MembersOnly, "%s: the project has no load balancer %s; correct the ID, or remove the annotation "+
			"to get a new load balancer", annotation.LoadBalancerID, b.Found.Named)
	}
	if b.Pods != nil && b.Pods.Err != nil {
		b.limit(model.RestrictionsOnly, "%s: %w", annotation.Members, b.Pods.Err)
	}
	if id := b.config.LoadBalancer.NodeSecurityGroup; id != "" && b.seen.Groups.Others[id].ID == "" {
		b.limit(model.MembersOnly, "node-security-group %q is not the ID of a group that this project can see; "+
			"correct it in [LoadBalancer] in cloud.conf", id)
	}
}

// chooseExposure goes by an existing load balancer's real provider and addresses, not by the settings.
func (b builder) chooseExposure() {
	if b.Target != nil {
		b.Features, b.Exposure = b.Target.Features, b.Target.Exposure
		return
	}
	b.Features = model.FeaturesOf(b.Settings.Provider, b.seen.Version)
	families := b.Families()
	if !b.Features.AdditionalVIPs || b.Settings.PortID != "" || b.rangesRuleOutDualStack() {
		families = families[:1]
	}
	b.Exposure = model.Expose(b.Settings.SourceRanges, families)
}

func (b builder) rangesRuleOutDualStack() bool {
	return b.Features.Proxies && !b.Features.DualStackRanges &&
		model.Expose(b.Settings.SourceRanges, b.Families()).Restricted
}

// listenersOfLeftovers builds the ports again for each load balancer that may still carry the traffic,
// since another provider needs other members.
func (b builder) listenersOfLeftovers() {
	for _, old := range b.Leftovers {
		on := b
		on.Desired = &model.Desired{
			Service: b.Service, Found: b.Found, Scope: b.Scope, Target: old,
			Features: old.Features, Exposure: old.Exposure,
		}
		backends := on.backends()
		on.listeners(backends)
		on.access(backends)
		on.skipUnusableNodes(b.seen.Subnets[old.VIPSubnetID])
		old.Wanted, old.Editable = on.Listeners, on.Scope == model.Everything
		b.FollowsEndpoints = b.FollowsEndpoints || on.FollowsEndpoints
	}
}

// access covers every load balancer that carries the traffic or is about to.
func (b builder) access(backends selection) {
	a, spec := &b.Access, b.Object.Spec
	a.Backends, a.Exposure = backends.both, b.Exposure
	a.KeepsClientAddress, a.Proxied = !b.Features.Proxies, b.Features.Proxies
	for _, old := range b.Leftovers {
		a.OldVIPPortIDs = append(a.OldVIPPortIDs, old.VIPPortID)
		a.KeepsClientAddress, a.Proxied = a.KeepsClientAddress || !old.Features.Proxies, a.Proxied ||
			old.Features.Proxies
	}
	if a.ToPods = b.Pods != nil; a.ToPods {
		a.Ports = b.targetPorts()
	} else {
		a.HealthCheckNodePort = int(spec.HealthCheckNodePort)
		for _, port := range spec.Ports {
			a.Ports = append(a.Ports,
				model.AccessPort{Protocol: protocolOf(port), Port: int(port.Port), NodePort: int(port.NodePort)})
		}
	}
	if len(a.Backends) == 0 && b.Target != nil && a.ReliesOnGroups() {
		a.KeptMembers = b.presentMembers()
	}
	switch lb := b.Target; {
	case lb == nil:
	case lb.Claim.Owns:
		a.VIPPortID = lb.VIPPortID
	case !lb.Claim.Joined() && len(b.Leftovers) > 0:
		a.Exposure = b.Leftovers[0].Exposure
	}
}
