package plan

import (
	"fmt"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// Write is an action on Octavia. The load balancer is busy afterwards.
type Write interface {
	model.Action
	On() Target
}

// Target is what a Write touches.
type Target struct {
	LoadBalancerID string
	// PoolID is set for a write to a pool's members or monitor. Like every ID in an action,
	// it is empty if an earlier step has yet to create the object.
	PoolID string
	// Certificates must exist before the write is worth making.
	Certificates []string
}

// Resource implements model.Action.
func (Target) Resource() string { return "load balancer" }

// On implements Write.
func (t Target) On() Target { return t }

// The writes to Octavia.
type (
	// CreateLoadBalancer tries Fallback, if set, when Spec is refused.
	CreateLoadBalancer struct {
		Target
		Spec     octavia.NewLoadBalancer
		Fallback *octavia.NewLoadBalancer
	}
	// MarkLoadBalancer holds only while the tags are still those Seen.
	MarkLoadBalancer struct {
		Target
		Seen   []string
		Change octavia.LoadBalancerUpdate
	}
	// DeleteLoadBalancer holds only while the tags are still those Seen. Failed is set for one
	// that is to be built again.
	DeleteLoadBalancer struct {
		Target
		Seen            []string
		Cascade, Failed bool
	}
	// CreateListener adds a listener to an existing load balancer.
	CreateListener struct {
		Target
		Spec octavia.NewListener
	}
	// UpdateListener changes a listener in place.
	UpdateListener struct {
		Target
		ID     string
		Change octavia.ListenerSettings
	}
	// DeleteListener has an Undo when it makes room for a listener that may yet be refused.
	DeleteListener struct {
		Target
		ID   string
		Undo *octavia.NewListener
	}
	// CreatePool adds a pool that no listener uses yet.
	CreatePool struct {
		Target
		Spec octavia.NewPool
	}
	// UpdatePool changes a pool in place.
	UpdatePool struct {
		Target
		Change octavia.PoolUpdate
	}
	// DeletePool takes its members and monitor too.
	DeletePool struct{ Target }
	// SetMembers replaces all members of a pool.
	SetMembers struct {
		Target
		Members []octavia.MemberSpec
		// SameEndpoints is set when no member comes or goes.
		SameEndpoints bool
	}
	// CreateMember adds one member.
	CreateMember struct {
		Target
		Spec octavia.MemberSpec
	}
	// SetMonitorPort changes where one member is probed.
	SetMonitorPort struct {
		Target
		ID   string
		Port int
	}
	// DeleteMember removes one member.
	DeleteMember struct {
		Target
		ID string
	}
	// CreateMonitor gives a pool its monitor.
	CreateMonitor struct {
		Target
		Spec octavia.NewMonitor
	}
	// UpdateMonitor changes a monitor in place.
	UpdateMonitor struct {
		Target
		ID     string
		Change octavia.MonitorSettings
	}
	// DeleteMonitor removes a pool's monitor.
	DeleteMonitor struct {
		Target
		ID string
	}
)

type onFloatingIP struct{}

func (onFloatingIP) Resource() string { return "floating IP" }

// The writes to floating IPs.
type (
	// AllocateFloatingIP tries each subnet in turn, or leaves the choice to Neutron.
	AllocateFloatingIP struct {
		onFloatingIP
		Spec      neutron.NewFloatingIP
		SubnetIDs []string
	}
	// UpdateFloatingIP has an Undo when it takes the place of an address that was just unbound.
	UpdateFloatingIP struct {
		onFloatingIP
		IP     neutron.FloatingIP
		Change neutron.FloatingIPChange
		Undo   *neutron.FloatingIP
	}
	// ReleaseFloatingIP gives an address back for good.
	ReleaseFloatingIP struct {
		onFloatingIP
		ID string
	}
)

func seamless(action model.Action, format string, args ...any) model.Step {
	return model.Step{Summary: fmt.Sprintf(format, args...), Class: model.Seamless, Action: action}
}

func removal(class model.Class, action model.Action, format string, args ...any) model.Step {
	return model.Step{Summary: fmt.Sprintf(format, args...), Class: class, Destructive: true, Action: action}
}

func chained(chain string, optional bool, steps ...model.Step) []model.Step {
	for i := range steps {
		steps[i].Chain, steps[i].Optional = chain, optional
	}
	return steps
}

// ChainOf gives the chain of the steps for one port.
func ChainOf(slot model.Slot) string { return slot.String() + "/" }

// FloatingChain is the chain of the steps that give a Service its public address.
const FloatingChain = "floating IP/"
