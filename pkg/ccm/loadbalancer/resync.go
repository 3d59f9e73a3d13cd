package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/build"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/securitygroup"
	"github.com/moorline/moorline/pkg/ownership"
)

// refreshAge is how long timestamps alone may vouch for a load balancer. Each resync has at most
// one of the older ones read in full.
const refreshAge = 30 * time.Minute

// Cause is what has changed in the cluster since the cloud last matched a Service. With none, any
// difference is drift.
type Cause int

// The causes, which can be combined.
const (
	Edited Cause = 1 << iota
	NodesChanged
	Reconfigured
)

// Drift is a Service that needs a reconcile.
type Drift struct {
	UID     types.UID
	Cause   Cause
	Trigger model.Trigger
}

// Resync compares Services with a few shared lists, and returns those that may differ from the cloud.
// It writes nothing. After a restart it goes by their state annotations, so it costs no more than usual.
// On an error, nothing is known of the Services that it does not return.
func (e *Engine) Resync(ctx context.Context, services []Service, nodes model.Nodes) ([]Drift, error) {
	settings := e.settings.Load()
	request := settings.parse(Input{Services: services, Nodes: nodes})
	var drifted []Drift
	last, causes := map[string]model.Applied{}, map[string]Cause{}
	request.Services = slices.DeleteFunc(request.Services, func(service *model.Service) bool {
		uid := service.Owner.UID
		last[uid], causes[uid] = e.changesOf(service, settings, nodes)
		changed := causes[uid]&^NodesChanged != 0
		if changed && !service.Paused {
			drifted = append(drifted, Drift{types.UID(uid), causes[uid], model.Refresh})
		}
		return changed || service.Paused
	})
	if len(request.Services) == 0 {
		return drifted, nil
	}
	seen, err := e.observer.List(ctx, request)
	if err != nil {
		return drifted, err
	}

	var balancers []*model.Balancer
	oldest, oldestAt := "", time.Now().Add(-refreshAge)
	for _, want := range build.Desired(request, seen) {
		uid, groups := want.Owner.UID, securitygroup.For(request, want.Access, seen.Groups)
		if cloudHash(want, seen, groups, want.Object.Annotations, want.Object.Status.LoadBalancer) != last[uid].Cloud {
			drifted = append(drifted, Drift{types.UID(uid), causes[uid], model.Listed})
			balancers = append(balancers, want.Found.Balancers...)
			continue
		}
		applied := last[uid]
		applied.Nodes = e.nodesHash(nodes, &want.Service)
		e.states.with(uid, func(st *state) {
			if st.applied == nil || *st.applied == last[uid] {
				st.applied = &applied
			}
			if st.refreshed.Before(oldestAt) {
				oldest, oldestAt = uid, st.refreshed
			}
		})
	}
	if oldest != "" {
		drifted = append(drifted, Drift{UID: types.UID(oldest), Trigger: model.Refresh})
	}
	// If this fails, each reconcile reads for itself.
	_ = e.observer.Prefetch(ctx, balancers)
	return drifted, nil
}

func (e *Engine) changesOf(service *model.Service, settings *settings, nodes model.Nodes) (model.Applied, Cause) {
	last, inMemory := service.Record.Applied, false
	e.states.with(service.Owner.UID, func(st *state) {
		if inMemory = st.applied != nil; inMemory {
			last = *st.applied
		}
	})
	var cause Cause
	if last.Service != "" && (last.Service != service.Hash || !inMemory && service.Edited()) {
		cause |= Edited
	}
	if last.Nodes != e.nodesHash(nodes, service) {
		cause |= NodesChanged
	}
	if last.Settings != settings.hash {
		cause |= Reconfigured
	}
	return last, cause
}

