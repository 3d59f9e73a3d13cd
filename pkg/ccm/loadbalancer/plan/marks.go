package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// marks ends with the load balancer: until it is marked, its old marks vouch for its parts,
// so an interrupted adoption is taken up again.
func (p *planner) marks() {
	lb := p.lb
	if lb.Floating != nil && lb.Claim.Owns {
		p.Marks = append(p.Marks, p.restamp(*lb.Floating)...)
	}
	for _, pool := range lb.OwnPools {
		if !lb.Claim.OwnsChild("pool", pool.Name, pool.Tags) {
			change := octavia.PoolUpdate{Tags: with(pool.Tags, p.want.Owner.Tag())}
			p.Marks = append(p.Marks, seamless(UpdatePool{p.onPool(pool.ID), change}, "mark pool %s", pool.ID))
		}
	}
	for _, listener := range lb.Own {
		if tags := p.markedListenerTags(listener.Tags); !sameSet(tags, listener.Tags) {
			action := UpdateListener{Target: p.target(), ID: listener.ID, Change: octavia.ListenerSettings{Tags: tags}}
			p.Marks = append(p.Marks, seamless(action, "mark listener %s", model.SlotOf(listener)))
		}
	}
	change := octavia.LoadBalancerUpdate{Tags: p.loadBalancerTags()}
	if lb.Claim.Owns && lb.Name != p.want.Name() && p.want.IsNameInAnyCluster(lb.Name) {
		change.Name = p.want.Name()
		p.Notices = append(p.Notices,
			model.Normal("LoadBalancerRename", "Load balancer %s is renamed to %s", lb.ID, change.Name))
	}
	if change.Name != "" || !sameSet(change.Tags, lb.Tags) {
		p.Marks = append(p.Marks,
			seamless(MarkLoadBalancer{p.target(), lb.Tags, change}, "mark load balancer %s", lb.ID))
	}
}

// loadBalancerTags changes only this Service's tags. Those about the load balancer as a whole
// are its owner's.
func (p *planner) loadBalancerTags() []string {
	want := p.want
	tags := with(tagsOfOthers(p.lb), want.Name(), want.Owner.Tag())
	for _, held := range want.Held {
		tags = with(tags, ownership.Tag(model.HeldKey, want.Owner.UID+":"+held))
	}
	if !p.lb.Claim.Owns {
		return tags
	}
	return withUserTags(withOwnership(tags, want.Identity), want.UserTags)
}

func tagsOfOthers(lb *model.Balancer) []string {
	held := func(tag, uid string) bool { return strings.HasPrefix(tag, ownership.Tag(model.HeldKey, uid+":")) }
	return without(lb.Tags, func(tag string) bool {
		return tag == "" || lb.Claim.IsTag(tag) || lb.IsOutdatedName(tag) || held(tag, lb.Claim.Owner.UID) ||
			held(tag, lb.Claim.Former.UID)
	})
}

func withOwnership(tags []string, id model.Identity) []string {
	tags = without(tags, func(tag string) bool { return hasKey(tag, model.OwnerKey) || isClusterTag(tag) })
	return with(tags, ownership.Tag(model.OwnerKey, id.Owner.UID), id.Cluster.Tag())
}

func (p *planner) markedListenerTags(tags []string) []string {
	tags = without(tags, func(tag string) bool {
		return tag == "" || hasKey(tag, string(ownership.Service)) || isClusterTag(tag) ||
			p.want.IsNameInAnyCluster(tag)
	})
	return with(tags, p.want.Name(), p.want.Owner.Tag(), p.want.Cluster.Tag())
}

// listenerTags also records which optional settings are ours, so that those set by hand stay.
func (p *planner) listenerTags(tags []string, settings octavia.ListenerSettings) []string {
	tags = without(p.markedListenerTags(tags), func(tag string) bool { return hasKey(tag, model.ManagedKey) })
	for _, header := range slices.Sorted(maps.Keys(settings.Headers)) {
		if header != forwardedFor {
			tags = with(tags, ownership.Tag(model.ManagedKey, header))
		}
	}
	if len(settings.SNICertificates) > 0 {
		tags = with(tags, ownership.Tag(model.ManagedKey, managedSNI))
	}
	return withUserTags(tags, p.want.UserTags)
}

func withUserTags(tags, wanted []string) []string {
	earlier := ownership.Values(tags, model.UserTagKey)
	tags = without(tags, func(tag string) bool {
		return hasKey(tag, model.UserTagKey) || slices.Contains(earlier, tag)
	})
	for _, tag := range wanted {
		tags = with(tags, tag, ownership.Tag(model.UserTagKey, tag))
	}
	return tags
}

func hasKey(tag, key string) bool { return strings.HasPrefix(tag, ownership.Tag(key, "")) }

func isClusterTag(tag string) bool { return len(ownership.ClusterIDs([]string{tag})) > 0 }

func with(items []string, added ...string) []string {
	items = slices.Clone(items)
	for _, item := range added {
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

func without(items []string, unwanted func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(items), unwanted)
}

func sameSet(a, b []string) bool {
	sorted := func(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
	return slices.Equal(sorted(a), sorted(b))
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
