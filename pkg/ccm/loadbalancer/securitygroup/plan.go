// Package securitygroup plans the way from load balancers to node ports. By default each Service
// has a group of its own on the Nodes' ports. With a node group, the rules go into that group, and
// the Service's own group goes on the load balancer's port instead. The package does no I/O.
package securitygroup

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// Plan is the difference between one Service's Access and the security groups.
type Plan struct {
	// Open steps let traffic in. Narrow steps remove our rules that admit excluded clients, and wait for
	// nothing. Close steps remove what is no longer used, and must wait for the members to move.
	Open, Narrow, Close []model.Step
	// Rules are the Open steps that each node port waits for. A proxy needs only those in ProxyRules.
	Rules, ProxyRules map[int][]model.Key
	// Refusal is why one of them is blocked.
	Refusal error
	// Attach is the Open step that the ports in Unattached wait for.
	Attach     model.Key
	Unattached sets.Set[string]
	// LeavesNodes is set if a Close step takes the group off former members.
	LeavesNodes bool
	// RulesIn are the node groups that have rules of the Service now.
	RulesIn []string

	// These are for the Service's record.
	PodRules, RestrictedPorts []string

	// For an Access that relies on groups, Enforced says that after the steps they admit only its
	// ranges, and Leak why they cannot. With neither, the Nodes are unknown.
	Enforced bool
	Leak     string
	Notices  []model.Notice
}

type planner struct {
	Plan
	model.Access
	request     model.Request
	subnets     []netip.Prefix
	nodeGroupID string
	seen        model.Groups
}

// For plans for one Service. If groups are not managed, what we made earlier is removed.
func For(request model.Request, access model.Access, seen model.Groups) Plan {
	p := &planner{
		Access: access, request: request, nodeGroupID: request.Config.LoadBalancer.NodeSecurityGroup, seen: seen,
	}
	p.Rules, p.ProxyRules, p.Unattached = map[int][]model.Key{}, map[int][]model.Key{}, sets.New[string]()
	p.RulesIn = slices.DeleteFunc(slices.Clone(access.NodeGroups), func(id string) bool {
		return len(p.staleRules(seen.Others[id], nil).forNodes) == 0
	})
	if access.Gone || !request.ManagesGroups() {
		p.leaveNodeGroups("")
		p.retire(p.ownGroups())
		p.Leak = "the provider ovn leaves that to the Nodes' security groups, " +
			"so set manage-security-groups=true in cloud.conf"
		return p.Plan
	}
	subnets, complete := memberSubnets(access)
	if p.subnets = subnets; !complete && len(access.Backends) > 0 {
		p.Notices = append(p.Notices, model.Warning("SecurityGroupSubnetUnknown",
			"The members' subnet is unknown, so security groups are left as they are. Set member-subnet-id."))
	}
	if count := len(access.Ports) * len(access.Exposure.Ranges); count > maxRules &&
		(access.KeepsClientAddress || p.nodeGroupID != "") {
		p.Leak = fmt.Sprintf("its ports and ranges need %d security group rules, and the limit is %d; "+
			"merge some ranges", count, maxRules)
		p.VIPPortID = ""
		if access.KeepsClientAddress {
			return p.Plan
		}
	}
	wanted := nodeOpenings(access, subnets)
	switch {
	case !complete && !access.ReliesOnGroups():
	case p.nodeGroupID != "":
		p.planNodeGroup(wanted)
	case complete || len(p.ownGroups()) > 0:
		p.planOwnGroupOnNodes(wanted)
	}
	// The old way in stays for a member whose port is yet to be found.
	if !complete || slices.ContainsFunc(access.Backends, func(b model.Backend) bool { return b.Unidentified }) {
		p.Close = nil
	}
	if access.ReliesOnGroups() {
		p.enforce(subnets, request.PodRanges, complete)
	}
	for _, o := range wanted {
		if p.ToPods && p.Enforced && !slices.Contains(p.RestrictedPorts, o.target()) {
			p.RestrictedPorts = append(p.RestrictedPorts, o.target())
		}
	}
	return p.Plan
}

func (p *planner) step(op model.Op, target string, action model.Action, format string, args ...any) model.Step {
	return model.NewStep(model.Key{Service: p.Owner.UID, Op: op, Target: target}, action, format, args...)
}

func refOf(group neutron.SecurityGroup) model.GroupRef {
	return model.GroupRef{GroupID: group.ID, GroupName: group.Name}
}

// after makes the steps wait for earlier ones.
func after(earlier []model.Step, steps ...model.Step) []model.Step {
	for i := range steps {
		for _, step := range earlier {
			steps[i].After = append(steps[i].After, step.Key)
		}
	}
	return steps
}

// ownGroups holds more than one only after a restore or a create whose reply was lost.
func (p *planner) ownGroups() []neutron.SecurityGroup {
	var groups []neutron.SecurityGroup
	for _, name := range groupNames(p.Access) {
		groups = append(groups, p.seen.Own[name]...)
	}
	return groups
}

