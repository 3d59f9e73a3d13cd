package node_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/loopdisk"
)

// wantUntouched fails unless staging is refused, mounts nothing and leaves the disk's start as it was.
func (n realNode) wantUntouched(c claim, code codes.Code, text string) {
	n.t.Helper()
	before := sumOf(n.t, n.pool.File(c.id))
	wantError(n.t, n.stage(c), code, text)
	equal(n.t, "checksum", sumOf(n.t, n.pool.File(c.id)), before)
	_, mounted, err := n.host.MountAt(n.staging(c))
	must(n.t, err)
	equal(n.t, "mounted", mounted, false)
}

func swap(t *testing.T, a, b string) {
	t.Helper()
	must(t, os.Rename(a, a+".old"))
	must(t, os.Rename(b, a))
	must(t, os.Rename(a+".old", b))
}

// shadow puts a script in front of a program.
func shadow(t *testing.T, program, script string) {
	t.Helper()
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, program), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestSwappedDeviceFilesFormatNothing(t *testing.T) {
	n, _ := newRealNodes(t)
	swap(t, n.attach(volumeA, 16*mib, loopdisk.Options{}), n.attach(volumeB, 16*mib, loopdisk.Options{}))
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	c := claim{id: volumeA}
	_, err := n.NodeStageVolume(ctx,
		&csi.NodeStageVolumeRequest{VolumeId: c.id, StagingTargetPath: n.staging(c), VolumeCapability: c.capability()})
	wantError(t, err, codes.Internal, "but the kernel's vdb is")
	equal(t, "checksum", sumOf(t, n.pool.File(volumeB)), sha256.Sum256(make([]byte, 4*mib)))
}

func TestAProbeThatWronglyFindsNothing(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, fsType string) {
		n, _ := newRealNodes(t)
		command(t, "mkfs."+fsType, "-q", n.attach(volumeA, small, loopdisk.Options{}))
		shadow(t, "blkid", "exit 2")
		n.wantUntouched(claim{id: volumeA, fsType: fsType}, codes.FailedPrecondition, "blkid does not recognise")
	})
}

func TestDisksThatAreNotBlank(t *testing.T) {
	mbr := append(make([]byte, 446), 0, 0, 2, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 8, 0, 0)
	mbr = append(append(mbr, make([]byte, 48)...), 0x55, 0xaa)
	for name, tc := range map[string]struct {
		prepare func(t *testing.T, n realNode, device string)
		code    codes.Code
		text    string
	}{
		"swap": {func(t *testing.T, _ realNode, device string) {
			command(t, "mkswap", device)
		}, codes.FailedPrecondition, "swap signature"},
		"partitions": {func(t *testing.T, _ realNode, device string) {
			must(t, os.WriteFile(device, mbr, 0o600))
		}, codes.FailedPrecondition, "dos partition table"},
		"end unreadable": {func(t *testing.T, n realNode, _ string) {
			size := filepath.Join(n.root, "sys/block/vdb/size")
			must(t, os.Remove(size))
			must(t, os.WriteFile(size, fmt.Append(nil, 32*mib/512), 0o600))
		}, codes.Internal, "cannot be read"},
		"broken blkid": {func(t *testing.T, _ realNode, _ string) {
			shadow(t, "blkid", "exit 4")
		}, codes.Internal, "blkid"},
		"held by another program": {func(t *testing.T, _ realNode, device string) {
			file, err := os.OpenFile(device, os.O_RDONLY|os.O_EXCL, 0)
			must(t, err)
			t.Cleanup(func() { file.Close() })
		}, codes.FailedPrecondition, "in use"},
	} {
		t.Run(name, func(t *testing.T) {
			n, _ := newRealNodes(t)
			tc.prepare(t, n, n.attach(volumeA, 16*mib, loopdisk.Options{}))
			n.wantUntouched(claim{id: volumeA}, tc.code, tc.text)
		})
	}
}

