package ccm

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler"
	"github.com/moorline/moorline/pkg/ccm/instances"
	"github.com/moorline/moorline/pkg/ccm/providerid"
)

// The controller runs only if --controllers names it, either way.
const (
	instanceGroupController = "instance-group-controller"
	instanceGroupAlias      = "instance-group"
)

func (f *flags) runsInstanceGroups() bool {
	named := f.framework.Generic.Controllers
	return !f.policy.ObserveOnly &&
		(slices.Contains(named, instanceGroupController) || slices.Contains(named, instanceGroupAlias))
}

func (p *provider) groupsClient() dynamic.Interface {
	return dynamic.NewForConfigOrDie(p.manager.ClientBuilder.ConfigOrDie(clientName))
}

func (p *provider) startInstanceGroups(ctx context.Context, _ managerapp.ControllerContext, _ app.InitFunc) error {
	if p.flags.policy.ObserveOnly {
		klog.FromContext(ctx).Info("Not managing instance groups", "observeOnly", true)
		return nil
	}
	groups := p.groupsClient()
	go p.follow(ctx, func(ctx context.Context, g *generation) {
		if p.awaitServices(ctx) != nil {
			return
		}
		instancegroup.New(instancegroup.Options{
			Client: p.client, Groups: groups, Nodes: p.nodes, Recorder: p.recorder, LoadBalancers: p,
			Cloud: p.cloud, Config: g.config, ClusterName: p.flags.policy.ClusterName,
			Interval: p.flags.policy.DriftInterval,
		}).Run(ctx)
	})
	return nil
}

// awaitServices keeps a restart from deleting a server that is still in a pool.
func (p *provider) awaitServices(ctx context.Context) error {
	if !managerapp.IsControllerEnabled(names.ServiceLBController, app.ControllersDisabledByDefault,
		p.manager.ComponentConfig.Generic.Controllers) {
		return nil
	}
	return wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		services := p.services.Load()
		return services != nil && services.Started(), nil
	})
}

// ServicesUsing implements instancegroup.LoadBalancers. The Service controller may be turned off.
func (p *provider) ServicesUsing(node *corev1.Node) []string {
	if services := p.services.Load(); services != nil {
		return services.ServicesUsing(node)
	}
	return nil
}

// groupInstances applies a group's labels and taints while the cloud node controller initialises a Node.
type groupInstances struct {
	cloudprovider.InstancesV2
	nodes *instancegroup.NodeInitializer
}

func (p *provider) withGroupSettings(instances cloudprovider.InstancesV2) cloudprovider.InstancesV2 {
	if p.groupNodes == nil {
		return instances
	}
	return groupInstances{InstancesV2: instances, nodes: p.groupNodes}
}

func (g groupInstances) InstanceMetadata(
	ctx context.Context, node *corev1.Node,
) (*cloudprovider.InstanceMetadata, error) {
	metadata, err := g.InstancesV2.InstanceMetadata(ctx, node)
	if err != nil || metadata == nil || !instances.Joining(node) {
		return metadata, err
	}
	id, err := providerid.Parse(metadata.ProviderID)
	if err != nil {
		return nil, err
	}
	return metadata, g.nodes.Initialize(ctx, node.Name, id.Server)
}

// listenForAutoscaler runs before anything else starts, so that a mistake ends the process at once.
func (f *flags) listenForAutoscaler(ctx context.Context) (net.Listener, error) {
	if f.autoscalerAddress == "" {
		return nil, nil
	}
	if _, err := autoscaler.LoadTLS(f.autoscalerTLSDir); err != nil {
		return nil, fmt.Errorf("--autoscaler-tls-dir: %w", err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.autoscalerAddress)
	if err != nil {
		return nil, fmt.Errorf("--autoscaler-address: %w", err)
	}
	return listener, nil
}

// serveAutoscaler runs on every replica, since a Service cannot tell which is the leader.
func (p *provider) serveAutoscaler(ctx context.Context) {
	service := autoscaler.New(autoscaler.Options{
		Groups: p.groupsClient(), Cloud: p.cloud, Regional: regionalProviderIDs(),
	})
	if err := service.Serve(ctx, p.autoscalerListener, p.flags.autoscalerTLSDir); ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "No longer serving the cluster autoscaler")
	}
}
