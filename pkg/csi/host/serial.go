package host

import (
	"regexp"
	"slices"
	"strings"
)

// shortDigits is how many hex digits of a volume ID fit in the 20 characters of a virtio or NVMe serial.
const shortDigits = 17

// volumeSerial matches the start of a UUID with its dashes, or of a random UUID without them.
var volumeSerial = regexp.MustCompile(
	`^([0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]|[0-9a-f]{12}4[0-9a-f]{3}[89ab])`)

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
	return slices.ContainsFunc(d.Serials, isVolumeSerial)
}

func isVolumeSerial(serial string) bool {
	return volumeSerial.MatchString(bare(serial))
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
