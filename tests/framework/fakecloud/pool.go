package fakecloud

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// Pool is a set of members.
type Pool struct {
	Provisioned
	Description        string       `json:"description"`
	Protocol           string       `json:"protocol"`
	Algorithm          string       `json:"lb_algorithm"`
	SessionPersistence *Persistence `json:"session_persistence"`
	MonitorID          Nullable     `json:"healthmonitor_id,omitempty"`
	LoadBalancers      []Ref        `json:"loadbalancers"`
	Listeners          []Ref        `json:"listeners"`
	Members            []*Member    `json:"-"`
}

// Persistence keeps a client on one member.
type Persistence struct {
	Type       string   `json:"type"`
	CookieName Nullable `json:"cookie_name"`
}

// MarshalJSON shows members by ID alone.
func (p *Pool) MarshalJSON() ([]byte, error) {
	type plain Pool
	members := make([]Ref, len(p.Members))
	for i, member := range p.Members {
		members[i].ID = member.ID
	}
	return json.Marshal(struct {
		*plain
		Members []Ref `json:"members"`
	}{(*plain)(p), members})
}

func poolRoutes() []route {
	return []route{
		on("GET lbaas/pools", http.StatusOK, func(r *call) (any, error) {
			filters := byParent(func(p *Pool) []Ref { return p.LoadBalancers }, "loadbalancer_id", "load_balancer_id")
			return listing[Pool]{key: "pools", rows: r.state.Pools.rows, filters: filters}.serve(r)
		}),
		on("POST lbaas/pools", http.StatusCreated, (*call).createPool),
		on("GET lbaas/pools/*", http.StatusOK, withPool(func(*call, *LoadBalancer, *Pool) error { return nil })),
		on("PUT lbaas/pools/*", http.StatusOK, withPool((*call).updatePool)),
		on("DELETE lbaas/pools/*", http.StatusNoContent, withPool(func(r *call, lb *LoadBalancer, pool *Pool) error {
			r.setStatus(&pool.Provisioned, pendingDelete)
			r.provision(lb, r.removing(1+len(pool.Members), lb, pool, func() { r.removePool(lb, pool) }),
				&pool.Provisioned)
			return nil
		})),
	}
}

func (r *call) pool(id string) (*Pool, error) { return findOctavia(r, &r.state.Pools, "Pool", id) }

func withPool(act func(*call, *LoadBalancer, *Pool) error) handler {
	return func(r *call) (any, error) {
		pool, err := r.pool(r.args[0])
		if err != nil {
			return nil, err
		}
		return r.actOnChild(pool.LoadBalancers[0].ID, object{"pool": pool}, func(lb *LoadBalancer) error {
			return act(r, lb, pool)
		})
	}
}

// checkMutable guards writes to the pool's members and monitor. The pool itself can be updated,
// which makes it ACTIVE, or deleted in any state.
func (p *Pool) checkMutable() error {
	if p.ProvisioningStatus != statusActive {
		return conflict("Pool %s is immutable and cannot be updated.", p.ID)
	}
	return nil
}

func (r *call) createPool() (any, error) {
	raw, parents := r.newChild("pool")
	listener := r.state.Listeners.Get(parents.ListenerID)
	switch {
	case listener != nil:
		parents.LoadBalancerID = listener.LoadBalancers[0].ID
	case parents.ListenerID != "":
		return nil, notFound("Listener %s not found.", parents.ListenerID)
	case parents.LoadBalancerID == "":
		return nil, errValidation("Must provide at least one of: loadbalancer_id, listener_id")
	}
	lb, err := r.loadBalancer(parents.LoadBalancerID)
	if err != nil {
		return nil, err
	}
	var children graph
	pool, err := r.readPool(lb, raw, &children)
	if err != nil {
		return nil, err
	}
	if listener != nil {
		if err := checkProtocols(listener, pool); err != nil {
			return nil, err
		}
		if listener.DefaultPoolID != "" {
			return nil, conflict("This listener already has a default pool")
		}
	}
	if err := r.addChildren(lb, children); err != nil {
		return nil, err
	}
	if listener != nil {
		listener.DefaultPoolID = Nullable(pool.ID)
		r.relink(lb)
	}
	return object{"pool": pool}, nil
}

