package plan

import (
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// create plans a new load balancer. Only the first step can be applied; the others show what
// will follow, and are planned again once it exists.
func (p *planner) create() {
	want := p.want
	if want.Frozen || want.Sealed {
		return
	}
	for _, old := range p.have.Leftovers {
		// The old one may still hold the port or the address that the new one needs.
		if old.Status == octavia.PendingDelete {
			p.Busy = &old.LoadBalancer
			return
		}
	}
	p.have.Target, p.have.Leftovers = nil, p.have.All()
	p.lb = &model.Balancer{Claim: model.Claim{Identity: want.Identity, Owns: true, Marked: true}}
	p.lb.Provider = want.Placement.Provider

	action := CreateLoadBalancer{Spec: p.newLoadBalancer(want.Placement)}
	if want.Fallback != nil {
		action.Fallback = new(p.newLoadBalancer(*want.Fallback))
	}
	for _, listener := range want.Listeners {
		action.Certificates = append(action.Certificates, certificatesOf(listener.Settings)...)
	}
	if want.Stepwise {
		p.Build = append(p.Build, seamless(action, "create load balancer %s", want.Name()))
		p.ports()
	} else {
		p.Build = append(p.Build,
			seamless(action, "create load balancer %s with %s", want.Name(), count(len(want.Listeners), "listener")))
	}
	if !want.Floating.Internal && (want.Floating.NetworkID != "" || len(p.candidates()) > 0) {
		p.bind()
	}
	p.Serves = false
}

func (p *planner) newLoadBalancer(at model.Placement) octavia.NewLoadBalancer {
	spec := octavia.NewLoadBalancer{
		Name: p.want.Name(), Description: p.want.Description(), Tags: p.loadBalancerTags(),
		Provider: at.Provider, FlavorID: at.FlavorID, AvailabilityZone: at.Zone,
		VIPPortID: at.PortID, VIPNetworkID: at.NetworkID, VIPSubnetID: at.SubnetID, VIPAddress: at.Address,
	}
	if at.SecondSubnetID != "" {
		spec.AdditionalVIPs = []octavia.VIP{{SubnetID: at.SecondSubnetID}}
	}
	if p.want.Stepwise {
		return spec
	}
	for _, want := range p.want.Listeners {
		pool := p.newPool(want)
		pool.Members, pool.Monitor = want.Members, want.Monitor
		listener := p.newListener(want, "")
		listener.Pool = &pool
		spec.Listeners = append(spec.Listeners, listener)
	}
	return spec
}

func certificatesOf(settings octavia.ListenerSettings) []string {
	if settings.Certificate == "" {
		return settings.SNICertificates
	}
	return slices.Concat([]string{settings.Certificate}, settings.SNICertificates)
}
