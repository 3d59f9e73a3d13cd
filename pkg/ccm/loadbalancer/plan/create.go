package plan

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// inSteps marks the create that leaves out the listeners, because Octavia refused their ranges.
const inSteps = "in steps"

// unbuilt stands in for the load balancer that is yet to be created.
func (p planner) unbuilt() planner {
	lb := &model.Use{
		Balancer: &model.Balancer{}, Claim: model.Claim{Identity: p.want.Identity, Owns: true, Marked: true},
		Features: p.want.Features, Exposure: p.want.Exposure,
	}
	return p.on(lb)
}

// mayCreate makes every check that needs no write, so that a doomed Service takes nothing.
func (p planner) mayCreate() bool {
	want, problems := p.want, len(p.Problems)
	if want.Scope != model.Everything {
		return false
	}
	if reason := p.unenforceable(want.Features, want.Exposure); reason != "" {
		p.problem("the Service is not exposed, because %s", reason)
	}
	for _, listener := range want.Listeners {
		if listener.Err != nil {
			p.problem("port %s: %w", listener.Slot, listener.Err)
		}
	}
	// A Service that has had an address is better served without the one that it now asks for.
	if q := p.unbuilt(); q.needsFloatingIP() && len(q.formerAddresses()) == 0 {
		if _, err := q.nextAddress(); err != nil {
			p.Problems = append(p.Problems, err)
		}
	}
	if len(p.Problems) > problems {
		return false
	}
	for _, old := range want.Leftovers {
		// The old one may still hold the port or the address that the new one needs.
		if old.Status == octavia.PendingDelete {
			p.on(old).awaitLoadBalancer()
			return false
		}
	}
	return !p.pausesAfterFailedBuild() && !p.awaitLists(want.Found.Unanswered)
}

func (p planner) pausesAfterFailedBuild() bool {
	failures, last := 0, time.Time{}
	for key, attempt := range p.History {
		if key.Service == p.want.Owner.UID && key.Op == model.DeleteFailedBuild {
			if failures++; attempt.At.After(last) {
				last = attempt.At
			}
		}
	}
	remaining := last.Add(pause(failures)).Sub(p.Now)
	if remaining > 0 {
		p.notify(buildFailed())
		p.Wait = Wait{For: "the pause after a failed build to end", Delay: remaining, Blocked: failures > freeAttempts}
	}
	return remaining > 0
}

func (p planner) needsFloatingIP() bool {
	return !p.want.Settings.Internal && (p.lb.VIP4().IsValid() ||
		p.lb.ID == "" && slices.Contains(p.want.Families()[:len(p.want.Exposure.Everyone)], v1.IPv4Protocol))
}

// allocateAsked comes before any other write for a new Service that names an address which is not in the
// project. Only an attempt shows whether the project may have it.
func (p planner) allocateAsked() model.Key {
	if p.needsFloatingIP() && p.want.Floating.Address.IsValid() && len(p.formerAddresses()) == 0 {
		if ip, _ := p.nextAddress(); ip == nil {
			return p.allocate(false)
		}
	}
	return model.Key{}
}

// create plans a new load balancer. The steps after it show what will follow, and are planned
// again once it exists.
func (p planner) create(allocation model.Key) {
	after := append(p.keys(model.CreateGroup, model.AddRules), allocation, p.uploaded)
	cfg := p.Request.Config.LoadBalancer
	// OVN loses children of a populated request, and an unnamed provider may turn out to be OVN.
	populated := !cfg.ProviderRequiresSerialAPICalls && p.lb.Features.Proxies && p.lb.Features.Provider != "" &&
		(!p.lb.Exposure.Restricted || p.lb.Features.RangesAtCreation)
	at, key := p.choosePlacement()
	if err := p.obstacle(key); populated && octavia.RefusedRanges(err) {
		populated, key.Detail = false, inSteps
	}
	spec, summary := p.newLoadBalancer(at), "create load balancer "+p.want.Name()
	if populated {
		spec.Listeners, summary = p.populate(), summary+" with "+count(len(p.want.Listeners), "listener")
	}
	p.add(model.NewStep(key, model.CreateLoadBalancerAction{Spec: spec}, "%s", summary), after...)
	p.waitingFor(key, func() {
		if !populated {
			p.ports()
		}
		if p.needsFloatingIP() {
			p.bind()
		}
	})
}

// choosePlacement takes the first that Octavia has not just turned down.
func (p planner) choosePlacement() (at model.Placement, key model.Key) {
	for _, at = range p.want.Placements {
		key = p.key(model.CreateLoadBalancer, cmp.Or(at.Variant, p.want.Name()))
		err := p.obstacle(key)
		if kind := openstack.KindOf(err); kind != openstack.Invalid && kind != openstack.Conflict ||
			octavia.RefusedRanges(err) {
			break
		}
	}
	return at, key
}

func (p planner) newLoadBalancer(at model.Placement) octavia.NewLoadBalancer {
	spec := octavia.NewLoadBalancer{
		Name: p.want.Name(), Description: p.want.Description(), Tags: p.loadBalancerTags(),
		Provider: at.Provider, FlavorID: at.FlavorID, AvailabilityZone: at.Zone,
		VIPPortID: at.PortID, VIPNetworkID: at.NetworkID, VIPSubnetID: at.SubnetID, VIPAddress: at.Address,
	}
	if old := p.want.Outgoing; old != nil {
		spec.Tags = with(spec.Tags, model.ReplacesTag(old.ID, p.want.BuiltFor))
	}
	if at.SecondSubnetID != "" {
		spec.AdditionalVIPs = []octavia.VIP{{SubnetID: at.SecondSubnetID}}
	}
	return spec
}

func (p planner) populate() []octavia.NewListener {
	var listeners []octavia.NewListener
	for _, want := range p.want.Listeners {
		pool, listener := p.newPool(want), p.newListener(want, "")
		pool.Members, pool.Monitor = p.diffMembers(want, &model.Pool{}, nil, anyBackend).all, want.Monitor
		listener.Pool = &pool
		listeners = append(listeners, listener)
	}
	return listeners
}
