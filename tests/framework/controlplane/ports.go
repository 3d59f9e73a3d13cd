package controlplane

import (
	"errors"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"syscall"
)

// The range lies below the ports that the kernel hands out, the node ports and the lab's, so
// nothing else takes one in the seconds that a program needs to start.
const firstPort, portCount = 11000, 10000

// Ports are tried in turn from a random one, so that scenarios that run at once never get the same.
var (
	portOffset = rand.IntN(portCount)
	portsTried atomic.Int64
)

// FreePorts returns distinct loopback TCP ports that nothing listened on a moment ago.
func FreePorts(count int) ([]int, error) {
	var ports []int
	for len(ports) < count {
		port := firstPort + (portOffset+int(portsTried.Add(1)))%portCount
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		} else if err != nil {
			return nil, err
		}
		_ = listener.Close()
		ports = append(ports, port)
	}
	return ports, nil
}
