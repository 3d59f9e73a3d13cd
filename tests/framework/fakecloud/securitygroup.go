package fakecloud

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// SecurityGroup is a Neutron security group.
type SecurityGroup struct {
	Meta
	Name     string  `json:"name"`
	Stateful bool    `json:"stateful"`
	Rules    []*Rule `json:"security_group_rules"`
}

// Rule is a security group rule.
type Rule struct {
	Meta
	GroupID        string      `json:"security_group_id"`
	Direction      string      `json:"direction"`
	EtherType      string      `json:"ethertype"`
	Protocol       Nullable    `json:"protocol"`
	PortRangeMin   NullableInt `json:"port_range_min"`
	PortRangeMax   NullableInt `json:"port_range_max"`
	RemoteIPPrefix Nullable    `json:"remote_ip_prefix"`
	RemoteGroupID  Nullable    `json:"remote_group_id"`
	// RemoteAddressGroupID is stored, and admits nobody here.
	RemoteAddressGroupID Nullable `json:"remote_address_group_id"`
}

const (
	defaultGroupName = "default"
	ingress, egress  = "ingress", "egress"
)

func securityGroups() neutronKind[SecurityGroup] {
	return neutronKind[SecurityGroup]{
		path: "security-groups", singular: "security_group", title: "Security Group",
		table: func(s *State) *Table[SecurityGroup] { return &s.SecurityGroups },
	}
}

func securityGroupRoutes() []route {
	groups := securityGroups()
	rules := neutronKind[Rule]{
		path: "security-group-rules", singular: "security_group_rule", title: "Security Group Rule",
		table: func(s *State) *Table[Rule] { return &s.Rules },
	}
	return slices.Concat(groups.routes(), rules.routes(), []route{
		on("POST security-groups", http.StatusCreated, (*call).createGroup),
		on("PUT security-groups/*", http.StatusOK, groups.change(func(r *call, group *SecurityGroup) error {
			edited := *group
			if _, err := r.decode("security_group", &edited, "name description stateful"); err != nil {
				return err
			}
			*group = edited
			r.revise(&group.Meta)
			return nil
		})),
		on("DELETE security-groups/*", http.StatusNoContent, groups.change((*call).deleteGroup)),
		on("POST security-group-rules", http.StatusCreated, (*call).createRules),
		on("DELETE security-group-rules/*", http.StatusNoContent, rules.change(func(r *call, rule *Rule) error {
			group := r.state.SecurityGroups.mustGet(rule.GroupID)
			group.Rules = without(group.Rules, rule)
			r.state.Rules.remove(r.now, rule.ID)
			r.revise(&group.Meta)
			return nil
		})),
	})
}

// AddSecurityGroup adds a group with only the default egress rules to the demo project.
func (c *Cloud) AddSecurityGroup(name string) SecurityGroup {
	defer c.lock()()
	return *deepCopy(c.addGroup(c.newID(), ProjectID, name))
}

func (c *Cloud) addGroup(id, project, name string) *SecurityGroup {
	group := c.state.SecurityGroups.add(c.now, id, project,
		&SecurityGroup{Meta: c.newMeta(id, project), Name: name, Stateful: true})
	for _, family := range []string{"IPv4", "IPv6"} {
		c.addRule(group, &Rule{Meta: c.newMeta(c.newID(), project), Direction: egress, EtherType: family})
	}
	group.RevisionNumber = 1
	return group
}

func (c *Cloud) addDefaultGroup(id, project string) {
	group := c.addGroup(id, project, defaultGroupName)
	for _, family := range []string{"IPv4", "IPv6"} {
		c.addRule(group, &Rule{
			Meta: c.newMeta(c.newID(), project), Direction: ingress, EtherType: family, RemoteGroupID: Nullable(id),
		})
	}
}

func (c *Cloud) addRule(group *SecurityGroup, rule *Rule) {
	rule.GroupID = group.ID
	group.Rules = append(group.Rules, c.state.Rules.add(c.now, rule.ID, group.ProjectID, rule))
	c.revise(&group.Meta)
}

func (r *call) createGroup() (any, error) {
	wanted := SecurityGroup{Stateful: true}
	if _, err := r.decode("security_group", &wanted, "name description stateful project_id tenant_id"); err != nil {
		return nil, err
	}
	if err := r.checkNeutronQuota(SecurityGroups, r.state.SecurityGroups.oneMore(r.who.projectID)); err != nil {
		return nil, err
	}
	group := r.addGroup(r.newID(), r.who.projectID, wanted.Name)
	group.Description, group.Stateful = wanted.Description, wanted.Stateful
	return object{"security_group": group}, nil
}

func (r *call) deleteGroup(group *SecurityGroup) error {
	if r.state.Ports.Find(func(port *Port) bool { return slices.Contains(port.SecurityGroups, group.ID) }) != nil {
		return neutronError(http.StatusConflict, "SecurityGroupInUse", "Security Group %s in use.", group.ID)
	}
	r.removeGroup(group)
	return nil
}

func (c *Cloud) removeGroup(group *SecurityGroup) {
	for _, rule := range group.Rules {
		c.state.Rules.remove(c.now, rule.ID)
	}
	c.state.SecurityGroups.remove(c.now, group.ID)
}

// checkStatefulness refuses a port that would have both stateful and stateless groups.
func (r *call) checkStatefulness(groupIDs []string) error {
	for _, id := range groupIDs {
		if r.state.SecurityGroups.mustGet(id).Stateful != r.state.SecurityGroups.mustGet(groupIDs[0]).Stateful {
			return neutronError(http.StatusConflict, "SecurityGroupConflict", "Error Cannot apply both stateful and "+
				"stateless security groups on the same port at the same time while attempting the operation.")
		}
	}
	return nil
}

