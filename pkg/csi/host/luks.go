package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

const (
	// unusedSubsystem is in a LUKS header from its creation until the volume is first handed to a pod.
	unusedSubsystem = "moorline-unused"
	// luksTraceOffset lies between the key slots and the data, at a place that HasTraceOf reads.
	luksTraceOffset = 8 << 20

	// mappingPrefix starts the name of each of our dm-crypt devices. Later releases must find them by it.
	mappingPrefix = "moorline-"

	// keyTurn is how long one cryptsetup keeps the others waiting. After that its disk must be hung.
	keyTurn = 30 * time.Second

	cryptsetupWrongPassphrase = 2
)

// ErrWrongPassphrase means that the passphrase opens no key slot.
var ErrWrongPassphrase = errors.New("wrong passphrase")

// Passphrase is never printed.
type Passphrase string

// Format implements fmt.Formatter.
func (Passphrase) Format(out fmt.State, _ rune) { _, _ = out.Write([]byte("(hidden)")) }

// Mapping is a dm-crypt device that shows a volume decrypted.
type Mapping struct {
	VolumeID string
	// Device is the kernel's name for the mapping, such as dm-0.
	Device string
	// Number is the mapping's own, and Backing that of the volume's disk.
	Number, Backing DeviceNumber
}

// name holds the disk's number, because a volume can come back while its old mapping is still held.
func (m Mapping) name() string {
	return mappingPrefix + strings.Replace(string(m.Backing), ":", ".", 1) + "-" + m.VolumeID
}

// Mappings lists the mappings that OpenLUKS has made.
func (h *Host) Mappings() []Mapping {
	entries, _ := os.ReadDir(h.path("sys/block")) // Listing the disks reports that error.
	var mappings []Mapping
	for _, entry := range entries {
		dir := h.path("sys/block", entry.Name())
		if !strings.HasPrefix(entry.Name(), "dm-") || !strings.HasPrefix(attribute(dir, "dm/uuid"), "CRYPT-LUKS") {
			continue
		}
		rest, ours := strings.CutPrefix(attribute(dir, "dm/name"), mappingPrefix)
		if backing, volumeID, ok := strings.Cut(rest, "-"); ours && ok {
			mappings = append(mappings, Mapping{
				VolumeID: volumeID, Device: entry.Name(), Number: DeviceNumber(attribute(dir, "dev")),
				Backing: DeviceNumber(strings.Replace(backing, ".", ":", 1)),
			})
		}
	}
	return mappings
}

// decrypted describes a mapping as a disk, with the identity of the disk behind it.
func (h *Host) decrypted(mapping Mapping) (Disk, bool, error) {
	backing, found, err := h.physicalDisk(mapping.Backing)
	if !found {
		return Disk{}, false, err
	}
	disk := readDisk(h.path("sys/block", mapping.Device), backing.Bus)
	disk.State, disk.Serials, disk.Backing = backing.State, backing.Serials, &backing
	return disk, true, nil
}

// keyDerivation bounds the memory that opening a key slot takes. cryptsetup would choose up to 1 GiB.
func keyDerivation() []string {
	return []string{"--pbkdf=argon2id", "--pbkdf-memory=32768", "--pbkdf-parallel=1", "--pbkdf-force-iterations=4"}
}

// FormatLUKS writes a LUKS2 header that is marked as unused.
func (h *Host) FormatLUKS(ctx context.Context, disk Disk, id uuid.UUID, passphrase Passphrase) error {
	return h.withKeys(ctx, disk, []Passphrase{passphrase}, func(device string) []string {
		return append(keyDerivation(), "--type=luks2", "--uuid="+id.String(), "--subsystem="+unusedSubsystem,
			"--luks2-keyslots-size=4m", "--offset=32768", "luksFormat", device)
	})
}

