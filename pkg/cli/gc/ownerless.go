package gc

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// The resources in this file have no Service, live or departed, for which the engine could delete them.

// emptyBalancers adds those that stayed for a listener made by hand, once their last Service had left.
func (v *scan) emptyBalancers() {
	client := octavia.New(v.installed.Cloud())
	for _, lb := range v.cloud.balancers {
		makers := ownership.Values(lb.Tags, model.OwnerKey)
		if len(makers) == 0 || v.live.uids.HasAny(makers...) || len(ownership.Owners(lb.Tags, ownership.Service)) > 0 ||
			!slices.Contains(ownership.ClusterIDs(lb.Tags), v.scope.ClusterID) {
			continue
		}
		orphan := Orphan{Kind: kindBalancer, ID: lb.ID, Name: lb.Name, Owner: makers[0], Created: lb.CreatedAt.Time}
		if orphan.Kept = v.protects(lb); len(lb.Listeners)+len(lb.Pools) > 0 {
			orphan.Kept = "it has listeners or pools that this cluster did not make"
		}
		orphan.remove = func(ctx context.Context) error {
			if err := client.DeleteLoadBalancer(ctx, lb.ID, false); err != nil {
				return err
			}
			return wait.PollUntilContextTimeout(ctx, time.Second, octaviaTimeout, true,
				func(ctx context.Context) (bool, error) {
					now, found, err := client.LoadBalancer(ctx, lb.ID)
					if found && now.Status == octavia.Error {
						err = errors.New("the request was accepted, but the load balancer ended in ERROR")
					}
					return !found, err
				})
		}
		v.add(orphan)
		v.toDelete[lb.VIPPortID] = orphan.Kept == ""
	}
}

// floatingIPs adds those of instance groups that are gone, and those that were left to such a load balancer.
func (v *scan) floatingIPs() {
	client := neutron.New(v.installed.Cloud())
	for _, ip := range v.cloud.floatingIPs {
		stamp, _ := ownership.ParseStamp(ip.Description)
		balancerGone := stamp.Kind == ownership.LoadBalancer && (v.toDelete[stamp.UID] ||
			!slices.ContainsFunc(v.cloud.balancers, func(lb octavia.LoadBalancer) bool { return lb.ID == stamp.UID }))
		groupGone := stamp.Kind == ownership.InstanceGroup && !v.live.uids.Has(stamp.UID)
		if _, listed := v.toDelete[ip.ID]; listed || stamp.ClusterID != v.scope.ClusterID ||
			!balancerGone && !groupGone {
			continue
		}
		kept := cmp.Or(v.live.naming(ip.Address, ip.ID), v.tooYoung(openstack.Network, ip.CreatedAt.Time))
		if kept == "" && ip.PortID != "" && !v.toDelete[ip.PortID] {
			kept = "bound to port " + ip.PortID
		}
		v.add(Orphan{
			Kind: kindFloatingIP, ID: ip.ID, Name: ip.Address, Owner: stamp.UID, Created: ip.CreatedAt.Time, Kept: kept,
			remove: func(ctx context.Context) error { return client.DeleteFloatingIP(ctx, ip.ID) },
		})
	}
}
