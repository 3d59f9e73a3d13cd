package simulation

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// edit is somebody else's request.
type edit struct {
	service            fakecloud.Service
	method, path, body string
}

// tamper sends one of the edits. The cloud may refuse it, as it may anybody's.
func (w *world) tamper(edits []edit, variant int) {
	if len(edits) > 0 {
		e := edits[variant%len(edits)]
		w.journal.note("outside: %s %s %s: %v",
			e.method, e.path, e.body, w.cloud.Do(e.service, e.method, e.path, e.body, nil))
	}
}

// someService gives the Service in the slot or, failing that, the next that exists. The upper slots stand for
// the group and for the Service with pods, once there are such.
func (w *world) someService(slot int) *serviceRecord {
	if other := map[int]int{2: edgeSlot, 3: podSlot}[slot]; other > 0 && w.services[other].wanted() {
		return w.services[other]
	}
	for i := range w.services {
		if record := w.services[(slot+i)%len(w.services)]; record.wanted() {
			return record
		}
	}
	return nil
}

func (w *world) tamperWithBalancer(slot, variant int) {
	record := w.someService(slot)
	if record == nil {
		return
	}
	var edits []edit
	var balancerID string
	w.cloud.Edit(func(state *fakecloud.State) {
		for _, listener := range record.listeners(state) {
			edits = append(edits, w.listenerEdits(listener, state.Pools.Get(string(listener.DefaultPoolID)))...)
		}
		if balancers := record.balancers(state); len(balancers) > 0 && balancers[0].ProvisioningStatus == "ACTIVE" {
			balancerID = balancers[0].ID
		}
	})
	switch {
	case variant%8 == 6 && balancerID != "":
		w.journal.note("outside: %s drops to ERROR", balancerID)
		w.cloud.SetLoadBalancerStatus(balancerID, "ERROR")
	case variant%8 == 7 && balancerID != "" && record.borrows == "" && !w.isShared(balancerID):
		w.edgeDeleted = w.edgeDeleted || isEdge(record.slot)
		w.tamper([]edit{
			{fakecloud.LoadBalancing, http.MethodDelete, "lbaas/loadbalancers/" + balancerID + "?cascade=true", ""},
		}, 0)
	default:
		w.tamper(edits, variant)
	}
}

func (w *world) listenerEdits(listener *fakecloud.Listener, pool *fakecloud.Pool) []edit {
	const octavia = fakecloud.LoadBalancing
	edits := []edit{
		{octavia, http.MethodDelete, "lbaas/listeners/" + listener.ID, ""},
		{octavia, http.MethodPut, "lbaas/listeners/" + listener.ID, `{"listener":{"allowed_cidrs":[]}}`},
	}
	if pool == nil {
		return edits
	}
	edits = append(edits,
		edit{octavia, http.MethodDelete, "lbaas/pools/" + pool.ID, ""},
		edit{octavia, http.MethodPut, "lbaas/pools/" + pool.ID + "/members", `{"members":[]}`},
		edit{octavia, http.MethodPost, "lbaas/pools/" + pool.ID +
			"/members", `{"member":{"address":"10.0.14.1","protocol_port":1}}`})
	if pool.MonitorID != "" {
		edits = append(edits, edit{octavia, http.MethodDelete, "lbaas/healthmonitors/" + string(pool.MonitorID), ""})
	}
	return edits
}

