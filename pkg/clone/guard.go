// Package clone stops a cluster that was started from another's etcd backup from writing to the
// cloud while the original lives.
//
// A clone has the original's UIDs and credentials, so no ownership mark tells the two apart. Their
// machines do. The cluster keeps a record of some of its servers in a Lease, and a backup copies it.
// If one of those servers still runs, yet no Node of that time reports here, they report elsewhere.
package clone

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

const (
	// Checks are more frequent while writes are refused, so that a restore resumes soon.
	allowedInterval = time.Minute
	refusedInterval = 15 * time.Second
	checkTimeout    = 2 * time.Minute
)

var errUnchecked = errors.New("not writing to the cloud yet: checking that this cluster is not a clone of another")

// Options are what a Guard works with.
type Options struct {
	Nodes  corev1.NodesGetter
	Leases coordinationv1.LeasesGetter
	// Namespace and Name are those of the Lease that holds the record. Each program has its own.
	Namespace, Name string
	// Clouds are asked for a server in turn, and only when no Node of the record's time reports.
	Clouds []*openstack.Client
}

// Guard decides whether this cluster may write to the cloud. Its zero value refuses until Start.
type Guard struct {
	verdict atomic.Pointer[error]
}

// MayWrite fits openstack.Options.MayWrite.
func (g *Guard) MayWrite() error {
	if verdict := g.verdict.Load(); verdict != nil {
		return *verdict
	}
	return errUnchecked
}

// Start returns after the first check, and goes on checking until ctx ends.
func (g *Guard) Start(ctx context.Context, options Options) {
	c := &checker{Options: options, renewals: map[string]time.Time{}}
	g.update(ctx, c)
	go func() {
		for {
			interval := allowedInterval
			if g.MayWrite() != nil {
				interval = refusedInterval
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
				g.update(ctx, c)
			}
		}
	}()
}

func (g *Guard) update(ctx context.Context, c *checker) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	logger, before := klog.FromContext(ctx), g.verdict.Load()
	verdict := c.check(ctx)
	_, suspected := errors.AsType[*suspectedError](verdict)
	switch {
	case verdict == nil:
		if before != nil && *before != nil {
			logger.Info("Writing to the cloud again")
		}
	case suspected:
		if before == nil || *before == nil {
			logger.Error(verdict, "This cluster looks like a clone of another")
		}
	case apierrors.IsForbidden(verdict):
		// An original and its clone have the same roles, so a refusal would stop both.
		if before == nil {
			logger.Error(verdict, "Not checking whether this cluster is a clone. Give the program's role this right")
		}
		verdict = nil
	default:
		logger.Error(verdict, "Could not check whether this cluster is a clone")
		if before != nil {
			return // A failed read is no evidence either way.
		}
		verdict = fmt.Errorf("%w: %w", errUnchecked, verdict)
	}
	g.verdict.Store(&verdict)
}

// suspectedError says why writes are refused, and how to end that.
type suspectedError struct {
	witness witness
	lease   string
	// cause is set if Nova could not say whether the server runs.
	cause error
}

func (e *suspectedError) Error() string {
	state := "is running"
	if e.cause != nil {
		state = fmt.Sprintf("may be running (%v)", e.cause)
	}
	return fmt.Sprintf("not writing to the cloud: this cluster looks like a clone of one that is still alive. "+
		"Server %s of Node %s %s, but neither its kubelet nor that of any Node as old reports to this cluster. "+
		"Writes resume when one reports, or when those servers are stopped. "+
		"To take over from them anyway, delete their Nodes and then the Lease %s",
		e.witness.Server, e.witness.Node, state, e.lease)
}

// findRunning refuses writes unless every witness is known to be stopped or gone.
func (c *checker) findRunning(ctx context.Context, witnesses []witness) error {
	for _, w := range witnesses {
		for _, cloud := range c.Clouds {
			server, err := nova.New(cloud).GetServer(ctx, w.Server)
			if openstack.IsNotFound(err) || err == nil && stopped(server) {
				continue
			}
			return &suspectedError{witness: w, lease: c.Namespace + "/" + c.Name, cause: err}
		}
	}
	return nil
}

// stopped is false for a server that reboots or migrates, and for one in ERROR, whose guest may run.
func stopped(server nova.Server) bool {
	switch server.Status {
	case "SHUTOFF", "SHELVED", "SHELVED_OFFLOADED", nova.StatusDeleted, nova.StatusSoftDeleted:
		return true
	}
	return false
}
