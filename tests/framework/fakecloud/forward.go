package fakecloud

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
)

// forwarder is the data plane: one listening socket for each address and port that a load balancer
// serves. It carries plain TCP and PROXY headers; it neither ends TLS nor rewrites HTTP.
type forwarder struct {
	// claim is a socket whose address reserves a block of 127.0.0.0/8 against other test processes.
	claim net.Listener
	block int

	ctx     context.Context //nolint:containedctx // It is the lifetime of every connection.
	stop    context.CancelFunc
	running sync.WaitGroup

	// configured is by load balancer ID. The Cloud's lock guards both maps.
	configured map[string][]frontend
	sockets    map[netip.AddrPort]*socket
}

// frontend is what a listener does, as of its load balancer's last finished change.
type frontend struct {
	listener *Listener
	// pool is nil for a listener without one, and monitor for a pool without one.
	pool    *Pool
	monitor *Monitor
	vip     netip.Addr
}

const claimPort = 29876

func newForwarder() (*forwarder, error) {
	var errs []error
	for _, block := range rand.Perm(100) { //nolint:gosec // Any free block will do.
		claim, err := net.Listen("tcp", fmt.Sprintf("127.%d.0.1:%d", 100+block, claimPort))
		if err == nil {
			ctx, stop := context.WithCancel(context.Background())
			return &forwarder{
				claim: claim, block: 100 + block, ctx: ctx, stop: stop, sockets: map[netip.AddrPort]*socket{},
			}, nil
		}
		errs = append(errs, err)
	}
	return nil, fmt.Errorf("no block of 127.0.0.0/8 is free: %w", errors.Join(errs...))
}

func (f *forwarder) privateCIDR() string { return fmt.Sprintf("127.%d.0.0/20", f.block) }

func (f *forwarder) publicCIDR() string { return fmt.Sprintf("127.%d.16.0/20", f.block) }

// owns reports whether an address is in this cloud's block. No other is listened on or dialled.
func (f *forwarder) owns(address netip.Addr) bool {
	return netip.MustParsePrefix(fmt.Sprintf("127.%d.0.0/16", f.block)).Contains(address)
}

// syncForwarder opens and closes sockets to match the state. A load balancer that is being changed
// goes on as it was, and so does one that dropped to ERROR.
func (c *Cloud) syncForwarder() {
	f := c.forwarder
	if f == nil || f.ctx.Err() != nil {
		return
	}
	configured, wanted := map[string][]frontend{}, map[netip.AddrPort]frontend{}
	for _, lb := range c.state.LoadBalancers.All() {
		if configured[lb.ID] = f.configured[lb.ID]; lb.ProvisioningStatus == statusActive {
			configured[lb.ID] = c.frontends(lb)
		}
		addresses := []string{lb.VIPAddress}
		for _, ip := range c.state.FloatingIPs.Where(func(ip *FloatingIP) bool {
			return string(ip.PortID) == lb.VIPPortID
		}) {
			addresses = append(addresses, ip.Address)
		}
		for _, front := range configured[lb.ID] {
			for _, address := range addresses {
				wanted[addressAndPort(address, front.listener.ProtocolPort)] = front
			}
		}
	}
	f.configured = configured
	for address, open := range f.sockets {
		if _, keep := wanted[address]; !keep {
			open.close()
			delete(f.sockets, address)
		}
	}
	for address, front := range wanted {
		if open := f.sockets[address]; open != nil {
			open.front = front
		} else if f.owns(address.Addr()) {
			c.openSocket(address, front)
		}
	}
}

func addressAndPort(address string, port int) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(address), uint16(port)) //nolint:gosec // Octavia checked the range.
}

func (c *Cloud) frontends(lb *LoadBalancer) []frontend {
	var all []frontend
	for _, ref := range lb.Listeners {
		listener := c.state.Listeners.mustGet(ref.ID)
		if !lb.AdminStateUp || !listener.AdminStateUp || listener.Transport() != protocolTCP {
			continue
		}
		front := frontend{listener: deepCopy(listener), vip: netip.MustParseAddr(lb.VIPAddress)}
		if pool := c.state.Pools.Get(string(listener.DefaultPoolID)); pool != nil && pool.AdminStateUp {
			front.pool = deepCopy(pool)
			if monitor := c.state.Monitors.Get(string(pool.MonitorID)); monitor != nil && monitor.AdminStateUp {
				front.monitor = deepCopy(monitor)
			}
		}
		all = append(all, front)
	}
	return all
}

// backends lists the members that a connection may go to, in the order to try them.
func (c *Cloud) backends(front frontend, turn int) []*Member {
	if front.pool == nil {
		return nil
	}
	members := slices.DeleteFunc(slices.Clone(front.pool.Members), func(m *Member) bool {
		return !m.AdminStateUp || m.Weight == 0
	})
	if len(members) == 0 {
		return nil
	}
	turn %= len(members)
	members = slices.Concat(members[turn:], members[:turn])
	// Without a monitor nothing knows that a member is dead, so its share of connections fails.
	if front.monitor == nil {
		members = members[:1]
	}
	return slices.DeleteFunc(members, func(m *Member) bool { return !c.canReach(m, front.vip) })
}

func (c *Cloud) canReach(member *Member, from netip.Addr) bool {
	if !c.forwarder.owns(netip.MustParseAddr(member.Address)) {
		return false
	}
	if !c.options.EnforceSecurityGroups {
		return true
	}
	port := c.state.Ports.Find(func(p *Port) bool {
		return slices.ContainsFunc(p.FixedIPs, func(fixed FixedIP) bool { return fixed.IPAddress == member.Address })
	})
	return port != nil && c.state.Admits(port, protocolTCP, member.ProtocolPort, from)
}
