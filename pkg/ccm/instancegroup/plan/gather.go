package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// maxNetworks is the schema's limit.
const maxNetworks = 16

// member is a member's record with what the cloud has for it.
type member struct {
	v1alpha1.Member
	Network
	server *nova.Server
	node   *Node
	// foreignPorts is true if Ports are all of a server's ports, because none is ours.
	foreignPorts bool

	// Duplicates are left by a create that was repeated after all.
	duplicateServers []nova.Server
	duplicatePorts   []neutron.Port
	duplicateIPs     []neutron.FloatingIP
}

type memberList []*member

func (r memberList) find(match func(*member) bool) *member {
	if at := slices.IndexFunc(r, match); at >= 0 {
		return r[at]
	}
	return nil
}

func (r memberList) where(match func(*member) bool) memberList {
	return slices.DeleteFunc(slices.Clone(r), func(m *member) bool { return !match(m) })
}

func (r memberList) in(phases ...v1alpha1.Phase) memberList {
	return r.where(func(m *member) bool { return slices.Contains(phases, m.Phase) })
}

// live leaves out the members that are being removed.
func (r memberList) live() memberList {
	return r.where(func(m *member) bool { return m.Phase != v1alpha1.Removing })
}

func (r memberList) perZone() map[string]int {
	counts := map[string]int{}
	for _, m := range r {
		counts[m.Zone]++
	}
	return counts
}

// named finds a member, or adds one for a resource that the status does not list.
func (r *memberList) named(name string, lastOrdinal int64) *member {
	if m := r.find(func(m *member) bool { return m.Name == name }); m != nil {
		return m
	}
	m := &member{Member: v1alpha1.Member{Name: name, Phase: v1alpha1.Pending}}
	// The status knows every ordinal up to its last, so it has let this member go. A higher
	// one means that the status was lost, and the cloud has the only record.
	if _, ordinal := splitNumber(name); ordinal >= 0 && ordinal <= lastOrdinal {
		m.Phase = v1alpha1.Removing
	}
	*r = append(*r, m)
	return m
}

// gather sorts the group's resources by member.
func (p planner) gather() memberList {
	var members memberList
	for _, recorded := range p.group.Status.Members {
		m := &member{Member: *recorded.DeepCopy()}
		if m.UnconfirmedSince != nil && p.observed.Now.Sub(m.UnconfirmedSince.Time).Abs() >= ConfirmWithin {
			m.UnconfirmedSince = nil
		}
		members = append(members, m)
	}
	p.gatherServers(&members)
	p.gatherPorts(&members)
	p.gatherFloatingIPs(&members)
	for _, m := range members {
		if m.server != nil {
			p.addForeignPorts(m)
			m.node = p.nodeOf(m)
		}
	}
	return members
}

func (p planner) gatherServers(members *memberList) {
	servers := slices.Clone(p.observed.Servers)
	slices.SortStableFunc(servers, func(a, b nova.Server) int { return a.Created.Compare(b.Created.Time) })
	for _, server := range servers {
		if !p.marks.OwnsServer(server) || p.observed.Gone[server.ID] {
			continue
		}
		m := members.find(func(m *member) bool { return m.ServerID == server.ID })
		if m == nil {
			m = members.named(cmp.Or(server.Metadata[memberKey], server.Name), p.group.Status.LastOrdinal)
		}
		if m.ServerID == "" {
			m.ServerID, m.UnconfirmedSince = server.ID, nil
			m.Template, m.Zone = server.Metadata[templateKey], cmp.Or(m.Zone, server.Zone)
		}
		if m.ServerID == server.ID {
			m.server = &server
		} else {
			m.duplicateServers = append(m.duplicateServers, server)
		}
	}
}

func (p planner) gatherPorts(members *memberList) {
	for _, port := range p.observed.Ports {
		if !p.marks.Owns(port.Standard) || p.usedElsewhere(port) {
			continue
		}
		name, number := splitNumber(port.Name)
		network := int(number)
		m := members.find(func(m *member) bool { return slices.Contains(m.PortIDs, port.ID) })
		recorded := m != nil
		if recorded {
			network = slices.Index(m.PortIDs, port.ID)
		} else if m = members.find(
			func(m *member) bool { return m.server != nil && m.server.ID == port.DeviceID }); m == nil {
			m = members.named(name, p.group.Status.LastOrdinal)
		}
		// Nova cannot attach a port that still names a deleted server.
		if network < 0 || network >= maxNetworks || p.observed.Gone[port.DeviceID] {
			m.duplicatePorts = append(m.duplicatePorts, port)
			continue
		}
		m.Ports = append(m.Ports, make([]neutron.Port, max(0, network+1-len(m.Ports)))...)
		place := &m.Ports[network]
		if place.ID == "" || place.DeviceID == "" && (recorded || port.DeviceID != "") {
			port, *place = *place, port
		}
		if port.ID != "" {
			m.duplicatePorts = append(m.duplicatePorts, port)
		}
	}
}

