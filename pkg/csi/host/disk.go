package host

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// sectorBytes is the unit of a size in sysfs, whatever the disk's own sector size.
const sectorBytes = 512

// Bus is how a disk is connected to the guest.
type Bus string

// The buses that a volume can arrive on.
const (
	Virtio Bus = "virtio"
	SCSI   Bus = "scsi"
	ESXi   Bus = "esxi"
	NVMe   Bus = "nvme"
	Xen    Bus = "xen"
)

// DeviceNumber is the kernel's "major:minor" for a block device.
type DeviceNumber string

// State says whether a disk can be used.
type State int

const (
	// Running means that the disk has just reported its serials itself.
	Running State = iota
	// Offline means that the kernel has stopped sending the disk requests.
	Offline
	// Unresponsive means that the disk did not report its serials in time.
	Unresponsive
	// Unplugged means that the volume was detached, and the kernel missed the event.
	Unplugged
	// Replaced is like Unplugged, but another disk now answers at the same address.
	Replaced
)

// Stale reports whether the kernel still lists a device whose volume has been detached.
func (s State) Stale() bool { return s == Unplugged || s == Replaced }

// Disk is a whole block device as the kernel describes it.
type Disk struct {
	// Name is the kernel's name, such as vdb.
	Name   string
	Number DeviceNumber
	Bus    Bus
	State  State
	// Serials are the disk's identifiers. Unless it is Running, they are the last ones known.
	Serials  []string
	Bytes    int64
	ReadOnly bool
	// Backing is set on the device of a Mapping, and is the encrypted disk behind it.
	Backing *Disk
}

// Physical returns the disk that the hypervisor has attached.
func (d Disk) Physical() Disk {
	if d.Backing != nil {
		return *d.Backing
	}
	return d
}

func (d Disk) String() string {
	if len(d.Serials) == 0 {
		return "/dev/" + d.Name + " (no serial)"
	}
	return fmt.Sprintf("/dev/%s (serial %q)", d.Name, strings.Join(d.Serials, ", "))
}

// Disks lists the machine's disks in name order. It does not wait long for a slow one, so confirm
// a choice with DiskNumbered.
func (h *Host) Disks() ([]Disk, error) {
	disks, err := h.listDisks()
	asked := make([]*query, len(disks))
	for i, disk := range disks {
		asked[i] = h.ask(disk)
	}
	for i, query := range asked {
		disks[i].State, disks[i].Serials = query.wait(query.started.Add(listTimeout))
	}
	return disks, err
}

// DiskNumbered asks one disk who it is now. It also takes the number of a Mapping.
func (h *Host) DiskNumbered(number DeviceNumber) (Disk, bool, error) {
	for _, mapping := range h.Mappings() {
		if mapping.Number == number {
			return h.decrypted(mapping)
		}
	}
	return h.physicalDisk(number)
}

func (h *Host) physicalDisk(number DeviceNumber) (Disk, bool, error) {
	disks, err := h.listDisks()
	at := slices.IndexFunc(disks, func(d Disk) bool { return d.Number == number })
	if at < 0 {
		return Disk{}, false, err
	}
	disk := disks[at]
	disk.State, disk.Serials = h.askAfresh(disk)
	return disk, true, nil
}

// listDisks reads only what the kernel knows, so no disk can block it.
func (h *Host) listDisks() ([]Disk, error) {
	entries, err := os.ReadDir(h.path("sys/block"))
	if err != nil {
		return nil, fmt.Errorf("list disks: %w", err)
	}
	var disks []Disk
	for _, entry := range entries {
		dir, bus := h.path("sys/block", entry.Name()), busOf(entry.Name())
		if bus == "" {
			continue
		}
		if bus == SCSI && attribute(dir, "device/vendor") == "VMware" {
			bus = ESXi
		}
		// The hidden paths of a multipath NVMe namespace have no number.
		if disk := readDisk(dir, bus); disk.Number != "" {
			disks = append(disks, disk)
		}
	}
	return disks, nil
}

func readDisk(dir string, bus Bus) Disk {
	sectors, _ := strconv.ParseInt(attribute(dir, "size"), 10, 64)
	return Disk{
		Name: filepath.Base(dir), Number: DeviceNumber(attribute(dir, "dev")), Bus: bus,
		Bytes: sectors * sectorBytes, ReadOnly: attribute(dir, "ro") == "1",
	}
}

func busOf(name string) Bus {
	for prefix, bus := range map[string]Bus{"vd": Virtio, "sd": SCSI, "nvme": NVMe, "xvd": Xen} {
		if strings.HasPrefix(name, prefix) {
			return bus
		}
	}
	return ""
}

// DisksAt returns the names of the disks that udev has seen at an address on a bus.
func (h *Host) DisksAt(bus, address string) []string {
	links, _ := os.ReadDir(h.path("dev/disk/by-path")) // Without udev there is no such folder.
	var names []string
	for _, link := range links {
		if !strings.HasSuffix("-"+link.Name(), "-"+bus+"-"+address) {
			continue
		}
		if target, err := os.Readlink(h.path("dev/disk/by-path", link.Name())); err == nil {
			names = append(names, filepath.Base(target))
		}
	}
	return names
}

// Hold opens the disk. Until it is closed, the kernel gives its name and number to no other disk,
// so a program that is given its path reaches this device or none.
func (h *Host) Hold(disk Disk) (io.Closer, error) {
	return h.open(disk, unix.O_NONBLOCK)
}

// open opens the disk for reading.
func (h *Host) open(disk Disk, flags int) (*os.File, error) {
	path, err := h.device(disk)
	if err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDONLY|flags, 0)
}

// device is the only way to a disk's path, so nothing is run on a stale file in /dev.
func (h *Host) device(disk Disk) (string, error) {
	path := h.path("dev", disk.Name)
	number, err := deviceNumber(path)
	if err != nil {
		return "", err
	}
	if number != disk.Number {
		return "", fmt.Errorf("%s is device %s, but the kernel's %s is %s: "+
			"check that the node plugin mounts the host's /dev", path, number, disk.Name, disk.Number)
	}
	return path, nil
}

func deviceNumber(path string) (DeviceNumber, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return "", fmt.Errorf("%s is not a block device", path)
	}
	return numberOf(uint64(stat.Rdev)), nil //nolint:unconvert // Narrower on some platforms.
}

func numberOf(device uint64) DeviceNumber {
	return DeviceNumber(fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device)))
}

// InUse reports whether the disk or one of its partitions is mounted, swapped on or part of
// another device. It also sees mounts outside the plugin's container.
func (h *Host) InUse(disk Disk) (bool, error) {
	file, err := h.open(disk, unix.O_EXCL)
	if errors.Is(err, unix.EBUSY) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, file.Close()
}
