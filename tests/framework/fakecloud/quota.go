package fakecloud

import "net/http"

func neutronQuotaRoute() route {
	return on("GET quotas/*/details", http.StatusOK, func(r *call) (any, error) {
		usage := object{}
		for quota, oneMore := range map[Quota]func(string) func() int{
			Ports: r.state.Ports.oneMore, FloatingIPs: r.state.FloatingIPs.oneMore,
			SecurityGroups: r.state.SecurityGroups.oneMore, SecurityGroupRules: r.state.Rules.oneMore,
		} {
			usage[string(quota)] = object{
				"limit": r.options.limit(quota), "used": oneMore(r.args[0])() - 1, "reserved": 0,
			}
		}
		return object{"quota": usage}, nil
	})
}

func octaviaQuotaRoute() route {
	return on("GET lbaas/quotas/*", http.StatusOK, func(r *call) (any, error) {
		limit := r.options.limit
		return object{"quota": object{
			"load_balancer": limit(LoadBalancers), "listener": limit(Listeners),
			"pool": limit(Pools), "member": limit(Members), "health_monitor": limit(Monitors),
		}}, nil
	})
}
