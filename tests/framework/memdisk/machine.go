package memdisk

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/google/uuid"

	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/csi/node"
)

const rootVolume = "root-disk"

// Machine implements node.Machine. Set its fields before it is used.
type Machine struct {
	// RealPaths makes and removes mount points on the real filesystem, as csi-sanity expects.
	RealPaths bool
	// Before runs ahead of each method that reads or writes a disk's content or mounts it, with the
	// method's name. It may change the machine, and its error is the method's.
	Before func(method string) error

	store     *Store
	attached  []*attachment
	addresses map[string][]string
	records   map[string]string
	mappings  []host.Mapping
	mounts    []mount
	scans     int
}

var _ node.Machine = (*Machine)(nil)

type attachment struct {
	volumeID string
	disk     host.Disk
}

func newMachine(store *Store) *Machine {
	m := &Machine{store: store, addresses: map[string][]string{}, records: map[string]string{}}
	*store.volume(rootVolume) = Volume{
		Bytes: 20 << 30, Content: host.Content{Other: "a gpt partition table"}, Data: "the system",
	}
	m.attach(rootVolume, 0).Serials = nil
	return m
}

func (m *Machine) lock() (unlock func()) {
	m.store.mu.Lock()
	return m.store.mu.Unlock
}

// Attach plugs a volume in as a virtio disk under the first free name, and returns its path.
// The edits may make it another kind of disk.
func (m *Machine) Attach(volumeID string, bytes int64, edits ...func(*host.Disk)) string {
	defer m.lock()()
	disk := m.attach(volumeID, bytes)
	for _, edit := range edits {
		edit(disk)
	}
	return "/dev/" + disk.Name
}

func (m *Machine) attach(volumeID string, bytes int64) *host.Disk {
	volume := m.store.volume(volumeID)
	volume.Bytes = max(volume.Bytes, bytes)
	for _, a := range m.attached {
		if a.volumeID == volumeID {
			return &a.disk
		}
	}
	for index := 0; ; index++ {
		number := host.DeviceNumber(fmt.Sprintf("252:%d", index*16))
		// As in the kernel, a mount or mapping keeps the number of a detached disk from being reused.
		if m.numbered(number) != nil ||
			slices.ContainsFunc(m.mappings, func(mp host.Mapping) bool { return mp.Backing == number }) ||
			slices.ContainsFunc(m.mounts, func(mt mount) bool { return mt.Device == number }) {
			continue
		}
		name := string(rune('a' + index%26))
		if index >= 26 {
			name = string(rune('a'+index/26-1)) + name
		}
		a := &attachment{volumeID: volumeID, disk: host.Disk{
			Name: "vd" + name, Number: number, Bus: host.Virtio, Bytes: volume.Bytes,
			Serials: []string{volumeID[:min(len(volumeID), 20)]},
		}}
		m.attached = append(m.attached, a)
		return &a.disk
	}
}

// Detach unplugs a volume, mounted or not.
func (m *Machine) Detach(volumeID string) {
	defer m.lock()()
	m.attached = slices.DeleteFunc(m.attached, func(a *attachment) bool { return a.volumeID == volumeID })
}

// SetAddress says where on a bus udev has seen a disk.
func (m *Machine) SetAddress(bus, address, diskName string) {
	defer m.lock()()
	m.addresses[bus+"-"+address] = []string{diskName}
}

// Scans counts the scans for new disks.
func (m *Machine) Scans() int {
	defer m.lock()()
	return m.scans
}

func (m *Machine) numbered(number host.DeviceNumber) *attachment {
	for _, a := range m.attached {
		if a.disk.Number == number {
			return a
		}
	}
	return m.decrypted(number)
}

func (m *Machine) view(a *attachment) host.Disk {
	if a.disk.Bus == host.Virtio {
		a.disk.Bytes = m.store.volume(a.volumeID).Bytes
	}
	return a.disk
}

// onDisk runs work on whatever is attached under the disk's number now.
func (m *Machine) onDisk(method string, disk host.Disk, work func(*attachment, *Volume) error) error {
	if err := m.before(method); err != nil {
		return err
	}
	defer m.lock()()
	a := m.numbered(disk.Number)
	if a == nil {
		return fmt.Errorf("/dev/%s: no such device", disk.Name)
	}
	return work(a, m.store.volume(a.volumeID))
}

func (m *Machine) before(method string) error {
	if m.Before == nil || method == "" {
		return nil
	}
	return m.Before(method)
}

// Disks implements node.Machine.
func (m *Machine) Disks() ([]host.Disk, error) {
	defer m.lock()()
	var disks []host.Disk
	for _, a := range m.attached {
		disks = append(disks, m.view(a))
	}
	return disks, nil
}

