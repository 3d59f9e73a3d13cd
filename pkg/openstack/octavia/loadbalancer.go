package octavia

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
)

// Octavia locks the project's quota for the whole of a create, which can take seconds. More at once
// would only queue there and time out, with no way to tell whether they had made anything.
const (
	parallelCreates = 2
	createPatience  = 20 * time.Second
)

// LoadBalancer is a load balancer as Octavia reports it.
type LoadBalancer struct {
	ID               string         `json:"id"`
	Name             string         `json:"name"`
	ProjectID        string         `json:"project_id"`
	Provider         string         `json:"provider"`
	Status           Status         `json:"provisioning_status"`
	OperatingStatus  string         `json:"operating_status"`
	VIPAddress       netip.Addr     `json:"vip_address"`
	VIPPortID        string         `json:"vip_port_id"`
	VIPSubnetID      string         `json:"vip_subnet_id"`
	VIPNetworkID     string         `json:"vip_network_id"`
	AdditionalVIPs   []VIP          `json:"additional_vips"`
	VIPGroupIDs      []string       `json:"vip_sg_ids"`
	FlavorID         string         `json:"flavor_id"`
	AvailabilityZone string         `json:"availability_zone"`
	Listeners        Refs           `json:"listeners"`
	Pools            Refs           `json:"pools"`
	Tags             []string       `json:"tags"`
	CreatedAt        openstack.Time `json:"created_at"`
	// UpdatedAt also moves with every write to a child. It has whole seconds.
	UpdatedAt openstack.Time `json:"updated_at"`
}

// VIP is a further address of a load balancer.
type VIP struct {
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address,omitzero"`
}

// VIPs returns the addresses that the load balancer really has, the main one first.
func (lb LoadBalancer) VIPs() []netip.Addr {
	addresses := []netip.Addr{lb.VIPAddress}
	for _, vip := range lb.AdditionalVIPs {
		addresses = append(addresses, vip.Address)
	}
	return slices.DeleteFunc(addresses, func(address netip.Addr) bool { return !address.IsValid() })
}

// NewLoadBalancer asks for a load balancer, with or without its listeners, pools, members and monitors.
type NewLoadBalancer struct {
	Name             string        `json:"name"`
	Description      string        `json:"description"`
	Provider         string        `json:"provider,omitempty"`
	VIPAddress       netip.Addr    `json:"vip_address,omitzero"`
	VIPPortID        string        `json:"vip_port_id,omitempty"`
	VIPSubnetID      string        `json:"vip_subnet_id,omitempty"`
	VIPNetworkID     string        `json:"vip_network_id,omitempty"`
	AdditionalVIPs   []VIP         `json:"additional_vips,omitempty"`
	FlavorID         string        `json:"flavor_id,omitempty"`
	AvailabilityZone string        `json:"availability_zone,omitempty"`
	Tags             []string      `json:"tags,omitempty"`
	Listeners        []NewListener `json:"listeners,omitempty"`
}

// LoadBalancerUpdate replaces the tags, and the name unless it is empty.
type LoadBalancerUpdate struct {
	Name string   `json:"name,omitempty"`
	Tags []string `json:"tags"`
}

// Filter narrows a list of load balancers. The zero value lists the whole project.
type Filter struct{ Name, Tag string }

func loadBalancers() collection {
	return collection{path: "lbaas/loadbalancers", key: "loadbalancer", op: "loadbalancer"}
}

// LoadBalancers lists the project's load balancers.
func (c *Client) LoadBalancers(ctx context.Context, filter Filter) ([]LoadBalancer, error) {
	query := url.Values{}
	if filter.Name != "" {
		query.Set("name", filter.Name)
	}
	if filter.Tag != "" {
		query.Set("tags", filter.Tag)
	}
	return list(ctx, c, loadBalancers(), query, func(lb LoadBalancer, project string) bool {
		return lb.ProjectID == project && lb.Status != Deleted &&
			(filter.Name == "" || lb.Name == filter.Name) &&
			(filter.Tag == "" || slices.Contains(lb.Tags, filter.Tag))
	})
}

// LoadBalancer reads one load balancer. It is not found only on Octavia's own word.
func (c *Client) LoadBalancer(ctx context.Context, id string) (lb LoadBalancer, found bool, err error) {
	lb, err = get[LoadBalancer](ctx, c, loadBalancers(), id)
	return lb, err == nil && lb.Status != Deleted, openstack.IgnoreNotFound(err)
}

// CreateLoadBalancer returns the new ID. It fails as Conflict if the address is taken, and as Busy,
// with nothing sent, if other creates keep it waiting too long.
func (c *Client) CreateLoadBalancer(ctx context.Context, lb NewLoadBalancer) (string, error) {
	select {
	case c.creating <- struct{}{}:
		defer func() { <-c.creating }()
	case <-time.After(createPatience):
		return "", &openstack.Error{
			Kind: openstack.Busy, Service: openstack.LoadBalancer,
			Message: "the creates of other load balancers are still under way",
		}
	case <-ctx.Done():
		return "", ctx.Err()
	}
	id, err := create(ctx, c, loadBalancers(), lb)
	if err != nil && strings.Contains(err.Error(), "ConflictException") {
		err = fmt.Errorf("%w; Neutron refuses the load balancer's port, so its address is taken, the subnet is full, "+
			"or the quota of ports is used up", err)
	}
	return id, err
}

// RefusedRanges reports whether Octavia refused a request because of its allowed_cidrs.
func RefusedRanges(err error) bool {
	return openstack.KindOf(err) == openstack.Invalid && strings.Contains(strings.ToLower(err.Error()), "cidr")
}

// RefusedCertificate reports whether Octavia refused a listener because it could not read a certificate.
func RefusedCertificate(err error) bool {
	return openstack.KindOf(err) == openstack.Invalid && strings.Contains(err.Error(), "retrieve certificate")
}

// UpdateLoadBalancer has no revision check: Octavia offers none.
func (c *Client) UpdateLoadBalancer(ctx context.Context, id string, change LoadBalancerUpdate) error {
	if change.Tags == nil {
		change.Tags = []string{}
	}
	return update(ctx, c, loadBalancers(), id, change)
}

// DeleteLoadBalancer with cascade takes the children too.
func (c *Client) DeleteLoadBalancer(ctx context.Context, id string, cascade bool) error {
	query := url.Values{}
	if cascade {
		query.Set("cascade", "true")
	}
	return c.remove(ctx, loadBalancers(), id, query)
}
