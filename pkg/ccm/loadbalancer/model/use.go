package model

import (
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// Use is a load balancer as one Service sees it.
type Use struct {
	*Balancer
	Claim Claim
	// Floating is the floating IP that is bound to it, or nil.
	Floating *neutron.FloatingIP
	// Own and Foreign are its listeners.
	Own, Foreign           []octavia.Listener
	OwnPools, ForeignPools []*Pool

	Features Features
	Exposure Exposure
	// Wanted is set for a leftover: the Service's ports as this load balancer's provider needs them.
	// Editable is set if nothing is wrong with them.
	Wanted   []Listener
	Editable bool
}

// UseOf divides the load balancer's children into the Service's and other people's.
func UseOf(lb *Balancer, claim Claim) *Use {
	u := &Use{Balancer: lb, Claim: claim}
	for _, listener := range lb.Listeners {
		if claim.OwnsListener(listener) {
			u.Own = append(u.Own, listener)
		} else {
			u.Foreign = append(u.Foreign, listener)
		}
	}
	for _, pool := range lb.Pools {
		serving := slices.ContainsFunc(u.Own, func(l octavia.Listener) bool { return l.PoolID == pool.ID })
		inherited := claim.Adopting && len(ownership.Owners(pool.Tags, ownership.Service)) == 0
		// Once somebody deletes its listener, only its name says whose an adopted pool is.
		stranded := claim.Joined() && len(pool.Listeners) == 0 && claim.OwnsChild("pool", pool.Name, pool.Tags) &&
			strings.HasSuffix(pool.Name, "_"+claim.Name())
		if slices.ContainsFunc(pool.Tags, claim.IsTag) || stranded ||
			serving && (inherited || claim.OwnsChild("pool", pool.Name, pool.Tags)) {
			u.OwnPools = append(u.OwnPools, pool)
		} else {
			u.ForeignPools = append(u.ForeignPools, pool)
		}
	}
	return u
}

// OtherUsers returns the tags of the other Services that use the load balancer.
func (u *Use) OtherUsers() []string {
	return slices.DeleteFunc(u.TagsOfOthers(), func(tag string) bool {
		return !strings.HasPrefix(tag, NamePrefix) && !HasKey(tag, string(ownership.Service))
	})
}

// TagsOfOthers returns the load balancer's tags without those that stand for the Service.
func (u *Use) TagsOfOthers() []string {
	c := u.Claim
	// A tag with the Service's name is from before the cluster was renamed, unless today's is there too.
	renamed := c.Joined() && !slices.Contains(u.Tags, c.Name())
	held := func(tag, uid string) bool { return strings.HasPrefix(tag, ownership.Tag(HeldKey, uid+":")) }
	return slices.DeleteFunc(slices.Clone(u.Tags), func(tag string) bool {
		return tag == "" || c.IsTag(tag) || renamed && c.IsNameInAnyCluster(tag) ||
			held(tag, c.Owner.UID) || held(tag, c.Former.UID)
	})
}

// HasKey reports whether a tag is ours and has the key.
func HasKey(tag, key string) bool { return strings.HasPrefix(tag, ownership.Tag(key, "")) }

// Shared reports whether anybody else depends on the load balancer.
func (u *Use) Shared() bool { return len(u.Foreign) > 0 || len(u.OtherUsers()) > 0 }

// Served reports whether clients were ever sent to the load balancer.
func (u *Use) Served(record Record) bool {
	if u.Floating != nil || u.ID == record.LoadBalancerID || !u.Claim.Marked {
		return true
	}
	return record.LoadBalancerID == "" && slices.Contains(record.Addresses, u.VIPAddress)
}

// Irreplaceable says why a new load balancer cannot take this one's place, or returns "".
func (u *Use) Irreplaceable(record Record) string {
	switch {
	case !u.Claim.Owns:
		return "this Service does not own it"
	case !u.Claim.Marked:
		return "it was in ERROR before it could be adopted"
	case u.Shared():
		return "it is shared"
	case u.Floating == nil && record.FloatingIPID == "" || !u.VIPAddress.Is4():
		return "it has no floating IP that could move"
	}
	return ""
}

// Unfinished reports whether OVN is still at work on a listener or pool under an ACTIVE load
// balancer. PENDING_UPDATE does not count, because Zed's provider leaves that behind after a write
// to a monitor. Real work keeps the load balancer or a member pending too.
func Unfinished(status octavia.Status) bool {
	return status.Pending() && status != octavia.PendingUpdate
}

// HasPendingChild is Unfinished for a pool's members and monitor. A monitor without our mark does
// not count: OVN never makes one that came in the load balancer's own request.
func (p *Pool) HasPendingChild() bool {
	monitor := p.Monitor
	return monitor != nil && monitor.Status.Pending() && len(ownership.Owners(monitor.Tags, ownership.Service)) > 0 ||
		slices.ContainsFunc(p.Members, func(member octavia.Member) bool { return member.Status.Pending() })
}
