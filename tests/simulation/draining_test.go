package simulation

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const (
	drainKey        = "moorline.io/drain-timeout"
	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	defaultDrain    = 30 * time.Second
	// writeDelay is how long after its plan a write may take effect, in a cloud without faults.
	writeDelay = 2 * time.Second
)

// connection stands for those that a member of an amphora has open.
type connection struct {
	poolID, address string
	port            int
}

// connections holds the time since which each member has had weight 0, or zero if it has another.
type connections map[connection]time.Time

func (r *serviceRecord) drainTimeout() time.Duration {
	if timeout, err := time.ParseDuration(r.latest.Annotations[drainKey]); err == nil {
		return timeout
	}
	return defaultDrain
}

func (w *world) setDrainTimeout(slot, variant int) {
	w.changeService(slot, func(s *v1.Service, _ *serviceRecord) string {
		return annotate(s, drainKey, []string{"0s", "10s", "1m"}[variant%3])
	})
}

// toggleTaint is what the autoscaler does before it evicts a Node's pods, and undoes if it fails to.
func (w *world) toggleTaint(_, variant int) {
	w.editNode(w.liveNodes()[variant%len(w.liveNodes())], func(node *v1.Node) {
		if isLeaving(node) {
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isAutoscalers)
		} else {
			taint := v1.Taint{Key: autoscalerTaint, Effect: v1.TaintEffectNoSchedule}
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
		w.journal.note("%s has the autoscaler's taint: %t", node.Name, isLeaving(node))
	})
}

func isAutoscalers(taint v1.Taint) bool { return taint.Key == autoscalerTaint }

func isLeaving(node *v1.Node) bool { return slices.ContainsFunc(node.Spec.Taints, isAutoscalers) }

// portsByAddress holds the ports of the servers that are not being deleted.
func portsByAddress(state *fakecloud.State) map[string]*fakecloud.Port {
	ports := map[string]*fakecloud.Port{}
	for _, server := range state.Servers.Where(func(s *fakecloud.Server) bool { return s.TaskState == "" }) {
		for _, id := range server.PortIDs {
			if port := state.Ports.Get(id); port != nil {
				for _, ip := range port.FixedIPs {
					ports[ip.IPAddress] = port
				}
			}
		}
	}
	return ports
}

// checkDrains blames a write that cuts a member's connections, by removing it or by closing its
// security groups, before it has had weight 0 for its time.
func (w *world) checkDrains(
	state *fakecloud.State, ports map[string]*fakecloud.Port, record *serviceRecord, cause string,
) {
	before := record.connections
	if record.connections = nil; !record.wanted() {
		return
	}
	record.connections = connections{}
	for _, listener := range record.listeners(state) {
		pool := state.Pools.Get(string(listener.DefaultPoolID))
		at := slices.IndexFunc(record.latest.Spec.Ports, func(p v1.ServicePort) bool {
			return int(p.Port) == listener.ProtocolPort && string(p.Protocol) == listener.Transport()
		})
		if pool == nil || at < 0 || pool.ProvisioningStatus == "PENDING_DELETE" ||
			state.LoadBalancers.Get(listener.LoadBalancers[0].ID).Provider == "ovn" {
			continue
		}
		nodePort := int(record.latest.Spec.Ports[at].NodePort)
		for _, member := range pool.Members {
			if c := (connection{pool.ID, member.Address, nodePort}); member.ProtocolPort == nodePort &&
				w.holdsConnections(state, ports[member.Address], listener, member) {
				record.connections[c] = before.idleSince(c, member)
			}
		}
		for c, since := range before {
			_, open := record.connections[c]
			failed := slices.ContainsFunc(pool.Members, func(m *fakecloud.Member) bool {
				return m.Address == c.address && m.ProvisioningStatus == "ERROR"
			})
			if cause != "" && c.poolID == pool.ID && c.port == nodePort && !open && !failed && ports[c.address] != nil {
				w.checkHadItsTime(record, c, since, cause)
			}
		}
	}
}

func (w *world) holdsConnections(
	state *fakecloud.State, port *fakecloud.Port, listener *fakecloud.Listener, member *fakecloud.Member,
) bool {
	if port == nil || member.ProvisioningStatus == "PENDING_DELETE" || member.ProvisioningStatus == "ERROR" {
		return false
	}
	at := slices.IndexFunc(port.FixedIPs, func(ip fakecloud.FixedIP) bool { return ip.IPAddress == member.Address })
	amphora := netip.MustParseAddr(state.Subnets.Get(port.FixedIPs[at].SubnetID).GatewayIP)
	// The product may close one way in before it has seen that somebody closed the other.
	return w.networkEdited || state.Admits(port, listener.Transport(), member.ProtocolPort, amphora)
}