// DiskNumbered implements node.Machine.
func (m *Machine) DiskNumbered(number host.DeviceNumber) (host.Disk, bool, error) {
	defer m.lock()()
	if a := m.numbered(number); a != nil {
		return m.view(a), true, nil
	}
	return host.Disk{}, false, nil
}

// DisksAt implements node.Machine.
func (m *Machine) DisksAt(bus, address string) []string {
	defer m.lock()()
	return m.addresses[bus+"-"+address]
}

// Hold implements node.Machine. It keeps no number taken, so tests can swap a disk at any step.
func (m *Machine) Hold(disk host.Disk) (io.Closer, error) {
	return io.NopCloser(nil), m.onDisk("", disk, func(*attachment, *Volume) error { return nil })
}

// RemoveStale implements node.Machine.
func (m *Machine) RemoveStale(disk host.Disk) error {
	defer m.lock()()
	m.attached = slices.DeleteFunc(m.attached, func(a *attachment) bool {
		return a.disk.Number == disk.Number && a.disk.State.Stale()
	})
	return nil
}

// InUse implements node.Machine.
func (m *Machine) InUse(disk host.Disk) (used bool, err error) {
	err = m.onDisk("", disk, func(a *attachment, _ *Volume) error {
		used = a.volumeID == rootVolume ||
			slices.ContainsFunc(m.mounts, func(mt mount) bool {
				return mt.Device == disk.Number && mt.Filesystem != ""
			})
		return nil
	})
	return used, err
}

// ScanForDisks implements node.Machine.
func (m *Machine) ScanForDisks() error {
	defer m.lock()()
	m.scans++
	return nil
}

// RescanSize implements node.Machine.
func (m *Machine) RescanSize(disk host.Disk) error {
	return m.onDisk("", disk, func(a *attachment, v *Volume) error {
		a.disk.Bytes = v.Bytes
		return nil
	})
}

// Inspect implements node.Machine.
func (m *Machine) Inspect(_ context.Context, disk host.Disk) (content host.Content, err error) {
	err = m.onDisk("Inspect", disk, func(_ *attachment, v *Volume) error {
		content = v.Content
		return nil
	})
	return content, err
}

// ReadsAs implements node.Machine.
func (m *Machine) ReadsAs(disk host.Disk, pattern host.Pattern) (matches bool, err error) {
	err = m.onDisk("ReadsAs", disk, func(_ *attachment, v *Volume) error {
		matches = v.Data == "" && v.FilesystemUUID == uuid.Nil && v.Unwritten == pattern
		return nil
	})
	return matches, err
}

// HasTraceOf implements node.Machine.
func (m *Machine) HasTraceOf(disk host.Disk, filesystem uuid.UUID) (found bool, err error) {
	err = m.onDisk("", disk, func(_ *attachment, v *Volume) error {
		found = v.FilesystemUUID == filesystem
		return nil
	})
	return found, err
}

// FormatRecord implements node.Machine.
func (m *Machine) FormatRecord(folder string) string {
	defer m.lock()()
	return m.records[folder]
}

// SetFormatRecord implements node.Machine.
func (m *Machine) SetFormatRecord(folder, text string) error {
	defer m.lock()()
	m.records[folder] = text
	return nil
}

// Format implements node.Machine.
func (m *Machine) Format(_ context.Context, disk host.Disk, format host.Format) error {
	return m.onDisk("Format", disk, func(a *attachment, _ *Volume) error {
		m.store.format(a.volumeID, format)
		return nil
	})
}

// Repair implements node.Machine.
func (m *Machine) Repair(_ context.Context, disk host.Disk, _ string) error {
	return m.onDisk("Repair", disk, func(_ *attachment, v *Volume) error {
		v.Repairs++
		return nil
	})
}

// GrowsMounted implements node.Machine.
func (*Machine) GrowsMounted(string) bool { return true }

// Grow implements node.Machine.
func (m *Machine) Grow(_ context.Context, disk host.Disk, _, _ string) error {
	return m.onDisk("Grow", disk, func(a *attachment, v *Volume) error {
		v.FilesystemBytes = m.view(a).Bytes
		v.Grows++
		return nil
	})
}

// FilesystemBytes implements node.Machine.
func (m *Machine) FilesystemBytes(_ context.Context, disk host.Disk, _, _ string) (bytes int64, err error) {
	err = m.onDisk("", disk, func(_ *attachment, v *Volume) error {
		bytes = v.FilesystemBytes
		return nil
	})
	return bytes, err
}
