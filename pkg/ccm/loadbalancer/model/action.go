package model

import (
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/certificate"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// Action is the request that a step sends. An ID in it is empty if an earlier step has yet to
// create the resource. The step is then planned again before it is applied.
type Action interface{ Resource() Resource }

// Resource is what an action writes to.
type Resource struct {
	Kind ResourceKind
	// PoolID is set for a write to members.
	PoolID string
}

// ResourceKind is a kind of OpenStack resource.
type ResourceKind int

// The kinds of resource.
const (
	LoadBalancers ResourceKind = iota
	Listeners
	Pools
	Members
	Monitors
	FloatingIPs
	SecurityGroups
	Ports
	Secrets
)

// OnOctavia reports whether a write to the resource makes its load balancer busy.
func (r Resource) OnOctavia() bool { return r.Kind <= Monitors }

// The actions on load balancers. Octavia has no revision check, so a write that depends on who uses
// a load balancer holds only while its tags are still those Seen.
type (
	CreateLoadBalancerAction struct{ Spec octavia.NewLoadBalancer }
	UpdateLoadBalancerAction struct {
		Seen   []string
		Change octavia.LoadBalancerUpdate
	}
	DeleteLoadBalancerAction struct {
		Seen    []string
		Cascade bool
	}
)

func (CreateLoadBalancerAction) Resource() Resource { return Resource{Kind: LoadBalancers} }
func (UpdateLoadBalancerAction) Resource() Resource { return Resource{Kind: LoadBalancers} }
func (DeleteLoadBalancerAction) Resource() Resource { return Resource{Kind: LoadBalancers} }

// The actions on listeners.
type (
	CreateListenerAction struct{ Spec octavia.NewListener }
	UpdateListenerAction struct {
		ID     string
		Change octavia.ListenerSettings
	}
	EnableListenerAction struct {
		ID      string
		Enabled bool
		Tags    []string
	}
	DeleteListenerAction struct{ ID string }
)

func (CreateListenerAction) Resource() Resource { return Resource{Kind: Listeners} }
func (UpdateListenerAction) Resource() Resource { return Resource{Kind: Listeners} }
func (EnableListenerAction) Resource() Resource { return Resource{Kind: Listeners} }
func (DeleteListenerAction) Resource() Resource { return Resource{Kind: Listeners} }

// The actions on pools. A delete takes the members and the monitor too.
type (
	CreatePoolAction struct{ Spec octavia.NewPool }
	UpdatePoolAction struct {
		ID     string
		Change octavia.PoolUpdate
	}
	DeletePoolAction struct{ ID string }
)

func (CreatePoolAction) Resource() Resource { return Resource{Kind: Pools} }
func (UpdatePoolAction) Resource() Resource { return Resource{Kind: Pools} }
func (DeletePoolAction) Resource() Resource { return Resource{Kind: Pools} }

// The actions on members.
type (
	SetMembersAction struct {
		PoolID  string
		Members []octavia.MemberSpec
	}
	CreateMemberAction struct {
		PoolID string
		Spec   octavia.MemberSpec
	}
	UpdateMemberAction struct {
		PoolID string
		Member octavia.Member
	}
	DeleteMemberAction struct{ PoolID, ID string }
)

func (a SetMembersAction) Resource() Resource   { return Resource{Members, a.PoolID} }
func (a CreateMemberAction) Resource() Resource { return Resource{Members, a.PoolID} }
func (a UpdateMemberAction) Resource() Resource { return Resource{Members, a.PoolID} }
func (a DeleteMemberAction) Resource() Resource { return Resource{Members, a.PoolID} }

// The actions on health monitors.
type (
	CreateMonitorAction struct{ Spec octavia.NewMonitor }
	UpdateMonitorAction struct {
		ID     string
		Change octavia.MonitorSettings
	}
	DeleteMonitorAction struct{ ID string }
)

func (CreateMonitorAction) Resource() Resource { return Resource{Kind: Monitors} }
func (UpdateMonitorAction) Resource() Resource { return Resource{Kind: Monitors} }
func (DeleteMonitorAction) Resource() Resource { return Resource{Kind: Monitors} }

// The actions on floating IPs.
type (
	// CreateFloatingIPAction takes the first of the subnets that has room, or leaves the choice to Neutron.
	CreateFloatingIPAction struct {
		Spec      neutron.NewFloatingIP
		SubnetIDs []string
	}
	UpdateFloatingIPAction struct {
		IP     neutron.FloatingIP
		Change neutron.FloatingIPChange
	}
	DeleteFloatingIPAction struct{ IP neutron.FloatingIP }
)

func (CreateFloatingIPAction) Resource() Resource { return Resource{Kind: FloatingIPs} }
func (UpdateFloatingIPAction) Resource() Resource { return Resource{Kind: FloatingIPs} }
func (DeleteFloatingIPAction) Resource() Resource { return Resource{Kind: FloatingIPs} }

// The actions on certificates in Barbican.
type (
	CreateSecretAction struct {
		Name        string
		Certificate *certificate.Certificate
	}
	DeleteSecretAction struct{ ID string }
)

func (CreateSecretAction) Resource() Resource { return Resource{Kind: Secrets} }
func (DeleteSecretAction) Resource() Resource { return Resource{Kind: Secrets} }

// GroupRef is the security group that an action is about.
type GroupRef struct{ GroupID, GroupName string }

// Resource implements Action.
func (GroupRef) Resource() Resource { return Resource{Kind: SecurityGroups} }

// Group returns the reference itself, for the actions that embed it.
func (r GroupRef) Group() GroupRef { return r }

// The actions on security groups.
type (
	CreateGroupAction struct {
		GroupRef
		Description string
		Stateless   bool
	}
	DescribeGroupAction struct {
		GroupRef
		Description string
	}
	TagGroupAction struct {
		GroupRef
		Tags []string
	}
	DeleteGroupAction struct{ GroupRef }
	CreateRulesAction struct {
		GroupRef
		Rules []neutron.Rule
	}
	DeleteRuleAction struct {
		GroupRef
		ID string
	}
	// UpdatePortsAction puts the group on ports, or takes it off.
	UpdatePortsAction struct {
		GroupRef
		PortIDs []string
		Attach  bool
	}
)

// Resource implements Action.
func (UpdatePortsAction) Resource() Resource { return Resource{Kind: Ports} }
