package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// weightMark follows the name of a member that we set to weight 0, and holds its earlier weight.
const weightMark = " [moorline.io/weight="

// endpoint is what Octavia tells members apart by.
type endpoint struct {
	address netip.Addr
	port    int
}

// memberDiff is a pool's wanted list, and how it differs from the present one.
type memberDiff struct {
	all, added []octavia.MemberSpec
	// changed hold the wanted values, with the ID of the present member.
	changed, removed []octavia.Member
	// kept counts the present members that go on taking connections, and gone the removed ones
	// that are not merely NotReady.
	kept, gone int
	// unattached is set if an added member's port has yet to get its security group.
	unattached bool
	// unguarded is set if a removed member lets excluded clients in, and reweighted if a weight changes.
	unguarded, reweighted bool
}

func (d memberDiff) empty() bool { return len(d.added)+len(d.changed)+len(d.removed) == 0 }

func anyBackend(model.Backend) bool { return true }
func noBackend(model.Backend) bool  { return false }

// followNodes keeps the members current in a pool whose other settings must stay as they are.
// Otherwise one bad annotation would become an outage at the next replacement of a Node.
func (p planner) followNodes(want model.Listener, pool *model.Pool) {
	switch {
	case pool == nil || p.want.Scope == model.RestrictionsOnly || p.broken(pool.Status):
	case !pool.Read:
		p.activate(want.Slot, pool)
	default:
		p.members(keepingMonitorPort(want, pool), pool, pool, nil)
	}
}

func keepingMonitorPort(want model.Listener, pool *model.Pool) model.Listener {
	if len(pool.Members) > 0 {
		want.MonitorPort = pool.Members[0].MonitorPort
	}
	return want
}

// members returns the steps that bring the pool's members into line, and whether the pool can take
// traffic before them.
func (p planner) members(want model.Listener, pool, serving *model.Pool, after []model.Key) ([]model.Key, bool) {
	if want.KeepMembers {
		p.incomplete = true
		if serving == nil || serving == pool || len(pool.Members) > 0 {
			return nil, true
		}
		// The new pool must not be switched to while it is empty.
		for _, member := range serving.Members {
			name, _ := undrained(member.MemberSpec)
			want.NodePort, want.Backends = member.Port, append(slices.Clip(want.Backends),
				model.Backend{Node: name, Address: member.Address, SubnetID: member.SubnetID})
		}
	}
	// A Node is added only once its security group is in place. One whose port was refused is left out.
	rules := slices.Concat(p.Groups.Rules[want.NodePort], p.Groups.Rules[want.MonitorPort], keysOf(p.Groups.Narrow))
	canAdd := anyBackend
	if p.blocked(p.Groups.Attach) {
		canAdd = func(backend model.Backend) bool { return !p.Groups.Unattached.Has(backend.PortID) }
	}
	diff := p.diffMembers(want, pool, serving, canAdd)
	if diff.empty() {
		return nil, true
	}
	if len(diff.all) == 0 && len(want.Backends) > 0 && !diff.unguarded {
		// No wanted Node can be added, so the present members are better than none.
		p.incomplete = true
		return []model.Key{p.Groups.Attach}, false
	}
	after = append(slices.Clip(after), p.activate(want.Slot, pool))
	toAdd := slices.Concat(after, rules)
	if diff.unattached {
		toAdd = append(toAdd, p.Groups.Attach)
	}
	keys := p.writeMembers(model.SetMembers, want.Slot, pool, diff, after, toAdd)
	p.moves = append(p.moves, keys...)
	// If the additions are refused, Nodes that are down or gone still lose their traffic.
	if p.blocked(keys...) && len(diff.added) > 0 && (diff.kept > 0 || diff.unguarded) && !p.serial() {
		if pruned := p.diffMembers(want, pool, serving, noBackend); !pruned.empty() {
			p.writeMembers(model.PruneMembers, want.Slot, pool, pruned, after, nil)
		}
	}
	return keys, diff.kept > 0
}

func (p planner) serial() bool { return p.Request.Config.LoadBalancer.ProviderRequiresSerialAPICalls }

