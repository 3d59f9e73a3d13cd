// Package model holds the values that the stages of the load balancer engine hand each other:
// Request, Observed, Desired and Step. It does no I/O.
package model

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/certificate"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/ownership"
)

// Trigger is why a reconcile runs, and so how much of the cache it may use. A lower value reads more.
type Trigger int

const (
	// Refresh reads everything again.
	Refresh Trigger = iota
	// Recheck reads the load balancer, its floating IP and its security groups again. Listeners,
	// pools and members are read if their timestamps have moved.
	Recheck
	// Listed follows a resync, and uses its lists.
	Listed
	// Continue follows a wait. Unlike the others, it retries no step that has failed.
	Continue
)

// Request is what the Services of one load balancer ask for.
type Request struct {
	Services []*Service
	Nodes    Nodes
	Trigger  Trigger
	// DryRun is set if nothing will be written. Then no earlier process's create is waited for, nor is a Service
	// that is about to leave.
	DryRun  bool
	Config  *config.Config
	Cluster ownership.Cluster
	// PodRanges count as the cluster's own traffic in the Nodes' security groups.
	PodRanges []netip.Prefix
	// IsLive reports whether a Service of this cluster exists and is annotation.Live.
	IsLive func(uid string) bool
	// NeedsPodRule reports whether a live Service other than the one with the UID has the rule in its record.
	NeedsPodRule func(hash, exceptUID string) bool
	// Narrower names such a Service that has the port among its RestrictedPorts and does not admit all of
	// the range, or returns "".
	Narrower func(port string, from netip.Prefix, exceptUID string) string
	// TLSSecrets is set if any Service may have had certificates uploaded.
	TLSSecrets bool
}

// ManagesGroups reports whether the settings ask for security groups in either mode.
func (r Request) ManagesGroups() bool {
	return r.Config.LoadBalancer.ManageSecurityGroups || r.Config.LoadBalancer.NodeSecurityGroup != ""
}

// Nodes are the cluster's Nodes. They are shared, and must not be changed.
type Nodes struct {
	// Version changes whenever the rest does, so that Services share work on it. Zero shares nothing.
	Version uint64
	// All are sorted by name.
	All []*v1.Node
	// Excluded Nodes are no members. NotReady ones get no new connections.
	Excluded, NotReady sets.Set[string]
	// Leaving Nodes are about to lose their pods to the cluster autoscaler. Starting ones have only just
	// become Ready for the first time.
	Leaving, Starting sets.Set[string]
}

// Service is a parsed Service.
type Service struct {
	Identity
	Object   *v1.Service
	Settings annotation.Settings
	// Invalid names every bad value. Settings are then those of the Service without them.
	Invalid error
	// Unknown has a sentence for each annotation that looks like ours and is not.
	Unknown []string
	Record  Record
	// Hash stands for the spec and the user's annotations.
	Hash string
	// ReadyNodes have a ready endpoint of the Service. Nil means unknown.
	ReadyNodes sets.Set[string]
	// Pods is set if they are the members. Secrets has a key for each Secret that the settings name.
	Pods    *Pods
	Secrets map[string]Secret
	// Adopt takes over what was made for the same name under another UID or cluster name.
	Adopt bool
	// AdoptedByOperator is set if that comes from the controller's flag.
	AdoptedByOperator bool
	Deleting, Paused  bool
}

// ReadinessGate holds a pod back until it is in its pools.
const ReadinessGate v1.PodConditionType = "moorline.io/member-ready"

// Pods are a Service's endpoints.
type Pods struct {
	// All are sorted by address. Err is set if they are unknown.
	All []Pod
	Err error
	// GateErr is set if it is unknown which of them wait for their readiness gate.
	GateErr error
}

// Pod is one address of a pod.
type Pod struct {
	UID, Name, Node string
	Address         netip.Addr
	// Ports are the target ports, by the name of the Service's port.
	Ports map[string]int
	// Ready is also set for a pod that waits only for its readiness gate, and never for a terminating one.
	Ready bool
}

// Secret is a certificate, or why there is none.
type Secret struct {
	Certificate *certificate.Certificate
	Err         error
}

// Edited reports whether the Service has changed since the cloud last matched it.
func (s *Service) Edited() bool {
	return s.Hash != s.Record.Applied.Service || s.Settings.LoadBalancerID != s.Record.LoadBalancerID
}

// Families are the Service's IP families, the primary one first.
func (s *Service) Families() []v1.IPFamily {
	if len(s.Object.Spec.IPFamilies) == 0 {
		return []v1.IPFamily{v1.IPv4Protocol}
	}
	return s.Object.Spec.IPFamilies
}

// NamedByController reports whether load-balancer-id was written back, and not typed by a user.
// Only then may a load balancer that is gone be built again.
func (s *Service) NamedByController() bool {
	if s.Record.Exists() {
		return !s.Record.Guest && s.Record.LoadBalancerID == s.Settings.LoadBalancerID
	}
	return s.Object.Annotations[annotation.Address] != ""
}

// IgnoresID reports whether load-balancer-id does not choose the load balancer. A group does instead, and
// a Service that has left one still has the ID that was written back.
func (s *Service) IgnoresID() bool {
	return !s.Settings.Group.IsZero() || s.Record.Group != "" && s.Record.LoadBalancerID == s.Settings.LoadBalancerID
}

// AskedFloatingIP is the floating IP that the Service names. It is invalid if any will do.
func AskedFloatingIP(s annotation.Settings) netip.Addr {
	for _, asked := range []netip.Addr{s.FloatingIP, s.LoadBalancerIP} {
		if asked.Is4() && !s.Internal {
			return asked
		}
	}
	return netip.Addr{}
}

// FamilyOf gives the family of an address.
func FamilyOf(address netip.Addr) v1.IPFamily {
	if address.Is4() {
		return v1.IPv4Protocol
	}
	return v1.IPv6Protocol
}
