package node

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/contract"
)

// maxPath is the kernel's own limit.
const maxPath = 4095

var (
	volumeIDForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)
	fsTypeForm   = regexp.MustCompile(`^[a-z0-9]{0,32}$`)
)

// volumeUse is a volume and how a pod wants to use it.
type volumeUse struct {
	volumeID string
	block    bool
	// encrypted is true for a volume that the node encrypts.
	encrypted bool
	// fsType is empty if the request leaves it open.
	fsType         string
	flags          []string
	mode           csi.VolumeCapability_AccessMode_Mode
	volumeContext  map[string]string
	publishContext map[string]string
}

// useRequest is what the stage and publish requests have in common.
type useRequest interface {
	GetVolumeId() string
	GetVolumeCapability() *csi.VolumeCapability
	GetVolumeContext() map[string]string
	GetPublishContext() map[string]string
}

func parseUse(request useRequest) (volumeUse, error) {
	// An inline volume that claims to be encrypted fails later, since it has no staging path.
	if given := request.GetVolumeContext(); contract.IsSet(given, contract.Ephemeral) &&
		given[contract.Encryption] == "" {
		return volumeUse{}, status.Error(codes.Unimplemented,
			"inline CSI volumes are not supported; use a generic ephemeral volume")
	}
	if err := checkVolumeID(request.GetVolumeId()); err != nil {
		return volumeUse{}, err
	}
	capability := request.GetVolumeCapability()
	if capability.GetBlock() == nil && capability.GetMount() == nil {
		return volumeUse{}, invalid("a volume capability with a block or mount access type is required")
	}
	u := volumeUse{
		volumeID: request.GetVolumeId(), block: capability.GetBlock() != nil,
		fsType:        strings.ToLower(strings.TrimSpace(capability.GetMount().GetFsType())),
		mode:          capability.GetAccessMode().GetMode(),
		volumeContext: request.GetVolumeContext(), publishContext: request.GetPublishContext(),
	}
	switch encryption := u.volumeContext[contract.Encryption]; encryption {
	case "":
	case contract.LUKS:
		u.encrypted = true
	default:
		return volumeUse{}, invalid("the PersistentVolume's attribute %s is %.40q, but this node knows only %q: "+
			"correct it, or upgrade the node plugin", contract.Encryption, encryption, contract.LUKS)
	}
	if !fsTypeForm.MatchString(u.fsType) {
		return volumeUse{}, invalid("the PersistentVolume's fsType %.40q is not a filesystem type such as "+
			"ext4, xfs or btrfs", u.fsType)
	}
	for _, entry := range capability.GetMount().GetMountFlags() {
		for flag := range strings.SplitSeq(entry, ",") {
			flag = strings.TrimSpace(flag)
			if slices.Contains([]string{"bind", "rbind", "move", "remount"}, flag) {
				return volumeUse{}, invalid("the mount option %q does not apply to a volume: "+
					"remove it from the PersistentVolume's mountOptions", flag)
			}
			if flag != "" {
				u.flags = append(u.flags, flag)
			}
		}
	}
	return u, nil
}

// readOnly reports whether the disk must not be formatted, repaired or grown.
func (u volumeUse) readOnly() bool {
	return u.mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY ||
		u.mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY ||
		slices.Contains(u.flags, "ro")
}

// shared reports whether another node may have the disk mounted too.
func (u volumeUse) shared() bool {
	return u.mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY ||
		u.mode == csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER ||
		u.mode == csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
}

func (u volumeUse) isCopy() bool {
	return contract.IsCopy(u.volumeContext, u.publishContext)
}

func checkVolumeID(id string) error {
	if id == "" {
		return invalid("the volume ID is required")
	}
	if !volumeIDForm.MatchString(id) {
		return invalid("%.140q is not a Cinder volume ID: correct the PersistentVolume's spec.csi.volumeHandle", id)
	}
	return nil
}

// cleanPath accepts only an absolute path with no "..".
func cleanPath(field, path string) (string, error) {
	if path == "" {
		return "", invalid("the %s is required", field)
	}
	clean := filepath.Clean(path)
	if !filepath.IsAbs(path) || clean == "/" || len(path) > maxPath || strings.ContainsRune(path, 0) ||
		slices.Contains(strings.Split(path, "/"), "..") {
		return "", invalid(`the %s %.200q must be an absolute path below /, with no ".." and at most %d bytes`,
			field, path, maxPath)
	}
	return clean, nil
}

// volumePath checks the arguments of a call about a volume that should be mounted already.
// The specification wants NotFound for any path that does not hold it.
func volumePath(volumeID, path string) (string, error) {
	if err := checkVolumeID(volumeID); err != nil {
		return "", err
	}
	clean, err := cleanPath("volume path", path)
	if err != nil && path != "" {
		return "", status.Error(codes.NotFound, status.Convert(err).Message())
	}
	return clean, err
}
