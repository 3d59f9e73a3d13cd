package build

import (
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// members says which of the backends are to get new connections.
func (b builder) members(chosen []model.Backend, readyOnly bool) []model.Backend {
	if !readyOnly {
		return b.preferSteady(ignoreMassOutage(chosen))
	}
	ready := slices.DeleteFunc(slices.Clone(chosen), func(backend model.Backend) bool {
		return !b.ReadyNodes.Has(backend.Node)
	})
	if len(ready) > 0 {
		return b.preferSteady(ignoreMassOutage(ready))
	}
	// A control plane outage makes every Pod look unready, so the present members stay.
	return b.keepPresent(chosen)
}

// keepPresent lets those that are members go on taking connections, and adds no other. They may join the
// Service's other pools, or one that takes over from theirs would be empty.
func (b builder) keepPresent(backends []model.Backend) []model.Backend {
	present := memberAddresses(b.Uses()...)
	backends = slices.Clone(backends)
	for i, backend := range backends {
		backends[i].Down, backends[i].Unusable = false, backend.Unusable || !present.Has(backend.Address)
	}
	return backends
}

// ignoreMassOutage trusts no NotReady condition when most Nodes have it. The control plane is then
// the likelier fault, and the few Nodes left could not take all the traffic. The thresholds are those
// at which Kubernetes stops evicting Pods at its normal rate.
func ignoreMassOutage(backends []model.Backend) []model.Backend {
	const fewest, percent = 3, 55
	down := 0
	for _, backend := range backends {
		if backend.Down {
			down++
		}
	}
	if down == 0 || down < len(backends) && (down < fewest || down*100 < percent*len(backends)) {
		return backends
	}
	backends = slices.Clone(backends)
	for i, backend := range backends {
		// The present members stay. No Node that is NotReady is added while another is Ready.
		backends[i].Down, backends[i].Unusable = false, backend.Unusable || backend.Down && down < len(backends)
	}
	return backends
}

// preferSteady spares the Nodes that are leaving or starting, as long as another can take the traffic.
// A starting Node refuses connections until its kube-proxy has written its rules. A proxy then tries
// the next member, and a Node that runs a ready pod has had time enough.
func (b builder) preferSteady(backends []model.Backend) []model.Backend {
	leaving, starting := b.request.Nodes.Leaving, b.request.Nodes.Starting
	if b.Features.Proxies || b.isLocal() {
		starting = nil
	}
	needsPod := b.isLocal() && b.ReadyNodes != nil && len(leaving) > 0
	b.FollowsEndpoints = b.FollowsEndpoints || needsPod
	steady := func(backend model.Backend) bool {
		return !backend.Down && !backend.Unusable && !leaving.Has(backend.Node) && !starting.Has(backend.Node) &&
			(!needsPod || b.ReadyNodes.Has(backend.Node))
	}
	if len(leaving)+len(starting) == 0 || !slices.ContainsFunc(backends, steady) {
		return backends
	}
	backends = slices.Clone(backends)
	for i, backend := range backends {
		backends[i].Down = backend.Down || leaving.Has(backend.Node)
		backends[i].Unusable = backend.Unusable || starting.Has(backend.Node)
	}
	return backends
}