func (p *planner) planOwnGroupOnNodes(wanted []opening) {
	group, spare, ready := p.ensureGroup(p.Backends)
	stale := p.staleRules(group, wanted)
	// Rules for the load balancer's port must be gone before the group reaches a Node.
	if p.seen.Holds(p.VIPPortID, group.ID) {
		ready = append(ready, p.detach(group, "VIP", []string{p.VIPPortID})...)
	}
	ready = append(ready, after(ready, p.deleteRules(group, stale.forVIP)...)...)
	p.Open = slices.Concat(p.Open, ready, after(ready, p.addRules(group, p.purpose(), wanted)...))

	var missing []string
	for _, backend := range p.Backends {
		if backend.Secured && !p.seen.Holds(backend.PortID, group.ID) && !p.Unattached.Has(backend.PortID) {
			missing = append(missing, backend.PortID)
			p.Unattached.Insert(backend.PortID)
		}
	}
	for _, step := range after(ready, p.attach(group, missing)...) {
		p.Open, p.Attach = append(p.Open, step), step.Key
	}

	for _, step := range p.detach(group, "former members", p.formerMembers(group)) {
		// The deletion limit has had its say on the members.
		step.Destructive = false
		p.Close, p.LeavesNodes = append(p.Close, step), true
	}
	p.Close = append(p.Close, p.deleteRules(group, stale.forNodes)...)
	p.leaveNodeGroups("")
	p.retire(spare)
}

func (p *planner) planNodeGroup(wanted []opening) {
	group := p.seen.Others[p.nodeGroupID]
	if group.ID == "" {
		return
	}
	if p.ToPods {
		for _, o := range wanted {
			p.PodRules = append(p.PodRules, o.hash())
		}
	} else {
		p.Open = p.reclaimRules(&group, wanted)
	}
	p.Open = append(p.Open, after(p.Open, p.addRules(group, p.purpose(), wanted)...)...)
	p.Close = p.deleteRules(group, p.staleRules(group, wanted).forNodes)

	var unreached []string
	for _, backend := range p.Backends {
		if backend.Secured && !p.seen.Holds(backend.PortID, group.ID) {
			unreached = append(unreached, backend.Node)
		}
	}
	if len(unreached) > 0 {
		// The new path is not open for these Nodes, so no old one is closed.
		p.Notices = append(p.Notices, model.Warning("NodeSecurityGroupMissing",
			"Node %s lacks node-security-group %s on its port, so the group's rules do not reach it. "+
				"Add the group to each such server (%d in all).", unreached[0], group.ID, len(unreached)))
		return
	}
	p.leaveNodeGroups(group.ID)
	if p.mayGuardVIP() {
		p.planOwnGroupOnVIP()
	} else {
		p.retire(p.ownGroups())
	}
}

// mayGuardVIP is false where Octavia has put a group of its own on the port: Neutron refuses a
// list that names a group hidden from us, and a list without it would take it away.
func (p *planner) mayGuardVIP() bool {
	if p.VIPPortID == "" {
		return false
	}
	onVIP := func(group neutron.SecurityGroup) bool { return p.seen.Holds(p.VIPPortID, group.ID) }
	if slices.ContainsFunc(p.ownGroups(), onVIP) {
		return true
	}
	port, read := p.seen.Ports[p.VIPPortID]
	hidden := slices.ContainsFunc(port.SecurityGroups, func(id string) bool { return p.seen.Others[id].ID == "" })
	if port.ID != "" && port.Secured() && !hidden {
		return true
	}
	if read {
		why := "one of its groups belongs to Octavia"
		if port.ID == "" {
			why = "the project cannot see it"
		} else if !port.Secured() {
			why = "it has port security off"
		}
		p.Notices = append(p.Notices, model.Normal("VIPSecurityGroupSkipped",
			"The load balancer's port %s gets no security group of ours, because %s.", p.VIPPortID, why))
	}
	return false
}

func (p *planner) planOwnGroupOnVIP() {
	group, spare, ready := p.ensureGroup([]model.Backend{{PortID: p.VIPPortID}})
	wanted := vipOpenings(p.Access)
	stale := p.staleRules(group, wanted)

	onNodes := slices.DeleteFunc(slices.Clone(p.seen.Holders[group.ID]), func(id string) bool {
		return id == p.VIPPortID || slices.Contains(p.OldVIPPortIDs, id)
	})
	steps := slices.Concat(ready, p.detach(group, "Nodes", onNodes))
	steps = append(steps, after(steps, p.addRules(group, model.VIPRule, wanted)...)...)
	if !p.seen.Holds(p.VIPPortID, group.ID) {
		steps = append(steps, after(steps, p.attach(group, []string{p.VIPPortID})...)...)
	}
	if len(onNodes) == 0 {
		p.Open = append(p.Open, steps...)
	} else {
		// The group leaves the Nodes last, and only then may it open the Service's ports.
		p.Close = append(p.Close, steps...)
	}
	p.Close = append(p.Close, p.deleteRules(group, slices.Concat(stale.forNodes, stale.forVIP))...)
	p.retire(spare)
}

