package octavia

import "context"

// Protocol is that of a listener or a pool.
type Protocol string

// The protocols.
const (
	TCP             Protocol = "TCP"
	UDP             Protocol = "UDP"
	SCTP            Protocol = "SCTP"
	HTTP            Protocol = "HTTP"
	HTTPS           Protocol = "HTTPS"
	TerminatedHTTPS Protocol = "TERMINATED_HTTPS"
	Proxy           Protocol = "PROXY"
	ProxyV2         Protocol = "PROXYV2"
)

// Transport returns the protocol underneath. A port has room for one listener of each.
func (p Protocol) Transport() Protocol {
	if p == UDP || p == SCTP {
		return p
	}
	return TCP
}

// ListenerSettings are what can change in a listener. Nil fields are not sent, whereas an
// empty list or map clears the setting.
type ListenerSettings struct {
	ConnectionLimit      *int              `json:"connection_limit,omitempty"`
	TimeoutClientData    *int              `json:"timeout_client_data,omitempty"`
	TimeoutMemberConnect *int              `json:"timeout_member_connect,omitempty"`
	TimeoutMemberData    *int              `json:"timeout_member_data,omitempty"`
	TimeoutTCPInspect    *int              `json:"timeout_tcp_inspect,omitempty"`
	Certificate          string            `json:"default_tls_container_ref,omitempty"`
	SNICertificates      []string          `json:"sni_container_refs,omitzero"`
	Headers              map[string]string `json:"insert_headers,omitzero"`
	AllowedCIDRs         []string          `json:"allowed_cidrs,omitzero"`
	PoolID               string            `json:"default_pool_id,omitempty"`
	Tags                 []string          `json:"tags,omitzero"`
}

// Listener is a listener as Octavia reports it.
type Listener struct {
	ListenerSettings
	ID            string   `json:"id"`
	Name          string   `json:"name"`
	ProjectID     string   `json:"project_id"`
	Status        Status   `json:"provisioning_status"`
	Enabled       bool     `json:"admin_state_up"`
	Protocol      Protocol `json:"protocol"`
	Port          int      `json:"protocol_port"`
	LoadBalancers Refs     `json:"loadbalancers"`
}

// NewListener asks for a listener. Pool is for use inside a NewLoadBalancer, LoadBalancerID outside.
type NewListener struct {
	ListenerSettings
	Name           string   `json:"name"`
	Protocol       Protocol `json:"protocol"`
	Port           int      `json:"protocol_port"`
	Enabled        *bool    `json:"admin_state_up,omitempty"`
	LoadBalancerID string   `json:"loadbalancer_id,omitempty"`
	Pool           *NewPool `json:"default_pool,omitempty"`
}

func listeners() collection {
	return collection{path: "lbaas/listeners", key: "listener", op: "loadbalancer_listener"}
}

// Listeners lists those of one load balancer, or of the whole project for an empty ID.
func (c *Client) Listeners(ctx context.Context, loadBalancerID string) ([]Listener, error) {
	return list(ctx, c, listeners(), childQuery(loadBalancerID), func(listener Listener, project string) bool {
		return listener.Status != Deleted &&
			(listener.LoadBalancers.Has(loadBalancerID) || loadBalancerID == "" && listener.ProjectID == project)
	})
}

// CreateListener adds a listener to a load balancer.
func (c *Client) CreateListener(ctx context.Context, listener NewListener) error {
	_, err := create(ctx, c, listeners(), listener)
	return err
}

// UpdateListener changes the settings that are given.
func (c *Client) UpdateListener(ctx context.Context, id string, change ListenerSettings) error {
	return update(ctx, c, listeners(), id, change)
}

// EnableListener opens or closes a listener, and replaces its tags in the same write.
func (c *Client) EnableListener(ctx context.Context, id string, enabled bool, tags []string) error {
	return update(ctx, c, listeners(), id, struct {
		Enabled bool     `json:"admin_state_up"`
		Tags    []string `json:"tags"`
	}{enabled, tags})
}

// DeleteListener leaves the listener's pool in place.
func (c *Client) DeleteListener(ctx context.Context, id string) error {
	return c.remove(ctx, listeners(), id, nil)
}
