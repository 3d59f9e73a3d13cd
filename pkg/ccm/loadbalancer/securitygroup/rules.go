package securitygroup

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

const (
	// rulesPerRequest bounds the time that Neutron takes over one request.
	rulesPerRequest = 50
	// maxRules is the most that one Service gets. Neutron's default quota is 100 for a whole project.
	maxRules = 2000
)

// addRules counts an equal rule as present, whoever made it: Neutron refuses a duplicate.
func (p *planner) addRules(group neutron.SecurityGroup, purpose string, wanted []opening) []model.Step {
	missing := sets.New(wanted...)
	for _, rule := range group.Rules {
		if existing, plain := openingOf(rule); plain {
			missing.Delete(existing)
		}
	}
	wanted = slices.DeleteFunc(slices.Clone(wanted), func(o opening) bool {
		defer missing.Delete(o)
		return !missing.Has(o)
	})
	// Each kind has steps of its own, so that a refusal holds up only the load balancer that needs it.
	var forProxy, forClients, refused []opening
	for _, o := range wanted {
		switch err := p.refusal(o); {
		case purpose == model.VIPRule || p.forProxy(o.from):
			forProxy = append(forProxy, o)
		case err != nil:
			refused, p.Refusal = append(refused, o), err
		default:
			forClients = append(forClients, o)
		}
	}
	steps := slices.Concat(p.ruleSteps(group, purpose, forProxy), p.ruleSteps(group, purpose, forClients))
	for _, step := range p.ruleSteps(group, purpose, refused) {
		step.Blocked = true
		steps = append(steps, step)
	}
	return steps
}

func (p *planner) forProxy(from netip.Prefix) bool {
	return p.Proxied && slices.Contains(p.subnets, from)
}

func (p *planner) ruleSteps(group neutron.SecurityGroup, purpose string, wanted []opening) (steps []model.Step) {
	for chunk := range slices.Chunk(wanted, rulesPerRequest) {
		action := model.CreateRulesAction{GroupRef: refOf(group)}
		key := model.Key{Service: p.Owner.UID, Op: model.AddRules, Target: group.Name, Detail: chunk[0].String()}
		for _, o := range chunk {
			action.Rules = append(action.Rules, o.rule(group.ID, p.RuleDescription(purpose)))
			if purpose != model.VIPRule && !slices.Contains(p.Rules[o.port], key) {
				if p.Rules[o.port] = append(p.Rules[o.port], key); p.forProxy(o.from) {
					p.ProxyRules[o.port] = append(p.ProxyRules[o.port], key)
				}
			}
		}
		what := chunk[0].String()
		if len(chunk) > 1 {
			what += fmt.Sprintf(" and %d more", len(chunk)-1)
		}
		steps = append(steps, model.NewStep(key, action, "allow %s in security group %s", what, group.Name))
	}
	return steps
}

func (p *planner) deleteRule(group neutron.SecurityGroup, rule neutron.Rule) model.Step {
	what := rule.Direction + " rule " + rule.ID
	if existing, plain := openingOf(rule); plain {
		what = existing.String()
	}
	return p.step(model.DeleteRule, rule.ID, model.DeleteRuleAction{GroupRef: refOf(group), ID: rule.ID},
		"remove %s from security group %s", what, group.Name).Removing(model.Seamless)
}

func (p *planner) deleteRules(group neutron.SecurityGroup, rules []neutron.Rule) []model.Step {
	var steps []model.Step
	for _, rule := range rules {
		steps = append(steps, p.deleteRule(group, rule))
	}
	return steps
}

// reclaimRules plans to make anew each wanted rule that is marked for another Service of this
// cluster, and takes it out of group. Kubernetes gives a node port to one Service at a time, so
// that Service has given the port up and is about to delete its rule. This keeps a node group at
// the union of all Services' rules, with one owner each and no state of our own.
func (p *planner) reclaimRules(group *neutron.SecurityGroup, wanted []opening) []model.Step {
	var steps []model.Step
	wantedSet := sets.New(wanted...)
	group.Rules = slices.DeleteFunc(slices.Clone(group.Rules), func(rule neutron.Rule) bool {
		existing, plain := openingOf(rule)
		if !plain || !wantedSet.Has(existing) || isPodRule(rule) {
			return false
		}
		stamp, stamped := ownership.ParseStamp(rule.Description)
		restored := stamped && stamp.UID == p.FormerUID
		if !stamped || stamp.UID == p.Owner.UID || stamp.ClusterID != p.Cluster.ID && !restored {
			return false
		}
		step := p.step(model.DeleteRule, rule.ID, model.DeleteRuleAction{GroupRef: refOf(*group), ID: rule.ID},
			"take over %s in security group %s", existing, group.Name)
		if restored {
			step.Class = model.Gap
		}
		steps = append(steps, step)
		return true
	})
	return steps
}

// stale are rules of ours that nothing asks for any more, by what they were for.
type stale struct{ forNodes, forVIP []neutron.Rule }

func (p *planner) staleRules(group neutron.SecurityGroup, wanted []opening) stale {
	var found stale
	wantedSet, adopted := sets.New(wanted...), p.adoptedUntil(group)
	for _, rule := range group.Rules {
		if !p.owns(rule, adopted) {
			continue
		}
		switch existing, _ := openingOf(rule); {
		case wantedSet.Has(existing):
		case strings.HasPrefix(rule.Description, model.VIPRule):
			found.forVIP = append(found.forVIP, rule)
		default:
			found.forNodes = append(found.forNodes, rule)
		}
	}
	return found
}

// adoptedUntil is zero for any group but the Service's own.
func (p *planner) adoptedUntil(group neutron.SecurityGroup) time.Time {
	if !slices.Contains(groupNames(p.Access), group.Name) {
		return time.Time{}
	}
	return adoptedUntil(group)
}

func (p *planner) owns(rule neutron.Rule, adopted time.Time) bool {
	if isPodRule(rule) && slices.Contains(p.NodeGroups, rule.GroupID) {
		return p.ownsPodRule(rule)
	}
	// Most rules of a node group are other Services', and this is cheaper than parsing a stamp.
	mentions := func(uid string) bool { return uid != "" && strings.Contains(rule.Description, uid) }
	return mentions(p.Owner.UID) && p.Owner.Owns(rule.Description) ||
		mentions(p.FormerUID) && formerOwner(p.Access).Owns(rule.Description) ||
		!adopted.IsZero() && inherited(rule, adopted)
}
