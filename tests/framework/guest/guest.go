// Package guest runs cinder-csi-plugin in a small Debian guest under qemu, and plugs disks into it
// as Nova does. The guest lives in a network namespace with no route out. It needs root.
package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

const (
	// ServerID is the guest's system UUID, which Nova sets to the server's ID.
	ServerID = "5e7f0a11-9c3d-4b6e-8f20-7d1c2b3a4e5f"

	shellAddress  = "127.0.0.1:2222"
	pluginAddress = "127.0.0.1:10000"

	// patience bounds each wait. An emulated guest on a busy machine is very slow.
	patience = 5 * time.Minute
)

// Guest is a running virtual machine.
type Guest struct {
	dir     string
	network *namespace
	qemu    *exec.Cmd
	exited  chan struct{}
	monitor monitor
	plugs   int
}

// Start boots a guest that keeps its files in dir, and builds its image first if need be.
func Start(ctx context.Context, dir string) (*Guest, error) {
	imageDir, err := image(ctx)
	if err != nil {
		return nil, err
	}
	if err := makeRootDisk(ctx, imageDir, filepath.Join(dir, "root.img")); err != nil {
		return nil, err
	}
	g := &Guest{dir: dir, exited: make(chan struct{})}
	if g.network, err = newNamespace(); err != nil {
		return nil, err
	}
	if err := g.launch(ctx, imageDir); err != nil {
		g.network.close()
		return nil, err
	}
	if err := errors.Join(g.connectMonitor(ctx), g.awaitShell(ctx)); err != nil {
		g.Close()
		return nil, fmt.Errorf("the guest did not boot: %w\n%s", err, g.Console())
	}
	return g, nil
}

func (g *Guest) launch(ctx context.Context, imageDir string) error {
	if err := os.WriteFile(filepath.Join(g.dir, "anchor.img"), make([]byte, 1<<20), 0o600); err != nil {
		return err
	}
	args := append(accelerators(),
		"-machine", "pc", "-m", "1024", "-nodefaults", "-display", "none", "-uuid", ServerID,
		"-serial", "stdio", "-qmp", "unix:qmp.sock,server=on,wait=off",
		"-kernel", filepath.Join(imageDir, "vmlinuz"),
		"-append", "root=/dev/nvme0n1 rootwait rw init=/init.sh console=ttyS0 loglevel=4 net.ifnames=0 "+
			"tsc=reliable no_timer_check mitigations=off cryptomgr.notests",
		// The kernel has NVMe and ext4 built in, so this needs no initial RAM disk.
		"-drive", "id=root,if=none,format=raw,cache=unsafe,file=root.img", "-device", "nvme,drive=root,serial=root",
		"-netdev", "user,id=net,restrict=on,hostfwd=tcp:"+shellAddress+"-:2222,hostfwd=tcp:"+pluginAddress+"-:10000",
		"-device", "virtio-net-pci,netdev=net,romfile=",
		"-device", "virtio-scsi-pci,id="+string(SCSI),
		"-device", "virtio-scsi-pci,hotplug=off,param_change=off,id="+string(SilentSCSI))
	// On a server, the root disk is at LUN 0. Without any disk there a scan takes far longer.
	for _, bus := range []Bus{SCSI, SilentSCSI} {
		args = append(args, "-drive", fmt.Sprintf("id=anchor-%s,if=none,format=raw,readonly=on,file=anchor.img", bus),
			"-device", fmt.Sprintf("scsi-hd,bus=%s.0,scsi-id=0,lun=0,drive=anchor-%[1]s", bus))
	}
	console, err := os.Create(filepath.Join(g.dir, "console.log"))
	if err != nil {
		return err
	}
	defer console.Close()
	g.qemu = exec.CommandContext(ctx, "qemu-system-x86_64", args...)
	g.qemu.Dir, g.qemu.Stdout, g.qemu.Stderr = g.dir, console, console
	g.qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := g.network.do(g.qemu.Start); err != nil {
		return err
	}
	go func() {
		_ = g.qemu.Wait()
		close(g.exited)
	}()
	return nil
}

// accelerators lists what qemu tries, in order. Some sandboxes have a /dev/kvm that opens but
// runs no guest, so the processor is asked.
func accelerators() []string {
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	if regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpu) {
		return []string{"-accel", "kvm", "-accel", "tcg"}
	}
	return []string{"-accel", "tcg"}
}

func (g *Guest) connectMonitor(ctx context.Context) error {
	err := g.retry(ctx, func(ctx context.Context) (err error) {
		g.monitor.conn, err = new(net.Dialer).DialContext(ctx, "unix", filepath.Join(g.dir, "qmp.sock"))
		return err
	})
	if err != nil {
		return err
	}
	g.monitor.replies = json.NewDecoder(g.monitor.conn)
	return g.monitor.call("qmp_capabilities", nil, nil)
}

func (g *Guest) awaitShell(ctx context.Context) error {
	return g.retry(ctx, func(ctx context.Context) error {
		// qemu accepts a connection before the guest is up, and then leaves it hanging.
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_, err := g.Run(ctx, "true")
		return err
	})
}

// retry repeats try until it succeeds, and gives up early if qemu has exited.
func (g *Guest) retry(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-g.exited:
			return fmt.Errorf("qemu has exited: %w", err)
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func (g *Guest) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	err = g.network.do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp4", address)
		return err
	})
	return conn, err
}

// Run runs a script as root, outside the plugin's pod, and returns its trimmed output. The script
// stops at the first command that fails. What it leaves running must redirect its output.
func (g *Guest) Run(ctx context.Context, script string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := g.dial(ctx, shellAddress)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	const trailer = "exit status of the script: "
	_, err = fmt.Fprintf(conn, "(set -e\n%s\n) </dev/null 2>&1; echo \"%s$?\"; exit\n", script, trailer)
	reply, readErr := io.ReadAll(conn)
	output, status, finished := strings.Cut(string(reply), trailer)
	output = strings.TrimSpace(output)
	switch {
	case !finished:
		return output, errors.Join(fmt.Errorf("%q did not finish: %s", script, output), err, readErr)
	case strings.TrimSpace(status) != "0":
		return output, fmt.Errorf("%q failed: %s", script, output)
	}
	return output, nil
}

// Await runs a script until it succeeds.
func (g *Guest) Await(ctx context.Context, script string) error {
	return g.retry(ctx, func(ctx context.Context) error {
		_, err := g.Run(ctx, script)
		return err
	})
}

// Reset restarts the guest as a power cut would. Its disks stay plugged in.
func (g *Guest) Reset(ctx context.Context) error {
	if _, err := g.Run(ctx, "touch /run/before-reset"); err != nil {
		return err
	}
	if err := errors.Join(g.monitor.call("system_reset", nil, nil), g.awaitShell(ctx)); err != nil {
		return err
	}
	_, err := g.Run(ctx, "test ! -e /run/before-reset")
	return err
}

// Console returns what qemu and the guest's kernel have printed.
func (g *Guest) Console() string {
	content, _ := os.ReadFile(filepath.Join(g.dir, "console.log"))
	return string(content)
}

// Close stops the guest.
func (g *Guest) Close() {
	_ = g.qemu.Process.Kill()
	<-g.exited
	if g.monitor.conn != nil {
		_ = g.monitor.conn.Close()
	}
	g.network.close()
}
