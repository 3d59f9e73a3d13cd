// Package loadbalancer makes Octavia load balancers match Services. Every change takes one
// path: resolve what the Service asks for, observe the cloud, plan the difference, apply it.
// The package never talks to Kubernetes and never sleeps until the cloud is ready.
package loadbalancer

import (
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// Request is a Service with what it needs of the cluster. The engine changes none of it.
type Request struct {
	Service *v1.Service
	// Nodes are those eligible for load balancers, sorted by name.
	Nodes []*v1.Node
	// NodesVersion changes whenever Nodes do, so that work on them is shared between
	// Services. Zero shares nothing.
	NodesVersion uint64
	// ReadyNodes have a ready endpoint of the Service. Nil means unknown.
	ReadyNodes sets.Set[string]
	// Allow is asked before each write; false ends the pass with Result.Held. Nil allows all.
	Allow func(model.Step) bool
}

// Result is what one pass did. It is meaningful beside an error too.
type Result struct {
	// Status is what the Service should publish. Nil leaves the status as it is.
	Status *v1.LoadBalancerStatus
	// Annotations are to be written to the Service, before Status. An empty value removes one.
	Annotations map[string]string
	// Notices are all that hold now, whether or not an earlier pass gave them.
	Notices []model.Notice
	// Applied are the writes that succeeded.
	Applied []model.Step
	// Held are the steps left undone because Request.Allow refused the first of them.
	Held []model.Step
	// Waiting names what the cloud has yet to finish. Call again after RetryAfter.
	Waiting    string
	RetryAfter time.Duration
	// NeedsEndpoints says that the members follow Request.ReadyNodes.
	NeedsEndpoints bool
}

// Done reports whether a pass that gave no error left nothing to do.
func (r Result) Done() bool { return r.Waiting == "" && len(r.Held) == 0 }

// Preview is what Ensure or Delete would do.
type Preview struct {
	Steps   []model.Step
	Notices []model.Notice
	// Waiting is set when the load balancer is busy, so that not all steps can be known.
	Waiting string
}

// Summary describes the load balancer that serves a Service.
type Summary struct {
	ID       string
	Name     string
	Provider string
	// Role is "owner", "guest", "adoptable" (not marked yet) or "restored" (marked for a namesake).
	Role               string
	ProvisioningStatus string
	OperatingStatus    string
	VIPs               []string
	FloatingIP         string
	// Status is what the Service would publish for these addresses.
	Status *v1.LoadBalancerStatus
}

// invalidError is a fault in the Service itself.
type invalidError struct{ error }

func (e invalidError) Unwrap() error { return e.error }

// IsInvalid reports whether only an edit of the Service can cure err, so retrying is useless.
func IsInvalid(err error) bool { return errors.As(err, &invalidError{}) }
