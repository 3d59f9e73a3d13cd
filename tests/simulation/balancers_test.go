package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// unenforceable says that nothing can enforce the Service's source ranges. The product then
// closes its ports, and builds nothing for it.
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
		case !record.wanted():
		case w.intrusion(state, record) != "":
			problems = []string{w.intrusion(state, record)}
		case !w.unenforceable(record):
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
	if (ip == nil) != record.isPrivate() || ip != nil && cmp.Or(service.Spec.LoadBalancerIP, address) != address {
		found = append(found, "has the wrong address "+address)
	}
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) != 1 || ingress[0].IP != address {
		found = append(found, fmt.Sprintf("is at %s but publishes %s", address, encode(ingress)))
	}
	listeners := record.listeners(state)
	if len(listeners) != len(service.Spec.Ports) {
		return append(found, fmt.Sprintf("has %d listeners", len(listeners)))
	}
	if found = append(found, placementDifferences(record, lb)...); record.hasPods() {
		found = append(found, w.closedGates()...)
	}
	wanted := w.backendsOf(record)
	for _, port := range service.Spec.Ports {
		at := slices.IndexFunc(listeners, func(l *fakecloud.Listener) bool {
			return l.ProtocolPort == int(port.Port) && l.Transport() == string(port.Protocol) &&
				l.LoadBalancers[0].ID == lb.ID
		})
		if at < 0 || state.Pools.Get(string(listeners[at].DefaultPoolID)) == nil {
			found = append(found, fmt.Sprintf("has no listener with a pool for port %d", port.Port))
			continue
		}
		found = append(found, w.certificateDifferences(state, record, listeners[at])...)
		got, want := describe(state, record, listeners[at], wanted.eligible), w.expect(record, port, lb.Provider)
		want.reachable = wanted.reachable(port, state.Pools.Get(string(listeners[at].DefaultPoolID)))
		if want.open = want.open && want.reachable != ""; got != want {
			found = append(found, fmt.Sprintf("port %d is %+v, not %+v", port.Port, got, want))
		}
	}
	return found
}

// portSummary is what one port of a Service comes to.
type portSummary struct {
	listener, pool    string
	monitored, sticky bool
	// broken says that a child resource is in ERROR.
	broken bool
	// reachable lists the members that a permitted client gets through to, and stale those that are not eligible.
	reachable, stale string
	open             bool
	ranges           string
}

func (w *world) expect(record *serviceRecord, port v1.ServicePort, provider string) portSummary {
	spec := &record.latest.Spec
	want := portSummary{
		listener: string(port.Protocol), pool: string(port.Protocol),
		sticky:    spec.SessionAffinity == v1.ServiceAffinityClientIP,
		monitored: w.has(quirkMonitors) || record.isLocal() && w.provider == "amphora",
		open:      len(spec.LoadBalancerSourceRanges) == 0,
	}
	if _, set := record.latest.Annotations[monitorKey]; set {
		want.monitored = record.is(monitorKey)
	}
	want.monitored = want.monitored && (provider != "ovn" || !record.hasPods())
	if port.Protocol == v1.ProtocolTCP && record.is(proxyKey) {
		want.pool = "PROXY"
	} else if port.Protocol == v1.ProtocolTCP && record.is(httpKey) {
		want.listener, want.pool = "HTTP", "HTTP"
	}
	if port.Protocol == v1.ProtocolTCP && (record.latest.Annotations[tlsKey] != "" || len(record.secrets()) > 0) {
		want.listener, want.pool = "TERMINATED_HTTPS", strings.Replace(want.pool, "TCP", "HTTP", 1)
	}
	if provider != "ovn" {
		want.ranges = sortedText(spec.LoadBalancerSourceRanges)
	}
	return want
}

// backend is a Node or a pod. A Node's port is zero, and stands for the node port.
type backend struct {
	address string
	port    int
}

// backends are those that may be members, those that must serve, and those that serve if they are members.
type backends struct{ eligible, serving, optional []backend }

func (w *world) backendsOf(record *serviceRecord) backends {
	if record.hasPods() {
		return w.podBackends()
	}
	convert := func(nodes []*nodeRecord) (all []backend) {
		for _, node := range nodes {
			all = append(all, backend{address: record.addressOf(node)})
		}
		return all
	}
	eligible := w.eligibleNodes(record)
	serving, optional := w.servingAmong(record, eligible)
	return backends{convert(eligible), convert(serving), convert(optional)}
}

func (b backends) reachable(port v1.ServicePort, pool *fakecloud.Pool) string {
	var all []string
	for i, one := range slices.Concat(b.serving, b.optional) {
		if i < len(b.serving) ||
			slices.ContainsFunc(pool.Members, func(m *fakecloud.Member) bool { return m.Address == one.address }) {
			all = append(all, fmt.Sprint(one.address, ":", cmp.Or(one.port, int(port.NodePort))))
		}
	}
	return sortedText(all)
}

