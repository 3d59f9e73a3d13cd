package model

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// Observed is what the cloud has for one Service.
type Observed struct {
	// Target is the load balancer that should serve it, or nil.
	Target *Balancer
	// Leftovers are others that it still uses: one being replaced or left, or a duplicate.
	Leftovers []*Balancer
	// FloatingIPs are those that the Service marked, names or last published.
	FloatingIPs []neutron.FloatingIP
}

// All returns the target, if any, and the leftovers.
func (o Observed) All() []*Balancer {
	if o.Target == nil {
		return o.Leftovers
	}
	return append([]*Balancer{o.Target}, o.Leftovers...)
}

// Balancer is a load balancer with its parts.
type Balancer struct {
	octavia.LoadBalancer
	Claim Claim
	// Floating is the floating IP that is bound to it, or nil.
	Floating *neutron.FloatingIP
	// Own and Foreign are its listeners, and OwnPools the Service's pools. They are not read
	// while it is pending.
	Own, Foreign []octavia.Listener
	OwnPools     []*Pool
	ForeignPools []octavia.Pool
}

// Pool is a pool with its parts.
type Pool struct {
	octavia.Pool
	Members []octavia.Member
	Monitor *octavia.Monitor
}

// Sort divides the load balancer's children into the Service's and other people's.
func (b *Balancer) Sort(listeners []octavia.Listener, pools []octavia.Pool) {
	b.Own, b.Foreign, b.OwnPools, b.ForeignPools = nil, nil, nil, nil
	for _, listener := range listeners {
		if b.Claim.OwnsListener(listener) {
			b.Own = append(b.Own, listener)
		} else {
			b.Foreign = append(b.Foreign, listener)
		}
	}
	for _, pool := range pools {
		serving := slices.ContainsFunc(b.Own, func(l octavia.Listener) bool { return l.PoolID == pool.ID })
		inherited := b.Claim.Adopting && len(ownership.Owners(pool.Tags, ownership.Service)) == 0
		if slices.ContainsFunc(pool.Tags, b.Claim.IsTag) ||
			serving && (inherited || b.Claim.OwnsChild("pool", pool.Name, pool.Tags)) {
			b.OwnPools = append(b.OwnPools, &Pool{Pool: pool})
		} else {
			b.ForeignPools = append(b.ForeignPools, pool)
		}
	}
}

// OtherUsers returns the tags of the other Services that use the load balancer.
func (b *Balancer) OtherUsers() []string {
	return slices.DeleteFunc(slices.Clone(b.Tags), func(tag string) bool {
		user := strings.HasPrefix(tag, NamePrefix) || len(ownership.Owners([]string{tag}, ownership.Service)) > 0
		return !user || b.Claim.IsTag(tag) || b.IsOutdatedName(tag)
	})
}

// IsOutdatedName reports whether a tag is the Service's name from before the cluster was renamed.
func (b *Balancer) IsOutdatedName(tag string) bool {
	return b.Claim.Joined() && !slices.Contains(b.Tags, b.Claim.Name()) && b.Claim.IsNameInAnyCluster(tag)
}

// Shared reports whether anybody else depends on the load balancer.
func (b *Balancer) Shared() bool { return len(b.Foreign) > 0 || len(b.OtherUsers()) > 0 }

// VIP4 returns the address that a floating IP can lead to. It is invalid if there is none.
func (b *Balancer) VIP4() netip.Addr {
	for _, vip := range b.VIPs() {
		if vip.Is4() {
			return vip
		}
	}
	return netip.Addr{}
}

// Served reports whether clients were ever sent to the load balancer.
func (b *Balancer) Served(published Published) bool {
	if b.Floating != nil || b.ID == published.LoadBalancerID || !b.Claim.Marked {
		return true
	}
	return published.LoadBalancerID == "" && slices.Contains(published.Addresses, b.VIPAddress)
}

// Published is what a Service says of itself from earlier passes. Its author can edit all of
// it, so it points at resources and never proves that they are ours.
type Published struct {
	// Recorded is set when we wrote it, and not cloud-provider-openstack.
	Recorded       bool
	Guest          bool
	LoadBalancerID string
	FloatingIPID   string
	FloatingSubnet string
	Held           []string
	Addresses      []netip.Addr
}
