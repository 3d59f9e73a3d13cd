package guest

import (
	"context"
	"fmt"
	"slices"
)

// Bus is where a disk is plugged in.
type Bus string

// The guest's buses.
const (
	Virtio Bus = "virtio"
	NVMe   Bus = "nvme"
	SCSI   Bus = "scsi"
	// SilentSCSI is a virtio-scsi adapter that tells the guest of no change, as if every event were lost.
	SilentSCSI Bus = "silent"
)

// shortSerial is how much of a volume's ID fits in a virtio-blk or NVMe serial.
const shortSerial = 20

// Attachment describes a disk to plug in.
type Attachment struct {
	// File holds the disk's content.
	File string
	// Serial is the volume's ID, or empty for an ephemeral disk.
	Serial string
	Bus    Bus
	// LUN is at least 1 on a SCSI bus.
	LUN int
	// QueueSize, if set, is how many requests a virtio-blk disk takes at once.
	QueueSize int
}

// Disk is a disk that is plugged in.
type Disk struct {
	guest    *Guest
	id, file string
}

type device struct {
	Driver    string `json:"driver"`
	ID        string `json:"id"`
	Drive     string `json:"drive"`
	Serial    string `json:"serial,omitempty"`
	Bus       string `json:"bus,omitempty"`
	Target    *int   `json:"scsi-id,omitempty"`
	LUN       int    `json:"lun,omitempty"`
	QueueSize int    `json:"queue-size,omitempty"`
}

type blockNode struct {
	Name     string `json:"node-name"`
	Driver   string `json:"driver,omitempty"`
	Filename string `json:"filename,omitempty"`
	Discard  string `json:"discard,omitempty"`
	// Locking is off, because qemu lets go of a pulled disk's file only some time later.
	Locking string `json:"locking,omitempty"`
	Size    int64  `json:"size,omitempty"`
}

// Plug returns once qemu has the disk. The guest may not have seen it yet.
func (g *Guest) Plug(a Attachment) (*Disk, error) {
	g.plugs++
	d := &Disk{guest: g, id: fmt.Sprint("disk", g.plugs), file: a.File}
	added := device{ID: d.id, Drive: d.id, Serial: a.Serial[:min(len(a.Serial), shortSerial)], QueueSize: a.QueueSize}
	switch a.Bus {
	case Virtio:
		added.Driver = "virtio-blk-pci"
	case NVMe:
		added.Driver = "nvme"
	default:
		added.Driver, added.Serial = "scsi-hd", a.Serial
		added.Bus, added.Target, added.LUN = string(a.Bus)+".0", new(0), a.LUN
	}
	node := blockNode{Name: d.id, Driver: "file", Filename: a.File, Discard: "unmap", Locking: "off"}
	if err := g.monitor.call("blockdev-add", node, nil); err != nil {
		return nil, err
	}
	return d, g.monitor.call("device_add", added, nil)
}

// Pull removes the disk, whatever the guest is doing with it.
func (d *Disk) Pull(ctx context.Context) error {
	monitor := &d.guest.monitor
	if err := monitor.call("device_del", struct {
		ID string `json:"id"`
	}{d.id}, nil); err != nil {
		return err
	}
	// The event DEVICE_DELETED can come very late.
	return d.guest.retry(ctx, func(context.Context) error {
		type child struct{ Name string }
		var children []child
		err := monitor.call("qom-list", struct {
			Path string `json:"path"`
		}{"/machine/peripheral"}, &children)
		if slices.Contains(children, child{d.id}) {
			return fmt.Errorf("%s is still plugged in", d.file)
		}
		return err
	})
}

// Grow resizes the disk.
func (d *Disk) Grow(bytes int64) error {
	return d.guest.monitor.call("block_resize", blockNode{Name: d.id, Size: bytes}, nil)
}

// Throttle limits a virtio-blk disk to so many bytes a second. 0 lifts the limit.
func (d *Disk) Throttle(bytesPerSecond int64) error {
	return d.guest.monitor.call("block_set_io_throttle", struct {
		ID         string `json:"id"`
		Bytes      int64  `json:"bps"`
		ReadBytes  int64  `json:"bps_rd"`
		WriteBytes int64  `json:"bps_wr"`
		Requests   int64  `json:"iops"`
		Reads      int64  `json:"iops_rd"`
		Writes     int64  `json:"iops_wr"`
	}{ID: d.id + "/virtio-backend", Bytes: bytesPerSecond}, nil)
}
