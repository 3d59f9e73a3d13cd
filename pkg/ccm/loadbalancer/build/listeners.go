package build

import (
	"cmp"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const ovnMethod = "SOURCE_IP_PORT"

func protocolOf(port v1.ServicePort) v1.Protocol { return cmp.Or(port.Protocol, v1.ProtocolTCP) }

// listeners builds one listener for each port, within what the provider can do.
func (b builder) listeners(backends selection) {
	spec, algorithm := b.Object.Spec, b.algorithm()
	type variant struct{ bothFamilies, readyOnly bool }
	shared := map[variant][]model.Backend{}
	for index, port := range spec.Ports {
		listener := model.Listener{
			Slot:  model.Slot{Transport: octavia.Protocol(protocolOf(port)), Port: int(port.Port)},
			Index: index, Algorithm: algorithm, Sticky: spec.SessionAffinity == v1.ServiceAffinityClientIP,
			NodePort: int(port.NodePort), KeepMembers: len(backends.primary) == 0,
		}
		b.setProtocols(&listener)
		listener.Monitor = b.monitor(listener)

		kind := variant{bothFamilies: b.needsBothFamilies(port) && len(backends.both) > len(backends.primary)}
		if !kind.bothFamilies {
			listener.MemberSubnetID = backends.subnetID
		}
		if b.probesHealthPort(listener.Slot.Transport) {
			listener.MonitorPort = int(spec.HealthCheckNodePort)
		} else if b.isLocal() && (!b.Features.Proxies || !b.Settings.Monitor.Refused) {
			b.FollowsEndpoints, kind.readyOnly = true, b.ReadyNodes != nil
		}
		nodes := backends.primary
		if kind.bothFamilies {
			nodes = backends.both
		}
		if b.Pods != nil {
			listener.Backends = b.podMembers(port, nodes)
		} else if port.NodePort != 0 {
			if _, known := shared[kind]; !known {
				shared[kind] = b.members(nodes, kind.readyOnly)
			}
			listener.Backends = shared[kind]
		}
		b.Listeners = append(b.Listeners, listener)
	}
	if b.Invalid == nil {
		b.explainIgnoredSettings()
	}
}

func (b builder) algorithm() string {
	method := cmp.Or(b.Settings.Method, "ROUND_ROBIN")
	if b.Features.Proxies {
		return method
	}
	if b.Settings.Asks("lb-method") && method != ovnMethod {
		b.notify(model.Warning("LoadBalancerLbMethodUnknown",
			"The provider ovn has only the method %s, so %s is not used. Remove the annotation lb-method",
			ovnMethod, method))
	}
	return ovnMethod
}

func (b builder) setProtocols(listener *model.Listener) {
	s, features, settings := &b.Settings, b.Features, &listener.Settings
	transport := listener.Slot.Transport
	listener.Protocol, listener.PoolProtocol = transport, transport
	if features.Proxies {
		settings.ConnectionLimit = &s.ConnectionLimit
		settings.TimeoutClientData, settings.TimeoutMemberData = &s.TimeoutClientData, &s.TimeoutMemberData
		settings.TimeoutMemberConnect, settings.TimeoutTCPInspect = &s.TimeoutMemberConnect, &s.TimeoutTCPInspect
	}
	stream, isStream := s.Streams[int32(listener.Slot.Port)] //nolint:gosec // It came from an int32.
	isStream = isStream && transport == octavia.TCP
	lacks := ""
	switch {
	case transport == octavia.SCTP && !features.SCTP:
		lacks = "SCTP"
	case isStream && !features.Proxies && stream.Protocol == octavia.TerminatedHTTPS:
		lacks = "TLS termination"
	case isStream && !features.Proxies && stream.Protocol != octavia.TCP:
		lacks = string(stream.Protocol) + " listeners, which protocol, x-forwarded-for and insert-headers ask for"
	case isStream && !features.Proxies && stream.Proxy != "":
		lacks = "the PROXY protocol"
	case isStream && stream.Proxy == octavia.ProxyV2 && !features.ProxyV2:
		lacks = "version 2 of the PROXY protocol"
	}
	if lacks != "" {
		if b.seen.VersionAssumed {
			lacks += ", as far as can be told: Octavia's version is hidden"
		}
		b.reject("port %s: the provider %q on this cloud does not offer %s; do without, or choose another with %s",
			listener.Slot, features.Provider, lacks, annotation.Provider)
	}
	if !isStream {
		return
	}
	listener.Protocol, listener.PoolProtocol = stream.Protocol, cmp.Or(stream.Proxy, stream.Protocol)
	if listener.PoolProtocol == octavia.TerminatedHTTPS {
		listener.PoolProtocol = octavia.HTTP
	}
	settings.Certificate, settings.SNICertificates = stream.Certificate, stream.SNICertificates
	for _, ref := range append([]string{stream.Certificate}, stream.SNICertificates...) {
		if err := b.seen.Certificates[ref]; err != nil {
			listener.Err = fmt.Errorf("certificate %s: %w", ref, err)
		}
	}
	b.useSecrets(listener, stream.Secrets)
	if len(stream.Headers) > 0 {
		settings.Headers = map[string]string{}
		for _, header := range stream.Headers {
			settings.Headers[header] = "true"
		}
	}
}

// isLocal is false where the pods are the members, since no Node then forwards anything.
func (b builder) isLocal() bool {
	return b.Pods == nil && b.Object.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
}

// probesHealthPort reports whether a monitor can ask each Node if it has endpoints.
func (b builder) probesHealthPort(transport octavia.Protocol) bool {
	return b.isLocal() && b.Object.Spec.HealthCheckNodePort != 0 && !b.Settings.Monitor.Refused &&
		b.Features.Proxies && (transport == octavia.TCP || b.Features.UDPHealthPort)
}

func (b builder) monitor(listener model.Listener) *octavia.NewMonitor {
	s, transport := b.Settings.Monitor, listener.Slot.Transport
	monitor := &octavia.NewMonitor{
		Name: b.ChildName("monitor", listener.Index), Type: string(transport), Tags: []string{b.Owner.Tag()},
		MonitorSettings: octavia.MonitorSettings{
			Delay: s.Delay, Timeout: s.Timeout, MaxRetries: s.MaxRetries, MaxRetriesDown: s.MaxRetriesDown,
		},
	}
	switch {
	case b.probesHealthPort(transport):
		monitor.Type, monitor.Method, monitor.Path, monitor.ExpectedCodes = "HTTP", "GET", "/healthz", "200"
	case !s.Enabled:
		return nil
	case b.Pods != nil && !b.Features.Proxies:
		b.notify(model.Normal("LoadBalancerMonitorSkipped",
			"The provider ovn can probe only Neutron's ports, so the pods' readiness stands in for a monitor"))
		return nil
	case transport == octavia.UDP:
		monitor.Type = "UDP-CONNECT"
	case transport == octavia.SCTP && !b.Features.Proxies:
		b.notify(model.Normal("LoadBalancerMonitorSkipped", "The provider ovn has no monitor for %s", listener.Slot))
		return nil
	}
	return monitor
}
