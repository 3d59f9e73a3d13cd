package observe

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/cache"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

type groupCaches struct {
	// ownGroups are keyed by name, the rest by ID.
	ownGroups   *cache.Cache[string, []neutron.SecurityGroup]
	otherGroups *cache.Cache[string, neutron.SecurityGroup]
	holders     *cache.Cache[string, []string]
	ports       *cache.Cache[string, neutron.Port]
}

func (o *Observer) newGroupCaches() groupCaches {
	return groupCaches{
		ownGroups: cache.NewBatched(o.readOwnGroups), holders: cache.NewBatched(o.readHolders),
		otherGroups: cache.NewBatched(
			func(ctx context.Context, ids []string) (map[string]neutron.SecurityGroup, error) {
				groups, err := o.neutron.ListSecurityGroups(ctx,
					neutron.SecurityGroupFilter{Filter: neutron.Filter{IDs: ids}})
				return byID(groups, func(group neutron.SecurityGroup) string { return group.ID }), err
			}),
		ports: cache.NewBatched(func(ctx context.Context, ids []string) (map[string]neutron.Port, error) {
			ports, err := o.neutron.ListPorts(ctx, neutron.PortFilter{Filter: neutron.Filter{IDs: ids}})
			return byID(ports, func(port neutron.Port) string { return port.ID }), err
		}),
	}
}

func byID[T any](items []T, id func(T) string) map[string]T {
	all := make(map[string]T, len(items))
	for _, item := range items {
		all[id(item)] = item
	}
	return all
}

// readOwnGroups finds one group by its name, and many by the cluster's tag.
func (o *Observer) readOwnGroups(ctx context.Context, names []string) (map[string][]neutron.SecurityGroup, error) {
	identity, err := o.api.Identity(ctx)
	if err != nil {
		return nil, err
	}
	filter, expected := neutron.SecurityGroupFilter{Name: names[0]}, sets.New[string]()
	if filter.ProjectID = identity.ProjectID; len(names) > 1 {
		filter.Name, filter.Tag = "", o.settings.Load().cluster.Tag()
	}
	for _, name := range names {
		expected.Insert(o.creates.Get(create{model.SecurityGroups, name}).ID)
		// A duplicate has no tag, and must not be forgotten before a plan gets to delete it.
		if known, _ := o.ownGroups.Peek(name); len(known) > 1 {
			for _, group := range known {
				expected.Insert(group.ID)
			}
		}
	}
	groups, err := o.neutron.ListSecurityGroups(ctx, filter)
	if err != nil {
		return nil, err
	}
	for _, group := range groups {
		expected.Delete(group.ID)
	}
	for id := range expected.Delete("") {
		if group, err := o.neutron.GetSecurityGroup(ctx, id); err == nil {
			groups = append(groups, group)
		} else if !openstack.IsNotFound(err) {
			return nil, err
		}
	}
	slices.SortFunc(groups, func(a, b neutron.SecurityGroup) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt.Time), cmp.Compare(a.ID, b.ID))
	})
	byName := map[string][]neutron.SecurityGroup{}
	for _, group := range groups {
		byName[group.Name] = append(byName[group.Name], group)
	}
	return byName, nil
}

func (o *Observer) readHolders(ctx context.Context, groupIDs []string) (map[string][]string, error) {
	ports, err := o.neutron.ListPorts(ctx, neutron.PortFilter{SecurityGroupIDs: groupIDs})
	slices.SortFunc(ports, func(a, b neutron.Port) int { return cmp.Compare(a.ID, b.ID) })
	holders, asked := map[string][]string{}, sets.New(groupIDs...)
	for _, port := range ports {
		o.ports.Set(port.ID, port)
		for _, id := range port.SecurityGroups {
			if asked.Has(id) {
				holders[id] = append(holders[id], port.ID)
			}
		}
	}
	return holders, err
}

func (r *reader) groups(ctx context.Context) error {
	r.seen.Groups = model.Groups{
		Own: map[string][]neutron.SecurityGroup{}, Holders: map[string][]string{},
		Ports: map[string]neutron.Port{}, Others: map[string]neutron.SecurityGroup{},
	}
	for _, round := range []func(context.Context) error{r.own, r.nodeGroups, r.holdersOfGroups, r.groupsOnPorts} {
		err := round(ctx)
		// A cloud without security groups has none of ours to remove.
		if kind := openstack.KindOf(err); (kind == openstack.NotFound || kind == openstack.Forbidden) &&
			(!r.request.ManagesGroups() || len(r.wanted()) == 0) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("reading security groups: %w", err)
		}
	}
	return nil
}