const poolAttributes = "description lb_algorithm session_persistence"

func (r *call) readPool(lb *LoadBalancer, raw json.RawMessage, children *graph) (*Pool, error) {
	pool := &Pool{Provisioned: r.newProvisioned(lb.ProjectID), LoadBalancers: []Ref{{lb.ID}}}
	given, err := r.merge(raw, pool,
		r.withCommon(poolAttributes+" protocol loadbalancer_id listener_id members healthmonitor"))
	if err = cmp.Or(err, r.checkPool(lb, pool)); err != nil {
		return nil, err
	}
	children.pools = append(children.pools, pool)
	// Only the request for a load balancer builds nested members and monitors.
	if r.state.LoadBalancers.Get(lb.ID) != nil {
		return pool, nil
	}
	if given.has("members") {
		if pool.Members, err = r.readMembers(lb, given["members"], nil); err != nil {
			return nil, err
		}
	}
	if given.has("healthmonitor") {
		err = r.readMonitor(lb, pool, given["healthmonitor"], children)
	}
	return pool, err
}

func (r *call) checkPool(lb *LoadBalancer, pool *Pool) error {
	protocols := strings.Fields("TCP UDP HTTP HTTPS PROXY" + r.allowedSince(22, protocolProxyV2) +
		r.allowedSince(23, protocolSCTP))
	err := cmp.Or(checkOneOf("protocol", pool.Protocol, protocols...), checkOctaviaTags(pool.Tags),
		checkOneOf("lb_algorithm", pool.Algorithm, "ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"))
	if pool.SessionPersistence != nil {
		err = cmp.Or(err, checkOneOf("type", pool.SessionPersistence.Type, "SOURCE_IP", "HTTP_COOKIE", "APP_COOKIE"))
	}
	switch isOVN := lb.Provider == ovn; {
	case err != nil:
		return err
	case isOVN && !slices.Contains([]string{protocolTCP, protocolUDP, protocolSCTP}, pool.Protocol):
		return errUnsupported(pool.Protocol + " protocol")
	case isOVN && pool.Algorithm != "SOURCE_IP_PORT":
		return errUnsupported(pool.Algorithm + " algorithm")
	case !isOVN && pool.Algorithm == "SOURCE_IP_PORT":
		return fail(http.StatusNotImplemented, "Provider 'amphora' does not support a requested option: "+
			"Amphora provider does not support SOURCE_IP_PORT algorithm.")
	default:
		return nil
	}
}

func (r *call) updatePool(lb *LoadBalancer, pool *Pool) error {
	edited := *pool
	given, err := r.decode("pool", &edited, r.withCommon(poolAttributes))
	if err != nil {
		return err
	}
	// Where OVN has session persistence, it fails on an update of that which lacks admin_state_up.
	if lb.Provider == ovn && r.since(27) && given.has("session_persistence") && !given.has("admin_state_up") {
		r.endInError = true
	}
	if err := r.checkPool(lb, &edited); err != nil {
		return err
	}
	*pool = edited
	r.setStatus(&pool.Provisioned, pendingUpdate)
	r.provision(lb, nil, &pool.Provisioned)
	return nil
}

func (c *Cloud) removePool(lb *LoadBalancer, pool *Pool) {
	for _, ref := range pool.Listeners {
		c.state.Listeners.mustGet(ref.ID).DefaultPoolID = ""
	}
	lb.Pools, pool.Members = without(lb.Pools, Ref{pool.ID}), nil
	if pool.MonitorID != "" {
		lb.orphanedMonitors = append(slices.Clip(lb.orphanedMonitors), pool.Protocol)
	}
	c.state.Monitors.remove(c.now, string(pool.MonitorID))
	c.state.Pools.remove(c.now, pool.ID)
}

// relink brings the pools' lists of listeners into step with the listeners' default pools.
func (c *Cloud) relink(lb *LoadBalancer) {
	for _, ref := range lb.Pools {
		c.state.Pools.mustGet(ref.ID).Listeners = []Ref{}
	}
	for _, ref := range lb.Listeners {
		if pool := c.state.Pools.Get(string(c.state.Listeners.mustGet(ref.ID).DefaultPoolID)); pool != nil {
			pool.Listeners = append(pool.Listeners, ref)
		}
	}
}
