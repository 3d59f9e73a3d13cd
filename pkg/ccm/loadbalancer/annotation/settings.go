// Package annotation reads a Service's annotations through one typed table, which also
// generates the reference page. It does no I/O.
package annotation

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	openstackPrefix = "loadbalancer.openstack.org/"
	moorlinePrefix  = "moorline.io/"
	portPrefix      = moorlinePrefix + "port."
)

// The annotations that other packages name.
const (
	Internal          = "service.beta.kubernetes.io/openstack-internal-load-balancer"
	SourceRanges      = "service.beta.kubernetes.io/load-balancer-source-ranges"
	LoadBalancerID    = openstackPrefix + "load-balancer-id"
	Address           = openstackPrefix + "load-balancer-address"
	XForwardedFor     = openstackPrefix + "x-forwarded-for"
	ProxyProtocol     = openstackPrefix + "proxy-protocol"
	State             = moorlinePrefix + "state"
	Pause             = moorlinePrefix + "paused"
	Adopt             = moorlinePrefix + "adopt"
	ApplyHeldSettings = moorlinePrefix + "apply-held-settings"
	ReplaceOnError    = moorlinePrefix + "replace-on-error"
	FloatingIP        = moorlinePrefix + "floating-ip"
	Retry             = moorlinePrefix + "retry"
	ShareWith         = moorlinePrefix + "share-with"
	DrainTimeout      = moorlinePrefix + "drain-timeout"
	Group             = moorlinePrefix + "load-balancer-group"
	AllowReplacement  = moorlinePrefix + "allow-replacement"
	Provider          = moorlinePrefix + "provider"
	TLSSecret         = moorlinePrefix + tlsSecret
	Members           = moorlinePrefix + "members"
	KeepFloatingIP    = openstackPrefix + "keep-floatingip"
)

const (
	tlsSecret          = "tls-secret"
	defaultCertificate = openstackPrefix + "default-tls-container-ref"
	class              = openstackPrefix + "class"
	nodeSelector       = openstackPrefix + "node-selector"
	floatingNetworkID  = openstackPrefix + "floating-network-id"
	floatingSubnetID   = openstackPrefix + "floating-subnet-id"
	floatingSubnet     = openstackPrefix + "floating-subnet"
	floatingSubnetTags = openstackPrefix + "floating-subnet-tags"
)

// Settings are a Service's annotations, with defaults from the configuration.
type Settings struct {
	// RestrictionError is set if internal or the source ranges are invalid or misspelled. Nobody knows then who
	// may connect, so Internal and SourceRanges may admit too many. If it is nil they are exact, whatever else
	// is invalid.
	RestrictionError error

	LoadBalancerID string
	Internal       bool
	// SourceRanges come from the spec, else from the annotation. None means everyone.
	SourceRanges []netip.Prefix
	// LoadBalancerIP is the spec's field, FloatingIP the annotation.
	LoadBalancerIP, FloatingIP netip.Addr
	KeepFloatingIP             bool
	Hostname                   string
	Tags                       []string
	// ShareWith lists the other namespaces that may join. It is empty if the annotation is invalid.
	ShareWith []string
	// Group is zero for a Service that is in none.
	Group GroupName

	// Annotated is the placement from the annotations alone. Class is that of the chosen class.
	Annotated, Class config.LoadBalancerClass
	PortID           string
	Provider         string
	FlavorID, Zone   string
	Members          MemberKind
	NodeSelector     Selector
	Method           string
	DrainTimeout     time.Duration

	ConnectionLimit      int
	TimeoutClientData    int
	TimeoutMemberConnect int
	TimeoutMemberData    int
	TimeoutTCPInspect    int

	Monitor Monitor

	Paused, Adopt, ApplyHeldSettings, ReplaceOnError, AllowReplacement bool

	// Streams holds the settings of each TCP port, by number.
	Streams map[int32]Stream

	// everyPort is what the Service-wide annotations say.
	everyPort     Stream
	forwardedFor  bool
	className     string
	namespace     string
	given, failed map[string]bool
}

// MemberKind is what a load balancer sends connections to.
type MemberKind string

// The kinds of member.
const (
	Nodes MemberKind = "nodes"
	Pods  MemberKind = "pods"
)

// Monitor is the health monitor's settings. Times are in seconds.
type Monitor struct {
	Enabled bool
	// Refused is set when the Service itself turns monitors off.
	Refused                                    bool
	Delay, Timeout, MaxRetries, MaxRetriesDown int
}

// Stream says how a TCP port's traffic is treated.
type Stream struct {
	Protocol        octavia.Protocol
	Certificate     string
	SNICertificates []string
	// Secrets are used in place of Certificate. The first is the default, and the rest are for SNI.
	Secrets []string
	// Proxy is octavia.Proxy, octavia.ProxyV2 or empty.
	Proxy   octavia.Protocol
	Headers []string
}

// Altered reports whether members receive something other than what the client sent.
func (s Stream) Altered() bool {
	return s.Proxy != "" || s.Protocol == octavia.HTTP || s.Protocol == octavia.TerminatedHTTPS
}

// Asks reports whether the Service has the loadbalancer.openstack.org annotation of that name.
func (s Settings) Asks(name string) bool { return s.given[openstackPrefix+name] }

// Secrets returns the sorted names of the Secrets that the ports use.
func (s Settings) Secrets() []string {
	var names []string
	for _, stream := range s.Streams {
		names = append(names, stream.Secrets...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// IsMoorlines reports whether cloud-provider-openstack does not know the annotation.
func IsMoorlines(key string) bool { return strings.HasPrefix(key, moorlinePrefix) }

// Failed reports whether the annotation's value is invalid.
func (s Settings) Failed(key string) bool { return s.failed[key] }

// Has reports whether the Service has the annotation.
func (s Settings) Has(key string) bool { return s.given[key] }

// SharesWith reports whether share-with admits the Services of another namespace.
func (s Settings) SharesWith(namespace string) bool {
	return slices.Contains(s.ShareWith, namespace) || slices.Contains(s.ShareWith, everyNamespace)
}

// UnreadableNumbers returns the invalid annotations that hold a number or a switch.
// cloud-provider-openstack silently ignores those.
func (s Settings) UnreadableNumbers() []string {
	var keys []string
	for key, failed := range s.failed {
		name, ours := strings.CutPrefix(key, openstackPrefix)
		if failed && ours && (name == "connection-limit" || strings.HasPrefix(name, "timeout-") ||
			strings.Contains(name, "health-monitor")) {
			keys = append(keys, key)
		}
	}
	return keys
}

// FloatingPlacementIsKnown reports whether every setting that chooses the floating network and subnet is valid.
func (s Settings) FloatingPlacementIsKnown() bool {
	return !s.failed[class] && !s.failed[floatingNetworkID] && !s.failed[floatingSubnetID] &&
		!s.failed[floatingSubnet] && !s.failed[floatingSubnetTags]
}

// MembersAreKnown reports whether every setting that decides the members, and who may reach
// them, could be read.
func (s Settings) MembersAreKnown() bool {
	for _, name := range []string{
		"load-balancer-id", "class", "subnet-id", "member-subnet-id", "node-selector", "enable-health-monitor",
	} {
		if s.failed[openstackPrefix+name] {
			return false
		}
	}
	return !s.failed[SourceRanges] && !s.failed[portsField] && !s.failed[Members]
}
