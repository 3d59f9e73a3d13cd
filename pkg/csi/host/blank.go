package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	blockBytes = 4 << 10
	chunkBytes = 1 << 20
	// parallelReads hides the latency of a network disk.
	parallelReads = 8

	formatRecordFile = ".moorline-formatting"
)

// Pattern is what a volume reads as before its first write.
type Pattern int

const (
	// Zeros is the pattern of most volumes.
	Zeros Pattern = iota
	// Noise is the pattern of an encrypted volume: bytes with no run of 16 zeros. Every
	// filesystem has such runs.
	Noise
)

// ReadsAs reads the whole disk, or up to the first place that does not fit the pattern.
func (h *Host) ReadsAs(disk Disk, pattern Pattern) (bool, error) {
	zeros := make([]byte, chunkBytes)
	breaksPattern := func(data []byte) bool { return !bytes.Equal(data, zeros[:len(data)]) }
	if pattern == Noise {
		breaksPattern = func(data []byte) bool { return bytes.Contains(data, zeros[:16]) }
	}
	broken, err := h.search(disk, func(yield func(extent) bool) {
		for offset := int64(0); offset < disk.Bytes; offset += chunkBytes {
			if !yield(extent{offset, min(chunkBytes, disk.Bytes-offset)}) {
				return
			}
		}
	}, breaksPattern)
	return !broken && err == nil, err
}

// HasTraceOf looks for Format.UUID at the start of the disk and in backup superblocks.
func (h *Host) HasTraceOf(disk Disk, filesystem uuid.UUID) (bool, error) {
	places := []extent{{0, chunkBytes}}
	every := func(step, limit int64) {
		for offset := step; offset <= min(limit, disk.Bytes-blockBytes); offset += step {
			places = append(places, extent{offset &^ (blockBytes - 1), blockBytes})
		}
	}
	every(8<<20, 128<<20)           // ext with small blocks, and btrfs
	every(128<<20, 32<<30)          // ext, and XFS that has grown since mkfs
	every(disk.Bytes/4, disk.Bytes) // XFS
	return h.search(disk, slices.Values(places), func(data []byte) bool {
		return bytes.Contains(data, filesystem[:]) || bytes.Contains(data, []byte(filesystem.String()))
	})
}

// extent is a part of a disk, of at most chunkBytes.
type extent struct{ offset, bytes int64 }

// search reads past the page cache until the content of an extent matches.
func (h *Host) search(disk Disk, extents iter.Seq[extent], match func(data []byte) bool) (bool, error) {
	file, err := h.open(disk, unix.O_DIRECT)
	if err != nil {
		return false, err
	}
	defer file.Close()
	memory, free, err := alignedBuffer(parallelReads * chunkBytes)
	if err != nil {
		return false, err
	}
	defer free()
	buffers := make(chan []byte, parallelReads)
	for buffer := range slices.Chunk(memory, chunkBytes) {
		buffers <- buffer
	}

	errMatch := errors.New("found")
	reads, ended := errgroup.WithContext(context.Background())
	for part := range extents {
		buffer := <-buffers
		if ended.Err() != nil {
			break
		}
		reads.Go(func() error {
			defer func() { buffers <- buffer }()
			data := buffer[:part.bytes]
			if _, err := file.ReadAt(data, part.offset); err != nil {
				return fmt.Errorf("at byte %d: %w", part.offset, err)
			}
			if match(data) {
				return errMatch
			}
			return nil
		})
	}
	if err := reads.Wait(); !errors.Is(err, errMatch) {
		return false, err
	}
	return true, nil
}

// alignedBuffer returns memory that is fit for direct I/O.
func alignedBuffer(size int) (buffer []byte, free func(), err error) {
	buffer, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	return buffer, func() { _ = unix.Munmap(buffer) }, err
}

// FormatRecord returns what SetFormatRecord stored in a folder, or "".
func (h *Host) FormatRecord(folder string) string {
	return attribute(folder, formatRecordFile)
}

// SetFormatRecord stores text in a staging folder that is not mounted yet, so that it survives a
// crash of the node. An empty text removes the record.
func (h *Host) SetFormatRecord(folder, text string) error {
	path := filepath.Join(folder, formatRecordFile)
	if text == "" {
		if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		return flush(folder)
	}
	if err := makeTarget(folder, true); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(path, []byte(text), 0o600), flush(path), flush(folder))
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