// mayHaveGroup spares a cluster that manages no groups from reading any.
func (r *reader) mayHaveGroup(service *model.Service) bool {
	record, created := service.Record, service.Object.CreationTimestamp
	isNew := !created.IsZero() && created.After(r.settings.Load().since) && len(record.Addresses) == 0
	return r.request.ManagesGroups() || service.Deleting || record.SecurityGroup || record.Format < 2 && !isNew
}

func (r *reader) own(ctx context.Context) (err error) {
	var names []string
	expected := sets.New[string]()
	for _, service := range r.active() {
		if !r.mayHaveGroup(service) {
			continue
		}
		names = append(names, model.GroupName(service.Owner))
		if service.Record.SecurityGroup || !service.Record.Exists() {
			expected.Insert(model.GroupName(service.Owner))
		}
		for _, lb := range r.found(service).Balancers {
			if claim := service.Claim(lb.LoadBalancer, service.Adopt); claim.Former.UID != "" && claim.Joined() {
				names = append(names, model.GroupName(claim.Former))
			}
		}
	}
	if r.resync {
		own, err := r.ownGroups.GetAll(ctx, names, 0)
		maps.Copy(r.seen.Groups.Own, own)
		// A group that lacks its tag looks missing, so the reconcile must ask for it by name.
		for name := range expected.Difference(sets.KeySet(own)) {
			r.ownGroups.Forget(name)
		}
		return err
	}
	for _, name := range names {
		if r.seen.Groups.Own[name], err = r.ownGroups.Get(ctx, name, r.maxAge); err != nil {
			return err
		}
	}
	return nil
}

// nodeGroups reads the operator's groups that may hold our rules. Format 1 did not record them, and
// neither has a Service that was never published, so those rules are looked for by their description.
func (r *reader) nodeGroups(ctx context.Context) error {
	all := sets.New[string]()
	for _, service := range r.active() {
		ids := sets.New(service.Record.NodeGroups...).Insert(r.request.Config.LoadBalancer.NodeSecurityGroup)
		ids = ids.Union(r.knownOf(service.Owner.UID).nodeGroups)
		if format := service.Record.Format; !r.resync &&
			(format == 1 || format == 0 && (service.Deleting || r.knownOf(service.Owner.UID).halfMade)) {
			purpose := model.NodeRule
			if service.Pods != nil {
				purpose = model.PodRule
			}
			rules, err := r.neutron.RulesDescribed(ctx, service.RuleDescription(purpose))
			if err != nil {
				return err
			}
			for _, rule := range rules {
				ids.Insert(rule.GroupID)
			}
			for _, group := range r.seen.Groups.Own[model.GroupName(service.Owner)] {
				ids.Delete(group.ID)
			}
		}
		r.found(service).NodeGroups = sets.List(ids.Delete(""))
		r.learn(service.Owner.UID, func(k *known) { k.nodeGroups = ids })
		all = all.Union(ids)
	}
	return r.others(ctx, all, r.maxAge, true)
}

// others reads groups by ID. With confirm, one that the list lacks is asked for, since it may be new.
func (r *reader) others(ctx context.Context, ids sets.Set[string], maxAge time.Duration, confirm bool) error {
	ids = ids.Difference(sets.KeySet(r.seen.Groups.Others))
	groups, err := r.otherGroups.GetAll(ctx, sets.List(ids), maxAge)
	if err != nil {
		return err
	}
	for id := range ids {
		group, listed := groups[id]
		if !listed && confirm {
			group, err = r.neutron.GetSecurityGroup(ctx, id)
			if openstack.IgnoreNotFound(err) != nil && openstack.KindOf(err) != openstack.Invalid {
				return err
			}
		}
		r.seen.Groups.Others[id] = group
	}
	return nil
}

