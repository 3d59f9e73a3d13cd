package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
)

// planServerGroups makes the server group before the first server, and deletes it after the
// last. Nova allows several of one name, so a changed policy simply starts a second one.
func (p planner) planServerGroups() {
	plan := p.plan
	current := currentServerGroup(p.group, p.marks.Cluster)
	names := slices.Clone(p.group.Status.ServerGroups)
	if current != "" {
		names = append(names, current)
		p.chooseServerGroup(current)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if name != current && slices.Contains(p.observed.OthersServerGroups, name) {
			continue // The last group to use it deletes it.
		}
		keep := name == current
		for _, group := range p.serverGroupsNamed(name) {
			switch {
			case group.ID == plan.ServerGroupID:
			case len(p.membersOf(group)) > 0:
				// One that only other people's servers use is left to them.
				keep = keep || len(plan.Status.Members) > 0
			default:
				keep = true
				plan.Steps = append(plan.Steps, Step{Action: DeleteServerGroup, Name: name, ID: group.ID})
			}
		}
		if keep {
			plan.Status.ServerGroups = append(plan.Status.ServerGroups, name)
		}
	}
}

func currentServerGroup(group *v1alpha1.InstanceGroup, cluster ownership.Cluster) string {
	if Wanted(group) == 0 {
		return ""
	}
	return ServerGroupName(group, cluster)
}

// LeavesServerGroup reports whether the group has a server group that its new servers no longer join.
func LeavesServerGroup(group *v1alpha1.InstanceGroup, cluster ownership.Cluster) bool {
	current := currentServerGroup(group, cluster)
	return slices.ContainsFunc(group.Status.ServerGroups, func(name string) bool { return name != current })
}

func (p planner) chooseServerGroup(name string) {
	plan, policy := p.plan, Policy(p.group)
	var clash *nova.ServerGroup
	for _, group := range p.serverGroupsNamed(name) {
		if slices.Contains(group.Policies, policy) {
			plan.ServerGroupID = group.ID
			return
		}
		if len(p.membersOf(group)) > 0 && slices.Contains(p.observed.OthersServerGroups, name) {
			clash = &group
		}
	}
	switch {
	case !plan.Has(CreateServer):
	case clash != nil:
		plan.Conflict = fmt.Sprintf("the shared server group %s has the policy %s, not %s; "+
			"change spec.serverGroupPolicy or the annotation %s",
			name, strings.Join(clash.Policies, ","), policy, v1alpha1.ServerGroupAnnotation)
	default:
		plan.Steps = slices.Insert(plan.Steps, 0, Step{Action: CreateServerGroup, Name: name})
	}
}

// serverGroupsNamed puts the fullest first, so that all who share a name choose the same one.
func (p planner) serverGroupsNamed(name string) []nova.ServerGroup {
	groups := slices.DeleteFunc(slices.Clone(p.observed.ServerGroups), func(g nova.ServerGroup) bool {
		return g.Name != name
	})
	slices.SortFunc(groups, func(a, b nova.ServerGroup) int {
		return cmp.Or(len(b.Members)-len(a.Members), cmp.Compare(a.ID, b.ID))
	})
	return groups
}

func (p planner) membersOf(group nova.ServerGroup) []string {
	return slices.DeleteFunc(slices.Clone(group.Members), func(id string) bool { return p.observed.Gone[id] })
}
