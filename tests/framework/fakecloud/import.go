package fakecloud

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Import adds resources as the APIs of the lab listed them: a JSON object with any of servers,
// ports, security_groups, floatingips, loadbalancers, listeners, pools, healthmonitors, and members
// by pool ID. They must be on the seeded networks, whose IDs come from such a listing, so the cloud
// can have neither Forward nor PrivateCIDR.
func (c *Cloud) Import(listing []byte) error {
	var dump struct {
		Servers []struct {
			Server
			Flavor embeddedFlavor `json:"flavor"`
		}
		Ports          []*Port
		SecurityGroups []*SecurityGroup `json:"security_groups"`
		FloatingIPs    []*FloatingIP
		LoadBalancers  []*LoadBalancer
		Listeners      []*Listener
		Pools          []*Pool
		HealthMonitors []*Monitor
		Members        map[string][]*Member
	}
	if err := json.Unmarshal(listing, &dump); err != nil {
		return fmt.Errorf("reading the state to import: %w", err)
	}
	defer c.lock()()
	for _, given := range dump.Servers {
		server := given.Server
		server.Flavor, server.ImageID = Flavor{ID: "1", Name: given.Flavor.Name}, ImageID
		c.state.Servers.add(c.now, server.ID, server.ProjectID, &server)
	}
	c.importNeutron(dump.Ports, dump.SecurityGroups, dump.FloatingIPs)
	for _, pool := range dump.Pools {
		pool.Members = dump.Members[pool.ID]
	}
	for _, lb := range dump.LoadBalancers {
		c.state.LoadBalancers.add(c.now, lb.ID, lb.ProjectID, lb)
	}
	// The load balancers already list their children, so the links go to one that is thrown away.
	c.addGraph(&LoadBalancer{Provisioned: Provisioned{ProjectID: ProjectID}},
		graph{dump.Listeners, dump.Pools, dump.HealthMonitors})
	return nil
}

func (c *Cloud) importNeutron(ports []*Port, groups []*SecurityGroup, ips []*FloatingIP) {
	for _, group := range groups {
		c.state.SecurityGroups.add(c.now, group.ID, group.ProjectID, group)
		for _, rule := range group.Rules {
			c.state.Rules.add(c.now, rule.ID, group.ProjectID, rule)
		}
	}
	for _, ip := range ips {
		ip.SubnetID = PublicSubnetID
		c.markTaken([]FixedIP{{ip.SubnetID, ip.Address}}, true)
		c.state.FloatingIPs.add(c.now, ip.ID, ip.ProjectID, ip)
	}
	for _, port := range ports {
		c.markTaken(port.FixedIPs, true)
		c.state.Ports.add(c.now, port.ID, port.ProjectID, port)
		if server := c.state.Servers.Get(port.DeviceID); server != nil {
			server.PortIDs, port.madeByNova = append(server.PortIDs, port.ID), true
		}
		// A tenant's listing lacks the group that Octavia keeps on each VIP port.
		unknown := slices.IndexFunc(port.SecurityGroups, func(id string) bool {
			return c.state.SecurityGroups.Get(id) == nil
		})
		if unknown >= 0 && strings.HasPrefix(port.DeviceID, "lb-") {
			c.addGroup(port.SecurityGroups[unknown], serviceProjectID, port.DeviceID)
		}
	}
}
