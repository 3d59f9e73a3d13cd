package routes

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	pairExtension = "allowed-address-pairs"

	concurrentPortWrites = 8
)

// forEachPort calls write for several ports at once, and returns the failures by port ID.
func forEachPort(ids []string, write func(id string) error) map[string]error {
	var group errgroup.Group
	var mu sync.Mutex
	failures := map[string]error{}
	group.SetLimit(concurrentPortWrites)
	for _, id := range ids {
		group.Go(func() error {
			if err := write(id); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures[id] = err
			}
			return nil
		})
	}
	_ = group.Wait() // One port's failure stops no other.
	return failures
}

// addPairs lets the next hop of each job send from its range, with one write for each port.
func (r *Routes) addPairs(ctx context.Context, o *observed, jobs []*job) {
	if len(jobs) == 0 || !o.has(pairExtension) {
		return
	}
	if err := r.reloadPorts(ctx, o, jobs, portAge); err != nil {
		fail(jobs, err)
		return
	}
	ports, jobsOf := map[string]neutron.Port{}, map[string][]*job{}
	for _, j := range jobs {
		for _, port := range o.portsHolding(j.node, j.route.NextHop) {
			ports[port.ID], jobsOf[port.ID] = port, append(jobsOf[port.ID], j)
		}
	}
	failures := forEachPort(slices.Sorted(maps.Keys(ports)), func(id string) error {
		return r.addPairsTo(ctx, ports[id], jobsOf[id])
	})
	for id, err := range failures {
		fail(jobsOf[id], fmt.Errorf("adding an address pair to port %s: %w", id, err))
	}
}

func (r *Routes) addPairsTo(ctx context.Context, port neutron.Port, jobs []*job) error {
	withPairs := func(port neutron.Port) []neutron.AddressPair {
		port.AddressPairs = slices.Clone(port.AddressPairs)
		for _, j := range jobs {
			if lacksPair(port, j.route) {
				port.AddressPairs = append(port.AddressPairs,
					neutron.AddressPair{Address: j.route.Destination.String()})
			}
		}
		return port.AddressPairs
	}
	count := len(withPairs(port))
	if count == len(port.AddressPairs) {
		return nil
	}
	if err := r.refusals.ofPairs(port.ID, count); err != nil {
		return err
	}
	port, err := r.editPairs(ctx, port, withPairs)
	if openstack.KindOf(err) == openstack.Quota {
		err = fmt.Errorf("%w: %w", errPortFull, err)
		r.refusals.pairLimit.record(len(withPairs(port)), err)
		return err
	}
	r.refusals.pairs.record(port.ID, err)
	return err
}

// editPairs gives the port the pairs that want returns, which only adds or only removes. It returns
// the port as last seen.
func (r *Routes) editPairs(
	ctx context.Context, port neutron.Port, want func(neutron.Port) []neutron.AddressPair,
) (neutron.Port, error) {
	for attempt := 1; ; attempt++ {
		pairs := want(port)
		if len(pairs) == len(port.AddressPairs) {
			return port, nil
		}
		latest, err := r.neutron.UpdatePort(ctx, port.ID, port.Revision, neutron.PortChange{AddressPairs: pairs})
		stale := openstack.KindOf(err) == openstack.Stale
		if stale && attempt < maxAttempts {
			latest, err = r.neutron.GetPort(ctx, port.ID)
		}
		if err != nil {
			return port, err
		}
		r.servers.Remember(latest)
		if port = latest; !stale {
			return port, nil
		}
	}
}

// lacksPair reports whether the port is the route's next hop and would drop its replies.
func lacksPair(port neutron.Port, route neutron.Route) bool {
	return port.Holds(route.NextHop) && port.Secured() && !hasPair(port, route.Destination)
}

func hasPair(port neutron.Port, destination netip.Prefix) bool {
	return slices.ContainsFunc(port.AddressPairs, func(pair neutron.AddressPair) bool {
		podRange, isOurs := rangeOf(port, pair)
		return isOurs && podRange == destination
	})
}

// rangeOf reads a pair of the form that we write: a range with the port's own MAC, which Neutron
// fills in where we send none.
func rangeOf(port neutron.Port, pair neutron.AddressPair) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(pair.Address)
	return prefix, err == nil && (pair.MAC == "" || pair.MAC == port.MAC)
}
