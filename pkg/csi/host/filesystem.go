package host

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	"k8s.io/mount-utils"
	utilexec "k8s.io/utils/exec"
)

// e2fsck exits with a sum of bits, of which the lower two mean that it repaired something.
const (
	fsckRepaired    = 1 | 2
	fsckUncorrected = 4
	fsckCannotRun   = 8
)

var (
	extSize   = regexp.MustCompile(`(?ms)^Block count:\s+(\d+)$.*^Block size:\s+(\d+)$`)
	extClean  = regexp.MustCompile(`(?m)^Filesystem state:\s+clean$`)
	xfsSize   = regexp.MustCompile(`(?m)^data\s+=\s+bsize=(\d+)\s+blocks=(\d+),`)
	btrfsSize = regexp.MustCompile(`(?m)^\s*Device size:\s+(\d+)$`)
)

// IsExt reports whether a filesystem type is ext2, ext3 or ext4.
func IsExt(fsType string) bool {
	return fsType == "ext2" || fsType == "ext3" || fsType == "ext4"
}

// Manages reports whether filesystems of this type can be made and grown.
func Manages(fsType string) bool {
	return IsExt(fsType) || fsType == "xfs" || fsType == "btrfs"
}

// Format describes a filesystem to make.
type Format struct {
	Type    string
	Options []string
	// UUID becomes the UUID of ext and XFS, and the label of btrfs.
	UUID uuid.UUID
	// Overwrite turns off mkfs.xfs's own refusal of a disk that has a signature.
	Overwrite bool
}

// ParseMkfsOptions splits a StorageClass's options at blanks. It refuses paths, through
// which mkfs would write to a second device or copy the node's files into the volume.
func ParseMkfsOptions(text string) ([]string, error) {
	options := strings.Fields(text)
	if len(options) > 0 && !strings.HasPrefix(options[0], "-") {
		return nil, fmt.Errorf("mkfs options must start with a flag, such as -i 8192, not with %q", options[0])
	}
	for _, option := range options {
		if strings.Contains(option, "/") {
			return nil, fmt.Errorf("mkfs option %q must not hold a path", option)
		}
	}
	return options, nil
}

// Traceable reports whether HasTraceOf will find UUID. The options can set another in its place.
func (f Format) Traceable() bool {
	flags := []string{"-U", "uuid="}
	if f.Type == "btrfs" {
		flags = []string{"-L", "--label"}
	}
	return !slices.ContainsFunc(f.Options, func(option string) bool {
		return slices.ContainsFunc(flags, func(flag string) bool { return strings.Contains(option, flag) })
	})
}

// Format makes a filesystem on the whole disk.
func (h *Host) Format(ctx context.Context, disk Disk, format Format) error {
	path, err := h.device(disk)
	if err != nil {
		return err
	}
	var defaults []string
	switch {
	case IsExt(format.Type):
		defaults = []string{"-m0"} // Blocks reserved for root only take space from pods.
	case !Manages(format.Type):
		return fmt.Errorf("cannot make a filesystem of type %q", format.Type)
	case format.Overwrite:
		defaults = []string{"-f"}
	}
	switch {
	case !format.Traceable():
	case format.Type == "btrfs":
		// Given a UUID, mkfs.btrfs reads every disk of the node, and would wait for one that hangs.
		defaults = append(defaults, "-L", format.UUID.String())
	case format.Type == "xfs":
		defaults = append(defaults, "-m", "uuid="+format.UUID.String())
	default:
		defaults = append(defaults, "-U", format.UUID.String())
	}
	_, err = run(ctx, "mkfs."+format.Type, slices.Concat(defaults, format.Options, []string{path})...)
	return err
}

// Repair makes the repairs to an unmounted filesystem that are safe unattended. XFS and
// btrfs do that themselves as they are mounted.
func (h *Host) Repair(ctx context.Context, disk Disk, fsType string) error {
	if !IsExt(fsType) {
		return nil
	}
	return h.checkExt(ctx, disk, "-p")
}

