package fakecloud

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
)

// The states that several services share.
const (
	statusActive = "ACTIVE"
	statusDown   = "DOWN"
	statusError  = "ERROR"
)

// Server is a Nova server.
type Server struct {
	ID        string                     `json:"id"`
	Name      string                     `json:"name"`
	Status    string                     `json:"status"`
	TaskState Nullable                   `json:"OS-EXT-STS:task_state"`
	ProjectID string                     `json:"tenant_id"`
	HostID    string                     `json:"hostId"`
	Zone      string                     `json:"OS-EXT-AZ:availability_zone"`
	Created   string                     `json:"created"`
	Updated   string                     `json:"updated"`
	Metadata  map[string]string          `json:"metadata"`
	Tags      []string                   `json:"tags"`
	Addresses map[string][]ServerAddress `json:"addresses"`
	// AccessIPv4 and AccessIPv6 are free text that the owner sets.
	AccessIPv4 string       `json:"accessIPv4"`
	AccessIPv6 string       `json:"accessIPv6"`
	KeyName    Nullable     `json:"key_name"`
	Fault      *ServerFault `json:"fault,omitempty"`
	// Volumes is Nova's account of what is attached, or about to be.
	Volumes []ServerVolume `json:"os-extended-volumes:volumes_attached"`

	Flavor  Flavor   `json:"-"`
	ImageID string   `json:"-"`
	GroupID string   `json:"-"`
	PortIDs []string `json:"-"`
	// UserData is decoded.
	UserData string `json:"-"`

	cellDown bool
}

// ServerAddress is an entry of a server's address list.
type ServerAddress struct {
	Version int    `json:"version"`
	Address string `json:"addr"`
	Type    string `json:"OS-EXT-IPS:type"`
	MAC     string `json:"OS-EXT-IPS-MAC:mac_addr"`
}

// ServerFault says why a server is in ERROR.
type ServerFault struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Created string `json:"created"`
}

// ServerVolume is a block device mapping.
type ServerVolume struct {
	ID                  string `json:"id"`
	DeleteOnTermination bool   `json:"delete_on_termination"`
	Device              string `json:"-"`
	AttachmentID        string `json:"-"`
}

// ServerSpec describes a server for AddServer. Only Name is needed.
type ServerSpec struct {
	Name string
	// ID is made up unless given.
	ID string
	// ProjectID, Zone, Flavor and Status default to the demo project, az1, m1.small and ACTIVE.
	// A flavor that does not exist gives a server whose flavor has been deleted.
	ProjectID, Zone, Flavor, Status string
	// Host names the hypervisor, from which the host ID is derived. The default is one for each zone.
	Host string
	// NetworkIDs get a port each. Nil means the private network, and an empty list no port.
	NetworkIDs []string
	Tags       []string
	Metadata   map[string]string
}

// Address returns the server's first fixed IPv4 address.
func (s *Server) Address() string { return s.address(4) }

// AddressV6 returns the server's first fixed IPv6 address.
func (s *Server) AddressV6() string { return s.address(6) }

func (s *Server) address(family int) string {
	lists := [][]ServerAddress{s.Addresses["private"]}
	for _, addresses := range s.Addresses {
		lists = append(lists, addresses)
	}
	for _, address := range slices.Concat(lists...) {
		if address.Version == family && address.Type == "fixed" {
			return address.Address
		}
	}
	return ""
}

// AddServer adds a running server at once.
func (c *Cloud) AddServer(spec ServerSpec) Server {
	defer c.lock()()
	server := c.newServer(cmp.Or(spec.ID, c.newID()), cmp.Or(spec.ProjectID, ProjectID), spec.Name)
	server.Zone, server.Status, server.Tags = cmp.Or(spec.Zone, "az1"), cmp.Or(spec.Status, statusActive),
		orEmpty(spec.Tags)
	server.setHost(cmp.Or(spec.Host, server.Zone))
	for key, value := range spec.Metadata {
		server.Metadata[key] = value
	}
	server.Flavor = Flavor{ID: "deleted", Name: cmp.Or(spec.Flavor, "m1.small")}
	if flavor := c.state.Flavors.Find(func(f *Flavor) bool { return f.Name == server.Flavor.Name }); flavor != nil {
		server.Flavor = *flavor
	}
	c.state.Servers.add(c.now, server.ID, server.ProjectID, server)
	if spec.NetworkIDs == nil {
		spec.NetworkIDs = []string{PrivateNetworkID}
	}
	for _, id := range spec.NetworkIDs {
		c.plug(server, must(c.addServerPort(server, id)))
	}
	return *deepCopy(server)
}

