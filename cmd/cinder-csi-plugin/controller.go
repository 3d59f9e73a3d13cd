package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/moorline/moorline/pkg/csi"
	"github.com/moorline/moorline/pkg/csi/controller"
)

func (o *options) addController(ctx context.Context, live *csi.Configuration, services *csi.Services) (err error) {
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
	server := controller.New(options)
	legacyregistry.CustomMustRegister(server.QuotaCollector())
	services.Controller = server
	services.OnControllerCall, err = live.GuardWrites(ctx, kube)
	return err
}
