package apply

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	// mergeWindow is how long changes to ports are gathered before they are written.
	mergeWindow      = 200 * time.Millisecond
	portsPerRound    = 50
	parallelWrites   = 8
	maxWriteAttempts = 5
)

// patience bounds the wait for other Services' changes of the same kind. Traffic waits for an
// attachment, whereas a removal only tidies up.
func patience(attach bool) time.Duration {
	if attach {
		return 10 * time.Second
	}
	return 30 * time.Second
}

// PortWrite is a step that puts a security group on ports or takes it off. It holds no worker.
type PortWrite struct {
	queue  *portQueue
	action model.UpdatePortsAction
	done   chan struct{}
	// The queue's lock guards these. left are the ports that no round has taken yet.
	left, taken sets.Set[string]
	write       model.Write
}

// Key is that of the step.
func (w *PortWrite) Key() model.Key { return w.write.Key }

// Done is closed once every port has been tried.
func (w *PortWrite) Done() <-chan struct{} { return w.done }

// Outcome returns the write, and whether it is done.
func (w *PortWrite) Outcome() (model.Write, bool) {
	select {
	case <-w.done:
		return w.write, true
	default:
		return model.Write{}, false
	}
}

// Action is that of the step, as it was first submitted.
func (w *PortWrite) Action() model.UpdatePortsAction { return w.action }

// Limit drops all ports but these, and returns those for which it comes too late.
func (w *PortWrite) Limit(portIDs []string) (tooLate []string) {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	wanted := sets.New(portIDs...)
	w.left = w.left.Intersection(wanted)
	return w.taken.Difference(wanted).UnsortedList()
}

// portQueue gives each port one write for all the changes that concern it. It runs a goroutine only
// while it has work.
type portQueue struct {
	neutron *neutron.Client

	mu      sync.Mutex
	writes  []*PortWrite
	running bool
	// expected are the steps that were planned, and still wait for their prerequisites.
	expected map[model.Key]expectation
}

type expectation struct {
	attach  bool
	expires time.Time
}

func newPortQueue(network *neutron.Client) *portQueue {
	return &portQueue{neutron: network, expected: map[model.Key]expectation{}}
}

// expect replaces what is expected of the plan's Services. Services that are created or deleted
// together get to their ports seconds apart, and each would otherwise write to every Node's.
func (q *portQueue) expect(steps []model.Step) {
	q.mu.Lock()
	defer q.mu.Unlock()
	services, now := sets.New[string](), time.Now()
	for _, step := range steps {
		services.Insert(step.Service)
	}
	maps.DeleteFunc(q.expected, func(key model.Key, e expectation) bool {
		return services.Has(key.Service) || now.After(e.expires)
	})
	for _, step := range steps {
		if action, onPorts := step.Action.(model.UpdatePortsAction); onPorts && !step.Blocked {
			q.expected[step.Key] = expectation{action.Attach, now.Add(patience(action.Attach))}
		}
	}
}

func (q *portQueue) withdraw(key model.Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.expected, key)
}

// due reports whether the write has waited long enough for others. It needs q.mu.
func (q *portQueue) due(w *PortWrite) bool {
	waited := time.Since(w.write.Sent)
	if len(w.write.PortIDs) > 0 || waited >= patience(w.action.Attach) {
		return true
	}
	for key, e := range q.expected {
		if key.Service != w.write.Service && e.attach == w.action.Attach && time.Now().Before(e.expires) {
			return false
		}
	}
	return true
}

// submit brings the write up to date if the same step is queued already.
func (q *portQueue) submit(ctx context.Context, step model.Step, action model.UpdatePortsAction) *PortWrite {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.expected, step.Key)
	for _, w := range q.writes {
		if w.Key() == step.Key && w.action.GroupID == action.GroupID {
			w.left = sets.New(action.PortIDs...).Delete(w.write.PortIDs...)
			return w
		}
	}
	w := &PortWrite{
		queue: q, action: action, done: make(chan struct{}),
		left: sets.New(action.PortIDs...), taken: sets.New[string](),
		write: model.Write{Step: step, Sent: time.Now()},
	}
	if q.writes = append(q.writes, w); !q.running {
		q.running = true
		go q.run(ctx)
	}
	return w
}

