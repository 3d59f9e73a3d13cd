package host

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// listTimeout is how long a slow disk can delay the search for another.
	listTimeout = 2 * time.Second
	// askTimeout is how long a call waits for the answer of its own disk.
	askTimeout = 30 * time.Second
)

// query asks one disk for its serials. Nothing can interrupt that, so it has a goroutine of its
// own, and callers stop waiting for it.
type query struct {
	started time.Time
	// known is the answer for a caller that stops waiting.
	known []string

	done    chan struct{}
	state   State
	serials []string
}

// queries holds the latest query of each disk, by name. A hung disk so costs one thread, not one
// for each call.
type queries struct {
	mu     sync.Mutex
	latest map[string]*query
}

func (q *query) finished() bool {
	select {
	case <-q.done:
		return true
	default:
		return false
	}
}

func (q *query) wait(deadline time.Time) (State, []string) {
	select {
	case <-q.done:
	case <-time.After(time.Until(deadline)):
	}
	if !q.finished() {
		return Unresponsive, q.known
	}
	return q.state, q.serials
}

// ask starts a query, or returns the one that is running.
func (h *Host) ask(disk Disk) *query {
	h.queries.mu.Lock()
	defer h.queries.mu.Unlock()
	q := &query{started: time.Now(), done: make(chan struct{})}
	if last := h.queries.latest[disk.Name]; last != nil {
		if !last.finished() {
			return last
		}
		q.known = last.serials
	}
	if h.queries.latest == nil {
		h.queries.latest = map[string]*query{}
	}
	h.queries.latest[disk.Name] = q
	go func() {
		defer close(q.done)
		q.state, q.serials = h.identify(disk)
	}()
	return q
}

// askAfresh takes no answer from a query that started before this call.
func (h *Host) askAfresh(disk Disk) (State, []string) {
	now := time.Now()
	deadline := now.Add(askTimeout)
	q := h.ask(disk)
	if q.started.Before(now) {
		q.wait(deadline)
		q = h.ask(disk)
	}
	return q.wait(deadline)
}

// identify asks the device itself. For SCSI and NVMe, sysfs has only a copy from when the kernel
// found the disk, and another volume may have taken its place since.
func (h *Host) identify(disk Disk) (State, []string) {
	dir := h.path("sys/block", disk.Name)
	if disk.Bus == Virtio || disk.Bus == Xen {
		return Running, nonEmpty(attribute(dir, "serial")) // The driver asks the device at each read.
	}
	cached := cachedSerials(dir)
	if slices.Contains([]string{"offline", "transport-offline", "dead"}, attribute(dir, "device/state")) {
		return Offline, cached
	}
	device, err := h.open(disk, unix.O_NONBLOCK)
	if err != nil {
		return Unresponsive, cached
	}
	defer device.Close()
	if disk.Bus == NVMe {
		serials, err := nvmeSerials(device)
		if err != nil {
			return Unresponsive, cached
		}
		return Running, serials
	}
	serials, present, err := scsiSerials(device)
	switch {
	case err != nil:
		return Unresponsive, cached
	case !present:
		return Unplugged, cached
	case lostVolumeSerial(cached, serials):
		return Replaced, cached
	}
	return Running, serials
}

// lostVolumeSerial reports whether a SCSI disk no longer has a volume ID that the kernel read from it.
func lostVolumeSerial(cached, current []string) bool {
	return slices.ContainsFunc(cached, func(serial string) bool {
		// scsiSerials does not ask for the other kinds of identifier.
		asked := !strings.Contains(serial, ".") || strings.HasPrefix(serial, "naa.")
		return asked && isVolumeSerial(serial) && !slices.Contains(current, serial)
	})
}

func cachedSerials(dir string) []string {
	page, _ := os.ReadFile(filepath.Join(dir, "device/vpd_pg80"))
	return nonEmpty(
		unitSerial(page),                // SCSI
		attribute(dir, "device/wwid"),   // ESXi
		attribute(dir, "device/serial"), // NVMe controller
		attribute(dir, "wwid"),          // NVMe namespace
	)
}

func nonEmpty(serials ...string) []string {
	return slices.DeleteFunc(serials, func(serial string) bool { return serial == "" })
}
