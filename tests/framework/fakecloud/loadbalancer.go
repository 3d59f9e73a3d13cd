package fakecloud

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// LoadBalancer is an Octavia load balancer. The flavors are small and large, the zones az1 and az2.
type LoadBalancer struct {
	Provisioned
	Description      string    `json:"description"`
	Provider         string    `json:"provider"`
	VIPAddress       string    `json:"vip_address"`
	VIPPortID        string    `json:"vip_port_id"`
	VIPSubnetID      string    `json:"vip_subnet_id"`
	VIPNetworkID     string    `json:"vip_network_id"`
	AdditionalVIPs   []FixedIP `json:"additional_vips"`
	VIPGroupIDs      []string  `json:"vip_sg_ids,omitempty"`
	FlavorID         Nullable  `json:"flavor_id"`
	AvailabilityZone Nullable  `json:"availability_zone"`
	Listeners        []Ref     `json:"listeners"`
	Pools            []Ref     `json:"pools"`

	// borrowedPort says that the VIP port was handed in, and outlives the load balancer.
	borrowedPort bool
	// additionalPorts hold the additional addresses on OVN.
	additionalPorts []string
	// orphanedMonitors are the protocols of the pools that were deleted with their monitor.
	orphanedMonitors []string
}

// graph is the children that come in the request for a load balancer.
type graph struct {
	listeners []*Listener
	pools     []*Pool
	monitors  []*Monitor
}

func loadBalancerRoutes() []route {
	return []route{
		on("GET lbaas/loadbalancers", http.StatusOK, func(r *call) (any, error) {
			return listing[LoadBalancer]{key: "loadbalancers", rows: r.state.LoadBalancers.rows}.serve(r)
		}),
		on("POST lbaas/loadbalancers", http.StatusCreated, (*call).createLoadBalancer),
		on("GET lbaas/loadbalancers/*", http.StatusOK, withLoadBalancer(func(_ *call, lb *LoadBalancer) (any, error) {
			return object{"loadbalancer": lb}, nil
		})),
		on("PUT lbaas/loadbalancers/*", http.StatusOK, withLoadBalancer((*call).updateLoadBalancer)),
		on("DELETE lbaas/loadbalancers/*", http.StatusNoContent, withLoadBalancer((*call).deleteLoadBalancer)),
		on("GET lbaas/loadbalancers/*/statuses", http.StatusOK, withLoadBalancer((*call).statusTree)),
		on("GET lbaas/loadbalancers/*/status", http.StatusOK, withLoadBalancer((*call).statusTree)),
	}
}

func (r *call) loadBalancer(id string) (*LoadBalancer, error) {
	return findOctavia(r, &r.state.LoadBalancers, "Load Balancer", id)
}

func withLoadBalancer(handle func(*call, *LoadBalancer) (any, error)) handler {
	return func(r *call) (any, error) {
		lb, err := r.loadBalancer(r.args[0])
		if err != nil {
			return nil, err
		}
		return handle(r, lb)
	}
}

// SetLoadBalancerStatus drops a load balancer to ERROR, or locks it in a PENDING state until this
// is called again. Its traffic flows on.
func (c *Cloud) SetLoadBalancerStatus(id, status string) {
	defer c.lock()()
	c.setStatus(&c.state.LoadBalancers.mustGet(id).Provisioned, status)
}

func (r *call) createLoadBalancer() (any, error) {
	lb := &LoadBalancer{Provisioned: r.newProvisioned(r.who.projectID), AdditionalVIPs: []FixedIP{}}
	given, err := r.decode("loadbalancer", lb,
		r.withCommon("description provider vip_address vip_port_id vip_subnet_id vip_network_id listeners")+
			r.allowedSince(6, "flavor_id")+r.allowedSince(14, "availability_zone")+
			r.allowedSince(26, "additional_vips")+r.allowedSince(29, "vip_sg_ids"))
	if err != nil {
		return nil, err
	}
	lb.Provider, lb.Listeners, lb.Pools = cmp.Or(lb.Provider, amphora), []Ref{}, []Ref{}
	if !slices.Contains([]string{amphora, "octavia", ovn}, lb.Provider) {
		return nil, invalid("Provider '%s' is not enabled.", lb.Provider)
	}
	if err := r.checkPlacement(lb); err != nil {
		return nil, err
	}
	asked := slices.Clone(lb.AdditionalVIPs)
	additional, err := r.planAdditionalPorts(lb)
	if err != nil {
		return nil, err
	}
	port, err := r.planVIP(lb)
	if err != nil {
		return nil, err
	}
	children, err := r.readGraph(lb, given["listeners"])
	if err = cmp.Or(err, checkOctaviaTags(lb.Tags),
		r.checkOctaviaQuota(LoadBalancers, r.state.LoadBalancers.oneMore(lb.ProjectID))); err != nil {
		return nil, err
	}
	if !lb.borrowedPort {
		if err := r.addPort(port); err != nil {
			return nil, err
		}
	}
	if lb.Provider == ovn && !r.since(28) {
		lb.AdditionalVIPs = asked
	}
	for _, port := range additional {
		if err := r.addPort(port); err != nil {
			return nil, err
		}
		lb.AdditionalVIPs = append(lb.AdditionalVIPs, port.FixedIPs...)
		lb.additionalPorts = append(lb.additionalPorts, port.ID)
	}
	r.state.LoadBalancers.add(r.now, lb.ID, lb.ProjectID, lb)
	r.addGraph(lb, children)
	r.after(r.options.Delays.LoadBalancerBuild, func() { r.finishLoadBalancer(lb, port, children) })
	return object{"loadbalancer": lb}, nil
}