// holdersOfGroups reads every Node's port, so only an edit or a resync does it afresh.
func (r *reader) holdersOfGroups(ctx context.Context) error {
	var ids []string
	for _, groups := range r.seen.Groups.Own {
		for _, group := range groups {
			ids = append(ids, group.ID)
		}
	}
	slices.Sort(ids)
	maxAge := editAge
	if r.resync || r.request.Trigger == model.Refresh {
		maxAge = 0
	}
	holders, err := r.holders.GetAll(ctx, ids, maxAge)
	maps.Copy(r.seen.Groups.Holders, holders)
	id := r.request.Config.LoadBalancer.NodeSecurityGroup
	if err != nil || r.seen.Groups.Others[id].ID == "" || len(r.wanted()) == 0 {
		return err
	}
	held, _ := r.holders.Peek(id)
	lacks := func(node model.Node) bool {
		return !node.Excluded && len(node.FixedIPs) > 0 &&
			!slices.ContainsFunc(node.FixedIPs, func(ip model.FixedIP) bool {
				_, holds := slices.BinarySearch(held, ip.PortID)
				return holds
			})
	}
	if maxAge = editAge; r.resync || r.request.Trigger != model.Continue && slices.ContainsFunc(r.seen.Nodes, lacks) {
		maxAge = 0
	}
	r.seen.Groups.Holders[id], err = r.holders.Get(ctx, id, maxAge)
	return err
}

// groupsOnPorts reads the other groups of the ports where they matter.
func (r *reader) groupsOnPorts(ctx context.Context) error {
	if !r.request.ManagesGroups() {
		return nil
	}
	cfg, nodePorts, vipPorts := r.request.Config.LoadBalancer, sets.New[string](), sets.New[string]()
	for _, service := range r.wanted() {
		balancers := r.found(service).Balancers
		onOVN := service.Settings.Provider == model.OVN && r.mayCreate(service)
		for _, lb := range balancers {
			// Octavia rewrites the groups of its port while it builds.
			onOVN = onOVN || lb.Provider == model.OVN
			if cfg.NodeSecurityGroup != "" && lb.Status != octavia.PendingCreate {
				vipPorts.Insert(lb.VIPPortID)
			}
		}
		if onOVN && len(service.Settings.SourceRanges) > 0 {
			nodes := r.selected(service)
			if len(nodes) == 0 || !service.Settings.MembersAreKnown() {
				nodes = r.seen.Nodes
			}
			for _, node := range nodes {
				for _, fixed := range node.FixedIPs {
					nodePorts.Insert(fixed.PortID)
				}
			}
		}
	}
	r.peekHolders()
	if err := r.portsWithGroups(ctx, nodePorts, true); err != nil {
		return err
	}
	if err := r.portsWithGroups(ctx, vipPorts.Delete(""), false); err != nil {
		return err
	}
	return r.sampleGroup(ctx)
}

// peekHolders adds the addresses of the ports that hold our groups, if some Node's port is unknown.
func (r *reader) peekHolders() {
	if !slices.ContainsFunc(r.seen.Nodes, func(node model.Node) bool { return len(node.FixedIPs) == 0 }) {
		return
	}
	for _, ids := range r.seen.Groups.Holders {
		for _, id := range ids {
			if _, known := r.seen.Groups.Ports[id]; !known {
				r.seen.Groups.Ports[id], _ = r.ports.Peek(id)
			}
		}
	}
}

// portsWithGroups with confirm makes sure that a group which cannot be read is really on its port,
// since that closes a Service.
func (r *reader) portsWithGroups(ctx context.Context, portIDs sets.Set[string], confirm bool) error {
	// The list of holders may just have shown them.
	maxAge := max(r.maxAge, time.Since(r.began)+time.Nanosecond)
	for range 2 {
		ports, err := r.ports.GetAll(ctx, sets.List(portIDs), maxAge)
		if err != nil {
			return err
		}
		groups := sets.New[string]()
		for id := range portIDs {
			r.seen.Groups.Ports[id] = ports[id]
			groups.Insert(ports[id].SecurityGroups...)
		}
		if err := r.others(ctx, groups, r.maxAge, confirm); err != nil {
			return err
		}
		hidden := func(id string) bool { return r.seen.Groups.Others[id].ID == "" }
		if maxAge = 0; !confirm || !slices.ContainsFunc(groups.UnsortedList(), hidden) {
			break
		}
	}
	return nil
}

