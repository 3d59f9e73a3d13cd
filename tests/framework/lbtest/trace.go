package lbtest

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// ClientRange holds Client and not Stranger.
const ClientRange = "198.51.100.0/24"

// Client is an address that the tests' source ranges admit.
func Client() netip.Addr { return netip.MustParseAddr("198.51.100.7") }

// Stranger is an address that none of them admits.
func Stranger() netip.Addr { return netip.MustParseAddr("203.0.113.9") }

// Tracer works out where a new connection would end. It is good for one state of the cloud.
type Tracer struct {
	state *fakecloud.State
	ports map[string]*fakecloud.Port
}

// NewTracer keeps the state, which must not change while the Tracer is in use.
func NewTracer(state *fakecloud.State) Tracer {
	t := Tracer{state, map[string]*fakecloud.Port{}}
	for _, port := range state.Ports.All() {
		for _, ip := range port.FixedIPs {
			t.ports[ip.IPAddress] = port
		}
	}
	return t
}

// LoadBalancer returns the one that has the address as its own or as a floating IP, or nil.
func (t Tracer) LoadBalancer(address string) *fakecloud.LoadBalancer {
	var portID string
	if ip := t.state.FloatingIPs.Find(func(ip *fakecloud.FloatingIP) bool { return ip.Address == address }); ip != nil {
		portID = string(ip.PortID)
	} else if port := t.ports[address]; port != nil {
		portID = port.ID
	}
	return t.state.LoadBalancers.Find(func(lb *fakecloud.LoadBalancer) bool { return lb.VIPPortID == portID })
}

// Trace returns the members that a connection to the address and port can reach.
func (t Tracer) Trace(source netip.Addr, address string, port v1.ServicePort) []*fakecloud.Member {
	if lb := t.LoadBalancer(address); lb != nil {
		for _, ref := range lb.Listeners {
			listener := t.state.Listeners.Get(ref.ID)
			if listener.ProtocolPort == int(port.Port) && listener.Transport() == string(port.Protocol) {
				return t.Backends(source, listener)
			}
		}
	}
	return nil
}

// Backends returns the members that a connection to the listener can reach. An amphora filters by
// its listener, and connects from its own address. OVN keeps the client's address, so there only the
// members' security groups filter, and it takes no notice of weights.
func (t Tracer) Backends(source netip.Addr, listener *fakecloud.Listener) (members []*fakecloud.Member) {
	lb, pool := t.state.LoadBalancers.Get(listener.LoadBalancers[0].ID),
		t.state.Pools.Get(string(listener.DefaultPoolID))
	if pool == nil || !lb.AdminStateUp || !listener.AdminStateUp || !pool.AdminStateUp || !listener.Admits(source) {
		return nil
	}
	proxies := lb.Provider != "ovn"
	for _, member := range pool.Members {
		port := t.portOf(member.Address)
		if port == nil || !member.AdminStateUp || proxies && member.Weight == 0 {
			continue
		}
		if proxies {
			source = t.gatewayFor(port, member.Address)
		}
		if t.state.Admits(port, listener.Transport(), member.ProtocolPort, source) {
			members = append(members, member)
		}
	}
	return members
}

// portOf finds a pod's port by the allowed address pair that its route needs.
func (t Tracer) portOf(address string) *fakecloud.Port {
	if port := t.ports[address]; port != nil {
		return port
	}
	return t.state.Ports.Find(func(port *fakecloud.Port) bool {
		return slices.ContainsFunc(port.AllowedAddressPairs, func(pair fakecloud.AddressPair) bool {
			routed, err := netip.ParsePrefix(pair.IPAddress)
			return err == nil && routed.Contains(netip.MustParseAddr(address))
		})
	})
}

// gatewayFor stands in for the amphora's own address on the member's subnet.
func (t Tracer) gatewayFor(port *fakecloud.Port, address string) netip.Addr {
	at := slices.IndexFunc(port.FixedIPs, func(ip fakecloud.FixedIP) bool { return ip.IPAddress == address })
	return netip.MustParseAddr(t.state.Subnets.Get(port.FixedIPs[max(at, 0)].SubnetID).GatewayIP)
}

// Reached returns the sorted names of the servers or pods that a TCP connection can reach.
func (c *Cluster) Reached(source netip.Addr, address string, port int32) (servers []string) {
	c.Cloud.Edit(func(state *fakecloud.State) {
		tracer := NewTracer(state)
		for _, member := range tracer.Trace(source, address, v1.ServicePort{Protocol: v1.ProtocolTCP, Port: port}) {
			if port := tracer.ports[member.Address]; port != nil {
				servers = append(servers, state.Servers.Get(port.DeviceID).Name)
			} else {
				servers = append(servers, member.Name)
			}
		}
	})
	slices.Sort(servers)
	return servers
}

// ExpectReached fails the test unless a TCP connection can reach exactly those servers.
func (c *Cluster) ExpectReached(source netip.Addr, address string, port int32, servers ...string) {
	c.t.Helper()
	if got := c.Reached(source, address, port); !slices.Equal(got, servers) {
		c.t.Errorf("from %s, %s:%d reaches %v, want %v", source, address, port, got, servers)
	}
}

// OpenNodePorts is the operator's rule for a cluster whose security groups are not managed. It goes
// into the default group, which every Node has. The remote is a range such as 0.0.0.0/0.
func (c *Cluster) OpenNodePorts(remote string) {
	c.t.Helper()
	c.Must(c.Cloud.Do(fakecloud.Network, http.MethodPost, "security-group-rules", fmt.Sprintf(
		`{"security_group_rule":{"security_group_id":%q,"direction":"ingress","protocol":"tcp",`+
			`"port_range_min":30000,"port_range_max":32767,"remote_ip_prefix":%q}}`,
		fakecloud.DefaultGroupID, remote), nil))
}
