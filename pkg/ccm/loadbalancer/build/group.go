package build

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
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
		} else {
			g.found()
		}
	}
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
			rank := rankOf(lb.Floating != nil, lb.ID == b.Record.LoadBalancerID, lb == b.Target)
			if best == nil || rank > bestRank || rank == bestRank && lb.CreatedAt.Before(best.CreatedAt.Time) {
				best, bestRank = lb, rank
			}
		}
	}
	return best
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
		if b.Target == nil || b.Target.ID != shared.ID || !b.Target.Claim.Marked {
			return 0
		}
		return rankOf(true, b.Settings.Internal == (shared.Floating == nil))
	})
	if found {
		heir.LeadsGroup, heir.Target.Claim.Owns = true, true
	}
}

// found picks the Service whose load balancer becomes the group's. One that has an address keeps it.
func (g group) found() {
	founder, found := g.choose(func(b builder) int {
		owned := b.Record.Group == g.name.String() && !b.Record.Guest
		return rankOf(true, owned, b.Outgoing != nil || b.Target != nil && b.Target.Claim.Owns)
	})
	awaits := fmt.Sprintf("a Service in namespace %s to name the group, with valid settings", g.name.Namespace)
	if found {
		founder.LeadsGroup, awaits = true, fmt.Sprintf("Service %s to get the load balancer", founder.Owner)
	}
	for _, b := range g.members {
		if !b.LeadsGroup {
			b.AwaitsGroup = awaits
		}
	}
}

// choose returns the oldest Service of the highest rank above zero that can own the load balancer.
func (g group) choose(rank func(builder) int) (chosen builder, found bool) {
	highest := 0
	for _, b := range g.members {
		if b.Owner.Namespace == g.name.Namespace && b.Invalid == nil && !b.Paused && rank(b) > highest {
			chosen, highest = b, rank(b)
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
