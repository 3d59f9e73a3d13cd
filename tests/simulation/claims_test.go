package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const gibibyte = 1 << 30

// claim is a volume with, at times, a snapshot and a copy. The steps set what is wanted, and a
// goroutine that plays the sidecars and kubelet works towards it.
type claim struct {
	original, copy disk
	snapshot       snapshot
	sidecars
}

type disk struct {
	wanted       bool
	wantedNode   *nodeRecord
	wantedGiB    int64
	restart      bool
	fromSnapshot bool
	// wantedType is empty until somebody asks for a retype, and volumeType until one has succeeded.
	wantedType, volumeType string

	// name is set from the first CreateVolume until the volume is known not to exist.
	name, id string
	gib      int64
	// node is set from the first ControllerPublishVolume until an unpublish has succeeded.
	node                 *nodeRecord
	volumeContext        map[string]string
	mounted, touchedNode bool
	deleting             bool
	// data is what a pod is known to have written, to it or to its source.
	data string
}

type snapshot struct {
	wanted, asBackup bool
	name, id         string
	parameters       map[string]string
	ready, broken    bool
	data             string
}

func (c *claim) remove() {
	if c != nil {
		c.original.wanted, c.copy.wanted, c.snapshot.wanted = false, false, false
		c.poke()
	}
}

func (w *world) changeClaim(target, variant int) {
	slot := target % len(w.claims)
	if w.claims[slot] == nil {
		started := &claim{sidecars: newSidecars()}
		w.claims[slot] = started
		w.running.Go(func() { w.playSidecars(&started.sidecars, func() operation { return w.nextOperation(started) }) })
	}
	c, node := w.claims[slot], w.liveNodes()[(target/2+variant/8)%len(w.liveNodes())]
	switch choice := variant % 8; {
	case !c.original.wanted:
		c.original.wanted, c.original.wantedNode, c.original.wantedGiB = true, node, max(c.original.gib, 1)
	case choice <= 1:
		c.original.wantedNode = node
	case choice == 2:
		c.original.wantedNode = nil
	case choice == 3:
		c.original.wantedGiB++
	case choice == 4:
		c.snapshot.wanted, c.snapshot.asBackup = !c.snapshot.wanted, variant >= 24
		c.copy.wanted = c.copy.wanted && (c.snapshot.wanted || !c.copy.fromSnapshot)
	case choice <= 6 && c.copy.name == "":
		c.copy.wanted, c.copy.wantedNode, c.copy.fromSnapshot = true, node, choice == 5
		c.snapshot.wanted = c.snapshot.wanted || c.copy.fromSnapshot
	case choice <= 6:
		c.copy.wanted = false
	default:
		c.remove()
	}
	w.journal.note("claim %d: volume %t of %d GiB on %s, snapshot %t, copy %t", slot,
		c.original.wanted, c.original.wantedGiB, encode(c.original.wantedNode != nil), c.snapshot.wanted, c.copy.wanted)
	c.poke()
}

func (w *world) retypeClaim(target, _ int) {
	if c := w.claims[target%len(w.claims)]; c == nil || !c.original.wanted {
		w.changeClaim(target, 0)
	}
	c := w.claims[target%len(w.claims)]
	c.original.wantedType = flip(c.original.wantedType, "fast", "__DEFAULT__")
	w.journal.note("claim %d wants the type %s", target%len(w.claims), c.original.wantedType)
	c.poke()
}

func (w *world) eachDisk(visit func(*claim, *disk)) {
	for _, c := range w.claims {
		if c != nil {
			visit(c, &c.original)
			visit(c, &c.copy)
		}
	}
}

// evictClaims moves the pods of a server that is gone to the first Node.
func (w *world) evictClaims(node *nodeRecord) {
	w.shared.evict(node)
	w.eachDisk(func(c *claim, d *disk) {
		if d.wantedNode == node {
			d.wantedNode = w.nodes[0]
		}
		c.poke()
	})
}

func (w *world) tamperWithVolume(target, variant int) {
	c := w.claims[target%len(w.claims)]
	if c == nil || c.original.id == "" || c.original.deleting {
		return
	}
	d, status := &c.original, ""
	w.cloud.Edit(func(state *fakecloud.State) { status = state.Volumes.Get(d.id).Status })
	switch {
	case status == "available" && variant%2 == 0:
		w.journal.note("outside: an attach of %s is left half done", d.id)
		w.cloud.AddStaleAttachment(w.nodes[0].server.ID, d.id, "reserved")
		d.wantedNode = w.nodes[0]
	case status == "in-use" && d.mounted && !d.node.deleted && variant%4 == 1:
		w.journal.note("outside: %s is detached", d.id)
		w.cloud.DetachVolume(d.node.server.ID, d.id)
		d.restart = true
	case d.mounted:
		w.journal.note("outside: %s reboots", d.node.name)
		w.disks.Machine(d.node.server.ID).Reboot()
		w.eachDisk(func(other *claim, neighbour *disk) {
			neighbour.restart = neighbour.restart || neighbour.node == d.node
			other.poke()
		})
	}
	c.poke()
}