// usedElsewhere reports whether somebody has put a port of ours to another use. It is theirs until
// they let go of it.
func (p planner) usedElsewhere(port neutron.Port) bool {
	return port.DeviceID != "" && !p.observed.Gone[port.DeviceID] &&
		!slices.ContainsFunc(p.observed.Servers, func(s nova.Server) bool {
			return s.ID == port.DeviceID && p.marks.OwnsServer(s)
		})
}

func (p planner) gatherFloatingIPs(members *memberList) {
	for _, ip := range p.observed.FloatingIPs {
		if !p.marks.Owns(ip.Standard) {
			continue
		}
		m := members.find(func(m *member) bool { return m.FloatingIPID == ip.ID })
		if m == nil {
			m = members.find(func(m *member) bool {
				return slices.ContainsFunc(m.ownPorts(), func(port neutron.Port) bool { return port.ID == ip.PortID })
			})
		}
		if m == nil {
			m = members.named(memberOfFloatingIP(ip), p.group.Status.LastOrdinal)
		}
		if m.FloatingIP.ID == "" || m.FloatingIPID == ip.ID {
			ip, m.FloatingIP = m.FloatingIP, ip
		}
		if ip.ID != "" {
			m.duplicateIPs = append(m.duplicateIPs, ip)
		}
	}
}

func (p planner) addForeignPorts(m *member) {
	if len(m.Ports) > 0 {
		return
	}
	for _, port := range p.observed.Ports {
		if port.DeviceID == m.server.ID && !p.marks.Owns(port.Standard) {
			m.Ports, m.foreignPorts = append(m.Ports, port), true
		}
	}
	slices.SortFunc(m.Ports, func(a, b neutron.Port) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt.Time), cmp.Compare(a.ID, b.ID))
	})
}

func (p planner) nodeOf(m *member) *Node {
	at := slices.IndexFunc(p.observed.Nodes, func(node Node) bool { return node.ServerID == m.server.ID })
	if at < 0 {
		at = slices.IndexFunc(p.observed.Nodes, func(node Node) bool {
			return node.ServerID == "" && node.Name == m.Name
		})
	}
	if at < 0 {
		return nil
	}
	return &p.observed.Nodes[at]
}

// ownPorts lists the existing ports that were made for the member.
func (m *member) ownPorts() []neutron.Port {
	return slices.DeleteFunc(slices.Clone(m.Ports), func(port neutron.Port) bool {
		return port.ID == "" || m.foreignPorts
	})
}

func (m *member) empty() bool {
	return m.server == nil && m.FloatingIP.ID == "" &&
		len(m.ownPorts())+len(m.duplicateServers)+len(m.duplicatePorts)+len(m.duplicateIPs) == 0
}

// FixedAddresses lists the ports' addresses in the order of the networks, IPv4 first in each.
func (n Network) FixedAddresses() []string {
	var addresses []string
	for _, port := range n.Ports {
		for _, v4 := range []bool{true, false} {
			for _, ip := range port.FixedIPs {
				if address, err := netip.ParseAddr(ip.Address); err == nil && address.Is4() == v4 {
					addresses = append(addresses, ip.Address)
				}
			}
		}
	}
	return addresses
}

// AllAddresses is the fixed addresses, then the floating one.
func (n Network) AllAddresses() []string {
	if n.FloatingIP.Address == "" {
		return n.FixedAddresses()
	}
	return append(n.FixedAddresses(), n.FloatingIP.Address)
}

// Target is where the floating IP belongs: the first port's IPv4 address, if it has one.
func (n Network) Target() (portID, address string) {
	for _, fixed := range (Network{Ports: n.Ports[:min(1, len(n.Ports))]}).FixedAddresses() {
		if netip.MustParseAddr(fixed).Is4() {
			return n.Ports[0].ID, fixed
		}
	}
	return "", ""
}
