package annotation

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// row declares one annotation.
type row struct {
	key  string
	kind kind
	// fallback is the value without the annotation, or "[key]" for a key of [LoadBalancer].
	fallback string
	help     string
}

// section is a part of the table, and of the reference page.
type section struct {
	title string
	rows  []row
}

// table binds every Service-wide annotation to its field.
func (s *Settings) table(cfg *config.Config) []section {
	return []section{
		{"Address", s.addressRows()},
		{"Placement", s.placementRows(cfg)},
		{"Traffic", s.trafficRows(cfg)},
		{"Health monitors", s.monitorRows()},
		{"Ownership and control", s.controlRows()},
	}
}

func (s *Settings) addressRows() []row {
	const p = openstackPrefix
	return []row{
		{Internal, boolean(&s.Internal), "[internal-lb]", "Publish the load balancer's own address and give it no " +
			"floating IP."},
		{SourceRanges, ranges(&s.SourceRanges), "", "Clients that may connect, " +
			"when `spec.loadBalancerSourceRanges` is empty."},
		{FloatingIP, orUnset(ipv4(&s.FloatingIP)), "", "The floating IP to use, as `spec.loadBalancerIP` names it. " +
			"One that you allocated is never released."},
		{
			p + "floating-network-id", id(&s.Annotated.FloatingNetworkID), "[floating-network-id]",
			"External network of a new floating IP. Empty detects one.",
		},
		{
			p + "floating-subnet-id", id(&s.Annotated.FloatingSubnetID), "[floating-subnet-id]",
			"Subnet of a new floating IP.",
		},
		{
			p + "floating-subnet", subnetPattern(&s.Annotated.FloatingSubnet), "[floating-subnet]",
			"Choose that subnet by its whole name.",
		},
		{
			p + "floating-subnet-tags", subnetTags(&s.Annotated.FloatingSubnetTags), "[floating-subnet-tags]",
			"Choose that subnet by tags: `a,b` has any, `&a,b` has all, `!a,b` has none, `!&a,b` lacks at least one.",
		},
		{p + "keep-floatingip", boolean(&s.KeepFloatingIP), "false", "Never release the floating IP."},
		{p + "hostname", orUnset(hostname(&s.Hostname)), "", "Publish this name in place of the addresses."},
	}
}

func (s *Settings) placementRows(cfg *config.Config) []row {
	const p = openstackPrefix
	return []row{
		{p + "class", orUnset(className(&s.className, cfg)), "", "Take networks and subnets from that " +
			"`[LoadBalancerClass]` section."},
		{p + "subnet-id", id(&s.Annotated.SubnetID), "[subnet-id]", "Subnet of the load balancer's own address. " +
			"Fixed at creation."},
		{p + "network-id", id(&s.Annotated.NetworkID), "[network-id]", "Network of that address. Fixed at creation."},
		{p + "port-id", id(&s.PortID), "", "An existing Neutron port to hold that address. Fixed at creation."},
		{
			p + "member-subnet-id", id(&s.Annotated.MemberSubnetID), "[member-subnet-id]",
			"Reach each Node at its address on this subnet.",
		},
		{p + "flavor-id", id(&s.FlavorID), "[flavor-id]", "Octavia flavor. Fixed at creation."},
		{p + "availability-zone", text("a zone's name",
			&s.Zone), "[availability-zone]", "Octavia availability zone. Fixed at creation."},
		{p + "node-selector", selector(&s.NodeSelector), "[node-selector]", "Labels that a Node needs to be a " +
			"member. Empty selects all."},
	}
}

func (s *Settings) trafficRows(cfg *config.Config) []row {
	const (
		p = openstackPrefix
		// Octavia's limit: 24 days.
		longest = 24 * 24 * 60 * 60 * 1000
	)
	timeout := func(field *int) kind { return span(field, time.Millisecond, "milliseconds", 0, longest) }
	every := &s.everyPort
	return []row{
		{
			p + "lb-method",
			orUnset(oneOf(&s.Method, "ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT")), "[lb-method]",
			"How connections are spread. OVN has only `SOURCE_IP_PORT`, and gets it unasked.",
		},
		{p + "connection-limit", integer(&s.ConnectionLimit, -1,
			math.MaxInt32), "-1", "Connections per listener; -1 is no limit."},
		{p + "timeout-client-data", timeout(&s.TimeoutClientData), "50000", "Longest silence of a client."},
		{
			p + "timeout-member-connect", timeout(&s.TimeoutMemberConnect), "5000",
			"Longest wait for a connection to a Node.",
		},
		{p + "timeout-member-data", timeout(&s.TimeoutMemberData), "50000", "Longest silence of a Node."},
		{p + "timeout-tcp-inspect", timeout(&s.TimeoutTCPInspect), "0", "Wait for content to inspect."},
		{XForwardedFor, boolean(&s.forwardedFor), "false", "Speak HTTP on TCP ports and add `X-Forwarded-For`. " +
			"Not with `proxy-protocol`."},
		{moorlinePrefix +
			"insert-headers", headers(&every.Headers), "", "Speak HTTP on TCP ports and add these headers."},
		{ProxyProtocol, proxy(&every.Proxy), "false", "Send the PROXY protocol's header on TCP ports. `true` is `v1`."},
		{p + "default-tls-container-ref", certificate(&every.Certificate,
			cfg), "[default-tls-container-ref]", "Terminate TLS on TCP ports with this certificate. Empty opts out."},
		{moorlinePrefix + "sni-container-refs", certificates(&every.SNICertificates,
			cfg), "", "Further certificates, chosen by the name that the client asks for."},
	}
}

