package host

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	// xfsInProgress is the offset of the flag that mkfs.xfs sets first and clears last.
	xfsInProgress = 126

	blkidFoundNothing = 2
	blkidFoundSeveral = 8
)

// Content is the signature that a disk shows. The zero value is none, which does not make it blank.
type Content struct {
	// Filesystem is its type, such as ext4.
	Filesystem string
	// Other describes a signature that cannot be mounted, such as a partition table.
	Other string
	// Unfinished is true for an XFS or a LUKS header whose creation was interrupted. Neither can be
	// opened, so it holds no data. Other filesystems write their signature last.
	Unfinished bool
	// LUKS is true if Other is a LUKS header, and Unused if that still has the mark of FormatLUKS.
	LUKS, Unused bool
}

// Inspect finds out what the disk holds. blkid gives the same answer for a disk that it
// cannot read as for a blank one, so it is believed only if our own reads agree.
func (h *Host) Inspect(ctx context.Context, disk Disk) (Content, error) {
	path, err := h.device(disk)
	if err != nil {
		return Content{}, err
	}
	head, err := h.readEnds(disk)
	if err != nil {
		return Content{}, fmt.Errorf("the disk cannot be read: %w", err)
	}
	seen := signature(head)
	output, err := run(ctx, "blkid", "-p", "-o", "export", path)
	switch code := exitCode(err); {
	case code == blkidFoundNothing && seen == "":
		return Content{}, nil
	case code == blkidFoundNothing:
		return Content{Other: "a " + seen + " signature that blkid does not recognise"}, nil
	case code == blkidFoundSeveral:
		return Content{Other: "several conflicting signatures"}, nil
	case err != nil:
		return Content{}, err
	}
	content := parseProbe(output)
	content.Unfinished = content.Filesystem == "xfs" && seen == "xfs" && head[xfsInProgress] == 1
	if content.Unused {
		finished, err := hasKeySlots(ctx, path)
		if err != nil {
			return Content{}, err
		}
		content.Unfinished = !finished
	}
	return content, nil
}

// readEnds reads both ends of a disk, where all common signatures are, and returns the first.
func (h *Host) readEnds(disk Disk) (head []byte, err error) {
	if disk.Bytes < chunkBytes {
		return nil, fmt.Errorf("it has only %d bytes: %w", disk.Bytes, io.ErrUnexpectedEOF)
	}
	first, last := extent{0, chunkBytes}, extent{disk.Bytes - chunkBytes, chunkBytes}
	_, err = h.search(disk, slices.Values([]extent{last}), func([]byte) bool { return false })
	if err != nil {
		return nil, err
	}
	_, err = h.search(disk, slices.Values([]extent{first}), func(data []byte) bool {
		head = bytes.Clone(data)
		return true
	})
	return head, err
}

// signature recognises the common formats without blkid, to check its answer.
func signature(head []byte) string {
	at := func(offset int, magic string) bool { return bytes.HasPrefix(head[offset:], []byte(magic)) }
	switch {
	case at(0, "XFSB"):
		return "xfs"
	case at(0x438, "\x53\xef") && at(0x419, "\x00\x00\x00"):
		// Two bytes also turn up in the noise of a new encrypted volume, so the high bytes
		// of the block size's logarithm are checked as well.
		return "ext"
	case at(0x10040, "_BHRfS_M"):
		return "btrfs"
	case at(0, "LUKS\xba\xbe"):
		return "LUKS"
	case at(0x200, "LABELONE"):
		return "LVM"
	case at(0x200, "EFI PART"):
		return "GPT"
	}
	return ""
}

// parseProbe reads the output of a blkid that found something, so it never answers "blank".
func parseProbe(output string) Content {
	fields := map[string]string{}
	for line := range strings.Lines(output) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		fields[key] = value
	}
	switch {
	case fields["TYPE"] != "" && fields["USAGE"] == "filesystem":
		return Content{Filesystem: fields["TYPE"]}
	case fields["TYPE"] != "":
		luks := fields["TYPE"] == "crypto_LUKS"
		return Content{
			Other: "a " + fields["TYPE"] + " signature", LUKS: luks,
			Unused: luks && fields["SUBSYSTEM"] == unusedSubsystem,
		}
	case fields["PTTYPE"] != "":
		return Content{Other: "a " + fields["PTTYPE"] + " partition table"}
	}
	return Content{Other: "an unknown signature"}
}
