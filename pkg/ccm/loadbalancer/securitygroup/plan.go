package securitygroup

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// planner works out one Service's steps. It does no I/O.
type planner struct {
	Settings
	access model.Access
	seen   observed
	model.FirewallPlan
}

func plan(settings Settings, access model.Access, seen observed) model.FirewallPlan {
	p := &planner{Settings: settings, access: access, seen: seen}
	if access.Gone || !settings.managed() {
		p.leaveNodeGroups("")
		p.retire(p.ownGroups())
		return p.FirewallPlan
	}
	subnets, complete := memberSubnets(access)
	if !complete {
		if len(access.Backends) > 0 {
			p.Notices = append(p.Notices, model.Warning("SecurityGroupSubnetUnknown",
				"The members' subnet is unknown, so security groups are left as they are. Set member-subnet-id."))
		}
		return p.FirewallPlan
	}
	if settings.NodeGroupID == "" {
		p.planOwnGroupOnNodes(nodeOpenings(access, subnets))
	} else {
		p.planNodeGroup(nodeOpenings(access, subnets))
	}
	if reliesOnGroups(access) {
		p.checkEnforcement(subnets)
		p.narrowFirst(subnets)
	}
	return p.FirewallPlan
}

// ownGroups holds more than one only after a restore or a create whose reply was lost.
func (p *planner) ownGroups() []neutron.SecurityGroup {
	var groups []neutron.SecurityGroup
	for _, name := range groupNames(p.access) {
		groups = append(groups, p.seen.own[name]...)
	}
	return groups
}

func (p *planner) planOwnGroupOnNodes(wanted []opening) {
	group, spare, steps := p.ensureGroup()
	holders := p.seen.holders[group.ID]
	stale := p.staleRules(group, wanted)

	// Rules for the load balancer's port must be gone before the group reaches a node.
	if holders.Has(p.access.VIPPortID) {
		steps = append(steps, detach(group, []string{p.access.VIPPortID})...)
	}
	steps = append(steps, deleteRules(group, stale.forVIP)...)
	steps = append(steps, p.addRules(group, forNodes, wanted)...)

	var missing []string
	for _, port := range p.backendPorts() {
		if port.Secured() && !holders.Has(port.ID) {
			missing = append(missing, port.ID)
		}
	}
	p.Open = append(steps, attach(group, missing)...)

	p.Close = detach(group, p.strays(holders))
	for i := range p.Close {
		// These nodes are members no longer, so the brake on deletions has had its say.
		p.Close[i].Destructive = false
	}
	p.Close = append(p.Close, deleteRules(group, stale.forNodes)...)
	p.leaveNodeGroups("")
	p.retire(spare)
}

func (p *planner) planNodeGroup(wanted []opening) {
	group := &groupRef{p.seen.others[p.NodeGroupID]}
	p.Open = p.reclaimRules(group, wanted)
	p.Open = append(p.Open, p.addRules(group, forNodes, wanted)...)
	stale := p.staleRules(group, wanted)
	p.Close = deleteRules(group, stale.forNodes)

	var unreached []string
	for _, backend := range p.access.Backends {
		if port, found := p.seen.ports[backend.PortID]; found && port.Secured() &&
			!slices.Contains(port.SecurityGroups, p.NodeGroupID) {
			unreached = append(unreached, backend.Node)
		}
	}
	if len(unreached) > 0 {
		// The new path is not open for these nodes, so no old one is closed.
		p.Notices = append(p.Notices, model.Warning("NodeSecurityGroupMissing",
			"Node %s and %d more lack node-security-group %s on their ports, so its rules do not reach them. "+
				"Add the group to those servers.",
			unreached[0], len(unreached)-1, p.NodeGroupID))
		return
	}
	p.leaveNodeGroups(p.NodeGroupID)
	if p.mayGuardVIP() {
		p.planOwnGroupOnVIP()
	} else {
		p.retire(p.ownGroups())
	}
}

// mayGuardVIP is false where Octavia has put a group of its own on the port: Neutron refuses a
// list that names a group hidden from us, and a list without it would take it away.
func (p *planner) mayGuardVIP() bool {
	if p.access.VIPPortID == "" {
		return false
	}
	port, visible := p.seen.ports[p.access.VIPPortID]
	if slices.ContainsFunc(p.ownGroups(),
		func(g neutron.SecurityGroup) bool { return p.seen.holders[g.ID].Has(port.ID) }) {
		return true
	}
	hidden := slices.ContainsFunc(port.SecurityGroups, func(id string) bool { return p.seen.others[id].ID == "" })
	if visible && port.Secured() && !hidden {
		return true
	}
	p.Notices = append(p.Notices, model.Normal("VIPSecurityGroupSkipped",
		"The load balancer's port %s gets no security group of ours: it has port security off, "+
			"or it or one of its groups belongs to Octavia.",
		p.access.VIPPortID))
	return false
}