// checkPlacement knows flavors and zones only for amphora.
func (r *call) checkPlacement(lb *LoadBalancer) error {
	switch {
	case lb.FlavorID != "" && !slices.Contains(octaviaFlavors(), string(lb.FlavorID)):
		return errValidation("Invalid flavor_id.")
	case lb.AvailabilityZone != "" && !slices.Contains(octaviaZones(), string(lb.AvailabilityZone)):
		return errValidation("Invalid availability zone.")
	case lb.FlavorID != "" && lb.Provider == ovn:
		return invalid("Flavor '%s' is not compatible with provider 'ovn'", lb.FlavorID)
	case lb.AvailabilityZone != "" && lb.Provider == ovn:
		return fail(http.StatusNotImplemented,
			"Provider 'ovn' does not support a requested action: This provider does not support availability zones.")
	default:
		return nil
	}
}

// planAdditionalPorts gives each additional address on OVN a port of its own. Before 2024.1, which has API
// version 2.28, the provider ignores them, and Octavia lists their subnets with no address.
func (r *call) planAdditionalPorts(lb *LoadBalancer) (ports []*Port, err error) {
	if lb.Provider != ovn || !r.since(28) {
		return nil, nil
	}
	for i, vip := range lb.AdditionalVIPs {
		subnet := r.state.Subnets.visible(r.who, vip.SubnetID)
		if subnet == nil {
			return nil, invalid("Subnet %s not found.", vip.SubnetID)
		}
		port := r.newPort(lb.ProjectID, subnet.NetworkID)
		port.Name, port.FixedIPs = fmt.Sprintf("ovn-lb-vip-additional-%d-%s", i+1, lb.ID), []FixedIP{vip}
		r.useDefaultGroup(port)
		if err := r.completeAddresses(port, nil); err != nil {
			return nil, err
		}
		ports = append(ports, port)
	}
	return ports, nil
}

// planVIP fills in the VIP's fields, and returns its port, which is stored only if it was handed in.
func (r *call) planVIP(lb *LoadBalancer) (*Port, error) {
	if lb.VIPPortID != "" {
		port := r.state.Ports.visible(r.who, lb.VIPPortID)
		if port == nil || len(port.FixedIPs) == 0 {
			return nil, invalid("Port %s not found.", lb.VIPPortID)
		}
		if lb.Provider == ovn {
			// The provider makes a port of its own, with the address of the one that it is given.
			return nil, r.errAddressTaken(lb, port.FixedIPs[0])
		}
		lb.VIPNetworkID, lb.VIPSubnetID, lb.VIPAddress = port.NetworkID, port.FixedIPs[0].SubnetID,
			port.FixedIPs[0].IPAddress
		lb.borrowedPort = true
		return port, nil
	}
	subnet, err := r.vipSubnet(lb)
	if err != nil {
		return nil, err
	}
	port := r.newPort(lb.ProjectID, subnet.NetworkID)
	port.Name, port.DeviceID, port.DeviceOwner, port.AdminStateUp = "octavia-lb-"+lb.ID, "lb-"+lb.ID, "Octavia", false
	if lb.Provider == ovn {
		port.Name, port.DeviceID, port.DeviceOwner, port.AdminStateUp = "ovn-lb-vip-"+lb.ID, "", "", true
		lb.AdditionalVIPs = []FixedIP{}
	}
	r.useDefaultGroup(port)
	port.FixedIPs = append([]FixedIP{{subnet.ID, lb.VIPAddress}}, lb.AdditionalVIPs...)
	wanted := port.FixedIPs[0]
	if r.state.Ports.Find(func(p *Port) bool { return slices.Contains(p.FixedIPs, wanted) }) != nil {
		return nil, r.errAddressTaken(lb, wanted)
	}
	if err := r.completeAddresses(port, nil); err != nil {
		return nil, err
	}
	lb.VIPNetworkID, lb.VIPSubnetID, lb.VIPAddress, lb.VIPPortID = subnet.NetworkID, subnet.ID,
		port.FixedIPs[0].IPAddress, port.ID
	lb.AdditionalVIPs = slices.Clone(port.FixedIPs[1:])
	return port, nil
}

