package memdisk

import (
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/moorline/moorline/pkg/csi/host"
)

// Inside returns the ID under which a store keeps the decrypted content of a LUKS volume.
func Inside(volumeID string) string { return volumeID + "/inside" }

const luksHeaderBytes = 16 << 20

// FormatLUKS implements node.Machine.
func (m *Machine) FormatLUKS(_ context.Context, disk host.Disk, id uuid.UUID, passphrase host.Passphrase) error {
	return m.onDisk("FormatLUKS", disk, func(a *attachment, v *Volume) error {
		m.store.format(a.volumeID, host.Format{UUID: id})
		m.store.format(Inside(a.volumeID), host.Format{})
		*m.store.volume(Inside(a.volumeID)) = Volume{Unwritten: host.Noise}
		v.Content = host.Content{Other: "a crypto_LUKS signature", LUKS: true, Unused: true}
		v.Passphrases = []host.Passphrase{passphrase}
		return nil
	})
}

// MarkLUKSUsed implements node.Machine.
func (m *Machine) MarkLUKSUsed(_ context.Context, disk host.Disk, _ uuid.UUID) error {
	return m.onDisk("MarkLUKSUsed", disk, func(_ *attachment, v *Volume) error {
		v.Unused = false
		return nil
	})
}

func (m *Machine) withKey(method string, disk host.Disk, key host.Passphrase, work func(*attachment, *Volume)) error {
	return m.onDisk(method, disk, func(a *attachment, v *Volume) error {
		if !slices.Contains(v.Passphrases, key) {
			return host.ErrWrongPassphrase
		}
		work(a, v)
		return nil
	})
}

// OpenLUKS implements node.Machine.
func (m *Machine) OpenLUKS(_ context.Context, disk host.Disk, volumeID string, passphrase host.Passphrase) error {
	return m.withKey("OpenLUKS", disk, passphrase, func(a *attachment, _ *Volume) {
		mapping := host.Mapping{
			VolumeID: volumeID, Device: "dm-" + disk.Name, Number: "253" + disk.Number, Backing: disk.Number,
		}
		if !slices.Contains(m.mappings, mapping) {
			m.mappings = append(m.mappings, mapping)
			m.store.volume(Inside(a.volumeID)).Bytes = disk.Bytes - luksHeaderBytes
		}
	})
}

// AddPassphrase implements node.Machine.
func (m *Machine) AddPassphrase(_ context.Context, disk host.Disk, existing, added host.Passphrase) error {
	return m.withKey("AddPassphrase", disk, existing, func(_ *attachment, v *Volume) {
		v.Passphrases = append(slices.Clone(v.Passphrases), added)
	})
}

// RemovePassphrase implements node.Machine.
func (m *Machine) RemovePassphrase(_ context.Context, disk host.Disk, passphrase host.Passphrase) error {
	return m.withKey("RemovePassphrase", disk, passphrase, func(_ *attachment, v *Volume) {
		at := slices.Index(v.Passphrases, passphrase)
		v.Passphrases = slices.Concat(v.Passphrases[:at], v.Passphrases[at+1:])
	})
}

// Mappings implements node.Machine.
func (m *Machine) Mappings() []host.Mapping {
	defer m.lock()()
	return slices.Clone(m.mappings)
}

// GrowMapping implements node.Machine.
func (m *Machine) GrowMapping(_ context.Context, mapping host.Mapping) error {
	return m.onDisk("", host.Disk{Number: mapping.Backing}, func(a *attachment, _ *Volume) error {
		m.store.volume(Inside(a.volumeID)).Bytes = m.view(a).Bytes - luksHeaderBytes
		return nil
	})
}

// CloseMapping implements node.Machine.
func (m *Machine) CloseMapping(_ context.Context, mapping host.Mapping) error {
	if err := m.before("CloseMapping"); err != nil {
		return err
	}
	defer m.lock()()
	if slices.ContainsFunc(m.mounts, func(mt mount) bool { return mt.Device == mapping.Number }) {
		return errors.New("the mapping is still in use")
	}
	m.mappings = slices.DeleteFunc(m.mappings, func(other host.Mapping) bool { return other == mapping })
	return nil
}

// decrypted returns the device of a mapping whose disk is attached, or nil.
func (m *Machine) decrypted(number host.DeviceNumber) *attachment {
	for _, mapping := range m.mappings {
		if mapping.Number != number {
			continue
		}
		if backing := m.numbered(mapping.Backing); backing != nil {
			physical := m.view(backing)
			a := &attachment{volumeID: Inside(backing.volumeID), disk: physical}
			a.disk.Name, a.disk.Number, a.disk.Backing = mapping.Device, number, &physical
			a.disk.Bytes = m.store.volume(a.volumeID).Bytes
			return a
		}
	}
	return nil
}
