package securitygroup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/moorline/moorline/pkg/batch"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	portsPerRead     = 100
	parallelWrites   = 8
	maxWriteAttempts = 5
)

// writePorts gives each port one write for all the changes that concern it.
func (f *Firewall) writePorts(ctx context.Context, _ struct{}, changes []membership) []error {
	concerning := map[string][]int{}
	for i, change := range changes {
		for _, id := range change.portIDs {
			concerning[id] = append(concerning[id], i)
		}
	}
	var mu sync.Mutex
	failures := make([]error, len(changes))
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(concerning)), portsPerRead) {
		ports, err := f.neutron.ListPorts(ctx, neutron.PortFilter{Filter: neutron.Filter{IDs: ids}})
		if err != nil {
			return batch.Fail(len(changes), err)
		}
		var writes errgroup.Group
		writes.SetLimit(parallelWrites)
		for _, port := range ports {
			writes.Go(func() error {
				failed := f.writeAll(ctx, port, changes, concerning[port.ID])
				mu.Lock()
				defer mu.Unlock()
				for i, err := range failed {
					failures[i] = cmp.Or(failures[i], err)
				}
				return nil
			})
		}
		_ = writes.Wait()
	}
	return failures
}

// writeAll applies the chosen changes to a port and returns the errors by change. If a group
// was deleted under us, each change is tried alone, so that it spoils no other.
func (f *Firewall) writeAll(ctx context.Context, port neutron.Port, changes []membership, chosen []int) map[int]error {
	together := make([]membership, len(chosen))
	for n, i := range chosen {
		together[n] = changes[i]
	}
	err := f.writePort(ctx, port, together)
	failed := map[int]error{}
	for _, i := range chosen {
		failed[i] = err
		if openstack.IsNotFound(err) && len(chosen) > 1 {
			failed[i] = f.rewritePort(ctx, port.ID, changes[i:i+1])
		}
	}
	return failed
}

func (f *Firewall) rewritePort(ctx context.Context, id string, changes []membership) error {
	port, err := f.neutron.GetPort(ctx, id)
	if err != nil {
		return openstack.IgnoreNotFound(err)
	}
	return f.writePort(ctx, port, changes)
}

// writePort starts over from a new read whenever someone else wrote first.
func (f *Firewall) writePort(ctx context.Context, port neutron.Port, changes []membership) error {
	for attempt := 1; ; attempt++ {
		groups := changedGroups(port, changes)
		if slices.Equal(groups, port.SecurityGroups) {
			return nil
		}
		_, err := f.neutron.UpdatePort(ctx, port.ID, port.Revision, neutron.PortChange{SecurityGroups: groups})
		if err == nil || openstack.TypeOf(err) == "PortNotFound" {
			return nil
		}
		if openstack.KindOf(err) != openstack.Stale || attempt == maxWriteAttempts {
			return fmt.Errorf("port %s: %w", port.ID, err)
		}
		if port, err = f.neutron.GetPort(ctx, port.ID); err != nil {
			return openstack.IgnoreNotFound(err)
		}
	}
}

func changedGroups(port neutron.Port, changes []membership) []string {
	groups := append([]string{}, port.SecurityGroups...)
	for _, change := range changes {
		at := slices.Index(groups, change.group.ID)
		if change.member && at < 0 && port.Secured() {
			groups = append(groups, change.group.ID)
		} else if !change.member && at >= 0 {
			groups = slices.Delete(groups, at, at+1)
		}
	}
	return groups
}
