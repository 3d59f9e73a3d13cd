package securitygroup

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// opening is a rule in the only shape that we make. Equal openings are duplicates to Neutron.
type opening struct {
	protocol string
	port     int
	from     netip.Prefix
}

func (o opening) target() string { return fmt.Sprintf("%s/%d", o.protocol, o.port) }

func (o opening) String() string { return fmt.Sprintf("%s from %s", o.target(), o.from) }

func (o opening) hash() string { return ownership.Hash(o.String()) }

func (o opening) rule(groupID, description string) neutron.Rule {
	return neutron.Rule{
		GroupID: groupID, Description: description, Direction: "ingress",
		EtherType: string(model.FamilyOf(o.from.Addr())), Protocol: o.protocol,
		PortMin: o.port, PortMax: o.port, RemotePrefix: o.from.String(),
	}
}

// openingOf returns false for a rule of another shape.
func openingOf(rule neutron.Rule) (opening, bool) {
	from, ok := sourceOf(rule)
	return opening{protocolOf(rule), rule.PortMin, from}, ok && rule.PortMin != 0 && rule.PortMin == rule.PortMax
}

// sourceOf returns the addresses that an ingress rule admits, and false if it goes by group.
func sourceOf(rule neutron.Rule) (netip.Prefix, bool) {
	if rule.Direction != "ingress" || rule.RemoteGroupID != "" || rule.RemoteAddressGroup != "" {
		return netip.Prefix{}, false
	}
	everyone := "0.0.0.0/0"
	if rule.EtherType == "IPv6" {
		everyone = "::/0"
	}
	from, err := netip.ParsePrefix(cmp.Or(rule.RemotePrefix, everyone))
	return from.Masked(), err == nil
}

func protocolOf(rule neutron.Rule) string {
	switch rule.Protocol {
	case "6":
		return "tcp"
	case "17":
		return "udp"
	case "132":
		return "sctp"
	case "0":
		return ""
	default:
		return strings.ToLower(rule.Protocol)
	}
}

// memberSubnets also reports whether the subnet of every backend that has a port is known.
func memberSubnets(access model.Access) (subnets []netip.Prefix, complete bool) {
	complete = true
	for _, backend := range access.Backends {
		if !backend.Subnet.IsValid() {
			complete = complete && backend.PortID == ""
		} else if !slices.Contains(subnets, backend.Subnet) {
			subnets = append(subnets, backend.Subnet)
		}
	}
	return subnets, complete && len(subnets) > 0
}

// hasFamily reports whether packets of the family can reach a backend. With no backends, any may.
func hasFamily(access model.Access, is4 bool) bool {
	return len(access.Backends) == 0 || slices.ContainsFunc(access.Backends, func(backend model.Backend) bool {
		return backend.Address.Is4() == is4
	})
}

// nodeOpenings let the load balancer, or through it the clients, reach the node ports.
func nodeOpenings(access model.Access, subnets []netip.Prefix) []opening {
	var sources []netip.Prefix
	if access.KeepsClientAddress {
		sources = slices.DeleteFunc(slices.Clone(access.Exposure.Ranges), func(clients netip.Prefix) bool {
			return !hasFamily(access, clients.Addr().Is4())
		})
	}
	if access.Proxied {
		sources = append(sources, subnets...)
	}
	var openings []opening
	for _, port := range access.Ports {
		openings = appendOpenings(openings, port.Protocol, port.NodePort, sources)
	}
	return appendOpenings(openings, v1.ProtocolTCP, access.HealthCheckNodePort, subnets)
}

// vipOpenings let the clients reach the load balancer.
func vipOpenings(access model.Access) []opening {
	var openings []opening
	for _, port := range access.Ports {
		openings = appendOpenings(openings, port.Protocol, port.Port, access.Exposure.Ranges)
	}
	return openings
}

func appendOpenings(openings []opening, protocol v1.Protocol, port int, sources []netip.Prefix) []opening {
	if port == 0 {
		return openings
	}
	for _, from := range sources {
		openings = append(openings, opening{strings.ToLower(string(protocol)), port, from.Masked()})
	}
	return openings
}
