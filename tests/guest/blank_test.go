//go:build guest

package guest_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/guest"
)

func (v *volume) wantRefused(text string) {
	v.t.Helper()
	before := v.checksum()
	wantError(v.t, v.stage(), codes.FailedPrecondition, text)
	equal(v.t, "checksum", v.checksum(), before)
}

// The volume is still in its first attachment, so the controller still calls it blank.
func TestAUsedVolumeThatLostItsSignatureIsNotFormatted(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			v := provisioned(t, small, fsType).plug(guest.SCSI, 1)
			v.start()
			v.write()
			v.stop()
			v.overwrite(0, make([]byte, mib))
			v.wantRefused("damaged")
		})
	}
}

func TestE2fsckSavesAVolumeThatWasRefused(t *testing.T) {
	v := provisioned(t, 32*mib, "ext4").plug(guest.SCSI, 1)
	v.start()
	v.write()
	v.stop()
	delete(v.publishContext, contract.Blank)
	v.overwrite(0, make([]byte, 4096))
	v.wantRefused("e2fsck")

	sh(t, "e2fsck -y %s || test $? = 1", v.device())
	v.start()
	v.wantOwnData()
}

func TestImportedRawDataIsNotFormatted(t *testing.T) {
	v := newVolume(t, 32*mib)
	v.overwrite(17*mib+5, []byte("the only data"))
	v.plug(guest.SCSI, 1).wantRefused("holds data")
}

func TestVolumesThatAreFormatted(t *testing.T) {
	for name, prepare := range map[string]func(*volume){
		"static, all zeros": func(*volume) {},
		"new, not zeroed": func(v *volume) {
			v.publishContext[contract.Blank] = contract.True
			v.onFile("mkfs.ext4", "-q")
			v.overwrite(0, make([]byte, 4096))
		},
		"new, encrypted": func(v *volume) {
			v.publishContext[contract.Blank] = contract.True
			v.overwrite(0, noise(32*mib))
		},
		"encrypted, moved before its first use": func(v *volume) {
			v.volumeContext[contract.ProvisionerIdentity] = "provisioner"
			v.publishContext[contract.Encrypted] = contract.True
			v.overwrite(0, noise(32*mib))
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVolume(t, 32*mib)
			prepare(v)
			v.plug(guest.SCSI, 1).start()
			v.write()
		})
	}
}

func TestAPluginKilledDuringMkfsFormatsAgain(t *testing.T) {
	v := provisioned(t, 32*mib, "ext4").plug(guest.SCSI, 1)
	// mkfs writes the first superblock last.
	restore := replaceProgram(t, "mkfs.ext4", `$0.real -t ext4 "$@"; for disk; do :; done; `+
		`dd if=/dev/zero of=$disk bs=4096 count=1 conv=fsync; touch /tmp/interrupted; sleep 3600`)
	v.killPluginDuringStage()
	restore()
	v.start()
	v.write()
}

// killPluginDuringStage restarts the plugin once a replaced program has made /tmp/interrupted.
func (v *volume) killPluginDuringStage() {
	v.t.Helper()
	staged := make(chan error, 1)
	go func() { staged <- v.stage() }()
	for !succeeds("rm /image/tmp/interrupted") {
		select {
		case err := <-staged:
			v.t.Fatalf("the call ended before it could be interrupted: %v", err)
		case <-time.After(200 * time.Millisecond):
		}
	}
	must(v.t, restartPlugin())
	<-staged
}
