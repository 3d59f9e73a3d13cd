package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/mount-utils"
)

// readOnlySuffix names the short-lived mount beside a read-only target. See BindFolder.
const readOnlySuffix = ".readonly"

// MountDisk mounts the disk's filesystem on a folder, which it makes if need be.
func (h *Host) MountDisk(disk Disk, path, fsType string, options []string) error {
	device, err := h.device(disk)
	if err != nil {
		return err
	}
	if err := makeTarget(path, true); err != nil {
		return err
	}
	// The CSI specification warns that mount options may hold secrets.
	return h.mounter().MountSensitive(device, path, fsType, nil, options)
}

// BindFolder shows the filesystem mounted at source on a folder, which it makes if need be.
func (h *Host) BindFolder(source, path string, readOnly bool) error {
	if !readOnly {
		return h.bind(source, path)
	}
	// A remount does not propagate from the plugin's container to the node, but a new mount does,
	// with the flags of its source. So the target is bound from a mount that is read-only already.
	between := path + readOnlySuffix
	if err := h.cleanUp(between); err != nil {
		return err
	}
	err := h.bind(source, between, "ro")
	if err == nil {
		err = h.bind(between, path)
	}
	return errors.Join(err, h.cleanUp(between))
}

func (h *Host) bind(source, folder string, options ...string) error {
	if err := makeTarget(folder, true); err != nil {
		return err
	}
	return h.mounter().MountSensitive(source, folder, "", append(options, "bind"), nil)
}

// BindDisk shows the raw disk on a file, which it makes if need be. A bind mount names only a
// device number, so a loop device keeps the disk open, and its number taken, until Release.
func (h *Host) BindDisk(disk Disk, path string, readOnly bool) error {
	device, err := h.device(disk)
	if err != nil {
		return err
	}
	// The file comes first, since Release looks for a loop device only where there is one.
	if err := makeTarget(path, false); err != nil {
		return err
	}
	if err := h.detachLoops(path); err != nil {
		return err
	}
	loop, err := h.attachLoop(disk, path, readOnly)
	if err != nil {
		return fmt.Errorf("attach a loop device to %s, which takes Linux 5.8 and the loop module: %w", disk, err)
	}
	if readOnly {
		device = loop
	}
	return h.mounter().MountSensitive(device, path, "", []string{"bind"}, nil)
}

// makeTarget refuses a symbolic link, which mount would follow to some other place.
func makeTarget(path string, folder bool) error {
	info, err := os.Lstat(path)
	switch {
	case err == nil && (folder && info.IsDir() || !folder && info.Mode().IsRegular()):
		return nil
	case err == nil:
		return fmt.Errorf("%s is in the way: it has the mode %s. Remove it on the node", path, info.Mode())
	case folder:
		return os.MkdirAll(path, 0o750)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o600)
}

// Release undoes MountDisk, BindFolder or BindDisk, and removes the path. It never removes a
// user's files.
func (h *Host) Release(path string) error {
	return errors.Join(h.cleanUp(path+readOnlySuffix), h.cleanUp(path))
}

func (h *Host) cleanUp(path string) error {
	// mount-utils unmounts once, but cloud-provider-openstack stacked mounts.
	for {
		_, mounted, err := h.MountAt(path)
		if err != nil {
			return err
		}
		if !mounted {
			break
		}
		if err := h.mounter().Unmount(path); err != nil {
			return err
		}
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
	case info.IsDir():
		err = h.SetFormatRecord(path, "")
	case !info.Mode().IsRegular():
		return os.Remove(path) // umount would follow a symbolic link.
	case info.Size() > 0:
		err = fmt.Errorf("%s is a file with content, not a mount point. Move it away on the node", path)
	default:
		err = h.detachLoops(path)
	}
	if err != nil {
		return err
	}
	return mount.CleanupMountPoint(path, h.mounter(), true)
}

// customMounter runs --mounter-path for every mount. mount-utils would run it only for network
// filesystems, and with other arguments.
type customMounter struct {
	mount.Interface
	program string
}

func (m customMounter) MountSensitive(source, target, fsType string, options, sensitive []string) error {
	if !slices.Contains(options, "bind") {
		args, _ := mount.MakeMountArgsSensitive(source, target, fsType, options, sensitive)
		return m.run(args...)
	}
	if err := m.run("-o", "bind", source, target); err != nil || !slices.Contains(options, "ro") {
		return err
	}
	// With no source given, mount keeps flags such as nosuid.
	return m.run("-o", "remount,bind,ro", target)
}

func (m customMounter) run(args ...string) error {
	_, err := run(context.Background(), m.program, args...)
	return err
}
