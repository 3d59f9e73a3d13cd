package metadata

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/diskfs/go-diskfs/backend"
	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem"
	"github.com/diskfs/go-diskfs/filesystem/fat12"
	"github.com/diskfs/go-diskfs/filesystem/fat16"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"
)

const driveLabel = "config-2"

func (r *Reader) fromConfigDrive() (Instance, error) {
	if path := r.settings.ConfigDrivePath; path != "" {
		return readDrive(path, false)
	}
	// Optical drives go first: they need no udev link, and a pod's volume, which could take
	// over the link by carrying the same label, is never one of them.
	candidates, err := filepath.Glob(filepath.Join(r.devRoot, "sr[0-9]*"))
	if err != nil {
		return Instance{}, err
	}
	byLabel := filepath.Join(r.devRoot, "disk", "by-label")
	candidates = append(candidates, filepath.Join(byLabel, driveLabel),
		filepath.Join(byLabel, strings.ToUpper(driveLabel)))
	failure := fmt.Errorf("no readable device labelled %s in %s", driveLabel, r.devRoot)
	for _, path := range candidates {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		instance, err := readDrive(path, true)
		if err == nil {
			return instance, nil
		}
		failure = fmt.Errorf("%w (%w)", failure, err)
	}
	return Instance{}, failure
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
		return Instance{}, errors.New("it has another label")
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
	return nil, errors.New("neither ISO 9660 nor vfat")
}
