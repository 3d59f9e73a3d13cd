package fakecloud

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Listener is one port of a load balancer.
type Listener struct {
	Provisioned
	Description          string            `json:"description"`
	Protocol             string            `json:"protocol"`
	ProtocolPort         int               `json:"protocol_port"`
	ConnectionLimit      int               `json:"connection_limit"`
	DefaultPoolID        Nullable          `json:"default_pool_id"`
	DefaultTLSRef        Nullable          `json:"default_tls_container_ref"`
	SNIRefs              []string          `json:"sni_container_refs"`
	InsertHeaders        map[string]string `json:"insert_headers"`
	AllowedCIDRs         []string          `json:"allowed_cidrs"`
	TimeoutClientData    int               `json:"timeout_client_data"`
	TimeoutMemberConnect int               `json:"timeout_member_connect"`
	TimeoutMemberData    int               `json:"timeout_member_data"`
	TimeoutTCPInspect    int               `json:"timeout_tcp_inspect"`
	LoadBalancers        []Ref             `json:"loadbalancers"`
}

const (
	protocolTCP, protocolUDP, protocolSCTP = "TCP", "UDP", "SCTP"
	protocolHTTP, protocolHTTPS            = "HTTP", "HTTPS"
	protocolTerminated                     = "TERMINATED_HTTPS"
	protocolProxy, protocolProxyV2         = "PROXY", "PROXYV2"
)

// Transport is TCP, UDP or SCTP.
func (l *Listener) Transport() string {
	if l.Protocol == protocolUDP || l.Protocol == protocolSCTP {
		return l.Protocol
	}
	return protocolTCP
}

// Admits reports whether the listener's source ranges let a client in.
func (l *Listener) Admits(source netip.Addr) bool {
	return len(l.AllowedCIDRs) == 0 || slices.ContainsFunc(l.AllowedCIDRs, func(cidr string) bool {
		return netip.MustParsePrefix(cidr).Contains(source)
	})
}

func listenerRoutes() []route {
	return []route{
		on("GET lbaas/listeners", http.StatusOK, func(r *call) (any, error) {
			filters := byParent(func(l *Listener) []Ref {
				return l.LoadBalancers
			}, "loadbalancer_id", "load_balancer_id")
			return listing[Listener]{key: "listeners", rows: r.state.Listeners.rows, filters: filters}.serve(r)
		}),
		on("POST lbaas/listeners", http.StatusCreated, (*call).createListener),
		on("GET lbaas/listeners/*",
			http.StatusOK, withListener(func(*call, *LoadBalancer, *Listener) error { return nil })),
		on("PUT lbaas/listeners/*", http.StatusOK, withListener((*call).updateListener)),
		on("DELETE lbaas/listeners/*",
			http.StatusNoContent, withListener(func(r *call, lb *LoadBalancer, listener *Listener) error {
				r.setStatus(&listener.Provisioned, pendingDelete)
				r.provision(lb, func() { r.removeListener(lb, listener.ID) }, &listener.Provisioned)
				return nil
			})),
	}
}

func withListener(act func(*call, *LoadBalancer, *Listener) error) handler {
	return func(r *call) (any, error) {
		listener, err := findOctavia(r, &r.state.Listeners, "Listener", r.args[0])
		if err != nil {
			return nil, err
		}
		return r.actOnChild(listener.LoadBalancers[0].ID, object{"listener": listener}, func(lb *LoadBalancer) error {
			return act(r, lb, listener)
		})
	}
}

// actOnChild lets a write through only if the load balancer is at rest. A delete has no reply.
func (r *call) actOnChild(loadBalancerID string, reply any, act func(*LoadBalancer) error) (any, error) {
	lb := r.state.LoadBalancers.mustGet(loadBalancerID)
	if err := checkMutable(lb); err != nil && r.IsWrite() {
		return nil, err
	}
	if err := act(lb); err != nil || r.Method == http.MethodDelete {
		return nil, err
	}
	return reply, nil
}

// parentIDs are the attributes by which a new child names its parent.
type parentIDs struct {
	LoadBalancerID string `json:"loadbalancer_id"`
	ListenerID     string `json:"listener_id"`
	PoolID         string `json:"pool_id"`
}

