package guest

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// namespace is a network namespace that has only a loopback interface. One thread lives in it.
type namespace struct{ work chan func() }

func newNamespace() (*namespace, error) {
	n := &namespace{work: make(chan func())}
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with the goroutine.
		for work := range n.work {
			work()
		}
	}()
	if err := n.do(isolate); err != nil {
		n.close()
		return nil, fmt.Errorf("making a network namespace needs root: %w", err)
	}
	return n, nil
}

// do runs work in the namespace. The sockets and processes that it makes stay there.
func (n *namespace) do(work func() error) error {
	result := make(chan error)
	n.work <- func() { result <- work() }
	return <-result
}

func (n *namespace) close() { close(n.work) }

func isolate() error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