// EditServer changes a server as Nova would, so that changes-since reports it.
func (c *Cloud) EditServer(id string, edit func(*Server)) {
	defer c.lock()()
	server := c.state.Servers.mustGet(id)
	edit(server)
	c.touchServer(server)
}

// DeleteServer deletes a server at once, and releases its ports and volumes.
func (c *Cloud) DeleteServer(id string) {
	defer c.lock()()
	c.removeServer(c.state.Servers.mustGet(id))
}

// AttachNetwork gives a server another port.
func (c *Cloud) AttachNetwork(serverID, networkID string) Port {
	defer c.lock()()
	server := c.state.Servers.mustGet(serverID)
	port := must(c.addServerPort(server, networkID))
	c.plug(server, port)
	return *deepCopy(port)
}

func (c *Cloud) newServer(id, project, name string) *Server {
	now := c.timestamp(zuluSeconds)
	return &Server{
		ID: id, Name: name, ProjectID: project, Created: now, Updated: now, ImageID: ImageID, Tags: []string{},
		Metadata: map[string]string{}, Addresses: map[string][]ServerAddress{}, Volumes: []ServerVolume{},
	}
}

func (s *Server) setHost(host string) {
	s.HostID = fmt.Sprintf("%x", sha256.Sum224([]byte(s.ProjectID+host)))
}

func (c *Cloud) touchServer(server *Server) { server.Updated = c.timestamp(zuluSeconds) }

func (c *Cloud) addServerPort(server *Server, networkID string) (*Port, error) {
	port := c.newPort(server.ProjectID, networkID)
	port.madeByNova = true
	c.useDefaultGroup(port)
	return port, c.addPort(port)
}

func (c *Cloud) plug(server *Server, port *Port) {
	port.DeviceID, port.DeviceOwner, port.Status = server.ID, "compute:"+server.Zone, statusActive
	c.revise(&port.Meta)
	server.PortIDs = append(without(server.PortIDs, port.ID), port.ID)
	c.refreshServer(server.ID)
}

func (c *Cloud) unplug(server *Server, port *Port) {
	port.DeviceID, port.DeviceOwner, port.Status = "", "", statusDown
	c.revise(&port.Meta)
	if port.madeByNova {
		c.removePort(port)
	}
	c.refreshServer(server.ID)
}

func (c *Cloud) refreshServerOfPort(portID string) {
	if port := c.state.Ports.Get(portID); port != nil {
		c.refreshServer(port.DeviceID)
	}
}

// refreshServer rebuilds the address list. As in Nova, that does not count as an update.
func (c *Cloud) refreshServer(id string) {
	server := c.state.Servers.Get(id)
	if server == nil {
		return
	}
	server.PortIDs = slices.DeleteFunc(slices.Clone(server.PortIDs), func(portID string) bool {
		port := c.state.Ports.Get(portID)
		return port == nil || port.DeviceID != id
	})
	server.Addresses = map[string][]ServerAddress{}
	for _, portID := range server.PortIDs {
		port := c.state.Ports.mustGet(portID)
		network := c.state.Networks.mustGet(port.NetworkID).Name
		for _, fixed := range port.FixedIPs {
			family := ipVersion(netip.MustParseAddr(fixed.IPAddress))
			server.Addresses[network] = append(server.Addresses[network],
				ServerAddress{family, fixed.IPAddress, "fixed", port.MACAddress})
		}
		for _, ip := range c.state.FloatingIPs.Where(func(ip *FloatingIP) bool { return string(ip.PortID) == portID }) {
			server.Addresses[network] = append(server.Addresses[network],
				ServerAddress{4, ip.Address, "floating", port.MACAddress})
		}
	}
}

func (c *Cloud) removeServer(server *Server) {
	c.releaseVolumes(server)
	for _, id := range server.PortIDs {
		c.unplug(server, c.state.Ports.mustGet(id))
	}
	if group := c.state.ServerGroups.Get(server.GroupID); group != nil {
		group.Members = without(group.Members, server.ID)
	}
	server.Status, server.TaskState = "DELETED", ""
	c.touchServer(server)
	c.state.Servers.remove(c.now, server.ID)
}