func (all connections) idleSince(c connection, member *fakecloud.Member) time.Time {
	switch since, known := all[c]; {
	case member.Weight > 0:
		return time.Time{}
	case !known:
		// It has had no way to get a connection.
		return time.Now().Add(-time.Hour)
	case since.IsZero():
		return time.Now()
	default:
		return since
	}
}

func (w *world) checkHadItsTime(record *serviceRecord, c connection, idleSince time.Time, cause string) {
	switch {
	case record.shortestDrain == 0:
	case idleSince.IsZero():
		w.journal.violate(drainsFirst, "%s cut off %s of %s, which still took connections",
			cause, c.address, record.latest.Name)
	// The time counts from the plan, and a fault can hold back the write that follows.
	case !w.faulty && time.Since(idleSince) < record.shortestDrain-writeDelay:
		w.journal.violate(drainsFirst, "%s cut off %s of %s after %s of %s",
			cause, c.address, record.latest.Name, time.Since(idleSince), record.shortestDrain)
	}
}

// playLongDrain takes a Node out, by its label or by the autoscaler's taint, and crashes the controller
// near the end of the time. The member has a weight of the operator's, which it gets back if it returns.
func (w *world) playLongDrain(_, variant int) {
	const timeout, operatorsWeight = 2 * time.Minute, 7
	w.locked(func() {
		w.changeService(reservingSlot, func(s *v1.Service, _ *serviceRecord) string {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, drainKey, timeout.String())
			return "a long drain"
		})
	})
	w.settle()
	record, node := w.services[reservingSlot], w.nodes[1]
	if !w.setWeight(record, node, operatorsWeight) {
		return
	}
	tainted, returns := variant&1 != 0, variant&2 != 0
	leave := step{action: "drain"}
	if tainted {
		leave = step{action: "taint", variant: 1}
	}
	// Each pool needs a write to begin the drain, and another to end it.
	lag := 20*time.Second + time.Duration(len(record.latest.Spec.Ports))*2*(slowWrite+2*time.Second)
	w.take(step{action: "crash", variant: variant / 4 % 7})
	w.take(leave)
	time.Sleep(timeout / 2)
	if returns {
		w.take(leave)
	}
	time.Sleep(timeout/2 - 10*time.Second)
	w.take(step{action: "crash", variant: 7})
	var want []int
	switch {
	case returns:
		want = []int{operatorsWeight}
	case tainted:
		want = []int{0}
	}
	time.Sleep(lag + 20*time.Second)
	if got := w.weights(record, node); !slices.Equal(got, want) {
		w.journal.violate(drainsFirst, "%s has the weights %v in %s, not %v", node.name, got, record.latest.Name, want)
	}
}

// setWeight gives the Node a weight in the first pool. It is false unless that and the first Node both serve.
func (w *world) setWeight(record *serviceRecord, node *nodeRecord, weight int) (done bool) {
	var path string
	w.locked(func() {
		if w.journal.failed() || !record.wanted() {
			return
		}
		serving, _ := w.servingAmong(record, w.eligibleNodes(record))
		if !slices.Contains(serving, node) || !slices.Contains(serving, w.nodes[0]) ||
			slices.ContainsFunc(w.nodes[:2], func(n *nodeRecord) bool {
				return !isReady(w.api.node(n.name)) || isLeaving(w.api.node(n.name))
			}) {
			return
		}
		w.cloud.Edit(func(state *fakecloud.State) {
			if pool, member := firstMember(state, record, node); member != nil && record.provider(state) != "ovn" {
				path = "lbaas/pools/" + pool.ID + "/members/" + member.ID
			}
		})
		if done = path != ""; done {
			w.tamper([]edit{
				{fakecloud.LoadBalancing, http.MethodPut, path, fmt.Sprintf(`{"member":{"weight":%d}}`, weight)},
			}, 0)
		}
	})
	time.Sleep(2 * slowWrite)
	return done
}

func firstMember(state *fakecloud.State, record *serviceRecord, node *nodeRecord) (*fakecloud.Pool, *fakecloud.Member) {
	if listeners := record.listeners(state); len(listeners) > 0 {
		pool := state.Pools.Get(string(listeners[0].DefaultPoolID))
		for _, member := range pool.Members {
			if member.Address == record.addressOf(node) {
				return pool, member
			}
		}
	}
	return nil, nil
}

// weights is empty if the Node is not in the first pool.
func (w *world) weights(record *serviceRecord, node *nodeRecord) (weights []int) {
	w.cloud.Edit(func(state *fakecloud.State) {
		if _, member := firstMember(state, record, node); member != nil {
			weights = []int{member.Weight}
		}
	})
	return weights
}
