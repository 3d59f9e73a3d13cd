package loopdisk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moorline/moorline/pkg/csi/host"
)

// layout is how a volume shows in a guest on one bus.
type layout struct {
	// name makes the kernel's name for the nth disk.
	name  func(n int) string
	link  string
	files map[string]string
}

func layoutOf(bus host.Bus, id string) layout {
	short, hex := id[:min(len(id), 20)], strings.ReplaceAll(id, "-", "")
	page80 := func(serial string) string { return string([]byte{0, 0x80, 0, byte(len(serial))}) + serial }
	switch bus {
	case host.SCSI:
		return layout{lettered("sd"), "scsi-0QEMU_QEMU_HARDDISK_" + short, map[string]string{
			"device/vpd_pg80": page80(id), "device/vendor": "QEMU    \n", "device/rescan": "",
		}}
	case host.ESXi:
		return layout{lettered("sd"), "wwn-0x" + hex, map[string]string{
			"device/wwid": "naa." + hex + "\n", "device/vendor": "VMware  \n", "device/rescan": "",
		}}
	case host.NVMe:
		name := func(n int) string { return fmt.Sprintf("nvme%dn1", n) }
		return layout{name, "nvme-QEMU_NVMe_Ctrl_" + short, map[string]string{
			"device/serial": short + "\n", "device/rescan_controller": "",
		}}
	default:
		return layout{lettered("vd"), "virtio-" + short, map[string]string{"serial": short}}
	}
}

func lettered(prefix string) func(int) string {
	return func(n int) string {
		if n < 26 {
			return prefix + string(rune('a'+n))
		}
		return prefix + string(rune('a'+n/26-1)) + string(rune('a'+n%26))
	}
}

// show makes the disk appear under root, under the first free name after the root disk's.
func (a *attachment) show(root string, options Options) error {
	shape := layoutOf(options.Bus, a.volumeID)
	for n := 1; a.name == ""; n++ {
		if _, err := os.Lstat(filepath.Join(root, "dev", shape.name(n))); err != nil {
			a.name = shape.name(n)
		}
	}
	device, sys := filepath.Join(root, "dev", a.name), filepath.Join(root, "sys/block", a.name)
	a.entries = []string{device, sys}
	errs := []error{os.Symlink(a.loop, device), os.MkdirAll(filepath.Join(sys, "device"), 0o750)}
	for name, content := range shape.files {
		errs = append(errs, os.WriteFile(filepath.Join(sys, name), []byte(content), 0o600))
	}
	// "dev" comes last, because the node service overlooks a disk until it has one.
	for _, name := range []string{"size", "ro", "dev"} {
		errs = append(errs,
			os.Symlink(filepath.Join("/sys/block", filepath.Base(a.loop), name), filepath.Join(sys, name)))
	}
	if !options.NoLink {
		link := filepath.Join(root, "dev/disk/by-id", shape.link)
		a.entries = append(a.entries, link)
		errs = append(errs, os.Symlink("../../"+a.name, link))
	}
	return errors.Join(errs...)
}