// MarkLUKSUsed takes the mark off a header that FormatLUKS wrote. It also stores id behind the key
// slots, so that HasTraceOf knows the volume when its header has been overwritten.
func (h *Host) MarkLUKSUsed(ctx context.Context, disk Disk, id uuid.UUID) error {
	device, err := h.device(disk)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(device, os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(id[:], luksTraceOffset)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	_, err = run(ctx, "cryptsetup", "config", "--subsystem=", device)
	return err
}

// OpenLUKS makes the volume's mapping. If that exists, it only checks the passphrase.
func (h *Host) OpenLUKS(ctx context.Context, disk Disk, volumeID string, passphrase Passphrase) error {
	name := Mapping{VolumeID: volumeID, Backing: disk.Number}.name()
	open := slices.ContainsFunc(h.Mappings(), func(m Mapping) bool { return m.name() == name })
	return h.withKeys(ctx, disk, []Passphrase{passphrase}, func(device string) []string {
		if open {
			return []string{"open", "--test-passphrase", device}
		}
		// With the key in the kernel's keyring, growing would need the passphrase, which kubelet does not send.
		return []string{"open", "--disable-keyring", device, name}
	})
}

// AddPassphrase adds a key slot.
func (h *Host) AddPassphrase(ctx context.Context, disk Disk, existing, added Passphrase) error {
	return h.withKeys(ctx, disk, []Passphrase{existing, added}, func(device string) []string {
		return append(keyDerivation(), "luksAddKey", device, keyFile(1))
	})
}

// RemovePassphrase wipes one key slot that the passphrase opens.
func (h *Host) RemovePassphrase(ctx context.Context, disk Disk, passphrase Passphrase) error {
	return h.withKeys(ctx, disk, []Passphrase{passphrase}, func(device string) []string {
		return []string{"luksRemoveKey", device}
	})
}

// GrowMapping makes a mapping fill its disk.
func (h *Host) GrowMapping(ctx context.Context, mapping Mapping) error {
	_, err := run(ctx, "cryptsetup", "resize", mapping.name())
	return err
}

// CloseMapping removes a mapping, and with it the volume's key from memory.
func (h *Host) CloseMapping(ctx context.Context, mapping Mapping) error {
	_, err := run(ctx, "cryptsetup", "close", mapping.name())
	return err
}

// keyFile is where cryptsetup finds the nth passphrase of withKeys.
func keyFile(n int) string { return fmt.Sprint("/proc/self/fd/", 3+n) }

// withKeys runs a cryptsetup that derives a key. Only one runs at a time, to bound their memory.
// The passphrases are passed as files that exist only in memory.
func (h *Host) withKeys(ctx context.Context, disk Disk, keys []Passphrase, args func(device string) []string) error {
	device, err := h.device(disk)
	if err != nil {
		return err
	}
	var files []*os.File
	for _, key := range keys {
		descriptor, err := unix.MemfdCreate("passphrase", unix.MFD_CLOEXEC)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(descriptor), "passphrase")
		defer file.Close()
		if _, err := file.WriteString(string(key)); err != nil {
			return err
		}
		files = append(files, file)
	}

	h.keyLock.Lock()
	unlock := sync.OnceFunc(h.keyLock.Unlock)
	defer unlock()
	defer time.AfterFunc(keyTurn, unlock).Stop()
	_, err = runWithFiles(ctx, files, "cryptsetup", append(args(device), "--batch-mode", "--key-file="+keyFile(0))...)
	if exitCode(err) == cryptsetupWrongPassphrase {
		return ErrWrongPassphrase
	}
	return err
}

// hasKeySlots is false for a LUKS2 header whose creation was interrupted.
func hasKeySlots(ctx context.Context, device string) (bool, error) {
	output, err := run(ctx, "cryptsetup", "luksDump", "--dump-json-metadata", device)
	if err != nil {
		return false, err
	}
	var header struct{ Keyslots map[string]struct{} }
	if err := json.Unmarshal([]byte(output), &header); err != nil {
		return false, fmt.Errorf("read the LUKS header of %s: %w", filepath.Base(device), err)
	}
	return len(header.Keyslots) > 0, nil
}
