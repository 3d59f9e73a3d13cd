package config

import (
	"net/netip"
	"strings"
	"unicode"
)

// Networking is the [Networking] section.
type Networking struct {
	IPv6SupportDisabled  bool
	PublicNetworkNames   []string
	InternalNetworkNames []string
	AddressSortOrder     []netip.Prefix
	TaggedPortsOnly      bool

	sortOrderText string
}

func (n *Networking) settings() []setting {
	return []setting{
		{"ipv6-support-disabled", boolean(&n.IPv6SupportDisabled), "false", "Leave IPv6 addresses off Nodes."},
		{"public-network-name", list(&n.PublicNetworkNames), "", "Fixed addresses on these networks are ExternalIP."},
		{"internal-network-name", list(&n.InternalNetworkNames), "", "If set, only these networks give an InternalIP."},
		{"address-sort-order", text(&n.sortOrderText), "", "CIDRs, separated by commas or blanks. " +
			"Addresses in the first come first."},
		{"tagged-ports-only", boolean(&n.TaggedPortsOnly), "false", "Consider only those ports of a server that are " +
			"tagged with `--cluster-name`, or all of them when none is."},
	}
}

func (n *Networking) check(r sectionReport) {
	for _, cidr := range splitItems(n.sortOrderText) {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			r.warn("address-sort-order", "%q is skipped: write a CIDR such as 10.0.0.0/8", cidr)
			continue
		}
		n.AddressSortOrder = append(n.AddressSortOrder, prefix.Masked())
	}
}

// PortTag returns the tag that marks the ports to consider, or "" for all ports.
func (n Networking) PortTag(clusterName string) string {
	if n.TaggedPortsOnly {
		return clusterName
	}
	return ""
}

func splitItems(s string) []string {
	return strings.FieldsFunc(s, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
}
