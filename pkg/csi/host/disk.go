package host

import (
	"errors"
	"fmt"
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

// Disk is a whole block device as the kernel describes it.
type Disk struct {
	// Name is the kernel's name, such as vdb.
	Name   string
	Number DeviceNumber
	Bus    Bus
	// Serials are the identifiers that the device itself reports.
	Serials  []string
	Bytes    int64
	ReadOnly bool
	// Offline is true if the kernel has stopped sending the device requests.
	Offline bool
}

func (d Disk) String() string {
	if len(d.Serials) == 0 {
		return "/dev/" + d.Name + " (no serial)"
	}
	return fmt.Sprintf("/dev/%s (serial %q)", d.Name, strings.Join(d.Serials, ", "))
}

// Link is a name that udev made for a disk.
type Link struct {
	Path string
	// Disk is the kernel name that it points to. That disk need not exist.
	Disk string
}

// Disks lists the machine's disks in name order.
func (h *Host) Disks() ([]Disk, error) {
	return h.disks(func(DeviceNumber) bool { return true })
}

// DiskNumbered finds one disk, without asking the others for their serials.
func (h *Host) DiskNumbered(number DeviceNumber) (Disk, bool, error) {
	disks, err := h.disks(func(n DeviceNumber) bool { return n == number })
	if len(disks) == 0 {
		return Disk{}, false, err
	}
	return disks[0], true, nil
}

func (h *Host) disks(wanted func(DeviceNumber) bool) ([]Disk, error) {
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
		// The hidden paths of a multipath NVMe namespace have no number.
		number := DeviceNumber(attribute(dir, "dev"))
		if number == "" || !wanted(number) {
			continue
		}
		if bus == SCSI && attribute(dir, "device/vendor") == "VMware" {
			bus = ESXi
		}
		sectors, _ := strconv.ParseInt(attribute(dir, "size"), 10, 64)
		disks = append(disks, Disk{
			Name: entry.Name(), Number: number, Bus: bus, Serials: serials(dir),
			Bytes:    sectors * sectorBytes,
			ReadOnly: attribute(dir, "ro") == "1",
			Offline:  slices.Contains([]string{"offline", "transport-offline", "dead"}, attribute(dir, "device/state")),
		})
	}
	return disks, nil
}

func busOf(name string) Bus {
	for prefix, bus := range map[string]Bus{"vd": Virtio, "sd": SCSI, "nvme": NVMe, "xvd": Xen} {
		if strings.HasPrefix(name, prefix) {
			return bus
		}
	}
	return ""
}

func serials(dir string) []string {
	page, _ := os.ReadFile(filepath.Join(dir, "device/vpd_pg80"))
	return slices.DeleteFunc([]string{
		attribute(dir, "serial"),        // virtio-blk
		unitSerial(page),                // SCSI
		attribute(dir, "device/wwid"),   // ESXi
		attribute(dir, "device/serial"), // NVMe controller
		attribute(dir, "wwid"),          // NVMe namespace
	}, func(serial string) bool { return serial == "" })
}

// Links lists the links in /dev/disk/by-id that claim to lead to the volume.
func (h *Host) Links(volumeID string) []Link {
	var links []Link
	for _, name := range linkNames(volumeID) {
		links = h.appendLink(links, "by-id", name)
	}
	return links
}

// LinksAt lists the links in /dev/disk/by-path for an address on a bus.
func (h *Host) LinksAt(bus, address string) []Link {
	entries, _ := os.ReadDir(h.path("dev/disk/by-path")) // Without udev there is no such folder.
	var links []Link
	for _, entry := range entries {
		if strings.HasSuffix("-"+entry.Name(), "-"+bus+"-"+address) {
			links = h.appendLink(links, "by-path", entry.Name())
		}
	}
	return links
}

func (h *Host) appendLink(links []Link, folder, name string) []Link {
	if name != filepath.Base(name) {
		return links
	}
	path := filepath.Join("/dev/disk", folder, name)
	target, err := os.Readlink(h.path(path))
	if err != nil {
		return links
	}
	return append(links, Link{Path: path, Disk: filepath.Base(target)})
}

// CheckDevice fails unless the disk's file in /dev is the device whose serial was read.
func (h *Host) CheckDevice(disk Disk) error {
	_, err := h.device(disk)
	return err
}

// device is the only way to a disk's path, so nothing is run on a stale file in /dev.
func (h *Host) device(disk Disk) (string, error) {
	path := h.path("dev", disk.Name)
	number, err := deviceNumber(path)
	if err != nil {
		return "", err
	}
	if number != disk.Number {
		return "", fmt.Errorf("%s is device %s, but the kernel's %s is %s", path, number, disk.Name, disk.Number)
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
	rdev := uint64(stat.Rdev) //nolint:unconvert // Narrower on some platforms.
	return DeviceNumber(fmt.Sprintf("%d:%d", unix.Major(rdev), unix.Minor(rdev))), nil
}

// InUse reports whether the disk or one of its partitions is mounted, swapped on or part of
// another device. It also sees mounts outside the plugin's container.
func (h *Host) InUse(disk Disk) (bool, error) {
	path, err := h.device(disk)
	if err != nil {
		return false, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, file.Close()
}
