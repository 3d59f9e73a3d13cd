package simulation

import (
	"cmp"
	"fmt"
	"strconv"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/moorline/moorline/tests/framework/lbtest"
)

const (
	tlsKey      = lbtest.Prefix + "default-tls-container-ref"
	selectorKey = lbtest.Prefix + "node-selector"
	timeoutKey  = lbtest.Prefix + "timeout-client-data"
	pauseKey    = "moorline.io/paused"

	// halfLabel tells the Nodes in even slots from those in odd ones.
	halfLabel = "example.com/half"
	maxPorts  = 12
)

func endpointSlicesResource() schema.GroupVersionResource {
	return discoveryv1.SchemeGroupVersion.WithResource("endpointslices")
}

// annotate sets an annotation, or removes it if it has that value already.
func annotate(service *v1.Service, key, value string) string {
	if service.Annotations[key] == value {
		delete(service.Annotations, key)
		return "without " + key
	}
	metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value)
	return key + "=" + value
}

func (w *world) setPortCount(slot, variant int) {
	w.changeService(slot, func(service *v1.Service, _ *serviceRecord) string {
		ports, count := service.Spec.Ports, 1+variant%maxPorts
		for len(ports) < count {
			ports = append(ports, v1.ServicePort{
				Name: fmt.Sprint("port-", len(ports)), Protocol: v1.ProtocolTCP, NodePort: w.nodePort(),
				Port: 500 + int32(len(ports)), //nolint:gosec // It is small.
			})
		}
		service.Spec.Ports = ports[:count]
		return fmt.Sprint(count, " ports")
	})
}

func (w *world) toggleTLS(slot, _ int) {
	if w.provider == "amphora" {
		w.changeService(slot, func(s *v1.Service, _ *serviceRecord) string {
			delete(s.Annotations, secretKey)
			return annotate(s, tlsKey, w.certificate)
		})
	}
}

func (w *world) togglePause(slot, _ int) {
	w.changeService(slot, func(s *v1.Service, _ *serviceRecord) string { return annotate(s, pauseKey, "true") })
}

func (w *world) toggleBadValue(slot, _ int) {
	w.changeService(slot, func(s *v1.Service, _ *serviceRecord) string { return annotate(s, timeoutKey, "abc") })
}

// selectHalf moves a Service to the half of the Nodes that it is not on.
func (w *world) selectHalf(slot, _ int) {
	for i, record := range w.nodes {
		w.editNode(record, func(node *v1.Node) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, halfLabel, fmt.Sprint(i%2))
		})
	}
	w.changeService(slot, func(s *v1.Service, _ *serviceRecord) string {
		return annotate(s, selectorKey, flip(s.Annotations[selectorKey], halfLabel+"=0", halfLabel+"=1"))
	})
}

// moveEndpoints makes the traffic policy Local, with pods on the first Node and some others, or ends that.
func (w *world) moveEndpoints(slot, variant int) {
	w.changeService(slot, func(service *v1.Service, record *serviceRecord) string {
		spec := &service.Spec
		if variant%4 == 0 && spec.HealthCheckNodePort != 0 {
			spec.ExternalTrafficPolicy, spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyCluster, 0
			return "traffic policy Cluster"
		}
		spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		spec.HealthCheckNodePort = cmp.Or(spec.HealthCheckNodePort, w.nodePort())
		slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: service.Name,
			Labels: map[string]string{discoveryv1.LabelServiceName: service.Name},
		}}
		record.endpoints = nil
		for i, node := range w.liveNodes() {
			if i == 0 || variant>>(i%5)&1 != 0 {
				record.endpoints = append(record.endpoints, node.name)
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{NodeName: &node.name})
			}
		}
		if old := get[*discoveryv1.EndpointSlice](w.api.core, endpointSlicesResource(), "default",
			slice.Name); old != nil {
			slice.ObjectMeta = old.ObjectMeta
			w.check(w.api.core.Update(endpointSlicesResource(), slice, "default"))
		} else {
			w.api.core.add(endpointSlicesResource(), slice)
		}
		return fmt.Sprint("traffic policy Local, with pods on ", record.endpoints)
	})
}

// correctServices undoes the edits for which the product rightly waits for a person.
func (w *world) correctServices() {
	for slot, record := range w.services {
		if record == nil {
			continue
		}
		service := w.api.service(record.latest.Name)
		if service == nil {
			continue
		}
		count := len(service.Annotations)
		delete(service.Annotations, pauseKey)
		delete(service.Annotations, timeoutKey)
		if len(w.eligibleNodes(record)) == 0 {
			delete(service.Annotations, selectorKey)
		}
		if len(service.Annotations) != count || record.needsRetry {
			metav1.SetMetaDataAnnotation(&service.ObjectMeta, "moorline.io/retry", fmt.Sprint(w.next()))
			record.needsRetry = false
			w.journal.note("Service %s is corrected", serviceName(slot))
			record.latest.Annotations = service.Annotations
			w.check(w.api.core.Update(servicesResource(), service, service.Namespace))
		}
	}
}

func (w *world) editNode(record *nodeRecord, edit func(*v1.Node)) {
	if record == nil {
		return
	}
	if node := w.api.node(record.name); node != nil {
		edit(node)
		w.check(w.api.core.Update(nodesResource(), node, ""))
	}
}

// addNodes fills the empty slots, up to all twelve.
func (w *world) addNodes(_, variant int) {
	for slot := range 1 + variant%len(w.nodes) {
		if w.nodes[slot] == nil {
			w.addNode(slot)
		}
	}
}

// toggleDrain takes any Node but the first out of the load balancers, as an autoscaler does, or puts it back.
func (w *world) toggleDrain(_, variant int) {
	if nodes := w.liveNodes()[1:]; len(nodes) > 0 {
		record := nodes[variant%len(nodes)]
		w.setDrained(record, !isDrained(w.api.node(record.name)))
	}
}

func (w *world) setDrained(record *nodeRecord, drained bool) {
	w.editNode(record, func(node *v1.Node) {
		w.journal.note("%s is drained: %t", node.Name, drained)
		node.Spec.Unschedulable = drained
		metav1.SetMetaDataLabel(&node.ObjectMeta, v1.LabelNodeExcludeBalancers, strconv.FormatBool(drained))
	})
}

func isDrained(node *v1.Node) bool {
	value, labelled := node.Labels[v1.LabelNodeExcludeBalancers]
	return labelled && value != "false"
}

// reload turns monitors on or off, or changes between the two ways to manage security groups.
func (w *world) reload(_, variant int) {
	if variant%2 == 0 || w.groups == "none" {
		w.quirks ^= quirkMonitors
	} else {
		w.groups = flip(w.groups, "service", "node")
	}
	w.journal.note("reload: groups %s, monitors %t", w.groups, w.has(quirkMonitors))
	w.config = w.loadConfig()
	if p := w.processes["manager"]; p != nil && p.reconfigure != nil {
		p.reconfigure(w.config)
	}
}
