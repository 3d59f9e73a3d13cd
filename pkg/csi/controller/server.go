// Package controller is the CSI controller service. It checks requests, hands them to the rules
// of the chosen cloud, and gives each failure the code that the specification has for it.
package controller

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack"
)

// Options configure a Server.
type Options struct {
	// Clouds holds a client for each cloud by name. The default cloud's name is empty.
	Clouds map[string]*openstack.Client
	// Cluster is written on everything that is created.
	Cluster string
	// Regions holds each cloud's configured region, by which a topology can name it.
	Regions map[string]string
	// Metadata is put on every new volume. It must pass CheckMetadata.
	Metadata map[string]string
	// Topology makes zones follow the Nodes' topology.
	Topology bool
	// Settings is called as needed, so that a reloaded file takes effect. It may be nil.
	Settings func() config.BlockStorage
	// Claims turns on the scheduler hints in PersistentVolumeClaim annotations, unless nil.
	Claims corev1.PersistentVolumeClaimsGetter
	// PollInterval is the least time between two shared reads of a cloud. Zero means a second.
	PollInterval time.Duration
}

// Server implements csi.ControllerServer.
type Server struct {
	csi.UnimplementedControllerServer
	options Options
	// clouds is sorted by name, which is the order of lists.
	clouds []*cloud
}

// New returns a Server. It makes no request, so one cloud that is down does not stop the others.
func New(options Options) *Server {
	if options.Settings == nil {
		options.Settings = func() config.BlockStorage { return config.BlockStorage{} }
	}
	s := &Server{options: options}
	for _, name := range slices.Sorted(maps.Keys(options.Clouds)) {
		service := volume.New(options.Clouds[name],
			volume.Options{Cluster: options.Cluster, Settings: options.Settings, PollInterval: options.PollInterval})
		s.clouds = append(s.clouds, &cloud{Service: service, name: name, region: options.Regions[name]})
	}
	return s
}

// ControllerGetCapabilities lists what the service can do.
func (*Server) ControllerGetCapabilities(
	context.Context, *csi.ControllerGetCapabilitiesRequest,
) (*csi.ControllerGetCapabilitiesResponse, error) {
	var reply csi.ControllerGetCapabilitiesResponse
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
		csi.ControllerServiceCapability_RPC_GET_VOLUME,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_MODIFY_VOLUME,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return &reply, nil
}
