package annotation

import (
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// ForwardedFor is the header that carries the client's address.
const ForwardedFor = "X-Forwarded-For"

func (p *parser) ports() {
	p.settings.Streams = map[int32]Stream{}
	if p.settings.failed[portsField] {
		return
	}
	for _, port := range p.service.Spec.Ports {
		if port.Protocol == v1.ProtocolTCP || port.Protocol == "" {
			p.settings.Streams[port.Port] = p.stream(port)
		}
	}
}

// stream applies the Service-wide annotations, then those for the port's name, then those for its number.
func (p *parser) stream(port v1.ServicePort) Stream {
	stream := p.settings.everyPort
	number := strconv.Itoa(int(port.Port))
	own := map[string]bool{}
	for _, row := range stream.portTable(p.cfg) {
		for _, name := range []string{port.Name, number} {
			if name != "" && p.annotation(portPrefix+name+"."+row.Key, row.Value) {
				own[row.Key] = true
			}
		}
	}
	if own[tlsSecret] {
		if problem := stream.useSecrets(own["tls-container-ref"]); problem != "" {
			p.fail("port "+number, "%s %s", tlsSecret, problem)
		}
	} else if own["tls-container-ref"] {
		stream.Secrets = nil
	}
	if stream.Protocol == "" {
		stream.Protocol = stream.impliedProtocol()
	}
	if problem := stream.fit(own); problem != "" {
		p.fail("port "+number, "%s", problem)
	}
	return stream
}

// useSecrets has the Secrets replace a certificate that comes from a wider level. It describes what is
// wrong if the same level names both.
func (s *Stream) useSecrets(namesCertificate bool) string {
	if !namesCertificate {
		s.Certificate = ""
	} else if s.Certificate != "" && len(s.Secrets) > 0 {
		return "cannot be used together with a tls-container-ref; keep one of them"
	}
	return ""
}

func (s *Stream) hasCertificate() bool { return s.Certificate != "" || len(s.Secrets) > 0 }

func (s *Stream) impliedProtocol() octavia.Protocol {
	switch {
	case s.hasCertificate():
		return octavia.TerminatedHTTPS
	case len(s.Headers) > 0:
		return octavia.HTTP
	}
	return octavia.TCP
}

// fit drops the Service-wide settings that the port's protocol cannot carry. It describes what
// is wrong if the port's own settings contradict the protocol.
func (s *Stream) fit(own map[string]bool) string {
	if s.Protocol == octavia.TerminatedHTTPS {
		if !s.hasCertificate() {
			return "TERMINATED_HTTPS needs tls-container-ref or tls-secret"
		}
		return ""
	}
	ownCertificate := own["tls-container-ref"] || own[tlsSecret]
	optedOut := own["protocol"] || ownCertificate
	switch {
	case s.hasCertificate() && ownCertificate:
		return "a certificate needs the protocol TERMINATED_HTTPS, not " + string(s.Protocol)
	case len(s.SNICertificates) > 0 && (own["sni-container-refs"] || !optedOut):
		return "sni-container-refs needs a default certificate and the protocol TERMINATED_HTTPS"
	case len(s.Headers) > 0 && own["insert-headers"] && s.Protocol != octavia.HTTP:
		return "headers need the protocol HTTP or TERMINATED_HTTPS, not " + string(s.Protocol)
	case slices.ContainsFunc(s.Headers, needsTLS) && (own["insert-headers"] || !optedOut):
		return "X-SSL headers need a certificate and the protocol TERMINATED_HTTPS"
	}
	s.Certificate, s.SNICertificates, s.Secrets = "", nil, nil
	s.Headers = slices.DeleteFunc(slices.Clone(s.Headers), func(name string) bool {
		return s.Protocol != octavia.HTTP || needsTLS(name)
	})
	return ""
}

func needsTLS(header string) bool { return strings.HasPrefix(header, "X-SSL-") }
