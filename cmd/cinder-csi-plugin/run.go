package main

import (
	"context"
	"fmt"
	"net"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/csi/node"
	"github.com/moorline/moorline/pkg/metadata"
	"github.com/moorline/moorline/pkg/reload"
	"github.com/moorline/moorline/pkg/version"
)

func run(ctx context.Context, o *options) error {
	initial, err := reload.Load(ctx, o.source())
	if err != nil {
		return err
	}
	live, err := csi.NewConfiguration(initial, o.userAgent())
	if err != nil {
		return err
	}
	services := csi.Services{Topology: o.topology, Version: version.String()}
	if o.controller {
		if err := o.addController(ctx, live, &services); err != nil {
			return err
		}
	}
	if o.node {
		services.Node = node.New(node.Options{
			Machine:  host.New(host.Options{Root: o.hostRoot, MounterPath: o.mounterPath}),
			Metadata: metadata.New(initial.Metadata, filepath.Join(o.hostRoot, "dev")),
			Settings: live.BlockStorage, Topology: o.topology, AdditionalTopology: o.additionalTopology,
		})
	}

	group, ctx := errgroup.WithContext(ctx)
	if o.httpEndpoint != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.httpEndpoint)
		if err != nil {
			return fmt.Errorf("--http-endpoint: %w", err)
		}
		group.Go(func() error { return csi.ServeMetrics(ctx, listener) })
	}
	group.Go(func() error {
		listener, err := csi.Listen(ctx, o.endpoint)
		if err != nil {
			return fmt.Errorf("--endpoint: %w", err)
		}
		klog.FromContext(ctx).Info("Serving CSI",
			"version", services.Version, "endpoint", o.endpoint, "controller", o.controller, "node", o.node)
		return csi.Serve(ctx, listener, services)
	})
	group.Go(func() error {
		reload.Watch(ctx, o.source(), initial, live.Apply)
		return nil
	})
	return group.Wait()
}
