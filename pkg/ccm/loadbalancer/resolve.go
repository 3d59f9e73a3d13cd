package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// refusalMemory is how long a change that had to be undone is left untried, since each try
// costs a gap.
const refusalMemory = time.Hour

// resolve finds the load balancer and turns the Service's names into facts. It leaves access
// nil when the security groups are not to be looked at in this pass.
func (p *pass) resolve(ctx context.Context) error {
	if err := p.readVersion(ctx); err != nil {
		return err
	}
	if err := p.locate(ctx); err != nil {
		return err
	}
	lb := p.have.Target
	if lb != nil {
		if err := p.readChildren(ctx, lb); err != nil {
			return err
		}
	}
	p.hold()
	if p.invalid != nil && (lb == nil || !lb.Claim.Joined() || !p.settings.MembersAreKnown()) {
		return invalidError{p.invalid}
	}
	if p.namedIsMissing && !p.namedByController() {
		return fmt.Errorf("%s: the project has no load balancer %s",
			annotation.LoadBalancerID, p.settings.LoadBalancerID)
	}
	p.want.Frozen, p.want.UserTags = p.invalid != nil, p.settings.Tags
	p.wishFloatingIP()
	if lb != nil {
		if lb.Status.Pending() || lb.Claim.Restored {
			return nil
		}
		p.want.Replace = !p.want.Frozen && p.replaceable(lb) &&
			(p.outgrown(lb) || p.failedInService(lb) && p.settings.ReplaceOnError)
	}
	return p.resolveTraffic(ctx)
}

func (p *pass) wishFloatingIP() {
	s, floating := p.settings, &p.want.Floating
	floating.Internal = s.Internal
	if asked := cmp.Or(s.FloatingIP, s.LoadBalancerIP); asked.Is4() && !s.Internal {
		if err := p.refusalOf(plan.FloatingChain); err != nil {
			p.problems = append(p.problems, err)
		} else {
			floating.Address = asked
		}
	}
}

func (p *pass) refusalOf(chain string) error {
	if refused, ok := p.memory.refused[chain]; ok && time.Since(refused.at) < refusalMemory {
		return refused.err
	}
	return nil
}

// replaceable needs the floating IP to stay, and the VIP not to be tied to one port.
func (p *pass) replaceable(lb *model.Balancer) bool {
	return plan.Irreplaceable(lb, p.published) == "" && !p.settings.Internal && p.settings.PortID == "" &&
		p.families()[0] == v1.IPv4Protocol
}

func (p *pass) failedInService(lb *model.Balancer) bool {
	return lb.Status == octavia.Error && lb.Served(p.published)
}

// outgrown reports whether a dual-stack load balancer has been given source ranges, which
// only one with a single address can enforce.
func (p *pass) outgrown(lb *model.Balancer) bool {
	return len(servedFamilies(lb)) > 1 && lb.Served(p.published) && model.FeaturesOf(lb.Provider, p.version).Ranges &&
		p.replaceable(lb) &&
		plan.Expose(p.settings.SourceRanges, servedFamilies(lb)).Restricted &&
		len(plan.Expose(p.settings.SourceRanges, p.families()[:1]).Ranges) > 0
}

func (p *pass) rangesRuleOutDualStack() bool {
	return p.features.Proxies && plan.Expose(p.settings.SourceRanges, p.families()).Restricted
}

func servedFamilies(lb *model.Balancer) []v1.IPFamily {
	var families []v1.IPFamily
	for _, vip := range lb.VIPs() {
		if !slices.Contains(families, familyOf(vip)) {
			families = append(families, familyOf(vip))
		}
	}
	return families
}

// creating reports whether the pass plans for a load balancer that does not exist yet.
func (p *pass) creating() bool { return p.have.Target == nil || p.want.Replace }

