package service

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// toBeDeletedTaint is what the cluster autoscaler puts on a Node before it drains it.
const toBeDeletedTaint = "ToBeDeletedByClusterAutoscaler"

// Node changes reach the load balancers in batches, because each batch rewrites every
// pool. A lone change waits only nodeSettleTime. While changes keep coming, the gap between
// batches triples up to maxNodeBatchGap, so no minute of joining makes more than five.
const (
	nodeSettleTime  = 2 * time.Second
	maxNodeBatchGap = 30 * time.Second
)

// EligibleNodes returns the Nodes that load balancers may send traffic to, sorted by name.
// Readiness does not count: health monitors follow it faster than member updates could.
func EligibleNodes(all []*v1.Node) []*v1.Node {
	nodes := slices.DeleteFunc(slices.Clone(all), func(node *v1.Node) bool { return !eligible(node) })
	slices.SortFunc(nodes, func(a, b *v1.Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes
}

func eligible(node *v1.Node) bool {
	if node.DeletionTimestamp != nil {
		return false
	}
	if value, labelled := node.Labels[v1.LabelNodeExcludeBalancers]; labelled {
		if excluded, err := strconv.ParseBool(value); err != nil || excluded {
			return false
		}
	}
	return !slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == toBeDeletedTaint })
}

// sameMember reports whether two versions of a Node look alike to a load balancer.
func sameMember(a, b *v1.Node) bool {
	return a.Name == b.Name && a.Spec.ProviderID == b.Spec.ProviderID &&
		slices.Equal(a.Status.Addresses, b.Status.Addresses) && maps.Equal(a.Labels, b.Labels)
}

// nodeSet holds the one list of Nodes that all Services are reconciled against. It trails
// the informer on purpose: a pass that starts between two batches must not write members.
type nodeSet struct {
	store   cache.Store
	changed chan struct{}

	mu      sync.Mutex
	nodes   []*v1.Node
	version uint64
}

func newNodeSet(store cache.Store) *nodeSet {
	return &nodeSet{store: store, changed: make(chan struct{}, 1)}
}

func (s *nodeSet) handler() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(_ any, initial bool) {
			if !initial {
				signal(s.changed)
			}
		},
		UpdateFunc: func(before, after any) {
			old, node := objectOf[*v1.Node](before), objectOf[*v1.Node](after)
			if eligible(old) != eligible(node) || eligible(node) && !sameMember(old, node) {
				signal(s.changed)
			}
		},
		DeleteFunc: func(any) { signal(s.changed) },
	}
}

// current returns the shared, read-only list and a number that changes whenever it does.
func (s *nodeSet) current() ([]*v1.Node, uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nodes, s.version
}

func (s *nodeSet) latest() []*v1.Node {
	var all []*v1.Node
	for _, object := range s.store.List() {
		all = append(all, objectOf[*v1.Node](object))
	}
	return EligibleNodes(all)
}

// outdates reports whether the Nodes have changed since the list was taken.
func (s *nodeSet) outdates(list []*v1.Node) bool {
	return !slices.EqualFunc(list, s.latest(), sameMember)
}

// refresh catches up with the informer, and reports whether that changed anything.
func (s *nodeSet) refresh() bool {
	nodes := s.latest()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.version > 0 && slices.EqualFunc(s.nodes, nodes, sameMember) {
		return false
	}
	s.nodes = nodes
	s.version++
	return true
}

// run says when it is time for a batch, until ctx ends. takeBatch calls refresh.
func (s *nodeSet) run(ctx context.Context, takeBatch func() (changed bool)) {
	var lastBatch time.Time
	gap := nodeSettleTime
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		}
		if time.Since(lastBatch) > maxNodeBatchGap {
			gap = nodeSettleTime
		}
		if !sleep(ctx, max(nodeSettleTime, gap-time.Since(lastBatch))) {
			return
		}
		drain(s.changed)
		if takeBatch() {
			lastBatch, gap = time.Now(), min(3*gap, maxNodeBatchGap)
		}
	}
}

// sleep waits for d, and reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// objectOf unwraps what an informer hands to its handlers. An informer holds one type only.
func objectOf[T any](object any) T {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	typed, _ := object.(T)
	return typed
}
