package memdisk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/moorline/moorline/pkg/csi/host"
)

type mount struct {
	host.Mount
	options []string
}

func (m *Machine) top(path string) *mount {
	for i := range slices.Backward(m.mounts) {
		if m.mounts[i].Path == path {
			return &m.mounts[i]
		}
	}
	return nil
}

func (m *Machine) add(added mount) error {
	m.mounts = append(m.mounts, added)
	switch {
	case !m.RealPaths:
		return nil
	case added.Filesystem == "":
		return os.WriteFile(added.Path, nil, 0o600)
	}
	return os.MkdirAll(added.Path, 0o750)
}

// Mounts lists the paths of all mounts, a stacked one twice.
func (m *Machine) Mounts() []string {
	defer m.lock()()
	var paths []string
	for _, mt := range m.mounts {
		paths = append(paths, mt.Path)
	}
	return paths
}

// MountOptions returns what the filesystem at path was mounted with.
func (m *Machine) MountOptions(path string) []string {
	defer m.lock()()
	if mt := m.top(path); mt != nil {
		return mt.options
	}
	return nil
}

// Reboot drops every mount and mapping.
func (m *Machine) Reboot() {
	defer m.lock()()
	m.mounts, m.mappings = nil, nil
}

// Write stores data on the volume that is mounted at path, as a pod would.
func (m *Machine) Write(path, data string) error {
	return m.onPath(path, func(mt *mount, v *Volume) error {
		if mt.ReadOnly {
			return fmt.Errorf("%s is read-only", path)
		}
		v.Data = data
		return nil
	})
}

// Read returns the data of the volume that is mounted at path.
func (m *Machine) Read(path string) (data string, err error) {
	err = m.onPath(path, func(_ *mount, v *Volume) error {
		data = v.Data
		return nil
	})
	return data, err
}

func (m *Machine) onPath(path string, work func(*mount, *Volume) error) error {
	defer m.lock()()
	mt := m.top(path)
	if mt == nil || m.numbered(mt.Device) == nil {
		return fmt.Errorf("no attached disk is mounted at %s", path)
	}
	return work(mt, m.store.volume(m.numbered(mt.Device).volumeID))
}

// MountAt implements node.Machine.
func (m *Machine) MountAt(path string) (host.Mount, bool, error) {
	defer m.lock()()
	if mt := m.top(path); mt != nil {
		return mt.Mount, true, nil
	}
	return host.Mount{}, false, nil
}

// MountsOf implements node.Machine.
func (m *Machine) MountsOf(disk host.Disk) ([]host.Mount, error) {
	defer m.lock()()
	var mounts []host.Mount
	for _, mt := range m.mounts {
		if mt.Device == disk.Number {
			mounts = append(mounts, mt.Mount)
		}
	}
	return mounts, nil
}

// MountDisk implements node.Machine.
func (m *Machine) MountDisk(disk host.Disk, path, fsType string, options []string) error {
	return m.onDisk("MountDisk", disk, func(_ *attachment, v *Volume) error {
		if v.Unfinished || v.Filesystem != fsType && (!host.IsExt(v.Filesystem) || fsType != "ext4") {
			return fmt.Errorf("mount: /dev/%s holds no %s", disk.Name, fsType)
		}
		return m.add(mount{options: options, Mount: host.Mount{
			Path: path, Device: disk.Number, Filesystem: fsType, ReadOnly: slices.Contains(options, "ro"),
		}})
	})
}

// BindFolder implements node.Machine. Like the kernel, it also binds a folder that is no mount.
func (m *Machine) BindFolder(source, path string, readOnly bool) error {
	if err := m.before("BindFolder"); err != nil {
		return err
	}
	defer m.lock()()
	bound := mount{Mount: host.Mount{Device: "252:1", Filesystem: "ext4"}}
	if mt := m.top(source); mt != nil {
		bound = *mt
	}
	bound.Path, bound.ReadOnly = path, bound.ReadOnly || readOnly
	return m.add(bound)
}

// BindDisk implements node.Machine.
func (m *Machine) BindDisk(disk host.Disk, path string, readOnly bool) error {
	return m.onDisk("", disk, func(*attachment, *Volume) error {
		return m.add(mount{Mount: host.Mount{Path: path, Device: disk.Number, ReadOnly: readOnly}})
	})
}

// GrowBinds implements node.Machine. A bind here has no size of its own.
func (*Machine) GrowBinds(host.Disk) error { return nil }

// Release implements node.Machine.
func (m *Machine) Release(path string) error {
	defer m.lock()()
	m.mounts = slices.DeleteFunc(m.mounts, func(mt mount) bool { return mt.Path == path })
	delete(m.records, path)
	if !m.RealPaths {
		return nil
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Usage implements node.Machine.
func (m *Machine) Usage(path string) (space, inodes host.Usage, err error) {
	err = m.onPath(path, func(_ *mount, v *Volume) error {
		used := int64(len(v.Data))
		space = host.Usage{Total: v.FilesystemBytes, Used: used, Available: v.FilesystemBytes - used}
		inodes = host.Usage{Total: 1000, Used: 1, Available: 999}
		return nil
	})
	return space, inodes, err
}