func (q *portQueue) run(ctx context.Context) {
	var round map[string][]*PortWrite
	for more := true; more; round, more = q.nextRound(ctx.Err() != nil) {
		if len(round) > 0 {
			q.writeRound(ctx, round)
			continue
		}
		select {
		case <-time.After(mergeWindow):
		case <-ctx.Done():
		}
	}
}

// nextRound ends the writes that have no port left, and takes the next ports. Small writes go first,
// so that a new Node does not wait for a new Service to reach a thousand others. One that is not
// due still goes along to the ports of those that are.
func (q *portQueue) nextRound(allDue bool) (round map[string][]*PortWrite, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writes = slices.DeleteFunc(q.writes, func(w *PortWrite) bool {
		if len(w.left) == 0 {
			close(w.done)
		}
		return len(w.left) == 0
	})
	round = map[string][]*PortWrite{}
	bySize := func(a, b *PortWrite) int { return len(a.left) - len(b.left) }
	for _, w := range slices.SortedStableFunc(slices.Values(q.writes), bySize) {
		if len(round) < portsPerRound && (allDue || q.due(w)) {
			for _, id := range sets.List(w.left) {
				if len(round) < portsPerRound {
					round[id] = nil
				}
			}
		}
	}
	for id := range round {
		for _, w := range q.writes {
			if w.left.Has(id) {
				round[id] = append(round[id], w)
				w.left.Delete(id)
				w.taken.Insert(id)
			}
		}
	}
	q.running = len(q.writes) > 0
	return round, q.running
}

func (q *portQueue) writeRound(ctx context.Context, round map[string][]*PortWrite) {
	ids := sets.List(sets.KeySet(round))
	ports, listErr := q.neutron.ListPorts(ctx, neutron.PortFilter{Filter: neutron.Filter{IDs: ids}})
	var writers errgroup.Group
	writers.SetLimit(parallelWrites)
	for _, id := range ids {
		writers.Go(func() error {
			// A port that the list lacks may be new, and is read by its ID.
			port := neutron.Port{Standard: neutron.Standard{ID: id, Revision: neutron.AnyRevision}}
			if i := slices.IndexFunc(ports, func(p neutron.Port) bool { return p.ID == id }); i >= 0 {
				port = ports[i]
			}
			err := listErr
			if err == nil {
				err = q.writePort(ctx, port, round[id])
			}
			for _, w := range round[id] {
				// One group that is refused must not spoil the others.
				own := err
				if listErr == nil && model.IsRefusal(err) && len(round[id]) > 1 {
					port.Revision = neutron.AnyRevision
					own = q.writePort(ctx, port, []*PortWrite{w})
				}
				q.finish(w, id, own)
			}
			return nil
		})
	}
	_ = writers.Wait()
}

func (q *portQueue) finish(w *PortWrite, portID string, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err == nil {
		w.write.PortIDs = append(w.write.PortIDs, portID)
		w.left.Delete(portID)
		return
	}
	w.write.Err = cmp.Or(w.write.Err, fmt.Errorf("port %s: %w", portID, err))
}

// writePort starts from a new read if the port's revision is unknown, or someone else wrote first.
func (q *portQueue) writePort(ctx context.Context, port neutron.Port, writes []*PortWrite) (err error) {
	for range maxWriteAttempts {
		if port.Revision == neutron.AnyRevision {
			if port, err = q.neutron.GetPort(ctx, port.ID); err != nil {
				return openstack.IgnoreNotFound(err)
			}
		}
		groups := changedGroups(port, writes)
		if slices.Equal(groups, port.SecurityGroups) {
			return nil
		}
		_, err = q.neutron.UpdatePort(ctx, port.ID, port.Revision, neutron.PortChange{SecurityGroups: groups})
		if openstack.TypeOf(err) == "PortNotFound" {
			return nil
		}
		if port.Revision = neutron.AnyRevision; openstack.KindOf(err) != openstack.Stale {
			break
		}
	}
	return err
}

func changedGroups(port neutron.Port, writes []*PortWrite) []string {
	groups := append([]string{}, port.SecurityGroups...)
	for _, w := range writes {
		at := slices.Index(groups, w.action.GroupID)
		if w.action.Attach && at < 0 && port.Secured() {
			groups = append(groups, w.action.GroupID)
		} else if !w.action.Attach && at >= 0 {
			groups = slices.Delete(groups, at, at+1)
		}
	}
	return groups
}
