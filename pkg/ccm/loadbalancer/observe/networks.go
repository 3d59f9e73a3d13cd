package observe

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/cache"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// A subnet's network and range never change. What the cloud offers does, but seldom.
const (
	subnetAge = 24 * time.Hour
	offerAge  = time.Minute
	// clearAge is for an answer that left no doubt: the only external network, or a quota with room to spare.
	clearAge   = 10 * time.Minute
	ampleQuota = 10
)

type networkCaches struct {
	subnets         *cache.Cache[string, neutron.Subnet]
	networksByID    *cache.Cache[string, model.Network]
	gateways        *cache.Cache[string, []string]
	external        *cache.Value[[]model.Network]
	flavors, zones  *cache.Value[[]octavia.Offer]
	providers       *cache.Value[[]string]
	floatingIPsLeft *cache.Value[int]
	certificates    *cache.Cache[string, bool]
}

func (o *Observer) newNetworkCaches() networkCaches {
	return networkCaches{
		subnets: cache.NewBatched(o.readSubnets), gateways: cache.New(o.neutron.GatewayNetworks),
		flavors: cache.NewValue(o.octavia.Flavors), zones: cache.NewValue(o.octavia.Zones),
		providers: cache.NewValue(o.octavia.Providers),
		networksByID: cache.NewBatched(func(ctx context.Context, ids []string) (map[string]model.Network, error) {
			networks, err := o.listNetworks(ctx, neutron.NetworkFilter{Filter: neutron.Filter{IDs: ids}})
			return byID(networks, func(network model.Network) string { return network.ID }), err
		}),
		external: cache.NewValue(func(ctx context.Context) ([]model.Network, error) {
			return o.listNetworks(ctx, neutron.NetworkFilter{OnlyExternal: true})
		}),
		floatingIPsLeft: cache.NewValue(o.readFloatingIPsLeft),
		certificates: cache.New(func(ctx context.Context, text string) (bool, error) {
			ref, err := barbican.ParseRef(text)
			if err != nil {
				return false, err
			}
			return true, o.barbican.Check(ctx, ref)
		}),
	}
}

func (o *Observer) readFloatingIPsLeft(ctx context.Context) (int, error) {
	usage, err := o.neutron.Quotas(ctx)
	for _, u := range usage {
		if u.Resource == "floating IPs" && u.Limit >= 0 {
			return u.Limit - u.Used, err
		}
	}
	return math.MaxInt, err
}

// readSubnets confirms by ID that a subnet is missing.
func (o *Observer) readSubnets(ctx context.Context, ids []string) (map[string]neutron.Subnet, error) {
	byID := map[string]neutron.Subnet{}
	if len(ids) > 1 {
		listed, err := o.neutron.ListSubnets(ctx, neutron.SubnetFilter{Filter: neutron.Filter{IDs: ids}})
		if err != nil {
			return nil, fmt.Errorf("read subnets: %w", err)
		}
		for _, subnet := range listed {
			byID[subnet.ID] = subnet
		}
	}
	for _, id := range ids {
		if byID[id].ID == "" {
			subnet, err := o.neutron.GetSubnet(ctx, id)
			if openstack.IgnoreNotFound(err) != nil {
				return nil, fmt.Errorf("read subnet %s: %w", id, err)
			}
			byID[id] = subnet
		}
	}
	return byID, nil
}

func (o *Observer) listNetworks(ctx context.Context, filter neutron.NetworkFilter) ([]model.Network, error) {
	listed, err := o.neutron.ListNetworks(ctx, filter)
	if err != nil {
		return nil, err
	}
	ids := []string{}
	for _, network := range listed {
		ids = append(ids, network.SubnetIDs...)
	}
	subnets, err := o.neutron.ListSubnets(ctx, neutron.SubnetFilter{Filter: neutron.Filter{IDs: ids}})
	networks := make([]model.Network, len(listed))
	for i, network := range listed {
		networks[i] = model.Network{Network: network, Subnets: slices.DeleteFunc(slices.Clone(subnets),
			func(subnet neutron.Subnet) bool { return subnet.NetworkID != network.ID })}
	}
	return networks, err
}

func (r *reader) levels(service *model.Service) []config.LoadBalancerClass {
	s := service.Settings
	return []config.LoadBalancerClass{s.Annotated, s.Class, r.request.Config.LoadBalancer.LoadBalancerClass}
}

