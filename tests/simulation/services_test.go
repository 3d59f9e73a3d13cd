package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const (
	internalKey = "service.beta.kubernetes.io/openstack-internal-load-balancer"
	proxyKey    = "loadbalancer.openstack.org/proxy-protocol"
	httpKey     = "loadbalancer.openstack.org/x-forwarded-for"
	monitorKey  = "loadbalancer.openstack.org/enable-health-monitor"
	balancerKey = "loadbalancer.openstack.org/load-balancer-id"
	replaceKey  = "moorline.io/replace-on-error"

	// The Service in reservingSlot may ask for the reserved address. The one in guestSlot always
	// borrows the handmade load balancer.
	reservingSlot, guestSlot = 0, 3
	// The Service in sharerSlot joins the load balancer of the one in hostSlot.
	hostSlot, sharerSlot = 1, 4
	// The Service in ipv6Slot has no other family. The first one in adoptedSlot was served by
	// cloud-provider-openstack.
	ipv6Slot, adoptedSlot = 5, 6
	// The edgeCount Services from edgeSlot on share a load balancer by name. The one in podSlot has pods as members.
	edgeSlot, edgeCount, podSlot = 7, 3, 10
)

// The variants of the step "service" that other steps use.
const (
	editRanges, editInternal, editAddress          = 1, 4, 6
	editProxy, editHTTP, editMonitor, editNodePort = 8, 9, 11, 12
)

// serviceRecord is what the checks remember of one Service, from its creation.
type serviceRecord struct {
	slot int
	// borrows is the ID of the load balancer that a guest or a sharer names.
	borrows string
	// latest is the Service as the user last left it.
	latest *v1.Service
	// restrictedSince and internalSince are zero while the Service is not so.
	restrictedSince, internalSince time.Time
	// open is the ways by which a stranger could get in, when last looked at.
	open []string
	// address is the last public one that was published, and mayMove says that somebody has asked
	// for, or caused, a change since the cloud last settled.
	address string
	mayMove bool
	// endpoints names the Nodes that have a pod, for the traffic policy Local.
	endpoints []string
	// mustServe holds the ports that no write may cut off.
	mustServe   []v1.ServicePort
	connections connections
	// shortestDrain is the shortest drain timeout since the cloud last settled.
	shortestDrain time.Duration
	// needsRetry says that an edit was undone, which the product does not risk again for an hour.
	needsRetry bool
}

func serviceName(slot int) string {
	return []string{
		"web", "shop", "db", "guest", "sharer", "six", "adopted", "edge-a", "edge-b", "edge-c", "app",
	}[slot]
}

func (r *serviceRecord) wanted() bool {
	return r != nil && r.latest.DeletionTimestamp == nil && r.latest.Spec.Type == v1.ServiceTypeLoadBalancer
}

func (r *serviceRecord) is(key string) bool { return r.latest.Annotations[key] == "true" }

// isPrivate says that the Service is published by its load balancer's own address.
func (r *serviceRecord) isPrivate() bool { return r.is(internalKey) || r.slot == ipv6Slot }

func (r *serviceRecord) isLocal() bool { return r.latest.Spec.HealthCheckNodePort != 0 }

func (r *serviceRecord) owns(tags []string) bool {
	return slices.ContainsFunc(ownership.Owners(tags, ownership.Service), func(o ownership.Owner) bool {
		return o.UID == string(r.latest.UID)
	})
}

func (r *serviceRecord) listeners(state *fakecloud.State) []*fakecloud.Listener {
	return state.Listeners.Where(func(l *fakecloud.Listener) bool { return r.owns(l.Tags) })
}

// members lists those of the pools that the Service's listeners use.
func (r *serviceRecord) members(state *fakecloud.State) (members []*fakecloud.Member) {
	for _, listener := range r.listeners(state) {
		if pool := state.Pools.Get(string(listener.DefaultPoolID)); pool != nil {
			members = append(members, pool.Members...)
		}
	}
	return members
}

func (r *serviceRecord) balancers(state *fakecloud.State) []*fakecloud.LoadBalancer {
	return state.LoadBalancers.Where(func(lb *fakecloud.LoadBalancer) bool { return r.owns(lb.Tags) })
}

// provider is that of the load balancer with the Service's first listener.
func (r *serviceRecord) provider(state *fakecloud.State) string {
	return state.LoadBalancers.Get(r.listeners(state)[0].LoadBalancers[0].ID).Provider
}

