package model

import (
	"fmt"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// Class says what clients notice when a step is applied.
type Class string

// The classes, from harmless to harmful.
const (
	// Seamless steps fail no request.
	Seamless Class = "seamless"
	// Resets steps drop open connections.
	Resets Class = "resets"
	// Gap steps cause a short outage or a new address.
	Gap Class = "gap"
)

// Op is what a step does.
type Op string

// The operations on Octavia.
const (
	CreateLoadBalancer Op = "CreateLoadBalancer"
	TagLoadBalancer    Op = "TagLoadBalancer"
	DeleteLoadBalancer Op = "DeleteLoadBalancer"
	// DeleteFailedBuild deletes a load balancer that went to ERROR before it served.
	DeleteFailedBuild Op = "DeleteFailedBuild"

	CreateListener Op = "CreateListener"
	// TryListener creates a disabled listener on a free port, to learn whether Octavia accepts it.
	TryListener     Op = "TryListener"
	RestoreListener Op = "RestoreListener"
	TagListener     Op = "TagListener"
	UpdateListener  Op = "UpdateListener"
	SwitchPool      Op = "SwitchPool"
	NarrowListener  Op = "NarrowListener"
	CloseListener   Op = "CloseListener"
	OpenListener    Op = "OpenListener"
	DeleteListener  Op = "DeleteListener"

	CreatePool   Op = "CreatePool"
	TagPool      Op = "TagPool"
	ActivatePool Op = "ActivatePool"
	SetMethod    Op = "SetMethod"
	SetAffinity  Op = "SetAffinity"
	EmptyPool    Op = "EmptyPool"
	DeletePool   Op = "DeletePool"

	SetMembers Op = "SetMembers"
	// PruneMembers is SetMembers without the additions, for when those are refused.
	PruneMembers Op = "PruneMembers"
	AddMember    Op = "AddMember"
	UpdateMember Op = "UpdateMember"
	RemoveMember Op = "RemoveMember"

	CreateMonitor Op = "CreateMonitor"
	UpdateMonitor Op = "UpdateMonitor"
	DeleteMonitor Op = "DeleteMonitor"
)

// The operations on Neutron.
const (
	AllocateFloatingIP Op = "AllocateFloatingIP"
	BindFloatingIP     Op = "BindFloatingIP"
	UnbindFloatingIP   Op = "UnbindFloatingIP"
	DescribeFloatingIP Op = "DescribeFloatingIP"
	ReleaseFloatingIP  Op = "ReleaseFloatingIP"

	CreateGroup   Op = "CreateGroup"
	DescribeGroup Op = "DescribeGroup"
	TagGroup      Op = "TagGroup"
	DeleteGroup   Op = "DeleteGroup"
	AddRules      Op = "AddRules"
	DeleteRule    Op = "DeleteRule"
	AttachGroup   Op = "AttachGroup"
	DetachGroup   Op = "DetachGroup"
)

// The operations on Barbican.
const (
	UploadCertificate Op = "UploadCertificate"
	DeleteCertificate Op = "DeleteCertificate"
)

// GivesID reports whether the steps after the operation need the ID of what it creates.
func (op Op) GivesID() bool {
	return op == AllocateFloatingIP || op == CreateGroup || op == UploadCertificate
}

// WritesMembers reports whether the operation changes a pool's members and nothing else.
func (op Op) WritesMembers() bool {
	return op == SetMembers || op == PruneMembers || op == AddMember || op == UpdateMember || op == RemoveMember
}

// Key identifies a step, in its plan and in later ones.
type Key struct {
	// Service is the UID of the Service that the step is for.
	Service string
	// LoadBalancer is the ID of the one that the step makes busy. It is empty for a step on Neutron,
	// and for a load balancer that does not exist yet.
	LoadBalancer string
	Op           Op
	// Target is a port such as "TCP:80", an address, or the ID or name of a resource.
	Target string
	// Detail tells apart the steps that differ in nothing else, such as writes to single members.
	Detail string
}

// Priority orders the steps that do not depend on each other.
type Priority int

// The priorities, the most urgent first.
const (
	// Restricts steps take access away.
	Restricts Priority = iota - 2
	// Restores steps end an outage.
	Restores
	Builds
	// Follows steps make the members follow the Nodes, which may never stop changing.
	Follows
)

// Step is one write to the cloud.
type Step struct {
	Key
	// After are the steps that must be done first. A key that is not in the plan counts as done.
	After    []Key
	Priority Priority
	// Blocked steps are not applied, because they have just failed or wait for a step that has.
	Blocked bool
	// Summary is an imperative phrase, such as "create listener TCP:80".
	Summary string
	Class   Class
	// Destructive steps count against the deletion limit.
	Destructive bool
	Action      Action
}

// NewStep returns a seamless step.
func NewStep(key Key, action Action, format string, args ...any) Step {
	return Step{Key: key, Action: action, Class: Seamless, Summary: fmt.Sprintf(format, args...)}
}

// Removing returns the step as a destructive one of that class.
func (s Step) Removing(class Class) Step {
	s.Class, s.Destructive = class, true
	return s
}

// Restricting returns the step as one that takes access away. No deletion limit holds those back.
func (s Step) Restricting(class Class) Step {
	s.Class, s.Priority, s.Destructive = class, Restricts, false
	return s
}

// String gives the summary and the class.
func (s Step) String() string { return fmt.Sprintf("%s (%s)", s.Summary, s.Class) }

// Write is the outcome of one step.
type Write struct {
	Step
	Sent time.Time
	Err  error
	// Last is set if the plan has no further step for the same load balancer.
	Last bool

	// These hold the cloud's answer, where the step has one.
	LoadBalancerID string
	FloatingIP     neutron.FloatingIP
	Group          neutron.SecurityGroup
	Rules          []neutron.Rule
	Secret         barbican.Secret
	// PortIDs are the ports that were written, even if others failed.
	PortIDs []string
}

// Attempt is what has become of a step since the cloud last matched its Service.
type Attempt struct {
	At time.Time
	// Err is the last failure, and Failures how many there have been in a row.
	Err      error
	Failures int
	// Due is set when a failed step is to be tried again.
	Due bool
	// Accepted counts the writes that succeeded. If the step is still needed, they had no effect.
	Accepted int
}

// History holds the attempts of one load balancer's Services.
type History map[Key]Attempt

// IsRefusal reports whether the cloud has said no, as opposed to not having answered.
func IsRefusal(err error) bool {
	switch openstack.KindOf(err) {
	case openstack.Invalid, openstack.Forbidden, openstack.Quota, openstack.Conflict, openstack.NotFound,
		openstack.NoService:
		return true
	default:
		return false
	}
}
