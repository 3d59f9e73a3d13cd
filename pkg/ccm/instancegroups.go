package ccm

import (
	"context"

	"k8s.io/client-go/dynamic"
	"k8s.io/cloud-provider/app"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/instancegroup"
)

// The controller runs only if --controllers names it, either way.
const (
	instanceGroupController = "instance-group-controller"
	instanceGroupAlias      = "instance-group"
)

func (p *provider) startInstanceGroups(ctx context.Context, _ managerapp.ControllerContext, _ app.InitFunc) error {
	if p.flags.policy.ObserveOnly {
		klog.FromContext(ctx).Info("Not managing instance groups", "observeOnly", true)
		return nil
	}
	groups, err := dynamic.NewForConfig(p.manager.ClientBuilder.ConfigOrDie(clientName))
	if err != nil {
		return err
	}
	go p.follow(ctx, func(ctx context.Context, g *generation) {
		instancegroup.New(instancegroup.Options{
			Client: p.client, Groups: groups, Nodes: p.nodes, Recorder: p.recorder,
			Cloud: p.cloud, Config: g.config, ClusterName: p.flags.policy.ClusterName,
			Interval: p.flags.policy.DriftInterval,
		}).Run(ctx)
	})
	return nil
}
