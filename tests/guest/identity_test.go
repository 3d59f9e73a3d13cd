//go:build guest

package guest_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework/guest"
)

func TestAnotherVolumeAtTheSameLUNIsNotFormatted(t *testing.T) {
	a := provisioned(t, 32*mib, "ext4").plug(guest.SilentSCSI, 1)
	must(t, a.stage())
	a.stop()
	a.pull()
	b := newVolume(t, 32*mib)
	b.overwrite(0, noise(4*mib))
	before := b.checksum()
	b.plug(guest.SilentSCSI, 1)

	// The plugin waits for a's disk, and meanwhile finds out what is at the LUN.
	ctx, cancel := context.WithCancel(t.Context())
	staged := make(chan error, 1)
	go func() { staged <- a.stageWithin(ctx) }()
	for len(staged) == 0 && !succeeds("%s", b.listed()) {
		time.Sleep(200 * time.Millisecond)
	}
	cancel()
	if <-staged == nil {
		t.Error("a volume that is not attached was staged")
	}
	equal(t, "the other volume's checksum", b.checksum(), before)
}

func TestVolumesThatChangeLUNsKeepTheirOwnData(t *testing.T) {
	a, b := withFiles(t).plug(guest.SilentSCSI, 1), withFiles(t).plug(guest.SilentSCSI, 2)
	for _, v := range []*volume{a, b} {
		v.start()
		v.stop()
	}
	a.pull()
	b.pull()
	a.plug(guest.SilentSCSI, 2)
	b.plug(guest.SilentSCSI, 1)
	for _, v := range []*volume{a, b} {
		v.start()
		v.wantOwnData()
		equal(t, "health", v.health(), "")
	}
}

func TestAVolumeReplacedUnderItsMount(t *testing.T) {
	a := withFiles(t).plug(guest.SilentSCSI, 1)
	a.start()
	a.pull()
	b := withFiles(t)
	b.plug(guest.SilentSCSI, 1)
	equal(t, "health", a.health(), "WrongDisk")

	b.start()
	b.wantOwnData()
	b.stop()
	before := b.checksum()
	equal(t, "the first pod can write", succeeds("echo x | dd of=%s conv=fsync", a.note()), false)
	a.stop()
	equal(t, "the other volume's checksum", b.checksum(), before)
}

func TestAVolumeThatComesBackAtAnotherLUN(t *testing.T) {
	v := withFiles(t).plug(guest.SilentSCSI, 1)
	v.start()
	v.stop()
	v.pull()
	v.plug(guest.SilentSCSI, 2)
	sh(t, "echo 0 0 2 >/sys/class/scsi_host/host1/scan")
	v.start()
	v.wantOwnData()
	await(t, "test ! -e /sys/class/scsi_device/1:0:0:1")
}

func TestADiskFirstSeenWithNoSize(t *testing.T) {
	v := provisioned(t, 0, "ext4").plug(guest.SilentSCSI, 1)
	sh(t, "echo 0 0 1 >/sys/class/scsi_host/host1/scan")
	equal(t, "size", sh(t, "cat /sys/block/$(basename %s)/size", v.device()), "0")
	must(t, v.disk.Grow(32*mib))
	must(t, v.stage())
}

func TestAVolumeThatComesBackLarger(t *testing.T) {
	v := provisioned(t, 32*mib, "").plug(guest.SilentSCSI, 1)
	v.start()
	v.stop()
	v.pull()
	must(t, os.Truncate(v.file, 64*mib))
	v.plug(guest.SilentSCSI, 1).start()
	equal(t, "size", v.size(), 64*mib)
}

func TestAPulledRawVolumeNeverShowsTheNext(t *testing.T) {
	for _, bus := range buses {
		t.Run(string(bus), func(t *testing.T) {
			a := provisioned(t, 32*mib, "").plug(bus, 1)
			a.start()
			a.write()
			if bus == guest.Virtio {
				must(t, restartPlugin())
			}
			a.pull()
			await(t, "! (%s)", a.listed())
			b := provisioned(t, 32*mib, "").plug(bus, 1)
			b.start()
			b.write()

			equal(t, "the first pod can read", succeeds("dd if=%s of=/dev/null count=1", a.note()), false)
			equal(t, "the first pod can write", succeeds("echo x | dd of=%s conv=fsync", a.note()), false)
			equal(t, "health", a.health(), "DiskMissing")
			b.wantOwnData()
		})
	}
}

func TestAHungDiskStallsNoOtherVolume(t *testing.T) {
	hung := newVolume(t, 32*mib)
	disk, err := vm.Plug(guest.Attachment{File: hung.file, Serial: hung.id, Bus: guest.Virtio, QueueSize: 4})
	must(t, err)
	hung.disk = disk
	device := hung.device()
	sh(t, "udevadm settle")

	// With its queue full, the disk cannot even be asked for its serial.
	must(t, disk.Throttle(1))
	defer func() { must(t, disk.Throttle(0)) }()
	sh(t, `for i in 1 2 3 4 5 6; do
		dd if=%s of=/dev/null bs=4096 skip=${i}00 count=2 iflag=direct >/dev/null 2>&1 &
	done`, device)
	await(t, "read reads writes </sys/block/$(basename %s)/inflight; test $reads -ge 4", device)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, withFiles(t).plug(guest.Virtio, 0).stageWithin(ctx))
}

func TestAScanDelaysNoOtherDisk(t *testing.T) {
	// In the pod, a pipe with no reader stands in for an adapter whose scan takes very long.
	const inPod, scan = "nsenter -m -t $(pidof cinder-csi-plugin)", "/image/sys/class/scsi_host/host0/scan"
	sh(t, "mkfifo /run/scan; %s /bin/busybox mount --bind /run/scan %s", inPod, scan)
	defer sh(t, "%s /bin/busybox umount -l %s; : <>/run/scan; rm /run/scan", inPod, scan)

	v := withFiles(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	staged := make(chan error, 1)
	go func() { staged <- v.stageWithin(ctx) }()
	await(t, "grep -q wait_for_partner /proc/$(pidof cinder-csi-plugin)/task/*/wchan")
	v.plug(guest.Virtio, 0)
	must(t, <-staged)
}
