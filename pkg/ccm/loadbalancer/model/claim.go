package model

import (
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// The keys of our tags on Octavia objects, beside those of package ownership.
const (
	// OwnerKey holds the UID of the Service that a load balancer was made for. It stays when
	// that Service leaves guests behind, so that the last of them deletes the load balancer.
	OwnerKey = "owner"
	// HeldKey holds a Service's UID and a setting that was held at adoption.
	HeldKey = "held"
	// SlotKey holds the port that a pool is for, which nothing else says until a listener uses it.
	SlotKey = "port"
	// UserTagKey repeats a tag that the Service asked for, so that it can be removed again.
	UserTagKey = "user-tag"
	// ManagedKey names an optional listener setting that we made, and so may clear.
	ManagedKey = "manages"
	// ClosedKey is on a listener that we disabled, and so may enable again.
	ClosedKey = "closed"
	// TrialKey is on a disabled listener that tests a port's new protocol. It holds that port.
	TrialKey = "trial"
	// PreviousListenerKey is on a pool whose listener is being replaced. It holds the way back.
	PreviousListenerKey = "previous-listener"
	// GroupKey holds the namespace and name of the group that a load balancer is for.
	GroupKey = "group"
	// ReplacesKey holds the ID of the load balancer that this one was built to replace, and a hash of the
	// settings that it was built for.
	ReplacesKey = "replaces"
	// ShareWithKey is set by an operator. It holds a namespace whose Services may join the load balancer.
	ShareWithKey = "share-with"
)

// Claim is how a Service stands to one load balancer.
type Claim struct {
	Identity
	// Owns is set when the load balancer was made for the Service. Otherwise it is borrowed.
	Owns bool
	// Marked is set when the load balancer carries the Service's UID.
	Marked bool
	// Adopting is set when cloud-provider-openstack served the Service here.
	Adopting bool
	// Former is an earlier Service of the same name whose marks the load balancer carries, if any.
	Former ownership.Owner
	// Restored is set when there is a Former and nobody asked to adopt from it.
	Restored bool
	// Unproven is set when only a name says that cloud-provider-openstack served the Service here.
	Unproven bool

	anyClusterName bool
}

// Claim judges a load balancer that carries the Service's mark, or that the Service points at.
// With adopt, what was made for the same name under another UID or cluster name counts too.
func (id Identity) Claim(lb octavia.LoadBalancer, adopt bool) Claim {
	claim := Claim{Identity: id, anyClusterName: adopt}
	users, owners := ownership.Owners(lb.Tags, ownership.Service), ownership.Values(lb.Tags, OwnerKey)
	if slices.Contains(users, id.Owner) {
		claim.Marked, claim.Owns = true, slices.Contains(owners, id.Owner.UID)
		return claim
	}
	if i := slices.IndexFunc(users, id.Owner.SameName); i >= 0 {
		claim.Former, claim.Restored = users[i], !adopt
		claim.Owns = slices.Contains(owners, claim.Former.UID)
		return claim
	}
	claim.Owns = len(owners) == 0 && (claim.isName(lb.Name) || lb.Name == id.LegacyName())
	claim.Adopting = claim.Owns || slices.ContainsFunc(lb.Tags, claim.isName)
	return claim
}

func (c Claim) isName(name string) bool {
	return name == c.Name() || c.anyClusterName && c.IsNameInAnyCluster(name)
}

// Joined reports whether the Service uses the load balancer already.
func (c Claim) Joined() bool {
	return !c.NeedsConsent() && (c.Marked || c.Adopting || c.Former.UID != "")
}

// NeedsConsent reports whether the load balancer may be another cluster's, and so must be left alone.
func (c Claim) NeedsConsent() bool { return c.Restored || c.Unproven }

// IsTag reports whether a tag stands for the Service, now or before.
func (c Claim) IsTag(tag string) bool {
	return c.Joined() && (tag == c.Owner.Tag() || c.Former.UID != "" && tag == c.Former.Tag() || c.isName(tag))
}

// OwnsListener goes by tags and names. Going by the port would take over another Service's listener.
func (c Claim) OwnsListener(listener octavia.Listener) bool {
	if users := ownership.Owners(listener.Tags, ownership.Service); len(users) > 0 {
		return c.IsTag(users[0].Tag())
	}
	if slices.ContainsFunc(listener.Tags, c.IsTag) {
		return true
	}
	// Old releases of cloud-provider-openstack tagged nothing.
	untagged := !slices.ContainsFunc(listener.Tags, func(tag string) bool { return tag != "" })
	return untagged && c.Adopting && c.Owns && HasChildName(listener.Name, "listener")
}

// OwnsChild judges the pool of a listener of ours, or the monitor of a pool of ours. These are
// not marked at adoption, where each write is a risk, so their usual name counts too.
func (c Claim) OwnsChild(kind, name string, tags []string) bool {
	if users := ownership.Owners(tags, ownership.Service); len(users) > 0 {
		return users[0] == c.Owner || c.Owner.SameName(users[0])
	}
	return HasChildName(name, kind)
}

// HasChildName reports whether a name has the form of Identity.ChildName.
func HasChildName(name, kind string) bool {
	rest, ok := strings.CutPrefix(name, kind+"_")
	afterIndex := strings.TrimLeft(rest, "0123456789")
	return ok && afterIndex != rest && strings.HasPrefix(afterIndex, "_")
}
