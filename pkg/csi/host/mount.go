package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Mount is a mounted filesystem, or a disk bound to a file.
type Mount struct {
	Path string
	// Device is empty if no block device is behind the mount.
	Device DeviceNumber
	// Filesystem is its type, and empty for a disk bound to a file.
	Filesystem string
	// ReadOnly is true if this mount was made read-only.
	ReadOnly bool
	// Halted is true if the mount is writable but its filesystem has stopped taking writes.
	Halted bool
}

// Usage counts bytes or inodes.
type Usage struct {
	Total, Available, Used int64
}

// MountAt finds the topmost mount at path.
func (h *Host) MountAt(path string) (Mount, bool, error) {
	// Only the parent is resolved: a filesystem that has failed refuses even lstat.
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return Mount{}, false, nil
	}
	if err != nil {
		return Mount{}, false, err
	}
	resolved := filepath.Join(parent, filepath.Base(path))
	entries, err := mountinfo.GetMounts(func(entry *mountinfo.Info) (skip, stop bool) {
		return entry.Mountpoint != resolved, false
	})
	if err != nil || len(entries) == 0 {
		return Mount{}, false, err
	}
	return describe(entries[len(entries)-1]), true, nil
}

// MountsOf lists the mounts of a disk, oldest first.
func (h *Host) MountsOf(disk Disk) ([]Mount, error) {
	entries, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	var mounts []Mount
	for _, entry := range entries {
		if mount := describe(entry); mount.Device == disk.Number {
			mounts = append(mounts, mount)
		}
	}
	return mounts, nil
}

func describe(entry *mountinfo.Info) Mount {
	state := strings.Split(entry.VFSOptions, ",")
	mount := Mount{
		Path: entry.Mountpoint, Filesystem: entry.FSType,
		ReadOnly: slices.Contains(strings.Split(entry.Options, ","), "ro"),
	}
	// A file of /dev that was bound somewhere. In some containers /dev is a tmpfs.
	if entry.Root != "/" && (entry.FSType == "devtmpfs" || entry.FSType == "tmpfs") {
		if number, err := deviceNumber(entry.Mountpoint); err == nil {
			mount.Device, mount.Filesystem = number, ""
		}
		return mount
	}
	if entry.Major != 0 {
		mount.Device = DeviceNumber(fmt.Sprintf("%d:%d", entry.Major, entry.Minor))
	} else if entry.FSType == "btrfs" {
		mount.Device, _ = deviceNumber(entry.Source) // btrfs reports a number of its own making.
	}
	mount.Halted = !mount.ReadOnly && slices.ContainsFunc(state, func(option string) bool {
		return option == "ro" || option == "emergency_ro" || option == "shutdown"
	})
	return mount
}

// MountDisk mounts the disk's filesystem on a folder, which it makes if need be.
func (h *Host) MountDisk(ctx context.Context, disk Disk, path, fsType string, options []string) error {
	device, err := h.device(disk)
	if err != nil {
		return err
	}
	if err := makeTarget(path, true); err != nil {
		return err
	}
	args := []string{"-t", fsType}
	if len(options) > 0 {
		args = append(args, "-o", strings.Join(options, ","))
	}
	_, err = run(ctx, h.mounter, append(args, device, path)...)
	return err
}

// BindFolder shows the filesystem mounted at source on a folder, which it makes if need be.
func (h *Host) BindFolder(ctx context.Context, source, path string) error {
	return h.bind(ctx, source, path, true)
}

// BindDisk shows the raw disk on a file, which it makes if need be.
func (h *Host) BindDisk(ctx context.Context, disk Disk, path string) error {
	device, err := h.device(disk)
	if err != nil {
		return err
	}
	return h.bind(ctx, device, path, false)
}

func (h *Host) bind(ctx context.Context, source, path string, folder bool) error {
	if err := makeTarget(path, folder); err != nil {
		return err
	}
	_, err := run(ctx, h.mounter, "-o", "bind", source, path)
	return err
}

// MakeReadOnly changes one mount. As a step of its own it keeps flags such as nosuid,
// which "mount -o bind,ro" would clear.
func (h *Host) MakeReadOnly(ctx context.Context, path string) error {
	_, err := run(ctx, h.mounter, "-o", "remount,bind,ro", path)
	return err
}

// makeTarget refuses a symbolic link, which mount would follow to some other place.
func makeTarget(path string, folder bool) error {
	info, err := os.Lstat(path)
	switch {
	case err == nil && (folder && info.IsDir() || !folder && info.Mode().IsRegular()):
		return nil
	case err == nil:
		return fmt.Errorf("%s is in the way: it has the mode %s", path, info.Mode())
	case folder:
		return os.MkdirAll(path, 0o750)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o600)
}

// Release unmounts everything at path and removes it. It never removes a folder's content.
func (h *Host) Release(path string) error {
	for {
		_, mounted, err := h.MountAt(path)
		if err != nil {
			return err
		}
		if !mounted {
			break
		}
		if err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); err != nil {
			return &fs.PathError{Op: "unmount", Path: path, Err: err}
		}
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return fmt.Errorf("%s is a file with content, not a mount point", path)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Usage reports how full the filesystem at path is.
func (h *Host) Usage(path string) (space, inodes Usage, err error) {
	// An XFS that has shut down still answers statfs, but not stat.
	if _, err := os.Stat(path); err != nil {
		return Usage{}, Usage{}, err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return Usage{}, Usage{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	count := func(total, available, free uint64, unit int64) Usage {
		return Usage{Total: int64(total) * unit, Available: int64(available) * unit, Used: int64(total-free) * unit}
	}
	block := int64(stat.Bsize) //nolint:unconvert // Narrower on some platforms.
	return count(stat.Blocks, stat.Bavail, stat.Bfree, block), count(stat.Files, stat.Ffree, stat.Ffree, 1), nil
}