// writeMembers makes additions wait for toAdd, and the other changes for after.
func (p planner) writeMembers(
	op model.Op, slot model.Slot, pool *model.Pool, diff memberDiff, after, toAdd []model.Key,
) []model.Key {
	var keys []model.Key
	add := func(step model.Step, detail string, after []model.Key) {
		step.Priority, step.Detail = model.Follows, pool.ID+detail
		keys = append(keys, p.add(step, after...))
	}
	p.MovesTraffic = p.MovesTraffic || diff.reweighted || len(diff.added)+len(diff.removed) > 0
	if !p.serial() {
		step := p.step(op, slot.String(), model.SetMembersAction{PoolID: pool.ID, Members: diff.all},
			"set the members of %s (%d added, %d changed, %d removed)",
			slot, len(diff.added), len(diff.changed), len(diff.removed))
		if len(diff.removed) > 0 {
			step.Class, step.Destructive = model.Resets, diff.gone > 0
		}
		if len(diff.added) > 0 {
			after = toAdd
		}
		add(step, "", after)
		return keys
	}
	at := func(member octavia.MemberSpec) string { return fmt.Sprint(" ", member.Address, " ", member.Port) }
	for _, member := range diff.added {
		add(p.step(model.AddMember, slot.String(), model.CreateMemberAction{PoolID: pool.ID, Spec: member},
			"add member %s to %s", member.Address, slot), at(member), toAdd)
	}
	if diff.kept == 0 && len(keys) > 0 {
		after = append(slices.Clip(after), keys[0])
	}
	for _, member := range diff.changed {
		add(p.step(model.UpdateMember, slot.String(), model.UpdateMemberAction{PoolID: pool.ID, Member: member},
			"update member %s of %s", member.Address, slot), at(member.MemberSpec), after)
	}
	for _, member := range diff.removed {
		add(p.step(model.RemoveMember, slot.String(), model.DeleteMemberAction{PoolID: pool.ID, ID: member.ID},
			"remove member %s from %s", member.Address, slot).Removing(model.Resets), at(member.MemberSpec), after)
	}
	return keys
}

// diffMembers keeps what is the operator's: a member drained by hand stays drained, even when
// its node port changes or its pool is replaced.
func (p planner) diffMembers(
	want model.Listener, pool, serving *model.Pool, canAdd func(model.Backend) bool,
) memberDiff {
	present := make(map[endpoint]int, len(pool.Members))
	for i, member := range pool.Members {
		present[endpoint{member.Address, member.Port}] = i
	}
	var earlier map[netip.Addr]octavia.MemberSpec
	diff, stays, down := memberDiff{}, make([]bool, len(pool.Members)), 0
	diff.all = make([]octavia.MemberSpec, 0, len(want.Backends))
	for _, backend := range want.Backends {
		member := p.newMember(want, backend)
		i, exists := present[endpoint{member.Address, member.Port}]
		switch {
		case exists && backend.Unguarded:
			diff.unguarded, down = true, down+1
			continue
		case exists && backend.Down && !p.lb.Features.Proxies:
			// OVN has no weights, so the member goes.
			down++
			continue
		case exists:
			have := pool.Members[i]
			member, stays[i] = p.updatedMember(member, have.MemberSpec, backend.Down), true
			if member != have.MemberSpec || have.Status == octavia.Error ||
				!p.lb.Features.Proxies && have.Status.Pending() {
				diff.changed = append(diff.changed, octavia.Member{MemberSpec: member, ID: have.ID})
			}
			if diff.reweighted = diff.reweighted || member.Weight != have.Weight; !backend.Down {
				diff.kept++
			}
		case backend.Down || backend.Unusable || !canAdd(backend):
			continue
		default:
			if earlier == nil {
				earlier = byAddress(serving)
			}
			if old, ok := earlier[member.Address]; ok {
				member = tunedLike(member, old)
			}
			diff.added = append(diff.added, member)
			diff.unattached = diff.unattached || p.Groups.Unattached.Has(backend.PortID)
		}
		diff.all = append(diff.all, member)
	}
	for i, member := range pool.Members {
		if !stays[i] {
			diff.removed = append(diff.removed, member)
		}
	}
	diff.gone = len(diff.removed) - down
	return diff
}

func (p planner) newMember(want model.Listener, backend model.Backend) octavia.MemberSpec {
	name := backend.Node
	if p.serial() {
		name = fmt.Sprintf("member_%s_%s_%d", name, backend.Address, want.NodePort)
	}
	return octavia.MemberSpec{
		Name: ownership.Cut(name, ownership.MaxText), Address: backend.Address, Port: want.NodePort,
		SubnetID: backend.SubnetID, MonitorPort: want.MonitorPort, Weight: 1, Enabled: true,
	}
}

// updatedMember gives a member that is down weight 0, which keeps its open connections.
func (p planner) updatedMember(member, have octavia.MemberSpec, down bool) octavia.MemberSpec {
	member = tunedLike(member, have)
	if member.SubnetID = have.SubnetID; p.serial() {
		member.Name, _ = undrained(have)
	}
	if down && member.Weight > 0 {
		mark := weightMark + strconv.Itoa(member.Weight) + "]"
		member.Name, member.Weight = ownership.Cut(member.Name, ownership.MaxText-len(mark))+mark, 0
	}
	return member
}

// undrained gives a member's name and weight from before we drained it. A weight that the operator
// has set since then counts.
func undrained(member octavia.MemberSpec) (name string, weight int) {
	name, rest, marked := strings.Cut(member.Name, weightMark)
	if earlier, err := strconv.Atoi(strings.TrimSuffix(rest, "]")); marked && member.Weight == 0 && err == nil {
		return name, earlier
	}
	return name, member.Weight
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
	_, member.Weight = undrained(old)
	member.Enabled, member.Backup, member.MonitorAddress = old.Enabled, old.Backup, old.MonitorAddress
	return member
}
