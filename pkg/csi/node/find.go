package node

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/metadata"
)

const (
	pollInterval = 200 * time.Millisecond
	// diskWait is how long one call waits for a disk to appear or to grow. kubelet retries.
	diskWait = 30 * time.Second
	// scanAfter gives a hot-plugged disk time to announce itself.
	scanAfter = time.Second
	// scanInterval is shared by all waiting volumes, since one scan serves them all.
	scanInterval = 5 * time.Second
	// trustAfter gives a disk with the right serial time to appear before the device path is trusted.
	trustAfter = 5 * time.Second
)

const seeKernelLog = "see the node's kernel log"

// find waits for the volume's disk and holds it open. The caller closes it.
func (s *Server) find(ctx context.Context, u volumeUse) (host.Disk, io.Closer, error) {
	var addresses []metadata.Device
	var askedCloud bool
	for start := time.Now(); ; {
		disks, err := s.currentDisks(ctx)
		if err != nil {
			return host.Disk{}, nil, err
		}
		waited := time.Since(start)
		disk, found, err := bySerial(u.volumeID, disks)
		if !found && err == nil && waited >= trustAfter && s.options.Settings().TrustDevicePath {
			if !askedCloud {
				addresses, askedCloud = s.diskAddresses(ctx), true
			}
			disk, found, err = s.byDevicePath(u, addresses, disks)
		}
		if err != nil {
			return host.Disk{}, nil, err
		}
		notYet := missing(u.volumeID, disks)
		if found {
			// The kernel lists a disk a moment before it has a size and a file in /dev.
			var held io.Closer
			if disk, held, notYet = s.hold(disk); notYet == nil {
				return disk, held, nil
			}
		}
		if waited >= scanAfter && (!found || disk.State == host.Offline) && s.scans.Allow() {
			s.inBackground(ctx, "scan for new disks", s.machine.ScanForDisks)
		}
		if waited >= diskWait || !pause(ctx) {
			return host.Disk{}, nil, notYet
		}
	}
}

// missing is the error for a volume that is none of the disks.
func missing(volumeID string, disks []host.Disk) error {
	remedy := "Check with `openstack volume show " + volumeID + "` that it is attached to this server"
	// One disk with no serial is usually the root disk.
	if len(disks) > 1 && !slices.ContainsFunc(disks, host.Disk.NamesAVolume) {
		remedy += ". If it is, this hypervisor may give no serials: see [BlockStorage] trust-device-path"
	}
	return status.Errorf(codes.NotFound, "no disk on this node has the volume's serial; it has %s. %s",
		list(disks), remedy)
}

// currentDisks lists the disks that are attached, and has the stale ones removed: each hides the
// next volume at its address.
func (s *Server) currentDisks(ctx context.Context) ([]host.Disk, error) {
	disks, err := s.machine.Disks()
	for _, disk := range disks {
		if disk.State.Stale() {
			s.inBackground(ctx, "remove the stale device "+disk.Name, func() error {
				return s.machine.RemoveStale(disk)
			})
		}
	}
	return slices.DeleteFunc(disks, func(d host.Disk) bool { return d.State.Stale() }), err
}

// inBackground starts a job unless it is running. A job can block for as long as an adapter is busy.
func (s *Server) inBackground(ctx context.Context, job string, work func() error) {
	end, ok := s.jobs.Begin(job)
	if !ok {
		return
	}
	go func() {
		defer end()
		if err := work(); err != nil {
			klog.FromContext(ctx).Error(err, "Could not "+job)
		}
	}()
}

// hold opens the disk, and returns it as it is while open.
func (s *Server) hold(disk host.Disk) (host.Disk, io.Closer, error) {
	if disk.State == host.Offline {
		return disk, nil, status.Errorf(codes.Unavailable, "the kernel has taken %s offline; %s", disk, seeKernelLog)
	}
	held, err := s.machine.Hold(disk)
	if err != nil {
		return disk, nil, err
	}
	if disk, err = s.withCurrentSize(disk); err != nil {
		_ = held.Close()
		return disk, nil, err
	}
	return disk, held, nil
}

// withCurrentSize rescans the disk, since the volume may have grown with no event.
func (s *Server) withCurrentSize(disk host.Disk) (host.Disk, error) {
	// A rescan overwrites the serial that the kernel cached, and with it the sign of a stale device.
	if err := s.confirm(disk); err != nil {
		return disk, err
	}
	// Where sysfs is read-only, the size that the kernel has is the best there is.
	rescanErr := s.machine.RescanSize(disk)
	now, err := s.reread(disk)
	switch {
	case err != nil || now.Bytes > 0:
		return now, err
	case rescanErr != nil:
		return now, status.Errorf(codes.Unavailable, "%s has no size, and the rescan failed: %v", disk, rescanErr)
	}
	return now, status.Errorf(codes.Unavailable, "%s has no size; if that lasts, %s", disk, seeKernelLog)
}

