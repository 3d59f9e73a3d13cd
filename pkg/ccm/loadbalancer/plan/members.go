package plan

import (
	"fmt"
	"net/netip"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// endpoint is what Octavia tells members apart by.
type endpoint struct {
	address netip.Addr
	port    int
}

func endpointOf(member octavia.MemberSpec) endpoint { return endpoint{member.Address, member.Port} }

// memberDiff is a pool's wanted list, and how it differs from the present one.
type memberDiff struct {
	all, added []octavia.MemberSpec
	// changed hold the wanted values, with the ID and status of the present member.
	changed, removed []octavia.Member
}

// followNodes keeps the members current on a port whose other settings must stay as they are.
// Otherwise one bad annotation would become an outage at the next node replacement.
func (p *planner) followNodes(want model.Listener, pool *model.Pool) {
	steps := p.members(keepingMonitorPort(want, pool), pool, pool)
	p.activate(want.Slot, pool, len(steps) > 0)
	p.Build = append(p.Build, chained(ChainOf(want.Slot)+"members/", true, steps...)...)
}

func keepingMonitorPort(want model.Listener, pool *model.Pool) model.Listener {
	if len(pool.Members) == 0 {
		return want
	}
	members := make([]octavia.MemberSpec, len(want.Members))
	for i, member := range want.Members {
		member.MonitorPort = pool.Members[0].MonitorPort
		members[i] = member
	}
	want.Members = members
	return want
}

func (p *planner) members(want model.Listener, pool, serving *model.Pool) []model.Step {
	if want.MembersUnknown {
		if serving == nil || serving == pool {
			return nil
		}
		// The new pool must not be switched to while it is empty.
		for _, member := range serving.Members {
			want.Members = append(want.Members, member.MemberSpec)
		}
	}
	if pool.Monitor != nil && !p.lb.Claim.OwnsChild("monitor", pool.Monitor.Name, pool.Monitor.Tags) {
		want = keepingMonitorPort(want, pool)
	}
	diff := diffMembers(want.Members, pool, serving, !p.want.Serial)
	switch {
	case len(diff.added)+len(diff.changed)+len(diff.removed) == 0:
		return nil
	case p.want.Serial:
		return p.serialMembers(want.Slot, pool.ID, diff)
	}
	step := seamless(SetMembers{p.onPool(pool.ID), diff.all, len(diff.added)+len(diff.removed) == 0},
		"set the members of %s (%d added, %d changed, %d removed)",
		want.Slot, len(diff.added), len(diff.changed), len(diff.removed))
	if len(diff.removed) > 0 {
		step.Class, step.Destructive = model.Resets, true
	}
	return []model.Step{step}
}

// diffMembers keeps what is the operator's: a member drained by hand stays drained, even when
// its node port changes or its pool is replaced.
func diffMembers(wanted []octavia.MemberSpec, pool, serving *model.Pool, namesMatter bool) memberDiff {
	present := make(map[endpoint]octavia.Member, len(pool.Members))
	for _, member := range pool.Members {
		present[endpointOf(member.MemberSpec)] = member
	}
	var earlier map[netip.Addr]octavia.MemberSpec
	diff := memberDiff{all: make([]octavia.MemberSpec, 0, len(wanted))}
	for _, member := range wanted {
		have, exists := present[endpointOf(member)]
		delete(present, endpointOf(member))
		if exists {
			member.SubnetID = have.SubnetID
			member = tunedLike(member, have.MemberSpec)
			if namesMatter && member.Name != have.Name || member.MonitorPort != have.MonitorPort ||
				have.Status == octavia.Error {
				diff.changed = append(diff.changed,
					octavia.Member{MemberSpec: member, ID: have.ID, Status: have.Status})
			}
		} else {
			if earlier == nil {
				earlier = byAddress(serving)
			}
			if old, ok := earlier[member.Address]; ok {
				member = tunedLike(member, old)
			}
			diff.added = append(diff.added, member)
		}
		diff.all = append(diff.all, member)
	}
	for _, member := range pool.Members {
		if _, unwanted := present[endpointOf(member.MemberSpec)]; unwanted {
			diff.removed = append(diff.removed, member)
		}
	}
	return diff
}

func byAddress(pool *model.Pool) map[netip.Addr]octavia.MemberSpec {
	members := map[netip.Addr]octavia.MemberSpec{}
	if pool != nil {
		for _, member := range pool.Members {
			members[member.Address] = member.MemberSpec
		}
	}
	return members
}

func tunedLike(member, old octavia.MemberSpec) octavia.MemberSpec {
	member.Weight, member.Enabled, member.Backup, member.MonitorAddress = old.Weight, old.Enabled, old.Backup,
		old.MonitorAddress
	return member
}

func (p *planner) serialMembers(slot model.Slot, poolID string, diff memberDiff) []model.Step {
	target := p.onPool(poolID)
	var steps []model.Step
	for _, member := range diff.added {
		member.Name = ownership.Cut(fmt.Sprintf("member_%s_%s_%d", member.Name, member.Address, member.Port),
			ownership.MaxText)
		steps = append(steps, seamless(CreateMember{target, member}, "add member %s to %s", member.Address, slot))
	}
	for _, member := range diff.changed {
		steps = append(steps, seamless(SetMonitorPort{target, member.ID, member.MonitorPort}, "update member %s of %s",
			member.Address, slot))
	}
	for _, member := range diff.removed {
		steps = append(steps,
			removal(model.Resets, DeleteMember{target, member.ID}, "remove member %s from %s", member.Address, slot))
	}
	return steps
}
