package gc

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/apply"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// abandoned adds what has no Service, live or departed. The engine's planner finds it and its executor deletes it.
func (v *scan) abandoned() {
	for _, left := range plan.FindAbandoned(v.scope.ClusterID, v.live.uids.Has, v.cloud.balancers,
		v.cloud.floatingIPs) {
		var orphan Orphan
		if lb, ip := left.LoadBalancer, left.FloatingIP; lb != nil {
			orphan = Orphan{Kind: kindBalancer, ID: lb.ID, Name: lb.Name, Created: lb.CreatedAt.Time}
			orphan.Kept = v.protects(*lb)
		} else {
			orphan = Orphan{Kind: kindFloatingIP, ID: ip.ID, Name: ip.Address, Created: ip.CreatedAt.Time}
			orphan.Kept = v.protectsAddress(*ip)
		}
		if _, listed := v.toDelete[orphan.ID]; listed || left.GoesWith != "" && !v.toDelete[left.GoesWith] {
			continue
		}
		orphan.Owner, orphan.Kept = left.Owner, cmp.Or(left.Stays, orphan.Kept)
		orphan.remove = func(ctx context.Context) error { return send(ctx, v.installed.Cloud(), left.Step) }
		v.add(orphan)
	}
}

// send applies one step, and follows the deletion of a load balancer to its end.
func send(ctx context.Context, cloud *openstack.Client, step model.Step) error {
	writes := apply.New(cloud).Apply(ctx, []model.Step{step}, nil).Writes
	if err := writes[0].Err; err != nil || step.Op != model.DeleteLoadBalancer {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, time.Second, octaviaTimeout, true,
		func(ctx context.Context) (bool, error) {
			now, found, err := octavia.New(cloud).LoadBalancer(ctx, step.LoadBalancer)
			if found && now.Status == octavia.Error {
				err = errors.New("the request was accepted, but the load balancer ended in ERROR")
			}
			return !found, err
		})
}