func (r *call) newChild(key string) (raw json.RawMessage, parents parentIDs) {
	var envelope attributes
	_ = json.Unmarshal([]byte(r.Body), &envelope)
	_ = json.Unmarshal(envelope[key], &parents)
	return envelope[key], parents
}

// addChildren stores what one request brings to a load balancer that exists.
func (r *call) addChildren(lb *LoadBalancer, children graph) error {
	if err := cmp.Or(r.checkGraphQuotas(lb.ProjectID, children), checkMutable(lb)); err != nil {
		return err
	}
	r.provision(lb, nil, r.addGraph(lb, children)...)
	return nil
}

func (r *call) createListener() (any, error) {
	raw, parents := r.newChild("listener")
	lb, err := r.loadBalancer(parents.LoadBalancerID)
	if err != nil {
		return nil, err
	}
	var children graph
	if err := cmp.Or(checkMutable(lb), r.readListener(lb, raw, &children)); err != nil {
		return nil, err
	}
	listener := children.listeners[0]
	isTwin := func(ref Ref) bool {
		other := r.state.Listeners.mustGet(ref.ID)
		return other.ProtocolPort == listener.ProtocolPort && other.DefaultPoolID != ""
	}
	if r.options.Octavia.TwinPortSpoilsCreate && listener.DefaultPoolID != "" &&
		slices.ContainsFunc(lb.Listeners, isTwin) {
		return nil, fail(http.StatusInternalServerError, "'NoneType' object has no attribute 'ip_address'")
	}
	if r.options.FragileOVN && lb.Provider == ovn && r.monitors(lb, listener.Protocol) {
		r.addGraph(lb, children)
		r.setStatus(&lb.Provisioned, pendingUpdate)
		return object{"listener": listener}, nil
	}
	return object{"listener": listener}, r.addChildren(lb, children)
}

func (c *Cloud) monitors(lb *LoadBalancer, protocol string) bool {
	return slices.Contains(lb.orphanedMonitors, protocol) || slices.ContainsFunc(lb.Pools, func(ref Ref) bool {
		pool := c.state.Pools.mustGet(ref.ID)
		return pool.Protocol == protocol && pool.MonitorID != ""
	})
}

func (r *call) listenerAttributes() string {
	return r.withCommon("description connection_limit default_pool_id default_tls_container_ref sni_container_refs "+
		"insert_headers") +
		r.allowedSince(1, "timeout_client_data timeout_member_connect timeout_member_data timeout_tcp_inspect") +
		r.allowedSince(12, "allowed_cidrs")
}

func (r *call) readListener(lb *LoadBalancer, raw json.RawMessage, children *graph) error {
	listener := &Listener{
		Provisioned: r.newProvisioned(lb.ProjectID), ConnectionLimit: -1, SNIRefs: []string{},
		LoadBalancers:     []Ref{{lb.ID}},
		TimeoutClientData: 50000, TimeoutMemberConnect: 5000, TimeoutMemberData: 50000,
	}
	given, err := r.merge(raw, listener, r.listenerAttributes()+" loadbalancer_id protocol protocol_port default_pool")
	if err != nil {
		return err
	}
	if err := r.checkListener(lb, listener); err != nil {
		return err
	}
	siblings := slices.Clone(children.listeners)
	for _, ref := range lb.Listeners {
		siblings = append(siblings, r.state.Listeners.mustGet(ref.ID))
	}
	for _, other := range siblings {
		if other.ProtocolPort == listener.ProtocolPort && other.Transport() == listener.Transport() {
			return conflict("Another Listener on this Load Balancer is already using protocol %s and protocol_port %d",
				other.Protocol, other.ProtocolPort)
		}
	}
	children.listeners = append(children.listeners, listener)
	// Only the request for a load balancer builds a nested pool. On a listener's, it is ignored.
	if !given.has("default_pool") || r.state.LoadBalancers.Get(lb.ID) != nil {
		return nil
	}
	pool, err := r.readPool(lb, given["default_pool"], children)
	if err != nil {
		return err
	}
	listener.DefaultPoolID = Nullable(pool.ID)
	return checkProtocols(listener, pool)
}

