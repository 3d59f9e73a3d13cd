// Package controller is the CSI controller service. It checks requests, hands them to the rules
// of the chosen cloud, and gives each failure the code that the specification has for it.
package controller

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack"
)

// cloudSecret is the only key that is read from a request's secrets.
const cloudSecret = "cloud"

// Options configure a Server.
type Options struct {
	// Clouds holds a client for each cloud by name. The default cloud's name is empty.
	Clouds map[string]*openstack.Client
	// Cluster is written on everything that is created.
	Cluster string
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
	clouds  map[string]*volume.Service
	// names is sorted, which is the order of lists.
	names []string
}

// New returns a Server. It makes no request, so one cloud that is down does not stop the others.
func New(options Options) *Server {
	if options.Settings == nil {
		options.Settings = func() config.BlockStorage { return config.BlockStorage{} }
	}
	s := &Server{
		options: options, clouds: map[string]*volume.Service{}, names: slices.Sorted(maps.Keys(options.Clouds)),
	}
	for name, client := range options.Clouds {
		s.clouds[name] = volume.New(client,
			volume.Options{Cluster: options.Cluster, Settings: options.Settings, PollInterval: options.PollInterval})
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

// cloud returns the cloud that a request's secrets choose.
func (s *Server) cloud(secrets map[string]string) (*volume.Service, error) {
	if cloud, ok := s.clouds[strings.TrimSpace(secrets[cloudSecret])]; ok {
		return cloud, nil
	}
	// The value is left out, in case someone has put a credential there.
	return nil, invalid("the key %q of the request's secret must name one of the clouds in --cloud-name: %q",
		cloudSecret, s.names)
}

// goneUnlessElsewhere turns "not found" into success, as a delete or a detach requires. An ID
// does not name its cloud, so a wrong secret would otherwise pass for a finished job.
func (s *Server) goneUnlessElsewhere(err error, asked *volume.Service, id string, read func(
	*volume.Service,
) error) error {
	if volume.KindOf(err) != volume.NotFound {
		return toStatus(err)
	}
	for _, name := range s.names {
		if s.clouds[name] == asked {
			continue
		}
		if err := read(s.clouds[name]); err == nil {
			return status.Errorf(codes.FailedPrecondition,
				"%s is in cloud %q, but the request's secret chooses another", id, name)
		} else if volume.KindOf(err) != volume.NotFound {
			return status.Errorf(codes.Unavailable, "%s is not in the chosen cloud, and cloud %q cannot be asked: %v",
				id, name, err)
		}
	}
	return nil
}