// settle notes that the cloud matches a Service, and returns what its state annotation is to say of that.
func (e *Engine) settle(s stages, i int) model.Applied {
	want, planned := s.desired[i], s.plan.Services[i]
	applied := model.Applied{
		Service: want.Hash, Nodes: e.nodesHash(s.request.Nodes, &want.Service), Settings: s.settings.hash,
	}
	if !slices.ContainsFunc(want.Found.Balancers, func(lb *model.Balancer) bool { return !lb.Verified }) {
		annotations := map[string]string{}
		maps.Copy(annotations, want.Object.Annotations)
		maps.Copy(annotations, planned.Annotations)
		status := cmp.Or(planned.Status, &want.Object.Status.LoadBalancer)
		applied.Cloud = cloudHash(want, s.seen, planned.Groups, annotations, *status)
	}
	e.states.with(want.Owner.UID, func(st *state) { st.applied, st.history = new(applied), model.History{} })
	e.observer.InSync(want.Owner.UID, planned.Status != nil)

	stored := want.Record.Applied
	switch {
	case applied.Cloud == "" && stored.Service == applied.Service && stored.Settings == applied.Settings:
		// The next resync completes it, so one patch of the Service will do.
		return stored
	case slices.ContainsFunc(planned.Notices, func(n model.Notice) bool { return n.Type == v1.EventTypeWarning }):
		// The next process must reconcile it, to give these Warnings too. A Normal notice may hold for
		// every Service, and is not worth reading them all.
		applied.Cloud = ""
	}
	// A change of Nodes that does not concern the Service is not worth a patch.
	if stored.Cloud != "" && stored.Cloud == applied.Cloud {
		applied.Nodes = stored.Nodes
	}
	return applied
}

// cloudHash stands for all that a resync can see of one Service.
func cloudHash(
	want *model.Desired, seen *model.Observed, groups securitygroup.Plan,
	annotations map[string]string, status v1.LoadBalancerStatus,
) string {
	parts := []string{annotations[annotation.LoadBalancerID], annotations[annotation.Address], membersHash(want)}
	// Only a reconcile starts the watch on its endpoints.
	if want.FollowsEndpoints {
		parts = append(parts, "endpoints")
	}
	for _, ingress := range status.Ingress {
		parts = append(parts, ingress.IP, ingress.Hostname)
	}
	var unordered []string
	for _, lb := range want.Found.Balancers {
		unordered = append(unordered, fmt.Sprint(lb.ID, lb.Status, lb.UpdatedAt.Unix()))
		for _, ip := range seen.FloatingIPs {
			if ip.PortID != "" && ip.PortID == lb.VIPPortID {
				unordered = append(unordered, ip.ID+ip.Description)
			}
		}
	}
	for _, step := range slices.Concat(groups.Open, groups.Narrow, groups.Close) {
		unordered = append(unordered, step.Summary)
	}
	slices.Sort(unordered)
	return ownership.Hash(slices.Concat(parts, unordered, []string{groups.Leak, fmt.Sprint(groups.Notices)})...)
}

// membersHash stands for the Nodes as the Service's pools should have them.
func membersHash(want *model.Desired) string {
	var text []byte
	hashed := sets.New[*model.Backend]()
	for _, listener := range want.Listeners {
		if len(listener.Backends) == 0 || hashed.Has(&listener.Backends[0]) {
			continue
		}
		hashed.Insert(&listener.Backends[0])
		const usualLength = 128
		text = slices.Grow(text, usualLength*len(listener.Backends))
		for _, b := range listener.Backends {
			text = append(append(append(b.Address.AppendTo(text), b.Node...), b.SubnetID...), b.PortID...)
			if b.Pod != nil {
				text = fmt.Append(text, b.Pod.UID, b.Port)
			}
			if text = append(text, ';'); b.Down {
				text = append(text, '!')
			}
			if b.Unusable {
				text = append(text, '?')
			}
		}
	}
	return ownership.Hash(string(text))
}

type nodeHash struct {
	version uint64
	hash    string
}

// nodesHash stands for the Nodes and the Service's endpoints, whatever the settings make of them.
func (e *Engine) nodesHash(nodes model.Nodes, service *model.Service) string {
	known := e.nodeHash.Load()
	if known == nil || nodes.Version == 0 || known.version != nodes.Version {
		var parts []string
		for _, names := range []sets.Set[string]{nodes.Excluded, nodes.NotReady, nodes.Leaving, nodes.Starting} {
			parts = append(parts, strings.Join(sets.List(names), " "))
		}
		for _, node := range nodes.All {
			parts = append(parts, node.Name, node.Spec.ProviderID, encode(node.Labels), encode(node.Status.Addresses))
		}
		known = &nodeHash{nodes.Version, ownership.Hash(parts...)}
		e.nodeHash.Store(known)
	}
	parts := append(sets.List(service.ReadyNodes), known.hash)
	if pods := service.Pods; pods != nil {
		parts = append(parts, encode(pods.All), fmt.Sprint(pods.Err != nil))
	}
	return ownership.Hash(parts...)
}
