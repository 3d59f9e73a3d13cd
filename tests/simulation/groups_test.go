package simulation

import (
	"fmt"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/fakekube"
)

const groupName = "workers"

func (w *world) changeGroup(replicas, variant int) {
	group := w.api.group()
	isNew := group == nil
	switch {
	case isNew:
		// A member that has used up its attempts waits for a person, so it gets more than a run can fail.
		group = &v1alpha1.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: groupName}, Spec: v1alpha1.Spec{
			Zones: []string{"az1", "az2"}, MaxAttempts: 100,
			Template: v1alpha1.Template{Flavor: "m1.small", Image: "dummy", Networks: []string{"private"}},
		}}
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

func (w *world) deleteGroup() {
	if w.api.group() != nil {
		w.journal.note("the instance group is deleted")
		w.check(w.api.groups.Delete(v1alpha1.Resource(), "", groupName))
	}
}

func (w *world) groupServers(state *fakecloud.State) []*fakecloud.Server {
	group := w.api.group()
	return state.Servers.Where(func(s *fakecloud.Server) bool {
		return group != nil && s.Metadata[plan.OwnerKey] == string(group.UID)
	})
}

func (w *world) tamperWithGroup(_, variant int) {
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
	if group.DeletionTimestamp != nil || len(servers) != int(group.Spec.Replicas) ||
		group.Status.ReadyReplicas != group.Spec.Replicas {
		return []string{
			fmt.Sprintf("the instance group has %d servers and the status %s", len(servers), encode(group.Status)),
		}
	}
	for _, server := range servers {
		hasIP := slices.ContainsFunc(server.Addresses["private"], func(a fakecloud.ServerAddress) bool {
			return a.Type == "floating"
		})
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