func (r *serviceRecord) addressOf(node *nodeRecord) string {
	if r.slot == ipv6Slot {
		return node.server.AddressV6()
	}
	return node.server.Address()
}

// eligibleNodes are those that may be members. OVN cannot probe for pods, so it gets only Nodes that have one.
func (w *world) eligibleNodes(record *serviceRecord) []*nodeRecord {
	_, half, selects := strings.Cut(record.latest.Annotations[selectorKey], "=")
	return slices.DeleteFunc(append(w.liveNodes(), w.groupNodes...), func(n *nodeRecord) bool {
		node := w.api.node(n.name)
		return node == nil || isDrained(node) || selects && node.Labels[halfLabel] != half ||
			w.provider == "ovn" && record.isLocal() && !slices.Contains(record.endpoints, n.name)
	})
}

// servingAmong drops the Nodes that are not ready, and those that the autoscaler is about to delete, unless no other
// is left. Where so many are not ready that the control plane is the likelier cause, those serve on if they are
// members, and so are optional.
func (w *world) servingAmong(record *serviceRecord, nodes []*nodeRecord) (serving, optional []*nodeRecord) {
	for _, node := range nodes {
		if isReady(w.api.node(node.name)) {
			serving = append(serving, node)
		} else {
			optional = append(optional, node)
		}
	}
	if len(serving) == 0 {
		serving, optional = optional, nil
	}
	if len(optional) < 3 || 100*len(optional) < 55*len(nodes) {
		optional = nil
	}
	leaves := func(n *nodeRecord) bool { return isLeaving(w.api.node(n.name)) }
	canServe := func(n *nodeRecord) bool { return !record.isLocal() || slices.Contains(record.endpoints, n.name) }
	if staying := slices.DeleteFunc(slices.Clone(serving), leaves); slices.ContainsFunc(staying, canServe) {
		return staying, slices.DeleteFunc(optional, leaves)
	}
	return serving, optional
}

func isReady(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
	})
}

func describe(
	state *fakecloud.State, record *serviceRecord, listener *fakecloud.Listener, eligible []backend,
) portSummary {
	pool := state.Pools.Get(string(listener.DefaultPoolID))
	monitor := state.Monitors.Get(string(pool.MonitorID))
	got := portSummary{
		listener: listener.Protocol, pool: pool.Protocol, monitored: monitor != nil,
		sticky: pool.SessionPersistence != nil,
		broken: listener.ProvisioningStatus == "ERROR" || pool.ProvisioningStatus == "ERROR" ||
			monitor != nil && monitor.ProvisioningStatus == "ERROR",
	}
	tracer := lbtest.NewTracer(state)
	for _, member := range pool.Members {
		got.broken = got.broken || member.ProvisioningStatus == "ERROR"
		if !slices.ContainsFunc(eligible, func(b backend) bool { return b.address == member.Address }) {
			got.stale += member.Address + " "
		}
	}
	var members []string
	for _, member := range tracer.Backends(record.client(), listener) {
		members = append(members, fmt.Sprint(member.Address, ":", member.ProtocolPort))
	}
	got.reachable, got.open = sortedText(members), len(tracer.Backends(record.stranger(), listener)) > 0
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
	if w.previous != nil {
		keep(partsOfBalancer(state, state.LoadBalancers.Get(w.previous.Annotations[balancerKey]))...)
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

func partsOfBalancer(state *fakecloud.State, lb *fakecloud.LoadBalancer) []string {
	ids := []string{lb.ID, lb.VIPPortID, floatingIPOf(state, lb).ID}
	for _, child := range slices.Concat(lb.Listeners, lb.Pools) {
		ids = append(ids, child.ID)
	}
	return ids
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
		// An address that only the swap of controllers took away is unbound and kept.
		return isOwners(ip.Description) && (refused || record.slot == adoptedSlot)
	}) {
		ids = append(ids, ip.ID)
	}
	for _, listener := range record.listeners(state) {
		ids = append(append(ids, listener.ID), certificateIDs(listener)...)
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
			return int(port.NodePort) == int(rule.PortRangeMin) && !record.hasPods() ||
				int(port.Port) == int(rule.PortRangeMin)
		}) || record.hasPods() && slices.ContainsFunc(w.pods, func(pod *podRecord) bool {
			return pod.port == int(rule.PortRangeMin)
		})
		if needed || int(record.latest.Spec.HealthCheckNodePort) == int(rule.PortRangeMin) && record.isLocal() ||
			rule.Direction == "egress" {
			ids = append(ids, rule.ID)
		}
	}
	return ids
}
