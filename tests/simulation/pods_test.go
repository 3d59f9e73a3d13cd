package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const (
	membersKey = "moorline.io/members"
	maxPods    = 8
)

// targetPorts are the numbers that the pods' named port can have.
func targetPorts() []int { return []int{8080, 8081} }

func podsResource() schema.GroupVersionResource { return v1.SchemeGroupVersion.WithResource("pods") }

// podRecord is a pod of the Service in podSlot.
type podRecord struct {
	name, address        string
	port                 int
	node                 *nodeRecord
	unready, terminating bool
	// pools counts those that had it when last looked at, and wasMember says that one ever did.
	pools     int
	wasMember bool
}

func (a *apiServer) pod(name string) *v1.Pod {
	return get[*v1.Pod](a.core, podsResource(), "default", name)
}

func (r *serviceRecord) hasPods() bool {
	return r.wanted() && r.latest.Annotations[membersKey] == "pods"
}

// changePod starts, stops or upsets one of the pods, or edits their Service.
func (w *world) changePod(target, variant int) {
	if len(w.pods) == 0 {
		w.addPod(0, false)
		w.addPod(1, true)
	}
	pod := w.pods[target%len(w.pods)]
	switch {
	case variant < 14:
		w.editService(podSlot, variant+variant/13)
	case variant < 16:
		w.changeService(podSlot, func(s *v1.Service, _ *serviceRecord) string {
			return annotate(s, membersKey, "pods")
		})
	case variant == 16:
		w.deleteService(podSlot, 0)
	default:
		w.editService(podSlot, 0)
		w.movePod(pod, target, variant)
	}
}

func (w *world) movePod(pod *podRecord, target, variant int) {
	switch {
	case !slices.Contains(w.pods, pod):
		// It has just gone with its Node.
	case variant < 24 && len(w.pods) < maxPods:
		w.addPod(target+variant, variant%4 != 0)
	case variant < 27:
		pod.unready = !pod.unready
		w.journal.note("pod %s is unready: %t", pod.name, pod.unready)
	case variant < 31 && !pod.terminating:
		w.terminatePod(pod)
	default:
		w.removePod(pod)
	}
	w.syncPods()
}

func (w *world) addPod(variant int, gated bool) *podRecord {
	w.podCount++
	node := w.liveNodes()[variant%len(w.liveNodes())]
	record := &podRecord{
		name: fmt.Sprint("pod-", w.podCount), node: node, port: targetPorts()[variant/20%2],
		address: fmt.Sprint(strings.TrimSuffix(node.podRange, "0/24"), 1+w.podCount%250),
	}
	w.journal.note("%s starts on %s at %s:%d; gate: %t", record.name, node.name, record.address, record.port, gated)
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: record.name, Labels: map[string]string{"app": serviceName(podSlot)},
	}}
	if gated {
		pod.Spec.ReadinessGates = []v1.PodReadinessGate{{ConditionType: lbtest.Gate}}
	}
	w.pods = append(w.pods, record)
	w.api.core.add(podsResource(), pod)
	return record
}

func (w *world) terminatePod(pod *podRecord) {
	w.journal.note("%s is terminating", pod.name)
	pod.terminating = true
}

func (w *world) removePod(pod *podRecord) {
	w.journal.note("%s is gone", pod.name)
	w.pods = slices.DeleteFunc(slices.Clone(w.pods), func(other *podRecord) bool { return other == pod })
	object := w.api.pod(pod.name)
	object.DeletionTimestamp, object.Finalizers = new(metav1.Now()), nil
	w.check(w.api.core.Update(podsResource(), object, "default"))
}

// syncPods does the work of kubelet, of the pods' garbage collector and of the EndpointSlice controller.
func (w *world) syncPods() {
	for _, record := range w.pods {
		if record.node.deleted {
			w.removePod(record)
		} else {
			w.reportPod(record)
		}
	}
	if service := w.services[podSlot]; service != nil {
		for _, number := range targetPorts() {
			w.syncSlice(service.latest, number)
		}
	}
}

func (w *world) reportPod(record *podRecord) {
	pod := w.api.pod(record.name)
	if holds(pod, v1.ContainersReady) != record.unready && (pod.DeletionTimestamp != nil) == record.terminating {
		return
	}
	pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.ContainersReady
	})
	if !record.unready {
		pod.Status.Conditions = append(pod.Status.Conditions,
			v1.PodCondition{Type: v1.ContainersReady, Status: v1.ConditionTrue})
	}
	if record.terminating {
		// The finalizer stands in for the grace period.
		pod.DeletionTimestamp, pod.Finalizers = new(metav1.Now()), []string{"test/grace"}
	}
	w.check(w.api.core.Update(podsResource(), pod, "default"))
}

func holds(pod *v1.Pod, kind v1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == kind && c.Status == v1.ConditionTrue
	})
}

// syncSlice keeps the slice of the pods whose named port has that number.
func (w *world) syncSlice(service *v1.Service, number int) {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: fmt.Sprint(service.Name, "-", number),
		Labels: map[string]string{discoveryv1.LabelServiceName: service.Name},
	}}
	for _, port := range service.Spec.Ports {
		slice.Ports = append(slice.Ports,
			discoveryv1.EndpointPort{Name: &port.Name, Port: new(int32(number))}) //nolint:gosec // It is a port.
	}
	for _, record := range w.pods {
		if pod := w.api.pod(record.name); record.port == number {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses: []string{record.address}, NodeName: &record.node.name,
				TargetRef: &v1.ObjectReference{Kind: "Pod", Name: pod.Name, UID: pod.UID},
				Conditions: discoveryv1.EndpointConditions{
					Ready: new(lbtest.IsReady(pod) && !record.terminating), Terminating: new(record.terminating),
				},
			})
		}
	}
	old := get[*discoveryv1.EndpointSlice](w.api.core, endpointSlicesResource(), "default", slice.Name)
	if old == nil {
		w.api.core.add(endpointSlicesResource(), slice)
	} else if slice.ObjectMeta = old.ObjectMeta; !equality.Semantic.DeepEqual(old, slice) {
		w.check(w.api.core.Update(endpointSlicesResource(), slice, "default"))
	}
}