// confirm fails unless the device still says that it is the same disk.
func (s *Server) confirm(disk host.Disk) error {
	_, err := s.reread(disk)
	return err
}

func (s *Server) reread(disk host.Disk) (host.Disk, error) {
	now, found, err := s.machine.DiskNumbered(disk.Number)
	switch {
	case err != nil:
		return disk, err
	case found && (now.State == host.Unresponsive || now.State == host.Offline):
		return disk, status.Errorf(codes.Unavailable, "%s does not answer; %s", disk, seeKernelLog)
	case !found || now.State.Stale() || now.Name != disk.Name || !slices.Equal(now.Serials, disk.Serials):
		return disk, status.Errorf(codes.Aborted, "%s was detached during the operation; "+
			"if that happens again, see what else detaches this server's volumes", disk)
	}
	return now, nil
}

// pause waits for the next poll, and is false if the caller has given up.
func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pollInterval):
		return true
	}
}

// bySerial picks the one disk that has the volume's serial.
func bySerial(volumeID string, disks []host.Disk) (host.Disk, bool, error) {
	holders := slices.DeleteFunc(slices.Clone(disks), func(d host.Disk) bool { return !d.Holds(volumeID) })
	// A disk that was unplugged can linger beside its successor, offline or silent.
	running := slices.DeleteFunc(slices.Clone(holders), func(d host.Disk) bool { return d.State != host.Running })
	switch {
	case len(holders) == 0:
		return host.Disk{}, false, nil
	case len(running) == 0:
		return holders[len(holders)-1], true, nil // hold refuses it unless it answers by then.
	case len(running) == 1:
		return running[0], true, nil
	}
	return host.Disk{}, false, refuse("several disks have the volume's serial: %s. "+
		"Detach the one that is not this volume, or drain and restart the node", list(running))
}

// trusts reports whether the operator allows this disk to pass for a volume without proof.
func (s *Server) trusts(disk host.Disk) bool {
	return s.options.Settings().TrustDevicePath && !disk.NamesAVolume()
}

func (s *Server) diskAddresses(ctx context.Context) []metadata.Device {
	devices, err := s.options.Metadata.Devices(ctx)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not read disk addresses from instance metadata")
	}
	return devices
}

// byDevicePath is the last resort: the bus address in instance metadata, or else the device name of
// the attachment.
func (s *Server) byDevicePath(u volumeUse, addresses []metadata.Device, disks []host.Disk) (host.Disk, bool, error) {
	name := filepath.Base(u.publishContext[contract.DevicePath])
	for _, at := range addresses {
		if at.Type != "disk" || at.Serial != u.volumeID {
			continue
		}
		if names := s.machine.DisksAt(at.Bus, at.Address); len(names) == 1 {
			name = names[0]
		}
	}
	at := slices.IndexFunc(disks, func(d host.Disk) bool { return d.Name == name })
	if at < 0 {
		return host.Disk{}, false, nil
	}
	if disks[at].NamesAVolume() {
		return host.Disk{}, false, wrongDevicePath(disks[at], "is another volume")
	}
	return disks[at], true, nil
}

func wrongDevicePath(disk host.Disk, why string) error {
	return refuse("no disk has the volume's serial, and [BlockStorage] trust-device-path leads to %s, which %s. "+
		"Move the pod to another Node, so that the volume is attached anew", disk, why)
}

// checkUnused keeps a disk that has no proof of identity from being the node's root disk,
// its swap or another volume's mounted filesystem.
func (s *Server) checkUnused(volumeID string, disk host.Disk) error {
	if _, open := s.mappingOn(volumeID, disk); open || disk.Holds(volumeID) {
		return nil
	}
	used, err := s.machine.InUse(disk)
	if used {
		return wrongDevicePath(disk, "this node already uses")
	}
	return err
}

// list describes a few disks, briefly enough for an Event.
func list(disks []host.Disk) string {
	const shown = 8
	var names []string
	for _, disk := range disks[:min(len(disks), shown)] {
		names = append(names, disk.String())
	}
	switch {
	case len(disks) == 0:
		return "no disks"
	case len(disks) > shown:
		names = append(names, "and more")
	}
	return strings.Join(names, ", ")
}
