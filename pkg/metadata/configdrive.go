package metadata

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/diskfs/go-diskfs/backend"
	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem"
	"github.com/diskfs/go-diskfs/filesystem/fat12"
	"github.com/diskfs/go-diskfs/filesystem/fat16"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"
	"github.com/google/uuid"
)

const driveLabel = "config-2"

func (r *Reader) fromConfigDrive() (Instance, error) {
	if path := r.settings.ConfigDrivePath; path != "" {
		instance, err := readDrive(path, false)
		if err != nil {
			err = fmt.Errorf("[Metadata] config-drive-path: %w", err)
		}
		return instance, err
	}
	// Optical drives go first: they need no udev link, and a pod's volume is never one of them.
	optical, err := filepath.Glob(filepath.Join(r.devRoot, "sr[0-9]*"))
	if err != nil {
		return Instance{}, err
	}
	byLabel := filepath.Join(r.devRoot, "disk", "by-label")
	labelled := []string{filepath.Join(byLabel, driveLabel), filepath.Join(byLabel, strings.ToUpper(driveLabel))}
	failure := fmt.Errorf("no readable device labelled %s in %s", driveLabel, r.devRoot)
	for _, path := range slices.Concat(optical, labelled) {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		instance, err := readDrive(path, true)
		if err == nil && slices.Contains(labelled, path) {
			err = r.checkSystemUUID(path, instance.UUID)
		}
		if err == nil {
			return instance, nil
		}
		failure = fmt.Errorf("%w (%w)", failure, err)
	}
	return Instance{}, failure
}

// checkSystemUUID fails unless a drive describes this machine. Any pod can give its volume the label.
func (r *Reader) checkSystemUUID(path, serverID string) error {
	const remedy = "if it is the config drive, set [Metadata] config-drive-path"
	content, err := os.ReadFile(filepath.Join(r.devRoot, "../sys/class/dmi/id/product_uuid"))
	if err != nil {
		return fmt.Errorf("%s cannot be checked against the system UUID (%w); %s", path, err, remedy)
	}
	system, _ := uuid.Parse(strings.TrimSpace(string(content)))
	// Before SMBIOS 2.6, firmware and kernel disagree about the byte order of the first three fields.
	swapped := system
	slices.Reverse(swapped[0:4])
	slices.Reverse(swapped[4:6])
	slices.Reverse(swapped[6:8])
	if server, _ := uuid.Parse(serverID); server == uuid.Nil || server != system && server != swapped {
		return fmt.Errorf("%s describes server %s, but the system UUID is %s; %s", path, serverID, system, remedy)
	}
	return nil
}

// readDrive reads the device in user space, so it needs no kernel module and no right to mount.
func readDrive(path string, needsLabel bool) (instance Instance, err error) {
	device, err := os.Open(path) //nolint:gosec // The path is a setting or a device name.
	if err != nil {
		return Instance{}, err
	}
	defer device.Close()
	defer func() {
		// The filesystem readers index and divide by what the image says, unchecked.
		if recover() != nil {
			err = errors.New("the filesystem is damaged")
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}()
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return Instance{}, err
	}
	drive, err := openFilesystem(file.New(device, true), size)
	if err != nil {
		return Instance{}, err
	}
	if needsLabel && !strings.EqualFold(strings.Trim(drive.Label(), " \x00"), driveLabel) {
		return Instance{}, errors.New("its label is not " + driveLabel)
	}
	document, err := drive.Open(documentPath)
	if err != nil {
		return Instance{}, fmt.Errorf("no %s: %w", documentPath, err)
	}
	defer document.Close()
	info, err := document.Stat()
	if err != nil {
		return Instance{}, err
	}
	// The vfat reader runs on past the end of a file when a read starts inside its last cluster.
	return parse(io.LimitReader(document, info.Size()))
}

func openFilesystem(device backend.Storage, size int64) (filesystem.FileSystem, error) {
	if drive, err := iso9660.Read(device, size, 0, 0); err == nil {
		return drive, nil
	}
	if drive, err := fat16.Read(device, size, 0, 0); err == nil {
		return drive, nil
	}
	if drive, err := fat12.Read(device, size, 0, 0); err == nil {
		return drive, nil
	}
	if drive, err := fat32.Read(device, size, 0, 0); err == nil {
		return drive, nil
	}
	return nil, errors.New("its filesystem is neither ISO 9660 nor vfat")
}