func (w *world) podServes(pod *podRecord) bool {
	node := w.api.node(pod.node.name)
	return !pod.unready && !pod.terminating && node != nil && isReady(node)
}

// podBackends are the ready pods. With none, those that are members serve on.
func (w *world) podBackends() (b backends) {
	for _, pod := range w.pods {
		if b.eligible = append(b.eligible, backend{pod.address, pod.port}); w.podServes(pod) {
			b.serving = append(b.serving, backend{pod.address, pod.port})
		}
	}
	if len(b.serving) == 0 {
		b.optional = b.eligible
	}
	return b
}

func (w *world) closedGates() (found []string) {
	for _, pod := range w.pods {
		if w.podServes(pod) && !lbtest.IsReady(w.api.pod(pod.name)) {
			found = append(found, "has not opened the gate of "+pod.name)
		}
	}
	return found
}

// checkPodsStay blames a write that takes a pod out of an amphora's pool, and so cuts its connections.
func (w *world) checkPodsStay(state *fakecloud.State, cause string) {
	record := w.services[podSlot]
	if record == nil {
		return
	}
	members := record.members(state)
	for _, pod := range w.pods {
		before := pod.pools
		pod.pools = len(slices.DeleteFunc(slices.Clone(members), func(m *fakecloud.Member) bool {
			return m.Address != pod.address || m.ProvisioningStatus == "PENDING_DELETE"
		}))
		pod.wasMember = pod.wasMember || pod.pools > 0
		if cause != "" && pod.pools < before && w.calm && w.provider == "amphora" && record.hasPods() {
			w.journal.violate(drainsFirst, "%s removed %s, which still runs", cause, pod.name)
		}
	}
}

// checkGate sees every write to a pod.
func (w *world) checkGate(pod *v1.Pod) {
	at := slices.IndexFunc(w.pods, func(record *podRecord) bool { return record.name == pod.Name })
	if at < 0 || !holds(pod, lbtest.Gate) || holds(w.api.pod(pod.Name), lbtest.Gate) {
		return
	}
	w.journal.note("  the gate of %s opens", pod.Name)
	record, service := w.pods[at], w.services[podSlot]
	w.cloud.Edit(func(state *fakecloud.State) {
		w.checkPodsStay(state, "")
		if !record.wasMember {
			w.journal.violate(gatesPods, "%s has never been in a pool", pod.Name)
		}
		// Otherwise somebody may have changed a pool or added a port since the product looked.
		if !w.calm || !service.hasPods() || w.unenforceable(service) {
			return
		}
		for _, port := range service.latest.Spec.Ports {
			if member := w.memberOf(state, port, record); member == nil || member.ProvisioningStatus != "ACTIVE" {
				w.journal.violate(gatesPods, "port %d does not lead to %s yet", port.Port, pod.Name)
			}
		}
	})
}

// memberOf is nil unless a client's connection to the port can reach the pod.
func (w *world) memberOf(state *fakecloud.State, port v1.ServicePort, pod *podRecord) *fakecloud.Member {
	record := w.services[podSlot]
	for _, member := range lbtest.NewTracer(state).Trace(record.client(), w.publishedAddress(record), port) {
		if member.Address == pod.address {
			return member
		}
	}
	return nil
}

// playRollout replaces pods as a Deployment does, with a crash on the way. A pod may go 40 seconds after
// its successor is ready, and by then no port may lead to it.
func (w *world) playRollout(target, variant int) {
	w.take(step{action: "pod"})
	w.settle()
	record := w.services[podSlot]
	if !record.hasPods() || w.unenforceable(record) {
		return
	}
	w.locked(func() { w.cloud.Edit(func(state *fakecloud.State) { w.promiseService(state, record) }) })
	defer w.endPromises()
	w.take(step{action: []string{"crash", "lose-reply"}[target/3], variant: variant % 3})
	for i, old := range w.pods[:min(2, len(w.pods))] {
		var next *podRecord
		var serves bool
		w.locked(func() {
			next = w.addPod(variant+i, true)
			serves = w.podServes(next)
			w.syncPods()
		})
		if !serves || !w.awaitGate(next) {
			return
		}
		w.locked(func() { w.terminatePod(old); w.syncPods() })
		time.Sleep(40 * time.Second)
		w.locked(func() {
			w.cloud.Edit(func(state *fakecloud.State) {
				for _, port := range record.latest.Spec.Ports {
					if w.memberOf(state, port, old) != nil {
						w.journal.violate(keepsUp, "port %d still leads to %s", port.Port, old.name)
					}
				}
			})
			w.removePod(old)
			w.syncPods()
		})
	}
}

func (w *world) awaitGate(pod *podRecord) (open bool) {
	for range 30 {
		time.Sleep(2 * time.Second)
		if w.locked(func() { open = lbtest.IsReady(w.api.pod(pod.name)) }); open {
			return true
		}
	}
	w.journal.violate(keepsUp, "the gate of %s is still closed after a minute", pod.name)
	return false
}