// ensureGroup returns the Service's group, any others to be retired, and the steps without which the
// group is not ready for use on the backends' ports.
func (p *planner) ensureGroup(
	backends []model.Backend,
) (group neutron.SecurityGroup, spare []neutron.SecurityGroup, ready []model.Step) {
	name, all := model.GroupName(p.Owner), p.ownGroups()
	if len(all) == 0 || all[0].Name != name {
		group.Name = name
		action := model.CreateGroupAction{
			GroupRef: refOf(group), Description: groupDescription(p.Identity, adoptedUntil(group)),
			Stateless: p.stateless(backends),
		}
		return group, all, []model.Step{p.step(model.CreateGroup, name, action, "create security group %s", name)}
	}
	group = all[0]
	if description := groupDescription(p.Identity, adoptedUntil(group)); description != group.Description {
		action := model.DescribeGroupAction{GroupRef: refOf(group), Description: description}
		step := p.step(model.DescribeGroup, group.ID, action, "mark security group %s", name)
		// Until an adopted group has its mark, a new rule would move the date up to which rules are ours.
		if _, stamped := ownership.ParseStamp(group.Description); stamped {
			p.Open = append(p.Open, step)
		} else {
			ready = append(ready, step)
		}
	}
	// Neutron's default rules would lift any limit that the operator has put on the Nodes' egress.
	for _, rule := range group.Rules {
		if builtIn(rule, group) {
			step := p.deleteRule(group, rule)
			step.Destructive = false
			ready = append(ready, step)
		}
	}
	tags := sets.New(group.Tags...)
	for _, id := range ownership.ClusterIDs(group.Tags) {
		tags.Delete(ownership.Cluster{ID: id}.Tag())
	}
	if tags.Insert(p.Cluster.Tag(), p.Owner.ShortTag()); !tags.Equal(sets.New(group.Tags...)) {
		action := model.TagGroupAction{GroupRef: refOf(group), Tags: sets.List(tags)}
		ready = append(ready, after(ready, p.step(model.TagGroup, group.ID, action, "tag security group %s", name))...)
	}
	return group, all[1:], ready
}

// stateless goes by the first port whose groups are known. Neutron refuses to mix the two kinds on a port.
func (p *planner) stateless(backends []model.Backend) bool {
	for _, backend := range backends {
		for _, id := range p.seen.Ports[backend.PortID].SecurityGroups {
			if group := p.seen.Others[id]; group.ID != "" {
				return group.Stateless()
			}
		}
	}
	return false
}

// formerMembers are the ports that hold the group for no backend. A port that has a backend's address
// is none of them, even if looking up that backend's port failed.
func (p *planner) formerMembers(group neutron.SecurityGroup) []string {
	used, unplaced := make(sets.Set[string], len(p.Backends)+1).Insert(p.VIPPortID), []netip.Addr{}
	for _, backend := range p.Backends {
		if used.Insert(backend.PortID); backend.PortID == "" {
			unplaced = append(unplaced, backend.Address)
		}
	}
	return slices.DeleteFunc(slices.Clone(p.seen.Holders[group.ID]), func(id string) bool {
		return used.Has(id) || slices.ContainsFunc(unplaced, p.seen.Ports[id].Holds)
	})
}

func (p *planner) attach(group neutron.SecurityGroup, portIDs []string) []model.Step {
	if len(portIDs) == 0 {
		return nil
	}
	action := model.UpdatePortsAction{GroupRef: refOf(group), PortIDs: portIDs, Attach: true}
	return []model.Step{
		p.step(model.AttachGroup, group.Name, action, "put security group %s on %s", group.Name, countPorts(portIDs)),
	}
}

// detach takes a name for the ports, which tells two such steps for one group apart.
func (p *planner) detach(group neutron.SecurityGroup, which string, portIDs []string) []model.Step {
	if len(portIDs) == 0 {
		return nil
	}
	step := p.step(model.DetachGroup, group.ID, model.UpdatePortsAction{GroupRef: refOf(group), PortIDs: portIDs},
		"take security group %s off %s", group.Name, countPorts(portIDs))
	step.Detail = which
	return []model.Step{step.Removing(model.Seamless)}
}

func countPorts(ids []string) string {
	if len(ids) == 1 {
		return "port " + ids[0]
	}
	return fmt.Sprintf("%d ports", len(ids))
}

func (p *planner) retire(groups []neutron.SecurityGroup) {
	for _, group := range groups {
		detach := p.detach(group, "", p.seen.Holders[group.ID])
		remove := p.step(model.DeleteGroup, group.ID, model.DeleteGroupAction{GroupRef: refOf(group)},
			"delete security group %s", group.Name)
		p.Close = slices.Concat(p.Close, detach, after(detach, remove.Removing(model.Seamless)))
	}
}

// leaveNodeGroups takes the Service's rules out of every node group but one.
func (p *planner) leaveNodeGroups(except string) {
	for _, id := range p.NodeGroups {
		if group := p.seen.Others[id]; id != except {
			p.Close = append(p.Close, p.deleteRules(group, p.staleRules(group, nil).forNodes)...)
		}
	}
}
