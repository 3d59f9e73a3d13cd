// Package csi serves the Container Storage Interface over gRPC.
package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"k8s.io/klog/v2"
)

// stopGrace lets running calls finish within a pod's default grace period of 30 seconds.
const stopGrace = 20 * time.Second

// Services is what one process offers. Either service may be nil.
type Services struct {
	Controller csi.ControllerServer
	Node       csi.NodeServer
	// OnControllerCall, if set, runs before each call of the controller service.
	OnControllerCall func()
	// Topology says that volumes may be out of some nodes' reach.
	Topology bool
	// Version is the release of the program.
	Version string
}

// Listen opens unix://path or tcp://address. The path is always absolute, so that
// unix://csi/csi.sock means /csi/csi.sock. A socket left by an earlier run is replaced.
func Listen(ctx context.Context, endpoint string) (net.Listener, error) {
	scheme, address, _ := strings.Cut(strings.TrimSpace(endpoint), "://")
	scheme = strings.ToLower(scheme)
	if address == "" || scheme != "unix" && scheme != "tcp" {
		return nil, fmt.Errorf("the endpoint %q is not unix://path or tcp://address", endpoint)
	}
	if scheme == "unix" {
		address = filepath.Join("/", address)
		if err := removeSocket(address); err != nil {
			return nil, err
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, scheme, address)
	if socket, ok := listener.(*net.UnixListener); ok {
		// By the time this process stops, the file may be its successor's.
		socket.SetUnlinkOnClose(false)
	}
	return listener, err
}

func removeSocket(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("the endpoint %s exists and is not a socket: remove it, or name another path", path)
	}
	return os.Remove(path)
}

// Serve answers calls until ctx ends, and then gives the running ones time to finish.
func Serve(ctx context.Context, listener net.Listener, services Services) error {
	logger := klog.FromContext(ctx)
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(observe(logger), recoverPanic, announce(services.OnControllerCall)))
	csi.RegisterIdentityServer(server, &identity{topology: services.Topology, version: services.Version})
	if services.Controller != nil {
		csi.RegisterControllerServer(server, services.Controller)
	}
	if services.Node != nil {
		csi.RegisterNodeServer(server, services.Node)
	}

	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		server.Stop()
		return fmt.Errorf("serving CSI: %w", err)
	case <-ctx.Done():
	}
	logger.Info("Stopping once the running calls have finished")
	// Every call can be repeated, so one that is cut off loses nothing.
	forceStop := time.AfterFunc(stopGrace, server.Stop)
	defer forceStop.Stop()
	server.GracefulStop()
	<-served
	return nil
}