// createRules makes one rule, or a list of them: all or none.
func (r *call) createRules() (any, error) {
	var body struct {
		One  json.RawMessage   `json:"security_group_rule"`
		Many []json.RawMessage `json:"security_group_rules"`
	}
	if err := json.Unmarshal([]byte(r.Body), &body); err != nil || body.One == nil && len(body.Many) == 0 {
		return nil, invalid("Unable to find 'security_group_rule' in request body")
	}
	if body.One != nil {
		body.Many = []json.RawMessage{body.One}
	}
	var rules []*Rule
	for _, raw := range body.Many {
		rule, err := r.readRule(raw, rules)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	if err := r.checkNeutronQuota(SecurityGroupRules,
		func() int { return r.state.Rules.oneMore(r.who.projectID)() + len(rules) - 1 }); err != nil {
		return nil, err
	}
	shown := make([]object, len(rules))
	for i, rule := range rules {
		r.addRule(r.state.SecurityGroups.mustGet(rule.GroupID), rule)
		shown[i] = fieldsOf(rule)
		delete(shown[i], "tags")
	}
	if body.One != nil {
		return object{"security_group_rule": shown[0]}, nil
	}
	return object{"security_group_rules": shown}, nil
}

func (r *call) readRule(raw json.RawMessage, earlier []*Rule) (*Rule, error) {
	rule := &Rule{Meta: r.newMeta(r.newID(), r.who.projectID), EtherType: "IPv4"}
	allowed := "security_group_id direction ethertype protocol port_range_min port_range_max remote_ip_prefix " +
		"remote_group_id remote_address_group_id description project_id tenant_id"
	if _, err := r.merge(raw, rule, allowed); err != nil {
		return nil, err
	}
	group, err := securityGroups().find(r, rule.GroupID)
	if err != nil {
		return nil, err
	}
	rule.Protocol = Nullable(strings.ToLower(string(rule.Protocol)))
	if err := rule.check(); err != nil {
		return nil, err
	}
	if len(earlier) > 0 && earlier[0].GroupID != rule.GroupID {
		return nil, neutronError(http.StatusBadRequest, "SecurityGroupNotSingleGroupRules",
			"Only allowed to update rules for one security profile at a time")
	}
	for _, other := range slices.Concat(group.Rules, earlier) {
		if other.sameEffect(rule) {
			return nil, neutronError(http.StatusConflict, "SecurityGroupRuleExists",
				"Security group rule already exists. Rule id is %s.", other.ID)
		}
	}
	return rule, nil
}

func (rule *Rule) check() error {
	if rule.Direction != ingress && rule.Direction != egress {
		return invalid("Invalid input for direction. Reason: %s is not in valid_values.", rule.Direction)
	}
	if rule.PortRangeMin > rule.PortRangeMax || rule.PortRangeMax > 65535 {
		return neutronError(http.StatusBadRequest, "SecurityGroupInvalidPortRange",
			"For TCP/UDP protocols, port_range_min must be <= port_range_max")
	}
	if rule.PortRangeMax != 0 && rule.Protocol == "" {
		return neutronError(http.StatusBadRequest, "SecurityGroupProtocolRequiredWithPorts",
			"Must also specify protocol if port range is given.")
	}
	if rule.RemoteIPPrefix == "" {
		return nil
	}
	prefix, err := parseRange(string(rule.RemoteIPPrefix))
	if err != nil {
		return err
	}
	if rule.RemoteIPPrefix = Nullable(prefix.String()); prefix.Addr().Is4() != (rule.EtherType == "IPv4") {
		return neutronError(http.StatusBadRequest, "SecurityGroupRuleParameterConflict",
			"Conflicting value ethertype %s for CIDR %s", rule.EtherType, prefix)
	}
	return nil
}

// sameEffect is Neutron's test for a duplicate: the description does not count, and a range of
// all addresses equals no range.
func (rule *Rule) sameEffect(other *Rule) bool {
	remote := func(r *Rule) Nullable {
		if strings.HasSuffix(string(r.RemoteIPPrefix), "/0") {
			return ""
		}
		return cmp.Or(r.RemoteIPPrefix, r.RemoteGroupID, r.RemoteAddressGroupID)
	}
	return rule.Direction == other.Direction && rule.EtherType == other.EtherType && rule.Protocol == other.Protocol &&
		rule.PortRangeMin == other.PortRangeMin && rule.PortRangeMax == other.PortRangeMax &&
		remote(rule) == remote(other)
}

// Admits reports whether the port's security groups let a connection in. Rules that name a remote
// group admit nothing, since no load balancer is in the project's groups.
func (s *State) Admits(port *Port, protocol string, number int, source netip.Addr) bool {
	admits := func(rule *Rule) bool {
		prefix, err := netip.ParsePrefix(string(rule.RemoteIPPrefix))
		return rule.Direction == ingress && rule.RemoteGroupID+rule.RemoteAddressGroupID == "" &&
			source.Is4() == (rule.EtherType == "IPv4") &&
			(rule.Protocol == "" || strings.EqualFold(string(rule.Protocol), protocol)) &&
			(rule.PortRangeMax == 0 || int(rule.PortRangeMin) <= number && number <= int(rule.PortRangeMax)) &&
			(err != nil || prefix.Contains(source))
	}
	return !port.PortSecurityEnabled || slices.ContainsFunc(port.SecurityGroups, func(id string) bool {
		group := s.SecurityGroups.Get(id)
		return group != nil && slices.ContainsFunc(group.Rules, admits)
	})
}
