package node

import (
	"context"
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
	// trustAfter gives a disk with the right serial time to appear before the last resort.
	trustAfter = 5 * time.Second
)

// find waits for the volume's disk.
func (s *Server) find(ctx context.Context, u use) (host.Disk, error) {
	var addresses []metadata.Device
	var askedCloud bool
	for start := time.Now(); ; {
		disks, err := s.machine.Disks()
		if err != nil {
			return host.Disk{}, err
		}
		waited := time.Since(start)
		disk, found, err := s.bySerial(u.volumeID, disks)
		if !found && err == nil && waited >= trustAfter && s.options.Settings().TrustDevicePath {
			if !askedCloud {
				addresses, askedCloud = s.diskAddresses(ctx), true
			}
			disk, found, err = s.byCloudsWord(u, addresses, disks)
		}
		if err != nil {
			return host.Disk{}, err
		}
		// The kernel lists a disk a moment before it has a size and a file in /dev.
		missing := status.Error(codes.NotFound, "no disk on this node has the volume's serial; it has "+list(disks))
		if found {
			if missing = s.checkReady(disk); missing == nil {
				return disk, nil
			}
		}
		if waited >= scanAfter && !found && s.scans.Allow() {
			if err := s.machine.ScanForDisks(); err != nil {
				klog.FromContext(ctx).Error(err, "Could not scan for new disks")
			}
		}
		if waited >= diskWait || !pause(ctx) {
			return host.Disk{}, missing
		}
	}
}

func (s *Server) checkReady(disk host.Disk) error {
	if disk.Bytes == 0 || disk.Offline {
		return status.Errorf(codes.Unavailable, "%s is offline or has no size", disk)
	}
	return s.machine.CheckDevice(disk)
}

// pause waits for the next look, and is false if the caller has given up.
func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pollInterval):
		return true
	}
}

// bySerial picks the one disk that says it is the volume. Links never choose it, but one
// that leads to another disk shows that udev and the kernel disagree about this node.
func (s *Server) bySerial(volumeID string, disks []host.Disk) (host.Disk, bool, error) {
	for _, link := range s.machine.Links(volumeID) {
		if disk, ok := named(disks, link.Disk); ok && !disk.Holds(volumeID) && !s.trusts(disk) {
			return host.Disk{}, false, refuse("the link %s is stale: it leads to %s. "+
				`Run "udevadm trigger --subsystem-match=block" on the node, or remove the link`, link.Path, disk)
		}
	}
	// A SCSI disk that was unplugged can linger, offline, beside its successor.
	holders := slices.DeleteFunc(slices.Clone(disks), func(d host.Disk) bool { return !d.Holds(volumeID) })
	if online := slices.DeleteFunc(slices.Clone(holders),
		func(d host.Disk) bool { return d.Offline }); len(online) > 0 {
		holders = online
	}
	switch len(holders) {
	case 0:
		return host.Disk{}, false, nil
	case 1:
		return holders[0], true, nil
	}
	return host.Disk{}, false, refuse("several disks have the volume's serial: %s", list(holders))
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

// byCloudsWord is the last resort: the bus address in instance metadata, or else the device
// name of the attachment.
func (s *Server) byCloudsWord(u use, addresses []metadata.Device, disks []host.Disk) (host.Disk, bool, error) {
	name := filepath.Base(u.publishContext[contract.DevicePath])
	for _, at := range addresses {
		if at.Type != "disk" || at.Serial != u.volumeID {
			continue
		}
		if links := s.machine.LinksAt(at.Bus, at.Address); len(links) == 1 {
			name = links[0].Disk
		}
	}
	disk, ok := named(disks, name)
	if !ok {
		return host.Disk{}, false, nil
	}
	if disk.NamesAVolume() {
		return host.Disk{}, false, refuse("the cloud names %s, which is another volume", disk)
	}
	return disk, true, nil
}

// checkUnused keeps a disk that has no proof of identity from being the node's root disk,
// its swap or another volume's mounted filesystem.
func (s *Server) checkUnused(volumeID string, disk host.Disk) error {
	if disk.Holds(volumeID) {
		return nil
	}
	used, err := s.machine.InUse(disk)
	if used {
		return refuse("the cloud names %s, which this node already uses", disk)
	}
	return err
}

// diskBehind returns the disk of a mount. If that is not the volume, wrong says what it is.
func (s *Server) diskBehind(volumeID string, mount host.Mount) (disk host.Disk, wrong string, err error) {
	disk, found, err := s.machine.DiskNumbered(mount.Device)
	switch {
	case err != nil:
		return disk, "", err
	case !found:
		return disk, mount.Path + " holds no attached disk", nil
	case !disk.Holds(volumeID) && !s.trusts(disk):
		return disk, mount.Path + " holds " + disk.String() + ", which is not this volume", nil
	}
	return disk, "", nil
}

// mounted returns what is mounted at path, or an error with the given code if that is not
// the volume.
func (s *Server) mounted(volumeID, path string, code codes.Code) (host.Mount, host.Disk, error) {
	mount, found, err := s.machine.MountAt(path)
	if err != nil {
		return mount, host.Disk{}, err
	}
	if !found {
		return mount, host.Disk{}, status.Errorf(code, "nothing is mounted at %s", path)
	}
	disk, wrong, err := s.diskBehind(volumeID, mount)
	if wrong != "" {
		err = status.Error(code, wrong)
	}
	return mount, disk, err
}

func named(disks []host.Disk, name string) (host.Disk, bool) {
	at := slices.IndexFunc(disks, func(d host.Disk) bool { return d.Name == name })
	if at < 0 {
		return host.Disk{}, false
	}
	return disks[at], true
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
