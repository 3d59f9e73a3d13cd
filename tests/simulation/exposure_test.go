package simulation

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// inFlightLimit is how long a reconcile that read a Service before an edit may still be writing.
const inFlightLimit = 4 * time.Minute

// stranger is in none of the Service's source ranges.
func (r *serviceRecord) stranger() netip.Addr {
	if r.slot == ipv6Slot {
		return netip.MustParseAddr("2001:db8:bad::9")
	}
	return lbtest.Stranger()
}

// client is in all of them.
func (r *serviceRecord) client() netip.Addr {
	if r.slot == ipv6Slot {
		return netip.MustParseAddr("2001:db8:c::7")
	}
	return lbtest.Client()
}

// observe runs the checks that hold at every moment. The cause is the product's write that has just
// taken effect, or empty if any change since the last look was somebody else's.
func (w *world) observe(cause string) {
	w.cloud.Edit(func(state *fakecloud.State) {
		w.checkSharedObjects(state)
		for _, lb := range state.LoadBalancers.All() {
			w.served[lb.ID] = w.served[lb.ID] || lb.ProvisioningStatus == "ACTIVE"
		}
		w.checkHandover(state, cause)
		w.checkPodsStay(state, cause)
		if cause != "" {
			w.checkCertificatesExist(state, cause)
		}
		tracer, ports := lbtest.NewTracer(state), portsByAddress(state)
		for _, record := range w.services {
			if record == nil {
				continue
			}
			record.followHost(state)
			w.checkDrains(state, ports, record, cause)
			before := record.open
			record.open = w.openings(state, tracer, record)
			if cause != "" {
				w.checkNothingOpened(record, before, cause)
				w.checkAddressIsHeld(state, record, cause)
				if silent := w.silentPort(state, record, record.mustServe); silent != "" {
					w.journal.violate(keepsServing, "after %s, %s", cause, silent)
				}
			}
		}
	})
}

const viaFloatingIP = "a floating IP"

// openings lists how a stranger can reach the Service. An amphora filters by its listeners. OVN
// keeps the client's address, so there the members' security groups are the only filter.
func (w *world) openings(state *fakecloud.State, tracer lbtest.Tracer, record *serviceRecord) (open []string) {
	for _, lb := range record.balancers(state) {
		if floatingIPOf(state, lb) != nil && !isEdge(record.slot) {
			open = append(open, viaFloatingIP)
		}
	}
	for _, listener := range record.listeners(state) {
		lb := state.LoadBalancers.Get(listener.LoadBalancers[0].ID)
		// In a group the address may be there for the others, and then the Service's own ports must be closed.
		if isEdge(record.slot) && listener.AdminStateUp && floatingIPOf(state, lb) != nil {
			open = append(open, viaFloatingIP)
		}
		if lb.Provider != "ovn" && listener.AdminStateUp && listener.Admits(record.stranger()) ||
			len(tracer.Backends(record.stranger(), listener)) > 0 {
			open = append(open, fmt.Sprintf("%s port %d", listener.Transport(), listener.ProtocolPort))
		}
	}
	return open
}

// intrusion describes how a client that the Service excludes can reach one of its members, or is "".
func (w *world) intrusion(state *fakecloud.State, record *serviceRecord) string {
	tracer := lbtest.NewTracer(state)
	for _, listener := range record.listeners(state) {
		public := floatingIPOf(state, state.LoadBalancers.Get(listener.LoadBalancers[0].ID)) != nil
		switch {
		case record.is(internalKey) && public && len(tracer.Backends(record.client(), listener)) > 0:
			return fmt.Sprintf("is internal, and port %d is public", listener.ProtocolPort)
		case len(record.latest.Spec.LoadBalancerSourceRanges) > 0 &&
			len(tracer.Backends(record.stranger(), listener)) > 0:
			return fmt.Sprintf("has source ranges, and port %d is open to everyone", listener.ProtocolPort)
		}
	}
	return ""
}

func (w *world) checkShutOut(state *fakecloud.State) {
	for _, record := range w.services {
		if record.wanted() {
			if way := w.intrusion(state, record); way != "" {
				w.journal.violate(shutsOut, "%s %s", record.latest.Name, way)
			}
		}
	}
}

func floatingIPOf(state *fakecloud.State, lb *fakecloud.LoadBalancer) *fakecloud.FloatingIP {
	return state.FloatingIPs.Find(func(ip *fakecloud.FloatingIP) bool { return string(ip.PortID) == lb.VIPPortID })
}

// checkNothingOpened blames the product for an opening that its write made. One that is left from
// before an edit, or that somebody else made, must be closed by the time the cloud settles.
func (w *world) checkNothingOpened(record *serviceRecord, before []string, cause string) {
	for _, opening := range record.open {
		since := record.restrictedSince
		if opening == viaFloatingIP {
			since = record.internalSince
		}
		if !slices.Contains(before, opening) && !since.IsZero() && time.Since(since) >= inFlightLimit {
			w.journal.violate(neverOpen, "%s opened %s to everyone through %s", cause, record.latest.Name, opening)
		}
	}
}

func (w *world) checkAddressIsHeld(state *fakecloud.State, record *serviceRecord, cause string) {
	if record.address != "" && !record.mayMove &&
		state.FloatingIPs.Find(func(ip *fakecloud.FloatingIP) bool { return ip.Address == record.address }) == nil {
		w.journal.violate(addressStable, "%s released %s, the address of %s", cause, record.address, record.latest.Name)
	}
}

// checkPublishedAddress sees every write to a Service.
func (w *world) checkPublishedAddress(service *v1.Service) {
	ingress := service.Status.LoadBalancer.Ingress
	for _, record := range w.services {
		if record == nil || record.latest.UID != service.UID || len(ingress) == 0 || ingress[0].IP == record.address {
			continue
		}
		if record.address != "" && !record.mayMove {
			w.journal.violate(addressStable, "%s went from %s to %s", service.Name, record.address, ingress[0].IP)
		}
		if record.address = ""; record.slot != ipv6Slot && !netip.MustParseAddr(ingress[0].IP).IsPrivate() {
			record.address = ingress[0].IP
		}
	}
}

// endAllowances runs once the cloud has settled: no earlier edit excuses anything after that.
func (w *world) endAllowances() {
	for _, record := range w.services {
		if !record.wanted() || w.unenforceable(record) {
			continue
		}
		record.mayMove, record.shortestDrain = false, record.drainTimeout()
		for _, since := range []*time.Time{&record.restrictedSince, &record.internalSince} {
			if !since.IsZero() {
				*since = since.Add(-inFlightLimit)
			}
		}
	}
}
