package config

import (
	"slices"
	"time"
)

// LoadBalancer is the [LoadBalancer] section.
type LoadBalancer struct {
	Enabled  bool
	Provider string
	Method   string

	// LoadBalancerClass is the placement of a Service that names no class.
	LoadBalancerClass
	Internal bool

	CreateMonitor         bool
	MonitorDelay          time.Duration
	MonitorTimeout        time.Duration
	MonitorMaxRetries     int
	MonitorMaxRetriesDown int

	ManageSecurityGroups bool
	// NodeSecurityGroup is empty unless ManageNodeSecurityGroup is true, and then never.
	NodeSecurityGroup       string
	ManageNodeSecurityGroup bool

	NodeSelector     string
	CascadeDelete    bool
	FlavorID         string
	AvailabilityZone string

	EnableIngressHostname bool
	IngressHostnameSuffix string

	DefaultTLSContainerRef string
	ContainerStore         string

	MaxSharedLB                    int
	SharedLBSameNamespace          bool
	ProviderRequiresSerialAPICalls bool
}

// LoadBalancerClass is a [LoadBalancerClass "name"] section: where a load balancer, its
// members and its floating IP go.
type LoadBalancerClass struct {
	SubnetID           string
	NetworkID          string
	MemberSubnetID     string
	FloatingNetworkID  string
	FloatingSubnetID   string
	FloatingSubnet     string
	FloatingSubnetTags string
}

func (c *LoadBalancerClass) settings() []setting {
	return []setting{
		{"subnet-id", text(&c.SubnetID), "", "Subnet of the load balancer's own address. By default, " +
			"that of the Nodes."},
		{"network-id", text(&c.NetworkID), "", "Network of the load balancer's own address."},
		{"member-subnet-id", text(&c.MemberSubnetID), "", "Subnet on which the load balancer reaches the Nodes."},
		{
			"floating-network-id", text(&c.FloatingNetworkID), "",
			"External network for floating IPs. Detected if unset.",
		},
		{"floating-subnet-id", text(&c.FloatingSubnetID), "", "Subnet of the external network for floating IPs."},
		{"floating-subnet", text(&c.FloatingSubnet), "", "Pattern for that subnet's name."},
		{"floating-subnet-tags", text(&c.FloatingSubnetTags), "", "Tags that choose that subnet."},
	}
}

func (l *LoadBalancer) settings() []setting {
	var version string
	return slices.Concat([]setting{
		{"enabled", boolean(&l.Enabled), "true", "Handle Services of type LoadBalancer."},
		{"lb-version", orEmpty(oneOf(&version, "v2")), "", "The load balancer API. There is only one."},
		{"lb-provider", text(&l.Provider), "amphora", "Octavia provider. Empty leaves the choice to the cloud."},
		{
			"lb-method", orEmpty(oneOf(&l.Method, "ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT")),
			"ROUND_ROBIN", "How connections are spread over members.",
		},
	}, l.LoadBalancerClass.settings(), []setting{
		{"internal-lb", boolean(&l.Internal), "false", "Make every Service internal. No annotation can undo it."},
		{"create-monitor", boolean(&l.CreateMonitor), "false", "Give each pool a health monitor."},
		{"monitor-delay", duration(&l.MonitorDelay), "5s", "Time between probes, in whole seconds."},
		{"monitor-timeout", duration(&l.MonitorTimeout), "3s", "Limit for one probe, in whole seconds."},
		{"monitor-max-retries", integer(&l.MonitorMaxRetries, 0, noMaximum), "1", "Good probes before a member is up."},
		{"monitor-max-retries-down", integer(&l.MonitorMaxRetriesDown, 0,
			noMaximum), "3", "Failed probes before a member is down."},
		{"manage-security-groups", boolean(&l.ManageSecurityGroups), "false", "Open each Service's node ports with " +
			"a security group of its own on the Nodes' ports."},
		{"manage-node-security-group", boolean(&l.ManageNodeSecurityGroup), "false", "Open node ports with rules in " +
			"`node-security-group` instead, and change no Node's port."},
		{"node-security-group", text(&l.NodeSecurityGroup), "", "ID of a group that the Nodes already have. " +
			"Acts only beside `manage-node-security-group`."},
		{"node-selector", text(&l.NodeSelector), "", "Labels that a Node needs to be a member: `key=value,other-key`."},
		{"cascade-delete", boolean(&l.CascadeDelete), "true", "Delete a load balancer and its parts in one request."},
		{"flavor-id", text(&l.FlavorID), "", "Octavia flavor."},
		{"availability-zone", text(&l.AvailabilityZone), "", "Octavia availability zone."},
		{"enable-ingress-hostname", boolean(&l.EnableIngressHostname), "false", "With the PROXY protocol, " +
			"publish a host name in place of the address."},
		{
			"ingress-hostname-suffix", text(&l.IngressHostnameSuffix), "nip.io",
			"What follows the address in that host name.",
		},
		{
			"default-tls-container-ref", text(&l.DefaultTLSContainerRef), "",
			"Certificate with which every Service terminates TLS.",
		},
		{"container-store", text(&l.ContainerStore), "barbican", "`barbican` checks that a certificate exists " +
			"before using it; `external` does not."},
		{"max-shared-lb", integer(&l.MaxSharedLB, noMinimum,
			noMaximum), "2", "Services on one load balancer, its owner included."},
		{"shared-lb-same-namespace", boolean(&l.SharedLBSameNamespace), "false", "Let a Service join only a load " +
			"balancer whose other Services are in its namespace."},
		{
			"provider-requires-serial-api-calls", boolean(&l.ProviderRequiresSerialAPICalls), "false",
			"Create a load balancer's parts and members one at a time.",
		},
		retired("use-octavia", "Octavia is always used"),
	})
}

func (l *LoadBalancer) check(r sectionReport) {
	if !slices.Contains([]string{"", "amphora", "amphorav2", "octavia", "ovn", "f5"}, l.Provider) {
		r.warn("lb-provider", "%q is passed to Octavia as it is; the known providers are amphora, amphorav2, "+
			"octavia, ovn and f5", l.Provider)
	}
	if l.ContainerStore != "barbican" && l.ContainerStore != "external" {
		r.warn("container-store", "%q is taken as external; write barbican or external", l.ContainerStore)
	}
	switch {
	case l.ManageNodeSecurityGroup && l.NodeSecurityGroup == "":
		r.fail("manage-node-security-group", "needs node-security-group, the ID of a group that the Nodes have")
	case !l.ManageNodeSecurityGroup && l.NodeSecurityGroup != "":
		r.warn("node-security-group", "has no effect: remove it, or set manage-node-security-group=true")
		l.NodeSecurityGroup = ""
	}
}
