package csicall

import (
	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/pkg/csi/contract"
)

// Option changes a request to create a volume.
type Option func(*csi.CreateVolumeRequest)

// Create asks for 1 GiB of ext4 with ReadWriteOnce, unless options say otherwise.
func Create(name string, options ...Option) *csi.CreateVolumeRequest {
	req := &csi.CreateVolumeRequest{Name: name}
	Size(1)(req)
	For(Filesystem("ext4", ReadWriteOnce))(req)
	for _, option := range options {
		option(req)
	}
	return req
}

// Size sets the required size.
func Size(sizeGiB int64) Option { return Bytes(sizeGiB*GiB, 0) }

// Bytes sets the capacity range.
func Bytes(required, limit int64) Option {
	return func(req *csi.CreateVolumeRequest) {
		req.CapacityRange = &csi.CapacityRange{RequiredBytes: required, LimitBytes: limit}
	}
}

// For sets the capabilities.
func For(capabilities ...*csi.VolumeCapability) Option {
	return func(req *csi.CreateVolumeRequest) { req.VolumeCapabilities = capabilities }
}

// Class sets the StorageClass parameters, as keys and values in turn.
func Class(parameters ...string) Option {
	return func(req *csi.CreateVolumeRequest) { req.Parameters = Pairs(parameters...) }
}

// InZones gives the zones of the Nodes, the preferred one first.
func InZones(zones ...string) Option {
	return func(req *csi.CreateVolumeRequest) {
		var topologies []*csi.Topology
		for _, zone := range zones {
			topologies = append(topologies, &csi.Topology{Segments: Pairs(contract.ZoneKey, zone)})
		}
		req.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: topologies, Preferred: topologies}
	}
}

// FromSnapshot restores a snapshot or a backup.
func FromSnapshot(id string) Option {
	return func(req *csi.CreateVolumeRequest) {
		req.VolumeContentSource = &csi.VolumeContentSource{
			Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: id}},
		}
	}
}

// FromVolume clones a volume.
func FromVolume(id string) Option {
	return func(req *csi.CreateVolumeRequest) {
		req.VolumeContentSource = &csi.VolumeContentSource{
			Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: id}},
		}
	}
}