// networks reads what the Services' settings name.
func (r *reader) networks(ctx context.Context) error {
	if err := r.readNamedSubnets(ctx); err != nil || r.resync {
		return err
	}
	seen := r.seen
	seen.Networks, seen.Gateways = map[string]model.Network{}, map[string][]string{}
	seen.VIPPorts, seen.Certificates = map[string]bool{}, map[string]error{}
	for _, service := range r.wanted() {
		if r.mayCreate(service) {
			if err := r.placement(ctx, service); err != nil {
				return err
			}
		}
		r.floatingSource(ctx, service)
		r.checkCertificates(ctx, service)
	}
	return ctx.Err()
}

func (r *reader) readNamedSubnets(ctx context.Context) (err error) {
	ids := sets.New[string]()
	for _, node := range r.seen.Nodes {
		for _, fixed := range node.FixedIPs {
			ids.Insert(fixed.SubnetID)
		}
	}
	for _, service := range r.active() {
		for _, level := range r.levels(service) {
			ids.Insert(level.SubnetID, level.MemberSubnetID)
		}
		for _, lb := range r.found(service).Balancers {
			if lb.Provider == model.OVN || service.Settings.AllowReplacement {
				ids.Insert(lb.VIPSubnetID)
			}
		}
	}
	if len(r.seen.Nodes)+len(r.wanted()) == 0 {
		return nil
	}
	if r.seen.Subnets, err = r.subnets.GetAll(ctx, sets.List(ids.Delete("")), subnetAge); err != nil {
		return err
	}
	// A subnet that is missing may be shared with the project at any time.
	for id, subnet := range r.seen.Subnets {
		if subnet.ID == "" && err == nil {
			r.seen.Subnets[id], err = r.subnets.Get(ctx, id, offerAge)
		}
	}
	return err
}

// mayCreate is generous, since only the next stage decides on a replacement.
func (r *reader) mayCreate(service *model.Service) bool {
	found, s := r.found(service), service.Settings
	return found.ByName || !slices.ContainsFunc(found.Balancers, func(lb *model.Balancer) bool {
		owns, group := service.Claim(lb.LoadBalancer, service.Adopt).Owns, lb.Group()
		outgoing := lb.Status == octavia.Error || lb.Status == octavia.PendingDelete ||
			len(lb.AdditionalVIPs) > 0 && len(s.SourceRanges) > 0 ||
			owns && s.AllowReplacement || group != s.Group && (owns || service.IgnoresID())
		return !outgoing && (lb.ID == found.Named || owns)
	})
}

// offerAge lets the reconciles of one edit, which may wait for a boot, share their reads.
func (r *reader) offerAge() time.Duration {
	if r.request.Trigger == model.Continue {
		return 5 * offerAge
	}
	return offerAge
}

// vipNetworks are those that the Service's load balancer is or may be on.
func (r *reader) vipNetworks(service *model.Service) []string {
	ids := sets.New[string]()
	for _, lb := range r.found(service).Balancers {
		ids.Insert(lb.VIPNetworkID)
	}
	if !r.mayCreate(service) {
		return sets.List(ids.Delete(""))
	}
	named := sets.New[string]()
	for _, level := range r.levels(service) {
		named.Insert(level.NetworkID, r.seen.Subnets[level.SubnetID].NetworkID)
	}
	if len(named.Delete("")) == 0 {
		for _, level := range r.levels(service) {
			named.Insert(r.seen.Subnets[level.MemberSubnetID].NetworkID)
		}
		for _, node := range r.selected(service) {
			for _, fixed := range node.FixedIPs {
				if slices.Contains(node.Addresses, fixed.Address) {
					named.Insert(r.seen.Subnets[fixed.SubnetID].NetworkID)
				}
			}
		}
	}
	return sets.List(ids.Union(named).Delete(""))
}

