package observe

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"
	"unique"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	// reuseAge bounds how long lists outlive our own writes, each of which hides any by others.
	reuseAge = time.Minute
	// manyBalancers is where three lists of the whole project cost less than lists for each.
	manyBalancers = 4
)

// errInconsistent means that two reads disagree, because of a write between them or a lagging list.
var errInconsistent = errors.New("inconsistent read")

// children is the cache of one load balancer's children. A stored value is never changed.
//
// Every write moves the updated_at of its load balancer, and that of its pool if it has one. So what
// was read "as of" some updated_at is current until its parent's is later than that.
type children struct {
	listeners []octavia.Listener
	// pools lack their lists of members, whose lengths are in sizes.
	pools []octavia.Pool
	sizes map[string]int
	// version is the load balancer's updated_at when the lists were read.
	version, asOf, readAt      time.Time
	staleListeners, stalePools bool

	// members are keyed by pool ID, monitors by their own.
	members  map[string]dated[[]packedMember]
	monitors map[string]dated[octavia.Monitor]

	// write is our last, if there was one since the lists were read.
	write   ownWrite
	removal removal
}

type dated[T any] struct {
	value T
	asOf  time.Time
}

type ownWrite struct {
	at     time.Time
	status octavia.Status
	last   bool
}

// packedMember shares what a Node's members have in common, since a large cluster has a million of them.
type packedMember struct {
	common            unique.Handle[octavia.Member]
	port, monitorPort int32
}

// pack drops the IDs unless members are written one by one.
func pack(members []octavia.Member, withIDs bool) []packedMember {
	packed := make([]packedMember, len(members))
	for i, member := range members {
		//nolint:gosec // Ports fit.
		packed[i].port, packed[i].monitorPort = int32(member.Port), int32(member.MonitorPort)
		if member.Port, member.MonitorPort = 0, 0; !withIDs {
			member.ID = ""
		}
		packed[i].common = unique.Make(member)
	}
	return packed
}

func unpack(packed []packedMember) []octavia.Member {
	members := make([]octavia.Member, len(packed))
	for i, member := range packed {
		members[i] = member.common.Value()
		members[i].Port, members[i].MonitorPort = int(member.port), int(member.monitorPort)
	}
	return members
}

func (o *Observer) childrenOf(id string) *children {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.children[id]
}

func (o *Observer) setChildren(id string, c *children) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.children[id] = c; c == nil {
		delete(o.children, id)
	}
}

// copyOf returns a value that may be changed. c may be nil.
func copyOf(c *children) *children {
	next := &children{members: map[string]dated[[]packedMember]{}, monitors: map[string]dated[octavia.Monitor]{}}
	if c != nil {
		*next = *c
		next.members, next.monitors = maps.Clone(c.members), maps.Clone(c.monitors)
	}
	return next
}

func (c *children) current(lb octavia.LoadBalancer) bool {
	return c != nil && !c.asOf.IsZero() && !changed(lb).After(c.asOf) && c.write.at.IsZero()
}

// asOfNow is the latest updated_at whose writes a read that begins now is sure to show. Timestamps
// have whole seconds, so a further write within the present second would not move one.
func (o *Observer) asOfNow(lb octavia.LoadBalancer) time.Time {
	if o.cloudNow().Before(changed(lb).Add(time.Second)) {
		return changed(lb).Add(-time.Second)
	}
	return changed(lb)
}

func (c *children) setPools(pools []octavia.Pool) {
	c.pools, c.sizes, c.stalePools = pools, make(map[string]int, len(pools)), false
	monitors := map[string]bool{}
	for i, pool := range pools {
		c.sizes[pool.ID], pools[i].Members, monitors[pool.MonitorID] = len(pool.Members), nil, true
	}
	maps.DeleteFunc(c.members, func(id string, _ dated[[]packedMember]) bool {
		_, listed := c.sizes[id]
		return !listed
	})
	maps.DeleteFunc(c.monitors, func(id string, _ dated[octavia.Monitor]) bool { return !monitors[id] })
}

func (c *children) hasListeners(lb octavia.LoadBalancer) bool {
	return len(lb.Listeners) == len(c.listeners) &&
		!slices.ContainsFunc(c.listeners, func(listener octavia.Listener) bool {
			return !lb.Listeners.Has(listener.ID)
		})
}

func (c *children) hasPools(lb octavia.LoadBalancer) bool {
	return len(lb.Pools) == len(c.pools) &&
		!slices.ContainsFunc(c.pools, func(pool octavia.Pool) bool { return !lb.Pools.Has(pool.ID) })
}

