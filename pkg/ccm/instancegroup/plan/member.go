package plan

import (
	"slices"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// start makes the ports, then the floating IP, then the server, whose user data can so
// hold every address.
func (p planner) start(m *member) []Step {
	steps := slices.Concat(p.tagPorts(m), p.createPorts(m), p.planFloatingIP(m))
	return append(steps, Step{Action: CreateServer, Name: m.Name})
}

// restoreNetwork gives a running server back what it has lost. What is missing altogether can be
// made again only while the spec still says how.
func (p planner) restoreNetwork(m *member) []Step {
	steps := p.tagPorts(m)
	for _, port := range m.ownPorts() {
		if port.DeviceID == "" {
			m.Phase, m.Message = v1alpha1.Impaired, "port "+port.Name+" is detached"
			if m.server.Status == nova.StatusActive && m.server.TaskState == "" {
				steps = append(steps, Step{Action: AttachPort, Name: port.Name, ID: port.ID})
			}
		}
	}
	if missing := p.createPorts(m); len(missing) > 0 {
		m.Phase, m.Message = v1alpha1.Impaired, "port "+missing[0].Name+" is missing"
		if m.UnconfirmedSince == nil {
			steps = append(steps, missing...)
		}
		return steps
	}
	if len(m.FixedAddresses()) == 0 {
		m.Phase, m.Message = v1alpha1.Impaired, "the server has no fixed IP. Give its port one, or "+replaceByHand
		return steps
	}
	for _, step := range p.planFloatingIP(m) {
		if step.Action != TagFloatingIP {
			m.Phase, m.Message = v1alpha1.Impaired, "the server lacks its floating IP"
		}
		if !step.Creates() || m.UnconfirmedSince == nil {
			steps = append(steps, step)
		}
	}
	return steps
}

func (p planner) createPorts(m *member) []Step {
	if m.foreignPorts || m.Template != p.template {
		return nil
	}
	var steps []Step
	for network := range p.group.Spec.Networks {
		if network >= len(m.Ports) || m.Ports[network].ID == "" {
			steps = append(steps, Step{Action: CreatePort, Name: PortName(m.Name, network), Network: network})
		}
	}
	return steps
}

func (p planner) tagPorts(m *member) []Step {
	var steps []Step
	for _, port := range m.ownPorts() {
		if tags := p.missingTags(m, port.Standard); len(tags) > 0 {
			steps = append(steps, Step{Action: TagPort, Name: port.Name, ID: port.ID, Tags: tags})
		}
	}
	return steps
}

func (p planner) missingTags(m *member, resource neutron.Standard) []string {
	return slices.DeleteFunc(p.marks.Tags(m.Name), func(tag string) bool { return slices.Contains(resource.Tags, tag) })
}

func (p planner) planFloatingIP(m *member) []Step {
	ip := m.FloatingIP
	target, _ := m.Target()
	// An address holds one floating IP, and one that somebody else put there stays.
	taken := target != "" && slices.ContainsFunc(p.observed.FloatingIPs, func(other neutron.FloatingIP) bool {
		return other.PortID == target && !p.marks.Owns(other.Standard)
	})
	if ip.ID == "" {
		if p.group.Spec.FloatingIP == nil || m.Template != p.template || taken {
			return nil
		}
		return []Step{{Action: CreateFloatingIP, Name: m.Name}}
	}
	var steps []Step
	if tags := p.missingTags(m, ip.Standard); len(tags) > 0 {
		steps = append(steps, Step{Action: TagFloatingIP, Name: ip.Address, ID: ip.ID, Tags: tags})
	}
	if !taken && (target != "" && ip.PortID != target || target == "" && m.server == nil) {
		steps = append(steps, Step{Action: BindFloatingIP, Name: ip.Address, ID: ip.ID})
	}
	return steps
}

func (m *member) deleteDuplicates() []Step {
	var steps []Step
	for _, server := range m.duplicateServers {
		if !beingDeleted(server) {
			steps = append(steps, Step{Action: DeleteServer, Name: server.Name, ID: server.ID})
		}
	}
	for _, ip := range m.duplicateIPs {
		steps = append(steps, Step{Action: DeleteFloatingIP, Name: ip.Address, ID: ip.ID})
	}
	for _, port := range m.duplicatePorts {
		if m.server == nil || port.DeviceID != m.server.ID {
			steps = append(steps, Step{Action: DeletePort, Name: port.Name, ID: port.ID})
		}
	}
	return steps
}

// report adds the member to the status.
func (p planner) report(m *member) {
	status, record := &p.plan.Status, m.Member
	record.Node, record.ProviderID, record.PortIDs = "", "", nil
	record.FloatingIPID, record.Addresses = m.FloatingIP.ID, m.AllAddresses()
	if !m.foreignPorts {
		for _, port := range m.Ports {
			record.PortIDs = append(record.PortIDs, port.ID)
		}
	}
	if m.node != nil {
		record.Node, record.ProviderID = m.node.Name, m.node.ProviderID
		status.Nodes++
	}
	if m.server != nil {
		status.Replicas++
		if p.outdated(m) {
			status.OutdatedReplicas++
		}
	}
	if m.Phase == v1alpha1.Running {
		status.ReadyReplicas++
	}
	if m.available() && m.Phase != v1alpha1.Removing {
		status.AvailableReplicas++
	}
	if m.Phase == v1alpha1.Failed {
		status.FailedReplicas++
	}
	status.Members = append(status.Members, record)
}