func (r *reader) placement(ctx context.Context, service *model.Service) error {
	s, features := service.Settings, model.FeaturesOf(service.Settings.Provider, r.seen.Version)
	// Nearly every cloud has the default, so that is not worth a request.
	if s.Has(annotation.Provider) || !slices.Contains([]string{"", "amphora", "octavia"}, s.Provider) {
		r.seen.Providers = listing(r.providers.Get(ctx, r.offerAge()))
	}
	if s.FlavorID != "" && features.Flavors {
		r.seen.Flavors = listing(r.flavors.Get(ctx, r.offerAge()))
	}
	if s.Zone != "" && features.Zones {
		r.seen.Zones = listing(r.zones.Get(ctx, r.offerAge()))
	}
	if s.PortID != "" {
		_, err := r.neutron.GetPort(ctx, s.PortID)
		r.seen.VIPPorts[s.PortID] = err == nil
		return openstack.IgnoreNotFound(err)
	}
	needsSubnets := !slices.Equal(service.Families(), []v1.IPFamily{v1.IPv4Protocol})
	for _, level := range r.levels(service) {
		subnet, named := r.seen.Subnets[level.SubnetID]
		if needsSubnets = needsSubnets || level.NetworkID != "" || subnet.CIDR.Addr().Is6(); named && subnet.ID == "" {
			r.seen.External = listing(r.external.Get(ctx, r.offerAge()))
		}
	}
	if !needsSubnets {
		return nil
	}
	ids := r.vipNetworks(service)
	networks, err := r.networksByID.GetAll(ctx, ids, r.offerAge())
	for _, id := range ids {
		r.seen.Networks[id] = networks[id]
	}
	return err
}

func listing[T any](items []T, err error) model.Listing[T] {
	return model.Listing[T]{Items: items, Read: err == nil, Err: err}
}

func namesFloating(level config.LoadBalancerClass) bool {
	return level.FloatingNetworkID+level.FloatingSubnetID+level.FloatingSubnet+level.FloatingSubnetTags != ""
}

// knowsFloatingSource reports whether the last list had one external network, and no setting asks for more than that.
func (r *reader) knowsFloatingSource(service *model.Service) bool {
	known, _ := r.external.Peek()
	return len(known) == 1 && !slices.ContainsFunc(r.levels(service), func(level config.LoadBalancerClass) bool {
		if level.FloatingNetworkID == known[0].ID {
			level.FloatingNetworkID = ""
		}
		return namesFloating(level)
	})
}

// floatingSource reads where a floating IP may come from. A failed read here only means that
// less is checked beforehand.
func (r *reader) floatingSource(ctx context.Context, service *model.Service) {
	s, found := service.Settings, r.found(service)
	var bound []neutron.FloatingIP
	if len(found.Balancers) == 1 {
		bound = r.boundTo(found.Balancers[0])
	}
	mayMove := namesFloating(s.Class) || namesFloating(s.Annotated) || r.lacksAskedAddress(service, bound)
	if s.Internal || len(bound) > 0 && !mayMove && !r.mayCreate(service) {
		return
	}
	age := r.offerAge()
	if r.knowsFloatingSource(service) {
		age = clearAge
	}
	r.seen.External = listing(r.external.Get(ctx, age))
	if len(found.Balancers) == 0 {
		age = min(r.maxAge, briefAge)
		if left, _ := r.floatingIPsLeft.Peek(); left >= ampleQuota {
			age = clearAge
		}
		left, err := r.floatingIPsLeft.Get(ctx, age)
		r.seen.FloatingQuotaFull = err == nil && left <= 0
	}
	if len(r.seen.External.Items) > 1 {
		for _, id := range r.vipNetworks(service) {
			r.seen.Gateways[id], _ = r.gateways.Get(ctx, id, r.offerAge())
		}
	}
}

// checkCertificates asks Barbican for those that no listener has yet.
func (r *reader) checkCertificates(ctx context.Context, service *model.Service) {
	if r.request.Config.LoadBalancer.ContainerStore != "barbican" {
		return
	}
	refs := sets.New[string]()
	for _, stream := range service.Settings.Streams {
		refs.Insert(stream.Certificate).Insert(stream.SNICertificates...)
	}
	for _, lb := range r.found(service).Balancers {
		if lb.Busy() {
			return
		}
		for _, listener := range lb.Listeners {
			refs.Delete(listener.Certificate).Delete(listener.SNICertificates...)
		}
	}
	for _, ref := range sets.List(refs.Delete("")) {
		_, r.seen.Certificates[ref] = r.certificates.Get(ctx, ref, r.maxAge)
	}
}