func (r *call) errAddressTaken(lb *LoadBalancer, fixed FixedIP) error {
	if lb.Provider != ovn && r.since(30) {
		return fail(http.StatusInternalServerError, "Provider '%s' reports error: ConflictException: 409", lb.Provider)
	}
	return fail(http.StatusInternalServerError,
		"Provider '%s' reports error: IP address %s already allocated in subnet %s",
		lb.Provider, fixed.IPAddress, fixed.SubnetID)
}

func (r *call) vipSubnet(lb *LoadBalancer) (*Subnet, error) {
	if lb.VIPSubnetID != "" {
		subnet := r.state.Subnets.visible(r.who, lb.VIPSubnetID)
		if subnet == nil || lb.VIPNetworkID != "" && lb.VIPNetworkID != subnet.NetworkID {
			return nil, invalid("Subnet %s not found.", lb.VIPSubnetID)
		}
		return subnet, nil
	}
	if lb.VIPNetworkID == "" {
		return nil, errValidation("VIP must contain one of: vip_port_id, vip_network_id, vip_subnet_id.")
	}
	if r.state.Networks.visible(r.who, lb.VIPNetworkID) == nil {
		return nil, invalid("Network %s not found.", lb.VIPNetworkID)
	}
	subnet := cmp.Or(r.subnetHolding(lb.VIPNetworkID, lb.VIPAddress),
		r.state.Subnets.Find(func(s *Subnet) bool { return s.NetworkID == lb.VIPNetworkID && s.IPVersion == 4 }),
		r.state.Subnets.Find(func(s *Subnet) bool { return s.NetworkID == lb.VIPNetworkID }))
	if subnet == nil {
		return nil, errValidation("Supplied network does not contain a subnet.")
	}
	return subnet, nil
}

func (r *call) readGraph(lb *LoadBalancer, listeners json.RawMessage) (children graph, err error) {
	var all []json.RawMessage
	_ = json.Unmarshal(listeners, &all)
	for _, raw := range all {
		if err := r.readListener(lb, raw, &children); err != nil {
			return children, err
		}
	}
	for _, listener := range children.listeners {
		if r.options.Octavia.RangesSpoilCreate && len(listener.AllowedCIDRs) > 0 {
			return children, errValidation("CIDR %s IP version incompatible with all VIPs [None] IP version.",
				listener.AllowedCIDRs[0])
		}
	}
	return children, r.checkGraphQuotas(lb.ProjectID, children)
}

func (r *call) checkGraphQuotas(project string, children graph) error {
	check := func(quota Quota, oneMore func() int, added int) error {
		if added == 0 {
			return nil
		}
		return r.checkOctaviaQuota(quota, func() int { return oneMore() + added - 1 })
	}
	members := 0
	for _, pool := range children.pools {
		members += len(pool.Members)
	}
	return cmp.Or(check(Listeners, r.state.Listeners.oneMore(project), len(children.listeners)),
		check(Pools, r.state.Pools.oneMore(project), len(children.pools)),
		check(Monitors, r.state.Monitors.oneMore(project), len(children.monitors)),
		r.checkMemberQuota(project, members))
}

func (c *Cloud) addGraph(lb *LoadBalancer, children graph) (added []*Provisioned) {
	for _, listener := range children.listeners {
		c.state.Listeners.add(c.now, listener.ID, lb.ProjectID, listener)
		lb.Listeners, added = append(lb.Listeners, Ref{listener.ID}), append(added, &listener.Provisioned)
	}
	for _, pool := range children.pools {
		c.state.Pools.add(c.now, pool.ID, lb.ProjectID, pool)
		lb.Pools, added = append(lb.Pools, Ref{pool.ID}), append(added, &pool.Provisioned)
	}
	for _, monitor := range children.monitors {
		c.state.Monitors.add(c.now, monitor.ID, lb.ProjectID, monitor)
		c.state.Pools.mustGet(monitor.Pools[0].ID).MonitorID = Nullable(monitor.ID)
		added = append(added, &monitor.Provisioned)
	}
	c.relink(lb)
	return added
}

