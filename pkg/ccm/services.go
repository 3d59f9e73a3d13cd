package ccm

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/service"
)

func (p *provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) {
	controller := p.services.Load()
	if controller == nil || !p.current.Load().config.LoadBalancer.Enabled {
		return nil, false
	}
	return controller.LoadBalancer(), true
}

func (p *provider) startServices(ctx context.Context, manager managerapp.ControllerContext, _ app.InitFunc) error {
	watchEndpoints, err := mayWatchEndpoints(ctx, p.client)
	if err != nil {
		return err
	}
	if !watchEndpoints {
		klog.FromContext(ctx).Info("The role does not allow watching EndpointSlices. " +
			"Where the provider has no HTTP monitors, " +
			"Services with externalTrafficPolicy Local get all Nodes as members")
	}
	g := p.current.Load()
	services, err := service.New(service.Options{
		Policy: p.flags.policy, Client: p.client, Nodes: p.nodes, Recorder: p.recorder, WatchEndpoints: watchEndpoints,
		Cloud: p.cloud, Config: g.config, Servers: g.servers,
		PodRanges:    parseCIDRs(p.manager.ComponentConfig.KubeCloudShared.ClusterCIDR),
		StatusClient: p.manager.ClientBuilder.ClientOrDie(statusClientName).CoreV1(),
	})
	if err != nil {
		return err
	}
	p.services.Store(services)
	go p.follow(ctx, func(_ context.Context, g *generation) { services.Reconfigure(g.config, g.servers) })
	go func() {
		manager.ControllerManagerMetrics.ControllerStarted("service")
		defer manager.ControllerManagerMetrics.ControllerStopped("service")
		services.Run(ctx)
	}()
	return nil
}

// mayWatchEndpoints asks first, where trying would put a denial in the audit log.
func mayWatchEndpoints(ctx context.Context, client kubernetes.Interface) (bool, error) {
	for _, verb := range []string{"list", "watch"} {
		asked := authorizationv1.ResourceAttributes{
			Verb: verb, Group: discoveryv1.GroupName, Resource: "endpointslices",
		}
		review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
			&authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &asked},
			}, metav1.CreateOptions{})
		if err != nil && !apierrors.IsForbidden(err) {
			return false, fmt.Errorf("asking whether EndpointSlices may be watched: %w", err)
		}
		if err != nil || !review.Status.Allowed {
			return false, nil
		}
	}
	return true, nil
}
