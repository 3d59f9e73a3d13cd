package config

import (
	"net/netip"

	"github.com/moorline/moorline/pkg/setting"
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

func (n *Networking) settings() setting.Table {
	sortOrder := setting.Text("CIDRs separated by commas or blanks", &n.sortOrderText).MaxBytes(maxListBytes)
	return setting.Table{
		setting.New("ipv6-support-disabled", setting.Bool(&n.IPv6SupportDisabled), "false",
			"Leave IPv6 addresses out of each Node's status."),
		setting.New("public-network-name", names(&n.PublicNetworkNames), "",
			"Report fixed addresses on these networks as ExternalIP."),
		setting.New("internal-network-name", names(&n.InternalNetworkNames), "",
			"Report only addresses on these networks as InternalIP. By default every network counts."),
		setting.New("address-sort-order", sortOrder, "",
			"List addresses in the first CIDR first, then those in the second, and so on."),
		setting.New("tagged-ports-only", setting.Bool(&n.TaggedPortsOnly), "false",
			"Use only a server's ports that are tagged with `--cluster-name`. If none is, use them all."),
	}
}

func (n *Networking) check(r sectionReport) {
	for _, cidr := range setting.Split(n.sortOrderText) {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			r.warn("address-sort-order", "%s is skipped: write a CIDR such as 10.0.0.0/8", setting.Quote(cidr))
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
