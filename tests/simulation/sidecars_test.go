package simulation

import (
	"context"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	callTimeout           = time.Minute
	firstRetry, lastRetry = time.Second, time.Minute
)

// operation is one step of a sidecar or of kubelet. Both making it and running it need the world's
// lock, which unlocked gives up for the length of a call.
type operation func(ctx context.Context, p *plugin) error

func unlocked[Request, Reply any](ctx context.Context, w *world, call func(
	context.Context, Request,
) (Reply, error), request Request) (Reply, error) {
	w.mu.Unlock()
	defer w.mu.Lock()
	reply, err := call(ctx, request)
	if ctx.Err() != nil {
		// The caller has hung up, or the plugin is dead, so the reply never arrives.
		var none Reply
		reply, err = none, status.FromContextError(ctx.Err()).Err()
	}
	w.journal.note("  %T: %v", request, err)
	return reply, err
}

// sidecars is the state of the goroutine that works on one claim.
type sidecars struct {
	wake chan struct{}
	// idle says that it has nothing left to do.
	idle bool
}

func newSidecars() sidecars { return sidecars{wake: make(chan struct{}, 1)} }

func (s *sidecars) poke() {
	s.idle = false
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// playSidecars retries each operation, with backoff, for as long as it is the next thing to do.
func (w *world) playSidecars(c *sidecars, nextOperation func() operation) {
	for delay := firstRetry; w.ctx.Err() == nil; {
		var retry <-chan time.Time
		w.locked(func() {
			for w.ctx.Err() == nil {
				next := nextOperation()
				if c.idle = next == nil; c.idle {
					return
				}
				if w.perform(next) != nil {
					retry, delay = time.After(delay), min(2*delay, lastRetry)
					return
				}
				delay = firstRetry
			}
		})
		select {
		case <-retry:
		case <-c.wake:
		case <-w.ctx.Done():
		}
	}
}

func (w *world) perform(next operation) error {
	if w.plugin == nil || w.plugin.life.Err() != nil {
		return status.Error(codes.Unavailable, "the plugin is down")
	}
	ctx, cancel := context.WithTimeout(w.plugin.life, callTimeout)
	defer cancel()
	return next(ctx, w.plugin)
}

// nextOperation keeps the order that Kubernetes' finalizers do: a source outlives its copies.
func (w *world) nextOperation(c *claim) operation {
	original, s := &c.original, &c.snapshot
	for _, d := range []*disk{&c.copy, original} {
		if d.node != nil && (!d.wanted || d.restart || d.node != d.wantedNode) {
			return w.takeDown(d)
		}
	}
	switch {
	case original.name != "" && original.id == "":
		return w.createVolume(c, original)
	case s.name != "" && s.id == "":
		return w.createSnapshot(c)
	case c.copy.name != "" && c.copy.id == "":
		return w.createVolume(c, &c.copy)
	case c.copy.id != "" && (!c.copy.wanted || c.copy.deleting):
		return w.deleteVolume(&c.copy)
	case s.id != "" && (!s.wanted || s.broken):
		return w.deleteSnapshot(s)
	case original.id != "" && (!original.wanted || original.deleting):
		return w.deleteVolume(original)
	case !original.wanted:
		return nil
	default:
		return w.nextConstruction(c)
	}
}

func (w *world) nextConstruction(c *claim) operation {
	original, s := &c.original, &c.snapshot
	switch {
	case original.id == "":
		return w.createVolume(c, original)
	case original.wantedNode != nil && !original.mounted:
		return w.bringUp(original)
	case original.gib < original.wantedGiB:
		return w.expand(original)
	// Cinder cannot move a volume that has snapshots.
	case original.volumeType != original.wantedType && s.name == "":
		return w.retype(original)
	case s.wanted && !s.ready:
		return w.createSnapshot(c)
	case c.copy.wanted && c.copy.id == "":
		return w.createVolume(c, &c.copy)
	// The node service rightly refuses a copy of a volume that was never formatted.
	case c.copy.wanted && !c.copy.mounted && c.copy.data != "":
		return w.bringUp(&c.copy)
	default:
		return nil
	}
}

// isFinal is how the provisioner and the snapshotter decide that a failed call left nothing behind.
func isFinal(err error) bool {
	switch status.Code(err) {
	case codes.OK, codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted:
		return false
	default:
		return true
	}
}

func capability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: "ext4"}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
}