// resolveTraffic works out who connects, and to which nodes. An existing load balancer's real
// provider and addresses count, not the configuration.
func (p *pass) resolveTraffic(ctx context.Context) error {
	served := p.families()
	if !p.creating() {
		served, p.features = servedFamilies(p.have.Target), model.FeaturesOf(p.have.Target.Provider, p.version)
	} else if !p.features.AdditionalVIPs || p.settings.PortID != "" || p.rangesRuleOutDualStack() {
		served = served[:1]
	}
	p.inputs = plan.Inputs{
		Identity: p.id, Service: p.service, Settings: p.settings, Features: p.features,
		Exposure: plan.Expose(p.settings.SourceRanges, served), ReadyNodes: p.request.ReadyNodes,
	}
	subnet, explicit, err := p.memberSubnet(ctx)
	if err != nil {
		return err
	}
	if explicit {
		p.inputs.MemberSubnetID = subnet.ID
	}
	families := p.families()
	if p.inputs.Backends, err = p.resolveBackends(ctx, families[0], subnet); err != nil {
		return err
	}
	if len(p.inputs.Backends) == 0 {
		const format = "no Node has an %s address and matches the node selector %q"
		if p.creating() {
			return fmt.Errorf(format, families[0], p.settings.NodeSelector)
		}
		p.notify(model.Warning("UnAvailableLoadBalancer", "The members are left as they are, because "+format,
			families[0], p.settings.NodeSelector))
	}
	// A second address is known to exist only once it has been read back.
	needsBoth := func(port v1.ServicePort) bool { return plan.ServesBothFamilies(p.features, port) }
	if !p.creating() && len(families) > 1 && len(served) > 1 && slices.ContainsFunc(p.service.Spec.Ports, needsBoth) {
		if p.inputs.SecondBackends, err = p.resolveBackends(ctx, families[1], neutron.Subnet{}); err != nil {
			return err
		}
	}
	if lb := p.have.Target; lb == nil || lb.Claim.Joined() {
		p.access = p.accessOf()
	}
	return nil
}

func (p *pass) accessOf() *model.Access {
	in := p.inputs
	access := model.Access{
		Owner: p.id.Owner, HealthCheckNodePort: int(p.service.Spec.HealthCheckNodePort), Backends: in.Backends,
		SourceRanges: in.Exposure.Ranges, Restricted: in.Exposure.Restricted, KeepsClientAddress: !p.features.Proxies,
	}
	if len(access.SourceRanges) == 0 {
		access.SourceRanges = p.settings.SourceRanges
	}
	if len(in.SecondBackends) > 0 {
		access.Backends = slices.Concat(in.Backends, in.SecondBackends)
	}
	for _, port := range p.service.Spec.Ports {
		protocol := strings.ToLower(string(cmp.Or(port.Protocol, v1.ProtocolTCP)))
		access.Ports = append(access.Ports,
			model.AccessPort{Protocol: protocol, Port: int(port.Port), NodePort: int(port.NodePort)})
	}
	if lb := p.have.Target; lb != nil {
		access.FormerUID = lb.Claim.Former.UID
		if lb.Claim.Owns && !p.want.Replace {
			access.VIPPortID = lb.VIPPortID
		}
	}
	return &access
}

// wish completes the desired state, now that the security groups have had their say.
func (p *pass) wish(ctx context.Context) error {
	wishes := plan.Wish(p.inputs)
	p.notify(wishes.Notices...)
	p.result.NeedsEndpoints, p.want.Listeners = wishes.FollowsEndpoints, wishes.Listeners
	if len(wishes.Impossible) > 0 {
		p.invalid, p.want.Frozen = errors.Join(append(wishes.Impossible, p.invalid)...), true
		if p.creating() || !p.have.Target.Claim.Joined() {
			return invalidError{p.invalid}
		}
	}
	for i := range p.want.Listeners {
		if err := p.refusalOf(plan.ChainOf(p.want.Listeners[i].Slot)); err != nil {
			p.want.Listeners[i].Frozen, p.problems = true, append(p.problems, err)
		}
	}
	// A guest has no groups before it has joined, and joining opens nothing.
	if obstacle := p.inputs.Exposure.Obstacle(p.features, p.groups.EnforcesRanges || p.access == nil); obstacle != "" {
		p.want.Sealed = true
		if p.creating() || len(p.have.Target.Own) == 0 {
			return fmt.Errorf("the Service is not exposed, because its source ranges cannot be enforced: %s", obstacle)
		}
		p.notify(model.Warning("LoadBalancerSourceRangesIgnored",
			"The source ranges are not enforced: %s. What is open stays open, and nothing new is exposed", obstacle))
	}
	// OVN loses parts of a populated request, and an unnamed provider may turn out to be OVN.
	p.want.Stepwise = p.want.Serial || !p.features.Proxies || p.config.Provider == ""
	p.want.MonitorsBlockListeners = p.features.MonitorsBlockListeners
	if p.creating() {
		return p.place(ctx)
	}
	return p.explain(ctx, p.have.Target)
}
