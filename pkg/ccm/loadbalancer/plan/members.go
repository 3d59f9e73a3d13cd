package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// endpoint is what Octavia tells members apart by.
type endpoint struct {
	address netip.Addr
	port    int
}

// memberDiff is a pool's wanted list, and how it differs from the present one.
type memberDiff struct {
	all, added []octavia.MemberSpec
	// changed and drained hold the wanted values, with the ID of the present member.
	changed, drained, removed []octavia.Member
	// kept counts the present members that go on taking connections. gone counts those that lose them
	// now, and are not merely NotReady. draining counts those of all that are to go.
	kept, gone, draining int
	// drainEnds is the end of the first drain that is under way already.
	drainEnds time.Time
	// unattached is set if an added member's port has yet to get its security group.
	unattached bool
	// unguarded is set if a removed member lets excluded clients in, and reweighted if a weight changes.
	unguarded, reweighted bool
}

func (d memberDiff) empty() bool {
	return len(d.added)+len(d.changed)+len(d.drained)+len(d.removed) == 0
}

func (d memberDiff) String() string {
	text := fmt.Sprintf("%d added, %d changed, %d removed", len(d.added), len(d.changed), len(d.removed))
	if d.draining > 0 {
		text += fmt.Sprintf(", %d draining", d.draining)
	}
	return text
}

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
			tuning := model.TuningOf(member.MemberSpec)
			if !tuning.DrainingSince.IsZero() {
				continue
			}
			want.Backends = append(slices.Clip(want.Backends),
				model.Backend{Node: tuning.Name, Address: member.Address, Port: member.Port, SubnetID: member.SubnetID})
		}
	}
	// A Node is added only once its security group is in place. One whose port was refused is left out.
	rules := slices.Concat(p.rulesFor(want), p.Groups.Rules[want.MonitorPort], keysOf(p.Groups.Narrow))
	canAdd := anyBackend
	if p.blocked(p.Groups.Attach) {
		canAdd = func(backend model.Backend) bool { return !p.Groups.Unattached.Has(backend.PortID) }
	}
	diff := p.diffMembers(want, pool, serving, canAdd)
	if diff.empty() {
		p.awaitDrain(diff.drainEnds)
		return nil, true
	}
	// A pod that is gone must not stay, since any other may get its address.
	onNodePort := func(member octavia.Member) bool { return member.Port == want.NodePort }
	mustPrune := diff.unguarded || p.want.Pods != nil && !slices.ContainsFunc(pool.Members, onNodePort)
	if len(diff.all) == diff.draining && len(want.Backends) > 0 && !mustPrune {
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
	// The address must not move to members that have died since the replacement was built.
	if p.want.Moving() && p.lb == p.want.Target &&
		(diff.kept == 0 || p.want.Pods != nil && len(diff.drained)+len(diff.removed) > 0) {
		p.needed = append(p.needed, keys...)
	}
	// If the additions are refused, Nodes that are down or gone still lose their traffic.
	if !p.blocked(keys...) {
		p.awaitDrain(diff.drainEnds)
	} else if len(diff.added) > 0 && (diff.kept > 0 || mustPrune) && !p.serial() {
		pruned := p.diffMembers(want, pool, serving, noBackend)
		if pruned.empty() || !p.blocked(p.writeMembers(model.PruneMembers, want.Slot, pool, pruned, after, nil)...) {
			p.awaitDrain(pruned.drainEnds)
		}
	}
	return keys, diff.kept > 0
}

// rulesFor gives the steps that open the ports of the listener's members.
func (p planner) rulesFor(want model.Listener) []model.Key {
	rules := p.Groups.Rules
	if p.lb.Features.Proxies {
		rules = p.Groups.ProxyRules
	}
	keys := rules[want.NodePort]
	if len(rules) > 0 {
		for _, backend := range want.Backends {
			for _, key := range rules[backend.Port] {
				if !slices.Contains(keys, key) {
					keys = append(slices.Clip(keys), key)
				}
			}
		}
	}
	return keys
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
	p.MovesTraffic = p.MovesTraffic || diff.reweighted || len(diff.added)+len(diff.drained)+len(diff.removed) > 0
	if !p.serial() {
		step := p.step(op, slot.String(), model.SetMembersAction{PoolID: pool.ID, Members: diff.all},
			"set the members of %s (%s)", slot, diff)
		if len(diff.drained)+len(diff.removed) > 0 {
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
	for _, member := range diff.drained {
		add(p.step(model.UpdateMember, slot.String(), model.UpdateMemberAction{PoolID: pool.ID, Member: member},
			"drain member %s of %s", member.Address, slot).Removing(model.Resets), at(member.MemberSpec), after)
	}
	for _, member := range diff.removed {
		step := p.step(model.RemoveMember, slot.String(), model.DeleteMemberAction{PoolID: pool.ID, ID: member.ID},
			"remove member %s from %s", member.Address, slot)
		step.Class, step.Destructive = model.Resets, model.TuningOf(member.MemberSpec).DrainingSince.IsZero()
		add(step, at(member.MemberSpec), after)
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
	diff, wanted := memberDiff{}, make([]bool, len(pool.Members))
	diff.all = make([]octavia.MemberSpec, 0, len(want.Backends))
	for _, backend := range want.Backends {
		member := p.newMember(want, backend)
		i, exists := present[endpoint{member.Address, member.Port}]
		if exists {
			wanted[i] = true
		}
		switch {
		// OVN has no weights, so a member that is down goes.
		case exists && (backend.Unguarded || backend.Down && !p.lb.Features.Proxies):
			diff.removed, diff.unguarded = append(diff.removed, pool.Members[i]), diff.unguarded || backend.Unguarded
			continue
		case exists:
			have := pool.Members[i]
			member = p.updatedMember(member, have.MemberSpec, backend.Down)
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
		if !wanted[i] {
			p.dismiss(&diff, want, member, pool == serving && p.mayHaveConnections(want, member))
		}
	}
	return diff
}

func (p planner) newMember(want model.Listener, backend model.Backend) octavia.MemberSpec {
	name, port := backend.Node, cmp.Or(backend.Port, want.NodePort)
	if backend.Pod != nil {
		name = backend.Pod.Name
	}
	if p.serial() {
		name = fmt.Sprintf("member_%s_%s_%d", name, backend.Address, port)
	}
	return octavia.MemberSpec{
		Name: ownership.Cut(name, ownership.MaxText), Address: backend.Address, Port: port,
		SubnetID: backend.SubnetID, MonitorPort: want.MonitorPort, Weight: 1, Enabled: true,
	}
}

// updatedMember gives a member that is down weight 0, which keeps its open connections.
func (p planner) updatedMember(member, have octavia.MemberSpec, down bool) octavia.MemberSpec {
	member = tunedLike(member, have)
	if member.SubnetID = have.SubnetID; p.serial() {
		member.Name = model.TuningOf(have).Name
	}
	if down && member.Weight > 0 {
		member.Name, member.Weight = model.Tuning{Name: member.Name, Weight: member.Weight}.Marked(), 0
	}
	return member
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
	member.Weight = model.TuningOf(old).Weight
	member.Enabled, member.Backup, member.MonitorAddress = old.Enabled, old.Backup, old.MonitorAddress
	return member
}
