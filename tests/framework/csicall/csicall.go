// Package csicall builds the requests that the CSI sidecars send, for tests to vary.
package csicall

import "github.com/container-storage-interface/spec/lib/go/csi"

// GiB is Cinder's unit of size.
const GiB = 1 << 30

// Mode is an access mode.
type Mode = csi.VolumeCapability_AccessMode_Mode

// The access modes of Kubernetes.
const (
	ReadWriteOnce    = csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	ReadWriteOncePod = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	ReadOnlyMany     = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	ReadWriteMany    = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
)

// Filesystem is the capability of a claim in Filesystem mode.
func Filesystem(fsType string, mode Mode) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
	}
}

// Block is the capability of a claim in Block mode.
func Block(mode Mode) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
	}
}

// Publish attaches a volume for ReadWriteOnce.
func Publish(volumeID, serverID string) *csi.ControllerPublishVolumeRequest {
	return &csi.ControllerPublishVolumeRequest{
		VolumeId: volumeID, NodeId: serverID, VolumeCapability: Filesystem("ext4", ReadWriteOnce),
	}
}

// PublishShared attaches a raw volume for ReadWriteMany.
func PublishShared(volumeID, serverID string) *csi.ControllerPublishVolumeRequest {
	return &csi.ControllerPublishVolumeRequest{
		VolumeId: volumeID, NodeId: serverID, VolumeCapability: Block(ReadWriteMany),
	}
}

// Unpublish detaches a volume.
func Unpublish(volumeID, serverID string) *csi.ControllerUnpublishVolumeRequest {
	return &csi.ControllerUnpublishVolumeRequest{VolumeId: volumeID, NodeId: serverID}
}

// Expand grows a volume.
func Expand(volumeID string, sizeGiB int64) *csi.ControllerExpandVolumeRequest {
	return &csi.ControllerExpandVolumeRequest{
		VolumeId: volumeID, CapacityRange: &csi.CapacityRange{RequiredBytes: sizeGiB * GiB},
	}
}

// Retype gives a volume another type.
func Retype(volumeID, volumeType string) *csi.ControllerModifyVolumeRequest {
	return &csi.ControllerModifyVolumeRequest{VolumeId: volumeID, MutableParameters: Pairs("type", volumeType)}
}

// Delete deletes a volume.
func Delete(volumeID string) *csi.DeleteVolumeRequest {
	return &csi.DeleteVolumeRequest{VolumeId: volumeID}
}

// Snapshot takes a snapshot with the given class parameters, as keys and values in turn.
func Snapshot(name, volumeID string, parameters ...string) *csi.CreateSnapshotRequest {
	return &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: volumeID, Parameters: Pairs(parameters...)}
}

// DeleteSnapshot deletes a snapshot or a backup.
func DeleteSnapshot(id string) *csi.DeleteSnapshotRequest {
	return &csi.DeleteSnapshotRequest{SnapshotId: id}
}

// Pairs makes a map of keys and values in turn.
func Pairs(keysAndValues ...string) map[string]string {
	pairs := map[string]string{}
	for i := 0; i+1 < len(keysAndValues); i += 2 {
		pairs[keysAndValues[i]] = keysAndValues[i+1]
	}
	return pairs
}
