package model

import (
	"fmt"
	"net/netip"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// Desired is what a Service should have.
type Desired struct {
	Identity
	Published Published

	// Placement is where a new load balancer goes. Fallback, if set, asks for less, and is
	// tried when the cloud refuses that.
	Placement Placement
	Fallback  *Placement
	Listeners []Listener
	Floating  Floating
	UserTags  []string
	// Held are the settings held since adoption, as they are recorded.
	Held []string

	// Frozen lets only members change, because some setting cannot be honoured.
	Frozen bool
	// Sealed opens nothing new, because the Service's restrictions cannot be enforced.
	Sealed bool
	// Replace asks for a new load balancer beside the one that serves.
	Replace bool
	// MonitorsBlockListeners is the provider's feature of that name.
	MonitorsBlockListeners bool

	Policy
}

// Policy is how the operator wants the cloud to be treated.
type Policy struct {
	// Stepwise builds an empty load balancer first. Serial also writes members one by one.
	Stepwise, Serial bool
	Cascade          bool
	Adopt            bool
	MaxUsers         int
	SameNamespace    bool
	// IsLive reports whether a Service of this cluster exists and is not being deleted.
	IsLive func(uid string) bool
}

// Placement is fixed when a load balancer is created.
type Placement struct {
	Provider, FlavorID, Zone    string
	PortID, NetworkID, SubnetID string
	SecondSubnetID              string
	Address                     netip.Addr
}

// Floating is the Service's wish for a public address.
type Floating struct {
	Internal bool
	Keep     bool
	// Address is invalid when any will do.
	Address netip.Addr
	// NetworkID and SubnetIDs, to be tried in order, are resolved only when one must be allocated.
	NetworkID string
	SubnetIDs []string
}

// Slot is what two listeners of one load balancer cannot have in common.
type Slot struct {
	Transport octavia.Protocol
	Port      int
}

// SlotOf gives the slot that a listener takes.
func SlotOf(listener octavia.Listener) Slot {
	return Slot{Transport: listener.Protocol.Transport(), Port: listener.Port}
}

func (s Slot) String() string { return fmt.Sprintf("%s:%d", s.Transport, s.Port) }

// Listener is one port of the Service.
type Listener struct {
	Slot Slot
	// Index is the port's place in the Service, which appears in names.
	Index    int
	Protocol octavia.Protocol
	// Settings leaves nil what is not ours to set. Headers and SNI certificates are only those
	// that the Service asks for.
	Settings octavia.ListenerSettings
	// Frozen lets only members change, because the cloud refused the port's new protocol.
	Frozen bool

	PoolProtocol octavia.Protocol
	Algorithm    string
	Sticky       bool
	Monitor      *octavia.NewMonitor
	Members      []octavia.MemberSpec
	// MembersUnknown leaves the members as they are.
	MembersUnknown bool
	// MemberSubnetID is set when existing members must move to that subnet too.
	MemberSubnetID string
}

// OVN is the provider that only rewrites packets.
const OVN = "ovn"

// Features are what one provider can do on one cloud.
type Features struct {
	Provider string
	// Proxies is unset for OVN, which only rewrites packets.
	Proxies                                      bool
	Tags, Flavors, Zones, Ranges                 bool
	UDPHealthPort, ProxyV2, SCTP, AdditionalVIPs bool
	// Affinity is unset where the provider may accept session persistence and ignore it, as Zed's OVN does.
	Affinity bool
	// MonitorsBlockListeners is set where a listener that is added beside any monitor of its
	// transport is never finished, as in Zed's OVN provider.
	MonitorsBlockListeners bool
}

// FeaturesOf goes by the release in which Octavia's API gained each feature.
func FeaturesOf(provider string, version openstack.Version) Features {
	since := func(minor int) bool { return version.AtLeast(openstack.Version{Major: 2, Minor: minor}) }
	proxies := provider != OVN
	return Features{
		Provider: provider, Proxies: proxies,
		Tags:           since(5),
		Flavors:        proxies && since(6),
		Ranges:         proxies && since(12),
		Zones:          proxies && since(14),
		UDPHealthPort:  proxies && since(16),
		ProxyV2:        proxies && since(22),
		SCTP:           since(23),
		AdditionalVIPs: since(26),
		Affinity:       proxies || since(27),

		MonitorsBlockListeners: !proxies && !since(27),
	}
}