func (r *reader) readChildren(ctx context.Context) error {
	for _, lb := range r.allBalancers() {
		if r.request.Trigger == model.Refresh {
			r.setChildren(lb.ID, nil)
		}
		if lb.Status.Pending() {
			continue
		}
		c := copyOf(r.childrenOf(lb.ID))
		err := r.readLists(ctx, lb, c)
		if err == nil {
			err = r.readPools(ctx, lb, c)
		}
		if err == nil && c.removal.underWay(lb) {
			c.forgetMembers(c.removal.poolID)
			err = errInconsistent
		}
		if errors.Is(err, errInconsistent) {
			lb.Listeners, lb.Pools, lb.Inconsistent, lb.Verified, err = nil, nil, true, false, nil
			c.asOf, c.staleListeners, c.stalePools = time.Time{}, true, true
			r.balancers.Forget(lb.ID)
		}
		if err != nil {
			return err
		}
		r.setChildren(lb.ID, c)
	}
	return nil
}

// readLists checks the lists against the load balancer's own account of its children: one that a
// list lacks would otherwise be created twice.
func (r *reader) readLists(ctx context.Context, lb *model.Balancer, c *children) (err error) {
	parent, asOf := lb.LoadBalancer, r.asOfNow(lb.LoadBalancer)
	reuse := c.current(parent) || r.request.Trigger == model.Continue && time.Since(c.readAt) < reuseAge &&
		(!c.write.at.IsZero() || c.version.Equal(changed(parent)))
	keepListeners := reuse && !c.staleListeners && c.hasListeners(parent)
	keepPools := reuse && !c.stalePools && c.hasPools(parent)
	if !keepListeners {
		if c.listeners, c.staleListeners = nil, false; len(parent.Listeners) > 0 {
			if c.listeners, err = r.octavia.Listeners(ctx, lb.ID); err != nil {
				return err
			}
		}
	}
	if !keepPools {
		var pools []octavia.Pool
		if len(parent.Pools) > 0 {
			if pools, err = r.octavia.Pools(ctx, lb.ID); err != nil {
				return err
			}
		}
		c.setPools(pools)
	}
	if !c.hasListeners(parent) || !c.hasPools(parent) {
		return errInconsistent
	}
	if !keepListeners && !keepPools {
		c.version, c.asOf, c.readAt, c.write = changed(parent), asOf, time.Now(), ownWrite{}
	}
	c.noteUnfinished(parent)
	lb.Listeners, lb.Verified = c.listeners, c.current(parent)
	for _, pool := range c.pools {
		lb.Pools = append(lb.Pools, &model.Pool{Pool: pool})
	}
	return nil
}

// noteUnfinished has the lists read again while OVN is at work, which may move no timestamp of the parent.
func (c *children) noteUnfinished(lb octavia.LoadBalancer) {
	if lb.Provider == model.OVN &&
		(slices.ContainsFunc(c.listeners, func(l octavia.Listener) bool { return model.Unfinished(l.Status) }) ||
			slices.ContainsFunc(c.pools, func(pool octavia.Pool) bool { return model.Unfinished(pool.Status) })) {
		c.staleListeners, c.stalePools = true, true
	}
}

