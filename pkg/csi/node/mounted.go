package node

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/host"
)

// The reasons that NodeGetVolumeHealth gives for a fault of the disk.
const (
	diskMissing      = "DiskMissing"
	wrongDisk        = "WrongDisk"
	diskOffline      = "DiskOffline"
	diskUnresponsive = "DiskUnresponsive"
)

// diskFault says why a mount does not lead to the volume.
type diskFault struct {
	reason, message string
	// dead is true if the mount leads to no working disk at all.
	dead bool
}

// diskBehind asks the disk of a mount who it is. A stale device is removed at once, because the
// mount's writes would reach the next volume at its address.
func (s *Server) diskBehind(volumeID string, mount host.Mount) (host.Disk, *diskFault, error) {
	disk, found, err := s.machine.DiskNumbered(mount.Device)
	if err == nil && disk.State.Stale() {
		err = s.machine.RemoveStale(disk.Physical())
	}
	fault := func(reason string, dead bool, format string, args ...any) (host.Disk, *diskFault, error) {
		remedy := "delete the pods that use it, so that it is attached and mounted anew"
		if reason == diskOffline || reason == diskUnresponsive {
			remedy = seeKernelLog
		}
		return disk, &diskFault{reason, mount.Path + " " + fmt.Sprintf(format, args...) + "; " + remedy, dead}, nil
	}
	switch {
	case err != nil:
		return disk, nil, err
	case !found || disk.State == host.Unplugged:
		return fault(diskMissing, true, "holds no attached disk")
	case disk.State == host.Replaced:
		return fault(wrongDisk, true, "held %s, whose place another volume has taken", disk)
	case disk.State == host.Offline:
		return fault(diskOffline, true, "holds %s, which the kernel has taken offline", disk)
	case disk.State == host.Unresponsive:
		return fault(diskUnresponsive, false, "holds %s, which does not answer", disk)
	case !disk.Holds(volumeID) && !s.trusts(disk):
		return fault(wrongDisk, false, "holds %s, which is not this volume", disk)
	}
	return disk, nil, nil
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
	disk, fault, err := s.diskBehind(volumeID, mount)
	if fault != nil {
		if fault.reason == diskUnresponsive {
			code = codes.Unavailable
		}
		err = status.Error(code, fault.message)
	}
	return mount, disk, err
}

// readOnlyNotWritable may also be the kernel's doing.
const readOnlyNotWritable = "read-only, not writable (as also happens after an I/O error)"

// mountedOtherwise is the error for a mount that differs from the request as described by how.
func mountedOtherwise(code codes.Code, mount host.Mount, how string) error {
	return status.Errorf(code, "it is already mounted at %s %s. "+
		"Stop every pod that uses it on this node, so that it is mounted anew", mount.Path, how)
}

// stillMounted reports whether an earlier call has mounted something at path. It unmounts a
// filesystem whose disk has gone, which would otherwise block the volume on this node for good.
func (s *Server) stillMounted(volumeID, path string) (bool, error) {
	mount, found, err := s.machine.MountAt(path)
	// A raw disk stays: releasing it frees its device number, which a running pod still uses.
	if err != nil || !found || mount.Filesystem == "" {
		return found, err
	}
	_, fault, err := s.diskBehind(volumeID, mount)
	if err != nil || fault == nil || !fault.dead {
		return true, err
	}
	return false, s.machine.Release(path)
}

// release unmounts whatever is at path: a disk that has vanished, or a wrong one that another
// driver mounted, must not keep a pod from ending.
func (s *Server) release(volumeID, path string) error {
	mount, found, err := s.machine.MountAt(path)
	if found {
		// An unmount writes to the disk, so a stale device must be removed first.
		_, _, err = s.diskBehind(volumeID, mount)
	}
	if err != nil {
		return err
	}
	s.writable.Delete(path)
	return s.machine.Release(path)
}
