package fakecloud

import "net/http"

// Trunk carries subports over a server's port.
type Trunk struct {
	Meta
	Name     string    `json:"name"`
	Status   string    `json:"status"`
	PortID   string    `json:"port_id"`
	SubPorts []SubPort `json:"sub_ports"`
}

// TrunkDetails is a trunk as its parent port shows it.
type TrunkDetails struct {
	TrunkID  string    `json:"trunk_id"`
	SubPorts []SubPort `json:"sub_ports"`
}

// SubPort is one VLAN of a trunk.
type SubPort struct {
	PortID           string `json:"port_id"`
	SegmentationType string `json:"segmentation_type"`
	SegmentationID   int    `json:"segmentation_id"`
}

func trunkRoutes() []route {
	trunks := neutronKind[Trunk]{
		path: "trunks", singular: "trunk", title: "Trunk", table: func(s *State) *Table[Trunk] { return &s.Trunks },
	}
	return append(trunks.routes(),
		on("POST trunks", http.StatusCreated, (*call).createTrunk),
		on("DELETE trunks/*", http.StatusNoContent, trunks.change(func(r *call, trunk *Trunk) error {
			if parent := r.state.Ports.Get(trunk.PortID); parent != nil {
				parent.TrunkDetails = nil
			}
			r.state.Trunks.remove(r.now, trunk.ID)
			return nil
		})))
}

// AddSubPort gives a port a new subport on that network, making it a trunk's parent if need be.
func (c *Cloud) AddSubPort(parentID, networkID string) Port {
	defer c.lock()()
	parent := c.state.Ports.mustGet(parentID)
	if parent.TrunkDetails == nil {
		c.addTrunk(parent, "")
	}
	trunk := c.state.Trunks.mustGet(parent.TrunkDetails.TrunkID)
	child := c.newPort(parent.ProjectID, networkID)
	c.useDefaultGroup(child)
	must(0, c.addPort(child))
	c.addSubPort(trunk, SubPort{PortID: child.ID, SegmentationType: "vlan", SegmentationID: 100 + len(trunk.SubPorts)})
	return *deepCopy(child)
}

func (c *Cloud) addTrunk(parent *Port, name string) *Trunk {
	id := c.newID()
	parent.TrunkDetails = &TrunkDetails{TrunkID: id, SubPorts: []SubPort{}}
	return c.state.Trunks.add(c.now, id, parent.ProjectID, &Trunk{
		Meta: c.newMeta(id, parent.ProjectID), Name: name, Status: statusActive, PortID: parent.ID,
		SubPorts: []SubPort{},
	})
}

func (c *Cloud) addSubPort(trunk *Trunk, sub SubPort) {
	child := c.state.Ports.mustGet(sub.PortID)
	child.DeviceOwner, child.Status = "trunk:subport", statusActive
	trunk.SubPorts = append(trunk.SubPorts, sub)
	c.state.Ports.mustGet(trunk.PortID).TrunkDetails.SubPorts = trunk.SubPorts
}

func (r *call) createTrunk() (any, error) {
	var wanted Trunk
	if _, err := r.decode("trunk", &wanted, "name description port_id sub_ports admin_state_up"); err != nil {
		return nil, err
	}
	parent, err := ports().find(r, wanted.PortID)
	if err != nil {
		return nil, err
	}
	for _, sub := range wanted.SubPorts {
		if _, err := ports().find(r, sub.PortID); err != nil {
			return nil, err
		}
	}
	trunk := r.addTrunk(parent, wanted.Name)
	for _, sub := range wanted.SubPorts {
		r.addSubPort(trunk, sub)
	}
	return object{"trunk": trunk}, nil
}