// finishLoadBalancer leaves children that came with the load balancer in PENDING_CREATE where Zed
// does: all of them on amphora, and the monitors on OVN.
func (r *call) finishLoadBalancer(lb *LoadBalancer, port *Port, children graph) {
	if lb.ProvisioningStatus != pendingCreate {
		return
	}
	if r.endInError {
		r.setStatus(&lb.Provisioned, statusError)
		return
	}
	if lb.Provider != ovn {
		port.SecurityGroups = append([]string{r.addGroup(r.newID(), serviceProjectID, "lb-"+lb.ID).ID},
			lb.VIPGroupIDs...)
		r.revise(&port.Meta)
	}
	if lb.Provider == ovn || r.options.CompleteGraphs {
		r.activate(children)
	}
	r.setStatus(&lb.Provisioned, r.verdict(lb))
}

func (c *Cloud) activate(children graph) {
	for _, listener := range children.listeners {
		c.setStatus(&listener.Provisioned, statusActive)
	}
	for _, pool := range children.pools {
		c.setStatus(&pool.Provisioned, statusActive)
		for _, member := range pool.Members {
			c.setStatus(&member.Provisioned, statusActive)
		}
	}
	for _, monitor := range children.monitors {
		if c.options.CompleteGraphs {
			c.setStatus(&monitor.Provisioned, statusActive)
		}
	}
}

func errPending(lb *LoadBalancer) error {
	return conflict("Invalid state %s of loadbalancer resource %s", lb.ProvisioningStatus, lb.ID)
}

func (r *call) updateLoadBalancer(lb *LoadBalancer) (any, error) {
	edited := *lb
	_, err := r.decode("loadbalancer", &edited, r.withCommon("description vip_qos_policy_id"))
	if err = cmp.Or(err, checkOctaviaTags(edited.Tags)); err != nil {
		return nil, err
	}
	if lb.ProvisioningStatus != statusActive {
		return nil, errPending(lb)
	}
	*lb = edited
	r.provision(lb, nil, &lb.Provisioned)
	return object{"loadbalancer": lb}, nil
}

func (r *call) deleteLoadBalancer(lb *LoadBalancer) (any, error) {
	if len(lb.Listeners)+len(lb.Pools) > 0 && !strings.EqualFold(r.Query.Get("cascade"), "true") {
		return nil, errValidation("Cannot delete Load Balancer %s - it has children", lb.ID)
	}
	if lb.ProvisioningStatus != statusActive && lb.ProvisioningStatus != statusError {
		return nil, errPending(lb)
	}
	r.setStatus(&lb.Provisioned, pendingDelete)
	r.after(r.options.Delays.LoadBalancerChange, func() {
		if r.endInError {
			r.setStatus(&lb.Provisioned, statusError)
		} else if r.state.LoadBalancers.Get(lb.ID) != nil {
			r.removeLoadBalancer(lb)
		}
	})
	return nil, nil
}

func (c *Cloud) removeLoadBalancer(lb *LoadBalancer) {
	for _, ref := range lb.Pools {
		c.removePool(lb, c.state.Pools.mustGet(ref.ID))
	}
	for _, ref := range lb.Listeners {
		c.removeListener(lb, ref.ID)
	}
	port := c.state.Ports.Get(lb.VIPPortID)
	if group := c.state.SecurityGroups.Find(
		func(g *SecurityGroup) bool { return g.Name == "lb-"+lb.ID }); group != nil {
		c.removeGroup(group)
		if port != nil {
			port.SecurityGroups = without(port.SecurityGroups, group.ID)
		}
	}
	if port != nil && !lb.borrowedPort {
		c.removePort(port)
	}
	for _, id := range lb.additionalPorts {
		if port := c.state.Ports.Get(id); port != nil {
			c.removePort(port)
		}
	}
	c.state.LoadBalancers.remove(c.now, lb.ID)
}

func (r *call) statusTree(lb *LoadBalancer) (any, error) {
	node := func(p *Provisioned) object {
		return object{
			"id": p.ID, "name": p.Name, "provisioning_status": p.ProvisioningStatus,
			"operating_status": p.OperatingStatus,
		}
	}
	listeners := []object{}
	for _, ref := range lb.Listeners {
		listener := r.state.Listeners.mustGet(ref.ID)
		branch := node(&listener.Provisioned)
		listeners, branch["pools"] = append(listeners, branch), []object{}
		pool := r.state.Pools.Get(string(listener.DefaultPoolID))
		if pool == nil {
			continue
		}
		twig, members := node(&pool.Provisioned), []object{}
		for _, member := range pool.Members {
			leaf := node(&member.Provisioned)
			leaf["address"], leaf["protocol_port"] = member.Address, member.ProtocolPort
			members = append(members, leaf)
		}
		if monitor := r.state.Monitors.Get(string(pool.MonitorID)); monitor != nil {
			twig["health_monitor"] = node(&monitor.Provisioned)
		}
		twig["members"], branch["pools"] = members, []object{twig}
	}
	root := node(&lb.Provisioned)
	root["listeners"] = listeners
	return object{"statuses": object{"loadbalancer": root}}, nil
}
