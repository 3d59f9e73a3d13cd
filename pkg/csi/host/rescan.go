package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// scanPattern returns the channels, targets and LUNs at which an adapter can carry a volume. It is
// empty for other adapters: scanning an IDE or SATA port would reset it.
func (h *Host) scanPattern(adapter string) string {
	switch attribute(h.path("sys/class/scsi_host", adapter, "proc_name")) {
	case "virtio_scsi":
		// libvirt uses only target 0. Probing all 256 is slow, and holds up the adapter's own events.
		return "0 0 -"
	case "vmw_pvscsi", "mptspi", "mptsas", "storvsc_host", "storvsc":
		return "- - -"
	}
	return ""
}

// ScanForDisks asks the hypervisor's SCSI adapters to look for new disks. Other buses announce them.
func (h *Host) ScanForDisks() error {
	adapters, _ := os.ReadDir(h.path("sys/class/scsi_host")) // A guest without SCSI has no such folder.
	var errs []error
	for _, adapter := range adapters {
		if pattern := h.scanPattern(adapter.Name()); pattern != "" {
			errs = append(errs, trigger(h.path("sys/class/scsi_host", adapter.Name(), "scan"), pattern))
		}
	}
	return errors.Join(errs...)
}

// RemoveStale does what the missed event would have done: the kernel forgets the device, and the
// I/O of whoever holds it fails. It leaves alone a disk that is not a volume's, such as one of an
// iSCSI session.
func (h *Host) RemoveStale(disk Disk) error {
	dir := h.path("sys/block", disk.Name, "device")
	address, _ := os.Readlink(dir) // It ends in adapter:channel:target:LUN, unless the disk has gone.
	adapter, _, _ := strings.Cut(filepath.Base(address), ":")
	if !disk.NamesAVolume() || h.scanPattern("host"+adapter) == "" {
		return nil
	}
	// The file is opened before the check, so that it cannot be that of a new disk with the same name.
	file, err := os.OpenFile(filepath.Join(dir, "delete"), os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if state, _ := h.askAfresh(disk); !state.Stale() {
		return nil
	}
	if _, err := file.WriteString("1"); !errors.Is(err, unix.ENODEV) {
		return err
	}
	return nil // Another call has removed it.
}

// RescanSize asks the kernel to read one disk's size again.
func (h *Host) RescanSize(disk Disk) error {
	switch disk.Bus {
	case SCSI, ESXi:
		return trigger(h.path("sys/block", disk.Name, "device/rescan"), "1")
	case NVMe:
		return trigger(h.path("sys/block", disk.Name, "device/rescan_controller"), "1")
	default:
		return nil // The hypervisor announces the new size, and there is no way to ask.
	}
}