func (w *world) nodePort() int32 { return int32(30000 + w.next()%2768) } //nolint:gosec // It is in range.

func (w *world) editService(slot, variant int) {
	w.changeService(slot, func(service *v1.Service, record *serviceRecord) string {
		return w.applyEdit(service, record, variant)
	})
}

// changeService creates the Service if there is none. The edit then applies from the start.
func (w *world) changeService(slot int, edit func(*v1.Service, *serviceRecord) (what string)) {
	service, record := w.api.service(serviceName(slot)), w.services[slot]
	isNew := service == nil
	switch {
	case isNew && slot == adoptedSlot && w.previous != nil:
		service, w.previous = w.previous, nil
		record = &serviceRecord{slot: slot, address: service.Status.LoadBalancer.Ingress[0].IP}
	case isNew:
		service = w.newService(slot)
		record = &serviceRecord{slot: slot, borrows: service.Annotations[balancerKey]}
	case service.DeletionTimestamp != nil:
		return
	}
	what := edit(service, record)
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].TargetPort = intstr.FromString("http")
	}
	w.journal.note("Service %s (new: %t): %s", service.Name, isNew, what)
	w.services[slot], record.latest = record, service
	record.shortestDrain = min(record.shortestDrain, record.drainTimeout())
	since := time.Now()
	if isNew {
		record.shortestDrain = record.drainTimeout()
		w.api.core.add(servicesResource(), service)
		// An inherited load balancer is open already, as before an edit.
		if record.address == "" {
			since = since.Add(-inFlightLimit)
		}
	} else {
		w.check(w.api.core.Update(servicesResource(), service, service.Namespace))
	}
	track := func(start *time.Time, holds bool) {
		if !holds {
			*start = time.Time{}
		} else if start.IsZero() {
			*start = since
		}
	}
	track(&record.restrictedSince, len(service.Spec.LoadBalancerSourceRanges) > 0)
	track(&record.internalSince, record.is(internalKey))
	if slot == podSlot {
		w.syncPods()
	}
}

// share edits or deletes the sharer, or creates it if its host is public and has a load balancer.
func (w *world) share(variant int) {
	host, record := w.api.service(serviceName(hostSlot)), w.services[hostSlot]
	switch {
	case w.api.service(serviceName(sharerSlot)) != nil && variant >= 24:
		w.deleteService(sharerSlot, 0)
	case w.api.service(serviceName(sharerSlot)) != nil,
		record.wanted() && !record.mayMove && record.address != "" && host.Annotations[balancerKey] != "":
		w.editService(sharerSlot, variant)
	case host == nil:
		w.editService(hostSlot, 0)
	}
}

// isShared reports whether a sharer has named the load balancer.
func (w *world) isShared(id string) bool {
	return w.services[sharerSlot] != nil && w.services[sharerSlot].borrows == id
}

func (w *world) newService(slot int) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: serviceName(slot), Annotations: map[string]string{}},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
			SessionAffinity:       v1.ServiceAffinityNone,
			ExternalTrafficPolicy: v1.ServiceExternalTrafficPolicyCluster,
			Ports: []v1.ServicePort{
				{Name: "first", Protocol: v1.ProtocolTCP, Port: 80, NodePort: w.nodePort()},
			},
		},
	}
	if slot == guestSlot {
		service.Annotations[balancerKey] = w.neighbour.lent.balancer
	} else if slot == sharerSlot {
		service.Annotations[balancerKey] = w.api.service(serviceName(hostSlot)).Annotations[balancerKey]
		service.Spec.Ports[0].Port = 5080
	} else if isEdge(slot) {
		service.Annotations[groupKey], service.Spec.Ports[0].Port = "edge", edgePort(slot, 80)
		maps.Copy(service.Annotations, w.placement)
	} else if slot > 0 {
		service.Annotations[replaceKey] = "true"
	}
	if slot == podSlot {
		service.Annotations[membersKey], service.Spec.Selector = "pods", map[string]string{"app": service.Name}
	}
	if slot == ipv6Slot {
		service.Spec.IPFamilies = []v1.IPFamily{v1.IPv6Protocol}
		service.Annotations[lbtest.Prefix+"subnet-id"] = fakecloud.PrivateSubnetV6ID
	}
	return service
}

