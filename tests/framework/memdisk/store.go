// Package memdisk is a machine with disks and mounts in memory, so that the real node service
// runs without root. It works under testing/synctest.
package memdisk

import (
	"fmt"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/moorline/moorline/pkg/csi/host"
)

// Volume is what is stored on a volume, whichever machine it is attached to.
type Volume struct {
	Bytes int64
	host.Content
	FilesystemBytes int64
	FilesystemUUID  uuid.UUID
	// Unwritten is what the volume reads as before its first write.
	Unwritten host.Pattern
	// Passphrases are the key slots of a LUKS header.
	Passphrases []host.Passphrase
	// Data stands for the files or raw bytes that a pod wrote.
	Data string
	// Formats, Repairs and Grows count what machines did to the volume.
	Formats, Repairs, Grows int
	MkfsOptions             []string
}

// Store holds the volumes that its machines share.
type Store struct {
	mu       sync.Mutex
	volumes  map[string]*Volume
	machines map[string]*Machine
	losses   []string
}

// NewStore returns a store with no volumes.
func NewStore() *Store {
	return &Store{volumes: map[string]*Volume{}, machines: map[string]*Machine{}}
}

// Machine returns the machine of a server, which starts with a root disk, vda.
func (s *Store) Machine(serverID string) *Machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.machines[serverID] == nil {
		s.machines[serverID] = newMachine(s)
	}
	return s.machines[serverID]
}

func (s *Store) volume(id string) *Volume {
	if s.volumes[id] == nil {
		s.volumes[id] = &Volume{}
	}
	return s.volumes[id]
}

// Volume returns a copy of a volume's state.
func (s *Store) Volume(id string) Volume {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.volume(id)
}

// Edit changes a volume behind every machine's back.
func (s *Store) Edit(id string, change func(*Volume)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(s.volume(id))
}

// Copy gives one volume, snapshot or backup the content of another.
func (s *Store) Copy(fromID, toID string) {
	from := s.Volume(fromID)
	s.Edit(toID, func(to *Volume) {
		to.Content, to.FilesystemBytes, to.Data = from.Content, from.FilesystemBytes, from.Data
		to.FilesystemUUID, to.Unwritten = from.FilesystemUUID, from.Unwritten
		to.Bytes, to.Passphrases = max(to.Bytes, from.Bytes), from.Passphrases
	})
	if from.LUKS {
		s.Copy(Inside(fromID), Inside(toID))
	}
}

// Resize grows a volume. A SCSI guest sees that only after a rescan.
func (s *Store) Resize(id string, bytes int64) {
	s.Edit(id, func(v *Volume) { v.Bytes = max(v.Bytes, bytes) })
}

// Losses describes each format of a disk that held data. A machine formats whatever it is
// told to, so only the node service's rules keep this empty.
func (s *Store) Losses() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.losses)
}

func (s *Store) format(id string, format host.Format) {
	v := s.volume(id)
	if v.Data != "" {
		s.losses = append(s.losses, fmt.Sprintf("volume %s was formatted while it held %q", id, v.Data))
	}
	v.Content, v.FilesystemBytes, v.Data = host.Content{Filesystem: format.Type}, v.Bytes, ""
	v.MkfsOptions, v.FilesystemUUID = format.Options, format.UUID
	v.Formats++
}
