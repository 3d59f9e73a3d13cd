package csi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/clone"
)

const cloneLease = "moorline-servers-cinder-csi"

// GuardWrites keeps a cluster that was started from another's etcd backup from writing to the clouds.
// Call it before serving. The checks begin with the first call of start, or the first write, so a
// process that never acts as the controller needs no rights. They end with ctx.
func (c *Configuration) GuardWrites(ctx context.Context, kube clientcmd.ClientConfig) (start func(), err error) {
	rest, err := kube.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		klog.FromContext(ctx).Info("There is no Kubernetes API to ask, so a clone of a cluster is not detected")
		return func() {}, nil
	}
	options := clone.Options{Name: cloneLease, Clouds: slices.Collect(maps.Values(c.clouds))}
	if err == nil {
		options.Namespace, _, err = kube.Namespace()
	}
	if err == nil {
		options.Nodes, err = corev1.NewForConfig(rest)
	}
	if err == nil {
		options.Leases, err = coordinationv1.NewForConfig(rest)
	}
	if err != nil {
		return nil, fmt.Errorf("connecting to the Kubernetes API, by $KUBECONFIG, --kubeconfig "+
			"or the pod's account: %w", err)
	}
	var guard clone.Guard
	firstCheck := sync.OnceFunc(func() { guard.Start(ctx, options) })
	c.mayWrite = func() error {
		firstCheck()
		return guard.MayWrite()
	}
	return func() { go firstCheck() }, nil
}
