package gc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

const (
	octaviaPoll    = time.Second
	octaviaTimeout = 10 * time.Minute
)

func (v *scan) hasClusterTag(tags []string) bool {
	return slices.Contains(tags, ownership.Cluster{ID: v.scope.ClusterID}.Tag())
}

// formerOwner returns the Service that a listener of this cluster was made for, if that is gone.
func (v *scan) formerOwner(listener octavia.Listener) (ownership.Owner, bool) {
	users := ownership.Owners(listener.Tags, ownership.Service)
	if len(users) != 1 || !v.hasClusterTag(listener.Tags) || v.live.uids.Has(users[0].UID) {
		return ownership.Owner{}, false
	}
	return users[0], true
}

func (v *scan) loadBalancers() {
	for _, lb := range v.cloud.balancers {
		listeners := slices.DeleteFunc(slices.Clone(v.cloud.listeners), func(l octavia.Listener) bool {
			return !l.LoadBalancers.Has(lb.ID)
		})
		users, makers := ownership.Owners(lb.Tags, ownership.Service), ownership.Values(lb.Tags, model.OwnerKey)
		inUse := slices.ContainsFunc(users, func(user ownership.Owner) bool { return v.live.uids.Has(user.UID) }) ||
			v.live.uids.HasAny(makers...)
		if len(makers) == 0 || !v.hasClusterTag(lb.Tags) || inUse {
			v.listeners(lb, listeners)
			continue
		}
		orphan := Orphan{Kind: "load balancer", ID: lb.ID, Name: lb.Name, Owner: makers[0], Created: lb.CreatedAt.Time}
		orphan.Kept = cmp.Or(v.live.naming(v.namesOf(lb)...), v.tooYoung(openstack.LoadBalancer, lb.CreatedAt.Time))
		for _, user := range users {
			v.keptOwners[user.UID] = cmp.Or(v.keptOwners[user.UID], orphan.Kept)
		}
		if orphan.Kept == "" && v.hasForeignChildren(lb, listeners) {
			orphan.Kept = "it has listeners or pools that this cluster did not make"
			v.listeners(lb, listeners)
		}
		orphan.remove = func(ctx context.Context) error {
			return deleteBalancer(ctx, octavia.New(v.installed.Cloud()), lb.ID)
		}
		v.add(orphan)
		v.toDelete[lb.VIPPortID] = orphan.Kept == ""
	}
}

// namesOf lists all by which a Service can point at a load balancer.
func (v *scan) namesOf(lb octavia.LoadBalancer) []string {
	names := []string{lb.ID, lb.VIPPortID}
	for _, address := range lb.VIPs() {
		names = append(names, address.String())
	}
	for _, ip := range v.cloud.floatingIPs {
		if ip.PortID != "" && ip.PortID == lb.VIPPortID {
			names = append(names, ip.Address)
		}
	}
	return names
}

// hasForeignChildren goes by the load balancer's own list of child resources, so one that the other lists
// have missed counts as foreign.
func (v *scan) hasForeignChildren(lb octavia.LoadBalancer, listeners []octavia.Listener) bool {
	ours := map[string]bool{}
	for _, listener := range listeners {
		_, ours[listener.ID] = v.formerOwner(listener)
	}
	for _, pool := range v.cloud.pools {
		ours[pool.ID] = isClusterPool(pool)
	}
	return slices.ContainsFunc(slices.Concat(lb.Listeners, lb.Pools), func(child octavia.Ref) bool {
		return !ours[child.ID]
	})
}

// isClusterPool also goes by the name, because adoption does not mark pools.
func isClusterPool(pool octavia.Pool) bool {
	return len(ownership.Owners(pool.Tags, ownership.Service)) > 0 || model.HasChildName(pool.Name, "pool")
}

// listeners adds those that a Service left on a load balancer which stays.
func (v *scan) listeners(lb octavia.LoadBalancer, listeners []octavia.Listener) {
	for _, listener := range listeners {
		owner, gone := v.formerOwner(listener)
		if !gone {
			continue
		}
		// Any write to a child resource moves the load balancer's time, so no listener is younger than that.
		changed := cmp.Or(lb.UpdatedAt, lb.CreatedAt).Time
		kept := cmp.Or(v.live.successor(owner), v.tooYoung(openstack.LoadBalancer, changed))
		v.keptOwners[owner.UID] = cmp.Or(v.keptOwners[owner.UID], kept)
		v.add(Orphan{
			Kind: "listener", ID: listener.ID, Name: fmt.Sprintf("%s:%d on %s",
				listener.Protocol, listener.Port, lb.Name), Owner: owner.String(), Kept: kept,
			remove: func(ctx context.Context) error { return v.deleteListener(ctx, lb.ID, listener, owner) },
		})
	}
}

// deleteListener takes the listener last: while it is there, a later run finds the rest.
func (v *scan) deleteListener(
	ctx context.Context, balancerID string, listener octavia.Listener, owner ownership.Owner,
) error {
	client := octavia.New(v.installed.Cloud())
	writes := []func(octavia.LoadBalancer) error{func(lb octavia.LoadBalancer) error {
		tags := slices.DeleteFunc(slices.Clone(lb.Tags), func(tag string) bool {
			isName := strings.HasPrefix(tag, model.NamePrefix) && slices.Contains(listener.Tags, tag)
			return isName || tag == owner.Tag() || strings.HasPrefix(tag, ownership.Tag(model.HeldKey, owner.UID+":"))
		})
		if len(tags) == len(lb.Tags) {
			return nil
		}
		return client.UpdateLoadBalancer(ctx, lb.ID, octavia.LoadBalancerUpdate{Tags: tags})
	}}
	for _, pool := range v.cloud.pools {
		if pool.ID == listener.PoolID && isClusterPool(pool) && len(pool.Listeners) <= 1 {
			writes = append(writes, func(octavia.LoadBalancer) error { return client.DeletePool(ctx, pool.ID) })
		}
	}
	writes = append(writes, func(octavia.LoadBalancer) error { return client.DeleteListener(ctx, listener.ID) })
	for _, write := range writes {
		if err := whenIdle(ctx, client, balancerID, write); err != nil {
			return err
		}
	}
	return whenIdle(ctx, client, balancerID, func(octavia.LoadBalancer) error { return nil })
}

func deleteBalancer(ctx context.Context, client *octavia.Client, id string) error {
	err := whenIdle(ctx, client, id, func(octavia.LoadBalancer) error {
		return client.DeleteLoadBalancer(ctx, id, true)
	})
	if err != nil {
		return err
	}
	return whenIdle(ctx, client, id, func(lb octavia.LoadBalancer) error {
		return fmt.Errorf("the request was accepted, but the load balancer ended in %s", lb.Status)
	})
}

// whenIdle calls act once the load balancer takes writes. For one that is gone it does nothing.
func whenIdle(ctx context.Context, client *octavia.Client, id string, act func(octavia.LoadBalancer) error) error {
	err := wait.PollUntilContextTimeout(ctx, octaviaPoll, octaviaTimeout, true,
		func(ctx context.Context) (bool, error) {
			lb, found, err := client.LoadBalancer(ctx, id)
			if err != nil || !found || lb.Status.Pending() {
				return !found, err
			}
			if err = act(lb); openstack.KindOf(err) == openstack.Busy && lb.Status != octavia.Error {
				return false, nil
			}
			return true, err
		})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("load balancer %s is still busy after %s: %w", id, octaviaTimeout, err)
	}
	return err
}
