package loopdisk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// maxLoops is far more loop devices than the tests of one machine use at once.
const maxLoops = 128

func diskName(n int) string {
	if n < 26 {
		return "vd" + string(rune('a'+n))
	}
	return "vd" + string(rune('a'+n/26-1)) + string(rune('a'+n%26))
}

// layOut makes a root with no disks. The node service makes loop devices of its own for raw volumes.
func layOut(root string) error {
	errs := []error{
		os.MkdirAll(filepath.Join(root, "sys/block"), 0o750), os.MkdirAll(filepath.Join(root, "dev"), 0o750),
	}
	names := []string{"loop-control"}
	for n := range maxLoops {
		names = append(names, fmt.Sprint("loop", n))
	}
	for _, name := range names {
		if err := os.Symlink("/dev/"+name, filepath.Join(root, "dev", name)); !errors.Is(err, fs.ErrExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// show makes the disk appear under root, under the first free name after the root disk's.
func (a *attachment) show(root string) error {
	for n := 1; a.name == ""; n++ {
		if _, err := os.Lstat(filepath.Join(root, "dev", diskName(n))); err != nil {
			a.name = diskName(n)
		}
	}
	device, sys := filepath.Join(root, "dev", a.name), filepath.Join(root, "sys/block", a.name)
	a.entries = []string{device, sys}
	errs := []error{
		os.Symlink(a.loop, device), os.MkdirAll(sys, 0o750),
		os.WriteFile(filepath.Join(sys, "serial"), []byte(a.volumeID[:min(len(a.volumeID), 20)]), 0o600),
	}
	// "dev" comes last, because the node service overlooks a disk until it has one.
	for _, name := range []string{"size", "ro", "dev"} {
		errs = append(errs,
			os.Symlink(filepath.Join("/sys/block", filepath.Base(a.loop), name), filepath.Join(sys, name)))
	}
	return errors.Join(errs...)
}
