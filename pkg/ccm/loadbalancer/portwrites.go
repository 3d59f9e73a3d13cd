package loadbalancer

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// limitPortWrites cuts the queued writes to ports down to what the plan still wants. It returns the UIDs of the
// Services whose plan is outdated: it counts on a port as it was observed, and a write is changing that port.
func (e *Engine) limitPortWrites(s stages) sets.Set[string] {
	outdated := sets.New[string]()
	for _, want := range s.desired {
		for _, write := range e.states.queue(want.Owner.UID) {
			action := write.Action()
			unseen := func(portID string) bool { return s.seen.Groups.Holds(portID, action.GroupID) != action.Attach }
			if slices.ContainsFunc(write.Limit(s.portsOf(write.Key())), unseen) {
				// The next plan waits for the write to end.
				write.Limit(nil)
				outdated.Insert(want.Owner.UID)
			}
		}
	}
	return outdated
}

func (s stages) portsOf(key model.Key) []string {
	for _, step := range s.plan.Steps {
		if action, onPorts := step.Action.(model.UpdatePortsAction); onPorts && step.Key == key {
			return action.PortIDs
		}
	}
	return nil
}
