package simulation

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// unenforceable says that nothing can enforce the Service's source ranges. The product then
// refuses it, and leaves as it is whatever already runs.
func (w *world) unenforceable(record *serviceRecord) bool {
	return w.provider == "ovn" && w.groups == "none" && len(record.latest.Spec.LoadBalancerSourceRanges) > 0
}

func (w *world) serviceDifferences(state *fakecloud.State) (found []string) {
	for _, record := range slices.DeleteFunc(slices.Clone(w.services[:]), func(r *serviceRecord) bool {
		return r == nil
	}) {
		var problems []string
		switch service := w.api.service(record.latest.Name); {
		case !record.wanted() && service != nil && len(service.Finalizers) > 0:
			problems = []string{"keeps its finalizer"}
		case record.wanted() && !w.unenforceable(record):
			problems = w.balancerDifferences(state, record, service)
		}
		for _, problem := range problems {
			found = append(found, record.latest.Name+" "+problem)
		}
	}
	return found
}

func (w *world) balancerDifferences(
	state *fakecloud.State, record *serviceRecord, service *v1.Service,
) (found []string) {
	balancers := record.balancers(state)
	if record.borrows != "" {
		// A sharer can come too late, when its host has already taken the load balancer away.
		if balancers = []*fakecloud.LoadBalancer{state.LoadBalancers.Get(record.borrows)}; balancers[0] == nil {
			return nil
		}
		// Nor can it have an address that its host must leave unbound.
		if host := w.services[hostSlot]; host.wanted() && host.owns(balancers[0].Tags) && w.unenforceable(host) &&
			floatingIPOf(state, balancers[0]) == nil {
			return nil
		}
	}
	if len(balancers) != 1 || balancers[0].ProvisioningStatus != "ACTIVE" {
		return []string{fmt.Sprintf("has %d load balancers, or one that is not ACTIVE", len(balancers))}
	}
	lb := balancers[0]
	address, ip := lb.VIPAddress, floatingIPOf(state, lb)
	if ip != nil {
		address = ip.Address
	}
	if (ip == nil) != record.is(internalKey) || ip != nil && cmp.Or(service.Spec.LoadBalancerIP, address) != address {
		found = append(found, "has the wrong address "+address)
	}
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) != 1 || ingress[0].IP != address {
		found = append(found, fmt.Sprintf("is at %s but publishes %s", address, encode(ingress)))
	}
	listeners := record.listeners(state)
	if len(listeners) != len(service.Spec.Ports) {
		return append(found, fmt.Sprintf("has %d listeners", len(listeners)))
	}
	for _, port := range service.Spec.Ports {
		at := slices.IndexFunc(listeners, func(l *fakecloud.Listener) bool {
			return l.ProtocolPort == int(port.Port) && l.Transport() == string(port.Protocol) &&
				l.LoadBalancers[0].ID == lb.ID
		})
		if at < 0 || state.Pools.Get(string(listeners[at].DefaultPoolID)) == nil {
			found = append(found, fmt.Sprintf("has no listener with a pool for port %d", port.Port))
		} else if got, want := w.describe(state, lb, listeners[at]), w.expect(record, port); got != want {
			found = append(found, fmt.Sprintf("port %d is %+v, not %+v", port.Port, got, want))
		}
	}
	return found
}

// portSummary is what one port of a Service comes to.
type portSummary struct {
	listener, pool, members string
	monitored, sticky       bool
	// broken says that a part is in ERROR.
	broken bool
	// reachable counts the members that a permitted client gets through to.
	reachable int
	open      bool
	ranges    string
}

func (w *world) expect(record *serviceRecord, port v1.ServicePort) portSummary {
	spec := &record.latest.Spec
	want := portSummary{
		listener: string(port.Protocol), pool: string(port.Protocol),
		sticky:    spec.SessionAffinity == v1.ServiceAffinityClientIP,
		monitored: w.has(quirkMonitors), reachable: len(w.liveNodes()), open: len(spec.LoadBalancerSourceRanges) == 0,
	}
	if _, set := record.latest.Annotations[monitorKey]; set {
		want.monitored = record.is(monitorKey)
	}
	if port.Protocol == v1.ProtocolTCP && record.is(proxyKey) {
		want.pool = "PROXY"
	} else if port.Protocol == v1.ProtocolTCP && record.is(httpKey) {
		want.listener, want.pool = "HTTP", "HTTP"
	}
	if w.provider == "amphora" {
		want.ranges = sortedText(spec.LoadBalancerSourceRanges)
	}
	var members []string
	for _, node := range w.liveNodes() {
		members = append(members, fmt.Sprint(node.server.Address(), ":", port.NodePort))
	}
	want.members = sortedText(members)
	return want
}

