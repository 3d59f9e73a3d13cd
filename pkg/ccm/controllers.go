package ccm

import (
	"context"
	"errors"
	"maps"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"
)

// starter starts a controller's goroutines and returns. stock starts the framework's
// controller of the same name, and is nil if there is none.
type starter func(ctx context.Context, manager managerapp.ControllerContext, stock app.InitFunc) error

// controllers returns the framework's table of controllers with ours in it, and their aliases.
func (p *provider) controllers() (map[string]app.ControllerInitFuncConstructor, map[string]string) {
	table, aliases := maps.Clone(app.DefaultInitFuncConstructors), names.CCMControllerAliases()
	register(table, names.CloudNodeController, p.startNodes)
	register(table, names.ServiceLBController, p.startServices)
	register(table, names.NodeRouteController, p.startRoutes)
	register(table, instanceGroupController, p.startInstanceGroups)
	aliases[instanceGroupAlias] = instanceGroupController
	app.ControllersDisabledByDefault.Insert(instanceGroupController)
	return table, aliases
}

func register(table map[string]app.ControllerInitFuncConstructor, name string, start starter) {
	entry := table[name]
	constructStock := entry.Constructor
	entry.Constructor = func(
		initContext app.ControllerInitContext, manager *appconfig.CompletedConfig, cloud cloudprovider.Interface,
	) app.InitFunc {
		var stock app.InitFunc
		if constructStock != nil {
			stock = constructStock(initContext, manager, cloud)
		}
		return func(ctx context.Context, manager managerapp.ControllerContext) (controller.Interface, bool, error) {
			err := start(ctx, manager, stock)
			return nil, err == nil, err
		}
	}
	table[name] = entry
}

// startNodes adds the labels that the framework's controller would set only once.
func (p *provider) startNodes(ctx context.Context, manager managerapp.ControllerContext, stock app.InitFunc) error {
	if _, _, err := stock(ctx, manager); err != nil {
		return err
	}
	go p.follow(ctx, func(ctx context.Context, g *generation) { g.instances.RunLabeler(ctx, p.client, p.nodes) })
	return nil
}

// startRoutes runs the framework's controller for as long as the settings name a router.
func (p *provider) startRoutes(ctx context.Context, manager managerapp.ControllerContext, stock app.InitFunc) error {
	shared, logger := p.manager.ComponentConfig.KubeCloudShared, klog.FromContext(ctx)
	if !shared.ConfigureCloudRoutes || p.flags.policy.ObserveOnly {
		logger.Info("Not managing routes",
			"configureCloudRoutes", shared.ConfigureCloudRoutes, "observeOnly", p.flags.policy.ObserveOnly)
		return nil
	}
	start := func(ctx context.Context, g *generation) error {
		if g.routes == nil {
			logger.Info("Not managing routes, because [Route] has no router-id")
			return nil
		}
		if shared.ClusterCIDR == "" {
			return errors.New("[Route] router-id needs --cluster-cidr, the range of the pod addresses; " +
				"or set --configure-cloud-routes=false")
		}
		_, _, err := stock(ctx, manager)
		return err
	}
	// A mistake ends the process at its start. Later it ends only the routes.
	first := make(chan error, 1)
	started := false
	go p.follow(ctx, func(ctx context.Context, g *generation) {
		switch err := start(ctx, g); {
		case !started:
			started = true
			first <- err
		case err != nil:
			logger.Error(err, "Not managing routes")
		}
	})
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
		return nil
	}
}
