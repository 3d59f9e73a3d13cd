package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

const gibibyte = 1 << 30

// persistentVolumes finds one by its name or by its Cinder ID. The overview of all kinds leaves
// out those that their claims show.
func (i inspector) persistentVolumes(ctx context.Context) ([]Object, error) {
	known, err := i.storage()
	if err != nil {
		return nil, err
	}
	var objects []Object
	for at := range known.volumes {
		pv := &known.volumes[at]
		id, claim := installation.CinderID(pv), ptr.Deref(pv.Spec.ClaimRef, v1.ObjectReference{})
		switch {
		case i.query.Name != "":
			if pv.Name != i.query.Name && !strings.EqualFold(id, i.query.Name) {
				continue
			}
		case id == "", i.query.Kind != Volume && !isReleased(pv),
			i.query.Namespace != "" && i.query.Namespace != claim.Namespace:
			continue
		}
		o := newObject("PersistentVolume", pv)
		if id == "" {
			o.because(Healthy, "it is not a Cinder volume")
		} else {
			o.Children = i.backing(ctx, &o, known, pv)
		}
		if o.ID, o.State = id, string(pv.Status.Phase); claim.Name != "" {
			o.State += ", claim " + claim.Namespace + "/" + claim.Name
		}
		objects = append(objects, o)
	}
	return objects, nil
}

func isReleased(pv *v1.PersistentVolume) bool {
	return pv.Status.Phase == v1.VolumeReleased || pv.Status.Phase == v1.VolumeFailed
}

// backing returns the volume and the attachments of a PersistentVolume, and says where they disagree.
func (i inspector) backing(ctx context.Context, o *Object, known *storage, pv *v1.PersistentVolume) []Resource {
	id := installation.CinderID(pv)
	if users := known.users[id]; len(users) > 1 {
		o.because(Failing, "the PersistentVolumes %s are all volume %s, so deleting one destroys the others' data. "+
			"Set their reclaim policy to Retain and keep one", strings.Join(users, ", "), id)
	}
	attachments := attachmentResources(o, known.attachments[pv.Name])
	volume, cloud, err := known.find(ctx, id, i.query.Name == "")
	switch {
	case err != nil:
		o.cannotSee(err)
		return append(attachments, Resource{Kind: "volume", ID: id, State: "not read", Health: Unknown})
	case cloud == nil:
		o.because(Failing, "Cinder has no volume %s in this project. "+
			"Unless it was deleted, check the project and region in [Global]", id)
		return append(attachments, Resource{Kind: "volume", ID: id, State: "missing", Health: Failing})
	}
	if capacity := pv.Spec.Capacity.Storage(); capacity.Value() > volume.SizeGiB*gibibyte {
		o.because(Failing, "PersistentVolume %s says %s, and its volume has %d GiB. "+
			"Correct its spec.capacity, then grow the claim", pv.Name, capacity, volume.SizeGiB)
	}
	compareAttachments(o, known, known.attachments[pv.Name], volume)
	if isReleased(pv) {
		i.explainReleased(o, pv, cloud, id)
	}
	return append([]Resource{i.volume(ctx, o, known, cloud, volume)}, attachments...)
}

func attachmentResources(o *Object, attachments []storagev1.VolumeAttachment) (resources []Resource) {
	for _, attachment := range attachments {
		node := attachment.Spec.NodeName
		r := Resource{Kind: "VolumeAttachment", Name: "to " + node, State: "attached", Health: Healthy}
		failure := attachment.Status.AttachError
		if attachment.DeletionTimestamp != nil {
			r.State, r.Health, failure = "detaching", Waiting, attachment.Status.DetachError
		} else if !attachment.Status.Attached {
			r.State, r.Health = "attaching", Waiting
		}
		if failure != nil {
			r.Health = Failing
			o.because(Failing, "%s on Node %s fails: %s", r.State, node, failure.Message)
		} else if r.Health != Healthy {
			o.because(Waiting, "the volume is %s on Node %s", r.State, node)
		}
		resources = append(resources, r)
	}
	return resources
}

