package securitygroup

import (
	"context"
	"fmt"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

type action interface {
	model.Action
	apply(ctx context.Context, f *Firewall) error
}

// groupRef is shared by the steps of one plan, so that later ones learn a new group's ID.
type groupRef struct{ neutron.SecurityGroup }

func step(write action, format string, args ...any) model.Step {
	return model.Step{Summary: fmt.Sprintf(format, args...), Class: model.Seamless, Action: write}
}

func destructive(write action, format string, args ...any) model.Step {
	s := step(write, format, args...)
	s.Destructive = true
	return s
}

func summarize(openings []opening) string {
	if len(openings) == 1 {
		return openings[0].String()
	}
	return fmt.Sprintf("%s and %d more", openings[0], len(openings)-1)
}

type createGroup struct {
	group       *groupRef
	description string
	tags        []string
}

func (createGroup) Resource() string { return "security group" }

func (a createGroup) apply(ctx context.Context, f *Firewall) error {
	created, err := f.neutron.CreateSecurityGroup(ctx, a.group.Name, a.description)
	if err != nil {
		return err
	}
	a.group.ID = created.ID
	f.newGroups.add(a.group.Name, created.ID)
	// Neutron's default rules would lift any limit that the operator has put on the nodes' egress.
	for _, rule := range created.Rules {
		if err := (deleteRule{rule}).apply(ctx, f); err != nil {
			return err
		}
	}
	return f.neutron.SetTags(ctx, neutron.SecurityGroups(), created.ID, a.tags)
}

type describeGroup struct {
	group       *groupRef
	description string
}

func (describeGroup) Resource() string { return "security group" }

func (a describeGroup) apply(ctx context.Context, f *Firewall) error {
	_, err := f.neutron.DescribeSecurityGroup(ctx, a.group.ID, a.description)
	return err
}

type retagGroup struct {
	group       *groupRef
	add, remove []string
}

func (retagGroup) Resource() string { return "security group" }

func (a retagGroup) apply(ctx context.Context, f *Firewall) error {
	for _, tag := range a.add {
		if err := f.neutron.AddTag(ctx, neutron.SecurityGroups(), a.group.ID, tag); err != nil {
			return err
		}
	}
	for _, tag := range a.remove {
		if err := openstack.IgnoreNotFound(f.neutron.RemoveTag(ctx, neutron.SecurityGroups(), a.group.ID,
			tag)); err != nil {
			return err
		}
	}
	return nil
}

type deleteGroup struct{ group *groupRef }

func (deleteGroup) Resource() string { return "security group" }

func (a deleteGroup) apply(ctx context.Context, f *Firewall) error {
	err := openstack.IgnoreNotFound(f.neutron.DeleteSecurityGroup(ctx, a.group.ID))
	if err == nil {
		f.newGroups.forget(a.group.ID)
	}
	return err
}

type createRules struct {
	group       *groupRef
	openings    []opening
	description string
}

func (createRules) Resource() string { return "security group rule" }

func (a createRules) apply(ctx context.Context, f *Firewall) error {
	rules := make([]neutron.Rule, len(a.openings))
	for i, o := range a.openings {
		rules[i] = o.rule(a.group.ID, a.description)
	}
	_, err := f.neutron.CreateRules(ctx, rules)
	return err
}

type deleteRule struct{ rule neutron.Rule }

func (deleteRule) Resource() string { return "security group rule" }

func (a deleteRule) apply(ctx context.Context, f *Firewall) error {
	return openstack.IgnoreNotFound(f.neutron.DeleteRule(ctx, a.rule.ID))
}

func deleteRules(group *groupRef, rules []neutron.Rule) []model.Step {
	var steps []model.Step
	for _, rule := range rules {
		what := rule.Direction + " rule " + rule.ID
		if existing, plain := openingOf(rule); plain {
			what = existing.String()
		}
		steps = append(steps, destructive(deleteRule{rule}, "remove %s from security group %s", what, group.Name))
	}
	return steps
}

// membership puts a group on ports, or takes it off.
type membership struct {
	group   *groupRef
	portIDs []string
	member  bool
}

func (membership) Resource() string { return "port" }

func (a membership) apply(ctx context.Context, f *Firewall) error {
	return f.portWrites.Do(ctx, struct{}{}, a)
}

func attach(group *groupRef, portIDs []string) []model.Step {
	if len(portIDs) == 0 {
		return nil
	}
	return []model.Step{
		step(membership{group, portIDs, true}, "put security group %s on %s", group.Name, countPorts(portIDs)),
	}
}

func detach(group *groupRef, portIDs []string) []model.Step {
	if len(portIDs) == 0 {
		return nil
	}
	return []model.Step{
		destructive(membership{group, portIDs, false}, "take security group %s off %s",
			group.Name, countPorts(portIDs)),
	}
}

func countPorts(ids []string) string {
	if len(ids) == 1 {
		return "port " + ids[0]
	}
	return fmt.Sprintf("%d ports", len(ids))
}
