package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	// routerAge bounds how long an outside change to the router goes unnoticed. The framework
	// asks every ten seconds.
	routerAge = 55 * time.Second
	// portAge bounds how long an address pair that someone removed stays missing.
	portAge = 5 * time.Minute
	// settingsAge applies to what hardly ever changes.
	settingsAge = time.Hour
	// novaWait is the longest that all routes wait for Nova on behalf of Nodes without a provider ID.
	novaWait = time.Second
)

var errNovaSlow = errors.New("the Node has no provider ID, and Nova has not yet said which server it is")

// observed is the state that one listing or one flush works from.
type observed struct {
	clusterID  string
	extensions []string
	router     neutron.Router

	nodes []*v1.Node
	// byRange has one Node for each pod range, unless somebody gave a range to several.
	byRange   map[netip.Prefix][]*v1.Node
	addresses map[netip.Addr]bool
	// ports and unidentified are keyed by Node name. unidentified says why a Node's server is unknown.
	ports        map[string][]neutron.Port
	unidentified map[string]error

	// subnetIDs has the subnet of each address on the Nodes' ports.
	subnetIDs map[netip.Addr]string
	// attached holds the subnets that the router is known to reach. It may reach hidden ones too.
	attached map[string]bool
}

func (o *observed) has(extension string) bool { return slices.Contains(o.extensions, extension) }

func (r *Routes) observe(ctx context.Context) (*observed, error) {
	o := &observed{byRange: map[netip.Prefix][]*v1.Node{}, addresses: map[netip.Addr]bool{}}
	var err error
	if o.clusterID, err = r.clusterID.Get(ctx, settingsAge); err != nil {
		return nil, fmt.Errorf("reading the cluster's ID: %w", err)
	}
	if o.extensions, err = r.extensions.Get(ctx, settingsAge); err != nil {
		return nil, err
	}
	if o.router, err = r.router.Get(ctx, routerAge); err != nil {
		return nil, err
	}
	o.nodes, _ = r.nodes.List(labels.Everything()) // A lister reads memory and cannot fail.
	for _, node := range o.nodes {
		for _, text := range node.Spec.PodCIDRs {
			if podRange, err := netip.ParsePrefix(text); err == nil {
				o.byRange[podRange.Masked()] = append(o.byRange[podRange.Masked()], node)
			}
		}
		for _, ip := range internalIPs(node) {
			o.addresses[ip] = true
		}
	}
	o.unidentified = r.identify(ctx, o.nodes)
	if o.ports, err = r.servers.KnownNodePorts(ctx, o.nodes, portAge); err != nil {
		return nil, fmt.Errorf("reading the Nodes' ports: %w", err)
	}
	return o, r.observeSubnets(ctx, o)
}

// identify looks for the servers of Nodes that have no provider ID, and returns the failures. A search
// that outlasts novaWait goes on in the background, and a later call finds its result in the cache.
func (r *Routes) identify(ctx context.Context, nodes []*v1.Node) map[string]error {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node *v1.Node) bool {
		return node.Spec.ProviderID != "" || len(node.Spec.PodCIDRs) == 0
	})
	results := make(chan error, len(nodes))
	go func() {
		for _, node := range nodes {
			results <- r.servers.Identify(ctx, node, portAge)
		}
	}()
	wait, cancel := context.WithTimeout(ctx, novaWait)
	defer cancel()
	failures := map[string]error{}
	for _, node := range nodes {
		err := errNovaSlow
		if wait.Err() == nil {
			select {
			case err = <-results:
			case <-wait.Done():
			}
		}
		if err != nil && r.servers.CachedID(node) == "" {
			failures[node.Name] = err
		}
	}
	return failures
}

