package plan

import (
	"cmp"
	"fmt"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

const ovnMethod = "SOURCE_IP_PORT"

// Inputs are a Service and everything resolved about it.
type Inputs struct {
	Identity model.Identity
	Service  *v1.Service
	Settings annotation.Settings
	Features model.Features
	Exposure Exposure
	// Backends are of the Service's first family, SecondBackends of the other if it is served.
	Backends, SecondBackends []model.Backend
	// MemberSubnetID is set when member-subnet-id names the subnet.
	MemberSubnetID string
	ReadyNodes     sets.Set[string]
}

// Wishes are the listeners that a Service asks for, within what the provider can do.
type Wishes struct {
	Listeners []model.Listener
	Notices   []model.Notice
	// Impossible are the settings that the provider cannot honour and clients would miss.
	Impossible []error
	// FollowsEndpoints is set when only nodes with ready endpoints are members.
	FollowsEndpoints bool
}

// Wish builds one listener for each port.
func Wish(in Inputs) Wishes {
	var w Wishes
	algorithm := w.algorithm(in)
	for index, port := range in.Service.Spec.Ports {
		listener := model.Listener{
			Slot:  model.Slot{Transport: transportOf(port), Port: int(port.Port)},
			Index: index, Algorithm: algorithm, Sticky: in.Service.Spec.SessionAffinity == v1.ServiceAffinityClientIP,
		}
		w.protocols(in, port, &listener)
		listener.Monitor = w.monitor(in, listener)
		w.members(in, port, &listener)
		w.Listeners = append(w.Listeners, listener)
	}
	w.explainIgnored(in)
	return w
}

func transportOf(port v1.ServicePort) octavia.Protocol {
	return octavia.Protocol(cmp.Or(port.Protocol, v1.ProtocolTCP))
}

func (w *Wishes) algorithm(in Inputs) string {
	method := cmp.Or(in.Settings.Method, "ROUND_ROBIN")
	if in.Features.Proxies {
		return method
	}
	if in.Settings.Asks("lb-method") && method != ovnMethod {
		w.Notices = append(w.Notices, model.Warning("LoadBalancerLbMethodUnknown",
			"The provider ovn has only the method %s, so %s is not used", ovnMethod, method))
	}
	return ovnMethod
}

func (w *Wishes) protocols(in Inputs, port v1.ServicePort, listener *model.Listener) {
	s, features := in.Settings, in.Features
	transport := listener.Slot.Transport
	listener.Protocol, listener.PoolProtocol = transport, transport
	listener.Settings.AllowedCIDRs = in.Exposure.allowedCIDRs(features)
	if features.Proxies {
		listener.Settings.ConnectionLimit = &s.ConnectionLimit
		listener.Settings.TimeoutClientData, listener.Settings.TimeoutMemberData = &s.TimeoutClientData,
			&s.TimeoutMemberData
		listener.Settings.TimeoutMemberConnect, listener.Settings.TimeoutTCPInspect = &s.TimeoutMemberConnect,
			&s.TimeoutTCPInspect
	}
	impossible := func(what string) {
		w.Impossible = append(w.Impossible, fmt.Errorf("port %s: the provider %q on this cloud does not offer %s",
			listener.Slot, features.Provider, what))
	}
	if transport != octavia.TCP {
		if transport == octavia.SCTP && !features.SCTP {
			impossible("SCTP")
		}
		return
	}
	stream := s.Streams[port.Port]
	switch {
	case !features.Proxies && (stream.Proxy != "" || stream.Protocol != octavia.TCP):
		impossible("HTTP, TLS termination or the PROXY protocol")
	case stream.Proxy == octavia.ProxyV2 && !features.ProxyV2:
		impossible("version 2 of the PROXY protocol")
	}
	listener.Protocol, listener.PoolProtocol = stream.Protocol, cmp.Or(stream.Proxy, stream.Protocol)
	if listener.PoolProtocol == octavia.TerminatedHTTPS {
		listener.PoolProtocol = octavia.HTTP
	}
	listener.Settings.Certificate, listener.Settings.SNICertificates = stream.Certificate, stream.SNICertificates
	if len(stream.Headers) > 0 {
		listener.Settings.Headers = map[string]string{}
		for _, header := range stream.Headers {
			listener.Settings.Headers[header] = "true"
		}
	}
}

func isLocal(service *v1.Service) bool {
	return service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
}

// probesHealthPort reports whether a monitor can ask each node if it has endpoints.
func probesHealthPort(in Inputs, transport octavia.Protocol) bool {
	return isLocal(in.Service) && in.Service.Spec.HealthCheckNodePort != 0 && !in.Settings.Monitor.Refused &&
		in.Features.Proxies && (transport == octavia.TCP || in.Features.UDPHealthPort)
}

func (w *Wishes) monitor(in Inputs, listener model.Listener) *octavia.NewMonitor {
	s, transport := in.Settings.Monitor, listener.Slot.Transport
	monitor := &octavia.NewMonitor{
		Name: in.Identity.ChildName("monitor", listener.Index), Type: string(transport),
		Tags: []string{in.Identity.Owner.Tag()},
		MonitorSettings: octavia.MonitorSettings{
			Delay: s.Delay, Timeout: s.Timeout, MaxRetries: s.MaxRetries, MaxRetriesDown: s.MaxRetriesDown,
		},
	}
	switch {
	case probesHealthPort(in, transport):
		monitor.Type, monitor.Method, monitor.Path, monitor.ExpectedCodes = "HTTP", "GET", "/healthz", "200"
	case !s.Enabled:
		return nil
	case transport == octavia.UDP:
		monitor.Type = "UDP-CONNECT"
	case transport == octavia.SCTP && !in.Features.Proxies:
		w.Notices = append(w.Notices,
			model.Normal("LoadBalancerMonitorSkipped", "The provider ovn has no monitor for %s", listener.Slot))
		return nil
	}
	return monitor
}

// ServesBothFamilies reports whether a port needs members of each family. A proxy reaches
// members of either, whereas packets are forwarded within their own.
func ServesBothFamilies(features model.Features, port v1.ServicePort) bool {
	return !features.Proxies || transportOf(port) != octavia.TCP
}

func (w *Wishes) members(in Inputs, port v1.ServicePort, listener *model.Listener) {
	listener.MembersUnknown = len(in.Backends) == 0
	if port.NodePort == 0 || listener.MembersUnknown {
		return
	}
	monitorPort, filtered := 0, false
	if probesHealthPort(in, listener.Slot.Transport) {
		monitorPort = int(in.Service.Spec.HealthCheckNodePort)
	} else if isLocal(in.Service) && (!in.Features.Proxies || !in.Settings.Monitor.Refused) {
		w.FollowsEndpoints, filtered = true, in.ReadyNodes != nil
	}
	groups := [][]model.Backend{in.Backends}
	if ServesBothFamilies(in.Features, port) && len(in.SecondBackends) > 0 {
		groups = append(groups, in.SecondBackends)
	} else {
		listener.MemberSubnetID = in.MemberSubnetID
	}
	listener.Members = make([]octavia.MemberSpec, 0, len(in.Backends))
	for _, backends := range groups {
		for _, backend := range backends {
			if !filtered || in.ReadyNodes.Has(backend.Node) {
				listener.Members = append(listener.Members, octavia.MemberSpec{
					Name: ownership.Cut(backend.Node,
						ownership.MaxText), Address: backend.Address, Port: int(port.NodePort),
					SubnetID: backend.SubnetID, MonitorPort: monitorPort, Weight: 1, Enabled: true,
				})
			}
		}
	}
}

func (w *Wishes) explainIgnored(in Inputs) {
	s, features := in.Settings, in.Features
	if s.Zone != "" && !features.Zones {
		w.Notices = append(w.Notices, model.Warning("LoadBalancerAvailabilityZonesIgnored",
			"The provider %q on this cloud has no availability zones, so %q is not used", features.Provider, s.Zone))
	}
	for _, name := range []string{
		"flavor-id", "connection-limit", "timeout-client-data", "timeout-member-connect", "timeout-member-data",
		"timeout-tcp-inspect",
	} {
		if s.Asks(name) && (!features.Proxies || name == "flavor-id" && !features.Flavors) {
			w.Notices = append(w.Notices, model.Normal("LoadBalancerSettingIgnored",
				"The provider %q on this cloud has no %s", features.Provider, name))
		}
	}
	if in.Service.Spec.SessionAffinity == v1.ServiceAffinityClientIP && !features.Affinity {
		w.Notices = append(w.Notices, model.Normal("LoadBalancerSettingIgnored",
			"Session affinity is requested, but releases of the provider ovn this old may ignore it"))
	}
	for _, port := range in.Service.Spec.Ports {
		if port.NodePort == 0 {
			w.Notices = append(w.Notices, model.Normal("LoadBalancerNoNodePort",
				"Port %d has no node port, so its pool has no members", port.Port))
		}
	}
}

// Exposure says who may reach a load balancer.
type Exposure struct {
	// Ranges are the Service's, for the families of the load balancer's addresses. They are
	// empty if the Service admits nobody of those families.
	Ranges     []netip.Prefix
	Restricted bool
	DualStack  bool
}

// Expose applies source ranges to a load balancer that has an address of each given family.
func Expose(ranges []netip.Prefix, families []v1.IPFamily) Exposure {
	exposure := Exposure{DualStack: len(families) > 1}
	for _, family := range families {
		everyone := netip.PrefixFrom(netip.IPv4Unspecified(), 0)
		if family == v1.IPv6Protocol {
			everyone = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
		}
		open := len(ranges) == 0
		var listed []netip.Prefix
		for _, prefix := range ranges {
			if everyone.Contains(prefix.Addr()) {
				listed, open = append(listed, prefix), open || prefix == everyone
			}
		}
		if open {
			listed = []netip.Prefix{everyone}
		}
		exposure.Ranges, exposure.Restricted = append(exposure.Ranges, listed...), exposure.Restricted || !open
	}
	return exposure
}

// Obstacle says why the ranges cannot be enforced, or returns "".
func (e Exposure) Obstacle(features model.Features, groupsEnforce bool) string {
	switch {
	case !e.Restricted:
		return ""
	case len(e.Ranges) == 0:
		return "none of them is of the load balancer's address family"
	case !features.Proxies && !groupsEnforce:
		return "the provider ovn leaves that to the nodes' security groups, which needs manage-security-groups=true " +
			"and port security on every node"
	case features.Proxies && !features.Ranges:
		return "Octavia is older than API version 2.12"
	case features.Proxies && e.DualStack:
		return "Octavia cannot restrict a load balancer that has addresses of both families"
	}
	return ""
}

// allowedCIDRs is nil where listeners cannot take any. A dual-stack amphora goes to ERROR on
// any range, even one that admits everyone.
func (e Exposure) allowedCIDRs(features model.Features) []string {
	if !features.Ranges || e.DualStack {
		return nil
	}
	var cidrs []string
	for _, prefix := range e.Ranges {
		cidrs = append(cidrs, prefix.String())
	}
	return cidrs
}
