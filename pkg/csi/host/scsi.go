package host

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From <scsi/sg.h> and the SCSI Primary Commands.
const (
	sgIO         = 0x2285
	sgFromDevice = -3
	badTarget    = 0x04

	inquiryCommand     = 0x12
	unitSerialPage     = 0x80
	identificationPage = 0x83
	pageHeaderBytes    = 4
	naaDesignator      = 3
	illegalRequest     = 0x05
	lunNotSupported    = 0x25
)

var (
	errNoLUN  = errors.New("no disk is at the address")
	errNoPage = errors.New("the disk has no such page")
)

// sgRequest is struct sg_io_hdr.
type sgRequest struct {
	interfaceID, direction       int32
	commandBytes, maxSenseBytes  uint8
	_                            uint16
	dataBytes                    uint32
	data, command, sense         *byte
	timeoutMillis                uint32
	_                            [2]uint32
	_                            uintptr
	status, _, _, senseBytesUsed uint8
	hostStatus, driverStatus     uint16
	_                            [3]uint32
}

// scsiSerials asks whatever is at the device's address now.
func scsiSerials(device *os.File) (serials []string, present bool, err error) {
	standard, err := inquire(device, 0)
	// The top three bits are the peripheral qualifier, which is 0 where a device is connected.
	if errors.Is(err, errNoLUN) || err == nil && standard[0]>>5 != 0 {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	serial, err := inquire(device, unitSerialPage)
	if err != nil && !errors.Is(err, errNoPage) {
		return nil, false, err
	}
	identification, err := inquire(device, identificationPage)
	if err != nil && !errors.Is(err, errNoPage) {
		return nil, false, err
	}
	return append(nonEmpty(unitSerial(serial)), worldWideNames(identification)...), true, nil
}

// inquire sends an INQUIRY for a page of vital product data, or for the standard data if page is 0.
func inquire(device *os.File, page byte) ([]byte, error) {
	data, sense := make([]byte, 255), make([]byte, 32)
	command := []byte{inquiryCommand, min(page, 1), page, 0, byte(len(data)), 0}
	request := sgRequest{
		interfaceID: 'S', direction: sgFromDevice, timeoutMillis: uint32(2 * askTimeout.Milliseconds()),
		command: &command[0], commandBytes: uint8(len(command)),
		data: &data[0], dataBytes: uint32(len(data)), sense: &sense[0], maxSenseBytes: uint8(len(sense)),
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), sgIO, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return nil, errno
	}
	key, code := sense[2]&0x0f, sense[12]
	if sense[0]&0x7f >= 0x72 { // Descriptor format.
		key, code = sense[1]&0x0f, sense[2]
	}
	switch {
	case request.status == 0 && request.hostStatus == 0 && request.driverStatus == 0:
		return data, nil
	case request.hostStatus == badTarget, key == illegalRequest && code == lunNotSupported:
		return nil, errNoLUN
	case key == illegalRequest:
		return nil, errNoPage
	}
	return nil, fmt.Errorf("INQUIRY failed with status %#x and host status %#x", request.status, request.hostStatus)
}

// pageBody returns what follows the header of a page: the device type, the page code and a length.
func pageBody(page []byte, code byte) []byte {
	if len(page) < pageHeaderBytes || page[1] != code {
		return nil
	}
	return page[pageHeaderBytes:min(len(page), pageHeaderBytes+int(binary.BigEndian.Uint16(page[2:])))]
}

func unitSerial(page []byte) string {
	return trim(pageBody(page, unitSerialPage))
}

// worldWideNames returns the disk's own NAA designators as sysfs writes them. On ESXi, one is the
// volume's ID.
func worldWideNames(page []byte) []string {
	var names []string
	for rest := pageBody(page, identificationPage); len(rest) >= 4 && len(rest) >= 4+int(rest[3]); {
		end := 4 + int(rest[3])
		// Bits 4 and 5 are set for a designator of the port or the target.
		if rest[1]&0x3f == naaDesignator {
			names = append(names, "naa."+hex.EncodeToString(rest[4:end]))
		}
		rest = rest[end:]
	}
	return names
}
