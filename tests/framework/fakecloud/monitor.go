package fakecloud

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
)

// Monitor is a pool's health monitor.
type Monitor struct {
	Provisioned
	Type           string   `json:"type"`
	Delay          int      `json:"delay"`
	Timeout        int      `json:"timeout"`
	MaxRetries     int      `json:"max_retries"`
	MaxRetriesDown int      `json:"max_retries_down"`
	HTTPMethod     Nullable `json:"http_method"`
	URLPath        Nullable `json:"url_path"`
	ExpectedCodes  Nullable `json:"expected_codes"`
	Pools          []Ref    `json:"pools"`
}

const monitorAttributes = "delay timeout max_retries max_retries_down http_method url_path expected_codes " +
	"http_version domain_name"

func monitorRoutes() []route {
	return []route{
		on("GET lbaas/healthmonitors", http.StatusOK, func(r *call) (any, error) {
			filters := byParent(func(m *Monitor) []Ref { return m.Pools }, "pool_id")
			return listing[Monitor]{key: "healthmonitors", rows: r.state.Monitors.rows, filters: filters}.serve(r)
		}),
		on("POST lbaas/healthmonitors", http.StatusCreated, (*call).createMonitor),
		on("GET lbaas/healthmonitors/*", http.StatusOK, (*call).actOnMonitor),
		on("PUT lbaas/healthmonitors/*", http.StatusOK, (*call).actOnMonitor),
		on("DELETE lbaas/healthmonitors/*", http.StatusNoContent, (*call).actOnMonitor),
	}
}

func (r *call) createMonitor() (any, error) {
	raw, parents := r.newChild("healthmonitor")
	pool, err := r.pool(parents.PoolID)
	if err != nil {
		return nil, err
	}
	lb := r.state.LoadBalancers.mustGet(pool.LoadBalancers[0].ID)
	var children graph
	if err := cmp.Or(r.readMonitor(lb, pool, raw, &children), checkMutable(lb), pool.checkMutable()); err != nil {
		return nil, err
	}
	if pool.MonitorID != "" {
		return nil, conflict("This pool already has a health monitor")
	}
	if err := r.addChildren(lb, children); err != nil {
		return nil, err
	}
	r.touchNowAndLater(pool)
	r.forgetParents(lb, pool)
	return object{"healthmonitor": children.monitors[0]}, nil
}

// forgetParents leaves pending what Zed's OVN provider omits from its report on a monitor: the
// listeners, and after a delete any pool but the first.
func (r *call) forgetParents(lb *LoadBalancer, pool *Pool) {
	if !r.options.FragileOVN || lb.Provider != ovn || !r.IsWrite() {
		return
	}
	for _, ref := range pool.Listeners {
		r.setStatus(&r.state.Listeners.mustGet(ref.ID).Provisioned, pendingUpdate)
	}
	if r.Method == http.MethodDelete && lb.Pools[0].ID != pool.ID {
		r.setStatus(&pool.Provisioned, pendingUpdate)
	}
}

func (r *call) readMonitor(lb *LoadBalancer, pool *Pool, raw json.RawMessage, children *graph) error {
	monitor := &Monitor{Provisioned: r.newProvisioned(lb.ProjectID), MaxRetriesDown: 3, Pools: []Ref{{pool.ID}}}
	_, err := r.merge(raw, monitor, r.withCommon(monitorAttributes+" type pool_id"))
	children.monitors = append(children.monitors, monitor)
	return cmp.Or(err, r.checkMonitor(lb, pool, monitor))
}

func (r *call) checkMonitor(lb *LoadBalancer, pool *Pool, monitor *Monitor) error {
	types := "HTTP HTTPS PING TCP TLS-HELLO"
	if pool.Protocol == protocolUDP || pool.Protocol == protocolSCTP {
		types = "UDP-CONNECT" + r.allowedSince(16, "TCP HTTP") + r.allowedSince(23, protocolSCTP)
	}
	speaksHTTP := monitor.Type == protocolHTTP || monitor.Type == protocolHTTPS
	if speaksHTTP {
		monitor.HTTPMethod, monitor.URLPath = cmp.Or(monitor.HTTPMethod, http.MethodGet), cmp.Or(monitor.URLPath, "/")
		monitor.ExpectedCodes = cmp.Or(monitor.ExpectedCodes, "200")
	}
	err := cmp.Or(checkOneOf("type", monitor.Type, strings.Fields(types)...),
		checkRange("max_retries", monitor.MaxRetries, 1, 10), checkRange("max_retries_down",
			monitor.MaxRetriesDown, 1, 10))
	switch {
	case err != nil:
		return err
	case !speaksHTTP && monitor.HTTPMethod+monitor.URLPath+monitor.ExpectedCodes != "":
		return invalid("http_method, url_path or expected_codes is not a valid option for health monitors of type %s",
			monitor.Type)
	case monitor.Type == "UDP-CONNECT" && monitor.Delay < 3:
		return errValidation("The request delay value %d should be larger than 3 for UDP-CONNECT health monitor type.",
			monitor.Delay)
	case lb.Provider == ovn && monitor.Type != protocolTCP && monitor.Type != "UDP-CONNECT":
		return errUnsupported(monitor.Type + " health monitor type. Supported types: UDP-CONNECT, TCP")
	default:
		return nil
	}
}

func (r *call) actOnMonitor() (any, error) {
	monitor, err := findOctavia(r, &r.state.Monitors, "Health Monitor", r.args[0])
	if err != nil {
		return nil, err
	}
	pool := r.state.Pools.mustGet(monitor.Pools[0].ID)
	return r.actOnChild(pool.LoadBalancers[0].ID, object{"healthmonitor": monitor}, func(lb *LoadBalancer) error {
		if err := pool.checkMutable(); err != nil && r.IsWrite() {
			return err
		}
		switch r.Method {
		case http.MethodPut:
			edited := *monitor
			_, err := r.decode("healthmonitor", &edited, r.withCommon(monitorAttributes))
			if err = cmp.Or(err, r.checkMonitor(lb, pool, &edited)); err != nil {
				return err
			}
			*monitor = edited
			r.setStatus(&monitor.Provisioned, pendingUpdate)
			r.provisionIn(pool, lb, nil, &monitor.Provisioned)
		case http.MethodDelete:
			r.setStatus(&monitor.Provisioned, pendingDelete)
			r.provisionIn(pool, lb, func() {
				pool.MonitorID = ""
				r.state.Monitors.remove(r.now, monitor.ID)
			}, &monitor.Provisioned)
		}
		r.forgetParents(lb, pool)
		return nil
	})
}
