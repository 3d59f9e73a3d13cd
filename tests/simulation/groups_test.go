package simulation

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/fakekube"
)

const groupName = "workers"

func (w *world) changeGroup(replicas, variant int) {
	group := w.api.group()
	isNew := group == nil
	w.scaling.spared = nil
	switch {
	case isNew:
		// A member that has used up its attempts waits for a person, so it gets more than a run can fail.
		group = &v1alpha1.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: groupName}, Spec: v1alpha1.Spec{
			Zones: []string{"az1", "az2"}, MaxAttempts: 100,
			Template: v1alpha1.Template{Flavor: "m1.small", Image: "dummy", Networks: []string{"private"}},
		}}
		if w.has(quirkGroupServes) {
			group.Spec.SecurityGroups = []string{w.neighbour.nodeGroup}
		}
		if variant&1 != 0 {
			group.Spec.FloatingIP = &v1alpha1.FloatingIP{}
		}
		if variant&2 != 0 {
			group.Spec.BootVolume = &v1alpha1.BootVolume{SizeGiB: 10}
		}
	case variant%4 == 0 || group.DeletionTimestamp != nil:
		w.deleteGroup()
		return
	}
	group.Spec.Replicas, group.Generation = []int32{1, 2, 3, 0}[replicas%4], group.Generation+1
	w.journal.note("the instance group is %s", encode(group.Spec))
	object := fakekube.Unstructured(group)
	if isNew {
		w.api.groups.add(v1alpha1.Resource(), object)
	} else {
		w.check(w.api.groups.Update(v1alpha1.Resource(), object, ""))
	}
}

// maintainGroup starts a rolling update, relabels the Nodes, or gives the group a server to replace.
func (w *world) maintainGroup(target, variant int) {
	if w.api.group() == nil {
		w.changeGroup(target%3, variant)
		return
	}
	w.runGroupKubelets()
	w.scaling.spared = nil
	group, servers := w.api.group(), w.copyGroupServers()
	var node *v1.Node
	if len(servers) > 0 {
		node = w.api.node(servers[target%len(servers)].Name)
	}
	switch {
	case variant%4 == 0 && node != nil:
		w.journal.note("%s is annotated for replacement", node.Name)
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, v1alpha1.ReplaceAnnotation, "true")
		w.check(w.api.core.Update(nodesResource(), node, ""))
		return
	case variant%4 == 1 && node != nil:
		w.journal.note("%s is shut off", node.Name)
		w.cloud.EditServer(servers[target%len(servers)].ID, func(s *fakecloud.Server) { s.Status = "SHUTOFF" })
		group.Spec.Repair = &v1alpha1.Repair{
			NotReadyFor: &metav1.Duration{Duration: time.Minute}, MaxUnhealthy: new(intstr.FromString("100%")),
		}
	case variant%4 == 2:
		group.Spec.Labels = map[string]string{"round": fmt.Sprint(w.next())}
	default:
		group.Spec.RollingUpdate = &v1alpha1.RollingUpdate{MaxSurge: new(intstr.FromInt(target % 2))}
		metav1.SetMetaDataAnnotation(&group.ObjectMeta, v1alpha1.RestartedAtAnnotation, fmt.Sprint(w.next()))
	}
	group.Generation++
	w.journal.note("the instance group is %s, with %v", encode(group.Spec), group.Annotations)
	w.check(w.api.groups.Update(v1alpha1.Resource(), fakekube.Unstructured(group), ""))
}

// runGroupKubelets gives each running server of the group a Node, and removes those of servers that are
// gone. These Nodes have no pod range, and no pod of a Service.
func (w *world) runGroupKubelets() {
	var running []*nodeRecord
	for _, server := range w.copyGroupServers() {
		record := &nodeRecord{name: server.Name, server: server}
		if server.Status == "ACTIVE" && w.api.node(server.Name) == nil {
			w.addGroupNode(record)
		}
		if node := w.api.node(server.Name); node != nil {
			running = append(running, record)
			w.reportAddresses(node, &server)
		}
	}
	for _, record := range w.groupNodes {
		if !slices.ContainsFunc(running, func(n *nodeRecord) bool { return n.name == record.name }) {
			w.check(w.api.core.Delete(nodesResource(), "", record.name))
		}
	}
	w.groupNodes = running
}

func (w *world) addGroupNode(record *nodeRecord) {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: record.name},
		Spec:       v1.NodeSpec{ProviderID: "openstack:///" + record.server.ID},
		Status:     v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
	if !w.has(quirkGroupServes) {
		node.Labels = map[string]string{v1.LabelNodeExcludeBalancers: ""}
	}
	w.api.core.add(nodesResource(), node)
}

// reportAddresses saves waiting five minutes for the node controller.
func (w *world) reportAddresses(node *v1.Node, server *fakecloud.Server) {
	addresses := []v1.NodeAddress{
		{Type: v1.NodeInternalIP, Address: server.Address()}, {Type: v1.NodeInternalIP, Address: server.AddressV6()},
	}
	if server.Address() != "" && !slices.Contains(node.Status.Addresses, addresses[0]) {
		node.Status.Addresses = addresses
		w.check(w.api.core.Update(nodesResource(), node, ""))
	}
}