func (r *call) checkListener(lb *LoadBalancer, listener *Listener) error {
	if len(listener.AllowedCIDRs) == 0 {
		listener.AllowedCIDRs = nil
	}
	if listener.InsertHeaders == nil {
		listener.InsertHeaders = map[string]string{}
	}
	protocols := strings.Fields("TCP UDP HTTP HTTPS TERMINATED_HTTPS" + r.allowedSince(23, protocolSCTP))
	err := cmp.Or(checkOneOf("protocol", listener.Protocol, protocols...),
		checkRange("protocol_port", listener.ProtocolPort, 1, 65535),
		checkRange("connection_limit", listener.ConnectionLimit, -1, 1<<31-1), checkOctaviaTags(listener.Tags),
		r.checkCertificates(listener), r.checkSourceRanges(lb, listener))
	switch pool := r.state.Pools.Get(string(listener.DefaultPoolID)); {
	case err != nil:
		return err
	case len(listener.InsertHeaders) > 0 && listener.Protocol != protocolHTTP &&
		listener.Protocol != protocolTerminated:
		return invalid("insert-headers is not a valid option for a %s protocol listener.", listener.Protocol)
	case lb.Provider == ovn && listener.Protocol != listener.Transport():
		return errUnsupported(listener.Protocol + " protocol")
	case listener.DefaultPoolID == "":
		return nil
	case pool == nil || pool.LoadBalancers[0].ID != lb.ID:
		return notFound("Pool %s not found.", listener.DefaultPoolID)
	default:
		return checkProtocols(listener, pool)
	}
}

func (r *call) checkSourceRanges(lb *LoadBalancer, listener *Listener) error {
	if len(listener.AllowedCIDRs) > 0 && len(lb.VIPGroupIDs) > 0 {
		return errValidation("Allowed CIDRs are not allowed when using custom VIP Security Groups.")
	}
	for i, cidr := range listener.AllowedCIDRs {
		prefix, err := parseRange(cidr)
		if err != nil {
			return invalid("Invalid input for field/attribute allowed_cidrs. Value: '%s'. "+
				"Value should be IPv4 or IPv6 CIDR format", cidr)
		}
		if !r.hasFamily(lb, prefix.Addr()) {
			return errValidation("CIDR %s IP version incompatible with VIP %s IP version.", cidr, lb.VIPAddress)
		}
		if lb.Provider == ovn {
			return errUnsupported("allowed_cidrs option")
		}
		listener.AllowedCIDRs[i] = prefix.Masked().String()
	}
	return nil
}

// hasFamily counts the additional addresses from API version 2.27.
func (r *call) hasFamily(lb *LoadBalancer, address netip.Addr) bool {
	same := func(vip FixedIP) bool { return netip.MustParseAddr(vip.IPAddress).Is4() == address.Is4() }
	return same(FixedIP{IPAddress: lb.VIPAddress}) || r.since(27) && slices.ContainsFunc(lb.AdditionalVIPs, same)
}

func checkProtocols(listener *Listener, pool *Pool) error {
	allowed := map[string]string{
		protocolTCP: "HTTP HTTPS PROXY PROXYV2 TCP", protocolHTTP: "HTTP PROXY PROXYV2",
		protocolHTTPS:      "HTTPS PROXY PROXYV2 TCP",
		protocolTerminated: "HTTP PROXY PROXYV2", protocolUDP: protocolUDP, protocolSCTP: protocolSCTP,
	}
	if !slices.Contains(strings.Fields(allowed[listener.Protocol]), pool.Protocol) {
		return errValidation("The pool protocol '%s' is invalid while the listener protocol is '%s'.",
			pool.Protocol, listener.Protocol)
	}
	return nil
}

func (r *call) updateListener(lb *LoadBalancer, listener *Listener) error {
	edited := deepCopy(listener)
	if _, err := r.decode("listener", edited, r.listenerAttributes()); err != nil {
		return err
	}
	if err := r.checkListener(lb, edited); err != nil {
		return err
	}
	*listener = *edited
	r.relink(lb)
	r.setStatus(&listener.Provisioned, pendingUpdate)
	r.provision(lb, nil, &listener.Provisioned)
	return nil
}

// removeListener leaves the listener's pool behind, as Octavia does.
func (c *Cloud) removeListener(lb *LoadBalancer, id string) {
	lb.Listeners = without(lb.Listeners, Ref{id})
	c.state.Listeners.remove(c.now, id)
	c.relink(lb)
}
