package octavia

import (
	"context"
	"encoding/json"

	"github.com/moorline/moorline/pkg/openstack"
)

// Persistence ties a client to one member. The zero value is none.
type Persistence struct {
	Type string `json:"type"`
}

// MarshalJSON writes none as null, which is how an update removes it.
func (p Persistence) MarshalJSON() ([]byte, error) {
	if p.Type == "" {
		return []byte("null"), nil
	}
	return json.Marshal(map[string]string{"type": p.Type})
}

// Pool is a pool as Octavia reports it.
type Pool struct {
	ID              string      `json:"id"`
	Name            string      `json:"name"`
	ProjectID       string      `json:"project_id"`
	Status          Status      `json:"provisioning_status"`
	OperatingStatus string      `json:"operating_status"`
	Enabled         bool        `json:"admin_state_up"`
	Protocol        Protocol    `json:"protocol"`
	Algorithm       string      `json:"lb_algorithm"`
	Persistence     Persistence `json:"session_persistence"`
	MonitorID       string      `json:"healthmonitor_id"`
	Members         Refs        `json:"members"`
	Listeners       Refs        `json:"listeners"`
	LoadBalancers   Refs        `json:"loadbalancers"`
	Tags            []string    `json:"tags"`
	// UpdatedAt also moves with every write to a member or the monitor. It is zero until the first.
	UpdatedAt openstack.Time `json:"updated_at"`
}

// NewPool asks for a pool. Members and Monitor are for use inside a NewLoadBalancer,
// LoadBalancerID outside.
type NewPool struct {
	Name           string       `json:"name"`
	Protocol       Protocol     `json:"protocol"`
	Algorithm      string       `json:"lb_algorithm"`
	Persistence    Persistence  `json:"session_persistence,omitzero"`
	Enabled        *bool        `json:"admin_state_up,omitempty"`
	Tags           []string     `json:"tags,omitempty"`
	LoadBalancerID string       `json:"loadbalancer_id,omitempty"`
	Members        []MemberSpec `json:"members,omitempty"`
	Monitor        *NewMonitor  `json:"healthmonitor,omitempty"`
}

// PoolUpdate changes the fields that are set.
type PoolUpdate struct {
	Algorithm   string       `json:"lb_algorithm,omitempty"`
	Persistence *Persistence `json:"session_persistence,omitempty"`
	Enabled     *bool        `json:"admin_state_up,omitempty"`
	Tags        []string     `json:"tags,omitempty"`
}

func pools() collection {
	return collection{path: "lbaas/pools", key: "pool", op: "loadbalancer_pool"}
}

// Pools lists those of one load balancer, or of the whole project for an empty ID.
func (c *Client) Pools(ctx context.Context, loadBalancerID string) ([]Pool, error) {
	return list(ctx, c, pools(), childQuery(loadBalancerID), func(pool Pool, project string) bool {
		return pool.Status != Deleted &&
			(pool.LoadBalancers.Has(loadBalancerID) || loadBalancerID == "" && pool.ProjectID == project)
	})
}

// CreatePool adds a pool to a load balancer.
func (c *Client) CreatePool(ctx context.Context, pool NewPool) error {
	_, err := create(ctx, c, pools(), pool)
	return err
}

// UpdatePool cannot change the protocol: that takes a new pool.
func (c *Client) UpdatePool(ctx context.Context, id string, change PoolUpdate) error {
	return update(ctx, c, pools(), id, change)
}

// DeletePool takes the members and the monitor too.
func (c *Client) DeletePool(ctx context.Context, id string) error {
	return c.remove(ctx, pools(), id, nil)
}
