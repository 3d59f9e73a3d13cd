package build

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/setting"
)

const reasonIgnored = "LoadBalancerSettingIgnored"

func (b builder) explainIgnoredSettings() {
	s, features, spec := b.Settings, b.Features, b.Object.Spec
	if s.Zone != "" && !features.Zones {
		b.notify(model.Warning("LoadBalancerAvailabilityZonesIgnored",
			"The provider %q on this cloud has no availability zones, so %q is not used", features.Provider, s.Zone))
	}
	for _, name := range []string{
		"flavor-id", "connection-limit", "timeout-client-data", "timeout-member-connect", "timeout-member-data",
		"timeout-tcp-inspect",
	} {
		if s.Asks(name) && (!features.Proxies || name == "flavor-id" && !features.Flavors) {
			b.notify(model.Normal(reasonIgnored, "The provider %q on this cloud has no %s", features.Provider, name))
		}
	}
	if spec.SessionAffinity == v1.ServiceAffinityClientIP && !features.Proxies {
		b.notify(model.Normal(reasonIgnored, "The provider ovn does not keep a client on one Node, "+
			"so session affinity has no effect. Use the provider amphora if you need it"))
	}
	if s.Has(annotation.DrainTimeout) && s.DrainTimeout > 0 && !features.Proxies {
		b.notify(model.Normal(reasonIgnored, "The provider ovn has no weights, so a member that is to go is removed "+
			"at once and %s has no effect", annotation.DrainTimeout))
	}
	for _, port := range spec.Ports {
		if port.NodePort == 0 {
			b.notify(model.Normal("LoadBalancerNoNodePort",
				"Port %d has no node port, so its pool has no members", port.Port))
		}
	}
	if b.config.LoadBalancer.Internal && setting.IsFalse(b.Object.Annotations[annotation.Internal]) {
		b.notify(model.Normal(reasonIgnored,
			"The Service is internal whatever its annotation says, because cloud.conf sets internal-lb"))
	}
	if s.Internal && s.FloatingIP.IsValid() {
		b.notify(model.Normal(reasonIgnored, "%s is not used while the Service is internal", annotation.FloatingIP))
	}
}

// explainFixedSettings says which of the Service's own settings an existing load balancer cannot
// follow. A changed default in cloud.conf is meant for new ones, and is not remarked on.
func (b builder) explainFixedSettings() {
	lb, s := b.Target, b.Settings
	if lb.Claim.NeedsConsent() {
		return
	}
	b.explainFamilies()
	var fixed []string
	differs := func(name, asked, actual string) {
		if asked != "" && asked != actual {
			fixed = append(fixed, fmt.Sprintf("%s is %q, not %q", name, actual, asked))
		}
	}
	if s.Asks("flavor-id") && b.Features.Flavors {
		differs("flavor-id", s.FlavorID, lb.FlavorID)
	}
	if s.Asks("availability-zone") && b.Features.Zones {
		differs("availability-zone", s.Zone, lb.AvailabilityZone)
	}
	differs("port-id", s.PortID, lb.VIPPortID)
	if levels := b.vipLevels(); s.PortID == "" {
		differs("subnet-id", cmp.Or(levels[0].SubnetID, levels[1].SubnetID), lb.VIPSubnetID)
		differs("network-id", cmp.Or(levels[0].NetworkID, levels[1].NetworkID), lb.VIPNetworkID)
	}
	if asked := s.LoadBalancerIP; asked.IsValid() && (s.Internal || !asked.Is4() || !lb.VIP4().IsValid()) &&
		!slices.Contains(lb.VIPs(), asked) {
		differs(loadBalancerIPField, asked.String(), lb.VIPAddress.String())
	}
	if ip, asked := lb.Floating, model.AskedFloatingIP(s); ip != nil && !s.Internal && !lb.Claim.Owns {
		if differs("floating-network-id", b.namedFloatingNetwork(), ip.NetworkID); asked.IsValid() {
			differs("the floating IP", asked.String(), ip.Address)
		}
	}
	switch {
	case len(fixed) == 0:
	case lb.Claim.Owns:
		b.notify(model.Warning("LoadBalancerSettingFixed", "These were fixed at creation: %s. To apply them, "+
			"create a new Service and move your clients to it, or set them back", strings.Join(fixed, "; ")))
	default:
		b.notify(model.Normal("LoadBalancerSettingFixed", "The owner of the shared load balancer decides these: %s",
			strings.Join(fixed, "; ")))
	}
}

func (b builder) explainFamilies() {
	for _, family := range b.Families() {
		switch {
		case slices.Contains(b.Target.Families(), family):
		case len(b.Families()) > 1 && b.rangesRuleOutDualStack():
			b.notify(model.Normal("LoadBalancerSingleStack", "%s is not served: before API version 2.27, "+
				"Octavia cannot combine source ranges with addresses of both families", family))
		default:
			b.notify(model.Normal("LoadBalancerSingleStack",
				"%s is not served: load balancer %s has no such address. Octavia gives one only at creation, "+
					"from API version 2.26, where the network has such a subnet and the provider supports it",
				family, b.Target.ID))
		}
	}
}
