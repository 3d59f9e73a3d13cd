package model

import (
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ownership"
)

// VIP4 returns the address that a floating IP can lead to. It is invalid if there is none.
func (b *Balancer) VIP4() netip.Addr {
	for _, vip := range b.VIPs() {
		if vip.Is4() {
			return vip
		}
	}
	return netip.Addr{}
}

// Families are those of the load balancer's addresses.
func (b *Balancer) Families() []v1.IPFamily {
	var families []v1.IPFamily
	for _, vip := range b.VIPs() {
		if !slices.Contains(families, FamilyOf(vip)) {
			families = append(families, FamilyOf(vip))
		}
	}
	return families
}

func (b *Balancer) tagValue(key string) string {
	if values := ownership.Values(b.Tags, key); len(values) > 0 {
		return values[0]
	}
	return ""
}

// OwnerUID is that of the Service that the load balancer was made for, which may have left it.
func (b *Balancer) OwnerUID() string { return b.tagValue(OwnerKey) }

// Users are the Services whose marks the load balancer carries.
func (b *Balancer) Users() []ownership.Owner { return ownership.Owners(b.Tags, ownership.Service) }

// Owner is the user that the load balancer was made for, unless that has left.
func (b *Balancer) Owner() (owner ownership.Owner, found bool) {
	users, uid := b.Users(), b.OwnerUID()
	if i := slices.IndexFunc(users, func(user ownership.Owner) bool { return user.UID == uid }); i >= 0 {
		return users[i], true
	}
	return owner, false
}

// DescribeOwner names, for a message, whoever decides the load balancer's settings.
func (b *Balancer) DescribeOwner() string {
	if owner, found := b.Owner(); found {
		return "Service " + owner.String()
	}
	if users := b.Users(); len(users) > 0 && b.OwnerUID() != "" {
		return "Service " + users[0].String()
	}
	return "whoever made load balancer " + b.ID
}

// Group is zero for a load balancer that is no group's.
func (b *Balancer) Group() annotation.GroupName {
	namespace, name, _ := strings.Cut(b.tagValue(GroupKey), ":")
	return annotation.GroupName{Namespace: namespace, Name: name}
}

// GroupTag marks a load balancer as the group's.
func GroupTag(group annotation.GroupName) string {
	return ownership.Tag(GroupKey, group.Namespace+":"+group.Name)
}

// Replaces gives the ID of the load balancer that this one was built to replace, or "".
func (b *Balancer) Replaces() string {
	id, _, _ := strings.Cut(b.tagValue(ReplacesKey), ":")
	return id
}

// BuiltFor reports whether this is a replacement that was built for the settings with that hash.
func (b *Balancer) BuiltFor(hash string) bool {
	return b.tagValue(ReplacesKey) == b.Replaces()+":"+hash
}

// ReplacesTag marks a load balancer as the replacement of another.
func ReplacesTag(id, hash string) string { return ownership.Tag(ReplacesKey, id+":"+hash) }

// PairedWith reports whether one of the two was built to replace the other.
func (b *Balancer) PairedWith(other *Balancer) bool {
	return b.Replaces() == other.ID || other.Replaces() == b.ID
}
