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

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/setting"
)

const (
	gib = 1 << 30
	// maxGiB is the width of Cinder's database column.
	maxGiB = math.MaxInt32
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
		return invalid("the %s %q is not an OpenStack ID%s", what, id, whereWritten(what))
	}
	return nil
}

// whereWritten names the field in which people write an ID by hand.
func whereWritten(what string) string {
	switch {
	case strings.HasSuffix(what, "volume ID"):
		return ": correct the PersistentVolume's spec.csi.volumeHandle"
	case strings.HasSuffix(what, "snapshot ID"):
		return ": correct the VolumeSnapshotContent's spec.source.snapshotHandle"
	}
	return ""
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
	case utf8.RuneCountInString(text) > volume.MaxText:
		return fmt.Errorf("is longer than %d characters", volume.MaxText)
	case !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r == 0 || r > 0xffff }):
		return errors.New("has a character that Cinder cannot store, such as an emoji")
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
		return 0, 0, status.Errorf(codes.OutOfRange,
			"%d GiB is more than Cinder's largest size, %d GiB: lower the claim's requests.storage", least, maxGiB)
	}
	if limit > 0 && least > most {
		return 0, 0, status.Errorf(codes.OutOfRange,
			"Cinder's sizes are whole GiB, and %d GiB is over the limit of %d bytes: "+
				"raise or remove the claim's limits.storage", least, limit)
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

func rawBlock(capability *csi.VolumeCapability) bool { return capability.GetBlock() != nil }

func multiNodeWriter(capability *csi.VolumeCapability) bool {
	mode := capability.GetAccessMode().GetMode()
	return mode == csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER ||
		mode == csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER
}

func multiNode(capability *csi.VolumeCapability) bool {
	return multiNodeWriter(capability) ||
		capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

func fsTypeOf(capability *csi.VolumeCapability) string {
	return strings.ToLower(cmp.Or(capability.GetMount().GetFsType(), "ext4"))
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
		if fsType := fsTypeOf(capability); host.Manages(fsType) {
			return fsType + " is not a cluster filesystem: set csi.storage.k8s.io/fstype to one that is"
		}
	}
	return ""
}

// unsafeToAttachTwice is unsafeSharing for a volume that exists. A static one has no class to vouch
// for its filesystem, so the filesystem's name will do.
func unsafeToAttachTwice(capability *csi.VolumeCapability, volumeContext map[string]string) string {
	flags := setting.Split(strings.Join(capability.GetMount().GetMountFlags(), ","))
	if slices.Contains(flags, "ro") && !slices.Contains(flags, "rw") {
		return ""
	}
	return unsafeSharing([]*csi.VolumeCapability{capability},
		contract.IsSet(volumeContext, contract.ClusterFilesystem) ||
			slices.Contains([]string{"gfs2", "ocfs2"}, fsTypeOf(capability)))
}

// checkFormattable refuses a new empty volume that no node could put its filesystem on.
func checkFormattable(capabilities []*csi.VolumeCapability) error {
	for _, capability := range capabilities {
		if fsType := fsTypeOf(capability); capability.GetMount() != nil && !host.Manages(fsType) {
			return invalid("no node can format a volume as %s: set csi.storage.k8s.io/fstype to "+
				"ext4, ext3, ext2, xfs or btrfs", setting.Quote(fsType))
		}
	}
	return nil
}

// canonical spells a UUID as the cloud does. Its database finds one in any case, so a
// hand-written ID would be accepted and then match nothing in a reply.
func canonical(id string) string {
	if uuid.Validate(id) == nil {
		return strings.ToLower(id)
	}
	return id
}
