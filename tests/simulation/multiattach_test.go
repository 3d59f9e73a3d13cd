package simulation

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// sharedVolume is a raw block volume of a multiattach type, which pods on several Nodes use at once.
type sharedVolume struct {
	sidecars
	wanted      bool
	wantedNodes []*nodeRecord

	// name is set from the first CreateVolume until the volume is known not to exist.
	name, id string
	deleting bool
	// attachments holds each Node from its first publish until an unpublish has succeeded.
	attachments []*sharedAttachment
}

type sharedAttachment struct {
	node                *nodeRecord
	attached, detaching bool
}

// changeSharedVolume starts or stops a pod on one Node, or deletes the claim.
func (w *world) changeSharedVolume(target, variant int) {
	if w.shared == nil {
		v := &sharedVolume{sidecars: newSidecars()}
		w.shared = v
		w.running.Go(func() { w.playSidecars(&v.sidecars, func() operation { return w.nextSharedOperation(v) }) })
	}
	v, node := w.shared, w.liveNodes()[target%len(w.liveNodes())]
	switch {
	case !v.wanted:
		v.wanted, v.wantedNodes = true, w.liveNodes()[:min(2, len(w.liveNodes()))]
	case variant%8 == 7:
		v.remove()
	case slices.Contains(v.wantedNodes, node):
		v.evict(node)
	default:
		v.wantedNodes = append(v.wantedNodes, node)
	}
	w.journal.note("the shared volume: wanted %t, on %d Nodes", v.wanted, len(v.wantedNodes))
	v.poke()
}

func (v *sharedVolume) remove() {
	if v != nil {
		v.wanted, v.wantedNodes = false, nil
		v.poke()
	}
}

func (v *sharedVolume) evict(node *nodeRecord) {
	if v != nil {
		v.wantedNodes = slices.DeleteFunc(v.wantedNodes, func(other *nodeRecord) bool { return other == node })
		v.poke()
	}
}

func sharedCapability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER},
	}
}

func (w *world) nextSharedOperation(v *sharedVolume) operation {
	for _, a := range v.attachments {
		if a.detaching || !slices.Contains(v.wantedNodes, a.node) {
			return w.detachShared(v, a)
		}
	}
	switch {
	case v.id == "" && (v.wanted || v.name != ""):
		return w.createShared(v)
	case v.id != "" && (!v.wanted || v.deleting):
		return w.deleteShared(v)
	}
	for _, node := range v.wantedNodes {
		if !slices.ContainsFunc(v.attachments, func(a *sharedAttachment) bool { return a.node == node }) {
			v.attachments = append(v.attachments, &sharedAttachment{node: node})
		}
	}
	at := slices.IndexFunc(v.attachments, func(a *sharedAttachment) bool { return !a.attached })
	if at < 0 {
		return nil
	}
	return func(ctx context.Context, p *plugin) error {
		a := v.attachments[at]
		_, err := unlocked(ctx, w, p.ControllerPublishVolume, &csi.ControllerPublishVolumeRequest{
			VolumeId: v.id, NodeId: a.node.server.ID, VolumeCapability: sharedCapability(),
		})
		a.attached = err == nil
		return err
	}
}

func (w *world) createShared(v *sharedVolume) operation {
	v.name = cmp.Or(v.name, "pvc-"+w.newUID())
	return func(ctx context.Context, p *plugin) error {
		reply, err := unlocked(ctx, w, p.CreateVolume, &csi.CreateVolumeRequest{
			Name: v.name, Parameters: map[string]string{"type": "multiattach"},
			VolumeCapabilities: []*csi.VolumeCapability{sharedCapability()},
		})
		if err == nil {
			v.id = reply.GetVolume().GetVolumeId()
			w.inUse.Store(v.id, true)
		} else if isFinal(err) && !v.wanted {
			v.name = ""
		}
		return err
	}
}

func (w *world) detachShared(v *sharedVolume, a *sharedAttachment) operation {
	a.detaching = true
	return func(ctx context.Context, p *plugin) error {
		_, err := unlocked(ctx, w, p.ControllerUnpublishVolume,
			&csi.ControllerUnpublishVolumeRequest{VolumeId: v.id, NodeId: a.node.server.ID})
		if err == nil {
			v.attachments = slices.DeleteFunc(v.attachments, func(other *sharedAttachment) bool { return other == a })
		}
		return err
	}
}

func (w *world) deleteShared(v *sharedVolume) operation {
	v.deleting = true
	w.inUse.Delete(v.id)
	return func(ctx context.Context, p *plugin) error {
		_, err := unlocked(ctx, w, p.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: v.id})
		if err == nil {
			delete(w.undeletable, v.id)
			v.name, v.id, v.deleting = "", "", false
		}
		return err
	}
}

// sharedVolumeDifferences also finds a Node that lost the volume when another gave it up, since
// nobody publishes it there again.
func (w *world) sharedVolumeDifferences(state *fakecloud.State) []string {
	v := w.shared
	if v == nil {
		return nil
	}
	var got, wanted []string
	for _, record := range state.Attachments.Where(func(a *fakecloud.Attachment) bool { return a.VolumeID == v.id }) {
		got = append(got, record.ServerID+" "+record.Status)
	}
	for _, node := range v.wantedNodes {
		wanted = append(wanted, node.server.ID+" attached")
	}
	if !v.idle || sortedText(got) != sortedText(wanted) {
		return []string{fmt.Sprintf("the shared volume has the attachments %v, not %v; idle: %t", got, wanted, v.idle)}
	}
	return nil
}