func (w *world) createVolume(c *claim, d *disk) operation {
	if d.name == "" {
		d.name, d.gib, d.data = "pvc-"+w.newUID(), max(c.original.gib, 1), ""
		if d == &c.copy && d.fromSnapshot {
			d.data = c.snapshot.data
		} else if d == &c.copy {
			d.data = c.original.data
		}
	}
	request := &csi.CreateVolumeRequest{
		Name: d.name, CapacityRange: &csi.CapacityRange{RequiredBytes: d.gib * gibibyte},
		VolumeCapabilities: []*csi.VolumeCapability{capability()},
	}
	if d == &c.copy && d.fromSnapshot {
		source := &csi.VolumeContentSource_SnapshotSource{SnapshotId: c.snapshot.id}
		request.VolumeContentSource = &csi.VolumeContentSource{
			Type: &csi.VolumeContentSource_Snapshot{Snapshot: source},
		}
	} else if d == &c.copy {
		source := &csi.VolumeContentSource_VolumeSource{VolumeId: c.original.id}
		request.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: source}}
	}
	return func(ctx context.Context, p *plugin) error {
		reply, err := unlocked(ctx, w, p.CreateVolume, request)
		if err == nil {
			d.id, d.volumeContext = reply.GetVolume().GetVolumeId(), reply.GetVolume().GetVolumeContext()
			w.inUse.Store(d.id, true)
		} else if isFinal(err) && !d.wanted {
			d.name = ""
		}
		return err
	}
}

func (w *world) deleteVolume(d *disk) operation {
	d.deleting = true
	w.inUse.Delete(d.id)
	return func(ctx context.Context, p *plugin) error {
		_, err := unlocked(ctx, w, p.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: d.id})
		if err == nil {
			delete(w.undeletable, d.id)
			d.name, d.id, d.gib, d.data, d.deleting = "", "", 0, "", false
			d.volumeType = ""
		}
		return err
	}
}

func (w *world) expand(d *disk) operation {
	return func(ctx context.Context, p *plugin) error {
		size := &csi.CapacityRange{RequiredBytes: d.wantedGiB * gibibyte}
		reply, err := unlocked(ctx, w, p.ControllerExpandVolume,
			&csi.ControllerExpandVolumeRequest{VolumeId: d.id, CapacityRange: size, VolumeCapability: capability()})
		if err == nil && d.mounted {
			_, err = unlocked(ctx, w, w.nodeService(d).NodeExpandVolume,
				&csi.NodeExpandVolumeRequest{VolumeId: d.id, VolumePath: d.podPath(), CapacityRange: size})
		}
		if err == nil {
			d.gib = reply.GetCapacityBytes() / gibibyte
		}
		return err
	}
}

func (w *world) retype(d *disk) operation {
	d.volumeType = ""
	return func(ctx context.Context, p *plugin) error {
		asked := d.wantedType
		_, err := unlocked(ctx, w, p.ControllerModifyVolume,
			&csi.ControllerModifyVolumeRequest{VolumeId: d.id, MutableParameters: map[string]string{"type": asked}})
		if err == nil {
			d.volumeType = asked
		}
		return err
	}
}

func (w *world) createSnapshot(c *claim) operation {
	s := &c.snapshot
	if s.name == "" {
		s.name, s.data, s.parameters = "snapshot-"+w.newUID(), c.original.data,
			map[string]string{"force-create": "true"}
		if s.asBackup {
			s.parameters["type"] = "backup"
		}
	}
	return func(ctx context.Context, p *plugin) error {
		reply, err := unlocked(ctx, w, p.CreateSnapshot,
			&csi.CreateSnapshotRequest{Name: s.name, SourceVolumeId: c.original.id, Parameters: s.parameters})
		switch {
		case isFinal(err):
			// The user deletes the failed VolumeSnapshot, and makes another.
			if s.broken = s.id != ""; !s.broken {
				s.name = ""
			}
		case err == nil:
			s.id, s.ready = reply.GetSnapshot().GetSnapshotId(), reply.GetSnapshot().GetReadyToUse()
			if !s.ready {
				return fmt.Errorf("%s is not ready", s.name)
			}
			w.inUse.Store(s.id, true)
		}
		return err
	}
}

func (w *world) deleteSnapshot(s *snapshot) operation {
	s.broken = true
	w.inUse.Delete(s.id)
	return func(ctx context.Context, p *plugin) error {
		_, err := unlocked(ctx, w, p.DeleteSnapshot, &csi.DeleteSnapshotRequest{SnapshotId: s.id})
		if err == nil {
			delete(w.undeletable, s.id)
			s.name, s.id, s.ready, s.broken = "", "", false, false
		}
		return err
	}
}
