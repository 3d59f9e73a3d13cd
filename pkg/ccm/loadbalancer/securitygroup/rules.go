package securitygroup

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// rulesPerRequest bounds the time that Neutron takes over one request.
const rulesPerRequest = 50

// addRules counts an equal rule as present, whoever made it: Neutron refuses a duplicate.
func (p *planner) addRules(group *groupRef, purpose string, wanted []opening) []model.Step {
	present := sets.New[opening]()
	for _, rule := range group.Rules {
		if existing, plain := openingOf(rule); plain {
			present.Insert(existing)
		}
	}
	var missing []opening
	for _, o := range wanted {
		if !present.Has(o) {
			present.Insert(o)
			missing = append(missing, o)
		}
	}
	description := p.access.Owner.Stamp(p.Cluster).Describe(purpose + " of " + p.access.Owner.String())
	var steps []model.Step
	for chunk := range slices.Chunk(missing, rulesPerRequest) {
		steps = append(steps,
			step(createRules{group, chunk, description}, "allow %s in security group %s", summarize(chunk), group.Name))
	}
	return steps
}

// reclaimRules plans to make anew each wanted rule that is marked for another Service of this
// cluster, and takes it out of group. Kubernetes gives a node port to one Service at a time, so
// that Service has given the port up and is about to delete its rule. This keeps a node group at
// the union of all Services' rules, with one owner each and no state of our own.
func (p *planner) reclaimRules(group *groupRef, wanted []opening) []model.Step {
	var steps []model.Step
	wantedSet := sets.New(wanted...)
	group.Rules = slices.DeleteFunc(slices.Clone(group.Rules), func(rule neutron.Rule) bool {
		existing, plain := openingOf(rule)
		if !plain || !wantedSet.Has(existing) {
			return false
		}
		stamp, stamped := ownership.ParseStamp(rule.Description)
		restored := stamped && stamp.UID == p.access.FormerUID
		if !stamped || stamp.UID == p.access.Owner.UID || stamp.ClusterID != p.Cluster.ID && !restored {
			return false
		}
		reclaim := step(deleteRule{rule}, "take over %s in security group %s", existing, group.Name)
		if restored {
			reclaim.Class = model.Gap
		}
		steps = append(steps, reclaim)
		return true
	})
	return steps
}

// stale are rules of ours that nothing asks for any more, by what they were for.
type stale struct{ forNodes, forVIP []neutron.Rule }

func (p *planner) staleRules(group *groupRef, wanted []opening) stale {
	var found stale
	wantedSet, adopted := sets.New(wanted...), p.adoptedUntil(group.SecurityGroup)
	for _, rule := range group.Rules {
		if existing, _ := openingOf(rule); wantedSet.Has(existing) || !p.owns(rule, adopted) {
			continue
		}
		if strings.HasPrefix(rule.Description, forVIP) {
			found.forVIP = append(found.forVIP, rule)
		} else {
			found.forNodes = append(found.forNodes, rule)
		}
	}
	return found
}

// adoptedUntil is zero for any group but the Service's own.
func (p *planner) adoptedUntil(group neutron.SecurityGroup) time.Time {
	if !slices.Contains(groupNames(p.access), group.Name) {
		return time.Time{}
	}
	return adoptedUntil(group)
}

func (p *planner) owns(rule neutron.Rule, adopted time.Time) bool {
	// Most rules of a node group are other Services', and this is cheaper than parsing a stamp.
	mentions := func(uid string) bool { return uid != "" && strings.Contains(rule.Description, uid) }
	return mentions(p.access.Owner.UID) && p.access.Owner.Owns(rule.Description) ||
		mentions(p.access.FormerUID) && formerOwner(p.access).Owns(rule.Description) ||
		!adopted.IsZero() && inherited(rule, adopted)
}
