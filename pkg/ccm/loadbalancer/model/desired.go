package model

import (
	"fmt"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/certificate"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// Scope is how much of a Service can be acted on. Restrictions take effect in every scope.
type Scope int

const (
	// Everything is for a Service with no bad value.
	Everything Scope = iota
	// MembersOnly keeps the pools following the Nodes, so that a bad value does not become an outage.
	MembersOnly
	// RestrictionsOnly is for a Service whose members are in doubt too.
	RestrictionsOnly
)

// Desired is what one Service should have.
type Desired struct {
	// Service has the settings that count, without those held since adoption.
	Service
	Found *Found
	Scope Scope
	// Target is the load balancer that should serve it, or nil if one is to be created.
	Target *Use
	// Leftovers are others that it still uses: one being replaced or left, or a duplicate.
	Leftovers []*Use
	// Outgoing is the leftover that Target replaces behind the same floating IP, or nil. BuiltFor is a hash
	// of the settings that only a new load balancer can follow.
	Outgoing *Use
	BuiltFor string
	// LeadsGroup is set if the Service's own load balancer is its group's. AwaitsGroup is set if the group
	// has none yet, and says what has to happen first.
	LeadsGroup  bool
	AwaitsGroup string
	// Conflicts are the Service's settings that its shared load balancer does not follow.
	Conflicts []string
	// FloatingIPs are those that it marked, names or last published, and those on its load balancers.
	FloatingIPs []neutron.FloatingIP

	// Features and Exposure are those of Target, or of the load balancer to be created.
	Features Features
	Exposure Exposure
	// Placements say where a new load balancer goes. Each asks for less than the one before, and is
	// tried when the cloud refuses that.
	Placements []Placement
	Listeners  []Listener
	Floating   Floating
	// Uploads are the certificates of its Secrets.
	Uploads []Upload
	Access  Access
	// Held are the settings held since adoption, as they are recorded.
	Held []string
	// FollowsEndpoints is set when only Nodes with ready endpoints are members.
	FollowsEndpoints bool
	// Departed members have no connection left to drain.
	Departed sets.Set[netip.Addr]

	Notices []Notice
	// Problems are what the cloud or the cluster lacks. Unlike Invalid, they may pass without an edit.
	Problems []error
}

// Uses returns the target, if any, and the leftovers.
func (d *Desired) Uses() []*Use {
	if d.Target == nil {
		return d.Leftovers
	}
	return append([]*Use{d.Target}, d.Leftovers...)
}

// Moving reports whether the Service's address is still on the load balancer that is being replaced.
func (d *Desired) Moving() bool {
	return d.Outgoing != nil && d.Outgoing.Floating != nil && (d.Target == nil || d.Target.Floating == nil)
}

// Upload is a certificate that Barbican is to hold.
type Upload struct {
	Secret      string
	Certificate *certificate.Certificate
	// ID is empty until it is uploaded.
	ID string
}

// Placement is fixed when a load balancer is created.
type Placement struct {
	// Variant tells the placements of one Service apart. The first has none.
	Variant                     string
	Provider, FlavorID, Zone    string
	PortID, NetworkID, SubnetID string
	SecondSubnetID              string
	Address                     netip.Addr
}

// Floating is the public address that a Service asks for.
type Floating struct {
	// Keep never releases it. Retain releases none while the Service exists.
	Keep, Retain bool
	// Address is invalid when any will do.
	Address netip.Addr
	// Misplaced are the IDs of the floating IPs that are known to be from another network or subnet
	// than the Service names. Unreachable ones cannot be bound, since no router leads to them.
	Misplaced, Unreachable sets.Set[string]
	// NetworkID and SubnetIDs, to be tried in order, say where a new one comes from. If NetworkID is
	// empty, then either Err says why or the load balancer's own address is published, as Skipped says.
	NetworkID string
	SubnetIDs []string
	Err       error
	Skipped   Notice
	// SubnetHash stands for the Service's own floating subnet settings.
	SubnetHash string
	// SourceHash stands for all its annotations that say where the address is from.
	SourceHash string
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

// Listener is one port of the Service, with its pool and monitor.
type Listener struct {
	Slot Slot
	// Index is the port's place in the Service, which appears in names.
	Index    int
	Protocol octavia.Protocol
	// Settings leaves nil what is not ours to set. Headers and SNI certificates are only those
	// that the Service asks for. Source ranges come from the Exposure.
	Settings octavia.ListenerSettings
	// Err is why one of its certificates cannot be read.
	Err error
	// AwaitsUpload is set while Settings has a placeholder for one of them.
	AwaitsUpload bool

	PoolProtocol octavia.Protocol
	Algorithm    string
	Sticky       bool
	Monitor      *octavia.NewMonitor

	// Backends are shared between listeners. KeepMembers is set when there are none to go by.
	Backends              []Backend
	KeepMembers           bool
	NodePort, MonitorPort int
	// MemberSubnetID is set when existing members must move to that subnet too.
	MemberSubnetID string
}

// Backend is a Node, or a pod on it, as a load balancer reaches it.
type Backend struct {
	Node    string
	Address netip.Addr
	// Pod is nil for the Node itself. Port is zero where the listener's node port applies.
	Pod  *Pod
	Port int
	// SubnetID is the member subnet, and Subnet its range, from which a proxying load
	// balancer connects. Both are zero when the subnet is unknown.
	SubnetID string
	Subnet   netip.Prefix
	// PortID is empty for a Node whose server or port was not found.
	PortID  string
	Secured bool
	// Down backends get no new connections. Unusable ones would be refused, so they are not added.
	Down, Unusable bool
	// Unguarded ones would let excluded clients in, so they are removed too.
	Unguarded bool
	// Unidentified is as for a Node.
	Unidentified bool
}

// AccessPort is one port of a Service.
type AccessPort struct {
	Protocol v1.Protocol
	Port     int
	// NodePort is the port that the members listen on, or zero.
	NodePort int
}

// Access is the traffic that security groups must let through for one Service.
type Access struct {
	Identity
	// FormerUID is the Service's UID before a restore from backup, while it is being adopted.
	FormerUID string
	// NodeGroups are the operator's groups that may hold the Service's rules.
	NodeGroups []string
	// Gone is set when the Service is being deleted. The rest is then empty.
	Gone bool

	Ports               []AccessPort
	HealthCheckNodePort int
	// Backends are all selected Nodes, with or without ready endpoints. With none, what exists stays.
	Backends []Backend
	// KeptMembers are the Nodes that stay in the pools while there are no Backends.
	KeptMembers []Backend
	Exposure    Exposure
	// KeepsClientAddress is set for providers such as OVN, whose packets reach the Nodes
	// from the client's address and not from the member subnet.
	// Proxied is set for the others. Both are set while the Service has a load balancer of each kind.
	KeepsClientAddress, Proxied bool
	// ToPods is set if the ports are target ports, which other Services may use too.
	ToPods bool
	// VIPPortID is empty until the load balancer exists, and when it is not the Service's own.
	VIPPortID string
	// OldVIPPortIDs are those of the load balancers that it is leaving.
	OldVIPPortIDs []string
}

// ReliesOnGroups reports whether the Nodes' security groups are all that keeps excluded clients out.
func (a Access) ReliesOnGroups() bool { return a.Exposure.Restricted && a.KeepsClientAddress }

// Notice is something the Service's owner should know. It becomes an Event.
type Notice struct {
	// Type is "Normal" or "Warning".
	Type    string
	Reason  string
	Message string
}

// Normal makes a notice that asks for nothing.
func Normal(reason, format string, args ...any) Notice {
	return Notice{Type: v1.EventTypeNormal, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Warning makes a notice about something that is not as the Service asks.
func Warning(reason, format string, args ...any) Notice {
	return Notice{Type: v1.EventTypeWarning, Reason: reason, Message: fmt.Sprintf(format, args...)}
}
