// Package loopdisk backs volumes with sparse files and attaches them as real loop devices.
// Each server gets a folder with the dev and sys entries of virtio-blk disks, for the node
// service's host root. Other buses need a real guest. It touches only the devices that it made.
package loopdisk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Available says why loop devices cannot be used here, if they cannot.
func Available() error {
	if os.Geteuid() != 0 {
		return errors.New("loop devices need root")
	}
	for _, program := range []string{"losetup", "mount", "blkid", "mkfs.ext4"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("loop devices need a program: %w", err)
		}
	}
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("loop devices are not available: %w", err)
	}
	return control.Close()
}

// Pool is a cloud's storage and the guests that use it.
type Pool struct {
	dir string

	mu       sync.Mutex
	attached []*attachment
}

type attachment struct {
	serverID, volumeID string
	// loop is the real device, such as /dev/loop3, and name the guest's, such as vdb.
	loop, name string
	// entries are the files and folders that show the disk to the guest.
	entries []string
}

// Options change how a disk is attached.
type Options struct {
	ReadOnly bool
}

// New keeps its files in dir. Close also unmounts whatever is mounted below dir.
func New(dir string) (*Pool, error) {
	if err := os.MkdirAll(filepath.Join(dir, "volumes"), 0o750); err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(dir)
	return &Pool{dir: dir}, err
}

// Root makes and returns a server's host root.
func (p *Pool) Root(serverID string) (string, error) {
	root := filepath.Join(p.dir, "servers", serverID)
	return root, layOut(root)
}

// File is where a volume, snapshot or backup is stored.
func (p *Pool) File(id string) string {
	return filepath.Join(p.dir, "volumes", id)
}

// Attach plugs a volume of at least the given size into a server, as a virtio-blk disk.
func (p *Pool) Attach(serverID, volumeID string, bytes int64) error {
	_, err := p.AttachWith(serverID, volumeID, bytes, Options{})
	return err
}

// AttachWith returns the guest's name for the disk, such as vdb.
func (p *Pool) AttachWith(serverID, volumeID string, bytes int64, options Options) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if at := p.index(serverID, volumeID); at >= 0 {
		return p.attached[at].name, nil
	}
	root, err := p.Root(serverID)
	if err != nil {
		return "", err
	}
	if err := p.growFile(volumeID, bytes); err != nil {
		return "", err
	}
	args := []string{"--find", "--show", p.File(volumeID)}
	if options.ReadOnly {
		args = append(args, "--read-only")
	}
	loop, err := run("losetup", args...)
	if err != nil {
		return "", err
	}
	a := &attachment{serverID: serverID, volumeID: volumeID, loop: loop}
	p.attached = append(p.attached, a)
	err = a.show(root)
	return a.name, err
}

func (p *Pool) index(serverID, volumeID string) int {
	return slices.IndexFunc(p.attached, func(a *attachment) bool {
		return a.serverID == serverID && a.volumeID == volumeID
	})
}

// Detach unplugs a volume. If it is still mounted, the device goes with the last mount.
func (p *Pool) Detach(serverID, volumeID string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := p.index(serverID, volumeID)
	if at < 0 {
		return nil
	}
	a := p.attached[at]
	p.attached = slices.Delete(p.attached, at, at+1)
	return a.remove()
}

func (a *attachment) remove() error {
	var errs []error
	for _, entry := range slices.Backward(a.entries) {
		errs = append(errs, os.RemoveAll(entry))
	}
	_, err := run("losetup", "--detach", a.loop)
	return errors.Join(append(errs, err)...)
}

// Resize grows a volume, and the devices that it is attached as.
func (p *Pool) Resize(volumeID string, bytes int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	errs := []error{p.growFile(volumeID, bytes)}
	for _, a := range p.attached {
		if a.volumeID == volumeID {
			_, err := run("losetup", "--set-capacity", a.loop)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (p *Pool) growFile(id string, bytes int64) error {
	file, err := os.OpenFile(p.File(id), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && info.Size() < bytes {
		err = file.Truncate(bytes)
	}
	return errors.Join(err, file.Close())
}

// Copy gives one volume, snapshot or backup the content of another. Like a cloud's, it
// misses what a guest has not yet written out.
func (p *Pool) Copy(fromID, toID string) error {
	if err := p.growFile(fromID, 0); err != nil {
		return err
	}
	_, err := run("cp", "--sparse=always", p.File(fromID), p.File(toID))
	return err
}

// Close unmounts the pool's disks wherever they are mounted, and frees their devices.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	mounts, err := mountinfo.GetMounts(nil)
	errs := []error{err}
	for _, mount := range slices.Backward(mounts) {
		if strings.HasPrefix(mount.Mountpoint, p.dir+"/") || slices.ContainsFunc(p.attached, func(a *attachment) bool {
			return mount.Source == a.loop || mount.FSType == "devtmpfs" && "/dev"+mount.Root == a.loop
		}) {
			errs = append(errs, unix.Unmount(mount.Mountpoint, unix.MNT_DETACH))
		}
	}
	// The node service's own loop devices would keep ours open.
	holders, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, holder := range holders {
		backing, _ := os.ReadFile(holder)
		if slices.ContainsFunc(p.attached, func(a *attachment) bool { return a.loop+"\n" == string(backing) }) {
			_, err := run("losetup", "--detach", "/dev/"+strings.Split(holder, "/")[3])
			errs = append(errs, err)
		}
	}
	for _, a := range p.attached {
		errs = append(errs, a.remove())
	}
	p.attached = nil
	return errors.Join(errs...)
}

func run(program string, args ...string) (string, error) {
	output, err := exec.CommandContext(context.Background(), program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, output)
	}
	return strings.TrimSpace(string(output)), nil
}