func (p *planner) planOwnGroupOnVIP() {
	group, spare, steps := p.ensureGroup()
	holders := p.seen.holders[group.ID]
	wanted := vipOpenings(p.access)
	stale := p.staleRules(group, wanted)

	onNodes := sets.List(holders.Clone().Delete(p.access.VIPPortID))
	steps = slices.Concat(steps, detach(group, onNodes), p.addRules(group, forVIP, wanted))
	if !holders.Has(p.access.VIPPortID) {
		steps = append(steps, attach(group, []string{p.access.VIPPortID})...)
	}
	if len(onNodes) == 0 {
		p.Open = append(p.Open, steps...)
	} else {
		// The group leaves the nodes last, and only then may it open the Service's ports.
		p.Close = append(p.Close, steps...)
	}
	p.Close = append(p.Close, deleteRules(group, slices.Concat(stale.forNodes, stale.forVIP))...)
	p.retire(spare)
}

// ensureGroup returns the Service's group, any others to be retired, and the steps that make
// or mark it.
func (p *planner) ensureGroup() (group *groupRef, spare []neutron.SecurityGroup, steps []model.Step) {
	owner, all := p.access.Owner, p.ownGroups()
	tags := []string{p.Cluster.Tag(), owner.ShortTag()}
	if len(all) == 0 || all[0].Name != groupName(owner) {
		group = &groupRef{}
		group.Name = groupName(owner)
		description := groupDescription(owner, p.Cluster, adoptedUntil(group.SecurityGroup))
		return group, all, []model.Step{
			step(createGroup{group, description, tags}, "create security group %s", group.Name),
		}
	}
	group = &groupRef{all[0]}
	if stamp, _ := ownership.ParseStamp(group.Description); stamp != owner.Stamp(p.Cluster) {
		description := groupDescription(owner, p.Cluster, adoptedUntil(group.SecurityGroup))
		steps = append(steps, step(describeGroup{group, description}, "mark security group %s", group.Name))
	}
	defaults := slices.DeleteFunc(slices.Clone(group.Rules), func(r neutron.Rule) bool {
		return !builtIn(r, group.SecurityGroup)
	})
	steps = append(steps, deleteRules(group, defaults)...)
	change := retagGroup{group: group, add: sets.List(sets.New(tags...).Delete(group.Tags...))}
	for _, id := range ownership.ClusterIDs(group.Tags) {
		if former := (ownership.Cluster{ID: id}).Tag(); former != p.Cluster.Tag() {
			change.remove = append(change.remove, former)
		}
	}
	if len(change.add)+len(change.remove) > 0 {
		steps = append(steps, step(change, "tag security group %s", group.Name))
	}
	return group, all[1:], steps
}

func (p *planner) backendPorts() []neutron.Port {
	var ports []neutron.Port
	for _, backend := range p.access.Backends {
		if port, found := p.seen.ports[backend.PortID]; found {
			ports = append(ports, port)
		}
	}
	return ports
}

// strays are the ports that hold the group for no backend. A port that has a backend's address
// is no stray, even if looking up that backend's port failed.
func (p *planner) strays(holders sets.Set[string]) []string {
	strays := holders.Clone().Delete(p.access.VIPPortID)
	unplaced := sets.New[netip.Addr]()
	for _, backend := range p.access.Backends {
		strays.Delete(backend.PortID)
		if backend.PortID == "" {
			unplaced.Insert(backend.Address)
		}
	}
	return slices.DeleteFunc(sets.List(strays), func(id string) bool {
		return slices.ContainsFunc(p.seen.ports[id].FixedIPs, func(ip neutron.FixedIP) bool {
			address, err := netip.ParseAddr(ip.Address)
			return err == nil && unplaced.Has(address)
		})
	})
}

func (p *planner) retire(groups []neutron.SecurityGroup) {
	for _, retired := range groups {
		group := &groupRef{retired}
		p.Close = append(p.Close, detach(group, sets.List(p.seen.holders[group.ID]))...)
		p.Close = append(p.Close, destructive(deleteGroup{group}, "delete security group %s", group.Name))
	}
}

// leaveNodeGroups takes the Service's rules out of every node group but one.
func (p *planner) leaveNodeGroups(except string) {
	for _, id := range p.seen.nodeGroups {
		if id != except {
			group := &groupRef{p.seen.others[id]}
			p.Close = append(p.Close, deleteRules(group, p.staleRules(group, nil).forNodes)...)
		}
	}
}
