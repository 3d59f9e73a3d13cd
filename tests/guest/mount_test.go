//go:build guest

package guest_test

import (
	"os"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/guest"
)

func TestAReadOnlyPublishIsReadOnlyOnTheNode(t *testing.T) {
	v := withFiles(t).plug(guest.SCSI, 1)
	v.start()
	reader := v.publish("reader", true)
	wantReadOnly := func() {
		t.Helper()
		equal(t, "the node's mount table", sh(t, "awk '$2 == %q {print substr($4, 1, 2)}' /proc/mounts", reader), "ro")
		equal(t, "the reader can write", succeeds("touch %s/new", reader), false)
	}
	wantReadOnly()
	v.write()
	equal(t, "mounts", sh(t, "grep -c %s /proc/mounts", v.id), "3")

	// The last release left such a mount writable on the node. The next publish repairs it.
	sh(t, "mount -o remount,bind,rw %s", reader)
	must(t, restartPlugin())
	v.publish("reader", true)
	wantReadOnly()
}

func TestAReadOnlyRawVolumeTakesNoWrites(t *testing.T) {
	v := provisioned(t, 32*mib, "").plug(guest.SCSI, 1)
	v.start()
	reader := v.publish("reader", true)
	v.write()
	equal(t, "the reader can write", succeeds("echo x | dd of=%s conv=fsync", reader), false)
	equal(t, "the reader's data", sh(t, "dd if=%s bs=4096 count=1 iflag=direct 2>/dev/null | head -c 36", reader), v.id)
	v.wantOwnData()

	must(t, v.disk.Grow(128*mib))
	must(t, v.expand(128*mib))
	equal(t, "the reader's size", sh(t, "blockdev --getsize64 %s", reader), "134217728")
}

// replaceProgram puts a script in the place of one of the image's programs, until the test ends or
// calls restore. The script finds the real one at $0.real.
func replaceProgram(t *testing.T, name, script string) (restore func()) {
	t.Helper()
	sh(t, "cd /image/usr/sbin; cp /bin/busybox /image/bin/; mv %[1]s %[1]s.real; "+
		"printf '#!/bin/busybox sh\\n%%s\\n' '%[2]s' >%[1]s; chmod +x %[1]s", name, script)
	restore = func() {
		sh(t, "cd /image/usr/sbin; rm -f /image/bin/busybox; if [ -e %[1]s.real ]; then mv %[1]s.real %[1]s; fi", name)
	}
	t.Cleanup(restore)
	return restore
}

func TestAFailedGrowLeavesNoMount(t *testing.T) {
	v := withFiles(t)
	v.volumeContext[contract.ResizeRequired] = contract.True
	must(t, os.Truncate(v.file, 128*mib))
	v.plug(guest.SCSI, 1)
	restore := replaceProgram(t, "resize2fs", "echo broken; exit 1")
	wantError(t, v.stage(), codes.Internal, "broken")
	equal(t, "mounted", succeeds("grep %s /proc/mounts", v.id), false)

	// kubelet does not unstage after a failure, so the volume is just detached.
	restore()
	v.pull()
	v.plug(guest.SCSI, 2).start()
	v.wantOwnData()
}

func TestAMountWhoseDiskIsGoneIsReplaced(t *testing.T) {
	v := withFiles(t).plug(guest.SCSI, 1)
	v.start()
	v.pull()
	await(t, "! (%s)", v.listed())
	equal(t, "health", v.health(), "DiskMissing")
	v.plug(guest.SCSI, 1).start()
	v.wantOwnData()
	equal(t, "health", v.health(), "")
}

func TestAFeatureThatOnlyTheKernelAcceptsIsMounted(t *testing.T) {
	v := withFiles(t)
	v.onFile("debugfs", "-w", "-R", "feature FEATURE_C20")
	v.plug(guest.SCSI, 1)
	equal(t, "e2fsck's exit status", sh(t, "e2fsck -p %s >/dev/null 2>&1 || echo $?", v.device()), "12")
	v.start()
	v.wantOwnData()
}

func TestAFilesystemWithErrorsThatE2fsckCannotCheckIsRefused(t *testing.T) {
	v := withFiles(t)
	v.onFile("debugfs", "-w", "-R", "set_super_value state 3")
	v.onFile("debugfs", "-w", "-R", "feature FEATURE_C20")
	wantError(t, v.plug(guest.SCSI, 1).stage(), codes.Internal, "check by hand")
}