func (w *world) tamperWithNetwork(slot, variant int) {
	const neutron = fakecloud.Network
	w.networkEdited = true
	node, record := w.liveNodes()[slot%len(w.liveNodes())], w.someService(slot)
	edits := []edit{
		{neutron, http.MethodPut, "routers/" + fakecloud.RouterID, `{"router":{"routes":` +
			encode(w.neighbour.routes) + `}}`},
		{neutron, http.MethodPut, "ports/" +
			node.server.PortIDs[0], fmt.Sprintf(`{"port":{"security_groups":[%q]}}`, w.neighbour.nodeGroup)},
		{
			neutron, http.MethodPut, "ports/" + node.server.PortIDs[0],
			fmt.Sprintf(`{"port":{"allowed_address_pairs":[{"ip_address":%q}]}}`, operatorsPair),
		},
	}
	w.cloud.Edit(func(state *fakecloud.State) {
		rules := state.Rules.Where(func(rule *fakecloud.Rule) bool {
			return rule.Direction == "ingress" && w.neighbour.fingerprints[rule.ID] == ""
		})
		if len(rules) > 0 {
			edits = append(edits,
				edit{neutron, http.MethodDelete, "security-group-rules/" + rules[slot%len(rules)].ID, ""})
		}
		if record == nil || record.borrows != "" {
			return
		}
		for _, lb := range record.balancers(state) {
			if ip := floatingIPOf(state, lb); ip != nil {
				edits = append(edits,
					edit{neutron, http.MethodPut, "floatingips/" + ip.ID, `{"floatingip":{"port_id":null}}`})
				if ip.ID != w.neighbour.lent.addressID {
					edits = append(edits, edit{neutron, http.MethodDelete, "floatingips/" + ip.ID, ""})
				}
			}
		}
	})
	slices.Reverse(edits)
	if e := edits[variant%len(edits)]; e.method == http.MethodDelete && strings.HasPrefix(e.path, "floatingips/") {
		for _, user := range w.services {
			if user != nil && (user == record || record.slot == hostSlot && user.slot == sharerSlot ||
				isEdge(record.slot) && isEdge(user.slot)) {
				user.mayMove = true
			}
		}
	}
	w.tamper(edits, variant)
}

// abandonedParts deletes what a Service had to leave on a shared load balancer that was in ERROR
// when it went. The product says so in an Event, and nothing else excuses such leftovers.
func (w *world) abandonedParts(state *fakecloud.State) (edits []edit) {
	abandoned := func(tags []string) bool {
		return slices.ContainsFunc(ownership.Owners(tags, ownership.Service), func(owner ownership.Owner) bool {
			return w.journal.raised(owner.UID, "LoadBalancerListenersLeft") &&
				!slices.ContainsFunc(w.services[:], func(r *serviceRecord) bool { return r.wanted() && r.owns(tags) })
		})
	}
	for _, listener := range state.Listeners.Where(func(l *fakecloud.Listener) bool { return abandoned(l.Tags) }) {
		edits = append(edits, edit{fakecloud.LoadBalancing, http.MethodDelete, "lbaas/listeners/" + listener.ID, ""})
	}
	for _, pool := range state.Pools.Where(func(p *fakecloud.Pool) bool { return abandoned(p.Tags) }) {
		edits = append(edits, edit{fakecloud.LoadBalancing, http.MethodDelete, "lbaas/pools/" + pool.ID, ""})
	}
	// Its tags make a new Service of the same name look restored from a backup, and hold up a replacement. Both
	// wait for a person. Otherwise the tags stay, to show that they keep nobody from deleting the load balancer.
	for _, lb := range state.LoadBalancers.Where(func(lb *fakecloud.LoadBalancer) bool {
		return slices.ContainsFunc(w.services[:], func(r *serviceRecord) bool { return w.awaitsUntagging(r, lb) })
	}) {
		tags := slices.Clone(lb.Tags)
		for _, user := range ownership.Owners(lb.Tags, ownership.Service) {
			if abandoned([]string{user.Tag()}) {
				tags = slices.DeleteFunc(tags, func(tag string) bool {
					return tag == user.Tag() || strings.HasSuffix(tag, "_"+user.Name)
				})
			}
		}
		if len(tags) < len(lb.Tags) {
			edits = append(edits, edit{fakecloud.LoadBalancing, http.MethodPut, "lbaas/loadbalancers/" +
				lb.ID, `{"loadbalancer":{"tags":` + encode(tags) + `}}`})
		}
	}
	return edits
}

func (w *world) awaitsUntagging(record *serviceRecord, lb *fakecloud.LoadBalancer) bool {
	switch {
	case !record.wanted():
		return false
	case record.owns(lb.Tags):
		return len(placementDifferences(record, lb)) > 0
	}
	return w.journal.raised(string(record.latest.UID), "LoadBalancerNotAdopted") &&
		(lb.ID == record.borrows || isEdge(record.slot))
}
