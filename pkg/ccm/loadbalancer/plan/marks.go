package plan

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// mark ends with the load balancer: until it is marked, its old marks vouch for its children,
// so an interrupted adoption is taken up again.
func (p planner) mark() {
	if p.want.Scope != model.Everything {
		return
	}
	children := p.markChildren()
	if p.lb.Claim.Marked {
		children = nil
	}
	// Only the former Service's mark leads to its security group.
	if p.lb.Claim.Former.UID != "" {
		children = append(children, keysOf(p.Groups.Close)...)
	}
	p.markLoadBalancer(children)
}

func (p planner) markChildren() []model.Key {
	lb, children := p.lb, p.markFloatingIP()
	for _, pool := range lb.OwnPools {
		if !lb.Claim.OwnsChild("pool", pool.Name, pool.Tags) {
			children = append(children, p.tagPool(pool, with(pool.Tags, p.want.Owner.Tag())))
		}
	}
	for _, listener := range lb.Own {
		if tags := p.markedListenerTags(listener.Tags); !sameSet(tags, listener.Tags) {
			slot := model.SlotOf(listener).String()
			action := model.UpdateListenerAction{ID: listener.ID, Change: octavia.ListenerSettings{Tags: tags}}
			children = append(children, p.add(p.step(model.TagListener, slot, action, "mark listener %s", slot)))
		}
	}
	return children
}

func (p planner) markLoadBalancer(after []model.Key) model.Key {
	lb, change := p.lb, octavia.LoadBalancerUpdate{Tags: p.loadBalancerTags()}
	inherits := p.want.LeadsGroup && lb.Claim.Marked && lb.OwnerUID() != p.want.Owner.UID
	if lb.Claim.Owns && lb.Name != p.want.Name() && (inherits || p.want.IsNameInAnyCluster(lb.Name)) {
		change.Name = p.want.Name()
		p.notify(model.Normal("LoadBalancerRename", "Load balancer %s is renamed to %s", lb.ID, change.Name))
	}
	if change.Name == "" && sameSet(change.Tags, lb.Tags) {
		return model.Key{}
	}
	key := p.add(p.step(model.TagLoadBalancer, lb.ID, model.UpdateLoadBalancerAction{Seen: lb.Tags, Change: change},
		"mark load balancer %s", lb.ID), after...)
	// The state annotation ends an adoption, so it must not be written before the marks are.
	if !lb.Claim.Marked {
		p.needed = append(p.needed, key)
	}
	return key
}

func (p planner) tagPool(pool *model.Pool, tags []string, after ...model.Key) model.Key {
	if sameSet(tags, pool.Tags) {
		return model.Key{}
	}
	action := model.UpdatePoolAction{ID: pool.ID, Change: octavia.PoolUpdate{Tags: tags}}
	return p.add(p.step(model.TagPool, pool.ID, action, "mark pool %s", pool.ID), after...)
}

// loadBalancerTags changes only this Service's tags. Those about the load balancer as a whole
// are its owner's.
func (p planner) loadBalancerTags() []string {
	want := p.want
	tags := with(p.lb.TagsOfOthers(), want.Name(), want.Owner.Tag())
	for _, held := range want.Held {
		tags = with(tags, ownership.Tag(model.HeldKey, want.Owner.UID+":"+held))
	}
	if !p.lb.Claim.Owns {
		return tags
	}
	if p.want.LeadsGroup {
		tags = with(withoutKey(tags, model.GroupKey), model.GroupTag(want.Settings.Group))
	} else if p.lb.Group() != want.Settings.Group {
		tags = withoutKey(tags, model.GroupKey)
	}
	return withUserTags(withOwnership(tags, want.Identity), want.Settings.Tags)
}

func withOwnership(tags []string, id model.Identity) []string {
	tags = without(withoutKey(tags, model.OwnerKey), isClusterTag)
	return with(tags, ownership.Tag(model.OwnerKey, id.Owner.UID), id.Cluster.Tag())
}

func (p planner) markedListenerTags(tags []string) []string {
	tags = without(withoutKey(tags, string(ownership.Service)), func(tag string) bool {
		return tag == "" || isClusterTag(tag) || p.want.IsNameInAnyCluster(tag)
	})
	return with(tags, p.want.Name(), p.want.Owner.Tag(), p.want.Cluster.Tag())
}

// listenerTags also records which optional settings are ours, so that those set by hand stay.
func (p planner) listenerTags(tags []string, settings octavia.ListenerSettings) []string {
	tags = withoutKey(p.markedListenerTags(tags), model.ManagedKey)
	for _, header := range slices.Sorted(maps.Keys(settings.Headers)) {
		if header != forwardedFor {
			tags = with(tags, ownership.Tag(model.ManagedKey, header))
		}
	}
	if len(settings.SNICertificates) > 0 {
		tags = with(tags, ownership.Tag(model.ManagedKey, managedSNI))
	}
	return withUserTags(tags, p.want.Settings.Tags)
}

func withUserTags(tags, wanted []string) []string {
	earlier := ownership.Values(tags, model.UserTagKey)
	tags = without(withoutKey(tags, model.UserTagKey), func(tag string) bool { return slices.Contains(earlier, tag) })
	for _, tag := range wanted {
		tags = with(tags, tag, ownership.Tag(model.UserTagKey, tag))
	}
	return tags
}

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

func withoutKey(tags []string, key string) []string {
	return without(tags, func(tag string) bool { return model.HasKey(tag, key) })
}

func sameSet(a, b []string) bool { return sets.New(a...).Equal(sets.New(b...)) }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