func (w *world) diskHooks() fakecloud.DiskHooks {
	return fakecloud.DiskHooks{
		Create: func(id, sourceID string, size int) error {
			if sourceID != "" {
				w.disks.Copy(sourceID, id)
			}
			w.disks.Resize(id, int64(size)*gibibyte)
			return nil
		},
		Delete: func(id string) error {
			if _, used := w.inUse.Load(id); used {
				w.journal.violate(nothingLost, "%s was deleted while the cluster was using it", id)
			}
			return nil
		},
		Extend: func(id string, size int) error { w.disks.Resize(id, int64(size)*gibibyte); return nil },
		Attach: func(serverID, id, _ string) error { w.disks.Machine(serverID).Attach(id, 0); return nil },
		Detach: func(serverID, id string) error { w.disks.Machine(serverID).Detach(id); return nil },
	}
}

// resetStuckVolumes is os-reset_status, for the states from which no tenant can get a resource out.
func (w *world) resetStuckVolumes(state *fakecloud.State) {
	for id, resource := range everything(state) {
		var stored *fakecloud.Stored
		rest := "available"
		switch resource := resource.(type) {
		case *fakecloud.Volume:
			if stored = &resource.Stored; len(resource.Attachments) > 0 {
				rest = "in-use"
			}
		case *fakecloud.Snapshot:
			stored = &resource.Stored
		case *fakecloud.Backup:
			stored = &resource.Stored
		}
		if stored != nil && (stored.Status == "error_deleting" || stored.Status == "error_extending") {
			w.journal.note("the administrator resets %s from %s", id, stored.Status)
			if stored.Status == "error_deleting" {
				rest, w.undeletable[id] = "error", true
			}
			stored.Status = rest
		}
	}
}

// blockingReservations deletes a half-done attach that holds up a snapshot or a clone. The driver
// clears one only for a pod that wants the volume, and its error tells a person what to do.
func (w *world) blockingReservations(state *fakecloud.State) (edits []edit) {
	w.eachDisk(func(c *claim, d *disk) {
		for _, a := range state.Attachments.All() {
			if a.VolumeID == d.id && a.Status == "reserved" && d.node == nil && !c.idle && !d.deleting {
				edits = append(edits, edit{fakecloud.BlockStorage, http.MethodDelete, "attachments/" + a.ID, ""})
			}
		}
	})
	return edits
}

func (w *world) claimDifferences(state *fakecloud.State) (found []string) {
	w.eachDisk(func(c *claim, d *disk) {
		volume := state.Volumes.Get(d.id)
		var servers, wanted []string
		for _, record := range state.Attachments.Where(func(a *fakecloud.Attachment) bool {
			return a.VolumeID == d.id
		}) {
			servers = append(servers, record.ServerID+" "+record.Status)
		}
		if d.node != nil {
			wanted = []string{d.node.server.ID + " attached"}
		}
		switch {
		case !c.idle:
			found = append(found, fmt.Sprintf("the sidecars still work on %s %s", d.name, c.snapshot.name))
		case d.id == "":
		case volume == nil || int64(volume.Size) != d.gib || cmp.Or(d.volumeType, volume.Type) != volume.Type:
			found = append(found, fmt.Sprintf("%s of %d GiB is %s", d.name, d.gib, encode(volume)))
		case d.node != nil && !slices.Equal(servers, wanted) ||
			slices.ContainsFunc(servers, func(s string) bool { return d.node == nil && s[len(s)-8:] != "reserved" }):
			found = append(found, fmt.Sprintf("%s has the attachments %v, not %v", d.name, servers, wanted))
		}
	})
	return append(found, w.sharedVolumeDifferences(state)...)
}

func (w *world) partsOfClaims(state *fakecloud.State) (ids []string) {
	w.eachDisk(func(c *claim, d *disk) { ids = append(ids, d.id, c.snapshot.id) })
	if w.shared != nil {
		ids = append(ids, w.shared.id)
	}
	for _, record := range state.Attachments.Where(func(a *fakecloud.Attachment) bool {
		return slices.Contains(ids, a.VolumeID)
	}) {
		ids = append(ids, record.ID)
	}
	// A delete that the backend failed is beyond a tenant. If it was of something that the cluster
	// was never given, nobody will ask again.
	return slices.AppendSeq(ids, maps.Keys(w.undeletable))
}
