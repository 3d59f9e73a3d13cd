// Package node is the CSI node service. It needs no cloud: the disk itself is asked for its serial,
// and again before each format, check, mount and resize.
package node

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/csi/inflight"
	"github.com/moorline/moorline/pkg/metadata"
)

// Machine is what the service needs of its host. See host.Host for the meaning of each method.
type Machine interface {
	Encryption

	Disks() ([]host.Disk, error)
	DiskNumbered(number host.DeviceNumber) (host.Disk, bool, error)
	DisksAt(bus, address string) []string
	Hold(disk host.Disk) (io.Closer, error)
	InUse(disk host.Disk) (bool, error)
	ScanForDisks() error
	RescanSize(disk host.Disk) error
	RemoveStale(disk host.Disk) error

	Inspect(ctx context.Context, disk host.Disk) (host.Content, error)
	ReadsAs(disk host.Disk, pattern host.Pattern) (bool, error)
	HasTraceOf(disk host.Disk, filesystem uuid.UUID) (bool, error)
	FormatRecord(folder string) string
	SetFormatRecord(folder, text string) error
	Format(ctx context.Context, disk host.Disk, format host.Format) error
	Repair(ctx context.Context, disk host.Disk, fsType string) error
	GrowsMounted(fsType string) bool
	Grow(ctx context.Context, disk host.Disk, fsType, mountPath string) error
	FilesystemBytes(ctx context.Context, disk host.Disk, fsType, mountPath string) (int64, error)

	MountAt(path string) (host.Mount, bool, error)
	MountsOf(disk host.Disk) ([]host.Mount, error)
	MountDisk(disk host.Disk, path, fsType string, options []string) error
	BindFolder(source, path string, readOnly bool) error
	BindDisk(disk host.Disk, path string, readOnly bool) error
	GrowBinds(disk host.Disk) error
	Release(path string) error
	Usage(path string) (space, inodes host.Usage, err error)
}

// Metadata is what Nova tells a server about itself. See metadata.Reader.
type Metadata interface {
	Instance(ctx context.Context) (metadata.Instance, error)
	Devices(ctx context.Context) ([]metadata.Device, error)
}

// Options configure a Server.
type Options struct {
	Machine  Machine
	Metadata Metadata
	// Settings is called for each request, so that a reloaded file takes effect. It may be nil.
	Settings func() config.BlockStorage
	// Topology reports the node's zone and AdditionalTopology to Kubernetes.
	Topology           bool
	AdditionalTopology map[string]string
}

// Server implements csi.NodeServer. Its errors are gRPC statuses.
type Server struct {
	csi.UnimplementedNodeServer

	options Options
	machine Machine
	// busy holds the IDs of volumes, and jobs the names of background jobs.
	busy, jobs inflight.Set
	scans      *rate.Limiter
	// writable holds the target paths that this process has published for writing.
	writable sync.Map
}

// New does no I/O.
func New(options Options) *Server {
	if options.Settings == nil {
		options.Settings = func() config.BlockStorage { return config.BlockStorage{} }
	}
	return &Server{options: options, machine: options.Machine, scans: rate.NewLimiter(rate.Every(scanInterval), 1)}
}

// NodeGetCapabilities lists what the service can do.
func (s *Server) NodeGetCapabilities(
	context.Context, *csi.NodeGetCapabilitiesRequest,
) (*csi.NodeGetCapabilitiesResponse, error) {
	response := &csi.NodeGetCapabilitiesResponse{}
	for _, kind := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
	} {
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: kind}},
		})
	}
	return response, nil
}

// withVolumeLock runs work unless another call is working on the volume. An error that has no gRPC
// code yet is a failure of the host.
func (s *Server) withVolumeLock(volumeID string, work func() error) error {
	end, ok := s.busy.Begin(volumeID)
	if !ok {
		return status.Errorf(codes.Aborted, "another operation on volume %s is still running. "+
			"Checking, formatting or growing a large volume can take long", volumeID)
	}
	defer end()
	return withVolumeID(volumeID, work())
}

// withVolumeID names the volume in an error, and keeps its code if it has one.
func withVolumeID(volumeID string, err error) error {
	if err == nil {
		return nil
	}
	code, message := codes.Internal, err.Error()
	if known, ok := status.FromError(err); ok {
		code, message = known.Code(), known.Message()
	}
	return status.Error(code, fmt.Sprintf("volume %s: %s", volumeID, message))
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func refuse(format string, args ...any) error {
	return status.Errorf(codes.FailedPrecondition, format, args...)
}
