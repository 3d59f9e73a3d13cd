package simulation

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// inFlightLimit is how long a reconcile that read a Service before an edit may still be writing.
const inFlightLimit = 4 * time.Minute

// stranger is in no Service's source ranges, and client is in all of them.
func stranger() netip.Addr { return netip.MustParseAddr("203.0.113.9") }
func client() netip.Addr   { return netip.MustParseAddr("198.51.100.7") }

// observe runs the checks that hold at every moment. The cause is the product's write that has just
// taken effect, or empty if any change since the last look was somebody else's.
func (w *world) observe(cause string) {
	w.cloud.Edit(func(state *fakecloud.State) {
		w.checkSharedObjects(state)
		for _, lb := range state.LoadBalancers.All() {
			w.served[lb.ID] = w.served[lb.ID] || lb.ProvisioningStatus == "ACTIVE"
		}
		for _, record := range w.services {
			if record == nil {
				continue
			}
			before := record.open
			record.open = w.openings(state, record)
			if cause != "" {
				w.checkNothingOpened(record, before, cause)
				w.checkAddressIsHeld(state, record, cause)
			}
		}
	})
}

const viaFloatingIP = "a floating IP"

// openings lists how a stranger can reach the Service. An amphora filters by its listeners. OVN
// keeps the client's address, so there the members' security groups are the only filter.
func (w *world) openings(state *fakecloud.State, record *serviceRecord) (open []string) {
	for _, lb := range record.balancers(state) {
		if floatingIPOf(state, lb) != nil {
			open = append(open, viaFloatingIP)
		}
	}
	for _, listener := range record.listeners(state) {
		// Where nothing can enforce the ranges, a port that was open stays so, and its members go on
		// following the Nodes: a pool can be empty for a while with nobody meaning to close it.
		staysOpen := w.unenforceable(record) && listener.DefaultPoolID != ""
		if staysOpen || w.provider == "amphora" && listener.Admits(stranger()) ||
			w.provider == "ovn" && len(w.admitting(state, listener, stranger())) > 0 {
			open = append(open, fmt.Sprintf("%s port %d", listener.Transport(), listener.ProtocolPort))
		}
	}
	return open
}

// admitting gives the members of a listener's pool whose security groups let the source in.
func (w *world) admitting(
	state *fakecloud.State, listener *fakecloud.Listener, source netip.Addr,
) (members []*fakecloud.Member) {
	pool := state.Pools.Get(string(listener.DefaultPoolID))
	if pool == nil {
		return nil
	}
	for _, member := range pool.Members {
		for _, node := range w.liveNodes() {
			port := state.Ports.Get(node.server.PortIDs[0])
			if node.server.Address() == member.Address &&
				state.Admits(port, listener.Transport(), member.ProtocolPort, source) {
				members = append(members, member)
			}
		}
	}
	return members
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
		if record.address = ""; !netip.MustParseAddr(ingress[0].IP).IsPrivate() {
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
		record.mayMove = false
		for _, since := range []*time.Time{&record.restrictedSince, &record.internalSince} {
			if !since.IsZero() {
				*since = since.Add(-inFlightLimit)
			}
		}
	}
}
