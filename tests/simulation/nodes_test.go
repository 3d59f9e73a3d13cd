package simulation

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// operatorsPair is an address pair that somebody else keeps on each Node's port.
const operatorsPair = "192.0.2.1"

// nodeRecord is a Node and its server. Its slot's next Node gets the same name and pod range.
type nodeRecord struct {
	name, podRange string
	server         fakecloud.Server
	deleted        bool
}

func (w *world) addNode(slot int) { w.addNodeAs(slot, v1.ConditionTrue) }

// playBoot adds a Node as kubelet does: it registers first, and is Ready a little later.
func (w *world) playBoot(_, _ int) {
	if slot := slices.Index(w.nodes[:], nil); slot >= 0 {
		w.locked(func() { w.addNodeAs(slot, v1.ConditionFalse) })
		time.Sleep(5 * time.Second)
		w.take(step{action: "node", target: slot, variant: 3})
	}
}

func (w *world) addNodeAs(slot int, ready v1.ConditionStatus) {
	record := &nodeRecord{name: fmt.Sprint("node-", slot), podRange: fmt.Sprintf("10.244.%d.0/24", slot)}
	w.journal.note("%s joins", record.name)
	var quotas map[fakecloud.Quota]int
	w.cloud.Configure(func(o *fakecloud.Options) { quotas, o.Quotas = o.Quotas, nil })
	record.server = w.cloud.AddServer(fakecloud.ServerSpec{Name: record.name})
	w.cloud.Configure(func(o *fakecloud.Options) { o.Quotas = quotas })
	w.check(w.cloud.Do(fakecloud.Network, http.MethodPut, "ports/"+record.server.PortIDs[0],
		fmt.Sprintf(`{"port":{"security_groups":[%q],"allowed_address_pairs":[{"ip_address":%q}]}}`,
			w.neighbour.nodeGroup, operatorsPair), nil))
	w.nodes[slot] = record
	w.api.core.add(nodesResource(), &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: record.name},
		Spec: v1.NodeSpec{
			PodCIDR: record.podRange, PodCIDRs: []string{record.podRange},
			Taints: []v1.Taint{
				{Key: cloudapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule},
			},
		},
		Status: v1.NodeStatus{NodeInfo: v1.NodeSystemInfo{SystemUUID: record.server.ID}, Conditions: []v1.NodeCondition{
			{Type: v1.NodeReady, Status: ready},
		}},
	})
}

// changeNode never deletes the first Node's server: the product wants a witness before it
// believes that a server is gone.
func (w *world) changeNode(slot, variant int) {
	record := w.nodes[slot]
	if record == nil || w.api.node(record.name) == nil {
		w.addNode(slot)
		return
	}
	if record.deleted {
		return
	}
	node, ready := w.api.node(record.name), v1.ConditionUnknown
	switch {
	case variant%4 == 0:
		w.journal.note("%s is not ready, though its server runs", record.name)
	case variant%4 == 1:
		w.journal.note("%s is shut off", record.name)
		w.cloud.EditServer(record.server.ID, func(s *fakecloud.Server) { s.Status = "SHUTOFF" })
	case variant%4 == 2 && slot > 0:
		w.journal.note("the server of %s is deleted", record.name)
		record.deleted = true
		w.cloud.DeleteServer(record.server.ID)
		w.evictClaims(record)
		if node.Spec.ProviderID == "" {
			// Such a Node was never proved to be that server, so it is the operator's to delete.
			w.check(w.api.core.Delete(nodesResource(), "", node.Name))
			return
		}
	default:
		w.journal.note("%s is ready", record.name)
		w.cloud.EditServer(record.server.ID, func(s *fakecloud.Server) { s.Status = "ACTIVE" })
		ready = v1.ConditionTrue
	}
	node.Status.Conditions[slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady
	})].Status = ready
	w.check(w.api.core.Update(nodesResource(), node, ""))
}

func (w *world) liveNodes() []*nodeRecord {
	return slices.DeleteFunc(slices.Clone(w.nodes[:]), func(n *nodeRecord) bool { return n == nil || n.deleted })
}

func (w *world) checkNodeMayGo(node *v1.Node) {
	w.journal.note("  Node %s is deleted", node.Name)
	if slices.ContainsFunc(w.liveNodes(), func(n *nodeRecord) bool { return n.name == node.Name }) {
		w.journal.violate(nothingLost, "Node %s was deleted while its server existed", node.Name)
	}
}

// checkSharedObjects looks at what others keep on the objects that the product also writes to.
func (w *world) checkSharedObjects(state *fakecloud.State) {
	for _, route := range w.neighbour.routes {
		if !slices.Contains(state.Routers.Get(fakecloud.RouterID).Routes, route) {
			w.journal.violate(onlyOurs, "the route %v was removed", route)
		}
	}
	for _, node := range w.liveNodes() {
		port := state.Ports.Get(node.server.PortIDs[0])
		if port == nil || !slices.Contains(port.SecurityGroups, w.neighbour.nodeGroup) ||
			!hasPair(port, operatorsPair) {
			w.journal.violate(onlyOurs, "the port of %s lost the operator's group or address pair: %s",
				node.name, encode(port))
		}
	}
}

func hasPair(port *fakecloud.Port, cidr string) bool {
	return slices.ContainsFunc(port.AllowedAddressPairs, func(pair fakecloud.AddressPair) bool {
		return pair.IPAddress == cidr
	})
}

func (w *world) nodeDifferences(state *fakecloud.State) (found []string) {
	wanted := slices.Clone(w.neighbour.routes)
	for _, record := range slices.DeleteFunc(slices.Clone(w.nodes[:]), func(n *nodeRecord) bool { return n == nil }) {
		node := w.api.node(record.name)
		if record.deleted {
			if node != nil {
				found = append(found, record.name+" outlives its server")
			}
			continue
		}
		if node == nil {
			return append(found, record.name+" is gone")
		}
		if node.Spec.ProviderID != "openstack:///"+record.server.ID ||
			!slices.Contains(node.Status.Addresses,
				v1.NodeAddress{Type: v1.NodeInternalIP, Address: record.server.Address()}) {
			found = append(found, fmt.Sprintf("%s has provider ID %q and addresses %v",
				record.name, node.Spec.ProviderID, node.Status.Addresses))
		}
		if port := state.Ports.Get(record.server.PortIDs[0]); !hasPair(port, record.podRange) ||
			len(port.AllowedAddressPairs) != 2 {
			found = append(found, fmt.Sprintf("%s has the address pairs %v", record.name, port.AllowedAddressPairs))
		}
		wanted = append(wanted, fakecloud.Route{Destination: record.podRange, NextHop: record.server.Address()})
	}
	if got := state.Routers.Get(fakecloud.RouterID).Routes; !sameItems(got, wanted) {
		found = append(found, fmt.Sprintf("the routes are %v, not %v", got, wanted))
	}
	return found
}

// sameItems compares two lists, of which the second has no repeats, in any order.
func sameItems[T comparable](got, wanted []T) bool {
	return len(got) == len(wanted) &&
		!slices.ContainsFunc(wanted, func(item T) bool { return !slices.Contains(got, item) })
}
