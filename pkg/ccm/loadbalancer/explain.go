package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// explain says which of the Service's own wishes an existing load balancer cannot follow.
// A changed default in the configuration is meant for new ones, and is not remarked on.
func (p *pass) explain(ctx context.Context, lb *model.Balancer) error {
	s := p.settings
	p.explainFamilies(lb)
	p.explainInternal()
	var fixed []string
	differs := func(name, asked, actual string) {
		if asked != "" && asked != actual {
			fixed = append(fixed, fmt.Sprintf("%s is %q, not %q", name, actual, asked))
		}
	}
	if s.Asks("flavor-id") && p.features.Flavors {
		differs("flavor-id", s.FlavorID, lb.FlavorID)
	}
	if s.Asks("availability-zone") && p.features.Zones {
		differs("availability-zone", s.Zone, lb.AvailabilityZone)
	}
	differs("port-id", s.PortID, lb.VIPPortID)
	if levels := p.vipLevels(); s.PortID == "" {
		differs("subnet-id", cmp.Or(levels[0].SubnetID, levels[1].SubnetID), lb.VIPSubnetID)
		differs("network-id", cmp.Or(levels[0].NetworkID, levels[1].NetworkID), lb.VIPNetworkID)
	}
	if asked := s.LoadBalancerIP; asked.IsValid() && (s.Internal || !asked.Is4() || !lb.VIP4().IsValid()) &&
		!slices.Contains(lb.VIPs(), asked) {
		differs(loadBalancerIPField, asked.String(), lb.VIPAddress.String())
	}
	if ip := lb.Floating; ip != nil && !s.Internal {
		if asked := p.want.Floating.Address; !asked.IsValid() {
			differs("floating-network-id",
				cmp.Or(s.Class.FloatingNetworkID, s.Annotated.FloatingNetworkID), ip.NetworkID)
			if misplaced, err := p.floatingSubnetDiffers(ctx, *ip); err != nil {
				return err
			} else if misplaced {
				fixed = append(fixed,
					fmt.Sprintf("floating IP %s was not allocated from the subnet now asked for", ip.Address))
			}
		} else if !lb.Claim.Owns {
			differs("the floating IP", asked.String(), ip.Address)
		}
	}
	switch {
	case len(fixed) == 0:
	case lb.Claim.Owns:
		p.notify(model.Warning("LoadBalancerSettingFixed", "These were fixed at creation: %s. To apply them, "+
			"change the Service's type to ClusterIP and back, which gives it a new address",
			strings.Join(fixed, "; ")))
	default:
		p.notify(model.Normal("LoadBalancerSettingFixed", "The owner of the shared load balancer decides these: %s",
			strings.Join(fixed, "; ")))
	}
	return nil
}

func (p *pass) floatingSubnetDiffers(ctx context.Context, ip neutron.FloatingIP) (bool, error) {
	level, fromService := p.floatingLevel()
	if !fromService {
		return false, nil
	}
	subnets, err := p.subnets.ofNetwork(ctx, ip.NetworkID)
	address, _ := netip.ParseAddr(ip.Address)
	i := slices.IndexFunc(subnets, func(subnet neutron.Subnet) bool { return subnet.CIDR.Contains(address) })
	if i < 0 {
		// Most clouds hide the subnets of an external network, so only the edit itself shows.
		return p.floatingSubnetAtBinding(ip) != p.floatingSubnetAsked(), err
	}
	if level.FloatingSubnetID != "" {
		return subnets[i].ID != level.FloatingSubnetID, nil
	}
	filter, err := annotation.ParseSubnetFilter(level.FloatingSubnet, level.FloatingSubnetTags)
	return err == nil && !filter.Matches(subnets[i].Name, subnets[i].Tags), err
}

func (p *pass) floatingSubnetAsked() string {
	if level, fromService := p.floatingLevel(); fromService {
		return ownership.Hash(level.FloatingSubnetID, level.FloatingSubnet, level.FloatingSubnetTags)
	}
	return ""
}

func (p *pass) floatingSubnetAtBinding(ip neutron.FloatingIP) string {
	if ip.ID == p.published.FloatingIPID {
		return p.published.FloatingSubnet
	}
	return p.floatingSubnetAsked()
}

func (p *pass) explainInternal() {
	if p.config.Internal && annotation.IsFalse(p.service.Annotations[annotation.Internal]) {
		p.notify(model.Normal("LoadBalancerSettingIgnored",
			"The Service is internal whatever its annotation says, because cloud.conf sets internal-lb"))
	}
	if p.settings.Internal && p.settings.FloatingIP.IsValid() {
		p.notify(model.Normal("LoadBalancerSettingIgnored", "%s is not used while the Service is internal",
			annotation.FloatingIP))
	}
}

func (p *pass) explainFamilies(lb *model.Balancer) {
	served := servedFamilies(lb)
	for _, family := range p.families() {
		switch {
		case slices.Contains(served, family):
		case len(p.families()) > 1 && p.rangesRuleOutDualStack():
			p.notify(model.Normal("LoadBalancerSingleStack",
				"%s is not served: Octavia cannot combine source ranges with addresses of both families", family))
		default:
			p.notify(model.Normal("LoadBalancerSingleStack",
				"%s is not served: load balancer %s has no such address. Octavia gives one only at creation, "+
					"from API version 2.26, where the network has such a subnet and the provider supports it",
				family, lb.ID))
		}
	}
}
