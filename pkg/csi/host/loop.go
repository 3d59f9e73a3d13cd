package host

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	loopMajor = "7:"
	// loopPrefix starts the name that the kernel stores for each of our loop devices. Later
	// releases must find them by it.
	loopPrefix = "moorline.io:"
	// loopAttempts allows for other programs that take the same free loop device.
	loopAttempts = 20
)

// loopName ties a loop device to a target path. The kernel keeps only 63 bytes.
func loopName(target string) string {
	return fmt.Sprintf("%s%.16x", loopPrefix, sha256.Sum256([]byte(target)))
}

// attachLoop puts a read-only loop device on the disk, and returns its path. Unless it is to be
// read, it shows only one sector, so that udev and LVM find no second copy of the volume.
func (h *Host) attachLoop(disk Disk, target string, forReading bool) (string, error) {
	backing, err := h.open(disk, 0)
	if err != nil {
		return "", err
	}
	defer backing.Close()
	sector, err := unix.IoctlGetUint32(int(backing.Fd()), unix.BLKSSZGET)
	if err != nil {
		return "", err
	}
	// Direct I/O lets a reader see what another node writes.
	config := unix.LoopConfig{
		Fd: uint32(backing.Fd()), Size: sector,
		Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_READ_ONLY | unix.LO_FLAGS_DIRECT_IO},
	}
	if !forReading {
		config.Info.Sizelimit = uint64(sector)
	}
	copy(config.Info.File_name[:], loopName(target))
	for attempt := 1; ; attempt++ {
		path, err := h.configureFreeLoop(&config)
		if !errors.Is(err, unix.EBUSY) || attempt == loopAttempts {
			return path, err
		}
	}
}

func (h *Host) configureFreeLoop(config *unix.LoopConfig) (string, error) {
	control, err := os.Open(h.path("dev/loop-control"))
	if err != nil {
		return "", err
	}
	defer control.Close()
	index, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return "", err
	}
	loop, err := os.Open(h.path("dev", fmt.Sprint("loop", index)))
	if err != nil {
		return "", err
	}
	defer loop.Close()
	return loop.Name(), unix.IoctlLoopConfigure(int(loop.Fd()), config)
}

// loopStatus is false for a loop device that is free or belongs to another program.
func loopStatus(loop *os.File) (name string, backing DeviceNumber, ours bool) {
	info, err := unix.IoctlLoopGetStatus64(int(loop.Fd()))
	if err != nil {
		return "", "", false
	}
	name = unix.ByteSliceToString(info.File_name[:])
	return name, numberOf(info.Rdevice), strings.HasPrefix(name, loopPrefix)
}

// loopBacking returns the disk behind a device file, if that is one of our loop devices.
func loopBacking(path string, number DeviceNumber) (backing DeviceNumber, ours bool) {
	if !strings.HasPrefix(string(number), loopMajor) {
		return "", false
	}
	loop, err := os.Open(path)
	if err != nil {
		return "", false
	}
	defer loop.Close()
	_, backing, ours = loopStatus(loop)
	return backing, ours
}

// controlLoops sends an ioctl to those of our loop devices that match.
func (h *Host) controlLoops(ioctl uint, match func(name string, backing DeviceNumber) bool) error {
	entries, err := os.ReadDir(h.path("dev"))
	errs := []error{err}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "loop") {
			continue
		}
		loop, err := os.Open(h.path("dev", entry.Name()))
		if err != nil {
			continue // It is being removed.
		}
		if name, backing, ours := loopStatus(loop); ours && match(name, backing) {
			if err := unix.IoctlSetInt(int(loop.Fd()), ioctl, 0); err != nil {
				errs = append(errs, &os.PathError{Op: "ioctl", Path: loop.Name(), Err: err})
			}
		}
		errs = append(errs, loop.Close())
	}
	return errors.Join(errs...)
}

func (h *Host) detachLoops(target string) error {
	return h.controlLoops(unix.LOOP_CLR_FD, func(name string, _ DeviceNumber) bool { return name == loopName(target) })
}

// GrowBinds passes the disk's new size on to the files that show it read-only.
func (h *Host) GrowBinds(disk Disk) error {
	return h.controlLoops(unix.LOOP_SET_CAPACITY,
		func(_ string, backing DeviceNumber) bool { return backing == disk.Number })
}
