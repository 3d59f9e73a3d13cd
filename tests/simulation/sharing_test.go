package simulation

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const groupKey = "moorline.io/load-balancer-group"

func isEdge(slot int) bool { return edgeSlot <= slot && slot < edgeSlot+edgeCount }

// edge gives the Services that start in the group, whether or not they have left it.
func (w *world) edge() []*serviceRecord {
	return slices.DeleteFunc(slices.Clone(w.services[edgeSlot:edgeSlot+edgeCount]), func(r *serviceRecord) bool {
		return r == nil
	})
}

func (w *world) groupMembers() []*serviceRecord {
	return slices.DeleteFunc(w.edge(), func(r *serviceRecord) bool {
		return !r.wanted() || r.latest.Annotations[groupKey] == ""
	})
}

// edgePort moves a port into the thousand that the Service has to itself.
func edgePort(slot int, port int32) int32 {
	return int32(slot)*1000 + port%1000 //nolint:gosec // It is small.
}

// changeEdge edits one of the Services that share a load balancer by name, or applies all of them at once.
func (w *world) changeEdge(target, variant int) {
	slot := edgeSlot + target%edgeCount
	if len(w.edge()) == 0 && target == edgeCount || variant >= 27 {
		w.applyEdge()
	}
	switch {
	case variant < 16:
		w.editService(slot, variant)
	case variant < 21:
		w.deleteService(slot, 0)
	case variant < 24:
		w.changeService(slot, func(s *v1.Service, record *serviceRecord) string {
			record.mayMove = true
			return annotate(s, groupKey, "edge")
		})
	case variant == 24:
		w.togglePause(slot, 0)
	case variant == 25:
		w.toggleBadValue(slot, 0)
	case variant == 26:
		w.changeService(slot, func(s *v1.Service, _ *serviceRecord) string {
			s.Spec.Ports[0].Port = edgePort(edgeSlot+(target+1)%edgeCount, 80)
			return fmt.Sprint("the port of another Service, ", s.Spec.Ports[0].Port)
		})
	}
}

func (w *world) applyEdge() {
	for i := range edgeCount {
		w.editService(edgeSlot+i, 0)
	}
}

// excuseEdge is for what takes the address from the whole group.
func (w *world) excuseEdge() {
	for _, record := range w.edge() {
		record.mayMove = true
	}
}

// excuseLostEdge lets a Service that leaves take its address along, if no load balancer is there to inherit it.
func (w *world) excuseLostEdge() {
	if w.edgeDeleted && slices.ContainsFunc(w.edge(), func(r *serviceRecord) bool { return r.mayMove }) {
		w.excuseEdge()
	}
}

// resolveClashes gives each Service ports of its own, and makes all public unless all are internal.
func (w *world) resolveClashes() {
	// Only a floating IP can move, so an internal load balancer would never get the settings asked for.
	public := len(w.placement) > 0 ||
		slices.ContainsFunc(w.groupMembers(), func(r *serviceRecord) bool { return !r.is(internalKey) })
	for _, record := range w.edge() {
		clashes := slices.ContainsFunc(record.latest.Spec.Ports, func(port v1.ServicePort) bool {
			return port.Port != edgePort(record.slot, port.Port)
		})
		if record.latest.DeletionTimestamp != nil {
			continue
		}
		if public && record.is(internalKey) {
			w.editService(record.slot, editInternal)
		}
		if clashes {
			w.changeService(record.slot, func(s *v1.Service, _ *serviceRecord) string {
				for i, port := range s.Spec.Ports {
					s.Spec.Ports[i].Port = edgePort(record.slot, port.Port)
				}
				return "ports of its own"
			})
		}
	}
}

// sharingDifferences finds two Services that share a load balancer and should not, or the reverse. That each
// has only one, and publishes its address, is checked as for any Service.
func (w *world) sharingDifferences(state *fakecloud.State) (found []string) {
	all := slices.DeleteFunc(w.edge(), func(r *serviceRecord) bool {
		return !r.wanted() || w.unenforceable(r) || len(r.balancers(state)) != 1
	})
	for i, a := range all {
		for _, b := range all[:i] {
			grouped := a.latest.Annotations[groupKey] != "" && b.latest.Annotations[groupKey] != ""
			if shared := a.balancers(state)[0] == b.balancers(state)[0]; shared != grouped {
				found = append(found, fmt.Sprintf("%s and %s share a load balancer: %t",
					a.latest.Name, b.latest.Name, shared))
			}
		}
	}
	return found
}
