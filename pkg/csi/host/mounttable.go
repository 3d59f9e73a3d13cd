package host

import (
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
	// ReadOnly is true if this mount refuses writes.
	ReadOnly bool
	// WritesStopped is true if the mount is writable but its filesystem has stopped taking writes.
	WritesStopped bool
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
			// A read-only mount does not stop writes to a device. Only our loop device does.
			mount.Device, mount.Filesystem, mount.ReadOnly = number, "", false
			if backing, ours := loopBacking(entry.Mountpoint, number); ours {
				mount.Device, mount.ReadOnly = backing, true
			}
		}
		return mount
	}
	if entry.Major != 0 {
		mount.Device = DeviceNumber(fmt.Sprintf("%d:%d", entry.Major, entry.Minor))
	} else if entry.FSType == "btrfs" {
		mount.Device, _ = deviceNumber(entry.Source) // btrfs reports a number of its own making.
	}
	mount.WritesStopped = !mount.ReadOnly && slices.ContainsFunc(state, func(option string) bool {
		return option == "ro" || option == "emergency_ro" || option == "shutdown"
	})
	return mount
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