// checkLeftPools looks at a server that the product has just deleted.
func (w *world) checkLeftPools(state *fakecloud.State, serverID string) {
	at := slices.IndexFunc(w.groupNodes, func(n *nodeRecord) bool { return n.server.ID == serverID })
	if at < 0 || !w.calm {
		return
	}
	for _, record := range w.services {
		if !record.wanted() || w.unenforceable(record) {
			continue
		}
		for _, member := range record.members(state) {
			if member.Address == record.addressOf(w.groupNodes[at]) {
				w.journal.violate(keepsServing, "the server of %s was deleted while it was a member of %s",
					w.groupNodes[at].name, record.latest.Name)
			}
		}
	}
}

func (w *world) deleteGroup() {
	if w.api.group() != nil {
		w.journal.note("the instance group is deleted")
		w.scaling.spared = nil
		w.check(w.api.groups.Delete(v1alpha1.Resource(), "", groupName))
	}
}

func (w *world) groupServers(state *fakecloud.State) []*fakecloud.Server {
	group := w.api.group()
	return state.Servers.Where(func(s *fakecloud.Server) bool {
		return group != nil && s.Metadata[plan.OwnerKey] == string(group.UID)
	})
}

// copyGroupServers is good for the servers' plain fields.
func (w *world) copyGroupServers() (servers []fakecloud.Server) {
	w.cloud.Edit(func(state *fakecloud.State) {
		for _, server := range w.groupServers(state) {
			servers = append(servers, *server)
		}
	})
	return servers
}

func (w *world) tamperWithGroup(_, variant int) {
	w.scaling.spared = nil
	var edits []edit
	w.cloud.Edit(func(state *fakecloud.State) {
		for _, server := range w.groupServers(state) {
			edits = append(edits, edit{fakecloud.Compute, http.MethodDelete, "servers/" + server.ID, ""})
			for _, port := range server.PortIDs {
				edits = append(edits, edit{
					fakecloud.Compute, http.MethodDelete, "servers/" + server.ID + "/os-interface/" + port, "",
				},
					edit{fakecloud.Network, http.MethodDelete, "ports/" + port, ""})
			}
		}
	})
	w.tamper(edits, variant)
}

func (w *world) groupDifferences(state *fakecloud.State) (found []string) {
	group, servers := w.api.group(), w.groupServers(state)
	if group == nil {
		return nil
	}
	// Most of the cluster may be NotReady, and then repair rightly leaves a stopped server.
	if group.DeletionTimestamp == nil && group.Status.RepairStopped != "" {
		return nil
	}
	if group.DeletionTimestamp != nil || len(servers) != int(group.Spec.Replicas) ||
		group.Status.ReadyReplicas != group.Spec.Replicas || group.Status.AvailableReplicas != group.Spec.Replicas ||
		group.Status.OutdatedReplicas > 0 {
		return []string{
			fmt.Sprintf("the instance group has %d servers and the status %s", len(servers), encode(group.Status)),
		}
	}
	for _, server := range servers {
		hasIP := slices.ContainsFunc(server.Addresses["private"], func(a fakecloud.ServerAddress) bool {
			return a.Type == "floating"
		})
		if node := w.api.node(server.Name); node == nil || node.Labels["round"] != group.Spec.Labels["round"] ||
			node.Spec.Unschedulable || node.Annotations[v1alpha1.ReplaceAnnotation] != "" {
			found = append(found, fmt.Sprintf("server %s has the Node %s", server.Name, encode(node)))
		}
		if slices.Contains(w.scaling.named, server.ID) {
			found = append(found, fmt.Sprintf("server %s stays, though the autoscaler named it", server.Name))
		}
		if server.Status != "ACTIVE" || len(server.PortIDs) != 1 || hasIP != (group.Spec.FloatingIP != nil) {
			found = append(found, fmt.Sprintf("server %s is %s with %v", server.Name, server.Status, server.Addresses))
		}
	}
	return found
}

func (w *world) partsOfGroup(state *fakecloud.State) (ids []string) {
	for _, server := range w.groupServers(state) {
		ids = append(append(ids, server.ID), server.PortIDs...)
		for _, volume := range server.Volumes {
			ids = append(ids, volume.ID, volume.AttachmentID)
		}
	}
	for _, ip := range state.FloatingIPs.Where(func(ip *fakecloud.FloatingIP) bool {
		return slices.Contains(ids, string(ip.PortID))
	}) {
		ids = append(ids, ip.ID)
	}
	if group := w.api.group(); group != nil {
		if shared := state.ServerGroups.Find(func(g *fakecloud.ServerGroup) bool {
			return slices.Contains(group.Status.ServerGroups, g.Name)
		}); shared != nil {
			ids = append(ids, shared.ID)
		}
	}
	return ids
}
