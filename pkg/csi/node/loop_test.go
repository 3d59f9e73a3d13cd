package node_test

import (
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/csi/node"
	"github.com/moorline/moorline/tests/framework/loopdisk"
)

// The smallest XFS has 300 MiB. The files behind the disks are sparse.
const small, large = 320 * mib, 640 * mib

// realNode is a node whose disks are loop devices.
type realNode struct {
	kubelet
	host       *host.Host
	pool       *loopdisk.Pool
	name, root string
}

// newRealNodes returns two nodes that share storage. Their paths hold a blank, on purpose.
func newRealNodes(t *testing.T) (first, second realNode) {
	t.Helper()
	if err := loopdisk.Available(); err != nil {
		t.Skip(err)
	}
	dir := t.TempDir()
	pool, err := loopdisk.New(dir)
	must(t, err)
	t.Cleanup(func() { must(t, pool.Close()) })
	start := func(name string) realNode {
		root, err := pool.Root(name)
		must(t, err)
		machine := host.New(host.Options{Root: root})
		return realNode{kubelet{
			node.New(node.Options{Machine: machine}), t, filepath.Join(dir, "kubelet "+name),
		}, machine, pool, name, root}
	}
	return start("one"), start("two")
}

func (n realNode) attach(id string, bytes int64, options loopdisk.Options) string {
	n.t.Helper()
	name, err := n.pool.AttachWith(n.name, id, bytes, options)
	must(n.t, err)
	return filepath.Join(n.root, "dev", name)
}

func eachFilesystem(t *testing.T, test func(t *testing.T, fsType string)) {
	t.Helper()
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			if _, err := exec.LookPath("mkfs." + fsType); err != nil {
				t.Skip(err)
			}
			test(t, fsType)
		})
	}
}

type checksum [sha256.Size]byte

// writeData writes 4 MiB to the start of a file or disk.
func writeData(t *testing.T, path string, seed byte) checksum {
	t.Helper()
	data := make([]byte, 4*mib)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
	must(t, err)
	defer file.Close()
	_, err = file.Write(data)
	must(t, err)
	return sha256.Sum256(data)
}

func sumOf(t *testing.T, path string) checksum {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 4*mib))
	must(t, err)
	return sha256.Sum256(data)
}

func (n realNode) wantGrown(c claim) {
	n.t.Helper()
	if total := n.usage(c)[0].GetTotal(); total <= small || total > large {
		n.t.Errorf("the filesystem has %d bytes, want between %d and %d", total, small, large)
	}
}

func TestDataSurvivesAMoveAndARestore(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, fsType string) {
		one, two := newRealNodes(t)
		source := claim{id: volumeA, fsType: fsType}
		one.attach(volumeA, small, loopdisk.Options{})
		written := writeData(t, one.start(source)+"/data", 1)
		one.stop(source)
		equal(t, "checksum after unstage", sumOf(t, one.start(source)+"/data"), written)
		one.stop(source)
		one.stop(source)

		must(t, one.pool.Detach(one.name, volumeA))
		two.attach(volumeA, small, loopdisk.Options{})
		path := two.start(source)
		equal(t, "checksum after the move", sumOf(t, path+"/data"), written)

		// The snapshot is of the mounted volume, and the larger copy lands beside its source.
		must(t, two.pool.Copy(volumeA, "snapshot"))
		rewritten := writeData(t, path+"/data", 2)
		must(t, two.pool.Copy("snapshot", volumeB))
		two.attach(volumeB, large, loopdisk.Options{})
		restored := claim{id: volumeB, fsType: fsType, context: flagged(contract.ResizeRequired)}
		if fsType == "btrfs" && !kernelMountsBtrfsCopies() {
			two.stop(source)
			must(t, two.pool.Detach(two.name, volumeA))
		} else {
			defer func() { equal(t, "checksum of the source", sumOf(t, path+"/data"), rewritten) }()
		}
		equal(t, "checksum after the restore", sumOf(t, two.start(restored)+"/data"), written)
		two.wantGrown(restored)
		equal(t, "health", two.health(restored), "")
	})
}

func kernelMountsBtrfsCopies() bool {
	_, err := os.Stat("/sys/fs/btrfs/features/temp_fsid")
	return err == nil
}

