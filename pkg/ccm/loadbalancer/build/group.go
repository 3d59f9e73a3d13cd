package build

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/securitygroup"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// group is the Services that name one group, the oldest first. One of them owns its load balancer, and the
// others are guests.
type group struct {
	name    annotation.GroupName
	members []builder
}

// placeGroups points the Services of each group at one load balancer.
func placeGroups(all []builder) {
	groups := map[annotation.GroupName][]builder{}
	for _, b := range all {
		if name := b.Settings.Group; !name.IsZero() && !b.Deleting {
			groups[name] = append(groups[name], b)
		}
	}
	for name, members := range groups {
		slices.SortFunc(members, func(x, y builder) int {
			return cmp.Or(x.Object.CreationTimestamp.Compare(y.Object.CreationTimestamp.Time),
				cmp.Compare(x.Owner.String(), y.Owner.String()))
		})
		g := group{name, members}
		if lb := g.balancer(); lb != nil {
			g.share(lb)
		} else if unread := g.unread(); unread != nil {
			g.await(fmt.Sprintf("the load balancer of Service %s to be read", unread.Owner))
		} else {
			g.found()
		}
	}
}

// unread is a Service whose load balancer may be the group's, and could not be read. It is nil if there is none.
func (g group) unread() *model.Desired {
	for _, other := range g.members[0].request.Services {
		if want := g.members[0].others[other.Owner.UID]; want.Found.Err != nil && !want.Deleting &&
			want.Settings.Group == g.name &&
			(want.Owner.Namespace == g.name.Namespace || want.Record.Group == g.name.String()) {
			return want
		}
	}
	return nil
}

// balancer is the group's, or nil. Of several, it is the one that clients use.
func (g group) balancer() *model.Use {
	var best *model.Use
	bestRank := 0
	for _, b := range g.members {
		for _, lb := range b.all {
			if lb.Group() != g.name || !lb.Claim.Joined() || lb.Status == octavia.PendingDelete {
				continue
			}
			published := lb.ID == b.Record.LoadBalancerID
			// Applied together, a new Service may be quicker than one whose address is to be the group's.
			if lb.Floating == nil && !published &&
				(slices.ContainsFunc(g.members, g.bringsAddress) || lb.Claim.Owns && g.passesOver(b)) {
				continue
			}
			rank := rankOf(lb.Floating != nil, published, lb == b.Target)
			if best == nil || rank > bestRank || rank == bestRank && lb.CreatedAt.Before(best.CreatedAt.Time) {
				best, bestRank = lb, rank
			}
		}
	}
	return best
}

// passesOver reports whether the Service can no longer get the first address that the others wait for,
// and one of them can.
func (g group) passesOver(owner builder) bool {
	return owner.Record.Group != g.name.String() && !owner.Paused && !owner.couldOwn() &&
		slices.ContainsFunc(g.members, func(b builder) bool {
			return b.Owner.Namespace == g.name.Namespace && b.couldOwn()
		})
}

// rankOf orders by the first merit, then by the second, and so on.
func rankOf(merits ...bool) (rank int) {
	for _, merit := range merits {
		if rank *= 2; merit {
			rank++
		}
	}
	return rank
}

func (g group) share(shared *model.Use) {
	for _, b := range g.members {
		i := slices.IndexFunc(b.all, func(lb *model.Use) bool { return lb.ID == shared.ID })
		switch {
		case i < 0, b.Target != nil && b.Target.Claim.NeedsConsent():
		case b.all[i].Claim.Owns:
			b.LeadsGroup = true
		default:
			b.Target = b.all[i]
		}
	}
	if _, owned := shared.Owner(); owned {
		return
	}
	// With no owner, nobody could mend the address or replace the load balancer.
	heir, found := g.choose(func(b builder) int {
		if b.Target == nil || b.Target.ID != shared.ID || !b.Target.Claim.Marked || !b.mayOwn() {
			return 0
		}
		agrees := len(b.outdated(b.Target))+len(b.fixedAddresses(b.Target)) == 0
		return rankOf(true, b.Settings.Internal == (shared.Floating == nil), agrees)
	})
	if found {
		heir.LeadsGroup, heir.Target.Claim.Owns = true, true
	}
}

// bringsAddress reports whether a Service of the group's namespace was published on a load balancer of its own
// that is not the group's yet.
func (g group) bringsAddress(b builder) bool {
	return b.Owner.Namespace == g.name.Namespace && slices.ContainsFunc(b.all, func(lb *model.Use) bool {
		return lb.Claim.Owns && lb.ID == b.Record.LoadBalancerID && lb.Group() != g.name && !b.leavesToGroup(lb)
	})
}

// found picks the Service whose load balancer becomes the group's. Where one has an address, the others
// wait for it, since that address would otherwise be lost.
func (g group) found() {
	borrows := func(b builder) bool { return b.Target != nil && !b.Target.Claim.Owns && b.Target.Claim.Joined() }
	founder, found := g.choose(func(b builder) int {
		owned := b.Record.Group == g.name.String() && !b.Record.Guest
		builds := b.Outgoing != nil || b.Target != nil && b.Target.Claim.Owns
		return rankOf(true, owned, g.bringsAddress(b), borrows(b), builds && !g.passesOver(b), b.couldOwn())
	})
	var awaits string
	switch {
	case !found:
		awaits = fmt.Sprintf("a Service in namespace %s to name the group", g.name.Namespace)
	case borrows(founder):
		awaits = fmt.Sprintf("%s, whose load balancer Service %s shares, to name the group too. "+
			"For a new address, remove %s from Service %[2]s",
			founder.Target.DescribeOwner(), founder.Owner, annotation.LoadBalancerID)
	case !founder.mayOwn():
		awaits = fmt.Sprintf("Service %s, which is paused or has an invalid setting", founder.Owner)
	default:
		founder.LeadsGroup, awaits = true, fmt.Sprintf("Service %s to get the load balancer", founder.Owner)
	}
	g.await(awaits)
}

func (g group) await(what string) {
	for _, b := range g.members {
		if !b.LeadsGroup {
			b.AwaitsGroup = what
		}
	}
}

func (b builder) mayOwn() bool { return b.Invalid == nil && !b.Paused }

// couldOwn tries a build, so that a Service that waits for its Secret, say, holds up no other.
func (b builder) couldOwn() bool {
	if !b.mayOwn() {
		return false
	}
	trial := *b.Desired
	b.Desired = &trial
	b.build()
	leak := securitygroup.For(*b.request, trial.Access, b.seen.Groups).Leak
	return trial.Scope == model.Everything && trial.Features.RangeObstacle(trial.Exposure, leak) == "" &&
		!slices.ContainsFunc(trial.Listeners, func(listener model.Listener) bool { return listener.Err != nil })
}

// choose returns the oldest Service of the highest rank above zero in the group's own namespace.
func (g group) choose(rank func(builder) int) (chosen builder, found bool) {
	highest := 0
	for _, b := range g.members {
		if b.Owner.Namespace != g.name.Namespace {
			continue
		}
		if own := rank(b); own > highest {
			chosen, highest = b, own
		}
	}
	return chosen, highest > 0
}

// leavesToGroup reports whether the Service has left a group whose other members stay on its load balancer.
func (b builder) leavesToGroup(lb *model.Use) bool {
	name := lb.Group()
	return !name.IsZero() && name != b.Settings.Group && slices.ContainsFunc(lb.Users(), func(u ownership.Owner) bool {
		other := b.others[u.UID]
		return other != nil && other.Settings.Group == name && !other.Deleting
	})
}
