package simulation

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler/protocol"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/fakekube"
)

const minReplicas, maxReplicas = 1, 4

// scaling is what the checks know of the instance group's servers, by ID.
type scaling struct {
	// spared were there when the cloud last settled, and nobody has given a reason to delete them since.
	spared []string
	// named are those that the autoscaler was told would go.
	named []string
}

// resize is one of the autoscaler's calls, and what may come of it.
type resize struct {
	what string
	call func(*process, *autoscaler.Service) (*protocol.Empty, error)
	// least and most bound the change of replicas, if the call succeeds.
	least, most int32
	// mustWork and mustFail are both false where the answer depends on what the controller has seen so far.
	mustWork, mustFail bool
}

// playAutoscaler makes the calls of the cluster autoscaler.
func (w *world) playAutoscaler(target, variant int) {
	w.locked(func() { w.allowAutoscaling(variant / 4) })
	switch variant % 4 {
	case 0:
		w.grow(int32(1 + target)) //nolint:gosec // It is small.
	case 1:
		w.grow(2)
		time.Sleep(pauses()[variant/4%len(pauses())])
		w.giveUp(int32(1 + target%3)) //nolint:gosec // It is small.
	case 2:
		w.removeNodes(target, variant/4)
	default:
		w.take(step{action: "service", target: target})
		w.settle()
		const nova = 3
		w.take(step{action: []string{"crash", "lose-reply"}[variant/4%2], target: nova, variant: variant / 8})
		w.removeNodes(target, variant/4)
	}
}

func (w *world) allowAutoscaling(variant int) {
	if w.api.group() == nil {
		w.changeGroup(2, variant)
	}
	if group := w.api.group(); group.Spec.Autoscaling == nil {
		group.Spec.Autoscaling = &v1alpha1.Autoscaling{Min: minReplicas, Max: maxReplicas}
		w.check(w.api.groups.Update(v1alpha1.Resource(), fakekube.Unstructured(group), ""))
	}
}

// replicas is negative for a group that is gone or going.
func (w *world) replicas() int32 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if group := w.api.group(); group != nil && group.DeletionTimestamp == nil {
		return group.Spec.Replicas
	}
	return -1
}

func (w *world) grow(delta int32) {
	fits := w.replicas()+delta <= maxReplicas
	w.resize(resize{
		what: fmt.Sprint("add ", delta), least: delta, most: delta, mustWork: fits, mustFail: !fits,
		call: func(p *process, s *autoscaler.Service) (*protocol.Empty, error) {
			return s.NodeGroupIncreaseSize(p.life, &protocol.Resize{Group: groupName, Delta: delta})
		},
	})
}

// giveUp is for servers that have not joined. It may never cost a Node.
func (w *world) giveUp(count int32) {
	w.resize(resize{
		what: fmt.Sprint("give up ", count), least: -count, most: -count,
		call: func(p *process, s *autoscaler.Service) (*protocol.Empty, error) {
			return s.NodeGroupDecreaseTargetSize(p.life, &protocol.Resize{Group: groupName, Delta: -count})
		},
	})
}

// removeNodes names one to three Nodes, and at times one that is not the group's. It then repeats
// the call, as the autoscaler does when a reply is lost.
func (w *world) removeNodes(first, variant int) {
	request, foreign := &protocol.Removal{Group: groupName}, variant == 7
	var ids, spared []string
	w.locked(func() {
		w.runGroupKubelets()
		for i := range min(1+variant%3, len(w.groupNodes)) {
			node := w.api.node(w.groupNodes[(first+i)%len(w.groupNodes)].name)
			request.Nodes = append(request.Nodes, &protocol.Node{Name: node.Name, ProviderId: node.Spec.ProviderID})
			ids = append(ids, path.Base(node.Spec.ProviderID))
		}
		spared, w.scaling.spared = w.scaling.spared, without(w.scaling.spared, ids)
	})
	if foreign {
		request.Nodes = append(request.Nodes,
			&protocol.Node{Name: w.nodes[0].name, ProviderId: "openstack:///" + w.nodes[0].server.ID})
	}
	count := int32(len(ids)) //nolint:gosec // It is small.
	removal := resize{
		what: fmt.Sprint("remove ", request.Nodes), least: -count, mustFail: foreign,
		call: func(p *process, s *autoscaler.Service) (*protocol.Empty, error) {
			return s.NodeGroupDeleteNodes(p.life, request)
		},
	}
	// Any other server may be on its way out already, and then it does not count.
	if count > 0 && !foreign && len(without(ids, spared)) == 0 {
		fits := w.replicas()-count >= minReplicas
		removal.most, removal.mustWork, removal.mustFail = -count, fits, !fits
	}
	if !w.resize(removal) {
		w.locked(func() { w.scaling.spared = spared })
		return
	}
	w.locked(func() { w.scaling.named = append(w.scaling.named, ids...) })
	w.resize(resize{what: "remove them again", call: removal.call})
}

func without(items, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.Contains(unwanted, item) })
}

// resize makes a call, checks its effect on replicas, and reports whether it succeeded.
func (w *world) resize(r resize) bool {
	var p *process
	var service *autoscaler.Service
	w.locked(func() {
		if p = w.processes["manager"]; p != nil {
			service = p.autoscaler
		}
	})
	before := w.replicas()
	if service == nil || before < 0 {
		return false
	}
	_, err := r.call(p, service)
	after := w.replicas()
	w.journal.note("the autoscaler asks to %s: %v; replicas go from %d to %d", r.what, err, before, after)
	// A dead process, or one whose edit kept meeting the controller's, gives no code.
	refused := err != nil && status.Code(err) != codes.Unknown
	if err != nil {
		r.least, r.most = 0, 0
	}
	if change := after - before; change < r.least || change > r.most || r.mustWork && refused ||
		r.mustFail && err == nil {
		w.journal.violate(converges, "asked to %s, the group went from %d to %d replicas: %v",
			r.what, before, after, err)
	}
	return err == nil
}

// spareGroup runs once the cloud has settled.
func (w *world) spareGroup(state *fakecloud.State) {
	w.scaling = scaling{}
	if group := w.api.group(); group != nil && group.Status.RepairStopped == "" {
		for _, server := range w.groupServers(state) {
			w.scaling.spared = append(w.scaling.spared, server.ID)
		}
	}
}

func (w *world) checkServerMayGo(request fakecloud.Request) {
	folder, id := path.Split(request.Path)
	if request.Method != http.MethodDelete || folder != "servers/" {
		return
	}
	if slices.Contains(w.scaling.spared, id) {
		w.journal.violate(nothingLost, "server %s was deleted, though nobody had named it", id)
	}
	w.cloud.Edit(func(state *fakecloud.State) { w.checkLeftPools(state, id) })
}
