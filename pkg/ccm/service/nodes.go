package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// toBeDeletedTaint is what the cluster autoscaler puts on a Node before it drains it.
const toBeDeletedTaint = "ToBeDeletedByClusterAutoscaler"

const (
	// Node changes reach the load balancers in batches, because each batch rewrites every
	// pool. A lone change waits only nodeSettleTime. While changes keep coming, the gap between
	// batches triples up to maxNodeBatchGap, so no minute of joining makes more than five.
	nodeSettleTime  = 2 * time.Second
	maxNodeBatchGap = 30 * time.Second

	// A Node that was Ready loses its traffic after downAfter, and gets it back after upAfter,
	// so that one that flaps costs few writes. A new Node counts as starting for upAfter too.
	downAfter = 10 * time.Second
	upAfter   = time.Minute
)

// NodesOf gives the Nodes as load balancers see them at this moment.
func NodesOf(all []*v1.Node) model.Nodes {
	nodes := model.Nodes{
		Version: 1, Excluded: sets.New[string](), NotReady: sets.New[string](),
		Leaving: sets.New[string](), Starting: sets.New[string](),
	}
	nodes.All = slices.SortedFunc(slices.Values(all), func(a, b *v1.Node) int { return cmp.Compare(a.Name, b.Name) })
	for _, node := range all {
		if excluded(node) {
			nodes.Excluded.Insert(node.Name)
		}
		if !ready(node) {
			nodes.NotReady.Insert(node.Name)
		}
		if leaving(node) {
			nodes.Leaving.Insert(node.Name)
		}
	}
	return nodes
}

func excluded(node *v1.Node) bool {
	if value, labelled := node.Labels[v1.LabelNodeExcludeBalancers]; labelled {
		if exclude, err := strconv.ParseBool(value); err != nil || exclude {
			return true
		}
	}
	return node.DeletionTimestamp != nil
}

func leaving(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == toBeDeletedTaint })
}

func ready(node *v1.Node) bool { return readiness(node) == v1.ConditionTrue }

func readiness(node *v1.Node) v1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady {
			return condition.Status
		}
	}
	return v1.ConditionTrue
}

// sameMember reports whether two versions of a Node look alike to a load balancer, readiness aside.
func sameMember(a, b *v1.Node) bool {
	return a.Name == b.Name && a.Spec.ProviderID == b.Spec.ProviderID && excluded(a) == excluded(b) &&
		leaving(a) == leaving(b) && slices.Equal(a.Status.Addresses, b.Status.Addresses) &&
		maps.Equal(a.Labels, b.Labels)
}

// nodeSet holds the one list of Nodes that all Services are reconciled against. It trails
// the informer on purpose: a reconcile between two batches must not write members.
type nodeSet struct {
	store            cache.Store
	changed, batches chan struct{}

	mu    sync.Mutex
	nodes model.Nodes
	// steady is when each Node that has ever turned NotReady will have been as it is for long enough.
	steady map[string]time.Time
	// started is when each Node that was seen to become Ready for the first time no longer counts as starting.
	started   map[string]time.Time
	lastBatch time.Time
}

func newNodeSet(store cache.Store) *nodeSet {
	return &nodeSet{
		store: store, changed: make(chan struct{}, 1), batches: make(chan struct{}, 1),
		steady: map[string]time.Time{}, started: map[string]time.Time{},
	}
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
			if ready(old) != ready(node) {
				s.readinessChanged(node)
			}
			if !sameMember(old, node) {
				signal(s.changed)
			}
		},
		DeleteFunc: func(object any) {
			s.mu.Lock()
			defer s.mu.Unlock()
			name := objectOf[*v1.Node](object).Name
			delete(s.steady, name)
			delete(s.started, name)
			signal(s.changed)
		},
	}
}

