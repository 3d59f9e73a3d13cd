package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
)

// maxPassphrase is the most that cryptsetup takes at its prompt, so a volume can always be opened by hand.
const maxPassphrase = 512

// Encryption is what the service needs for LUKS. See host.Host for the meaning of each method.
type Encryption interface {
	FormatLUKS(ctx context.Context, disk host.Disk, id uuid.UUID, passphrase host.Passphrase) error
	MarkLUKSUsed(ctx context.Context, disk host.Disk, id uuid.UUID) error
	OpenLUKS(ctx context.Context, disk host.Disk, volumeID string, passphrase host.Passphrase) error
	AddPassphrase(ctx context.Context, disk host.Disk, existing, added host.Passphrase) error
	RemovePassphrase(ctx context.Context, disk host.Disk, passphrase host.Passphrase) error
	Mappings() []host.Mapping
	GrowMapping(ctx context.Context, mapping host.Mapping) error
	CloseMapping(ctx context.Context, mapping host.Mapping) error
}

// passphrases are the keys of the node-stage Secret. previous is empty unless it differs from current.
type passphrases struct{ current, previous host.Passphrase }

func parsePassphrases(secret map[string]string) (passphrases, error) {
	// A Secret made from a file ends in a line break, which nobody types at cryptsetup's prompt.
	read := func(key string) host.Passphrase { return host.Passphrase(strings.TrimRight(secret[key], "\r\n")) }
	const tooLong = "the key %q of the node-stage Secret may have at most %d bytes"
	keys := passphrases{read(contract.Passphrase), read(contract.PreviousPassphrase)}
	switch {
	case keys.current == "":
		return keys, invalid("the volume is encrypted, but kubelet sent no %q. Put that key in the Secret that the "+
			"StorageClass names in csi.storage.k8s.io/node-stage-secret-name", contract.Passphrase)
	case len(keys.current) > maxPassphrase:
		return keys, invalid(tooLong, contract.Passphrase, maxPassphrase)
	case len(keys.previous) > maxPassphrase:
		return keys, invalid(tooLong, contract.PreviousPassphrase, maxPassphrase)
	case keys.previous == keys.current:
		keys.previous = ""
	}
	return keys, nil
}

// stageEncrypted opens the volume's LUKS header, after writing one to a blank disk, and stages what
// is inside.
func (s *Server) stageEncrypted(ctx context.Context, st staging, disk host.Disk) (err error) {
	unused, err := s.prepareLUKS(ctx, st, disk)
	if err != nil {
		return err
	}
	if _, open := s.mappingOn(st.volumeID, disk); !open {
		// After a failure kubelet does not unstage, so nothing may be left.
		defer func() {
			if mapping, open := s.mappingOn(st.volumeID, disk); open && err != nil {
				err = errors.Join(err, s.machine.CloseMapping(ctx, mapping))
			}
		}()
	}
	if err := s.unlock(ctx, st, disk); err != nil {
		return err
	}
	decrypted, err := s.decrypted(st.volumeID, disk)
	if err != nil {
		return err
	}
	var fsType string
	if !st.block {
		if fsType, err = s.prepare(ctx, st, decrypted,
			func() error { return checkUnusedLUKS(disk, unused) }); err != nil {
			return err
		}
	}
	if unused && !st.readOnly() && !disk.ReadOnly {
		if err := s.confirm(disk); err != nil {
			return err
		}
		if err := s.machine.MarkLUKSUsed(ctx, disk, filesystemUUID(st.volumeID)); err != nil {
			return err
		}
	}
	if st.block {
		return nil
	}
	return s.mountStaging(ctx, st, decrypted, fsType)
}

// checkUnusedLUKS is the blank check for the inside of a LUKS volume, which never reads as zeros.
func checkUnusedLUKS(disk host.Disk, unused bool) error {
	if unused {
		return nil
	}
	return refuse("%s has been used but shows no filesystem inside its encryption, so it is not formatted. "+
		"For raw data, use volumeMode Block. Otherwise open it with cryptsetup on the node, and repair it", disk)
}

// prepareLUKS leaves the disk with a LUKS header, and reports whether no pod has had the volume yet.
func (s *Server) prepareLUKS(ctx context.Context, st staging, disk host.Disk) (unused bool, err error) {
	content, err := s.machine.Inspect(ctx, disk)
	switch {
	case err != nil:
		return false, fmt.Errorf("inspect %s: %w", disk, err)
	case content.LUKS && !content.Unfinished:
		return content.Unused, s.machine.SetFormatRecord(st.path, "")
	case !content.LUKS && content != host.Content{}:
		return false, refuse("the volume should be encrypted, but %s holds unencrypted data, which is neither "+
			"mounted nor overwritten. Use it with a class that has no encryption, and copy its files to a new volume",
			disk)
	case st.shared() && !contract.IsSet(st.publishContext, contract.Blank):
		// Two nodes would each write a key of their own, and one node's data would be lost.
		return false, refuse("%s is not encrypted yet, and only the first node of a new shared volume may do that. "+
			"If this lasts, create the claim again", disk)
	}
	if err := checkMayFormat(st.volumeUse, disk); err != nil {
		return false, err
	}
	err = s.beginFormat(st, disk, content, func() error { return s.checkBlank(ctx, st.volumeUse, disk) })
	if err != nil {
		return false, err
	}
	klog.FromContext(ctx).V(1).Info("Encrypting a blank volume", "volume", st.volumeID, "disk", disk.Name)
	if err := s.machine.FormatLUKS(ctx, disk, filesystemUUID(st.volumeID), st.keys.current); err != nil {
		return false, err
	}
	return true, s.machine.SetFormatRecord(st.path, "")
}

