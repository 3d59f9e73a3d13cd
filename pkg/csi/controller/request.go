package controller

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	gib = 1 << 30
	// maxGiB and maxText are the widths of Cinder's database columns.
	maxGiB  = math.MaxInt32
	maxText = 255
	// maxID is the specification's limit for a node ID, and twice that for the others.
	maxID = 256
)

// checkID refuses what cannot be a path segment, and the words that are routes of their own.
func checkID(what, id string) error {
	switch {
	case id == "":
		return invalid("the %s is missing", what)
	case len(id) > maxID:
		return invalid("the %s is longer than %d bytes", what, maxID)
	case !plausibleID(id):
		return invalid("the %s %q is not an OpenStack ID", what, id)
	}
	return nil
}

func plausibleID(id string) bool {
	return len(id) <= maxID && id != "detail" && id != "summary" && !strings.ContainsFunc(id, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_'
	})
}

// checkName refuses a name that Cinder would not store as it is, since a retry could not find it.
func checkName(name string) error {
	if name == "" {
		return invalid("the name is missing")
	}
	if err := checkText(name); err != nil {
		return invalid("the name %v", err)
	}
	if strings.TrimSpace(name) != name {
		return invalid("the name %q starts or ends with a blank", name)
	}
	return nil
}

func checkText(text string) error {
	switch {
	case utf8.RuneCountInString(text) > maxText:
		return fmt.Errorf("is longer than %d characters", maxText)
	case !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r == 0 || r > 0xffff }):
		return errors.New("has a character that Cinder cannot store")
	}
	return nil
}

// sizeRange returns the whole sizes that satisfy a capacity range. A zero most is no limit.
func sizeRange(capacity *csi.CapacityRange) (least, most int64, err error) {
	required, limit := capacity.GetRequiredBytes(), capacity.GetLimitBytes()
	if required < 0 || limit < 0 {
		return 0, 0, invalid("the capacity range is negative")
	}
	least, most = max(required-1, 0)/gib+1, limit/gib
	if least > maxGiB {
		return 0, 0, status.Errorf(codes.OutOfRange, "%d GiB is more than Cinder's largest size, %d GiB", least, maxGiB)
	}
	if limit > 0 && least > most {
		return 0, 0, status.Errorf(codes.OutOfRange,
			"Cinder's sizes are whole GiB, and %d GiB is over the limit of %d bytes", least, limit)
	}
	return least, most, nil
}

func checkCapabilities(capabilities ...*csi.VolumeCapability) error {
	if len(capabilities) == 0 {
		return invalid("the volume capabilities are missing")
	}
	for _, capability := range capabilities {
		if capability.GetAccessType() == nil {
			return invalid("the volume capability must say block or mount")
		}
		mode := capability.GetAccessMode().GetMode()
		if _, known := csi.VolumeCapability_AccessMode_Mode_name[int32(mode)]; !known ||
			mode == csi.VolumeCapability_AccessMode_UNKNOWN {
			return invalid("the volume capability has no known access mode")
		}
	}
	return nil
}

func multiNodeWriter(capability *csi.VolumeCapability) bool {
	mode := capability.GetAccessMode().GetMode()
	return mode == csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER ||
		mode == csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER
}

func multiNode(capability *csi.VolumeCapability) bool {
	return multiNodeWriter(capability) ||
		capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

// unsafeSharing says why the capabilities would corrupt a filesystem, or returns nothing.
func unsafeSharing(capabilities []*csi.VolumeCapability, clusterFilesystem bool) string {
	for _, capability := range capabilities {
		if capability.GetMount() == nil || !multiNodeWriter(capability) {
			continue
		}
		if !clusterFilesystem {
			return "a filesystem that several nodes use while one writes gets corrupted: " +
				"use ReadWriteOnce or volumeMode Block, " +
				"or set the StorageClass parameter cluster-filesystem if you run one such as GFS2 or OCFS2"
		}
		fsType := strings.ToLower(cmp.Or(capability.GetMount().GetFsType(), "ext4"))
		if slices.Contains([]string{"ext2", "ext3", "ext4", "xfs", "btrfs"}, fsType) {
			return fsType + " is not a cluster filesystem: set csi.storage.k8s.io/fstype to one that is"
		}
	}
	return ""
}

// canonical spells a UUID as the cloud does. Its database finds one in any case, so a
// hand-written ID would be accepted and then match nothing in a reply.
func canonical(id string) string {
	if uuid.Validate(id) == nil {
		return strings.ToLower(id)
	}
	return id
}
