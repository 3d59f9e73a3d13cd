package model

import (
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// Observed is what the cloud has for a Request. In its maps a missing key means "not read", and
// a zero value means "absent".
type Observed struct {
	Version openstack.Version
	// VersionAssumed is set where the cloud hides its version, and so may have more features.
	VersionAssumed bool
	// Services are keyed by UID.
	Services map[string]*Found
	// FloatingIPs are those bound to the load balancers and, if any is in question, all of the project's.
	FloatingIPs []neutron.FloatingIP
	Nodes       []Node
	Groups      Groups
	// Departed are the members' addresses that are known to be no Node's and no server's.
	Departed sets.Set[netip.Addr]

	Subnets  map[string]neutron.Subnet
	Networks map[string]Network
	// Gateways are the external networks that visible routers join a network to.
	Gateways map[string][]string
	// VIPPorts says whether the ports that port-id names exist.
	VIPPorts  map[string]bool
	External  Listing[Network]
	Flavors   Listing[octavia.Offer]
	Zones     Listing[octavia.Offer]
	Providers Listing[string]
	// FloatingQuotaFull is set when the project is known to have no floating IP left.
	FloatingQuotaFull bool
	// Certificates holds, for each reference that no listener has yet, why it cannot be read.
	Certificates map[string]error
}

// Listing is a list that is read only when it is needed, and that a reconcile can do without.
type Listing[T any] struct {
	Items []T
	Read  bool
	Err   error
}

// Found is what the cloud has for one Service.
type Found struct {
	// Err is set if the load balancers of this Service alone could not be read.
	Err error
	// Balancers are those that it has marked, names, or was published with under their name, those of its
	// group, and their replacements.
	Balancers []*Balancer
	// Named is load-balancer-id, or the load balancer that its owner has rebuilt that one as.
	Named        string
	NamedMissing bool
	// ByName is set when Balancers were found by their name alone.
	ByName bool
	// Unanswered is when lists will show what a create without an answer has made. Inherited is the
	// same for the previous process. Both are zero when the lists can be trusted.
	Unanswered, Inherited time.Time
	// NodeGroups are the operator's security groups that may hold its rules.
	NodeGroups []string
	// Uploads are the certificates that were uploaded for it, oldest first.
	Uploads Listing[barbican.Secret]
}

// Balancer is a load balancer with its children.
type Balancer struct {
	octavia.LoadBalancer
	// Age is the time since its last change.
	Age time.Duration
	// Listeners and Pools are not read while it is pending, nor by a resync.
	Listeners []octavia.Listener
	Pools     []*Pool
	// Inconsistent is set when they are missing because two reads disagreed.
	Inconsistent bool
	// Verified is set when any later write by anybody will move UpdatedAt.
	Verified bool
	// Abandoned is set when no member is a server outside this cluster. It is read only for a
	// Service that asks to adopt the load balancer.
	Abandoned bool
}

// Busy reports whether the load balancer cannot be planned for now.
func (b *Balancer) Busy() bool { return b.Status.Pending() || b.Inconsistent }

// Pool is a pool with its children.
type Pool struct {
	octavia.Pool
	// Read is unset for somebody else's pool, and for one that takes no write until it is activated.
	Read    bool
	Members []octavia.Member
	Monitor *octavia.Monitor
}

// Network is a network with the subnets that the project can see.
type Network struct {
	neutron.Network
	Subnets []neutron.Subnet
}

// Node is a Node with its server's ports.
type Node struct {
	Name               string
	Labels             map[string]string
	Excluded, NotReady bool
	// Addresses are those in its status, the internal ones first.
	Addresses []netip.Addr
	FixedIPs  []FixedIP
	// Unidentified is set if its ports may be missing only because Nova could not be asked, or a list lags.
	Unidentified bool
}

// Has reports whether the address is in the Node's status or on one of its ports.
func (n Node) Has(address netip.Addr) bool {
	return slices.Contains(n.Addresses, address) ||
		slices.ContainsFunc(n.FixedIPs, func(fixed FixedIP) bool { return fixed.Address == address })
}

// FixedIP is an address of a Node's port.
type FixedIP struct {
	Address          netip.Addr
	SubnetID, PortID string
	// Secured is set when security groups apply to the port.
	Secured bool
}

// Groups are the security groups that concern the Services.
type Groups struct {
	// Own holds the Services' groups by name, oldest first.
	Own map[string][]neutron.SecurityGroup
	// Holders are the sorted IDs of the ports that have a Service's group or the node group.
	Holders map[string][]string
	// Ports are those whose other groups or addresses matter.
	Ports map[string]neutron.Port
	// Others are the node groups, present and former, and the visible groups of Ports.
	Others map[string]neutron.SecurityGroup
}

// Holds reports whether the port is among the group's Holders.
func (g Groups) Holds(portID, groupID string) bool {
	_, found := slices.BinarySearch(g.Holders[groupID], portID)
	return found
}
