package annotation

import (
	"time"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/setting"
)

// section is a group of annotations, and a heading on the reference page.
type section struct {
	title string
	table setting.Table
}

// sections binds every Service-wide annotation to its field.
func (s *Settings) sections(cfg *config.Config) []section {
	return []section{
		{"Access", s.accessTable()},
		{"Address", s.addressTable()},
		{"Placement", s.placementTable(cfg)},
		{"Members", s.membersTable()},
		{"Traffic", s.trafficTable(cfg)},
		{"Health monitors", s.monitorTable()},
		{"Ownership and control", s.controlTable()},
	}
}

func (s *Settings) accessTable() setting.Table {
	return setting.Table{
		setting.Override(Internal, setting.Bool(&s.Internal), "internal-lb",
			"Give the load balancer no floating IP, and publish its private address."),
		setting.New(SourceRanges, ranges(&s.SourceRanges), "",
			"The clients that may connect. Ignored if `spec.loadBalancerSourceRanges` is set."),
	}
}

func (s *Settings) addressTable() setting.Table {
	placement := &s.Annotated
	return setting.Table{
		setting.New(FloatingIP, ipv4(&s.FloatingIP).OrUnset(), "",
			"The floating IP to use, like `spec.loadBalancerIP`. An address that you allocated is never released."),
		setting.Override(floatingNetworkID, id(&placement.FloatingNetworkID), "floating-network-id",
			"The external network to take the floating IP from. An empty value detects the network."),
		setting.Override(floatingSubnetID, id(&placement.FloatingSubnetID), "floating-subnet-id",
			"The subnet to take the floating IP from."),
		setting.Override(floatingSubnet, subnetPattern(&placement.FloatingSubnet), "floating-subnet",
			"Choose that subnet by name. The pattern must match the whole name."),
		setting.Override(floatingSubnetTags, subnetTags(&placement.FloatingSubnetTags), "floating-subnet-tags",
			"Choose that subnet by its tags: `a,b` has any, `&a,b` has all, `!a,b` has none, "+
				"`!&a,b` lacks at least one."),
		setting.New(KeepFloatingIP, setting.Safeguard(&s.KeepFloatingIP), "false",
			"Never release the floating IP. An empty or invalid value counts as true."),
		setting.New(openstackPrefix+"hostname", hostname(&s.Hostname).OrUnset(), "",
			"Publish this name in the Service's status instead of the addresses."),
	}
}

func (s *Settings) placementTable(cfg *config.Config) setting.Table {
	const p = openstackPrefix
	zone := setting.Text("a zone's name", &s.Zone).MaxBytes(ownership.MaxText)
	return setting.Table{
		setting.New(class, className(&s.className, cfg).OrUnset(), "",
			"Use the networks and subnets of this `[LoadBalancerClass]` section."),
		setting.Override(p+"subnet-id", id(&s.Annotated.SubnetID), "subnet-id",
			"The subnet of the load balancer's private address (VIP). A change needs a replacement."),
		setting.Override(p+"network-id", id(&s.Annotated.NetworkID), "network-id",
			"The network of the VIP. A change needs a replacement."),
		setting.New(p+"port-id", id(&s.PortID), "",
			"An existing Neutron port to use for the VIP. Fixed at creation."),
		setting.Override(p+"member-subnet-id", id(&s.Annotated.MemberSubnetID), "member-subnet-id",
			"The subnet on which the load balancer reaches the Nodes."),
		setting.Override(Provider, provider(&s.Provider).OrUnset(), "lb-provider",
			"The Octavia provider. A change needs a replacement."),
		setting.Override(p+"flavor-id", id(&s.FlavorID), "flavor-id",
			"The Octavia flavor. A change needs a replacement."),
		setting.Override(p+"availability-zone", zone, "availability-zone",
			"The Octavia availability zone. A change needs a replacement."),
		setting.New(AllowReplacement, setting.Bool(&s.AllowReplacement), "false",
			"Apply such a change by building a second load balancer and moving the floating IP to it."),
	}
}

func (s *Settings) membersTable() setting.Table {
	return setting.Table{
		setting.New(Members, setting.OneOf(&s.Members, Nodes, Pods), string(Nodes),
			"Send connections to the Nodes' node ports, or straight to the pods. Pod addresses must be routable."),
		setting.Override(nodeSelector, selector(&s.NodeSelector), "node-selector",
			"Only Nodes with all these labels become members. An empty value selects every Node."),
		setting.Override(DrainTimeout, config.DrainTimeout(&s.DrainTimeout), "drain-timeout",
			"How long a member that is to go keeps its open connections."),
	}
}