// readPools fills in the members and monitors of the pools that may be an active Service's.
func (r *reader) readPools(ctx context.Context, lb *model.Balancer, c *children) error {
	for _, service := range r.active() {
		claim := service.Claim(lb.LoadBalancer, service.Adopt)
		// Deleting needs no members, except as evidence for an adoption.
		if !slices.Contains(r.found(service).Balancers, lb) || service.Deleting && (claim.Marked || !claim.Joined()) {
			continue
		}
		for _, pool := range model.UseOf(lb, claim).OwnPools {
			inactive := pool.Status == octavia.PendingCreate && lb.Provider != model.OVN &&
				slices.Contains(pool.Tags, service.Owner.Tag())
			if inactive || pool.Read {
				continue
			}
			if err := r.readPool(ctx, lb, pool, c); openstack.IsNotFound(err) {
				return errInconsistent
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) readPool(ctx context.Context, lb *model.Balancer, pool *model.Pool, c *children) (err error) {
	asOf := r.asOfNow(lb.LoadBalancer)
	// After our own write to the members, the cached pool's size is from before it.
	size, sizeKnown := c.sizes[pool.ID]
	members, cached := c.members[pool.ID]
	if cached && !pool.UpdatedAt.After(members.asOf) && (!sizeKnown || size == len(members.value)) {
		pool.Members = unpack(members.value)
	} else {
		serial, list := r.request.Config.LoadBalancer.ProviderRequiresSerialAPICalls, r.octavia.MembersWithoutIDs
		if serial {
			list = r.octavia.Members
		}
		if size > 0 || !sizeKnown {
			if pool.Members, err = list(ctx, pool.ID); err != nil {
				return err
			}
		}
		if sizeKnown && size != len(pool.Members) {
			return errInconsistent
		}
		c.members[pool.ID] = dated[[]packedMember]{pack(pool.Members, serial), asOf}
	}
	if pool.MonitorID != "" {
		monitor, cached := c.monitors[pool.MonitorID]
		if !cached || pool.UpdatedAt.After(monitor.asOf) {
			if monitor.value, err = r.octavia.Monitor(ctx, pool.MonitorID); err != nil {
				return err
			}
			c.monitors[pool.MonitorID] = dated[octavia.Monitor]{monitor.value, asOf}
		}
		pool.Monitor = &monitor.value
	}
	if pool.Read = true; lb.Provider == model.OVN && pool.HasPendingChild() {
		c.forgetMembers(pool.ID)
		delete(c.monitors, pool.MonitorID)
		c.stalePools = true
	}
	return nil
}

func (c *children) forgetMembers(poolID string) {
	c.sizes = maps.Clone(c.sizes)
	delete(c.sizes, poolID)
	delete(c.members, poolID)
}

// recordChildren drops what a write has touched. After the last write of an edit both lists are read
// again, which shows what others did meanwhile. After writes to members that is left to the next
// resync, where one list serves all the load balancers that a Node has joined.
func (o *Observer) recordChildren(id string, status octavia.Status, write model.Write) {
	c, resource := copyOf(o.childrenOf(id)), write.Action.Resource()
	c.write, c.removal = ownWrite{time.Now(), status, write.Last}, removalBy(write)
	switch action := write.Action.(type) {
	case model.UpdateMonitorAction:
		delete(c.monitors, action.ID)
	case model.DeleteMonitorAction:
		delete(c.monitors, action.ID)
	}
	if resource.Kind == model.Members {
		c.forgetMembers(resource.PoolID)
	}
	both := write.Err != nil || write.Last && resource.Kind != model.Members || write.Op == model.DeletePool
	c.staleListeners = c.staleListeners || both || resource.Kind == model.Listeners
	c.stalePools = c.stalePools || both || resource.Kind == model.Pools || resource.Kind == model.Monitors
	o.setChildren(id, c)
}

// Prefetch lists the project's listeners, pools and monitors once, if that spares enough of these
// load balancers their own lists.
func (o *Observer) Prefetch(ctx context.Context, balancers []*model.Balancer) error {
	before, next := map[string]*children{}, map[string]*children{}
	for _, lb := range balancers {
		if c := o.childrenOf(lb.ID); !lb.Status.Pending() && !c.current(lb.LoadBalancer) {
			before[lb.ID], next[lb.ID] = c, copyOf(c)
			n := next[lb.ID]
			n.listeners, n.pools, n.staleListeners, n.write = nil, nil, false, ownWrite{}
			n.version, n.asOf, n.readAt = changed(lb.LoadBalancer), o.asOfNow(lb.LoadBalancer), time.Now()
		}
	}
	if len(next) < manyBalancers {
		return nil
	}
	if err := o.listChildren(ctx, next); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for id, c := range next {
		if o.children[id] == before[id] {
			o.children[id] = c
		}
	}
	return nil
}

func (o *Observer) listChildren(ctx context.Context, into map[string]*children) error {
	listeners, err := o.octavia.Listeners(ctx, "")
	if err != nil {
		return err
	}
	pools, err := o.octavia.Pools(ctx, "")
	if err != nil {
		return err
	}
	for _, listener := range listeners {
		for _, lb := range listener.LoadBalancers {
			if c := into[lb.ID]; c != nil {
				c.listeners = append(c.listeners, listener)
			}
		}
	}
	monitored := map[string]*children{}
	for _, pool := range pools {
		for _, lb := range pool.LoadBalancers {
			if c := into[lb.ID]; c != nil {
				c.pools, monitored[pool.MonitorID] = append(c.pools, pool), c
			}
		}
	}
	for _, c := range into {
		c.setPools(c.pools)
	}
	if delete(monitored, ""); len(monitored) == 0 {
		return nil
	}
	monitors, err := o.octavia.Monitors(ctx)
	for _, monitor := range monitors {
		if c := monitored[monitor.ID]; c != nil {
			c.monitors[monitor.ID] = dated[octavia.Monitor]{monitor, c.asOf}
		}
	}
	return err
}

// MayHaveMember reports, without a request, whether a pool of the Service's load balancers may have
// one of the addresses. A pool whose members are not cached may.
func (o *Observer) MayHaveMember(uid string, addresses []netip.Addr) bool {
	k := o.knownOf(uid)
	for id := range k.balancers {
		c := o.childrenOf(id)
		if c == nil || c.readAt.IsZero() {
			return true
		}
		for _, pool := range c.pools {
			members, cached := c.members[pool.ID]
			if !cached || slices.ContainsFunc(members.value, func(member packedMember) bool {
				return slices.Contains(addresses, member.common.Value().Address)
			}) {
				return true
			}
		}
	}
	return k.searched.IsZero()
}
