package neutron

import (
	"context"
	"net/http"

	"github.com/moorline/moorline/pkg/openstack"
)

// SecurityGroup is a set of rules that ports share.
type SecurityGroup struct {
	Standard
	Name  string `json:"name"`
	Rules []Rule `json:"security_group_rules"`
	// Stateful is nil on a cloud that has only stateful groups.
	Stateful *bool `json:"stateful"`
}

// Stateless reports whether the group tracks no connections. A port cannot have groups of both kinds.
func (g SecurityGroup) Stateless() bool { return g.Stateful != nil && !*g.Stateful }

// Rule lets traffic through. Zero fields mean any.
type Rule struct {
	ID                 string `json:"id,omitempty"`
	GroupID            string `json:"security_group_id"`
	Description        string `json:"description,omitempty"`
	Direction          string `json:"direction"`
	EtherType          string `json:"ethertype"`
	Protocol           string `json:"protocol,omitempty"`
	PortMin            int    `json:"port_range_min,omitempty"`
	PortMax            int    `json:"port_range_max,omitempty"`
	RemotePrefix       string `json:"remote_ip_prefix,omitempty"`
	RemoteGroupID      string `json:"remote_group_id,omitempty"`
	RemoteAddressGroup string `json:"remote_address_group_id,omitempty"`

	CreatedAt openstack.Time `json:"created_at,omitzero"`
}

func rules() Resource {
	return Resource{"security-group-rules", "security_group_rule", "security_group_rules", "security_group_rule"}
}

// SecurityGroupFilter narrows a list of security groups.
type SecurityGroupFilter struct {
	Filter
	Name string
}

// ListSecurityGroups returns the groups that match, with their rules.
func (c *Client) ListSecurityGroups(ctx context.Context, f SecurityGroupFilter) ([]SecurityGroup, error) {
	s := newSearch[SecurityGroup](f.Filter)
	s.equal("name", f.Name, func(group SecurityGroup) string { return group.Name })
	return s.run(ctx, c, SecurityGroups())
}

// GetSecurityGroup reads one group with its rules.
func (c *Client) GetSecurityGroup(ctx context.Context, id string) (SecurityGroup, error) {
	return get[SecurityGroup](ctx, c, SecurityGroups(), id)
}

// CreateSecurityGroup makes a group, to which Neutron adds rules that allow all egress.
func (c *Client) CreateSecurityGroup(ctx context.Context, name, description string) (SecurityGroup, error) {
	return create[SecurityGroup](ctx, c, SecurityGroups(), newGroup{Name: name, Description: description})
}

// CreateStatelessGroup is CreateSecurityGroup for ports whose groups are stateless.
func (c *Client) CreateStatelessGroup(ctx context.Context, name, description string) (SecurityGroup, error) {
	return create[SecurityGroup](ctx, c, SecurityGroups(), newGroup{name, description, new(false)})
}

type newGroup struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Stateful    *bool  `json:"stateful,omitempty"`
}

// RulesDescribed returns the rules, of any group, that have exactly this description.
func (c *Client) RulesDescribed(ctx context.Context, description string) ([]Rule, error) {
	s := &search[Rule]{}
	s.equal("description", description, func(rule Rule) string { return rule.Description })
	return s.run(ctx, c, rules())
}

// DescribeSecurityGroup replaces a group's description.
func (c *Client) DescribeSecurityGroup(ctx context.Context, id, description string) (SecurityGroup, error) {
	return update[SecurityGroup](ctx, c, SecurityGroups(), id, AnyRevision, openstack.Wrap("description", description))
}

// DeleteSecurityGroup fails as Conflict while a port has the group.
func (c *Client) DeleteSecurityGroup(ctx context.Context, id string) error {
	return c.remove(ctx, SecurityGroups(), id)
}

// CreateRules adds rules to one group, all or none. A duplicate fails as Conflict.
func (c *Client) CreateRules(ctx context.Context, added []Rule) ([]Rule, error) {
	request := rules().request("create", http.MethodPost)
	request.Body = openstack.Wrap(rules().many, added)
	return openstack.Fetch[[]Rule](ctx, c.api, request, rules().many)
}

// DeleteRule deletes one rule.
func (c *Client) DeleteRule(ctx context.Context, id string) error { return c.remove(ctx, rules(), id) }