func (h *Host) checkExt(ctx context.Context, disk Disk, flags string) error {
	path, err := h.device(disk)
	if err != nil {
		return err
	}
	_, err = run(ctx, "e2fsck", flags, path)
	code := exitCode(err)
	// For a feature that it does not know, e2fsck also reports errors that it has not looked for.
	if code == fsckCannotRun|fsckUncorrected && markedClean(ctx, path) {
		code = fsckCannotRun
	}
	switch {
	case err == nil:
	case code < 0:
		return fmt.Errorf("the filesystem check did not run to its end, so it is not known to be sound: %w", err)
	case code&fsckUncorrected != 0:
		return fmt.Errorf("the filesystem needs a check by hand: snapshot the volume, then run `e2fsck /dev/%s` "+
			"on the node. %w", disk.Name, err)
	case code&^fsckRepaired == 0:
		klog.FromContext(ctx).Info("Repaired a filesystem", "disk", disk.Name)
	default:
		// The kernel may know features that e2fsck does not, and makes its own checks.
		klog.FromContext(ctx).Error(err, "Could not check a filesystem", "disk", disk.Name)
	}
	return nil
}

// markedClean reports whether the kernel has recorded no error in an ext filesystem.
func markedClean(ctx context.Context, device string) bool {
	superblock, err := run(ctx, "dumpe2fs", "-fh", device)
	return err == nil && extClean.MatchString(superblock)
}

// GrowsMounted is false for a filesystem that the kernel will not let this process grow
// while it is mounted.
func (h *Host) GrowsMounted(fsType string) bool {
	if !IsExt(fsType) {
		return true
	}
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

// Grow makes the filesystem fill its disk. An empty mountPath means an unmounted ext filesystem.
func (h *Host) Grow(ctx context.Context, disk Disk, fsType, mountPath string) error {
	path, err := h.device(disk)
	if err != nil {
		return err
	}
	if mountPath == "" {
		if err := h.checkExt(ctx, disk, "-fp"); err != nil {
			return err
		}
	}
	if IsExt(fsType) && isExt2(ctx, path) {
		_, err = run(ctx, "resize2fs", path) // mount-utils refuses this type.
	} else {
		_, err = mount.NewResizeFs(utilexec.New()).Resize(path, mountPath)
	}
	return err
}

// isExt2 asks the disk, because an ext2 filesystem is usually mounted as ext4.
func isExt2(ctx context.Context, device string) bool {
	output, _ := run(ctx, "blkid", "-p", "-o", "export", device) // The resize reports a disk that cannot be read.
	return parseProbe(output).Filesystem == "ext2"
}

// FilesystemBytes is how much of its disk the filesystem covers, its own records included.
func (h *Host) FilesystemBytes(ctx context.Context, disk Disk, fsType, mountPath string) (int64, error) {
	path, err := h.device(disk)
	if err != nil {
		return 0, err
	}
	switch {
	case IsExt(fsType):
		return measure(ctx, extSize, "dumpe2fs", "-fh", path)
	case fsType == "xfs":
		return measure(ctx, xfsSize, "xfs_growfs", "-n", mountPath)
	case fsType == "btrfs":
		return measure(ctx, btrfsSize, "btrfs", "filesystem", "usage", "-b", mountPath)
	}
	return 0, fmt.Errorf("cannot measure a filesystem of type %q", fsType)
}

// measure multiplies the numbers that factors picks from a program's output.
func measure(ctx context.Context, factors *regexp.Regexp, program string, args ...string) (int64, error) {
	output, err := run(ctx, program, args...)
	if err != nil {
		return 0, err
	}
	match := factors.FindStringSubmatch(output)
	if match == nil {
		return 0, fmt.Errorf("%s did not print the filesystem's size", program)
	}
	size := int64(1)
	for _, text := range match[1:] {
		factor, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return 0, fmt.Errorf("%s printed a bad size: %w", program, err)
		}
		size *= factor
	}
	return size, nil
}