func (w *world) describe(state *fakecloud.State, lb *fakecloud.LoadBalancer, listener *fakecloud.Listener) portSummary {
	pool := state.Pools.Get(string(listener.DefaultPoolID))
	monitor := state.Monitors.Get(string(pool.MonitorID))
	got := portSummary{
		listener: listener.Protocol, pool: pool.Protocol, monitored: monitor != nil,
		sticky: pool.SessionPersistence != nil,
		broken: listener.ProvisioningStatus == "ERROR" || pool.ProvisioningStatus == "ERROR" ||
			monitor != nil && monitor.ProvisioningStatus == "ERROR",
	}
	var members []string
	for _, member := range pool.Members {
		members, got.broken = append(members, fmt.Sprint(member.Address, ":", member.ProtocolPort)), got.broken ||
			member.ProvisioningStatus == "ERROR"
	}
	got.members = sortedText(members)
	if w.provider == "ovn" {
		got.reachable, got.open = len(w.admitting(state, listener, client())),
			len(w.admitting(state, listener, stranger())) > 0
		return got
	}
	got.reachable, got.open = len(w.admitting(state, listener, netip.MustParseAddr(lb.VIPAddress))),
		listener.Admits(stranger())
	if !got.open {
		got.ranges = sortedText(listener.AllowedCIDRs)
	}
	return got
}

func sortedText(items []string) string { return strings.Join(slices.Sorted(slices.Values(items)), " ") }

// orphans lists what is neither the neighbour's nor accounted for by something in the cluster.
func (w *world) orphans(state *fakecloud.State) (found []string) {
	all := everything(state)
	for id := range w.neighbour.fingerprints {
		delete(all, id)
	}
	keep := func(ids ...string) {
		for _, id := range ids {
			delete(all, id)
		}
	}
	for _, node := range w.liveNodes() {
		keep(node.server.ID, node.server.PortIDs[0])
	}
	for _, record := range w.services {
		if record.wanted() {
			keep(w.partsOfService(state, record)...)
		}
	}
	keep(w.partsOfClaims(state)...)
	keep(w.partsOfGroup(state)...)
	for _, resource := range all {
		// Octavia's own groups, and the rules in them, come and go with its load balancers.
		if text := encode(resource); !strings.Contains(text, `"project_id"`) ||
			strings.Contains(text, fakecloud.ProjectID) {
			found = append(found, fmt.Sprintf("orphan %T %.300s", resource, text))
		}
	}
	slices.Sort(found)
	return found
}

func (w *world) partsOfService(state *fakecloud.State, record *serviceRecord) (ids []string) {
	refused := w.unenforceable(record)
	isOwners := func(description string) bool {
		stamp, stamped := ownership.ParseStamp(description)
		return stamped && stamp.UID == string(record.latest.UID)
	}
	for _, lb := range record.balancers(state) {
		ids = append(ids, lb.ID, lb.VIPPortID)
		if ip := floatingIPOf(state, lb); ip != nil {
			ids = append(ids, ip.ID)
		}
	}
	for _, ip := range state.FloatingIPs.Where(func(ip *fakecloud.FloatingIP) bool {
		return isOwners(ip.Description) && refused
	}) {
		ids = append(ids, ip.ID)
	}
	for _, listener := range record.listeners(state) {
		ids = append(ids, listener.ID)
	}
	for _, pool := range state.Pools.All() {
		if len(pool.Listeners) > 0 && slices.Contains(ids, pool.Listeners[0].ID) || refused && record.owns(pool.Tags) {
			ids = append(ids, pool.ID, string(pool.MonitorID))
		}
	}
	rules := state.SecurityGroups.Get(w.neighbour.nodeGroup).Rules
	if group := state.SecurityGroups.Find(
		func(g *fakecloud.SecurityGroup) bool { return isOwners(g.Description) }); group != nil {
		ids, rules = append(ids, group.ID), slices.Concat(rules, group.Rules)
	}
	for _, rule := range rules {
		needed := slices.ContainsFunc(record.latest.Spec.Ports, func(port v1.ServicePort) bool {
			return int(port.NodePort) == int(rule.PortRangeMin) || int(port.Port) == int(rule.PortRangeMin)
		})
		if needed || rule.Direction == "egress" {
			ids = append(ids, rule.ID)
		}
	}
	return ids
}
