package host

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// From <linux/nvme_ioctl.h> and the NVMe Base Specification.
const (
	nvmeGetNamespaceID = 0x4e40
	nvmeAdminCommand   = 0xc0484e41

	identifyOpcode      = 0x06
	identifyBytes       = 4096
	identifyController  = 1
	identifyDescriptors = 3
	nguidDescriptor     = 2
	uuidDescriptor      = 3
)

var errNVMeRefused = errors.New("the controller refused the command")

// nvmeCommand is struct nvme_passthru_cmd.
type nvmeCommand struct {
	opcode    uint8
	_         [3]uint8
	namespace uint32
	_         [4]uint32
	data      uint64
	_         uint32
	dataBytes uint32
	subject   uint32
	_         [7]uint32
}

// nvmeSerials asks for the controller's serial and the namespace's identifiers.
func nvmeSerials(device *os.File) ([]string, error) {
	controller, err := nvmeIdentify(device, 0, identifyController)
	if err != nil {
		return nil, err
	}
	namespace, err := unix.IoctlRetInt(int(device.Fd()), nvmeGetNamespaceID)
	if err != nil {
		return nil, err
	}
	// Controllers before NVMe 1.3 have no list of descriptors.
	descriptors, err := nvmeIdentify(device, uint32(namespace), identifyDescriptors)
	if err != nil && !errors.Is(err, errNVMeRefused) {
		return nil, err
	}
	return append(nonEmpty(trim(controller[4:24])), namespaceIDs(descriptors)...), nil
}

func nvmeIdentify(device *os.File, namespace, subject uint32) ([]byte, error) {
	// The command holds the buffer's address as a number, so the buffer must never move.
	buffer, free, err := alignedBuffer(identifyBytes)
	if err != nil {
		return nil, err
	}
	defer free()
	command := nvmeCommand{
		opcode: identifyOpcode, namespace: namespace, subject: subject,
		data: uint64(uintptr(unsafe.Pointer(&buffer[0]))), dataBytes: identifyBytes,
	}
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), nvmeAdminCommand, uintptr(unsafe.Pointer(&command)))
	switch {
	case errno != 0:
		return nil, errno
	case status != 0:
		return nil, fmt.Errorf("%w with status %#x", errNVMeRefused, status)
	}
	return append([]byte(nil), buffer...), nil
}

// namespaceIDs decodes descriptors, each a type, a length, two spare bytes and the identifier.
func namespaceIDs(list []byte) []string {
	var ids []string
	for len(list) >= 4 && list[1] > 0 && len(list) >= 4+int(list[1]) {
		end := 4 + int(list[1])
		switch id, _ := uuid.FromBytes(list[4:end]); {
		case id == uuid.Nil:
		case list[0] == uuidDescriptor:
			ids = append(ids, "uuid."+id.String())
		case list[0] == nguidDescriptor:
			ids = append(ids, "eui."+hex.EncodeToString(id[:]))
		}
		list = list[end:]
	}
	return ids
}
