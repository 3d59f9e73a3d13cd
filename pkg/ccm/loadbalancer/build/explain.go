package build

import (
	"slices"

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
			"The provider %q on this cloud has no availability zones, so %q is not used. Remove availability-zone",
			features.Provider, s.Zone))
	}
	for _, name := range []string{
		"flavor-id", "connection-limit", "timeout-client-data", "timeout-member-connect", "timeout-member-data",
		"timeout-tcp-inspect",
	} {
		if s.Asks(name) && (!features.Proxies || name == "flavor-id" && !features.Flavors) {
			b.notify(model.Normal(reasonIgnored, "The provider %q on this cloud has no %s, so that has no effect",
				features.Provider, name))
		}
	}
	if spec.SessionAffinity == v1.ServiceAffinityClientIP && !features.Proxies {
		b.notify(model.Normal(reasonIgnored, "The provider ovn does not keep a client on one Node, "+
			"so session affinity has no effect. Use the provider amphora if you need it"))
	}
	if s.Has(annotation.DrainTimeout) && s.DrainTimeout > 0 && !features.Proxies {
		b.notify(model.Normal(reasonIgnored, "The provider ovn has no weights, so a member that is to go is removed "+
			"at once. Its open connections go on, and %s only keeps its security group", annotation.DrainTimeout))
	}
	for _, port := range spec.Ports {
		if port.NodePort == 0 && b.Pods == nil {
			b.notify(model.Normal("LoadBalancerNoNodePort", "Port %d has no node port, so its pool has no members. "+
				"Set spec.allocateLoadBalancerNodePorts=true, or %s=pods", port.Port, annotation.Members))
		}
	}
	if b.Pods != nil && b.Pods.GateErr != nil {
		b.notify(model.Warning("LoadBalancerReadinessGateIgnored",
			"A pod with the readiness gate %s never becomes ready: %v", model.ReadinessGate, b.Pods.GateErr))
	}
	if b.config.LoadBalancer.Internal && setting.IsFalse(b.Object.Annotations[annotation.Internal]) {
		b.notify(model.Normal(reasonIgnored,
			"The Service is internal whatever its annotation says, because cloud.conf sets internal-lb"))
	}
	if s.Internal && s.FloatingIP.IsValid() {
		b.notify(model.Normal(reasonIgnored, "%s is not used while the Service is internal", annotation.FloatingIP))
	}
}

// explainFixedSettings says which of the Service's own settings an existing load balancer cannot follow.
func (b builder) explainFixedSettings() {
	const reason = "LoadBalancerSettingFixed"
	lb := b.Target
	if lb.Claim.NeedsConsent() || b.Moving() {
		return
	}
	b.explainFamilies()
	outdated, fixed := b.outdated(lb), b.fixedAddresses(lb)
	if !lb.Claim.Owns {
		b.Conflicts = slices.Concat(outdated, fixed)
		// The owner is about to replace it, or a Service that has not joined is refused.
		owner := b.others[lb.OwnerUID()]
		if len(b.Conflicts) > 0 && (owner == nil || owner.Outgoing == nil) &&
			(lb.Claim.Joined() || b.Settings.Group.IsZero()) {
			b.notify(model.Normal(reason, "The owner of the shared load balancer, %s, decides these: %s",
				lb.DescribeOwner(), differences(b.Conflicts)))
		}
		return
	}
	switch obstacle := b.obstacleToReplacing(lb); {
	case len(outdated) == 0, lb.Busy(), b.Invalid != nil && b.isOutgoing(lb):
	case lb.BuiltFor(b.BuiltFor):
		b.notify(model.Warning(reason, "The load balancer was built for these settings, and yet %s. "+
			"Check that they do not contradict each other", outdated))
	case obstacle != "":
		b.notify(model.Warning(reason, "These were fixed at creation: %s. The load balancer cannot be replaced behind "+
			"its address, because %s. Create a new Service and move your clients to it, or set them back",
			outdated, obstacle))
	default:
		b.notify(model.Warning(reason, "These were fixed at creation: %s. Set %s=true to build a new load balancer "+
			"behind the same floating IP, or set them back", outdated, annotation.AllowReplacement))
	}
	if len(fixed) > 0 {
		b.notify(model.Warning(reason, "These were fixed at creation: %s. To apply them, "+
			"create a new Service and move your clients to it, or set them back", fixed))
	}
}

// fixedAddresses lists the addresses that the Service asks for and cannot give to the load balancer.
func (b builder) fixedAddresses(lb *model.Use) (fixed differences) {
	s := b.Settings
	fixed.compare("port-id", s.PortID, lb.VIPPortID)
	if asked := s.LoadBalancerIP; asked.IsValid() && (s.Internal || !asked.Is4() || !lb.VIP4().IsValid()) &&
		!slices.Contains(lb.VIPs(), asked) {
		fixed.compare(loadBalancerIPField, asked.String(), lb.VIPAddress.String())
	}
	switch ip, asked := lb.Floating, model.AskedFloatingIP(s); {
	case ip == nil || s.Internal || lb.Claim.Owns:
	case asked.IsValid():
		fixed.compare("the floating IP", asked.String(), ip.Address)
	case b.misplaced(*ip):
		fixed = append(fixed, "floating IP "+ip.Address+" is not from the floating network or subnet asked for")
	}
	return fixed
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