// readinessChanged lets a new Node's first Ready count at once.
func (s *nodeSet) readinessChanged(node *v1.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delay, until := upAfter, s.steady
	switch _, wasDown := s.steady[node.Name]; {
	case readiness(node) == v1.ConditionUnknown:
		// Kubernetes has waited out its grace period already.
		delay = 0
	case !ready(node):
		delay = downAfter
	case !wasDown:
		until = s.started
		signal(s.changed)
	}
	until[node.Name] = time.Now().Add(delay)
	time.AfterFunc(delay, func() { signal(s.changed) })
}

func (s *nodeSet) current() model.Nodes {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nodes
}

// latest needs s.mu.
func (s *nodeSet) latest() model.Nodes {
	nodes := NodesOf(objectsOf[*v1.Node](s.store.List()))
	for name, steady := range s.steady {
		if time.Now().Before(steady) {
			if nodes.NotReady.Delete(name); s.nodes.NotReady.Has(name) {
				nodes.NotReady.Insert(name)
			}
		}
	}
	for name, started := range s.started {
		if time.Now().Before(started) {
			nodes.Starting.Insert(name)
		}
	}
	return nodes
}

func sameNodes(a, b model.Nodes) bool {
	return slices.EqualFunc(a.All, b.All, sameMember) && a.NotReady.Equal(b.NotReady) && a.Starting.Equal(b.Starting)
}

// outdates reports whether the Nodes have changed since these were taken.
func (s *nodeSet) outdates(nodes model.Nodes) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !sameNodes(nodes, s.latest())
}

// refresh catches up with the informer, and reports whether that changed anything.
func (s *nodeSet) refresh() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	nodes := s.latest()
	if s.nodes.Version > 0 {
		if sameNodes(s.nodes, nodes) {
			return false
		}
		s.lastBatch = time.Now()
	}
	nodes.Version = s.nodes.Version + 1
	s.nodes = nodes
	return true
}

// run signals batches when it is time for one, until ctx ends.
func (s *nodeSet) run(ctx context.Context) {
	gap := nodeSettleTime
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		}
		s.mu.Lock()
		since := time.Since(s.lastBatch)
		s.mu.Unlock()
		if gap = min(3*gap, maxNodeBatchGap); since > maxNodeBatchGap {
			gap = nodeSettleTime
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(nodeSettleTime, gap-since)):
		}
		drain(s.changed)
		signal(s.batches)
	}
}

// Started reports whether the controller knows its Services. Until then ServicesUsing names none.
func (c *Controller) Started() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.started
}

// ServicesUsing names the Services whose pools may still have the Node as a member, or may yet get it. It makes
// no request. A Service that is paused, or waits for a person, does not count.
func (c *Controller) ServicesUsing(node *v1.Node) []string {
	eligibleIn := func(nodes model.Nodes) bool {
		_, listed := slices.BinarySearchFunc(nodes.All, node.Name,
			func(n *v1.Node, name string) int { return cmp.Compare(n.Name, name) })
		return listed && !nodes.Excluded.Has(node.Name)
	}
	current := c.nodes.current()
	c.mu.Lock()
	defer c.mu.Unlock()
	var names []string
	for uid, t := range c.tracked {
		if !c.enabled || t.state == stateBlocked || annotation.Paused(t.service) {
			continue
		}
		mayAdd := t.running && eligibleIn(t.plannedNodes) || t.nodes.Version < current.Version && eligibleIn(current)
		left := t.nodes.Version >= max(t.plannedNodes.Version, 1) && !eligibleIn(t.nodes)
		if mayAdd || !left && c.engine.MayHaveMember(uid, node) {
			names = append(names, nameOf(t.service).String())
		}
	}
	slices.Sort(names)
	return names
}

// signal never blocks: the channel holds one signal, and that stands for any number.
func signal(signals chan struct{}) {
	select {
	case signals <- struct{}{}:
	default:
	}
}

func drain(signals chan struct{}) {
	select {
	case <-signals:
	default:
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
