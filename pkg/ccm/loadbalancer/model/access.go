package model

import (
	"context"
	"net/netip"

	"github.com/moorline/moorline/pkg/ownership"
)

// Backend is a node as a load balancer reaches it.
type Backend struct {
	Node    string
	Address netip.Addr
	// SubnetID is the member subnet, and Subnet its range, from which a proxying load
	// balancer connects. Both are zero when the subnet is unknown.
	SubnetID string
	Subnet   netip.Prefix
	// ServerID and PortID say where the address is. They are empty for a node whose server
	// or port was not found.
	ServerID string
	PortID   string
}

// AccessPort is one port of a Service.
type AccessPort struct {
	// Protocol is "tcp", "udp" or "sctp".
	Protocol string
	Port     int
	// NodePort is zero when the Service allocates none.
	NodePort int
}

// Access is the traffic that security groups must let through for one Service.
type Access struct {
	Owner ownership.Owner
	// FormerUID is the Service's UID before a restore from backup, while it is being adopted.
	FormerUID string
	// Gone is set when the Service is being deleted. Only Owner and FormerUID are then filled.
	Gone bool

	Ports               []AccessPort
	HealthCheckNodePort int
	// Backends are all selected nodes, with or without ready endpoints. The slice is shared
	// between Services and must not be changed. When it is empty the input is doubtful, and
	// what exists should stay.
	Backends []Backend
	// SourceRanges are the clients that may connect, never empty: an unrestricted Service
	// has the whole address space of each family served.
	SourceRanges []netip.Prefix
	// Restricted says that SourceRanges keep somebody out.
	Restricted bool
	// KeepsClientAddress is set for providers such as OVN, whose packets reach the nodes
	// from the client's address and not from the member subnet.
	KeepsClientAddress bool
	// VIPPortID is empty until the load balancer exists, and when it is not the Service's own.
	VIPPortID string
}

// FirewallPlan is the difference between an Access and the security groups.
type FirewallPlan struct {
	// Open steps run, in order, before any listener or member is added.
	Open []Step
	// Narrow steps follow at once. They remove our rules that admit more than SourceRanges, which a
	// restored listener or member would otherwise put to use.
	Narrow []Step
	// Close steps run, in order, once the load balancer is as it should be, and before a
	// floating IP is bound. For a Service that is Gone they run after its load balancer went.
	Close   []Step
	Notices []Notice
	// EnforcesRanges says that, after the steps, the nodes' groups admit only SourceRanges.
	// If neither they nor the listeners can, a restricted Service is not exposed.
	EnforcesRanges bool
}

// Firewall manages security groups. It is called for many Services at once.
type Firewall interface {
	// Plan reads afresh and writes nothing. Its steps are applied in one go, so a later one
	// may rely on what an earlier one created.
	Plan(ctx context.Context, access Access) (FirewallPlan, error)
	// Apply carries out one step of a plan.
	Apply(ctx context.Context, step Step) error
	// Survey plans for many Services from a few shared lists, and answers in their order.
	// The steps only show that there is drift: they are never applied.
	Survey(ctx context.Context, all []Access) ([]FirewallPlan, error)
}
