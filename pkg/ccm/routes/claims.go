package routes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

const tagExtension = "standard-attr-tag"

// A claim says that the route and the address pair for one pod range, at one port, are this cluster's.
// It is a tag on the port, written before either of them and removed after both. So it outlives the
// Node, a crash and a lost reply. Where the cloud refuses tags, it is kept in memory alone.
type claim struct {
	port        neutron.Port
	destination netip.Prefix
}

// tagPrefix and tag are a stored format.
func (o *observed) tagPrefix() string { return ownership.Tag("route", ownership.Hash(o.clusterID)+":") }

func (o *observed) tag(destination netip.Prefix) string {
	// The tag goes into a URL's path. Neutron would take a slash for a separator.
	return ownership.Short(o.tagPrefix() + strings.ReplaceAll(destination.String(), "/", "_"))
}

// claims mirrors the tags, so that finding those that are no longer needed takes no request.
type claims struct {
	byPort map[string]*portClaims
	// loaded is set once the tags that earlier processes wrote have been read.
	loaded      bool
	loadRetryAt time.Time
}

type portClaims struct {
	addresses []netip.Addr
	tags      sets.Set[string]
}

func (c *claims) add(port neutron.Port, tag string) {
	if c.byPort[port.ID] == nil {
		c.byPort[port.ID] = &portClaims{tags: sets.New[string]()}
	}
	c.byPort[port.ID].addresses = port.Addresses()
	c.byPort[port.ID].tags.Insert(tag)
}

func (c *claims) remove(portID string, tags []string) {
	if c.byPort[portID].tags.Delete(tags...).Len() == 0 {
		delete(c.byPort, portID)
	}
}

func (c *claims) has(port neutron.Port, tag string) bool {
	return slices.Contains(port.Tags, tag) || c.byPort[port.ID] != nil && c.byPort[port.ID].tags.Has(tag)
}

// loadClaims reads the tags on all of the project's ports, once. No route waits for that to succeed.
func (r *Routes) loadClaims(ctx context.Context, o *observed) {
	if r.claims.loaded || !o.has(tagExtension) || time.Now().Before(r.claims.loadRetryAt) {
		return
	}
	ports, err := r.neutron.ListPortsTagged(ctx, o.tagPrefix())
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot look for the address pairs of earlier routes")
		r.claims.loadRetryAt = time.Now().Add(routerAge)
		return
	}
	for _, port := range ports {
		for _, tag := range port.Tags {
			if strings.HasPrefix(tag, o.tagPrefix()) {
				r.claims.add(port, tag)
			}
		}
	}
	r.claims.loaded = true
}

// claim records the claims, and writes the missing tags to at most limit ports. A tag that fails
// stops no route: each listing claims again.
func (r *Routes) claim(ctx context.Context, o *observed, wanted []claim, limit int) {
	missing := map[string][]string{}
	for _, c := range wanted {
		tag := o.tag(c.destination)
		r.claims.add(c.port, tag)
		if o.has(tagExtension) && !slices.Contains(c.port.Tags, tag) && r.refusals.tags.err(c.port.ID) == nil &&
			(len(missing) < limit || missing[c.port.ID] != nil) {
			missing[c.port.ID] = append(missing[c.port.ID], tag)
		}
	}
	ids := slices.Sorted(maps.Keys(missing))
	failures := forEachPort(ids, func(id string) (err error) {
		for _, tag := range missing[id] {
			if err = r.neutron.AddTag(ctx, neutron.Ports(), id, tag); err != nil {
				break
			}
		}
		r.refusals.tags.record(id, err)
		return err
	})
	// A tag changes the revision number, which guards the write of the address pairs.
	_, err := r.rereadPorts(ctx, ids)
	if err = errors.Join(err, summarise(failures)); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err,
			"Cannot tag ports. A Node that is deleted during a restart may leave its route")
	}
}

// release takes the address pair and then the tag off each port that no longer needs them: no route
// for that range leads there, and no Node wants one to.
func (r *Routes) release(ctx context.Context, o *observed) {
	unused := r.unusedClaims(o)
	ids := slices.Sorted(maps.Keys(unused))
	ports, err := r.rereadPorts(ctx, ids)
	if err == nil {
		failures := forEachPort(ids, func(id string) error {
			port, exists := ports[id]
			if !exists {
				// A list can lag, and only a read by ID shows that the port is gone.
				var err error
				if port, err = r.neutron.GetPort(ctx, id); err != nil {
					return openstack.IgnoreNotFound(err)
				}
			}
			err := r.releasePort(ctx, o, port, unused[id])
			r.refusals.releases.record(id, err)
			return err
		})
		for _, id := range ids {
			if failures[id] == nil {
				r.claims.remove(id, unused[id])
			}
		}
		err = summarise(failures)
	}
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot remove the address pairs of old routes yet")
	}
}

// unusedClaims returns tags by port ID.
func (r *Routes) unusedClaims(o *observed) map[string][]string {
	hops := map[string][]netip.Addr{}
	for _, route := range o.router.Routes {
		tag := o.tag(route.Destination)
		hops[tag] = append(hops[tag], route.NextHop)
	}
	for podRange, nodes := range o.byRange {
		for _, node := range nodes {
			if hop, found := r.nextHop(o, node, podRange); found {
				hops[o.tag(podRange)] = append(hops[o.tag(podRange)], hop)
			}
		}
	}
	unused := map[string][]string{}
	for id, port := range r.claims.byPort {
		for tag := range port.tags {
			needed := slices.ContainsFunc(hops[tag], func(hop netip.Addr) bool {
				return slices.Contains(port.addresses, hop)
			})
			if !needed && r.refusals.releases.err(id) == nil {
				unused[id] = append(unused[id], tag)
			}
		}
	}
	return unused
}

func (r *Routes) releasePort(ctx context.Context, o *observed, port neutron.Port, tags []string) error {
	port, err := r.editPairs(ctx, port, func(port neutron.Port) []neutron.AddressPair {
		return slices.DeleteFunc(append([]neutron.AddressPair{}, port.AddressPairs...),
			func(pair neutron.AddressPair) bool {
				podRange, isOurs := rangeOf(port, pair)
				return isOurs && slices.Contains(tags, o.tag(podRange))
			})
	})
	if err != nil {
		return openstack.IgnoreNotFound(err)
	}
	for _, tag := range tags {
		if !slices.Contains(port.Tags, tag) {
			continue
		}
		if err := r.neutron.RemoveTag(ctx, neutron.Ports(), port.ID, tag); openstack.IgnoreNotFound(err) != nil {
			return err
		}
		port.Tags = slices.DeleteFunc(slices.Clone(port.Tags), func(other string) bool { return other == tag })
		r.servers.Remember(port)
	}
	return nil
}

// rereadPorts returns ports by ID, and updates the shared cache.
func (r *Routes) rereadPorts(ctx context.Context, ids []string) (map[string]neutron.Port, error) {
	ports, err := r.neutron.ListPorts(ctx, neutron.PortFilter{Filter: neutron.Filter{IDs: append([]string{}, ids...)}})
	byID := make(map[string]neutron.Port, len(ports))
	for _, port := range ports {
		byID[port.ID] = port
		r.servers.Remember(port)
	}
	return byID, err
}

// summarise makes one log line of failures that are most likely alike.
func summarise(failures map[string]error) error {
	if len(failures) == 0 {
		return nil
	}
	id := slices.Min(slices.Collect(maps.Keys(failures)))
	return fmt.Errorf("port %s (ports that failed: %d): %w", id, len(failures), failures[id])
}