func (s *Settings) trafficTable(cfg *config.Config) setting.Table {
	const (
		p = openstackPrefix
		// Octavia's limit is 24 days.
		longestTimeout = 24 * 24 * 60 * 60 * 1000
	)
	timeout := func(field *int) setting.Value {
		return timeIn(field, time.Millisecond, "milliseconds", longestTimeout)
	}
	every := &s.everyPort
	return setting.Table{
		setting.Override(p+"lb-method", config.Method(&s.Method), "lb-method",
			"How connections are spread over the members. OVN always uses `SOURCE_IP_PORT`."),
		setting.New(p+"connection-limit", setting.Int(&s.ConnectionLimit, -1, setting.NoMax), "-1",
			"The most connections for each listener. -1 means no limit."),
		setting.New(p+"timeout-client-data", timeout(&s.TimeoutClientData), "50000",
			"Close a connection whose client is idle for this long."),
		setting.New(p+"timeout-member-connect", timeout(&s.TimeoutMemberConnect), "5000",
			"How long to wait for a connection to a Node."),
		setting.New(p+"timeout-member-data", timeout(&s.TimeoutMemberData), "50000",
			"Close a connection whose Node is idle for this long."),
		setting.New(p+"timeout-tcp-inspect", timeout(&s.TimeoutTCPInspect), "0",
			"How long to wait for more TCP packets to inspect."),
		setting.New(XForwardedFor, setting.Bool(&s.forwardedFor), "false",
			"Use HTTP listeners for TCP ports, and add `X-Forwarded-For`. Cannot be combined with `proxy-protocol`."),
		setting.New(moorlinePrefix+"insert-headers", headers(&every.Headers), "",
			"Use HTTP listeners for TCP ports, and add these headers."),
		setting.New(ProxyProtocol, proxy(&every.Proxy), "false",
			"Send the PROXY protocol header on TCP ports. `true` means `v1`."),
		setting.New(TLSSecret, secrets(&every.Secrets, cfg), "",
			"Terminate TLS on TCP ports with these Secrets of the Service's namespace. The first is the default."),
		setting.Override(defaultCertificate, certificate(&every.Certificate, cfg), "default-tls-container-ref",
			"Terminate TLS on TCP ports with this certificate. An empty value turns TLS termination off."),
		setting.New(moorlinePrefix+"sni-container-refs", certificates(&every.SNICertificates, cfg), "",
			"More certificates, chosen by the host name that the client asks for (SNI)."),
	}
}

func (s *Settings) monitorTable() setting.Table {
	const (
		p          = openstackPrefix + "health-monitor-"
		maxRetries = 10
	)
	seconds := func(field *int) setting.Value { return timeIn(field, time.Second, "seconds", setting.NoMax) }
	retries := func(field *int) setting.Value { return setting.Int(field, 1, maxRetries) }
	m := &s.Monitor
	return setting.Table{
		setting.Override(openstackPrefix+"enable-health-monitor", setting.Bool(&m.Enabled), "create-monitor",
			"Probe each member. A Service with `externalTrafficPolicy: Local` gets a monitor unless this is `false`."),
		setting.Override(p+"delay", seconds(&m.Delay), "monitor-delay", "The time between probes."),
		setting.Override(p+"timeout", seconds(&m.Timeout), "monitor-timeout", "How long one probe may take."),
		setting.Override(p+"max-retries", retries(&m.MaxRetries), "monitor-max-retries",
			"How many probes must succeed before a member is up."),
		setting.Override(p+"max-retries-down", retries(&m.MaxRetriesDown), "monitor-max-retries-down",
			"How many probes must fail before a member is down."),
	}
}

func (s *Settings) controlTable() setting.Table {
	return setting.Table{
		setting.New(LoadBalancerID, id(&s.LoadBalancerID), "",
			"The controller writes this. Set it yourself to share a load balancer, or to use one made by hand."),
		setting.New(Group, group(&s.Group, s.namespace).OrUnset(), "",
			"Services with the same value share one load balancer and address."),
		setting.New(ShareWith, namespaces(&s.ShareWith), "",
			"On the owner, or on any Service in a group's own namespace: the other namespaces whose Services may "+
				"join. `*` admits all. Removing a namespace does not remove a Service that has already joined."),
		setting.New(Address, writtenBack(), "", "The floating IP, or the VIP if there is none."),
		setting.New(State, writtenBack(), "",
			"What the controller last published. It uses this to tell your edits from its own."),
		setting.New(moorlinePrefix+"tags", userTags(&s.Tags), "",
			"Tags for the Service's listeners, and for the load balancer if the Service owns it."),
		setting.New(Pause, setting.Safeguard(&s.Paused), "false",
			"Change nothing in the cloud for this Service. An empty or invalid value counts as true."),
		setting.New(Adopt, setting.Bool(&s.Adopt), "false",
			"Take over a load balancer that was made for a Service of this name: before a restore from backup, "+
				"under another cluster name, or with none of this cluster's Nodes as a member. If other servers are "+
				"its members, it also needs the tag `moorline.io:share-with=NAMESPACE`."),
		setting.New(ApplyHeldSettings, setting.Bool(&s.ApplyHeldSettings), "false",
			"Apply the settings that cloud-provider-openstack ignored. After adoption they wait for this, "+
				"unless they restrict access."),
		setting.New(ReplaceOnError, setting.Bool(&s.ReplaceOnError), "false",
			"If a working load balancer goes to ERROR, build a new one and move the floating IP to it."),
		setting.New(Retry, setting.Text("any text", new(string)), "",
			"Change the value to retry now, without waiting for the back-off. `kubectl openstack retry` does this."),
	}
}

// portTable binds the settings of one port. Their keys follow "moorline.io/port.<port>.".
func (s *Stream) portTable(cfg *config.Config) setting.Table {
	protocol := setting.OneOf(&s.Protocol, octavia.TCP, octavia.HTTP, octavia.HTTPS, octavia.TerminatedHTTPS)
	return setting.Table{
		setting.New("protocol", protocol, "",
			"The listener's protocol. Service-wide certificates and headers are left out if it cannot carry them."),
		setting.New(tlsSecret, secrets(&s.Secrets, cfg), "",
			"Terminate TLS with these Secrets. An empty value turns TLS termination off."),
		setting.New("tls-container-ref", certificate(&s.Certificate, cfg), "",
			"Terminate TLS with this certificate. An empty value turns TLS termination off."),
		setting.New("sni-container-refs", certificates(&s.SNICertificates, cfg), "",
			"More certificates, chosen by the host name that the client asks for (SNI)."),
		setting.New("proxy-protocol", proxy(&s.Proxy), "", "Send the PROXY protocol header."),
		setting.New("insert-headers", headers(&s.Headers), "",
			"Use an HTTP listener, and add these headers. An empty value adds none."),
	}
}
