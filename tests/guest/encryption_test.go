//go:build guest

package guest_test

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/guest"
)

const oldPassphrase, newPassphrase = "old-s3cret", "new-s3cret"

func (v *volume) encryptedWith(passphrase string) *volume {
	v.volumeContext[contract.Encryption] = contract.LUKS
	v.secrets = map[string]string{contract.Passphrase: passphrase}
	return v
}

// opensWith asks cryptsetup itself, as an operator would.
func (v *volume) opensWith(passphrase string) bool {
	return succeeds("echo %s | cryptsetup open --test-passphrase %s", passphrase, v.device())
}

func wantNoMapping(t *testing.T) {
	t.Helper()
	equal(t, "a mapping is open", succeeds("ls /sys/block | grep dm-"), false)
}

func TestEncryptedVolumesGrowAndAreCopied(t *testing.T) {
	for fsType, bus := range map[string]guest.Bus{
		"ext4": guest.SilentSCSI, "xfs": guest.Virtio, "btrfs": guest.SCSI, "": guest.Virtio,
	} {
		t.Run(cmp.Or(fsType, "block"), func(t *testing.T) {
			v := provisioned(t, small, fsType).encryptedWith(oldPassphrase+"\n").plug(bus, 1)
			v.start()
			v.start()
			v.write()
			must(t, v.disk.Grow(large))
			must(t, v.expand(large))
			v.wantGrown()
			equal(t, "health", v.health(), "")
			equal(t, "a reader's data", sh(t, "head -c 36 %s%s", v.publish("reader", true),
				v.note()[len(v.target("pod")):]), v.id)
			v.stop()
			wantNoMapping(t)
			v.onFile("sh", "-c", `! grep -qF -e "$0" -e s3cret "$1"`, v.id)
			equal(t, "opens by hand", v.opensWith(oldPassphrase), true)
			v.pull()

			// A snapshot, a clone and a backup are each a copy of the bytes, here on a larger volume.
			restored := newVolume(t, 0).encryptedWith(oldPassphrase)
			restored.fsType, restored.block = v.fsType, v.block
			restored.volumeContext[contract.ResizeRequired] = contract.True
			restored.onFile("cp", "--sparse=always", v.file)
			must(t, os.Truncate(restored.file, 2*large))
			restored.plug(guest.NVMe, 0).start()
			equal(t, "the copy's data", sh(t, "head -c 36 %s", restored.note()), v.id)
			equal(t, "the copy has grown", restored.size() > large, true)
		})
	}
}

func TestEncryptionRefusesAndChangesNothing(t *testing.T) {
	plain := withFiles(t).encryptedWith(oldPassphrase).plug(guest.SCSI, 1)
	plain.publishContext[contract.Blank] = contract.True
	plain.wantRefused("unencrypted data")

	v := provisioned(t, 64*mib, "ext4").encryptedWith(oldPassphrase).plug(guest.SCSI, 2)
	v.start()
	v.write()
	v.stop()
	before := v.checksum()
	wantError(t, v.encryptedWith(newPassphrase).stage(), codes.PermissionDenied, "opens /dev/sd")
	wantError(t, v.encryptedWith("").stage(), codes.InvalidArgument, "node-stage-secret-name")
	equal(t, "checksum", v.checksum(), before)

	// The first filesystem superblock, and then the whole LUKS header.
	v.overwrite(16*mib, make([]byte, 4096))
	v.encryptedWith(oldPassphrase).wantRefused("inside its encryption")
	wantNoMapping(t)
	v.overwrite(0, make([]byte, 4*mib))
	v.wantRefused("damaged LUKS header")
}

func TestAnInterruptedLUKSFormatIsFinished(t *testing.T) {
	// cryptsetup writes the header first, and then its key slot.
	v := newVolume(t, 64*mib).encryptedWith(oldPassphrase).plug(guest.SCSI, 1)
	restore := replaceProgram(t, "cryptsetup", `$0.real "$@"; $0.real erase -q `+v.device()+`; exit 1`)
	wantError(t, v.stage(), codes.Internal, "cryptsetup")
	restore()
	v.stop()
	v.start()
	v.write()
}

func TestAPluginKilledDuringRotationLocksNobodyOut(t *testing.T) {
	v := provisioned(t, 64*mib, "ext4").encryptedWith(oldPassphrase).plug(guest.SCSI, 1)
	v.start()
	v.write()
	v.stop()

	v.encryptedWith(newPassphrase).secrets[contract.PreviousPassphrase] = oldPassphrase
	for _, step := range []string{"luksAddKey", "disable-keyring", "luksRemoveKey"} {
		restore := replaceProgram(t, "cryptsetup",
			`echo "$@" >>/tmp/commands; env >>/tmp/commands; $0.real "$@" || exit; `+
				`case "$*" in *`+step+`*) touch /tmp/interrupted; sleep 3600; esac`)
		v.killPluginDuringStage()
		restore()
	}
	v.start()
	v.wantOwnData()
	equal(t, "the old passphrase opens it", v.opensWith(oldPassphrase), false)
	equal(t, "the new passphrase opens it", v.opensWith(newPassphrase), true)
	equal(t, "files with a passphrase",
		sh(t, "grep -l s3cret /image/tmp/commands %s || test $? = 1", guest.PluginLog), "")
}

func TestAnEncryptedVolumeThatIsPulledComesBack(t *testing.T) {
	v := provisioned(t, 64*mib, "ext4").encryptedWith(oldPassphrase).plug(guest.SilentSCSI, 1)
	v.start()
	v.write()
	v.pull()
	other := newVolume(t, 64*mib).plug(guest.SilentSCSI, 1)
	before := other.checksum()
	equal(t, "health", v.health(), "WrongDisk")

	v.plug(guest.SilentSCSI, 2).start()
	v.wantOwnData()
	v.stop()
	wantNoMapping(t)
	equal(t, "the other volume's checksum", other.checksum(), before)
}

func TestManyEncryptedVolumesOpenWithinThePodsMemory(t *testing.T) {
	// Each key takes 32 MiB to derive, so these would pass the limit if they ran together.
	const volumes, limit = 5, 128 << 20
	sh(t, "echo %d >%s/memory.max", limit, guest.PodCgroup)
	defer sh(t, "echo max >%s/memory.max", guest.PodCgroup)
	var stages sync.WaitGroup
	errs := make([]error, volumes)
	for i := range errs {
		v := provisioned(t, 32*mib, "").encryptedWith(fmt.Sprint(oldPassphrase, i)).plug(guest.SCSI, i+1)
		stages.Go(func() { errs[i] = v.stage() })
	}
	stages.Wait()
	must(t, cmp.Or(errs...))
	equal(t, "kills for lack of memory", sh(t, "grep 'oom_kill ' %s/memory.events", guest.PodCgroup), "oom_kill 0")
}
