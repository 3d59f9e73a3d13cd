package fakecloud

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// socket serves one address and port. Closing it drops its connections, as deleting a listener does.
type socket struct {
	front frontend
	turn  int
	close func()
}

// openSocket gives up quietly, and is tried again at the next change, if the port cannot be bound:
// most tests use port 80 without root and send no traffic.
func (c *Cloud) openSocket(address netip.AddrPort, front frontend) {
	f := c.forwarder
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(f.ctx)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	open := &socket{front: front, close: func() { cancel(); _ = listener.Close() }}
	f.sockets[address] = open
	f.running.Go(func() {
		for {
			client, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			f.running.Go(func() { c.carry(ctx, open, client) })
		}
	})
}

func (c *Cloud) carry(ctx context.Context, open *socket, client *net.TCPConn) {
	defer client.Close()
	c.mu.Lock()
	open.turn++
	front, members := open.front, c.backends(open.front, open.turn)
	c.mu.Unlock()
	source, destination := netip.MustParseAddrPort(client.RemoteAddr().String()),
		netip.MustParseAddrPort(client.LocalAddr().String())
	if !front.listener.Admits(source.Addr()) {
		return
	}
	for _, member := range members {
		if !healthy(ctx, front.monitor, member) {
			continue
		}
		backend, err := net.DialTCP("tcp", nil,
			net.TCPAddrFromAddrPort(addressAndPort(member.Address, member.ProtocolPort)))
		if err != nil {
			continue
		}
		_, _ = backend.Write(proxyHeader(front.pool.Protocol, source, destination))
		splice(ctx, client, backend)
		return
	}
}

// healthy asks an HTTP monitor's question now, so a test need not wait for an interval. Any other
// monitor is satisfied by the connection itself.
func healthy(ctx context.Context, monitor *Monitor, member *Member) bool {
	if monitor == nil || monitor.Type != protocolHTTP {
		return true
	}
	target := addressAndPort(member.Address, cmp.Or(int(member.MonitorPort), member.ProtocolPort))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		"http://"+target.String()+string(monitor.URLPath), nil)
	if err != nil || request.URL.Host != target.String() {
		return false
	}
	reply, err := (&http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: time.Minute}).RoundTrip(request)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}

func proxyHeader(protocol string, source, destination netip.AddrPort) []byte {
	switch protocol {
	case protocolProxy:
		return fmt.Appendf(nil, "PROXY TCP4 %s %s %d %d\r\n",
			source.Addr(), destination.Addr(), source.Port(), destination.Port())
	case protocolProxyV2:
		// The signature, then version 2 with PROXY, TCP over IPv4, and the length of the addresses.
		header := []byte("\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c")
		header = append(append(header, source.Addr().AsSlice()...), destination.Addr().AsSlice()...)
		return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(header, source.Port()), destination.Port())
	default:
		return nil
	}
}

func splice(ctx context.Context, client, backend *net.TCPConn) {
	defer backend.Close()
	defer context.AfterFunc(ctx, func() { _, _ = client.Close(), backend.Close() })()
	pour := func(to, from *net.TCPConn) {
		_, _ = io.Copy(to, from)
		_ = to.CloseWrite()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pour(backend, client)
	}()
	pour(client, backend)
	<-done
}