func compareAttachments(o *Object, known *storage, attachments []storagev1.VolumeAttachment, volume cinder.Volume) {
	var attachedTo []string
	for _, server := range volume.Servers() {
		node := known.nodes[server]
		attachedTo = append(attachedTo, node)
		if !slices.ContainsFunc(attachments,
			func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName == node }) {
			o.because(Failing, "volume %s is attached to %s, and no VolumeAttachment asks for that. "+
				"Once nothing there uses it, run `openstack server remove volume %s %[1]s`",
				volume.ID, known.describeServer(server), server)
		}
	}
	for _, a := range attachments {
		if a.Status.Attached && a.DeletionTimestamp == nil && !slices.Contains(attachedTo, a.Spec.NodeName) {
			o.because(Failing, "Kubernetes has the volume attached to Node %s, and Cinder does not. "+
				"Delete the pod, so that it is attached again", a.Spec.NodeName)
		}
	}
}

func (s *storage) describeServer(id string) string {
	if node := s.nodes[id]; node != "" {
		return "Node " + node
	}
	return "server " + id
}

func (i inspector) explainReleased(o *Object, pv *v1.PersistentVolume, cloud *cinderView, id string) {
	if pv.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimDelete {
		o.because(Healthy, "its claim is gone, and its reclaim policy keeps the volume")
		return
	}
	o.because(Waiting, "its claim is gone, and the volume is yet to be deleted")
	snapshots, err := cloud.snapshots()
	if err != nil {
		o.cannotSee(err)
	}
	if blocking := snapshots[id]; len(blocking) > 0 {
		o.because(Failing, "Cinder deletes no volume that has snapshots, and it has %d, such as %s (%s). "+
			"Delete their VolumeSnapshots", len(blocking), blocking[0].Name, blocking[0].ID)
	}
	i.addRecentWarning(o, pv)
}

func (i inspector) volume(ctx context.Context, o *Object, known *storage, cloud *cinderView, v cinder.Volume) Resource {
	r := Resource{
		Kind: "volume", Name: fmt.Sprintf("%d GiB %s", v.SizeGiB, v.Type), ID: v.ID,
		State: fmt.Sprintf("%s in %s", v.Status, v.Zone), Health: storageHealth(v.Status),
	}
	if r.Health != Healthy {
		reason := ""
		if r.Health == Failing && known.mayLookUp() {
			if messages, err := cloud.Messages(ctx, v.ID); err == nil && len(messages) > 0 {
				reason = fmt.Sprintf(": %s (%s)", messages[0].Text, messages[0].RequestID)
			}
		}
		o.because(r.Health, "volume %s is %s%s", v.ID, v.Status, reason)
	}
	for _, server := range v.Servers() {
		r.Children = append(r.Children,
			Resource{Kind: "server", Name: known.nodes[server], ID: server, State: "has it attached", Health: Healthy})
	}
	if i.query.Name != "" {
		r.Children = append(r.Children, copies(o, cloud, v.ID)...)
	}
	return r
}

// copies returns a volume's snapshots and backups.
func copies(o *Object, cloud *cinderView, id string) (resources []Resource) {
	add := func(kind, name, id string, status cinder.Status) {
		r := Resource{Kind: kind, Name: name, ID: id, State: string(status), Health: storageHealth(status)}
		if resources = append(resources, r); r.Health == Failing {
			o.because(Failing, "%s %s is %s", kind, name, status)
		}
	}
	snapshots, snapshotsErr := cloud.snapshots()
	for _, s := range snapshots[id] {
		add("snapshot", s.Name, s.ID, s.Status)
	}
	backups, backupsErr := cloud.backups()
	for _, b := range backups[id] {
		add("backup", b.Name, b.ID, b.Status)
	}
	if openstack.KindOf(backupsErr) == openstack.Forbidden {
		// Many clouds offer no backups, and say so by policy.
		backupsErr = nil
	}
	if err := cmp.Or(snapshotsErr, backupsErr); err != nil {
		o.cannotSee(err)
	}
	return resources
}

func storageHealth(status cinder.Status) Health {
	switch {
	case slices.Contains([]cinder.Status{cinder.Available, cinder.InUse, cinder.BackingUp}, status):
		return Healthy
	case strings.HasPrefix(string(status), string(cinder.Error)):
		return Failing
	}
	return Waiting
}
