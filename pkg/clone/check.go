package clone

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	maxWitnesses  = 5
	maxCandidates = 20
	// maxSilence is several renewals of a kubelet's Lease, and less than it takes to restore a backup.
	maxSilence = time.Minute
	// refreshInterval is how often the witnesses are chosen again, which takes a list of all Nodes.
	refreshInterval = 10 * time.Minute
)

type checker struct {
	Options
	// renewals holds the last seen renewal of each Node's Lease. A change proves a report without a clock.
	renewals  map[string]time.Time
	refreshed time.Time
}

// heartbeat is what a Node's Lease shows.
type heartbeat struct {
	// last is zero if the Node has no Lease.
	last    time.Time
	renewed bool
}

func (h heartbeat) reports() bool { return h.renewed || time.Since(h.last).Abs() < maxSilence }

// check returns nil if the cluster may write, a *suspectedError if not, and another error if it cannot tell.
func (c *checker) check(ctx context.Context) error {
	r, lease, err := c.load(ctx)
	if err != nil {
		return err
	}
	beat, err := c.askWitnesses(ctx, r)
	if err != nil || beat.reports() && time.Since(c.refreshed) < refreshInterval {
		return err
	}
	nodes, err := c.oldestFirst(ctx)
	if err != nil {
		return err
	}
	if lease == nil {
		// The cluster, or the backup that it came from, has no record yet.
		r, err = c.choose(ctx, nodes, func(h heartbeat) bool { return !h.last.IsZero() })
		if err != nil || len(r.Witnesses) == 0 {
			return err
		}
		lease = c.store(ctx, nil, r)
	}
	nodes = slices.DeleteFunc(nodes, silent)
	if !beat.reports() {
		if beat, err = c.askNodes(ctx, r, nodes); err != nil {
			return err
		}
	}
	switch {
	case !beat.reports():
		if err := c.findRunning(ctx, r.Witnesses); err != nil {
			return err
		}
	case !beat.renewed:
		return nil // A heartbeat that is only recent may have come with a fresh backup, so it replaces no record.
	}
	if r, err = c.choose(ctx, nodes, heartbeat.reports); err == nil && len(r.Witnesses) > 0 {
		c.refreshed = time.Now()
		c.store(ctx, lease, r)
	}
	return err
}

// silent is true once Kubernetes has noticed that the kubelet is gone. It saves a read of the Lease.
func silent(node corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
}

// askWitnesses costs two requests while the first witness reports.
func (c *checker) askWitnesses(ctx context.Context, r record) (heartbeat, error) {
	for _, w := range r.Witnesses {
		node, err := c.Nodes.Nodes().Get(ctx, w.Node, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return heartbeat{}, fmt.Errorf("read Node %s: %w", w.Node, err)
		}
		if beat, err := c.askNodes(ctx, r, []corev1.Node{*node}); err != nil || beat.reports() {
			return beat, err
		}
	}
	return heartbeat{}, nil
}

// askNodes returns the heartbeat of the first Node of the record's time that reports.
func (c *checker) askNodes(ctx context.Context, r record, nodes []corev1.Node) (heartbeat, error) {
	for i := range nodes {
		if !r.predates(&nodes[i]) {
			continue
		}
		if beat, err := c.heartbeat(ctx, &nodes[i]); err != nil || beat.reports() {
			return beat, err
		}
	}
	return heartbeat{}, nil
}

// choose makes a record of the oldest Nodes with a fitting heartbeat, which are the likeliest to stay.
func (c *checker) choose(ctx context.Context, nodes []corev1.Node, fits func(heartbeat) bool) (record, error) {
	var r record
	for i := 0; i < min(len(nodes), maxCandidates) && len(r.Witnesses) < maxWitnesses; i++ {
		w, _ := witnessOf(&nodes[i])
		beat, err := c.heartbeat(ctx, &nodes[i])
		if err != nil {
			return record{}, err
		}
		// Nodes that joined after the first witness fell silent may be a clone's own.
		if fits(beat) && (r.Time.IsZero() || !nodes[i].CreationTimestamp.After(r.Time)) {
			r.Witnesses, r.Time = append(r.Witnesses, w), cmp.Or(r.Time, beat.last)
		}
	}
	return r, nil
}

func (c *checker) heartbeat(ctx context.Context, node *corev1.Node) (heartbeat, error) {
	lease, err := c.Leases.Leases(corev1.NamespaceNodeLease).Get(ctx, node.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && lease.Spec.RenewTime == nil {
		return heartbeat{}, nil
	}
	if err != nil {
		return heartbeat{}, fmt.Errorf("read the Lease of Node %s: %w", node.Name, err)
	}
	last := lease.Spec.RenewTime.Time
	before, seen := c.renewals[node.Name]
	c.renewals[node.Name] = last
	return heartbeat{last: last, renewed: seen && !before.Equal(last)}, nil
}

// oldestFirst lists the Nodes whose servers are known.
func (c *checker) oldestFirst(ctx context.Context) ([]corev1.Node, error) {
	list, err := c.Nodes.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list Nodes: %w", err)
	}
	nodes := slices.DeleteFunc(list.Items, func(node corev1.Node) bool {
		_, known := witnessOf(&node)
		return !known
	})
	maps.DeleteFunc(c.renewals, func(name string, _ time.Time) bool {
		return !slices.ContainsFunc(nodes, func(node corev1.Node) bool { return node.Name == name })
	})
	slices.SortStableFunc(nodes, func(a, b corev1.Node) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	return nodes, nil
}
