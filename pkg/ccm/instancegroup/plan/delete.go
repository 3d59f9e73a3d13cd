package plan

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// PoolsTimeout keeps a load balancer that cannot be edited from holding a server for ever.
const PoolsTimeout = 15 * time.Minute

// chooseDrains picks the members whose Nodes may be drained now. Only Ready Nodes wait their turn.
func (p planner) chooseDrains(members memberList) memberList {
	leaving := members.in(v1alpha1.Removing, v1alpha1.Failed)
	limits := p.group.Spec.RollingUpdate
	if limits == nil {
		return leaving
	}
	// While the group shrinks, a percentage is of its present size, since replicas may already be 0.
	surge, _ := p.rollLimits()
	size := max(Wanted(p.group), len(members.where((*member).available))-surge)
	slots := max(1, scaled(limits.MaxUnavailable, intstr.FromInt32(0), size, false))
	slots -= len(leaving.where(func(m *member) bool { return m.available() && m.DrainingSince != nil }))
	var chosen memberList
	for _, m := range leaving {
		if m.available() && m.DrainingSince == nil {
			if slots--; slots < 0 {
				continue
			}
		}
		chosen = append(chosen, m)
	}
	return chosen
}

// planDeletion drains the Node, waits until no load balancer uses it, and deletes the server. Once
// that is gone, it deletes what the server used.
func (p planner) planDeletion(m *member, mayDrain bool) []Step {
	if m.server != nil {
		if m.deleting() || !mayDrain {
			return nil
		}
		return append(p.planDrain(m), Step{Action: DeleteServer, Name: m.Name, ID: m.server.ID})
	}
	if len(m.duplicateServers) > 0 {
		return nil
	}
	var steps []Step
	if m.FloatingIP.ID != "" {
		steps = append(steps, Step{Action: DeleteFloatingIP, Name: m.FloatingIP.Address, ID: m.FloatingIP.ID})
	}
	for _, port := range m.ownPorts() {
		steps = append(steps, Step{Action: DeletePort, Name: port.Name, ID: port.ID})
	}
	return steps
}

func (p planner) planDrain(m *member) []Step {
	// Nothing runs on a server in ERROR whose Node is not Ready, so no budget protects anything.
	if m.node == nil || !m.node.Ready && m.server.Status == nova.StatusError {
		return nil
	}
	await := Step{Action: AwaitPools, Name: m.node.Name, Overdue: p.expired(m.DrainedAt, PoolsTimeout)}
	if m.DrainedAt != nil {
		return []Step{await}
	}
	m.DrainingSince = cmp.Or(m.DrainingSince, p.now())
	drain := Step{Action: DrainNode, Name: m.node.Name}
	if limits := p.group.Spec.RollingUpdate; limits != nil && limits.DrainTimeout != nil {
		drain.Overdue = p.expired(m.DrainingSince, limits.DrainTimeout.Duration)
	}
	return []Step{drain, await}
}
