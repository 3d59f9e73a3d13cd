package host

import (
	"encoding/binary"
	"regexp"
	"slices"
	"strings"
)

const (
	// shortSerial is how many characters of a volume ID fit in a virtio or NVMe serial.
	shortSerial = 20
	// shortDigits is how many of those are left without the dashes.
	shortDigits = 17
)

// linkPatterns are the names that udev gives a volume's disk in /dev/disk/by-id.
var linkPatterns = []string{
	"virtio-{short}",                   // KVM virtio-blk
	"virtio-{id}",                      // KVM virtio-blk, full serial
	"scsi-0QEMU_QEMU_HARDDISK_{short}", // KVM virtio-scsi
	"scsi-0QEMU_QEMU_HARDDISK_{id}",    // KVM virtio-scsi, full serial
	"scsi-SQEMU_QEMU_HARDDISK_{id}",    // KVM virtio-scsi, with the udev rules of sg3_utils
	"wwn-0x{hex}",                      // ESXi
	"nvme-QEMU_NVMe_Ctrl_{short}",      // KVM NVMe
	"nvme-uuid.{id}",                   // NVMe namespace
}

// volumeSerial matches the start of a UUID with its dashes, or of a random UUID without them.
var volumeSerial = regexp.MustCompile(
	`^([0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]|[0-9a-f]{12}4[0-9a-f]{3}[89ab])`)

func linkNames(volumeID string) []string {
	id := strings.ToLower(volumeID)
	fill := strings.NewReplacer("{id}", id, "{short}", id[:min(len(id), shortSerial)], "{hex}", digits(id))
	names := make([]string, len(linkPatterns))
	for i, pattern := range linkPatterns {
		names[i] = fill.Replace(pattern)
	}
	return slices.Compact(names)
}

// Holds reports whether one of the disk's own serials is the volume's ID, or as much of it
// as the bus has room for.
func (d Disk) Holds(volumeID string) bool {
	id := digits(volumeID)
	return id != "" && slices.ContainsFunc(d.Serials, func(serial string) bool {
		own := digits(serial)
		return own == id || len(own) >= shortDigits && strings.HasPrefix(id, own)
	})
}

// NamesAVolume reports whether one of the disk's serials has the form of a volume ID.
func (d Disk) NamesAVolume() bool {
	return slices.ContainsFunc(d.Serials, func(serial string) bool {
		return volumeSerial.MatchString(bare(serial))
	})
}

// bare drops the prefix with which sysfs names the kind of an identifier.
func bare(serial string) string {
	serial = strings.ToLower(serial)
	for _, kind := range []string{"naa.", "eui.", "uuid."} {
		serial = strings.TrimPrefix(serial, kind)
	}
	return serial
}

func digits(serial string) string {
	return strings.ReplaceAll(bare(serial), "-", "")
}

// unitSerial decodes SCSI page 0x80: the device type, the page code, a length and the text.
func unitSerial(page []byte) string {
	const header = 4
	if len(page) < header || page[1] != 0x80 {
		return ""
	}
	end := header + int(binary.BigEndian.Uint16(page[2:]))
	if end > len(page) {
		return ""
	}
	return trim(page[header:end])
}
