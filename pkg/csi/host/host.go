// Package host reads and changes the disks, filesystems and mounts of a Linux machine.
// Package node decides what is safe to do.
package host

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"k8s.io/klog/v2"
	"k8s.io/mount-utils"
)

// maxOutput bounds how much of a program's output goes into an error, and so into an Event.
const maxOutput = 1024

// Options say where the machine's parts are.
type Options struct {
	// Root is the folder that holds dev and sys. Empty means "/".
	Root string
	// MounterPath is a program to run in place of mount, with the same arguments.
	MounterPath string
}

// Host is the machine that the process runs on.
type Host struct {
	root string
	// mounter is made at its first use, because making it runs umount.
	mounter func() mount.Interface
	queries queries
	keyLock sync.Mutex
}

// New does no I/O.
func New(options Options) *Host {
	return &Host{root: cmp.Or(options.Root, "/"), mounter: sync.OnceValue(func() mount.Interface {
		standard := mount.NewWithoutSystemd("")
		if options.MounterPath == "" {
			return standard
		}
		return customMounter{Interface: standard, program: options.MounterPath}
	})}
}

func (h *Host) path(parts ...string) string {
	return filepath.Join(h.root, filepath.Join(parts...))
}

// run lets the program finish even if the caller gives up. kubelet's deadline is shorter
// than mkfs or a check of a large disk, which would otherwise start over for ever.
func run(ctx context.Context, program string, args ...string) (string, error) {
	return runWithFiles(ctx, nil, program, args...)
}

// runWithFiles passes files to the program as its descriptors from 3 on.
func runWithFiles(ctx context.Context, files []*os.File, program string, args ...string) (string, error) {
	klog.FromContext(ctx).V(4).Info("Running a program", "program", program)
	command := exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	// From a pod, cryptsetup would wait for ever for the node's udev to answer.
	command.Env = append(os.Environ(), "LC_ALL=C", "DM_DISABLE_UDEV=1")
	command.ExtraFiles = files
	output, err := command.CombinedOutput()
	if err != nil {
		end := bytes.TrimSpace(output[max(0, len(output)-maxOutput):])
		return "", fmt.Errorf("%s: %w: %s", program, err, strings.ToValidUTF8(string(end), "?"))
	}
	return string(output), nil
}

// exitCode is -1 unless err says that a program ran and exited.
func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

// attribute reads a sysfs file. Which files exist depends on the disk's driver, and a disk
// can vanish at any time, so one that cannot be read is empty.
func attribute(parts ...string) string {
	content, _ := os.ReadFile(filepath.Join(parts...))
	return trim(content)
}

func trim(content []byte) string {
	return strings.Trim(string(content), " \t\r\n\x00")
}

// trigger writes to a sysfs file that starts an action.
func trigger(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
