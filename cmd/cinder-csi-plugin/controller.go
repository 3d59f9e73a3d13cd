package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"

	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/moorline/moorline/pkg/csi"
	"github.com/moorline/moorline/pkg/csi/controller"
)

func (o *options) addController(ctx context.Context, live *csi.Configuration, services *csi.Services) error {
	if err := controller.CheckMetadata(o.volumeMetadata); err != nil {
		return fmt.Errorf("--volume-metadata: %w", err)
	}
	options := controller.Options{
		Clouds: live.Clouds(), Regions: live.Regions(), Cluster: o.cluster, Metadata: o.volumeMetadata,
		Topology: o.topology, Settings: live.BlockStorage,
	}
	var overrides clientcmd.ConfigOverrides
	overrides.ClusterInfo.Server = o.master
	kube := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: cmp.Or(os.Getenv("KUBECONFIG"), o.kubeconfig)}, &overrides)
	if o.pvcAnnotations {
		rest, err := kube.ClientConfig()
		if err == nil {
			rest.QPS, rest.Burst = o.kubeQPS, o.kubeBurst
			options.Claims, err = corev1.NewForConfig(rest)
		}
		if err != nil {
			return fmt.Errorf("--pvc-annotations needs the Kubernetes API: %w", err)
		}
	}
	startGuard, err := live.GuardWrites(ctx, kube)
	if err != nil {
		return err
	}
	server := controller.New(options)
	services.Controller = server
	// A node pod may offer this service too, and must not watch the cluster or the quota for it.
	services.OnControllerCall = sync.OnceFunc(func() {
		startGuard()
		legacyregistry.CustomMustRegister(server.QuotaCollector())
	})
	return nil
}
