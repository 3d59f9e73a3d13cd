package host

import (
	"errors"
	"os"
	"slices"
)

// ScanForDisks asks the SCSI adapters that can carry a volume to look for new disks. Other
// buses announce them, and scanning an IDE or SATA port would reset it.
func (h *Host) ScanForDisks() error {
	drivers := []string{"virtio_scsi", "vmw_pvscsi", "mptspi", "mptsas", "storvsc_host", "storvsc"}
	adapters, _ := os.ReadDir(h.path("sys/class/scsi_host")) // A guest without SCSI has no such folder.
	var errs []error
	for _, adapter := range adapters {
		dir := h.path("sys/class/scsi_host", adapter.Name())
		if slices.Contains(drivers, attribute(dir, "proc_name")) {
			errs = append(errs, trigger(dir+"/scan", "- - -"))
		}
	}
	return errors.Join(errs...)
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
