package observe

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

const (
	// portAge is generous: a Node whose address is on none of its known ports is asked about again.
	portAge        = 10 * time.Minute
	missingPortAge = 5 * time.Second
)

// nodeSet is one version of the Nodes with their ports. All Services share it.
type nodeSet struct {
	version uint64
	servers *servercache.Cache
	expires time.Time
	nodes   []model.Node
	// ports are keyed by Node name.
	ports map[string][]neutron.Port
}

func (r *reader) readNodes(ctx context.Context) error {
	unmarked := func(service *model.Service) bool {
		return slices.ContainsFunc(r.found(service).Balancers, func(lb *model.Balancer) bool {
			return !slices.Contains(lb.Tags, service.Owner.Tag())
		})
	}
	if len(r.wanted()) == 0 && !slices.ContainsFunc(r.active(), unmarked) {
		return nil
	}
	r.mu.Lock()
	set := r.nodes
	r.mu.Unlock()
	nodes, servers := r.request.Nodes, r.settings.Load().servers
	if set == nil || nodes.Version == 0 || set.version != nodes.Version || set.servers != servers ||
		time.Now().After(set.expires) {
		var err error
		if set, err = resolveNodes(ctx, nodes, servers); err != nil {
			return err
		}
		r.mu.Lock()
		r.nodes = set
		r.mu.Unlock()
	}
	r.seen.Nodes, r.nodePorts = set.nodes, set.ports
	return nil
}

func resolveNodes(ctx context.Context, nodes model.Nodes, servers *servercache.Cache) (*nodeSet, error) {
	set := &nodeSet{version: nodes.Version, servers: servers, expires: time.Now().Add(portAge)}
	addressed := slices.DeleteFunc(slices.Clone(nodes.All), func(node *v1.Node) bool {
		return len(AddressesOf(node)) == 0
	})
	// While Nova is down, a Node that has no provider ID yet must hold up nothing but itself.
	novaFailed := false
	portsOf := func(nodes []*v1.Node, maxAge time.Duration) (map[string][]neutron.Port, error) {
		for _, node := range nodes {
			novaFailed = novaFailed || node.Spec.ProviderID == "" && servers.Identify(ctx, node, maxAge) != nil
		}
		return servers.KnownNodePorts(ctx, nodes, maxAge)
	}
	ports, err := portsOf(addressed, portAge)
	if err != nil {
		return nil, err
	}
	set.ports = maps.Clone(ports)
	unplaced := func(node *v1.Node) bool {
		first := AddressesOf(node)[0]
		return !nodes.Excluded.Has(node.Name) &&
			!slices.ContainsFunc(set.ports[node.Name], func(port neutron.Port) bool { return port.Holds(first) })
	}
	unmatched := slices.DeleteFunc(slices.Clone(addressed), func(n *v1.Node) bool { return !unplaced(n) })
	if len(unmatched) > 0 {
		if ports, err = portsOf(unmatched, missingPortAge); err != nil {
			return nil, err
		}
		if maps.Copy(set.ports, ports); slices.ContainsFunc(unmatched, unplaced) {
			set.expires = time.Now().Add(missingPortAge)
		}
	}
	for _, object := range addressed {
		node := model.Node{
			Name: object.Name, Labels: object.Labels, Addresses: AddressesOf(object),
			Excluded: nodes.Excluded.Has(object.Name), NotReady: nodes.NotReady.Has(object.Name),
			Unidentified: len(set.ports[object.Name]) == 0 &&
				(novaFailed && object.Spec.ProviderID == "" || time.Since(object.CreationTimestamp.Time) < listLag),
		}
		for _, port := range set.ports[node.Name] {
			for _, fixed := range port.FixedIPs {
				if address, err := netip.ParseAddr(fixed.Address); err == nil {
					node.FixedIPs = append(node.FixedIPs,
						model.FixedIP{
							Address: address, SubnetID: fixed.SubnetID, PortID: port.ID, Secured: port.Secured(),
						})
				}
			}
		}
		set.nodes = append(set.nodes, node)
	}
	return set, nil
}

// findAbandoned looks for the servers behind a load balancer that a Service asks to adopt.
func (r *reader) findAbandoned(ctx context.Context) error {
	for _, service := range r.active() {
		for _, lb := range r.found(service).Balancers {
			claim := service.Claim(lb.LoadBalancer, service.Adopt)
			if service.Settings.Adopt && claim.Joined() && !claim.Marked && !lb.Busy() {
				lb.Abandoned = !r.mayServeOthers(ctx, model.UseOf(lb, claim).OwnPools)
			}
		}
	}
	return ctx.Err()
}

// mayServeOthers takes a failed read for a yes.
func (r *reader) mayServeOthers(ctx context.Context, pools []*model.Pool) bool {
	ours, asked := sets.New[string](), sets.New[netip.Addr]()
	for _, ports := range r.nodePorts {
		for _, port := range ports {
			ours.Insert(port.ID)
		}
	}
	for _, pool := range pools {
		for _, member := range pool.Members {
			if asked.Has(member.Address) {
				continue
			}
			asked.Insert(member.Address)
			if ports, err := r.readServerPorts(ctx, member.Address); err != nil || !ours.HasAll(ports...) {
				return true
			}
		}
	}
	return false
}

// AddressesOf gives a Node's addresses, the internal ones first.
func AddressesOf(node *v1.Node) []netip.Addr {
	var addresses []netip.Addr
	for _, kind := range []v1.NodeAddressType{v1.NodeInternalIP, v1.NodeExternalIP} {
		for _, entry := range node.Status.Addresses {
			if address, err := netip.ParseAddr(entry.Address); entry.Type == kind && err == nil {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// selected are the Nodes that may be the Service's members, or run them.
func (r *reader) selected(service *model.Service) []model.Node {
	if service.Pods != nil {
		return r.seen.Nodes
	}
	return slices.DeleteFunc(slices.Clone(r.seen.Nodes), func(node model.Node) bool {
		return node.Excluded || !service.Settings.NodeSelector.Matches(node.Labels)
	})
}
