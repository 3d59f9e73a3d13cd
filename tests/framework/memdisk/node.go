package memdisk

import (
	"context"

	"github.com/moorline/moorline/pkg/csi/node"
	"github.com/moorline/moorline/pkg/metadata"
)

// Metadata is instance metadata that never changes. It implements node.Metadata.
type Metadata struct {
	ServerID, Zone string
	Attached       []metadata.Device
}

// Instance implements node.Metadata.
func (m Metadata) Instance(context.Context) (metadata.Instance, error) {
	return metadata.Instance{UUID: m.ServerID, AvailabilityZone: m.Zone}, nil
}

// Devices implements node.Metadata.
func (m Metadata) Devices(context.Context) ([]metadata.Device, error) {
	return m.Attached, nil
}

// Node starts the real node service on a server's machine. A second call is a restart.
func (s *Store) Node(serverID, zone string) *node.Server {
	return node.New(node.Options{
		Machine: s.Machine(serverID), Metadata: Metadata{ServerID: serverID, Zone: zone}, Topology: true,
	})
}
