package config

import (
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/setting"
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
	// NodeSecurityGroup is set if and only if ManageNodeSecurityGroup is true.
	NodeSecurityGroup       string
	ManageNodeSecurityGroup bool

	NodeSelector     string
	DrainTimeout     time.Duration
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

func (c *LoadBalancerClass) settings() setting.Table {
	return setting.Table{
		setting.New("subnet-id", id(&c.SubnetID), "",
			"The subnet of the load balancer's private address (VIP). By default, the Nodes' subnet."),
		setting.New("network-id", id(&c.NetworkID), "", "The network of the VIP."),
		setting.New("member-subnet-id", id(&c.MemberSubnetID), "",
			"The subnet on which the load balancer reaches the Nodes."),
		setting.New("floating-network-id", id(&c.FloatingNetworkID), "",
			"The external network to take floating IPs from. By default it is detected."),
		setting.New("floating-subnet-id", id(&c.FloatingSubnetID), "", "The subnet to take floating IPs from."),
		setting.New("floating-subnet", text(&c.FloatingSubnet), "",
			"Choose that subnet by name, with a [pattern](annotations.md#address)."),
		setting.New("floating-subnet-tags", text(&c.FloatingSubnetTags), "",
			"Choose that subnet by its [tags](annotations.md#address)."),
	}
}

func (l *LoadBalancer) settings() setting.Table {
	return slices.Concat(l.providerSettings(), l.LoadBalancerClass.settings(), l.accessSettings(), l.trafficSettings())
}

func (l *LoadBalancer) providerSettings() setting.Table {
	return setting.Table{
		setting.New("enabled", setting.Bool(&l.Enabled), "true", "Handle Services of type LoadBalancer."),
		setting.New("lb-version", setting.OneOf(new(string), "v2").OrUnset(), "",
			"The version of Octavia's API. Has no effect."),
		setting.New("lb-provider", name(&l.Provider), "amphora",
			"The Octavia provider. An empty value uses the cloud's default."),
		setting.New("flavor-id", id(&l.FlavorID), "", "The Octavia flavor."),
		setting.New("availability-zone", name(&l.AvailabilityZone), "", "The Octavia availability zone."),
		setting.New("cascade-delete", setting.Bool(&l.CascadeDelete), "true",
			"Delete a load balancer with its listeners and pools in one request."),
		setting.New("provider-requires-serial-api-calls", setting.Bool(&l.ProviderRequiresSerialAPICalls), "false",
			"Create listeners, pools and members one at a time."),
	}
}

func (l *LoadBalancer) accessSettings() setting.Table {
	return setting.Table{
		setting.New("internal-lb", setting.Bool(&l.Internal), "false",
			"Make every Service internal. An annotation cannot override this."),
		setting.New("manage-security-groups", setting.Bool(&l.ManageSecurityGroups), "false",
			"Open each Service's node ports with its own security group, which is added to the Nodes' ports."),
		setting.New("manage-node-security-group", setting.Bool(&l.ManageNodeSecurityGroup), "false",
			"Open node ports with rules in `node-security-group` instead. No Node's port is changed."),
		setting.New("node-security-group", id(&l.NodeSecurityGroup), "",
			"A security group that the Nodes already have. Needs `manage-node-security-group`."),
		setting.New("max-shared-lb", setting.Int(&l.MaxSharedLB, setting.NoMin, setting.NoMax), "2",
			"How many Services may use one load balancer, its owner included."),
		setting.New("shared-lb-same-namespace", setting.Bool(&l.SharedLBSameNamespace), "false",
			"Never let Services of different namespaces share a load balancer, even with the owner's consent."),
	}
}

func (l *LoadBalancer) trafficSettings() setting.Table {
	return setting.Table{
		setting.New("lb-method", Method(&l.Method), "ROUND_ROBIN", "How connections are spread over the members."),
		setting.New("node-selector", text(&l.NodeSelector), "",
			"Only Nodes with all these labels become members. Write `key=value,other-key`."),
		setting.New("drain-timeout", DrainTimeout(&l.DrainTimeout), "30s",
			"How long a member that is to go keeps its open connections."),
		setting.New("create-monitor", setting.Bool(&l.CreateMonitor), "false", "Give each pool a health monitor."),
		setting.New("monitor-delay", setting.Duration(&l.MonitorDelay), "5s",
			"The time between probes, rounded down to seconds."),
		setting.New("monitor-timeout", setting.Duration(&l.MonitorTimeout), "3s",
			"How long one probe may take, rounded down to seconds."),
		setting.New("monitor-max-retries", setting.Int(&l.MonitorMaxRetries, 0, setting.NoMax), "1",
			"How many probes must succeed before a member is up."),
		setting.New("monitor-max-retries-down", setting.Int(&l.MonitorMaxRetriesDown, 0, setting.NoMax), "3",
			"How many probes must fail before a member is down."),
		setting.New("enable-ingress-hostname", setting.Bool(&l.EnableIngressHostname), "false",
			"Publish a host name instead of the address for Services that use the PROXY protocol."),
		setting.New("ingress-hostname-suffix", text(&l.IngressHostnameSuffix), "nip.io",
			"That host name is the address, a dot and this suffix."),
		setting.New("default-tls-container-ref", text(&l.DefaultTLSContainerRef), "",
			"Terminate TLS for every Service with this certificate."),
		setting.New("container-store", text(&l.ContainerStore), "barbican",
			"`barbican` checks that a certificate exists before using it. `external` does not."),
	}
}

func (l *LoadBalancer) check(r sectionReport) {
	if !slices.Contains([]string{"", "amphora", "amphorav2", "octavia", "ovn", "f5"}, l.Provider) {
		r.warn("lb-provider", "%s is passed to Octavia as it is; the known providers are amphora, amphorav2, "+
			"octavia, ovn and f5", setting.Quote(l.Provider))
	}
	if l.ContainerStore != "barbican" && l.ContainerStore != "external" {
		r.warn("container-store", "%s is taken as external; write barbican or external",
			setting.Quote(l.ContainerStore))
	}
	switch {
	case l.ManageNodeSecurityGroup && l.NodeSecurityGroup == "":
		r.fail("manage-node-security-group", "needs node-security-group, the ID of a group that the Nodes have")
	case !l.ManageNodeSecurityGroup && l.NodeSecurityGroup != "":
		r.warn("node-security-group", "has no effect: remove it, or set manage-node-security-group=true")
		l.NodeSecurityGroup = ""
	}
}

// DrainTimeout reads a time of at most an hour.
func DrainTimeout(field *time.Duration) setting.Value {
	return setting.Parsed("seconds, or a duration of up to 1h", field, func(text string) (time.Duration, bool) {
		var timeout time.Duration
		err := setting.Duration(&timeout).Set(text)
		return timeout, err == nil && timeout <= time.Hour
	})
}