func (s *Settings) monitorRows() []row {
	const (
		p          = openstackPrefix
		maxRetries = 10
	)
	seconds := func(field *int) kind { return span(field, time.Second, "seconds", 0, math.MaxInt32) }
	return []row{
		{p + "enable-health-monitor", boolean(&s.Monitor.Enabled), "[create-monitor]", "Probe each member. " +
			"`externalTrafficPolicy: Local` turns this on, unless this annotation says `false`."},
		{p + "health-monitor-delay", seconds(&s.Monitor.Delay), "[monitor-delay]", "Time between probes."},
		{p + "health-monitor-timeout", seconds(&s.Monitor.Timeout), "[monitor-timeout]", "Limit for one probe."},
		{p + "health-monitor-max-retries", integer(&s.Monitor.MaxRetries, 1,
			maxRetries), "[monitor-max-retries]", "Good probes before a member is up."},
		{p + "health-monitor-max-retries-down", integer(&s.Monitor.MaxRetriesDown, 1,
			maxRetries), "[monitor-max-retries-down]", "Failed probes before a member is down."},
	}
}

func (s *Settings) controlRows() []row {
	return []row{
		{LoadBalancerID, id(&s.LoadBalancerID), "", "Written by the controller. Set it yourself to share a load " +
			"balancer, or to use one made by hand."},
		{Address, writtenBack(), "", "The floating IP, or else the load balancer's own address."},
		{State, writtenBack(), "", "What the controller last published, " +
			"so that it can tell its own annotations from yours."},
		{moorlinePrefix + "tags", userTags(&s.Tags), "", "Tags for the Service's listeners, " +
			"and for a load balancer that it owns."},
		{Pause, boolean(&s.Paused), "false", "Write nothing to the cloud for this Service. " +
			"An unreadable value pauses too."},
		{Adopt, boolean(&s.Adopt), "false", "Take over what was made for a Service of this name, " +
			"before a restore from backup or under another cluster name."},
		{ApplyHeldSettings, boolean(&s.ApplyHeldSettings), "false", "Apply the settings that " +
			"cloud-provider-openstack ignored and that were held at adoption."},
		{ReplaceOnError, boolean(&s.ReplaceOnError), "false", "Replace a load balancer that served and is now in " +
			"ERROR, and move its floating IP."},
	}
}

// portTable binds the settings of one port. Their keys follow "moorline.io/port.<port>.".
func (s *Stream) portTable(cfg *config.Config) []row {
	protocols := []string{
		string(octavia.TCP), string(octavia.HTTP), string(octavia.HTTPS), string(octavia.TerminatedHTTPS),
	}
	return []row{
		{"protocol", oneOf(&s.Protocol, protocols...), "", "The listener's protocol. " +
			"Service-wide certificates and headers that it cannot carry are left out."},
		{"tls-container-ref", certificate(&s.Certificate,
			cfg), "", "Terminate TLS with this certificate. Empty opts out."},
		{"sni-container-refs", certificates(&s.SNICertificates, cfg), "", "Further certificates, " +
			"chosen by the name that the client asks for."},
		{"proxy-protocol", proxy(&s.Proxy), "", "Send the PROXY protocol's header."},
		{"insert-headers", headers(&s.Headers), "", "Speak HTTP and add these headers. Empty opts out."},
	}
}

func className(field *string, cfg *config.Config) kind {
	accepts := "the name of a class"
	if names := slices.Sorted(maps.Keys(cfg.LoadBalancerClasses)); len(names) > 0 {
		accepts += ": " + strings.Join(names, ", ")
	}
	return parsed(accepts, field, func(name string) (string, bool) {
		_, ok := cfg.LoadBalancerClasses[name]
		return name, ok
	})
}

func validCertificate(ref string, cfg *config.Config) bool {
	_, err := barbican.ParseRef(ref)
	return len(ref) <= ownership.MaxText && (err == nil || cfg.LoadBalancer.ContainerStore != "barbican")
}

func certificate(field *string, cfg *config.Config) kind {
	return parsed("a Barbican URL that ends in containers/ID or secrets/ID", field, func(ref string) (string, bool) {
		return ref, ref == "" || validCertificate(ref, cfg)
	})
}

func certificates(field *[]string, cfg *config.Config) kind {
	return list("Barbican URLs",
		maxListItems, field, func(ref string) (string, bool) { return ref, validCertificate(ref, cfg) })
}