func TestWhichDisksWithNoSignatureAreBlank(t *testing.T) {
	n, other := newRealNodes(t)
	device := n.attach(volumeA, 4*mib, loopdisk.Options{})
	writeData(t, device, 1)
	dynamic := map[string]string{contract.ProvisionerIdentity: "provisioner"}
	encrypted := claim{id: volumeA, context: dynamic, publish: flagged(contract.Encrypted)}
	n.wantUntouched(claim{id: volumeA}, codes.FailedPrecondition, "holds data")
	other.attach(volumeA, 4*mib, loopdisk.Options{ReadOnly: true})
	other.wantUntouched(encrypted, codes.FailedPrecondition, "read-only")

	// One sector of zeros shows that something has written to the encrypted volume.
	command(t, "dd", "if=/dev/zero", "of="+device, "seek=8191", "count=1", "conv=fsync")
	n.wantUntouched(encrypted, codes.FailedPrecondition, "holds data")
	writeData(t, device, 1)
	n.start(encrypted)
}

func TestAnInterruptedMkfsIsFinished(t *testing.T) {
	if err := exec.CommandContext(t.Context(), "strace", "-o", os.DevNull, "true").Run(); err != nil {
		t.Skip("interrupting mkfs at a given write needs strace: ", err)
	}
	eachFilesystem(t, func(t *testing.T, fsType string) {
		mkfs, err := exec.LookPath("mkfs." + fsType)
		must(t, err)
		for _, write := range []int{1, 8, 40} {
			n, _ := newRealNodes(t)
			c := claim{id: volumeA, fsType: fsType}
			n.attach(volumeA, small, loopdisk.Options{})
			path := os.Getenv("PATH")
			shadow(t, "mkfs."+fsType, fmt.Sprintf(
				`exec strace -f -o /dev/null -e trace=pwrite64 -e inject=pwrite64:signal=KILL:when=%d %s "$@"`,
				write, mkfs))
			wantError(t, n.stage(c), codes.Internal, "killed")
			t.Setenv("PATH", path)

			written := writeData(t, n.start(c)+"/data", 1)
			n.stop(c)
			equal(t, "checksum", sumOf(t, n.start(c)+"/data"), written)
		}
	})
}

func TestMkfsOutlivesItsCaller(t *testing.T) {
	n, _ := newRealNodes(t)
	n.attach(volumeA, 16*mib, loopdisk.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	c := claim{id: volumeA}
	_, err := n.NodeStageVolume(ctx,
		&csi.NodeStageVolumeRequest{VolumeId: c.id, StagingTargetPath: n.staging(c), VolumeCapability: c.capability()})
	must(t, err)
}

func TestReadersWriteNothingToADirtyFilesystem(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, fsType string) {
		one, two := newRealNodes(t)
		one.attach(volumeA, small, loopdisk.Options{})
		writeData(t, one.start(claim{id: volumeA, fsType: fsType})+"/data", 1)
		must(t, one.pool.Copy(volumeA, volumeB))
		one.stop(claim{id: volumeA})
		must(t, one.pool.Detach(one.name, volumeA))

		two.attach(volumeB, small, loopdisk.Options{})
		long := time.Unix(1, 0)
		must(t, os.Chtimes(two.pool.File(volumeB), long, long))
		c := claim{id: volumeB, fsType: fsType, mode: readOnlyMany}
		equal(t, "writable", os.WriteFile(two.start(c)+"/new", nil, 0o600) == nil, false)
		two.stop(c)
		info, err := os.Stat(two.pool.File(volumeB))
		must(t, err)
		equal(t, "the disk's time of change", info.ModTime().Unix(), long.Unix())
	})
}

func TestMountPointsAreNeverFollowedOrEmptied(t *testing.T) {
	n, _ := newRealNodes(t)
	c := claim{id: volumeA}
	n.attach(volumeA, 16*mib, loopdisk.Options{})
	must(t, n.stage(c))
	elsewhere, target := filepath.Join(n.dir, "elsewhere"), n.target(c, "pod")
	must(t, os.MkdirAll(elsewhere, 0o750))
	must(t, os.MkdirAll(filepath.Dir(target), 0o750))
	must(t, os.Symlink(elsewhere, target))
	wantError(t, n.publish(c, "pod"), codes.Internal, "in the way")
	must(t, n.unpublish(c, "pod"))

	must(t, os.Mkdir(target, 0o750))
	written := writeData(t, target+"/stray", 1)
	wantError(t, n.unpublish(c, "pod"), codes.Internal, "not empty")
	equal(t, "checksum", sumOf(t, target+"/stray"), written)
}
