// Package loadbalancer makes Octavia load balancers match Services. Its unit of work is one load
// balancer with all the Services that use it. Every change takes one path through five stages, which
// hand each other values: parse, observe, build, plan and apply. The package never talks to
// Kubernetes, and no call sleeps until the cloud is ready.
package loadbalancer

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// Service is a Service with what it needs of the cluster. The engine changes none of it.
type Service struct {
	Object *v1.Service
	// Deleting is set if all that the Service has in the cloud is to be removed.
	Deleting bool
	// ReadyNodes have a ready endpoint of the Service. Nil means unknown.
	ReadyNodes sets.Set[string]
	// Pods and Secrets are those that NeedsOf names.
	Pods    *model.Pods
	Secrets map[string]model.Secret
}

// Input is one unit of work.
type Input struct {
	// Services are one of the results of Groups.
	Services []Service
	Nodes    model.Nodes
	Trigger  model.Trigger
	// Allow is asked before each write. Nil allows all.
	Allow func(model.Step) bool
}

// Result is what one reconcile did.
type Result struct {
	// Services are in the order of Input.Services.
	Services []Outcome
	// Wait is nil if nothing is under way. Otherwise it blocks until it is worth calling Reconcile
	// again with the trigger Continue, or until its context ends.
	Wait func(context.Context)
}

// Outcome is what one reconcile did for one Service. The other fields are meaningful beside Err too.
type Outcome struct {
	// Status is what the Service should publish. Nil leaves the status as it is.
	Status *v1.LoadBalancerStatus
	// Annotations are to be written to the Service, before Status. An empty value removes one.
	Annotations map[string]string
	// Notices are all that hold now, whether or not an earlier reconcile gave them.
	Notices []model.Notice
	// Applied are the writes that succeeded, and Held the steps that Input.Allow kept back.
	Applied, Held []model.Step
	// Waiting names what is unfinished. Blocked is set if it takes a person to end that.
	Waiting string
	Blocked bool
	Err     error
	// NeedsEndpoints says that the members follow Service.ReadyNodes.
	NeedsEndpoints bool
	// FollowsOwner says that the writes are due to an edit or the deletion of another Service.
	FollowsOwner bool
	// ServingPods are the UIDs of the pods that are in all their pools. Nil means unknown.
	ServingPods sets.Set[string]
}

// Done reports whether the cloud matches the Service.
func (o Outcome) Done() bool { return o.Err == nil && o.Waiting == "" && len(o.Held) == 0 }

// Preview is what Reconcile would do for one Service.
type Preview struct {
	Steps   []model.Step
	Notices []model.Notice
	// Waiting is set when not all steps can be known yet.
	Waiting string
	// Closed is why the Service's ports are closed or would be.
	Closed string
	Err    error
	// Balancer is the load balancer that serves the Service, or nil.
	Balancer *Summary
}

// Summary describes the load balancer that serves a Service.
type Summary struct {
	ID string
	// Role is "owner", "guest", "adoptable" (not marked yet) or "restored" (marked for an earlier
	// Service of the same name).
	Role string
	// Group is the name of its group, and Replaces the ID of one that the Service has yet to leave for it.
	Group, Replaces string
	// Status is what the Service would publish for these addresses.
	Status *v1.LoadBalancerStatus
}

// invalidError is a fault in the Service itself.
type invalidError struct{ error }

func (e invalidError) Unwrap() error { return e.error }

// IsInvalid reports whether only an edit of the Service can cure err, so retrying is useless.
func IsInvalid(err error) bool { return errors.As(err, &invalidError{}) }