func TestDataSurvivesGrowthWhileMounted(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, fsType string) {
		n, _ := newRealNodes(t)
		c := claim{id: volumeA, fsType: fsType, readOnly: true}
		n.attach(volumeA, small, loopdisk.Options{})
		path := n.start(c)
		written := writeData(t, n.staging(c)+"/data", 1)
		must(t, n.pool.Resize(volumeA, large))
		capacity, err := n.expand(c, large)
		if !n.host.GrowsMounted(fsType) {
			wantError(t, err, codes.FailedPrecondition, "CAP_SYS_RESOURCE")
			t.Skip("growing a mounted ext4 needs CAP_SYS_RESOURCE")
		}
		must(t, err)
		equal(t, "capacity", capacity, large)
		n.wantGrown(c)
		n.stop(c)
		n.start(c)
		equal(t, "checksum", sumOf(t, path+"/data"), written)
	})
}

func TestRawBlock(t *testing.T) {
	n, _ := newRealNodes(t)
	c := claim{id: volumeA, block: true}
	n.attach(volumeA, small, loopdisk.Options{})
	path := n.start(c)
	n.start(c)
	written := writeData(t, path, 1)
	must(t, n.pool.Resize(volumeA, large))
	_, err := n.expand(c, large)
	must(t, err)
	equal(t, "size", n.usage(c)[0].GetTotal(), large)
	equal(t, "checksum", sumOf(t, n.pool.File(volumeA)), written)

	// One unmount is enough only if the second publish stacked nothing.
	must(t, unix.Unmount(path, 0))
	_, mounted, err := n.host.MountAt(path)
	must(t, err)
	equal(t, "still mounted", mounted, false)
	must(t, n.unpublish(c, "pod"))

	// cloud-provider-openstack did stack them.
	n.start(c)
	must(t, unix.Mount(path, path, "", unix.MS_BIND, ""))
	n.stop(c)
	_, err = os.Lstat(path)
	equal(t, "the target is gone", os.IsNotExist(err), true)
}

func TestReadWriteOncePod(t *testing.T) {
	for _, block := range []bool{false, true} {
		n, _ := newRealNodes(t)
		c := claim{id: volumeA, mode: readWriteOncePod, block: block}
		n.attach(volumeA, 16*mib, loopdisk.Options{})
		n.start(c)
		n.start(c)
		wantError(t, n.publish(c, "second"), codes.FailedPrecondition, "single writer")
		must(t, n.unpublish(c, "pod"))
		must(t, n.publish(c, "second"))
	}
}

func TestOptionsReachMkfsAndMount(t *testing.T) {
	n, _ := newRealNodes(t)
	c := claim{
		id: volumeA, readOnly: true, flags: []string{"nosuid", "noexec"},
		context: map[string]string{contract.MkfsOptions: " -N  128 "},
	}
	n.attach(volumeA, 16*mib, loopdisk.Options{})
	var stat unix.Statfs_t
	must(t, unix.Statfs(n.start(c), &stat))
	const flags = unix.ST_RDONLY | unix.ST_NOSUID | unix.ST_NOEXEC
	equal(t, "mount flags", stat.Flags&flags, flags)
	equal(t, "inodes", n.usage(c)[1].GetTotal(), 128)
	must(t, os.WriteFile(n.staging(c)+"/file", nil, 0o600))
}

func TestMounterPathServesEveryMount(t *testing.T) {
	n, _ := newRealNodes(t)
	mounter := filepath.Join(t.TempDir(), "mounter")
	must(t, os.WriteFile(mounter, []byte("#!/bin/sh\necho \"$1 $2\" >>\"$0.log\"\nexec mount \"$@\"\n"), 0o700))
	n.Server = node.New(node.Options{Machine: host.New(host.Options{Root: n.root, MounterPath: mounter})})
	n.attach(volumeA, 16*mib, loopdisk.Options{})
	n.start(claim{id: volumeA, readOnly: true})
	log, err := os.ReadFile(mounter + ".log")
	must(t, err)
	equal(t, "calls", strings.ReplaceAll(string(log), "\n", ";"), "-t ext4;-o bind;-o remount,bind,ro;-o bind;")
}

func TestAFilesystemThatShutDown(t *testing.T) {
	if _, err := exec.LookPath("xfs_io"); err != nil {
		t.Skip(err)
	}
	n, _ := newRealNodes(t)
	c := claim{id: volumeA, fsType: "xfs"}
	n.attach(volumeA, small, loopdisk.Options{})
	command(t, "xfs_io", "-x", "-c", "shutdown", n.start(c))
	equal(t, "health", n.health(c), "FilesystemFailed")
	n.stop(c)
	n.start(c)

	command(t, "mount", "-o", "remount,ro", n.staging(c))
	equal(t, "health", n.health(c), "FilesystemReadOnly")
}

func command(t *testing.T, program string, args ...string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", program, err, output)
	}
}