// unlock opens the mapping and rotates the passphrase. The previous one is removed only after the
// current one has opened the volume, so a crash at any point leaves one of them working.
func (s *Server) unlock(ctx context.Context, st staging, disk host.Disk) error {
	current, previous := st.keys.current, st.keys.previous
	// Two nodes that changed the key slots at once could destroy both.
	rotate := previous != "" && !st.shared() && !st.readOnly() && !disk.ReadOnly
	if err := s.confirm(disk); err != nil {
		return err
	}
	err := s.machine.OpenLUKS(ctx, disk, st.volumeID, current)
	switch {
	case !errors.Is(err, host.ErrWrongPassphrase) || previous == "":
	case !rotate:
		err = s.machine.OpenLUKS(ctx, disk, st.volumeID, previous)
	default:
		if err = s.machine.AddPassphrase(ctx, disk, previous, current); err == nil {
			err = s.machine.OpenLUKS(ctx, disk, st.volumeID, current)
		}
	}
	if errors.Is(err, host.ErrWrongPassphrase) {
		return wrongPassphrase(st, disk)
	}
	for rotate && err == nil {
		if err = s.machine.RemovePassphrase(ctx, disk, previous); err == nil {
			klog.FromContext(ctx).Info("Removed the previous passphrase", "volume", st.volumeID)
		}
	}
	if errors.Is(err, host.ErrWrongPassphrase) {
		return nil // No key slot is left for the previous one.
	}
	return err
}

func wrongPassphrase(st staging, disk host.Disk) error {
	text := fmt.Sprintf("neither %q nor %q in the node-stage Secret opens %s",
		contract.Passphrase, contract.PreviousPassphrase, disk)
	if st.keys.previous == "" {
		text = fmt.Sprintf("nothing in the node-stage Secret opens %s. If %q was changed, put the old one in %q",
			disk, contract.Passphrase, contract.PreviousPassphrase)
	}
	if st.isCopy() {
		text += ". A copy needs the passphrase that its source had when it was made"
	}
	return status.Error(codes.PermissionDenied, text)
}

func (s *Server) mappingOn(volumeID string, disk host.Disk) (host.Mapping, bool) {
	mappings := s.machine.Mappings()
	at := slices.IndexFunc(mappings, func(m host.Mapping) bool {
		return m.VolumeID == volumeID && m.Backing == disk.Number
	})
	if at < 0 {
		return host.Mapping{}, false
	}
	return mappings[at], true
}

// decrypted returns the device of the volume's mapping on disk.
func (s *Server) decrypted(volumeID string, disk host.Disk) (host.Disk, error) {
	mapping, open := s.mappingOn(volumeID, disk)
	if !open {
		return host.Disk{}, refuse("it is encrypted, and has not been staged on %s. "+
			"Stop every pod that uses it on this node, so that it is unlocked anew", disk)
	}
	return s.reread(host.Disk{Number: mapping.Number, Name: mapping.Device, Serials: disk.Serials})
}

// growMapping returns the decrypted device once it fills its disk.
func (s *Server) growMapping(ctx context.Context, volumeID string, decrypted host.Disk) (host.Disk, error) {
	mapping, open := s.mappingOn(volumeID, decrypted.Physical())
	if !open {
		return decrypted, refuse("%s was opened for another volume. Stop the pods that use it on this node", decrypted)
	}
	if err := s.machine.GrowMapping(ctx, mapping); err != nil {
		return decrypted, err
	}
	return s.reread(decrypted)
}

func (s *Server) closeMappings(ctx context.Context, volumeID string) error {
	var errs []error
	for _, mapping := range s.machine.Mappings() {
		if mapping.VolumeID == volumeID {
			errs = append(errs, s.machine.CloseMapping(ctx, mapping))
		}
	}
	return errors.Join(errs...)
}

// checkEncryption fails unless a mount is encrypted exactly if the request says so.
func checkEncryption(u volumeUse, mount host.Mount, disk host.Disk, code codes.Code) error {
	switch encrypted := disk.Backing != nil; {
	case encrypted && !u.encrypted:
		return mountedOtherwise(code, mount, "with encryption, which this PersistentVolume does not ask for")
	case !encrypted && u.encrypted:
		return mountedOtherwise(code, mount, "without the encryption that this PersistentVolume asks for")
	}
	return nil
}
