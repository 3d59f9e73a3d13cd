package simulation

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// The steps in this file start from a settled cloud, so that nothing but the product can be the
// reason why a Service stops serving or a pool falls behind.

// refusedEdit is an edit together with the writes that the cloud then refuses.
type refusedEdit struct {
	step
	// writes is a regular expression for lbtest.WritesLike, or one of the two names below.
	writes string
	// gap says that the edit closes a port for a few writes, and restricts that it may close it for good.
	gap, restricts bool
}

const otherListeners, otherAddresses = "listeners of another protocol", "other floating IPs"

func refusedEdits() []refusedEdit {
	const members, rules = `/members |"members":`, "^POST security-group-rules"
	service := func(variant int) step { return step{action: "service", variant: variant} }
	return []refusedEdit{
		{step: step{action: "selector"}, writes: members},
		{step: step{action: "selector"}, writes: "^PUT ports/"},
		{step: service(editNodePort), writes: members},
		{step: service(editNodePort), writes: rules},
		{step: service(editProxy), writes: "^POST lbaas/pools", gap: true},
		{step: service(editProxy), writes: "^PUT lbaas/listeners/", gap: true},
		{step: service(editHTTP), writes: otherListeners, gap: true},
		{step: step{action: "tls"}, writes: otherListeners, gap: true},
		{step: service(editAddress), writes: otherAddresses, gap: true},
		{step: service(editMonitor), writes: "healthmonitors"},
		{step: step{action: "ports", variant: 3}, writes: "^POST lbaas/listeners"},
		{step: service(editRanges), writes: rules, restricts: true},
		{step: service(editRanges), writes: "^DELETE security-group-rules", restricts: true},
		{step: service(editRanges), writes: `"allowed_cidrs":\["`, restricts: true},
		{step: service(editInternal), writes: " floatingips/", restricts: true},
		{step: service(editInternal), writes: members, restricts: true},
	}
}

// playRefusedEdit makes an edit that the cloud refuses for minutes, often with a crash in its middle.
func (w *world) playRefusedEdit(target, variant int) {
	edit := refusedEdits()[variant%len(refusedEdits())]
	w.take(step{action: "service", target: reservingSlot})
	w.take(step{action: "selector", target: reservingSlot})
	w.settle()
	var record *serviceRecord
	var served []v1.ServicePort
	var endRefusal func()
	w.locked(func() {
		if record = w.services[reservingSlot]; !record.wanted() || w.journal.failed() {
			record = nil
			return
		}
		var match fakecloud.Match
		w.cloud.Edit(func(state *fakecloud.State) { match = w.refusedWrites(state, record, edit.writes) })
		w.journal.note("the cloud refuses %s", edit.writes)
		w.faulty = true
		endRefusal = w.cloud.Inject(fakecloud.Fault{Match: match, Status: http.StatusForbidden})
		if crashAfter := target + variant/16*4; crashAfter > 0 {
			w.crashAfterWrite(0, crashAfter-1)
		}
		// On OVN the Nodes that a Local Service moves to may have no pod.
		losesPods := edit.action == "selector" && w.provider == "ovn" && record.isLocal()
		if !edit.restricts && !w.unenforceable(record) && !losesPods {
			served = record.latest.Spec.Ports
		}
		if record.needsRetry = edit.gap; !edit.gap {
			record.mustServe = served
		}
	})
	if record == nil {
		return
	}
	defer endRefusal()
	edit.pause = 3 * time.Minute
	w.take(edit.step)
	// A later try of the edit may be in its gap, so one of several looks is enough.
	var silent string
	for range 6 {
		w.locked(func() {
			w.cloud.Edit(func(state *fakecloud.State) { silent = w.silentPort(state, record, served) })
		})
		if silent == "" {
			break
		}
		time.Sleep(7 * time.Second)
	}
	w.locked(func() {
		if record.mustServe = nil; silent != "" {
			w.journal.violate(keepsServing, "%s", silent)
		}
		w.cloud.Edit(w.checkShutOut)
	})
}

func (w *world) refusedWrites(state *fakecloud.State, record *serviceRecord, writes string) fakecloud.Match {
	switch writes {
	case otherListeners:
		present := fmt.Sprintf(`"protocol":%q`, w.expect(record, record.latest.Spec.Ports[0], w.provider).listener)
		return fakecloud.Match{Method: http.MethodPost, Path: "^lbaas/listeners", When: func(r fakecloud.Request) bool {
			return !strings.Contains(r.Body, present) && !strings.Contains(r.Body, `"protocol":"UDP"`)
		}}
	case otherAddresses:
		present := "none"
		if ip := state.FloatingIPs.Find(
			func(ip *fakecloud.FloatingIP) bool { return ip.Address == record.address }); ip != nil {
			present = ip.ID
		}
		return fakecloud.Match{Writes: true, Path: "^floatingips", When: func(r fakecloud.Request) bool {
			return !strings.Contains(r.Path, present)
		}}
	default:
		return lbtest.WritesLike(writes)
	}
}

// silentPort describes one of the ports that the Service still has and no permitted client gets through.
func (w *world) silentPort(state *fakecloud.State, record *serviceRecord, ports []v1.ServicePort) string {
	if len(ports) == 0 {
		return ""
	}
	service, tracer, address := record.latest, lbtest.NewTracer(state), w.publishedAddress(record)
	for _, port := range ports {
		kept := slices.ContainsFunc(service.Spec.Ports, func(p v1.ServicePort) bool { return p.Port == port.Port })
		if kept && len(tracer.Trace(record.client(), address, port)) == 0 {
			return fmt.Sprintf("%s served port %d, and no longer does at %q", service.Name, port.Port, address)
		}
	}
	return ""
}

func (w *world) publishedAddress(record *serviceRecord) string {
	if ingress := w.api.service(record.latest.Name).Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return ingress[0].IP
	}
	return ""
}

// playChurn drains one Node after another, faster than Octavia can take one write for each pool.
func (w *world) playChurn(_, variant int) {
	const (
		interval = 20 * time.Second
		// lagLimit is one batch of Node changes and two turns over all pools.
		lagLimit = 30*time.Second + 2*maxPorts*(slowWrite+2*time.Second)
	)
	w.take(step{action: "nodes", variant: len(w.nodes) - 1})
	w.take(step{action: "ports", target: reservingSlot, variant: maxPorts - 1 - variant%3})
	w.settle()
	w.take(step{action: "slow"})
	drainedAt := map[string]time.Time{}
	for _, node := range w.nodes[1:] {
		w.locked(func() {
			w.setDrained(node, true)
			drainedAt[node.server.Address()] = time.Now()
		})
		time.Sleep(interval)
		w.locked(func() {
			w.cloud.Edit(func(state *fakecloud.State) {
				w.checkPoolsKeepUp(state, func(member *fakecloud.Member) bool {
					at, drained := drainedAt[member.Address]
					return drained && time.Since(at) > lagLimit
				})
			})
		})
	}
}

func (w *world) checkPoolsKeepUp(state *fakecloud.State, overdue func(*fakecloud.Member) bool) {
	record, tracer := w.services[reservingSlot], lbtest.NewTracer(state)
	// With no Node left to move to, the members stay.
	if !record.wanted() || !slices.Contains(w.eligibleNodes(record), w.nodes[0]) {
		return
	}
	for _, listener := range record.listeners(state) {
		members := tracer.Backends(record.client(), listener)
		if at := slices.IndexFunc(members, overdue); at >= 0 {
			w.journal.violate(keepsUp, "port %d of %s still sends to %s", listener.ProtocolPort, record.latest.Name,
				members[at].Address)
		}
	}
}
