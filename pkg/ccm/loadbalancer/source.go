package loadbalancer

import (
	"context"
	"slices"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// source answers a pass's questions: from the cloud, or from lists that many passes share.
type source interface {
	loadBalancers(ctx context.Context, filter octavia.Filter) ([]octavia.LoadBalancer, error)
	loadBalancer(ctx context.Context, id string) (lb octavia.LoadBalancer, found bool, err error)
	children(ctx context.Context, loadBalancerID string) ([]octavia.Listener, []octavia.Pool, error)
	monitor(ctx context.Context, id string) (octavia.Monitor, error)
	floatingIPs(ctx context.Context, portIDs []string) ([]neutron.FloatingIP, error)
}

// live asks the cloud each time. Only what it says may lead to a write.
type live struct{ *Engine }

func (l live) loadBalancers(ctx context.Context, filter octavia.Filter) ([]octavia.LoadBalancer, error) {
	return l.octavia.LoadBalancers(ctx, filter)
}

func (l live) loadBalancer(ctx context.Context, id string) (octavia.LoadBalancer, bool, error) {
	return l.octavia.LoadBalancer(ctx, id)
}

func (l live) children(ctx context.Context, loadBalancerID string) ([]octavia.Listener, []octavia.Pool, error) {
	listeners, err := l.octavia.Listeners(ctx, loadBalancerID)
	if err != nil {
		return nil, nil, err
	}
	pools, err := l.octavia.Pools(ctx, loadBalancerID)
	return listeners, pools, err
}

func (l live) monitor(ctx context.Context, id string) (octavia.Monitor, error) {
	return l.octavia.Monitor(ctx, id)
}

func (l live) floatingIPs(ctx context.Context, portIDs []string) ([]neutron.FloatingIP, error) {
	return l.listFloatingIPs(ctx, neutron.FloatingIPFilter{PortIDs: portIDs})
}

// listFloatingIPs finds none on a cloud without routers, whose Neutron has no such collection.
func (e *Engine) listFloatingIPs(ctx context.Context, filter neutron.FloatingIPFilter) ([]neutron.FloatingIP, error) {
	ips, err := e.neutron.ListFloatingIPs(ctx, filter)
	if !openstack.IsNotFound(err) {
		return ips, err
	}
	if extensions, lookup := e.neutron.Extensions(ctx); lookup != nil || slices.Contains(extensions, "router") {
		return nil, err
	}
	return nil, nil
}

// snapshot holds the lists of one survey. It can show that a Service is settled, never that
// something is absent.
type snapshot struct {
	live
	byID   map[string]octavia.LoadBalancer
	byTag  map[string][]octavia.LoadBalancer
	byPort map[string][]neutron.FloatingIP
	// These are nil unless enough Services need them to make whole lists the cheaper way.
	listeners map[string][]octavia.Listener
	pools     map[string][]octavia.Pool
	monitors  map[string]octavia.Monitor
}

func newSnapshot(cloud live, all []octavia.LoadBalancer) *snapshot {
	s := &snapshot{live: cloud, byID: map[string]octavia.LoadBalancer{}, byTag: map[string][]octavia.LoadBalancer{}}
	for _, lb := range all {
		s.byID[lb.ID] = lb
		for _, tag := range lb.Tags {
			s.byTag[tag] = append(s.byTag[tag], lb)
		}
	}
	return s
}

func (s *snapshot) readFloatingIPs(ctx context.Context, loadBalancerIDs []string) error {
	portIDs := []string{}
	for _, id := range loadBalancerIDs {
		if port := s.byID[id].VIPPortID; port != "" {
			portIDs = append(portIDs, port)
		}
	}
	slices.Sort(portIDs)
	ips, err := s.live.floatingIPs(ctx, slices.Compact(portIDs))
	s.byPort = map[string][]neutron.FloatingIP{}
	for _, ip := range ips {
		s.byPort[ip.PortID] = append(s.byPort[ip.PortID], ip)
	}
	return err
}

func (s *snapshot) readChildren(ctx context.Context) error {
	listeners, pools, err := s.live.children(ctx, "")
	if err != nil {
		return err
	}
	monitors, err := s.octavia.Monitors(ctx)
	if err != nil {
		return err
	}
	s.listeners, s.pools, s.monitors = map[string][]octavia.Listener{}, map[string][]octavia.Pool{},
		map[string]octavia.Monitor{}
	for _, listener := range listeners {
		for _, lb := range listener.LoadBalancers {
			s.listeners[lb.ID] = append(s.listeners[lb.ID], listener)
		}
	}
	for _, pool := range pools {
		for _, lb := range pool.LoadBalancers {
			s.pools[lb.ID] = append(s.pools[lb.ID], pool)
		}
	}
	for _, monitor := range monitors {
		s.monitors[monitor.ID] = monitor
	}
	return nil
}

func (s *snapshot) loadBalancers(_ context.Context, filter octavia.Filter) ([]octavia.LoadBalancer, error) {
	return s.byTag[filter.Tag], nil
}

func (s *snapshot) loadBalancer(_ context.Context, id string) (octavia.LoadBalancer, bool, error) {
	lb, found := s.byID[id]
	return lb, found, nil
}

func (s *snapshot) children(ctx context.Context, loadBalancerID string) ([]octavia.Listener, []octavia.Pool, error) {
	if s.listeners == nil {
		return s.live.children(ctx, loadBalancerID)
	}
	return s.listeners[loadBalancerID], s.pools[loadBalancerID], nil
}

func (s *snapshot) monitor(ctx context.Context, id string) (octavia.Monitor, error) {
	if monitor, listed := s.monitors[id]; listed {
		return monitor, nil
	}
	return s.live.monitor(ctx, id)
}

func (s *snapshot) floatingIPs(_ context.Context, portIDs []string) ([]neutron.FloatingIP, error) {
	var ips []neutron.FloatingIP
	for _, port := range portIDs {
		ips = append(ips, s.byPort[port]...)
	}
	return ips, nil
}
