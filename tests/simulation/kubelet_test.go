package simulation

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

func (d *disk) stagingPath() string { return "/var/lib/kubelet/staging/" + d.name }

func (d *disk) podPath() string { return "/var/lib/kubelet/pods/" + d.name }

// nodeService is a new one for each call, as if the node plugin restarted all the time.
func (w *world) nodeService(d *disk) csi.NodeServer { return w.disks.Node(d.node.server.ID, "az1") }

// bringUp attaches, stages and publishes a volume, and has a pod read and write it.
func (w *world) bringUp(d *disk) operation {
	d.node, d.restart = d.wantedNode, false
	return func(ctx context.Context, p *plugin) error {
		attached, err := unlocked(ctx, w, p.ControllerPublishVolume, &csi.ControllerPublishVolumeRequest{
			VolumeId: d.id, NodeId: d.node.server.ID, VolumeCapability: capability(), VolumeContext: d.volumeContext,
		})
		if err != nil {
			return err
		}
		d.touchedNode = true
		if _, err := unlocked(ctx, w, w.nodeService(d).NodeStageVolume, &csi.NodeStageVolumeRequest{
			VolumeId: d.id, StagingTargetPath: d.stagingPath(), VolumeCapability: capability(),
			PublishContext: attached.GetPublishContext(), VolumeContext: d.volumeContext,
		}); err != nil {
			return err
		}
		if _, err := unlocked(ctx, w, w.nodeService(d).NodePublishVolume, &csi.NodePublishVolumeRequest{
			VolumeId: d.id, StagingTargetPath: d.stagingPath(), TargetPath: d.podPath(), VolumeCapability: capability(),
			PublishContext: attached.GetPublishContext(), VolumeContext: d.volumeContext,
		}); err != nil {
			return err
		}
		d.mounted = true
		w.runPod(d)
		return nil
	}
}

func (w *world) runPod(d *disk) {
	if d.restart || d.node.deleted {
		return
	}
	machine := w.disks.Machine(d.node.server.ID)
	if data, err := machine.Read(d.podPath()); err != nil || data != d.data {
		w.journal.violate(nothingLost, "a pod found %q (%v) on %s, where %q was written", data, err, d.name, d.data)
	} else if d.data == "" && machine.Write(d.podPath(), "data of "+d.name) == nil {
		d.data = "data of " + d.name
	}
}

func (w *world) takeDown(d *disk) operation {
	// Once begun it is finished, even if the pod comes back to the same Node.
	d.restart, d.mounted = true, false
	return func(ctx context.Context, p *plugin) error {
		if d.touchedNode && !d.node.deleted {
			if _, err := unlocked(ctx, w, w.nodeService(d).NodeUnpublishVolume,
				&csi.NodeUnpublishVolumeRequest{VolumeId: d.id, TargetPath: d.podPath()}); err != nil {
				return err
			}
			if _, err := unlocked(ctx, w, w.nodeService(d).NodeUnstageVolume,
				&csi.NodeUnstageVolumeRequest{VolumeId: d.id, StagingTargetPath: d.stagingPath()}); err != nil {
				return err
			}
		}
		d.touchedNode = false
		_, err := unlocked(ctx, w, p.ControllerUnpublishVolume,
			&csi.ControllerUnpublishVolumeRequest{VolumeId: d.id, NodeId: d.node.server.ID})
		if err == nil {
			d.node, d.restart = nil, false
		}
		return err
	}
}