// sampleGroup reads the groups of one Node's ports for each Service that has no group yet, to learn
// whether the new one must be stateless.
func (r *reader) sampleGroup(ctx context.Context) error {
	ids := sets.New[string]()
	for _, service := range r.wanted() {
		if r.resync || r.request.Config.LoadBalancer.NodeSecurityGroup != "" ||
			len(r.seen.Groups.Own[model.GroupName(service.Owner)]) > 0 {
			continue
		}
		for _, node := range r.selected(service) {
			for _, port := range r.nodePorts[node.Name] {
				if _, read := r.seen.Groups.Ports[port.ID]; !read && len(port.SecurityGroups) > 0 {
					r.seen.Groups.Ports[port.ID] = port
					ids.Insert(port.SecurityGroups...)
				}
			}
			if len(r.nodePorts[node.Name]) > 0 {
				break
			}
		}
	}
	return r.others(ctx, ids, portAge, false)
}

func (o *Observer) recordGroup(write model.Write) {
	ref := write.Action.(interface{ Group() model.GroupRef }).Group() //nolint:forcetypeassert // Each has one.
	edit := func(change func(*neutron.SecurityGroup)) {
		apply := func(group neutron.SecurityGroup) neutron.SecurityGroup {
			if group.ID == ref.GroupID {
				change(&group)
			}
			return group
		}
		o.otherGroups.Update(ref.GroupID, apply)
		o.ownGroups.Update(ref.GroupName, func(groups []neutron.SecurityGroup) (edited []neutron.SecurityGroup) {
			for _, group := range groups {
				if group = apply(group); group.ID != "" {
					edited = append(edited, group)
				}
			}
			return edited
		})
	}
	if _, creates := write.Action.(model.CreateGroupAction); creates {
		o.expect(model.SecurityGroups, ref.GroupName, write.Group.ID, write)
	}
	if action, onPorts := write.Action.(model.UpdatePortsAction); onPorts {
		o.recordPorts(action, write.PortIDs)
	}
	if write.Err != nil {
		o.ownGroups.Forget(ref.GroupName)
		o.otherGroups.Forget(ref.GroupID)
		o.holders.Forget(ref.GroupID)
		return
	}
	switch action := write.Action.(type) {
	case model.CreateGroupAction:
		o.ownGroups.Set(ref.GroupName, []neutron.SecurityGroup{write.Group})
		o.holders.Set(write.Group.ID, nil)
	case model.DescribeGroupAction:
		edit(func(group *neutron.SecurityGroup) { group.Description = action.Description })
	case model.TagGroupAction:
		edit(func(group *neutron.SecurityGroup) { group.Tags = action.Tags })
	case model.DeleteGroupAction:
		o.creates.ForgetID(ref.GroupID)
		edit(func(group *neutron.SecurityGroup) { *group = neutron.SecurityGroup{} })
	case model.CreateRulesAction:
		edit(func(group *neutron.SecurityGroup) {
			group.Rules = append(withoutRules(*group, write.Rules...), write.Rules...)
		})
	case model.DeleteRuleAction:
		edit(func(group *neutron.SecurityGroup) { group.Rules = withoutRules(*group, neutron.Rule{ID: action.ID}) })
	}
}

func withoutRules(group neutron.SecurityGroup, rules ...neutron.Rule) []neutron.Rule {
	return slices.DeleteFunc(slices.Clone(group.Rules), func(rule neutron.Rule) bool {
		return slices.ContainsFunc(rules, func(other neutron.Rule) bool { return other.ID == rule.ID })
	})
}

func (o *Observer) recordPorts(action model.UpdatePortsAction, written []string) {
	change := func(items []string, changed ...string) []string {
		if action.Attach {
			return sets.List(sets.New(items...).Insert(changed...))
		}
		return sets.List(sets.New(items...).Delete(changed...))
	}
	// A group that no port holds is cached as absent, which Update would leave alone.
	if _, held := o.holders.Peek(action.GroupID); !held {
		o.holders.Forget(action.GroupID)
	}
	o.holders.Update(action.GroupID, func(holders []string) []string { return change(holders, written...) })
	for _, id := range written {
		o.ports.Update(id, func(port neutron.Port) neutron.Port {
			port.SecurityGroups = slices.DeleteFunc(slices.Clone(port.SecurityGroups),
				func(id string) bool { return id == action.GroupID })
			if action.Attach {
				port.SecurityGroups = append(port.SecurityGroups, action.GroupID)
			}
			return port
		})
	}
}
