package model

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack"
)

// OVN is the provider that only rewrites packets.
const OVN = "ovn"

// Features are what one provider can do on one cloud.
type Features struct {
	Provider string
	// Proxies is unset for OVN, which only rewrites packets. It also has no weights and no failover.
	Proxies                                      bool
	Tags, Flavors, Zones                         bool
	UDPHealthPort, ProxyV2, SCTP, AdditionalVIPs bool
	// Ranges are source ranges on listeners. DualStackRanges is unset where a load balancer with
	// addresses of both families goes to ERROR on any range.
	Ranges, DualStackRanges bool
	// OwnVIPGroups is set for a load balancer with vip_sg_ids, which takes no ranges.
	OwnVIPGroups bool
	// RangesAtCreation is unset where the request for a load balancer may be refused if its listeners
	// have ranges, as in Octavia 13.0.0 and 14.0.0.
	RangesAtCreation bool
	// MonitorsBlockListeners is set where a listener that is added beside any monitor of its
	// transport is never finished, as in Zed's OVN provider.
	MonitorsBlockListeners bool
	// MonitorsOutlivePools is set where the monitor of a deleted pool stays where no request can reach it,
	// as in OVN's provider before 2023.2.
	MonitorsOutlivePools bool
	// TwinsRefusePools is set where a listener cannot be created with its pool if one of another transport has
	// the same port number. Octavia answers 500 from 13.0.0 on.
	TwinsRefusePools bool
}

// FeaturesOf goes by the release in which Octavia's API gained each feature.
func FeaturesOf(provider string, version openstack.Version) Features {
	since := func(minor int) bool { return version.AtLeast(openstack.Version{Major: 2, Minor: minor}) }
	proxies := provider != OVN
	return Features{
		Provider: provider, Proxies: proxies,
		Tags:             since(5),
		Flavors:          proxies && since(6),
		Ranges:           proxies && since(12),
		Zones:            proxies && since(14),
		UDPHealthPort:    proxies && since(16),
		ProxyV2:          proxies && since(22),
		SCTP:             since(23),
		AdditionalVIPs:   since(26),
		DualStackRanges:  since(27),
		RangesAtCreation: !since(27) || since(29),

		MonitorsBlockListeners: !proxies && !since(27),
		MonitorsOutlivePools:   !proxies && !since(27),
		TwinsRefusePools:       since(27),
	}
}

// RangeObstacle says why the provider cannot enforce the source ranges, or returns "". leak is why security
// groups cannot.
func (f Features) RangeObstacle(exposure Exposure, leak string) string {
	switch {
	case !exposure.Restricted:
	case len(exposure.Ranges) == 0:
		return "none of them is of the load balancer's address family, so add one that is"
	case !f.Proxies:
		return leak
	case f.OwnVIPGroups:
		return "a load balancer with vip_sg_ids takes none; remove the ranges, and restrict it in those groups"
	case !f.Ranges:
		return "Octavia takes none before API version 2.12; remove the ranges, and restrict it by other means"
	case exposure.DualStack() && !f.DualStackRanges:
		return "before API version 2.27 Octavia can restrict only a single-stack load balancer; " +
			"create the Service again with one IP family"
	}
	return ""
}

// Exposure says who may reach a load balancer.
type Exposure struct {
	// Ranges are the Service's, for the families of the load balancer's addresses. They are
	// empty if the Service admits nobody of those families.
	Ranges     []netip.Prefix
	Restricted bool
	// Everyone is the whole address space of each of those families.
	Everyone []netip.Prefix
}

// Expose applies source ranges to a load balancer that has an address of each given family.
func Expose(ranges []netip.Prefix, families []v1.IPFamily) Exposure {
	var exposure Exposure
	for _, family := range families {
		everyone := netip.PrefixFrom(netip.IPv4Unspecified(), 0)
		if family == v1.IPv6Protocol {
			everyone = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
		}
		listed := slices.DeleteFunc(slices.Clone(ranges), func(p netip.Prefix) bool { return !everyone.Overlaps(p) })
		if len(ranges) == 0 || slices.Contains(listed, everyone) {
			listed = []netip.Prefix{everyone}
		} else {
			exposure.Restricted = true
		}
		exposure.Ranges, exposure.Everyone = append(exposure.Ranges, listed...), append(exposure.Everyone, everyone)
	}
	return exposure
}

// DualStack reports whether the load balancer has addresses of both families.
func (e Exposure) DualStack() bool { return len(e.Everyone) > 1 }

// Covers reports whether each range of inner lies within one of outer.
func Covers(outer []netip.Prefix, inner ...netip.Prefix) bool {
	for _, narrow := range inner {
		within := func(wide netip.Prefix) bool { return wide.Bits() <= narrow.Bits() && wide.Contains(narrow.Addr()) }
		if !slices.ContainsFunc(outer, within) {
			return false
		}
	}
	return true
}
