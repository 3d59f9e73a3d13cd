package build

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// differences describes the settings that are not as the Service asks.
type differences []string

func (d *differences) compare(name, asked, actual string) {
	if asked != "" && asked != actual {
		*d = append(*d, fmt.Sprintf("%s is %q, not %q", name, actual, asked))
	}
}

func (d differences) String() string { return strings.Join(d, "; ") }

// ownVIPPlacement is what the Service itself, or its class, says about the VIP.
func (b builder) ownVIPPlacement() (subnetID, networkID string) {
	levels := b.vipLevels()
	return cmp.Or(levels[0].SubnetID, levels[1].SubnetID), cmp.Or(levels[0].NetworkID, levels[1].NetworkID)
}

// outdated lists the Service's own settings that only a new load balancer can follow. A changed default
// in cloud.conf is meant for new Services.
func (b builder) outdated(lb *model.Use) (found differences) {
	s := b.Settings
	// Octavia knows the amphora driver by three names.
	amphora := []string{"amphora", "amphorav2", "octavia"}
	sameDriver := slices.Contains(amphora, s.Provider) && slices.Contains(amphora, lb.Provider)
	if s.Has(annotation.Provider) && !sameDriver {
		found.compare("the provider", s.Provider, lb.Provider)
	}
	if s.Asks("flavor-id") && lb.Features.Flavors {
		found.compare("flavor-id", s.FlavorID, lb.FlavorID)
	}
	if s.Asks("availability-zone") && lb.Features.Zones {
		found.compare("availability-zone", s.Zone, lb.AvailabilityZone)
	}
	if subnetID, networkID := b.ownVIPPlacement(); s.PortID == "" {
		found.compare("subnet-id", subnetID, lb.VIPSubnetID)
		found.compare("network-id", networkID, lb.VIPNetworkID)
	}
	return found
}

func (b builder) fixedSettingsHash() string {
	if !b.Settings.AllowReplacement {
		return ""
	}
	s := b.Settings
	subnetID, networkID := b.ownVIPPlacement()
	return ownership.Hash(s.Provider, s.FlavorID, s.Zone, subnetID, networkID)
}

// wantsReplaced is false for a load balancer that was built for these very settings, however it turned out.
// Otherwise one that the cloud builds differently would be replaced for ever.
func (b builder) wantsReplaced(lb *model.Use) bool {
	return b.Settings.AllowReplacement && lb.Claim.Owns && !lb.BuiltFor(b.BuiltFor) && len(b.outdated(lb)) > 0
}

// isOutgoing reports whether the load balancer has the address, and is to hand it to another.
func (b builder) isOutgoing(lb *model.Use) bool {
	return b.wantsReplaced(lb) && b.obstacleToReplacing(lb) == ""
}

// isObsolete reports whether the load balancer has neither the address nor the settings.
func (b builder) isObsolete(lb *model.Use) bool {
	return lb.Floating == nil && b.wantsReplaced(lb) &&
		slices.ContainsFunc(b.all, func(other *model.Use) bool { return other.Claim.Owns && other.Floating != nil })
}

// obstacleToReplacing says why the address and all who use it cannot move, or returns "".
func (b builder) obstacleToReplacing(lb *model.Use) string {
	switch {
	case !lb.Claim.Marked:
		return "it has not been adopted yet"
	case b.Settings.Internal:
		return "only a floating IP can move, and the Service is internal"
	case len(lb.VIPs()) > 1 || len(b.Families()) > 1:
		return "only a floating IP can move, and the Service is dual-stack"
	case lb.Floating == nil:
		return "only a floating IP can move, and the Service has none"
	case b.Settings.PortID != "":
		return "port-id ties its address to one port"
	case lb.Status == octavia.Error && lb.Shared():
		return "it is in ERROR, so the Services that share it could not leave"
	}
	strangers := lb.OtherUsers()
	for _, user := range lb.Users() {
		if other := b.others[user.UID]; other != nil && other.Paused {
			return fmt.Sprintf("Service %s shares it and is paused", user)
		} else if other != nil {
			strangers = slices.DeleteFunc(strangers, func(tag string) bool {
				return tag == user.Tag() || tag == other.Name()
			})
		}
	}
	if len(strangers) > 0 {
		return fmt.Sprintf("its tag %s names a Service that this cluster does not have", strangers[0])
	}
	for _, listener := range lb.Foreign {
		if len(ownership.Owners(listener.Tags, ownership.Service)) == 0 {
			return fmt.Sprintf("its listener %s was made by hand", listener.ID)
		}
	}
	return ""
}

// carryOver keeps, in a replacement, what the Service does not ask to change.
func (b builder) carryOver() {
	old, s := b.Outgoing, &b.Settings
	if b.Moving() && old.Claim.Owns {
		b.notify(model.Normal("LoadBalancerReplacing", "Load balancer %s is being replaced, because %s. "+
			"It serves until the new one is ready", old.ID, b.outdated(old)))
	}
	if old == nil || b.Target != nil {
		return
	}
	if !s.Has(annotation.Provider) {
		s.Provider = old.Provider
	}
	// A flavor is for one provider.
	if s.Provider == old.Provider && !s.Asks("flavor-id") {
		s.FlavorID = old.FlavorID
	}
	if s.Provider == old.Provider && !s.Asks("availability-zone") {
		s.Zone = old.AvailabilityZone
	}
}

// followOwner moves a guest to the load balancer that takes the place of the one that it borrows.
func (b builder) followOwner() {
	from := b.Target
	if from == nil || from.Claim.Owns || b.Deleting {
		return
	}
	for _, to := range b.all {
		if !to.PairedWith(from.Balancer) || to.Status == octavia.PendingDelete {
			continue
		}
		owner := b.others[to.OwnerUID()]
		chosen := owner != nil && !owner.Deleting && owner.Target != nil && owner.Target.ID == to.ID
		if chosen && from.Claim.Joined() || to.Claim.Marked && to.Floating != nil && from.Floating == nil {
			b.Target = to
		}
	}
}