// observeSubnets takes each next hop on the router as proof that it reaches that subnet. The router's
// interfaces are read only if that leaves a Node's first address in question.
func (r *Routes) observeSubnets(ctx context.Context, o *observed) error {
	o.subnetIDs, o.attached = map[netip.Addr]string{}, map[string]bool{}
	for _, ports := range o.ports {
		for _, port := range ports {
			for _, fixed := range port.FixedIPs {
				if ip, err := netip.ParseAddr(fixed.Address); err == nil {
					o.subnetIDs[ip] = fixed.SubnetID
				}
			}
		}
	}
	for _, route := range o.router.Routes {
		o.attached[o.subnetOf(route.NextHop)] = true
	}
	proven := true
	for podRange, nodes := range o.byRange {
		for _, node := range nodes {
			hops := possibleHops(node, podRange)
			proven = proven && (len(hops) == 0 || o.attached[o.subnetOf(hops[0])])
		}
	}
	if proven {
		return nil
	}
	interfaces, err := r.interfaces.Get(ctx, routerAge)
	for _, port := range interfaces {
		for _, fixed := range port.FixedIPs {
			o.attached[fixed.SubnetID] = true
		}
	}
	return err
}

// subnetOf names the subnet of an address. Without a port that tells, neighbouring addresses are
// taken to share one.
func (o *observed) subnetOf(ip netip.Addr) string {
	if id := o.subnetIDs[ip]; id != "" {
		return id
	}
	bits := 64
	if ip.Is4() {
		bits = 24
	}
	return netip.PrefixFrom(ip, bits).Masked().String()
}

// nextHop is the Node's first InternalIP that the router is known to reach. With none, it is the
// first that Neutron has not refused.
func (r *Routes) nextHop(o *observed, node *v1.Node, destination netip.Prefix) (netip.Addr, bool) {
	hops := possibleHops(node, destination)
	if len(hops) == 0 {
		return netip.Addr{}, false
	}
	index := slices.IndexFunc(hops, func(ip netip.Addr) bool { return o.attached[o.subnetOf(ip)] })
	if index < 0 {
		index = slices.IndexFunc(hops, func(ip netip.Addr) bool {
			return r.refusals.subnets.err(o.subnetOf(ip)) == nil
		})
	}
	return hops[max(index, 0)], true
}

// portsHolding returns those of the Node's ports that have the address.
func (o *observed) portsHolding(node *v1.Node, ip netip.Addr) []neutron.Port {
	return slices.DeleteFunc(slices.Clone(o.ports[node.Name]), func(port neutron.Port) bool { return !port.Holds(ip) })
}

func internalIPs(node *v1.Node) []netip.Addr {
	var ips []netip.Addr
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == v1.NodeInternalIP {
			ips = append(ips, ip)
		}
	}
	return ips
}

func possibleHops(node *v1.Node, destination netip.Prefix) []netip.Addr {
	return slices.DeleteFunc(internalIPs(node), func(ip netip.Addr) bool {
		return ip.Is4() != destination.Addr().Is4()
	})
}

func (r *Routes) readExtensions(ctx context.Context) ([]string, error) {
	extensions, err := r.neutron.Extensions(ctx)
	if err == nil && !slices.Contains(extensions, "extraroute") && !slices.Contains(extensions, "extraroute-atomic") {
		err = errors.New("[Route] router-id is set, but this cloud's routers take no routes: " +
			"Neutron lacks the extension extraroute. Remove the key, and use a network plugin that needs no routes")
	}
	return extensions, err
}

func (r *Routes) readRouter(ctx context.Context) (neutron.Router, error) {
	router, err := r.neutron.GetRouter(ctx, r.routerID)
	if err != nil {
		err = fmt.Errorf("reading the router of [Route] router-id: %w", err)
	}
	return router, err
}

// readInterfaces finds none on a router that another project shares with this one.
func (r *Routes) readInterfaces(ctx context.Context) ([]neutron.Port, error) {
	ports, err := r.neutron.ListPorts(ctx, neutron.PortFilter{DeviceIDs: []string{r.routerID}})
	if err != nil {
		err = fmt.Errorf("reading the router's interfaces: %w", err)
	}
	return ports, err
}