func (w *world) addPreviousService() {
	w.previous = w.newService(adoptedSlot)
	_, err := lbtest.BuildAsPrevious(w.cloud, w.provider, w.previous, w.nodes[0].server.Address())
	w.check(err)
}

func (w *world) applyEdit(service *v1.Service, record *serviceRecord, variant int) string {
	spec, ownsAddress, proxies := &service.Spec, record.borrows == "" && record.slot != ipv6Slot &&
		(record.slot != hostSlot || w.services[sharerSlot] == nil), w.provider == "amphora" && !isEdge(record.slot)
	toggle := func(key string) string {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, strconv.FormatBool(service.Annotations[key] != "true"))
		return key + "=" + service.Annotations[key]
	}
	switch choice := variant % 16; {
	case choice == 0:
		return "no change"
	case choice <= 3:
		spec.LoadBalancerSourceRanges = [][]string{
			{"198.51.100.0/24"}, {"198.51.100.0/25", "192.0.2.0/24"}, nil,
		}[choice-1]
		if record.slot == ipv6Slot && choice < 3 {
			spec.LoadBalancerSourceRanges = []string{fmt.Sprint("2001:db8:c::/", 47+choice)}
		}
		return fmt.Sprint("source ranges ", spec.LoadBalancerSourceRanges)
	case choice <= 5 && ownsAddress:
		// The reserved address is a public one, which an internal Service cannot ask for.
		if record.mayMove, spec.LoadBalancerIP = true, ""; isEdge(record.slot) {
			w.excuseEdge()
		}
		return toggle(internalKey)
	case choice == 6 && record.slot == reservingSlot && service.Annotations[internalKey] != "true":
		record.mayMove, spec.LoadBalancerIP = true, flip(spec.LoadBalancerIP, "", w.neighbour.lent.address)
		return "loadBalancerIP " + spec.LoadBalancerIP
	case choice == 7:
		record.mayMove, spec.Type = true, flip(spec.Type, v1.ServiceTypeLoadBalancer, v1.ServiceTypeNodePort)
		service.Status = v1.ServiceStatus{}
		return "type " + string(spec.Type)
	case choice == 8 && proxies:
		delete(service.Annotations, httpKey)
		return toggle(proxyKey)
	case choice == 9 && proxies:
		delete(service.Annotations, proxyKey)
		return toggle(httpKey)
	case choice == 10 && proxies:
		spec.SessionAffinity = flip(spec.SessionAffinity, v1.ServiceAffinityNone, v1.ServiceAffinityClientIP)
		return "affinity " + string(spec.SessionAffinity)
	case choice == 11:
		return toggle(monitorKey)
	case choice == 12:
		spec.Ports[0].NodePort = w.nodePort()
	case choice == 13:
		spec.Ports[0].Port ^= 1
	case len(spec.Ports) > 1:
		spec.Ports = spec.Ports[:1]
	default:
		protocol := []v1.Protocol{v1.ProtocolTCP, v1.ProtocolUDP}[choice%2]
		spec.Ports = append(spec.Ports, v1.ServicePort{
			Name: "second", Protocol: protocol, Port: spec.Ports[0].Port/1000*1000 + 443, NodePort: w.nodePort(),
		})
	}
	return "ports " + encode(spec.Ports)
}

func flip[T comparable](value, one, other T) T {
	if value == one {
		return other
	}
	return one
}

func (w *world) deleteService(slot, _ int) {
	if record := w.services[slot]; record != nil && record.latest.DeletionTimestamp == nil {
		w.journal.note("Service %s is deleted", record.latest.Name)
		record.mayMove, record.latest.DeletionTimestamp = true, new(metav1.Now())
		w.check(w.api.core.Delete(servicesResource(), "default", record.latest.Name))
	}
}

// needsFailover says whether the product is right to leave a load balancer in ERROR: it may still
// carry traffic, its Service wants it, and replacing it is not allowed or would change its address.
func (w *world) needsFailover(lb *fakecloud.LoadBalancer) bool {
	return lb.ID == w.neighbour.lent.balancer ||
		w.served[lb.ID] && slices.ContainsFunc(w.services[:], func(r *serviceRecord) bool {
			return r.wanted() && r.owns(lb.Tags) &&
				(!r.is(replaceKey) || r.isPrivate() || r.mayMove || w.isShared(lb.ID) ||
					len(ownership.Owners(lb.Tags, ownership.Service)) > 1)
		})
}
