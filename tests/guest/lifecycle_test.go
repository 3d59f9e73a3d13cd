//go:build guest

package guest_test

import (
	"cmp"
	"os"
	"testing"

	"github.com/moorline/moorline/tests/framework/guest"
)

// The smallest XFS has 300 MiB. The files behind the disks are sparse.
const small, large = 320 * mib, 640 * mib

var buses = []guest.Bus{guest.Virtio, guest.SCSI, guest.NVMe}

// wantGrown fails unless the volume has grown from small to large.
func (v *volume) wantGrown() {
	v.t.Helper()
	if size := v.size(); size <= small || size > large {
		v.t.Errorf("the volume has %d bytes, want between %d and %d", size, small, large)
	}
}

func TestFormatWriteGrowAndReattach(t *testing.T) {
	for _, bus := range buses {
		for _, fsType := range []string{"ext4", "xfs", "btrfs", ""} {
			t.Run(string(bus)+"/"+cmp.Or(fsType, "block"), func(t *testing.T) {
				v := provisioned(t, small, fsType).plug(bus, 1)
				v.start()
				v.write()
				equal(t, "health", v.health(), "")
				// qemu cannot resize an NVMe disk, so that one grows while it is detached.
				if bus != guest.NVMe {
					must(t, v.disk.Grow(large))
					must(t, v.expand(large))
					v.wantGrown()
				}

				v.stop()
				equal(t, "still mounted", succeeds("grep %s /proc/mounts", v.id), false)
				await(t, "! losetup -a | grep .")
				v.pull()
				must(t, os.Truncate(v.file, large))
				v.plug(bus, 2).start()
				must(t, v.expand(large))
				v.wantGrown()
				v.wantOwnData()
			})
		}
	}
}

func TestGrowthWithNoEvent(t *testing.T) {
	v := provisioned(t, small, "ext4").plug(guest.SilentSCSI, 1)
	v.start()
	must(t, v.disk.Grow(large))
	must(t, v.expand(large))
	v.wantGrown()
}

// mount-utils does not grow ext2.
func TestExt2Grows(t *testing.T) {
	v := provisioned(t, 32*mib, "ext2").plug(guest.SCSI, 1)
	v.start()
	must(t, v.disk.Grow(128*mib))
	must(t, v.expand(128*mib))
	equal(t, "grown", v.size() > 64*mib, true)
}

func TestWithUdevStopped(t *testing.T) {
	// The link of the first volume outlives it, and leads to the disk that takes its name.
	first := withFiles(t).plug(guest.Virtio, 0)
	await(t, "test -e /dev/disk/by-id/virtio-%s", first.id[:20])
	sh(t, "udevadm settle; udevadm control --exit")
	t.Cleanup(func() { sh(t, "/lib/systemd/systemd-udevd --daemon --resolve-names=never >/dev/null 2>&1") })
	first.pull()

	for _, bus := range buses {
		v := withFiles(t).plug(bus, 1)
		v.start()
		v.wantOwnData()
	}
	first.plug(guest.Virtio, 0).start()
	first.wantOwnData()
}

func TestRebootWithVolumesAttached(t *testing.T) {
	// Plugged in from the last LUN to the first, so that the disks change names at the next boot.
	volumes := []*volume{
		provisioned(t, 32*mib, "ext4").plug(guest.SCSI, 2),
		provisioned(t, small, "xfs").plug(guest.SCSI, 1),
		provisioned(t, small, "btrfs").plug(guest.Virtio, 0),
		provisioned(t, 32*mib, "").plug(guest.NVMe, 0),
		provisioned(t, 64*mib, "ext4").encryptedWith(oldPassphrase).plug(guest.Virtio, 0),
	}
	for _, v := range volumes {
		v.start()
		v.write()
	}
	sh(t, "sync -f /")
	must(t, vm.Reset(t.Context()))
	must(t, restartPlugin())
	for _, v := range volumes {
		v.start()
		v.wantOwnData()
		equal(t, "health", v.health(), "")
	}
}
